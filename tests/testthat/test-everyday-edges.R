# Values and derivatives at the edges of their domains, and far out.

# Every element must agree in its own digits. Those of `want` that are below `floor` may have underflowed.
expect_digits <- function(got, want, tolerance, label, floor = 1e-300) {
  got <- as.double(got)
  is_near <- got == want | (is.finite(want) & abs(got - want) <= tolerance * abs(want) + floor)
  wrong <- which(!ifelse(is.na(want) | is.na(got), is.na(want) & is.na(got), is_near))
  shown <- vapply(list(wrong, got[wrong], want[wrong]), function(values) toString(head(values)), "")
  expect_holds(length(wrong) == 0, sprintf("%s at %s: got %s, not %s", label, shown[1], shown[2], shown[3]))
}

anywhere <- c(-Inf, -1e6, -40, -13, -3, -1e-9, 0, 1e-9, 0.3, 1, 2, 7, 45, 150, 1e6, Inf, NA)
positive <- c(-1, 1e-3, 0.5, 1, 2, 30, 150, 1e7)
chances <- c(-0.1, 0, 1e-200, 1e-9, 0.01, 0.3, 0.5, 0.5 + 1e-9, 0.503, 0.9, 1 - 1e-9, 1, 1.1, NA)
grids <- list(
  norm = list(c(0, 2), positive), lnorm = list(c(0, 2), positive), logis = list(c(0, 2), positive),
  cauchy = list(c(0, 2), positive), unif = list(c(-3, 0.3), c(-5, 2)), exp = list(positive),
  weibull = list(c(-1, 0.5, 1, 2), positive), geom = list(chances), gamma = list(positive, c(-1, 0.5, 1)),
  chisq = list(positive), t = list(c(positive, Inf)), beta = list(positive, positive),
  f = list(c(0.5, 2, 5), c(-1, 3, 400)), pois = list(c(0, positive, 1e6, Inf)),
  binom = list(c(0, 1, 2.5, 7, 300, 2e6), chances), nbinom = list(c(-1, 0.5, 2, 1e7), chances)
)

# `name` on all combinations of `values`, with each as an array in turn.
expect_like_stats <- function(name, values, flags, device, tolerance = 1e-10) {
  f <- getExportedValue("stats", name)
  grid <- as.list(expand.grid(values))
  names(grid) <- names(values)
  want <- suppressWarnings(do.call(f, c(grid, flags)))
  # Stats lets the ends of the range pass whatever the parameters are.
  if (startsWith(name, "q")) want[is.nan(suppressWarnings(do.call(f, replace(grid, 1, 0.5))))] <- NaN
  # A logarithm near 0 has the absolute error that is the relative error of its density.
  floor <- if (isTRUE(flags[["log"]])) 1e-13 else 1e-300
  for (position in affordable(seq_along(grid), device, 3)) {
    arguments <- replace(grid, position, list(ggml_array(grid[[position]], "f64", device)))
    got <- with_arrays(do.call(f, c(arguments, flags)))
    known <- stats::complete.cases(grid)
    expect_digits(got[known], want[known], tolerance, paste(name, position, deparse1(flags)), floor)
    expect_true(all(is.na(plain(got)[is.na(grid[[1]])])), label = paste(name, "of NA"))
  }
}

test_on_homes("densities agree with stats in their tails, at their edges and outside their support", function(device) {
  for (family in affordable(names(grids), device, 5)) {
    # At infinity, stats has NaN for the density of F.
    values <- c(list(setdiff(anywhere, if (family == "f") Inf)), grids[[family]])
    for (log in c(TRUE, FALSE)) expect_like_stats(paste0("d", family), values, list(log = log), device, 1e-8)
  }
  for (name in c("dnorm", "pnorm")) expect_like_stats(name, list(-1:1, 0, 0), list(), device)
  for (df in list(list(c(1, 2, 5), Inf), list(Inf, 3))) expect_like_stats("df", c(list(0:2), df), list(), device)
  by_mean <- list(x = c(0, 1, 7, 150), size = c(1e-3, 2, 1e5, Inf), mu = c(0, 1e-9, 3, 1e4))
  expect_like_stats("dnbinom", by_mean, list(), device)
})

test_on_homes("distribution and quantile functions keep their digits in both tails", function(device) {
  for (family in affordable(names(grids)[1:8], device, 8)) {
    for (flags in asplit(expand.grid(lower.tail = c(TRUE, FALSE), log.p = c(TRUE, FALSE)), 1)) {
      expect_like_stats(paste0("p", family), c(list(anywhere), grids[[family]]), as.list(flags), device)
      p <- if (flags[["log.p"]]) c(1, 0, -1e-200, -1e-9, -0.1, -3, -700, -Inf) else chances
      expect_like_stats(paste0("q", family), c(list(p), grids[[family]]), as.list(flags), device, 1e-7)
    }
  }
})

test_on_homes("special functions agree with base R on both sides of zero", function(device) {
  check <- function(f, a, b, tolerance = 1e-11) {
    grid <- expand.grid(a = a, b = b)
    arrays <- lapply(grid, ggml_array, "f64", device)
    want <- suppressWarnings(f(grid$a, grid$b))
    expect_digits(with_arrays(f(arrays$a, arrays$b)), want, tolerance, deparse1(substitute(f)), 1e-14)
  }
  check(lbeta, c(0, positive), c(0, positive))
  check(choose, c(-7, -2.5, -1, -0.5, 0, 0.5, 3, 3.5, 50, 1e6), c(-1, 0, 1, 2, 4, 9))
  check(lchoose, c(-7, -2.5, 0, 0.5, 3, 3.5, 50, 1e12), c(-1, 0, 1, 2, 4, 9))
  check(atan2, c(-Inf, -2, 0, 1e-300, 2, Inf), c(-Inf, -2, 0, 1e300, 2, Inf))
  x <- c(-Inf, -30, -1, -1e-10, 0, 0.2, 0.6, 3, 800)
  expect_digits(array_softplus(ggml_array(x, "f64", device)), -plogis(-x, log.p = TRUE), 1e-14, "softplus")
  expect_digits(array_erf(ggml_array(x, "f64", device)), sign(x) * pchisq(2 * x^2, 1), 1e-14, "erf")
})

# A function, and its first and second derivatives in forms that are exact in doubles at the points.
rules <- list(
  list(sqrt, \(x) 0.5 / sqrt(x), \(x) -0.25 * x^-1.5, c(0, 1e-20, 1, 1e20)),
  list(log, \(x) 1 / x, \(x) -1 / x^2, c(0, 1e-18, 1e18)),
  list(log1p, \(x) 1 / (1 + x), \(x) -1 / (1 + x)^2, c(-1, 0, 1e18)),
  list(expm1, exp, exp, c(-80, 0, 80)),
  list(\(x) 1 / x, \(x) -1 / x^2, \(x) 2 / x^3, c(-1e-12, 1, 1e12)),
  list(\(x) x^2, \(x) 2 * x, \(x) 2 + 0 * x, c(-1e18, 0)),
  list(\(x) x^1, \(x) 1 + 0 * x, \(x) 0 * x, c(0, 2)),
  list(\(x) x^0, \(x) 0 * x, \(x) 0 * x, c(0, 2)),
  list(\(x) x^2.5, \(x) 2.5 * x^1.5, \(x) 3.75 * sqrt(x), c(0, 1e-10, 1e10)),
  list(\(x) 0^x, \(x) 0 * x, \(x) 0 * x, c(0.5, 3)),
  list(tanh, \(x) 1 / cosh(x)^2, \(x) -2 * tanh(x) / cosh(x)^2, c(-30, 0, 1, 12)),
  list(atan, \(x) 1 / (1 + x^2), \(x) -2 * x / (1 + x^2)^2, c(-1e12, 0, 1e-10)),
  list(asinh, \(x) 1 / sqrt(1 + x^2), \(x) -x / (1 + x^2)^1.5, c(-1e18, 0, 1, 1e12)),
  list(acosh, \(x) 1 / sqrt(x^2 - 1), \(x) -x / (x^2 - 1)^1.5, c(1, 2, 1e18)),
  list(asin, \(x) 1 / sqrt(1 - x^2), \(x) x / (1 - x^2)^1.5, c(-1, 0, 1 - 2^-20, 1)),
  list(atanh, \(x) 1 / (1 - x^2), \(x) 2 * x / (1 - x^2)^2, c(0, 1 - 2^-20, 1)),
  list(lgamma, digamma, trigamma, c(-2.5, 1e-10, 1e10)),
  list(trigamma, \(x) psigamma(x, 2), \(x) psigamma(x, 3), c(-2.25, 1e-5, 1, 1e5)),
  list(plogis, dlogis, \(x) -dlogis(x) * tanh(x / 2), c(-80, 0, 1, 30)),
  list(array_softplus, plogis, dlogis, c(-80, 0, 30, 200)),
  list(\(x) log(1 / (1 + exp(-x))), \(x) plogis(-x), \(x) -dlogis(x), c(-200, -50, 0, 50)),
  list(pnorm, dnorm, \(x) -x * dnorm(x), c(-12, 0, 12, 1e10)),
  list(\(x) pnorm(x, log.p = TRUE), \(x) mills(x), \(x) -mills(x) * (x + mills(x)), c(-30, -11, 0, 9)),
  list(qnorm, \(p) 1 / dnorm(qnorm(p)), \(p) qnorm(p) / dnorm(qnorm(p))^2, c(2^-40, 0.5, 1 - 2^-20)),
  list(\(p) dbinom(1, 3, p), \(p) 3 * (1 - p) * (1 - 3 * p), \(p) 18 * p - 12, c(0, 0.5, 1)),
  list(\(p) dbinom(0, 3, p, log = TRUE), \(p) -3 / (1 - p), \(p) -3 / (1 - p)^2, c(0, 0.5)),
  list(\(m) dpois(1, m), \(m) (1 - m) * exp(-m), \(m) (m - 2) * exp(-m), c(0, 3)),
  list(\(m) dpois(0, m, log = TRUE), \(m) -1 + 0 * m, \(m) 0 * m, c(0, 3)),
  list(\(x) dgamma(x, 3), \(x) (x - x^2 / 2) * exp(-x), \(x) (1 - 2 * x + x^2 / 2) * exp(-x), c(0, 1)),
  list(\(x) dbeta(x, 2, 2), \(x) 6 - 12 * x, \(x) -12 + 0 * x, c(0, 0.25, 1)),
  list(\(n) choose(n, 2), \(n) n - 0.5, \(n) 1 + 0 * n, c(-3, -1, 0, 1, 2.5)),
  list(\(x) sqrt(pmax(x, 0)), \(x) 0 * x, \(x) 0 * x, -1),
  list(\(x) ifelse(x > 0, x * log(x), x^2), \(x) 2 * x, \(x) 2 + 0 * x, c(-1, 0)),
  list(\(m) ppois(1, m), \(m) -m * exp(-m), \(m) (m - 1) * exp(-m), c(0, 2)),
  list(\(x) pweibull(x, 1), \(x) exp(-x), \(x) -exp(-x), c(0, 2)),
  list(\(x) abs(x)^2, \(x) 2 * x, \(x) 2 + 0 * x, 0),
  list(\(x) sqrt(x)^2 + exp(log(x)), \(x) 2 + 0 * x, \(x) 0 * x, c(0, 2)),
  list(\(x) abs(x)^3, \(x) 3 * x * abs(x), \(x) 6 * abs(x), c(-2, 0))
)
mills <- function(x) exp(dnorm(x, log = TRUE) - pnorm(x, log.p = TRUE))

test_on_homes("rules hold to second order at the edges of their domains, and of the type's range", function(device) {
  for (rule in affordable(rules, device, 4)) {
    first <- array_grad(function(x) sum(rule[[1]](x)))
    second <- array_grad(function(x) sum(first(x)))
    for (type in c("f32", "f64")) {
      x <- ggml_array(rule[[4]], type, device)
      label <- paste(type, deparse1(rule[[1]]))
      expect_digits(first(x), rule[[2]](plain(x)), c(f32 = 1e-4, f64 = 1e-11)[[type]], paste(label, "first"), 1e-37)
      expect_digits(second(x), rule[[3]](plain(x)), c(f32 = 2e-3, f64 = 1e-9)[[type]], paste(label, "second"), 1e-37)
    }
  }
})

test_on_homes("products, ties and empty selections have their derivatives", function(device) {
  at <- function(x, type = "f64") ggml_array(x, type, device)
  for (x in list(c(5, 0, 3, 2), c(0, 0, 3, 2), c(0, 0, 0, 2))) {
    for (f in list(prod, function(x) sum(cumprod(x) * 1:4))) {
      expect_near(array_grad(f)(at(x)), differences(f, x), 1e-7)
      expect_near(array_hessian(f)(at(x)), differences(function(x) differences(f, x, 1), x, 1), 1e-7)
    }
  }
  for (f in list(max, function(x) pmin(x[1], x[2], x[3]), function(x) max(x[1], x[2], x[3]))) {
    expect_near(array_grad(f)(at(c(1, 1, 1))), rep(1 / 3, 3), 1e-15)
  }
  for (f in list(sum, prod, function(x) sum(dnorm(x)), function(x) sum(x %*% x))) {
    expect_identical(plain(array_grad(function(x) f(x[x > 10]))(at(c(1, 2)))), c(0, 0))
  }
  expect_near(array_grad(function(b) mean(b[rep(1:2, 3e5)]))(at(c(1, 1), "f32")), c(0.5, 0.5), 1e-6)
})

test_on_homes("a sum that leaves the type's range gives the right gradient, or NaN", function(device) {
  slope <- function(f, x) plain(array_grad(f)(ggml_array(x, "f32", device)))
  for (x in c(-200, 200)) {
    expect_identical(slope(function(x) log(sum(exp(x))), c(x, x)), c(0.5, 0.5))
    expect_identical(slope(function(x) log(exp(x[1]) + 2 * exp(x[2])), c(x, x)), c(NaN, NaN))
  }
  correlation <- function(x) cor(x, c(1, 3, 2))
  expect_near(slope(correlation, c(1, 2, 5) * 1e20) * 1e20, differences(correlation, c(1, 2, 5)), 1e-5)
  for (f in list(sd, function(x) scale(x)[1])) expect_identical(slope(f, c(1, 2, 5) * 1e20), rep(NaN, 3))
  expect_true(anyNA(slope(median, c(1, NA, 2))))
  edges <- ggml_array(rbind(c(-Inf, Inf, NA, 1000), -Inf), "f64", device)
  expect_identical(plain(log(colSums(exp(edges)))), c(-Inf, Inf, NA, 1000))
  expect_identical(slope(function(p) dgamma(1, p[1], p[2], log = TRUE), c(1, -1)), c(NaN, NaN))
  expect_identical(slope(function(p) dpois(1.5, p, log = TRUE), 1), 0)
  expect_near(slope(function(n) dbinom(2, n, 0.5, log = TRUE), 5), digamma(6) - digamma(4) + log(0.5), 1e-5)
  for (f in list(function(p) sum(dist(p)^2), function(p) 2 * sd(p)^2)) {
    expect_near(array_hessian(f)(ggml_array(c(1, 1), "f64", device)), c(2, -2, -2, 2), 1e-12)
  }
})

test_on_homes("ranks settle ties as base R does, also when they are compiled", function(device) {
  values <- c(a = 2, b = NA, c = -Inf, d = 2, e = 0.5, f = NA, g = 2, h = -Inf, i = 7)
  methods <- c("average", "first", "last", "min", "max")
  all_ranks <- function(x) {
    c(lapply(methods, function(ties) rank(x, TRUE, ties)), list(rank(x, "keep", "max"), rank(x[1], TRUE, "min")))
  }
  got <- array_compile(all_ranks)(ggml_array(values, device = device))
  expect_identical(plain_tree(got), all_ranks(values))
})
