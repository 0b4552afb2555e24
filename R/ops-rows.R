#' Sums and normalisations
#'
#' These work on each row of an F32, F16 or BF16 tensor, apart from `ggml_sum()`, which adds up everything. A row lies
#' along `ne0`, so it is a column to R. The result has the type of `a`, but that of `ggml_mean()` is F32.
#'
#' | Function | For each row `x` |
#' |---|---|
#' | `ggml_sum_rows()` | `sum(x)` |
#' | `ggml_mean()` | `mean(x)` |
#' | `ggml_cumsum()` | `cumsum(x)` |
#' | `ggml_soft_max()` | `exp(x) / sum(exp(x))`, without overflow |
#' | `ggml_soft_max_ext()` | The same, of `x * scale + mask * slope` |
#' | `ggml_l2_norm()` | `x / max(sqrt(sum(x^2)), eps)` |
#' | `ggml_rms_norm()` | `x / sqrt(mean(x^2) + eps)` |
#' | `ggml_norm()` | The same, of `x - mean(x)` |
#'
#' `ggml_group_norm()` is `ggml_norm()` of whole groups of channels, which lie along `ne2`. Each group but the last has
#' `ceiling(ne2 / n_groups)` of them. `ggml_cross_entropy_loss()` is the mean over rows of `-sum(b * log(softmax(a)))`.
#' @inheritParams arithmetic
#' @param b Probabilities, in the shape of `a`.
#' @param mask `NULL`, or a tensor to add to the scores. It may have more rows than they do, and is tiled along the
#'   later axes.
#' @param scale A factor on the scores.
#' @param max_bias ALiBi's bias. Above 0, the mask is multiplied by a slope for each head. With `n` heads, where `n` is
#'   a power of two, head `h` from 1 has `2^(-max_bias * h / n)`. Further heads take the slopes half-way between those.
#' @param n_groups The number of groups.
#' @param eps A number that is not negative.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name rows
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(a, 1:6)
#' y <- ggml_mean(ctx, a)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
NULL

#' @rdname rows
#' @export
ggml_sum <- function(ctx, a) operator("SUM", ctx, a)

#' @rdname rows
#' @export
ggml_sum_rows <- function(ctx, a) operator("SUM_ROWS", ctx, a)

#' @rdname rows
#' @export
ggml_mean <- function(ctx, a) operator("MEAN", ctx, a)

#' @rdname rows
#' @export
ggml_soft_max <- function(ctx, a) ggml_soft_max_ext(ctx, a)

#' @rdname rows
#' @export
ggml_soft_max_inplace <- function(ctx, a) ggml_soft_max_ext_inplace(ctx, a)

#' @rdname rows
#' @export
ggml_norm <- function(ctx, a, eps = 1e-05) operator("NORM", ctx, a, eps)

#' @rdname rows
#' @export
ggml_norm_inplace <- function(ctx, a, eps = 1e-05) operator("NORM", ctx, a, eps, inplace = TRUE)

#' @rdname rows
#' @export
ggml_rms_norm <- function(ctx, a, eps = 1e-05) operator("RMS_NORM", ctx, a, eps)

#' @rdname rows
#' @export
ggml_rms_norm_inplace <- function(ctx, a, eps = 1e-05) operator("RMS_NORM", ctx, a, eps, inplace = TRUE)

#' @rdname rows
#' @export
ggml_cumsum <- function(ctx, a) operator("CUMSUM", ctx, a)

#' @rdname rows
#' @export
ggml_soft_max_ext <- function(ctx, a, mask = NULL, scale = 1, max_bias = 0) {
  operator("SOFT_MAX", ctx, a, mask, scale, max_bias)
}

#' @rdname rows
#' @export
ggml_soft_max_ext_inplace <- function(ctx, a, mask = NULL, scale = 1, max_bias = 0) {
  operator("SOFT_MAX", ctx, a, mask, scale, max_bias, inplace = TRUE)
}

#' @rdname rows
#' @export
ggml_l2_norm <- function(ctx, a, eps = 1e-05) operator("L2_NORM", ctx, a, eps)

#' @rdname rows
#' @export
ggml_l2_norm_inplace <- function(ctx, a, eps = 1e-05) operator("L2_NORM", ctx, a, eps, inplace = TRUE)

#' @rdname rows
#' @export
ggml_group_norm <- function(ctx, a, n_groups, eps = 1e-05) operator("GROUP_NORM", ctx, a, n_groups, eps)

#' @rdname rows
#' @export
ggml_group_norm_inplace <- function(ctx, a, n_groups, eps = 1e-05) {
  operator("GROUP_NORM", ctx, a, n_groups, eps, inplace = TRUE)
}

#' @rdname rows
#' @export
ggml_cross_entropy_loss <- function(ctx, a, b) operator("CROSS_ENTROPY_LOSS", ctx, a, b)
