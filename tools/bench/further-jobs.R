# Ten further jobs from other fields, written as a user would. further-jobs-peer.py has the same in JAX.
source(file.path(dirname(sub("--file=", "", grep("^--file=", commandArgs(), value = TRUE))), "jobs-harness.R"))

# Psychometrics: the likelihood of a two-parameter model of answers to test items, and its gradient.
job("item_response", {
  answers <- size(3e7, 1e6)
  people <- size(2e5, 2e4)
  list(array_value_grad(function(p, person, item, correct) {
    eta <- exp(p$log_slope)[item] * (p$ability[person] - p$difficulty[item])
    sum(log1p(exp(eta)) - correct * eta) + sum(p$ability^2) / 2
  }), list(ability = random(people), difficulty = random(500), log_slope = random(500, sd = 0.2)),
  picks(answers, people), picks(answers, 500), coins(answers))
})

# A cellular automaton: Conway's game of life on a torus.
job("life", {
  n <- size(6144, 1024)
  before <- c(n, 1:(n - 1))
  after <- c(2:n, 1)
  list(function(alive) {
    for (step in 1:8) {
      columns <- alive + alive[before, ] + alive[after, ]
      neighbours <- columns + columns[, before] + columns[, after] - alive
      alive <- array_where(neighbours == 3, 1, alive * (neighbours == 2))
    }
    alive
  }, put(matrix(as.numeric(uniform(n * n) < 0.3), n)))
})

# An iterative solver: ridge regression by conjugate gradients, in doubles.
job("ridge", {
  n <- size(1e5, 1e4)
  list(function(x, y) {
    residual <- crossprod(x, y)
    direction <- residual
    beta <- 0 * residual
    for (step in 1:15) {
      image <- crossprod(x, x %*% direction) + 10 * direction
      before <- sum(residual^2)
      stride <- before / sum(direction * image)
      beta <- beta + stride * direction
      residual <- residual - stride * image
      direction <- residual + sum(residual^2) / before * direction
    }
    beta
  }, random(n, size(500, 200), type = "f64"), random(n, type = "f64"))
})

# Optimal transport: Sinkhorn's iteration on the logarithmic scale, between two clouds of points.
job("sinkhorn", {
  n <- size(8192, 1000)
  list(function(x, y) {
    cost <- array_dist(x, y)^2
    g <- t(0 * y[, 1])
    for (step in 1:10) {
      f <- -0.5 * (array_logsumexp((g - cost) / 0.5, along = 2, drop = FALSE) - log(n))
      g <- -0.5 * (array_logsumexp((f - cost) / 0.5, along = 1, drop = FALSE) - log(n))
    }
    list(sum(exp((f + g - cost) / 0.5) * cost) / n^2, f, g)
  }, random(n, 3), random(n, 3))
})

# Finance: the prices and sensitivities of European options by the formula of Black and Scholes, in doubles.
job("options", {
  n <- size(3e7, 5e5)
  between <- function(low, high) put(low + (high - low) * uniform(n), "f64")
  density <- function(z) exp(-z^2 / 2) / sqrt(2 * pi)
  # Formula 26.2.17 of Abramowitz and Stegun.
  normal <- function(z) {
    k <- 1 / (1 + 0.2316419 * abs(z))
    series <- k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    array_where(z > 0, 1 - density(z) * series, density(z) * series)
  }
  list(function(spot, strike, years, rate, volatility) {
    spread <- volatility * sqrt(years)
    d1 <- (log(spot / strike) + (rate + volatility^2 / 2) * years) / spread
    d2 <- d1 - spread
    discounted <- strike * exp(-rate * years)
    call <- spot * normal(d1) - discounted * normal(d2)
    list(
      call = call, put = call - spot + discounted, delta = normal(d1), gamma = density(d1) / (spot * spread),
      vega = spot * density(d1) * sqrt(years),
      theta = -spot * density(d1) * volatility / (2 * sqrt(years)) - rate * discounted * normal(d2)
    )
  }, between(50, 150), between(50, 150), between(0.1, 3), between(0, 0.05), between(0.1, 0.6))
})

# Ecology: the gradient of a fit of predators and prey at many sites, through the midpoint rule.
job("predator_prey", {
  n <- size(2e6, 5e4)
  list(array_value_grad(function(log_rates, prey, predators, seen) {
    rates <- exp(log_rates)
    prey_slope <- function(x, y) x * (rates[1] - rates[2] * y)
    predator_slope <- function(x, y) y * (rates[3] * x - rates[4])
    for (step in 1:30) {
      x <- prey + 0.025 * prey_slope(prey, predators)
      y <- predators + 0.025 * predator_slope(prey, predators)
      prey <- prey + 0.05 * prey_slope(x, y)
      predators <- predators + 0.05 * predator_slope(x, y)
    }
    mean((log(prey) - seen)^2)
  }), random(4, sd = 0.2), put(0.5 + uniform(n)), put(0.5 + uniform(n)), random(n, sd = 0.3))
})

# Survival: Cox's partial likelihood and its gradient, with the latest time first.
job("cox", {
  n <- size(2e7, 5e5)
  list(array_value_grad(function(beta, x, died) {
    eta <- x %*% beta
    -mean(died * (eta - log(cumsum(exp(eta)))))
  }), random(20, sd = 0.1), random(n, 20), coins(n))
})

# Genomics: a negative binomial model of counts, with a dispersion for each gene and a depth for each sample.
job("gene_counts", {
  genes <- size(30000, 2000)
  samples <- size(3000, 200)
  list(array_value_grad(function(p, design, counts) {
    mu <- exp(sweep(tcrossprod(p$effects, design), 2, p$log_depth, "+"))
    shape <- exp(-p$log_dispersion)
    -mean(lgamma(counts + shape) - lgamma(shape) + shape * log(shape / (shape + mu)) + counts * log(mu / (shape + mu)))
  }), list(effects = random(genes, 6, sd = 0.3), log_depth = random(samples), log_dispersion = random(genes, sd = 0.5)),
  random(samples, 6), put(matrix(floor(20 * uniform(genes * samples)^3), genes)))
})

# Sequences: the forward algorithm of a hidden Markov model with 12 states and 30 symbols.
job("hidden_markov", {
  n <- size(1e6, 2e4)
  list(function(transition_scores, emission_scores, symbols) {
    transition <- array_softmax(transition_scores, 2)
    emission <- array_softmax(emission_scores, 1)
    belief <- emission[symbols[, 1], ] / 12
    log_likelihood <- 0
    for (time in 2:ncol(symbols)) {
      total <- rowSums(belief)
      log_likelihood <- log_likelihood + log(total)
      belief <- ((belief / total) %*% transition) * emission[symbols[, time], ]
    }
    log_likelihood + log(rowSums(belief))
  }, random(12, 12), random(30, 12), put(matrix(as.integer(uniform(n * 40) * 30) + 1L, n)))
})

# Risk: the expected shortfall of portfolios, as the mean of their worst losses in simulated markets.
job("shortfall", {
  scenarios <- size(5e5, 2e4)
  list(function(shocks, loadings, holdings) {
    losses <- -expm1(shocks %*% loadings) %*% holdings
    colMeans(array_top_k(losses, scenarios / 100, along = 1)$values)
  }, random(scenarios, 10), random(10, size(500, 200), sd = 0.02), put(abs(random(size(500, 200), 16))))
})
