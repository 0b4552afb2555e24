# Each layer is compared with a reference in base R, which takes one sample in its declared shape.

# A sample in its flattened order.
flat_sample <- function(x) if (length(dim(x)) == 3) c(aperm(x, c(2, 1, 3))) else c(t(x))

sample_of <- function(x, row) array(matrix(x, nrow(x))[row, ], dim(x)[-1])

slide <- function(x, size, strides, pad, f) {
  padded <- array(0, dim(x) + c(2 * pad, 0))
  padded[pad[1] + seq_len(nrow(x)), pad[2] + seq_len(ncol(x)), ] <- x
  counts <- if (any(pad > 0)) ceiling(dim(x)[1:2] / strides) else (dim(x)[1:2] - size) %/% strides + 1
  at <- function(i, j) f(padded[(i - 1) * strides[1] + 1:size[1], (j - 1) * strides[2] + 1:size[2], , drop = FALSE])
  values <- mapply(at, seq_len(counts[1]), rep(seq_len(counts[2]), each = counts[1]))
  array(t(values), c(counts, length(values) / prod(counts)))
}

by_kernel <- function(w) function(patch) c(flat_sample(patch) %*% matrix(w$kernel, length(patch))) + w$bias

over_steps <- function(x, state, step) t(apply(x, 1, function(inputs) (state <<- step(state, inputs))$h))

standardised_rows <- function(x, w, centres) {
  x <- x - centres * rowMeans(x)
  t(t(x / sqrt(rowMeans(x^2) + 1e-5)) * w$gamma + w$beta)
}

model_cases <- list(
  list(c(3, 2), \(m) ggml_layer_dense(m, 4, "tanh"), \(x, w) tanh(c(flat_sample(x) %*% w$weight) + w$bias)),
  list(c(3, 2), \(m) ggml_layer_dense(m, 4, "softmax", time_distributed = TRUE), \(x, w) {
    proportions(exp(t(t(x %*% w$weight) + w$bias)), 1)
  }),
  list(c(5, 4, 2), \(m) ggml_layer_conv_2d(m, 3, c(3, 2), strides = c(2, 1)), \(x, w) {
    slide(x, 3:2, 2:1, c(0, 0), by_kernel(w))
  }),
  list(c(5, 4, 2), \(m) ggml_layer_conv_2d(m, 3, c(2, 3), strides = 2, padding = "same"), \(x, w) {
    slide(x, 2:3, c(2, 2), c(1, 1), by_kernel(w))
  }),
  list(c(6, 2), \(m) ggml_layer_conv_1d(m, 3, 3, padding = "same"), \(x, w) {
    slide(array(x, c(6, 1, 2)), c(3, 1), c(1, 1), c(1, 0), by_kernel(w))[, 1, ]
  }),
  list(c(6, 4, 2), \(m) ggml_layer_max_pooling_2d(m, 3:2), \(x, w) {
    slide(x, 3:2, 3:2, c(0, 0), \(patch) apply(patch, 3, max))
  }),
  list(c(3, 4, 2), ggml_layer_global_max_pooling_2d, \(x, w) apply(x, 3, max)),
  list(c(3, 4, 2), ggml_layer_global_average_pooling_2d, \(x, w) apply(x, 3, mean)),
  list(c(3, 4, 2), ggml_layer_flatten, \(x, w) x),
  list(c(3, 4, 2), \(m) ggml_layer_permute(m, c(3, 1, 2)), \(x, w) aperm(x, c(3, 1, 2))),
  list(c(3, 4), \(m) ggml_layer_reshape(m, c(-1, 2)) |> ggml_layer_sequence_pooling(), \(x, w) {
    rowMeans(matrix(t(x), 2))
  }),
  list(c(3, 4), \(m) ggml_layer_sequence_pooling(m, "first"), \(x, w) x[1, ]),
  list(c(3, 4), ggml_layer_positional_embedding, \(x, w) x + t(w$pos)),
  list(c(3, 4), ggml_layer_layer_norm, \(x, w) standardised_rows(x, w, TRUE)),
  list(c(3, 4), ggml_layer_rms_norm, \(x, w) standardised_rows(x, w, FALSE)),
  list(c(3, 2), ggml_layer_custom(ggml_sum_rows, output_shape = \(shape) shape[1]), \(x, w) rowSums(x)),
  list(c(45, 2), \(m) ggml_layer_lstm(m, 3, TRUE), \(x, w) {
    over_steps(x, list(h = numeric(3), c = 0), function(state, x) {
      gates <- matrix(c(x %*% w$W_gates + state$h %*% w$U_gates) + w$b_gates, 3)
      cell <- plogis(gates[, 2]) * state$c + plogis(gates[, 1]) * tanh(gates[, 3])
      list(h = plogis(gates[, 4]) * tanh(cell), c = cell)
    })
  }),
  list(c(4, 2), \(m) ggml_layer_gru(m, 3), \(x, w) {
    over_steps(x, list(h = numeric(3)), function(state, x) {
      gates <- matrix(plogis(c(x %*% w$W_zh + state$h %*% w$U_zh) + w$b_zh), 3)
      new <- tanh(c(x %*% w$W_n + (gates[, 2] * state$h) %*% w$U_n) + w$b_n)
      list(h = (1 - gates[, 1]) * state$h + gates[, 1] * new)
    })[4, ]
  })
)

test_that("each layer trains, and predicts what its reference does", {
  for (case in model_cases) {
    model <- ggml_model_sequential()
    model$input_shape <- as.integer(case[[1]])
    model <- on_cpu(case[[2]](model), loss = "mse", learning_rate = 0.2)
    x <- wave(1, c(5, case[[1]]))
    model <- fitted_with(model, x, wave(2, dim(predict(model, x))), epochs = 3, batch_size = 4)
    want <- do.call(rbind, lapply(1:5, function(row) flat_sample(case[[3]](sample_of(x, row), layer_values(model, 1)))))
    expect_equal(predict(model, x), want, tolerance = 1e-5, label = model$layers[[1]]$type)
    exported <- onnx_function(onnx_write(model, list(x = x), withr::local_tempfile()), "cpu")
    expect_equal(as.matrix(exported(x)$output), want, tolerance = 1e-5, label = model$layers[[1]]$type)
  }
})

test_that("weights are drawn by the first fit, in the order and within the limits of the contract", {
  model <- ggml_model_sequential() |>
    ggml_layer_embedding(7, 2, input_shape = 5) |>
    ggml_layer_conv_1d(3, 2) |>
    ggml_layer_lstm(4) |>
    ggml_layer_dense(2) |>
    on_cpu(loss = "mse")
  expect_identical(lapply(model$layers, `[[`, "output_shape"), list(c(5L, 2L), c(4L, 3L), 4L, 2L))
  x <- rbind(0:4, 2:6)
  withr::local_seed(5)
  seed <- .Random.seed
  expect_identical(predict(model, x), predict(model, x))
  expect_identical(.Random.seed, seed)

  drawn <- fitted_with(model, x, diag(2), epochs = 0)
  want <- withr::with_seed(1, list(runif(14, -0.05, 0.05), runif(12, -1, 1) * sqrt(6 / 4), runif(8, -1, 1)))
  expect_equal(lapply(c(1, 2, 4), function(layer) c(layer_values(drawn, layer)[[1]])), want, tolerance = 1e-6)
  expect_equal(
    ggml_backend_tensor_get_data(drawn$layers[[3]]$weights$U_gates)[c(1, 20, 21)], c(-0.01, 0.009, -0.01),
    tolerance = 1e-6
  )
  expect_error(predict(model, x + 1), "has 7, which is out of range", class = "ggml_error_argument")
})

test_that("functional models join inputs, share weights and attend", {
  inputs <- list(ggml_input(c(3, 4), "query"), ggml_input(c(2, 4), "context"), ggml_input(c(3, 2), "mask"))
  shared <- ggml_dense(4, time_distributed = TRUE)
  coded <- lapply(inputs[1:2], ggml_apply, shared)
  attended <- ggml_layer_attention(coded[[1]], 4, 2, context = coded[[2]], mask = inputs[[3]])
  output <- ggml_layer_concatenate(list(ggml_layer_add(list(attended, inputs[[1]])), coded[[2]]), axis = -2)
  x <- list(
    mask = array(c(0, -Inf, 1, 0, 0, 0, 0, 0, 0, -Inf, 0, 0), c(2, 3, 2)), query = wave(1, 2:4),
    context = wave(2, c(2, 2, 4))
  )
  model <- fitted_with(
    on_cpu(ggml_model(inputs, output), loss = "mse", learning_rate = 0.1), x, wave(3, c(2, 5, 4)), epochs = 2
  )

  w <- lapply(
    c(held_weights(model$node_weights[[coded[[2]]$id]]), held_weights(model$node_weights[[attended$id]])), plain
  )
  want <- sapply(1:2, function(row) {
    own <- lapply(x, sample_of, row)
    coded <- lapply(own[-1], function(x) t(t(x %*% w$weight) + w$bias))
    head <- function(columns) {
      scores <- coded$query %*% w$W_q[, columns] %*% t(coded$context %*% w$W_k[, columns]) / sqrt(2) + own$mask
      proportions(exp(scores), 1) %*% coded$context %*% w$W_v[, columns]
    }
    t(rbind(t(t(cbind(head(1:2), head(3:4)) %*% w$W_o) + w$b_o) + own$query, coded$context))
  })
  expect_equal(predict(model, x), t(want), tolerance = 1e-5)
  expect_output(print(model), "Total parameters: 88")
})

test_that("a transformer learns which token came first, and its size grows in step with its depth", {
  withr::local_seed(1)
  x <- matrix(sample(0:2, 600, TRUE), 150)
  tokens <- ggml_input(4, dtype = "int32")
  block <- function(x, ...) ggml_layer_transformer_block(x, 8, 2, causal = TRUE, rope = TRUE, dropout = 0.05)
  first <- block(ggml_layer_positional_embedding(ggml_layer_embedding(tokens, 3, 8)))
  names <- vapply(nn_topo_sort(first), function(node) sub(".*_", "", node$config$name), "")
  expect_identical(names[-(1:3)], c("norm1", "attn", "drop1", "res1", "norm2", "ff1", "ff2", "drop2", "res2"))
  model <- on_cpu(
    ggml_model(tokens, ggml_layer_dense(first, 3, "softmax", time_distributed = TRUE)), learning_rate = 0.02
  )
  y <- x[, rep(1, 4)]
  expect_gt(evaluate(fitted_with(model, x, y, epochs = 30), x, y)$accuracy, 0.95)
  expect_lt(length(serialize(ggml_model(tokens, Reduce(block, 1:30, first)), NULL)), 3e5)
})

test_that("layers are found, taken off and frozen", {
  model <- ggml_default_mlp(4, 3, hidden_layers = c(5, 6))
  expect_identical(layer_names_of(model), c("dense_1", "dropout_1", "dense_2", "dropout_2", "dense_3"))
  expect_identical(ggml_get_layer(model, name = "dense_2")$config$units, 6L)
  expect_null(ggml_pop_layer(ggml_default_mlp(4, 3, hidden_layers = NULL))$input_shape)
  expect_output(summary(ggml_freeze_weights(model, prefix = "dense_1")), "Trainable parameters: 57")

  before <- fitted_with(on_cpu(model), flowers$x, flowers$y)
  after <- fitted_with(ggml_freeze_weights(before, 1, 3), flowers$x, flowers$y)
  expect_identical(layer_values(after, 3), layer_values(before, 3))
  expect_false(identical(layer_values(after, 5), layer_values(before, 5)))
  expect_identical(
    predict(fitted_with(ggml_freeze_weights(before), flowers$x, flowers$y), flowers$x), predict(before, flowers$x)
  )

  x <- ggml_input(4)
  hidden <- ggml_layer_dense(x, 5, name = "hidden")
  before <- fitted_with(on_cpu(ggml_model(x, ggml_layer_dense(hidden, 3))), flowers$x, flowers$y)
  frozen <- ggml_freeze_weights(before, layer_names = "hidden")
  expect_identical(frozen$frozen_nodes, stats::setNames(list(FALSE), hidden$id))
  expect_length(ggml_unfreeze_weights(frozen)$frozen_nodes, 0)
  weights <- function(model) saved_weights(model$node_weights[[hidden$id]])
  expect_identical(weights(fitted_with(frozen, flowers$x, flowers$y)), weights(before))
})

test_that("a model that cannot be built says why", {
  mlp <- ggml_default_mlp(4, 3)
  x <- ggml_input(c(3, 4))
  use <- function(output) predict(on_cpu(ggml_model(x, output)), array(0, c(1, 3, 4)))
  cases <- alist(
    "no layers" = on_cpu(ggml_model_sequential()), input_shape = on_cpu(ggml_layer_flatten(ggml_model_sequential())),
    "Unsupported loss" = on_cpu(mlp, loss = "hinge"), "Unsupported optimizer" = on_cpu(mlp, optimizer = "lion"),
    "Unknown backend" = ggml_compile(mlp, backend = "tpu"), compiled = predict(mlp, flowers$x),
    compiled = ggml_pop_layer(on_cpu(mlp)),
    "either index or name" = ggml_get_layer(mlp), "not both" = ggml_get_layer(mlp, 1, "a"),
    "out of range" = ggml_get_layer(mlp, 9),
    "No layer" = ggml_get_layer(mlp, name = "a"), "Invalid range" = ggml_freeze_weights(mlp, 3, 2),
    "No layers found" = ggml_freeze_weights(mlp, prefix = "conv"), "no batch_norm layer" = ggml_freeze_bn_stats(mlp),
    "must be the first layer" = on_cpu(ggml_layer_embedding(mlp, 3, 2)),
    "conv_2d_1" = on_cpu(ggml_layer_conv_2d(mlp, 3, 2)),
    "at least 2" = ggml_layer_add(list(x)), ggml_layer = ggml_apply(x, x), dtype = ggml_input(1, dtype = "int8"),
    node_type = ggml_model(ggml_layer_flatten(x), x), divisible = ggml_layer_attention(x, 4, 3),
    "even head width" = ggml_attention(4, 4, rope = TRUE), "self-attention" = ggml_layer_attention(x, 4, 1, TRUE, x),
    "mask shape" = use(ggml_layer_attention(x, 4, mask = x)),
    "Unknown activation" = use(ggml_layer_dense(x, 2, "linear")),
    "shape mismatch" = use(ggml_layer_add(list(x, ggml_layer_flatten(x)))),
    "out of range" = use(ggml_layer_concatenate(list(x, x), 2))
  )
  for (case in seq_along(cases)) expect_error(eval(cases[[case]]), names(cases)[case], class = "ggml_error")
  expect_warning(on_cpu(mlp, metrics = "auc"), "unsupported metric")
})
