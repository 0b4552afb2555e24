#' Pad, shift and overwrite parts
#'
#' These give a new tensor of the type of `a`.
#'
#' * `ggml_pad()` adds zeros at the end of each axis. `ggml_pad_reflect_1d()` mirrors each row about its ends.
#' * `ggml_roll()` moves elements up each axis, and those that pass the end come back at the start.
#' * `ggml_set()` writes `b` over a view of a contiguous copy of `a`, and `ggml_acc()` adds it.
#' * `ggml_win_part()` cuts `ne1` and `ne2` into squares of side `w`, padded with zeros, and lists them along `ne3`.
#'   `ggml_win_unpart()` undoes that.
#'
#' `ggml_pad_ext()` adds zeros at both ends. `ggml_scatter_elements()` gives a copy of `data`, in which each of the
#' `updates` goes to its own position, except along `axis`, where it goes to the one that its index names.
#' @inheritParams arithmetic
#' @param b A tensor in the shape of the view.
#' @param p0,p1,p2,p3 How many elements to add to each axis. For `ggml_pad_reflect_1d()`, before and after each row.
#' @param shift0,shift1,shift2,shift3 How far to move along each axis.
#' @param nb1,nb2,nb3,offset The view's strides and start, in bytes.
#' @param w The side of a window.
#' @param w0,h0 The extents before the cut.
#' @param lp,rp How many zeros go before and after each of four axes.
#' @param data,updates Tensors of floats.
#' @param indices An I32 tensor in the shape of `updates`. A negative index counts from the end.
#' @param reduction 0 to replace elements, where the last update stays, or 1 to add to them.
#' @param axis An axis, from 0.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name regions
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(a, 1:6)
#' y <- ggml_roll(ctx, ggml_pad(ctx, a, 2), 1)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
NULL

#' @rdname regions
#' @export
ggml_pad <- function(ctx, a, p0 = 0L, p1 = 0L, p2 = 0L, p3 = 0L) operator("PAD", ctx, a, p0, p1, p2, p3)

#' @rdname regions
#' @export
ggml_pad_reflect_1d <- function(ctx, a, p0, p1) operator("PAD_REFLECT", ctx, a, p0, p1)

#' @rdname regions
#' @export
ggml_roll <- function(ctx, a, shift0 = 0L, shift1 = 0L, shift2 = 0L, shift3 = 0L) {
  operator("ROLL", ctx, a, shift0, shift1, shift2, shift3)
}

#' @rdname regions
#' @export
ggml_set <- function(ctx, a, b, nb1, nb2, nb3, offset) operator("SET", ctx, axes = 4, a, b, nb1, nb2, nb3, offset)

#' @rdname regions
#' @export
ggml_set_1d <- function(ctx, a, b, offset) operator("SET", ctx, axes = 1, a, b, offset)

#' @rdname regions
#' @export
ggml_set_2d <- function(ctx, a, b, nb1, offset) operator("SET", ctx, axes = 2, a, b, nb1, offset)

#' @rdname regions
#' @export
ggml_acc <- function(ctx, a, b, nb1, nb2, nb3, offset) operator("ACC", ctx, axes = 4, a, b, nb1, nb2, nb3, offset)

#' @rdname regions
#' @export
ggml_win_part <- function(ctx, a, w) operator("WIN_PART", ctx, a, w)

#' @rdname regions
#' @export
ggml_win_unpart <- function(ctx, a, w0, h0, w) operator("WIN_UNPART", ctx, a, w0, h0, w)

#' @rdname regions
#' @export
ggml_pad_ext <- function(ctx, a, lp = c(0L, 0L, 0L, 0L), rp = c(0L, 0L, 0L, 0L)) operator("PAD_EXT", ctx, a, lp, rp)

#' @rdname regions
#' @export
ggml_scatter_elements <- function(ctx, data, updates, indices, reduction = 0L, axis = 0L) {
  operator("SCATTER_ELEMENTS", ctx, data, updates, indices, reduction, axis)
}

#' Diagonals and triangles
#'
#' A row lies along `ne0`, so it is a column to R, and ggml's upper triangle is R's lower one.
#'
#' * `ggml_diag()` turns each matrix of one row into the square that has it on the diagonal.
#' * `ggml_diag_mask_inf()` is the causal mask: in row `i`, counted from 0, it puts `-Inf` after position `n_past + i`.
#'   `ggml_diag_mask_zero()` puts 0.
#' * `ggml_tri()` keeps one triangle, and puts 0 elsewhere.
#' @inheritParams arithmetic
#' @param n_past A count.
#' @param type One of the constants. Those with `_DIAG` keep the diagonal too.
#' @format Each constant is one integer.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name triangles
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 3)
#' ggml_set_f32(a, 1:9)
#' y <- ggml_diag_mask_inf(ctx, a, 0)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
NULL

#' @rdname triangles
#' @export
ggml_diag <- function(ctx, a) operator("DIAG", ctx, a)

#' @rdname triangles
#' @export
ggml_diag_mask_inf <- function(ctx, a, n_past) operator("DIAG_MASK_INF", ctx, a, n_past)

#' @rdname triangles
#' @export
ggml_diag_mask_inf_inplace <- function(ctx, a, n_past) operator("DIAG_MASK_INF", ctx, a, n_past, inplace = TRUE)

#' @rdname triangles
#' @export
ggml_diag_mask_zero <- function(ctx, a, n_past) operator("DIAG_MASK_ZERO", ctx, a, n_past)

#' @rdname triangles
#' @export
ggml_tri <- function(ctx, a, type) operator("TRI", ctx, a, type)

#' @rdname triangles
#' @export
GGML_TRI_TYPE_UPPER_DIAG <- 0L

#' @rdname triangles
#' @export
GGML_TRI_TYPE_UPPER <- 1L

#' @rdname triangles
#' @export
GGML_TRI_TYPE_LOWER_DIAG <- 2L

#' @rdname triangles
#' @export
GGML_TRI_TYPE_LOWER <- 3L
