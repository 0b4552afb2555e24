# What the decompositions share: their operands, the precision that they work in, and their errors.

#' Decompositions and solvers
#'
#' These take [arrays][ggml_array] with base R's arguments, and give arrays on the same device. They have gradients of
#' any order, and can be [compiled][array_compile] and [vectorised][array_vectorise].
#'
#' | Where | Functions |
#' |---|---|
#' | Anywhere | `chol()`, `solve()`, `qr()`, `det()`, `determinant()` |
#' | In [with_arrays()] and traced code | `chol2inv()`, `backsolve()`, `forwardsolve()`, `eigen()`, `svd()`, `norm()` |
#' | Likewise | `qr.Q()`, `qr.R()`, `qr.coef()`, `qr.solve()` and their relatives; [`fft()`][array_complex] |
#'
#' Elsewhere the last two groups read the values, and work in base R. So do `chol(pivot = TRUE)`, `qr(LAPACK = TRUE)`,
#' and `eigen()` of a matrix that is not symmetric. The signs of eigenvectors and singular vectors may differ from
#' those of base R. A [sparse array][array_sparse] is made dense first.
#'
#' @section Precision:
#' An `"f32"` problem is solved in double if its condition number is estimated at over 30,000, and the result is rounded
#' to `"f32"`. So is any of up to 64 rows and columns, any whose pivots grow too much, and any within a loop of
#' [array_scan()] or a batch. For `qr()` the limit is 1,000, and factors that needed doubles stay `"f64"`. A determinant
#' is always `"f64"`, since it would soon overflow.
#'
#' @section Errors:
#' A matrix that is singular, not positive definite or not finite is an error where it is in base R. That comes at the
#' call, or in a compiled function when it runs. `qr()` of a matrix without full rank cannot be compiled.
#'
#' A gradient that does not exist is NaN. That is so for the determinant of a singular matrix, and for the vectors of
#' eigenvalues or singular values that only rounding tells apart, even if the function does not depend on their choice.
#' Second derivatives of such values are NaN too. A smooth kernel with a nugget has such values, so use `chol()` for it.
#' @name array_decompositions
#' @examples
#' x <- ggml_array(stackloss[1:3], "f64", "cpu")
#' solve(crossprod(x), crossprod(x, stackloss$stack.loss))
#' with_arrays(svd(scale(x))$d)
#'
#' # The gradient of a log-determinant is the transposed inverse.
#' array_grad(function(a) determinant(a)$modulus)(rbind(c(2, 1), c(0, 4)))
NULL

# A problem with no longer side costs as little in double.
max_small_side <- 64

# Below this reciprocal condition number, F32 would leave fewer than three digits.
least_single_rcond <- 3e-5

matrix_versions <- function() c(solver_versions(), qr_versions(), spectrum_versions(), fourier_versions())

# An operation of Rust's table on matrices. Several results come in a list.
linear_op <- function(name, ..., setting = NULL) {
  results <- checked(rs_array_linear(name, list(...), setting))
  if (length(results) == 1) results[[1]] else results
}

# Base R's function on the values, for what arrays do not cover.
on_plain <- function(original, ...) {
  arguments <- lapply(list(...), function(x) if (is_complex_array(x)) complex_values(x) else x)
  call_with(original, map_leaves(arguments, is_array, plain))
}

# A maker. `f` is used if an argument holds an array, and none is complex, sparse or of any other such kind.
for_matrices <- function(f) {
  force(f)
  suits <- function(x) !is_complex(x) && (is_array(x) || !isS4(x))
  function(original) {
    version <- function(...) if (all(vapply(list(...), suits, NA))) f(...) else on_plain(original, ...)
    for_trees(version, takes_parts = TRUE)(original)
  }
}

matrix_operand <- function(x, name) {
  x <- as_numbers(as_one_array(x))
  if (is.null(x) || !holds_numbers(list(x))) must_be(name, "a numeric matrix", x)
  as_column_matrix(x)
}

as_square <- function(x, name) {
  x <- matrix_operand(x, name)
  if (nrow(x) != ncol(x)) refuse("shape", "`%s` (%d x %d) must be square.", name, nrow(x), ncol(x))
  if (nrow(x) == 0) refuse("shape", "`%s` must have dims > 0.", name)
  x
}

diagonal_of <- function(x) flattened(linear_op("diagonal", x))

# Precision ------------------------------------------------------------------------------------------------------------

# Plain values, and arrays that stand for such, have no type or device of their own.
has_own_type <- function(x) is_array(x) && !info_of(x)$plain

common_type <- function(operands) {
  precisions <- vapply(Filter(has_own_type, operands), function(x) info_of(x)$precision, "")
  if (length(precisions) == 0 || "f64" %in% precisions) "f64" else "f32"
}

# Arrays of reals of one type, with their dims and no names.
in_type <- function(operands, type) {
  typed <- Filter(has_own_type, operands)
  like <- if (length(typed) > 0) checked(rs_array_zero_beside(typed[[1]], type))
  lapply(operands, function(x) {
    # Dividing would round large integers to the array's own precision.
    values <- if (is.double(x) || has_own_type(x)) flattened(x) else flattened(x) / 1
    if (!is.null(like)) values <- if (has_own_type(x)) array_cast(values, type) else in_type_of(like, values)
    shaped(values, dim(x))
  })
}

# Solves a problem in the type of its operands if that is accurate enough, and otherwise in double.
#
# `attempt` takes the operands, and gives a list. That has the `value`, a function `rcond` that estimates the reciprocal
# condition number, and perhaps two more functions. `checked` gives the value unless it is an error. `refined` is given
# the original operands, and makes an F32 value accurate or gives NULL. The `factors` that it needs are computed with
# the value, and so only once.
solved_accurately <- function(operands, attempt, least_rcond = least_single_rcond, keeps_doubles = FALSE) {
  is_single <- common_type(operands) == "f32"
  if (is_single && (keeps_doubles || max(dim(operands[[1]])) > max_small_side)) {
    single <- call_with(attempt, in_type(operands, "f32"))
    rcond <- single$rcond()
    if (isTRUE(truth_of(rcond >= least_rcond, list(single$value, rcond, single$factors)))) {
      return(single$value)
    }
    if (!is.null(single$refined) && !is.null(value <- call_with(single$refined, operands))) {
      return(value)
    }
  }
  double <- call_with(attempt, in_type(operands, "f64"))
  value <- if (is.null(double$checked)) double$value else double$checked()
  if (is_single && !keeps_doubles) map_leaves(value, is_array, function(x) array_cast(x, "f32")) else value
}

# In the 1-norm, by one step of Hager's method. It is never too small, and seldom ten times too large.
estimated_rcond <- function(a, solve_with, probe_solution = solve_with(probe_for(a), transposed = FALSE)) {
  1 / (max(colSums(abs(a))) * max(abs(solve_with(sign(probe_solution), transposed = TRUE))))
}

# Pivots may grow until F32 factors are far from their matrix, however well conditioned that is. A probe's residual
# shows it, and counts as the condition number that would leave such an error.
rcond_of_factors <- function(a, solve_with) {
  probe <- probe_for(a)
  solution <- solve_with(probe, transposed = FALSE)
  rcond <- estimated_rcond(a, solve_with, solution)
  if (common_type(list(a)) == "f64") rcond else pmin(rcond, 2^-24 / max(abs(probe - product_of_two(a, solution))))
}

product_of_two <- function(x, y) array_product(x, y, c(FALSE, FALSE))

# A right side that has a part in every direction, as a random one would.
probe_for <- function(a) shaped(in_type_of(a, cos(seq_len(nrow(a))^2)), c(nrow(a), 1))

triangular_rcond <- function(x, is_upper) {
  solve_with <- function(b, transposed) {
    linear_op("solve_triangular", if (transposed) t(x) else x, b, setting = xor(is_upper, transposed))
  }
  estimated_rcond(linear_op("triangle", x, setting = is_upper), solve_with)
}

# Errors ---------------------------------------------------------------------------------------------------------------

# Whether all of `holds` is true, or NA within a loop or a batch. The arrays of `value` are computed along with it.
truth_of <- function(holds, value = NULL) {
  holds <- all(!is.na(holds) & holds)
  array_eval(Filter(Negate(is_abstract), leaves_of(list(holds, value), is_array)))
  or_else(as.logical(holds), "ggml_error_trace", NA)
}

# `value`, if all of `holds` is true. Otherwise `fail` is called at once, or a graph fails with the message when it
# runs.
required <- function(value, holds, message, fail = function() refuse("argument", "%s", message)) {
  if (is_abstract(holds)) {
    # The operation gives a matrix.
    return(named_like(flattened(linear_op("require", flattened(value), holds, setting = message)), value))
  }
  if (!truth_of(holds, value)) fail()
  value
}

# Passes on the error of a call of base R, if it gives one.
check_in_base <- function(code) {
  tryCatch(code, error = function(error) refuse("argument", "%s.", conditionMessage(error)))
}

first_failure <- function(holds) which(!as.logical(holds) %in% TRUE)[1]
