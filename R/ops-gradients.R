#' Gradients of operators
#'
#' Each takes the gradient `a` of an operator's result, and gives that of its input.
#'
#' | Function | `b` |
#' |---|---|
#' | `ggml_silu_back()`, `ggml_gelu_back()`, `ggml_norm_back()`, `ggml_rms_norm_back()` | The operator's input |
#' | `ggml_cross_entropy_loss_back()` | The logits |
#' | `ggml_im2col_back()` | The kernel, of which only the shape matters |
#' | `ggml_soft_max_ext_back()` | The operator's result |
#' | `ggml_repeat_back()` | A tensor in the shape of the input. The tiles of `a` are added up |
#' | `ggml_get_rows_back()` | The indices. Rows that were taken more than once are added up, in F32 |
#' @inheritParams rows
#' @param a,b Tensors.
#' @param c A tensor in the shape of the table, or the labels.
#' @param ne The extents of the input.
#' @param af The input of the pooling. Elements that tie for a maximum share its gradient.
#' @param op,k0,k1,s0,s1,p0,p1,d0,d1,is_2D The settings that [ggml_pool_2d()] or [ggml_im2col()] was given.
#' @param max_bias Not used, since the gradient does not depend on it.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @seealso [ggml_rope_ext_back()]
#' @name gradients
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(a, 1:6)
#' y <- ggml_repeat_back(ctx, a, ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
NULL

#' @rdname gradients
#' @export
ggml_silu_back <- function(ctx, a, b) operator("SILU_BACK", ctx, a, b)

#' @rdname gradients
#' @export
ggml_rms_norm_back <- function(ctx, a, b, eps = 1e-05) operator("RMS_NORM_BACK", ctx, a, b, eps)

#' @rdname gradients
#' @export
ggml_soft_max_ext_back <- function(ctx, a, b, scale = 1, max_bias = 0) {
  operator("SOFT_MAX_BACK", ctx, a, b, scale, max_bias)
}

#' @rdname gradients
#' @export
ggml_soft_max_ext_back_inplace <- function(ctx, a, b, scale = 1, max_bias = 0) {
  operator("SOFT_MAX_BACK", ctx, a, b, scale, max_bias, inplace = TRUE)
}

#' @rdname gradients
#' @export
ggml_repeat_back <- function(ctx, a, b) operator("REPEAT_BACK", ctx, a, b)

#' @rdname gradients
#' @export
ggml_get_rows_back <- function(ctx, a, b, c) operator("GET_ROWS_BACK", ctx, a, b, c)

#' @rdname gradients
#' @export
ggml_gelu_back <- function(ctx, a, b) operator("GELU_BACK", ctx, a, b)

#' @rdname gradients
#' @export
ggml_norm_back <- function(ctx, a, b, eps = 1e-05) operator("NORM_BACK", ctx, a, b, eps)

#' @rdname gradients
#' @export
ggml_cross_entropy_loss_back <- function(ctx, a, b, c) operator("CROSS_ENTROPY_LOSS_BACK", ctx, a, b, c)

#' @rdname gradients
#' @export
ggml_im2col_back <- function(ctx, a, b, ne, s0, s1, p0, p1, d0, d1, is_2D = TRUE) { # nolint: object_name_linter.
  operator("IM2COL_BACK", ctx, a, b, ne, s0, s1, p0, p1, d0, d1, is_2D)
}

#' @rdname gradients
#' @export
ggml_pool_2d_back <- function(ctx, a, af, op, k0, k1, s0 = k0, s1 = k1, p0 = 0, p1 = 0) {
  operator("POOL_2D_BACK", ctx, a, af, op, k0, k1, s0, s1, p0, p1)
}
