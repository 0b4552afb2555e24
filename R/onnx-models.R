#' ONNX models as in ggmlR
#'
#' These serve ggmlR's scripts. New code is simpler with [onnx_function()], on which they are built.
#'
#' `onnx_run()` reads each input as a flat vector in ONNX's order, where the last axis is fastest. Its outputs are in
#' that order too, so their dims are the model's in reverse, without the leading 1s. `predict()` takes and gives
#' ordinary arrays, with any number of samples first.
#'
#' They also take models that break the standard as ggmlR allows. Opsets, domains and unknown attributes are ignored, an
#' operand whose extent divides the other's is repeated, and an output that cannot be computed is `NULL`.
#' @param path The path of a file.
#' @param device `NULL` or `"vulkan"` is the first GPU, if there is one. Any other string is the CPU.
#' @param input_shapes A named list of the shapes of inputs. Any other extent that the model leaves open is 1.
#' @param n_threads Ignored. See [ggml_set_n_threads()].
#' @param dtype `"f32"`, or `"f16"` to halve the weights.
#' @param model,object What `onnx_load()` returned.
#' @param inputs A named list of numbers.
#' @param x An array, or a named list of those.
#' @param batch_size Ignored, with a warning.
#' @param producer_of,consumer_of The name of a value, to list only the nodes that give it or take it.
#' @param ... Ignored.
#' @returns `onnx_load()` returns a list of the class `onnx_model`. `onnx_run()` returns a named list of doubles.
#'   `onnx_inputs()` lists the shapes, `onnx_graph_info()` the nodes, and `onnx_device_info()` where the kernels run.
#' @examples
#' path <- tempfile(fileext = ".onnx")
#' onnx_write(function(x) 2 * x, list(x = diag(2)), path)
#' model <- onnx_load(path, "cpu")
#' onnx_run(model, list(x = 1:4))
#' unlink(path)
#' @export
onnx_load <- function(path, device = NULL, input_shapes = NULL, n_threads = NULL, dtype = "f32") {
  if (!is.null(device) && !is_string(device)) must_be("device", "a string or NULL", device)
  dtype <- if (as_choice(dtype, "dtype", c("f32", "f16", "fp16", "float16")) == "f32") "f32" else "f16"
  on_gpu <- identical(device %or% "vulkan", "vulkan") && ggml_vulkan_available()
  state <- read_onnx(path, if (on_gpu) "Vulkan0" else "cpu", if (dtype == "f16") dtype)
  state$is_lenient <- TRUE
  state$shapes <- fixed_shapes(required_inputs(graph_of_onnx(state)), input_shapes)
  file <- state$file
  model <- structure(class = "onnx_model", list(
    ptr = new_opt_handle("onnx", list(state = state)), path = path, ir_version = as.integer(file$ir_version),
    opset = as.integer(c(file$opsets[names(file$opsets) %in% c("", "ai.onnx")], file$opsets)[[1]]),
    producer = file$producer, graph_name = file$graph$name, n_nodes = length(file$graph$nodes),
    n_weights = length(file$graph$weights), ops = unique(vapply(file$graph$nodes, function(node) node$key[2], "")),
    dtype = dtype
  ))
  # Extents that do not fit are an error now. Anything else may come only from the zeros.
  tryCatch(run_on_zeros(model), ggml_error = function(error) if (isTRUE(error$is_fatal)) stop(error))
  model
}

fixed_shapes <- function(ports, given) {
  if (!is.null(given) && (!is.list(given) || is.null(names(given)))) must_be("input_shapes", "a named list", given)
  for (name in setdiff(names(given), port_names(ports))) {
    warning(sprintf("`input_shapes` has an unknown input \"%s\".", name), call. = FALSE)
  }
  shapes <- lapply(ports, function(port) {
    shape <- given[[port$name]] %or% replace(as.double(port$shape), is.na(port$shape), 1)
    check_nd_shape(shape <- vapply(shape, as_whole, 1, "input_shapes", USE.NAMES = FALSE))
    shape
  })
  stats::setNames(shapes, port_names(ports))
}

onnx_state <- function(model) {
  if (!inherits(model, "onnx_model")) must_be("model", "what `onnx_load()` returned", model)
  opt_fields(model$ptr, "onnx", "model$ptr")$state
}

run_on_zeros <- function(model) onnx_run(model, lapply(onnx_state(model)$shapes, function(shape) numeric(prod(shape))))

# `inputs` are flat in ONNX's order, and so are the results, which have the attribute `shape`.
run_leniently <- function(state, inputs, shapes) {
  graph <- graph_of_onnx(state)
  types <- vapply(graph$inputs[match(names(inputs), port_names(graph$inputs))], `[[`, "", "type")
  arrays <- Map(inputs, types, shapes, f = function(values, type, shape) {
    dims <- if (length(shape) %in% 1:5) rev(shape)
    array_cast(
      ggml_array(
        shaped(as.double(values), dims), if (storage_of(type) == "f64") "f64" else "f32", cache_of(state)$device
      ),
      storage_of(type)
    )
  })
  results <- run_planned(state, list(arrays, lapply(shapes, toString)), function(arrays, ...) {
    lapply(run_graph(graph, Map(nd, arrays, shapes, types), run = run_or_skip), function(x) {
      if (!is.null(x$data)) list(values = without_attributes(x$data), shape = x$shape)
    })
  })
  stats::setNames(
    lapply(results, function(x) if (!is.null(x)) structure(as.double(x$values), shape = x$shape)), graph$outputs
  )
}

#' @rdname onnx_load
#' @export
onnx_run <- function(model, inputs) {
  state <- onnx_state(model)
  if (!is.list(inputs) || (length(inputs) > 0 && is.null(names(inputs)))) must_be("inputs", "a named list", inputs)
  failed <- function(kind, ...) refuse(kind, "ONNX inference failed: %s.", sprintf(...))
  for (name in setdiff(names(inputs), names(state$shapes))) failed("argument", "there is no input `%s`", name)
  for (name in names(state$shapes)) {
    size <- prod(state$shapes[[name]])
    if (!is_numbers(inputs[[name]]) || length(inputs[[name]]) != size) {
      failed("shape", "`%s` must be %.0f numbers, for the shape %s", name, size, shape_text(state$shapes[[name]]))
    }
  }
  lapply(run_leniently(state, inputs[names(state$shapes)], state$shapes), function(values) {
    dims <- rev(attr(values, "shape")[cumsum(attr(values, "shape") != 1) > 0])
    if (!is.null(values)) shaped(c(values), if (length(dims) > 1) dims)
  })
}

#' @rdname onnx_load
#' @exportS3Method stats::predict
predict.onnx_model <- function(object, x, batch_size = NULL, ...) {
  state <- onnx_state(object)
  if (!is.null(batch_size)) warning("`batch_size` is ignored, since the model has its own.", call. = FALSE)
  shapes <- state$shapes
  if (!is.list(x) || is.data.frame(x)) x <- stats::setNames(list(x), names(shapes)[1])
  for (name in setdiff(names(shapes), names(x))) refuse("argument", "Missing input `%s`.", name)
  # Each has a column for every sample.
  samples <- Map(x[names(shapes)], shapes, names(shapes), f = function(values, shape, name) {
    if (is.data.frame(values)) values <- numeric_matrix(values, name)
    width <- prod(shape[-1])
    has_rows <- !is.array(values) || holds_samples(dim(values), shape[-1])
    if (!is_numbers(values) || length(values) == 0 || !isTRUE(length(values) %% width == 0) || !has_rows) {
      refuse("shape", "`%s` must be numbers with the samples first, each of the shape %s.", name, shape_text(shape[-1]))
    }
    matrix(aperm(as.array(plain(values))), width)
  })
  count <- common_count(vapply(samples, ncol, 1), "the inputs are")
  size <- c(shapes[[1]], 1)[1]
  # The last batch is filled up with copies of its last sample.
  batches <- lapply(seq(0, count - 1, size), function(first) {
    run_leniently(state, lapply(samples, function(values) values[, base::pmin(first + seq_len(size), count)]), shapes)
  })
  outputs <- sapply(names(batches[[1]]), simplify = FALSE, function(name) {
    joined_batches(lapply(batches, `[[`, name), size, count)
  })
  if (length(outputs) == 1) outputs[[1]] else outputs
}

# Whether an array has one sample, or the samples first. Each is flat or has this shape, apart from extents of 1.
holds_samples <- function(dims, shape) {
  is_sample <- function(own) prod(own) == prod(shape) && (sum(own != 1) < 2 || sum(shape != 1) < 2 || same_extents(own))
  same_extents <- function(own) identical(as.double(own[own != 1]), as.double(shape[shape != 1]))
  is_sample(dims) || is_sample(dims[-1])
}

joined_batches <- function(parts, size, count) {
  if (is.null(parts[[1]])) {
    return(NULL)
  }
  shape <- attr(parts[[1]], "shape")
  shape <- if (isTRUE(shape[1] == size)) {
    c(count, shape[-1])
  } else {
    c(length(parts)[length(parts) > 1 || length(shape) == 0], shape)
  }
  aperm(array(unlist(parts)[seq_len(prod(shape))], rev(shape)))
}

#' @rdname onnx_load
#' @export
onnx_inputs <- function(model) lapply(onnx_state(model)$shapes, as.integer)

#' @rdname onnx_load
#' @export
onnx_summary <- function(model) {
  onnx_state(model)
  fields <- c(
    ir_version = "ir_version", opset_version = "opset", producer = "producer", graph_name = "graph_name",
    n_nodes = "n_nodes", n_initializers = "n_weights", ops = "ops"
  )
  lapply(fields, function(field) model[[field]])
}

#' @rdname onnx_load
#' @export
onnx_graph_info <- function(model, producer_of = NULL, consumer_of = NULL) {
  nodes <- onnx_state(model)$file$graph$nodes
  table <- list2DF(list(
    index = seq_along(nodes) - 1L, op_type = vapply(nodes, function(node) node$key[2], ""),
    output = vapply(nodes, function(node) node$outputs[1], ""), outputs = lapply(nodes, `[[`, "outputs"),
    inputs = lapply(nodes, `[[`, "inputs")
  ))
  has <- function(names, name) {
    is.null(name) | vapply(names, function(own) any(own %in% if (is.character(name)) name), NA)
  }
  table[has(table$outputs, producer_of) & has(table$inputs, consumer_of), ]
}

#' @rdname onnx_load
#' @export
onnx_device_info <- function(model) {
  backends <- unique(c(onnx_state(model)$file$device, "CPU"))
  kernels <- array_profile(run_on_zeros(model))
  kernels <- kernels[kernels$device %in% backends & nzchar(kernels$kernel), ]
  on_cpu <- kernels$device == "CPU"
  left_over <- table(toupper(kernels$kernel[on_cpu & length(backends) > 1]))
  list(
    backends = backends, n_backends = length(backends), n_splits = length(rle(kernels$device)$lengths),
    n_nodes = nrow(kernels), gpu_ops = sum(!on_cpu), cpu_ops = sum(on_cpu),
    cpu_only_ops = stats::setNames(as.integer(left_over), as.character(names(left_over))),
    actual_backend = backends[if (all(on_cpu)) length(backends) else 1]
  )
}

#' @export
print.onnx_model <- function(x, ...) {
  shapes <- onnx_state(x)$shapes
  writeLines(c(
    sprintf("ONNX Model \"%s\" by \"%s\", in opset %d", x$graph_name, x$producer, x$opset),
    sprintf("  Nodes: %d. Weights: %d, in %s.", x$n_nodes, x$n_weights, x$dtype),
    sprintf("  Input %s %s", names(shapes), vapply(shapes, shape_text, "")), paste("  Ops:", toString(x$ops))
  ))
  invisible(x)
}
