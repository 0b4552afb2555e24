test_on_devices("memory is counted by device", function(backend) {
  name <- ggml_backend_name(backend)
  usage <- function() with(ggml_memory_usage(), bytes[device == name])
  gc()
  before <- usage()
  allocate <- function(bytes) {
    ctx <- ggml_init(no_alloc = TRUE)
    ggml_new_tensor_1d(ctx, GGML_TYPE_F32, bytes / 4)
    ggml_backend_alloc_ctx_tensors(ctx, backend)
  }
  buffer <- allocate(2^20)
  expect_identical(usage() - before, 2^20)
  ggml_backend_buffer_free(buffer)
  expect_identical(usage(), before)
})

test_that("the library describes itself", {
  expect_output(expect_true(ggml_test()), "loaded successfully")
  features <- ggml_cpu_features()
  level <- sub(".*, (.*)[)]$", "\\1", format(ggml_backend_cpu_init()))
  expect_identical(
    c(features$avx512, ggml_cpu_has_avx2(), ggml_cpu_has_neon()), c(level == "avx512", startsWith(level, "avx"), FALSE)
  )
  expect_identical(ggml_cpu_get_sve_cnt(), 0L)
})

test_that("the clocks move on", {
  start <- c(ggml_time_us() / 1000, ggml_time_ms(), ggml_cycles() / ggml_cycles_per_ms())
  used <- proc.time()[[1]]
  while (proc.time()[[1]] < used + 0.03) sum(runif(1e4))
  expect_true(all(c(ggml_time_us() / 1000, ggml_time_ms(), ggml_cycles() / ggml_cycles_per_ms()) - start >= 10))
})

test_that("the seed is R's, and the switches remember", {
  withr::local_preserve_seed()
  expect_identical(ggml_set_seed(3), 3L)
  expect_identical(runif(1), withr::with_seed(3, runif(1)))
  expect_refusals(list(list(ggml_set_seed(NA), "argument", "single"), list(ggml_set_seed(1:2), "argument", "single")))
  state <- function() c(ggml_log_is_r_enabled(), ggml_abort_is_r_enabled())
  ggml_log_set_default()
  expect_identical(state(), c(FALSE, TRUE))
  ggml_log_set_r()
  ggml_set_abort_callback_default()
  expect_identical(state(), c(TRUE, FALSE))
  ggml_set_abort_callback_r()
})
