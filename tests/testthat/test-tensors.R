test_that("new tensors have the type and shape asked for, and are zeroed", {
  ctx <- ggml_init()
  cases <- list(
    list(ggml_new_tensor_1d(ctx, ne0 = 2.9), GGML_TYPE_F32, c(2, 1, 1, 1)),
    list(ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 2L, 0), GGML_TYPE_F16, c(2, 0, 1, 1)),
    list(ggml_new_tensor_3d(ctx, GGML_TYPE_BF16, 2, 3, 4), GGML_TYPE_BF16, c(2, 3, 4, 1)),
    list(ggml_new_tensor_4d(ctx, GGML_TYPE_I32, 2, 3, 4, 5), GGML_TYPE_I32, c(2, 3, 4, 5)),
    list(ggml_new_tensor(ctx, GGML_TYPE_F32, 5, 2:6), GGML_TYPE_F32, c(2, 3, 4, 5, 6)),
    list(ggml_new_tensor(ctx, GGML_TYPE_F32, 2, 2:6), GGML_TYPE_F32, c(2, 3, 1, 1)),
    list(ggml_dup_tensor(ctx, new_holding(ctx, diag(3), GGML_TYPE_F16)), GGML_TYPE_F16, c(3, 3, 1, 1))
  )
  for (case in cases) {
    expect_identical(ggml_tensor_type(case[[1]]), case[[2]])
    expect_identical(ggml_tensor_shape(case[[1]]), case[[3]])
    expect_identical(ggml_get_f32(case[[1]]), numeric(prod(case[[3]])))
  }
})

test_on_devices("constants have their values before and after they are allocated", function(backend) {
  ctx <- ggml_init(no_alloc = TRUE)
  constants <- list(ggml_new_f32(ctx, 2.5), ggml_new_i32(ctx, -7))
  expect_identical(lapply(constants, ggml_backend_tensor_get_data), list(2.5, -7L))
  ggml_backend_alloc_ctx_tensors(ctx, backend)
  expect_identical(lapply(constants, ggml_backend_tensor_get_data), list(2.5, -7L))
})

test_that("names stay text in any encoding, and are cut between characters", {
  ctx <- ggml_init()
  a <- new_like(ctx, 1:4)
  expect_null(ggml_get_name(a))
  for (name in list("100%s %n", "\u91cd\u307f", iconv("caf\u00e9", "UTF-8", "latin1"))) {
    expect_identical(ggml_get_name(ggml_set_name(a, name)), enc2utf8(name))
  }
  expect_identical(ggml_get_name(ggml_set_name(a, strrep("\u00e9", 100))), strrep("\u00e9", 63))
  expect_identical(ggml_get_name(ggml_reshape_2d(ctx, ggml_set_name(a, "w"), 2, 2)), "w (reshaped)")
})

test_that("marking a tensor returns it visibly", {
  a <- new_like(ggml_init(), 1:4)
  for (mark in list(ggml_set_input, ggml_set_output, ggml_set_param)) {
    expect_true(identical(withVisible(mark(a)), list(value = a, visible = TRUE)))
  }
})

test_that("bad extents, values and names are refused", {
  ctx <- ggml_init()
  a <- new_like(ctx, 1:4)
  not_text <- rawToChar(as.raw(0xff))
  Encoding(not_text) <- "bytes"
  expect_refusals(list(
    list(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, -0.5), "argument", "`ne0` must be between 0"),
    list(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, NULL), "argument", "`ne1` must be a single number, not NULL"),
    list(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 1:2), "argument", "an integer vector of length 2"),
    list(ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 2^30, 2^30, 2^30), "shape", "too large"),
    list(ggml_new_tensor(ctx, GGML_TYPE_F32, 6, 1:6), "argument", "between 1 and 5"),
    list(ggml_new_tensor(ctx, GGML_TYPE_F32, 3, 1:2), "argument", "at least n_dims"),
    list(ggml_new_tensor(ctx, GGML_TYPE_F32, 2, c("1", "2")), "argument", "`ne` must be numeric"),
    list(ggml_new_i32(ctx, NA), "argument", "has NA"),
    list(ggml_set_name(a, NA_character_), "argument", "single string"),
    list(ggml_set_name(a, not_text), "argument", "single string"),
    list(ggml_set_param(ggml_neg(ctx, a)), "argument", "result of NEG")
  ))
})
