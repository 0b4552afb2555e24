#' Views
#'
#' These show the bytes of a tensor in another layout. Nothing is copied, so writing to a view changes its source, and a
#' view can be read whenever its source can.
#'
#' The reshapes need a contiguous tensor; [ggml_cont()] makes one. `ggml_transpose()` swaps the first two axes.
#' `ggml_permute()` moves axis 0 to position `axis0`, and so on, which is the inverse of [aperm()]'s convention. It
#' leaves the fifth axis in place. `ggml_view_tensor()` shows the whole of `src`.
#' @inheritParams arithmetic
#' @param a,src A tensor.
#' @param ne0,ne1,ne2,ne3,ne4 The extents of the view.
#' @param nb1,nb2,nb3,nb4 Its strides, in bytes.
#' @param offset Where it starts in `a`, in bytes.
#' @param axis0,axis1,axis2,axis3 The numbers 0 to 3, in any order.
#' @returns A tensor.
#' @name views
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 4)
#' ggml_set_f32(a, 1:12)
#' strides <- ggml_tensor_nb(a)
#' # The same as matrix(1:12, 3)[2:3, ]
#' matrix(ggml_get_f32(ggml_view_2d(ctx, a, 2, 4, strides[2], offset = strides[1])), 2)
NULL

#' @rdname views
#' @export
ggml_reshape_1d <- function(ctx, a, ne0) operator("RESHAPE", ctx, axes = 1, a, ne0)

#' @rdname views
#' @export
ggml_reshape_2d <- function(ctx, a, ne0, ne1) operator("RESHAPE", ctx, axes = 2, a, ne0, ne1)

#' @rdname views
#' @export
ggml_reshape_3d <- function(ctx, a, ne0, ne1, ne2) operator("RESHAPE", ctx, axes = 3, a, ne0, ne1, ne2)

#' @rdname views
#' @export
ggml_reshape_4d <- function(ctx, a, ne0, ne1, ne2, ne3) operator("RESHAPE", ctx, axes = 4, a, ne0, ne1, ne2, ne3)

#' @rdname views
#' @export
ggml_view_1d <- function(ctx, a, ne0, offset = 0) operator("VIEW", ctx, axes = 1, a, ne0, offset)

#' @rdname views
#' @export
ggml_view_2d <- function(ctx, a, ne0, ne1, nb1, offset = 0) operator("VIEW", ctx, axes = 2, a, ne0, ne1, nb1, offset)

#' @rdname views
#' @export
ggml_view_3d <- function(ctx, a, ne0, ne1, ne2, nb1, nb2, offset = 0) {
  operator("VIEW", ctx, axes = 3, a, ne0, ne1, ne2, nb1, nb2, offset)
}

#' @rdname views
#' @export
ggml_view_4d <- function(ctx, a, ne0, ne1, ne2, ne3, nb1, nb2, nb3, offset = 0) {
  operator("VIEW", ctx, axes = 4, a, ne0, ne1, ne2, ne3, nb1, nb2, nb3, offset)
}

#' @rdname views
#' @export
ggml_view_tensor <- function(ctx, src) operator("VIEW_TENSOR", ctx, src)

#' @rdname views
#' @export
ggml_transpose <- function(ctx, a) operator("TRANSPOSE", ctx, a)

#' @rdname views
#' @export
ggml_permute <- function(ctx, a, axis0, axis1, axis2, axis3) operator("PERMUTE", ctx, a, axis0, axis1, axis2, axis3)

#' @rdname views
#' @export
ggml_view_5d <- function(ctx, a, ne0, ne1, ne2, ne3, ne4, nb1, nb2, nb3, nb4, offset = 0) {
  operator("VIEW", ctx, axes = 5, a, ne0, ne1, ne2, ne3, ne4, nb1, nb2, nb3, nb4, offset)
}
