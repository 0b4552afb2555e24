message_of <- function(code) tryCatch(code, ggml_error = conditionMessage)

test_that("an error names the function at fault, however it was called", {
  ctx <- ggml_init()
  a <- new_like(ctx, 1:2)
  renamed <- ggml_relu
  expect_match(message_of(ggml_add(ctx, a, ggml_relu(ctx, NULL))), "^`ggml_relu\\(\\)`")
  expect_match(message_of(renamed(ctx, NULL)), "^`ggml_relu\\(\\)`")
  expect_match(message_of(do.call(ggml_relu, list(ctx, NULL))), "^`ggml_relu\\(\\)`")
  expect_match(message_of(lapply(list(NULL), ggml_relu, ctx = ctx)), "^`ggml_relu\\(\\)`")
  expect_match(message_of(ggml_with_temp_ctx(16, ggml_relu(ctx, NULL))), "^`ggml_relu\\(\\)`")
  expect_match(message_of(ggmlrs::ggml_vulkan_free(a)), "^`ggml_vulkan_free\\(\\)`")
})

test_that("format directives and other alphabets in a message stay text", {
  a <- ggml_set_name(new_like(ggml_init(no_alloc = TRUE), 1), "%s%n \u0441\u043b\u043e\u0439")
  expect_match(message_of(ggml_get_f32(a)), "%s%n \u0441\u043b\u043e\u0439", fixed = TRUE)
})

# Stops a computation of many seconds, which is repeated for the sake of fast GPUs, and then computes another graph.
stop_long_computation <- function(device, how) {
  # Started from a background job, as checks often are, a current R ignores SIGINT.
  if (how == "signal") skip_on_cran()
  in_child(env = c(TEST_DEVICE = device, TEST_HOW = how), {
    ggml_set_n_threads(1)
    backend <- if (Sys.getenv("TEST_DEVICE") == "CPU") ggml_backend_cpu_init() else ggml_vulkan_init()
    ctx <- ggml_init(no_alloc = TRUE)
    x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 512, 512)
    y <- Reduce(function(a, step) ggml_mul_mat(ctx, x, a), 1:8000, x)
    graph <- ggml_build_forward_expand(ctx, y)
    sched <- ggml_backend_sched_new(list(backend))
    ggml_backend_sched_alloc_graph(sched, graph)
    outcome <- tryCatch(interrupt = function(i) "interrupt", error = function(e) "error", {
      if (Sys.getenv("TEST_HOW") == "limit") {
        setTimeLimit(elapsed = 0.3)
      } else {
        system(sprintf("(sleep 0.3; kill -INT %d)", Sys.getpid()), wait = FALSE)
      }
      start <- proc.time()[["elapsed"]]
      while (proc.time()[["elapsed"]] < start + 20) ggml_backend_sched_graph_compute(sched, graph)
      "never stopped"
    })
    setTimeLimit()
    z <- ggml_sqr(ctx, ggml_new_f32(ctx, 3))
    ggml_backend_sched_graph_compute(sched, ggml_build_forward_expand(ctx, z))
    writeLines(
      c(outcome, ggml_get_f32(z), tryCatch(class(ggml_get_f32(y)), ggml_error_state = function(e) "unfinished"))
    )
  })
}

test_that("a time limit stops a computation part-way", {
  expect_identical(stop_long_computation("CPU", "limit"), c("error", "9", "unfinished"))
})

if (.Platform$OS.type == "unix") {
  test_that("an interrupt stops a computation on the CPU part-way", {
    expect_identical(stop_long_computation("CPU", "signal"), c("interrupt", "9", "unfinished"))
  })

  test_that("an interrupt stops a computation on Vulkan", {
    skip_without_gpus()
    expect_identical(stop_long_computation("Vulkan", "signal")[1:2], c("interrupt", "9"))
  })
}
