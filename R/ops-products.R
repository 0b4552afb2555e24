#' Matrix products
#'
#' `ggml_mul_mat()` is `crossprod(a, b)`: it takes the dot product of each row of `a` with each row of `b`, where a row
#' lies along `ne0`. The operands may be F32, F16 or BF16. Sums and the result are F32.
#'
#' The third to fifth axes are batches. Where `a` has fewer than `b`, each serves a run of neighbouring batches of `b`.
#' @inheritParams arithmetic
#' @param a,b Tensors with the same first extent. From the third on, each extent of `a` must divide that of `b`.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name products
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(a, 1:6)
#' y <- ggml_mul_mat(ctx, a, a)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' matrix(ggml_get_f32(y), 2)
#' crossprod(matrix(1:6, 3))
NULL

#' @rdname products
#' @export
ggml_mul_mat <- function(ctx, a, b) operator("MUL_MAT", ctx, a, b)
