#' Gradients of functions of arrays
#'
#' These turn a function that gives one number into one that gives its gradient by its first argument. They may be
#' nested for higher derivatives, and used within [array_compile()].
#'
#' The first argument is an [array][ggml_array], plain numbers, or a nested list of such. Plain numbers take the type
#' and device of the arrays that they meet, and are otherwise doubles on the CPU.
#'
#' `f` must compute with the functions that `?ggml_array` lists. It may branch on comparisons, and print arrays. Reading
#' them with any other function would lose their gradient, and so is an error, or a warning for `as.numeric()` of one
#' number. `array_constant()` gives the same values without a gradient, which may then be read, as for a log.
#'
#' Rounding and comparisons have the gradient 0. At a tie, `max()`, `pmax()` and their like share it equally. An element
#' that `array_where()` or `na.rm` passes over adds nothing, even if its slope is NaN. But a missing value in an operand
#' of a matrix product spoils the gradient by the other, so leave such rows out first.
#' @param x An array.
#' @param f A function that returns an array of one element.
#' @returns A function with the arguments of `f`. That of `array_grad()` returns arrays in the structure, dims and types
#'   of the first. That of `array_value_grad()` returns a list of the `value` and the `gradient`. `array_constant()`
#'   returns an array.
#' @seealso [ggml_gradients()] for tensors.
#' @examples
#' x <- ggml_array(cbind(1, cars$speed), "f64", "cpu")
#' loss <- function(beta) mean((x %*% beta - cars$dist)^2)
#' optim(c(0, 0), \(b) as.numeric(loss(b)), \(b) as.numeric(array_grad(loss)(b)), method = "BFGS")$par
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
  is_given <- Negate(is.null)
  leaves <- leaves_of(parameters, is_given)
  # Computing on the way in and on the way out gives each round of a loop the same graphs.
  is_outermost <- !checked(rs_is_tracing())
  if (is_outermost) checked(rs_array_eval(leaves))

  result <- with_trace(function(trace) {
    watched <- checked(rs_trace_watch(trace, leaves))
    arguments[position] <- list(with_leaves(parameters, is_given, watched))
    value <- check_loss(call_with(f, arguments))
    list(value = value, gradients = checked(rs_trace_gradients(trace, value, watched)))
  })
  if (is_outermost) checked(rs_array_eval(c(list(result$value), result$gradients)))
  list(value = result$value, gradient = with_leaves(parameters, is_given, result$gradients))
}

check_loss <- function(value) {
  if (length(value) != 1 || !is_array(value) || is.null(checked(rs_array_info(value)))) {
    refuse(
      "argument", "the function must return an array of one element, not %s of length %.0f.",
      if (is_array(value)) "an array" else sprintf("a plain <%s>", class(value)[1]), length(value)
    )
  }
  value
}
