smoothing <- function(p, y = cos(1:7)) {
  step <- function(state, value) {
    level <- p[1] * state$level + p[2] * sin(value * p[3] + state$trend)
    list(state = list(level = level, trend = level - state$level), output = c(level, value)^2)
  }
  list(step = step, init = list(level = p[3], trend = 0), y = y)
}

by_scan <- function(p) {
  run <- with(smoothing(p), array_scan(step, init, y))
  sum(run$output * 1:14) + run$state$trend
}

by_loop <- function(p) {
  model <- smoothing(p)
  state <- model$init
  outputs <- NULL
  for (value in model$y) {
    following <- model$step(state, value)
    state <- following$state
    outputs <- cbind(outputs, following$output)
  }
  sum(outputs * 1:14) + state$trend
}

test_on_homes("a scan has the value and the derivatives of the same loop in R", function(device) {
  p <- c(0.5, 0.8, 1.3)
  at <- ggml_array(p, "f64", device)
  for (transform in list(identity, array_compile)) {
    got <- transform(array_value_grad(by_scan))(at)
    expect_near(got$value, by_loop(p), 1e-12)
    expect_near(got$gradient, differences(by_loop, p), 1e-7)
    expect_near(transform(array_hessian(by_scan))(at), array_hessian(by_loop)(p), 1e-11)
  }
  points <- cbind(p, 2 * p)
  gradients <- array_vectorise(array_grad(by_scan))(ggml_array(points, "f64", device))
  expect_near(gradients, apply(points, 2, differences, f = by_loop), 1e-7)
})

test_on_homes("a scan slices matrices and lists, widens its state, and may be empty or nested", function(device) {
  x <- matrix(1:6 / 2, 2, dimnames = list(c("a", "b"), NULL))
  on_device <- ggml_array(x, device = device)
  total <- function(state, one) list(state = state + one$x * one$w, output = list(a = one$x[["a"]], all = state))
  run <- array_scan(total, c(0L, 0L), list(x = on_device, w = 1:3))
  expect_identical(as.numeric(run$state), c(x %*% 1:3))
  expect_identical(plain_tree(run$output), list(a = x[1, ], all = unname(cbind(0, x[, 1], x[, 1:2] %*% 1:2))))
  empty <- array_scan(function(state, value) list(state = state + value, output = value), 5, on_device[0])
  expect_identical(plain_tree(empty), list(state = 5, output = numeric()))
  inner <- function(state, column) list(state = array_scan(function(s, v) list(state = s * v), state, column)$state)
  expect_near(array_grad(function(x) array_scan(inner, 1, x)$state)(on_device), prod(x) / x, 1e-6)
})

test_that("a scan is traced as often, whatever its length", {
  calls_for <- function(steps) {
    calls <- 0
    step <- function(state, value) list(state = 0.5 * state + value + 0 * (calls <<- calls + 1))
    expect_equal(as.numeric(array_grad(function(x) array_scan(step, 0, x)$state)(numeric(steps))), 0.5^(steps:1 - 1))
    calls
  }
  expect_identical(calls_for(1e5), calls_for(2))
})

test_on_homes("a long scan gives what a plain loop does, also where its steps are planned in rounds", function(device) {
  weight <- matrix(sin(1:16) / 3, 4)
  step <- function(state, x) {
    state <- tanh(weight %*% state + x)
    list(state = state, output = list(state, state, state[2:3, ] * 2))
  }
  # On a GPU, 53 steps are 13 rounds of four, and one more.
  x <- array(cos(seq_len(4 * 3 * 53)), c(4, 3, 53))
  state <- matrix(0, 4, 3)
  path <- x
  for (time in 1:53) path[, , time] <- state <- step(state, x[, , time])$state
  scanned <- function(x) array_scan(step, matrix(0, 4, 3), x)
  got <- scanned(ggml_array(x, device = device))
  expect_near(got$state, state, 1e-5)
  for (part in 1:3) expect_near(got$output[[part]], list(path, path, 2 * path[2:3, , ])[[part]], 1e-5)

  shares <- x
  later <- 0
  for (time in 53:1) {
    shares[, , time] <- (time + later) * (1 - path[, , time]^2)
    later <- crossprod(weight, shares[, , time])
  }
  loss <- function(x) sum(scanned(x)$output[[2]] * rep(1:53, each = 12))
  expect_near(array_grad(loss)(ggml_array(x, device = device)), shares, 1e-5)
})

test_on_homes("a while loop runs as long as its values say, with gradients", function(device) {
  root <- function(a) array_while(function(x) abs(x^2 - a) > 1e-13 * a, function(x) (x + a / x) / 2, a)
  a <- c(2, 1, 1e4)
  for (each in a) {
    got <- array_compile(array_value_grad(root))(ggml_array(each, "f64", device))
    expect_near(got$value, sqrt(each), 1e-12)
    # From 1 it takes no step.
    expect_near(got$gradient, if (each == 1) 1 else 0.5 / sqrt(each), 1e-9)
  }
  expect_near(array_hessian(root)(ggml_array(2, "f64", device)), -2^-1.5 / 4, 1e-8)
  expect_near(array_vectorise(root)(ggml_array(a, "f64", device)), sqrt(a), 1e-12)
  collatz <- function(state) list(n = ifelse(state$n %% 2 == 0, state$n / 2, 3 * state$n + 1), steps = state$steps + 1L)
  last <- array_while(function(state) state$n > 1, collatz, list(n = ggml_array(27, device = device), steps = 0L))
  expect_identical(plain(last$steps), 111L)
})

test_on_homes("only the branch that is taken counts, and one trace serves both", function(device) {
  calls <- 0
  f <- function(x) {
    calls <<- calls + 1
    array_if(sum(x) > 0, function() list(y = sum(log(x))), function() list(y = sum(x^2)))$y
  }
  both <- array_compile(array_value_grad(f))
  expect_near(unlist(plain_tree(both(ggml_array(c(1, 2), device = device)))), c(log(2), 1, 0.5), 1e-6)
  expect_near(unlist(plain_tree(both(ggml_array(c(1, -2), device = device)))), c(5, 2, -4), 1e-6)
  expect_identical(calls, 1)
  expect_near(array_vectorise(array_grad(f))(ggml_array(cbind(1:2, c(1, -2)), device = device)), c(1, 0.5, 2, -4), 1e-6)
  expect_near(array_compile(array_hessian(f))(ggml_array(c(1, 2), device = device)), c(-1, 0, 0, -0.25), 1e-6)
  expect_identical(plain(array_if(FALSE, function() stop("not taken"), function() 2)), 2)
})

test_that("wrong loops and branches are refused", {
  missing_test <- array_compile(function(x) array_if(x > 0, function() x, function() -x))
  expect_refusals(list(
    list(array_scan(function(s, v) s + v, 0, 1:3), "argument", "must return `list(state"),
    list(array_scan(function(s, v) list(state = c(s, v)), 0, 1:3), "shape", "must keep its structure"),
    list(array_scan(function(s, v) list(state = s), 0, list(1:3, 1:2)), "shape", "3, 2"),
    list(array_while(function(s) s > 0, identity, c(1, 2)), "argument", "one logical value"),
    list(array_while(function(s) s > 0, function(s) s * NA, 1), "state", "missing"),
    list(array_if(NA, function() 1, function() 2), "argument", "missing")
  ))
  branching <- function(s, v) list(state = if (v > 0) s else v)
  expect_error(array_scan(branching, 0, 1:3), "array_if", class = "ggml_error_trace")
  expect_error(missing_test(NaN), "missing", class = "ggml_error_state")
  uneven <- array_compile(function(x) array_if(x > 0, function() x, function() c(x, x)))
  expect_error(uneven(0.5), "same structure", class = "ggml_error_shape")
  expect_false(rs_is_tracing())
})

test_that("a body may look up plain data, and may not move names", {
  y <- c(5, 7)
  expect_identical(plain(array_scan(function(s, i) list(output = y[i] + y[[i]]), 0, 2:1)$output), c(14, 10))
  swapping <- function(s) c(x = s[["x"]], i = s[["i"]] + 1)
  expect_error(array_while(function(s) s[["i"]] < 2, swapping, c(i = 0, x = 1)), "order", class = "ggml_error_shape")
  branching <- array_compile(function(a) array_if(a > 0, function() c(u = a, v = 1), function() c(v = a, u = 1)))
  expect_error(branching(0.5), "order", class = "ggml_error_shape")
})

test_that("the gradient by a captured float is a compensated sum", {
  total <- function(w) sum(array_scan(function(s, x) list(output = w * x), 0, rep(0.1, 1e5))$output)
  expect_near(array_grad(total)(ggml_array(1, device = "cpu")), 1e4, 2e-7)
})

test_that("a loop with doubles goes to the CPU if the GPU has none", {
  skip_without_gpus()
  output <- in_child(env = with_switches("doubles=none"), {
    x <- ggml_array(c(1, 2, 3), "f64", "gpu")
    products <- function(x) array_scan(function(state, slice) list(state = state * slice), x[1], x)$state
    doubled <- function(x) sum(array_while(function(y) y[1] < 5, function(y) 2 * y, x))
    for (f in list(products, doubled)) writeLines(toString(unlist(lapply(array_value_grad(f)(x), as.numeric))))
  })
  expect_identical(output, c("6, 12, 3, 2", "48, 8, 8, 8"))
})
