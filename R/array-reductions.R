#' Work along the axes of an array
#'
#' `along` names the axes that are summed or searched. So for a matrix, `array_sum(x, along = 2)` is `rowSums(x)`, and
#' `array_softmax(x, along = 2)` has rows that add up to 1.
#' @param x An [array][ggml_array], or plain values.
#' @param along Axes, by number or by the names of `dimnames(x)`. `NULL` takes all elements together.
#'   Only `array_sum()`, `array_mean()`, `array_max()`, `array_min()` and `array_logsumexp()` take several.
#' @param drop Whether to leave those axes out of the result. If they stay, with extent 1, it broadcasts against `x`.
#' @param na.rm Whether to pass over missing values.
#' @param k How many elements to take.
#' @param decreasing Whether the largest come first. Missing values come last either way.
#' @param probs Plain probabilities. The quantiles are those of R's default type, and take the place of the axis. They
#'   are `NA` where a value is missing. `drop` matters only if there is one.
#' @returns An array. `array_which_max()` gives the position of the first largest element, passing over missing ones, or
#'   `NA` if there is no other. `array_top_k()` returns a list of two arrays, `values` and `indices`, with the largest
#'   first and missing ones last.
#' @name array_reductions
#' @examples
#' x <- ggml_array(matrix(c(1, 5, 2, 4, 3, 0), 2), device = "cpu")
#' array_which_max(x, along = 2)
#' x - array_logsumexp(x, along = 2, drop = FALSE)
#' array_top_k(x, 2, along = 2)$values
NULL

# nolint start: object_name.

#' @rdname array_reductions
#' @export
array_sum <- function(x, along = NULL, drop = TRUE, na.rm = FALSE) reduced("sum", x, along, drop, na.rm)

#' @rdname array_reductions
#' @export
array_mean <- function(x, along = NULL, drop = TRUE, na.rm = FALSE) reduced("mean", x, along, drop, na.rm)

#' @rdname array_reductions
#' @export
array_max <- function(x, along = NULL, drop = TRUE, na.rm = FALSE) reduced("max", x, along, drop, na.rm)

#' @rdname array_reductions
#' @export
array_min <- function(x, along = NULL, drop = TRUE, na.rm = FALSE) reduced("min", x, along, drop, na.rm)

#' @export
Summary.ggml_array <- function(..., na.rm = FALSE) {
  name <- .Generic # nolint: object_usage.
  if (...length() == 1 && name != "range" && (count <- length(..1)) > 0) {
    return(checked(rs_array_apply("reduce", ..1, count, list(name, 1, na.rm))))
  }
  values <- list(...)
  finite <- name == "range" && isTRUE(values$finite)
  if (name == "range") values$finite <- NULL
  x <- if (length(values) == 1) values[[1]] else joined(values)
  # Base R has a warning to give. But a loss must stay an array, even when it sums over an empty selection.
  if (length(x) == 0 && !(name %in% c("sum", "prod") && is_tracing())) {
    return(match.fun(name)(vector(typeof(x))))
  }
  if (finite) x <- array_where(is.finite(x), x, NA)
  total <- function(name) table_op("reduce", x, name, 1, na.rm || finite, dims = length(x))
  if (name == "range") joined(list(total("min"), total("max"))) else total(name)
}

#' @export
mean.ggml_array <- function(x, trim = 0, na.rm = FALSE, ...) {
  if (!isTRUE(trim == 0)) mean(plain(x), trim, na.rm) else table_op("reduce", x, "mean", 1, na.rm, dims = length(x))
}

# nolint end

#' @rdname array_reductions
#' @export
array_logsumexp <- function(x, along = NULL, drop = TRUE) {
  collapsed(x, axes_of(x, along), drop, function(dims) table_op("logsumexp", x, dims))
}

#' @rdname array_reductions
#' @export
array_which_max <- function(x, along = NULL, drop = TRUE) {
  collapsed(x, axes_of(x, along), drop, function(dims) along_one("which_max", x, along))
}

#' @rdname array_reductions
#' @export
array_softmax <- function(x, along = NULL) named_like(along_one("softmax", x, along), x)

#' @rdname array_reductions
#' @export
array_top_k <- function(x, k, along = NULL) {
  if (is.null(along)) x <- flattened(x)
  axis <- one_axis(x, along)
  results <- checked(rs_array_top_k(x, axis, k))
  labels <- if (!is.null(dimnames(x))) replace(dimnames(x), axis, list(NULL))
  if (length(dim(x)) > 1) results <- lapply(results, shaped, replace(dim(x), axis, as_whole(k, "k")), labels)
  list(values = results[[1]], indices = results[[2]])
}

#' @rdname array_reductions
#' @export
array_cumsum <- function(x, along = NULL) {
  named_like(on_columns(x, along, function(columns) table_op("scan", columns, "sum")), x)
}

#' @rdname array_reductions
#' @export
array_sort <- function(x, along = NULL, decreasing = FALSE) {
  if (!isTRUE(decreasing) && !isFALSE(decreasing)) must_be("decreasing", "TRUE or FALSE", decreasing)
  count <- if (is.null(along)) length(x) else dims_of(x)[one_axis(x, along)]
  sorted <- if (decreasing) array_top_k(x, count, along)$values else -array_top_k(-as_array(x), count, along)$values
  if (is.logical(x)) array_cast(sorted, "logical") else sorted
}

#' @rdname array_reductions
#' @export
array_quantile <- function(x, probs = seq(0, 1, 0.25), along = NULL, drop = TRUE) {
  if (!is.numeric(probs) || !isTRUE(all(probs >= 0 & probs <= 1))) must_be("probs", "numbers from 0 to 1", probs)
  if (is.null(along)) x <- flattened(x)
  axis <- one_axis(x, along)
  result <- between_sorted(x, axis, 1 + (dims_of(x)[axis] - 1) * as.double(probs))
  if (length(probs) == 1) {
    return(collapsed(x, axis, drop, function(dims) flattened(result)))
  }
  if (is.null(dimnames(x))) result else `dimnames<-`(result, replace(dimnames(x), axis, list(NULL)))
}

# The values at fractional `positions` among the sorted ones along an axis. They are missing if any value is.
between_sorted <- function(x, axis, positions) {
  dims <- replace(dims_of(x), axis, length(positions))
  as_result <- function(values, own = dims) shaped(values, if (!is.null(dim(x))) own)
  if (dims_of(x)[axis] == 0) {
    return(as_result(table_op("tile", NA_real_, prod(dims))))
  }
  sorted <- array_sort(unname(x), axis)
  at <- function(positions) as_result(table_op("gather", sorted, axis, positions))
  fraction <- as_result(positions %% 1, replace(rep(1, length(dims)), axis, length(positions)))
  result <- at(floor(positions))
  if (any(fraction > 0)) result <- times(1 - fraction, result) + times(fraction, at(ceiling(positions)))
  is_missing <- array_max(unname(is.na(as_array(x))), axis, drop = FALSE) > 0
  # As a factor, the NA reaches the gradient too.
  if (is_watched(result)) result * array_where(is_missing, NA, 1) else array_where(is_missing, NA_real_, result)
}

# `action` works along the first axis, and gives as many elements.
on_columns <- function(x, along, action) {
  axis <- one_axis(x, along)
  if (is.null(along) || axis == 1) {
    return(action(if (is.null(along)) flattened(x) else x))
  }
  order <- replace(seq_along(dim(x)), c(1, axis), c(axis, 1))
  aperm(shaped(action(aperm(as_array(x), order)), dim(x)[order]), order)
}

axes_of <- function(x, along, name = "along") {
  if (!is.numeric(x) && !is.logical(x)) must_be("x", "an array, or numeric or logical values", x)
  rank <- length(dims_of(x))
  if (is.null(along)) {
    return(seq_len(rank))
  }
  axes <- if (is.character(along)) match(along, names(dimnames(x))) else if (is.numeric(along)) match(along, 1:rank)
  if (length(axes) == 0 || anyNA(axes) || (length(axes) > 1 && anyDuplicated(axes) > 0)) {
    must_be(name, sprintf("different axes of `x`, by name or from 1 to %d", rank), along)
  }
  axes
}

one_axis <- function(x, along) {
  if (length(along) > 1) must_be("along", "one axis", along)
  axes_of(x, along)[1]
}

along_one <- function(name, x, along) {
  table_op(name, x, one_axis(x, along), dims = if (is.null(along)) length(x) else dims_of(x))
}

# The result of `action`, which is given the dims of `x` with 1 for `axes`. As in apply(), one axis left is a vector.
collapsed <- function(x, axes, drop, action) {
  force(axes)
  if (!isTRUE(drop) && !isFALSE(drop)) must_be("drop", "TRUE or FALSE", drop)
  dims <- dims_of(x)
  dims[axes] <- 1L
  result <- action(dims)
  labels <- dimnames(x)
  if (!drop && !is.null(dim(x))) {
    return(shaped(result, dims, if (!is.null(labels)) replace(labels, axes, list(NULL))))
  }
  if (length(dims) - length(axes) > 1) {
    return(shaped(result, dims[-axes], labels[-axes]))
  }
  if (is.null(labels)) result else `names<-`(result, unlist(labels[-axes], use.names = FALSE))
}

reduced <- function(name, x, along, drop, skips_missing) {
  collapsed(x, axes_of(x, along), drop, function(dims) table_op("reduce", x, name, dims, skips_missing))
}

# rowSums() and its like, whose results are never integers. The first `dims` axes count as the rows.
margin_totals <- function(name, by_row, x, skips_missing, dims) {
  if (length(dim(x)) < 2) must_be("x", "an array of at least two axes", x)
  rows <- seq_len(if (identical(dims, 1)) 1 else as_whole(dims, "dims", 1, length(dim(x)) - 1))
  if (!is.double(x)) x <- array_cast(x, "double")
  axes <- if (by_row) seq_along(dim(x))[-rows] else rows
  collapsed(x, axes, TRUE, function(dims) table_op("reduce", x, name, dims, skips_missing))
}
