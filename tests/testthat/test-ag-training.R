samples <- rippled_matrix(4, 6)

data_of <- function(tensors) lapply(tensors, `[[`, "data")

uniform_within <- function(limit, rows, columns) matrix(runif(rows * columns, -limit, limit), rows)

# Holds the gradients of a weighted sum of `forward(x)`, by `x` and by the layer's parameters, to differences.
expect_exact_gradients <- function(layer, forward = layer$forward) {
  inputs <- c(list(x = ag_param(samples)), layer$parameters())
  loss <- function(inputs) {
    result <- withr::with_seed(1, forward(inputs$x))
    ag_sum(ag_mul(result, array(ripple(24, 1), dim(result$data))))
  }
  expect_true(ag_gradcheck(loss, inputs, atol = 1e-7, quiet = TRUE))
}

test_that("a linear layer is a list with Glorot's weights", {
  activations <- list(relu = function(x) pmax(x, 0), sigmoid = plogis, tanh = tanh, unknown = identity)
  for (name in names(activations)) {
    layer <- withr::with_seed(1, ag_linear(4, 2, name))
    weight <- withr::with_seed(1, uniform_within(1, 2, 4))
    expect_identical(data_of(layer$params()), list(W = weight, b = matrix(0, 2)))
    expect_equal(layer$forward(samples)$data, activations[[name]](weight %*% samples))
  }
  expect_identical(class(layer), "list")
  expect_equal(colSums(ag_linear(4, 3, "softmax")$forward(samples)$data), rep(1, 6))
})

test_that("dropout draws a new mask at each call, until evaluation", {
  layer <- ag_dropout(0.25)
  expect_identical(mget(c("rate", "training", "name"), layer), list(rate = 0.25, training = TRUE, name = "dropout"))
  masks <- withr::with_seed(1, replicate(2, layer$forward(ag_tensor(rep(1, 2000)))$data[, 1]))
  expect_setequal(masks, c(0, 1 / 0.75))
  expect_equal(c(mean(masks), mean(masks[, 1] == masks[, 2])), c(1, 0.625), tolerance = 0.05)
  expect_exact_gradients(layer)
  ag_eval(ag_sequential(ag_sequential(layer)))
  expect_identical(layer$forward(ag_tensor(samples))$data, samples)
  expect_true(ag_train(layer)$training)
})

test_that("a batch norm uses the batch in training, and its running statistics after", {
  layer <- ag_batch_norm(4, 0.01, 0.25)
  layer$gamma$data <- 1:4
  variances <- rowMeans((samples - rowMeans(samples))^2)
  expect_equal(layer$forward(samples)$data, 1:4 * (samples - rowMeans(samples)) / sqrt(variances + 0.01))
  expect_equal(cbind(layer$running_mean, layer$running_var), cbind(rowMeans(samples) / 4, 0.75 + variances / 4))
  expect_equal(
    ag_eval(layer)$forward(samples)$data, 1:4 * (samples - c(layer$running_mean)) / sqrt(c(layer$running_var) + 0.01)
  )
  expect_exact_gradients(ag_train(layer))
})

test_that("an embedding takes tokens from 0", {
  layer <- withr::with_seed(1, ag_embedding(4, 3))
  weight <- withr::with_seed(1, uniform_within(0.5, 3, 4))
  result <- with_grad_tape(layer$forward(c(3, 0, 3)))
  expect_identical(result$data, weight[, c(4, 1, 4)])
  backward(result)
  expect_identical(layer$weight$grad, matrix(rep(c(1, 0, 0, 2), each = 3), 3))
  expect_error(layer$forward(4), class = "ggml_error")
})

test_that("attention has its heads in blocks of rows", {
  layer <- withr::with_seed(1, ag_multihead_attention(4, 2))
  w <- withr::with_seed(1, replicate(4, uniform_within(sqrt(6 / 8), 4, 4), FALSE))
  expect_identical(
    data_of(layer$parameters()), list(W_q = w[[1]], W_k = w[[2]], W_v = w[[3]], W_o = w[[4]], b_o = matrix(0, 4))
  )
  expect_identical(mget(c("d_k", "d_v", "scale"), layer), list(d_k = 2L, d_v = 2L, scale = 1 / sqrt(2)))
  attend <- function(q, k, allowed = 1) {
    w[[4]] %*% do.call(rbind, lapply(list(1:2, 3:4), function(head) {
      scores <- exp(crossprod(w[[2]][head, ] %*% k, w[[1]][head, ] %*% q) / sqrt(2)) * allowed
      w[[3]][head, ] %*% k %*% proportions(scores, 2)
    }))
  }
  expect_equal(layer$forward(samples[, 1:2], samples)$data, attend(samples[, 1:2], samples))
  expect_equal(layer$forward(samples, causal_mask = TRUE)$data, attend(samples, samples, outer(1:6, 1:6, `<=`)))
  # For a few draws of the weights, the differences' own error is above the tolerance.
  layer <- withr::with_seed(1, ag_multihead_attention(4, 2, dropout = 0.3, bias = FALSE))
  expect_named(layer$parameters(), c("W_q", "W_k", "W_v", "W_o"))
  expect_exact_gradients(layer, function(x) layer$forward(x, causal_mask = TRUE))
  expect_error(ag_multihead_attention(4, 3), "divisible", class = "ggml_error")
})

test_that("a sequence takes any layers, and numbers them all", {
  doubling <- list(forward = function(x) ag_scale(x, 2))
  linear <- ag_linear(4, 2)
  model <- ag_sequential(list(doubling, linear, ag_batch_norm(2)))
  expect_named(model$parameters(), c("layer2_W", "layer2_b", "layer3_gamma", "layer3_beta"))
  expect_output(print(model), "ag_sequential.*3 layers")
  expect_identical(ag_sequential(linear)$forward(samples)$data, linear$forward(samples)$data)
})

test_that("optimisers follow their formulas, and read only the gradients that they are given", {
  for (kind in c("SGD", "Adam")) {
    w <- ag_param(samples)
    unused <- ag_param(1)
    optimizer <- if (kind == "SGD") {
      optimizer_sgd(list(w, unused), 1, 0.9)
    } else {
      optimizer_adam(list(w = w, u = unused), 1)
    }
    want <- samples
    first <- second <- 0
    for (step in 1:3) {
      optimizer$lr <- 0.1 / step
      grads <- backward(with_grad_tape(loss <- ag_sum(ag_pow(w, 2))))
      w$grad <- 0 * samples
      optimizer$step(grads)
      first <- 0.9 * first + 2 * want * if (kind == "SGD") 1 else 0.1
      second <- 0.999 * second + 0.001 * 4 * want^2
      divisor <- if (kind == "SGD") 1 else (1 - 0.9^step) * (sqrt(second / (1 - 0.999^step)) + 1e-8)
      want <- want - 0.1 / step * first / divisor
      expect_equal(w$data, want, tolerance = 1e-12)
    }
    if (kind == "SGD") expect_equal(optimizer$velocity[[1]], first)
    if (kind == "Adam") expect_equal(list(optimizer$m$w, optimizer$v$w, optimizer$t), list(first, second, 3))
    expect_identical(unused$data, matrix(1))
    optimizer$zero_grad()
    backward(loss)
    expect_null(w$grad)
    expect_output(print(optimizer), paste0(kind, ".*0.0333"))
  }
})

test_that("clipping scales all gradients together", {
  params <- list(a = ag_param(3), b = ag_param(4))
  grads <- backward(with_grad_tape(ag_scale(ag_add(ag_pow(params$a, 2), ag_pow(params$b, 2)), 0.5)))
  expect_identical(c(clip_grad_norm(params, grads, 6), clip_grad_norm(params, grads, 1)), c(5, 5))
  optimizer_sgd(params, 1)$step(grads)
  expect_equal(unlist(data_of(params)), c(a = 3, b = 4) * (1 - 1 / (5 + 1e-6)), tolerance = 1e-14)
})

test_that("schedulers set the optimiser's rate", {
  rates_by <- function(scheduler, ...) {
    scheduler <- scheduler(optimizer_sgd(list(), 1), ...)
    rates <- replicate(5, c(scheduler$step(), scheduler$get_lr(), scheduler$optimizer$lr))
    expect_identical(scheduler$last_epoch, 5L)
    expect_output(print(scheduler), class(scheduler))
    drop(unique(rates))
  }
  expect_identical(rates_by(lr_scheduler_step, 2, 0.5), c(1, 0.5, 0.5, 0.25, 0.25))
  expect_equal(rates_by(lr_scheduler_cosine, 3, 0.2), c(1, 0.8, 0.4, 0.4, 0.4))
  expect_equal(rates_by(lr_scheduler_cosine, 3, restart = TRUE), c(1, 0.75, 0.25, 1, 0.75))
})

test_that("a loader shuffles at each start, and drops the partial batch", {
  orders <- withr::with_seed(1, replicate(2, sample(6)))
  withr::local_seed(1)
  loader <- ag_dataloader(t(samples), matrix(1:6), 4, col_major = FALSE)
  expect_identical(data_of(loader$next_batch()), list(x = samples[, orders[1:4, 1]], y = t(orders[1:4, 1] + 0)))
  expect_false(loader$has_next())
  expect_error(loader$next_batch(), "No more batches", class = "ggml_error")
  expect_length(loader$epoch(), 1)
  expect_identical(loader$order, orders[, 2])
  expect_output(print(loader), "ag_dataloader.*n=6")
  expect_identical(lapply(ag_dataloader(samples, NULL, 3, FALSE)$epoch(), data_of)[[2]], list(x = samples[, 4:6]))
  expect_error(ag_dataloader(samples, t(samples)), "same number of samples", class = "ggml_error")
})

test_that("replicas take the step of their mean gradient", {
  make <- function() ag_linear(4, 2)
  items <- lapply(list(1:2, 3:4, 5:6), function(columns) samples[, columns])
  loss <- function(output, x) ag_mse_loss(output, x[1:2, ])
  expect_output(
    trained <- withr::with_seed(
      1, dp_train(make, items, loss, n_gpu = 2, n_iter = 3, lr = 0.1, max_norm = 0.5, verbose = 3)
    ),
    "^\\[dp_train\\] iter 1[^\n]*\n\\[dp_train\\] iter 3[^\n]*$"
  )
  expect_identical(ag_default_device(), "cpu")
  expect_identical(trained$params$W$device, if (ggml_vulkan_available()) "gpu" else "cpu")

  model <- withr::with_seed(1, make())
  optimizer <- optimizer_adam(model$params(), 0.1)
  for (step in 1:3) {
    x <- do.call(cbind, items[(2 * step - 2:1) %% 3 + 1])
    grads <- backward(with_grad_tape(joint <- loss(model$forward(x), x)))
    expect_values(trained$loss_history[step], joint$data)
    clip_grad_norm(model$params(), grads, 0.5)
    optimizer$step(grads)
  }
  expect_values(trained$params$W$data, model$W$data)
  total <- function(model, item) ag_sum(model$forward(item))
  expect_silent(dp_train(make, items, forward_fn = total, n_iter = 1, verbose = FALSE))
})

test_that("a loop holds no more memory as it goes on, even without zero_grad()", {
  model <- ag_sequential(ag_linear(4, 8, "tanh"), ag_linear(8, 4))
  optimizer <- optimizer_adam(model$parameters())
  # Ids are used again after a collection, so their number follows the steps between two of those.
  held_after <- function(steps) {
    for (step in seq_len(steps)) {
      optimizer$step(backward(with_grad_tape(ag_mse_loss(model$forward(samples), samples))))
      if (step %% 100 == 0) gc()
    }
    replicate(2, gc())
    c(gc()[1, 1], live_bytes())
  }
  # The first steps fill the list of ids that are used again, and R compiles a function at its second call.
  held_after(300)
  before <- held_after(200)
  growth <- held_after(if (Sys.getenv("GGMLRS_TEST_CASES") == "all") 10000 else 400) - before
  expect_true(all(growth < c(1000, 2^18)), label = toString(growth))
})

test_that("a file has parameters and statistics, and needs a function that builds the model", {
  build <- local(function() ag_sequential(ag_linear(4, 3), ag_batch_norm(3)), globalenv())
  model <- build()
  model$forward(samples)
  path <- withr::local_tempfile()
  expect_identical(ag_save_model(model, path, build), path)
  loaded <- ag_load_model(path)
  expect_false(loaded$training)
  expect_identical(loaded$forward(samples)$data, ag_eval(model)$forward(samples)$data)
  state <- readRDS(path)
  expect_named(state, c(
    "format", "version", "parameters", "param_dtypes", "buffers", "model_fn", "ggmlR_version", "R_version", "created"
  ))
  expect_output(print(state), "ag_state")

  # As the contract describes ggmlR's.
  saveRDS(file = path, structure(class = "ggmlR_ag_state", list(
    format = "ggmlR.ag_state", version = 1L, model_fn = NULL, ggmlR_version = package_version("0.8.2"),
    parameters = list(
      layer1_W = diag(1, 3, 4), layer1_b = matrix(0, 3), layer2_gamma = matrix(2, 3), layer2_beta = matrix(1, 3)
    ),
    buffers = list(layer2_running_mean = matrix(0.5, 3), layer2_running_var = matrix(4 - 1e-5, 3))
  )))
  expect_equal(ag_load_model(path, build)$forward(samples)$data, samples[1:3, ] + 0.5)
  other_file <- withr::local_tempfile()
  saveRDS(1, other_file)
  expect_refusals(list(
    list(ag_load_model(path), "argument", "model_fn"),
    list(ag_load_model(path, function() ag_sequential(ag_linear(4, 3))), "shape", "mismatch"),
    list(ag_load_model(other_file), "file", "container"),
    list(ag_save_model(1, path), "argument", "ag_sequential")
  ))
})
