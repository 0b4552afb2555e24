#' Save and load models
#'
#' `ggml_save_model()` writes the layers, the weights and the settings of a [model][ggml_model_sequential], and
#' `ggml_save_weights()` only the weights of a sequential one. A file is replaced only once the new one is whole.
#' [saveRDS()] works too, and keeps the history.
#'
#' The files of ggmlR load, and predict as they did there. So a batch norm without statistics is an RMS norm, also in
#' any further training. Like any RDS file, a model file can hold code, so load only those that you trust.
#' @param model A model. That of `ggml_load_weights()` must be compiled, and have layers of the same types.
#' @param path The path of a file.
#' @param backend As for [ggml_compile()].
#' @returns The model, invisibly. A loaded one is compiled.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3, hidden_layers = 8), backend = "cpu")
#' model <- ggml_fit(model, iris[1:4], iris$Species, verbose = 0)
#' path <- tempfile(fileext = ".rds")
#' ggml_save_model(model, path)
#' identical(predict(ggml_load_model(path, "cpu"), iris), predict(model, iris))
#' unlink(path)
#' @export
ggml_save_model <- function(model, path) {
  check_model(model)
  write_whole(saved_model(model), path)
  invisible(model)
}

model_file_version <- 3L

saved_settings <- c(
  "optimizer", "loss", "metrics", "loss_weights", "weight_decay", "predict_precision", "learning_rate", "precision"
)

saved_weights <- function(holder) {
  lapply(held_weights(holder), function(values) as.double(if (is.numeric(values)) values else as.array(values)))
}

saved_model <- function(model) {
  parts <- if (is_sequential(model)) {
    as_saved <- function(layer) c(layer[names(layer) != "weights"], list(weights_data = saved_weights(layer$weights)))
    list(input_shape = model$input_shape, layers = lapply(model$layers, as_saved))
  } else {
    weights <- if (!is.null(model$node_weights)) lapply(model$node_weights, saved_weights)
    list(inputs = model$inputs, outputs = model$outputs, node_weights_data = weights, frozen_nodes = model$frozen_nodes)
  }
  compilation <- unclass(model$compilation)
  c(list(model_class = class(model)[1]), parts, list(
    compilation = compilation[names(compilation) %in% saved_settings], columns = model$columns, classes = model$classes,
    version = model_file_version
  ))
}

write_whole <- function(contents, path) {
  if (!is_string(path) || !nzchar(path)) must_be("path", "the path of a file", path)
  draft <- tempfile("model", dirname(path))
  on.exit(unlink(draft))
  failed <- function(condition) refuse("file", "cannot write \"%s\": %s.", path, conditionMessage(condition))
  tryCatch(warning = failed, {
    saveRDS(contents, draft)
    file.rename(draft, path)
  })
}

read_whole <- function(path) {
  if (!is_string(path)) must_be("path", "the path of a file", path)
  failed <- function(condition) refuse("file", "cannot read \"%s\": %s.", path, conditionMessage(condition))
  contents <- tryCatch(readRDS(path), error = identity, warning = identity)
  if (inherits(contents, "condition")) failed(contents) else contents
}

read_model_file <- function(path) {
  contents <- read_whole(path)
  has_version <- is.list(contents) && is.numeric(contents[["version"]]) && length(contents$version) == 1
  if (!has_version || !any(c("model_class", "architecture") %in% names(contents))) {
    refuse("file", "\"%s\" is not a file written by `ggml_save_model()` or `ggml_save_weights()`.", path)
  }
  if (!isTRUE(contents$version <= model_file_version)) {
    refuse(
      "unsupported", "\"%s\" has version %s of the format, which is newer than this package.", path, contents$version
    )
  }
  contents
}

# Any error but one of ours means that the contents are not what they should be.
unless_damaged <- function(path, code) {
  tryCatch(code, error = function(error) {
    if (inherits(error, "ggml_error")) {
      stop(error)
    } else {
      refuse("file", "\"%s\" is damaged: %s.", path, conditionMessage(error))
    }
  })
}

#' @rdname ggml_save_model
#' @export
ggml_load_model <- function(path, backend = "auto") {
  contents <- read_model_file(path)
  if (is.null(contents$model_class)) {
    refuse("file", "\"%s\" is from `ggml_save_weights()`, so read it with `ggml_load_weights()`.", path)
  }
  invisible(unless_damaged(path, loaded_model(contents, backend)))
}

# Once any layer has weights, those that another lacks are an error, and are not drawn.
loaded_weights <- function(layers) {
  if (all(lengths(layers) == 0)) layers else lapply(layers, function(own) layer_weights(as.list(own)))
}

loaded_model <- function(contents, backend) {
  if (contents$model_class == "ggml_sequential_model") {
    model <- ggml_model_sequential()
    model$input_shape <- contents$input_shape
    weights <- loaded_weights(lapply(contents$layers, `[[`, "weights_data"))
    as_layer <- function(layer, weights) c(layer[names(layer) != "weights_data"], list(weights = weights))
    model$layers <- Map(as_layer, contents$layers, weights)
  } else {
    model <- ggml_model(contents$inputs, contents$outputs)
    model$frozen_nodes <- contents$frozen_nodes
    if (any(lengths(contents$node_weights_data) > 0)) {
      ids <- vapply(nn_topo_sort(model$outputs), function(node) node$id, "")
      model$node_weights <- loaded_weights(`names<-`(contents$node_weights_data[ids], ids))
    }
  }
  model$columns <- contents$columns
  model$classes <- contents$classes
  settings <- Filter(is_given, contents$compilation[intersect(saved_settings, names(contents$compilation))])
  suppressWarnings(call_with(ggml_compile, c(list(model, backend = backend), settings)))
}

#' @rdname ggml_save_model
#' @export
ggml_save_weights <- function(model, path) {
  check_sequential(model)
  check_compiled(model)
  network <- network_of(model)
  layers <- with_weights(model, network, settled_weights(model, network, "cpu"))$layers
  architecture <- list(
    input_shape = model$input_shape, n_layers = length(layers),
    layer_configs = lapply(layers, `[`, c("type", "config", "input_shape", "output_shape"))
  )
  weights <- lapply(layers, function(layer) saved_weights(layer$weights))
  contents <- list(weights = weights, architecture = architecture, columns = model$columns, classes = model$classes)
  write_whole(c(contents, version = 1L), path)
  invisible(model)
}

#' @rdname ggml_save_model
#' @export
ggml_load_weights <- function(model, path) {
  check_sequential(model)
  check_compiled(model)
  contents <- read_model_file(path)
  if (is.null(contents$architecture)) {
    refuse("file", "\"%s\" is from `ggml_save_model()`, so read it with `ggml_load_model()`.", path)
  }
  type_of <- function(layer) paste(c(layer$type, layer$config$kernel_size), collapse = " ")
  types <- list(vapply(model$layers, type_of, ""), vapply(contents$architecture$layer_configs, type_of, ""))
  if (!identical(types[[1]], types[[2]]) || length(contents$weights) != length(model$layers)) {
    refuse(
      "shape", "there is a mismatch of layers: the model has %s, and the file has %s.", toString(types[[1]]),
      toString(types[[2]])
    )
  }
  for (position in seq_along(model$layers)) {
    model$layers[[position]]$weights <- layer_weights(as.list(contents$weights[[position]]))
  }
  model$weight_source <- NULL
  model$columns <- contents$columns
  model$classes <- contents$classes
  invisible(model)
}

#' A model as bytes
#'
#' These are ggmlR's way to send a model to another process. Here a model is a plain value that can go as it is, so they
#' serve only scripts that call them, and models that ggmlR marshalled.
#' @param model A [model][ggml_model_sequential].
#' @param x What `ggml_marshal_model()` returned.
#' @param backend As for [ggml_compile()]. `NULL` is the stored one, or the CPU if that was a GPU and there is none.
#' @returns `ggml_marshal_model()` returns a list of the class `ggmlR_marshaled`. Its `payload` has the bytes of a
#'   [model's file][ggml_save_model], and `sha256` their checksum if the package digest is installed.
#' @examples
#' bytes <- ggml_marshal_model(ggml_compile(ggml_default_mlp(4, 3), backend = "cpu"))
#' ggml_model_backend(ggml_unmarshal_model(bytes))
#' @export
ggml_marshal_model <- function(model) {
  if (!is_model(model)) refuse("argument", "<%s> is an unsupported model class.", class(model)[1])
  path <- tempfile()
  on.exit(unlink(path))
  ggml_save_model(model, path)
  payload <- readBin(path, "raw", file.size(path))
  structure(class = "ggmlR_marshaled", c(
    list(
      format = "ggmlR.marshal", version = 1L, api = if (is_sequential(model)) "sequential" else "functional",
      backend = if (identical(model$compilation$backend_used, "vulkan")) "gpu" else "cpu"
    ),
    provenance_fields(), list(sha256 = checksum_of(payload), payload = payload)
  ))
}

checksum_of <- function(bytes) {
  if (requireNamespace("digest", quietly = TRUE)) digest::digest(bytes, "sha256", serialize = FALSE) else NA_character_
}

#' @rdname ggml_marshal_model
#' @export
ggml_unmarshal_model <- function(x, backend = NULL) {
  check_container(x, "ggmlR.marshal", "`x`")
  if (!is.raw(x$payload)) refuse("file", "the container has no payload.")
  if (isFALSE(x$sha256 == checksum_of(x$payload))) {
    refuse("file", "there is a checksum mismatch, so the model is damaged.")
  }
  path <- tempfile()
  on.exit(unlink(path))
  writeBin(x$payload, path)
  ggml_load_model(path, backend %or% if (identical(x$backend, "gpu") && ggml_vulkan_available()) "gpu" else "cpu")
}

#' @export
print.ggmlR_marshaled <- function(x, ...) {
  writeLines(sprintf("<marshaled model> %s, for the %s, in %.0f bytes", x$api, x$backend, length(x$payload)))
  invisible(x)
}
