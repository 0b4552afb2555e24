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

read_model_file <- function(path) {
  if (!is_string(path)) must_be("path", "the path of a file", path)
  failed <- function(condition) refuse("file", "cannot read \"%s\": %s.", path, conditionMessage(condition))
  contents <- tryCatch(readRDS(path), error = identity, warning = identity)
  if (inherits(contents, "condition")) failed(contents)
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
  write_whole(list(weights = weights, architecture = architecture, version = 1L), path)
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
  types <- lapply(list(model$layers, contents$architecture$layer_configs), function(layers) {
    unlist(lapply(layers, `[[`, "type"))
  })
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
  invisible(model)
}

# Checkpoints ----------------------------------------------------------------------------------------------------------

# A checkpoint is a model's file, with all else that a fit has between two epochs as its `run`.

as_checkpoint <- function(path, resume) {
  if (!is.null(path) && !(is_string(path) && dir.exists(dirname(path)))) {
    must_be("checkpoint", "a path in a folder that exists", path)
  }
  if (as_flag(resume, "resume") && is.null(path)) refuse("argument", "`resume` needs a `checkpoint`.")
  path
}

# The dims and the sum of each array, which tell other data from the same.
data_fingerprint <- function(data) {
  lapply(leaves_of(data, is_array), function(x) c(dim(x), as.double(sum(abs(pmax(x, -1e6))))))
}

memories_of <- function(callbacks) Filter(is.environment, lapply(callbacks, attr, "memory"))

write_checkpoint <- function(state, feed, logs, settings) {
  carried <- feed$learner$training$carried
  run <- list(
    logs = logs, rows = feed$rows, batch_size = settings$batch_size, fingerprint = feed$fingerprint(),
    seed = random_seed(),
    numbers = lapply(leaves_of(list(carried$optimiser[c("steps", "moments")], carried$scaling), is_array), as.double),
    rates = ggml_opt_get_lr(state$lr_ud), memories = lapply(memories_of(settings$callbacks), as.list),
    stop = state$stop,
    best_model = if (!is.null(state$best_model)) saved_model(state$best_model)
  )
  write_whole(c(saved_model(state$model()), list(run = run)), settings$checkpoint)
}

# Its `run`, with the `model`.
read_checkpoint <- function(path, model, data, settings) {
  contents <- read_model_file(path)
  run <- contents$run %or% refuse("file", "\"%s\" is no checkpoint.", path)
  as_model <- function(contents) unless_damaged(path, loaded_model(contents, model$compilation$backend_used))
  run$model <- as_model(contents)
  run$best_model <- if (!is.null(run$best_model)) as_model(run$best_model)
  layers <- function(model) lapply(network_of(model)$nodes, `[`, c("type", "shape", "parents", "trainable"))
  differs <- c(
    layers = !identical(layers(run$model), layers(model)), batch_size = run$batch_size != settings$batch_size,
    optimizer = run$model$compilation$optimizer != model$compilation$optimizer,
    precision = run$model$compilation$precision != model$compilation$precision,
    data = !isTRUE(all.equal(run$fingerprint, data_fingerprint(data), tolerance = 1e-5)),
    callbacks = length(run$memories) != length(memories_of(settings$callbacks))
  )
  if (any(differs)) refuse("file", "\"%s\" is from a fit with other %s.", path, toString(names(which(differs))))
  # The nodes of a functional model have other ids each time that it is built.
  own_weights <- function(saved) {
    network <- network_of(model)
    weights <- weights_of(saved, network_of(saved), model_device(model))
    with_weights(model, network, `names<-`(weights, names(weight_owners(network))))
  }
  run$model <- own_weights(run$model)
  run$best_model <- if (!is.null(run$best_model)) own_weights(run$best_model)
  run
}

restore_run <- function(run, learner, state, settings) {
  carried <- learner$training$carried
  parts <- list(carried$optimiser[c("steps", "moments")], carried$scaling)
  numbers <- Map(
    function(values, like) named_like(wide_number(values, like), like), run$numbers, leaves_of(parts, is_array)
  )
  parts <- own_objects(with_leaves(parts, is_array, numbers))
  learner$training$carried$optimiser[c("steps", "moments")] <- parts[[1]]
  learner$training$carried["scaling"] <- parts[2]
  ggml_opt_set_lr(state$lr_ud, run$rates[[1]], run$rates[[2]])
  Map(list2env, run$memories, memories_of(settings$callbacks))
  state$stop <- run$stop
  state$best_model <- run$best_model
  if (!is.null(run$seed)) restore_seed(run$seed)
}
