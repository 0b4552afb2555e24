# Eigenvalues and singular values.

spectrum_versions <- function() list(eigen = for_matrices(eigen_of), svd = for_matrices(svd_of))

as_finite <- function(x) required(x, is.finite(x), "infinite or missing values in `x`.")

# A list of the values, and perhaps the vectors.
spectrum_of <- function(name, x, has_vectors) {
  solved_accurately(list(x), function(x) {
    results <- linear_op(name, x, setting = has_vectors)
    results <- if (has_vectors) results else list(results)
    values <- results[[1]] <- flattened(results[[1]])
    list(value = results, rcond = function() min(abs(values)) / max(abs(values)))
  })
}

# As isSymmetric() has it, with the rounding of the array's own type.
is_symmetric <- function(x) {
  epsilon <- if (common_type(list(x)) == "f32") 2^-23 else .Machine$double.eps
  differs <- x != t(x)
  sum(abs(x - t(x))) <= 100 * epsilon * sum(abs(x) * differs) | max(abs(x - t(x))) <= 4 * epsilon * max(abs(x))
}

eigen_of <- function(x, symmetric, only.values = FALSE, EISPACK = FALSE) { # nolint: object_name.
  x <- as_finite(as_square(x, "x"))
  has_vectors <- !as_flag(only.values, "only.values")
  if (missing(symmetric)) {
    symmetric <- truth_of(is_symmetric(x))
    if (is.na(symmetric)) x <- required(x, is_symmetric(x), "`eigen()` in a loop or a batch needs a symmetric matrix.")
    symmetric <- !isFALSE(symmetric)
    # Both triangles count, so both get a gradient.
    if (symmetric && is_traced(x)) x <- x / 2 + t(x) / 2
  }
  if (!as_flag(symmetric, "symmetric")) {
    if (is_traced(x)) refuse_trace("`eigen()` of a matrix that is not symmetric is left to base R.")
    return(eigen(plain(x), FALSE, only.values))
  }
  results <- spectrum_of("eigen", x, has_vectors)
  if (!has_vectors) {
    return(list(values = results[[1]], vectors = NULL))
  }
  structure(list(values = results[[1]], vectors = results[[2]]), class = "eigen")
}

# The first `count` of some orthonormal columns, with further ones if those are too few.
basis_of_size <- function(columns, count) {
  if (count <= ncol(columns)) {
    return(if (count == ncol(columns)) columns else columns[, seq_len(count), drop = FALSE])
  }
  units <- identity_like(zeros_beside(columns, nrow(columns), count))[, -seq_len(ncol(columns)), drop = FALSE]
  cbind(columns, linear_op("reflect", linear_op("qr", columns)[[2]], units, setting = FALSE))
}

svd_of <- function(x, nu = min(dim(x)), nv = min(dim(x)), LINPACK = FALSE) { # nolint: object_name.
  x <- matrix_operand(x, "x")
  if (length(x) == 0) refuse("shape", "a dimension is zero.")
  counts <- c(u = min(as_whole(nu, "nu"), nrow(x)), v = min(as_whole(nv, "nv"), ncol(x)))
  results <- spectrum_of("svd", as_finite(as_tall(x)), any(counts > 0))
  vectors <- `names<-`(results[2:3], if (nrow(x) < ncol(x)) c("v", "u") else c("u", "v"))
  wanted <- names(counts)[counts > 0]
  c(list(d = results[[1]]), Map(basis_of_size, vectors[wanted], counts[wanted]))
}

spectral_norm <- function(x) {
  largest <- linear_op("svd", as_tall(array_where(is.finite(x), x, 0)), setting = FALSE)[1]
  array_where(any(is.na(x)), NA, required(largest, !is.infinite(x), "infinite values in `x`."))
}

as_tall <- function(x) if (nrow(x) < ncol(x)) t(x) else x
