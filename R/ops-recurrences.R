#' Recurrences over tokens
#'
#' These are the layers of Mamba, RWKV and their kin. Each head of each sequence has a matrix `M` as its state, which is
#' updated token by token, in time that is linear in their number. `i` is the index of a key, and `j` that of a value.
#' The extents count `S` features, `H` heads, `T` tokens and `N` sequences.
#'
#' * `ggml_ssm_conv()` takes `sx` (W - 1 + T, D, N) and `c` (W, D). It gives (D, T, N), with
#'   `y[d, t] = sum(sx[t - 1 + 1:W, d] * c[, d])`.
#' * `ggml_ssm_scan()` takes `s` (S, P, H, any), `x` (P, H, T, N), `dt` (H, T, N), `A` (1 or S, H), and `B` and `C`
#'   (S, G, T, N). With `e = softplus(dt)`, it has `M = M * exp(e * A) + e * outer(B, x)` and `y = colSums(C * M)`.
#' * `ggml_rwkv_wkv6()` takes `tf` (S, H), `state` (j, i, H, N), and the others as (S, H, T). It has
#'   `y = colSums(r * (M + outer(tf * k, v)))`, and then `M = td * M + outer(k, v)`.
#' * `ggml_gated_linear_attn()` takes the same. It has `M = g * M + outer(k, v)` and `y = scale * colSums(q * M)`.
#' * `ggml_rwkv_wkv7()` takes `state` (i, j, H, N), and the others as (S, H, T). It has
#'   `M = w * M + outer(k, v) + outer(b, colSums(a * M))` and `y = colSums(r * M)`.
#' * `ggml_gated_delta_net()` takes `q` and `k` (S, G, T, N), `v` (S, H, T, N), `g` (1 or S, H, T, N), `beta`
#'   (1, H, T, N) and `state` (i, j, H, N). It has `M = exp(g) * M`, then `M = M + beta * outer(k, v - colSums(k * M))`,
#'   and `y = colSums(q * M) / sqrt(S)`.
#'
#' In `ggml_ssm_scan()`, each of the `G` groups serves a run of heads. In `ggml_gated_delta_net()` they take turns.
#' Where the operands have no axis for the sequences, `T` counts the tokens of them all, which have equal lengths.
#'
#' A result holds the outputs and then the last states. `ggml_ssm_scan()` gives a vector, and the others rows of `S *
#' H`. The `_output()` and `_state()` functions give views of those parts.
#'
#' Each `_back()` function gives the gradients by the operands that are floats, end to end in one vector.
#' [ggml_gradients()] can pass through every recurrence.
#' @param ctx A [context][contexts].
#' @param sx,c,s,x,dt,A,B,C,k,v,r,tf,td,w,a,b,q,g,beta,state Tensors of floats, as above.
#' @param ids An I32 tensor, which says for each sequence which of the states in `s` it starts from.
#' @param K How many blocks of states follow the outputs, up to 1,024. Each is from one token before the last one's. A
#'   block that no token is left for holds zeros. `ggml_ssm_scan_state()` shows the last block.
#' @param scale A factor on the outputs.
#' @param grad The gradient of the whole result.
#' @param result The result of a recurrence.
#' @returns An F32 tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name recurrences
#' @examples
#' ctx <- ggml_init()
#' filled <- function(values, ...) {
#'   tensor <- ggml_new_tensor_3d(ctx, GGML_TYPE_F32, ...)
#'   ggml_set_f32(tensor, values)
#'   tensor
#' }
#' # With one feature, it is a sum that halves at each token.
#' ones <- filled(rep(1, 4), 1, 1, 4)
#' halves <- filled(rep(0.5, 4), 1, 1, 4)
#' state <- filled(0, 1, 1, 1)
#' result <- ggml_gated_linear_attn(ctx, ones, filled(1:4, 1, 1, 4), ones, halves, state, 1)
#' y <- ggml_rwkv_output(ctx, result, ones)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
NULL

# nolint start: object_name_linter.
#' @rdname recurrences
#' @export
ggml_ssm_conv <- function(ctx, sx, c) operator("SSM_CONV", ctx, sx, c)

#' @rdname recurrences
#' @export
ggml_ssm_conv_back <- function(ctx, sx, c, grad) operator("SSM_CONV", ctx, sx, c, grad)

#' @rdname recurrences
#' @export
ggml_ssm_scan <- function(ctx, s, x, dt, A, B, C, ids, K = 1L) operator("SSM_SCAN", ctx, K, s, x, dt, A, B, C, ids)

#' @rdname recurrences
#' @export
ggml_ssm_scan_back <- function(ctx, s, x, dt, A, B, C, ids, grad) {
  operator("SSM_SCAN", ctx, 1L, s, x, dt, A, B, C, ids, grad)
}
# nolint end

#' @rdname recurrences
#' @export
ggml_ssm_scan_output <- function(ctx, result, x) part_of(ctx, result, ggml_tensor_shape(x)[1:4], at_end = FALSE)

#' @rdname recurrences
#' @export
ggml_ssm_scan_state <- function(ctx, result, s, ids) {
  part_of(ctx, result, c(ggml_tensor_shape(s)[1:3], ggml_nelements(ids)), at_end = TRUE)
}

#' @rdname recurrences
#' @export
ggml_rwkv_wkv6 <- function(ctx, k, v, r, tf, td, state) operator("RWKV_WKV6", ctx, k, v, r, tf, td, state)

#' @rdname recurrences
#' @export
ggml_rwkv_wkv6_back <- function(ctx, k, v, r, tf, td, state, grad) {
  operator("RWKV_WKV6", ctx, k, v, r, tf, td, state, grad)
}

#' @rdname recurrences
#' @export
ggml_rwkv_wkv7 <- function(ctx, r, w, k, v, a, b, state) operator("RWKV_WKV7", ctx, r, w, k, v, a, b, state)

#' @rdname recurrences
#' @export
ggml_rwkv_wkv7_back <- function(ctx, r, w, k, v, a, b, state, grad) {
  operator("RWKV_WKV7", ctx, r, w, k, v, a, b, state, grad)
}

#' @rdname recurrences
#' @export
ggml_rwkv_output <- function(ctx, result, k) {
  extents <- ggml_tensor_shape(k)
  part_of(ctx, result, c(prod(extents[1:2]), extents[3], 1, 1), at_end = FALSE)
}

#' @rdname recurrences
#' @export
ggml_rwkv_state <- function(ctx, result, k, state) {
  width <- prod(ggml_tensor_shape(k)[1:2])
  part_of(ctx, result, c(width, ggml_nelements(state) / max(width, 1), 1, 1), at_end = TRUE)
}

#' @rdname recurrences
#' @export
ggml_gated_linear_attn <- function(ctx, k, v, q, g, state, scale) {
  operator("GATED_LINEAR_ATTN", ctx, scale, k, v, q, g, state)
}

#' @rdname recurrences
#' @export
ggml_gated_linear_attn_back <- function(ctx, k, v, q, g, state, grad, scale) {
  operator("GATED_LINEAR_ATTN", ctx, scale, k, v, q, g, state, grad)
}

#' @rdname recurrences
#' @export
ggml_gated_delta_net <- function(ctx, q, k, v, g, beta, state, K = 1L) { # nolint: object_name_linter.
  operator("GATED_DELTA_NET", ctx, K, q, k, v, g, beta, state)
}

# A view with these four extents, of the first or the last elements of `result`.
part_of <- function(ctx, result, extents, at_end) {
  spare <- ggml_nelements(result) - prod(extents)
  if (spare < 0 || !ggml_is_contiguous(result)) {
    refuse(
      "shape", "`result` must be that of a recurrence on these operands, with at least %.0f values.", prod(extents)
    )
  }
  size <- ggml_element_size(result)
  do.call(ggml_view_4d, c(list(ctx, result), extents, size * cumprod(extents[1:3]), if (at_end) size * spare else 0))
}
