# The densities of stats, as formulas of arrays. Each has the arguments of R's own.

density_versions <- function() c(lapply(densities(), elementwise), dmultinom = for_arrays(multinomial_density))

densities <- function() {
  list(
    dnorm = normal_density, dlnorm = log_normal_density, dlogis = logistic_density, dcauchy = cauchy_density,
    dt = t_density, dunif = uniform_density, dexp = exponential_density, dweibull = weibull_density,
    dgamma = gamma_density, dchisq = chi_squared_density, dbeta = beta_density, df = f_density,
    dpois = poisson_density, dbinom = binomial_density, dgeom = geometric_density,
    dnbinom = negative_binomial_density, dhyper = hypergeometric_density,
    dsignrank = host_steps("dsignrank"), dwilcox = host_steps("dwilcox")
  )
}

# A density from its logarithm, which counts `inside` the support and for `valid` parameters.
#
# Where a power such as `prob^x` is zero, the logarithm is infinite and has lost the slope. So at such an `edge` the
# density is the `product` itself.
density_from <- function(logarithm, is_log, valid, inside = TRUE, edge = FALSE, product = NULL) {
  value <- if (is_log) logarithm else where(edge, product, exp(logarithm))
  value <- where(inside, value, if (is_log) -Inf else 0)
  # As a factor, the NaN reaches the gradient too.
  if (!is_array(valid) && isTRUE(all(valid))) value else value * where(valid, 1, NaN)
}

# One that has no formula.
host_density <- function(f, numbers, is_log) on_host_smoothly(function(...) f(..., log = is_log), numbers)

is_count <- function(x) all_hold(x >= 0, x < Inf, abs(x - round(x)) <= 1e-7 * (abs(x) + 1))

# The gradient by a count is that of the formula, taken as a function of real numbers.
nearest_whole <- function(x) if (is_watched(x)) x + array_constant(round(x) - x) else round(x)

is_probability <- function(p) all_hold(p >= 0, p <= 1)

# The logarithm of `mean^x * exp(-mean) / gamma(x + 1)`, for any real `x`. Near a large mean its terms would cancel.
log_poisson <- function(x, mean) {
  direct <- times(x, log(mean)) - mean - lgamma(x + 1)
  where(x > large_shape, {
    excess <- (mean - x) / x
    where(abs(excess) < 0.5, x * (log1p(excess) - excess) - log(2 * pi * x) / 2 - stirling_error(x), direct)
  }, direct)
}

# The logarithm of `choose(a + b, a) * p^a * (1 - p)^b`, for any real `a` and `b`.
log_binomial <- function(a, b, p) {
  size <- a + b
  powers <- times(a, log(p)) + times(b, log1p(-p))
  where(
    all_hold(a > large_shape, b > large_shape),
    log_poisson(a, size * p) + log_poisson(b, size * (1 - p)) - log_poisson(size, size),
    powers - log1p(size) - log_beta(a + 1, b + 1)
  )
}

# On the whole line ----------------------------------------------------------------------------------------------------

log_standard_normal <- function(z) -0.5 * z^2 - log(2 * pi) / 2

normal_density <- function(x, mean = 0, sd = 1, log = FALSE) {
  spread <- log_standard_normal((x - mean) / sd) - log(sd)
  density_from(where(sd == 0, where(x == mean, Inf, -Inf), spread), log, TRUE)
}

logistic_density <- function(x, location = 0, scale = 1, log = FALSE) {
  z <- (x - location) / scale
  density_from(-softplus(z) - softplus(-z) - log(scale), log, scale > 0)
}

# `log(1 + z^2)`, also where the square would overflow.
log1p_square <- function(z) where(abs(z) > 1e9, 2 * log(abs(z)), log1p(z^2))

cauchy_density <- function(x, location = 0, scale = 1, log = FALSE) {
  density_from(-log1p_square((x - location) / scale) - log(pi * scale), log, scale > 0)
}

t_density <- function(x, df, ncp = NULL, log = FALSE) {
  if (!is.null(ncp)) {
    return(host_density(stats::dt, list(x = x, df = df, ncp = ncp), log))
  }
  finite <- log_rising(df / 2, 0.5) - log(pi * df) / 2 - (df + 1) / 2 * log1p_square(x / sqrt(df))
  density_from(where(df == Inf, log_standard_normal(x), finite), log, df > 0)
}

# On a part of the line ------------------------------------------------------------------------------------------------

uniform_density <- function(x, min = 0, max = 1, log = FALSE) {
  density_from(-log(max - min), log, min < max, all_hold(x >= min, x <= max))
}

log_normal_density <- function(x, meanlog = 0, sdlog = 1, log = FALSE) {
  density_from(normal_density(log(x), meanlog, sdlog, TRUE) - log(x), log, sdlog >= 0, x > 0)
}

exponential_density <- function(x, rate = 1, log = FALSE) {
  density_from(log(rate) - rate * x, log, rate >= 0, x >= 0, rate == 0, rate * exp(-rate * x))
}

weibull_density <- function(x, shape, scale = 1, log = FALSE) {
  z <- x / scale
  density_from(
    log(shape / scale) + times(shape - 1, log(z)) - z^shape, log, all_hold(shape > 0, scale > 0),
    all_hold(x >= 0, x < Inf), x == 0, shape / scale * z^(shape - 1) * exp(-z^shape)
  )
}

gamma_density <- function(x, shape, rate = 1, scale = NULL, log = FALSE) {
  if (!is.null(scale)) rate <- 1 / scale
  z <- x * rate
  direct <- times(shape - 1, log(z)) - z - lgamma(shape)
  density_from(
    where(shape > large_shape, log_poisson(shape - 1, z), direct) + log(rate), log, all_hold(shape >= 0, rate > 0),
    all_hold(x >= 0, x < Inf), x == 0, rate * z^(shape - 1) * exp(-z - lgamma(shape))
  )
}

chi_squared_density <- function(x, df, ncp = NULL, log = FALSE) {
  if (is.null(ncp)) {
    return(gamma_density(x, df / 2, 0.5, log = log))
  }
  host_density(stats::dchisq, list(x = x, df = df, ncp = ncp), log)
}

beta_density <- function(x, shape1, shape2, ncp = NULL, log = FALSE) {
  if (!is.null(ncp)) {
    return(host_density(stats::dbeta, list(x = x, shape1 = shape1, shape2 = shape2, ncp = ncp), log))
  }
  direct <- times(shape1 - 1, log(x)) + times(shape2 - 1, log1p(-x)) - log_beta(shape1, shape2)
  is_large <- all_hold(shape1 > large_shape, shape2 > large_shape)
  density_from(
    where(is_large, log_binomial(shape1 - 1, shape2 - 1, x) + log(shape1 + shape2 - 1), direct), log,
    all_hold(shape1 >= 0, shape2 >= 0), is_probability(x), x == 0 | x == 1,
    times(x^(shape1 - 1) * (1 - x)^(shape2 - 1), exp(-log_beta(shape1, shape2)))
  )
}

f_density <- function(x, df1, df2, ncp = NULL, log = FALSE) {
  if (!is.null(ncp)) {
    return(host_density(stats::df, list(x = x, df1 = df1, df2 = df2, ncp = ncp), log))
  }
  a <- df1 / 2
  b <- df2 / 2
  smooth <- a * log(a / b) - (a + b) * log1p(x * a / b) - log_beta(a, b)
  finite <- density_from(
    smooth + times(a - 1, log(x)), log, all_hold(a > 0, b > 0), all_hold(x >= 0, x < Inf), x == 0,
    x^(a - 1) * exp(smooth)
  )
  inverse_gamma <- density_from(gamma_density(1 / x, b, b, log = TRUE) - 2 * log(x), log, b > 0, x > 0)
  where(b == Inf, gamma_density(x, a, a, log = log), where(a == Inf, inverse_gamma, finite))
}

# Counts ---------------------------------------------------------------------------------------------------------------

poisson_density <- function(x, lambda, log = FALSE) {
  count <- nearest_whole(x)
  density_from(
    where(lambda == Inf, -Inf, log_poisson(count, lambda)), log, lambda >= 0, is_count(x), lambda == 0,
    lambda^count * exp(-lambda - lgamma(count + 1))
  )
}

binomial_density <- function(x, size, prob, log = FALSE) {
  hits <- nearest_whole(x)
  misses <- nearest_whole(size) - hits
  density_from(
    log_binomial(hits, misses, prob), log, all_hold(is_count(size), is_probability(prob)),
    all_hold(is_count(x), misses >= 0), prob == 0 | prob == 1,
    times(prob^hits * (1 - prob)^misses, exp(log_choose(hits + misses, hits)))
  )
}

geometric_density <- function(x, prob, log = FALSE) {
  count <- nearest_whole(x)
  density_from(
    log(prob) + times(count, log1p(-prob)), log, all_hold(prob > 0, prob <= 1), is_count(x), prob == 1,
    prob * (1 - prob)^count
  )
}

negative_binomial_density <- function(x, size, prob = NULL, mu = NULL, log = FALSE) {
  if (is.null(prob) == is.null(mu)) refuse("argument", "`dnbinom()` takes one of `prob` and `mu`.")
  count <- nearest_whole(x)
  ways <- where(count == 0, 0, -log(count) - log_beta(size, count))
  if (is.null(mu)) {
    smooth <- ways + size * log(prob)
    return(density_from(
      smooth + times(count, log1p(-prob)), log, all_hold(size >= 0, prob > 0, prob <= 1), is_count(x), prob == 1,
      times((1 - prob)^count, exp(smooth))
    ))
  }
  smooth <- ways - times(size, log1p(mu / size))
  finite <- density_from(
    smooth - times(count, log1p(size / mu)), log, all_hold(size >= 0, mu >= 0), is_count(x), mu == 0,
    times((mu / (mu + size))^count, exp(smooth))
  )
  where(size == Inf, poisson_density(x, mu, log), finite)
}

hypergeometric_density <- function(x, m, n, k, log = FALSE) {
  density_from(
    log_choose(m, x) + log_choose(n, k - x) - log_choose(m + n, k), log,
    all_hold(m >= 0, n >= 0, k >= 0, k <= m + n), all_hold(is_count(x), x <= m, k - x <= n, x <= k)
  )
}

multinomial_density <- function(x, size = NULL, prob, log = FALSE) {
  if (length(x) != length(prob)) refuse("shape", "`x` and `prob` must have the same length.")
  counts <- nearest_whole(without_attributes(x))
  shares <- without_attributes(prob) / sum(prob)
  ways <- lgamma(sum(counts) + 1) - sum(lgamma(counts + 1))
  valid <- all_hold(all(counts >= 0), all(shares >= 0), sum(counts) == (size %or% sum(counts)))
  logarithm <- ways + sum(times(counts, log(shares)))
  density_from(logarithm, log, valid, TRUE, any(shares == 0 & counts > 0), times(prod(shares^counts), exp(ways)))
}
