# Likelihoods as statisticians write them, on R's own data sets. Each has a point, and a function of that.

# nolint start: object_name, seq, brace.
models <- list(
  "linear regression" = list(c(30, -3, -0.02, 1), function(p) {
    X <- model.matrix(~ wt + hp, mtcars)
    -sum(dnorm(mtcars$mpg, X %*% p[1:3], exp(p[4]), log = TRUE))
  }),
  "logistic regression" = list(c(-1, 1, 0.4), function(p) {
    eta <- with(infert, p[1] + p[2] * spontaneous + p[3] * induced)
    -sum(dbinom(infert$case, 1, plogis(eta), log = TRUE))
  }),
  "probit regression" = list(c(6, -2), function(p) {
    eta <- drop(cbind(1, mtcars$wt) %*% p)
    -sum(ifelse(mtcars$am == 1, pnorm(eta, log.p = TRUE), pnorm(eta, lower.tail = FALSE, log.p = TRUE)))
  }),
  "Poisson regression with factors" = list(c(3.6, -0.2, -0.3, -0.5), function(p) {
    eta <- p[1] + c(0, p[2])[warpbreaks$wool] + c(0, p[3:4])[warpbreaks$tension]
    -sum(dpois(warpbreaks$breaks, exp(eta), log = TRUE))
  }),
  "negative binomial" = list(c(a = 2.6, b = 2.7, c = 0.7, d = 1.5, e = 1.2, f = 2.8, size = 3), function(p) {
    -sum(dnbinom(InsectSprays$count, mu = exp(head(p, -1))[InsectSprays$spray], size = exp(p["size"]), log = TRUE))
  }),
  "zero-inflated Poisson" = list(c(-2, 1.1), function(p) {
    y <- as.vector(discoveries)
    zero <- plogis(p[1])
    like <- (1 - zero) * dpois(y, exp(p[2]))
    like[y == 0] <- like[y == 0] + zero
    -sum(log(like))
  }),
  "a deviance from a family" = list(c(-1.5, 0.3), function(p) {
    family <- binomial(link = "cloglog")
    n <- esoph$ncases + esoph$ncontrols
    sum(family$dev.resids(esoph$ncases / n, family$linkinv(p[1] + p[2] * as.integer(esoph$alcgp)), n))
  }),
  "gamma regression" = list(c(-6, 2, 1.1, 100), function(p) {
    mu <- with(trees, exp(p[1] + p[2] * log(Girth) + p[3] * log(Height)))
    -sum(dgamma(trees$Volume, shape = p[4], scale = mu / p[4], log = TRUE))
  }),
  "beta regression" = list(c(1, -0.03, 2.5), function(p) {
    mu <- stats::plogis(p[1] + p[2] * swiss$Education)
    -sum(stats::dbeta(swiss$Fertility / 100, mu * exp(p[3]), (1 - mu) * exp(p[3]), log = TRUE))
  }),
  "beta-binomial" = list(c(2, 3), function(p) {
    counts <- apply(UCBAdmissions, c(1, 3), sum)
    k <- counts["Admitted", ]
    n <- colSums(counts)
    -sum(lchoose(n, k) + lbeta(k + p[1], n - k + p[2]) - lbeta(p[1], p[2]))
  }),
  "robust regression" = list(c(-40, 0.8, 0.7, -0.1, 0.5, 1), function(p) {
    residuals <- stack.loss - cbind(1, stack.x) %*% p[1:4]
    -sum(dt(residuals / exp(p[5]), df = exp(p[6]), log = TRUE) - p[5])
  }),
  "a normal mixture" = list(c(0.3, 55, 80, 1.7, 1.8), function(p) {
    parts <- sapply(1:2, function(k) dnorm(faithful$waiting, p[1 + k], exp(p[3 + k])))
    -sum(log(parts %*% c(p[1], 1 - p[1])))
  }),
  "a mixture by log-sum-exp" = list(c(0.1, -0.2, 1.5, 4.3, 5.5), function(p) {
    log_sum_exp <- function(x) max(x) + log(sum(exp(x - max(x))))
    weights <- c(0, p[1:2]) - log_sum_exp(c(0, p[1:2]))
    terms <- outer(iris$Petal.Length[seq(1, 150, 5)], p[3:5], dnorm, sd = 0.5, log = TRUE)
    -sum(apply(sweep(terms, 2, weights, "+"), 1, log_sum_exp))
  }),
  "multinomial regression" = list(seq(-0.3, 0.4, length.out = 6), function(p) {
    scores <- cbind(0, cbind(1, as.matrix(iris[1:2])) %*% matrix(p, ncol = 2))
    shares <- prop.table(exp(scores), 1)
    -sum(log(shares[cbind(seq_len(150), iris$Species)]))
  }),
  "proportional odds" = list(c(-9, 1, 3), function(p) {
    cuts <- c(-Inf, -cumsum(c(p[1], -exp(p[2]))), Inf)
    y <- as.integer(factor(mtcars$cyl))
    eta <- p[3] * mtcars$wt
    -sum(log(plogis(cuts[y + 1] - eta) - plogis(cuts[y] - eta)))
  }),
  "a censored Weibull" = list(c(0.3, 6.3), function(p) {
    is_seen <- rivers < 1000
    -sum(dweibull(rivers[is_seen], exp(p[1]), exp(p[2]), log = TRUE)) -
      sum(!is_seen) * pweibull(1000, exp(p[1]), exp(p[2]), lower.tail = FALSE, log.p = TRUE)
  }),
  "a binned gamma" = list(c(4, 0.12), function(p) {
    breaks <- c(0, 15, 30, 40, 50, Inf)
    -dmultinom(table(cut(precip, breaks)), prob = diff(pgamma(breaks, p[1], p[2])), log = TRUE)
  }),
  "Cox's partial likelihood" = list(c(0.05, -0.1), function(p) {
    data <- na.omit(airquality)
    data <- data[order(data$Ozone, decreasing = TRUE), ]
    eta <- as.numeric(scale(data[c("Wind", "Temp")]) %*% p)
    -sum(eta - log(cumsum(exp(eta))))
  }),
  "extreme values" = list(c(50, 1.2, -0.2), function(p) {
    z <- 1 + p[3] * (nhtemp - p[1]) / p[2]
    if (p[2] <= 0 || any(z <= 0)) return(1e6)
    sum(log(p[2]) + (1 + 1 / p[3]) * log(z) + z^(-1 / p[3]))
  }),
  "Box and Cox" = list(0.3, function(lambda) {
    y <- trees$Volume
    z <- if (abs(lambda) < 1e-8) log(y) else (y^lambda - 1) / lambda
    length(y) / 2 * log(var(z) * (1 - cor(z, trees$Girth)^2)) - (lambda - 1) * sum(log(y))
  }),
  "Michaelis and Menten" = list(c(Vm = 160, K = 0.06, extra = 40), function(p) {
    fitted <- eval(quote((Vm + extra * (state == "treated")) * conc / (K + conc)), c(as.list(p), Puromycin))
    nrow(Puromycin) * log(sd(Puromycin$rate - fitted))
  }),
  "growth curves by tree" = list(c(190, 700, 350, seq(-20, 20, 10)), function(p) {
    parts <- relist(p, list(top = 0, middle = 0, scale = 0, tree = numeric(5)))
    by_tree <- Map(split(Orange, Orange$Tree), parts$tree, f = function(rows, effect) {
      dnorm(rows$circumference, (parts$top + effect) / (1 + exp((parts$middle - rows$age) / parts$scale)), 8, TRUE)
    })
    -sum(unlist(by_tree)) - sum(dnorm(parts$tree, 0, 30, log = TRUE))
  }),
  "a random intercept, by quadrature" = list(c(1.5, 0.4, 0.1), function(p) {
    nodes <- qnorm(ppoints(7))
    at_node <- function(u) tapply(dnorm(sleep$extra, p[1] + exp(p[2]) * u, exp(p[3]), log = TRUE), sleep$ID, sum)
    -sum(log(rowMeans(exp(vapply(nodes, at_node, numeric(10))))))
  }),
  "an autoregression" = list(c(2.4, 0.6, -0.1, 0.45), function(p) {
    lags <- embed(lh - p[1], 3)
    -sum(dnorm(lags[, 1], lags[, -1] %*% p[2:3], p[4], log = TRUE))
  }),
  "ARMA by filters" = list(c(579, 0.7, 0.3), function(p) {
    level <- LakeHuron - p[1]
    innovations <- filter(level - p[2] * lag(level, -1), -p[3], method = "recursive")
    log(mean(innovations^2))
  }),
  "GARCH" = list(c(0.05, 0.07, 0.88), function(p) {
    r <- 100 * diff(log(EuStockMarkets[1:120, "DAX"]))
    h <- numeric(length(r))
    h[1] <- var(r)
    for (t in 2:length(r)) h[t] <- p[1] + p[2] * r[t - 1]^2 + p[3] * h[t - 1]
    -sum(dnorm(r, 0, sqrt(h), log = TRUE))
  }),
  "a Kalman filter" = list(c(9.6, 7.3), function(p) {
    state <- list(mean = Nile[1], variance = 1e4)
    total <- 0
    for (y in Nile[2:40]) {
      spread <- state$variance + exp(p[1])
      total <- total - dnorm(y, state$mean, sqrt(spread), log = TRUE)
      gain <- state$variance / spread
      state$mean <- state$mean + gain * (y - state$mean)
      state$variance <- (1 - gain) * state$variance + exp(p[2])
    }
    total
  }),
  "a hidden Markov model" = list(c(0.7, 1.6, -2, -1.5), function(p) {
    moves <- diag(2)
    moves[!moves] <- exp(p[3:4])
    moves <- moves / apply(moves, 1, sum)
    forward <- c(0.5, 0.5)
    total <- 0
    for (y in discoveries[1:40]) {
      forward <- forward %*% moves * dpois(y, exp(p[1:2]))
      total <- total + log(sum(forward))
      forward <- forward / sum(forward)
    }
    -total
  }),
  "predators and prey, by Euler's method" = list(c(0.6, 0.02, 0.7, 0.025), function(p) {
    rates <- function(state, p) with(as.list(c(state, p)), c(a * prey - b * prey * lynx, d * prey * lynx - c * lynx))
    names(p) <- c("a", "b", "c", "d")
    step <- function(state, year) state + 0.5 * rates(state, p)
    path <- do.call(rbind, Reduce(step, 1:11, c(prey = 40, lynx = 5), accumulate = TRUE))
    -sum(dlnorm(lynx[1:12] / 100, log(path[, "lynx"]), 1, log = TRUE))
  }),
  "Bradley and Terry" = list(c(0.2, -0.1, 0.3), function(p) {
    wins <- margin.table(HairEyeColor, 1:2)
    chances <- plogis(outer(c(0, p), c(0, p), "-"))
    -sum((wins * log(chances))[row(wins) != col(wins)])
  }),
  "a Matern variogram" = list(c(1.3, 0.8, 0.4), function(p) {
    sites <- quakes[1:12, ]
    d <- dist(sites[c("long", "lat")]) / (10 * p[1])
    correlation <- 2^(1 - p[2]) / gamma(p[2]) * d^p[2] * besselK(d, p[2])
    sum((dist(sites$mag)^2 / 2 - p[3] * (1 - correlation))^2)
  }),
  "multidimensional scaling" = list(c(cmdscale(UScitiesD)) / 900, function(p) {
    sum((as.matrix(dist(matrix(p, ncol = 2))) - as.matrix(UScitiesD) / 1000)^2)
  }),
  "directions" = list(c(0.4, 0.9), function(p) {
    angles <- 2 * pi * cycle(nottem)[nottem > 58] / 12
    -sum(sqrt(sum(p^2)) * cos(angles - atan2(p[2], p[1])) - log(besselI(sqrt(sum(p^2)), 0)))
  }),
  "least trimmed squares" = list(c(-15, 3.7), function(p) {
    squares <- (cars$dist + cars$speed^2 / 97 - p[1] - p[2] * cars$speed)^2
    sum(sort(squares)[1:35]) + median(squares) + 0.1 * norm(as.matrix(p), "F")
  })
)
# nolint end

test_on_homes("likelihoods in ordinary R have their plain values, and the gradients of differences", function(device) {
  for (name in affordable(names(models), device, 12)) {
    expect_differentiates(models[[name]][[2]], models[[name]][[1]], models[[name]][[1]] * 1.01, device, name)
  }
})
