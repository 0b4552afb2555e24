test_that("every type decodes exactly as its definition does", {
  decoders <- exports_like("^dequantize_row_(.*)$")
  expect_length(decoders, 26)
  for (name in names(decoders)) {
    bytes <- quant_fixture(name)
    expected <- floats_in(tail(bytes, 4 * 512))
    expect_identical(decoders[[name]](head(bytes, -4 * 512), 512), expected, label = name)
    expect_identical(decoders[[name]](bytes, 256), expected[1:256], label = name)
  }
})

test_that("a long vector decodes to its end", {
  blocks <- head(quant_fixture("q4_0"), 3 * 18)
  values <- dequantize_row_q4_0(rep(blocks, 44000), 96 * 44000)
  expect_true(identical(values, rep(dequantize_row_q4_0(blocks, 96), 44000)))
})

test_that("bytes and counts that do not fit are refused", {
  expect_error(
    dequantize_row_q8_0(raw(67), 64), "`dequantize_row_q8_0()`: `raw_data` is too short: it has 67 bytes",
    fixed = TRUE, class = "ggml_error_shape"
  )
  expect_error(dequantize_row_q8_K(raw(292), 2^53), "too short", class = "ggml_error_shape")
  expect_error(dequantize_row_q4_K(raw(144), 32), "multiple of 256", class = "ggml_error_shape")
  expect_error(dequantize_row_q4_0(numeric(18), 32), "raw vector", class = "ggml_error_argument")
  expect_error(dequantize_row_q4_0(raw(18), 0), "must be positive", class = "ggml_error_argument")
})
