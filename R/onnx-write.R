#' Write a function or a model as ONNX
#'
#' This traces `f` on example inputs, as [array_compile()] does, and writes the graph in opset 18. Whatever else `f`
#' uses, such as its fitted parameters, becomes the file's weights.
#'
#' The file's inputs and outputs have R's shapes, so a vector has one axis. Nested lists are flattened, and their names
#' joined with dots. Integers are `int64` there, and cannot be missing. A missing logical is false.
#' Layers, loops and gradients can be written. What ONNX lacks is an error that names it: decompositions, sparse
#' products, gamma functions, [random arrays][array_rnorm], and an `if` that depends on the inputs, for which there is
#' [array_if()]. R's own random numbers become constants, with a warning.
#' @param f A function of arrays, or a fitted [model of layers][ggml_model_sequential], which takes its samples first.
#' @param inputs A list of examples of the arguments, by name or by position. Numbers and logicals become inputs of the
#'   file, and anything else is fixed, a factor too.
#' @param path The path of the file, which is replaced only once it is whole.
#' @param type The type of the inputs that are plain doubles: `"f32"`, `"f64"` or `"f16"`.
#' @param batch The axis that may have any extent, or `NULL` for none. A named vector gives one for each input that has
#'   a batch. `f` is then traced at the sizes 37, 46 and 131, and must treat all sizes as it treats those. So the
#'   file does not suit a batch that has fewer samples than `f` picks, as `tail(x, 3)` and `x[1:5]` do. Unless `f` has
#'   loops of arrays, the file is tried on up to 256 samples of the example, and a warning says if it differs from `f`.
#' @returns `path`, invisibly.
#' @seealso [onnx_function()], `vignette("onnx")`
#' @examples
#' beta <- coef(glm(am ~ wt, binomial, mtcars))
#' path <- tempfile(fileext = ".onnx")
#' fitted <- function(wt) list(manual = plogis(beta[1] + beta[2] * wt))
#' onnx_write(fitted, list(wt = 1:2 / 2), path, batch = 1)
#' onnx_function(path, "cpu")(c(2, 3, 4))
#' unlink(path)
#' @export
onnx_write <- function(f, inputs, path, type = "f32", batch = if (is.function(f)) NULL else 1) {
  force(batch)
  type <- as_choice(type, "type", c("f32", "f64", "f16"))
  if (!is.list(inputs) || is.data.frame(inputs)) inputs <- list(inputs)
  may_depend_on_size <- !is_model(f) && !is.null(batch)
  if (is_model(f)) {
    inputs <- model_examples(f, inputs)
    f <- predicting_function(f)
  } else {
    check_function(f)
    inputs <- named_arguments(f, lapply(inputs, as_lists))
  }
  inputs <- map_leaves(inputs, is_numbers, function(x) {
    if (is_array(x)) x else ggml_array(x, type, "cpu")
  })
  if (length(leaves_of(inputs, is_array)) == 0) must_be("inputs", "a list with some numbers", inputs)
  traces <- if (is.null(batch)) list(traced_ports(inputs, f)) else traces_by_size(f, inputs, batch)
  checked(rs_onnx_write(unname(traces), as.double(names(traces)), expanded(path)))
  if (may_depend_on_size) try_on_example(path, f, with_batch_of(function(extent) min(extent, 256), inputs, batch))
  invisible(path)
}

# Warns if the file gives other numbers than `f`. Loops are left out, since reading would unroll them.
try_on_example <- function(path, f, inputs) {
  written <- onnx_function(path, "cpu")
  if (any(vapply(graph_of_onnx(environment(written)$model)$nodes, `[[`, "", "operator") %in% c("Loop", "Scan"))) {
    return()
  }
  numbers <- function(code) {
    tryCatch(unname(lapply(named_ports(code, "output"), as.double)), error = function(error) NULL)
  }
  wanted <- suppressWarnings(numbers(call_with(array_compile(f), inputs)))
  got <- numbers(call_with(written, unname(leaves_of(inputs, is_array))))
  if (!is.null(wanted) && !is.null(got) && !isTRUE(all.equal(wanted, got, tolerance = 0.01))) {
    warning(call. = FALSE, paste(
      "the file does not give the results of `f` for the example.",
      "If `f` treats a batch of that size in another way than larger ones, leave out `batch`."
    ))
  }
}

# The last size is far from the others, to show up what changes on the way. A function that cannot take so many samples,
# as one with a table of positions may not, gets a near one.
traces_by_size <- function(f, inputs, batch) {
  at <- function(size) stats::setNames(list(traced_ports(with_batch_of(function(extent) size, inputs, batch), f)), size)
  c(at(37), at(46), tryCatch(at(131), error = function(error) at(47)))
}

# Those without a name get that of their parameter, if there is one.
named_arguments <- function(f, arguments) {
  labels <- names(arguments) %or% character(length(arguments))
  positions <- matched_positions(f, arguments)
  is_unnamed <- labels[positions] == "" & nzchar(names(positions) %or% "")
  labels[positions[is_unnamed]] <- names(positions)[is_unnamed]
  stats::setNames(arguments, labels)
}

# The inputs, with their samples repeated or cut to the `size_for` their own number.
with_batch_of <- function(size_for, inputs, batch) {
  if (!is.numeric(batch) || (is.null(names(batch)) && length(batch) != 1) || !all(names(batch) %in% names(inputs))) {
    must_be("batch", "one axis, or axes with the names of inputs", batch)
  }
  for (input in if (is.null(names(batch))) seq_along(inputs) else names(batch)) {
    inputs[[input]] <- map_leaves(inputs[[input]], is_array, function(x) {
      axis <- as_whole(if (is.character(input)) batch[[input]] else batch, "batch", 1, length(dims_of(x)))
      rows <- rep_len(seq_len(dims_of(x)[axis]), size_for(dims_of(x)[axis]))
      if (is.null(dim(x))) unname(x)[rows] else taken_along(x, axis, rows)
    })
  }
  inputs
}

# The arrays of a nested list, with their paths as names.
named_ports <- function(tree, otherwise, path = character()) {
  if (!is.list(tree)) {
    return(
      if (is_numbers(tree)) {
        stats::setNames(list(tree), paste(c(if (length(path) == 0) otherwise, path), collapse = "."))
      }
    )
  }
  labels <- names(tree) %or% character(length(tree))
  unnamed <- if (length(path) > 0) seq_along(tree) else paste0(otherwise, if (length(tree) > 1) seq_along(tree))
  steps <- ifelse(nzchar(labels), labels, unnamed)
  do.call(c, unname(Map(function(part, step) named_ports(part, otherwise, c(path, step)), unclass(tree), steps)))
}

# A list of the placeholders of the inputs, and one of the results.
traced_ports <- function(inputs, f) {
  with_trace(function(trace) {
    arguments <- checked(rs_compiled_placeholders(trace, inputs, FALSE))$arguments
    no_key <- function() {
      refuse("unsupported", "ONNX has no way to express random numbers, as of `array_runif()` or dropout.")
    }
    results <- with_settings(list(next_key = no_key, like = first_array(arguments), is_exporting = TRUE), {
      warn_if_random(call_traced(f, arguments))
    })
    if (!is.null(checked(rs_trace_guard()))) {
      refuse("unsupported", paste(
        "`f` reads the values of its inputs, as `if`, `which()`, `sort()`, `qr()` and `eigen()` do, so a file would",
        "suit only these. There are `array_if()`, `ifelse()` and `array_sort()`."
      ))
    }
    ports <- list(named_ports(arguments, "input"), named_ports(results, "output"))
    if (length(ports[[2]]) == 0) must_be("f()", "numbers, or a list of those", results)
    labels <- unlist(lapply(ports, names))
    for (name in labels[duplicated(labels) | startsWith(labels, "/")]) {
      refuse(
        "argument", "\"%s\" cannot name an input or a result: those must all differ, and not begin with a slash.", name
      )
    }
    ports
  })
}

model_examples <- function(model, inputs) {
  network <- network_of(model)
  batches <- model_inputs(model, network, inputs)
  examples <- Map(batches, parts_of_x(network, inputs), f = function(batch, given) {
    if (is.integer(given)) given else array(0, dim(given))
  })
  own <- if (length(examples) == 1) "x" else vapply(network$nodes[network$inputs], `[[`, "", "name")
  stats::setNames(examples, if (length(examples) == 1 && isTRUE(nzchar(names(inputs)))) names(inputs) else own)
}

# As ggml_predict(), for arrays.
predicting_function <- function(model) {
  network <- network_of(model)
  weights <- settled_weights(model, network, "cpu")
  function(...) {
    inputs <- Map(function(x, node) samples_last(x, node$shape), list(...), network$nodes[network$inputs])
    outputs <- lapply(run_network(network, weights, inputs), function(output) {
      samples <- utils::tail(dim(output$values), 1)
      t(shaped(output$values, c(length(output$values) / samples, samples)))
    })
    if (length(outputs) == 1) {
      outputs[[1]]
    } else {
      stats::setNames(outputs, vapply(network$nodes[network$outputs], `[[`, "", "name"))
    }
  }
}
