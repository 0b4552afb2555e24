#' Recurrent layers
#'
#' These have PyTorch's equations and order of gates: input, forget, cell and output for an LSTM, and reset, update and
#' new for a GRU. Each is one loop of the graph, so tracing it takes no longer for a long sequence. The gradient
#' by a state counts as 0 once it has faded below 1e-28, or 1e-280 in `"f64"`.
#' @param x An [array][ggml_array] of features by time, and perhaps by batch.
#' @param input_weight A matrix of the features by the units of each gate in turn.
#' @param state_weight A matrix of the units by the same.
#' @param bias,state_bias Values for those columns, or `NULL`. For an LSTM, add up PyTorch's two.
#' @param state The first state, as the last call returned it. `NULL` is zeros.
#' @param reverse Whether to go from the last time to the first. The output keeps the order of `x`.
#' @returns A list of the `output`, which is the hidden state at each time, and the last `state`. That is a matrix of
#'   units by batch for a GRU, and a list of two such for an LSTM: `hidden` and `cell`.
#' @seealso [array_layers]
#' @examples
#' x <- array(rnorm(3 * 10 * 2), c(3, 10, 2))
#' result <- array_lstm(x, matrix(rnorm(3 * 16), 3), matrix(rnorm(4 * 16), 4))
#' dim(result$output)
#' result$state$hidden
#' @export
array_lstm <- function(x, input_weight, state_weight, bias = NULL, state = NULL, reverse = FALSE) {
  check_gates(input_weight, state_weight, 4)
  if (!is.null(state) && !(is.list(state) && length(state) == 2)) {
    must_be("state", "a list of `hidden` and `cell`", state)
  }
  if (setequal(names(state), c("hidden", "cell"))) state <- state[c("hidden", "cell")]
  weights <- list(input = input_weight, bias = bias, state = state_weight)
  recurred(lstm_cell(tanh, array_sigmoid), x, weights, list(hidden = state[[1]], cell = state[[2]]), reverse)
}

#' @rdname array_lstm
#' @export
array_gru <- function(x, input_weight, state_weight, bias = NULL, state_bias = NULL, state = NULL, reverse = FALSE) {
  check_gates(input_weight, state_weight, 3)
  cell <- function(states, inputs, products, own) {
    inputs <- cut_along(inputs, 1, 3)
    products <- cut_along(scaled_along(products, 1, NULL, own$bias), 1, 3)
    new <- tanh(inputs[[3]] + array_sigmoid(inputs[[1]] + products[[1]]) * products[[3]])
    list(hidden = new + array_sigmoid(inputs[[2]] + products[[2]]) * (states$hidden - new))
  }
  weights <- list(input = input_weight, bias = bias, state = state_weight, own = list(bias = state_bias))
  result <- recurred(cell, x, weights, list(hidden = state), reverse)
  list(output = result$output, state = result$state$hidden)
}

check_gates <- function(input_weight, state_weight, gates) {
  inputs <- layer_dims(input_weight, "input_weight", 2)
  own <- layer_dims(state_weight, "state_weight", 2)
  if (any(c(inputs[2], own[2]) != gates * own[1])) {
    refuse(
      "shape", "for %d units both weights need %.0f columns, but they are %s and %s.",
      own[1], gates * own[1], dims_text(inputs), dims_text(own)
    )
  }
}

lstm_cell <- function(activation, gate) {
  function(states, inputs, products, own) {
    gates <- cut_along(inputs + products, 1, 4)
    cell <- gate(gates[[2]]) * states$cell + gate(gates[[1]]) * activation(gates[[3]])
    list(hidden = gate(gates[[4]]) * activation(cell), cell = cell)
  }
}

# `weights` has the `input` weight with its `bias`, the `state` weight, and a list of the cell's `own`. The function
# `cell(states, inputs, products, own)` gives the next states. Its `products` are those of the hidden state with the
# state weight. States that are NULL start at zero.
recurred <- function(cell, x, weights, states, reverse = FALSE) {
  dims <- sequence_dims(x, "x")
  units <- nrow(weights$state)
  in_order <- if (as_flag(reverse, "reverse")) function(x) taken_along(x, 3, dims[2]:1) else identity
  inputs <- array_dense(in_order(aperm(shaped(as_array(x), dims), c(1, 3, 2))), weights$input, weights$bias)
  first <- function(state) {
    if (!is.null(state) && any(c(layer_dims(state, "state", 1:2), 1)[1:2] != c(units, dims[3]))) {
      refuse("shape", "a state is %s, but must be %d x %d.", dims_text(dims_of(state)), units, dims[3])
    }
    shaped(state %or% numeric(units * dims[3]), c(units, dims[3]))
  }
  numbers_in(weights$own, "state_bias")
  parts <- list(inputs = inputs, weight = weights$state, own = weights$own, first = lapply(states, first))
  paths <- state_paths(cell, map_leaves(parts, is_given, function(part) in_type_of(inputs, unname(part))))
  last <- lapply(paths, function(path) shaped(path[, , dims[2], drop = FALSE], c(units, dims[3])))
  list(output = shaped(aperm(in_order(paths$hidden), c(1, 3, 2)), replace(dim(x), 1, units)), state = last)
}

# Each state after each step, with the axes unit, batch and time.
#
# The gradient of a loop would run it again, and take three products with the state weight at each step. Given the
# paths, two of those can be done for all steps at once. So the paths have a gradient of their own.
state_paths <- function(cell, parts) {
  fixed <- map_leaves(parts, is_array, array_constant)
  # A product reads the weight more quickly this way round.
  flipped <- t(fixed$weight)
  paths <- array_scan(init = fixed$first, x = fixed$inputs, function(states, inputs) {
    states <- cell(states, inputs, array_product(flipped, states$hidden, c(FALSE, FALSE)), fixed$own)
    list(state = states, output = states)
  })$output
  paths <- lapply(paths, shaped, c(dim(parts$first$hidden), dim(parts$inputs)[3]))
  if (!is_tracing()) {
    return(paths)
  }
  shares <- function(value, cotangent) {
    leaves_of(shares_of_paths(cell, parts, cut_like(value, paths), cut_like(cotangent, paths)), is_given)
  }
  cut_like(with_derivative(leaves_joined(paths), leaves_of(parts, is_given), shares, may_recur = FALSE), paths)
}

# In the structure of `parts`.
shares_of_paths <- function(cell, parts, paths, cotangents) {
  steps <- dim(parts$inputs)[3]
  before <- Map(parts$first, paths, f = function(first, path) {
    joined_along(list(shaped(first, c(dim(first), 1)), taken_along(path, 3, seq_len(steps - 1))), 3)
  })
  sequences <- list(states = before, inputs = parts$inputs, products = array_dense(before$hidden, parts$weight))
  # Gradients fade on their way back through time, and processors are very slow on the tiniest floats.
  least <- if (array_type(parts$inputs) == "f64") 1e-280 else 1e-28
  step_back <- function(sums, time) {
    now <- function(tree) map_leaves(tree, is_array, function(x) shaped(table_op("gather", x, 3, time), dim(x)[1:2]))
    later <- Map(`+`, sums$first, now(cotangents))
    pulled <- function(arguments) Reduce(`+`, Map(function(new, g) sum(g * new), call_with(cell, arguments), later))
    shares <- value_and_gradient(pulled, list(c(now(sequences), list(own = parts$own))))$gradient
    shares$states$hidden <- shares$states$hidden + array_product(parts$weight, shares$products, c(FALSE, FALSE))
    first <- lapply(shares$states, function(share) array_where(abs(share) < least, 0, share))
    own <- with_leaves(sums$own, is_given, Map(`+`, leaves_of(sums$own, is_given), leaves_of(shares$own, is_given)))
    list(state = list(own = own, first = first), output = shares[c("inputs", "products")])
  }
  zeros <- map_leaves(parts[c("own", "first")], is_given, wide_zeros)
  back <- array_scan(step_back, zeros, wide_number(as.double(steps:1), parts$inputs))
  reversed <- function(x, like) taken_along(shaped(x, dim(like)), 3, steps:1)
  columns <- function(x) shaped(x, c(nrow(before$hidden), length(x) / nrow(before$hidden)))
  of_products <- shaped(back$output$products, c(ncol(parts$weight), length(before$hidden) / nrow(parts$weight)))
  of_weight <- array_product(columns(reversed(before$hidden, before$hidden)), of_products, c(FALSE, TRUE))
  c(list(inputs = reversed(back$output$inputs, parts$inputs), weight = of_weight), back$state)
}
