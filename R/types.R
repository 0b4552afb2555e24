#' Element types
#'
#' Codes for the types of tensors. Arithmetic takes F32, F16 and BF16, which have about 7, 3 and 2 decimal digits. F16
#' overflows above 65504, while BF16 has the range of F32. I32 is R's integer, and serves for indices. F64 can be moved,
#' [cast][ggml_cast()], sorted and multiplied by F64, and [arrays][ggml_array] do all their arithmetic in it. I8, I16
#' and I64 can be stored anywhere, and moved or cast on the CPU.
#'
#' The other types are quantised: a block of elements shares its scale, so a tensor's first extent is a multiple of
#' `ggml_blck_size()`. Such tensors can be operands of products, tables of [ggml_get_rows()] and [ggml_set_rows()], and
#' the keys and values of attention. They can be viewed, copied, joined and cast. Numbers that are written to one are
#' quantised, and must be finite and within the type's range.
#' @param type A type code.
#' @param ftype ggml's code for the main type of a model file.
#' @format Each constant is one integer, which is ggml's code for the type.
#' @returns `ggml_type_name()` returns a string. `ggml_blck_size()` returns the elements of a block, `ggml_type_size()`
#'   its bytes, and `ggml_type_sizef()` the bytes for each element. `ggml_ftype_to_ggml_type()` returns a type code.
#' @name types
#' @examples
#' ggml_type_name(GGML_TYPE_BF16)
#' ggml_type_sizef(GGML_TYPE_Q4_K)
NULL

#' @rdname types
#' @export
ggml_type_name <- function(type) checked(rs_type_property(type, "name"))

#' @rdname types
#' @export
ggml_type_size <- function(type) checked(rs_type_property(type, "block_bytes"))

#' @rdname types
#' @export
ggml_blck_size <- function(type) checked(rs_type_property(type, "block_len"))

#' @rdname types
#' @export
ggml_type_sizef <- function(type) ggml_type_size(type) / ggml_blck_size(type)

#' @rdname types
#' @export
ggml_is_quantized <- function(type) ggml_blck_size(type) > 1

#' @rdname types
#' @export
ggml_ftype_to_ggml_type <- function(ftype) {
  types <- c(0:3, NA, NA, NA, 8L, 6:7, 10:14, 16:23, 29:30, 39:41)
  type <- types[as_whole(ftype, "ftype", 0, length(types) - 1) + 1]
  if (is.na(type)) must_be("ftype", "the code of a file that has one main type", ftype) else type
}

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
GGML_TYPE_F64 <- 28L

#' @rdname types
#' @export
GGML_TYPE_I8 <- 24L

#' @rdname types
#' @export
GGML_TYPE_I16 <- 25L

#' @rdname types
#' @export
GGML_TYPE_I32 <- 26L

#' @rdname types
#' @export
GGML_TYPE_I64 <- 27L

#' @rdname types
#' @export
GGML_TYPE_Q4_0 <- 2L

#' @rdname types
#' @export
GGML_TYPE_Q4_1 <- 3L

#' @rdname types
#' @export
GGML_TYPE_Q5_0 <- 6L

#' @rdname types
#' @export
GGML_TYPE_Q5_1 <- 7L

#' @rdname types
#' @export
GGML_TYPE_Q8_0 <- 8L

#' @rdname types
#' @export
GGML_TYPE_Q8_1 <- 9L

#' @rdname types
#' @export
GGML_TYPE_Q2_K <- 10L

#' @rdname types
#' @export
GGML_TYPE_Q3_K <- 11L

#' @rdname types
#' @export
GGML_TYPE_Q4_K <- 12L

#' @rdname types
#' @export
GGML_TYPE_Q5_K <- 13L

#' @rdname types
#' @export
GGML_TYPE_Q6_K <- 14L

#' @rdname types
#' @export
GGML_TYPE_Q8_K <- 15L

#' @rdname types
#' @export
GGML_TYPE_IQ2_XXS <- 16L

#' @rdname types
#' @export
GGML_TYPE_IQ2_XS <- 17L

#' @rdname types
#' @export
GGML_TYPE_IQ3_XXS <- 18L

#' @rdname types
#' @export
GGML_TYPE_IQ1_S <- 19L

#' @rdname types
#' @export
GGML_TYPE_IQ4_NL <- 20L

#' @rdname types
#' @export
GGML_TYPE_IQ3_S <- 21L

#' @rdname types
#' @export
GGML_TYPE_IQ2_S <- 22L

#' @rdname types
#' @export
GGML_TYPE_IQ4_XS <- 23L

#' @rdname types
#' @export
GGML_TYPE_IQ1_M <- 29L

#' @rdname types
#' @export
GGML_TYPE_TQ1_0 <- 34L

#' @rdname types
#' @export
GGML_TYPE_TQ2_0 <- 35L

#' @rdname types
#' @export
GGML_TYPE_MXFP4 <- 39L

#' @rdname types
#' @export
GGML_TYPE_NVFP4 <- 40L

#' @rdname types
#' @export
GGML_TYPE_Q1_0 <- 41L

#' @rdname types
#' @export
GGML_TYPE_Q2_0 <- 42L
