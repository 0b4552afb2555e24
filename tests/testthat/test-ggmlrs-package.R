test_that("loading is silent, and work on the CPU does not load Vulkan", {
  output <- in_child({
    ctx <- ggml_init()
    graph <- ggml_build_forward_expand(ctx, ggml_neg(ctx, ggml_new_f32(ctx, 1)))
    status <- ggml_backend_sched_graph_compute(ggml_backend_sched_new(list(ggml_backend_cpu_init())), graph)
    if (file.exists("/proc/self/maps")) writeLines(grep("libvulkan", readLines("/proc/self/maps"), value = TRUE))
  })
  expect_identical(output, character())
})

test_that("handles survive unloading and reloading the package", {
  output <- in_child({
    kept <- ggml_new_f32(ggml_init(), 5)
    dropped <- ggml_init()
    unloadNamespace("ggmlrs")
    rm(dropped)
    gc()
    writeLines(format(ggmlrs::ggml_get_f32(kept)))
  })
  expect_identical(output, "5")
})

test_that("R exits cleanly while a GPU is at work", {
  skip_without_gpus()
  output <- in_child({
    ctx <- ggml_init(no_alloc = TRUE)
    x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 256, 256)
    y <- Reduce(function(a, step) ggml_mul_mat(ctx, x, a), 1:2000, x)
    sched <- ggml_backend_sched_new(list(ggml_vulkan_init()))
    status <- ggml_backend_sched_graph_compute_async(sched, ggml_build_forward_expand(ctx, y))
  })
  expect_identical(output, character())
})

if (.Platform$OS.type == "unix") {
  test_that("forked children compute on the CPU, and are refused their parent's GPU", {
    skip_without_gpus()
    output <- in_child({
      square <- function(backend, value) {
        ctx <- ggml_init()
        y <- ggml_sqr(ctx, ggml_new_f32(ctx, value))
        ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, y))
        ggml_get_f32(y)
      }
      gpu <- ggml_vulkan_init()
      before <- square(gpu, 2)
      children <- parallel::mclapply(3:4, mc.cores = 2, function(value) {
        refusal <- tryCatch(square(gpu, value), ggml_error_device = function(e) "refused")
        paste(square(ggml_backend_init_best(), value), refusal, ggml_vulkan_available())
      })
      writeLines(c(before, unlist(children), square(gpu, 5)))
    })
    expect_identical(output, c("4", "9 refused FALSE", "16 refused FALSE", "25"))
  })
}

test_that("the volcano example agrees with base R, and draws a picture", {
  skip_on_cran()
  withr::local_dir(withr::local_tempdir())
  output <- in_child(source(system.file("examples", "volcano.R", package = "ggmlrs")))
  difference <- as.numeric(sub("^Largest difference: (\\S+).*", "\\1", grep("^Largest", output, value = TRUE)))
  # Heights reach 195 m, where F32 has steps of 1.5e-5.
  expect_lt(difference, 2e-4)
  expect_gt(file.size(list.files(pattern = "^volcano[.](png|pdf)$")), 5000)
})
