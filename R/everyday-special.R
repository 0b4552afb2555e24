# Special functions of arrays, and the links and deviances that stats has in C.

# nolint start: object_name.

special_versions <- function() {
  lapply(list(
    beta = function(a, b) exp(log_beta(a, b)),
    lbeta = log_beta,
    choose = binomial_coefficient,
    lchoose = log_choose,
    atan2 = angle,
    psigamma = polygamma,
    besselI = bessel_i, besselK = bessel_k,
    besselJ = function(x, nu) cylinder(besselJ, x, nu),
    besselY = function(x, nu) cylinder(besselY, x, nu)
  ), elementwise)
}

normal_cdf <- function(z) if (is_array(z)) checked(rs_array_unary("pnorm", z)) else stats::pnorm(z)

logistic <- function(z) if (is_array(z)) checked(rs_array_unary("plogis", z)) else stats::plogis(z)

softplus <- function(z) if (is_array(z)) array_softplus(z) else -stats::plogis(-z, log.p = TRUE)

# `log(1 - exp(x))`.
log_complement <- function(x) where(x > -log(2), log(-expm1(x)), log1p(-exp(x)))

# Gamma functions ------------------------------------------------------------------------------------------------------

# From here on, differences of `lgamma()` would cancel, and three terms of Stirling's series are exact in doubles.
large_shape <- 100

# What `lgamma(x)` has beyond `(x - 0.5) * log(x) - x + log(2 * pi) / 2`.
stirling_error <- function(x) polynomial(1 / x^2, c(1 / 1260, -1 / 360, 1 / 12)) / x

# `lgamma(a + b) - lgamma(a)`.
log_rising <- function(a, b) {
  where(
    a > large_shape,
    (a - 0.5) * log1p(b / a) + b * (log(a + b) - 1) + stirling_error(a + b) - stirling_error(a),
    lgamma(a + b) - lgamma(a)
  )
}

log_beta <- function(a, b) {
  if (!has_array(a, b)) {
    return(lbeta(a, b))
  }
  low <- where(a < b, a, b)
  high <- where(a < b, b, a)
  where(low <= 0, where(low == 0, Inf, NaN), where(high == Inf, -Inf, lgamma(low) - log_rising(high, low)))
}

# A binomial coefficient is `factor * exp(log)`, for any real `n`. The factor has its sign, and its zeros.
choose_parts <- function(n, k) {
  k <- round(k)
  top <- where(n <= -1, k - n - 1, n)
  is_reflected <- top <= k - 1
  list(
    log = where(is_reflected, log_beta(top + 1, k - top), -log1p(top) - log_beta(top - k + 1, k + 1)),
    factor = where(is_reflected, sinpi(k - top) / pi, where(n <= -1, cospi(k), 1))
  )
}

log_choose <- function(n, k) {
  if (!has_array(n, k)) {
    return(lchoose(n, k))
  }
  parts <- choose_parts(n, k)
  where(k < -0.5, -Inf, where(k < 0.5, 0 * n, parts$log + log(abs(parts$factor))))
}

binomial_coefficient <- function(n, k) {
  parts <- choose_parts(n, k)
  value <- where(k < -0.5, 0, where(k < 0.5, 1 + 0 * n, parts$factor * exp(parts$log)))
  value + without_gradient(where(n %% 1 == 0 & is.finite(value), round(value) - value, 0))
}

polygamma <- function(x, deriv = 0) {
  if (identical(deriv, 0)) {
    digamma(x)
  } else if (identical(deriv, 1)) {
    trigamma(x)
  } else {
    on_host_smoothly(psigamma, list(x = x, deriv = round(deriv)), list(x = function(value) polygamma(x, deriv + 1)))
  }
}

# Others ---------------------------------------------------------------------------------------------------------------

angle <- function(y, x) {
  half_turn <- where(y < 0 | 1 / y < 0, -pi, pi)
  ratio <- function(a, b) where(abs(a) == abs(b) & (a == 0 | abs(a) == Inf), sign(a) * sign(b), a / b)
  where(abs(x) >= abs(y), atan(ratio(y, x)) + where(x < 0, half_turn, 0), half_turn / 2 - atan(ratio(x, y)))
}

bessel_i <- function(x, nu, expon.scaled = FALSE) {
  slope <- function(value) {
    (bessel_i(x, nu - 1, expon.scaled) + bessel_i(x, nu + 1, expon.scaled)) / 2 - if (expon.scaled) value else 0
  }
  on_host_smoothly(function(x, nu) besselI(x, nu, expon.scaled), list(x = x, nu = nu), list(x = slope))
}

bessel_k <- function(x, nu, expon.scaled = FALSE) {
  slope <- function(value) {
    -(bessel_k(x, nu - 1, expon.scaled) + bessel_k(x, nu + 1, expon.scaled)) / 2 + if (expon.scaled) value else 0
  }
  on_host_smoothly(function(x, nu) besselK(x, nu, expon.scaled), list(x = x, nu = nu), list(x = slope))
}

# `f` is besselJ() or besselY().
cylinder <- function(f, x, nu) {
  slope <- function(value) (cylinder(f, x, nu - 1) - cylinder(f, x, nu + 1)) / 2
  on_host_smoothly(f, list(x = x, nu = nu), list(x = slope))
}

# nolint end

# By the names of the routines in stats, which keep a logistic curve from reaching 0 and 1 beyond 30.
family_routines <- list(
  C_logit_link = function(mu) log(mu / (1 - mu)),
  C_logit_linkinv = function(eta) {
    named_like(logistic(array_where(abs(eta) > 30, -sign(eta) * log(.Machine$double.eps), eta)), eta)
  },
  C_logit_mu_eta = function(eta) array_where(abs(eta) > 30, .Machine$double.eps, logistic(eta) * logistic(-eta)),
  C_binomial_dev_resids = function(y, mu, weights) {
    2 * weights * (times(y, log(y / mu)) + times(1 - y, log((1 - y) / (1 - mu))))
  }
)
