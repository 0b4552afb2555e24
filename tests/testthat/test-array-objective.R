test_on_homes("optimisers reach the fit of glm(), with its standard errors", function(device) {
  reference <- stats::glm(am ~ wt, stats::binomial(), mtcars, control = list(epsilon = 1e-14))
  minus_log_lik <- function(p, data) -sum(dbinom(data$am, 1, plogis(p[1] + p[2] * data$wt), log = TRUE))
  objective <- array_objective(minus_log_lik, data = mtcars, device = device)
  fit <- stats::nlminb(c(0, 0), objective$fn, objective$gr, objective$he)
  expect_near(fit$par, stats::coef(reference), 1e-7)
  expect_near(solve(objective$he(fit$par)), stats::vcov(reference), 1e-6)
  expect_near(stats::optim(c(0, 0), objective$fn, objective$gr, method = "L-BFGS-B")$par, fit$par, 1e-3)
})

test_that("the value and the gradient at one point are one run, and plain", {
  objective <- array_objective(function(p) list(sum(p$a^2) + p$b, "more"))
  objective$fn(list(a = c(x = 0, y = 0), b = 0))
  at <- list(a = c(x = 1, y = 2), b = 3)
  work <- work_of({
    expect_identical(objective$fn(at), 8)
    expect_identical(objective$gr(at), list(a = c(x = 2, y = 4), b = 1))
  })
  expect_identical(work[["runs"]], 1)
})

test_that("what cannot be compiled, or keeps going other ways, is still right", {
  printing <- array_objective(function(p) {
    cat(p, "\n")
    p^2
  })
  expect_output(expect_identical(c(printing$gr(1), printing$gr(2)), c(2, 4)), "1 \n2")
  stepping <- array_objective(function(p) sum((1:20)[1:20 < p]) * p)
  expect_no_warning(expect_identical(vapply(1:20 + 0.5, stepping$gr, 1), as.double(cumsum(1:20))))
  penalised <- array_objective(function(p) if (p <= 0) 1e10 else -log(p))
  expect_identical(c(penalised$fn(2), penalised$fn(-1), penalised$gr(-1), penalised$gr(4)), c(-log(2), 1e10, 0, -0.25))
})
