#' Layers for tensors with a gradient tape
#'
#' Each has a function `forward(x)` of a [tensor][ag_tensor] with the samples in columns. `ag_linear()` gives a list
#' whose `params()` lists its `W` and `b`. Assign to their `data`, since replacing them in the list has no effect. The
#' others are environments with `parameters()`, and are in training mode until `ag_eval()` changes that in place.
#' Weights and masks come from R's generator.
#'
#' | Layer | Its `forward()` |
#' |---|---|
#' | `ag_batch_norm()` | Normalises each row. In evaluation it uses `running_mean` and `running_var`, which is biased |
#' | `ag_embedding()` | Takes tokens from 0, and gives a column of `weight` for each |
#' | `ag_multihead_attention()` | Takes `q`, `k = q`, `v = k` and `causal_mask = FALSE`. A column is a position |
#' | `ag_sequential()` | Goes through its `layers`. Its parameters are called `layer<i>_<name>` |
#' @param in_features,out_features,num_features,vocab_size,dim,d_model,n_heads Sizes.
#' @param activation `"relu"`, `"sigmoid"`, `"tanh"` or `"softmax"`. Anything else means none.
#' @param ... Layers, or one list of those. Any object with a function `forward` will do.
#' @param rate,dropout The share of the values, or of the attention's weights, to drop in training.
#' @param eps What is added to the variance.
#' @param momentum The share of each batch in the running statistics.
#' @param bias Whether the last projection has one.
#' @param model A layer.
#' @returns A layer. `ag_train()` and `ag_eval()` return theirs invisibly.
#' @examples
#' model <- ag_sequential(ag_linear(4, 8, "relu"), ag_dropout(0.1), ag_linear(8, 3))
#' ag_eval(model)$forward(t(iris[1:2, 1:4]))
#' @export
ag_linear <- function(in_features, out_features, activation = NULL) {
  weight <- glorot_param(as_count(out_features, "out_features"), as_count(in_features, "in_features"))
  bias <- ag_param(numeric(out_features))
  is_known <- is_string(activation) && activation %in% c("relu", "sigmoid", "tanh", "softmax")
  forward <- function(x) {
    if (ag_dims(x)[1] != in_features) {
      refuse("shape", "`x` has %d rows, but the linear layer takes %.0f features.", ag_dims(x)[1], in_features)
    }
    sums <- ag_add(ag_matmul(weight, x), bias)
    if (is_known) ag_apply(activation, list(sums)) else sums
  }
  list(W = weight, b = bias, forward = forward, params = function() list(W = weight, b = bias))
}

uniform_param <- function(rows, columns, limit) {
  check_result_size(c(rows, columns))
  ag_param(matrix(stats::runif(rows * columns, -limit, limit), rows))
}

glorot_param <- function(rows, columns) uniform_param(rows, columns, sqrt(6 / (as.double(rows) + columns)))

# Its parameters are those of its fields that are tensors.
new_ag_layer <- function(kind, ...) {
  self <- list2env(list(name = kind, training = TRUE, ...), parent = emptyenv())
  names <- names(Filter(is_tensor, list(...)))
  self$parameters <- function() mget(as.character(names), self)
  `class<-`(self, c(paste0("ag_", kind), "ag_layer"))
}

dropout_mask <- function(dims, rate) array((stats::runif(prod(dims)) > rate) / (1 - rate), dims)

#' @rdname ag_linear
#' @export
ag_dropout <- function(rate) {
  self <- new_ag_layer("dropout", rate = as_rate(plain(rate), "rate"))
  self$forward <- function(x) if (self$training && self$rate > 0) ag_mul(x, dropout_mask(ag_dims(x), self$rate)) else x
  self
}

#' @rdname ag_linear
#' @export
ag_batch_norm <- function(num_features, eps = 1e-05, momentum = 0.1) {
  count <- as.integer(as_whole(num_features, "num_features", 1, 2^26))
  self <- new_ag_layer(
    "batch_norm",
    gamma = ag_param(rep(1, count)), beta = ag_param(numeric(count)), running_mean = matrix(0, count),
    running_var = matrix(1, count), num_features = count, eps = as_real(eps, "eps", 0),
    momentum = as_real(momentum, "momentum", 0, 1)
  )
  self$forward <- function(x) {
    if (ag_dims(x)[1] != count) refuse("shape", "`x` has %d rows, but the layer has %d features.", ag_dims(x)[1], count)
    if (!self$training) {
      standard <- ag_mul(ag_sub(x, self$running_mean), 1 / sqrt(self$running_var + self$eps))
      return(ag_add(ag_mul(standard, self$gamma), self$beta))
    }
    data <- unname(as_ag_matrix(x))
    means <- base::rowMeans(data)
    self$running_mean <- (1 - self$momentum) * self$running_mean + self$momentum * means
    self$running_var <- (1 - self$momentum) * self$running_var + self$momentum * base::rowMeans((data - means)^2)
    ag_apply("batch_norm", list(x, self$gamma, self$beta), list(eps = self$eps))
  }
  self
}

#' @rdname ag_linear
#' @export
ag_embedding <- function(vocab_size, dim) {
  sizes <- embedding_config(vocab_size, dim)
  weight <- uniform_param(sizes$dim, sizes$vocab_size, sqrt(1 / sizes$vocab_size))
  self <- new_ag_layer("embedding", weight = weight, vocab_size = sizes$vocab_size, dim = sizes$dim)
  self$forward <- function(idx) {
    tokens <- c(as_ag_matrix(idx, "idx"))
    check_positions(tokens, self$vocab_size, "idx", 0)
    ag_apply("columns", list(self$weight, tokens + 1))
  }
  self
}

#' @rdname ag_linear
#' @export
ag_multihead_attention <- function(d_model, n_heads, dropout = 0, bias = TRUE) {
  config <- attention_config(d_model, n_heads, FALSE, bias, FALSE, 1, dropout)
  width <- config$d_model %/% config$n_heads
  projection <- function() glorot_param(config$d_model, config$d_model)
  self <- new_ag_layer(
    "multihead_attention",
    W_q = projection(), W_k = projection(), W_v = projection(), W_o = projection(),
    b_o = if (config$bias) ag_param(numeric(config$d_model)), d_model = config$d_model, n_heads = config$n_heads,
    d_k = width, d_v = width, scale = 1 / sqrt(width), dropout = config$dropout
  )
  self$forward <- function(q, k = q, v = k, causal_mask = FALSE) {
    keys <- ag_dims(k)[2]
    queries <- ag_dims(q)[2]
    if (ag_dims(v)[2] != keys) refuse("shape", "`k` has %d positions, but `v` has %d.", keys, ag_dims(v)[2])
    mask <- if (as_flag(causal_mask, "causal_mask")) log(outer(seq_len(keys), seq_len(queries), `<=`)) else 0
    kept <- if (self$training && self$dropout > 0) dropout_mask(c(keys, queries * self$n_heads), self$dropout) else 1
    projected <- list(ag_matmul(self$W_q, q), ag_matmul(self$W_k, k), ag_matmul(self$W_v, v))
    result <- ag_matmul(self$W_o, ag_apply("attention", c(projected, list(mask, kept)), list(heads = self$n_heads)))
    if (is.null(self$b_o)) result else ag_add(result, self$b_o)
  }
  self
}

is_module <- function(x) (is.list(x) || is.environment(x)) && is.function(x[["forward"]])

parameters_of <- function(module) {
  listed <- module[["parameters"]] %or% module[["params"]]
  if (is.function(listed)) listed() else list()
}

# What `of` lists for each layer, as one list whose names begin with the layers' positions.
by_layer <- function(layers, of) {
  parts <- lapply(layers, of)
  prefixed <- function(own, position) `names<-`(own, sprintf("layer%d_%s", position, names(own) %or% seq_along(own)))
  do.call(c, c(list(list()), unname(Map(prefixed, parts, seq_along(parts)))))
}

#' @rdname ag_linear
#' @export
ag_sequential <- function(...) {
  layers <- list(...)
  if (length(layers) == 1 && is.list(layers[[1]]) && !is_module(layers[[1]])) layers <- layers[[1]]
  for (layer in Filter(Negate(is_module), layers)) must_be("...", "layers, each with a function `forward`", layer)
  self <- list2env(list(layers = layers, training = TRUE), parent = emptyenv())
  self$forward <- function(x) Reduce(function(x, layer) layer$forward(x), self$layers, x)
  self$parameters <- function() by_layer(self$layers, parameters_of)
  `class<-`(self, c("ag_sequential", "ag_layer"))
}

#' @export
print.ag_sequential <- function(x, ...) {
  kind_of <- function(layer) {
    if (is.object(layer)) class(layer)[1] else if (is_tensor(layer[["W"]])) "ag_linear" else "layer"
  }
  count <- sum(vapply(x$parameters(), function(tensor) prod(ag_dims(tensor)), 1))
  writeLines(c(
    sprintf("ag_sequential of %d layers, with %.0f parameters", length(x$layers), count),
    sprintf("  %d: %s", seq_along(x$layers), vapply(x$layers, kind_of, ""))
  ))
  invisible(x)
}

#' @rdname ag_linear
#' @export
ag_train <- function(model) UseMethod("ag_train")

#' @rdname ag_linear
#' @export
ag_eval <- function(model) UseMethod("ag_eval")

#' @export
ag_train.default <- function(model) in_mode(model, TRUE, ag_train)

#' @export
ag_eval.default <- function(model) in_mode(model, FALSE, ag_eval)

in_mode <- function(model, training, switch_layer) {
  if (is.environment(model) && is_module(model)) {
    model$training <- training
    for (layer in model[["layers"]]) switch_layer(layer)
  }
  invisible(model)
}
