# Nested lists with arrays at their leaves.

# The leaves that are `wanted`, in order.
leaves_of <- function(tree, wanted) {
  if (is.list(tree)) c(list(), unlist(lapply(unname(unclass(tree)), leaves_of, wanted), FALSE)) else list(tree)[wanted(tree)]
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

# Calls `f` without writing the values into the call, which an error would then print.
call_with <- function(f, arguments) do.call(function(...) f(...), arguments, quote = TRUE)
