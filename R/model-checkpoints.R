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
