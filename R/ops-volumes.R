#' Convolutions of volumes
#'
#' The kernel `a` has the extents (width, height, depth, input channels * output channels), and the data `b` (width,
#' height, depth, channels * volumes). On the last axis, the channel that is named first varies fastest.
#'
#' `ggml_conv_3d()` gives (width, height, depth, output channels * volumes), as does `ggml_conv_3d_direct()`.
#' `ggml_im2col_3d()` gives a row for each position of the window, with the elements that it covers in every channel.
#' @param ctx A [context][contexts].
#' @param a,b Tensors of floats.
#' @param IC,n_channels The number of input channels.
#' @param s,p,d The stride, the padding at each end and the dilation. Each is one number, or one for each axis.
#' @param n_batch,n_channels_out The numbers of volumes and of output channels, which the extents must bear out.
#' @param dst_type The [type][types] of the result.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @seealso [convolutions]
#' @name volumes
#' @examples
#' ctx <- ggml_init()
#' kernel <- ggml_fill(ctx, ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 2, 2, 2), 1 / 8)
#' cube <- ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 3, 3, 3)
#' ggml_set_f32(cube, 1:27)
#' y <- ggml_conv_3d(ctx, kernel, cube, IC = 1)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
NULL

# nolint start: object_name_linter.
#' @rdname volumes
#' @export
ggml_conv_3d <- function(ctx, a, b, IC, s = 1L, p = 0L, d = 1L) operator("CONV_3D", ctx, a, b, IC, s, p, d)

#' @rdname volumes
#' @export
ggml_im2col_3d <- function(ctx, a, b, IC, s = 1L, p = 0L, d = 1L, dst_type = GGML_TYPE_F16) {
  operator("IM2COL_3D", ctx, a, b, IC, s, p, d, dst_type)
}
# nolint end

#' @rdname volumes
#' @export
ggml_conv_3d_direct <- function(ctx, a, b, s = 1L, p = 0L, d = 1L, n_channels, n_batch, n_channels_out) {
  counts <- c(as_whole(n_channels_out, "n_channels_out"), as_whole(n_batch, "n_batch"))
  wanted <- as_whole(n_channels, "n_channels") * as.double(counts)
  if (any(c(ggml_tensor_shape(a)[4], ggml_tensor_shape(b)[4]) != wanted)) {
    refuse("shape", "with these counts, the fourth extents of `a` and `b` must be %.0f and %.0f.", wanted[1], wanted[2])
  }
  ggml_conv_3d(ctx, a, b, n_channels, s, p, d)
}
