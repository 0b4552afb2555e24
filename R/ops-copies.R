#' Copy, join and gather
#'
#' These move the elements of tensors of any type.
#'
#' * `ggml_cont()` and `ggml_dup()` make a contiguous copy of `a`.
#' * `ggml_cpy()` writes the elements of `a`, in order, over as many in `b`, converting them to its type. The result is
#'   a view of `b`.
#' * `ggml_repeat()` tiles `a` to the shape of `b`, whose values are not used.
#' * `ggml_concat()` joins two tensors of one type, whose other extents are equal.
#' * `ggml_cast()` makes a contiguous copy in another type. Integers are truncated and saturate, and NaN becomes 0.
#'   Quantised types saturate too, and a block with NaN becomes NaN, but infinite in MXFP4. NVFP4 stores NaN as 0.
#' * `ggml_get_rows()` takes the rows of `a` that `b` numbers, from 0. Each further axis of `b` goes with the next batch
#'   axis of `a`. Floating-point and quantised rows come out as F32.
#' * `ggml_set_rows()` writes each row of `b` over the row of `a` that `c` numbers, in order. The result is a view of
#'   `a`.
#'
#' Indices are I32 or I64. One that is out of range is an error when the graph is computed.
#'
#' `ggml_cast_numeric()` is `ggml_cast()`.
#' @inheritParams arithmetic
#' @param a,b,c Tensors.
#' @param type A [type code][types].
#' @param dim The axis to join along, from 0 to 4.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name copies
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(a, 1:6)
#' y <- ggml_concat(ctx, a, ggml_get_rows(ctx, a, ggml_new_i32(ctx, 0)), dim = 1)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' matrix(ggml_get_f32(y), 3)
NULL

#' @rdname copies
#' @export
ggml_cont <- function(ctx, a) operator("CONT", ctx, a)

#' @rdname copies
#' @export
ggml_dup <- function(ctx, a) operator("DUP", ctx, a)

#' @rdname copies
#' @export
ggml_dup_inplace <- function(ctx, a) operator("DUP", ctx, a, inplace = TRUE)

#' @rdname copies
#' @export
ggml_cpy <- function(ctx, a, b) operator("CPY", ctx, a, b)

#' @rdname copies
#' @export
ggml_repeat <- function(ctx, a, b) operator("REPEAT", ctx, a, b)

#' @rdname copies
#' @export
ggml_concat <- function(ctx, a, b, dim = 0) operator("CONCAT", ctx, a, b, dim)

#' @rdname copies
#' @export
ggml_get_rows <- function(ctx, a, b) operator("GET_ROWS", ctx, a, b)

#' @rdname copies
#' @export
ggml_cast <- function(ctx, a, type) operator("CAST", ctx, a, type)

#' @rdname copies
#' @export
ggml_set_rows <- function(ctx, a, b, c) operator("SET_ROWS", ctx, a, b, c)

#' @rdname copies
#' @export
ggml_cast_numeric <- function(ctx, a, type) ggml_cast(ctx, a, type)
