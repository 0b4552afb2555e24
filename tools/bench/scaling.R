# How the time of loops and of compiling grows with their length, and the memory of loops over chunks.
# Usage: Rscript scaling.R cpu|gpu THREADS [PATTERN]
args <- c(commandArgs(trailingOnly = TRUE), "")
suppressPackageStartupMessages(library(ggmlrs))
invisible(ggml_set_n_threads(as.integer(args[2])))
put <- function(x) array_eval(ggml_array(x, device = args[1]))[[1]]

# `prepare` is given each size, and returns the function to time.
grows <- function(name, sizes, prepare) {
  if (!grepl(args[3], name)) return(invisible())
  seconds <- vapply(sizes, function(size) {
    run <- prepare(size)
    system.time(array_eval(run()))[["elapsed"]]
  }, 0)
  cat(name, sprintf("%d: %.3f s", sizes, seconds), sep = "\t", fill = 200)
}

fill_rows <- function(x, v) {
  for (i in seq_len(nrow(x))) x[i, ] <- v * i
  x
}
recurrence <- function(x) {
  state <- 0
  for (i in seq_len(nrow(x))) state <- tanh(state / 2 + x[i, ])
  sum(state)
}
on_rows <- function(f) {
  function(rows) {
    x <- put(matrix(0.1, rows, 1000))
    v <- put(1:1000 / 1000)
    function() f(x, v)
  }
}
rows <- c(2000, 8000)
grows("fill_rows", rows, on_rows(fill_rows))
grows("fill_and_read_rows", rows, on_rows(function(x, v) {
  for (i in seq_len(nrow(x))) {
    x[i, ] <- v * i
    as.numeric(x[i, 1])
  }
  x
}))
grows("fill_rows_compiled", rows, on_rows(function(x, v) array_compile(fill_rows)(x, v)))
grows("fill_rows_gradient", rows, on_rows(function(x, v) array_grad(function(v) sum(fill_rows(x, v)^2))(v)))
grows("recurrence_gradient", rows, on_rows(function(x, v) array_grad(recurrence)(x)))
grows("read_transposed", rows, on_rows(function(x, v) {
  x <- t(x)
  for (i in seq_len(ncol(x))) as.numeric(x[7 * i])
}))

# Each round of these adds four nodes.
compiling <- function(x, round) {
  function(nodes) {
    function() array_compile(function(x) Reduce(function(y, i) round(y, x), seq_len(nodes / 4), x))(x)
  }
}
nodes <- c(1e4, 1e5)
grows("compile_chain", nodes, compiling(put(1:1000 / 1000), function(y, x) tanh(y * x + x) - x))
grows("compile_reductions", nodes, compiling(put(1:1000 / 1000), function(y, x) tanh(y / sum(y)) + x))
grows("compile_products", nodes, compiling(put(diag(16)), function(y, x) tanh(y %*% x) + x))

# The most memory of a new process that adds up the cross products of 100 chunks of 16 MB. It needs Linux.
peak_of_chunks <- function(wrap) {
  code <- bquote({
    library(ggmlrs)
    total <- 0
    for (i in 1:100) total <- total + crossprod(.(wrap)(matrix(i, 2e4, 100)))
    stopifnot(as.numeric(total[1]) > 0)
    cat(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE)))
  })
  script <- tempfile()
  writeLines(deparse(code), script)
  as.numeric(system2(file.path(R.home("bin"), "R"), c("--no-echo", paste0("--file=", script)), stdout = TRUE)) / 1024
}
if (grepl(args[3], "chunks") && args[1] == "cpu") {
  wraps <- expression(base = identity, f32 = \(x) ggml_array(x, "f32", "cpu"), f64 = \(x) ggml_array(x, "f64", "cpu"))
  cat("chunks", sprintf("%s: %.0f MiB", names(wraps), vapply(wraps, peak_of_chunks, 0)), sep = "\t", fill = 200)
}
