# Binomial counts and random positions from uniform numbers. Everything here is in doubles, on the device of `like`.

binomial_counts <- function(n, size, prob, like) {
  # Counting the rarer outcome keeps both methods short.
  is_flipped <- prob > 0.5
  p <- array_where(is_flipped, 1 - prob, prob)
  is_small <- size * p < 10
  few <- binomial_by_inversion(n, array_where(is_small, size, 0), p, like)
  many <- binomial_by_rejection(n, array_where(is_small, 20, size), array_where(is_small, 0.5, p), like)
  counts <- array_where(is_small, few, many)
  array_where(is_flipped, size - counts, counts)
}

# Takes the probability of each count off a uniform number, until that is used up.
binomial_by_inversion <- function(n, size, p, like) {
  is_open <- function(state) state$rest > state$mass & state$count < size & state$mass > 0
  step <- function(state) {
    following <- list(
      count = state$count + 1, rest = state$rest - state$mass,
      mass = state$mass * (size - state$count) / (state$count + 1) * p / (1 - p)
    )
    Map(array_where, list(is_open(state)), following, state) |> stats::setNames(names(state))
  }
  rest <- uniform(n, like)
  first <- list(count = 0 * rest, rest = rest, mass = 0 * rest + exp(size * log1p(-p)))
  array_while(function(state) sum(is_open(state)) > 0, step, first)$count
}

# Transformed rejection, with the constants of Hoermann (1993), "The generation of binomial random variates". It needs
# `size * p` of at least 10.
binomial_by_rejection <- function(n, size, p, like) {
  spread <- sqrt(size * p * (1 - p))
  b <- 1.15 + 2.53 * spread
  a <- -0.0873 + 0.0248 * b + 0.01 * p
  mode <- floor((size + 1) * p)
  log_mass <- function(count) count * log(p / (1 - p)) - lgamma(count + 1) - lgamma(size - count + 1)
  step <- function(counts) {
    u <- uniform(n, like) - 0.5
    edge <- 0.5 - abs(u)
    count <- floor((2 * a / edge + b) * u + size * p + 0.5)
    height <- uniform(n, like) * (2.83 + 5.1 / b) * spread / (a / edge^2 + b)
    is_taken <- counts < 0 & count >= 0 & count <= size & log(height) <= log_mass(count) - log_mass(mode)
    array_where(is_taken, count, counts)
  }
  array_while(function(counts) sum(counts < 0) > 0, step, table_op("tile", like - 1, n))
}

check_weights <- function(prob, count, needed) {
  if (length(prob) != count) refuse("shape", "`prob` has %.0f values for %.0f elements.", length(prob), count)
  if (!is_abstract(prob) && !isTRUE(all(is.finite(prob) & prob >= 0) && sum(prob > 0) >= needed)) {
    refuse("argument", "`prob` must be finite and not negative, and at least %.0f of it must be above zero.", needed)
  }
}

positions_with_replacement <- function(count, size, weights, like) {
  u <- uniform(size, like)
  if (is.null(weights)) {
    return(floor(u * count) + 1)
  }
  # A binary search for the number of running sums that lie below each draw.
  sums <- cumsum(like + weights)
  targets <- u * sums[count]
  below <- 0 * u
  for (step in 2^rev(seq_len(ceiling(log2(count))) - 1)) {
    candidate <- pmin(below + step, count - 1)
    below <- array_where(table_op("gather", sums, 1, candidate) < targets, candidate, below)
  }
  below + 1
}

positions_without_replacement <- function(count, size, weights, like) {
  if (is.null(weights) && size > 1 && size^2 < count) {
    # So few rarely collide, and drawing them again spares a number for every element.
    draw <- function(...) positions_with_replacement(count, size, NULL, like)
    collides <- function(positions) {
      sorted <- array_sort(positions)
      any(sorted[-1] == sorted[-size])
    }
    return(array_while(collides, draw, draw()))
  }
  if (size <= 1) {
    return(positions_with_replacement(count, size, weights, like))
  }
  # Exponential clocks, which run at the rates of the weights, ring in the order of the sample.
  array_top_k(log(uniform(count, like)) / (weights %or% 1), size)$indices
}
