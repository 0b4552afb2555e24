#' Attention
#'
#' `ggml_flash_attn_ext()` gives, for each query, the mean of the values weighted by the soft-max of its scores against
#' the keys. It works on a block of queries at a time, so its memory does not grow with the product of both lengths. A
#' query whose keys are all masked by `-Inf` gives zeros. Masked keys and values must still be finite, since only some
#' kernels skip them. With F16 keys and values, a GPU may round the queries to F16.
#'
#' `ggml_flash_attn_back()` is always an error, as in ggmlR.
#' @inheritParams rows
#' @param q,k,v The queries, keys and values, with the axes feature, position, head and batch. Where `k` and `v` have
#'   fewer heads or batches than `q`, each serves a run of neighbours.
#' @param logit_softcap Unless it is 0, the scaled scores become `logit_softcap * tanh(score / logit_softcap)`.
#' @param d,masked Not used.
#' @returns An F32 tensor with the axes feature, head, position and batch.
#' @name attention
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, 3)
#' ggml_set_f32(x, c(1, 0, 0, 1, 1, 1))
#' y <- ggml_flash_attn_ext(ctx, x, x, x, scale = 1 / sqrt(2))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
NULL

#' @rdname attention
#' @export
ggml_flash_attn_ext <- function(ctx, q, k, v, mask = NULL, scale, max_bias = 0, logit_softcap = 0) {
  operator("FLASH_ATTN_EXT", ctx, q, k, v, mask, scale, max_bias, logit_softcap)
}

#' @rdname attention
#' @export
ggml_flash_attn_back <- function(ctx, q, k, v, d, masked = TRUE) {
  refuse("unsupported", "there is no such operator. `ggml_gradients()` differentiates attention.")
}
