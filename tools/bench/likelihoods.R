# Likelihoods in ordinary R beside their twins in TMB's C++, which are in tmb/.
# Usage: Rscript likelihoods.R [THREADS] [ours]    With `ours`, TMB is left out.

library(ggmlrs)
arguments <- commandArgs(TRUE)
here <- dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)))
invisible(ggml_set_n_threads(as.integer(c(arguments, 2)[1])))
set.seed(1)

# The group effects are parameters with a known spread. Neither side integrates them out.
poisson <- function(p, y, x, group) {
  beta <- p[seq_len(ncol(x))]
  effects <- p[-seq_len(ncol(x))]
  -sum(dpois(y, exp(x %*% beta + effects[group]), log = TRUE)) - sum(dnorm(effects, 0, 0.5, log = TRUE))
}

garch <- function(p, y) {
  omega <- exp(p[2])
  alpha <- plogis(p[3])
  beta <- plogis(p[4])
  h <- 1
  total <- 0
  for (t in seq_along(y)) {
    e <- y[t] - p[1]
    total <- total - dnorm(e, 0, sqrt(h), log = TRUE)
    h <- omega + alpha * e^2 + beta * h
  }
  total
}

transitions <- function(p) {
  moves <- diag(3)
  moves[!moves] <- exp(p[7:12])
  moves / rowSums(moves)
}

hidden_markov <- function(p, y) {
  moves <- transitions(p)
  mean <- p[1:3]
  sd <- exp(p[4:6])
  forward <- rep(1 / 3, 3)
  total <- 0
  for (t in seq_along(y)) {
    forward <- forward %*% moves * dnorm(y[t], mean, sd)
    total <- total - log(sum(forward))
    forward <- forward / sum(forward)
  }
  total
}

hidden_markov_scan <- function(p, y) {
  moves <- transitions(p)
  step <- function(forward, value) {
    forward <- c(forward %*% moves) * dnorm(value, p[1:3], exp(p[4:6]))
    list(state = forward / sum(forward), output = sum(forward))
  }
  -sum(log(array_scan(step, rep(1 / 3, 3), y)$output))
}

counts <- local({
  x <- cbind(1, matrix(rnorm(4e5), 1e5))
  group <- sample(1000, 1e5, TRUE)
  list(y = as.double(rpois(1e5, exp(x %*% c(1, 0.3, -0.2, 0.1, 0) + rnorm(1000, 0, 0.5)[group]))), x = x, group = group)
})
returns <- Reduce(accumulate = TRUE, init = c(1, 0), x = rnorm(2000), f = function(last, shock) {
  h <- 0.05 + 0.1 * last[2]^2 + 0.85 * last[1]
  c(h, sqrt(h) * shock)
})[-1] |> vapply(`[`, 0, 2)
regimes <- Reduce(function(state, u) if (u < 0.9) state else sample(3, 1), runif(999), 1, accumulate = TRUE)
signal <- list(y = rnorm(1000, c(-2, 0, 3)[regimes]))
markov_start <- c(-1, 0.5, 2, 0, 0, 0, rep(-2, 6))

models <- list(
  poisson = list(f = poisson, twin = "poisson", data = counts, start = numeric(1005)),
  garch = list(f = garch, twin = "garch", data = list(y = returns), start = c(0, -2, -2, 1)),
  hidden_markov = list(f = hidden_markov, twin = "hidden_markov", data = signal, start = markov_start),
  hidden_markov_scan = list(f = hidden_markov_scan, twin = "hidden_markov", data = signal, start = markov_start)
)

ours <- function(model) do.call(array_objective, c(model$f, model$data))

theirs <- function(model) {
  folder <- tempfile()
  dir.create(folder)
  name <- basename(folder)
  source <- file.path(folder, paste0(name, ".cpp"))
  file.copy(file.path(here, "tmb", paste0(model$twin, ".cpp")), source)
  # The compiler's output would drown the table.
  compile <- shQuote(c("-e", "TMB::compile(commandArgs(TRUE))", source))
  system2(file.path(R.home("bin"), "Rscript"), compile, stdout = FALSE, stderr = FALSE)
  dyn.load(TMB::dynlib(file.path(folder, name)))
  TMB::MakeADFun(model$data, list(p = model$start), DLL = name, silent = TRUE)
}

# The seconds from source to fit, the milliseconds of a value and its gradient at a new point, and the optimum.
measure <- function(make, model) {
  to_fit <- system.time({
    objective <- make(model)
    fit <- optim(model$start, objective$fn, objective$gr, method = "L-BFGS-B", control = list(maxit = 1000))
  })[["elapsed"]]
  round_of <- function(count) {
    start <- Sys.time()
    for (step in seq_len(count)) {
      at <- fit$par + 1e-6 * step
      objective$fn(at)
      objective$gr(at)
    }
    1000 * as.numeric(Sys.time() - start, units = "secs") / count
  }
  count <- ceiling(100 / round_of(5))
  c(to_fit = to_fit, call = median(replicate(11, round_of(count))), optimum = fit$value)
}

cat("| Model | Value and gradient, ms | TMB | Source to fit, s | TMB |\n|---|---|---|---|---|\n")
for (name in names(models)) {
  own <- measure(ours, models[[name]])
  peer <- if ("ours" %in% arguments) replace(own, 1:2, NA) else measure(theirs, models[[name]])
  stopifnot(abs(own[["optimum"]] / peer[["optimum"]] - 1) < 1e-6)
  cat(sprintf("| %s | %.3g | %.3g | %.3g | %.3g |\n", name, own[2], peer[2], own[1], peer[1]))
}

cat("\n| Steps of a scan | First value and gradient, ms | Later ones |\n|---|---|---|\n")
for (steps in c(1, 1e5)) {
  objective <- array_objective(hidden_markov_scan, y = rep_len(signal$y, steps))
  times <- vapply(0:1, function(step) system.time(objective$gr(markov_start + step / 10))[["elapsed"]], 0)
  cat(sprintf("| %.0f | %.0f | %.0f |\n", steps, 1000 * times[1], 1000 * times[2]))
}
