#' Run an ONNX model
#'
#' `onnx_function()` reads a model, and gives an R function of its inputs. That runs on [arrays][ggml_array], so it has
#' their speed, their devices and their gradients.
#'
#' The function takes the inputs by name or by position, as plain values or arrays. Shapes are those of the model, with
#' R's indexing: `x[i, j]` is the model's element `[i - 1, j - 1]`, and a scalar has length 1. So a batch of images is
#' an array of samples, channels, lines and columns. Whole doubles serve for integers. Extents that the model leaves
#' open follow each call, and each shape is planned once.
#'
#' To fine-tune a model, pass any of its `onnx_weights()` as the function's argument `.weights`, and take the gradient
#' by those. The function can be saved with [saveRDS()].
#'
#' A model with an operator or an attribute that is not supported is refused when it is read, with a list of all those.
#' Opsets up to 29 are known. Integers are exact up to 2^53. External weights must lie in the model's folder.
#'
#' Models that are quantised dynamically, or in the QDQ format, run as they are. The QOperator format mostly needs
#' operators of onnxruntime's own, which are not supported.
#' @param path The path of a file.
#' @param device As for [ggml_array()].
#' @param type `NULL` keeps the model's types. `"f16"` and `"bf16"` store the larger weights in 16 bits, and round the
#'   queries, keys and values of attention to that type. `"f32"` and `"f64"` become the type of all reals.
#' @param f A function from `onnx_function()`.
#' @returns `onnx_function()` returns a function, which gives a named list of arrays. Integers of 32 bits or more
#'   come as `"f64"`. Labels of classes come as strings. `onnx_weights()` returns a named list of the
#'   model's real weights, without its single numbers.
#' @seealso [onnx_write()], `vignette("onnx")`
#' @examples
#' path <- tempfile(fileext = ".onnx")
#' weight <- matrix(1:6 / 10, 3)
#' onnx_write(function(x) tanh(x %*% weight), list(x = diag(3)), path, batch = 1)
#'
#' f <- onnx_function(path, "cpu")
#' f
#' f(x = rbind(1:3))
#' array_grad(function(weights) sum(f(diag(3), .weights = weights)$output))(onnx_weights(f))
#' unlink(path)
#' @export
onnx_function <- function(path, device = "auto", type = NULL) {
  model <- read_onnx(path, device, type)
  graph_of_onnx(model)
  function_of_onnx(model)
}

# What is saved with a function: the file as it was parsed, and the settings. docs/onnx.md describes it.
read_onnx <- function(path, device, type) {
  file <- checked(rs_onnx_read(expanded(path), device, type))
  # Where small weights have stayed on the CPU, large inputs may still go to a GPU.
  name <- if (identical(device, "auto") && file$device == "CPU") "auto" else file$device
  model <- list2env(list(version = 1L, file = file, device = name, precision = type), parent = emptyenv())
  if (!is_string(device)) assign("device", device, cache_of(model))
  model
}

function_of_onnx <- function(model) {
  force(model)
  structure(function(..., .weights = NULL) run_onnx(model, list(...), .weights), class = c("onnx_function", "function"))
}

graph_of_onnx <- function(model) {
  cache <- cache_of(model)
  if (is.null(cache$graph)) {
    if (model$version != 1) refuse("unsupported", "this function was saved by a later ggmlrs. Update the package.")
    dialect <- if (isTRUE(model$is_lenient)) lenient_dialect() else list(operators = onnx_operators())
    cache$graph <- checked_model(model$file, model$precision, dialect)
    is_here <- model$device %in% c("auto", "CPU") || !is.null(ggml_backend_dev_by_name(model$device))
    cache$device <- cache$device %or% if (is_here) model$device else "auto"
  }
  cache$graph
}

# Saved functions call this by its name, so that and its arguments must stay.
run_onnx <- function(model, arguments, weights) {
  graph <- graph_of_onnx(model)
  cache <- cache_of(model)
  layout <- input_layout(graph, cache, arguments)
  inputs <- layout$positions
  for (index in seq_along(inputs)) {
    inputs[[index]] <- onnx_input(arguments[[inputs[[index]]]], layout$ports[[index]], cache$device)
  }
  weights <- checked_onnx_weights(graph, weights, cache$device)
  results <- run_on_whole_numbers(model, layout, inputs, weights, function(inputs, weights, ...) {
    add_hint <- function(error) blame_open_extents(error, layout$ports, layout$shapes)
    inputs <- lapply(Map(from_r_order, inputs, layout$shapes, lapply(layout$ports, `[[`, "type")), nd_stored)
    weights <- Map(
      function(values, old) from_r_order(values, old$shape, old$type), weights, graph$weights[names(weights)]
    )
    outputs <- withCallingHandlers(run_graph(graph, inputs, replaced = weights), ggml_error_shape = add_hint)
    lapply(outputs, in_r_order)
  })
  `names<-`(lapply(results, with_labels), graph$outputs)
}

# `f` is compiled, unless its shapes or branches turn out to depend on the values of its arguments.
run_planned <- function(model, arguments, f) {
  cache <- cache_of(model)
  if (!is_tracing() && !isTRUE(cache$reads_data)) {
    result <- tryCatch(run_compiled(f, model, arguments), onnx_reads_data = function(condition) NULL)
    if (!is.null(result)) {
      return(result)
    }
    cache$reads_data <- TRUE
  }
  finished(call_with(f, arguments))
}

from_r_order <- function(values, shape, type) nd_transposed(nd(values, rev(shape), type))

# An array with the value's shape. Strings and the names of columns become attributes, which a plan can keep.
in_r_order <- function(x) {
  if (x$type == "sequence") {
    return(lapply(x$items, in_r_order))
  }
  data <- as_array(nd_transposed(nd_stored(x))$data)
  is_integer <- !is_real_type(x$type) && !x$type %in% c("bool", "int32", "int64", "uint32", "uint64")
  data <- flattened(
    array_cast(data, if (is_integer) "integer" else if (x$type %in% half_types) x$type else storage_of(x$type))
  )
  if (nd_rank(x) %in% 2:5) data <- shaped(data, x$shape, if (!is.null(x$columns)) list(NULL, x$columns))
  if (is.null(x$levels) && nd_rank(x) <= 5) data else list(codes = data, labels = x$levels, dims = as.list(x$shape))
}

# No array holds strings, or has more than five axes, so those become plain.
with_labels <- function(result) {
  if (!is.list(result) || is.null(result[["codes"]])) {
    return(if (is.list(result)) lapply(result, with_labels) else result)
  }
  values <- as.vector(result$codes)
  shaped(
    if (is.null(result$labels)) values else result$labels[values], if (length(result$dims) > 1) unlist(result$dims)
  )
}

#' @rdname onnx_function
#' @export
onnx_weights <- function(f) {
  if (!inherits(f, "onnx_function")) must_be("f", "a function from `onnx_function()`", f)
  model <- environment(f)$model
  lapply(tunable_weights(graph_of_onnx(model)), function(x) array_to(in_r_order(x), cache_of(model)$device))
}

tunable_weights <- function(graph) {
  resizing <- Filter(function(node) node$operator %in% c("Resize", "Upsample"), graph$nodes)
  weights <- graph$weights[setdiff(names(graph$weights), unlist(lapply(resizing, function(node) node$inputs[-1])))]
  Filter(function(x) is_real_type(x$type) && nd_rank(x) %in% 1:5, weights)
}

checked_onnx_weights <- function(graph, weights, device) {
  if (length(weights) == 0) {
    return(list())
  }
  if (!is.list(weights) || is.null(names(weights))) {
    must_be(".weights", "a named list, as from `onnx_weights()`", weights)
  }
  Map(weights, names(weights), f = function(values, name) {
    old <- graph$weights[[name]]
    if (is.null(old) || !is_real_type(old$type)) refuse("argument", "the model has no weight \"%s\".", name)
    port <- list(name = name, shape = old$shape, type = old$type, symbols = "")
    input_shapes(list(port), list(values))
    onnx_input(values, with_input_rules(port), device)
  })
}

#' @export
print.onnx_function <- function(x, ...) {
  model <- environment(x)$model
  graph <- graph_of_onnx(model)
  lines <- function(ports) {
    types <- vapply(ports, function(port) onnx_type_named(port$code, model), "")
    shapes <- ifelse(is.na(types), "", paste(types, vapply(ports, port_shape_text, "")))
    trimws(sprintf("  %s %s", format(encodeString(port_names(ports))), shapes), "right")
  }
  count <- sum(vapply(graph$weights, function(weight) prod(weight$shape), 1))
  writeLines(c(
    sprintf(
      "<onnx_function> with %d nodes and %s weights, on %s", length(model$file$graph$nodes),
      format(count, big.mark = ",", scientific = FALSE), model$file$device
    ),
    "Inputs:", lines(required_inputs(graph)), "Outputs:", lines(model$file$graph$outputs)
  ))
  invisible(x)
}
