test_that("a type describes its blocks", {
  expect_identical(
    ggml_quant_block_info(GGML_TYPE_Q4_K),
    list(type_name = "q4_K", type_size = 144L, block_size = 256L, is_quantized = TRUE)
  )
  expect_identical(
    ggml_quant_block_info(GGML_TYPE_F16),
    list(type_name = "f16", type_size = 2L, block_size = 1L, is_quantized = FALSE)
  )
  expect_identical(Filter(ggml_quantize_requires_imatrix, c(0:3, 6:30, 34:35, 39:41)), c(16L, 17L, 19L))
  expect_error(ggml_quant_block_info(4), "type code", class = "ggml_error_argument")
})

test_that("setting tables up and freeing them changes nothing", {
  before <- quantize_iq2_s(sin(1:256), 1, 256)
  calls <- alist(
    ggml_quantize_init(GGML_TYPE_IQ2_S), iq2xs_init_impl(GGML_TYPE_IQ1_M), iq3xs_init_impl(256),
    ggml_quantize_free(), iq2xs_free_impl(GGML_TYPE_IQ2_S), iq3xs_free_impl(512)
  )
  for (call in calls) expect_identical(withVisible(eval(call)), list(value = NULL, visible = FALSE))
  expect_identical(quantize_iq2_s(sin(1:256), 1, 256), before)

  expect_error(ggml_quantize_init(99), "type code", class = "ggml_error_argument")
  expect_error(iq2xs_free_impl(GGML_TYPE_IQ3_S), "iq2xs_free_impl.*IQ1 or IQ2", class = "ggml_error_argument")
  expect_error(iq3xs_init_impl(100), "256 or 512", class = "ggml_error_argument")
})
