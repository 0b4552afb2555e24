#' Normalisations
#'
#' Each centres and scales some of the elements together, and then multiplies by `weight` and adds `bias`.
#'
#' | Function | Elements that go together | `weight` and `bias` are for each |
#' |---|---|---|
#' | `array_layer_norm()` | The first axis | Position on the first axis |
#' | `array_rms_norm()` | The same, which it does not centre | The same |
#' | `array_group_norm()` | A run of channels of one sample | Channel |
#' | `array_batch_norm()` | One channel of the whole batch | Channel |
#'
#' The channels are the last axis but one. For a matrix, those are its features.
#' @param x An [array][ggml_array], or plain numbers.
#' @param weight,bias Vectors, or `NULL`.
#' @param epsilon What is added to the variance.
#' @param groups Into how many runs the channels are cut.
#' @param running A list of each channel's `mean` and `variance` so far. `NULL` stands for 0 and 1.
#' @param training Whether to use the statistics of the batch, and move `running` towards them. Otherwise `running` is
#'   used.
#' @param momentum The share of the batch in the new `running`. As in PyTorch, its variance is the unbiased one there.
#' @returns An array like `x`. `array_batch_norm()` returns a list of that `output` and the new `running`.
#' @seealso [array_layers]
#' @examples
#' x <- t(iris[c(1, 51, 101), 1:4])
#' array_layer_norm(x)
#' array_batch_norm(x)$running$mean
#' @export
array_layer_norm <- function(x, weight = NULL, bias = NULL, epsilon = 1e-5) {
  scaled_along(normalised_runs(x, layer_dims(x, "x")[1], TRUE, epsilon), 1, weight, bias)
}

#' @rdname array_layer_norm
#' @export
array_rms_norm <- function(x, weight = NULL, epsilon = 1e-5) {
  scaled_along(normalised_runs(x, layer_dims(x, "x")[1], FALSE, epsilon), 1, weight)
}

#' @rdname array_layer_norm
#' @export
array_group_norm <- function(x, groups, weight = NULL, bias = NULL, epsilon = 1e-5) {
  dims <- around_channels(x)
  groups <- as_whole(groups, "groups", 1)
  if (dims[2] %% groups != 0) refuse("shape", "`groups` is %.0f, which does not divide %.0f channels.", groups, dims[2])
  scaled_along(normalised_runs(x, dims[1] * dims[2] / groups, TRUE, epsilon), length(dim(x)) - 1, weight, bias)
}

#' @rdname array_layer_norm
#' @export
array_batch_norm <- function(x, weight = NULL, bias = NULL, running = NULL, training = TRUE, momentum = 0.1,
                             epsilon = 1e-5) {
  dims <- around_channels(x)
  running <- running %or% list(mean = numeric(dims[2]), variance = rep(1, dims[2]))
  is_statistic <- function(values) is.numeric(values) && length(values) == dims[2]
  if (!is.list(running) || !is_statistic(running[["mean"]]) || !is_statistic(running[["variance"]])) {
    must_be("running", sprintf("a list of the `mean` and the `variance` of %.0f channels", dims[2]), running)
  }
  channels <- shaped(array_cast(x, wide_type(x)), dims)
  moments <- running
  if (as_flag(training, "training")) {
    count <- dims[1] * dims[3]
    if (count == 1) {
      refuse("shape", "in training, a channel needs more than one value, but `x` is %s.", dims_text(dim(x)))
    }
    momentum <- as_real(momentum, "momentum", 0, 1)
    moments <- channel_moments(channels)
    moved <- function(old, new) (1 - momentum) * old + momentum * array_constant(new)
    running <- list(
      mean = moved(running$mean, moments$mean),
      variance = moved(running$variance, moments$variance * (count / (count - 1)))
    )
  }
  list(output = shaped(by_moments(channels, moments, weight, bias, epsilon), dim(x)), running = running)
}

# The number of elements before the channels, that of the channels, and that of the samples.
around_channels <- function(x) {
  dims <- layer_dims(x, "x", 2:5)
  c(prod(utils::head(dims, -2)), utils::tail(dims, 2))
}

normalised_runs <- function(x, count, centres, epsilon) {
  runs <- shaped(x, c(count, length(x) / count))
  named_like(layer_op("norm", list(runs), centres, as_real(epsilon, "epsilon", 0)), x)
}

# In these two, the channels are the second of three axes.
channel_moments <- function(x) {
  mean <- array_mean(x, c(1, 3), drop = FALSE)
  # The variance does not change with the centre at the mean, so no first derivative need go that way. The last term is
  # zero, and keeps the second derivative.
  centre <- array_constant(mean)
  list(
    mean = flattened(mean), variance = flattened(array_mean((x - centre)^2, c(1, 3), drop = FALSE) - (mean - centre)^2)
  )
}

by_moments <- function(x, moments, weight, bias, epsilon) {
  factors <- 1 / sqrt(without_attributes(moments$variance) + as_real(epsilon, "epsilon", 0))
  scaled_along(scaled_along(x, 2, NULL, -moments$mean), 2, scaled_along(factors, 1, weight), bias)
}
