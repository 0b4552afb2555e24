# Both kinds of model as one network, with its weights.
#
# A network has `nodes` in an order in which they can run, and the positions among those of its `inputs` and `outputs`.
# Nodes that share weights have one `key`. A model's weights are a list by key, of named lists of arrays.

network_of <- function(model) {
  network <- if (is_sequential(model)) chain_of(model) else graph_of(model)
  kinds <- layer_kinds()
  for (position in seq_along(network$nodes)) {
    node <- network$nodes[[position]]
    if (node$type != "input") {
      node$kind <- kinds[[node$type]] %or% refuse("unsupported", "there is no layer of the type \"%s\".", node$type)
      shapes <- lapply(network$nodes[node$parents], `[[`, "shape")
      shape_of <- node$kind$shape %or% function(config, shape) shape
      node$shape <- as.integer(in_layer(node, call_with(shape_of, c(list(node$config), shapes))))
      node$layout <- if (!is.null(node$kind$weights)) node$kind$weights(node$config, shapes[[1]])
    }
    network$nodes[[position]] <- node
  }
  network
}

# Says in which layer an error of ours came.
in_layer <- function(node, code) {
  withCallingHandlers(code, ggml_error = function(error) {
    error$message <- sprintf("%s That is in the layer \"%s\".", error$message, node$name)
    stop(error)
  })
}

chain_of <- function(model) {
  if (length(model$layers) == 0) refuse("state", "the model has no layers.")
  if (is.null(model$input_shape)) refuse("state", "the first layer needs an input_shape.")
  nodes <- Map(model$layers, seq_along(model$layers), f = function(layer, position) {
    if (layer$type == "embedding" && position > 1) refuse("argument", "an embedding must be the first layer.")
    c(layer[c("type", "name", "trainable", "config")], list(key = as.character(position), parents = position))
  })
  input <- list(type = "input", name = "input", shape = model$input_shape)
  list(nodes = c(list(input), nodes), inputs = 1, outputs = length(nodes) + 1)
}

graph_of <- function(model) {
  sorted <- nn_topo_sort(c(model$inputs, model$outputs))
  ids_of <- function(nodes) vapply(nodes, function(node) node$id, "", USE.NAMES = FALSE)
  ids <- ids_of(sorted)
  nodes <- lapply(sorted, function(node) {
    is_input <- node$node_type == "input"
    if (is_input && !node$id %in% ids_of(model$inputs)) {
      refuse("argument", "an output needs \"%s\", which is not among the model's inputs.", node$config$name)
    }
    list(
      type = node$node_type, name = node$config$name, config = node$config, id = node$id,
      trainable = model$frozen_nodes[[node$id]] %or% !isFALSE(node$trainable),
      key = paste0(node$layer_id %or% node$id, node$config$process),
      parents = match(ids_of(node$parents), ids), shape = if (is_input) node$config$shape
    )
  })
  list(nodes = nodes, inputs = match(ids_of(model$inputs), ids), outputs = match(ids_of(model$outputs), ids))
}

weighted_nodes <- function(network) Filter(function(node) !is.null(node$layout), network$nodes)

# One node for each set of weights, by its key. It is trainable unless any that shares them is frozen.
weight_owners <- function(network) {
  owners <- list()
  for (node in weighted_nodes(network)) {
    first <- owners[[node$key]] %or% node
    if (!identical(lapply(first$layout, `[[`, "dims"), lapply(node$layout, `[[`, "dims"))) {
      refuse("shape", "the layer \"%s\" is shared by inputs that need weights of different sizes.", node$name)
    }
    first$trainable <- first$trainable && node$trainable
    owners[[node$key]] <- first
  }
  owners
}

# The most values that any node has for one sample.
widest_sample <- function(network) max(vapply(network$nodes, function(node) prod(node$shape), 1))

# Running --------------------------------------------------------------------------------------------------------------

# `drops` says whether dropout acts. `measures` says whether batch norms use the statistics of the batch, which they
# then add to `moments`.
new_run <- function(drops = FALSE, measures = drops) {
  list2env(list(drops = drops, measures = measures, moments = list()))
}

# For each output, a list of its `values`, and its `logits` if it ends in a softmax.
run_network <- function(network, weights, inputs, run = new_run()) {
  results <- vector("list", length(network$nodes))
  results[network$inputs] <- lapply(inputs, function(x) list(values = array_cast(x, "f32")))
  samples <- utils::tail(dim(inputs[[1]]), 1)
  for (position in setdiff(seq_along(results), network$inputs)) {
    node <- network$nodes[[position]]
    run$key <- node$key
    parents <- lapply(results[node$parents], `[[`, "values")
    results[[position]] <- in_layer(node, node_result(node, weights[[node$key]], run, parents, samples))
  }
  results[network$outputs]
}

node_result <- function(node, weights, run, parents, samples) {
  values <- call_with(node$kind$forward, c(list(node$config, weights, run), parents))
  dims <- c(stored_dims(node$shape), samples)
  if (length(values) != prod(dims)) {
    refuse("shape", "the result is %s, but its output_shape needs %s.", dims_text(dims_of(values)), dims_text(dims))
  }
  values <- shaped(values, dims)
  activation <- if (!isTRUE(node$kind$is_activated)) node$config[["activation"]]
  list(values = activation_named(activation)(values), logits = if (identical(activation, "softmax")) values)
}

# Weights --------------------------------------------------------------------------------------------------------------

# The weights of one layer, as a model holds them. With a `source`, they are those that its function `weights` gives.
layer_weights <- function(values, source = NULL, key = NULL) {
  if (!is.null(source)) values[] <- list(NULL)
  structure(values, source = source, key = key, class = "ggml_weights")
}

# NULL if they have not been drawn.
held_weights <- function(holder) {
  source <- attr(holder, "source")
  if (!is.null(source)) {
    return(source$weights()[[attr(holder, "key")]])
  }
  if (inherits(holder, "ggml_weights") || length(holder) > 0) unclass(holder)[seq_along(holder)]
}

#' @export
`[[.ggml_weights` <- function(x, i, ...) {
  values <- held_weights(x)[[i]]
  if (!is.null(values)) as_ggml_tensor(ggml_array(values, "f32", "cpu"))
}

#' @export
`$.ggml_weights` <- function(x, name) x[[name]]

#' @export
as.list.ggml_weights <- function(x, ...) lapply(`names<-`(seq_along(x), names(x)), function(position) x[[position]])

#' @export
print.ggml_weights <- function(x, ...) {
  sizes <- vapply(held_weights(x), function(values) dims_text(dims_of(values)), "")
  writeLines(paste("<ggml_weights>", toString(sprintf("%s [%s]", names(sizes), sizes))))
  invisible(x)
}

holder_of <- function(model, node) {
  if (is_sequential(model)) model$layers[[as.integer(node$key)]]$weights else model$node_weights[[node$id]]
}

# The weights on `device`. Those that the model lacks are drawn.
weights_of <- function(model, network, device) {
  lapply(weight_owners(network), function(node) {
    held <- held_weights(holder_of(model, node))
    # A batch norm from an old file has no statistics, and must not get any.
    is_old <- !is.null(held) && is.null(held$running_mean)
    layout <- Filter(function(weight) !(is_old && weight$is_statistic), node$layout)
    Map(layout, names(layout), f = function(weight, name) {
      values <- if (is.null(held)) weight$draw(prod(weight$dims)) else checked_weight(held[[name]], weight, name, node)
      shaped(ggml_array(values, "f32", device), if (length(weight$dims) > 1) weight$dims)
    })
  })
}

checked_weight <- function(values, weight, name, node) {
  if (is.null(values)) refuse("file", "the saved weights lack `%s` of the layer \"%s\".", name, node$name)
  if (inherits(values, "ggml_tensor")) values <- ggml_array(values)
  if (!is.numeric(values) || (!is_array(values) && !all(is.finite(values)))) {
    refuse("file", "`%s` of the layer \"%s\" is damaged: it must hold finite numbers.", name, node$name)
  }
  if (length(values) != prod(weight$dims)) {
    refuse(
      "shape", "`%s` of \"%s\" has %.0f values, but the layer expects %s.",
      name, node$name, length(values), dims_text(weight$dims)
    )
  }
  if (is.double(values)) values else values + 0
}

# As weights_of(), for uses that must not change with R's generator, or change it.
settled_weights <- function(model, network, device) {
  with_seed(1, weights_of(model, network, device))
}

with_weights <- function(model, network, weights, source = NULL) {
  if (!is_sequential(model)) model$node_weights <- list()
  for (node in network$nodes[-network$inputs]) {
    holder <- if (is.null(node$layout)) list() else layer_weights(weights[[node$key]], source, node$key)
    if (is_sequential(model)) {
      model$layers[[as.integer(node$key)]]$weights <- holder
    } else {
      model$node_weights[[node$id]] <- holder
    }
  }
  model$weight_source <- source
  model
}

# Batch norms ----------------------------------------------------------------------------------------------------------

calibration_rows <- 1024

# The values of the widest layer in one part of those rows.
max_calibration_values <- 2^25

needs_calibration <- function(network, weights) {
  measures <- function(node) !isTRUE(node$config$fixed_stats) && !is.null(weights[[node$key]]$running_mean)
  any(vapply(weighted_nodes(network), measures, NA))
}

# The weights, with the statistics of a list of batches. Each is a list of inputs.
calibrated <- function(network, weights, batches) {
  run <- new_run(measures = TRUE)
  for (inputs in batches) {
    run_network(network, weights, inputs, run)
    array_eval(run$moments)
  }
  for (parts in split(run$moments, vapply(run$moments, `[[`, "", "key"))) {
    shares <- proportions(vapply(parts, `[[`, 1, "count"))
    pooled <- function(value_of) Reduce(`+`, Map(function(part, share) share * value_of(part), parts, shares))
    mean <- pooled(function(part) part$mean)
    variance <- pooled(function(part) part$variance + (part$mean - mean)^2)
    weights[[parts[[1]]$key]][c("running_mean", "running_var")] <- array_eval(mean, variance)
  }
  weights
}

# The same, from some rows of the inputs.
calibrated_on <- function(network, weights, inputs, rows, device) {
  if (!needs_calibration(network, weights)) {
    return(weights)
  }
  parts <- in_even_parts(rows, max(max_calibration_values %/% widest_sample(network), 2))
  calibrated(network, weights, lapply(parts, function(rows) samples_at(inputs, rows, device)))
}

in_even_parts <- function(rows, most) {
  unname(split(rows, ceiling(seq_along(rows) * ceiling(length(rows) / most) / length(rows))))
}
