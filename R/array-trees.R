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
