# Variances, order statistics, grouped sums, distances and filters of arrays.

# nolint start: object_name.

statistics_versions <- function() {
  list(
    var = for_trees(function(x, y = NULL, na.rm = FALSE, use = if (na.rm) "na.or.complete" else "everything") {
      association(covariances, x, y, use)
    }),
    cov = for_trees(function(...) association(covariances, ...)),
    cor = for_trees(function(...) association(correlations, ...)),
    cov2cor = for_arrays(function(V) V / sqrt(diagonal(unname(V))) / t(sqrt(diagonal(unname(V))))),
    weighted.mean.default = for_arrays(weighted_mean), mean.ggml_array = always(trimmed_mean),
    sort.default = on_first(sorted), sort.int = on_first(sorted), order = for_arrays(ordering),
    rank = on_first(ranks), median.default = on_first(median_of), quantile.default = on_first(quantiles),
    which.max = on_first(position_of_max), which.min = on_first(function(x) position_of_max(-x)),
    rowsum.default = for_arrays(group_sums), dist = for_trees(distances), norm = for_arrays(matrix_norm),
    filter = for_arrays(filtered)
  )
}

as_numbers <- function(x) if (is.data.frame(x)) lifted(as.matrix.data.frame)(x) else x

as_column_matrix <- function(x) if (is.matrix(x)) x else t(t(without_attributes(x)))

# Variances ------------------------------------------------------------------------------------------------------------

# `measure` takes two matrices, of which the second may be NULL for the first again.
association <- function(measure, x, y = NULL, use = "everything", method = c("pearson", "kendall", "spearman")) {
  use <- as_choice(use, "use", c("everything", "all.obs", "complete.obs", "na.or.complete", "pairwise.complete.obs"))
  method <- as_choice(method, "method", c("pearson", "kendall", "spearman"))
  sides <- lapply(Filter(Negate(is.null), list(x, y)), as_numbers)
  is_single <- !any(vapply(sides, is.matrix, NA))
  sides <- lapply(sides, function(side) as_column_matrix(as_array(side)))
  if (nrow(sides[[1]]) != nrow(sides[[length(sides)]])) refuse("shape", "`x` and `y` must have as many rows.")
  result <- if (use == "pairwise.complete.obs") {
    by_pairs(sides[[1]], sides[[length(sides)]], function(x, y) association(measure, x, y, "complete.obs", method))
  } else {
    if (endsWith(use, "complete") || use == "complete.obs") sides <- complete_rows(sides)
    sides <- lapply(sides, switch(method, pearson = centred, spearman = centred_ranks, kendall = pair_signs))
    measure(sides[[1]], if (length(sides) > 1) sides[[2]], if (method == "kendall") 1 else nrow(sides[[1]]) - 1)
  }
  if (is_single) flattened(result) else result
}

covariances <- function(x, y, degrees) crossprod(x, y) / degrees

correlations <- function(x, y, degrees) {
  unit <- function(columns) {
    # The squares might otherwise leave the type's range.
    columns <- columns / array_constant(array_max(abs(columns), 1, drop = FALSE))
    columns / sqrt(array_sum(columns^2, 1, drop = FALSE))
  }
  crossprod(unit(x), if (!is.null(y)) unit(y))
}

centred <- function(x) {
  x <- array_cast(x, if (is.integer(x)) "f64" else wide_type(x))
  x - array_mean(x, 1, drop = FALSE)
}

centred_ranks <- function(x) {
  ranked <- joined(lapply(seq_len(ncol(x)), function(column) ranks(x[, column], "keep")))
  centred(named_like(ranked, x))
}

# For each ordered pair of rows, which is the larger in each column.
pair_signs <- function(x) {
  rows <- seq_len(nrow(x))
  sign(x[rep(rows, nrow(x)), , drop = FALSE] - x[rep(rows, each = nrow(x)), , drop = FALSE])
}

complete_rows <- function(sides) {
  is_complete <- plain(Reduce(`+`, lapply(sides, function(side) rowSums(is.na(side)))) == 0)
  lapply(sides, function(side) side[is_complete, , drop = FALSE])
}

by_pairs <- function(x, y, f) {
  pairs <- expand.grid(x = seq_len(ncol(x)), y = seq_len(ncol(y)))
  values <- Map(function(i, j) f(x[, i], y[, j]), pairs$x, pairs$y)
  shaped(joined(values), c(ncol(x), ncol(y)), product_dimnames(x, y, c(TRUE, FALSE)))
}

weighted_mean <- function(x, w = NULL, ..., na.rm = FALSE) {
  if (is.null(w)) {
    return(mean(x, na.rm = na.rm))
  }
  if (length(w) != length(x)) refuse("shape", "`x` and `w` must have the same length.")
  x <- without_attributes(x)
  w <- without_attributes(w)
  if (na.rm) w <- where(is.na(x), 0, w)
  sum(times(w, x)) / sum(w)
}

# Order statistics -----------------------------------------------------------------------------------------------------

# The body of a loop cannot change a length, so there one missing value makes all missing.
without_missing <- function(x) {
  has_missing <- any(is.na(x))
  or_else(if (has_missing) x[!is.na(x)] else x, "ggml_error_trace", named_like(array_where(has_missing, NA, x), x))
}

sorted <- function(x, decreasing = FALSE, na.last = NA, index.return = FALSE, partial = NULL, ...) {
  x <- if (is.na(na.last)) without_missing(c(x)) else c(x)
  if (!is.null(partial)) {
    check_positions(partial, length(x), "partial")
    x <- unname(x)
  }
  if (is.null(names(x)) && !isFALSE(na.last) && !index.return) {
    return(array_sort(x, decreasing = decreasing))
  }
  positions <- plain(ordering(x, na.last = !isFALSE(na.last), decreasing = decreasing))
  if (index.return) list(x = x[positions], ix = positions) else x[positions]
}

#' @export
sort.ggml_array <- function(x, decreasing = FALSE, ...) sorted(x, decreasing, ...)

ordering <- function(..., na.last = TRUE, decreasing = FALSE, method = "auto") {
  keys <- list(...)
  if (!isTRUE(na.last)) {
    return(call_with(order, c(shown_values(keys), na.last = na.last, list(decreasing = decreasing))))
  }
  if (length(unique(lengths(keys))) > 1) refuse("shape", "argument lengths differ.")
  # Each sort keeps the order of ties, so the last key goes first.
  decreasing <- rep_len(decreasing, length(keys))
  positions <- NULL
  for (number in rev(seq_along(keys))) {
    key <- if (is_array(keys[[number]])) flattened(keys[[number]]) else as_array(rank(keys[[number]], "keep", "min"))
    if (!is.null(positions)) key <- key[positions]
    within <- array_top_k(if (decreasing[number]) key else -key, length(key))$indices
    positions <- if (is.null(positions)) within else positions[within]
  }
  positions
}

ranks <- function(x, na.last = TRUE, ties.method = "average") {
  if (!na.last %in% c(TRUE, "keep") || !ties.method %in% c("average", "first", "last", "min", "max")) {
    return(rank(plain(x, TRUE), na.last, ties.method))
  }
  first <- ordering(ordering(x))
  last <- function() rev(ordering(ordering(rev(flattened(x)))))
  result <- switch(ties.method,
    first = first, last = last(), average = (first + last()) / 2,
    min = first_of_ties(x, first), max = first + last() - first_of_ties(x, first)
  )
  `names<-`(array_where(flattened(is.na(x)), if (na.last == "keep") NA else first, result), names(x))
}

# For each element, the least of the `ranks` of those that equal it.
first_of_ties <- function(x, ranks) {
  if (length(x) < 2) {
    return(ranks)
  }
  order <- ordering(x)
  sorted <- flattened(x)[order]
  is_tied <- c(FALSE, sorted[-1] == sorted[-length(x)])
  cummax(array_where(!is.na(is_tied) & is_tied, 0L, ranks[order]))[ranks]
}

position_of_max <- function(x) {
  position <- array_which_max(flattened(x))
  if (is.null(names(x))) position else `names<-`(position, names(x)[plain(position)])
}

median_of <- function(x, na.rm = FALSE, ...) array_quantile(if (na.rm) without_missing(x) else x, 0.5)

# Each type of quantile lies between two sorted values, at the place that it has among the numbers from 1 to n.
quantiles <- function(x, probs = seq(0, 1, 0.25), na.rm = FALSE, ...) {
  x <- flattened(if (na.rm) without_missing(x) else x)
  positions <- stats::quantile(seq_len(max(length(x), 1)), plain(probs, !is_watched(probs)), ...)
  `names<-`(between_sorted(x, 1, unname(positions)), names(positions))
}

trimmed_mean <- function(x, trim = 0, na.rm = FALSE, ...) {
  if (isTRUE(trim <= 0)) {
    return(mean(x, na.rm = na.rm))
  }
  if (na.rm) x <- without_missing(x)
  cut <- floor(length(x) * min(plain(trim, TRUE), 0.5))
  if (2 * cut >= length(x)) {
    return(median_of(x))
  }
  array_where(any(is.na(x)), NA, mean(array_sort(flattened(x))[(cut + 1):(length(x) - cut)]))
}

# Sums and distances ---------------------------------------------------------------------------------------------------

group_sums <- function(x, group, reorder = TRUE, na.rm = FALSE, ...) {
  group <- plain(group, TRUE)
  if (!is_array(x)) {
    return(rowsum(x, group, reorder, na.rm = na.rm))
  }
  x <- as_column_matrix(x)
  if (length(group) != nrow(x)) refuse("shape", "`group` has %.0f values for %.0f rows.", length(group), nrow(x))
  groups <- if (reorder) sort(unique(group), na.last = TRUE) else unique(group)
  sums <- table_op("rowsum", if (na.rm) array_where(is.na(x), FALSE, x) else x, match(group, groups), length(groups))
  shaped(sums, c(length(groups), ncol(x)), list(as.character(groups), colnames(x)))
}

distances <- function(x, method = "euclidean", diag = FALSE, upper = FALSE, p = 2) {
  method <- as_choice(method, "method", c("euclidean", "maximum", "manhattan", "canberra", "binary", "minkowski"))
  x <- as_array(as_numbers(x))
  labels <- if (is.matrix(x)) rownames(x) else names(x)
  x <- unname(as_column_matrix(array_cast(x, wide_type(x))))
  pairs <- which(lower.tri(matrix(NA, nrow(x), nrow(x))), arr.ind = TRUE)
  values <- if (method == "euclidean" && ncol(x) > 8) {
    array_dist(x)[pairs]
  } else {
    row_distances(x[pairs[, 1], , drop = FALSE], x[pairs[, 2], , drop = FALSE], method, p)
  }
  described <- list(Size = nrow(x), Labels = labels, Diag = diag, Upper = upper, method = method, class = "dist")
  with_plain_attributes(values, described)
}

row_distances <- function(a, b, method, p) {
  counts <- a != 0 | b != 0
  switch(method,
    euclidean = sqrt(rowSums((a - b)^2)),
    maximum = array_max(abs(a - b), 2),
    manhattan = rowSums(abs(a - b)),
    minkowski = rowSums(abs(a - b)^p)^(1 / p),
    canberra = rowSums(array_where(counts, abs(a - b) / (abs(a) + abs(b)), 0)) * ncol(a) / rowSums(counts),
    binary = rowSums((a != 0) != (b != 0)) / pmax(rowSums(counts), 1)
  )
}

# The squares neither overflow nor vanish.
euclidean_length <- function(x) {
  largest <- array_constant(max(abs(x), 0))
  unit <- array_where(largest > 0 & largest < Inf, largest, 1)
  unit * sqrt(sum((x / unit)^2))
}

matrix_norm <- function(x, type = "O") {
  x <- array_cast(x, wide_type(x))
  switch(EXPR = toupper(substr(type[1], 1, 1)),
    O = , "1" = max(colSums(abs(x))),
    I = max(rowSums(abs(x))),
    F = , E = euclidean_length(x),
    M = max(abs(x)),
    "2" = if (min(dims_of(x)) == 1 || is.null(dim(x))) euclidean_length(x) else spectral_norm(x),
    must_be("type", "one of \"O\", \"I\", \"F\", \"M\" and \"2\"", type)
  )
}

# Filters --------------------------------------------------------------------------------------------------------------

filtered <- function(x, filter, method = c("convolution", "recursive"), sides = 2, circular = FALSE, init = NULL) {
  method <- as_choice(method, "method", c("convolution", "recursive"))
  columns <- unname(as_column_matrix(as_numbers(x)))
  filter <- without_attributes(filter)
  init <- matrix_of(init %or% 0, length(filter), ncol(columns))
  series <- lapply(seq_len(ncol(columns)), function(column) {
    values <- without_attributes(columns[, column])
    switch(method,
      recursive = recursion(values, filter, init[, column]),
      convolution = moving_sums(values, filter, sides, circular)
    )
  })
  result <- shaped(joined(series), if (length(dim(x)) == 2) dim(columns))
  `attr<-`(result, "tsp", attr(x, "tsp") %or% c(1, nrow(columns), 1))
}

matrix_of <- function(values, rows, columns) shaped(recycled_to(values, rows * columns), c(rows, columns))

moving_sums <- function(x, weights, sides, is_circular) {
  if (length(weights) > length(x)) refuse("shape", "`filter` is longer than the time series.")
  if (!isTRUE(sides %in% 1:2)) must_be("sides", "1 or 2", sides)
  positions <- outer(1 - seq_along(weights), seq_along(x) + if (sides == 2) length(weights) %/% 2 else 0, `+`)
  if (is_circular) positions <- (positions - 1) %% length(x) + 1 else positions[positions < 1] <- NA
  colSums(shaped(x[c(positions)], dim(positions)) * weights)
}

# The state has the last results, with the latest first.
recursion <- function(x, weights, init) {
  step <- function(state, value) {
    result <- value + sum(weights * state)
    list(state = if (length(state) == 1) result else joined(list(result, state[-length(state)])), output = result)
  }
  array_scan(step, init, x)$output
}

# nolint end
