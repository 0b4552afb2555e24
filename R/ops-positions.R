#' Rotary position embedding
#'
#' RoPE turns pairs of elements in each row of `a`, whose axes are feature, head and token. Pair `i`, from 0, turns by
#' the token's position times `freq_scale * freq_base^(-2 * i / n_dims)`, divided by its factor in `c`.
#' `ggml_rope_ext_back()` turns the other way, which is the gradient.
#'
#' | `mode` | The pairs | Positions for a token |
#' |---|---|---|
#' | `GGML_ROPE_TYPE_NORM` | Neighbours | 1 |
#' | `GGML_ROPE_TYPE_NEOX` | One from each half of the first `n_dims` | 1 |
#' | `GGML_ROPE_TYPE_MROPE` | The same | 4, each for a section of the pairs |
#' | `GGML_ROPE_TYPE_IMROPE` | The same | 4, of which the first three take turns |
#' | `GGML_ROPE_TYPE_VISION` | One from each half of the row | 4, and `i` starts from 0 in each section |
#'
#' With `ext_factor = 1`, YaRN leaves `freq_scale` out for the pairs that turn more than `beta_fast` times over
#' `n_ctx_orig` positions, and blends it in down to `beta_slow` turns. It also scales by `1 - 0.1 * log(freq_scale)`.
#' @inheritParams arithmetic
#' @param b The I32 positions of the tokens. With four for each, all the first ones come first.
#' @param c `NULL`, or a factor for each pair.
#' @param n_dims How many elements of a row turn. For vision it is the number of pairs, half of the row.
#' @param mode One of the constants.
#' @param sections How many pairs each of the four positions turns. Fewer than four numbers count as zeros.
#' @param freq_base,freq_scale Positive numbers.
#' @param n_ctx_orig,ext_factor,beta_fast,beta_slow YaRN's settings.
#' @param attn_factor A factor on the turned elements.
#' @format Each constant is one integer.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name rope
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4, 1)
#' ggml_set_f32(a, c(1, 0, 1, 0))
#' y <- ggml_rope(ctx, a, ggml_new_i32(ctx, 1), n_dims = 4)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
NULL

#' @rdname rope
#' @export
ggml_rope <- function(ctx, a, b, n_dims, mode = 0L) ggml_rope_ext(ctx, a, b, NULL, n_dims, mode)

#' @rdname rope
#' @export
ggml_rope_inplace <- function(ctx, a, b, n_dims, mode = 0L) ggml_rope_ext_inplace(ctx, a, b, NULL, n_dims, mode)

#' @rdname rope
#' @export
ggml_rope_ext <- function(ctx, a, b, c = NULL, n_dims, mode = 0L, n_ctx_orig = 0L, freq_base = 10000, freq_scale = 1,
                          ext_factor = 0, attn_factor = 1, beta_fast = 32, beta_slow = 1) {
  operator(
    "ROPE", ctx, a, b, c, n_dims, NULL, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast,
    beta_slow
  )
}

#' @rdname rope
#' @export
ggml_rope_ext_inplace <- function(ctx, a, b, c = NULL, n_dims, mode = 0L, n_ctx_orig = 0L, freq_base = 10000,
                                  freq_scale = 1, ext_factor = 0, attn_factor = 1, beta_fast = 32, beta_slow = 1) {
  operator(
    "ROPE", ctx, a, b, c, n_dims, NULL, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast,
    beta_slow, inplace = TRUE
  )
}

#' @rdname rope
#' @export
ggml_rope_ext_back <- function(ctx, a, b, c = NULL, n_dims, mode = 0L, n_ctx_orig = 0L, freq_base = 10000,
                               freq_scale = 1, ext_factor = 0, attn_factor = 1, beta_fast = 32, beta_slow = 1) {
  operator(
    "ROPE_BACK", ctx, a, b, c, n_dims, NULL, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor,
    beta_fast, beta_slow
  )
}

#' @rdname rope
#' @export
ggml_rope_multi <- function(ctx, a, b, c = NULL, n_dims, sections = c(0L, 0L, 0L, 0L), mode = 0L, n_ctx_orig = 0L,
                            freq_base = 10000, freq_scale = 1, ext_factor = 0, attn_factor = 1, beta_fast = 32,
                            beta_slow = 1) {
  operator(
    "ROPE", ctx, a, b, c, n_dims, sections, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast,
    beta_slow
  )
}

#' @rdname rope
#' @export
ggml_rope_multi_inplace <- function(ctx, a, b, c = NULL, n_dims, sections = c(0L, 0L, 0L, 0L), mode = 0L,
                                    n_ctx_orig = 0L, freq_base = 10000, freq_scale = 1, ext_factor = 0, attn_factor = 1,
                                    beta_fast = 32, beta_slow = 1) {
  operator(
    "ROPE", ctx, a, b, c, n_dims, sections, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast,
    beta_slow, inplace = TRUE
  )
}

#' @rdname rope
#' @export
GGML_ROPE_TYPE_NORM <- 0L

#' @rdname rope
#' @export
GGML_ROPE_TYPE_NEOX <- 2L

#' @rdname rope
#' @export
GGML_ROPE_TYPE_MROPE <- 8L

#' @rdname rope
#' @export
GGML_ROPE_TYPE_VISION <- 24L

#' @rdname rope
#' @export
GGML_ROPE_TYPE_IMROPE <- 40L

#' Sequences and other embeddings of position
#'
#' * `ggml_arange()` is an F32 vector from `start` up to `stop`, without it.
#' * `ggml_timestep_embedding()` gives each timestep `t` a row of cosines and then sines, of `t * max_period^(-i /
#'   half)` for `i` below `half`, which is `dim %/% 2`. An odd `dim` ends in a zero.
#' * `ggml_get_rel_pos()` takes, for key `k` and query `q`, row `q - k + kh - 1` of `a`. The axes are feature, key,
#'   query.
#' * `ggml_add_rel_pos()` adds to each row of scores, whose keys form a square, `pw` along the square's first axis and
#'   `ph` along its second.
#' @inheritParams arithmetic
#' @param start,stop,step Numbers.
#' @param timesteps A floating-point or I32 tensor.
#' @param dim The length of each row.
#' @param max_period A positive number.
#' @param qh,kh The numbers of queries and keys, which must be equal.
#' @param pw,ph Tensors with the axes key, two for the query, and head.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name positions
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_timestep_embedding(ctx, ggml_arange(ctx, 0, 3), dim = 4)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
NULL

#' @rdname positions
#' @export
ggml_arange <- function(ctx, start, stop, step = 1) operator("ARANGE", ctx, start, stop, step)

#' @rdname positions
#' @export
ggml_timestep_embedding <- function(ctx, timesteps, dim, max_period = 10000L) {
  operator("TIMESTEP_EMBEDDING", ctx, timesteps, dim, max_period)
}

#' @rdname positions
#' @export
ggml_get_rel_pos <- function(ctx, a, qh, kh) operator("GET_REL_POS", ctx, a, qh, kh)

#' @rdname positions
#' @export
ggml_add_rel_pos <- function(ctx, a, pw, ph) operator("ADD_REL_POS", ctx, a, pw, ph)

#' @rdname rope
#' @export
ggml_rope_multi_back <- function(ctx, a, b, c = NULL, n_dims, sections = c(0L, 0L, 0L, 0L), mode = 0L, n_ctx_orig = 0L,
                                 freq_base = 10000, freq_scale = 1, ext_factor = 0, attn_factor = 1, beta_fast = 32,
                                 beta_slow = 1) {
  operator(
    "ROPE_BACK", ctx, a, b, c, n_dims, sections, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor,
    beta_fast, beta_slow
  )
}
