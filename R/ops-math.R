#' Mathematical functions
#'
#' Element-wise functions of an F32, F16 or BF16 tensor. The result has the type and shape of `a`. The `_inplace` forms
#' write over `a`, each time that the graph is computed.
#'
#' `ggml_sqr()` squares, and `ggml_sgn()` gives the sign. `ggml_step()` is 1 above zero and 0 elsewhere. Unlike
#' [round()], `ggml_round()` takes halves away from zero. `ggml_expm1()` and `ggml_trunc()` are as in base R.
#'
#' `ggml_round_even()` takes halves to the even neighbour.
#' @inheritParams arithmetic
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name math
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(a, 1:6)
#' y <- ggml_log(ctx, a)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
NULL

#' @rdname math
#' @export
ggml_abs <- function(ctx, a) operator("ABS", ctx, a)

#' @rdname math
#' @export
ggml_abs_inplace <- function(ctx, a) operator("ABS", ctx, a, inplace = TRUE)

#' @rdname math
#' @export
ggml_sgn <- function(ctx, a) operator("SGN", ctx, a)

#' @rdname math
#' @export
ggml_neg <- function(ctx, a) operator("NEG", ctx, a)

#' @rdname math
#' @export
ggml_neg_inplace <- function(ctx, a) operator("NEG", ctx, a, inplace = TRUE)

#' @rdname math
#' @export
ggml_step <- function(ctx, a) operator("STEP", ctx, a)

#' @rdname math
#' @export
ggml_sqr <- function(ctx, a) operator("SQR", ctx, a)

#' @rdname math
#' @export
ggml_sqr_inplace <- function(ctx, a) operator("SQR", ctx, a, inplace = TRUE)

#' @rdname math
#' @export
ggml_sqrt <- function(ctx, a) operator("SQRT", ctx, a)

#' @rdname math
#' @export
ggml_sqrt_inplace <- function(ctx, a) operator("SQRT", ctx, a, inplace = TRUE)

#' @rdname math
#' @export
ggml_exp <- function(ctx, a) operator("EXP", ctx, a)

#' @rdname math
#' @export
ggml_exp_inplace <- function(ctx, a) operator("EXP", ctx, a, inplace = TRUE)

#' @rdname math
#' @export
ggml_log <- function(ctx, a) operator("LOG", ctx, a)

#' @rdname math
#' @export
ggml_log_inplace <- function(ctx, a) operator("LOG", ctx, a, inplace = TRUE)

#' @rdname math
#' @export
ggml_sin <- function(ctx, a) operator("SIN", ctx, a)

#' @rdname math
#' @export
ggml_cos <- function(ctx, a) operator("COS", ctx, a)

#' @rdname math
#' @export
ggml_floor <- function(ctx, a) operator("FLOOR", ctx, a)

#' @rdname math
#' @export
ggml_floor_inplace <- function(ctx, a) operator("FLOOR", ctx, a, inplace = TRUE)

#' @rdname math
#' @export
ggml_ceil <- function(ctx, a) operator("CEIL", ctx, a)

#' @rdname math
#' @export
ggml_ceil_inplace <- function(ctx, a) operator("CEIL", ctx, a, inplace = TRUE)

#' @rdname math
#' @export
ggml_round <- function(ctx, a) operator("ROUND", ctx, a)

#' @rdname math
#' @export
ggml_round_inplace <- function(ctx, a) operator("ROUND", ctx, a, inplace = TRUE)

#' @rdname math
#' @export
ggml_expm1 <- function(ctx, a) operator("EXPM1", ctx, a)

#' @rdname math
#' @export
ggml_trunc <- function(ctx, a) operator("TRUNC", ctx, a)

#' @rdname math
#' @export
ggml_round_even <- function(ctx, a) operator("ROUND_EVEN", ctx, a)
