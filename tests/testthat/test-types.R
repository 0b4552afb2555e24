test_that("types have ggml's codes, names and sizes", {
  codes <- c(GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_I32, GGML_TYPE_BF16)
  expect_identical(codes, c(0L, 1L, 26L, 30L))
  expect_identical(vapply(codes, ggml_type_name, ""), c("f32", "f16", "i32", "bf16"))
  expect_identical(vapply(codes, ggml_type_size, 0), c(4, 2, 4, 2))
})

test_that("a code that is not a type differs from a type that is not supported", {
  expect_refusals(list(
    list(ggml_type_name(42), "argument", "type code"),
    list(ggml_type_name("f32"), "argument", "not \"f32\""),
    list(ggml_type_size(28), "unsupported", "Unsupported tensor type 28")
  ))
})
