#' Layers of neural networks
#'
#' A layer is a function of [arrays][ggml_array], and its weights are arguments like any other. So a network is an R
#' function, which [array_grad()] differentiates and [array_trainer()] trains. For networks that are put together as in
#' Keras, see [ggml_model_sequential()].
#'
#' | Kind | Functions |
#' |---|---|
#' | Simple layers | `array_dense()`, `array_embedding()`, `array_dropout()`, [activations][array_relu] |
#' | Windows | [array_conv()], [array_conv_transpose()], [array_max_pool()], [array_resize()], [array_pad()] |
#' | Norms | [array_batch_norm()], [array_layer_norm()], [array_rms_norm()], [array_group_norm()] |
#' | Sequences | [array_attention()], [array_rope()], [array_lstm()], [array_gru()] |
#' | Losses | [array_cross_entropy()], [array_binary_cross_entropy()] |
#' | Any of ggml's operators | [array_op()] |
#'
#' @section The order of axes:
#' The batch comes last. All dims are those of PyTorch in reverse, so its weights [load][array_load] as they are.
#'
#' | Array | Dims |
#' |---|---|
#' | Vectors | Features, batch |
#' | Sequences | Features, time, batch |
#' | Images, signals and volumes | One to three axes of space, channels, batch |
#' | A dense weight | Inputs, outputs |
#' | A convolution's weight | The window, input channels of a group, output channels |
#' @param x An [array][ggml_array], or plain numbers.
#' @param weight A matrix. That of `array_embedding()` has a column for each token.
#' @param bias A value for each output, or `NULL`.
#' @param tokens Whole numbers from 1, or a factor, with any dims.
#' @param rate The share of the elements that become zero. The rest grow, so that the mean stays.
#' @param training With `FALSE`, nothing is dropped.
#' @returns An array. `array_dense()` changes the first extent, and `array_embedding()` adds a first axis.
#' @seealso `vignette("networks")`
#' @name array_layers
#' @examples
#' network <- function(weights, x) {
#'   hidden <- array_relu(array_dense(x, weights$first, weights$bias))
#'   array_dense(array_dropout(hidden, 0.1), weights$second)
#' }
#' weights <- list(first = matrix(rnorm(32), 4), bias = numeric(8), second = matrix(rnorm(24), 8))
#' network(weights, ggml_array(t(iris[1:2, 1:4]), device = "cpu"))
NULL

#' @rdname array_layers
#' @export
array_dense <- function(x, weight, bias = NULL) {
  dims <- layer_dims(x, "x")
  weight <- as_weight(weight, 2)
  sizes <- dim(weight)
  if (dims[1] != sizes[1]) {
    refuse("shape", "`x` has %.0f features along its first axis, but `weight` has %.0f rows.", dims[1], sizes[1])
  }
  y <- array_product(weight, shaped(x, c(dims[1], prod(dims[-1]))), c(TRUE, FALSE))
  y <- scaled_along(y, 1, NULL, bias)
  shaped(y, if (length(dims) > 1) c(sizes[2], dims[-1]))
}

#' @rdname array_layers
#' @export
array_embedding <- function(tokens, weight) {
  weight <- as_weight(weight, 2)
  sizes <- dim(weight)
  if (is.factor(tokens)) tokens <- unclass(tokens)
  dims <- layer_dims(tokens, "tokens")
  if (!is_array(tokens)) check_positions(tokens, sizes[2], "tokens")
  shaped(table_op("gather", weight, 2, without_attributes(tokens)), c(sizes[1], dims))
}

#' @rdname array_layers
#' @export
array_dropout <- function(x, rate, training = TRUE) {
  layer_dims(x, "x")
  rate <- as_rate(rate, "rate")
  if (!as_flag(training, "training") || isTRUE(!is_array(rate) && rate == 0)) {
    return(as_array(x))
  }
  x <- as_array(x)
  # The random numbers are whole and below 2^24, so this is 0 or 1.
  is_kept <- pmin(pmax(random_bits(fresh_key(), length(x), x) + 1 - round(rate * 2^24), 0), 1)
  x * (shaped(in_type_of(x, is_kept), dim(x)) / (1 - rate))
}

#' Activations
#'
#' These work element by element. [array_softmax()], [array_softplus()] and `tanh()` are activations too.
#' @param x An [array][ggml_array], or plain numbers.
#' @param slope That below zero.
#' @param approximate Whether to use the form with `tanh()`, and not `x * pnorm(x)`.
#' @param along An axis.
#' @returns An array like `x`.
#' @seealso [array_layers]
#' @examples
#' rbind(array_relu(-2:2), array_gelu(-2:2), array_sigmoid(-2:2))
#' @export
array_relu <- function(x) checked(rs_array_unary("relu", x))

#' @rdname array_relu
#' @export
array_leaky_relu <- function(x, slope = 0.01) {
  layer_dims(slope, "slope")
  array_relu(x) * (1 - slope) + slope * x
}

#' @rdname array_relu
#' @export
array_elu <- function(x) checked(rs_array_unary("elu", x))

#' @rdname array_relu
#' @export
array_gelu <- function(x, approximate = FALSE) {
  checked(rs_array_unary(if (as_flag(approximate, "approximate")) "gelu_tanh" else "gelu", x))
}

#' @rdname array_relu
#' @export
array_silu <- function(x) checked(rs_array_unary("silu", x))

#' @rdname array_relu
#' @export
array_sigmoid <- function(x) checked(rs_array_unary("plogis", x))

#' @rdname array_relu
#' @export
array_hard_sigmoid <- function(x) checked(rs_array_unary("hard_sigmoid", x))

#' @rdname array_relu
#' @export
array_hard_swish <- function(x) checked(rs_array_unary("hard_swish", x))

#' @rdname array_relu
#' @export
array_log_softmax <- function(x, along = 1) {
  # Taking the largest off first keeps the digits of values that are far from zero.
  shifted <- x - array_constant(array_max(unname(as_array(x)), along, drop = FALSE))
  shifted - log(array_sum(exp(unname(shifted)), along, drop = FALSE))
}

# What layers share ----------------------------------------------------------------------------------------------------

# A layer of Rust's table. The result has no dims.
layer_op <- function(name, operands, ...) checked(rs_array_layer(name, operands, list(...)))

dims_text <- function(dims) paste(format(dims, scientific = FALSE, trim = TRUE), collapse = " x ")

# The dims of an operand, which must not be empty, and must have one of these `ranks`.
layer_dims <- function(x, name, ranks = 1:5, axes = NULL) {
  if (!is_numbers(x)) must_be(name, "an array, or numeric values", x)
  dims <- dims_of(x)
  if (!length(dims) %in% ranks) {
    wanted <- axes %or% sprintf("%s axes", paste(unique(range(ranks)), collapse = " to "))
    refuse("shape", "`%s` is %s, but must have %s. See `?array_layers`.", name, dims_text(dims), wanted)
  }
  if (any(dims == 0)) refuse("shape", "`%s` is %s, but must not be empty.", name, dims_text(dims))
  dims
}

# A file does not keep the last extents of 1, so those may be missing.
as_weight <- function(weight, rank) {
  dims <- layer_dims(weight, "weight", seq_len(rank), sprintf("%d axes", rank))
  shaped(weight, c(dims, rep(1, rank - length(dims))))
}

check_positions <- function(values, count, name, first = 1) {
  wrong <- which(is.na(values) | values < first | values >= first + count | values %% 1 != 0)
  if (length(wrong) > 0) {
    refuse(
      "argument", "`%s` has %s, which is out of range for the whole numbers from %d to %.0f.",
      name, format(values[[wrong[1]]]), first, first + count - 1
    )
  }
}

# One that is an array may have no value yet.
as_rate <- function(rate, name) {
  if (!is.numeric(rate) || length(rate) != 1 || (!is_array(rate) && !isTRUE(rate >= 0 && rate < 1))) {
    must_be(name, "one number from 0 to below 1", rate)
  }
  if (is_array(rate)) required(rate, rate >= 0 & rate < 1, sprintf("`%s` must be from 0 to below 1.", name)) else rate
}

# `x * weight + bias`, where each of those is NULL or has a value for each position along an axis.
scaled_along <- function(x, axis, weight, bias = NULL) {
  dims <- dims_of(x)
  along <- function(values, name) {
    if (prod(layer_dims(values, name)) != dims[axis]) {
      refuse("shape", "`%s` has %.0f values, but %.0f are needed.", name, length(values), dims[axis])
    }
    shaped(without_attributes(values), if (!is.null(dim(x))) replace(rep(1, length(dims)), axis, dims[axis]))
  }
  if (!is.null(weight)) x <- x * along(weight, "weight")
  if (!is.null(bias)) x + along(bias, "bias") else x
}

# `x[, positions, , drop = FALSE]`, for any axis.
taken_along <- function(x, axis, positions) {
  indices <- replace(rep(list(quote(expr = )), length(dim(x))), axis, list(quote(positions))) # nolint: spaces_inside.
  eval(as.call(c(quote(`[`), quote(x), indices, drop = FALSE)))
}

joined_along <- function(parts, axis) {
  extents <- lapply(parts, dims_of)
  dims <- replace(extents[[1]], axis, sum(vapply(extents, `[`, 1, axis)))
  shaped(checked(rs_array_concat(unname(parts), extents, axis)), dims)
}

# A list of `count` equal parts along an axis.
cut_along <- function(x, axis, count) {
  size <- dim(x)[axis] / count
  lapply(seq_len(count) - 1, function(part) taken_along(x, axis, part * size + seq_len(size)))
}
