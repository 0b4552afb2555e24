# The loops of base R that would read an array, or that one operation can do. The others work as they are written.

loop_versions <- function() {
  list(
    vapply = always(typed_apply), apply = always(margin_apply), tapply = always(group_apply),
    rapply = for_trees(recursive_apply), asplit = always(margin_split), ave = always(group_average)
  )
}

# Rewritten code has this round the sequence of each `for`.
iterated <- function(x) {
  if (!is_array(x)) {
    return(if (has_parts(x)) as.list(x) else x)
  }
  if (is.double(x) || is_abstract(x)) elements_of(x) else plain(x)
}

# The name under which a device reduces as `f` does, or NULL.
reduction_name <- function(f, names) {
  Find(function(name) identical(lifted(get(name, baseenv())), f), names)
}

# nolint start: object_name.

typed_apply <- function(X, FUN, FUN.VALUE, ..., USE.NAMES = TRUE) {
  FUN <- match_lifted(FUN)
  values <- lifted(sapply)(as_elements(X), FUN, ..., simplify = FALSE, USE.NAMES = USE.NAMES)
  if (is_array(FUN.VALUE)) FUN.VALUE <- blank_like(FUN.VALUE)
  if (is.list(FUN.VALUE) || !holds_array(values)) {
    return(vapply(values, identity, FUN.VALUE, USE.NAMES = USE.NAMES))
  }
  # Base R checks and arranges blanks in place of the values.
  blanks <- vapply(map_leaves(values, is_array, blank_like), identity, FUN.VALUE, USE.NAMES = USE.NAMES)
  named_like(array_cast(joined(values), typeof(blanks)), blanks)
}

blank_like <- function(x) named_like(vector(typeof(x), length(x)), x)

margin_apply <- function(X, MARGIN, FUN, ..., simplify = TRUE) {
  FUN <- match_lifted(FUN)
  name <- if (is_array(X) && simplify && all(...names() %in% "na.rm") && ...length() == length(...names())) {
    reduction_name(FUN, c("sum", "mean", "max", "min", "prod"))
  }
  others <- if (is.numeric(MARGIN) && !is.unsorted(MARGIN)) setdiff(seq_along(dim(X)), MARGIN)
  if (is.null(name) || length(others) == 0 || length(others) + length(MARGIN) != length(dim(X))) {
    return(as_written(apply)(X, MARGIN, FUN, ..., simplify = simplify))
  }
  reduced(name, X, others, TRUE, isTRUE(list(...)$na.rm))
}

# Base R splits the positions of the elements, and each part takes its own.
margin_split <- function(x, MARGIN, ...) {
  if (!is_array(x)) {
    return(asplit(x, MARGIN, ...))
  }
  parts <- asplit(named_like(seq_along(x), x), MARGIN, ...)
  parts[] <- lapply(parts, function(positions) named_like(flattened(x)[c(positions)], positions))
  parts
}

group_apply <- function(X, INDEX, FUN = NULL, ..., default = NA, simplify = TRUE) {
  if (!is.null(FUN)) FUN <- match_lifted(FUN)
  name <- if (is_array(X) && simplify && ...length() == 0) reduction_name(FUN, c("sum", "mean"))
  if (is.null(name)) {
    return(as_written(tapply)(X, INDEX, FUN, ..., default = default, simplify = simplify))
  }
  INDEX <- shown_values(INDEX)
  counts <- tapply(seq_along(X), INDEX, length, default = 0L)
  cells <- tapply(seq_along(X), INDEX)
  kept <- if (anyNA(cells)) which(!is.na(cells)) else TRUE
  totals <- table_op("rowsum", flattened(X)[kept], cells[kept], length(counts))
  if (name == "mean") totals <- totals / c(counts)
  named_like(where(c(counts) == 0, recycled_to(default, length(counts)), totals), counts)
}

group_average <- function(x, ..., FUN = mean) {
  FUN <- match_lifted(FUN)
  name <- if (is_array(x) && is.double(x) && ...length() > 0) reduction_name(FUN, c("sum", "mean"))
  groups <- if (!is.null(name)) call_with(interaction, c(shown_values(list(...)), drop = TRUE))
  if (length(groups) != max(length(x), 1) || anyNA(groups)) {
    return(as_written(stats::ave)(x, ..., FUN = FUN))
  }
  totals <- table_op("rowsum", flattened(x), as.integer(groups), nlevels(groups))
  if (name == "mean") totals <- totals / tabulate(groups)
  with_attributes(totals[as.integer(groups)], x)
}

# nolint end

recursive_apply <- function(object, f, classes = "ANY", deflt = NULL, how = c("unlist", "replace", "list"), ...) {
  f <- match_lifted(f)
  how <- match.arg(how)
  on_leaf <- function(x) {
    is_chosen <- any(c("ANY", .class2(if (is_array(x)) stand_in(x) else x)) %in% classes)
    if (is_chosen) f(x, ...) else if (how == "replace") x else deflt
  }
  result <- rapply(object, on_leaf, how = if (how == "replace") "replace" else "list")
  if (how == "unlist") lifted(unlist)(result) else result
}
