# `f` compiled, and a count of the times that it has been traced.
counting <- function(f) {
  traces <- 0
  compiled <- array_compile(function(...) {
    traces <<- traces + 1
    f(...)
  })
  list(call = compiled, traces = function() traces)
}

test_on_homes("a function is traced once for each shape and type", function(device) {
  offset <- ggml_array(c(10, 20), device = device)
  f <- function(x, p, how = "rows") {
    y <- x * p$rate + offset
    list(total = if (how == "rows") rowSums(y) else colSums(y), parts = list(t(y), x, offset * 2), label = how)
  }
  compiled <- counting(f)
  new <- function(columns, type = "f32") {
    ggml_array(matrix(seq_len(2 * columns) / 4, 2, dimnames = list(1:2, NULL)), type, device)
  }
  calls <- list(
    list(new(3), list(rate = 2)), list(new(3) + 1, list(rate = 0.5)), list(t(t(new(3))), list(rate = 3)),
    list(new(4), list(rate = 2)), list(new(3, "f64"), list(rate = 2)), list(new(3), list(rate = 2), how = "columns"),
    list(new(4), list(rate = -1))
  )
  traces <- vapply(calls, FUN.VALUE = 1, function(arguments) {
    expect_identical(plain_tree(do.call(compiled$call, arguments)), plain_tree(do.call(f, arguments)))
    compiled$traces()
  })
  expect_identical(traces, c(1, 1, 1, 2, 3, 4, 4))
})

test_on_homes("results are values of their own, and arguments may coincide", function(device) {
  constant <- ggml_array(c(1, 2), device = device)
  f <- counting(function(a, b) a * 10 + b + constant)
  first <- f$call(constant, constant)
  second <- f$call(first, constant)
  expect_identical(plain_tree(list(first, second, f$traces())), list(c(12, 24), c(122, 244), 1))
})

test_on_homes("constants are sent to the device once, and a repeated number is not stored", function(device) {
  weights <- matrix(1:6 / 2, 2)
  shifted <- c(2:1000, 1)
  f <- function(x, y) list(weights %*% x, array_grad(function(y) sum(y - exp(y[shifted])))(y))
  arguments <- list(ggml_array(1:3 / 4, device = device), ggml_array(1:1000 / 1000, device = device))
  compiled <- array_compile(f)
  expect_equal(plain_tree(do.call(compiled, arguments)), plain_tree(do.call(f, arguments)), tolerance = 1e-6)
  expect_identical(sum(array_profile(do.call(compiled, arguments))$from_host), 0)

  slope <- array_compile(array_grad(function(y) sum(y - exp(y))))
  slope(arguments[[2]])
  expect_identical(array_profile(slope(arguments[[2]]))$inputs, "f32 [1000]")
})

test_on_homes("a compiled step of training is one run, and agrees with the plain one", function(device) {
  x <- ggml_array(scale(iris[1:4]), device = device)
  loss <- function(p, rows, labels) {
    scores <- pmax(sweep(x[rows, ] %*% p$w1, 2, p$b1, "+"), 0) %*% p$w2
    mean(array_logsumexp(scores, 2) - scores[cbind(seq_along(labels), labels)])
  }
  step <- function(p, rows, labels, rate) Map(function(w, g) w - rate * g, p, array_grad(loss)(p, rows, labels))
  compiled <- array_compile(step)
  start <- list(w1 = matrix(sin(1:32), 4), b1 = numeric(8), w2 = matrix(cos(1:24), 8))
  fast <- slow <- lapply(start, ggml_array, device = device)
  for (round in 1:20) {
    rows <- seq.int(round, 150L, by = 5L)[1:25]
    work <- work_of(fast <- compiled(fast, rows, as.integer(iris$Species)[rows], 1 / (round + 1)))
    slow <- step(slow, rows, as.integer(iris$Species)[rows], 1 / (round + 1))
  }
  expect_identical(work[1:2], c(plans = 0, runs = 1))
  expect_equal(plain_tree(fast), plain_tree(slow), tolerance = 1e-5)
  all <- list(1:150, as.integer(iris$Species))
  expect_lt(as.numeric(loss(fast, all[[1]], all[[2]])), as.numeric(loss(start, all[[1]], all[[2]])) / 2)
})

test_that("whole numbers are fixed only if their values are needed", {
  power <- counting(function(x, count) Reduce(`*`, rep(list(x), count)))
  expect_identical(
    vapply(list(c(2.5, 2), c(1.5, 2), c(1.5, 3)), function(a) as.numeric(power$call(a[1], a[2])), 1),
    c(6.25, 2.25, 3.375)
  )
  decay <- counting(function(round) 0.5^round)
  expect_identical(
    c(vapply(1:3, function(round) as.numeric(decay$call(round)), 1), decay$traces()), c(0.5, 0.25, 0.125, 1)
  )
})

test_that("a whole number that is no position is fixed, and indexes as in base R", {
  values <- matrix(1:12 / 2, 4)
  for (f in list(\(x, k) x[-k, ], \(x, k) x[k + 11], \(x, k) `[<-`(x, -k, 1:3, value = x[1:3, ]))) {
    compiled <- array_compile(f)
    for (k in 1:3) expect_identical(c(plain(compiled(values, k))), c(f(values, k)))
  }
})

test_that("compiled functions nest, and have gradients", {
  inner <- array_compile(function(x) sum(x^2))
  expect_identical(as.numeric(array_compile(function(x) inner(x) + inner(2 * x))(c(1, 2))), 25)
  expect_identical(as.numeric(array_grad(inner)(c(1, 2))), c(2, 4))
  expect_identical(
    as.matrix(array_compile(function(i) `[<-`(ggml_array(diag(2), device = "cpu"), i, value = 7))(2:3)),
    matrix(c(1, 7, 7, 1), 2)
  )
})

test_that("values that a trace does not have are refused", {
  escaped <- NULL
  array_compile(function(x) escaped <<- x + 1)(c(1, 2))
  expect_output(print(escaped), "no values")
  for (code in expression(
    array_compile(function(x) runmed(x, 1))(c(1, 2)), array_vectorise(function(x) if (x > 0) x else -x)(c(1, 2)),
    as.numeric(escaped), serialize(escaped, NULL), array_compile(function(x) x + escaped)(c(1, 2)),
    ggml_set_f32(new_like(ggml_init(), 1:2), escaped)
  )) {
    expect_error(eval(code), "no values", class = "ggml_error_state")
  }
  pick <- array_compile(function(x, i) x[i])
  for (wrong in list(c(1, 4), c(0, 1), c(NA, 1))) {
    expect_error(pick(1:3, wrong), "out of range", class = "ggml_error_argument")
  }
  expect_identical(as.vector(pick(4:6, c(3, 1))), c(6L, 4L))
})

test_that("endless tracing warns once, and an error of the user's own is not retried", {
  f <- array_compile(function(x) x + 1)
  expect_length(capture_warnings(for (label in 1:80) f(stats::setNames(0.5, label))), 1)
  failing <- counting(function(x) stop("own"))
  expect_error(failing$call(2), "own")
  expect_identical(failing$traces(), 1)
})

test_on_homes("plain integers among the arguments keep their values beside reals", function(device) {
  f <- array_compile(function(x, id) list(c(x, id), x == id, id %% x))
  for (id in list(256:257, c(16777217L, 16777219L), 1:2)) {
    expect_equal(plain_tree(f(ggml_array(256, "bf16", device), id)), list(c(256, id), 256 == id, id %% 256))
  }
  x <- ggml_array(c(1, -2, 3), device = device)
  expect_identical(plain(array_compile(function(x, k) rep(x, k))(x, c(1, 2, 0))), c(1, -2, -2))
  expect_identical(as.numeric(array_compile(quantile)(x, c(0.25, 1))), c(-0.5, 3))
})
