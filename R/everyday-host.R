# Element-wise functions that R computes on the host, with their derivatives.

# `f` of the named `numbers`. `slopes` has, for some of those names, a function from the value to its slope. The other
# slopes come from differences.
on_host_smoothly <- function(f, numbers, slopes = list()) {
  quiet <- function(...) suppressWarnings(f(...))
  if (!holds_array(numbers)) {
    return(call_with(quiet, numbers))
  }
  value <- on_host(quiet, lapply(numbers, without_gradient), recycled_length(numbers))
  targets <- Filter(has_gradient, numbers)
  if (length(targets) == 0) {
    return(value)
  }
  with_derivative(value, unname(targets), function(value, cotangent) {
    lapply(names(targets), function(name) {
      slope <- if (is.null(slopes[[name]])) on_host_smoothly(differenced(f, name), numbers) else slopes[[name]](value)
      summed_like(times(cotangent, slope), targets[[name]])
    })
  })
}

# The slope of `f` by one of its named arguments, as a function of them all.
differenced <- function(f, name) {
  force(f)
  force(name)
  function(...) {
    numbers <- list(...)
    at <- rep_len(numbers[[name]], recycled_length(numbers))
    extrapolated_slope(function(value) call_with(f, replace(numbers, name, list(value))), at)
  }
}

# Central differences with ever shorter steps, extrapolated by Richardson's rule. Each element takes the estimate that
# agrees best with its neighbours in the table, and is NaN if none agrees to seven digits.
extrapolated_slope <- function(f, at) {
  # A shape parameter changes its distribution on the scale of its square root.
  step <- 0.1 * ifelse(at == 0, 1, base::pmin(abs(at), sqrt(abs(at))))
  rounding <- 1e-13 * abs(f(at)) / base::pmax(step, 1e-3)
  best <- rep(NaN, length(at))
  error <- rep(Inf, length(at))
  above <- list()
  for (level in 1:12) {
    row <- list((f(at + step) - f(at - step)) / (2 * step))
    for (order in seq_len(min(length(above), 5))) {
      row[[order + 1]] <- row[[order]] + (row[[order]] - above[[order]]) / (4^order - 1)
      disagreement <- abs(row[[order + 1]] - above[[order]])
      better <- which(disagreement < error)
      best[better] <- row[[order + 1]][better]
      error[better] <- disagreement[better]
    }
    if (all(error <= 1e-10 * abs(best) + rounding / 100 | !is.finite(rounding)) %in% TRUE) break
    above <- row
    step <- step / 2
  }
  ifelse(error <= 1e-7 * abs(best) + rounding, best, NaN)
}
