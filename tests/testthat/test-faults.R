test_that("a failed allocation is an error wherever it comes, and leaves nothing behind", {
  skip_without_gpus()
  output <- in_child({
    attempt <- function(switches) {
      Sys.setenv(GGMLRS_VK_TEST = switches)
      sched <- ggml_backend_sched_new(list(ggml_vulkan_init()))
      ctx <- ggml_init(no_alloc = TRUE)
      y <- ggml_sum(ctx, ggml_get_rows(ctx, ggml_reshape_2d(ctx, ggml_arange(ctx, 0, 8), 4, 2), ggml_new_i32(ctx, 1)))
      tryCatch({
        ggml_backend_sched_graph_compute(sched, ggml_build_forward_expand(ctx, y))
        ggml_get_f32(y)
      }, ggml_error_memory = function(error) "refused")
    }
    outcomes <- c(lapply(paste0("fail_allocation=", 0:12), attempt), attempt(""))
    invisible(gc())
    writeLines(c(unique(unlist(outcomes)), sum(ggml_memory_usage()$bytes)))
  })
  expect_identical(output, c("refused", "22", "0"))
})

test_that("a lost device is an error, and the CPU carries on", {
  skip_without_gpus()
  for (submissions in c(0, 2, 4)) {
    output <- in_child(env = c(GGMLRS_VK_TEST = paste0("lose_device=", submissions)), {
      gpu <- ggml_vulkan_init()
      ctx <- ggml_init()
      graph <- ggml_build_forward_expand(ctx, y <- ggml_sqr(ctx, ggml_new_f32(ctx, 3)))
      lost <- function(code) tryCatch(code, ggml_error_device = function(error) grepl("was lost", error$message))
      failures <- c(lost(repeat ggml_backend_graph_compute(gpu, graph)), lost(ggml_vulkan_init()))
      Sys.unsetenv("GGMLRS_VK_TEST")
      ggml_backend_graph_compute(best <- ggml_backend_init_best(), graph)
      writeLines(paste(c(failures, ggml_backend_name(best) != "Vulkan0", ggml_get_f32(y))))
    })
    expect_identical(output, c("1", "1", "1", "9"))
  }
})

test_that("tensors and dispatches above a device's limits are split, or refused with both sizes", {
  skip_without_gpus()
  outcome <- function(switches) {
    in_child(env = c(GGMLRS_VK_TEST = switches), {
      gpu <- ggml_vulkan_init()
      sum_of <- function(counts) {
        ctx <- ggml_init(no_alloc = TRUE)
        tensors <- lapply(counts, function(count) ggml_new_tensor_1d(ctx, GGML_TYPE_F32, count))
        ggml_backend_alloc_ctx_tensors(ctx, gpu)
        for (tensor in tensors) ggml_set_f32(tensor, rep_len(-2:1, ggml_nelements(tensor)))
        total <- Reduce(
          function(a, b) ggml_add(ctx, a, b), lapply(tensors, function(x) ggml_sum(ctx, ggml_abs(ctx, x)))
        )
        ggml_backend_sched_graph_compute(ggml_backend_sched_new(list(gpu)), ggml_build_forward_expand(ctx, total))
        sprintf("%.0f", ggml_get_f32(total))
      }
      writeLines(c(sum_of(rep(1e6, 5)), tryCatch(sum_of(3e6), ggml_error_memory = conditionMessage)))
    })
  }
  refused <- outcome("allocation=4194304,buffer=4194304,groups=7")
  expect_identical(refused[1], "5000000")
  expect_match(refused[2], "12000000 bytes on Vulkan0: its limit for one tensor is 4194304")
  # A device with sparse binding joins several allocations.
  expect_true(outcome("allocation=4194304")[2] %in% c("3000000", refused[2]))
})

test_that("more memory than there is, is refused", {
  skip_on_os(c("windows", "mac"))
  bytes <- 2 * ggml_backend_memory("cpu")$total_bytes + 2^40
  expect_refusals(list(list(ggml_new_tensor_1d(ggml_init(2^53), GGML_TYPE_F32, bytes / 4), "memory", "are free")))
})

# Sets the first and the last element of a matrix, and finds them again with several kernels.
expect_far_ends <- function(backend, rows) {
  ctx <- ggml_init(no_alloc = TRUE)
  x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 2^16, rows)
  last <- ggml_get_rows(ctx, x, ggml_new_i32(ctx, rows - 1))
  results <- list(ggml_sum(ctx, x), last, ggml_mul_mat(ctx, x, last))
  buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend)
  on.exit(ggml_backend_buffer_free(buffer))
  ggml_set_f32_nd(x, 2^16 - 1, rows - 1, value = 5)
  ggml_set_f32_nd(x, 0, 0, value = 2)
  ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, results))
  expect_identical(lapply(results, ggml_get_f32), list(7, c(numeric(2^16 - 1), 5), c(numeric(rows - 1), 25)))
}

test_that("the CPU computes on more than 2^31 elements", {
  skip_on_cran()
  expect_far_ends(ggml_backend_cpu_init(), 2^15 + 1)
})

if (has_hardware() && ggml_backend_memory()$free_bytes > 2^34) {
  test_that("a large GPU computes on a tensor above 4 GiB", {
    expect_far_ends(ggml_backend_open(), 60000)
  })
}
