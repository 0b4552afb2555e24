# The workloads of linalg-peer.py. Prints one line a workload: name, median milliseconds, with the data on the device.
# Usage: Rscript linalg.R cpu|gpu THREADS [PATTERN]

library(ggmlrs)
arguments <- c(commandArgs(TRUE), "")
device <- arguments[1]
invisible(ggml_set_n_threads(as.integer(arguments[2])))
n <- if (device == "gpu") 8192 else 2048
set.seed(1)

median_ms <- function(run) {
  once <- function() {
    # This frees the last result, as PyTorch does at once.
    gc(full = FALSE)
    start <- Sys.time()
    run()
    as.numeric(Sys.time() - start, units = "secs") * 1e3
  }
  once()
  # An idle GPU lowers its clock, and takes a while to raise it again.
  warm <- Sys.time() + if (device == "gpu") 1 else 0
  while (Sys.time() < warm) once()
  median(replicate(5, once()))
}

measure <- function(name, work) {
  if (grepl(arguments[3], name)) {
    gc()
    ms <- eval(bquote(with_arrays(median_ms(function() array_eval(.(substitute(work)))))), globalenv())
    cat(sprintf("%s\t%.2f\n", name, ms))
  }
}

normals <- function(type, ...) `dim<-`(array_rnorm(prod(...), type = type, device = device), c(...))

for (type in c("f32", "f64")) {
  x <- normals(type, n, n)
  spd <- tcrossprod(x) / n + diag(n)
  tall <- normals(type, n * 8, n / 8)
  half <- spd[1:(n / 2), 1:(n / 2)] * 1
  small <- array_vectorise(function(a) tcrossprod(a) + diag(16))(normals(type, 16, 16, 10000))
  array_eval(x, spd, tall, half, small)
  batched <- array_compile(array_vectorise(chol))
  label <- function(name) paste(name, type, sep = "_")
  measure(label("gemm"), x %*% x)
  measure(label("chol"), chol(spd))
  measure(label("solve"), solve(x, x[, 1]))
  measure(label("qr"), qr(tall))
  measure(label("eigen"), eigen(half, symmetric = TRUE))
  measure(label("svd"), svd(tall))
  measure(label("chol_batch"), batched(small))
  measure(label("fft"), fft(half))
}
count <- if (device == "gpu") 1e8 else 1e7
values <- array_eval(array_rnorm(count, device = device))[[1]]
measure("rnorm", array_rnorm(count, device = device))
measure("sort", sort(values))
rows <- if (device == "gpu") 200000 else 20000
sparse <- ggml_array(Matrix::rsparsematrix(rows, 2000, 0.05, rand.x = function(count) rep(1, count)), device = device)
dense <- array_eval(normals("f32", 2000, 50))[[1]]
measure("sparse_product", sparse %*% dense)
