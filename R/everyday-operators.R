# R's recycling for arrays, and the element-wise functions that dispatch on no argument or only on the first.

operator_versions <- function() {
  summaries <- c("sum", "prod", "max", "min", "range", "all", "any")
  c(sapply(summaries, summary_version), sapply(margin_functions, margin_version), list(
    ifelse = always(chosen_by_test),
    pmin = for_arrays(function(...) recycled_extreme("pmin", ...)),
    pmax = for_arrays(function(...) recycled_extreme("pmax", ...)),
    log = function(original) function(x, ...) if (...length() > 0 && has_array(...)) log(x) / log(..1) else log(x, ...),
    is.nan = for_arrays(is_nan), `%*%` = always(traced_product),
    crossprod = for_arrays(crossprod, TRUE), tcrossprod = for_arrays(tcrossprod, TRUE)
  ))
}

traced_product <- function(x, y) {
  is_mixed <- (is_array(y) && is_matrix_object(x)) || (is_array(x) && is_matrix_object(y))
  if (is_mixed) array_product(x, y, c(FALSE, FALSE)) else product_of_any(x, y)
}

is_nan <- function(x) if (is_abstract(x)) is.na(x) & is.double(x) else is.nan(plain(x, TRUE))

margin_functions <- c("rowSums", "colSums", "rowMeans", "colMeans", "sweep")

# These take a data frame as a matrix.
margin_version <- function(name) {
  generic <- get(name)
  for_trees(takes_parts = TRUE, function(x, ...) {
    result <- generic(as_numbers(x), ...)
    if (is.data.frame(x) && name == "sweep") as_columns(result) else result
  })
}

# Recycling ------------------------------------------------------------------------------------------------------------

without_attributes <- function(x) if (is_array(x)) flattened(x) else as.vector(x)

recycled_to <- function(x, count) {
  if (!is_array(x)) {
    return(rep_len(as.vector(x), count))
  }
  if (length(x) > 0 && count > 0 && count %% length(x) == 0) {
    return(table_op("tile", x, count, dims = length(x)))
  }
  flattened(x)[rep_len(seq_len(max(length(x), 1)), count)]
}

# The length of an element-wise result.
recycled_length <- function(values) if (any(lengths(values) == 0)) 0 else max(lengths(values))

# Vectors of one length without attributes. Single values stay, since they broadcast.
recycled <- function(values, count = recycled_length(values)) {
  lapply(values, function(x) recycled_to(x, if (length(x) == 1) min(count, 1) else count))
}

# A maker for a function that works element by element. `formula` has the arguments of the original, and is given
# reals of one length or single ones, some of which may be plain. The first of the longest gives its attributes.
elementwise <- function(formula) {
  force(formula)
  for_arrays(function(...) {
    arguments <- list(...)
    if (!holds_numbers(arguments)) refuse("argument", "non-numeric argument to a mathematical function.")
    count <- recycled_length(arguments)
    as_real <- function(x) if (is_array(x)) array_cast(x, wide_type(x)) else if (is.logical(x)) x else as.double(x)
    values <- lapply(recycled(arguments, count), as_real)
    result <- if (count == 0) numeric() else suppressWarnings(call_with(formula, values))
    if (!is_array(result)) result <- beside(result, Filter(is_array, values))
    # Outside the support of a density, say, the gradient is zero and not absent.
    if (!is_watched(result)) for (x in Filter(is_watched, values)) result <- array_where(TRUE, result, x)
    if (length(result) != count) result <- recycled_to(result, count)
    with_plain_attributes(result, plain_attributes(arguments[[match(count, lengths(arguments))]]))
  })
}

# Parts of formulas, which stay plain as far as they can ---------------------------------------------------------------

# What a plain condition never picks is not even evaluated. The result may then be a single value.
where <- function(condition, yes, no) {
  if (is_array(condition)) {
    array_where(condition, yes, no)
  } else if (isTRUE(all(condition))) {
    yes
  } else if (isFALSE(any(condition))) {
    no
  } else if (has_array(yes, no)) {
    array_where(condition, yes, no)
  } else {
    ifelse(condition, yes, no)
  }
}

all_hold <- function(...) Reduce(`&`, Filter(function(x) is_array(x) || !isTRUE(all(x)), list(...))) %or% TRUE

# A product in which an exact zero wins over anything, as in `0 * log(0)`.
times <- function(a, b) {
  is_ordinary <- function(x) !is_array(x) && all(is.finite(x) & x != 0)
  if (is_ordinary(a) || is_ordinary(b)) {
    a * b
  } else if (has_array(a, b)) {
    checked(rs_array_binary("chain", a, b))
  } else {
    ifelse(a %in% 0 | b %in% 0, 0, a * b)
  }
}

# Operators ------------------------------------------------------------------------------------------------------------

# The method of the group Ops in traced code, for arrays, time series and data frames.
operator_version <- function(e1, e2) {
  name <- .Generic # nolint: object_usage.
  if (missing(e2)) {
    return(get(name, baseenv())(e1))
  }
  if (is.null(attr(e1, "tsp")) && is.null(attr(e2, "tsp")) && is_bare(e1) && is_bare(e2)) {
    return(recycled_operation(name, e1, e2))
  }
  if ((is.data.frame(e1) || is.data.frame(e2)) && holds_array(list(e1, e2))) {
    result <- recycled_operation(name, as_numbers(e1), as_numbers(e2))
    return(if (is.logical(result)) result else as_columns(result))
  }
  if (is_sparse_array(e1) || is_sparse_array(e2)) {
    return(sparse_operation(name, e1, e2))
  }
  if (any(vapply(list(e1, e2), is_complex, NA)) && holds_array(list(e1, e2))) {
    return(complex_operation(name, e1, e2))
  }
  if (!has_array(e1, e2) || is_foreign(e1) || is_foreign(e2)) {
    return(get(name, baseenv())(plain(e1), plain(e2)))
  }
  operands <- on_common_times(lapply(list(e1, e2), function(x) if (is.null(x)) logical() else as_classed_array(x)))
  recycled_operation(name, operands[[1]], operands[[2]])
}

is_bare <- function(x) (is.double(x) || is.integer(x) || is.logical(x)) && (!is.object(x) || is_array(x))

recycled_operation <- function(name, x, y) {
  if (scope$finds_nan) note_site()
  result <- rs_array_binary(name, x, y)
  if (!is.list(result)) {
    return(result)
  }
  result <- after_warnings(result)
  if (!inherits(result, "ggml_error_shape") || !may_recycle(x, y)) {
    return(checked(result))
  }
  count <- recycled_length(list(x, y))
  if (count > 0 && count %% min(length(x), length(y)) != 0) {
    warning("longer object length is not a multiple of shorter object length", call. = FALSE)
  }
  fitted <- function(operand) if (length(operand) == count) operand else recycled_to(operand, count)
  checked(rs_array_binary(name, fitted(x), fitted(y)))
}

# R recycles a vector, but never beyond the end of an operand with dims.
may_recycle <- function(x, y) {
  (is.null(dim(x)) && (is.null(dim(y)) || length(x) <= length(y))) || (is.null(dim(y)) && length(y) <= length(x))
}

# Two time series, cut to the times that both have.
on_common_times <- function(operands) {
  spans <- lapply(operands, attr, "tsp")
  if (any(lengths(spans) == 0) || isTRUE(all.equal(spans[[1]], spans[[2]]))) {
    return(operands)
  }
  frequency <- spans[[1]][3]
  common <- c(max(spans[[1]][1], spans[[2]][1]), min(spans[[1]][2], spans[[2]][2]), frequency)
  if (spans[[2]][3] != frequency || common[1] > common[2] + 1e-5) {
    refuse("shape", "two time series must have one frequency, and some times in common.")
  }
  Map(operands, spans, f = function(x, span) {
    rows <- 1 + round((common[1] - span[1]) * frequency):round((common[2] - span[1]) * frequency)
    `attr<-`(if (is.matrix(x)) x[rows, , drop = FALSE] else x[rows], "tsp", common)
  })
}

# nolint start: object_name.

summary_version <- function(name) {
  for_trees(takes_parts = TRUE, function(..., na.rm = FALSE) {
    values <- lapply(list(...), as_numbers)
    if (name %in% c("max", "min") && length(values) > 1 && all(lengths(values) == 1) && !na.rm) {
      return(parallel_extreme(paste0("p", name), lapply(values, without_attributes), FALSE))
    }
    # These dispatch on their first argument.
    values <- values[order(!vapply(values, has_parts, NA), !vapply(values, is_array, NA))]
    call_with(get(name, baseenv()), c(values, na.rm = na.rm))
  })
}

recycled_extreme <- function(name, ..., na.rm = FALSE) {
  values <- list(...)
  if (length(values) == 2 && needs_no_recycling(values[[1]], values[[2]])) {
    return(parallel_extreme(name, values, na.rm))
  }
  count <- recycled_length(values)
  has_dims <- vapply(values, function(x) !is.null(dim(x)), NA)
  if (sum(has_dims) > 1 && count > 0) {
    return(parallel_extreme(name, values, na.rm))
  }
  result <- parallel_extreme(name, recycled(values, count), na.rm)
  if (length(values[[1]]) == count) with_plain_attributes(result, plain_attributes(values[[1]])) else result
}

# nolint end

# Whether `y` is one value without attributes, beside an array. Such is the usual `pmax(x, 0)`.
needs_no_recycling <- function(x, y) {
  is_number <- is.null(attributes(y)) && is.numeric(y) && length(y) == 1
  is_number && is_bare_array(x) && length(x) > 0
}

# As in R, a branch that a plain test never takes is not evaluated.
chosen_by_test <- function(test, yes, no) {
  test <- as_one_array(test)
  if (!is_array(test)) {
    if (!any(as.logical(test), na.rm = TRUE)) yes <- NA
    if (all(as.logical(test), na.rm = TRUE)) no <- NA
  }
  if (is_complex_array(yes) || is_complex_array(no)) {
    branches <- lapply(list(yes, no), as_complex_array)
    chosen <- function(part) chosen_by_test(test, part(branches[[1]]), part(branches[[2]]))
    return(complex_array(chosen(real_part), chosen(imaginary_part)))
  }
  yes <- as_one_array(yes)
  no <- as_one_array(no)
  if (!has_array(test, yes, no) || !holds_numbers(list(yes, no))) {
    return(ifelse(plain(test, TRUE), yes, no))
  }
  parts <- recycled(list(test, yes, no), length(test))
  with_plain_attributes(array_where(parts[[1]], parts[[2]], parts[[3]]), plain_attributes(test))
}
