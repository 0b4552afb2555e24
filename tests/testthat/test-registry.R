all_devices <- function() lapply(seq_len(ggml_backend_dev_count()) - 1, ggml_backend_dev_get)

test_that("devices are found by position, name and type", {
  cpu <- ggml_backend_dev_by_name("cpu")
  expect_identical(all_devices()[[ggml_backend_dev_count()]], cpu)
  expect_identical(ggml_backend_dev_by_type(ggml_backend_device_type_cpu()), cpu)
  expect_identical(ggml_backend_name(ggml_backend_init_by_name("Cpu")), "CPU")
  expect_identical(ggml_backend_name(ggml_backend_init_by_type(0L)), "CPU")
  expect_null(ggml_backend_dev_by_name("TPU"))
  expect_null(ggml_backend_reg_by_name("CUDA"))
  expect_null(ggml_backend_init_by_name("TPU"))
  expect_null(ggml_backend_init_by_type(ggml_backend_device_type_accel()))
  expect_identical(
    ggml_backend_dev_get_props(cpu)[c("type", "device_id", "caps")],
    list(
      type = 0L, device_id = "",
      caps = c(async = FALSE, host_buffer = FALSE, buffer_from_host_ptr = TRUE, events = FALSE)
    )
  )
  expect_named(ggml_backend_dev_memory(cpu), c("free", "total"))
  expect_refusals(list(
    list(ggml_backend_dev_get(99), "argument", "out of range"),
    list(ggml_backend_reg_get(2), "argument", "out of range"),
    list(ggml_backend_init_by_name(NULL), "argument", "`name` must be a single string"),
    list(ggml_backend_dev_name(ggml_backend_cpu_init()), "handle", "must be a device")
  ))
})

test_that("each implementation opens under its own name, and leaves other backends alone", {
  for (device in all_devices()) {
    impls <- ggml_backend_dev_get_impls(device)
    expect_identical(impls[1], "default")
    original <- ggml_backend_dev_init(device)
    for (impl in impls) {
      expect_identical(ggml_backend_get_impl(ggml_backend_dev_init_with_impl(device, impl)), impl)
      expect_identical(ggml_backend_get_impl(original), "default")
    }
    expect_identical(ggml_backend_get_impl(ggml_backend_dev_init_with_impl(device, "")), "default")
    expect_null(ggml_backend_dev_init_with_impl(device, "no-such-kernels"))
  }
})

test_that("the implementation selects the kernels", {
  # The exact result is 2^-24. Only a fused multiply-add keeps it, and the scalar kernels have none.
  residue <- function(impl) {
    a <- array(c(1, 1 + 2^-12, numeric(6)), c(8, 2, 1, 1, 1))
    b <- array(c(-1 - 2^-11, 1 + 2^-12, numeric(6)), c(8, 2, 1, 1, 1))
    compute_on(ggml_backend_open("cpu", impl = impl), ggml_mul_mat, list(a, b))$values[1]
  }
  impls <- ggml_backend_dev_get_impls(ggml_backend_dev_by_name("CPU"))[-1]
  expect_identical(vapply(impls, residue, 0, USE.NAMES = FALSE), ifelse(impls == "scalar", 0, 2^-24))
})

test_that("loading and registering change nothing", {
  before <- ggml_backend_devices()$name
  expect_match(capture.output(loaded <- ggml_backend_load("lib%s.so"), type = "message"), "^Error: .*lib%s.so")
  expect_null(loaded)
  ggml_backend_load_all()
  ggml_backend_register(ggml_backend_reg_get(0))
  ggml_backend_unload(ggml_backend_reg_get(0))
  ggml_backend_device_register(ggml_backend_dev_get(0))
  expect_identical(ggml_backend_devices()$name, before)
})

test_that("a device says what it supports", {
  skip_without_gpus()
  skip_without_glslc()
  ctx <- ggml_init(no_alloc = TRUE)
  x <- new_like(ctx, matrix(0, 8, 64))
  ask <- function(question, about) vapply(lapply(c("CPU", "Vulkan0"), ggml_backend_dev_by_name), question, NA, about)
  expect_identical(ask(ggml_backend_dev_supports_op, ggml_mul_mat(ctx, x, x)), c(TRUE, TRUE))
  expect_identical(ask(ggml_backend_dev_supports_op, ggml_shader_op(ctx, add_one, list(), 4)), c(FALSE, TRUE))
  expect_identical(ask(ggml_backend_dev_offload_op, ggml_mul_mat(ctx, x, x)), c(FALSE, TRUE))
  expect_identical(ask(ggml_backend_dev_offload_op, ggml_sum(ctx, x)), c(FALSE, FALSE))
  expect_identical(
    ask(ggml_backend_dev_supports_buft, ggml_backend_get_default_buffer_type(open_gpu())), c(FALSE, TRUE)
  )
})

test_that("a device's buffer type describes its memory, and serves an allocator", {
  buft <- ggml_backend_dev_buffer_type("CPU")
  expect_identical(list(ggml_backend_buft_name(buft), ggml_backend_buft_is_host(buft)), list("CPU", TRUE))
  expect_identical(ggml_backend_buft_get_alignment(buft) %% 16, 0)
  expect_gt(ggml_backend_buft_get_max_size(buft), 2^30)
  expect_null(ggml_backend_dev_host_buffer_type("CPU"))
  expect_identical(ggml_gallocr_get_buffer_size(ggml_gallocr_new_buft(buft)), 0)
  skip_without_gpus()
  expect_false(ggml_backend_buft_is_host(ggml_backend_dev_buffer_type("Vulkan0")))
})
