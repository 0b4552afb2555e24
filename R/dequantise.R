#' Dequantise bytes
#'
#' The numbers that blocks of a quantised [type][types] stand for, exactly as ggml reads them.
#' @param raw_data A raw vector of blocks, such as [quantize_q4_0()] returns. Any surplus is ignored.
#' @param n_elements The number of values, over all rows: a multiple of the type's [ggml_blck_size()].
#' @returns A double vector.
#' @name dequantise
#' @examples
#' bytes <- quantize_q4_0(1:32, 1, 32)
#' dequantize_row_q4_0(bytes, 32)
NULL

dequantise <- function(type, raw_data, n_elements) checked(rs_dequantise(type, raw_data, n_elements))

# The K types have a capital in ggml's names.
# nolint start: object_name_linter.

#' @rdname dequantise
#' @export
dequantize_row_iq1_m <- function(raw_data, n_elements) dequantise(GGML_TYPE_IQ1_M, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_iq1_s <- function(raw_data, n_elements) dequantise(GGML_TYPE_IQ1_S, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_iq2_s <- function(raw_data, n_elements) dequantise(GGML_TYPE_IQ2_S, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_iq2_xs <- function(raw_data, n_elements) dequantise(GGML_TYPE_IQ2_XS, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_iq2_xxs <- function(raw_data, n_elements) dequantise(GGML_TYPE_IQ2_XXS, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_iq3_s <- function(raw_data, n_elements) dequantise(GGML_TYPE_IQ3_S, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_iq3_xxs <- function(raw_data, n_elements) dequantise(GGML_TYPE_IQ3_XXS, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_iq4_nl <- function(raw_data, n_elements) dequantise(GGML_TYPE_IQ4_NL, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_iq4_xs <- function(raw_data, n_elements) dequantise(GGML_TYPE_IQ4_XS, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_mxfp4 <- function(raw_data, n_elements) dequantise(GGML_TYPE_MXFP4, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_nvfp4 <- function(raw_data, n_elements) dequantise(GGML_TYPE_NVFP4, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q1_0 <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q1_0, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q2_0 <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q2_0, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q2_K <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q2_K, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q3_K <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q3_K, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q4_0 <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q4_0, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q4_1 <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q4_1, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q4_K <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q4_K, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q5_0 <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q5_0, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q5_1 <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q5_1, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q5_K <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q5_K, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q6_K <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q6_K, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q8_0 <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q8_0, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_q8_K <- function(raw_data, n_elements) dequantise(GGML_TYPE_Q8_K, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_tq1_0 <- function(raw_data, n_elements) dequantise(GGML_TYPE_TQ1_0, raw_data, n_elements)

#' @rdname dequantise
#' @export
dequantize_row_tq2_0 <- function(raw_data, n_elements) dequantise(GGML_TYPE_TQ2_0, raw_data, n_elements)
# nolint end
