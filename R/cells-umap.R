# UMAP, as McInnes, Healy and Melville define it (arXiv:1802.03426).
#
# Their descent moves one point at a time. Here each epoch is one compiled step that moves all points by Adam, so it
# runs on any device, and its result does not depend on the number of threads.

# How much more a point is pushed from random others than it is pulled by its neighbours.
repulsion_rate <- 5

# The random others of each point in one epoch.
repulsion_samples <- 32

umap_of_cells <- function(mat, n_neighbors = 15, min_dist = 0.1, spread = 1, n_epochs = 200, n_components = 2,
                          seed = 1, backend = "cpu") {
  points <- cells_as_points(mat, backend)
  if (nrow(points) < 3) refuse("shape", "UMAP needs at least 3 cells, but there are %d.", nrow(points))
  size <- min(as_whole(n_neighbors, "n_neighbors", 2), nrow(points))
  spread <- as_real(spread, "spread", 1e-3, 1e3)
  curve <- similarity_curve(as_real(min_dist, "min_dist", 0, spread), spread)
  epochs <- as_whole(n_epochs, "n_epochs", 0, 2^24 - 1)
  axes <- as_whole(n_components, "n_components", 1, 100)
  seed <- as_whole(seed, "seed", 0, .Machine$integer.max) %% 2^24

  edges <- fuzzy_edges(lapply(array_knn(points, k = size), plain))
  graph <- lapply(edges, ggml_array, "f32", array_device(points))
  graph$degrees <- edge_totals(graph$weights, graph, nrow(points))
  layout <- plain(optimised_layout(spectral_layout(points, graph, axes, seed), graph, curve, epochs, seed))
  dimnames(layout) <- list(colnames(mat), paste0("UMAP_", seq_len(axes)))
  ggml_result(layout, c(curve, list(
    n_edges = nrow(edges), n_neighbors = as.integer(size), n_epochs = as.integer(epochs), min_dist = min_dist,
    backend = backend
  )))
}

# The `a` and `b` for which 1 / (1 + a d^2b) is nearest to 1 up to `min_dist`, and to an exponential decay beyond.
similarity_curve <- function(min_dist, spread) {
  distances <- seq(0, 3, length.out = 300)
  wanted <- base::pmin(exp(min_dist / spread - distances), 1)
  misfit <- function(logs) sum((1 / (1 + exp(logs[1]) * distances^(2 * exp(logs[2]))) - wanted)^2)
  fitted <- exp(stats::optim(c(0, 0), misfit, control = list(reltol = 1e-14))$par)
  list(a = fitted[1] / spread^(2 * fitted[2]), b = fitted[2])
}

# A data frame of the `heads`, `tails` and `weights` of the edges. Each is there in both directions.
fuzzy_edges <- function(neighbours) {
  count <- nrow(neighbours$indices)
  weights <- c(memberships(neighbours$distances[, -1, drop = FALSE]))
  tails <- c(neighbours$indices[, -1])
  heads <- rep_len(seq_len(count), length(tails))
  reverse <- match(tails + heads * as.double(count), heads + tails * as.double(count))
  is_mutual <- !is.na(reverse)
  weights[is_mutual] <- 1 - (1 - weights[is_mutual]) * (1 - weights[reverse[is_mutual]])
  edges <- data.frame(
    heads = c(heads, tails[!is_mutual]), tails = c(tails, heads[!is_mutual]), weights = c(weights, weights[!is_mutual])
  )
  edges[order(edges$heads), ]
}

# They fall from 1 at the nearest distinct neighbour, at a rate that gives each row the same total.
memberships <- function(distances) {
  nearest <- distances[cbind(seq_len(nrow(distances)), max.col(distances > 0, "first"))]
  farthest <- distances[, ncol(distances)]
  gaps <- base::pmax(distances - nearest, 0) / ifelse(farthest > 0, farthest, 1)
  # The logarithm of each row's rate, by bisection.
  log_rates <- numeric(nrow(gaps))
  for (step in 4 / 2^(0:15)) {
    log_rates <- log_rates + step * sign(base::rowSums(exp(-gaps * exp(log_rates))) - log2(ncol(gaps) + 1))
  }
  exp(-gaps * exp(log_rates))
}

# For each point, the sum of the `values` of its edges.
edge_totals <- function(values, graph, count) {
  totals <- table_op("rowsum", values, graph$heads, count)
  if (is.matrix(values)) shaped(totals, c(count, ncol(values))) else totals
}

# Nears the slowest modes of a random walk on the graph. It starts from the principal components, which place any parts
# of the graph that no edge joins.
spectral_layout <- function(points, graph, axes, seed) {
  count <- nrow(points)
  noise <- shaped(random_bits(c(seed, 0), count * axes, graph$weights) / 2^23 - 1, c(count, axes))
  rank <- min(axes, dim(points))
  layout <- 1e-3 / sqrt(count) * noise
  layout[, seq_len(rank)] <- layout[, seq_len(rank)] + array_cast(array_svd(points, rank, TRUE, tol = 1e-3)$u, "f32")
  walk <- array_compile(function(layout) {
    layout + edge_totals(graph$weights * layout[graph$tails, , drop = FALSE], graph, count) / graph$degrees
  })
  for (round in 1:5) {
    for (step in 1:20) layout <- walk(layout)
    layout <- scale(layout, scale = FALSE)
    if (axes < count) layout <- qr.Q(qr(plain(layout)))
    layout <- in_type_of(noise, shaped(without_attributes(layout), dim(noise)))
  }
  10 * layout / max(abs(layout)) + 1e-3 * noise
}

optimised_layout <- function(layout, graph, curve, epochs, seed) {
  step <- array_compile(function(state, key, rate) {
    force <- attraction(state$layout, graph, curve) + repulsion(state$layout, graph, curve, key)
    mean <- 0.5 * state$mean + 0.5 * force
    square <- 0.9 * state$square + 0.1 * force^2
    list(layout = state$layout + rate * mean / (sqrt(square) + 1e-7), mean = mean, square = square)
  })
  state <- list(layout = layout, mean = 0 * layout, square = 0 * layout)
  for (epoch in seq_len(epochs)) {
    unbiased <- sqrt(1 - 0.9^epoch) / (1 - 0.5^epoch)
    state <- step(state, c(seed, epoch), (1 - (epoch - 1) / epochs) * unbiased)
  }
  state$layout
}

clipped_force <- function(force) pmin(pmax(force, -4), 4)

# An edge pulls at both its ends, so each point feels it twice.
attraction <- function(layout, graph, curve) {
  offsets <- layout[graph$tails, , drop = FALSE] - layout[graph$heads, , drop = FALSE]
  squares <- pmax(rowSums(offsets^2), 1e-12)
  powers <- curve$a * exp(curve$b * log(squares))
  pulls <- clipped_force(2 * curve$b * powers / (squares * (1 + powers)) * offsets)
  edge_totals(2 * graph$weights * pulls, graph, nrow(layout))
}

repulsion <- function(layout, graph, curve, key) {
  count <- nrow(layout)
  others <- array_cast(random_bits(key, count * repulsion_samples, layout), "integer") %% count + 1L
  offsets <- shaped(layout, c(dim(layout)[1], 1, ncol(layout))) -
    shaped(layout[others, , drop = FALSE], c(count, repulsion_samples, ncol(layout)))
  squares <- shaped(array_sum(offsets^2, 3), c(count, repulsion_samples, 1))
  pushes <- clipped_force(2 * curve$b / ((1e-3 + squares) * (1 + curve$a * exp(curve$b * log(squares)))) * offsets)
  repulsion_rate * graph$degrees * shaped(array_mean(pushes, 2), dim(layout))
}
