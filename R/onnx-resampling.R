# ONNX's operators that interpolate.

resampling_operators <- function() {
  upsample <- function(x, scales, ..., mode = c("nearest", "linear")) {
    onnx_resize(x, scales, mode = mode, keep_aspect_ratio_policy = "stretch", .version = 10)
  }
  list(
    Resize = onnx_resize, Upsample = upsample, GridSample = onnx_grid_sample, AffineGrid = onnx_affine_grid,
    RoiAlign = onnx_roi_align
  )
}

coordinate_modes <- c(
  "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize",
  "tf_half_pixel_for_nn"
)

onnx_resize <- function(x, region = NULL, scales = NULL, sizes = NULL, ..., mode = c("nearest", "linear", "cubic"),
                        coordinate_transformation_mode = coordinate_modes, # nolint: object_length.
                        nearest_mode = c("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
                        keep_aspect_ratio_policy = c("stretch", "not_larger", "not_smaller"),
                        axes = seq_along(x$shape) - 1, antialias = FALSE, cubic_coeff_a = -0.75,
                        exclude_outside = FALSE,
                        extrapolation_value = 0, .version) {
  axes <- axes_among(axes, nd_rank(x))
  rule <- if (.version < 11) "asymmetric" else coordinate_transformation_mode
  target <- resize_target(
    x$shape[axes], known(if (.version < 11) region else scales), known(sizes), keep_aspect_ratio_policy
  )
  region <- matrix(if (rule == "tf_crop_and_resize") known(region) else rep(0:1, each = length(axes)), length(axes))
  check_nd_shape(replace(x$shape, axes, target$sizes))
  outside <- list()
  for (at in which(target$scales != 1 | region[, 1] != 0 | region[, 2] != 1)) {
    old <- x$shape[axes[at]]
    scale <- target$scales[at]
    places <- source_places(rule, old, target$sizes[at], scale, region[at, ])
    taps <- if (mode == "nearest") {
      list(
        positions = t(
          nearest_places(in_f32(places), if (.version < 11) c("floor", "ceil")[1 + (scale < 1)] else nearest_mode)
        )
      )
    } else {
      filter_taps(places, old, mode, if (antialias) min(scale, 1) else 1, cubic_coeff_a, exclude_outside)
    }
    x <- resampled_along(x, axes[at], taps)
    is_outside <- rule == "tf_crop_and_resize" & (places < 0 | places > old - 1)
    if (any(is_outside)) outside <- c(outside, list(nd_along(nd(is_outside, type = "bool"), axes[at], nd_rank(x))))
  }
  for (mask in outside) x <- nd_map(function(x, mask) chosen(mask, extrapolation_value, x), x, mask)
  if (is_real_type(x$type) || mode == "nearest") x else nd_map(round, x)
}

resize_target <- function(extents, scales, sizes, policy) {
  if (length(sizes) + length(scales) != length(extents) || any(scales <= 0)) {
    refuse("shape", "each of %d axes needs either a positive scale or a size.", length(extents))
  }
  if (length(sizes) == 0) {
    return(list(sizes = floor(in_f32(extents * scales)), scales = scales))
  }
  if (policy == "stretch") {
    return(list(sizes = sizes, scales = sizes / extents))
  }
  scale <- (if (policy == "not_larger") min else max)(sizes / extents)
  list(sizes = floor(scale * extents + 0.5), scales = rep(scale, length(extents)))
}

# Where each of the `new` elements lies among the `old` ones.
source_places <- function(rule, old, new, scale, region) {
  at <- seq_len(new) - 1
  centred <- (at + 0.5) / scale - 0.5
  switch(rule,
    half_pixel = centred,
    half_pixel_symmetric = centred + old / 2 * (1 - new / (old * scale)),
    pytorch_half_pixel = centred * (new > 1),
    align_corners = at * (old - 1) / max(new - 1, 1),
    asymmetric = at / scale,
    tf_half_pixel_for_nn = centred + 0.5,
    tf_crop_and_resize = (old - 1) * if (new > 1) region[1] + at * diff(region) / (new - 1) else mean(region)
  )
}

nearest_places <- function(places, mode) {
  switch(
    mode, round_prefer_floor = ceiling(places - 0.5), round_prefer_ceil = floor(places + 0.5), floor = floor(places),
    ceil = ceiling(places)
  )
}

# Keys's cubic with the parameter `a`, at a distance of at most 2.
cubic_weight <- function(d, a) chosen(d <= 1, ((a + 2) * d - a - 3) * d^2 + 1, a * (d - 1) * (d - 2)^2)

# The `positions` and `weights`, with a row for each tap. The filter is wider by 1 / `narrowing`.
filter_taps <- function(places, extent, mode, narrowing, a, excludes_outside) {
  radius <- if (mode == "linear") 1 else 2
  reach <- ceiling(radius / narrowing)
  positions <- outer((1 - reach):reach, floor(places), `+`)
  distances <- base::pmin(abs(positions - rep(places, each = nrow(positions))) * narrowing, radius)
  weights <- matrix(if (mode == "linear") 1 - distances else cubic_weight(distances, a), nrow(positions))
  if (excludes_outside) weights[positions < 0 | positions >= extent] <- 0
  list(positions = positions, weights = proportions(weights, 2))
}

resampled_along <- function(x, axis, taps) {
  term <- function(tap) {
    taken <- nd_taken(x, axis, clamped(taps$positions[tap, ], 0, x$shape[axis] - 1))
    if (is.null(taps$weights)) {
      taken
    } else {
      nd_map(`*`, taken, nd_along(nd(taps$weights[tap, ], type = "f32"), axis, nd_rank(x)))
    }
  }
  replace(Reduce(function(a, b) nd_map(`+`, a, b), lapply(seq_len(nrow(taps$positions)), term)), "type", x$type)
}

onnx_affine_grid <- function(theta, size, ..., align_corners = FALSE) {
  extents <- known(size)[-(1:2)]
  check_nd_shape(extents)
  steps <- lapply(rev(extents), function(count) {
    if (align_corners) seq(-1, 1, length.out = count) else (2 * seq_len(count) - 1) / count - 1
  })
  points <- nd(c(t(expand.grid(c(steps, 1)))), c(prod(extents), length(extents) + 1), theta$type)
  nd_reshaped(nd_matmul(points, last_two_swapped(theta)), c(theta$shape[1], extents, length(extents)))
}

onnx_grid_sample <- function(x, grid, ..., mode = c("linear", "nearest", "cubic", "bilinear", "bicubic"),
                             padding_mode = c("zeros", "border", "reflection"), align_corners = FALSE) {
  extents <- x$shape[-(1:2)]
  points <- utils::head(grid$shape, -1)[-1]
  coordinates <- nd_reshaped(grid, c(grid$shape[1], 1, prod(points), length(extents)))
  first <- list(
    offsets = nd(prod(extents) * (seq_len(prod(x$shape[1:2])) - 1), c(x$shape[1:2], 1)), weights = nd_scalar(1, x$type)
  )
  terms <- list(first)
  for (axis in seq_along(extents)) {
    own <- nd_item(coordinates, 4, length(extents) - axis)
    taps <- grid_taps(own, extents[axis], sub("^bi", "", mode), padding_mode, align_corners)
    terms <- unlist(recursive = FALSE, lapply(terms, function(term) {
      lapply(taps, function(tap) {
        offsets <- weighted_total_of(list(term$offsets, tap$positions), c(1, strides_of(extents)[axis]))
        list(offsets = offsets, weights = nd_map(`*`, term$weights, tap$weights))
      })
    }))
  }
  values <- lapply(terms, function(term) {
    nd_map(function(x, weights) times(weights, x), taken_at(x, term$offsets), term$weights)
  })
  nd_reshaped(Reduce(function(a, b) nd_map(`+`, a, b), values), c(x$shape[1:2], points))
}

# For coordinates from -1 to 1 along one axis, a list of taps. Each has `positions` within the extent, and `weights`.
grid_taps <- function(coordinates, extent, mode, padding, aligns) {
  span <- extent - aligns
  start <- (aligns - 1) / 2
  folded <- function(places) if (span == 0) 0 * places else start + span - abs((places - start) %% (2 * span) - span)
  places <- nd_map(function(at) start + (at + 1) / 2 * span, coordinates)
  lapply(switch(mode, nearest = 0, linear = 0:1, cubic = -1:2), function(offset) {
    whole <- nd_map(
      function(places) without_gradient(if (mode == "nearest") round(places) else floor(places) + offset), places
    )
    weights <- nd_map(places, whole, f = function(places, whole) {
      distance <- abs(places - whole)
      weight <- switch(mode, nearest = 1 + 0 * whole, linear = 1 - distance, cubic = cubic_weight(distance, -0.75))
      if (padding == "zeros") chosen(whole >= 0 & whole < extent, weight, 0) else weight
    })
    within <- function(whole) clamped(if (padding == "reflection") folded(whole) else whole, 0, extent - 1)
    list(positions = nd_cast(nd_map(within, whole), "int64"), weights = weights)
  })
}

onnx_roi_align <- function(x, regions, samples, ..., mode = c("avg", "max"), output_height = 1, output_width = 1,
                           sampling_ratio = 0, spatial_scale = 1,
                           coordinate_transformation_mode = c("half_pixel", "output_half_pixel"), .version) { # nolint
  is_centred <- .version >= 16 && coordinate_transformation_mode == "half_pixel"
  corners <- matrix(known(regions), 4) * spatial_scale - is_centred / 2
  bins <- c(output_height, output_width)
  pooled <- Map(seq_len(ncol(corners)), known(samples), f = function(region, sample) {
    image <- nd_item(x, 1, sample)
    sides <- list(corners[c(2, 4), region], corners[c(1, 3), region])
    taps <- Map(sides, bins, x$shape[3:4], f = function(ends, bins, extent) {
      bin_taps(ends[1], if (is_centred) diff(ends) else max(diff(ends), 1), bins, sampling_ratio, extent)
    })
    for (axis in 1:2) {
      own <- taps[[axis]]
      image <- nd_map(
        `*`, nd_taken(image, axis + 1, own$positions), nd_along(nd(own$weights, type = x$type), axis + 1, 3)
      )
    }
    counts <- image$shape[2:3] / bins
    parts <- nd_reshaped(image, c(image$shape[1], base::rbind(bins, counts)))
    nd_map(
      function(x) if (mode == "avg") 4 * x else x, nd_reduced(parts, c(3, 5), if (mode == "avg") "mean" else "max")
    )
  })
  shape <- c(length(pooled), x$shape[2], bins)
  if (length(pooled) == 0) nd_like(x, numeric(), shape) else nd_reshaped(nd_stacked(pooled, 1), shape)
}

# The two neighbours of each sample of each bin along an axis, with their weights.
bin_taps <- function(start, size, bins, ratio, extent) {
  count <- bins * max(if (ratio > 0) ratio else ceiling(size / bins), 1)
  check_nd_shape(count)
  places <- start + (seq_len(count) - 0.5) * size / count
  within <- clamped(places, 0, extent - 1)
  weights <- base::rbind(1 - within %% 1, within %% 1) * rep(places >= -1 & places <= extent, each = 2)
  list(positions = c(base::rbind(floor(within), ceiling(within))), weights = c(weights))
}
