# Products and distances of arrays.

# The rows and columns of both operands. As in base R, a vector is a row or a column, whichever conforms.
product_dims <- function(x, y, turned) {
  choices <- function(operand, first) if (is.matrix(operand)) list(dim(operand)) else list(first, rev(first))
  lefts <- choices(x, if (any(turned)) c(length(x), 1) else c(1, length(x)))
  rights <- choices(y, c(length(y), 1))
  for (left in lefts) {
    for (right in rights) {
      if (left[2 - turned[1]] == right[1 + turned[2]]) {
        return(c(left, right))
      }
    }
  }
  shown <- vapply(list(x, y), function(operand) paste(dims_of(operand), collapse = " \u00d7 "), "")
  refuse("shape", "non-conformable arguments: %s and %s.", shown[1], shown[2])
}

product_attributes <- function(x, y, dims, turned) {
  along <- function(operand, axis) {
    if (is.matrix(operand) && !is.null(dimnames(operand))) dimnames(operand)[axis] else list(NULL)
  }
  labels <- c(along(x, 1 + turned[1]), along(y, 2 - turned[2]))
  list(dim = dims[c(1 + turned[1], 4 - turned[2])], dimnames = if (!is.null(unlist(labels))) labels)
}

product_shaped <- function(result, ...) {
  wanted <- product_attributes(...)
  shaped(result, wanted$dim, wanted$dimnames)
}

# `turned` says whether to transpose each.
array_product <- function(x, y, turned) {
  if (is.null(y) && any(turned)) y <- x
  dims <- product_dims(x, y, turned)
  product_shaped(checked(rs_array_product(x, y, dims, turned)), x, y, dims, turned)
}

#' Distances between rows
#'
#' The Euclidean distance from each row of `x` to each row of `y`. It is summed from the differences themselves, so it is
#' as accurate far from the origin as near it, and exactly 0 between equal rows. A missing value makes its distances
#' missing.
#' @param x,y [Arrays][ggml_array] or plain matrices, with one number of columns. A vector counts as one column.
#' @returns An array with a row for each of `x`, and a column for each row of `y`.
#' @examples
#' array_dist(ggml_array(USArrests[1:4, ], device = "cpu"))
#' @export
array_dist <- function(x, y = x) {
  as_rows <- function(points, name) {
    if (is.data.frame(points)) points <- numeric_matrix(points, name)
    if (!holds_numbers(list(points)) || is.null(points) || length(dim(points)) > 2) must_be(name, "a numeric matrix", points)
    if (is.matrix(points)) points else t(t(points))
  }
  x <- as_rows(x, "x")
  y <- as_rows(y, "y")
  if (ncol(x) != ncol(y)) refuse("shape", "`x` has %d columns and `y` has %d, but they must match.", ncol(x), ncol(y))
  product_shaped(array_op("distances", x, y), x, y, c(dim(x), dim(y)), c(FALSE, TRUE))
}
