# 50 centred components of sparse counts, beside irlba. Prints the seconds of each, and its largest error in a value and
# largest residual, both over the first value.
# Usage: Rscript leading-svd.R [THREADS]

library(ggmlrs)
invisible(ggml_set_n_threads(as.integer(c(commandArgs(TRUE), 2)[1])))
set.seed(1)
counts <- Matrix::rsparsematrix(20000, 2000, 0.05, rand.x = function(count) 1 + rpois(count, 1))
centred <- scale(as.matrix(counts), scale = FALSE)
exact <- sqrt(eigen(base::crossprod(centred), TRUE, TRUE)$values[1:50])

report <- function(name, work) {
  seconds <- median(replicate(3, system.time(work())[["elapsed"]]))
  parts <- lapply(work()[c("d", "u", "v")], function(part) `dim<-`(as.numeric(part), dim(part)))
  residuals <- base::crossprod(centred, parts$u) - sweep(parts$v, 2, parts$d, "*")
  errors <- c(max(abs(parts$d - exact)), sqrt(max(colSums(residuals^2)))) / exact[1]
  cat(sprintf("%s\t%.2f\t%.1e\t%.1e\n", name, seconds, errors[1], errors[2]))
}

report("irlba", function() irlba::irlba(counts, 50, center = Matrix::colMeans(counts)))
report("f32", function() array_svd(ggml_array(counts, "f32", "cpu"), 50, center = TRUE))
report("f64", function() array_svd(ggml_array(counts, "f64", "cpu"), 50, center = TRUE, tol = 1e-5))
