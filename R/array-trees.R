# Nested lists with arrays at their leaves.

# The leaves that are `wanted`, in order.
leaves_of <- function(tree, wanted) {
  if (!is.list(tree)) {
    return(list(tree)[wanted(tree)])
  }
  c(list(), unlist(lapply(unname(unclass(tree)), leaves_of, wanted), FALSE))
}

# The same tree, with `change` of each leaf that is `wanted`.
map_leaves <- function(tree, wanted, change) {
  if (!is.list(tree)) {
    return(if (wanted(tree)) change(tree) else tree)
  }
  `attributes<-`(lapply(unclass(tree), map_leaves, wanted, change), attributes(tree))
}

# The same tree, with `leaves` in place of those that are `wanted`.
with_leaves <- function(tree, wanted, leaves) {
  taken <- 0
  map_leaves(tree, wanted, function(leaf) leaves[[taken <<- taken + 1]]) # nolint: assignment.
}

is_given <- function(leaf) !is.null(leaf)

# As leaves_of() and with_leaves() for `is_given`, without a call in R for each leaf.
given_leaves <- function(tree) checked(rs_tree_leaves(tree))

with_given_leaves <- function(tree, leaves) checked(rs_tree_with_leaves(tree, leaves))[[1]]

is_numbers <- function(leaf) is.numeric(leaf) || is.logical(leaf)

holds_array <- function(tree) if (is.list(tree)) checked(rs_array_is_within(tree)) else is_array(tree)

holds_watched <- function(tree) holds_array(tree) && any(vapply(leaves_of(tree, is_array), is_watched, NA))

# Identical for two trees with the same lists, the same names in those, and leaves of the same extents.
outline <- function(tree) {
  if (is.list(tree)) {
    return(lapply(unclass(tree), outline))
  }
  if (!is.null(tree)) as.numeric(dims_of(tree)[dims_of(tree) != 1])
}

# Whether one can stand in the place of the other. An array may lose or gain names, but none may move.
are_alike <- function(a, b) {
  labels <- function(x) dimnames(x) %or% list(names(x))
  has_moved <- function(old, new) length(old) == length(new) && isTRUE(any(old != new & old %in% new & nzchar(old)))
  any_moved <- function(x, y) any(unlist(Map(has_moved, labels(x), rep_len(labels(y), length(labels(x))))))
  identical(outline(a), outline(b)) && !any(unlist(Map(any_moved, leaves_of(a, is_given), leaves_of(b, is_given))))
}

# All the elements of some leaves as one vector, and such a vector cut into their shapes again.
leaves_joined <- function(leaves) if (length(leaves) == 1) flattened(leaves[[1]]) else joined(leaves)

cut_like <- function(elements, leaves) {
  ends <- cumsum(lengths(leaves))
  Map(function(leaf, end) named_like(elements[end - length(leaf) + seq_along(leaf)], leaf), leaves, ends)
}

# Sparse and complex arrays are lists of arrays, so they are trees too.
has_parts <- function(x) is.list(x) && inherits(x, c("ggml_sparse", "ggml_complex"))

is_any_array <- function(x) inherits(x, c("ggml_array", "ggml_sparse", "ggml_complex"))

# For a function that knows nothing of parts.
as_one_array <- function(x) {
  if (is_complex_array(x)) {
    refuse("argument", "this function takes no complex array. Give it `Re()` and `Im()`, or see `?array_complex`.")
  }
  if (is_sparse_array(x)) densified(x) else x
}
