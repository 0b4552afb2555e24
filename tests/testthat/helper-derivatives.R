# Central differences, extrapolated once. There is a column for each element of `x`.
differences <- function(f, x, step = 1e-4) {
  column <- function(i) {
    central <- function(h) (c(f(replace(x, i, x[i] + h))) - c(f(replace(x, i, x[i] - h)))) / (2 * h)
    h <- step * max(abs(x[i]), 0.01)
    (4 * central(h) - central(2 * h)) / 3
  }
  unname(sapply(seq_along(x), column))
}

# The tolerance is relative to the largest of `want`, since that sets the error of differences.
expect_near <- function(got, want, tolerance, label = "") {
  got <- as.double(got)
  want <- as.double(want)
  allowed <- tolerance * max(abs(want), 1e-3)
  is_near <- length(got) == length(want) && isTRUE(all(got == want | abs(got - want) <= allowed))
  expect_holds(is_near, sprintf("%s: got %s, not %s", label, toString(utils::head(got)), toString(utils::head(want))))
}

# Holds the value and the gradient of `f` at `x` to those of base R, and those of its compiled form at `other` too.
expect_differentiates <- function(f, x, other, device, label) {
  check <- function(both, at, how) {
    got <- both(ggml_array(at, "f64", device))
    expect_near(got$value, f(at), 1e-10, paste(label, how, "value"))
    expect_near(got$gradient, differences(f, at), 1e-6, paste(label, how, "gradient"))
  }
  check(array_value_grad(f), x, "eager")
  if (!is.null(other)) {
    compiled <- array_compile(array_value_grad(f))
    check(compiled, x, "compiled")
    check(compiled, other, "replayed")
  }
}

table_points <- withr::with_seed(1, replicate(3, matrix(stats::runif(16, 0.1, 0.9), 4), simplify = FALSE))

# The function of `x` that an entry of the table stands for, as a user would have defined it.
entry_function <- function(code) {
  data <- list2env(list(m = table_points[[3]], g = c(1, 2, 1, 2)), parent = globalenv())
  eval(bquote(function(x) {
    v <- x[, 1]
    .(code)
  }), data)
}

# One number that depends on every element of the result.
weighted_total <- function(f) {
  eval(quote(function(x) {
    value <- c(f(x))
    sum(value * cos(seq_along(value)))
  }), list(f = f), globalenv())
}
