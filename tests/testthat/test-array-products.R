test_on_homes("products agree with base R, on matrices and vectors", function(device) {
  for_trials(device, 600, function(type) {
    operand <- function() random_values(sample(c(0, 1, 1, 3, 3, 3), sample(2, 1), TRUE))
    variables <- list(x = operand(), y = operand())
    code <- sample(expression(x %*% y, crossprod(x, y), tcrossprod(x, y), crossprod(x), tcrossprod(x)), 1)[[1]]
    # Versions of R differ in how readily they turn a vector, and make an empty one conform to anything.
    conforms <- !inherits(try(eval(code, variables), silent = TRUE), "try-error") && all(lengths(variables) > 0)
    if (conforms || all(vapply(variables, is.matrix, NA))) {
      expect_like_base(code, variables, device, type, list("x", c("x", "y"))[[sample(2, 1)]])
    }
  })
  expect_like_base(quote(x %*% y), list(x = diag(2), y = c(1, 2)), device, as_arrays = "y")
  expect_like_base(quote(crossprod(x, y)), list(x = diag(2), y = c(1, 2)), device, as_arrays = "y")
})

test_on_homes("an f64 product is true double", function(device) {
  x <- matrix(sin(1:(131 * 300)), 131)
  y <- matrix(cos(1:(300 * 77)), 300)
  expect_values(as.matrix(ggml_array(x, "f64", device) %*% y), x %*% y, 1e-12)
})

test_on_homes("quantised and 16-bit arrays are operands of products", function(device) {
  weights <- matrix(round(40 * ripple(c(64, 5))), 64)
  weights[c(1, 33), ] <- 127
  x <- weights[, 1:3]
  w <- ggml_array(new_holding(ggml_init(), weights, GGML_TYPE_Q8_0), device = device)
  expect_identical(c(array_type(w), array_type(t(w)), array_type(w + 1)), c("q8_0", "q8_0", "f32"))
  for (product in list(crossprod(w, x), t(w) %*% x, t(t(x) %*% w))) {
    expect_values(as.matrix(product), crossprod(weights, x))
  }
  expect_values(as.matrix(w %*% diag(5)), weights)
  expect_identical(as.matrix(t(w)), t(weights))
  for (type in c("f16", "bf16")) {
    product <- crossprod(ggml_array(weights, type, device), ggml_array(x, type, device))
    expect_identical(as.matrix(product), crossprod(weights, x))
  }
})

test_on_homes("distances are accurate far from the origin, and 0 between equal rows", function(device) {
  near <- matrix(ripple(c(70, 9)), 70, dimnames = list(paste0("p", 1:70), NULL))
  points <- near + rep(c(1e5, -1e5), 35)
  for (type in c("f32", "f64")) {
    x <- ggml_array(points, type, device)
    expect_equal(as.matrix(array_dist(x)), as.matrix(dist(points)), tolerance = array_tolerances[[type]])
    expect_values(as.matrix(array_dist(x, points[1:3, ])), as.matrix(dist(points))[, 1:3], array_tolerances[[type]])
    expect_identical(unname(diag(as.matrix(array_dist(x)))), numeric(70))
  }
  expect_identical(as.matrix(array_dist(ggml_array(c(1, 4), device = device), 2)), matrix(c(1, 2)))
  expect_refusals(list(list(array_dist(near, diag(2)), "shape", "`x` has 9 columns and `y` has 2")))
})
