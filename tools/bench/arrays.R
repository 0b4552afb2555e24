# Times arrays and the drop-in products, from R's doubles to R's doubles, beside base R. Arguments: "cpu" or "gpu", and
# the threads. Base R's products are those of the BLAS that it has loaded. Further arguments name the parts to run.

library(ggmlrs)
args <- commandArgs(trailingOnly = TRUE)
device <- args[1]
invisible(ggml_set_n_threads(as.integer(args[2])))
set.seed(1)
random <- function(rows, columns) matrix(rnorm(rows * columns), rows)

once <- function(work, calls) {
  start <- Sys.time()
  for (call in seq_len(calls)) work()
  as.numeric(Sys.time() - start, units = "secs") * 1e3 / calls
}

# The two take turns, so that both meet the same load. OpenBLAS's threads spin for a while after a product.
compare <- function(name, ours, theirs = NULL, rounds = 9, calls = 1, tolerance = 1e-5) {
  got <- ours()
  if (!is.null(theirs)) stopifnot(all.equal(got, theirs(), tolerance = tolerance, check.attributes = FALSE))
  turn <- function(work) {
    Sys.sleep(0.2)
    if (is.null(work)) NA else median(replicate(3, once(work, calls)))
  }
  times <- apply(replicate(rounds, c(turn(ours), turn(theirs))), 1, median)
  cat(sprintf("%-34s %10.4f ms   base R %10.4f ms   %6.2f times\n", name, times[1], times[2], times[2] / times[1]))
}

products <- function() {
  for (side in if (device == "cpu") c(1024, 2048, 4096) else 4096) {
    a <- random(side, side)
    b <- random(side, side)
    stopifnot(all.equal(ggml_matmul(a, b, device)[1:4, ], a[1:4, ] %*% b, tolerance = 1e-5))
    rounds <- (4096 / side) * 5
    peer <- if (device == "cpu") function() a %*% b
    if (device == "gpu") compare(sprintf("ggml_matmul, %d", side), function() ggml_matmul(a, b, device), rounds = 5)
    compare(
      sprintf("ggml_matmul_f64, %d", side), function() ggml_matmul_f64(a, b, device), peer, rounds, tolerance = 1e-13
    )
  }
}

chains <- function() {
  values <- rnorm(1e7)
  f <- function(x) exp(x) * tanh(x) + x
  for (type in c("f32", "f64")) {
    ours <- function() as.numeric(f(ggml_array(values, type, device)))
    compare(paste("exp(x) * tanh(x) + x,", type), ours, function() f(values), rounds = 5)
  }
}

network <- function() {
  x <- random(128, 784)
  y <- diag(10)[sample(10, 128, TRUE), ]
  p <- list(w1 = random(784, 128) / 28, b1 = numeric(128), w2 = random(128, 10) / 11, b2 = numeric(10))
  loss <- function(p, x, y) {
    scores <- sweep(pmax(sweep(x %*% p$w1, 2, p$b1, "+"), 0) %*% p$w2, 2, p$b2, "+")
    mean(array_logsumexp(scores, 2) - rowSums(scores * y))
  }
  by_hand <- function() {
    hidden <- pmax(x %*% p$w1 + rep(p$b1, each = 128), 0)
    scores <- hidden %*% p$w2 + rep(p$b2, each = 128)
    totals <- rowSums(exp(scores))
    slopes <- (exp(scores) / totals - y) / 128
    back <- tcrossprod(slopes, p$w2) * (hidden > 0)
    gradient <- list(crossprod(x, back), colSums(back), crossprod(hidden, slopes), colSums(slopes))
    lapply(c(mean(log(totals) - rowSums(scores * y)), gradient), as.numeric)
  }
  step <- array_compile(array_value_grad(loss))
  read <- function(result) lapply(c(list(result$value), result$gradient), as.numeric)
  put <- function(x) ggml_array(x, device = device)
  compare("compiled step, f32", function() read(step(lapply(p, put), put(x), put(y))), by_hand, calls = 100)
  if (device == "cpu") compare("compiled step, plain doubles", function() read(step(p, x, y)), by_hand, calls = 100)
  kept <- list(lapply(p, put), put(x), put(y))
  compare("compiled step, arrays kept", function() do.call(step, kept), calls = 100)
  compare("uncompiled step, arrays kept", function() do.call(array_value_grad(loss), kept), calls = 100)
}

small <- function() {
  a <- rnorm(100)
  calls <- if (device == "cpu") 5000 else 200
  x <- ggml_array(a, device = device)
  m <- ggml_array(random(10, 10), device = device)
  compare("x + x, left pending", function() x + x, calls = calls)
  compare("as.numeric(x + x)", function() as.numeric(x + x), calls = calls)
  compare("the same from doubles", function() as.numeric(ggml_array(a, device = device) + a), calls = calls)
  compare("as.numeric(sum(x))", function() as.numeric(sum(x)), calls = calls)
  compare("as.numeric(m %*% m)", function() as.numeric(m %*% m), calls = calls)
  compare("as.numeric(m[2, ])", function() as.numeric(m[2, ]), calls = calls)
  compare("100,000 updates", function() as.numeric(Reduce(function(x, step) x + 1, 1:1e5, x)), rounds = 1)
}

for (part in if (length(args) > 2) args[-(1:2)] else c("products", "chains", "network", "small")) match.fun(part)()
