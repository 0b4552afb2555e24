#' Element types
#'
#' Codes for the types of tensors. F32, F16 and BF16 are floating-point types of about 7, 3 and 2 decimal digits, and
#' I32 is R's integer. F16 overflows above 65504, while BF16 has the range of F32.
#' @param type A type code.
#' @format Each constant is one integer, which is ggml's code for the type.
#' @returns `ggml_type_name()` returns a string, and `ggml_type_size()` the bytes of one element.
#' @name types
#' @examples
#' ggml_type_name(GGML_TYPE_BF16)
#' ggml_type_size(GGML_TYPE_BF16)
NULL

#' @rdname types
#' @export
GGML_TYPE_F32 <- 0L

#' @rdname types
#' @export
GGML_TYPE_F16 <- 1L

#' @rdname types
#' @export
GGML_TYPE_BF16 <- 30L

#' @rdname types
#' @export
GGML_TYPE_I32 <- 26L

#' @rdname types
#' @export
ggml_type_name <- function(type) checked(rs_type_name(type))

#' @rdname types
#' @export
ggml_type_size <- function(type) checked(rs_type_size(type))
