#' Gated linear units
#'
#' An activation of one tensor, times another. The `_split` forms take both. The others take the two halves of each row
#' of `a`, and activate the first.
#'
#' | `op` | Activation |
#' |---|---|
#' | `GGML_GLU_OP_REGLU` | [ggml_relu()] |
#' | `GGML_GLU_OP_GEGLU`, `_GEGLU_ERF`, `_GEGLU_QUICK` | [ggml_gelu()] and its other forms |
#' | `GGML_GLU_OP_SWIGLU` | [ggml_silu()] |
#' | `GGML_GLU_OP_SWIGLU_OAI` | That of gpt-oss: the quick GELU of `pmin(a, 7)`, times `1 + pmax(pmin(b, 7), -7)` |
#'
#' `ggml_swiglu_clamp()` gives `silu(min(a, limit))` times `b` clamped to `limit` either way. Without `b`, it takes the
#' halves of each row.
#' @inheritParams arithmetic
#' @param b A tensor in the shape of `a`.
#' @param op One of the constants.
#' @param swapped Whether to activate the second half.
#' @param limit A number that is not negative.
#' @format Each constant is one integer.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name gates
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4, 2)
#' ggml_set_f32(a, -3:4)
#' y <- ggml_reglu(ctx, a)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
NULL

#' @rdname gates
#' @export
ggml_glu <- function(ctx, a, op, swapped = FALSE) operator("GLU", ctx, a, op, swapped)

#' @rdname gates
#' @export
ggml_glu_split <- function(ctx, a, b, op) operator("GLU_SPLIT", ctx, a, b, op)

#' @rdname gates
#' @export
ggml_reglu <- function(ctx, a) ggml_glu(ctx, a, GGML_GLU_OP_REGLU)

#' @rdname gates
#' @export
ggml_geglu <- function(ctx, a) ggml_glu(ctx, a, GGML_GLU_OP_GEGLU)

#' @rdname gates
#' @export
ggml_geglu_quick <- function(ctx, a) ggml_glu(ctx, a, GGML_GLU_OP_GEGLU_QUICK)

#' @rdname gates
#' @export
ggml_swiglu <- function(ctx, a) ggml_glu(ctx, a, GGML_GLU_OP_SWIGLU)

#' @rdname gates
#' @export
ggml_reglu_split <- function(ctx, a, b) ggml_glu_split(ctx, a, b, GGML_GLU_OP_REGLU)

#' @rdname gates
#' @export
ggml_geglu_split <- function(ctx, a, b) ggml_glu_split(ctx, a, b, GGML_GLU_OP_GEGLU)

#' @rdname gates
#' @export
ggml_swiglu_split <- function(ctx, a, b) ggml_glu_split(ctx, a, b, GGML_GLU_OP_SWIGLU)

#' @rdname gates
#' @export
GGML_GLU_OP_REGLU <- 0L

#' @rdname gates
#' @export
GGML_GLU_OP_GEGLU <- 1L

#' @rdname gates
#' @export
GGML_GLU_OP_SWIGLU <- 2L

#' @rdname gates
#' @export
GGML_GLU_OP_SWIGLU_OAI <- 3L

#' @rdname gates
#' @export
GGML_GLU_OP_GEGLU_ERF <- 4L

#' @rdname gates
#' @export
GGML_GLU_OP_GEGLU_QUICK <- 5L

#' @rdname gates
#' @export
ggml_swiglu_clamp <- function(ctx, a, b = NULL, limit) operator("SWIGLU_CLAMP", ctx, a, b, limit)
