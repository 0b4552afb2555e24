on_cpu <- function(model, ...) suppressMessages(ggml_compile(model, backend = "cpu", ...))

fitted_with <- function(model, ..., seed = 1) withr::with_seed(seed, ggml_fit(model, ..., verbose = 0))

# A model of one dense layer.
linear_model <- function(inputs, outputs, activation = NULL, ...) {
  on_cpu(ggml_layer_dense(ggml_model_sequential(), outputs, activation, inputs), ...)
}

layer_values <- function(model, index) lapply(held_weights(model$layers[[index]]$weights), plain)

flowers <- list(x = scale(as.matrix(iris[1:4]))[, ], y = diag(3)[iris$Species, ])
