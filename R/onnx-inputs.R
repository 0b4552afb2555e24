# Matching the arguments of an ONNX function to its model's inputs, and checking their shapes and values.

# The `positions` of the inputs among the arguments, with their `ports` and `shapes`. Checking those would be much of
# the time of a small model, so the last answer is kept.
input_layout <- function(graph, cache, arguments) {
  key <- lapply(arguments, function(x) list(typeof(x), class(x), dim(x), length(x)))
  if (!identical(key, cache$layout$key)) {
    positions <- matched_inputs(graph, stats::setNames(as.list(seq_along(arguments)), names(arguments)))
    ports <- graph$inputs[match(names(positions), port_names(graph$inputs))]
    ports <- lapply(ports, with_input_rules)
    given <- arguments[unlist(positions)]
    shapes <- input_shapes(ports, given)
    cache$layout <- list(
      key = key, positions = positions, ports = ports, shapes = shapes,
      whole_arrays = which(!is_real_type(vapply(ports, `[[`, "", "type")) & vapply(given, is_array, NA)),
      flat_shapes = toString(shapes[lengths(shapes) > 5])
    )
  }
  cache$layout
}

port_names <- function(ports) vapply(ports, `[[`, "", "name")

required_inputs <- function(graph) Filter(function(port) is.null(graph$weights[[port$name]]), graph$inputs)

# By name, in the model's order.
matched_inputs <- function(graph, arguments) {
  all <- port_names(graph$inputs)
  required <- port_names(required_inputs(graph))
  if (is.null(names(arguments)) && length(arguments) == length(required)) {
    return(stats::setNames(arguments, required))
  }
  given <- names(arguments) %or% character(length(arguments))
  given[given == ""] <- setdiff(required, given)[seq_len(sum(given == ""))]
  wrong <- c(
    if (anyNA(given)) "There are too many inputs.", sprintf("There is no input `%s`.", setdiff(given, c(all, NA))),
    sprintf("`%s` is given twice.", given[duplicated(given, NA)]), sprintf("`%s` is missing.", setdiff(required, given))
  )
  if (length(wrong) > 0) refuse("argument", "%s The model takes %s.", wrong[1], toString(sprintf("`%s`", required)))
  stats::setNames(arguments, given)[intersect(all, given)]
}

port_shape_text <- function(port) {
  if (is.null(port$shape)) {
    return("any shape")
  }
  extents <- ifelse(is.na(port$shape), ifelse(nzchar(port$symbols), port$symbols, "?"), sprintf("%.0f", port$shape))
  sprintf("[%s]", toString(extents))
}

# The shape of each, which must be one that its port allows.
input_shapes <- function(ports, inputs) {
  Map(ports, inputs, f = function(port, x) {
    if (!is_numbers(x) && !is.raw(x) && !is.data.frame(x)) {
      must_be(port$name, "an array, or numeric or logical values", x)
    }
    shape <- as.double(dim(x) %or% length(x))
    wanted <- port$shape %or% shape
    # One value serves for any shape that has just one.
    if (length(x) == 1 && is.null(dim(x))) shape <- rep(1, length(wanted))
    if (length(shape) != length(wanted) || any(shape != wanted, na.rm = TRUE)) {
      refuse(
        "shape", "`%s` has the shape %s, but the model takes %s.", port$name, shape_text(shape), port_shape_text(port)
      )
    }
    shape
  })
}

# Extents of the same name need not be equal in every model, but a difference is the likely cause of an error of shapes.
blame_open_extents <- function(error, ports, shapes) {
  extents <- do.call(rbind, Map(ports, shapes, f = function(port, shape) {
    is_named <- is.na(port$shape) & nzchar(port$symbols)
    if (any(is_named)) data.frame(input = port$name, symbol = port$symbols[is_named], extent = shape[is_named])
  }))
  first <- match(extents$symbol, extents$symbol)
  for (row in which(extents$extent != extents$extent[first])) {
    error$message <- sprintf(
      "%s The extent \"%s\" is %.0f in `%s`, but %.0f in `%s`.", error$message, extents$symbol[row],
      extents$extent[first[row]], extents$input[first[row]], extents$extent[row], extents$input[row]
    )
    stop(error)
  }
}

# A port with the `storage` of its inputs, and the `bounds` of those if they are whole numbers.
with_input_rules <- function(port) {
  port$storage <- if (port$type %in% half_types) port$type else storage_of(port$type)
  port$bounds <- if (port$type == "bool") c(0, 2) else if (!is_real_type(port$type)) integer_bounds(port$type)
  port
}

# An array in the port's type. One of more than five axes is flat.
onnx_input <- function(x, port, device) {
  if (is.list(x) && is.data.frame(x)) x <- numeric_matrix(x, port$name)
  if (is.raw(x)) x <- `attributes<-`(as.double(x), attributes(x))
  if (!is.null(port$bounds) && !is_array(x)) check_whole_input(x, port)
  if (length(dim(x)) > 5) dim(x) <- NULL
  if (!is.null(dimnames(x)) || !is.null(names(x))) x <- unname(x)
  if (port$storage != "logical" && (is.integer(x) || is.double(x)) && !is_array(x)) {
    storage.mode(x) <- "double"
    return(ggml_array(x, port$storage, device))
  }
  # An array of whole numbers keeps its type until it has been checked.
  if (is.null(port$bounds) || !is_array(x)) x <- array_cast(x, port$storage)
  if (identical(device, "auto") && !info_of(x)$plain) x else array_to(x, device)
}

is_whole_within <- function(values, bounds) {
  !is.na(values) & values == trunc(values) & values >= bounds[1] & values <= bounds[2] - 1
}

check_whole_input <- function(x, port) {
  values <- as.double(x)
  is_right <- is_whole_within(values, port$bounds)
  if (!all(is_right)) {
    refuse("argument", "`%s` has %s, but its type is %s.", port$name, format(values[!is_right][1]), port$type)
  }
}

# Within a trace, the check becomes part of the graph if the values cannot be read.
required_whole <- function(x, port) {
  if (!is_traced(x)) {
    check_whole_input(x, port)
    return(x)
  }
  message <- sprintf("`%s` has a value that its type, %s, cannot hold.", port$name, port$type)
  required(x, is_whole_within(array_cast(x, "f64"), port$bounds), message)
}

# As run_planned(). Arrays that stand for whole numbers are checked within the plan, which spares a GPU another run, and
# are read only to name a fault. The model sees 0 for a wrong value, which might otherwise keep a loop going.
run_on_whole_numbers <- function(model, layout, inputs, weights, f) {
  whole <- layout$whole_arrays
  if (length(whole) == 0 || is_tracing()) {
    if (length(whole) > 0) inputs[whole] <- Map(required_whole, inputs[whole], layout$ports[whole])
    return(run_planned(model, list(inputs, weights, layout$flat_shapes), f))
  }
  name_fault <- function(...) Map(check_whole_input, inputs[whole], layout$ports[whole])
  with_check <- function(inputs, ...) {
    fit <- Map(function(x, port) is_whole_within(array_cast(x, "f64"), port$bounds), inputs[whole], layout$ports[whole])
    inputs[whole] <- Map(array_where, fit, inputs[whole], FALSE)
    list(outputs = f(inputs, ...), all_fit = Reduce(`&`, lapply(fit, all)))
  }
  # The further argument tells its plans from the model's others.
  arguments <- list(inputs, weights, layout$flat_shapes, toString(whole))
  result <- withCallingHandlers(run_planned(model, arguments, with_check), ggml_error = name_fault)
  if (!as.logical(result$all_fit)) name_fault()
  result$outputs
}
