test_on_devices("every kind of R vector goes into every type", function(backend) {
  whole <- rep_len(-120:120, 2500)
  for (type in c(float_types, GGML_TYPE_I32)) {
    for (data in list(whole, as.double(whole), whole > 0, matrix(whole, 50), 1:200)) {
      a <- new_on(backend, data, type)
      expect_identical(ggml_get_f32(a), as.double(data))
      expect_identical(ggml_get_i32(a), as.integer(data))
      expect_type(ggml_backend_tensor_get_data(a), if (type == GGML_TYPE_I32) "integer" else "double")
    }
  }
})

test_on_devices("values are rounded or truncated, and missing ones stay missing", function(backend) {
  through <- function(x, type = GGML_TYPE_F32) ggml_get_f32(new_on(backend, x, type))
  expect_identical(through(2^24 + 1), 2^24)
  expect_identical(through(c(2049.5, 1e5), GGML_TYPE_F16), c(2050, Inf))
  expect_identical(through(259, GGML_TYPE_BF16), 260)
  expect_identical(through(c(-2.9, 2^31 - 1), GGML_TYPE_I32), c(-2, 2^31 - 1))
  expect_true(identical(through(c(NA, NaN, Inf, -Inf)), c(NA, NaN, Inf, -Inf)))
  expect_true(identical(through(c(1L, NA)), c(1, NA)) && identical(through(c(TRUE, NA)), c(1, NA)))
  expect_true(is.na(through(NA, GGML_TYPE_F16)) && is.na(through(NA, GGML_TYPE_BF16)))
  expect_identical(ggml_get_i32(new_on(backend, c(-1.9, NaN, NA))), c(-1L, NA, NA))
})

test_on_devices("transfers of many megabytes arrive whole", function(backend) {
  x <- seq_len(9e6 + 1)
  expect_true(identical(ggml_get_i32(new_on(backend, x, GGML_TYPE_I32)), x))
  expect_true(identical(ggml_get_f32(new_on(backend, x + 0)), x + 0))
})

test_on_devices("parts of a tensor are read and written", function(backend) {
  a <- new_on(backend, 1:7, GGML_TYPE_F16)
  ggml_backend_tensor_set_data(a, c(20, 30), offset = 2)
  ggml_backend_tensor_set_data(a, -1L)
  ggml_backend_tensor_set_data(a, as.raw(c(0x00, 0x3c)), offset = 12)
  expect_identical(ggml_backend_tensor_get_data(a), c(-1, 20, 30, 4, 5, 6, 1))
  expect_identical(ggml_backend_tensor_get_data(a, offset = 6, n_elements = 3), c(4, 5, 6))
  expect_identical(ggml_backend_tensor_get_data(a, offset = 14, n_elements = 0), numeric())
  expect_identical(ggml_backend_tensor_get_f32_first(a), -1)
  expect_identical(ggml_backend_tensor_get_and_sync(backend, a, size = 2), as.raw(c(0x00, 0xbc)))
  expect_identical(ggml_backend_tensor_get_and_sync(NULL, a, 13, 1), as.raw(0x3c))
})

test_on_devices("accessors follow the strides of a view", function(backend) {
  ctx <- ggml_init()
  x <- array(as.double(1:48), c(4, 3, 2, 2))
  a <- new_on(backend, x)
  turned <- ggml_transpose(ctx, a)
  expect_identical(ggml_get_f32(turned), as.vector(aperm(x, c(2, 1, 3, 4))))
  expect_identical(ggml_get_f32_nd(turned, 2, 1, 0, 1), x[2, 3, 1, 2])
  expect_identical(ggml_get_i32_nd(a, 3, 0, 1), as.integer(x[4, 1, 2, 1]))

  ggml_set_f32_nd(turned, 1, 3, 1, 1, value = NA)
  x[4, 2, 2, 2] <- NA
  ggml_set_i32_nd(a, 0, 0, 1, value = -5L)
  x[1, 1, 2, 1] <- -5
  ggml_set_f32(ggml_view_2d(ctx, a, 2, 3, 16, 4), 101:106)
  x[2:3, , 1, 1] <- 101:106
  ggml_set_zero(ggml_view_2d(ctx, a, 1, 3, 16))
  x[1, , 1, 1] <- 0
  ggml_tensor_set_f32_scalar(ggml_view_1d(ctx, a, 3, 4 * 24), 0.5)
  x[25:27] <- 0.5
  expect_identical(ggml_get_f32(a), as.vector(x))
})

test_on_devices("ggml_tensor_copy takes the destination first, and crosses devices", function(backend) {
  there <- new_on(backend, numeric(4))
  back <- new_like(ggml_init(), 1:4)
  ggml_tensor_copy(there, new_holding(ggml_init(), 5:8))
  ggml_tensor_copy(back, there)
  expect_identical(ggml_get_f32(back), c(5, 6, 7, 8))
})

test_that("a bad access is refused, and changes nothing", {
  ctx <- ggml_init()
  a <- new_holding(ctx, matrix(1:6, 2))
  integers <- new_holding(ctx, 1:2, GGML_TYPE_I32)
  huge <- ggml_new_tensor_1d(ggml_init(no_alloc = TRUE), GGML_TYPE_F32, 2^47)
  repeated <- ggml_view_2d(ctx, a, 1, 2^47, 0)
  expect_refusals(list(
    list(ggml_set_f32(a, 1:5), "shape", "does not match"),
    list(ggml_set_f32(a, 1:2^40), "shape", "does not match"),
    list(ggml_set_f32(a, letters[1:6]), "argument", "a character vector of length 6"),
    list(ggml_set_f32(a, structure(numeric(6), class = "integer64")), "argument", "<integer64>"),
    list(ggml_set_i32(integers, c(9L, NA)), "argument", "has NA"),
    list(ggml_set_i32(integers, c(9, 2^31)), "argument", "has 2147483648"),
    list(ggml_tensor_set_f32_scalar(integers, NaN), "argument", "has NaN"),
    list(ggml_get_i32(new_holding(ctx, 2^40)), "argument", "not an R integer"),
    list(ggml_backend_tensor_set_data(a, 1:6, offset = 4), "argument", "out of bounds"),
    list(ggml_backend_tensor_set_data(a, 1, offset = 2), "argument", "multiple of 4"),
    list(ggml_backend_tensor_get_data(a, offset = 4), "argument", "out of bounds"),
    list(ggml_backend_tensor_get_data(a, n_elements = 2^53), "argument", "out of bounds"),
    list(ggml_backend_tensor_get_and_sync(NULL, a, size = 25), "argument", "out of bounds"),
    list(ggml_get_f32_nd(a, 2, 0), "argument", "`i0` is 2"),
    list(ggml_set_f32_nd(a, 0, 0, 1, value = 1), "argument", "`i2` is 1"),
    list(ggml_tensor_copy(a, integers), "shape", "sizes don't match"),
    list(ggml_get_f32(ggml_neg(ctx, a)), "state", "not been computed"),
    list(ggml_get_f32(huge), "state", "has no backend buffer"),
    list(ggml_get_f32(repeated), "memory", "Failed to allocate an R vector"),
    list(ggml_set_f32(repeated, 1:2^47), "memory", "Failed to allocate an R vector")
  ))
  expect_identical(c(ggml_get_i32(a), ggml_get_i32(integers)), c(1:6, 1:2))
})

test_that("two tensors are added or multiplied at once", {
  ctx <- ggml_init()
  a <- new_holding(ctx, matrix(1:4, 2))
  b <- new_holding(ctx, c(2^24, 1, 2, NA))
  expect_values(ggml_cpu_add(a, b), c(2^24, 3, 5, NA), 0)
  expect_identical(ggml_cpu_mul(a, ggml_transpose(ctx, a)), c(1, 6, 6, 16))
  expect_refusals(list(
    list(ggml_cpu_add(a, ggml_new_i32(ctx, 1)), "argument", "must be F32"),
    list(ggml_cpu_mul(a, ggml_new_f32(ctx, 1)), "shape", "same number of elements"),
    list(ggml_cpu_mul(a, 1), "handle", "`b` must be a tensor")
  ))
})
