#' Optimisers
#'
#' An optimiser is a plain value that holds its settings and its moments. `array_update()` takes one step, and returns
#' the new parameters and the new optimiser. It can be [compiled][array_compile], and [array_trainer()] does that for
#' you. The rules and the defaults are PyTorch's.
#' @param rate The learning rate, or a schedule, which is a function of the number of steps taken so far. You may assign
#'   to `optimiser$rate`.
#' @param momentum,nesterov The share of the last velocity that is kept, and whether to look ahead by it.
#' @param betas The shares of the last mean and mean square that are kept.
#' @param alpha The share of the last mean square that is kept.
#' @param epsilon What is added to the root of the mean square.
#' @param weight_decay One number, or a function that gives one for a parameter, such as `\(x) 0.1 * is.matrix(x)`.
#'   AdamW shrinks the parameters by it, and the others add it to the gradients.
#' @param clip_norm,clip_value The most that the length of all gradients together may be, and then any one element.
#' @param optimiser An optimiser.
#' @param parameters,gradients Arrays or plain numbers, or nested lists of those, with one structure.
#' @param steps The step at which the cosine reaches `final`, and stays there.
#' @param warmup The first steps, in which the rate rises to `rate`.
#' @param final The last rate.
#' @param every,factor After every so many steps, the rate is multiplied by `factor`.
#' @returns `array_update()` returns a list of the `parameters` and the `optimiser`. The schedules return functions, and
#'   the others an optimiser.
#' @name array_optimisers
#' @examples
#' loss <- function(p) mean((p$a + p$b * cars$speed - cars$dist)^2)
#' fit <- list(parameters = list(a = 0, b = 0), optimiser = array_adam(array_cosine_schedule(1, 300)))
#' step <- array_compile(function(fit) {
#'   array_update(fit$optimiser, fit$parameters, array_grad(loss)(fit$parameters))
#' })
#' for (round in 1:300) fit <- step(fit)
#' sapply(fit$parameters, as.numeric)
NULL

#' @rdname array_optimisers
#' @export
array_sgd <- function(rate = 1e-3, momentum = 0, nesterov = FALSE, weight_decay = 0, clip_norm = Inf,
                      clip_value = Inf) {
  settings <- list(momentum = as_real(momentum, "momentum", 0, 1), nesterov = as_flag(nesterov, "nesterov"))
  new_optimiser("SGD", rate, settings, weight_decay, clip_norm, clip_value)
}

#' @rdname array_optimisers
#' @export
array_adam <- function(rate = 1e-3, betas = c(0.9, 0.999), epsilon = 1e-8, weight_decay = 0, clip_norm = Inf,
                       clip_value = Inf) {
  new_optimiser("Adam", rate, adam_settings(betas, epsilon), weight_decay, clip_norm, clip_value)
}

#' @rdname array_optimisers
#' @export
array_adamw <- function(rate = 1e-3, betas = c(0.9, 0.999), epsilon = 1e-8, weight_decay = 0.01, clip_norm = Inf,
                        clip_value = Inf) {
  new_optimiser("AdamW", rate, adam_settings(betas, epsilon), weight_decay, clip_norm, clip_value)
}

#' @rdname array_optimisers
#' @export
array_rmsprop <- function(rate = 0.01, alpha = 0.99, epsilon = 1e-8, momentum = 0, weight_decay = 0, clip_norm = Inf,
                          clip_value = Inf) {
  settings <- list(
    alpha = as_real(alpha, "alpha", 0, 1), epsilon = as_real(epsilon, "epsilon", 0),
    momentum = as_real(momentum, "momentum", 0, 1)
  )
  new_optimiser("RMSprop", rate, settings, weight_decay, clip_norm, clip_value)
}

adam_settings <- function(betas, epsilon) {
  if (!is.numeric(betas) || length(betas) != 2) must_be("betas", "two numbers", betas)
  list(betas = vapply(as.double(betas), as_rate, 1, "betas"), epsilon = as_real(epsilon, "epsilon", 0))
}

as_learning_rate <- function(rate) if (is.function(rate)) rate else as_real(rate, "rate", 0, .Machine$double.xmax)

# The settings are an attribute, so that a compiled function has them fixed.
new_optimiser <- function(name, rate, settings, weight_decay, clip_norm, clip_value) {
  settings <- c(settings, list(
    name = name,
    weight_decay = if (is.function(weight_decay)) weight_decay else as_real(weight_decay, "weight_decay", 0),
    clip_norm = as_real(clip_norm, "clip_norm", 0), clip_value = as_real(clip_value, "clip_value", 0)
  ))
  structure(
    list(rate = as_learning_rate(rate), steps = 0, moments = NULL), settings = settings, class = "ggml_optimiser"
  )
}

check_optimiser <- function(optimiser) {
  if (!inherits(optimiser, "ggml_optimiser")) must_be("optimiser", "an optimiser, such as `array_adam()`", optimiser)
}

#' @export
print.ggml_optimiser <- function(x, ...) {
  rate <- if (is.function(x$rate)) "a schedule" else paste("the rate", format(as.double(x$rate)))
  writeLines(
    sprintf("<ggml_optimiser> %s with %s, after %.0f steps", attr(x, "settings")$name, rate, as.double(x$steps))
  )
  invisible(x)
}

# With moments for these leaves, and its numbers on their device.
started_optimiser <- function(optimiser, leaves) {
  settings <- attr(optimiser, "settings")
  if (is.null(optimiser$moments)) {
    names <- c(
      if (startsWith(settings$name, "Adam")) "mean", if (settings$name != "SGD") "square",
      if (isTRUE(settings$momentum > 0)) "velocity"
    )
    optimiser$moments <- lapply(leaves, function(leaf) sapply(names, function(name) wide_zeros(leaf), simplify = FALSE))
  }
  fits <- function(moments, leaf) all(lengths(moments) == length(leaf))
  if (length(optimiser$moments) != length(leaves) || !all(mapply(fits, optimiser$moments, leaves))) {
    refuse("shape", "`optimiser` has the moments of other parameters.")
  }
  optimiser$steps <- wide_number(optimiser$steps, leaves[[1]])
  if (!is.function(optimiser$rate)) optimiser$rate <- wide_number(optimiser$rate, leaves[[1]])
  optimiser
}

# On the device of `like`, and in its type or else in F32.
wide_number <- function(value, like) {
  in_type_of(checked(rs_array_zero_beside(like, if (info_of(like)$precision == "f64") "f64" else "f32")), value)
}

wide_zeros <- function(x) shaped(table_op("tile", wide_number(0, x), length(x)), dim(x))

#' @rdname array_optimisers
#' @export
array_update <- function(optimiser, parameters, gradients) {
  check_optimiser(optimiser)
  leaves <- lapply(numbers_in(parameters, "parameters"), as_array)
  if (length(leaves) == 0) refuse("argument", "`parameters` has no numbers.")
  if (!are_alike(parameters, gradients)) {
    refuse("shape", "`gradients` must have the structure, the names and the extents of `parameters`.")
  }
  settings <- attr(optimiser, "settings")
  optimiser <- started_optimiser(optimiser, leaves)
  rate <- if (is.function(optimiser$rate)) scheduled_rate(optimiser) else optimiser$rate
  optimiser$steps <- optimiser$steps + 1
  rule <- switch(settings$name, SGD = sgd_step, RMSprop = rmsprop_step, adam_rule(settings$betas, optimiser$steps))
  update <- function(leaf, gradient, moments) {
    decay <- if (is.function(settings$weight_decay)) settings$weight_decay(leaf) else settings$weight_decay
    decay <- as_real(decay, "weight_decay", 0)
    values <- shaped(array_cast(flattened(leaf), wide_type(leaf)), dim(leaf))
    gradient <- shaped(flattened(gradient), dim(leaf))
    if (decay > 0 && settings$name != "AdamW") gradient <- gradient + decay * values
    if (decay > 0 && settings$name == "AdamW") values <- values * (1 - rate * decay)
    step <- rule(gradient, moments, settings)
    list(leaf = named_like(in_type_of(leaf, values - rate * step$direction), leaf), moments = step[names(moments)])
  }
  updates <- Map(update, leaves, clipped_gradients(numbers_in(gradients, "gradients"), settings), optimiser$moments)
  optimiser$moments <- lapply(updates, `[[`, "moments")
  finished(list(parameters = with_leaves(parameters, is_given, lapply(updates, `[[`, "leaf")), optimiser = optimiser))
}

scheduled_rate <- function(optimiser) {
  rate <- in_scope(call_traced(optimiser$rate, list(optimiser$steps)))
  if (!is.numeric(rate) || length(rate) != 1) must_be("rate(steps)", "one number", rate)
  rate
}

clipped_gradients <- function(gradients, settings) {
  gradients <- lapply(gradients, function(gradient) array_cast(gradient, wide_type(gradient)))
  if (is.finite(settings$clip_norm)) {
    norm <- sqrt(sum(joined(lapply(gradients, function(gradient) sum(gradient^2)))))
    gradients <- lapply(gradients, `*`, pmin(settings$clip_norm / (norm + 1e-6), 1))
  }
  limit <- settings$clip_value
  if (is.finite(limit)) lapply(gradients, function(gradient) pmin(pmax(gradient, -limit), limit)) else gradients
}

# The moments of a parameter without gradients would sink to subnormal floats, on which processors are very slow. Adding
# and taking off a small number rounds those away.
decayed <- function(moment, share, addend) share * moment + addend + 1e-27 - 1e-27

# Each rule gives the new moments, and the `direction` against which the parameter moves.

sgd_step <- function(gradient, moments, settings) {
  if (settings$momentum == 0) {
    return(list(direction = gradient))
  }
  velocity <- decayed(moments$velocity, settings$momentum, gradient)
  list(
    velocity = velocity,
    direction = if (isTRUE(settings$nesterov)) gradient + settings$momentum * velocity else velocity
  )
}

rmsprop_step <- function(gradient, moments, settings) {
  square <- decayed(moments$square, settings$alpha, (1 - settings$alpha) * gradient^2)
  c(list(square = square), sgd_step(gradient / (sqrt(square) + settings$epsilon), moments, settings))
}

adam_rule <- function(betas, steps) {
  # The moments began at zero, so they are too small by these factors.
  shares <- lapply(betas, function(beta) -expm1(steps * log(beta)))
  root <- sqrt(shares[[2]])
  factor <- root / shares[[1]]
  function(gradient, moments, settings) {
    mean <- decayed(moments$mean, betas[1], (1 - betas[1]) * gradient)
    square <- decayed(moments$square, betas[2], (1 - betas[2]) * gradient^2)
    list(mean = mean, square = square, direction = factor * mean / (sqrt(square) + settings$epsilon * root))
  }
}

#' @rdname array_optimisers
#' @export
array_cosine_schedule <- function(rate, steps, warmup = 0, final = 0) {
  rate <- as_real(rate, "rate", 0)
  steps <- as_whole(steps, "steps", 1)
  warmup <- as_whole(warmup, "warmup", 0, steps - 1)
  final <- as_real(final, "final", 0)
  function(step) {
    phase <- pmin(pmax((step - warmup) / (steps - warmup), 0), 1)
    pmin((step + 1) / max(warmup, 1), 1) * (final + (rate - final) * (1 + cos(pi * phase)) / 2)
  }
}

#' @rdname array_optimisers
#' @export
array_step_schedule <- function(rate, every, factor = 0.1) {
  rate <- as_real(rate, "rate", 0)
  every <- as_whole(every, "every", 1)
  factor <- as_real(factor, "factor", 0)
  function(step) rate * factor^(step %/% every)
}
