#' Change the settings of an operator's result
#'
#' Each takes the result of an operator, and changes how that is computed.
#'
#' A sink is a further score for each head, which takes its share of the soft-max and gives nothing. Add sinks before
#' the tensor goes into a graph, and only once. Attention with sinks holds all its scores at once.
#'
#' `ggml_mul_mat_set_hint()` and `ggml_flash_attn_ext_set_n_kv_max()` take promises that no kernel here needs, so they
#' change nothing.
#' @param tensor,a The result of the operator that the function is named after.
#' @param sinks A vector of floats, with one for each head. `NULL` adds none.
#' @param prec 10 to compute in F32 whatever the operands' types, or 0 for the default.
#' @param n_offs An even number of elements at the start of each row, which RoPE then passes over.
#' @param n_kv_max The most keys that a query sees.
#' @param hint One of the `GGML_HINT_*` constants.
#' @format Each constant is one integer.
#' @returns The tensor. `ggml_flash_attn_ext_get_prec()` returns 0 or 10.
#' @seealso [ggml_mul_mat_set_prec()]
#' @name amendments
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_soft_max_ext(ctx, ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3))
#' ggml_soft_max_add_sinks(y, ggml_new_f32(ctx, 0))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
NULL

#' @rdname amendments
#' @export
ggml_soft_max_add_sinks <- function(tensor, sinks) add_sinks(tensor, "soft_max_sinks", sinks)

#' @rdname amendments
#' @export
ggml_flash_attn_ext_add_sinks <- function(tensor, sinks) add_sinks(tensor, "attention_sinks", sinks)

#' @rdname amendments
#' @export
ggml_flash_attn_ext_set_prec <- function(tensor, prec) {
  if (!is.numeric(prec) || !isTRUE(prec %in% c(0, 10))) must_be("prec", "0 or 10", prec)
  checked(rs_amend(tensor, "exact_attention", prec == 10))
}

#' @rdname amendments
#' @export
ggml_flash_attn_ext_get_prec <- function(tensor) 10L * checked(rs_tensor_property(tensor, "is_exact_attention"))

#' @rdname amendments
#' @export
ggml_flash_attn_ext_set_n_kv_max <- function(a, n_kv_max) {
  as_whole(n_kv_max, "n_kv_max", 0)
  check_operator(a, "FLASH_ATTN_EXT")
}

#' @rdname amendments
#' @export
ggml_rope_set_offset <- function(a, n_offs) checked(rs_amend(a, "rope_offset", n_offs))

#' @rdname amendments
#' @export
ggml_mul_mat_set_hint <- function(a, hint) {
  as_whole(hint, "hint", GGML_HINT_NONE, GGML_HINT_SRC0_IS_HADAMARD)
  check_operator(a, "MUL_MAT")
}

#' @rdname amendments
#' @export
GGML_HINT_NONE <- 0L

#' @rdname amendments
#' @export
GGML_HINT_SRC0_IS_HADAMARD <- 1L

add_sinks <- function(tensor, key, sinks) {
  checked(rs_tensor_property(tensor, "op"))
  if (is.null(sinks)) tensor else checked(rs_amend(tensor, key, sinks))
}

check_operator <- function(a, wanted) {
  own <- checked(rs_tensor_property(a, "op"))
  if (own != wanted) refuse("argument", "`a` must be the result of %s, not of %s.", wanted, own)
  a
}
