# Functions of the doubles that drivers get wrong. Lavapipe shows some of its faults only where there is no AVX-512, so
# tools/test runs this file a second time with that hidden.

with_both_signs <- function(sizes) c(sizes, -sizes, NaN, NA)

halves <- c(0.5, 1.5, 2.5, 37.5, 2^20 + 0.5, 2^23 - 0.5, 2^31 + 0.5, 2^52 - 0.5, 0.5 - 2^-54, 0.5 + 2^-53)
huge <- c(2^52 + 1, 2^53 + 2, 1e19, 1e300, .Machine$double.xmax, Inf)
tiny <- c(0, 1e-300, 2^-1022, 1e-310, 2^-1074)
awkward <- with_both_signs(c(halves, huge, tiny, 0.1, 1, 3))

# Unlike expect_values(), this tells NA from NaN, and its tolerance is relative however small a value is.
expect_doubles <- function(got, want, label, tolerance = 0) {
  got <- as.double(got)
  near <- got == want | (is.finite(want) & abs(got - want) <= tolerance * abs(want))
  right <- ifelse(is.na(got) | is.na(want), is.na(got) & is.na(want) & is.nan(got) == is.nan(want), near)
  first <- which(!right)[1]
  expect(all(right), sprintf("Number %d of %s is %.17g, not %.17g.", first, label, got[first], want[first]))
}

test_on_homes("rounding to whole numbers is exact, and keeps the sign of zero", function(device) {
  floats <- with_both_signs(c(halves[1:6], 0.5 - 2^-25, 2^23 + 1, 2^127, Inf, 0, 2^-126, 2^-149))
  for (type in c("f64", "f32")) {
    x <- if (type == "f64") awkward else floats
    for (name in c("round", "floor", "ceiling", "trunc")) {
      got <- as.double(match.fun(name)(ggml_array(x, type, device)))
      want <- match.fun(name)(x)
      expect_doubles(got, want, paste(name, "in", type))
      expect_doubles(1 / got, 1 / want, paste("the inverse of", name, "in", type))
    }
  }
})

test_on_homes("functions of one double have base R's values", function(device) {
  x <- ggml_array(awkward, "f64", device)
  expect_doubles(sign(x), sign(awkward), "sign")
  expect_doubles(abs(x), abs(awkward), "abs")
  others <- c(
    "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"
  )
  for (name in others) {
    want <- suppressWarnings(match.fun(name)(awkward))
    expect_doubles(match.fun(name)(x), want, name, 4 * .Machine$double.eps)
  }
})

test_on_homes("the gamma functions of doubles have base R's values", function(device) {
  # Base R's own are some tens of units off. Rust's tests have closer references.
  values <- c(-20.25, -7.5, -3, -0.25, 0, 1e-100, 0.25, 1, 2, 3.75, 11.5, 12, 23, 1e300, Inf, -Inf, NaN, NA)
  x <- ggml_array(values, "f64", device)
  for (name in c("gamma", "lgamma", "digamma", "trigamma")) {
    compared <- name %in% c("gamma", "lgamma") | !(values %in% -Inf)
    want <- suppressWarnings(match.fun(name)(values[compared]))
    expect_doubles(as.double(match.fun(name)(x))[compared], want, name, 1e-13)
  }
  expect_doubles(gamma(ggml_array(1:23, "f64", device) + 0), c(1, cumprod(1:22)), "factorials")
})

test_on_homes("powers of doubles have base R's values", function(device) {
  pairs <- expand.grid(x = awkward, y = awkward[!is.na(awkward)])
  # Base R warns where it cannot tell whether a huge power of minus infinity is odd.
  pairs <- pairs[!(pairs$x %in% -Inf & abs(pairs$y) > 2^52), ]
  got <- ggml_array(pairs$x, "f64", device)^ggml_array(pairs$y, "f64", device)
  expect_doubles(got, pairs$x^pairs$y, "^", .Machine$double.eps)
  expect_doubles(10^ggml_array(as.double(0:22), "f64", device), cumprod(c(1, rep(10, 22))), "powers of ten")
})

test_on_homes("arithmetic on doubles has base R's values", function(device) {
  # Where NA meets NaN, R does not say which it gives.
  pairs <- expand.grid(x = awkward, y = awkward[!is.na(awkward)])
  x <- ggml_array(pairs$x, "f64", device)
  y <- ggml_array(pairs$y, "f64", device)
  for (name in c("+", "-", "*", "/", "<", "==")) {
    want <- as.double(match.fun(name)(pairs$x, pairs$y))
    expect_doubles(match.fun(name)(x, y), want, name, if (name == "/") 2 * .Machine$double.eps else 0)
  }
})

test_on_homes("quotients and remainders of doubles are those of base R", function(device) {
  # x, y, x %/% y and x %% y. Versions of R differ in the remainders of huge quotients, which are left to Rust's tests.
  cases <- rbind(
    c(1, 2^-1030, Inf, 0),
    c(-1, 2^-1030, -Inf, 0),
    c(7 * 2^-1074, 2 * 2^-1074, 3, 2^-1074),
    c(-7 * 2^-1074, 2 * 2^-1074, -4, 2^-1074),
    c(2^-1022, 3 * 2^-1030, 85, 2^-1030),
    c(1e-310, 1, 0, 1e-310),
    c(7.5, -2, -4, -0.5),
    c(1, 0.1, 9, 1 %% 0.1),
    c(5, Inf, 0, 5),
    c(-5, Inf, -1, Inf),
    c(5, 0, Inf, NaN),
    c(-Inf, 1e-310, -Inf, NaN),
    c(NA, 2, NA, NA)
  )
  x <- ggml_array(cases[, 1], "f64", device)
  y <- ggml_array(cases[, 2], "f64", device)
  expect_doubles(x %/% y, cases[, 3], "%/%")
  expect_doubles(x %% y, cases[, 4], "%%", 4 * .Machine$double.eps)

  large <- c(1, 1e18, -1e300, 1e-290)
  small <- c(1e-310, 7, 0.3, 1e-310)
  expect_doubles(ggml_array(large, "f64", device) %/% small, large %/% small, "%/% of huge quotients")
})

test_on_homes("rounding to digits has base R's values", function(device) {
  values <- with_both_signs(c(0.375, 0.125, 0.15, 2.5, 250, 350, 1.234567e-305, huge, tiny))
  x <- ggml_array(values, "f64", device)
  for (digits in c(-2, 1, 2)) {
    expect_doubles(round(x, digits), round(values, digits), paste("round to", digits))
  }
  # Base R's powers of ten are a few units off at the ends of the range.
  for (digits in c(1, 2, 6)) {
    expect_doubles(signif(x, digits), signif(values, digits), paste("signif to", digits), 8 * .Machine$double.eps)
  }
})
