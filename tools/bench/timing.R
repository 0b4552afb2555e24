# Builds, times and checks one workload, for the scripts beside this one. Their arguments are those of tools/bench/run.

library(ggmlrs)
args <- c(commandArgs(trailingOnly = TRUE), "")
device <- strsplit(args[1], ":")[[1]]
gpu <- device[1] != "CPU"
invisible(ggml_set_n_threads(as.integer(args[2])))
backend <- ggml_backend_dev_init_with_impl(ggml_backend_dev_by_name(device[1]), c(device, "")[2])
if (is.null(backend)) stop(device[1], " has no implementation ", device[2], ".", call. = FALSE)
if (!gpu) invisible(ggml_backend_cpu_set_n_threads(backend, as.integer(args[2])))

# The workload in hand: the contexts of its inputs and of its nodes, the inputs, and the values that each repeats.
inputs <- NULL
x <- NULL
pending <- NULL
tiles <- NULL

set.seed(1)
types <- c(f32 = 0L, f16 = 1L, bf16 = 30L, q4_0 = 2L, q8_0 = 8L, q4_K = 12L, q6_K = 14L, i32 = 26L)

input <- function(type, ...) {
  tensor <- ggml_new_tensor(inputs, types[[type]], ...length(), c(...))
  pending[[length(pending) + 1]] <<- list(tensor = tensor, type = type, width = ..1, n = prod(...))
  tensor
}
f32 <- function(...) input("f32", ...)

# Random rows, encoded once and tiled: encoding gigabytes would take minutes.
fill <- function(tensor, type, width, n) {
  rows <- max(1, min(n, 250000) %/% width)
  values <- rnorm(rows * width, sd = 0.05)
  tile <- if (type == "i32") raw(4 * length(values)) else ggml_quantize_chunk(types[[type]], values, rows, width)
  tile <- rep(tile, max(1, min(2^24, ggml_nbytes(tensor)) %/% length(tile)))
  for (offset in seq(0, ggml_nbytes(tensor) - 1, length(tile))) {
    left <- ggml_nbytes(tensor) - offset
    ggml_backend_tensor_set_data(tensor, if (left < length(tile)) tile[seq_len(left)] else tile, offset)
  }
  matrix(values, width)
}

# Rows `at` of the i-th input, as the columns of a matrix.
rows_of <- function(i, at = 1) tiles[[i]][, (at - 1) %% ncol(tiles[[i]]) + 1, drop = FALSE]
last_rows <- function(i, count = 1) rows_of(i, pending[[i]]$n / pending[[i]]$width - (count - 1):0)

# Holds the last values of `output` against `want`, by the norm of their difference.
verify <- function(output, want, tolerance) {
  count <- if (is.null(want)) 64 else length(want)
  got <- ggml_backend_tensor_get_data(output, 4 * (ggml_nelements(output) - count), count)
  if (is.null(want)) return(stopifnot(is.finite(got), sd(got) > 0))
  error <- sqrt(sum((got - want)^2) / sum(want^2))
  if (!isTRUE(error < tolerance)) stop("relative error ", signif(error, 2))
}

median_ms <- function(work) {
  once <- function() {
    start <- Sys.time()
    work()
    as.numeric(Sys.time() - start, units = "secs") * 1e3
  }
  once()
  # An idle GPU lowers its clock, and takes a while to raise it again.
  warm <- Sys.time() + if (gpu) 1 else 0
  while (Sys.time() < warm) once()
  runs <- min(2000, max(5, 700 / once()))
  median(replicate(runs, once()))
}

# `outputs`, a tensor or a list of them, is evaluated once the two contexts exist, and `want` after the runs.
run <- function(name, outputs, want = NULL, tolerance = 1e-5) {
  if (!grepl(args[3], name)) return(invisible())
  inputs <<- ggml_init(16 * 2^20, no_alloc = TRUE)
  x <<- ggml_init(64 * 2^20, no_alloc = TRUE)
  pending <<- list()
  ms <- tryCatch(time_graph(outputs, want, tolerance), error = function(e) {
    message(name, ": ", conditionMessage(e))
    NA_real_
  })
  cat(sprintf("%s\t%.4f\n", name, ms))
}

time_graph <- function(outputs, want, tolerance) {
  graph <- ggml_build_forward_expand(x, outputs)
  buffer <- ggml_backend_alloc_ctx_tensors(inputs, backend)
  tiles <<- lapply(pending, do.call, what = fill)
  sched <- ggml_backend_sched_new(list(backend), parallel = FALSE, graph_size = 8192)
  on.exit({
    ggml_backend_sched_free(sched)
    ggml_backend_buffer_free(buffer)
    ggml_free(x)
    ggml_free(inputs)
  })
  stopifnot(ggml_backend_sched_alloc_graph(sched, graph))
  ms <- median_ms(function() if (ggml_backend_sched_graph_compute(sched, graph) != 0) stop("compute failed"))
  verify(if (is.list(outputs)) outputs[[length(outputs)]] else outputs, want, tolerance)
  ms
}
