# The values of `build(ctx)` through a scheduler, and the kernels that it took.
fused <- function(backend, build) {
  ctx <- ggml_init(no_alloc = TRUE)
  roots <- build(ctx)
  graph <- ggml_build_forward_expand(ctx, roots)
  sched <- ggml_backend_sched_new(list(backend))
  ggml_backend_sched_graph_compute(sched, graph)
  list(values = lapply(c(roots), ggml_get_f32), kernels = ggml_profile(sched, graph)$kernel)
}

test_on_implementations("a chain after a product is part of it", function(backend) {
  # The rows of each operand, and the type of the first.
  cases <- list(list(70, 1, 0), list(3, 70, 0), list(132, 130, 0), list(131, 130, 1), list(70, 3, GGML_TYPE_Q8_0))
  for (case in cases) {
    a <- quantised_on(backend, c(64, case[[1]]), case[[3]])
    b <- byte_exact(c(64, case[[2]], 2))
    extras <- list(ripple(case[[1]]), ripple(c(1, case[[2]], 2), 1), ripple(c(case[[1]], case[[2]], 2), 2))
    got <- fused(backend, function(ctx) {
      tensors <- Map(new_on, list(backend), extras, float_types[c("f32", "f16", "f32")])
      y <- ggml_tanh(ctx, ggml_add(ctx, ggml_mul_mat(ctx, a$tensor, new_on(backend, b)), tensors[[1]]))
      ggml_sub(ctx, tensors[[3]], ggml_mul(ctx, y, tensors[[2]]))
    })
    product <- batched_crossprod(a$values, b)
    want <- extras[[3]] - tanh(product + c(extras[[1]])) * tile(extras[[2]], dim(product))
    expect_values(got$values[[1]], c(want), label = toString(case))
    expect_identical(got$kernels, "mul_mat")
  }
})

test_on_implementations("a chain after a norm is part of it", function(backend) {
  for (len in c(7, 64, 9000)) {
    arrays <- list(ripple(c(len, 5, 2)), ripple(len, 1), ripple(c(1, 5), 2))
    got <- fused(backend, function(ctx) {
      x <- lapply(arrays, new_on, backend = backend)
      ggml_add(ctx, ggml_mul(ctx, ggml_rms_norm(ctx, x[[1]], 1e-5), x[[2]]), x[[3]])
    })
    want <- by_row(arrays[[1]], function(x) rms_norm_of(x, 1e-5)) * c(arrays[[2]]) + tile(arrays[[3]], dim(arrays[[1]]))
    expect_values(got$values[[1]], c(want))
    expect_identical(got$kernels, "norm")
  }
})

test_on_implementations("on a GPU, quantised products work out the norm or gate before them", function(backend) {
  weights <- lapply(1:2, function(seed) quantised_on(backend, c(2304, 9), GGML_TYPE_Q4_K, seed))
  # What the products take is then a multiple of values that rounding to bytes leaves alone.
  x <- 2 * sign(c(uneven(2304)))
  factors <- c(byte_exact(2304))
  leads <- list(
    list(function(ctx, x) ggml_rms_norm(ctx, x, 0.5), rms_norm_of(x, 0.5)),
    list(function(ctx, x) ggml_tanh(ctx, x), tanh(x))
  )
  for (lead in leads) {
    got <- fused(backend, function(ctx) {
      between <- ggml_mul(ctx, lead[[1]](ctx, new_on(backend, x)), new_on(backend, factors))
      products <- lapply(weights, function(a) ggml_mul_mat(ctx, a$tensor, between))
      list(products[[1]], ggml_add(ctx, products[[2]], new_on(backend, 1:9)))
    })
    want <- lapply(weights, function(a) c(crossprod(drop(a$values), lead[[2]] * factors)))
    expect_values(unlist(got$values), c(want[[1]], want[[2]] + 1:9))
    expect_length(got$kernels, if (ggml_backend_is_host(backend)) 3 else 2)
  }
})

test_on_implementations("RoPEs share their angles, and write straight into a cache", function(backend) {
  x <- ripple(c(8, 3, 2))
  positions <- new_on(backend, c(4, 9), GGML_TYPE_I32)
  cache <- new_on(backend, array(0, c(8, 5, 3, 2)), GGML_TYPE_F16)
  turn <- function(ctx) ggml_rope(ctx, new_on(backend, x), positions, 8)
  turned <- function(at) c(rope_of(x, at, n_dims = 8))
  got <- fused(backend, function(ctx) {
    list(turn(ctx), ggml_cpy(ctx, turn(ctx), ggml_view_3d(ctx, cache, 8, 3, 2, 80, 240, 16)))
  })
  expect_values(unlist(got$values), rep(turned(c(4, 9)), 2), tolerances[["f16"]])
  expect_identical(sum(as.array(cache)[, -2, , ] != 0), 0L)
  # One for the angles, and one for each result.
  expect_length(got$kernels, 3)

  moved <- function(ctx) ggml_cpy(ctx, new_on(backend, c(1, 2), GGML_TYPE_I32), positions)
  got <- fused(backend, function(ctx) list(turn(ctx), moved(ctx), turn(ctx)))
  expect_values(unlist(got$values[-2]), c(turned(c(4, 9)), turned(c(1, 2))))
})

test_on_implementations("an operand that products share is converted again once it changes", function(backend) {
  a <- ripple(c(128, 130))
  got <- fused(backend, function(ctx) {
    weights <- new_on(backend, a, GGML_TYPE_F16)
    b <- new_on(backend, a)
    lapply(list(b, b, ggml_neg_inplace(ctx, b)), function(other) ggml_mul_mat(ctx, weights, other))
  })
  expect_values(unlist(got$values), rep(c(1, 1, -1), each = 130^2) * c(crossprod(drop(a))))
})

test_on_homes("a product takes a chain in another shape, whose factor comes after it", function(device) {
  # The factor is long enough to be stored, and not computed for each row.
  values <- list(w = wave(1, c(40, 30)), x = wave(2, c(30, 600)), scale = wave(3, 40), rest = wave(4, c(40, 20, 30)))
  layer <- function(w, x, scale, rest) tanh(`dim<-`(w %*% x, dim(rest)) * exp(scale) + rest)
  arrays <- lapply(values, ggml_array, "f32", device)
  profile <- array_profile(array_eval(got <- do.call(layer, arrays)))
  expect_values(got, do.call(layer, replace(values, "scale", list(c(values$scale)))))
  expect_match(profile$operations[profile$kernel == "mul_mat"], "tanh")

  # Here the rows are cut into heads after their bias has been added.
  heads <- function(w, x, scale, rest) tanh(`dim<-`(w %*% x + scale, c(8, 5, 20, 30)))
  profile <- array_profile(array_eval(got <- do.call(heads, arrays)))
  expect_values(got, do.call(heads, replace(values, "scale", list(c(values$scale)))))
  expect_match(profile$operations[profile$kernel == "mul_mat"], "tanh")
})

test_that("on the CPU, a convolution takes its bias and its activation", {
  for (size in c(1, 3)) {
    values <- list(x = wave(1, c(9, 7, 32, 2)), weight = wave(2, c(size, size, 32, 40)) / 9, bias = wave(3, 40))
    layer <- function(type) array_relu(do.call(array_conv, lapply(values, ggml_array, type, "cpu")))
    profile <- array_profile(array_eval(got <- layer("f32")))
    expect_values(got, as.array(layer("f64")))
    expect_identical(setdiff(profile$kernel, "transfer"), "convolve")
  }
})

test_on_homes("heads are cut from one product without a copy", function(device) {
  values <- list(x = wave(1, c(16, 8, 2)), weight = wave(2, c(16, 96)), bias = wave(3, 96))
  cut_up <- function(x, weight, bias) {
    all <- array_dense(x, weight, bias)
    lapply(c(32, 0, 64), function(start) all[start + 1:32, , , drop = FALSE])
  }
  attend <- function(parts) array_attention(parts[[1]], parts[[2]], parts[[3]], 2)
  arrays <- array_eval(lapply(values, ggml_array, device = device))[[1]]
  compiled <- array_compile(function(...) attend(cut_up(...)))
  profile <- array_profile(got <- compiled(arrays$x, arrays$weight, arrays$bias))
  expect_identical(setdiff(profile$kernel, "transfer"), c("mul_mat", "attention"))
  copies <- lapply(do.call(cut_up, arrays), function(x) ggml_array(plain(x), "f64", "cpu"))
  expect_values(plain(got), plain(attend(copies)))
})
