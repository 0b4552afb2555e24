seeded <- function(code, seed = 1) withr::with_seed(seed, plain_tree(code))

test_on_homes("draws follow their distributions", function(device) {
  n <- 2e4
  fits <- function(counts, probabilities) {
    is_kept <- probabilities * n > 5
    stats::chisq.test(counts[is_kept], p = probabilities[is_kept], rescale.p = TRUE)$p.value > 1e-3
  }
  for (type in c("f32", "f64")) {
    expect_true(fits(tabulate(ceiling(seeded(array_runif(n, 0, 50, type, device))), 50), rep(0.02, 50)))
    normal <- seeded(array_rnorm(n, 2, 3, type, device))
    expect_true(fits(tabulate(ceiling(50 * pnorm(normal, 2, 3)), 50), rep(0.02, 50)))
  }
  for (case in affordable(list(c(1, 0.3), c(12, 0.2), c(12, 0.9), c(200, 0.4), c(1e5, 0.999)), device, 4)) {
    counts <- tabulate(seeded(array_rbinom(n, case[1], case[2], device = device)) + 1, case[1] + 1)
    expect_true(fits(counts, dbinom(0:case[1], case[1], case[2])), label = toString(case))
  }
  expect_true(fits(tabulate(seeded(array_sample(5, n, TRUE, c(1, 0, 2, 3, 4), device))), c(1, 0, 2, 3, 4) / 10))
  expect_identical(sort(seeded(array_sample(100, device = device))), 1:100)
  expect_identical(anyDuplicated(seeded(array_sample(1e4, 90, device = device))), 0L)
})

test_that("sampling without replacement goes by the weights", {
  draws <- seeded(array_vectorise(function(i) array_sample(3, 2, prob = 1:3))(numeric(2e4)))
  # The chance of `a` and then `b`.
  chances <- outer(1:3, 1:3, function(a, b) (a != b) * a / 6 * b / (6 - a))
  expect_lt(max(abs(table(factor(draws[1, ], 1:3), factor(draws[2, ], 1:3)) / 2e4 - chances)), 0.01)
})

test_on_homes("a seed repeats them on every device, compiled or not, and they are otherwise fresh", function(device) {
  draw <- function(x) list(array_runif(5, x), array_rnorm(5, x), array_sample(x + 1:9, 3))
  zero <- ggml_array(0, device = device)
  compiled <- array_compile(draw)
  want <- seeded(draw(ggml_array(0, device = "cpu")))
  for (round in 1:2) expect_equal(seeded(compiled(zero)), want, tolerance = 1e-6)
  twice <- seeded(list(compiled(zero), compiled(zero)))
  expect_false(any(twice[[1]][[1]] == twice[[2]][[1]]))
  steps <- seeded(array_scan(function(state, i) list(output = state + array_runif(2)), zero, 1:50)$output)
  expect_identical(anyDuplicated(c(steps)), 0L)
  slices <- seeded(array_vectorise(function(x) array_rnorm(2, x))(rep(zero, 50)))
  expect_identical(anyDuplicated(c(slices)), 0L)
})

test_on_homes("normal floats are the doubles rounded, and neighbours are independent", function(device) {
  draws <- lapply(c("f32", "f64"), function(type) seeded(array_rnorm(20001, type = type, device = device)))
  # A uniform double lies within 2^-24 of the float, which moves a radius by that over about its own size.
  expect_lt(max(abs(draws[[1]] - draws[[2]])), 1e-3)
  expect_lt(median(abs(draws[[1]] - draws[[2]])), 3e-7)
  pairs <- matrix(draws[[1]][-20001], 2)
  expect_lt(max(abs(c(cor(pairs[1, ], pairs[2, ]), cor(pairs[1, ]^2, pairs[2, ]^2)))), 0.04)
  expect_length(array_rnorm(0, type = "f64", device = device), 0)
})

test_that("a draw has a gradient by its parameters", {
  standard <- seeded(array_rnorm(4, type = "f64", device = "cpu"))
  gradient <- seeded(array_grad(function(p) sum(array_rnorm(4, p[1], p[2])))(c(1, 2)))
  expect_equal(gradient, c(4, sum(standard)))
})

test_that("R's own random numbers warn where they would be frozen, and nothing else touches the generator", {
  expect_warning(array_compile(function(x) x + rnorm(1))(0.5), class = "ggml_warning_random")
  expect_warning(array_scan(function(s, v) list(state = s + runif(1)), 0, 1:2), class = "ggml_warning_random")
  expect_no_warning(array_grad(function(x) x * rnorm(1))(0.5))
  withr::local_seed(1)
  rm(".Random.seed", envir = globalenv())
  array_compile(function(x) x + 1)(0.5)
  expect_null(random_seed())
  expect_no_warning(array_compile(function(x) x + array_runif(1))(0.5))
})

test_that("wrong parameters give missing values, or are refused", {
  expect_identical(plain(array_rnorm(2, 0, c(-1, 0), device = "cpu")), c(NaN, 0))
  expect_identical(plain(array_rbinom(3, c(2, 2.5, 2), c(1, 1, 2), device = "cpu")), c(2L, NA, NA))
  expect_refusals(list(
    list(array_runif(-1), "argument", "`n` must be"),
    list(array_rnorm(1, "a"), "argument", "`mean` must be"),
    list(array_sample(3, 4), "argument", "`size` must be"),
    list(array_sample(3, 2, prob = c(1, 0, 0)), "argument", "at least 2"),
    list(array_sample(3, prob = 1:2), "shape", "2 values")
  ))
})

test_on_homes("the generator is Philox, on every device", function(device) {
  # The published answer for a key and a counter of zeros, less the lowest 8 bits of each word.
  bits <- random_bits(c(0, 0), 1000, ggml_array(0, device = device))
  expect_identical(plain(bits)[1:4], c(0x6627e8, 0xe169c5, 0xbc57ac, 0x9b00db))
  expect_identical(plain(random_bits(c(7, 2^24 - 1), 999, bits)), plain(random_bits(c(7, 2^24 - 1), 999)))
})

test_that("draws stay within their support in any type", {
  expect_setequal(plain(array_sample(c(20240101, 20240103), device = "cpu")), c(20240101, 20240103))
  for (type in c("f16", "bf16")) expect_lt(max(seeded(array_runif(1e5, type = type, device = "cpu"))), 1)
})
