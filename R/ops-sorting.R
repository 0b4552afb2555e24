#' Sort and compare
#'
#' These give positions within each row of a floating-point or I32 tensor, as I32, counted from 0.
#'
#' * `ggml_argsort()` is `order(x) - 1`: ties keep their order, and NaN comes last either way.
#' * `ggml_top_k()` gives the first `k` positions of the descending order.
#' * `ggml_argmax()` gives the last position of the largest value, passing over NaN. Its result has no axis for the row.
#'
#' `ggml_count_equal()` counts the places where two I32 tensors are equal, as one I64.
#' @inheritParams arithmetic
#' @param b A tensor in the shape of `a`.
#' @param order One of the constants. Any other number but 0 is descending.
#' @param k How many positions to give.
#' @format Each constant is one integer.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name sorting
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(a, c(5, 9, 7, 3, 2, 1))
#' y <- ggml_top_k(ctx, a, 2)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
NULL

#' @rdname sorting
#' @export
ggml_argsort <- function(ctx, a, order = GGML_SORT_ORDER_ASC) operator("ARGSORT", ctx, a, order)

#' @rdname sorting
#' @export
ggml_top_k <- function(ctx, a, k) operator("TOP_K", ctx, a, k)

#' @rdname sorting
#' @export
ggml_argmax <- function(ctx, a) operator("ARGMAX", ctx, a)

#' @rdname sorting
#' @export
ggml_count_equal <- function(ctx, a, b) operator("COUNT_EQUAL", ctx, a, b)

#' @rdname sorting
#' @export
GGML_SORT_ORDER_ASC <- 0L

#' @rdname sorting
#' @export
GGML_SORT_ORDER_DESC <- 1L
