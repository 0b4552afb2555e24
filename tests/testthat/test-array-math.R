operators <- c("+", "-", "*", "/", "^", "%%", "%/%", "==", "!=", "<", "<=", ">", ">=", "&", "|")
specials <- c(-Inf, -2.5, -2, -1, -0.5, 0, 0.25, 0.5, 1, 1.5, 2, 3, 10.25, Inf, NaN, NA)

test_on_homes("operators agree with base R on every pair of special values", function(device) {
  pairs <- as.list(expand.grid(x = specials, y = specials, KEEP.OUT.ATTRS = FALSE))
  for (type in c("f32", "f64")) {
    for (name in c(operators, "pmin", "pmax")) expect_like_base(call(name, quote(x), quote(y)), pairs, device, type)
  }
})

test_on_homes("operators agree with base R on any kinds, shapes and names", function(device) {
  for_trials(device, 600, function(type) {
    dims <- random_dims()
    other <- list(dims, dims, 1, dims[1], prod(dims))[[sample(5, 1)]]
    operands <- stats::setNames(sample(list(random_values(dims), random_values(other))), c("x", "y"))
    # Base R has rules of its own for an array of one element, and for an empty operand.
    if (prod(dims) > 1 || identical(other, dims)) {
      sides <- list("x", "y", c("x", "y"))[[sample(3, 1)]]
      expect_like_base(call(sample(operators, 1), quote(x), quote(y)), operands, device, type, sides)
    }
  })
})

test_on_homes("the Math group agrees with base R", function(device) {
  names <- c(
    setdiff(methods::getGroupMembers("Math"), "signif"), "round", "!", "-", "+", "is.na", "is.finite", "is.infinite"
  )
  withr::local_seed(1)
  for (type in c("f32", "f64")) {
    for (name in affordable(unique(names), device, c(f32 = 6, f64 = 3)[[type]])) {
      expect_like_base(call(name, quote(x)), list(x = specials), device, type)
      for (kind in if (is.character(device)) c("double", "integer", "logical")) {
        expect_like_base(call(name, quote(x)), list(x = random_values(random_dims(), kind)), device, type)
      }
    }
  }
  x <- list(x = matrix(c(specials, 0.15, 0.25, 0.35, 2.675, 1234.5678, -0.000123456, 1e300, 150), 4))
  for (code in expression(
    round(x, 1), round(x, 2), round(x, -2), signif(x), signif(x, 2), log(x, 3), log(x, base = 2)
  )) {
    expect_like_base(code, x, device, "f64")
  }
  for (code in expression(round(x, 1), round(x, -1), signif(x, 2))) {
    expect_like_base(code, list(x = c(a = 1234.5625, b = -0.375)), device)
    expect_like_base(code, list(x = c(a = 1234L, b = NA)), device)
  }
})

test_on_homes("quotients and roots that are whole come out whole", function(device) {
  whole <- as.double(1:4000)
  on_device <- function(values) ggml_array(values, "f32", device)
  divisors <- rep_len(c(3, 7, 49, 255, 1001), length(whole))
  expect_identical(plain(on_device(whole * divisors) / on_device(divisors)), whole)
  expect_identical(plain(on_device(c(3e38, 2^126 * 3)) / on_device(c(3e38, -2^127))), c(1, -1.5))
  expect_identical(plain(sqrt(on_device(whole^2))), whole)
})

test_on_homes("pmin() and pmax() keep the attributes of the first", function(device) {
  for_trials(device, 60, function(type) {
    dims <- random_dims() + 1
    operands <- list(x = random_values(dims), y = random_values(dims), z = random_values(1))
    for (code in expression(pmax(x, y), pmin(x, z, y, na.rm = TRUE), pmax(z, x), pmin(x, 0))) {
      expect_like_base(code, operands, device, type)
    }
  })
})

test_on_homes("integers are exact, and overflow to NA", function(device) {
  x <- list(x = c(.Machine$integer.max, 16777217L, -.Machine$integer.max, 0L))
  for (code in expression(
    x + 1L, x - 1L, x * x, x %/% 7L, x %% 7L, x == 16777216, x %% 100, x - 16777200, 1 / -(x * 0L), cumsum(abs(x))
  )) {
    expect_like_base(code, x, device)
  }
})

test_on_homes("NA stays apart from NaN", function(device) {
  for (type in c("f32", "f64")) {
    x <- ggml_array(c(NA, NaN, 1), type, device)
    for (y in list(x, x * 2 + 1, -x, x[1:3], array_cast(x, "f32"), array_cast(x, "f64"))) {
      expect_identical(is.nan(as.numeric(y)), c(FALSE, TRUE, FALSE))
    }
    expect_identical(is.nan(as.numeric(c(x[c(1, 4, NA)], max(x[-2]), min(rep(x[-2], 300))))), logical(5))
  }
  expect_identical(as.numeric(ggml_array(c(NA, 1), "f16", device) * 2), c(NA, 2))
})

test_on_homes("axes of extent 1 broadcast", function(device) {
  column <- ggml_array(matrix(1:3, dimnames = list(c("a", "b", "c"), NULL)), device = device)
  expect_identical(as.matrix(column * t(c(x = 1, y = 5))), outer(c(a = 1, b = 2, c = 3), c(x = 1, y = 5)))
  x <- ripple(c(2, 1, 3, 1, 2))
  y <- ripple(c(1, 4, 3, 2, 1), 1)
  whole <- c(2, 4, 3, 2, 2)
  expect_identical(as.array(ggml_array(x, device = device) - y), tile(x, whole) - tile(y, whole))
})

test_on_homes("array_where() is ifelse(), and passes over what is not chosen", function(device) {
  x <- ggml_array(c(a = -1, b = 4, c = NA, d = 0), device = device)
  expect_identical(is.na(plain(array_where(x > 0, sqrt(x), 7))), c(a = FALSE, b = FALSE, c = TRUE, d = FALSE))
  expect_identical(as.numeric(array_where(x > 0, sqrt(x), 7)[-3]), c(7, 2, 7))
  expect_identical(as.vector(array_where(x, 1L, FALSE)), c(1L, 1L, NA, 0L))
})

test_that("other recycling, and what is not a number, is refused", {
  x <- ggml_array(matrix(1:12, 3), device = "cpu")
  for (other in list(1:2, 1:4, 1:6, numeric(), NULL, matrix(1:12, 4), array(1:12, c(3, 4, 1)))) {
    expect_error(x + other, "non-conformable arrays in `[+]`: 3 . 4 and", class = "ggml_error_shape")
  }
  expect_error(c(x) * 1:6, "a vector of 12 and a vector of 6", class = "ggml_error_shape")
  for (other in list("a", list(1))) expect_error(x + other, "`e2` must be", class = "ggml_error_argument")
})
