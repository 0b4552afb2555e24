#' Pipelines across GPUs
#'
#' `ggml_pp_forward()` runs a model in stages, each on its own device, as one graph. `ggml_pp_dp_forward()` shares the
#' rows of `x` among several such pipelines, which run at the same time.
#'
#' A stage is a list of:
#'
#' * `device`: a Vulkan device, by its index from 0 or by its name.
#' * `in_shape`: one or two extents. They must hold as many values as the stage before gives.
#' * `build`: a function of a context without storage and the F32 input. It returns the output tensor, or a list of the
#'   `output` and a function `set_weights`, which is called once the stage's tensors have storage.
#' @param stages A list of stages.
#' @param x The input. For `ggml_pp_dp_forward()`, a matrix with a sample in each row.
#' @param out_shape The extents of the last stage's output.
#' @param mem_per_stage The `mem_size` of each stage's context.
#' @param make_stages A function of a replica's devices and its number of samples, which returns its stages. The first
#'   is given a column for each sample.
#' @inheritParams split_products
#' @param out_ncol The number of outputs for each sample.
#' @returns `ggml_pp_forward()` returns a vector, and `ggml_pp_dp_forward()` a matrix with a row for each sample.
#' @name pipelines
#' @examples
#' stage <- function(device, build) list(device = device, in_shape = 3, build = build)
#' last <- ggml_vulkan_device_count() - 1
#' if (last >= 0) ggml_pp_forward(list(stage(0, ggml_sqr), stage(last, ggml_neg)), 1:3, out_shape = 3)
NULL

#' @rdname pipelines
#' @export
ggml_pp_forward <- function(stages, x, out_shape, mem_per_stage = 16L * 1024L * 1024L) {
  start_pipeline(stages, x, prod(as_extents(out_shape, "out_shape", 5)), mem_per_stage)()
}

#' @rdname pipelines
#' @export
ggml_pp_dp_forward <- function(make_stages, x, replicas, out_ncol, mem_per_stage = 16L * 1024L * 1024L) {
  if (!is.function(make_stages)) must_be("make_stages", "a function", make_stages)
  out_ncol <- as_whole(out_ncol, "out_ncol", 1, .Machine$integer.max)
  over_replicas(as_numeric_matrix(x, "x"), replicas, out_ncol, function(devices, rows) {
    finish <- start_pipeline(make_stages(devices, nrow(rows)), t(rows), out_ncol * nrow(rows), mem_per_stage)
    function() t(matrix(finish(), out_ncol))
  })
}

as_extents <- function(shape, name, most) {
  if (!is.numeric(shape) || !length(shape) %in% seq_len(most)) must_be(name, sprintf("1 to %d extents", most), shape)
  vapply(shape, as_whole, 0, name = name)
}

check_flow <- function(given, giver, wanted, taker) {
  if (given != wanted) refuse("shape", "%s has %.0f values, but %s takes %.0f.", giver, given, taker, wanted)
}

# Builds a stage on its device, with its weights set.
build_stage <- function(stage, name, mem_size) {
  if (!is.list(stage) || !is.function(stage[["build"]])) {
    must_be(name, "a list of `device`, `in_shape` and a function `build`", stage)
  }
  shape <- as_extents(stage[["in_shape"]], paste0(name, "$in_shape"), 2)
  backend <- ggml_vulkan_init(device_index(stage[["device"]], paste0(name, "$device")))
  ctx <- ggml_init(as_whole(mem_size, "mem_per_stage"), no_alloc = TRUE)
  input <- ggml_new_tensor(ctx, GGML_TYPE_F32, length(shape), shape)
  built <- stage[["build"]](ctx, input)
  if (!is.list(built)) built <- list(output = built)
  if (!inherits(built[["output"]], "ggml_tensor")) must_be(paste0(name, "$build()"), "a tensor", built[["output"]])
  buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend)
  set_weights <- built[["set_weights"]]
  if (is.function(set_weights)) set_weights() else if (!is.null(set_weights)) must_be(
    "set_weights", "a function", set_weights
  )
  list(backend = backend, ctx = ctx, input = input, output = built[["output"]], buffer = buffer)
}

# Starts the stages on `x`, and returns the function that waits for their `count` results.
start_pipeline <- function(stages, x, count, mem_size) {
  if (!is.list(stages) || length(stages) == 0) must_be("stages", "a non-empty list", stages)
  if (!is.numeric(x)) must_be("x", "numeric", x)
  labels <- sprintf("stages[[%d]]", seq_along(stages))
  stages <- Map(build_stage, stages, labels, list(mem_size))
  field <- function(name) lapply(stages, `[[`, name)
  sizes <- function(name) vapply(field(name), function(tensor) ggml_nelements(tensor), 0)
  givers <- c("`x`", sprintf("the output of `%s`", labels))
  Map(check_flow, c(length(x), sizes("output")), givers, c(sizes("input"), count), c(labels, "the result"))
  ggml_set_f32(stages[[1]]$input, x)
  handovers <- Map(function(from, to) ggml_cpy(to$ctx, from$output, to$input), stages[-length(stages)], stages[-1])
  roots <- c(handovers, field("output")[length(stages)])
  finish <- start_graph(field("backend"), roots, field("buffer"))
  function() finish(length(roots))
}
