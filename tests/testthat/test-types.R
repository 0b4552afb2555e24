test_that("types have ggml's codes, names and sizes", {
  codes <- c(GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_I32, GGML_TYPE_BF16, GGML_TYPE_Q4_K)
  expect_identical(codes, c(0L, 1L, 26L, 30L, 12L))
  expect_identical(vapply(codes, ggml_type_size, 0), c(4, 2, 4, 2, 144))
  expect_identical(vapply(codes, ggml_type_sizef, 0), c(4, 2, 4, 2, 144 / 256))
  expect_identical(vapply(codes, ggml_is_quantized, NA), codes == 12)
  expect_identical(vapply(c(0, 7, 15, 24), ggml_ftype_to_ggml_type, 0L), c(0L, 8L, 16L, 30L))
  constants <- mget(grep("^GGML_TYPE_", getNamespaceExports("ggmlrs"), value = TRUE), asNamespace("ggmlrs"))
  expect_identical(paste0("GGML_TYPE_", toupper(vapply(constants, ggml_type_name, ""))), names(constants))
})

test_that("a code that is not a type is refused", {
  expect_refusals(list(
    list(ggml_type_name(43), "argument", "type code"),
    list(ggml_blck_size(4), "argument", "type code"),
    list(ggml_type_name("f32"), "argument", "not \"f32\""),
    list(ggml_ftype_to_ggml_type(4), "argument", "one main type")
  ))
})
