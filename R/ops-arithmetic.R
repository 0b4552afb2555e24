#' Arithmetic
#'
#' Element-wise arithmetic on F32, F16 and BF16 tensors, which may be mixed. The result has the type and shape of `a`,
#' and `b` is repeated to fill that shape. The `_inplace` forms write over `a`, each time that the graph is computed.
#'
#' `ggml_add1()` takes a `b` of one element. `ggml_fill()` gives `c` everywhere, and leaves `a` alone.
#'
#' `ggml_scale_bias()` gives `s * a + b`, where `b` is a number too.
#' @param c A number.
#' @param ctx A [context][contexts].
#' @param a A tensor.
#' @param b A tensor, each of whose extents divides that of `a`.
#' @param s A number to multiply by.
#' @param min_val,max_val The bounds of the result.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name arithmetic
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(a, 1:6)
#' b <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
#' ggml_set_f32(b, c(10, 20, 30))
#' y <- ggml_scale(ctx, ggml_add(ctx, a, b), 0.5)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' matrix(ggml_get_f32(y), 3)
NULL

#' @rdname arithmetic
#' @export
ggml_add <- function(ctx, a, b) operator("ADD", ctx, a, b)

#' @rdname arithmetic
#' @export
ggml_add_inplace <- function(ctx, a, b) operator("ADD", ctx, a, b, inplace = TRUE)

#' @rdname arithmetic
#' @export
ggml_sub <- function(ctx, a, b) operator("SUB", ctx, a, b)

#' @rdname arithmetic
#' @export
ggml_sub_inplace <- function(ctx, a, b) operator("SUB", ctx, a, b, inplace = TRUE)

#' @rdname arithmetic
#' @export
ggml_mul <- function(ctx, a, b) operator("MUL", ctx, a, b)

#' @rdname arithmetic
#' @export
ggml_mul_inplace <- function(ctx, a, b) operator("MUL", ctx, a, b, inplace = TRUE)

#' @rdname arithmetic
#' @export
ggml_div <- function(ctx, a, b) operator("DIV", ctx, a, b)

#' @rdname arithmetic
#' @export
ggml_div_inplace <- function(ctx, a, b) operator("DIV", ctx, a, b, inplace = TRUE)

#' @rdname arithmetic
#' @export
ggml_scale <- function(ctx, a, s) operator("SCALE", ctx, a, s)

#' @rdname arithmetic
#' @export
ggml_scale_inplace <- function(ctx, a, s) operator("SCALE", ctx, a, s, inplace = TRUE)

#' @rdname arithmetic
#' @export
ggml_clamp <- function(ctx, a, min_val, max_val) operator("CLAMP", ctx, a, min_val, max_val)

#' @rdname arithmetic
#' @export
ggml_add1 <- function(ctx, a, b) operator("ADD1", ctx, a, b)

#' @rdname arithmetic
#' @export
ggml_fill <- function(ctx, a, c) operator("FILL", ctx, a, c)

#' @rdname arithmetic
#' @export
ggml_scale_bias <- function(ctx, a, s, b) operator("SCALE_BIAS", ctx, a, s, b)

#' @rdname arithmetic
#' @export
ggml_clamp_inplace <- function(ctx, a, min_val, max_val) operator("CLAMP", ctx, a, min_val, max_val, inplace = TRUE)
