test_on_devices("a buffer holds what the context had at the time", function(backend) {
  ctx <- ggml_init(no_alloc = TRUE)
  a <- new_like(ctx, 1:3, GGML_TYPE_I32)
  b <- new_like(ctx, 1:9, GGML_TYPE_I32)
  buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend)
  on_cpu <- !ggml_vulkan_is_backend(backend)
  expect_identical(ggml_backend_buffer_name(buffer), ggml_backend_name(backend))
  expect_identical(ggml_backend_buffer_is_host(buffer), on_cpu)
  expect_identical(ggml_backend_buffer_get_size(buffer), if (on_cpu) 32 + 64 else 2 * 256)
  expect_identical(ggml_get_i32(b), integer(9))
  ggml_backend_buffer_clear(buffer, 1)
  expect_identical(c(ggml_get_i32(a), ggml_get_i32(b)), rep(0x01010101L, 12))

  expect_refusals(list(
    list(ggml_backend_alloc_ctx_tensors(ctx, backend), "state", "Failed to allocate"),
    list(ggml_get_f32(new_like(ctx, 1)), "state", "has no backend buffer"),
    list(ggml_backend_buffer_clear(buffer, 256), "argument", "between 0 and 255")
  ))
  ggml_backend_buffer_free(buffer)
  expect_refusals(list(list(ggml_get_i32(a), "handle", "Invalid buffer pointer")))
})

test_on_devices("an allocation that is too large fails cleanly", function(backend) {
  ctx <- ggml_init(no_alloc = TRUE)
  ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2^47)
  expect_refusals(list(list(ggml_backend_alloc_ctx_tensors(ctx, backend), "memory", "Failed to allocate")))
  expect_identical(ggml_get_f32(new_on(backend, 1:2)), c(1, 2))
})

test_that("a buffer's usage is kept", {
  ctx <- ggml_init(no_alloc = TRUE)
  new_like(ctx, 1)
  buffer <- ggml_backend_alloc_ctx_tensors(ctx, ggml_backend_cpu_init())
  expect_identical(ggml_backend_buffer_get_usage(buffer), ggml_backend_buffer_usage_any())
  for (usage in c(ggml_backend_buffer_usage_weights(), ggml_backend_buffer_usage_compute())) {
    ggml_backend_buffer_set_usage(buffer, usage)
    expect_identical(ggml_backend_buffer_get_usage(buffer), usage)
  }
  expect_refusals(list(list(ggml_backend_buffer_set_usage(buffer, 3), "argument", "between 0 and 2")))
})

test_on_devices("a multi-buffer takes over its members", function(backend) {
  ctx <- ggml_init(no_alloc = TRUE)
  a <- new_like(ctx, 1:64)
  first <- ggml_backend_alloc_ctx_tensors(ctx, backend)
  b <- new_like(ctx, 1:128)
  second <- ggml_backend_alloc_ctx_tensors(ctx, ggml_backend_cpu_init())
  expect_false(ggml_backend_buffer_is_multi_buffer(first))
  ggml_set_f32(a, 1:64)

  both <- ggml_backend_multi_buffer_alloc_buffer(list(first, second))
  expect_true(ggml_backend_buffer_is_multi_buffer(both))
  expect_identical(ggml_backend_buffer_get_size(both), 4 * (64 + 128))
  ggml_backend_multi_buffer_set_usage(both, ggml_backend_buffer_usage_weights())
  expect_identical(ggml_backend_buffer_get_usage(both), 1L)
  ggml_backend_buffer_free(first)
  ggml_backend_buffer_reset(both)
  expect_identical(ggml_get_i32(a), 1:64)
  ggml_backend_buffer_free(both)
  expect_refusals(list(
    list(ggml_backend_buffer_get_size(second), "handle", "Invalid buffer pointer"),
    list(ggml_get_f32(b), "handle", "was freed"),
    list(ggml_backend_multi_buffer_alloc_buffer(list()), "argument", "cannot be empty")
  ))
})
