# The functions that add layers to models. What each kind of layer computes is in model-kinds.R.

#' Layers of models
#'
#' Each adds a layer to a [sequential model][ggml_model_sequential], or gives a new node when it is given a node.
#'
#' | Layer | Shape | Weights |
#' |---|---|---|
#' | Dense | Any, which it flattens, to `units` | `weight`, `bias` |
#' | 2-D convolution, pooling | `c(height, width, channels)` | `kernel`, `bias` |
#' | 1-D convolution | `c(steps, features)` | `kernel`, `bias` |
#' | Norms | Unchanged | `gamma` and `beta`, for the shape's last entry |
#' | Embedding | `length` to `c(length, dim)` | `weight` |
#' | Positional embedding | `c(steps, features)`, unchanged | `pos` |
#' | LSTM | `c(steps, features)` to `units` | `W_gates`, `U_gates`, `b_gates` |
#' | GRU | The same | `W_zh`, `U_zh`, `b_zh`, `W_n`, `U_n`, `b_n` |
#'
#' A batch norm uses the statistics of each batch in training. Predictions use those of the first 1,024 training rows,
#' so shuffle data that is sorted. The other two norms work along the axis that runs fastest.
#' @param model A sequential model, or a node.
#' @param units,filters,dim The number of outputs, of channels, or of a token's features.
#' @param activation,recurrent_activation `NULL`, `"relu"`, `"sigmoid"`, `"tanh"`, `"silu"`, `"gelu"`, `"hardsigmoid"`,
#'   `"hardswish"` or `"softmax"`.
#' @param input_shape For the first layer of a sequential model, the shape of a sample.
#' @param name A name, or `NULL` for a new one.
#' @param trainable Whether a fit changes the weights.
#' @param time_distributed Whether to take each step of a sequence alone, and not flatten it.
#' @param kernel_size,pool_size,strides The height and the width, or one number for both. The strides of a pooling are
#'   its size by default.
#' @param padding `"valid"` for none. `"same"` gives `ceiling(extent / stride)` positions.
#' @param eps What is added to the variance.
#' @param rate The share of the values that each batch drops in training.
#' @param stochastic Ignored, since dropout is always random.
#' @param vocab_size The number of tokens, which count from 0.
#' @param return_sequences Whether to give the state after each step, and not only the last.
#' @param mode Whether to take the mean of the steps, or the first.
#' @param dims The new order of the shape, as for [aperm()].
#' @param shape The new shape, in which one entry may be -1. The flattened order stays.
#' @returns The longer model, or a node.
#' @seealso [ggml_layer_attention()] and [ggml_layer_add()] for layers of several inputs, and [ggml_apply()] for shared
#'   weights.
#' @examples
#' ggml_model_sequential() |>
#'   ggml_layer_conv_2d(8, 3, "relu", input_shape = c(28, 28, 1)) |>
#'   ggml_layer_max_pooling_2d() |>
#'   ggml_layer_flatten() |>
#'   ggml_layer_dropout(0.5) |>
#'   ggml_layer_dense(10, "softmax")
#' @export
ggml_layer_dense <- function(model, units, activation = NULL, input_shape = NULL, name = NULL, trainable = TRUE,
                             time_distributed = FALSE) {
  with_layer(model, "dense", dense_config(units, activation, time_distributed), name, trainable, input_shape)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_conv_1d <- function(model, filters, kernel_size, activation = NULL, input_shape = NULL, strides = 1L,
                               padding = "valid", name = NULL, trainable = TRUE) {
  config <- conv_config(1, filters, kernel_size, activation, strides, padding)
  with_layer(model, "conv_1d", config, name, trainable, input_shape)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_conv_2d <- function(model, filters, kernel_size, activation = NULL, input_shape = NULL, strides = c(1L, 1L),
                               padding = "valid", name = NULL, trainable = TRUE) {
  config <- conv_config(2, filters, kernel_size, activation, strides, padding)
  with_layer(model, "conv_2d", config, name, trainable, input_shape)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_max_pooling_2d <- function(model, pool_size = c(2L, 2L), strides = NULL, name = NULL, trainable = TRUE) {
  config <- list(
    pool_size = per_axis(pool_size, "pool_size", 2), strides = per_axis(strides %or% pool_size, "strides", 2)
  )
  with_layer(model, "max_pooling_2d", lapply(config, as.integer), name, trainable)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_global_max_pooling_2d <- function(model, name = NULL, trainable = TRUE) {
  with_layer(model, "global_max_pooling_2d", list(), name, trainable)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_global_average_pooling_2d <- function(model, name = NULL, trainable = TRUE) {
  with_layer(model, "global_average_pooling_2d", list(), name, trainable)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_sequence_pooling <- function(model, mode = c("mean", "first"), name = NULL) {
  with_layer(model, "sequence_pooling", list(mode = as_choice(mode, "mode", c("mean", "first"))), name, TRUE)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_flatten <- function(model, name = NULL, trainable = TRUE) {
  with_layer(model, "flatten", list(), name, trainable)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_permute <- function(model, dims, input_shape = NULL, name = NULL, trainable = TRUE) {
  dims <- as_shape(dims, "dims")
  if (!setequal(dims, seq_along(dims))) must_be("dims", "a permutation of the axes", dims)
  with_layer(model, "permute", list(dims = dims), name, trainable, input_shape)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_reshape <- function(model, shape, input_shape = NULL, name = NULL, trainable = TRUE) {
  if (!is.numeric(shape) || sum(shape %in% -1) > 1) must_be("shape", "whole numbers, with at most one -1", shape)
  as_shape(replace(shape, shape %in% -1, 1), "shape")
  with_layer(model, "reshape", list(shape = as.integer(shape)), name, trainable, input_shape)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_batch_norm <- function(model, eps = 1e-05, name = NULL, trainable = TRUE) {
  with_layer(model, "batch_norm", norm_config(eps), name, trainable)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_layer_norm <- function(model, eps = 1e-05, name = NULL, trainable = TRUE) {
  with_layer(model, "layer_norm", norm_config(eps), name, trainable)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_rms_norm <- function(model, eps = 1e-05, name = NULL, trainable = TRUE) {
  with_layer(model, "rms_norm", norm_config(eps), name, trainable)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_dropout <- function(model, rate, stochastic = FALSE, name = NULL, trainable = FALSE) {
  config <- list(rate = as_rate(plain(rate), "rate"), stochastic = as_flag(stochastic, "stochastic"))
  with_layer(model, "dropout", config, name, FALSE)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_embedding <- function(model, vocab_size, dim, name = NULL, trainable = TRUE, input_shape = NULL) {
  with_layer(model, "embedding", embedding_config(vocab_size, dim), name, trainable, input_shape)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_positional_embedding <- function(model, name = NULL, trainable = TRUE) {
  with_layer(model, "positional_embedding", list(), name, trainable)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_lstm <- function(model, units, return_sequences = FALSE, activation = "tanh",
                            recurrent_activation = "sigmoid", input_shape = NULL, name = NULL, trainable = TRUE) {
  config <- recurrent_config(units, return_sequences, activation, recurrent_activation)
  with_layer(model, "lstm", config, name, trainable, input_shape)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_gru <- function(model, units, return_sequences = FALSE, activation = "tanh",
                           recurrent_activation = "sigmoid", input_shape = NULL, name = NULL, trainable = TRUE) {
  config <- recurrent_config(units, return_sequences, activation, recurrent_activation)
  with_layer(model, "gru", config, name, trainable, input_shape)
}

with_layer <- function(model, type, config, name, trainable, input_shape = NULL) {
  if (!is.null(name) && !is_string(name)) must_be("name", "NULL or one string", name)
  trainable <- as_flag(trainable, "trainable")
  if (is_node(model)) {
    return(new_node(type, c(config, list(name = name)), list(model), trainable = trainable))
  }
  if (!is_sequential(model)) must_be("model", "a ggml_sequential_model or a ggml_tensor_node", model)
  if (!is.null(input_shape)) input_shape <- as_shape(input_shape, "input_shape")
  count <- sum(vapply(model$layers, `[[`, "", "type") == type) + 1
  layer <- list(
    type = type, name = name %or% paste0(type, "_", count), trainable = trainable, config = config,
    input_shape = input_shape, output_shape = NULL, weights = list()
  )
  model$layers <- c(model$layers, list(layer))
  model["input_shape"] <- list(model$input_shape %or% input_shape)
  model$compiled <- FALSE
  model$classes <- NULL
  model
}

# Whether the name is known shows only when the model is used, as in ggmlR.
as_activation <- function(activation, name = "activation") {
  if (!is.null(activation) && !is_string(activation)) must_be(name, "NULL or a name", activation)
  activation
}

dense_config <- function(units, activation, time_distributed) {
  config <- list(units = as_count(units, "units"), activation = as_activation(activation))
  c(config, if (as_flag(time_distributed, "time_distributed")) list(time_distributed = TRUE))
}

conv_config <- function(rank, filters, kernel_size, activation, strides, padding) {
  list(
    filters = as_count(filters, "filters"), kernel_size = as.integer(per_axis(kernel_size, "kernel_size", rank)),
    strides = as.integer(per_axis(strides, "strides", rank)),
    padding = as_choice(padding, "padding", c("valid", "same")),
    activation = as_activation(activation)
  )
}

norm_config <- function(eps) list(eps = as_real(eps, "eps", 0))

embedding_config <- function(vocab_size, dim) {
  list(vocab_size = as.integer(as_whole(vocab_size, "vocab_size", 1, 2^24)), dim = as_count(dim, "dim"))
}

recurrent_config <- function(units, return_sequences, activation, recurrent_activation) {
  list(
    units = as_count(units, "units"), return_sequences = as_flag(return_sequences, "return_sequences"),
    activation = as_activation(activation),
    recurrent_activation = as_activation(recurrent_activation, "recurrent_activation")
  )
}

#' Layers that join nodes, and layers of your own
#'
#' `ggml_layer_add()` and `ggml_layer_concatenate()` join the nodes of a [functional model][ggml_model_sequential].
#' `ggml_layer_custom()` makes a layer without weights from ggml's operators.
#' @param tensors A list of at least two nodes.
#' @param axis The entry of the shape along which to join, counted from 0. A negative one counts from the end.
#' @param name A name, or `NULL` for a new one.
#' @param forward A function of a context and a tensor, as for [array_op()]. The tensor has the samples along its last
#'   axis, and the others in their flattened order.
#' @param output_shape `NULL` if the shape stays. Otherwise the new one, or a function that gives it from the old.
#' @returns A node. `ggml_layer_custom()` returns a function that adds the layer to a node or to a sequential model.
#' @examples
#' squared <- ggml_layer_custom(ggml_sqr)
#' x <- ggml_input(3)
#' model <- ggml_model(x, ggml_layer_concatenate(list(x, squared(x)))) |>
#'   ggml_compile(loss = "mse", backend = "cpu")
#' ggml_predict(model, rbind(1:3))
#' @export
ggml_layer_add <- function(tensors, name = NULL) {
  new_node("add", list(name = name_or_next(name, "add")), merged(tensors))
}

#' @rdname ggml_layer_add
#' @export
ggml_layer_concatenate <- function(tensors, axis = 0L, name = NULL) {
  config <- list(axis = as.integer(as_whole(axis, "axis", -2^30, 2^30)), name = name_or_next(name, "concatenate"))
  new_node("concatenate", config, merged(tensors))
}

merged <- function(tensors) {
  if (is_node(tensors) || length(tensors) < 2) {
    must_be("tensors", "a list of at least 2 ggml_tensor_node objects", tensors)
  }
  as_nodes(tensors, "tensors")
}

#' @rdname ggml_layer_add
#' @export
ggml_layer_custom <- function(forward, name = NULL, output_shape = NULL) {
  check_function(forward, "forward")
  if (!is.null(output_shape) && !is.function(output_shape)) output_shape <- as_shape(output_shape, "output_shape")
  config <- list(forward = forward, output_shape = output_shape)
  own_name <- name
  function(x, name = NULL) with_layer(x, "custom", config, name %or% own_name, FALSE)
}

#' Attention in functional models
#'
#' `ggml_layer_attention()` projects sequences to queries, keys and values, applies [array_attention()], and projects
#' the result. Its weights are `W_q`, `W_k`, `W_v`, `W_o` and `b_o`.
#'
#' A transformer block is a norm and attention, and then a norm and two dense layers, each with a residual connection.
#' Its nodes are called by its name and `_norm1`, `_attn`, `_drop1`, `_res1`, `_norm2`, `_ff1`, `_ff2`, `_drop2` and
#' `_res2`.
#' @param x A node of the shape `c(steps, d_model)`.
#' @param d_model,n_heads The number of features, and that of the heads among which they are divided.
#' @param causal Whether a step sees only those up to itself.
#' @param context A node that gives the keys and the values, or `NULL` for `x`.
#' @param mask A node of the shape `c(queries, keys)`, which is added to the scores.
#' @param rope,rope_base Whether to apply [array_rope()] to neighbouring features, and its base.
#' @param dropout,attn_dropout The share of the attention's weights to drop. In a block that is `attn_dropout`, and
#'   `dropout` comes before each residual sum.
#' @param bias Whether the last projection has one.
#' @param ff_dim The units of the first dense layer. `NULL` is four times `d_model`.
#' @param activation That of the first dense layer, as for [ggml_layer_dense()].
#' @param norm The kind of both norms.
#' @inheritParams ggml_layer_dense
#' @returns A node of the shape of `x`.
#' @examples
#' tokens <- ggml_input(12, dtype = "int32")
#' scores <- tokens |>
#'   ggml_layer_embedding(100, 16) |>
#'   ggml_layer_transformer_block(16, n_heads = 2, rope = TRUE) |>
#'   ggml_layer_sequence_pooling() |>
#'   ggml_layer_dense(2, "softmax")
#' ggml_model(tokens, scores)
#' @export
ggml_layer_attention <- function(x, d_model, n_heads = 1L, causal = FALSE, context = NULL, mask = NULL, rope = FALSE,
                                 rope_base = 10000, dropout = 0, bias = TRUE, name = NULL, trainable = TRUE) {
  config <- attention_config(d_model, n_heads, causal, bias, rope, rope_base, dropout)
  parents <- as_nodes(Filter(is_given, c(as_nodes(x, "x"), list(context, mask))), "context` and `mask")
  config <- c(config, list(has_mask = !is.null(mask), name = name_or_next(name, "attention")))
  attention_node(config, parents, trainable = as_flag(trainable, "trainable"))
}

attention_config <- function(d_model, n_heads, causal, bias, rope, rope_base, dropout) {
  config <- list(
    d_model = as_count(d_model, "d_model"), n_heads = as_count(n_heads, "n_heads"), causal = as_flag(causal, "causal"),
    bias = as_flag(bias, "bias"), rope = as_flag(rope, "rope"), rope_base = as_real(rope_base, "rope_base", 1),
    dropout = as_rate(plain(dropout), "dropout")
  )
  width <- config$d_model / config$n_heads
  if (width %% 1 != 0) {
    refuse("argument", "`d_model` is %d, which is not divisible by %d heads.", config$d_model, config$n_heads)
  }
  if (config$rope && width %% 2 != 0) refuse("argument", "`rope` needs an even head width, but it is %.0f.", width)
  config
}

attention_node <- function(config, parents, ...) {
  if (length(parents) > 3) refuse("argument", "attention takes a query, a context and a mask, and no more.")
  config$has_mask <- isTRUE(config$has_mask) || length(parents) == 3
  if (config$causal && length(parents) - config$has_mask > 1) {
    refuse("argument", "`causal` is for self-attention, which has no context.")
  }
  new_node("attention", config, parents, ...)
}

#' @rdname ggml_layer_attention
#' @export
ggml_layer_transformer_block <- function(x, d_model, n_heads = 1L, ff_dim = NULL, activation = "silu",
                                         norm = c("rms", "layer"), causal = FALSE, mask = NULL, rope = FALSE,
                                         dropout = 0, attn_dropout = dropout, name = NULL) {
  if (!is_node(x)) must_be("x", "a ggml_tensor_node", x)
  normed <- if (as_choice(norm, "norm", c("rms", "layer")) == "rms") ggml_layer_rms_norm else ggml_layer_layer_norm
  name <- name_or_next(name, "transformer_block")
  called <- function(part, number = "") paste0(name, "_", part, number)
  residual <- function(x, branch, number) {
    force(branch)
    if (as_rate(dropout, "dropout") > 0) branch <- ggml_layer_dropout(branch, dropout, name = called("drop", number))
    ggml_layer_add(list(x, branch), called("res", number))
  }
  attended <- normed(x, name = called("norm1")) |>
    ggml_layer_attention(d_model, n_heads, causal, NULL, mask, rope, dropout = attn_dropout, name = called("attn"))
  x <- residual(x, attended, 1)
  mixed <- normed(x, name = called("norm2")) |>
    ggml_layer_dense(ff_dim %or% (4 * d_model), activation, name = called("ff1"), time_distributed = TRUE) |>
    ggml_layer_dense(d_model, name = called("ff2"), time_distributed = TRUE)
  residual(x, mixed, 2)
}

#' Layers that share their weights
#'
#' These make the [layers][ggml_layer_dense] of like names as objects. `ggml_apply()` applies one to a node, and all the
#' nodes that come from one object share its weights.
#' @inheritParams ggml_layer_dense
#' @inheritParams ggml_layer_attention
#' @param tensor A node. For attention, it may be a list of the query, the context and perhaps the mask.
#' @param layer One of these objects.
#' @param kernel_size,strides The height and the width, or one number for both.
#' @param dropout The share of the attention's weights to drop.
#' @returns An object of the class `ggml_layer`. `ggml_apply()` returns a node.
#' @examples
#' encoder <- ggml_dense(8, "relu")
#' inputs <- list(ggml_input(4), ggml_input(4))
#' ggml_model(inputs, ggml_layer_add(lapply(inputs, ggml_apply, encoder)))
#' @export
ggml_apply <- function(tensor, layer) {
  parents <- as_nodes(tensor, "tensor")
  if (!inherits(layer, "ggml_layer")) must_be("layer", "a ggml_layer", layer)
  config <- c(layer$config, list(name = layer$name, process = attr(layer, "process")))
  if (layer$node_type == "attention") {
    return(attention_node(config, parents, layer_id = layer$layer_id, trainable = layer$trainable))
  }
  if (length(parents) > 1) must_be("tensor", "one ggml_tensor_node", tensor)
  new_node(layer$node_type, config, parents, layer_id = layer$layer_id, trainable = layer$trainable)
}

new_layer <- function(type, config, name, trainable) {
  structure(class = "ggml_layer", process = process_mark(), list(
    layer_id = next_name("layer"), node_type = type, name = name_or_next(name, type), config = config,
    trainable = as_flag(trainable, "trainable")
  ))
}

#' @rdname ggml_apply
#' @export
ggml_dense <- function(units, activation = NULL, name = NULL, trainable = TRUE, time_distributed = FALSE) {
  new_layer("dense", dense_config(units, activation, time_distributed), name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_conv_1d_layer <- function(filters, kernel_size, activation = NULL, strides = 1L, padding = "valid", name = NULL,
                               trainable = TRUE) {
  new_layer("conv_1d", conv_config(1, filters, kernel_size, activation, strides, padding), name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_conv_2d_layer <- function(filters, kernel_size, activation = NULL, strides = c(1L, 1L), padding = "valid",
                               name = NULL, trainable = TRUE) {
  new_layer("conv_2d", conv_config(2, filters, kernel_size, activation, strides, padding), name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_batch_norm <- function(eps = 1e-05, name = NULL, trainable = TRUE) {
  new_layer("batch_norm", norm_config(eps), name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_embedding <- function(vocab_size, dim, name = NULL, trainable = TRUE) {
  new_layer("embedding", embedding_config(vocab_size, dim), name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_lstm <- function(units, return_sequences = FALSE, activation = "tanh", recurrent_activation = "sigmoid",
                      name = NULL, trainable = TRUE) {
  new_layer("lstm", recurrent_config(units, return_sequences, activation, recurrent_activation), name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_gru <- function(units, return_sequences = FALSE, activation = "tanh", recurrent_activation = "sigmoid",
                     name = NULL, trainable = TRUE) {
  new_layer("gru", recurrent_config(units, return_sequences, activation, recurrent_activation), name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_attention <- function(d_model, n_heads = 1L, causal = FALSE, bias = TRUE, rope = FALSE, rope_base = 10000,
                           dropout = 0, name = NULL, trainable = TRUE) {
  new_layer("attention", attention_config(d_model, n_heads, causal, bias, rope, rope_base, dropout), name, trainable)
}
