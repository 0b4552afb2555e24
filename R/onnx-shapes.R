# ONNX's operators that make tensors, or change their shapes.

shape_operators <- function() {
  list(
    Shape = function(x, ..., start = 0, end = Inf) {
      bounds <- clamped(c(start, end) + nd_rank(x) * (c(start, end) < 0), 0, nd_rank(x))
      nd(x$shape[bounds[1] + seq_len(max(diff(bounds), 0))])
    },
    Size = function(x) nd_scalar(prod(x$shape), "int64"),
    Reshape = function(x, shape, ..., allowzero = FALSE) {
      shape <- known(shape)
      copied <- which(shape == 0 & !allowzero)
      shape[copied] <- x$shape[copied]
      open <- shape %in% -1
      nd_reshaped(x, if (sum(open) == 1) replace(shape, open, prod(x$shape) / prod(shape[!open])) else shape)
    },
    Flatten = function(x, ..., axis = 1) {
      is_before <- seq_along(x$shape) < if (axis == nd_rank(x)) Inf else axes_among(axis, nd_rank(x))
      nd_reshaped(x, c(prod(x$shape[is_before]), prod(x$shape[!is_before])))
    },
    Squeeze = function(x, axes = NULL) {
      axes <- axes_among(axes, nd_rank(x))
      nd_reshaped(x, if (length(axes) == 0) x$shape[x$shape != 1] else x$shape[-axes])
    },
    Unsqueeze = function(x, axes) {
      rank <- nd_rank(x) + length(known(axes))
      nd_reshaped(x, replace(rep(1, rank), setdiff(seq_len(rank), axes_among(axes, rank)), x$shape))
    },
    Transpose = function(x, ..., perm = rev(seq_along(x$shape)) - 1) {
      if (length(perm) != nd_rank(x)) {
        refuse("shape", "%s is no order of the axes of %s.", shape_text(perm), shape_text(x$shape))
      }
      nd_transposed(x, axes_among(perm, nd_rank(x)))
    },
    Expand = function(x, shape) nd_expanded(x, known(shape)),
    Tile = function(x, repeats) nd_tiled(x, known(repeats)),
    Concat = function(..., axis) nd_joined(list(...), axes_among(axis, nd_rank(..1))),
    Split = function(x, split = NULL, ..., axis = 0, num_outputs = .outputs, .outputs) {
      axis <- axes_among(axis, nd_rank(x))
      nd_cut(x, axis, known(split) %or% even_sizes(x$shape[axis], ceiling(x$shape[axis] / num_outputs), num_outputs))
    },
    Slice = onnx_slice, Pad = onnx_pad,
    CenterCropPad = function(x, shape, ..., axes = seq_along(x$shape) - 1) {
      change <- replace(x$shape, axes_among(axes, nd_rank(x)), known(shape)) - x$shape
      nd_padded(x, trunc(change / 2), change - trunc(change / 2))
    },
    DepthToSpace = function(x, ..., blocksize, mode = c("DCR", "CRD")) {
      depth <- x$shape[2] / blocksize^2
      split <- if (mode == "DCR") c(blocksize, blocksize, depth) else c(depth, blocksize, blocksize)
      order <- if (mode == "DCR") c(1, 4, 5, 2, 6, 3) else c(1, 2, 5, 3, 6, 4)
      blocks <- nd_transposed(nd_reshaped(x, c(x$shape[1], split, x$shape[3:4])), order)
      nd_reshaped(blocks, c(x$shape[1], depth, x$shape[3:4] * blocksize))
    },
    SpaceToDepth = function(x, ..., blocksize, mode = c("DCR", "CRD")) {
      plane <- x$shape[3:4] / blocksize
      blocks <- nd_reshaped(x, c(x$shape[1:2], base::rbind(plane, blocksize)))
      order <- if (mode == "DCR") c(1, 4, 6, 2, 3, 5) else c(1, 2, 4, 6, 3, 5)
      nd_reshaped(nd_transposed(blocks, order), c(x$shape[1], x$shape[2] * blocksize^2, plane))
    },
    Trilu = function(x, k = NULL, ..., upper = TRUE) {
      kept <- function(x, above, k) chosen(if (upper) above >= k else above <= k, x, 0)
      nd_map(kept, x, above_diagonal(utils::tail(x$shape, 2)), k %or% nd_scalar(0, "int64"))
    }
  )
}

even_sizes <- function(total, size, count = ceiling(total / size)) diff(base::pmin(size * (0:count), total))

above_diagonal <- function(shape) nd_map(`-`, nd_counting(shape[2], 2, 2), nd_counting(shape[1], 1, 2))

nd_tiled <- function(x, repeats) {
  if (length(repeats) != nd_rank(x)) refuse("shape", "%s cannot repeat %s.", shape_text(repeats), shape_text(x$shape))
  check_nd_shape(x$shape * repeats)
  for (axis in which(repeats != 1)) x <- nd_taken(x, axis, rep(seq_len(x$shape[axis]) - 1, repeats[axis]))
  x
}

onnx_slice <- function(x, starts, ends, axes = NULL, steps = NULL) {
  starts <- known(starts)
  ends <- known(ends)
  axes <- axes_among(known(axes) %or% (seq_along(starts) - 1), nd_rank(x))
  steps <- known(steps) %or% rep(1, length(starts))
  if (any(lengths(list(ends, axes, steps)) != length(starts)) || any(steps == 0)) {
    refuse("shape", "each start needs an end, an axis, and a step that is not 0.")
  }
  for (at in seq_along(axes)) {
    extent <- x$shape[axes[at]]
    is_back <- steps[at] < 0
    bounds <- c(starts[at], ends[at])
    bounds <- clamped(bounds + extent * (bounds < 0), c(0, -is_back), extent - is_back)
    count <- max(ceiling(diff(bounds) / steps[at]), 0)
    if (count < extent || is_back) x <- nd_taken(x, axes[at], bounds[1] + steps[at] * (seq_len(count) - 1))
  }
  x
}

onnx_pad <- function(x, pads, value = NULL, axes = NULL, ..., mode = c("constant", "reflect", "edge", "wrap")) {
  axes <- axes_among(known(axes) %or% (seq_along(x$shape) - 1), nd_rank(x))
  pads <- known(pads)
  if (length(pads) != 2 * length(axes)) {
    refuse("shape", "%d axes cannot have the pads %s.", length(axes), shape_text(pads))
  }
  before <- replace(0 * x$shape, axes, pads[seq_along(axes)])
  after <- replace(0 * x$shape, axes, pads[-seq_along(axes)])
  check_nd_shape(x$shape + before + after)
  if (mode == "constant") {
    return(
      nd_padded(
        x, before, after,
        if (is.list(value) && length(value$data) > 0) value else nd_scalar(c(known(value), 0)[1], x$type)
      )
    )
  }
  x <- nd_padded(x, base::pmin(before, 0), base::pmin(after, 0))
  for (axis in which(before > 0 | after > 0)) {
    positions <- seq(-max(before[axis], 0), x$shape[axis] - 1 + max(after[axis], 0))
    rule <- c(reflect = "reflect", edge = "replicate", wrap = "circular")[[mode]]
    x <- nd_taken(x, axis, within_edges(positions, x$shape[axis], rule))
  }
  x
}

making_operators <- function() {
  random <- function(draw, shape, type) {
    check_nd_shape(shape)
    nd(draw(prod(shape), type = if (type == "f64") "f64" else "f32"), shape, type)
  }
  normal <- function(shape, type, mean, scale) random(function(...) array_rnorm(..., mean, scale), shape, type)
  uniform <- function(shape, type, low = 0, high = 1) random(function(...) array_runif(..., low, high), shape, type)
  window <- function(size, periodic, type, terms) {
    check_nd_shape(size <- known(size))
    angles <- 2 * pi * (seq_len(size) - 1) / (size - !periodic)
    nd_cast(nd(terms[1] - terms[2] * cos(angles) + terms[3] * cos(2 * angles), size, "f64"), type)
  }
  list(
    ConstantOfShape = function(shape, ..., value = nd_scalar(0, "f32")) {
      nd_expanded(nd_reshaped(value, NULL), known(shape))
    },
    EyeLike = function(x, ..., dtype = x$type, k = 0) {
      nd_map(function(above) above == k, above_diagonal(x$shape), type = dtype)
    },
    Range = function(start, limit, delta, ..., stash_type = 1) {
      check_nd_shape(count <- max(ceiling((known(limit) - known(start)) / known(delta)), 0))
      nd(known(start) + known(delta) * (seq_len(count) - 1), count, start$type)
    },
    RandomNormal = function(..., shape, dtype = "f32", mean = 0, scale = 1, seed = 0) normal(shape, dtype, mean, scale),
    RandomNormalLike = function(x, ..., dtype = x$type, mean = 0, scale = 1, seed = 0) {
      normal(x$shape, dtype, mean, scale)
    },
    RandomUniform = function(..., shape, dtype = "f32", low = 0, high = 1, seed = 0) uniform(shape, dtype, low, high),
    RandomUniformLike = function(x, ..., dtype = x$type, low = 0, high = 1, seed = 0) {
      uniform(x$shape, dtype, low, high)
    },
    Bernoulli = function(x, ..., dtype = x$type, seed = 0) nd_map(`<`, uniform(x$shape, "f32"), x, type = dtype),
    Dropout = function(x, ratio = NULL, training = NULL, ..., seed = 0) {
      rate <- if (isTRUE(known(training) == 1)) known(ratio) %or% 0.5 else 0
      kept <- if (rate == 0) {
        nd_filled(1, x$shape, "bool")
      } else {
        nd_map(function(u) u >= rate, uniform(x$shape, "f32"), type = "bool")
      }
      list(if (rate == 0) x else nd_map(function(x, kept) x * kept / (1 - rate), x, kept), kept)
    },
    HannWindow = function(size, ..., periodic = TRUE, output_datatype = "f32") {
      window(size, periodic, output_datatype, c(0.5, 0.5, 0))
    },
    BlackmanWindow = function(size, ..., periodic = TRUE, output_datatype = "f32") {
      window(size, periodic, output_datatype, c(0.42, 0.5, 0.08))
    },
    HammingWindow = function(size, ..., periodic = TRUE, output_datatype = "f32", alpha = 0.54, beta = 0.46, .version) {
      window(size, periodic, output_datatype, if (.version < 29) c(25, 21, 0) / 46 else c(alpha, beta, 0))
    }
  )
}
