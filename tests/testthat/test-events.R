test_on_devices("a plan computes, and ordered transfers convert values", function(backend) {
  x <- new_on(backend, numeric(4), GGML_TYPE_F16)
  ctx <- ggml_init()
  y <- ggml_sqr(ctx, x)
  plan <- ggml_backend_graph_plan_create(backend, ggml_build_forward_expand(ctx, y))
  ggml_backend_tensor_set_async(backend, x, 1:4)
  ggml_backend_tensor_set_async(backend, x, c(5, 6, 7), offset = 2, size = 4)
  expect_identical(ggml_backend_graph_plan_compute(backend, plan), 0L)
  expect_identical(ggml_backend_tensor_get_async(backend, y, offset = 2, size = 6), c(25, 36, 16))
  ggml_backend_tensor_copy_async(ggml_backend_cpu_init(), backend, y, x)
  expect_identical(ggml_get_f32(x), c(1, 25, 36, 16))

  ggml_backend_graph_plan_free(backend, plan)
  ggml_backend_graph_plan_free(backend, plan)
  expect_refusals(list(
    list(ggml_backend_graph_plan_compute(backend, plan), "handle", "Invalid plan pointer"),
    list(ggml_backend_tensor_set_async(backend, x, 1:2, size = 8), "argument", "takes 4 values, but `data` has 2"),
    list(ggml_backend_tensor_get_async(backend, x, size = 3), "argument", "multiple of 2"),
    list(ggml_backend_tensor_get_async(NULL, x, size = 2), "handle", "`backend` must be a backend"),
    list(ggml_backend_tensor_copy_async(backend, backend, x, new_like(ctx, 1:2)), "argument", "types must match")
  ))
})

test_that("an event waits for the work before it", {
  expect_null(ggml_backend_event_new(ggml_backend_dev_by_name("CPU")))
  gpu <- open_gpu()
  event <- ggml_backend_event_new(ggml_backend_get_device(gpu))
  ctx <- ggml_init(no_alloc = TRUE)
  x <- new_on(gpu, diag(128))
  y <- Reduce(function(a, step) ggml_mul_mat(ctx, x, a), 1:200, x)
  sched <- ggml_backend_sched_new(list(gpu))
  ggml_backend_sched_graph_compute_async(sched, ggml_build_forward_expand(ctx, y))
  ggml_backend_event_record(event, gpu)
  ggml_backend_event_wait(ggml_backend_cpu_init(), event)
  expect_false(rs_sched_property(sched, "is_busy"))
  expect_identical(ggml_get_f32(y), c(diag(128)))

  expect_refusals(list(list(ggml_backend_event_record(event, ggml_backend_cpu_init()), "argument", "is for Vulkan0")))
  ggml_backend_event_free(event)
  ggml_backend_event_free(event)
  expect_refusals(list(list(ggml_backend_event_synchronize(event), "handle", "Invalid event pointer")))
})
