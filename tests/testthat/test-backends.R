test_on_devices("a backend computes in the background, and on tensors of the host", function(backend) {
  ctx <- ggml_init()
  x <- new_holding(ctx, 1:4)
  y <- ggml_sqr(ctx, x)
  graph <- ggml_build_forward_expand(ctx, y)
  expect_identical(ggml_backend_graph_compute(backend, graph), 0L)
  expect_identical(ggml_get_f32(y), (1:4)^2)
  ggml_set_f32(x, 5:8)
  expect_identical(ggml_backend_graph_compute_async(backend, graph), 0L)
  ggml_backend_synchronize(backend)
  expect_identical(ggml_get_f32(y), (5:8)^2)
})

test_that("the best backend is never a software device", {
  best <- ggml_backend_init_best()
  expect_match(ggml_backend_name(best), "^(CPU|Vulkan[0-9]+)$")
  expect_false(grepl("llvmpipe|SwiftShader", format(best)))
})

test_that("only a CPU backend has threads", {
  cpu <- ggml_backend_cpu_init()
  expect_identical(ggml_backend_name(cpu), "CPU")
  expect_null(ggml_backend_cpu_set_n_threads(cpu, 2))
  expect_refusals(list(list(ggml_backend_cpu_set_n_threads(cpu, 0), "argument", "at least 1")))
  gpu <- open_gpu()
  expect_refusals(list(list(ggml_backend_cpu_set_n_threads(gpu, 2), "argument", "not Vulkan0")))
})
