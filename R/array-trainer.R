#' Train a function of arrays
#'
#' A trainer holds parameters and an [optimiser][array_optimisers]. Each `step()` finds the loss of a batch and its
#' gradient, and updates the parameters, as one [compiled][array_compile] plan. It reads nothing back from the device,
#' and reuses the memory of earlier steps. A step that fails or is interrupted changes nothing.
#'
#' In mixed precision, the operands of products and convolutions are rounded to 16 bits, also on the way back, and so
#' are the keys and values of attention. The parameters and all sums stay `"f32"`. That is quicker only on a GPU with
#' cooperative matrices. For `"f16"` the loss is scaled, so that small gradients survive. A step whose gradients
#' overflow is skipped, and halves the scale.
#'
#' To go on later, save `parameters()`, `optimiser()` and `state()`, and give them to a new trainer. The trainer
#' itself can be saved too, which also keeps any gradients that it has accumulated.
#' @param loss A function of the parameters and a batch. It returns one number, or a list that begins with it.
#' @param parameters An array or a nested list of arrays. Plain numbers and 16-bit arrays become `"f32"` arrays, since
#'   small updates would be lost in 16 bits.
#' @param optimiser An optimiser.
#' @param state Further arrays that a step changes, such as running statistics. `loss` then takes them as its second
#'   argument, and returns a list that has the new ones as `state`.
#' @param precision `"f32"`, or the type for mixed precision.
#' @param accumulate The parameters change after every so many steps, by the mean of their gradients.
#' @returns A list of functions:
#'
#' | Function | Meaning |
#' |---|---|
#' | `step(...)` | Passes `...` to `loss`, and invisibly returns what that gave, without its `state` |
#' | `parameters()`, `optimiser()`, `state()` | Their current values, which later steps leave alone |
#' | `set_rate(rate)` | Gives the optimiser another rate or schedule |
#' @seealso [array_layers], `vignette("networks")`
#' @examples
#' x <- ggml_array(t(scale(iris[1:4])), device = "cpu")
#' loss <- function(p, x, y) array_cross_entropy(array_dense(x, p$weight, p$bias), y)
#' trainer <- array_trainer(loss, list(weight = matrix(0, 4, 3), bias = numeric(3)), array_adam(0.1))
#' for (round in 1:100) value <- trainer$step(x, as.integer(iris$Species))
#' value
#' @export
array_trainer <- function(loss, parameters, optimiser = array_adamw(), state = NULL,
                          precision = c("f32", "bf16", "f16"), accumulate = 1) {
  training <- new_training(loss, parameters, optimiser, state, precision, accumulate)
  # Saved trainers call these by their names, so those and their arguments must stay.
  structure(class = "ggml_array_trainer", list(
    step = function(...) invisible(take_step(training, ...)),
    parameters = function() carried_part(training, "parameters"),
    optimiser = function() carried_part(training, "optimiser"),
    state = function() carried_part(training, "state"),
    set_rate = function(rate) set_training_rate(training, rate)
  ))
}

#' @export
print.ggml_array_trainer <- function(x, ...) {
  leaves <- leaves_of(x$parameters(), is_given)
  writeLines(sprintf("<ggml_array_trainer> %.0f parameters on %s", sum(lengths(leaves)), array_device(leaves[[1]])))
  print(x$optimiser())
  invisible(x)
}

first_loss_scale <- 2^16

# The scale doubles after so many steps without an overflow.
loss_scale_patience <- 2000

# An environment. What is `carried` from step to step is in R objects that no other code has, so each step can reuse or
# release those of the last at once. Waiting for R's collector would take both time and memory.
new_training <- function(loss, parameters, optimiser, state = NULL, precision = "f32", accumulate = 1) {
  check_function(loss, "loss")
  check_optimiser(optimiser)
  precision <- as_choice(precision, "precision", c("f32", "bf16", "f16"))
  accumulate <- as_whole(accumulate, "accumulate", 1)
  leaves <- numbers_in(parameters, "parameters")
  if (length(leaves) == 0) refuse("argument", "`parameters` has no numbers.")
  like <- first_array(leaves)
  on_device <- function(leaf) {
    if (is_array(leaf) && !info_of(leaf)$plain) {
      return(if (is.double(leaf)) array_cast(leaf, wide_type(leaf)) else leaf)
    }
    if (is.null(like)) ggml_array(leaf + 0) else wide_number(leaf + 0, like)
  }
  leaves <- lapply(leaves, on_device)
  like <- leaves[[1]]
  numbers_in(state, "state")
  carried <- list(
    parameters = with_leaves(parameters, is_given, leaves), optimiser = started_optimiser(optimiser, leaves),
    state = map_leaves(state, is_given, on_device),
    sums = if (accumulate > 1) lapply(leaves, wide_zeros),
    scaling = if (precision == "f16") lapply(list(scale = first_loss_scale, calm = 0), wide_number, like)
  )
  list2env(parent = emptyenv(), list(
    carried = own_objects(carried), steps = 0, accumulate = accumulate,
    settings = list(loss = loss, precision = precision, accumulate = accumulate), traces = new.env(parent = emptyenv())
  ))
}

carried_part <- function(training, name) own_objects(training$carried[[name]])

set_training_rate <- function(training, rate) {
  rate <- as_learning_rate(rate)
  if (!is.function(rate)) rate <- own_objects(wide_number(rate, training$carried$optimiser$steps))
  training$carried$optimiser$rate <- rate
  invisible()
}

take_step <- function(.training, ...) {
  if (is_tracing()) refuse("unsupported", "a trainer cannot step within a traced function. Use `array_update()`.")
  before <- .training$carried
  step <- function(carried, updates, batch) traced_step(.training$settings, carried, updates, batch)
  updates <- (.training$steps + 1) %% .training$accumulate == 0
  result <- run_compiled(step, .training$traces, list(before, updates, list(...)), carries = TRUE)
  suspendInterrupts({
    .training$carried <- carried_on(before, result$carried)
    .training$steps <- .training$steps + 1
  })
  result$value
}

traced_step <- function(settings, carried, updates, batch) {
  scale <- carried$scaling$scale %or% 1
  scaled_loss <- function(parameters) {
    arguments <- c(list(parameters), if (!is.null(carried$state)) list(carried$state), batch)
    value <- with_rounding(settings$precision, call_traced(settings$loss, arguments))
    list(as_loss(if (is.list(value) && length(value) > 0) value[[1]] else value) * scale, value)
  }
  outcome <- value_and_gradient(scaled_loss, list(carried$parameters))
  value <- outcome$value[[2]]
  if (!is.null(carried$state)) {
    if (!is.list(value) || is.null(value[["state"]])) refuse("argument", "`loss` must return a list that has `state`.")
    carried$state <- check_state(value$state, carried$state)
    value$state <- NULL
  }
  gradients <- lapply(leaves_of(outcome$gradient, is_given), `/`, scale * settings$accumulate)
  if (!is.null(carried$sums)) {
    gradients <- Map(`+`, carried$sums, gradients)
    carried$sums <- if (updates) lapply(gradients, wide_zeros) else gradients
  }
  if (updates) carried <- updated_by(carried, with_leaves(carried$parameters, is_given, gradients))
  list(carried = carried, value = value)
}

with_rounding <- function(precision, code) {
  on.exit(checked(rs_array_rounding(NULL)))
  checked(rs_array_rounding(if (precision != "f32") precision))
  code
}

updated_by <- function(carried, gradients) {
  new <- array_update(carried$optimiser, carried$parameters, gradients)
  if (!is.null(carried$scaling)) {
    is_finite <- !is.na(sum(joined(lapply(leaves_of(gradients, is_given), function(gradient) sum(gradient * 0)))))
    unless_overflowed <- function(new, old) named_like(array_where(is_finite, new, old), old)
    new <- with_leaves(
      new, is_array, Map(unless_overflowed, leaves_of(new, is_array), leaves_of(carried[names(new)], is_array))
    )
    calm <- array_where(is_finite, carried$scaling$calm + 1, 0)
    grows <- calm >= loss_scale_patience
    factor <- array_where(is_finite, array_where(grows, 2, 1), 0.5)
    new$scaling <- list(scale = pmax(carried$scaling$scale * factor, 1), calm = array_where(grows, 0, calm))
  }
  replace(carried, names(new), new)
}
