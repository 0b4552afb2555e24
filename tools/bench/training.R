# ggmlR's other ways to train, on a network of 784, 128 and 10 units at batch 128, on two threads. Prints the median
# milliseconds of a batch for each, and for what it is held against. The two take turns.
# Usage: Rscript training.R

library(ggmlrs)
invisible(ggml_set_n_threads(2))
set.seed(1)
batches <- 100
x <- matrix(runif(784 * 128 * batches), 784)
y <- diag(10)[, sample(10, ncol(x), TRUE)]

compare <- function(name, ours, other, epochs = 1) {
  seconds <- replicate(8, c(system.time(ours())[["elapsed"]], system.time(other())[["elapsed"]]))
  ms <- apply(seconds[, -1], 1, median) / (epochs * batches) * 1e3
  cat(sprintf("%s\t%.3f\t%.3f\n", name, ms[1], ms[2]))
}

graph_fit <- function(epochs) {
  ctx <- ggml_init(2^26)
  parameter <- function(rows, columns) {
    tensor <- ggml_set_param(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, rows, columns))
    ggml_set_f32(tensor, rnorm(rows * columns, sd = 0.03))
    tensor
  }
  dense <- function(x, from, to) ggml_add(ctx, ggml_mul_mat(ctx, parameter(from, to), x), parameter(to, 1))
  inputs <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 784, 128)
  outputs <- dense(ggml_relu(ctx, dense(inputs, 784, 128)), 128, 10)
  dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 784, 10, ncol(x))
  ggml_backend_tensor_set_data(ggml_opt_dataset_data(dataset), x)
  ggml_backend_tensor_set_data(ggml_opt_dataset_labels(dataset), y)
  sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
  function() ggml_opt_fit(sched, ctx, inputs, outputs, dataset, 2, nepoch = epochs, nbatch_logical = 128, silent = TRUE)
}

model_fit <- function(epochs) {
  model <- suppressMessages(ggml_compile(ggml_default_mlp(784, 10, hidden_layers = 128, dropout = 0), backend = "cpu"))
  rows <- list(t(x), t(y))
  function() ggml_fit(model, rows[[1]], rows[[2]], epochs, 128, verbose = 0)
}

each_batch <- function(step) {
  data <- lapply(split(seq_len(ncol(x)), rep(seq_len(batches), each = 128)), function(at) list(x[, at], y[, at]))
  function() for (batch in data) step(batch[[1]], batch[[2]])
}

tape_step <- function(new_optimizer) {
  model <- ag_sequential(ag_linear(784, 128, "relu"), ag_linear(128, 10))
  optimizer <- new_optimizer(model$parameters())
  function(x, y) {
    loss <- with_grad_tape(ag_softmax_cross_entropy_loss(model$forward(ag_tensor(x)), y))
    optimizer$step(backward(loss))
    optimizer$zero_grad()
    loss$data
  }
}

base_step <- function(is_adam) {
  p <- list(matrix(rnorm(128 * 784, sd = 0.03), 128), numeric(128), matrix(rnorm(1280, sd = 0.03), 10), numeric(10))
  first <- second <- lapply(p, `*`, 0)
  steps <- 0
  function(x, y) {
    hidden <- p[[1]] %*% x + p[[2]]
    hidden <- hidden * (hidden > 0)
    shares <- exp(p[[3]] %*% hidden + p[[4]])
    shares <- shares / rep(base::colSums(shares), each = 10)
    by_logits <- (shares - y) / 128
    by_hidden <- base::crossprod(p[[3]], by_logits) * (hidden > 0)
    slopes <- list(
      base::tcrossprod(by_hidden, x), base::rowSums(by_hidden), base::tcrossprod(by_logits, hidden),
      base::rowSums(by_logits)
    )
    steps <<- steps + 1
    for (at in 1:4) {
      move <- slopes[[at]]
      if (is_adam) {
        first[[at]] <<- 0.9 * first[[at]] + 0.1 * move
        second[[at]] <<- 0.999 * second[[at]] + 0.001 * move^2
        move <- first[[at]] / (1 - 0.9^steps) / (sqrt(second[[at]] / (1 - 0.999^steps)) + 1e-8)
      }
      p[[at]] <<- p[[at]] - 0.001 * move
    }
    -sum(y * log(shares)) / 128
  }
}

compare("opt_fit_1_epoch", graph_fit(1), model_fit(1))
compare("opt_fit_10_epochs", graph_fit(10), model_fit(10), 10)
compare("tape_sgd", each_batch(tape_step(optimizer_sgd)), each_batch(base_step(FALSE)))
compare("tape_adam", each_batch(tape_step(optimizer_adam)), each_batch(base_step(TRUE)))
