#' Single-cell tasks
#'
#' A task names an operation on a matrix of genes by cells, and `ggml_run()` carries it out. [RunGGML()] does both, and
#' also works on the objects of Seurat and Bioconductor.
#'
#' | `op` | Parameters | `embedding` | Further `metadata` |
#' |---|---|---|---|
#' | `"normalize"` | `scale_factor = 1e4` | `log1p()` of the counts, scaled to that total in each cell | |
#' | `"scale"` | `max_value = 10` | The z-scores of each gene, capped from above | |
#' | `"embed"` | `n_components`, `center = TRUE` | The scores of a PCA, cells by components | `stdev`, `loadings` |
#' | `"umap"` | See below | Cells by coordinates | `a`, `b`, `n_edges` |
#' | `"neighbors"` | `n_neighbors = 20`, `prune_snn = 1 / 15` | As `snn` | `nn`, `snn` |
#' | `"largest_gene"` | | A data frame of each cell's largest gene, and its percentage of the counts | |
#'
#' Sparse counts stay sparse, except under `"scale"`. `"embed"` gives no more components than the matrix can have. A
#' cell without counts has the largest gene `NA`, at 0%. The sparse matrix `nn` marks each cell and its `n_neighbors`
#' nearest. `snn` has the Jaccard index of two such sets, unless it is below `prune_snn`.
#'
#' `"umap"` takes `n_neighbors = 15`, `min_dist = 0.1`, `spread = 1`, `n_epochs = 200`, `n_components = 2` and
#' `seed = 1`. It uses exact neighbours, and leaves R's random generator alone.
#'
#' The CPU computes in `"f64"`, and a GPU in `"f32"`. `"largest_gene"` always runs on the CPU. ggmlR's `chunk_size`,
#' `scale_backend`, `knn_backend`, `sgd_backend` and `gpu_neighbor_max_cells` are accepted, and have no effect.
#' @param op The name of an operation.
#' @param matrix A plain matrix, or one of the package Matrix, with a row for each gene. Its values must be finite.
#' @param params,... Parameters of the operation, by name. Those in `...` win.
#' @param device,backend `"cpu"`, `"vulkan"`, or `"auto"` for [the automatic device][automatic_device]. `backend`
#'   overrides the task's. Without a GPU, `"vulkan"` gives a message and uses the CPU.
#' @param task A task.
#' @param embedding,metadata,timings The parts of a result.
#' @returns `ggml_task()` returns a list of the class `ggml_task`. `ggml_run()` and `ggml_result()` return one of the
#'   class `ggml_result`, whose `metadata` names the `backend`, and whose `timings` have the `total` in seconds.
#'   `ggml_ops_registry()` returns a list that describes each operation, or the entry of one, or `NULL`.
#' @examples
#' task <- ggml_task("embed", t(iris[1:4]), list(n_components = 2), device = "cpu")
#' result <- ggml_run(task)
#' result
#' result$metadata$stdev
#' @export
ggml_task <- function(op, matrix, params = list(), device = c("auto", "vulkan", "cpu")) {
  if (!is_string(op)) must_be("op", "one string", op)
  if (!is_matrix_object(matrix) && !(is.matrix(matrix) && is_numbers(matrix))) {
    must_be("matrix", "a numeric matrix or a dgCMatrix", matrix)
  }
  if (!is.list(params)) must_be("params", "a list", params)
  device <- as_choice(device, "device", cell_devices)
  structure(list(op = op, matrix = matrix, params = params, device = device), class = "ggml_task")
}

cell_devices <- c("auto", "vulkan", "cpu")

# ggmlR has these for its speed, or gives them to every operation.
idle_parameters <- c(
  "chunk_size", "scale_backend", "knn_backend", "sgd_backend", "gpu_neighbor_max_cells", "n_components"
)

#' @rdname ggml_task
#' @export
ggml_run <- function(task, backend = NULL, ...) {
  if (!inherits(task, "ggml_task")) must_be("task", "a ggml_task", task)
  entry <- supported_operation(task$op)
  params <- task$params
  params[names(list(...))] <- list(...)
  for (name in setdiff(entry$params, names(Filter(is_given, params)))) {
    refuse("argument", "the op \"%s\" requires parameter `%s`.", task$op, name)
  }
  known <- setdiff(names(formals(entry$engine)), c("mat", "backend"))
  for (name in setdiff(names(params), c(known, idle_parameters))) {
    warning(sprintf("The op \"%s\" has no parameter `%s`, so that is ignored.", task$op, name), call. = FALSE)
  }
  backend <- cell_backend(as_choice(backend %or% task$device, "backend", cell_devices))

  start <- proc.time()
  result <- call_with(entry$engine, c(list(mat = task$matrix, backend = backend), params[names(params) %in% known]))
  result$timings <- c(total = (proc.time() - start)[["elapsed"]])
  result
}

cell_backend <- function(device) {
  if (device == "auto") device <- if (has_automatic_gpu()) "vulkan" else "cpu"
  if (device == "vulkan" && !ggml_vulkan_available()) {
    message("There is no Vulkan GPU, so this is falling back to the CPU.")
    return("cpu")
  }
  device
}

has_automatic_gpu <- function() !ggml_backend_is_host(ggml_backend_open())

#' @rdname ggml_task
#' @export
ggml_result <- function(embedding, metadata = list(), timings = numeric(0)) {
  if (length(dim(embedding)) != 2) must_be("embedding", "a matrix or a data frame", embedding)
  if (!is.list(metadata)) must_be("metadata", "a list", metadata)
  if (!is.numeric(timings)) must_be("timings", "numeric", timings)
  structure(list(embedding = embedding, metadata = metadata, timings = timings), class = "ggml_result")
}

#' @rdname ggml_task
#' @export
ggml_ops_registry <- function(op = NULL) {
  entry <- function(op, engine, desc, params = character(), sparse_ok = TRUE) {
    list(op = op, engine = engine, params = params, desc = desc, sparse_ok = sparse_ok)
  }
  entries <- list(
    entry("embed", embed_cells, "Principal components", "n_components"),
    entry("normalize", normalise_cells, "Logarithms of counts, scaled to one total"),
    entry("scale", scale_genes, "Z-scores of genes", sparse_ok = FALSE),
    entry("umap", umap_of_cells, "Uniform manifold approximation and projection", sparse_ok = FALSE),
    entry("neighbors", neighbours_of_cells, "Graphs of nearest and shared neighbours", sparse_ok = FALSE),
    entry("largest_gene", largest_genes, "The gene with most counts in each cell")
  )
  names(entries) <- vapply(entries, `[[`, "", "op")
  if (!is.null(op) && !is_string(op)) must_be("op", "NULL or one string", op)
  if (is.null(op)) entries else entries[[op]]
}

supported_operation <- function(op) {
  if (!is_string(op)) must_be("op", "one string", op)
  entries <- ggml_ops_registry()
  entries[[op]] %or% refuse("argument", "Unsupported op \"%s\". Use %s.", op, one_of(names(entries)))
}

#' @export
print.ggml_task <- function(x, ...) {
  writeLines(c(
    sprintf("<ggml_task> %s of %d features x %d cells, device %s", x$op, nrow(x$matrix), ncol(x$matrix), x$device),
    if (length(x$params) > 0) paste("params:", toString(names(x$params)))
  ))
  invisible(x)
}

#' @export
print.ggml_result <- function(x, ...) {
  writeLines(c(
    sprintf("<ggml_result> embedding of %d x %d", nrow(x$embedding), ncol(x$embedding)),
    if (length(x$metadata) > 0) paste("metadata:", toString(names(x$metadata))),
    if (is_string(x$metadata$backend)) paste("backend:", x$metadata$backend),
    if (length(x$timings) > 0) paste("timings:", toString(sprintf("%s %.3f s", names(x$timings), x$timings)))
  ))
  invisible(x)
}
