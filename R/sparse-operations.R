# Products, sums and element-wise functions of sparse arrays.

# Products -------------------------------------------------------------------------------------------------------------

# Whether both are arrays that one kernel takes as they are.
share_type_and_device <- function(x, y) {
  kind_of <- function(array) if (is_array(array)) info_of(array)[c("type", "device", "plain")]
  kind <- kind_of(x)
  isFALSE(kind$plain) && kind$type %in% c("f32", "f64") && identical(kind, kind_of(y))
}

# The one product that has a kernel. It keeps no names.
dense_times_sparse <- function(dense, sparse) {
  reals <- list(dense, entries_of(sparse))
  like <- reals[[2]]
  if (!share_type_and_device(dense, like)) {
    reals <- in_type(reals, common_type(reals))
    # An empty vector tells the device that they have together.
    like <- joined(lapply(reals, function(x) flattened(as_array(x))[0]))
  }
  patterns <- lapply(list(pattern_of(sparse), transposed_pattern(pattern_of(sparse))), pattern_vectors, like)
  checked(rs_array_linear("sparse_product", c(reals, patterns[[1]], patterns[[2]]), ncol(sparse)))[[1]]
}

# As array_product(), where at least one operand is sparse.
sparse_product <- function(x, y, transposed) {
  sides <- lapply(list(x, y), function(side) if (is_sparse(side)) as_sparse(side) else side)
  dims <- product_dims(sides[[1]], sides[[2]], transposed)
  # Each factor as it is multiplied, or its transpose.
  factor_at <- function(position, is_flipped = FALSE) {
    side <- sides[[position]]
    if (!is_sparse(side)) side <- shaped(flattened(side), dims[2 * position - 1:0])
    if (xor(transposed[position], is_flipped)) t(side) else side
  }
  result <- if (!is_sparse(sides[[1]])) {
    dense_times_sparse(factor_at(1), factor_at(2))
  } else if (!is_sparse(sides[[2]])) {
    t(dense_times_sparse(factor_at(2, TRUE), factor_at(1, TRUE)))
  } else {
    sparse_times_sparse(factor_at(1), factor_at(2))
  }
  `dimnames<-`(result, product_dimnames(sides[[1]], sides[[2]], transposed))
}

sparse_times_sparse <- function(x, y) {
  left <- pattern_of(x)
  right <- pattern_of(y)
  terms <- sum(as.double(tabulate(left$columns, ncol(x))) * tabulate(right$rows, ncol(x)))
  if (terms > min(length(x), length(y), 2^31 - 1)) {
    factors <- if (length(x) <= length(y)) list(densified(x), y) else list(x, densified(y))
    return(sparse_product(factors[[1]], factors[[2]], c(FALSE, FALSE)))
  }
  pairs <- matching_pairs(right$rows, left$columns, ncol(x))
  products <- entries_of(x)[pairs$keys] * entries_of(y)[pairs$wanted]
  from_triplets(products, left$rows[pairs$keys], right$columns[pairs$wanted], c(nrow(x), ncol(y)), NULL)
}

# Sums -----------------------------------------------------------------------------------------------------------------

sparse_margin_totals <- function(name, by_row, x, skips_missing) {
  if (by_row) x <- t(x)
  totals_of <- function(entries) flattened(dense_times_sparse(matrix(1, 1, nrow(x)), with_entries(x, entries)))
  entries <- entries_of(x)
  totals <- totals_of(if (as_flag(skips_missing, "na.rm")) array_where(is.na(entries), 0, entries) else entries)
  if (name == "mean") totals <- totals / (nrow(x) - if (skips_missing) totals_of(is.na(entries)) else 0)
  `names<-`(totals, colnames(x))
}

#' @export
Summary.ggml_sparse <- function(..., na.rm = FALSE) { # nolint: object_name.
  # One zero stands for all that are not stored.
  values_of <- function(x) if (is_sparse_array(x)) c(entries_of(x), if (length(entries_of(x)) < length(x)) FALSE) else x
  call_with(match.fun(.Generic), c(lapply(list(...), values_of), na.rm = na.rm)) # nolint: object_usage.
}

#' @export
mean.ggml_sparse <- function(x, trim = 0, na.rm = FALSE, ...) { # nolint: object_name.
  if (!isTRUE(trim == 0)) {
    return(mean(densified(x), trim, na.rm))
  }
  sum(x, na.rm = na.rm) / (length(x) - if (na.rm) sum(is.na(entries_of(x))) else 0)
}

# Element-wise functions -----------------------------------------------------------------------------------------------

#' @export
Math.ggml_sparse <- function(x, ...) {
  f <- match.fun(.Generic) # nolint: object_usage.
  keeps_zeros <- !startsWith(.Generic, "cum") && identical(suppressWarnings(f(0)), 0) # nolint: object_usage.
  if (keeps_zeros) with_entries(x, f(entries_of(x), ...)) else f(densified(x), ...)
}

#' @export
is.na.ggml_sparse <- function(x) with_entries(x, is.na(entries_of(x)))

# `y` is missing for an operator with one operand.
sparse_operation <- function(name, x, y) {
  if (missing(y)) {
    return(if (name == "!") !densified(x) else with_entries(x, match.fun(name)(entries_of(x))))
  }
  if (is_sparse(x) && is_sparse(y)) {
    return(on_both_patterns(name, as_sparse(x), as_sparse(y)))
  }
  sparse <- as_sparse(if (is_sparse(x)) x else y)
  other <- if (is_sparse(x)) y else x
  if (!is_numbers(other)) refuse("argument", "non-numeric argument to an operator of a sparse array.")
  operate <- function(own, other) {
    if (is_sparse(x)) part_operation(name, own, other) else part_operation(name, other, own)
  }
  positions <- positions_within(other, sparse)
  if (is.null(positions) || !isTRUE(truth_of(operate(0, other) == 0))) {
    return(operate(densified(sparse), other))
  }
  with_entries(sparse, operate(entries_of(sparse), without_attributes(other)[positions]))
}

# The element of a dense operand that meets each entry. It is NULL for a shape that does not broadcast in the usual
# ways.
positions_within <- function(other, sparse) {
  pattern <- pattern_of(sparse)
  has_dims <- function(...) identical(as.numeric(dims_of(other)), as.numeric(c(...)))
  if (length(other) == 1) {
    1
  } else if (has_dims(nrow(sparse)) || has_dims(nrow(sparse), 1)) {
    pattern$rows
  } else if (has_dims(1, ncol(sparse))) {
    pattern$columns
  } else if (has_dims(dim(sparse))) {
    dense_positions(pattern)
  }
}

on_both_patterns <- function(name, x, y) {
  if (!identical(dim(x), dim(y))) refuse("shape", "non-conformable arrays.")
  f <- match.fun(name)
  if (!isTRUE(f(0, 0) == 0)) {
    return(f(densified(x), densified(y)))
  }
  patterns <- list(pattern_of(x), pattern_of(y))
  on_union <- function(entries) {
    both <- function(name) c(patterns[[1]][[name]], patterns[[2]][[name]])
    from_triplets(joined(entries), both("rows"), both("columns"), dim(x), dimnames(x) %or% dimnames(y))
  }
  if (!identical(patterns[[1]], patterns[[2]])) {
    widened <- on_union(list(entries_of(x), logical(length(entries_of(y)))))
    y <- on_union(list(logical(length(entries_of(x))), entries_of(y)))
    x <- widened
  }
  with_entries(x, f(entries_of(x), entries_of(y)))
}

sparse_sweep <- function(x, margin, stats, action, ...) {
  axis <- as_whole(margin, "MARGIN", 1, 2)
  if (!is.primitive(action) || !length(stats) %in% c(1, dim(x)[axis])) {
    return(sweep_margin(densified(x), margin, stats, action, ...))
  }
  action(x, if (axis == 1) without_attributes(stats) else t(without_attributes(stats)), ...)
}

# nolint start: object_name.

setOldClass("ggml_sparse")

sparse_totals_method <- function(name, by_row) {
  function(x, na.rm = FALSE, dims = 1, ...) sparse_margin_totals(name, by_row, x, na.rm)
}

setMethod("rowSums", "ggml_sparse", sparse_totals_method("sum", TRUE))
setMethod("colSums", "ggml_sparse", sparse_totals_method("sum", FALSE))
setMethod("rowMeans", "ggml_sparse", sparse_totals_method("mean", TRUE))
setMethod("colMeans", "ggml_sparse", sparse_totals_method("mean", FALSE))

for (stats in c("ANY", "ggml_array")) {
  setMethod("sweep", c("ggml_sparse", "ANY", stats), function(x, MARGIN, STATS, FUN = "-", check.margin = TRUE, ...) {
    FUN <- lifted(match.fun(FUN))
    sparse_sweep(x, MARGIN, STATS, FUN, ...)
  })
}

set_product_methods(
  c(either_side("ggml_sparse"), list(c("ggml_sparse", "ggml_array"), c("ggml_array", "ggml_sparse"))), array_product
)

#' @rawNamespace if (getRversion() >= "4.3") S3method(`%*%`, ggml_sparse)
#' @exportS3Method NULL
`%*%.ggml_sparse` <- `%*%.ggml_array`

#' @rawNamespace if (getRversion() >= "4.4") S3method(crossprod, ggml_sparse)
crossprod.ggml_sparse <- crossprod.ggml_array

#' @rawNamespace if (getRversion() >= "4.4") S3method(tcrossprod, ggml_sparse)
tcrossprod.ggml_sparse <- tcrossprod.ggml_array

# nolint end

rm(stats)
