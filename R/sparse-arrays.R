# Sparse arrays: a pattern, and an array of its entries.

#' Sparse arrays
#'
#' [ggml_array()] takes any sparse matrix of the package Matrix, and gives an object of the class `ggml_sparse`. Its
#' entries are on the device, and it takes memory in proportion to them and to its sides. Within [with_arrays()]
#' and traced code, a sparse matrix of Matrix also stays sparse in a product with an array. For any other operation with
#' an array, pass it through `ggml_array()` first.
#'
#' | Result | Functions |
#' |---|---|
#' | Sparse | Those of [Ops] and [Math] that keep zeros, as `x * 2` and `log1p(x)` do |
#' | Sparse | `t()`, `x[i, j]`, `cbind()`, `rbind()`, `sweep()` |
#' | Sparse | Sums and element-wise products of two sparse arrays, [array_cast()], [array_to()] |
#' | Dense | Products with dense values, `rowSums()` and its like, `sum()`, `mean()`, `range()`, [array_svd()] |
#' | Either | A product of two sparse arrays, which is sparse unless it has more terms than an operand has elements |
#'
#' All have gradients, by the entries too. Other operators and functions of those groups, and `as.matrix()`, make the
#' array dense. That is an error if it has 2^31 elements or more, or does not fit in memory. `summary()` gives the rows,
#' the columns and the values of the entries. A sparse array survives [saveRDS()].
#'
#' As in Matrix, a product skips the zeros that are not stored, so an infinite factor does not turn them into NaN.
#' @name array_sparse
#' @aliases ggml_sparse-class rowSums,ggml_sparse-method colSums,ggml_sparse-method rowMeans,ggml_sparse-method
#' @aliases colMeans,ggml_sparse-method sweep,ggml_sparse,ANY,ANY-method sweep,ggml_sparse,ANY,ggml_array-method
#' @aliases %*%,ggml_sparse,ANY-method %*%,ANY,ggml_sparse-method
#' @aliases %*%,ggml_sparse,ggml_sparse-method %*%,ggml_sparse,ggml_array-method
#' @aliases %*%,ggml_array,ggml_sparse-method crossprod,ggml_sparse,ANY-method
#' @aliases crossprod,ANY,ggml_sparse-method crossprod,ggml_sparse,ggml_sparse-method
#' @aliases crossprod,ggml_sparse,ggml_array-method crossprod,ggml_array,ggml_sparse-method
#' @aliases tcrossprod,ggml_sparse,ANY-method tcrossprod,ANY,ggml_sparse-method
#' @aliases tcrossprod,ggml_sparse,ggml_sparse-method tcrossprod,ggml_sparse,ggml_array-method
#' @aliases tcrossprod,ggml_array,ggml_sparse-method
#' @examplesIf requireNamespace("Matrix", quietly = TRUE)
#' x <- ggml_array(Matrix::sparseMatrix(c(1, 3, 3), c(1, 1, 2), x = c(2, 5, 1)), device = "cpu")
#' log1p(x)
#' x %*% c(1, 10)
NULL

is_sparse_array <- function(x) is.list(x) && inherits(x, "ggml_sparse")

# One of the package Matrix.
is_matrix_object <- function(x) typeof(x) == "S4" && methods::is(x, "Matrix")

is_sparse <- function(x) is_sparse_array(x) || (is_matrix_object(x) && methods::is(x, "sparseMatrix"))

is_dense_matrix_object <- function(x) is_matrix_object(x) && !is_sparse(x)

sparse_array <- function(entries, pattern, labels = NULL) {
  structure(list(entries), pattern = pattern, labels = if (!is.null(unlist(labels))) labels, class = "ggml_sparse")
}

entries_of <- function(x) .subset2(x, 1)

pattern_of <- function(x) attr(x, "pattern")

with_entries <- function(x, entries) sparse_array(entries, pattern_of(x), dimnames(x))

# A sparse matrix of Matrix as a dgCMatrix.
as_compressed_columns <- function(x) {
  for (kind in c("CsparseMatrix", "generalMatrix", "dMatrix")) x <- methods::as(x, kind)
  check_in_base(methods::validObject(x))
  x
}

# The entries of a matrix of Matrix stay plain values.
as_sparse <- function(x) {
  if (is_sparse_array(x)) {
    return(x)
  }
  x <- as_compressed_columns(x)
  sparse_array(as_array(x@x), new_pattern(x@Dim, x@i + 1L, rep.int(seq_len(ncol(x)), diff(x@p))), x@Dimnames)
}

# From entries in any order. Those at one place are added.
from_triplets <- function(entries, rows, columns, dims, labels) {
  order <- order(columns, rows, method = "radix")
  rows <- rows[order]
  columns <- columns[order]
  is_first <- c(TRUE, diff(rows) != 0 | diff(columns) != 0)[seq_along(rows)]
  entries <- entries[order]
  if (!all(is_first)) entries <- table_op("rowsum", entries, cumsum(is_first), sum(is_first))
  sparse_array(entries, new_pattern(dims, rows[is_first], columns[is_first]), labels)
}

# cbind() along axis 2, or rbind() along axis 1. Every element of a dense part becomes an entry.
bound_sparse <- function(axis, parts, labels) {
  names(parts) <- labels
  parts <- Filter(Negate(is.null), parts)
  extent <- dim(Find(is_sparse_array, parts))[3 - axis]
  dims <- lapply(parts, function(part) if (length(dim(part)) == 2) dim(part) else replace(c(extent, extent), axis, 1L))
  fits <- function(part, dims) dims[3 - axis] == extent && length(part) %in% c(1, prod(dims))
  if (!all(mapply(fits, parts, dims))) {
    refuse("shape", "the numbers of %s must match. Only single values recycle.", c("rows", "columns")[3 - axis])
  }
  counts <- vapply(dims, `[`, 1, axis, USE.NAMES = FALSE)
  pieces <- Map(unname(parts), dims, cumsum(counts) - counts, f = function(part, dims, offset) {
    triplets <- if (is_sparse_array(part)) {
      list(pattern_of(part)$rows, pattern_of(part)$columns, entries_of(part))
    } else {
      list(c(.row(dims)), c(.col(dims)), recycled_to(part, prod(dims)))
    }
    replace(triplets, axis, list(triplets[[axis]] + offset))
  })
  all_of <- function(position) lapply(pieces, `[[`, position)
  dims <- replace(c(extent, extent), axis, sum(counts))
  labels <- bind_dimnames(axis, parts, counts, extent)
  from_triplets(joined(all_of(3)), unlist(all_of(1)), unlist(all_of(2)), dims, labels)
}

densified <- function(x) {
  if (!is_sparse(x)) {
    return(x)
  }
  x <- as_sparse(x)
  if (length(x) >= 2^31) {
    refuse("memory", "this would make a sparse array of %d x %d dense, which is too large.", nrow(x), ncol(x))
  }
  dense <- array_cast(flattened(zeros_beside(entries_of(x), length(x), 1)), typeof(entries_of(x)))
  dense[dense_positions(pattern_of(x))] <- entries_of(x)
  shaped(dense, dim(x), dimnames(x))
}

#' @export
dim.ggml_sparse <- function(x) pattern_of(x)$dims

#' @export
length.ggml_sparse <- function(x) prod(dim(x))

#' @export
dimnames.ggml_sparse <- function(x) attr(x, "labels")

#' @export
`dimnames<-.ggml_sparse` <- function(x, value) {
  fits <- is.list(value) && length(value) == 2 && all(lengths(value) == 0 | lengths(value) == dim(x))
  if (!is.null(value) && !fits) must_be("value", "NULL, or a list of names for the rows and for the columns", value)
  labels <- lapply(value, function(labels) if (length(labels) > 0) as.character(labels))
  sparse_array(entries_of(x), pattern_of(x), labels)
}

#' @export
t.ggml_sparse <- function(x) {
  pattern <- pattern_of(x)
  sparse_array(transposed_entries(pattern, entries_of(x)), transposed_pattern(pattern), rev(dimnames(x)))
}

#' @export
`[.ggml_sparse` <- function(x, i, j, drop = TRUE) {
  if (nargs() + missing(drop) < 4) {
    return(if (missing(i)) x else densified(x)[densified(i)])
  }
  chosen <- function(axis, index) {
    all <- `names<-`(seq_len(dim(x)[axis]), dimnames(x)[[axis]])
    positions <- if (missing(index)) all else all[plain(index, TRUE)]
    if (anyNA(positions)) refuse("argument", "subscript out of bounds.")
    positions
  }
  rows <- chosen(1, i)
  columns <- chosen(2, j)
  pattern <- pattern_of(x)
  by_column <- matching_pairs(columns, pattern$columns, ncol(x))
  by_row <- matching_pairs(pattern$rows[by_column$keys], rows, nrow(x))
  part <- from_triplets(
    entries_of(x)[by_column$keys[by_row$wanted]], by_row$keys, by_column$wanted[by_row$wanted],
    c(length(rows), length(columns)), list(names(rows), names(columns))
  )
  if (as_flag(drop, "drop") && any(dim(part) == 1)) densified(part)[, , drop = TRUE] else part
}

#' @export
`[[.ggml_sparse` <- function(x, ...) x[...][[1]]

#' @export
`[<-.ggml_sparse` <- function(x, ..., value) {
  if (missing(value)) {
    return(with_last_as_value(`[<-`, x, ...))
  }
  if (has_array(..., .test = is_sparse_array)) {
    return(`[<-`(densified(x), densified(..1), value = densified(value)))
  }
  `[<-`(densified(x), ..., value = densified(value))
}

#' @export
`[[<-.ggml_sparse` <- `[<-.ggml_sparse`

#' @export
as.list.ggml_sparse <- function(x, ...) as.list(as_elements(as.vector(x)))

# As for other arrays, traced code keeps an array.

#' @export
as.matrix.ggml_sparse <- function(x, ...) if (scope$is_open) densified(x) else plain(densified(x))

#' @export
as.array.ggml_sparse <- as.matrix.ggml_sparse

#' @export
as.vector.ggml_sparse <- function(x, mode = "any") lifted(as.vector)(as.matrix(x), mode)

#' @export
as.double.ggml_sparse <- function(x, ...) lifted(as.double)(as.matrix(x))

#' @export
as.integer.ggml_sparse <- function(x, ...) lifted(as.integer)(as.matrix(x))

#' @export
as.logical.ggml_sparse <- function(x, ...) lifted(as.logical)(as.matrix(x))

#' @export
as.data.frame.ggml_sparse <- function(x, ...) lifted(as.data.frame)(as.matrix(x), ...)

#' @export
summary.ggml_sparse <- function(object, ...) {
  data.frame(i = pattern_of(object)$rows, j = pattern_of(object)$columns, x = plain(entries_of(object)))
}

#' @export
print.ggml_sparse <- function(x, ...) {
  entries <- entries_of(x)
  writeLines(sprintf(
    "<ggml_sparse> %s [%d x %d] with %.0f entries on %s",
    array_type(x), nrow(x), ncol(x), length(entries), array_device(x)
  ))
  if (!is_abstract(entries)) {
    corner <- if (length(x) <= printed_elements) dim(x) else base::pmin(dim(x), c(10, 6))
    print(plain(densified(x[seq_len(corner[1]), seq_len(corner[2]), drop = FALSE]), TRUE), ...)
    if (length(x) > printed_elements) writeLines(sprintf("(the first %d x %d)", corner[1], corner[2]))
  }
  invisible(x)
}
