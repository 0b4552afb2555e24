#' Convolutions
#'
#' These slide the kernel `a` over the data `b`, without flipping it, and give F32. Below, the window is one axis for
#' the `1d` functions, and two for the `2d` ones. The data has the axes window, channel and then batches. The kernel's
#' batch extents are 1 or those of the data.
#'
#' | Function | The kernel's axes |
#' |---|---|
#' | `ggml_conv_1d()`, `ggml_conv_2d()` | window, input channel, output channel |
#' | `ggml_conv_1d_dw()`, `ggml_conv_2d_dw()` | window, 1, channel |
#' | `ggml_conv_transpose_1d()`, `ggml_conv_transpose_2d_p0()` | window, output channel, input channel |
#'
#' The `_direct` forms are the same as the others. `ggml_im2col()` gives what a convolution multiplies: for each
#' position, a row of the data under the window, for each channel. It uses only the shape of `a`.
#'
#' `ggml_col2im_1d()` takes rows that have a run of taps for each channel. It adds up those runs, each `s0` further on
#' than the last, and cuts `p0` off both ends.
#' @inheritParams arithmetic
#' @param a,b The kernel and the data.
#' @param s0,s1,stride The steps between positions.
#' @param p0,p1 The zeros to add at each end. A transposed convolution takes that many elements off its result.
#' @param d0,d1 The steps between the kernel's elements.
#' @param is_2D Whether the window has two axes.
#' @param dst_type The [type][types] of the result.
#' @param oc The number of channels.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name convolutions
#' @examples
#' ctx <- ggml_init()
#' image <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4, 4)
#' ggml_set_f32(image, 1:16)
#' kernel <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, 2)
#' ggml_set_f32(kernel, rep(0.25, 4))
#' y <- ggml_conv_2d(ctx, kernel, image, s0 = 2, s1 = 2)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
NULL

#' @rdname convolutions
#' @export
ggml_conv_1d <- function(ctx, a, b, s0 = 1L, p0 = 0L, d0 = 1L) operator("CONV", ctx, axes = 1, a, b, s0, p0, d0)

#' @rdname convolutions
#' @export
ggml_conv_2d <- function(ctx, a, b, s0 = 1L, s1 = 1L, p0 = 0L, p1 = 0L, d0 = 1L, d1 = 1L) {
  operator("CONV", ctx, axes = 2, a, b, s0, s1, p0, p1, d0, d1)
}

#' @rdname convolutions
#' @export
ggml_conv_2d_direct <- ggml_conv_2d

#' @rdname convolutions
#' @export
ggml_conv_1d_dw <- function(ctx, a, b, s0 = 1L, p0 = 0L, d0 = 1L) operator("CONV_DW", ctx, axes = 1, a, b, s0, p0, d0)

#' @rdname convolutions
#' @export
ggml_conv_2d_dw <- function(ctx, a, b, s0 = 1L, s1 = 1L, p0 = 0L, p1 = 0L, d0 = 1L, d1 = 1L) {
  operator("CONV_DW", ctx, axes = 2, a, b, s0, s1, p0, p1, d0, d1)
}

#' @rdname convolutions
#' @export
ggml_conv_2d_dw_direct <- ggml_conv_2d_dw

#' @rdname convolutions
#' @export
ggml_conv_transpose_1d <- function(ctx, a, b, s0 = 1L, p0 = 0L, d0 = 1L) {
  operator("CONV_TRANSPOSE", ctx, axes = 1, a, b, s0, p0, d0)
}

#' @rdname convolutions
#' @export
ggml_conv_transpose_2d_p0 <- function(ctx, a, b, stride = 1L) operator("CONV_TRANSPOSE_2D", ctx, a, b, stride)

#' @rdname convolutions
#' @export
ggml_im2col <- function(ctx, a, b, s0, s1, p0, p1, d0, d1,
                        is_2D = TRUE, dst_type = GGML_TYPE_F16) { # nolint: object_name_linter. The name is ggmlR's.
  operator("IM2COL", ctx, a, b, s0, s1, p0, p1, d0, d1, is_2D, dst_type)
}

#' @rdname convolutions
#' @export
ggml_col2im_1d <- function(ctx, a, s0, oc, p0 = 0L) operator("COL2IM_1D", ctx, a, s0, oc, p0)

#' Pool and resample
#'
#' `ggml_pool_1d()` and `ggml_pool_2d()` give the maximum or the mean under a sliding window, as F32. Padding is left
#' out of a maximum and of a 1-D mean, and counts as zeros in a 2-D mean. The fifth axis may have up to 2^20 batches.
#'
#' `ggml_interpolate()` resamples `a` to new extents, and `ggml_upscale()` multiplies the first two. The mode applies to
#' those two axes; the others take the nearest element. Elements are centred in their cells, unless the mode has
#' `GGML_SCALE_FLAG_ALIGN_CORNERS` added. With `GGML_SCALE_FLAG_ANTIALIAS`, a bilinear filter widens where it shrinks.
#' @inheritParams arithmetic
#' @param op `GGML_OP_POOL_MAX`, or any other number but 0 for the mean.
#' @param k0,k1 The extents of the window.
#' @param s0,s1 The steps between its positions.
#' @param p0,p1 The padding at each end. In two dimensions, a further half adds one element at the far end.
#' @param scale_factor A whole number.
#' @param ne0,ne1,ne2,ne3 The new extents.
#' @param mode A `GGML_SCALE_MODE_*` constant, plus any flags.
#' @format Each constant is one integer.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name resampling
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4, 2)
#' ggml_set_f32(a, 1:8)
#' y <- ggml_upscale(ctx, ggml_pool_2d(ctx, a, GGML_OP_POOL_MAX, 2, 2), 2, GGML_SCALE_MODE_BILINEAR)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
NULL

#' @rdname resampling
#' @export
ggml_pool_1d <- function(ctx, a, op, k0, s0 = k0, p0 = 0L) operator("POOL", ctx, axes = 1, a, op, k0, s0, p0)

#' @rdname resampling
#' @export
ggml_pool_2d <- function(ctx, a, op, k0, k1, s0 = k0, s1 = k1, p0 = 0, p1 = 0) {
  operator("POOL", ctx, axes = 2, a, op, k0, k1, s0, s1, p0, p1)
}

#' @rdname resampling
#' @export
ggml_upscale <- function(ctx, a, scale_factor, mode = 0L) operator("UPSCALE", ctx, a, scale_factor, mode)

#' @rdname resampling
#' @export
ggml_interpolate <- function(ctx, a, ne0, ne1, ne2, ne3, mode) operator("INTERPOLATE", ctx, a, ne0, ne1, ne2, ne3, mode)

#' @rdname resampling
#' @export
GGML_OP_POOL_MAX <- 0L

#' @rdname resampling
#' @export
GGML_OP_POOL_AVG <- 1L

#' @rdname resampling
#' @export
GGML_SCALE_MODE_NEAREST <- 0L

#' @rdname resampling
#' @export
GGML_SCALE_MODE_BILINEAR <- 1L

#' @rdname resampling
#' @export
GGML_SCALE_MODE_BICUBIC <- 2L

#' @rdname resampling
#' @export
GGML_SCALE_FLAG_ALIGN_CORNERS <- 256L

#' @rdname resampling
#' @export
GGML_SCALE_FLAG_ANTIALIAS <- 512L
