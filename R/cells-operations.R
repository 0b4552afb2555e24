# The operations of ggml_run(). Each takes a matrix of genes by cells, and "cpu" or "vulkan".

on_cell_backend <- function(x, backend) {
  if (backend == "cpu") ggml_array(x, "f64", "cpu") else ggml_array(x, "f32", "gpu")
}

# A plain matrix or a dgCMatrix, with finite values.
as_expression <- function(mat, holds_counts = FALSE) {
  mat <- if (is_sparse(mat)) as_compressed_columns(mat) else as.matrix(mat)
  if (any(dim(mat) == 0)) refuse("shape", "the matrix has %d genes and %d cells.", nrow(mat), ncol(mat))
  extremes <- range(if (is_sparse(mat)) mat@x else mat, 0)
  if (!all(is.finite(extremes))) refuse("argument", "the matrix has infinite or missing values.")
  if (holds_counts && extremes[1] < 0) refuse("argument", "the matrix must hold counts, but has %g.", extremes[1])
  mat
}

normalise_cells <- function(mat, scale_factor = 1e4, backend = "cpu") {
  mat <- as_expression(mat, holds_counts = TRUE)
  scale_factor <- as_real(scale_factor, "scale_factor", 0)
  counts <- on_cell_backend(mat, backend)
  totals <- unname(colSums(counts))
  values <- log1p(counts * t(array_where(totals > 0, scale_factor / totals, 0)))
  if (is_sparse(mat)) mat@x <- as.double(entries_of(values)) else mat[] <- as.double(values)
  ggml_result(mat, list(kind = "transform", layer = "data", scale_factor = scale_factor, backend = backend))
}

scale_genes <- function(mat, max_value = 10, backend = "cpu") {
  max_value <- as_real(max_value, "max_value")
  x <- densified(on_cell_backend(as_expression(mat), backend))
  # This makes a constant gene exactly zero, which taking off its rounded mean would not.
  x <- x - unname(x[, 1])
  x <- x - unname(rowMeans(x))
  deviations <- unname(sqrt(rowSums(x^2) / max(ncol(x) - 1, 1)))
  scores <- plain(pmin(x / array_where(deviations > 0, deviations, 1), max_value))
  ggml_result(scores, list(kind = "transform", layer = "scale.data", max_value = max_value, backend = backend))
}

embed_cells <- function(mat, n_components, center = TRUE, backend = "cpu") {
  mat <- as_expression(mat)
  center <- as_flag(center, "center")
  count <- min(as_whole(n_components, "n_components", 1), nrow(mat), max(ncol(mat) - center, 1))
  parts <- lapply(array_svd(t(on_cell_backend(mat, backend)), count, center), plain)
  # The largest loading is positive, so that devices agree on the signs.
  signs <- apply(parts$v, 2, function(loadings) sign(loadings[which.max(abs(loadings))]))
  labelled <- function(vectors, factors, labels) {
    `dimnames<-`(vectors * rep(factors, each = nrow(vectors)), list(labels, paste0("PC_", seq_len(count))))
  }
  ggml_result(labelled(parts$u, signs * parts$d, colnames(mat)), list(
    stdev = parts$d / sqrt(max(ncol(mat) - 1, 1)), loadings = labelled(parts$v, signs, rownames(mat)),
    backend = backend, centered = center
  ))
}

# An array with a row for each cell.
cells_as_points <- function(mat, backend) unname(t(densified(on_cell_backend(as_expression(mat), backend))))

neighbours_of_cells <- function(mat, n_neighbors = 20, prune_snn = 1 / 15, backend = "cpu") {
  need_package("Matrix")
  cells <- ncol(mat)
  size <- min(as_whole(n_neighbors, "n_neighbors", 1) + 1, cells)
  prune_snn <- as_real(prune_snn, "prune_snn", 0, 1)
  nearest <- as.integer(array_knn(cells_as_points(mat, backend), k = size)$indices)
  labels <- list(colnames(mat), colnames(mat))
  nn <- Matrix::sparseMatrix(rep(seq_len(cells), size), nearest, x = 1, dims = c(cells, cells), dimnames = labels)
  snn <- as_compressed_columns(Matrix::tcrossprod(nn))
  snn@x <- snn@x / (2 * size - snn@x)
  snn@x[snn@x < prune_snn] <- 0
  snn <- Matrix::drop0(snn)
  ggml_result(snn, list(
    kind = "graph", nn = nn, snn = snn, n_neighbors = as.integer(size - 1), prune_snn = prune_snn, backend = backend
  ))
}

largest_genes <- function(mat, backend = "cpu") {
  mat <- as_expression(mat, holds_counts = TRUE)
  if (is_sparse(mat)) {
    cells <- rep.int(seq_len(ncol(mat)), diff(mat@p))
    entries <- order(cells, -mat@x, method = "radix")[match(seq_len(ncol(mat)), cells)]
    genes <- mat@i[entries] + 1L
    largest <- mat@x[entries]
    totals <- Matrix::colSums(mat)
  } else {
    genes <- max.col(t(mat), "first")
    largest <- mat[cbind(genes, seq_len(ncol(mat)))]
    totals <- base::colSums(mat)
  }
  genes[totals == 0] <- NA
  columns <- data.frame(
    largest_gene = (rownames(mat) %or% as.character(seq_len(nrow(mat))))[genes],
    percent.Largest.Gene = unname(ifelse(totals == 0, 0, 100 * largest / totals))
  )
  if (!anyDuplicated(colnames(mat))) rownames(columns) <- colnames(mat)
  ggml_result(columns, list(kind = "coldata", backend = "cpu"))
}
