test_on_implementations("im2col unfolds along one axis, to F16 by default", function(backend) {
  kernel <- ripple(c(3, 2, 4))
  data <- ripple(c(11, 2, 3, 2, 2), 1)
  got <- compute_on(backend, function(ctx, a, b) ggml_im2col(ctx, a, b, 2, 0, 1, 0, 2, 0, FALSE), list(kernel, data))
  want <- im2col_of(array(kernel, c(3, 1, 2, 4, 1)), array(data, c(11, 1, 2, 12, 1)), 2, 1, 1, 0, 2, 1)
  expect_values(got$values, array(want, c(6, 5, 3, 2, 2)), 0)
  expect_identical(got$type, GGML_TYPE_F16)
})

test_on_fast_devices("a convolution whose patches would be large goes through in blocks", function(backend) {
  skip_on_cran()
  kernel <- ripple(c(600, 1, 2))
  data <- ripple(c(30000, 1, 2), 1)
  filtered <- function(i, j) stats::filter(data[, , i, , ], rev(kernel[, , j, , ]), sides = 1)[-(1:599)]
  expect_values(compute_on(backend, ggml_conv_1d, list(kernel, data))$values, c(mapply(filtered, c(1, 1, 2, 2), 1:2)))
})

test_on_implementations("the maximum of a window with NaN is NaN", function(backend) {
  x <- replace(ripple(32), c(2, 11), NaN)
  for (size in c(2, 8)) {
    got <- compute_on(backend, function(ctx, a) ggml_pool_1d(ctx, a, GGML_OP_POOL_MAX, size), list(x))
    expect_values(got$values, apply(matrix(x, size), 2, max), 0)
  }
})

test_that("windows that do not fit are refused", {
  ctx <- ggml_init(no_alloc = TRUE)
  blank <- function(...) ggml_new_tensor(ctx, GGML_TYPE_F32, ...length(), c(...))
  image <- blank(8, 8, 3)
  allocate <- function(result) ggml_gallocr_reserve(ggml_gallocr_new(), ggml_build_forward_expand(ctx, result))
  expect_refusals(list(
    list(ggml_conv_2d(ctx, blank(3, 3, 2, 4), image), "shape", "takes 2 channels, and the data has 3"),
    list(ggml_conv_2d(ctx, blank(9, 3, 3, 4), image), "shape", "covers 9 along axis 0, which with padding has only 8"),
    list(ggml_conv_2d(ctx, blank(3, 3, 3, 4), image, s1 = 0), "argument", "`s1` must be at least 1"),
    list(ggml_conv_2d(ctx, blank(3, 3, 3, 4), image, p0 = -1), "argument", "`p0` must be between 0"),
    list(ggml_conv_2d_dw(ctx, blank(3, 3, 3, 3), image), "shape", "must be 1"),
    list(ggml_conv_transpose_1d(ctx, blank(1, 2, 8), image, p0 = 4), "shape", "takes 8 off"),
    list(ggml_pool_2d(ctx, image, 0, 2, 0), "argument", "`k1` must be at least 1"),
    list(ggml_pool_2d(ctx, image, 0, 1, 1, 2e9, 2e9, 2e9, 2e9), "shape", "too large"),
    list(ggml_upscale(ctx, image, 2, 3), "argument", "`mode` must be"),
    list(ggml_interpolate(ctx, blank(0), 2, 1, 1, 1, 0), "shape", "no values")
  ))
  expect_error(allocate(ggml_interpolate(ctx, blank(2), 2^40, 1, 1, 1, 1)), "limit", class = "ggml_error_unsupported")
  expect_error(allocate(ggml_pool_1d(ctx, blank(2, 1, 1, 1, 2^40), 0, 2)), "limit", class = "ggml_error_unsupported")
})
