# The QR decomposition, in LINPACK's form, which base R's own functions take too.

# The error of least squares grows with the square of the condition number.
least_single_qr_rcond <- 1e-3

qr_versions <- function() {
  list(
    qr.qy = for_matrices(function(qr, y) by_reflectors(qr, y, function(reflect, y) reflect(y, FALSE))),
    qr.qty = for_matrices(function(qr, y) by_reflectors(qr, y, function(reflect, y) reflect(y, TRUE))),
    qr.fitted = for_matrices(function(qr, y, k = qr$rank) projected(qr, y, function(rows) rows <= k, k)),
    qr.resid = for_matrices(function(qr, y) projected(qr, y, function(rows) rows > qr$rank, qr$rank)),
    qr.coef = for_matrices(qr_coefficients)
  )
}

#' @export
qr.ggml_array <- function(x, tol = 1e-07, LAPACK = FALSE, ...) { # nolint: object_name.
  if (!isFALSE(LAPACK) || is_foreign(x) || length(x) == 0) {
    return(qr(plain(x), tol = tol, LAPACK = LAPACK, ...))
  }
  x <- matrix_operand(x, "x")
  x <- required(x, is.finite(x), "NA/NaN/Inf in the matrix of `qr()`.")
  order <- list(rank = min(dim(x)), pivot = seq_len(ncol(x)))
  factors <- qr_factors(x, tol)
  has_full_rank <- truth_of(factors$is_independent, factors)
  if (is.na(has_full_rank)) {
    factors$qr <- required(factors$qr, factors$is_independent, "`qr()` in a loop or a batch needs full rank.")
  } else if (!has_full_rank) {
    order <- qr(plain(x, TRUE), tol = tol)
    x <- x[, order$pivot, drop = FALSE]
    factors <- qr_factors(x, tol)
  }
  packed <- shaped(factors$qr, dim(x), dimnames(x))
  structure(list(qr = packed, rank = order$rank, qraux = factors$qraux, pivot = order$pivot), class = "qr")
}

# Without pivoting. A column is independent if more than `tol` of its length is left beside the earlier ones.
qr_factors <- function(x, tol) {
  solved_accurately(list(x), least_rcond = least_single_qr_rcond, keeps_doubles = TRUE, function(x) {
    factors <- linear_op("qr", x)
    r <- factors[[1]]
    side <- nrow(r)
    square <- r[, seq_len(side), drop = FALSE]
    largest <- array_constant(array_max(abs(square), 1))
    scaled <- square / t(flattened(largest))
    lengths <- sqrt(colSums(scaled^2))
    value <- c(packed_factors(r, factors[[2]]), list(is_independent = abs(diagonal_of(scaled)) >= tol * lengths))
    list(value = value, rcond = function() triangular_rcond(scaled / t(lengths), TRUE))
  })
}

# The reflectors go below the diagonal of `r`, and their own diagonal into `qraux`.
packed_factors <- function(r, reflectors) {
  rows <- nrow(reflectors)
  count <- ncol(reflectors)
  below <- linear_op("strict_triangle", reflectors, setting = FALSE)
  if (count == ncol(r)) {
    return(list(qr = below + rbind(r, zeros_beside(r, rows - count, count)), qraux = diagonal_of(reflectors)))
  }
  # For a column without a reflector, LINPACK leaves the length of its rest.
  qraux <- c(diagonal_of(reflectors), abs(r[rows, (count + 1):ncol(r)]))
  list(qr = r + cbind(below, zeros_beside(r, rows, ncol(r) - count)), qraux = qraux)
}

zeros_beside <- function(x, rows, columns) matrix_of(in_type_of(x, 0), rows, columns)

is_from_lapack <- function(qr) isTRUE(attr(qr, "useLAPACK"))

# The first `count` reflectors of a decomposition, which base R may have made.
reflectors_of <- function(qr, count) {
  columns <- seq_len(min(count, nrow(qr$qr) - 1))
  below <- linear_op("strict_triangle", as_array(qr$qr[, columns, drop = FALSE]), setting = FALSE)
  heads <- t(as_array(qr$qraux[columns]))
  (if (is_from_lapack(qr)) below * heads else below) + identity_like(below) * heads
}

# `action` is given `y` as a matrix, and a function that multiplies by Q or its transpose. It works in double unless the
# decomposition is in F32.
in_basis_of <- function(qr, y, action, count = qr$rank) {
  if (!is.qr(qr)) must_be("qr", "a QR decomposition", qr)
  y <- matrix_operand(y, "y")
  if (nrow(y) != nrow(qr$qr)) refuse("shape", "`qr` and `y` must have the same number of rows.")
  type <- common_type(list(qr$qr, y))
  operands <- in_type(list(reflectors_of(qr, count), y), if (has_own_type(qr$qr)) type else "f64")
  reflect <- function(y, transposed) linear_op("reflect", operands[[1]], y, setting = transposed)
  result <- action(reflect, operands[[2]])
  if (type == "f32") array_cast(result, "f32") else result
}

by_reflectors <- function(qr, y, action, ...) {
  y <- as_numbers(y)
  named_like(flattened(in_basis_of(qr, y, action, ...)), if (is_from_lapack(qr)) as_column_matrix(y) else y)
}

# The part of `y` along those columns of Q that `is_kept` picks.
projected <- function(qr, y, is_kept, count) {
  if (is_from_lapack(qr)) refuse("argument", "this is not supported for LAPACK's QR.")
  count <- as_whole(count, "k", 0, qr$rank)
  by_reflectors(qr, y, count = count, function(reflect, y) reflect(reflect(y, TRUE) * is_kept(seq_len(nrow(y))), FALSE))
}

qr_coefficients <- function(qr, y) {
  y <- as_numbers(y)
  solution <- in_basis_of(qr, y, function(reflect, y) {
    kept <- reflect(y, TRUE)[seq_len(qr$rank), , drop = FALSE]
    if (qr$rank == 0) kept else solved_triangular(leading_square(qr$qr, qr$rank), kept, TRUE)
  })
  places <- order(qr$pivot)
  if (qr$rank < length(places)) solution <- rbind(solution, matrix(NA_real_, length(places) - qr$rank, ncol(solution)))
  if (is.unsorted(places)) solution <- solution[places, , drop = FALSE]
  labels <- list(colnames(qr$qr)[places], colnames(y))
  if (!is.matrix(y)) {
    return(`names<-`(flattened(solution), labels[[1]]))
  }
  shaped(solution, dim(solution), if (!is.null(unlist(labels))) labels)
}
