test_on_homes("a replay allocates nothing, and other arguments compile nothing", function(device) {
  f <- array_compile(function(x) colSums(tanh(x %*% x) %*% x))
  inputs <- array_eval(lapply(1:4, function(k) ggml_array(diag(k, 300), device = device)))[[1]]
  for (x in inputs) f(x)
  gc()
  costs <- costs_of(got <- lapply(rev(inputs), f))
  expect_identical(costs[c("allocations", "compilations")], c(allocations = 0, compilations = 0))
  expect_values(unlist(lapply(got, as.numeric)), rep(tanh((4:1)^2) * 4:1, each = 300))
})

test_on_homes("kept memory is given back on request", function(device) {
  ggml_release_memory()
  held <- function() sum(ggml_memory_usage()$bytes)
  kept <- ggml_array(1:5, device = device)
  before <- held()
  as.numeric(sum(array_eval(ggml_array(cbind(1:2000 / 2), device = device) - t(1:2000))[[1]]))
  expect_gte(ggml_release_memory(), 4 * 2000^2)
  expect_lte(held(), before)
  expect_identical(as.numeric(kept), c(1, 2, 3, 4, 5))
})

test_that("pending results do not hold on to their inputs", {
  local_large_heap()
  chunk <- matrix(1, 2^15, 32)
  growth <- function(code) with(attr(array_profile(code), "memory"), (peak - before)[device == "CPU"])
  # Each takes 800 MB of inputs.
  expect_lt(growth(means <- lapply(1:200, function(k) mean(ggml_array(chunk, device = "cpu") * k))), 100e6)
  expect_identical(vapply(means, as.numeric, 0), as.numeric(1:200))
  total <- 0
  expect_lt(growth(for (k in 1:200) total <- total + crossprod(ggml_array(chunk, device = "cpu"))), 100e6)
  expect_identical(as.matrix(total), matrix(200 * 2^15, 32, 32))
})

test_that("the means of a loop's states do not keep the states", {
  local_large_heap()
  state <- ggml_array(rep(0.5, 2^19), "f64", "cpu")
  means <- list()
  for (round in 1:100) means[[round]] <- mean(state <- exp(-state))
  memory <- attr(array_profile(means), "memory")
  # The states take 420 MB.
  expect_lt(with(memory, (peak - before)[device == "CPU"]), 100e6)
  expect_values(vapply(means, as.numeric, 0), Reduce(\(x, round) exp(-x), 1:100, 0.5, accumulate = TRUE)[-1], 1e-12)
})

test_on_homes("the gradient of a deep network does not keep each layer's cotangent", function(device) {
  weights <- lapply(1:12, function(layer) wave(layer, c(32, 32)) / 20)
  x <- wave(0, c(32, 4096))
  layers <- function(weights, x) Reduce(function(x, weight) exp(weight %*% x), weights, x, accumulate = TRUE)
  gradient <- array_compile(array_grad(function(weights, x) sum(layers(weights, x)[[13]])))
  arrays <- array_eval(lapply(weights, ggml_array, device = device), ggml_array(x, device = device))
  memory <- attr(array_profile(got <- gradient(arrays[[1]], arrays[[2]])), "memory")
  # Each layer keeps its result. Cotangents would make that 24.
  expect_lt(max(memory$peak - memory$before), 17 * 4 * length(x))

  values <- layers(weights, x)
  cotangent <- 1
  for (layer in 12:1) {
    cotangent <- cotangent * values[[layer + 1]]
    expect_near(got[[layer]], tcrossprod(cotangent, values[[layer]]), 1e-4)
    cotangent <- crossprod(weights[[layer]], cotangent)
  }
})
