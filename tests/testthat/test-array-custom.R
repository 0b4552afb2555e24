bell <- function(t) exp(-t^2)
area <- array_custom(function(upper) stats::integrate(bell, 0, upper)$value, bell)

test_on_homes("plain R runs on the host, also when compiled, vectorised and in a loop", function(device) {
  want <- function(x) sqrt(pi) * (stats::pnorm(2 * sqrt(2) * x) - 0.5)
  f <- function(x) area(2 * x)
  compiled <- array_compile(array_value_grad(f))
  for (x in c(0.5, 0.25)) {
    for (both in list(array_value_grad(f), compiled)) {
      expect_near(unlist(plain_tree(both(ggml_array(x, "f64", device)))), c(want(x), 2 * exp(-4 * x^2)), 1e-9)
    }
  }
  x <- ggml_array(1:3 / 4, "f64", device)
  expect_near(array_vectorise(array_grad(f))(x), 2 * exp(-4 * (1:3 / 4)^2), 1e-9)
  total <- function(x) array_scan(function(sum, each) list(state = sum + f(each)), 0, x)$state
  expect_near(array_grad(total)(x), 2 * exp(-4 * (1:3 / 4)^2), 1e-9)
  expect_near(array_hessian(f)(x[2]), -8 * exp(-1), 1e-9)
  expect_identical(area(0), 0)
})

test_on_homes("a gradient may take the cotangent, and answer for several arguments", function(device) {
  solved <- array_custom(solve, function(a, b, cotangent) {
    back <- solve(t(a), cotangent)
    list(-outer(back, solve(a, b)), back)
  })
  f <- function(x) sum(solved(matrix(x[1:4], 2), x[5:6])^2)
  expect_differentiates(f, c(2, 1, 0.5, 3, 1, 2), c(1, 0, 1, 2, 3, 4), device, "solve")
  clipped <- array_custom(identity, function(x, cotangent) pmin(cotangent, 1))
  expect_near(array_grad(function(x) sum(clipped(x)^2))(ggml_array(c(0.25, 4), device = device)), c(0.5, 1), 0)
})

test_that("an error on the host reaches the caller, and a missing derivative is never zero", {
  fussy <- array_compile(array_custom(function(x) if (runmed(x, 1) > 0) x else stop("too low"), function(x) 1))
  expect_identical(as.numeric(fussy(0.5)), 0.5)
  expect_error(fussy(-0.5), "too low")
  expect_identical(as.numeric(fussy(1.5)), 1.5)
  first_only <- array_custom(function(a, b) a * b, function(a, b) b)
  expect_identical(as.numeric(array_grad(function(x) first_only(x, 3))(2)), 3)
  expect_error(array_grad(function(x) first_only(x, x))(2), "for each argument", class = "ggml_error_argument")
  too_short <- array_custom(identity, function(x, cotangent) cotangent[1:2])
  expect_error(array_grad(function(x) sum(too_short(x)))(1:3 / 2), "2 values", class = "ggml_error_shape")
})

test_that("only a further parameter without a default takes the cotangent", {
  slope_with <- function(f, gradient) as.numeric(array_grad(function(x) 3 * array_custom(f, gradient)(x))(1))
  expect_identical(slope_with(function(x, ...) x^2, function(x, ...) 2 * x), 6)
  expect_identical(slope_with(function(x) x^2, function(x, k = 2) k * x), 6)
  expect_identical(slope_with(function(x, k = 2) x^k, function(x, g) 2 * x * g), 6)
  expect_equal(slope_with(function(x) pnorm(x), dnorm), 3 * dnorm(1))
})
