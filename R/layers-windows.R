# Convolution, pooling, resizing and padding. The engine's windows have two axes, so the others are brought to that.

# A transposed convolution is an ordinary one for each phase of its stride.
max_phases <- 4096

#' Convolutions
#'
#' These slide a window of weights along one, two or three axes, as PyTorch's functions of like names do.
#' `array_conv_transpose()` is the transpose of `array_conv()` with the same `weight`, so it goes from that one's output
#' channels to its input channels. Neither they nor their gradients hold all the patches, except in `"f64"`.
#'
#' On the CPU, windows of 3 by 3 with many channels take Winograd's method. Its rounding errors are like those of the
#' plain sums, but an infinite value gives `NaN` where those might give an infinity.
#' @param x An [array][ggml_array] with one to three axes of space, the channels and the batch.
#' @param weight One with the axes of the window, the input channels of one group, and the output channels.
#' @param bias A value for each channel of the result, or `NULL`.
#' @param stride,dilation The steps of the window, and those between its taps. Each is one number, or one for each axis.
#' @param padding The zeros at each end of each axis. `array_conv()` also takes `"valid"` for none, and `"same"` for as
#'   many as give `ceiling(extent / stride)` positions, with any odd one at the end.
#' @param groups The channels are cut into this many runs, which do not mix.
#' @param output_padding What is added to the end of each axis.
#' @returns An array with the axes of `x`.
#' @seealso [array_layers]
#' @examples
#' heights <- ggml_array(array(volcano, c(87, 61, 1, 1)), device = "cpu")
#' slopes <- array_conv(heights, array(c(-1, 0, 1), c(3, 1, 1, 1)), padding = "same")
#' dim(slopes)
#' @export
array_conv <- function(x, weight, bias = NULL, stride = 1, padding = 0, dilation = 1, groups = 1) {
  weight <- as_kernel(weight, x)
  window <- kernel_window(weight, stride, dilation)
  channel <- length(window$size) + 1
  groups <- channel_groups(groups, weight)
  check_channels(x, dim(weight)[channel] * groups)
  extents <- dim(x)[seq_along(window$size)]
  window$padding <- if (is.character(padding)) {
    is_same <- as_choice(padding, "padding", c("valid", "same")) == "same"
    is_same * base::pmax((ceiling(extents / window$stride) - 1) * window$stride + reach_of(window) - extents, 0)
  } else {
    2 * per_axis(padding, "padding", length(extents), 0)
  }
  counts <- window_positions(window, extents)
  y <- if (channel <= 3) {
    convolved(x, weight, window, groups, counts)
  } else {
    convolved_3d(x, weight, window, groups, counts)
  }
  scaled_along(y, channel, NULL, bias)
}

#' @rdname array_conv
#' @export
array_conv_transpose <- function(x, weight, bias = NULL, stride = 1, padding = 0, dilation = 1, groups = 1,
                                 output_padding = 0) {
  weight <- as_kernel(weight, x)
  window <- kernel_window(weight, stride, dilation)
  rank <- length(window$size)
  groups <- channel_groups(groups, weight)
  check_channels(x, dim(weight)[rank + 2])
  if (prod(window$stride) > max_phases) refuse("unsupported", "the strides may multiply to at most %d.", max_phases)
  window$padding <- 2 * per_axis(padding, "padding", rank, 0)
  extra <- per_axis(output_padding, "output_padding", rank, 0)
  extents <- (dim(x)[1:rank] - 1) * window$stride + reach_of(window) - window$padding + extra
  if (any(extents < 1)) refuse("shape", "`padding` leaves a result of %s.", dims_text(extents))
  spread <- if (rank <= 2) convolved else spread_3d
  scaled_along(spread(x, weight, window, groups, extents, is_transposed = TRUE), rank + 1, NULL, bias)
}

per_axis <- function(values, name, rank, least = 1) {
  if (!is.numeric(values) || !length(values) %in% c(1, rank)) {
    must_be(name, sprintf("one whole number, or one for each of %d axes", rank), values)
  }
  rep_len(vapply(as.double(values), as_whole, 1, name, least, 2^30), rank)
}

space_of <- function(x) utils::head(layer_dims(x, "x", 3:5, "one to three axes of space, channels and a batch"), -2)

as_kernel <- function(weight, x) {
  rank <- length(space_of(x)) + 2
  if (length(dim(weight)) == rank + 1) {
    refuse("shape", "`x` has %d axes, and `weight` has %d. Give `x` a last axis for the batch.", rank, rank + 1)
  }
  as_weight(weight, rank)
}

kernel_window <- function(weight, stride, dilation) {
  size <- utils::head(dim(weight), -2)
  rank <- length(size)
  list(size = size, stride = per_axis(stride, "stride", rank), dilation = per_axis(dilation, "dilation", rank))
}

channel_groups <- function(groups, weight) {
  groups <- as_whole(groups, "groups", 1)
  last <- utils::tail(dim(weight), 1)
  if (last %% groups != 0) {
    refuse("shape", "`groups` is %.0f, which does not divide `weight`'s last extent, %d.", groups, last)
  }
  groups
}

check_channels <- function(x, wanted) {
  channels <- utils::tail(dim(x), 2)[1]
  if (channels != wanted) {
    refuse("shape", "`x` is %s, so it has %d channels, but `weight` takes %.0f.", dims_text(dim(x)), channels, wanted)
  }
}

reach_of <- function(window) (window$size - 1) * window$dilation + 1

window_positions <- function(window, extents) {
  counts <- (extents + window$padding - reach_of(window)) %/% window$stride + 1
  if (any(counts < 1)) {
    refuse(
      "shape", "the window covers %s, but with its padding the data has only %s.",
      dims_text(reach_of(window)), dims_text(extents + window$padding)
    )
  }
  counts
}

# Dims with one axis of space get a second.
in_two_axes <- function(dims) append(dims, rep(1, 4 - length(dims)), 1)

# The window's settings for its first two axes, as Rust reads them.
plane_settings <- function(window) {
  Map(
    function(values, otherwise) c(values, otherwise)[1:2], window[c("size", "stride", "dilation", "padding")],
    c(1, 1, 1, 0)
  )
}

# For one or two axes of space, of which the result has these `extents`.
convolved <- function(x, weight, window, groups, extents, is_transposed = FALSE) {
  x <- shaped(x, in_two_axes(dim(x)))
  weight <- shaped(weight, in_two_axes(dim(weight)))
  plane <- c(extents, 1)[1:2]
  is_depthwise <- groups > 1 && all(dim(weight)[3:4] == c(1, groups))
  convolve <- function(weight, x) {
    settings <- c(is_depthwise, plane_settings(window), if (is_transposed) list(plane))
    y <- checked(rs_array_layer(if (is_transposed) "convolve_back" else "convolve", list(weight, x), settings))
    shaped(y, c(plane, length(y) / prod(plane) / dim(x)[4], dim(x)[4]))
  }
  y <- if (groups == 1 || is_depthwise) {
    convolve(weight, x)
  } else {
    joined_along(Map(convolve, cut_along(weight, 4, groups), cut_along(x, 3, groups)), 3)
  }
  shaped(y, c(extents, dim(y)[3:4]))
}

# The planes of the padded third axis that the window covers, at each of `count` positions in turn.
planes_covered <- function(window, count) {
  c(outer((seq_len(window$size[3]) - 1) * window$dilation[3], (seq_len(count) - 1) * window$stride[3], `+`)) + 1
}

# The taps along the third axis become channels, and its positions become images.
with_taps_as_channels <- function(weight) shaped(weight, c(dim(weight)[1:2], prod(dim(weight)[3:4]), dim(weight)[5]))

convolved_3d <- function(x, weight, window, groups, counts) {
  dims <- dim(x)
  before <- window$padding[3] %/% 2
  x <- padded_with(x, c(0, 0, before, 0, 0), c(0, 0, window$padding[3] - before, 0, 0), 0)
  covered <- taken_along(x, 3, planes_covered(window, counts[3]))
  covered <- aperm(shaped(covered, c(prod(dims[1:2]), window$size[3], counts[3], dims[4:5])), c(1, 2, 4, 3, 5))
  covered <- shaped(covered, c(dims[1:2], window$size[3] * dims[4], counts[3] * dims[5]))
  y <- convolved(covered, with_taps_as_channels(weight), window, groups, counts[1:2])
  aperm(shaped(y, c(dim(y)[1:3], counts[3], dims[5])), c(1, 2, 4, 3, 5))
}

# The transpose of that.
spread_3d <- function(x, weight, window, groups, extents, is_transposed) {
  dims <- dim(x)
  images <- shaped(aperm(as_array(x), c(1, 2, 4, 3, 5)), c(dims[c(1, 2, 4)], dims[3] * dims[5]))
  parts <- convolved(images, with_taps_as_channels(weight), window, groups, extents[1:2], is_transposed)
  others <- c(prod(extents[1:2]), dim(parts)[3] / window$size[3], dims[5])
  parts <- aperm(shaped(parts, c(others[1], window$size[3], others[2], dims[3], dims[5])), c(2, 4, 1, 3, 5))
  planes <- planes_covered(window, dims[3])
  depth <- extents[3] + window$padding[3]
  sums <- shaped(table_op("rowsum", parts, planes, depth, dims = c(length(planes), others)), c(depth, others))
  shaped(
    aperm(taken_along(sums, 1, window$padding[3] / 2 + seq_len(extents[3])), c(2, 1, 3, 4)), c(extents, others[-1])
  )
}

#' Pooling, resizing and padding
#'
#' `array_max_pool()` and `array_mean_pool()` sum up each position of a window. For whole images, use [array_max()] or
#' [array_mean()] along their axes of space. `array_resize()` interpolates, as PyTorch does without antialiasing.
#' @param x An [array][ggml_array] with one to three axes of space, the channels and the batch. For `array_pad()`, any.
#' @param size The extents of the window, or those of the resized axes. It is one number, or one for each axis of space.
#' @param stride The steps of the window.
#' @param padding What is added at each end, which is at most half of `size`. It counts as zeros in a mean.
#' @param method How values between the elements are found.
#' @param align_corners Whether the centres of the first and last elements line up, and not their outer edges.
#' @param before,after How many elements to add to each of the first axes.
#' @param mode What to add: `value`, the mirror image, the element at the edge, or the other end.
#' @param value One plain number.
#' @returns An array with the axes of `x`. Elements that tie for a maximum share its gradient.
#' @seealso [array_layers]
#' @examples
#' image <- array(1:16, c(4, 4, 1, 1))
#' drop(array_max_pool(image, 2))
#' drop(array_resize(image, c(2, 7), "linear"))
#' array_pad(1:4, 2, mode = "reflect")
#' @export
array_max_pool <- function(x, size, stride = size, padding = 0) pooled("max_pool", x, size, stride, padding)

#' @rdname array_max_pool
#' @export
array_mean_pool <- function(x, size, stride = size, padding = 0) pooled("mean_pool", x, size, stride, padding)

pooled <- function(name, x, size, stride, padding) {
  extents <- space_of(x)
  rank <- length(extents)
  window <- list(
    size = per_axis(size, "size", rank), stride = per_axis(stride, "stride", rank), dilation = rep(1, rank),
    padding = 2 * per_axis(padding, "padding", rank, 0)
  )
  if (any(window$padding > window$size)) refuse("argument", "`padding` must be at most half of `size`.")
  counts <- window_positions(window, extents)
  pool <- function(x, window, from, to) {
    planes <- length(x) / prod(from)
    checked(rs_array_layer(name, list(shaped(x, c(from, planes))), c(plane_settings(window), list(c(to, planes)))))
  }
  y <- pool(x, window, c(extents, 1)[1:2], c(counts, 1)[1:2])
  if (rank == 3) {
    along_depth <- Map(c, c(size = 1, stride = 1, dilation = 1, padding = 0), lapply(window, `[`, 3))
    y <- pool(y, along_depth, c(prod(counts[1:2]), extents[3]), c(prod(counts[1:2]), counts[3]))
  }
  shaped(y, c(counts, utils::tail(dim(x), 2)))
}

#' @rdname array_max_pool
#' @export
array_resize <- function(x, size, method = c("nearest", "linear", "cubic"), align_corners = FALSE) {
  extents <- space_of(x)
  size <- per_axis(size, "size", length(extents))
  check_result_size(c(size, utils::tail(dim(x), 2)))
  method <- as_choice(method, "method", c("nearest", "linear", "cubic"))
  align_corners <- as_flag(align_corners, "align_corners")
  x <- unname(as_array(x))
  for (axis in which(size != extents)) {
    taps <- resampling_taps(extents[axis], size[axis], method, align_corners)
    term <- function(tap) {
      scaled_along(
        taken_along(x, axis, base::pmin(base::pmax(tap$positions, 0), extents[axis] - 1) + 1), axis, tap$weights
      )
    }
    x <- Reduce(`+`, lapply(taps, term))
  }
  x
}

check_result_size <- function(dims) {
  if (prod(dims) >= 2^31) {
    refuse("unsupported", "the result would be %s, which is 2^31 elements or more.", dims_text(dims))
  }
}

# A list of taps. Each has, for every new element, the position from 0 of an old one, and its weight.
resampling_taps <- function(old, new, method, align_corners) {
  index <- seq_len(new) - 1
  if (method == "nearest") {
    return(list(list(positions = (index * old) %/% new)))
  }
  places <- if (align_corners) index * (old - 1) / max(new - 1, 1) else (index + 0.5) * old / new - 0.5
  # Keys's cubic has the parameter -0.75.
  weight <- function(d) {
    if (method == "linear") 1 - d else ifelse(d <= 1, (1.25 * d - 2.25) * d^2 + 1, -0.75 * (d - 1) * (d - 2)^2)
  }
  lapply(if (method == "linear") 0:1 else -1:2, function(offset) {
    list(positions = floor(places) + offset, weights = weight(abs(floor(places) + offset - places)))
  })
}

#' @rdname array_max_pool
#' @export
array_pad <- function(x, before, after = before, mode = c("constant", "reflect", "replicate", "circular"), value = 0) {
  dims <- layer_dims(x, "x")
  for_all_axes <- function(counts, name) {
    if (length(counts) > length(dims)) must_be(name, sprintf("at most %d numbers", length(dims)), counts)
    c(per_axis(counts, name, max(length(counts), 1), 0), rep(0, length(dims) - length(counts)))
  }
  after <- for_all_axes(after, "after")
  before <- for_all_axes(before, "before")
  check_result_size(dims + before + after)
  mode <- as_choice(mode, "mode", c("constant", "reflect", "replicate", "circular"))
  y <- shaped(without_attributes(as_array(x)), dims)
  if (mode == "constant") y <- padded_with(y, before, after, value)
  for (axis in which(mode != "constant" & before + after > 0)) {
    y <- taken_along(y, axis, 1 + within_edges(seq(-before[axis], dims[axis] - 1 + after[axis]), dims[axis], mode))
  }
  if (is.null(dim(x))) flattened(y) else y
}

# The positions from 0 that padding has in place of those beyond the edges.
within_edges <- function(positions, extent, mode) {
  last <- extent - 1
  switch(mode,
    reflect = if (last == 0) 0 * positions else last - abs(positions %% (2 * last) - last),
    replicate = base::pmin(base::pmax(positions, 0), last),
    circular = positions %% extent
  )
}

padded_with <- function(x, before, after, value) {
  dims <- dim(x) + before + after
  shaped(layer_op("pad", list(x), before, dims, value), dims)
}
