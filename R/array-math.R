# Element-wise functions of arrays.

# Dispatch sets this in a method of a group.
utils::globalVariables(".Generic")

#' @export
Ops.ggml_array <- function(e1, e2) {
  name <- .Generic # nolint: object_usage.
  if (missing(e2)) {
    if (is.list(e1)) {
      return(if (is_sparse_array(e1)) sparse_operation(name, e1) else map_parts(e1, match.fun(name)))
    }
    return(if (is_foreign(e1)) match.fun(name)(plain(e1)) else checked(rs_array_unary(name, e1)))
  }
  if ((is.list(e1) || is.list(e2)) && !is.null(operation <- operation_of_parts(e1, e2))) {
    return(operation(name, e1, e2))
  }
  if (is.complex(e1) || is.complex(e2)) {
    return(match.fun(name)(plain(e1), plain(e2)))
  }
  # This is checked(), written out for the commonest call of all.
  if (scope$finds_nan) note_site()
  result <- rs_array_binary(name, e1, e2)
  if (is.list(result)) signal(result) else result
}

# R gives up on an operator whose two operands have different methods.
#' @export
Ops.ggml_complex <- Ops.ggml_array

#' @export
Ops.ggml_sparse <- Ops.ggml_array

# The function for an operator with a sparse or a complex array, which are lists of parts. It is NULL for other lists.
operation_of_parts <- function(e1, e2) {
  if (is_sparse_array(e1) || is_sparse_array(e2)) {
    sparse_operation
  } else if (is_complex_array(e1) || is_complex_array(e2)) {
    complex_operation
  }
}

#' @export
Math.ggml_array <- function(x, ...) {
  name <- .Generic # nolint: object_usage.
  if (is_foreign(x)) {
    return(match.fun(name)(plain(x), ...))
  }
  result <- switch(name,
    cumsum = , cumprod = , cummax = , cummin = {
      `names<-`(table_op("scan", x, substring(name, 4), dims = length(x)), names(x))
    },
    log = logarithm(x, ...),
    round = rounded(x, ...),
    signif = significant(x, ...),
    checked(rs_array_unary(name, x))
  )
  # Whether these keep integers as they are depends on the version of R.
  if (!is.double(x) && name %in% c("round", "signif", "floor", "ceiling", "trunc", "sign")) {
    result <- array_cast(result, typeof(match.fun(name)(vector(typeof(x), 1))))
  }
  result
}

logarithm <- function(x, base) {
  if (missing(base)) {
    return(checked(rs_array_unary("log", x)))
  }
  if (!is.numeric(base)) must_be("base", "numeric", base)
  if (identical(base, 2)) log2(x) else if (identical(base, 10)) log10(x) else log(x) / log(base)
}

# Has `action` work on `x` in doubles.
in_doubles <- function(x, digits, action) {
  digits <- round(as.double(checked(rs_whole(plain(digits, TRUE), "digits", -1000, 1000))))
  type <- array_type(x)
  if (type == "f64") {
    return(action(x, digits))
  }
  result <- action(array_cast(x, "f64"), digits)
  with_attributes(array_cast(result, info_of(x)$precision), x)
}

# As in R, this takes the nearer of the two decimals around `x`, as doubles.
rounded <- function(x, digits = 0, ...) {
  if (isTRUE(digits == 0) || (!is.double(x) && isTRUE(digits > 0))) {
    return(checked(rs_array_unary("round", x)))
  }
  in_doubles(x, digits, function(x, digits) {
    power <- 10^min(abs(digits), 308)
    scaled <- if (digits > 0) x * power else x / power
    back <- function(whole) if (digits > 0) whole / power else whole * power
    low <- floor(scaled)
    down <- back(low)
    up <- back(ceiling(scaled))
    nearest <- array_where(x - down < up - x | (x - down == up - x & low %% 2 == 0), down, up)
    with_attributes(array_where(is.finite(x) & abs(scaled) < 1e15, nearest, x), x)
  })
}

significant <- function(x, digits = 6) {
  in_doubles(x, digits, function(x, digits) {
    places <- max(digits, 1) - 1 - floor(log10(abs(x)))
    # The tiniest numbers need a power of ten that no double holds, so it comes in two factors.
    beyond <- array_where(places > 308, places - 308, 0)
    power <- 10^abs(places - beyond)
    extra <- 10^beyond
    nearest <- array_where(places > 0, round(x * power * extra) / power / extra, round(x / power) * power)
    # As in R, the largest numbers are rounded towards zero rather than to infinity.
    nearest <- array_where(is.infinite(nearest), trunc(x / power) * power, nearest)
    with_attributes(array_where(is.finite(places) & digits < 16, nearest, x), x)
  })
}

#' @export
is.na.ggml_array <- function(x) if (is_foreign(x)) is.na(plain(x)) else checked(rs_array_unary("is.na", x))

#' @export
is.finite.ggml_array <- function(x) !is.na(x) & abs(x) < Inf

#' @export
is.infinite.ggml_array <- function(x) !is.na(x) & abs(x) == Inf

# pmin() or pmax(), whose result has the attributes of the first argument.
parallel_extreme <- function(name, values, skips_missing) {
  result <- values[[1]]
  for (value in values[-1]) {
    both <- checked(rs_array_binary(name, result, value))
    result <- if (skips_missing) array_where(is.na(result), value, array_where(is.na(value), result, both)) else both
  }
  if (length(values) > 2 && is_traced(result) && is.double(result)) result <- shared_among_ties(result, values)
  if (length(values[[1]]) == length(result)) {
    kept <- attributes(values[[1]])
    kept$class <- class(result)
    return(`attributes<-`(result, kept))
  }
  if (length(values[[1]]) == 1) flattened(result) else result
}

# Taken in pairs, the last of three equal values would get half of the gradient.
shared_among_ties <- function(result, values) {
  wins <- lapply(values, function(value) !is.na(value) & value == result)
  total <- Reduce(`+`, Map(function(won, value) array_where(won, value, 0), wins, values))
  mean_of_winners <- total / Reduce(`+`, wins)
  with_derivative(array_constant(result), list(mean_of_winners), function(value, cotangent) list(cotangent), FALSE)
}

#' Functions that are accurate over their whole range
#'
#' `array_softplus()` is `log(1 + exp(x))`, and `array_erf()` is the error function, `2 * pnorm(x * sqrt(2)) - 1`.
#' Unlike those formulas, they and their gradients keep their digits near zero and far from it.
#' @param x An [array][ggml_array], or plain values.
#' @returns An array.
#' @examples
#' array_softplus(c(-50, 0, 1000))
#' array_erf(c(1e-20, 1, 6))
#' @export
array_softplus <- function(x) checked(rs_array_unary("array_softplus", x))

#' @rdname array_softplus
#' @export
array_erf <- function(x) {
  x <- as_array(x)
  # Taylor's series, whose last term is below 1e-17 here.
  n <- 12:0
  near_zero <- x * polynomial(x^2, 2 / sqrt(pi) * (-1)^n / (factorial(n) * (2 * n + 1)))
  far <- sign(x) * (1 - 2 * normal_cdf(-sqrt(2) * abs(x)))
  with_attributes(array_where(abs(x) < 0.5, near_zero, far), x)
}

# The coefficients go from the highest power down.
polynomial <- function(x, coefficients) Reduce(function(sum, coefficient) sum * x + coefficient, coefficients)

#' Choose elements by a condition
#'
#' As [ifelse()], for [arrays][ggml_array], and without computing anything. All three arguments broadcast.
#' @param condition An array or plain values. Where it is missing, so is the result.
#' @param yes,no Arrays or plain values. What is not chosen has no effect on the result, even if it is NaN.
#' @returns An array.
#' @examples
#' x <- ggml_array(c(-1, 4, NA), device = "cpu")
#' array_where(x > 0, sqrt(x), 0)
#' @export
array_where <- function(condition, yes, no) checked(rs_array_where(condition, yes, no))
