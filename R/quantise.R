#' Quantise numbers
#'
#' Round numbers to the blocks of a quantised [type][types], whose bytes are as in ggml and in GGUF files. The work is
#' shared among [ggml_get_n_threads()] threads, and the result does not depend on their number.
#'
#' The encoders seek the least sum of squared errors, weighted by `imatrix` if there is one. Without it, Q4_0, Q4_1,
#' Q5_0, Q5_1, Q8_0 and Q8_1 use the plain rounding that defines them, and give the same bytes as ggml. The other types
#' give different bytes, which ggml reads all the same.
#'
#' `quantize_row_*_ref()` and `ggml_quantize_chunk()` are `quantize_*()` without weights.
#' @param src_data,src Numbers, row after row, so a row here is a column of an R matrix. Any surplus is ignored. A
#'   quantised type cannot hold `NA`, `NaN` or an infinity, and a value beyond its range saturates.
#' @param n_rows,nrows The number of rows.
#' @param n_per_row,n_elements The values of a row: a multiple of the type's [ggml_blck_size()].
#' @param imatrix `NULL`, or a double for each value of a row, which is the weight of its squared error. It is usually
#'   the mean square of the activation that the value is multiplied by.
#' @param type The code of a quantised type, F32, F16 or BF16.
#' @returns A raw vector, with the blocks of one row after another.
#' @seealso [dequantise] for the way back, and [quantised-types].
#' @name quantise
#' @examples
#' x <- rnorm(512)
#' bytes <- quantize_q4_K(x, 2, 256)
#' 8 * length(bytes) / length(x)
#' sd(dequantize_row_q4_K(bytes, 512) - x)
#'
#' # Favour the first value of each row.
#' bytes <- quantize_q4_K(x, 2, 256, imatrix = c(1000, rep(1, 255)))
#' (dequantize_row_q4_K(bytes, 512) - x)[c(1, 257)]
NULL

quantise_rows <- function(type, src_data, n_rows, n_per_row, imatrix) {
  checked(rs_quantise(type, src_data, n_rows, n_per_row, imatrix, list("src_data", "n_rows", "n_per_row")))
}

quantise_row <- function(type, src_data, n_elements) {
  checked(rs_quantise(type, src_data, 1, n_elements, NULL, list("src_data", "", "n_elements")))
}

#' @rdname quantise
#' @export
ggml_quantize_chunk <- function(type, src, nrows, n_per_row) {
  checked(rs_quantise(type, src, nrows, n_per_row, NULL, list("src", "nrows", "n_per_row")))
}

# The K types have a capital in ggml's names.
# nolint start: object_name_linter.

#' @rdname quantise
#' @export
quantize_iq1_m <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_IQ1_M, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_iq1_s <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_IQ1_S, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_iq2_s <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_IQ2_S, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_iq2_xs <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_IQ2_XS, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_iq2_xxs <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_IQ2_XXS, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_iq3_s <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_IQ3_S, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_iq3_xxs <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_IQ3_XXS, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_iq4_nl <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_IQ4_NL, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_iq4_xs <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_IQ4_XS, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_mxfp4 <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_MXFP4, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_nvfp4 <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_NVFP4, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q1_0 <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q1_0, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q2_0 <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q2_0, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q2_K <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q2_K, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q3_K <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q3_K, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q4_0 <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q4_0, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q4_1 <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q4_1, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q4_K <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q4_K, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q5_0 <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q5_0, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q5_1 <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q5_1, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q5_K <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q5_K, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q6_K <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q6_K, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_q8_0 <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_Q8_0, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_tq1_0 <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_TQ1_0, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_tq2_0 <- function(src_data, n_rows, n_per_row, imatrix = NULL) {
  quantise_rows(GGML_TYPE_TQ2_0, src_data, n_rows, n_per_row, imatrix)
}

#' @rdname quantise
#' @export
quantize_row_iq2_s_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_IQ2_S, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_iq3_s_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_IQ3_S, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_iq3_xxs_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_IQ3_XXS, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_iq4_nl_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_IQ4_NL, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_iq4_xs_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_IQ4_XS, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_mxfp4_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_MXFP4, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_nvfp4_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_NVFP4, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q1_0_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q1_0, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q2_0_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q2_0, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q2_K_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q2_K, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q3_K_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q3_K, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q4_0_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q4_0, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q4_1_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q4_1, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q4_K_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q4_K, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q5_0_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q5_0, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q5_1_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q5_1, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q5_K_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q5_K, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q6_K_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q6_K, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q8_0_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q8_0, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q8_1_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q8_1, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_q8_K_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_Q8_K, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_tq1_0_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_TQ1_0, src_data, n_elements)

#' @rdname quantise
#' @export
quantize_row_tq2_0_ref <- function(src_data, n_elements) quantise_row(GGML_TYPE_TQ2_0, src_data, n_elements)
# nolint end
