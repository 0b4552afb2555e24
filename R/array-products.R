# Products and distances of arrays.

# The rows and columns of both operands. As in base R, a vector is a row or a column, whichever conforms.
product_dims <- function(x, y, transposed) {
  left <- if (is.list(x)) dim(x) else attr(x, "dim", TRUE)
  right <- if (is.list(y)) dim(y) else attr(y, "dim", TRUE)
  # The product sums over the columns of `x` and the rows of `y`, or the other axis of one that is transposed.
  left_axis <- 2 - transposed[1]
  right_axis <- 1 + transposed[2]
  lefts <- if (length(left) == 2) list(left) else vector_dims(x)[if (any(transposed)) 1:2 else 2:1]
  rights <- if (length(right) == 2) list(right) else vector_dims(y)
  for (left in lefts) {
    for (right in rights) {
      if (left[left_axis] == right[right_axis]) {
        return(c(left, right))
      }
    }
  }
  for (operand in list(x, y)) {
    suits <- is_sparse(operand) || holds_numbers(list(operand))
    if (!suits) must_be("x` and `y", "numeric matrices or vectors", operand)
  }
  shown <- vapply(list(x, y), function(operand) paste(dims_of(operand), collapse = " \u00d7 "), "")
  refuse("shape", "non-conformable arguments: %s and %s.", shown[1], shown[2])
}

# As a column, and as a row.
vector_dims <- function(x) list(c(length(x), 1), c(1, length(x)))

product_dimnames <- function(x, y, transposed) {
  along <- function(operand, axis) {
    if (length(dim(operand)) == 2 && !is.null(dimnames(operand))) dimnames(operand)[axis] else list(NULL)
  }
  labels <- c(along(x, 1 + transposed[1]), along(y, 2 - transposed[2]))
  if (!is.null(unlist(labels))) labels
}

# `transposed` says whether to transpose each.
array_product <- function(x, y, transposed) {
  if (is.null(y) && any(transposed)) y <- x
  if (!is.double(x) || !is.double(y)) {
    if (is_dense_matrix_object(x)) x <- as.matrix(x)
    if (is_dense_matrix_object(y)) y <- as.matrix(y)
    if (is_complex(x) || is_complex(y)) {
      return(complex_product(x, y, transposed))
    }
    if (is_sparse(x) || is_sparse(y)) {
      return(sparse_product(x, y, transposed))
    }
  }
  dims <- product_dims(x, y, transposed)
  result <- checked(rs_array_product(x, y, dims, transposed))
  if (is.null(attr(x, "dimnames")) && is.null(attr(y, "dimnames"))) {
    return(result)
  }
  `dimnames<-`(result, product_dimnames(x, y, transposed))
}

# A vector will do too.
check_matrix <- function(x, name) {
  if (is.null(x) || !holds_numbers(list(x)) || length(dim(x)) > 2) must_be(name, "a numeric matrix", x)
}

#' Distances between rows
#'
#' The Euclidean distance from each row of `x` to each row of `y`. It is summed from the differences themselves, so it
#' is as accurate far from the origin as near it, and exactly 0 between equal rows. A missing value makes its distances
#' missing.
#' @param x,y [Arrays][ggml_array] or plain matrices, with one number of columns. A vector counts as one column.
#' @returns An array with a row for each of `x`, and a column for each row of `y`.
#' @examples
#' array_dist(ggml_array(USArrests[1:4, ], device = "cpu"))
#' @export
array_dist <- function(x, y = x) {
  as_rows <- function(points, name) {
    if (is.data.frame(points)) points <- numeric_matrix(points, name)
    check_matrix(points, name)
    if (is.matrix(points)) points else t(t(points))
  }
  x <- as_rows(x, "x")
  y <- as_rows(y, "y")
  if (ncol(x) != ncol(y)) refuse("shape", "`x` has %d columns and `y` has %d, but they must match.", ncol(x), ncol(y))
  shaped(table_op("distances", x, y), c(nrow(x), nrow(y)), product_dimnames(x, y, c(FALSE, TRUE)))
}
