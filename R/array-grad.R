#' Gradients of R functions
#'
#' These turn a function that gives one number into one that gives its gradient by its first argument. They may be
#' nested for higher derivatives, and used within [array_compile()].
#'
#' The first argument is an [array][ggml_array], plain numbers, or a nested list of such. Plain numbers take the type
#' and device of the arrays that they meet, and are otherwise doubles on the CPU.
#'
#' `f` is ordinary R. It may loop, branch on values, print, and call other functions, whichever package those are from.
#' `?array_functions` lists the functions that all this can come down to. Any other would read the values and lose their
#' gradient, so it gives an error of the class `ggml_error_trace`, even if `f` catches that. [array_custom()] gives such
#' a function a derivative. `array_constant()` gives the same values without a gradient, and `as.numeric()` of that is
#' plain.
#'
#' Rounding and comparisons have the gradient 0. At a tie, `max()`, `pmax()` and their like share it equally. An element
#' that `ifelse()`, `array_where()` or `na.rm` passes over adds nothing, even if its slope is NaN. Where the chain rule
#' multiplies an exact zero by an infinite slope, as for `sqrt(pmax(x, 0))` below zero, the zero wins. So it does for
#' `cos(sqrt(x))` at 0, whose slope is really -0.5. But a missing value in an operand of a matrix product spoils the
#' gradient by the other, so leave such rows out first.
#' @section Finding a NaN:
#' After `options(ggmlrs.find_nan = TRUE)`, a NaN in a value or a gradient is an error of the class `ggml_error_nan`. It
#' names the call that made the NaN, with its line if R keeps the source, and says whether that was on the way back.
#' This holds for [with_arrays()] and all the functions that trace. It is slow, keeps every intermediate value, and has
#' compiled functions run uncompiled.
#' @param x An array.
#' @param f A function that returns one number, or a list whose first element is that number, such as
#'   `list(loss, accuracy)`.
#' @returns A function with the arguments of `f`. That of `array_grad()` returns arrays in the structure, dims and types
#'   of the first. That of `array_value_grad()` returns a list of the `value`, which is all that `f` returned, and the
#'   `gradient`. `array_constant()` returns an array.
#' @seealso [array_objective()] for `optim()`, [array_hessian()], and [ggml_gradients()] for tensors.
#' @examples
#' minus_log_lik <- function(p) {
#'   -sum(dnorm(cars$dist, p$a + p$b * cars$speed, exp(p$log_sd), log = TRUE))
#' }
#' str(array_grad(minus_log_lik)(list(a = 0, b = 3, log_sd = 3)))
#' @export
array_grad <- function(f) {
  check_function(f)
  function(...) value_and_gradient(f, list(...))$gradient
}

#' @rdname array_grad
#' @export
array_value_grad <- function(f) {
  check_function(f)
  function(...) value_and_gradient(f, list(...))
}

#' @rdname array_grad
#' @export
array_constant <- function(x) checked(rs_array_constant(x))

# Saved functions call this by its name, so that and its arguments must stay.
value_and_gradient <- function(f, arguments) {
  position <- first_argument(f, arguments)
  parameters <- arguments[[position]]
  leaves <- given_leaves(parameters)
  # Computing on the way in and on the way out gives each round of a loop the same graphs.
  if (!is_tracing()) checked(rs_array_eval(leaves))

  in_scope(finished(with_gradient_trace(function(trace) {
    watched <- checked(rs_trace_watch(trace, leaves))
    arguments[position] <- list(with_given_leaves(parameters, watched))
    value <- call_traced(f, arguments)
    loss <- as_loss(if (is.list(value) && length(value) > 0) value[[1]] else value)
    gradients <- checked(rs_trace_gradients(trace, loss, watched))
    list(value = if (is.list(value)) value else loss, gradient = with_given_leaves(parameters, gradients))
  })))
}

# A plain number, such as a penalty outside the allowed region, has the gradient 0.
as_loss <- function(value) {
  if (length(value) != 1 || !(is.numeric(value) || is_array(value) || identical(value, NA))) {
    refuse(
      "argument", "the function must return one number, not %s of length %.0f.",
      if (is_array(value)) "an array" else sprintf("a plain <%s>", class(value)[1]), length(value)
    )
  }
  as_array(if (is_array(value)) value else value + 0)
}
