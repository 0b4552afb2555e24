test_that("sizes include the fifth axis, and need no storage", {
  ctx <- ggml_init(no_alloc = TRUE)
  a <- ggml_new_tensor(ctx, GGML_TYPE_F16, 5, c(2^20, 3, 1, 2^12, 5))
  expect_identical(ggml_tensor_nb(a), 2 * cumprod(c(1, 2^20, 3, 1, 2^12)))
  expect_identical(
    c(ggml_nelements(a), ggml_nbytes(a), ggml_nrows(a), ggml_element_size(a)),
    c(15 * 2^32, 30 * 2^32, 15 * 2^12, 2)
  )
  expect_identical(c(ggml_n_dims(a), ggml_n_dims(ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 1, 2, 1))), c(5L, 2L))
  expect_identical(c(ggml_op_desc(a), ggml_op_desc(ggml_relu(ctx, a))), c("NONE", "RELU"))
})

test_that("layouts are classified", {
  ctx <- ggml_init()
  a <- new_like(ctx, ripple(c(4, 3, 2, 2)))
  tests <- c(
    "contiguous", "contiguous_0", "contiguous_1", "contiguous_2", "contiguous_rows", "contiguous_channels",
    "contiguously_allocated", "transposed", "permuted"
  )
  cases <- list(
    list(a, tests[c(1:5, 7)]),
    list(ggml_transpose(ctx, a), tests[7:9]),
    list(ggml_permute(ctx, a, 0, 1, 3, 2), tests[c(5, 7, 9)]),
    list(ggml_permute(ctx, a, 2, 0, 1, 3), tests[c(6, 7, 9)]),
    list(ggml_view_2d(ctx, a, 2, 3, 16), tests[3:5]),
    list(ggml_view_3d(ctx, a, 4, 2, 2, 16, 48), tests[4:5])
  )
  for (case in cases) {
    expect_identical(Filter(function(test) do.call(paste0("ggml_is_", test), case[1]), tests), case[[2]])
  }
})

test_that("tensors are compared", {
  ctx <- ggml_init()
  blank <- function(shape, type = GGML_TYPE_F32) new_like(ctx, ripple(shape), type)
  a <- blank(c(2, 2))
  compare <- function(b) {
    c(ggml_are_same_shape(a, b), ggml_are_same_stride(a, b), ggml_are_same_layout(a, b), ggml_can_repeat(a, b))
  }
  expect_identical(compare(blank(c(2, 2))), c(TRUE, TRUE, TRUE, TRUE))
  expect_identical(compare(blank(c(2, 2), GGML_TYPE_I32)), c(TRUE, TRUE, FALSE, TRUE))
  expect_identical(compare(ggml_transpose(ctx, a)), c(TRUE, FALSE, FALSE, TRUE))
  expect_identical(compare(blank(c(2, 2, 1, 1, 3))), c(FALSE, TRUE, FALSE, TRUE))
  expect_identical(compare(blank(c(3, 2))), c(FALSE, FALSE, FALSE, FALSE))
})
