expect_all_near <- function(got, want, tolerance, label) {
  errors <- mapply(
    function(got, want) max(abs(as.double(got) - as.double(want))) / max(abs(as.double(want)), 1), got, want
  )
  expect(isTRUE(all(errors < tolerance)), paste(label, "is off by", toString(signif(errors, 2))))
}

test_on_homes("each layer has the values and the gradients of PyTorch's", function(device) {
  skip_if_not_installed("jsonlite")
  results <- torch_results()$layers
  expect_named(layer_cases, names(results))
  with_kernels <- c("conv_2d", "conv_depthwise", "max_pool_2d", "causal", "masked", "batch_norm", "classes")
  for (name in if (is_sampled(device)) with_kernels else names(results)) {
    want <- results[[name]]
    for (type in affordable(c("f32", "f64"), device, 2)) {
      got <- value_and_gradients(layer_cases[[name]], waves(want$shapes, type, device))
      expect_identical(array_type(got[[1]]), type, label = name)
      if (length(want$dims) > 0) expect_equal(dims_of(got[[1]]), want$dims, label = name)
      expect_all_near(got, c(list(want$value), want$gradients), c(f32 = 1e-5, f64 = 1e-7)[[type]], paste(name, type))
    }
  }
})

# Doubles go through formulas, and so check the kernels of floats at sizes that cross their blocks.
expect_like_doubles <- function(f, shapes, device, label) {
  want <- value_and_gradients(f, waves(shapes, "f64", "cpu"))
  expect_all_near(value_and_gradients(f, waves(shapes, "f32", device)), want, 3e-5, label)
}

test_on_homes("the gradients of convolutions hold for any window", function(device) {
  withr::local_seed(as.integer(Sys.getenv("GGMLRS_SEED", 1)))
  for (trial in affordable(1:40, device, 20)) {
    pairs <- lapply(list(size = 1:4, stride = 1:4, padding = 0:4, dilation = 1:3), sample, 2, TRUE)
    channels <- sample(c(1, 3, 70), 2, TRUE)
    groups <- if (trial %% 4 == 0) channels[2] <- channels[1] else 1
    shapes <- list(c(sample(10:19, 2), channels[1], sample(c(1, 9), 1)), c(pairs$size, channels / c(groups, 1)))
    f <- function(x, w) array_conv(x, w, NULL, pairs$stride, pairs$padding, pairs$dilation, groups)
    expect_like_doubles(f, shapes, device, deparse1(c(pairs, shapes)))
  }
})

test_on_homes("pooling holds for any window, across tiles, and with ties and NaN", function(device) {
  withr::local_seed(as.integer(Sys.getenv("GGMLRS_SEED", 1)))
  for (trial in affordable(1:30, device, 9)) {
    size <- sample(5, 2, TRUE)
    stride <- sample(6, 2, TRUE)
    dims <- c(sample(c(5:9, 70, 300), 2), sample(c(1, 19), 1), 1)
    x <- array(sample(prod(dims)), dims)
    pooled_as <- function(type, home) {
      value_and_gradients(
        function(x) array_max_pool(x, size, stride, size %/% 2 * trial %% 2), list(ggml_array(x + 0, type, home))
      )
    }
    expect_all_near(pooled_as("f32", device), pooled_as("f64", "cpu"), 1e-6, deparse1(list(dims, size, stride)))
  }
  x <- ggml_array(array(c(3, 1, 3, 3, NaN, 0, -Inf, -Inf), c(8, 1, 1)), device = device)
  expect_identical(is.na(as.double(array_max_pool(x, 2))), c(FALSE, FALSE, TRUE, FALSE))
  expect_equal(as.double(array_grad(function(x) sum(array_max_pool(x, 2)))(x)), c(1, 0, 0.5, 0.5, NaN, NaN, 0.5, 0.5))
  for (type in c("f32", "f64")) {
    x <- ggml_array(array(c(1, 1, 1, 0), c(2, 2, 1, 1)), type, device)
    expect_equal(as.double(array_grad(function(x) sum(array_max_pool(x, 2)))(x)), c(1, 1, 1, 0) / 3, tolerance = 1e-6)
  }
})

test_on_homes("the gradients of attention hold for shared keys, odd features and closed blocks", function(device) {
  attend <- function(q, k, v) array_attention(q, k, v, 2, causal = TRUE)
  expect_like_doubles(attend, list(c(12, 130, 2), c(6, 135, 2), c(5, 135, 2)), device, "attention")
})

test_on_fast_devices("the gradients of attention hold across panels and blocks", function(backend) {
  device <- if (ggml_backend_is_host(backend)) "cpu" else backend
  cases <- list(
    list(heads = 2, causal = TRUE, shapes = list(c(80, 70, 2), c(40, 75, 2), c(48, 75, 2))),
    list(heads = 1, causal = TRUE, shapes = rep(list(c(16, 1600, 1)), 3)),
    list(heads = 1, causal = FALSE, shapes = list(c(272, 5, 2), c(272, 9, 2), c(3, 9, 2)))
  )
  for (case in cases) {
    f <- function(q, k, v) array_attention(q, k, v, case$heads, case$causal)
    expect_like_doubles(f, case$shapes, device, deparse1(case))
  }
  # Blocks of queries give what one whole mask does.
  x <- waves(cases[[2]]$shapes, "f32", device)
  whole <- array_attention(x[[1]], x[[2]], x[[3]], mask = outer(1:1600, 1:1600, "<="))
  expect_equal(plain(array_attention(x[[1]], x[[2]], x[[3]], causal = TRUE)), plain(whole), tolerance = 1e-5)
})

test_on_homes("a mask of keys gives what one with a row for each query does", function(device) {
  # Only a card is given the large heads, for which it may have another kernel.
  for (features in affordable(c(16, 64), device, 2)) {
    for (type in c("f32", "f16")) {
      x <- ggml_array(wave(1, c(features, 128, 2)), type, device)
      open <- array(seq_len(256) %% 3 > 0 & seq_len(256) < 160, c(128, 1, 1, 2))
      attend <- function(mask) plain(array_attention(x, x, x, mask = ggml_array(mask, device = device)))
      expect_equal(attend(open), attend(open[, rep(1, 128), , , drop = FALSE]), tolerance = 1e-6)
    }
  }
})

test_that("second derivatives agree with those of doubles", {
  cases <- list(
    list(function(x, w) array_conv(x, w, stride = 2, padding = 1), list(c(6, 5, 2, 2), c(3, 3, 2, 3))),
    list(function(q, k) array_attention(q, k, k, 2, TRUE), list(c(4, 3, 2), c(4, 3, 2))),
    list(function(x) array_max_pool(x, 3, 2, 1), list(c(6, 5, 2, 1)))
  )
  for (case in cases) {
    slopes <- function(...) unlist(array_grad(function(inputs) sum(do.call(case[[1]], inputs)^3))(list(...)))
    expect_like_doubles(slopes, case[[2]], "cpu", deparse1(case[[1]]))
  }
  # A recurrent layer has a gradient of its own, so here the reference is a plain loop.
  by_steps <- function(u, x, w) {
    hidden <- cell <- 0
    for (time in seq_len(ncol(x))) {
      gates <- c(x[, time] %*% w) + hidden * c(u)
      cell <- plogis(gates[2]) * cell + plogis(gates[1]) * tanh(gates[3])
      hidden <- plogis(gates[4]) * tanh(cell)
    }
    hidden
  }
  for (steps in c(1, 4)) {
    arguments <- list(wave(1, c(1, 4)), wave(2, c(2, steps)), wave(3, c(2, 4)))
    by_layer <- do.call(array_hessian(function(u, x, w) array_lstm(x, w, u)$state$hidden[1]), arguments)
    expect_equal(plain(by_layer), plain(do.call(array_hessian(by_steps), arguments)))
  }
  x <- wave(1, c(1, 5))
  by_layer <- array_hessian(function(x) sum(array_batch_norm(x)$output^3))(x)
  by_formula <- array_hessian(function(x) sum(((x - mean(x)) / sqrt(mean((x - mean(x))^2) + 1e-5))^3))(x)
  expect_equal(plain(by_layer), plain(by_formula))
})

test_that("gradients hold neither all patches nor all scores", {
  peak_of <- function(f, shapes) {
    inputs <- array_eval(waves(shapes, "f32", "cpu"))[[1]]
    ggml_release_memory()
    memory <- attr(array_profile(array_grad(function(inputs) sum(do.call(f, inputs)^2))(inputs)), "memory")
    max(memory$peak - memory$before) / 4
  }
  expect_lt(peak_of(array_conv, list(c(64, 64, 8, 4), c(7, 7, 8, 8))), 64 * 64 * 8 * 4 * 8)
  expect_lt(peak_of(function(x) array_attention(x, x, x, 2), list(c(32, 2048, 1))), 2048^2 / 4)
})

test_that("dropout keeps the mean, and is fresh at each call", {
  withr::local_seed(1)
  drop <- array_compile(function(x) array_dropout(x, 0.25))
  x <- ggml_array(matrix(3, 200, 200), device = "cpu")
  first <- plain(drop(x))
  expect_setequal(signif(first, 6), c(0, 4))
  expect_equal(mean(first), 3, tolerance = 0.01)
  expect_false(identical(plain(drop(x)), first))
  expect_identical(plain(array_dropout(x, 0.25, training = FALSE)), plain(x))

  at_rate <- array_compile(array_dropout)
  expect_setequal(plain(at_rate(x, 0.5)), c(0, 6))
  for (rate in c(1.5, -0.5, NaN)) expect_error(at_rate(x, rate), "from 0 to below 1")

  q <- wave(1, c(4, 3, 1))[, , rep(1, 4000)]
  dropped <- plain(array_attention(q, q, q, 2, TRUE, dropout = 0.2))
  expect_equal(rowMeans(dropped, dims = 2), plain(array_attention(q, q, q, 2, TRUE))[, , 1], tolerance = 0.03)
  expect_gt(sd(dropped[1, 1, ]), 0.1)
})

test_that("losses stay right far out, and closed queries give zeros", {
  expect_equal(
    as.double(array_cross_entropy(ggml_array(cbind(c(1e4, 1e4 + 1, -Inf)), device = "cpu"), 1)), log1p(exp(1)),
    tolerance = 1e-6
  )
  expect_identical(as.double(array_binary_cross_entropy(c(-Inf, 800), c(0, 0), FALSE)), c(0, 800))
  pixels <- array(rep(0:1, 12), 2:4)
  expect_equal(as.double(array_compile(array_binary_cross_entropy)(0 * pixels, pixels)), log(2), tolerance = 1e-6)
  x <- ggml_array(wave(1, c(16, 2)), device = "cpu")
  attend <- function(x) array_attention(x, x, x, mask = cbind(c(FALSE, FALSE), c(FALSE, TRUE)))
  expect_equal(plain(attend(x)), cbind(0, plain(x)[, 2]))
  expect_equal(plain(array_grad(function(x) sum(attend(x)))(x)), cbind(numeric(16), 1), tolerance = 1e-6)
})

test_that("a wrong argument of a layer is named", {
  x <- wave(1, c(5, 5, 2, 1))
  expect_error(array_conv(x, wave(1, c(3, 3, 3, 4))), "2 channels", class = "ggml_error_shape")
  expect_error(array_conv(x, wave(1, c(7, 3, 2, 4))), "covers 7 x 3", class = "ggml_error_shape")
  expect_error(array_dense(diag(3), diag(3), 1:2), "`bias` has 2", class = "ggml_error_shape")
  expect_error(array_embedding(0:1, diag(3)), "has 0", class = "ggml_error_argument")
  expect_error(array_batch_norm(matrix(1:3)), "more than one", class = "ggml_error_shape")
  expect_error(array_attention(diag(4), diag(4), diag(4), mask = diag(3)), "mask shape", class = "ggml_error_shape")
  expect_error(array_compile(array_cross_entropy)(diag(2), c(1, 3)), "from 1 to 2", class = "ggml_error")
})

test_on_homes("array_op() applies ggml's operators, with their gradients", function(device) {
  x <- ggml_array(wave(1, c(4, 3)), device = device)
  expect_equal(plain(array_op("soft_max", x)), proportions(exp(plain(x)), 2), tolerance = 1e-6)
  expect_identical(plain(array_op(ggml_get_rows, x, ggml_array(c(2L, 0L), device = device))), plain(x)[, c(3, 1)])
  expect_identical(as.integer(array_op(ggml_argmax, x)), max.col(t(plain(x))) - 1L)
  own <- function(ctx, a) ggml_scale_inplace(ctx, ggml_sqr(ctx, ggml_view_1d(ctx, a, 2, 4)), 3)
  expect_equal(
    c(plain(array_grad(function(x) sum(array_op(own, x)))(x))), 6 * c(plain(x)) * (1:12 %in% 2:3), tolerance = 1e-6
  )
  expect_error(
    array_op(function(ctx, a) ggml_neg(ctx, ggml_scale_inplace(ctx, a, 2)), x), class = "ggml_error_unsupported"
  )
})

test_on_homes("raw values stay bytes until they are computed with", function(device) {
  bytes <- array(as.raw((1:315 * 7) %% 256), c(5, 7, 9))
  numbers <- array(as.double(bytes), dim(bytes))
  x <- ggml_array(bytes, device = device)
  batch <- x[, , c(9, 2, 2)]
  expect_identical(c(array_type(x), array_type(batch), array_type(batch / 255)), c("u8", "u8", "f32"))
  profile <- array_profile(batch)
  expect_true(all(is.na(profile$fallback)))
  expect_identical(plain(batch), numbers[, , c(9, 2, 2)])
  expect_identical(plain(aperm(x) + 1), aperm(numbers) + 1)
  expect_identical(
    plain(array_compile(function(x, i) colSums(x[, 2:3, i]))(x, c(4, 1))), colSums(numbers[, 2:3, c(4, 1)])
  )
  x[2] <- 0.5
  expect_identical(as.double(x)[1:3], c(7, 0.5, 21))
  expect_identical(array_type(unserialize(serialize(batch, NULL))), "u8")
})

test_that("arrays are quantised, saved and loaded in their own types", {
  w <- ggml_array(wave(1, c(64, 3)), device = "cpu")
  blocks <- array_cast(w, "q8_0")
  expect_identical(array_type(blocks), "q8_0")
  expect_lt(max(abs(plain(blocks) - plain(w))), 1 / 200)
  expect_error(array_cast(t(w), "q8_0"), class = "ggml_error")

  tree <- list(
    layers = list(list(weight = blocks), list(weight = array_cast(w, "f16"), bias = matrix(1:3 / 2))), step = 7L
  )
  path <- array_save(tree, withr::local_tempfile(fileext = ".gguf"), list(general.name = "test"))
  loaded <- array_load(path, "cpu")
  expect_identical(
    vapply(loaded, array_type, ""),
    c(layers.0.weight = "q8_0", layers.1.weight = "f16", layers.1.bias = "f32", step = "integer")
  )
  expect_identical(attr(loaded, "metadata")$general.name, "test")
  expect_identical(plain_tree(array_load(path, "cpu", tree)), plain_tree(tree))
  expect_error(array_load(path, like = list(steps = 1)), "steps", class = "ggml_error_file")
  expect_error(array_load(path, like = list(step = 1:2)), "step", class = "ggml_error_shape")
})

test_that("a convolution of one image says that the batch's axis is missing", {
  expect_refusals(list(list(array_conv(array(0, c(5, 5, 2)), array(0, c(3, 3, 2, 4))), "shape", "axis for the batch")))
})
