# nolint start: object_name.

#' Single-cell objects
#'
#' `RunGGML()` takes a matrix out of a Seurat object or a SingleCellExperiment with `ggml_extract()`, runs a
#' [task][ggml_task] on it, and stores the result with `ggml_inject()`.
#'
#' | Result of | In a Seurat object | In a SingleCellExperiment |
#' |---|---|---|
#' | `"embed"`, `"umap"` | The reduction `reduction_name` | The `reducedDim()` of that name |
#' | `"normalize"`, `"scale"` | The layer `data` or `scale.data` | The assay `logcounts` or `scaledata` |
#' | `"neighbors"` | The graphs `<assay>_nn` and `<assay>_snn` | `metadata()`, as `<reduction_name>_nn` and `_snn` |
#' | `"largest_gene"` | Columns of `meta.data` | Columns of `colData()` |
#'
#' The backend, the timings and the settings go to `Misc()` or `metadata()`, as `<reduction_name>_ggml`, or under the
#' name of the layer. A SingleCellExperiment gets `NA` for the genes and cells that were left out. Sparse counts would
#' become dense by that, so subset the object itself before you normalise a part of them.
#' @param object,x A Seurat object, a SingleCellExperiment, or a dense or sparse matrix of genes by cells.
#' @param op,device,n_components As for [ggml_task()]. `"umap"` gives two components unless `n_components` is given.
#' @param assay An assay of a Seurat object, or `NULL` for its default.
#' @param layer A layer of that, or an assay of a SingleCellExperiment. By default `"normalize"` and `"largest_gene"`
#'   take the counts, and the others the normalised data.
#' @param reduction_name The name of the result.
#' @param genes,cells The names or positions of those to use, or `NULL` for all.
#' @param reduction,dims The name of a reduction to use in place of a layer, and which of its columns.
#' @param result A result of [ggml_run()].
#' @param key What the columns of a reduction are called, before their numbers.
#' @param ... For `RunGGML()`, parameters of the operation. For `ggml_extract()`, `keep_sparse = TRUE` leaves a sparse
#'   matrix so.
#' @returns `ggml_extract()` returns a matrix. The others return the changed object, but `RunGGML()` of a matrix returns
#'   the result itself.
#' @examples
#' counts <- matrix(rpois(600, 2), 20, dimnames = list(paste0("gene", 1:20), paste0("cell", 1:30)))
#' data <- RunGGML(counts, "normalize", device = "cpu")$embedding
#' head(RunGGML(data, n_components = 3, device = "cpu")$embedding)
#' @export
RunGGML <- function(object, op = "embed", assay = NULL, layer = NULL, n_components = 50L, reduction_name = "ggml",
                    device = "auto", genes = NULL, cells = NULL, reduction = NULL, dims = NULL, ...) {
  UseMethod("RunGGML")
}

#' @export
RunGGML.default <- function(object, op = "embed", assay = NULL, layer = NULL, n_components = 50L,
                            reduction_name = "ggml", device = "auto", genes = NULL, cells = NULL, ...) {
  params <- if (identical(op, "embed") || !missing(n_components)) list(n_components = n_components) else list()
  ggml_run(ggml_task(op, ggml_extract(object, genes = genes, cells = cells, keep_sparse = TRUE), params, device), ...)
}

#' @export
RunGGML.Seurat <- function(object, op = "embed", assay = NULL, layer = NULL, n_components = 50L,
                           reduction_name = "ggml", device = "auto", genes = NULL, cells = NULL, reduction = NULL,
                           dims = NULL, ...) {
  supported_operation(op)
  if (!is_string(reduction_name)) must_be("reduction_name", "one string", reduction_name)
  if (is.null(layer) && op %in% c("normalize", "largest_gene")) layer <- "counts"
  mat <- if (is.null(reduction)) {
    ggml_extract(object, assay, layer %or% "data", genes, cells, keep_sparse = TRUE)
  } else {
    embedding <- stored_reduction(object, reduction)
    subset_of_cells(t(embedding), dims, cells, TRUE, "dims")
  }
  params <- if (op == "embed" || !missing(n_components)) list(n_components = n_components) else list()
  result <- ggml_run(ggml_task(op, mat, params, device), ...)
  key <- if (reduction_name == "ggml") "GGML_" else paste0(reduction_name, "_")
  ggml_inject(object, result, reduction_name, key, assay)
}

#' @export
RunGGML.SingleCellExperiment <- RunGGML.Seurat

# Taking out -----------------------------------------------------------------------------------------------------------

#' @rdname RunGGML
#' @export
ggml_extract <- function(x, assay = NULL, layer = "data", genes = NULL, cells = NULL, ...) UseMethod("ggml_extract")

#' @export
ggml_extract.default <- function(x, assay = NULL, layer = "data", genes = NULL, cells = NULL, keep_sparse = FALSE,
                                 ...) {
  if (!is_matrix_object(x) && !(is.matrix(x) && is_numbers(x))) {
    must_be("x", "a Seurat object, a SingleCellExperiment or a numeric matrix", x)
  }
  subset_of_cells(x, genes, cells, keep_sparse)
}

#' @export
ggml_extract.Seurat <- function(x, assay = NULL, layer = "data", genes = NULL, cells = NULL, keep_sparse = FALSE, ...) {
  assay <- seurat_assay(x, assay)
  subset_of_cells(seurat_layer(x, assay, layer), genes, cells, keep_sparse)
}

#' @export
ggml_extract.SingleCellExperiment <- function(x, assay = NULL, layer = "logcounts", genes = NULL, cells = NULL,
                                              keep_sparse = FALSE, ...) {
  name <- assay %or% layer
  known <- SummarizedExperiment::assayNames(x)
  if (is_string(name) && name %in% setdiff(names(experiment_assays), known)) name <- experiment_assays[[name]]
  check_stored(name, "assay", known)
  subset_of_cells(SummarizedExperiment::assay(x, name), genes, cells, keep_sparse)
}

# nolint end

# The assays of a SingleCellExperiment that stand for Seurat's layers.
experiment_assays <- c(data = "logcounts", scale.data = "scaledata")

check_stored <- function(name, what, known) {
  if (!is_string(name)) must_be(what, "one string", name)
  if (!name %in% known) {
    refuse("argument", "the %s \"%s\" was not found. The object has: %s.", what, name, toString(known))
  }
}

subset_of_cells <- function(mat, genes, cells, keep_sparse, genes_name = "genes") {
  positions <- function(index, axis, name) {
    all <- `names<-`(seq_len(dim(mat)[axis]), dimnames(mat)[[axis]])
    if (is.factor(index)) index <- as.character(index)
    found <- if (is.null(index)) all else check_in_base(all[index])
    if (anyNA(found)) refuse("argument", "`%s` has %s, which the matrix has not.", name, index[is.na(found)][1])
    found
  }
  if (!is.null(genes) || !is.null(cells)) {
    rows <- positions(genes, 1, genes_name)
    columns <- positions(cells, 2, "cells")
    mat <- mat[rows, columns, drop = FALSE]
  }
  if (is_sparse(mat) && as_flag(keep_sparse, "keep_sparse")) as_compressed_columns(mat) else as.matrix(mat) + 0
}

seurat_assay <- function(x, assay) {
  if (!is.null(assay)) check_stored(assay, "assay", SeuratObject::Assays(x))
  assay %or% SeuratObject::DefaultAssay(x)
}

seurat_layer <- function(x, assay, layer) {
  if (utils::packageVersion("SeuratObject") < "5") {
    check_stored(layer, "layer", c("counts", "data", "scale.data"))
    return(methods::slot(x[[assay]], layer))
  }
  # Older versions lack these two. The second would take the first of "counts.1" and "counts.2" for "counts".
  check_stored(layer, "layer", getExportedValue("SeuratObject", "Layers")(x[[assay]]))
  getExportedValue("SeuratObject", "LayerData")(x[[assay]], layer)
}

stored_reduction <- function(x, name) {
  if (inherits(x, "Seurat")) {
    check_stored(name, "reduction", SeuratObject::Reductions(x))
    return(SeuratObject::Embeddings(x, name))
  }
  check_stored(name, "reduction", SingleCellExperiment::reducedDimNames(x))
  SingleCellExperiment::reducedDim(x, name)
}

# Storing --------------------------------------------------------------------------------------------------------------

#' @rdname RunGGML
#' @export
ggml_inject <- function(x, result, reduction_name = "ggml", key = "GGML_", assay = NULL, ...) {
  if (!inherits(result, "ggml_result")) must_be("result", "a ggml_result", result)
  if (!is_string(reduction_name)) must_be("reduction_name", "one string", reduction_name)
  if (!is_string(key)) must_be("key", "one string", key)
  UseMethod("ggml_inject")
}

#' @export
ggml_inject.default <- function(x, ...) must_be("x", "a Seurat object or a SingleCellExperiment", x)

#' @export
ggml_inject.Seurat <- function(x, result, reduction_name = "ggml", key = "GGML_", assay = NULL, ...) {
  assay <- seurat_assay(x, assay)
  tryCatch(with_seurat_result(x, result, reduction_name, key, assay), error = function(error) {
    if (inherits(error, "ggml_error")) stop(error)
    refuse(
      "argument", "Seurat cannot store the result: %s. If it is for only some cells, subset the object first.",
      conditionMessage(error)
    )
  })
}

with_seurat_result <- function(x, result, reduction_name, key, assay) {
  metadata <- result$metadata
  switch(metadata$kind %or% "reduction",
    transform = {
      reduction_name <- metadata$layer
      if (metadata$layer == "data" && !identical(dim(result$embedding), as.integer(dim(x[[assay]])))) refuse_part()
      x[[assay]] <- SeuratObject::SetAssayData(x[[assay]], metadata$layer, new.data = result$embedding)
    },
    graph = for (name in c("nn", "snn")) {
      graph <- SeuratObject::as.Graph(metadata[[name]])
      SeuratObject::DefaultAssay(graph) <- assay
      x[[paste0(assay, "_", name)]] <- graph
    },
    coldata = x <- SeuratObject::AddMetaData(x, result$embedding),
    x[[reduction_name]] <- SeuratObject::CreateDimReducObject(
      with_key(result$embedding, key), with_key(metadata$loadings, key) %or% methods::new("matrix"),
      assay = assay, stdev = metadata$stdev %or% numeric(), key = key
    )
  )
  x@misc[[paste0(reduction_name, "_ggml")]] <- provenance(result)
  attr(x, "ggml_timings") <- result$timings
  x
}

#' @export
ggml_inject.SingleCellExperiment <- function(x, result, reduction_name = "ggml", key = "GGML_", assay = NULL, ...) {
  metadata <- result$metadata
  values <- result$embedding
  cells_among_rows <- function(labels) stored_positions(labels, nrow(values), colnames(x), ncol(x))
  switch(metadata$kind %or% "reduction",
    transform = {
      reduction_name <- experiment_assays[[metadata$layer]]
      genes <- stored_positions(rownames(values), nrow(values), rownames(x), nrow(x))
      cells <- stored_positions(colnames(values), ncol(values), colnames(x), ncol(x))
      if (is_sparse(values) && anyNA(c(genes, cells))) refuse_part()
      SummarizedExperiment::assay(x, reduction_name, withDimnames = FALSE) <- values[genes, cells, drop = FALSE]
    },
    graph = S4Vectors::metadata(x)[paste0(reduction_name, c("_nn", "_snn"))] <- metadata[c("nn", "snn")],
    coldata = {
      # A data frame has no names for cells that share one.
      cells <- cells_among_rows(if (.row_names_info(values) > 0) rownames(values))
      for (name in names(values)) x[[name]] <- values[[name]][cells]
    },
    {
      columns <- with_key(values, key)[cells_among_rows(rownames(values)), , drop = FALSE]
      SingleCellExperiment::reducedDim(x, reduction_name) <- `rownames<-`(columns, colnames(x))
    }
  )
  S4Vectors::metadata(x)[[paste0(reduction_name, "_ggml")]] <- c(
    provenance(result), metadata[intersect(c("stdev", "loadings"), names(metadata))]
  )
  x
}

refuse_part <- function() {
  refuse("shape", "normalised counts can be stored only for all genes and cells. Subset the object first.")
}

with_key <- function(columns, key) if (!is.null(columns)) `colnames<-`(columns, paste0(key, seq_len(ncol(columns))))

provenance <- function(result) {
  settings <- Filter(function(value) is.atomic(value) && length(value) == 1, result$metadata)
  c(settings[names(settings) != "stdev"], list(timings = result$timings))
}

# For each gene or cell of an object, its position among the `count` of a result, or NA.
stored_positions <- function(labels, count, object_labels, object_count) {
  if (count == object_count && (is.null(labels) || identical(labels, object_labels))) {
    return(seq_len(count))
  }
  positions <- match(object_labels, labels)
  if (is.null(labels) || !identical(sort(positions), seq_len(count))) {
    refuse("shape", "to store a result for only some genes or cells, the object must have their names, once each.")
  }
  positions
}
