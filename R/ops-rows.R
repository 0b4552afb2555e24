#' Sums and normalisations
#'
#' These work on each row of an F32, F16 or BF16 tensor, apart from `ggml_sum()`, which adds up everything. A row lies
#' along `ne0`, so it is a column to R. The result has the type of `a`, but that of `ggml_mean()` is F32.
#'
#' | Function | For each row `x` |
#' |---|---|
#' | `ggml_sum_rows()` | `sum(x)` |
#' | `ggml_mean()` | `mean(x)` |
#' | `ggml_soft_max()` | `exp(x) / sum(exp(x))`, without overflow |
#' | `ggml_rms_norm()` | `x / sqrt(mean(x^2) + eps)` |
#' | `ggml_norm()` | The same, of `x - mean(x)` |
#' @inheritParams arithmetic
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
ggml_soft_max <- function(ctx, a) operator("SOFT_MAX", ctx, a)

#' @rdname rows
#' @export
ggml_soft_max_inplace <- function(ctx, a) operator("SOFT_MAX", ctx, a, inplace = TRUE)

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
