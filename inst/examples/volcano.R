# Gaussian kernel smoothing of the heights of Maunga Whau, onto a grid four times finer.
#
# The height at a new point is a mean of all the known heights, weighted by exp(-distance^2 / (2 * bandwidth^2)).
# Weights that are scaled to sum to 1 are a soft-max, so the job is three steps: distances, soft-max, product.
#
# It runs on the best device. To choose another, see the options that --help lists.

library(ggmlrs)

read_command_line <- source(system.file("examples", "command-line.R", package = "ggmlrs"))$value
backend <- read_command_line()$backend

heights <- datasets::volcano
bandwidth <- 1
block_bytes <- 128e6

# Coordinates count cells of the coarse grid. They are multiples of 1/4, so their squared distances are exact in F32.
known <- expand.grid(x = seq_len(nrow(heights)), y = seq_len(ncol(heights)))
fine_x <- seq(1, nrow(heights), by = 1 / 4)
fine_y <- seq(1, ncol(heights), by = 1 / 4)
wanted <- expand.grid(x = fine_x, y = fine_y)

# All the weights would take 1.8 GB, so the new points go through in blocks.
blocks <- ceiling(nrow(wanted) / floor(block_bytes / (4 * nrow(known))))
block_size <- ceiling(nrow(wanted) / blocks)

# ---- Describe the work for one block. Nothing is allocated or computed yet. ----

ctx <- ggml_init(no_alloc = TRUE)
new_matrix <- function(rows, columns) ggml_new_tensor_2d(ctx, GGML_TYPE_F32, rows, columns)
known_x <- new_matrix(nrow(known), 1)
known_y <- new_matrix(nrow(known), 1)
known_height <- new_matrix(nrow(known), 1)
block_x <- new_matrix(1, block_size)
block_y <- new_matrix(1, block_size)

# As outer(column, row, "-")^2. Subtracting first avoids the cancellation in a^2 - 2ab + b^2.
pairs <- new_matrix(nrow(known), block_size)
squared_gaps <- function(column, row) ggml_sqr(ctx, ggml_sub(ctx, ggml_repeat(ctx, column, pairs), row))

squared_distances <- ggml_add(ctx, squared_gaps(known_x, block_x), squared_gaps(known_y, block_y))
weights <- ggml_soft_max(ctx, ggml_scale(ctx, squared_distances, -1 / (2 * bandwidth^2)))
block_height <- ggml_mul_mat(ctx, known_height, weights)
graph <- ggml_build_forward_expand(ctx, block_height)

# ---- Run it, once for each block. ----

sched <- ggml_backend_sched_new(list(backend))
smooth <- numeric(nrow(wanted))

seconds <- system.time({
  ggml_backend_sched_alloc_graph(sched, graph)
  ggml_backend_tensor_set_data(known_x, known$x)
  ggml_backend_tensor_set_data(known_y, known$y)
  ggml_backend_tensor_set_data(known_height, heights)

  for (first in seq(1, nrow(wanted), by = block_size)) {
    # The last block may be short, and then fills only the start of its tensors.
    points <- first:min(first + block_size - 1, nrow(wanted))
    ggml_backend_tensor_set_data(block_x, wanted$x[points])
    ggml_backend_tensor_set_data(block_y, wanted$y[points])
    ggml_backend_sched_graph_compute(sched, graph)
    smooth[points] <- ggml_backend_tensor_get_data(block_height, n_elements = length(points))
  }
})[["elapsed"]]

# ---- Compare with base R, in double precision. It is slow, so it does a sample of the points. ----

smooth_in_base_r <- function(x, y) {
  weights <- exp(((known$x - x)^2 + (known$y - y)^2) / (-2 * bandwidth^2))
  sum(weights * heights) / sum(weights)
}
sampled <- round(seq(1, nrow(wanted), length.out = 8000))
sample_seconds <- system.time({
  reference <- mapply(smooth_in_base_r, wanted$x[sampled], wanted$y[sampled])
})[["elapsed"]]
base_seconds <- sample_seconds * nrow(wanted) / length(sampled)

# ---- Draw both grids. R may have been built without a way to write PNG files. ----

picture <- "volcano.png"
has_png <- capabilities("png") &&
  tryCatch(is.null(png(picture, width = 1200, height = 480)), warning = function(w) FALSE, error = function(e) FALSE)
if (!has_png) {
  picture <- "volcano.pdf"
  pdf(picture, width = 12, height = 4.8)
}
draw <- function(x, y, z, title) {
  # Rounding may take a smoothed height just outside the measured ones, and image() would leave it blank.
  image(x, y, z, zlim = range(heights, smooth), col = hcl.colors(64, "Terrain 2"), asp = 1, axes = FALSE, ann = FALSE)
  contour(x, y, z, levels = seq(100, 190, by = 10), col = "grey25", add = TRUE)
  title(sprintf("%s, %d x %d", title, length(x), length(y)))
}
par(mfrow = c(1, 2), mar = c(1, 1, 3, 1))
draw(seq_len(nrow(heights)), seq_len(ncol(heights)), heights, "Measured")
draw(fine_x, fine_y, matrix(smooth, length(fine_x)), "Smoothed")
invisible(dev.off())

writeLines(c(
  sprintf("Smoothed %d heights onto %d points, in %d blocks of %.0f MB.",
          nrow(known), nrow(wanted), blocks, ggml_nbytes(pairs) / 1e6),
  sprintf("Device:             %s", sub("<ggml_backend> ", "", format(backend), fixed = TRUE)),
  sprintf("ggmlrs:             %.3f s", seconds),
  sprintf("Base R:             %.3f s (scaled up from %d points)", base_seconds, length(sampled)),
  sprintf("Largest difference: %.1e m (on those points)", max(abs(smooth[sampled] - reference))),
  sprintf("Picture:            %s", picture)
))
