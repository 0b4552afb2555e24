#' Jacobians and Hessians
#'
#' These turn a function into one that gives a matrix of its derivatives by its first argument. `f` is called once, and
#' all the rows or columns are computed as one batched graph. `f` and its first argument are as for [array_grad()].
#'
#' The parameters are the elements of the first argument in the order of `unlist()`, and so are the results. A Jacobian
#' costs about one gradient for each result or for each parameter, whichever are fewer.
#' @param f For `array_jacobian()`, a function that returns numbers, or a nested list of those. For `array_hessian()`,
#'   one that returns one number, or a list that begins with it.
#' @returns A function with the arguments of `f`. It returns an array of results by parameters, or of parameters by
#'   parameters, with their names.
#' @examples
#' array_jacobian(function(p) p[["a"]] * exp(-p[["k"]] * 1:4))(c(a = 2, k = 0.5))
#'
#' minus_log_lik <- function(p) -sum(dgamma(precip, p[1], p[2], log = TRUE))
#' sqrt(diag(solve(as.matrix(array_hessian(minus_log_lik)(c(4.72, 0.135))))))
#' @export
array_jacobian <- function(f) {
  check_function(f)
  function(...) jacobian(f, list(...))
}

#' @rdname array_jacobian
#' @export
array_hessian <- function(f) {
  check_function(f)
  function(...) jacobian(array_grad(f), list(...))
}

# Saved functions call this by its name, so that and its arguments must stay.
jacobian <- function(f, arguments) {
  position <- first_argument(f, arguments)
  parameters <- arguments[[position]]
  leaves <- leaves_of(parameters, is_given)
  if (length(leaves) == 0) refuse("argument", "there are no parameters to take derivatives by.")
  by_traces <- function(outer, inner, may_go_forwards) {
    watched <- checked(rs_trace_watch(inner, leaves))
    arguments[position] <- list(with_leaves(parameters, is_given, watched))
    value <- call_traced(f, arguments)
    results <- numbers_in(value, "f()")
    if (length(results) == 0) must_be("f()", "numbers, or a nested list of those", value)
    results <- array_cast(leaves_joined(results), "double")
    pullback <- function(weights) leaves_joined(checked(rs_trace_gradients(inner, sum(weights * results), watched)))
    goes_forwards <- may_go_forwards && length(results) > sum(lengths(leaves))
    matrix <- if (goes_forwards) by_columns(outer, results, pullback) else t(for_unit_vectors(outer, results, pullback))
    labels <- list(element_names(value), element_names(parameters))
    if (is.null(unlist(labels))) matrix else `dimnames<-`(matrix, labels)
  }
  derivatives <- function(may_go_forwards) {
    with_trace(function(outer) with_gradient_trace(function(inner) by_traces(outer, inner, may_go_forwards)))
  }
  # A derivative that runs as plain R can be followed only backwards.
  in_scope(finished(or_else(derivatives(TRUE), "ggml_error_unsupported", derivatives(FALSE))))
}

# The matrix whose columns are what a linear function gives for each unit vector like `like`.
for_unit_vectors <- function(trace, like, linear) {
  count <- length(like)
  unit <- checked(rs_trace_placeholders(trace, list(like)))
  image <- linear(unit[[1]])
  images <- checked(rs_body_batch(list(trace, unit, list(image)), list(diag(1, count)), count))
  shaped(images[[1]], c(length(image), count))
}

# A pullback is linear in its weights, so its own gradient by those is a column of the Jacobian.
by_columns <- function(trace, results, pullback) {
  weights <- checked(rs_trace_watch(trace, list(array_where(logical(length(results)), array_constant(results), 0))))
  gradient <- pullback(weights[[1]])
  column <- function(unit) checked(rs_trace_gradients(trace, sum(unit * gradient), weights))[[1]]
  for_unit_vectors(trace, gradient, column)
}

# The names that unlist() would give the elements.
element_names <- function(tree) {
  names(unlist(map_leaves(tree, is_given, function(leaf) `names<-`(logical(length(leaf)), names(leaf)))))
}
