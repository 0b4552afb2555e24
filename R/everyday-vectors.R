# Building, reshaping, converting and assigning, for arrays in traced code.

vector_versions <- function() {
  list(
    c = for_arrays(combined, TRUE), unlist = for_trees(unlisted, TRUE), matrix = for_arrays(filled_matrix),
    array = for_arrays(filled_array), diag = for_arrays(diagonal),
    `[` = always(indexing("[")), `[[` = always(indexing("[[")), cbind = bound_by_time,
    split.default = for_arrays(split_elements), `split<-.default` = for_trees(unsplit_elements),
    rep_len = on_first(function(x, length.out) recycled_to(x, plain(length.out, TRUE))), # nolint: object_name.
    rep.int = on_first(function(x, times) rep(flattened(x), times)),
    `length<-` = on_first(function(x, value) c(x)[seq_len(value)]),
    seq.default = for_arrays(sequence_from), seq.int = for_arrays(sequence_from),
    as.double = function(original) as_reals, as.vector = on_first_of_class("as.vector", as_vector),
    as.integer = on_first_of_class("as.integer", function(x, ...) as_steps(x, "integer")),
    as.logical = on_first_of_class("as.logical", function(x, ...) as_steps(x, "logical")),
    `storage.mode<-` = on_first(function(x, value) array_cast(x, sub("numeric", "double", value))),
    as.list.default = on_first(function(x, ...) elements_of(x)),
    as.matrix.ggml_array = always(function(x, ...) converted(x, as.matrix, if (is.matrix(x)) x else t(t(c(x))))),
    as.array.ggml_array = always(function(x, ...) converted(x, as.array, lifted(as.array.default)(x))),
    as.data.frame.ggml_array = always(as_columns),
    unique.ggml_array = always(function(x, ...) {
      if (is.matrix(x)) x[!duplicated(x, ...), , drop = FALSE] else flattened(x)[!duplicated(x, ...)]
    })
  )
}

# Building -------------------------------------------------------------------------------------------------------------

elements_of <- function(x) stats::setNames(lapply(seq_along(x), function(position) x[[position]]), names(x))

# An array that joins a list does so element by element.
as_elements <- function(x) if (is_array(x)) elements_of(x) else x

# nolint start: object_name.

combined <- function(..., recursive = FALSE, use.names = TRUE) {
  parts <- list(...)
  method <- if (is_array(..1)) class_method("c", ..1)
  if (!is.null(method)) {
    return(method(...))
  }
  are_numbers <- holds_numbers(parts) || joins_parts(parts)
  if (are_numbers) c.ggml_array(..., use.names = use.names) else unlisted(parts, recursive, use.names)
}

unlisted <- function(x, recursive = TRUE, use.names = TRUE) {
  if (!is.list(x) || has_parts(x)) {
    return(x)
  }
  if (joins_parts(x)) {
    return(call_with(c.ggml_array, x))
  }
  leaves <- if (recursive) leaves_of(x, is_given) else unname(unclass(x))
  if (!all(vapply(leaves, function(leaf) is.atomic(leaf) || is.null(leaf), NA))) {
    return(unlist(lapply(x, as_elements), FALSE, use.names))
  }
  if (!holds_numbers(leaves)) {
    return(unlist(map_leaves(x, is_array, function(leaf) plain(leaf, TRUE)), recursive, use.names))
  }
  result <- joined(leaves)
  if (use.names) names(result) <- element_names(x)
  if (inherits(x, "relistable")) attr(result, "skeleton") <- x
  result
}

# nolint end

filled_matrix <- function(data = NA, nrow = NULL, ncol = NULL, byrow = FALSE, dimnames = NULL) {
  nrow <- plain(nrow, TRUE) %or% if (is.null(ncol)) length(data) else ceiling(length(data) / plain(ncol, TRUE))
  ncol <- plain(ncol, TRUE) %or% if (nrow == 0) 0 else ceiling(length(data) / nrow)
  if (!is_array(data)) {
    return(matrix(data, nrow, ncol, byrow, dimnames))
  }
  dims <- c(as_whole(trunc(nrow[1]), "nrow"), as_whole(trunc(ncol[1]), "ncol"))
  if (length(data) > 1 && prod(dims) %% length(data) != 0) {
    warning(sprintf("data length [%.0f] does not fit a %.0f x %.0f matrix", length(data), nrow, ncol), call. = FALSE)
  }
  `dimnames<-`(if (byrow) t(filled_array(data, rev(dims))) else filled_array(data, dims), dimnames)
}

filled_array <- function(data = NA, dim = length(data), dimnames = NULL) {
  dim <- plain(dim, TRUE)
  if (is_array(data)) shaped(recycled_to(data, prod(trunc(dim))), dim, dimnames) else array(data, dim, dimnames)
}

# Time series are bound by their times.
bound_by_time <- function(original) {
  function(...) {
    has_times <- has_array(...) && !is.null(unlist(lapply(list(...), attr, "tsp")))
    if (has_times) lifted(stats::ts.union)(...) else original(...)
  }
}

# One gather sorts the elements by group, and each group is then a slice.
split_elements <- function(x, f, ...) {
  groups <- split(seq_along(x), shown_values(f), ...)
  sorted <- c(x)[unlist(groups, use.names = FALSE)]
  Map(function(group, end) sorted[end - length(group) + seq_along(group)], groups, cumsum(lengths(groups)))
}

unsplit_elements <- function(x, f, ..., value) {
  if (!holds_numbers(c(list(x), as_elements(value)))) {
    return(as_written(`split<-.default`)(x, f, ..., value = value))
  }
  groups <- split(seq_along(x), shown_values(f), ...)
  if (length(groups) == 0) {
    return(x)
  }
  elements <- joined(Map(recycled_to, rep_len(as_elements(value), length(groups)), lengths(groups)))
  `part<-`(x, unlist(groups, use.names = FALSE), value = elements)
}

# Base R places the positions of the elements, and 0 where the result has a zero.
diagonal <- function(x = 1, ...) {
  if (!is_array(x) || (length(x) == 1 && !is.matrix(x) && nargs() == 1)) {
    return(call_with(diag, shown_values(list(x, ...))))
  }
  positions <- call_with(diag, c(list(named_like(seq_along(x), x)), shown_values(list(...))))
  elements <- if (is.matrix(x)) flattened(x)[c(positions)] else joined(list(FALSE, x))[c(positions) + 1]
  named_like(elements, positions)
}

# nolint start: object_name.

sequence_from <- function(from = NULL, to = NULL, by = NULL, length.out = NULL, along.with = NULL, ...) {
  ends <- Filter(Negate(is.null), list(from = from, to = to, by = by))
  count <- if (is.null(along.with)) plain(length.out, TRUE) else length(along.with)
  if (length(from) > 1) {
    return(seq_along(from))
  }
  # Counts and other plain arguments of a compiled function give a plain sequence.
  is_setting <- function(x) !is_array(x) || (!is_watched(x) && (!is.double(x) || info_of(x)$plain))
  if (!holds_array(ends) || (is.null(count) && all(vapply(ends, is_setting, NA)))) {
    return(call_with(seq.default, c(lapply(ends, plain), length.out = count)))
  }
  if (is.null(count)) {
    return(sequence_by(from, to, by))
  }
  steps <- seq_len(ceiling(count)) - 1
  if (!is.null(from) && !is.null(to)) by <- (to - from) / max(steps, 1)
  flattened(if (is.null(from) && !is.null(to)) to - rev(steps) * (by %or% 1) else (from %or% 1) + steps * (by %or% 1))
}

# nolint end

sequence_by <- function(from, to, by) {
  if (is.null(to)) {
    return(sequence_by(1, from, by))
  }
  from <- from %or% 1
  by <- by %or% if (to >= from) 1 else -1
  last <- as.integer(array_cast(floor((to - from) / by + 1e-10), "integer"))
  if (!isTRUE(last >= 0)) refuse("argument", "wrong sign in the argument `by` of `seq()`.")
  flattened(from + 0:last * by)
}

# Converting -----------------------------------------------------------------------------------------------------------

# Within a trace, what has no gradient becomes plain, as it does anywhere else.
converted <- function(x, as_plain, as_array) if (is_traced(x) || !is_tracing()) as_array else as_plain(x)

as_reals <- function(x, ...) {
  if (missing(x)) {
    return(double())
  }
  if (is.character(x)) check_text(x)
  if (!is_array(x)) {
    if (has_parts(x)) {
      return(as.double(x))
    }
    return(if (is.list(x) && holds_array(x) && all(lengths(x) == 1)) as_reals(joined(x)) else as.double(x, ...))
  }
  code <- substitute(x)
  if (is.call(code) && identical(code[[1]], quote(array_constant)) && !is_abstract(x)) {
    return(as.double(x))
  }
  method <- class_method("as.double", x)
  if (is.null(method)) converted(x, as.double, array_cast(flattened(x), "double")) else method(x, ...)
}

as_steps <- function(x, type) {
  if (is_abstract(x) || !is_tracing()) array_cast(flattened(x), type) else as.vector(plain(x, TRUE), type)
}

as_vector <- function(x, mode = "any") {
  switch(mode,
    any = converted(x, as.vector, flattened(x)),
    numeric = , double = as_reals(flattened(x)),
    integer = , logical = as_steps(x, mode),
    list = elements_of(x),
    as.vector(plain(x, TRUE), mode)
  )
}

as_columns <- function(x, ..., nm = deparse1(substitute(x))) {
  if (is.matrix(x)) lifted(as.data.frame.matrix)(x, ...) else lifted(as.data.frame.vector)(c(x), ..., nm = nm)
}

# Indexing and assigning -----------------------------------------------------------------------------------------------

# The version of `[` or `[[`.
indexing <- function(name) {
  original <- get(name)
  function(x, ...) {
    if (is_array(x)) {
      return(if (is.null(attr(x, "tsp"))) original(x, ...) else with_times(original(x, ...), x, indices_of(...)))
    }
    if (is.numeric(x) && has_array(...)) {
      return(at_traced_positions(original, x, ...))
    }
    if (!is.object(x) || is.numeric(x)) {
      return(original(x, ...))
    }
    # A method may evaluate its indices in its own way, as that of a data.table does.
    call <- sys.call()
    call[1:2] <- list(call("::", quote(base), as.name(name)), quote(.x))
    eval(call, list(.x = x), parent.frame())
  }
}

indices_of <- function(..., drop, exact) indices_in(...)

# Whole columns of a time series are one too.
with_times <- function(result, x, indices) {
  if (length(indices) > 0 && is_all(indices[[1]])) `attr<-`(result, "tsp", attr(x, "tsp")) else result
}

# Plain numbers become an array for positions that have no values yet. A count among the arguments of a compiled
# function is read instead, since it may be negative.
at_traced_positions <- function(original, x, ...) {
  abstract <- Filter(function(index) is_abstract(index) && is.numeric(index), indices_of(...))
  if (all(vapply(abstract, function(index) length(index) == 1 && info_of(index)$plain, NA))) {
    or_else(original(x, ...), "ggml_error_trace", original(as_array(x), ...))
  } else {
    original(as_array(x), ...)
  }
}

# Rewritten code has these in place of `[` and `[[`, where an array is assigned.
part <- function(x, ...) x[...]

element <- function(x, ...) x[[...]]

`part<-` <- function(x, ..., value) {
  if (is.data.frame(x)) {
    return(lifted(`[<-.data.frame`)(x, ..., value = value))
  }
  `[<-`(ready_for(x, value), ..., value = if (is.list(x)) as_elements(value) else value)
}

`element<-` <- function(x, ..., value) `[[<-`(if (is.null(x)) list() else ready_for(x, value), ..., value = value)

# What an array can be assigned into.
ready_for <- function(x, value) {
  if (is_array(x) || !is_array(value) || !holds_numbers(list(x))) {
    return(x)
  }
  as_array(as_classed_array(x %or% logical()))
}
