#' What the CPU backend uses
#'
#' The instruction sets that the default kernels use on this processor, which may offer more. To choose other kernels,
#' see [ggml_backend_open()].
#' @returns `ggml_cpu_features()` returns a list of all the answers. The `has` functions return `TRUE` or `FALSE`, and
#'   the `get` functions the bytes of a scalable vector, which is 0.
#' @name cpu_features
#' @examples
#' names(Filter(isTRUE, ggml_cpu_features()))
NULL

#' @rdname cpu_features
#' @export
ggml_cpu_features <- function() {
  known <- c(
    "sse3", "ssse3", "avx", "avx_vnni", "avx2", "bmi2", "f16c", "fma", "avx512", "avx512_vbmi", "avx512_vnni",
    "avx512_bf16", "amx_int8", "neon", "arm_fma", "fp16_va", "dotprod", "matmul_int8", "sve", "sve_cnt", "sme",
    "riscv_v", "rvv_vlen", "vsx", "vxe", "wasm_simd", "llamafile"
  )
  avx2 <- c("sse3", "ssse3", "avx", "avx2", "f16c", "fma")
  level <- ggml_backend_dev_get_impls(ggml_backend_get_device(ggml_backend_cpu_init()))[2]
  features <- as.list(known %in% switch(level, avx512 = c(avx2, "avx512"), avx2 = avx2))
  names(features) <- known
  replace(features, c("sve_cnt", "rvv_vlen"), 0L)
}

#' @rdname cpu_features
#' @export
ggml_cpu_has_sse3 <- function() ggml_cpu_features()$sse3

#' @rdname cpu_features
#' @export
ggml_cpu_has_ssse3 <- function() ggml_cpu_features()$ssse3

#' @rdname cpu_features
#' @export
ggml_cpu_has_avx <- function() ggml_cpu_features()$avx

#' @rdname cpu_features
#' @export
ggml_cpu_has_avx_vnni <- function() ggml_cpu_features()$avx_vnni

#' @rdname cpu_features
#' @export
ggml_cpu_has_avx2 <- function() ggml_cpu_features()$avx2

#' @rdname cpu_features
#' @export
ggml_cpu_has_bmi2 <- function() ggml_cpu_features()$bmi2

#' @rdname cpu_features
#' @export
ggml_cpu_has_f16c <- function() ggml_cpu_features()$f16c

#' @rdname cpu_features
#' @export
ggml_cpu_has_fma <- function() ggml_cpu_features()$fma

#' @rdname cpu_features
#' @export
ggml_cpu_has_avx512 <- function() ggml_cpu_features()$avx512

#' @rdname cpu_features
#' @export
ggml_cpu_has_avx512_vbmi <- function() ggml_cpu_features()$avx512_vbmi

#' @rdname cpu_features
#' @export
ggml_cpu_has_avx512_vnni <- function() ggml_cpu_features()$avx512_vnni

#' @rdname cpu_features
#' @export
ggml_cpu_has_avx512_bf16 <- function() ggml_cpu_features()$avx512_bf16

#' @rdname cpu_features
#' @export
ggml_cpu_has_amx_int8 <- function() ggml_cpu_features()$amx_int8

#' @rdname cpu_features
#' @export
ggml_cpu_has_neon <- function() ggml_cpu_features()$neon

#' @rdname cpu_features
#' @export
ggml_cpu_has_arm_fma <- function() ggml_cpu_features()$arm_fma

#' @rdname cpu_features
#' @export
ggml_cpu_has_fp16_va <- function() ggml_cpu_features()$fp16_va

#' @rdname cpu_features
#' @export
ggml_cpu_has_dotprod <- function() ggml_cpu_features()$dotprod

#' @rdname cpu_features
#' @export
ggml_cpu_has_matmul_int8 <- function() ggml_cpu_features()$matmul_int8

#' @rdname cpu_features
#' @export
ggml_cpu_has_sve <- function() ggml_cpu_features()$sve

#' @rdname cpu_features
#' @export
ggml_cpu_get_sve_cnt <- function() ggml_cpu_features()$sve_cnt

#' @rdname cpu_features
#' @export
ggml_cpu_has_sme <- function() ggml_cpu_features()$sme

#' @rdname cpu_features
#' @export
ggml_cpu_has_riscv_v <- function() ggml_cpu_features()$riscv_v

#' @rdname cpu_features
#' @export
ggml_cpu_get_rvv_vlen <- function() ggml_cpu_features()$rvv_vlen

#' @rdname cpu_features
#' @export
ggml_cpu_has_vsx <- function() ggml_cpu_features()$vsx

#' @rdname cpu_features
#' @export
ggml_cpu_has_vxe <- function() ggml_cpu_features()$vxe

#' @rdname cpu_features
#' @export
ggml_cpu_has_wasm_simd <- function() ggml_cpu_features()$wasm_simd

#' @rdname cpu_features
#' @export
ggml_cpu_has_llamafile <- function() ggml_cpu_features()$llamafile

#' @rdname cpu_features
#' @export
ggml_cpu_has_sme2 <- function() ggml_cpu_has_sme()
