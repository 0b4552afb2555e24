test_that("operators have ggmlR's codes", {
  expect_identical(
    vapply(c(0, 2, 29, 48, 87, 98), ggml_op_name, ""), c("NONE", "ADD", "MUL_MAT", "ROPE", "UNARY", "GATED_DELTA_NET")
  )
  expect_identical(vapply(c(2, 29, 48), ggml_op_symbol, ""), c("x+y", "X*Y", "rope(x)"))
  expect_identical(vapply(c(2, 29), ggml_op_can_inplace, NA), c(TRUE, FALSE))
  ctx <- ggml_init()
  a <- ggml_new_f32(ctx, 1)
  expect_identical(ggml_get_unary_op(ggml_trunc(ctx, a)), 21L)
  expect_identical(ggml_unary_op_name(6), "RELU")
  expect_refusals(list(
    list(ggml_op_name(99), "argument", "between 0 and 98"), list(ggml_get_unary_op(a), "argument", "not of NONE")
  ))
})

test_that("op params show an operator's settings, and hold a leaf's own bytes", {
  ctx <- ggml_init()
  a <- new_like(ctx, 1:4)
  expect_identical(ggml_get_op_params(a), raw(64))
  ggml_set_op_params_i32(a, 15, -7)
  ggml_set_op_params_f32(a, 1, 0.5)
  expect_identical(list(ggml_get_op_params_i32(a, 15), ggml_get_op_params_f32(a, 1)), list(-7L, 0.5))
  ggml_set_op_params(a, 1:3)
  expect_identical(ggml_get_op_params(a), c(as.raw(1:3), raw(61)))
  scaled <- ggml_scale(ctx, a, 2.5)
  expect_identical(ggml_get_op_params_f32(scaled, 0), 2.5)
  expect_identical(
    vapply(0:3, ggml_get_op_params_i32, 0L, tensor = ggml_pool_1d(ctx, a, 1, 3, 2, 1)), c(1L, 3L, 2L, 1L)
  )
  expect_refusals(list(
    list(ggml_set_op_params_f32(scaled, 0, 3), "unsupported", "fixed when it is built"),
    list(ggml_get_op_params(ggml_upscale(ctx, a, 2)), "unsupported", "not kept"),
    list(ggml_get_op_params_i32(a, 16), "argument", "out of range"),
    list(ggml_set_op_params(a, raw(65)), "argument", "too large")
  ))
})
