#' Models that are put together from layers
#'
#' A sequential model is a chain of [layers][ggml_layer_dense]. A functional model is any graph of them, from
#' `ggml_input()` to its outputs. Either is then [compiled][ggml_compile], [fitted][ggml_fit] and used to
#' [predict][ggml_predict]. The interface is that of the package ggmlR, which follows Keras.
#'
#' A model is a plain R value. Each function returns a new one and leaves its argument alone, and it survives
#' [saveRDS()], so it can go to a worker.
#'
#' @section Shapes:
#' A shape leaves out the samples, which are the first axis of the data.
#'
#' | Shape | Data | Order when flattened |
#' |---|---|---|
#' | `features` | A matrix or a data frame | |
#' | `c(steps, features)` | An array of three axes | The features run fastest |
#' | `c(height, width, channels)` | An array of four | The width runs fastest, then the height |
#' | `length`, before an embedding | A matrix of tokens, which count from 0 | |
#'
#' @section Weights:
#' The first fit draws the weights with R's generator, so [set.seed()] just before it fixes the run. Until then, a model
#' predicts with weights from a fixed seed. Afterwards `model$layers[[i]]$weights`, or `model$node_weights[[id]]`, gives
#' each as a new [tensor][tensors]. To change a weight, assign numbers to it there. Writing to that tensor has no
#' effect.
#' @param model A sequential model.
#' @param shape The shape of one sample.
#' @param name A name, or `NULL` for a new one.
#' @param dtype `"float32"`, or `"int32"` for tokens.
#' @param inputs,outputs A node, or a list of nodes.
#' @param index The position of a layer.
#' @param n_features,n_out The numbers of inputs and of outputs.
#' @param task_type With `"classif"`, the last layer has a softmax.
#' @param hidden_layers The units of each hidden layer.
#' @param activation,dropout Those of the hidden layers.
#' @returns A model that is not yet compiled. `ggml_input()` returns a node, and `ggml_get_layer()` a list that
#'   describes a layer. `nn_topo_sort()` lists each node once, after its parents.
#' @seealso `vignette("networks")`, and [array_layers] for networks that are plain functions.
#' @examples
#' model <- ggml_model_sequential() |>
#'   ggml_layer_dense(16, "relu", input_shape = 4) |>
#'   ggml_layer_dense(3, "softmax")
#' model
#'
#' x <- ggml_input(4)
#' residual <- ggml_layer_add(list(x, ggml_layer_dense(x, 4, "relu")))
#' ggml_model(x, ggml_layer_dense(residual, 3, "softmax"))
#' @export
ggml_model_sequential <- function() {
  fields <- list(layers = list(), input_shape = NULL, compiled = FALSE, compilation = list())
  structure(fields, class = c("ggml_sequential_model", "list"))
}

#' @rdname ggml_model_sequential
#' @export
ggml_input <- function(shape, name = NULL, dtype = "float32") {
  if (!is_string(dtype) || !dtype %in% c("float32", "int32")) must_be("dtype", "\"float32\" or \"int32\"", dtype)
  new_node("input", list(shape = as_shape(shape, "shape"), name = name_or_next(name, "input"), dtype = dtype), list())
}

#' @rdname ggml_model_sequential
#' @export
ggml_model <- function(inputs, outputs) {
  inputs <- as_nodes(inputs, "inputs")
  for (node in Filter(function(node) node$node_type != "input", inputs)) {
    refuse("argument", "`inputs` has a node whose node_type is \"%s\". Give those of `ggml_input()`.", node$node_type)
  }
  fields <- list(inputs = inputs, outputs = as_nodes(outputs, "outputs"), compiled = FALSE, compilation = list())
  structure(fields, class = c("ggml_functional_model", "list"))
}

#' @rdname ggml_model_sequential
#' @export
ggml_default_mlp <- function(n_features, n_out, task_type = c("classif", "regr"), hidden_layers = c(128L, 64L),
                             activation = "relu", dropout = 0.2) {
  model <- ggml_model_sequential()
  model$input_shape <- as_count(n_features, "n_features")
  n_out <- as_count(n_out, "n_out")
  is_classifier <- as_choice(task_type, "task_type", c("classif", "regr")) == "classif"
  dropout <- as_rate(dropout, "dropout")
  if (!is.null(hidden_layers) && !is.numeric(hidden_layers)) must_be("hidden_layers", "whole numbers", hidden_layers)
  for (units in vapply(hidden_layers, as_count, 1L, "hidden_layers")) {
    model <- ggml_layer_dense(model, units, activation)
    if (dropout > 0) model <- ggml_layer_dropout(model, dropout)
  }
  ggml_layer_dense(model, n_out, if (is_classifier) "softmax")
}

#' @rdname ggml_model_sequential
#' @export
ggml_get_layer <- function(model, index = NULL, name = NULL) {
  check_sequential(model)
  if (is.null(index) && is.null(name)) refuse("argument", "give either index or name.")
  if (!is.null(index) && !is.null(name)) refuse("argument", "give either index or name, not both.")
  if (is.null(index)) {
    if (!is_string(name)) must_be("name", "one string", name)
    index <- match(name, layer_names_of(model))
    if (is.na(index)) {
      refuse("argument", "No layer is called \"%s\". There are: %s.", name, toString(layer_names_of(model)))
    }
  }
  index <- as_whole(index, "index", -2^31, 2^31)
  count <- length(model$layers)
  if (index < 1 || index > count) refuse("argument", "the index %.0f is out of range for %d layers.", index, count)
  model$layers[[index]]
}

#' @rdname ggml_model_sequential
#' @export
ggml_pop_layer <- function(model) {
  check_sequential(model)
  if (is_compiled(model)) refuse("state", "a layer cannot be taken from a compiled model.")
  if (length(model$layers) == 0) refuse("state", "the model has no layers.")
  model$layers <- utils::head(model$layers, -1)
  model$classes <- NULL
  if (length(model$layers) == 0) model["input_shape"] <- list(NULL)
  model
}

is_sequential <- function(model) inherits(model, "ggml_sequential_model")

is_model <- function(model) inherits(model, c("ggml_sequential_model", "ggml_functional_model"))

is_compiled <- function(model) isTRUE(model$compiled)

check_model <- function(model, name = "model") {
  if (!is_model(model)) must_be(name, "a ggml_sequential_model or a ggml_functional_model", model)
}

check_sequential <- function(model) if (!is_sequential(model)) must_be("model", "a ggml_sequential_model", model)

check_compiled <- function(model) {
  check_model(model)
  if (!is_compiled(model)) refuse("state", "the model is not compiled. Call `ggml_compile()` first.")
}

layer_names_of <- function(model) vapply(model$layers, `[[`, "", "name")

as_count <- function(value, name) as.integer(as_whole(value, name, 1, .Machine$integer.max))

as_shape <- function(shape, name) {
  if (!is.numeric(shape) || !length(shape) %in% 1:4) must_be(name, "one to four whole numbers", shape)
  vapply(as.double(shape), as_count, 1L, name)
}

# Nodes ----------------------------------------------------------------------------------------------------------------

# How many ids and names of each kind this process has given out.
name_counts <- new.env(parent = emptyenv())

next_name <- function(kind, at_least = 1) {
  name_counts[[kind]] <- max(name_counts[[kind]] + 1, at_least)
  sprintf("%s_%.0f", kind, name_counts[[kind]])
}

# Ids are counted within a process, so this tells those of a loaded model from new ones.
process_mark <- function() {
  name_counts$start <- name_counts$start %or% as.double(Sys.time())
  sprintf("%d-%.3f", Sys.getpid(), name_counts$start)
}

name_or_next <- function(name, kind) {
  if (!is.null(name) && !is_string(name)) must_be("name", "NULL or one string", name)
  name %or% next_name(kind)
}

# The parents lie in an environment, which is saved only once. In a list, each residual connection would double the
# size of a saved model.
new_node <- function(type, config, parents, ...) {
  # Parents that were loaded have their ids from another process.
  taken <- vapply(parents, function(parent) as.numeric(sub(".*_", "", parent$id)), 1)
  id <- next_name("node", max(taken, 0) + 1)
  config$name <- config[["name"]] %or% paste(type, id, sep = "_")
  links <- list2env(list(nodes = parents), parent = emptyenv())
  fields <- list(id = id, node_type = type, ..., config = config, parents = links)
  structure(fields, process = process_mark(), class = "ggml_tensor_node")
}

#' @export
`[[.ggml_tensor_node` <- function(x, i, ...) {
  field <- .subset2(x, i)
  if (is.environment(field)) field$nodes else field
}

#' @export
`$.ggml_tensor_node` <- function(x, name) x[[name]]

#' @export
print.ggml_tensor_node <- function(x, ...) {
  writeLines(sprintf("<ggml_tensor_node> %s, of the type %s", x$config$name, x$node_type))
  invisible(x)
}

is_node <- function(x) inherits(x, "ggml_tensor_node")

as_nodes <- function(nodes, name) {
  if (is_node(nodes)) nodes <- list(nodes)
  if (!is.list(nodes) || length(nodes) == 0 || !all(vapply(nodes, is_node, NA))) {
    must_be(name, "a ggml_tensor_node, or a list of those", nodes)
  }
  nodes
}

#' @rdname ggml_model_sequential
#' @export
nn_topo_sort <- function(outputs) {
  seen <- new.env(parent = emptyenv())
  sorted <- list()
  is_new <- function(node) {
    known <- seen[[node$id]]
    if (!is.null(known) && !identical(attr(known, "process"), attr(node, "process"))) {
      refuse("argument", "two nodes have the id %s, since they come from different R processes.", node$id)
    }
    is.null(known)
  }
  # A node is listed once all its parents are. Until then it waits here, with the next parent after it.
  for (waiting in lapply(as_nodes(outputs, "outputs"), list)) {
    while (length(waiting) > 0) {
      node <- waiting[[length(waiting)]]
      parent <- Find(is_new, node$parents)
      if (is.null(parent) && is_new(node)) sorted[[length(sorted) + 1]] <- seen[[node$id]] <- node
      waiting[[length(waiting) + !is.null(parent)]] <- parent
    }
  }
  sorted
}

# Freezing -------------------------------------------------------------------------------------------------------------

#' Freeze layers
#'
#' A fit leaves the weights of a frozen layer alone. A batch norm whose statistics are frozen uses the stored ones in
#' training too, and keeps them. That is for sequential models only.
#' @param model A [model][ggml_model_sequential].
#' @param from,to A range of layers. A functional model ignores it.
#' @param layer_names,prefix In place of the range, the layers with these names, and those whose names begin so.
#' @param ... Ignored.
#' @returns The changed model.
#' @examples
#' model <- ggml_freeze_weights(ggml_default_mlp(4, 3), layer_names = "dense_1")
#' ggml_get_layer(model, 1)$trainable
#' @export
ggml_freeze_weights <- function(model, from = 1L, to = length(model$layers), layer_names = NULL, prefix = NULL, ...) {
  with_trainable(model, FALSE, from, to, layer_names, prefix)
}

#' @rdname ggml_freeze_weights
#' @export
ggml_unfreeze_weights <- function(model, from = 1L, to = length(model$layers), layer_names = NULL, prefix = NULL, ...) {
  with_trainable(model, TRUE, from, to, layer_names, prefix)
}

#' @rdname ggml_freeze_weights
#' @export
ggml_freeze_bn_stats <- function(model, from = 1L, to = length(model$layers), layer_names = NULL, prefix = NULL, ...) {
  with_fixed_statistics(model, TRUE, from, to, layer_names, prefix)
}

#' @rdname ggml_freeze_weights
#' @export
ggml_unfreeze_bn_stats <- function(model, from = 1L, to = length(model$layers), layer_names = NULL, prefix = NULL,
                                   ...) {
  with_fixed_statistics(model, FALSE, from, to, layer_names, prefix)
}

with_trainable <- function(model, is_trainable, from, to, layer_names, prefix) {
  check_model(model)
  if (is_sequential(model)) {
    for (position in chosen_layers(layer_names_of(model), from, to, layer_names, prefix)) {
      model$layers[[position]]$trainable <- is_trainable && model$layers[[position]]$type != "dropout"
    }
    return(model)
  }
  nodes <- Filter(function(node) node$node_type != "input", nn_topo_sort(model$outputs))
  names <- vapply(nodes, function(node) node$config$name, "")
  frozen <- as.list(model$frozen_nodes)
  for (node in nodes[chosen_layers(names, 1, length(nodes), layer_names, prefix)]) {
    # A node that was built frozen needs an entry to undo that.
    frozen[[node$id]] <- if (!is_trainable || isFALSE(node$trainable)) is_trainable
  }
  model$frozen_nodes <- frozen
  model
}

with_fixed_statistics <- function(model, is_fixed, from, to, layer_names, prefix) {
  check_sequential(model)
  positions <- chosen_layers(layer_names_of(model), from, to, layer_names, prefix)
  positions <- Filter(function(position) model$layers[[position]]$type == "batch_norm", positions)
  if (length(positions) == 0) refuse("argument", "there is no batch_norm layer among those.")
  for (position in positions) model$layers[[position]]$config$fixed_stats <- is_fixed
  model
}

chosen_layers <- function(names, from, to, layer_names, prefix) {
  if (is.null(layer_names) && is.null(prefix)) {
    range <- c(as_whole(from, "from", -2^31, 2^31), as_whole(to, "to", -2^31, 2^31))
    if (is.unsorted(c(1, range, length(names)))) {
      refuse("argument", "Invalid range from %.0f to %.0f, for %d layers.", range[1], range[2], length(names))
    }
    return(range[1]:range[2])
  }
  matching <- function(patterns, argument, test) {
    if (!is.null(patterns) && (!is.character(patterns) || anyNA(patterns))) must_be(argument, "strings", patterns)
    lapply(patterns, function(pattern) {
      found <- which(test(names, pattern))
      if (length(found) > 0) {
        found
      } else {
        refuse("argument", "No layers found for \"%s\" among: %s.", pattern, toString(names))
      }
    })
  }
  unique(unlist(c(matching(layer_names, "layer_names", `==`), matching(prefix, "prefix", startsWith))))
}
