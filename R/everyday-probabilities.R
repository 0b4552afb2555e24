# The distribution and quantile functions of stats, for arrays. Each has the arguments of R's own.

# nolint start: object_name.

probability_versions <- function() {
  closed <- list(
    pnorm = normal_probability, qnorm = normal_quantile, plnorm = log_normal_probability,
    qlnorm = function(p, meanlog = 0, sdlog = 1, ...) exp(normal_quantile(p, meanlog, sdlog, ...)),
    plogis = logistic_probability, qlogis = logistic_quantile, pcauchy = cauchy_probability, qcauchy = cauchy_quantile,
    punif = uniform_probability, qunif = uniform_quantile, pexp = exponential_probability, qexp = exponential_quantile,
    pweibull = weibull_probability, qweibull = weibull_quantile, pgeom = geometric_probability,
    qgeom = geometric_quantile
  )
  continuous <- c("gamma", "chisq", "beta", "t", "f", "tukey")
  discrete <- c("binom", "pois", "nbinom", "hyper", "signrank", "wilcox")
  named <- function(prefix, families, make) stats::setNames(lapply(families, make), paste0(prefix, families))
  by_host <- c(
    named("p", continuous, host_probability), named("q", continuous, host_quantile),
    named("p", discrete, host_step_probability), sapply(paste0("q", discrete), host_steps)
  )
  lapply(c(closed, by_host), elementwise)
}

# Tails ----------------------------------------------------------------------------------------------------------------

# The probability of the lower tail, from that of the tail and on the scale that the user has.
lower_probability <- function(p, lower.tail, log.p) {
  if (log.p) (if (lower.tail) exp(p) else -expm1(p)) else if (lower.tail) p else 1 - p
}

log_lower_probability <- function(p, lower.tail, log.p) {
  if (log.p) (if (lower.tail) p else log_complement(p)) else if (lower.tail) log(p) else log1p(-p)
}

# A quantile, or NaN for what is no probability.
quantile_from <- function(value, p, log.p, valid) {
  where(all_hold(if (log.p) p <= 0 else is_probability(p), valid), value, NaN)
}

# The probability that the user asks for, from minus the logarithm of the upper tail.
from_hazard <- function(hazard, lower.tail, log.p) {
  (if (log.p) log_lower_probability else lower_probability)(-hazard, !lower.tail, TRUE)
}

# The same for a distribution that is symmetric about 0, from functions that are accurate in its lower tail.
from_symmetric <- function(z, lower.tail, log.p, cdf, log_cdf = function(z) log(cdf(z))) {
  if (!lower.tail) z <- -z
  if (log.p) where(z > 0, log1p(-cdf(-z)), log_cdf(z)) else cdf(z)
}

# The normal distribution ----------------------------------------------------------------------------------------------

# Below this, the probability leaves the range of F32, and 15 terms of its asymptotic series are exact in doubles.
far_normal_tail <- -12

# `pnorm(z) / dnorm(z)`, far in the lower tail.
far_mills_ratio <- function(z) polynomial(-1 / z^2, rev(cumprod(c(1, seq(1, 27, 2))))) / -z

mills_ratio <- function(z) where(z < far_normal_tail, far_mills_ratio(z), normal_cdf(z) / exp(log_standard_normal(z)))

log_normal_cdf <- function(z) {
  where(z < far_normal_tail, log_standard_normal(z) + log(far_mills_ratio(z)), log(normal_cdf(z)))
}

normal_probability <- function(q, mean = 0, sd = 1, lower.tail = TRUE, log.p = FALSE) {
  z <- where(sd > 0, (q - mean) / sd, where(sd == 0, where(q < mean, -Inf, Inf), NaN))
  from_symmetric(z, lower.tail, log.p, normal_cdf, log_normal_cdf)
}

log_normal_probability <- function(q, meanlog = 0, sdlog = 1, ...) {
  normal_probability(where(q > 0, log(q), -Inf), meanlog, sdlog, ...)
}

normal_quantile <- function(p, mean = 0, sd = 1, lower.tail = TRUE, log.p = FALSE) {
  z <- if (is_array(p)) standard_normal_quantile(p, log.p) else stats::qnorm(p, log.p = log.p)
  quantile_from(mean + (if (lower.tail) sd else -sd) * z, p, log.p, sd >= 0)
}

standard_normal_quantile <- function(p, log.p) {
  value <- array_constant(p)
  below <- log_lower_probability(value, TRUE, log.p)
  above <- log_lower_probability(value, FALSE, log.p)
  z <- lower_normal_quantile(pmin(below, above)) * sign(above - below)
  # Taylor's series keeps the digits of a quantile near 0.
  s <- sqrt(2 * pi) * (lower_probability(value, TRUE, log.p) - 0.5)
  z <- array_where(abs(s) < 0.01, s * polynomial(s^2, c(127 / 5040, 7 / 120, 1 / 6, 1)), z)
  if (!has_gradient(p)) {
    return(z)
  }
  slope <- if (log.p) mills_ratio else function(z) exp(-log_standard_normal(z))
  with_derivative(z, list(p), function(z, cotangent) list(times(cotangent, slope(z))), may_recur = FALSE)
}

# Newton's method, from formula 26.2.23 of Abramowitz and Stegun, which has three digits.
lower_normal_quantile <- function(log_p) {
  t <- sqrt(-2 * log_p)
  z <- polynomial(1 / t, c(2.515517, 0.802853, 0.010328, 0)) / polynomial(1 / t, c(1, 1.432788, 0.189269, 0.001308)) - t
  for (step in 1:3) z <- z - (log_normal_cdf(z) - log_p) * mills_ratio(z)
  array_where(log_p == -Inf, -Inf, z)
}

# Other closed forms ---------------------------------------------------------------------------------------------------

logistic_probability <- function(q, location = 0, scale = 1, lower.tail = TRUE, log.p = FALSE) {
  z <- (if (lower.tail) q - location else location - q) / scale
  where(scale > 0, if (log.p) -softplus(-z) else logistic(z), NaN)
}

logistic_quantile <- function(p, location = 0, scale = 1, lower.tail = TRUE, log.p = FALSE) {
  z <- if (log.p) p - log_complement(p) else where(abs(p - 0.5) < 0.25, 2 * atanh(2 * p - 1), log(p) - log1p(-p))
  quantile_from(location + (if (lower.tail) scale else -scale) * z, p, log.p, scale >= 0)
}

cauchy_probability <- function(q, location = 0, scale = 1, lower.tail = TRUE, log.p = FALSE) {
  cdf <- function(z) where(z < -1, -atan(1 / z) / pi, 0.5 + atan(z) / pi)
  where(scale > 0, from_symmetric((q - location) / scale, lower.tail, log.p, cdf), NaN)
}

cauchy_quantile <- function(p, location = 0, scale = 1, lower.tail = TRUE, log.p = FALSE) {
  below <- lower_probability(p, lower.tail, log.p)
  above <- lower_probability(p, !lower.tail, log.p)
  cotangent <- function(p) cospi(p) / abs(sinpi(p))
  quantile_from(location + scale * where(below < above, -cotangent(below), cotangent(above)), p, log.p, scale >= 0)
}

uniform_probability <- function(q, min = 0, max = 1, lower.tail = TRUE, log.p = FALSE) {
  within <- (if (lower.tail) q - min else max - q) / (max - min)
  p <- where(q >= max, as.double(lower.tail), where(q <= min, as.double(!lower.tail), within))
  where(min <= max, if (log.p) log(p) else p, NaN)
}

uniform_quantile <- function(p, min = 0, max = 1, lower.tail = TRUE, log.p = FALSE) {
  quantile_from(min + lower_probability(p, lower.tail, log.p) * (max - min), p, log.p, min <= max)
}

exponential_probability <- function(q, rate = 1, lower.tail = TRUE, log.p = FALSE) {
  where(rate >= 0, from_hazard(where(q < 0, 0, rate * q), lower.tail, log.p), NaN)
}

exponential_quantile <- function(p, rate = 1, lower.tail = TRUE, log.p = FALSE) {
  quantile_from(-log_lower_probability(p, !lower.tail, log.p) / rate, p, log.p, rate >= 0)
}

weibull_probability <- function(q, shape, scale = 1, lower.tail = TRUE, log.p = FALSE) {
  # A plain 0 is left out of the power, whose second derivatives there would be NaN.
  hazard <- where(if (is_array(q)) q < 0 else q <= 0, 0, (q / scale)^shape)
  where(all_hold(shape > 0, scale > 0), from_hazard(hazard, lower.tail, log.p), NaN)
}

weibull_quantile <- function(p, shape, scale = 1, lower.tail = TRUE, log.p = FALSE) {
  value <- scale * (-log_lower_probability(p, !lower.tail, log.p))^(1 / shape)
  quantile_from(value, p, log.p, all_hold(shape > 0, scale > 0))
}

geometric_probability <- function(q, prob, lower.tail = TRUE, log.p = FALSE) {
  hazard <- where(q < 0, 0, -log1p(-prob) * (floor(q + 1e-7) + 1))
  where(all_hold(prob > 0, prob <= 1), from_hazard(hazard, lower.tail, log.p), NaN)
}

geometric_quantile <- function(p, prob, lower.tail = TRUE, log.p = FALSE) {
  count <- ceiling(log_lower_probability(p, !lower.tail, log.p) / log1p(-prob) - 1 - 1e-12)
  quantile_from(where(prob == 1 | count < 0, 0, count), p, log.p, all_hold(prob > 0, prob <= 1))
}

# Those that R computes on the host ------------------------------------------------------------------------------------

# A formula for the function `name` of stats. `slopes` is given its named numbers, `lower.tail` and `log.p`, and gives
# what on_host_smoothly() takes.
host_formula <- function(name, slopes) {
  f <- getExportedValue("stats", name)
  force(slopes)
  function(...) {
    positions <- matched_positions(f, list(...))
    arguments <- stats::setNames(list(...)[positions], names(positions))
    is_flag <- names(arguments) %in% c("lower.tail", "log.p", "log")
    flags <- arguments[is_flag]
    numbers <- arguments[!is_flag]
    known <- slopes(numbers, flags[["lower.tail"]] %or% TRUE, flags[["log.p"]] %or% FALSE)
    on_host_smoothly(function(...) call_with(f, c(list(...), flags)), numbers, known)
  }
}

# A family's density at `x`, for the parameters among `numbers`, as a function of `log`.
density_at <- function(family, x, numbers) {
  function(log) call_with(densities()[[paste0("d", family)]], c(list(x), numbers[-1], log = log))
}

# The slope of a probability. `slope` gives that of its lower tail, or if asked the logarithm of that.
tail_slope <- function(slope, probability, lower.tail, log.p) {
  own <- suppressWarnings(slope(log.p))
  (if (lower.tail) 1 else -1) * if (log.p) where(own == -Inf & probability == -Inf, 0, exp(own - probability)) else own
}

has_density <- function(family) paste0("d", family) %in% names(densities())

host_probability <- function(family) {
  host_formula(paste0("p", family), function(numbers, lower.tail, log.p) {
    if (!has_density(family)) {
      return(list())
    }
    by_value <- function(value) tail_slope(density_at(family, numbers$q, numbers), value, lower.tail, log.p)
    by_log_rate <- function(value) times(by_value(value), numbers$q)
    list(
      q = by_value, rate = function(value) by_log_rate(value) / numbers$rate,
      scale = function(value) -by_log_rate(value) / numbers$scale
    )
  })
}

host_quantile <- function(family) {
  host_formula(paste0("q", family), function(numbers, lower.tail, log.p) {
    by_probability <- function(value) {
      1 / tail_slope(density_at(family, value, numbers), numbers$p, lower.tail, log.p)
    }
    if (has_density(family)) list(p = by_probability) else list()
  })
}

host_step_probability <- function(family) {
  host_formula(paste0("p", family), function(numbers, lower.tail, log.p) {
    count <- floor(numbers$q + 1e-7)
    falling <- function(slope) function(value) tail_slope(slope, value, !lower.tail, log.p)
    size <- numbers$size
    by_parameter <- switch(family,
      pois = list(lambda = falling(function(log) poisson_density(count, numbers$lambda, log))),
      binom = list(prob = falling(function(log) {
        density <- binomial_density(count, abs(size - 1), numbers$prob, log)
        if (log) log(size) + density else size * density
      }))
    )
    c(list(q = function(value) 0), by_parameter)
  })
}

# For a function that is flat between its steps, in all its arguments.
host_steps <- function(name) {
  host_formula(name, function(numbers, ...) lapply(numbers, function(number) function(value) 0))
}

# nolint end
