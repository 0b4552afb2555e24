#' Matrix products
#'
#' `ggml_mul_mat()` is `crossprod(a, b)`: it takes the dot product of each row of `a` with each row of `b`, where a row
#' lies along `ne0`. The operands may be F32, F16, BF16 or [quantised][types]. Sums and the result are F32.
#' Two F64 operands of `ggml_mul_mat()` or `ggml_out_prod()` give F64.
#'
#' The third to fifth axes are batches. Where `a` has fewer than `b`, each serves a run of neighbouring batches of `b`.
#'
#' `ggml_out_prod()` is `tcrossprod(a, b)`, with the same batches.
#'
#' `ggml_mul_mat_id()` is for mixtures of experts. For each token and slot, it multiplies that row of `b` by the matrix
#' that `ids` names. The index -1 gives zeros, and another that is out of range is an error when the graph is computed.
#'
#' Two F32 operands are not rounded. Beside an F16 or BF16 operand, a GPU may round an F32 one to that type. F16 has
#' three decimal digits, and overflows above 65504. Beside a quantised operand, the other may be rounded to F16, or to
#' within 1/254 of the largest of each 32 values, and an infinity may give NaN. `ggml_mul_mat_set_prec(tensor, "f32")`
#' forbids all that. `"f16"` also lets a GPU round two F32 operands to F16, which is several times faster.
#'
#' `ggml_out_prod_rowsum()` takes two matrices. After their outer product, it has the sum of the rows of `a`.
#' @inheritParams arithmetic
#' @param a,b Tensors that match along the axis that is summed. From the third on, each extent of `a` must divide that
#'   of `b`. For `ggml_mul_mat_id()`, `b` has the axes input, slot (or 1 for all) and token.
#' @param as The experts' matrices, with the axes input, output and expert.
#' @param ids Indices of experts, from 0, with the axes slot and token.
#' @param tensor The result of `ggml_mul_mat()` or `ggml_out_prod()`.
#' @param prec `"f32"` or `"f16"`.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#'   `ggml_mul_mat_set_prec()` returns its `tensor`.
#' @name products
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_set_f32(a, 1:6)
#' y <- ggml_mul_mat(ctx, a, a)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' matrix(ggml_get_f32(y), 2)
#' crossprod(matrix(1:6, 3))
NULL

#' @rdname products
#' @export
ggml_mul_mat <- function(ctx, a, b) operator("MUL_MAT", ctx, a, b)

#' @rdname products
#' @export
ggml_out_prod <- function(ctx, a, b) operator("OUT_PROD", ctx, a, b)

#' @rdname products
#' @export
ggml_mul_mat_id <- function(ctx, as, b, ids) operator("MUL_MAT_ID", ctx, as, b, ids)

#' @rdname products
#' @export
ggml_mul_mat_set_prec <- function(tensor, prec) {
  checked(rs_set_precision(tensor, as_choice(prec, "prec", c("f32", "f16"))))
}

#' @rdname products
#' @export
ggml_out_prod_rowsum <- function(ctx, a, b) operator("OUT_PROD_ROWSUM", ctx, a, b)
