# Taking and replacing elements of arrays. Base R works out what an index means, and the device moves the elements.

#' @export
`[.ggml_array` <- function(x, ..., drop = TRUE) {
  if (is_foreign(x)) {
    return(plain(x)[..., drop = drop])
  }
  indices <- indices_in(...)
  if (length(indices) > 1) {
    block <- if (is.null(attr(x, "dimnames"))) checked(rs_array_take(x, dims_of(x), indices))
    if (is.null(block)) block <- take_labelled_block(x, indices)
    return(if (!missing(drop) && isFALSE(as.logical(drop))) block else drop(block))
  }
  if (length(indices) == 0 || is_all(indices[[1]])) x else elements_at(x, indices[[1]], drop)
}

elements_at <- function(x, index, drop) {
  # Positions that are in range and need no labels, as in most loops, go straight to the device.
  if (is.null(attributes(index)) && is.null(attr(x, "names")) && length(attr(x, "dim")) != 1) {
    result <- checked(rs_array_take(x, length(x), list(index)))
    if (!is.null(result)) {
      return(result)
    }
  }
  labelled_elements_at(x, index, drop)
}

labelled_elements_at <- function(x, index, drop) {
  positions <- element_positions(x, index)
  result <- take_block(x, length(x), list(positions))
  if (is.null(names(x)) && length(dim(x)) != 1 || is_abstract(positions) || is_matrix_index(x, index)) {
    return(result)
  }
  if (length(dim(x)) == 1 && (length(result) > 1 || isFALSE(drop))) {
    return(shaped(result, length(result), labels_at(x, list(positions))))
  }
  `names<-`(result, names(x)[positions])
}

#' @export
`[<-.ggml_array` <- function(x, ..., value) {
  if (missing(value)) {
    return(with_last_as_value(`[<-`, x, ...))
  }
  if (is_foreign(x) || is_foreign(value)) {
    return(`[<-`(plain(x), ..., value = plain(value)))
  }
  indices <- indices_in(...)
  if (!is.numeric(value) && !is.logical(value)) must_be("value", "an array, or numeric or logical values", value)
  if (length(indices) > 1) {
    return(with_attributes(assign_block(x, dim(x), block_positions(x, indices), value), x))
  }
  index <- if (length(indices) == 1) indices[[1]] else all_positions
  if (is_array(index) && is.logical(index) && length(index) == length(x) && length(value) == 1) {
    return(with_attributes(array_where(flattened(index & !is.na(index)), flattened(value), flattened(x)), x))
  }
  x <- grow_to_index(x, index)
  positions <- if (is_all(index)) index else element_positions(x, index)
  with_attributes(assign_block(x, length(x), list(positions), value), x)
}

#' @export
`[[.ggml_array` <- function(x, ..., exact = TRUE) {
  if (...length() == 1 && is.integer(..1) && !is.object(..1) && isTRUE(..1 >= 1 & ..1 <= length(x)) && !is_foreign(x)) {
    return(checked(rs_array_take(x, length(x), list(..1))))
  }
  check_single(...)
  if (...length() == 1) {
    position <- element_positions(x, ..1)
    if (!is_abstract(position) && is.na(position)) refuse("argument", "subscript out of bounds.")
  }
  c(x[...], use.names = FALSE)
}

#' @export
`[[<-.ggml_array` <- function(x, ..., value) {
  if (missing(value)) {
    return(with_last_as_value(`[[<-`, x, ...))
  }
  check_single(...)
  if (length(value) != 1) must_be("value", "one element", value)
  x[...] <- value
  x
}

# In a call such as `[<-`(x, 1, 0), the value has no name.
with_last_as_value <- function(assign, x, ...) {
  given <- indices_in(...)
  if (length(given) == 0) refuse("argument", "`value` is missing.")
  call_with(assign, c(list(x), utils::head(given, -1), list(value = given[[length(given)]])))
}

check_single <- function(...) {
  for (index in indices_in(...)) {
    if (length(index) != 1 || !(is_abstract(index) || is.character(index) || isTRUE(as.integer(index) >= 1))) {
      must_be("i", "one name or one positive position in `[[`", index)
    }
  }
}

# Stands for an index that was left out.
all_positions <- structure(list(), class = "all_positions")

is_all <- function(index) inherits(index, "all_positions")

indices_in <- function(i, j, ...) {
  count <- nargs()
  if (count <= 1) {
    return(list(if (missing(i)) all_positions else i)[count])
  }
  first <- list(if (missing(i)) all_positions else i, if (missing(j)) all_positions else j)
  if (count == 2) first else c(first, indices_in(...))
}

with_attributes <- function(result, x) {
  result <- `attributes<-`(result, attributes(x))
  if (length(oldClass(x)) > 1) with_class(result, oldClass(x)) else result
}

# A plain index. An array of positions stays one in a compiled function, where it has no values.
read_index <- function(index) {
  if (is_abstract(index) && is.numeric(index)) {
    return(index)
  }
  index <- if (is.factor(index)) as.integer(index) else plain(index, TRUE)
  if (!typeof(index) %in% c("NULL", "logical", "integer", "double", "character")) {
    must_be("i", "positions, names or logical values", index)
  }
  index
}

# What `index` picks along an axis, with NA for what is missing or beyond the end.
positions_along <- function(index, extent, labels) {
  if (is_abstract(index)) {
    return(flattened(index))
  }
  if (is.character(index)) {
    return(match(index, labels, incomparables = c(NA, "")))
  }
  if (is.numeric(index) && any(index <= -1, na.rm = TRUE) && !isTRUE(all(index < 1))) {
    refuse("argument", "negative subscripts cannot be mixed with positive or missing ones.")
  }
  seq_len(extent)[as.vector(index)]
}

is_matrix_index <- function(x, index) {
  is.matrix(index) && !is.logical(index) && ncol(index) == length(dim(x))
}

element_positions <- function(x, index) {
  index <- read_index(index)
  if (!is_matrix_index(x, index)) {
    return(positions_along(index, length(x), names(x)))
  }
  # A row of the index has a position along each axis. A zero leaves the row out.
  steps <- cumprod(c(1, dim(x)))
  if (!is_abstract(index) && is.numeric(index)) {
    if (any(index <= -1, na.rm = TRUE)) refuse("argument", "negative values are not allowed in a matrix subscript.")
    index <- index[rowSums(index < 1, na.rm = TRUE) == 0, , drop = FALSE]
  }
  offset <- function(axis) {
    positions <- checked_positions(x, axis, index[, axis])
    if (is_abstract(positions)) positions <- array_where(positions >= 1 & positions <= dim(x)[axis], positions, NA)
    (positions - 1L) * if (is_abstract(positions)) as.integer(steps[axis]) else steps[axis]
  }
  Reduce(`+`, lapply(seq_along(dim(x)), offset)) + 1L
}

# As positions_along(), for an axis of an array, where nothing may be beyond the end.
checked_positions <- function(x, axis, index) {
  extent <- dim(x)[axis]
  positions <- positions_along(index, extent, dimnames(x)[[axis]])
  is_beyond <- !is_abstract(index) && switch(typeof(index),
    character = anyNA(positions),
    logical = length(index) > extent,
    any(index >= extent + 1 & is.finite(index))
  )
  if (is_beyond) {
    refuse("argument", "subscript out of bounds: axis %d has the extent %d, or lacks that name.", axis, extent)
  }
  positions
}

block_positions <- function(x, indices) {
  if (length(indices) != length(dim(x))) {
    refuse("argument", "incorrect number of dimensions: %d subscripts for %d axes.", length(indices), length(dim(x)))
  }
  along <- function(index, axis) if (is_all(index)) index else checked_positions(x, axis, read_index(index))
  Map(along, indices, seq_along(indices))
}

labels_at <- function(x, positions) {
  at <- function(labels, positions) if (is_all(positions)) labels else if (!is_abstract(positions)) labels[positions]
  if (!is.null(dimnames(x))) Map(at, dimnames(x), positions)
}

take_labelled_block <- function(x, indices) {
  positions <- block_positions(x, indices)
  `dimnames<-`(take_block(x, dim(x), positions), labels_at(x, positions))
}

# Each combination of `positions` in `x`, which is taken in the shape `dims`. A missing position gives NA.
take_block <- function(x, dims, positions) {
  result <- checked(rs_array_take(x, dims, positions))
  if (!is.null(result)) {
    return(result)
  }
  # Missing positions go to an NA after the end.
  axis <- Position(function(along) !is_abstract(along) && anyNA(along), positions)
  gap <- replace(dims, axis, 1L)
  padded <- checked(rs_array_concat(list(x, rep(NA, prod(gap))), list(dims, gap), axis))
  dims[axis] <- dims[axis] + 1L
  positions[[axis]][is.na(positions[[axis]])] <- dims[axis]
  take_block(padded, dims, positions)
}

# A vector grows to take an index beyond its end, with NA in between.
grow_to_index <- function(x, index) {
  if (is_all(index) || is_abstract(index) || is_matrix_index(x, index)) {
    return(x)
  }
  index <- read_index(index)
  new_names <- if (is.character(index)) setdiff(index, names(x))
  count <- switch(typeof(index),
    character = length(new_names),
    logical = length(index) - length(x),
    floor(max(0, index[is.finite(index)])) - length(x)
  )
  if (count <= 0) x else c(x, `names<-`(table_op("tile", NA, count), new_names))
}

# `x`, taken in the shape `dims`, with `value` at each combination of `positions`. The result has no dims.
assign_block <- function(x, dims, positions, value) {
  counts <- mapply(function(along, extent) if (is_all(along)) extent else length(along), positions, dims)
  if (prod(counts) == 0) {
    return(joined(list(x, flattened(value)[0])))
  }
  if (length(value) == 0 || prod(counts) %% length(value) != 0) {
    refuse("shape", "%.0f items to replace are not a multiple of the %.0f values.", prod(counts), length(value))
  }
  if (length(value) > 1 && length(value) < prod(counts)) {
    value <- table_op("tile", value, prod(counts), dims = length(value))
  }
  checked(rs_array_assign(x, dims, lapply(positions, assigned_positions, length(value)), value))
}

# One value passes over missing positions, and several cannot. Positions without values are checked as they are used.
assigned_positions <- function(positions, count) {
  if (is_all(positions) || is_abstract(positions)) {
    return(positions)
  }
  positions <- plain(positions)
  if (count > 1 && anyNA(positions)) {
    refuse("argument", "NAs are not allowed in subscripted assignments of several values.")
  }
  positions[!is.na(positions)]
}
