# Compares with central differences of the same function in base R, or on plain doubles where that has none.
expect_slopes <- function(code, x, device, type) {
  f <- function(x) {
    y <- suppressWarnings(eval(code, list(x = x), topenv()))
    sum(y * cos(seq_along(y)), na.rm = TRUE)
  }
  nudged <- function(index, step) as.numeric(f(replace(x, index, x[index] + step)))
  want <- vapply(seq_along(x), function(index) (nudged(index, 1e-6) - nudged(index, -1e-6)) / 2e-6, 1)
  got <- array_grad(f)(ggml_array(x, type, device))
  expect_identical(list(array_type(got), dim(got), dimnames(got)), list(type, dim(x), dimnames(x)))
  expect_values(as.numeric(got), want, c(f32 = 3e-5, f64 = 1e-7)[[type]], paste(type, deparse1(code)))
}

test_on_homes("gradients agree with finite differences", function(device) {
  x <- matrix(c(13, 41, 22, 57, 7, 35, 50, 19, 28, 45, 10, 54) / 64, 4, dimnames = list(letters[1:4], NULL))
  functions <- setdiff(methods::getGroupMembers("Math"), "acosh")
  codes <- c(lapply(functions, function(name) call(name, quote(x))), expression(
    acosh(x + 1), -x, x + x[, 1], 2 - x, x * x[1, 1], 1 / x, x^3, x^2, 2^x, x^x[4:1, ], x %% 0.3, 3 %% (x + 1),
    x %/% 0.3,
    pmax(x, 0.5), pmin(x, x[4:1, ]), array_where(x > 0.5, sqrt(x - 0.5), x), log(x, 3), x * (x > 0.5),
    sum(x), prod(x), max(x), range(x), mean(x), rowSums(x), colMeans(x), array_max(x, 2), array_softmax(x, 2),
    array_logsumexp(x, 1), array_top_k(x, 2, 1)$values, mean((x - c(1, NA, 2, 3))^2, na.rm = TRUE),
    x %*% t(x), crossprod(x), tcrossprod(x, x[1:2, ]), x %*% 1:3, array_dist(x), array_dist(x[1:2, ], x + 1),
    x[c(1, 1, 3), -2], x[cbind(1:3, 3:1)], x[x > 0.5], `[<-`(x, 2:3, 1, value = x[1, 2:3]^2),
    `[<-`(x, x > 0.5, value = 0),
    cbind(x, 1, x[, 1]), rbind(x^2, x), c(x, x[1]), rep(x, 2), aperm(`dim<-`(x, c(2, 2, 3)), c(3, 1, 2)), t(x)[2, ],
    sweep(x, 2, colSums(x), "/"), scale(x), ifelse(x > 0.5, x^2, -x), prod(x - 22 / 64), cumprod(x - 22 / 64)
  ))
  trials <- expand.grid(code = seq_along(codes), type = c("f32", "f64"), stringsAsFactors = FALSE)
  for (row in affordable(seq_len(nrow(trials)), device, 13)) {
    expect_slopes(codes[[trials$code[row]]], x, device, trials$type[row])
  }
})

test_on_homes("the parameters may be a nested list of arrays and plain values", function(device) {
  x <- ggml_array(cbind(1:3, c(2, 0, 1)), device = device)
  f <- function(p, power) sum((x %*% p$layer$w + p$layer$b)^power) * p$scale
  p <- list(
    layer = list(w = ggml_array(c(u = 1, v = 2), device = device), b = 1L), scale = 0.5, none = NULL, idle = diag(2)
  )
  result <- array_value_grad(f)(power = 2, p)
  want <- list(layer = list(w = c(u = 30, v = 18), b = 15), scale = 81, none = NULL, idle = matrix(0, 2, 2))
  expect_identical(plain_tree(result), list(value = 40.5, gradient = want))
  expect_identical(plain_tree(array_grad(f)(2, p = p)), want)
  wrapped <- array_grad(array_compile(function(beta, y) sum(beta * y^2)))
  expect_identical(
    plain_tree(list(wrapped(y = c(5, 6), beta = 1:2), wrapped(c(5, 6), b = 1:2))), rep(list(c(25, 36)), 2)
  )
})

test_on_homes("plain parameters are as precise as the arrays that they meet", function(device) {
  x <- ggml_array(cbind(1, cars$speed / 10), "f64", device)
  loss <- function(beta) sum(exp(x %*% beta) - cars$dist * (x %*% beta))
  gradient <- function(beta) as.numeric(array_grad(loss)(beta))
  fit <- optim(
    c(0, 0), function(beta) as.numeric(loss(beta)), gradient, method = "BFGS", control = list(reltol = 1e-15)
  )
  expect_equal(fit$par, unname(coef(glm(dist ~ I(speed / 10), poisson, cars))), tolerance = 1e-7)
  expect_values(gradient(c(0.1, 0.3)), crossprod(as.matrix(x), exp(as.matrix(x) %*% c(0.1, 0.3)) - cars$dist), 1e-13)
})

test_that("gradients nest", {
  f <- function(x) sum(x^3 * sin(x))
  x <- c(0.5, 2)
  second <- array_grad(function(x) sum(array_grad(f)(x)))(x)
  expect_values(as.numeric(second), 6 * x * sin(x) + 6 * x^2 * cos(x) - x^3 * sin(x), 1e-13)
  # The inner gradient must not take the outer parameter for its own.
  expect_identical(as.numeric(array_grad(function(x) x * array_grad(function(y) x + y)(x))(3)), 1)
})

test_that("a loss over an empty selection has a zero gradient", {
  x <- ggml_array(c(1, 2, 3), "f64", "cpu")
  for (case in list(list(sum, 0), list(prod, 1))) {
    result <- array_value_grad(function(x) case[[1]](x[x > 5]))(x)
    expect_identical(lapply(result, as.numeric), list(value = case[[2]], gradient = c(0, 0, 0)))
  }
})

test_that("a function may branch on values and show them, but not read them", {
  f <- function(x) {
    y <- x^2
    capture.output(print(y), str(y))
    array_eval(y)
    if (as.numeric(array_constant(sum(y))) > 1 && all(y > 0)) sum(y * x) else sum(x)
  }
  expect_identical(as.numeric(array_grad(f)(c(1, 2))), c(3, 12))
  expect_identical(as.numeric(array_grad(f)(c(0, 0.5))), c(1, 1))
  expect_identical(as.numeric(array_grad(function(x) sum(x * array_constant(x)))(c(1, 2))), c(1, 2))
  expect_identical(as.numeric(array_grad(function(x) sum(x) + as.numeric(x %*% x))(c(1, 2))), c(3, 5))
  readers <- expression(
    runmed(x, 1), Re(polyroot(x)), approx(1:2, x, 1.5)$y, as_ggml_tensor(x), summary(x),
    unserialize(serialize(x, NULL)), ggml_matmul(x[1], 1)
  )
  for (code in readers) {
    read <- function(x) eval(code)
    expect_error(array_grad(function(x) sum(x * read(x)))(c(1, 2)), "gradient", class = "ggml_error_state")
  }
  # A failure leaves no trace open.
  expect_false(rs_is_tracing())
})

test_that("what has no gradient is refused", {
  expect_error(
    array_grad(function(x) array_which_max(x) / 2)(1:3), "`array_which_max`", class = "ggml_error_unsupported"
  )
  expect_error(array_grad(function(x) sum(x > 0))(1:3), "only through `>`", class = "ggml_error_unsupported")
  expect_error(array_grad(identity)(1:3), "not an array of length 3", class = "ggml_error_argument")
  expect_error(array_grad(function(x) "a")(1), "not a plain <character>", class = "ggml_error_argument")
  expect_error(array_grad(sum)(list(1, "a")), "`x` must be", class = "ggml_error_argument")
  expect_error(array_grad(sum)(), "no argument", class = "ggml_error_argument")
  expect_refusals(list(list(array_grad(1), "argument", "`f` must be a function")))
})

test_on_homes("the gradient of a distance is accurate among far and missing points", function(device) {
  points <- ggml_array(rbind(c(0, 0), c(3, 4) / 1024, c(1e6, 1e6), NA), device = device)
  gradient <- array_grad(function(x) array_dist(x)[1, 2])(points)
  expect_values(as.matrix(gradient), rbind(c(-0.6, -0.8), c(0.6, 0.8), 0, 0), 1e-6)
})

test_that("a traced function finds the generics where the package is not attached", {
  f <- function(x) sum(colSums(pmax(sweep(x, 2, x[1, ]), 0)))
  environment(f) <- baseenv()
  expect_identical(as.matrix(array_compile(array_grad(f))(rbind(1:2, c(3, 0)))), rbind(c(-1, 0), c(1, 0)))
})

test_on_homes("the shares of slices are joined if they cut up an array, and otherwise added", function(device) {
  x <- matrix(sin(1:54), 9)
  for (starts in list(c(6, 0, 3), c(0, 3), c(0, 3, 3), c(0, 3, 6, 2))) {
    loss <- function(x) sum(x) + Reduce(`+`, lapply(starts, function(start) (start + 1) * sum(x[start + 1:3, ]^2)))
    factors <- vapply(1:9, function(row) sum((starts + 1)[row > starts & row <= starts + 3]), 0)
    expect_near(array_grad(loss)(ggml_array(x, device = device)), 1 + 2 * factors * x, 1e-6, toString(starts))
  }
})
