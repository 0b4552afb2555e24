# ONNX's convolutions and pooling.

pad_modes <- c("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")

# An operator that has the attributes of a window, after its own. Its body gets them from window_attributes().
with_window <- function(operator) {
  shared <- alist(auto_pad = pad_modes, kernel_shape = NULL, strides = 1, dilations = 1, pads = 0)
  `formals<-`(operator, value = c(formals(operator), shared))
}

window_attributes <- function(frame = parent.frame()) {
  mget(c("auto_pad", "kernel_shape", "strides", "dilations", "pads"), frame)
}

window_operators <- function() {
  lapply(FUN = with_window, list(
    Conv = function(x, weight, bias = NULL, ..., group = 1) nd_convolved(x, weight, bias, group, window_attributes()),
    ConvTranspose = function(x, weight, bias = NULL, ..., group = 1, output_padding = 0, output_shape = NULL) {
      nd_spread(x, weight, bias, group, window_attributes(), output_padding, output_shape)
    },
    MaxPool = function(x, ..., ceil_mode = FALSE, storage_order = FALSE, .outputs) {
      window <- onnx_window(x$shape[-(1:2)], window_attributes(), rounds_up = ceil_mode)
      c(list(nd_pooled(x, window, "max")), if (.outputs > 1) list(pooled_indices(x, window, storage_order)))
    },
    AveragePool = function(x, ..., ceil_mode = FALSE, count_include_pad = FALSE) {
      window <- onnx_window(x$shape[-(1:2)], window_attributes(), rounds_up = ceil_mode)
      counts <- lapply(seq_along(window$size), function(axis) {
        own <- lapply(window, `[`, axis)
        margins <- count_include_pad * c(own$before, own$after)
        taps <- tap_positions(own)
        base::colSums(taps >= -margins[1] & taps < x$shape[axis + 2] + margins[2])
      })
      nd_map(`/`, nd_pooled(x, window, "sum"), nd(c(Reduce(outer, rev(counts))), window$count, "f32"))
    },
    LpPool = function(x, ..., ceil_mode = FALSE, p = 2) {
      window <- onnx_window(x$shape[-(1:2)], window_attributes(), rounds_up = ceil_mode)
      nd_map(function(sums) sums^(1 / p), nd_pooled(nd_map(function(x) abs(x)^p, x), window, "sum"))
    },
    MaxUnpool = function(x, indices, shape = NULL, ...) {
      window <- onnx_window(rep(2^30, nd_rank(x) - 2), window_attributes())
      shape <- known(shape) %or% c(
        x$shape[1:2], (x$shape[-(1:2)] - 1) * window$stride + window$size - window$before - window$after
      )
      nd_reshaped(nd_scattered(nd_filled(0, c(prod(shape), 1), x$type), indices, x, "none"), shape)
    },
    Col2Im = function(x, image, block, ...) {
      image <- known(image)
      offsets <- tap_offsets(onnx_window(image, window_attributes(), known(block)), image)
      channels <- x$shape[2] / nrow(offsets)
      taps <- nd_transposed(nd_reshaped(x, c(x$shape[1] * channels, length(offsets))))
      # What falls on the padding goes to one more place.
      places <- nd(c(t(replace(offsets, is.na(offsets), prod(image)))))
      sums <- nd_scattered(nd_filled(0, c(prod(image) + 1, taps$shape[2]), x$type), places, taps, "add")
      nd_reshaped(nd_transposed(nd_sliced(sums, 1, 0, prod(image))), c(x$shape[1], channels, image))
    }
  ))
}

# For each of the `extents`: the window's `size`, `stride` and `dilation`, the padding `before` and `after`, and the
# `count` of its positions.
onnx_window <- function(extents, attributes, size = attributes$kernel_shape, rounds_up = FALSE) {
  rank <- length(extents)
  pads <- per_axis(attributes$pads, "pads", 2 * rank, 0) * (attributes$auto_pad == "NOTSET")
  window <- list(
    size = per_axis(size, "kernel_shape", rank), stride = per_axis(attributes$strides, "strides", rank),
    dilation = per_axis(attributes$dilations, "dilations", rank), before = pads[1:rank], after = pads[-(1:rank)]
  )
  if (startsWith(attributes$auto_pad, "SAME")) {
    total <- base::pmax((ceiling(extents / window$stride) - 1) * window$stride + reach_of(window) - extents, 0)
    window[c("before", "after")] <- split_padding(total, attributes$auto_pad)
  }
  steps <- (extents + window$before + window$after - reach_of(window)) / window$stride
  # No window may begin in the padding after the data.
  count <- if (rounds_up) {
    ceiling(steps) + (ceiling(steps) * window$stride < extents + window$before)
  } else {
    floor(steps) + 1
  }
  if (any(count < 1)) {
    refuse("shape", "a window of %s does not fit in %s.", shape_text(reach_of(window)), shape_text(extents))
  }
  c(window, list(count = count))
}

split_padding <- function(total, mode) {
  before <- if (mode == "SAME_UPPER") floor(total / 2) else total - floor(total / 2)
  list(before, total - before)
}

# Along one axis, a row for each tap and a column for each position of the window.
tap_positions <- function(window) {
  check_nd_shape(c(window$size, window$count))
  outer((seq_len(window$size) - 1) * window$dilation, (seq_len(window$count) - 1) * window$stride - window$before, `+`)
}

# The same for all axes, as offsets in a plane that has these `strides`. Those on the padding are NA.
tap_offsets <- function(window, extents, strides = strides_of(extents)) {
  offsets <- matrix(0)
  for (axis in seq_along(extents)) {
    own <- tap_positions(lapply(window, `[`, axis))
    check_nd_shape(c(length(offsets), length(own)))
    offsets <- kronecker(offsets, replace(own, own < 0 | own >= extents[axis], NA) * strides[axis], `+`)
  }
  offsets
}

# The engine pads both sides alike, so any more is added here.
with_even_padding <- function(x, window, value, most = Inf) {
  after <- (window$count - 1) * window$stride + reach_of(window) - window$before - x$shape[-(1:2)]
  even <- base::pmin(window$before, most, base::pmax(after, window$after))
  more <- list(window$before - even, base::pmax(after - even, 0))
  # It must not gain a position either.
  padded <- x$shape[-(1:2)] + more[[1]] + more[[2]] + 2 * even
  if (any((padded - reach_of(window)) %/% window$stride + 1 != window$count)) {
    even <- 0 * even
    more <- list(window$before, after)
  }
  list(
    data = nd_array(nd_padded(x, c(0, 0, more[[1]]), c(0, 0, more[[2]]), nd_scalar(value, x$type))), padding = rev(even)
  )
}

# The extents of the window that the weights of a convolution have.
kernel_size <- function(x, weight, attributes) {
  size <- weight$shape[-(1:2)]
  if (nd_rank(x) < 3 || nd_rank(weight) != nd_rank(x)) {
    refuse("shape", "weights of %s do not suit data of %s.", shape_text(weight$shape), shape_text(x$shape))
  }
  if (!is.null(attributes$kernel_shape) && !identical(as.double(attributes$kernel_shape), as.double(size))) {
    given <- shape_text(attributes$kernel_shape)
    refuse("shape", "`kernel_shape` is %s, but the weights have %s.", given, shape_text(size))
  }
  size
}

nd_convolved <- function(x, weight, bias, groups, attributes) {
  window <- onnx_window(x$shape[-(1:2)], attributes, kernel_size(x, weight, attributes))
  if (x$shape[2] != weight$shape[2] * groups || weight$shape[1] %% groups != 0) {
    refuse(
      "shape", "weights of %s in %.0f groups do not suit data of %s.", shape_text(weight$shape), groups,
      shape_text(x$shape)
    )
  }
  shape <- c(x$shape[1], weight$shape[1], window$count)
  if (any(shape == 0)) {
    return(nd_like(x, numeric(), shape))
  }
  padded <- with_even_padding(x, window, 0)
  nd_like(x, shape = shape, array_conv(
    padded$data, nd_array(weight), if (!is.null(bias)) nd_array(bias), rev(window$stride), padded$padding,
    rev(window$dilation), groups
  ))
}

nd_spread <- function(x, weight, bias, groups, attributes, extra, wanted) {
  extents <- x$shape[-(1:2)]
  window <- onnx_window(0 * extents + 2^30, attributes, kernel_size(x, weight, attributes))
  whole <- (extents - 1) * window$stride + reach_of(window)
  if (!is.null(wanted) || startsWith(attributes$auto_pad, "SAME")) {
    total <- whole + extra - utils::tail(wanted %or% (extents * window$stride), length(extents))
    window[c("before", "after")] <- split_padding(base::pmax(total, 0), attributes$auto_pad)
    extra <- extra + base::pmax(-total, 0)
  }
  even <- base::pmin(window$before, window$after)
  data <- array_conv_transpose(
    nd_array(x), nd_array(weight), NULL, rev(window$stride), rev(even), rev(window$dilation), groups, rev(extra)
  )
  result <- nd_padded(nd_like(x, data, rev(dim(data))), c(0, 0, even - window$before), c(0, 0, even - window$after))
  if (is.null(bias)) result else nd_map(`+`, result, by_channel(bias, result))
}

# The maximum or the sum.
nd_pooled <- function(x, window, name) {
  filler <- if (name == "max") -Inf else 0
  if (any(window$dilation > 1) || nd_rank(x) > 5 || length(x$data) == 0) {
    join <- if (name == "max") function(a, b) pmax(a, b) else `+`
    for (axis in seq_along(window$size)) x <- over_taps(x, axis + 2, lapply(window, `[`, axis), join, filler)
    return(x)
  }
  padded <- with_even_padding(x, window, filler, window$size %/% 2)
  pool <- if (name == "max") array_max_pool else array_mean_pool
  data <- pool(padded$data, rev(window$size), rev(window$stride), padded$padding)
  nd_like(x, if (name == "max") data else data * prod(window$size), c(x$shape[1:2], window$count))
}

# Joins the taps of a window along one axis.
over_taps <- function(x, axis, window, join, filler) {
  taps <- tap_positions(window) + window$before
  is_own <- seq_along(x$shape) == axis
  x <- nd_padded(
    x, window$before * is_own, max(taps + 1 - window$before - x$shape[axis], 0) * is_own, nd_scalar(filler, x$type)
  )
  Reduce(function(a, b) nd_map(join, a, b), lapply(seq_len(window$size), function(tap) nd_taken(x, axis, taps[tap, ])))
}

pooled_indices <- function(x, window, is_by_column) {
  extents <- x$shape[-(1:2)]
  offsets <- tap_offsets(window, extents)
  planes <- nd_padded(in_runs(x, 3), c(0, 0), 0:1, nd_scalar(-Inf, x$type))
  taps <- nd_taken(planes, 2, c(replace(offsets, is.na(offsets), prod(extents))))
  best <- largest_along(nd_reshaped(taps, c(planes$shape[1], rev(dim(offsets)))), 3)
  if (is_by_column) offsets <- tap_offsets(window, extents, rev(strides_of(rev(extents))))
  within <- taken_at(
    nd(c(offsets)), weighted_total_of(list(best, nd_counting(ncol(offsets), 2, 3)), c(1, nrow(offsets)))
  )
  indices <- weighted_total_of(list(within, nd_counting(planes$shape[1], 1, 3)), c(1, prod(extents)))
  nd_reshaped(indices, c(x$shape[1:2], window$count))
}
