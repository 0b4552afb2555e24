#' Facts and tables of quantised types
#'
#' `ggml_quantize_requires_imatrix()` is `TRUE` for IQ2_XXS, IQ2_XS and IQ1_S, which ggml refuses to make without an
#' importance matrix. Here they then get equal weights, but a model needs real ones to stand so few bits.
#'
#' The encoders build their tables as they need them, and keep under 2 MB of them. So the functions that set tables up
#' and free them only check their argument.
#' @param type A [type code][types]. For `iq2xs_*()`, that of an IQ1 or IQ2 type.
#' @param grid_size 256 for IQ3_XXS, or 512 for IQ3_S.
#' @returns `ggml_quant_block_info()` returns a list of `type_name`, `type_size` (the bytes of a block), `block_size`
#'   (its values) and `is_quantized`. The functions for tables return `NULL`, invisibly.
#' @name quantised-types
#' @examples
#' str(ggml_quant_block_info(GGML_TYPE_Q4_K))
#' ggml_quantize_requires_imatrix(GGML_TYPE_IQ2_XS)
NULL

#' @rdname quantised-types
#' @export
ggml_quant_block_info <- function(type) {
  list(
    type_name = ggml_type_name(type), type_size = as.integer(ggml_type_size(type)),
    block_size = as.integer(ggml_blck_size(type)), is_quantized = ggml_is_quantized(type)
  )
}

#' @rdname quantised-types
#' @export
ggml_quantize_requires_imatrix <- function(type) ggml_type_name(type) %in% c("iq2_xxs", "iq2_xs", "iq1_s")

#' @rdname quantised-types
#' @export
ggml_quantize_init <- function(type) {
  ggml_type_name(type)
  invisible()
}

#' @rdname quantised-types
#' @export
ggml_quantize_free <- function() invisible()

#' @rdname quantised-types
#' @export
iq2xs_init_impl <- function(type) {
  if (!grepl("^iq[12]", ggml_type_name(type))) must_be("type", "the code of an IQ1 or IQ2 type", type)
  invisible()
}

#' @rdname quantised-types
#' @export
iq2xs_free_impl <- iq2xs_init_impl

#' @rdname quantised-types
#' @export
iq3xs_init_impl <- function(grid_size) {
  if (!as_whole(grid_size, "grid_size") %in% c(256, 512)) must_be("grid_size", "256 or 512", grid_size)
  invisible()
}

#' @rdname quantised-types
#' @export
iq3xs_free_impl <- iq3xs_init_impl
