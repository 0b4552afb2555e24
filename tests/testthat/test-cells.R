# Counts of 30 genes in 60 cells of three kinds. One gene is constant, and one cell has nothing else.
cell_counts <- function() {
  withr::local_seed(1)
  counts <- matrix(stats::rpois(1800, matrix(stats::rexp(90), 30)[, rep(1:3, 20)]), 30)
  counts[, 7] <- 0
  counts[2, ] <- 3
  `dimnames<-`(counts, list(paste0("gene", 1:30), paste0("cell", 1:60)))
}

log_normalised <- function(counts) log1p(1e4 * t(t(counts) / base::colSums(counts)))

test_on_devices("dense and sparse counts are normalised, scaled and embedded", function(backend) {
  skip_if_not_installed("Matrix")
  device <- if (ggml_backend_is_host(backend)) "cpu" else "vulkan"
  tolerance <- c(cpu = 1e-9, vulkan = 1e-4)[[device]]
  counts <- cell_counts()
  scores <- base::pmin(t(scale(t(counts / 10))), 2)
  scores[2, ] <- 0
  pca <- stats::prcomp(t(counts), rank. = 3)
  for (x in list(counts, Matrix::Matrix(counts, sparse = TRUE))) {
    normalised <- RunGGML(x, "normalize", device = device)
    expect_identical(class(normalised$embedding), class(x))
    expect_identical(normalised$metadata$backend, device)
    expect_equal(as.matrix(normalised$embedding), log_normalised(counts), tolerance = tolerance)
    scaled <- RunGGML(x / 10, "scale", max_value = 2, device = device)
    expect_equal(c(scaled$embedding), c(scores), tolerance = tolerance)
    if (is_sampled(backend)) next
    embedded <- RunGGML(x, n_components = 3, device = device)
    expect_identical(dimnames(embedded$embedding), list(colnames(counts), paste0("PC_", 1:3)))
    expect_equal(embedded$metadata$stdev, pca$sdev[1:3], tolerance = tolerance)
    expect_equal(embedded$embedding %*% t(embedded$metadata$loadings), pca$x %*% t(pca$rotation), tolerance = tolerance)
  }
})

test_that("a cell without counts stays zero, and has no largest gene", {
  skip_if_not_installed("Matrix")
  counts <- cbind(a = c(x = 1, y = 4, z = 4), b = 0, c = c(2, 0, 0))
  for (x in list(counts, Matrix::Matrix(counts, sparse = TRUE))) {
    expect_identical(unname(RunGGML(x, "normalize")$embedding[, 2]), numeric(3))
    expect_equal(RunGGML(x, "largest_gene")$embedding, data.frame(
      largest_gene = c("y", NA, "x"), percent.Largest.Gene = c(400 / 9, 0, 100), row.names = colnames(counts)
    ))
  }
})

test_that("the graphs have the nearest cells and their Jaccard indices", {
  skip_if_not_installed("Matrix")
  x <- matrix(sin((1:120)^2), 3)
  nn <- unname(t(apply(as.matrix(dist(t(x))), 1, rank) <= 6)) + 0
  shared <- nn %*% t(nn)
  jaccard <- shared / (12 - shared)
  graphs <- RunGGML(x, "neighbors", n_neighbors = 5, prune_snn = 0.2, device = "cpu")$metadata
  expect_identical(unname(as.matrix(graphs$nn)), nn)
  expect_equal(unname(as.matrix(graphs$snn)), jaccard * (jaccard >= 0.2))
})

test_on_devices("UMAP unrolls a curve and parts clusters", function(backend) {
  device <- if (ggml_backend_is_host(backend)) "cpu" else "vulkan"
  turns <- seq(0, 6, length.out = 100)
  helix <- rbind(cos(turns), sin(turns), cos(2 * turns), turns)
  x <- cbind(helix, helix + 30)
  withr::local_seed(1)
  seed <- .Random.seed
  result <- RunGGML(x, "umap", n_neighbors = 8, device = device)
  expect_identical(.Random.seed, seed)
  expect_equal(c(result$metadata$a, result$metadata$b), c(1.577, 0.895), tolerance = 1e-3)
  nearest <- plain(array_knn(result$embedding, k = 5)$indices)
  expect_gt(mean(abs(nearest - 1:200) <= 4), 0.95)
  expect_identical(nearest > 100, row(nearest) > 100)
  expect_identical(RunGGML(x, "umap", n_neighbors = 8, device = device)$embedding, result$embedding)
})

test_that("UMAP takes equal cells, and as few as three", {
  for (x in list(matrix(1, 2, 20), diag(3), rbind(c(1, 1, 2, 5)))) {
    expect_true(all(is.finite(RunGGML(x, "umap", n_epochs = 5, device = "cpu")$embedding)))
  }
})

test_that("a bad task is refused", {
  counts <- cell_counts()
  expect_error(ggml_run(ggml_task("cluster", counts)), "Unsupported op", class = "ggml_error_argument")
  expect_error(ggml_run(ggml_task("embed", counts)), "requires parameter", class = "ggml_error_argument")
  expect_error(RunGGML(replace(counts, 3, NA)), "missing", class = "ggml_error_argument")
  expect_error(RunGGML(-counts, "normalize"), "counts", class = "ggml_error_argument")
  expect_error(RunGGML(counts, genes = c("gene1", "CD4")), "CD4", class = "ggml_error_argument")
  expect_warning(RunGGML(counts, "scale", maximum = 3, chunk_size = 5), "`maximum`")
  expect_null(ggml_ops_registry("cluster"))
  expect_output(print(ggml_task("scale", counts)), "30 features x 60 cells")
  output <- in_child(RunGGML(diag(3), device = "vulkan"), c(GGML_VK_VISIBLE_DEVICES = "99"))
  expect_match(output, "falling back", all = FALSE)
})

test_that("a Seurat object gets layers, reductions, graphs and columns", {
  skip_if_not_installed("SeuratObject")
  counts <- cell_counts()
  object <- SeuratObject::CreateSeuratObject(Matrix::Matrix(counts, sparse = TRUE))
  object <- RunGGML(RunGGML(object, "normalize", device = "cpu"), "largest_gene")
  expect_equal(ggml_extract(object), log_normalised(counts))
  expect_s4_class(ggml_extract(object, keep_sparse = TRUE), "dgCMatrix")
  expect_identical(unname(object$largest_gene), rownames(counts)[apply(counts, 2, which.max)])

  object <- RunGGML(object, "scale", genes = 3:20, device = "cpu")
  object <- RunGGML(object, layer = "scale.data", n_components = 4, device = "cpu")
  pca <- stats::prcomp(t(log_normalised(counts)[3:20, ]), scale. = TRUE, rank. = 4)
  expect_equal(abs(c(SeuratObject::Embeddings(object, "ggml"))), abs(c(pca$x)))
  expect_equal(SeuratObject::Stdev(object, "ggml"), pca$sdev[1:4])
  expect_identical(dimnames(SeuratObject::Loadings(object, "ggml")), list(rownames(counts)[3:20], paste0("GGML_", 1:4)))

  object <- RunGGML(object, "umap", reduction = "ggml", dims = 1:3, reduction_name = "umap", n_epochs = 5)
  expect_identical(colnames(SeuratObject::Embeddings(object, "umap")), c("umap_1", "umap_2"))
  object <- RunGGML(object, "neighbors", reduction = "ggml", n_neighbors = 5, device = "cpu")
  expect_identical(sum(object[["RNA_nn"]]), 360)
  expect_s4_class(object[["RNA_snn"]], "Graph")
  expect_identical(SeuratObject::Misc(object, "scale.data_ggml")$backend, "cpu")
  expect_named(attr(object, "ggml_timings"), "total")
  expect_error(RunGGML(object, "umap", reduction = "pca"), "ggml, umap", class = "ggml_error_argument")
  expect_error(RunGGML(object, "normalize", cells = 1:9), "Subset", class = "ggml_error_shape")
})

test_that("a SingleCellExperiment gets them too, with NA for what was left out", {
  skip_if_not_installed("SingleCellExperiment")
  counts <- cell_counts()
  object <- SingleCellExperiment::SingleCellExperiment(list(counts = Matrix::Matrix(counts, sparse = TRUE)))
  expect_error(RunGGML(object), "logcounts", class = "ggml_error_argument")
  object <- RunGGML(RunGGML(object, "normalize", device = "cpu"), "largest_gene", cells = c(9, 7))
  expect_equal(as.matrix(SingleCellExperiment::logcounts(object)), log_normalised(counts))
  expect_identical(object$percent.Largest.Gene[6:9], c(NA, 100, NA, 100 * max(counts[, 9]) / sum(counts[, 9])))

  object <- RunGGML(object, "scale", genes = c("gene9", "gene4"), device = "cpu")
  scores <- SummarizedExperiment::assay(object, "scaledata")
  expect_equal(unname(scores[9, ]), c(scale(log_normalised(counts)[9, ])))
  expect_identical(which(!is.na(scores[, 1])), c(gene4 = 4L, gene9 = 9L))

  object <- RunGGML(RunGGML(object, n_components = 2, device = "cpu"), "neighbors", reduction = "ggml")
  pca <- stats::prcomp(t(log_normalised(counts)), rank. = 2)
  expect_equal(abs(c(SingleCellExperiment::reducedDim(object, "ggml"))), abs(c(pca$x)))
  expect_named(S4Vectors::metadata(object), paste0(
    c("ggml", "logcounts", "scaledata", "ggml", "ggml"), c("_ggml", "_ggml", "_ggml", "_nn", "_snn")
  ), ignore.order = TRUE)
  colnames(object) <- NULL
  expect_error(RunGGML(object, cells = 1:9), "names", class = "ggml_error_shape")
})
