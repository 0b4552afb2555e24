# tools/profiles runs these, with a software device that answers as another driver. Otherwise there are none.
profile <- Sys.getenv("GGMLRS_PROFILE")

test_under <- function(profiles, description, code) {
  if (profile %in% profiles) do.call(test_that, list(description, substitute(code)))
}

unified <- c("radeon-apu", "intel-igpu", "m1")
all_profiles <- c(unified, "rdna3", "arc")

# The code must run with the workaround, and break the driver's rule without it.
expect_needed <- function(workaround, rule, code) {
  script <- withr::local_tempfile(fileext = ".R")
  writeLines(c("library(ggmlrs)", deparse(substitute(code)), "writeLines('done')"), script)
  expect_identical(run_rscript(script), "done")
  expect_match(run_rscript(script, with_switches(paste0("ignore=", workaround))), rule, all = FALSE)
}

test_under(all_profiles, "the device has the profile's features and workarounds, and passes every check", {
  want <- list(
    "radeon-apu" = c(
      "f64, integer_dot, unified_memory", "unified_memory shared_allocations small_buffers no_amd_coopmat"
    ),
    rdna3 = c("f64, integer_dot, coopmat", "shared_allocations small_buffers"),
    "intel-igpu" = c("integer_dot, unified_memory", "unified_memory no_intel_coopmat"),
    arc = c("integer_dot", "no_intel_coopmat"),
    m1 = c("unified_memory", "idle_before_freeing drop_precise split_wide_products pipeline_cache unified_memory")
  )
  workarounds <- paste(rs_gpu_diagnosis("Vulkan0", "workarounds")$name, collapse = " ")
  expect_identical(c(ggml_backend_devices()$features[1], workarounds), want[[profile]])
  expect_identical(unique(checked(rs_gpu_diagnosis("Vulkan0", "checks"))$failure), NA_character_)
})

test_under(all_profiles, "\"auto\" takes the GPU only for work that it does faster", {
  gpu <- if (profile == "intel-igpu") "CPU" else "Vulkan0"
  least <- if (profile %in% unified) 2^20 else 2^18
  device_for <- function(...) array_device(ggml_array(...))
  expect_identical(device_for(numeric(least)), gpu)
  expect_identical(c(device_for(numeric(least - 1)), device_for(numeric(least), "f64")), c("CPU", "CPU"))
  expect_identical(device_for(integer(least)), if (profile %in% c("radeon-apu", "rdna3")) gpu else "CPU")

  # Small arrays may make large work.
  values <- matrix(sin(1:1024))
  small <- ggml_array(values)
  square <- ggml_array(matrix(1, 320, 320))
  pinned <- ggml_array(values, device = "cpu")
  results <- list(small - t(small), square %*% square, array_runif(least), small * 2, pinned - t(pinned))
  expect_identical(vapply(results, array_device, ""), c(gpu, gpu, gpu, "CPU", "CPU"))
  expect_identical(array_device(array_runif(least, type = "f64")), "CPU")
  energy <- function(x) mean((x - t(x))^2)
  for (slope in list(array_grad(energy), array_compile(array_grad(energy)))) {
    expect_values(as.numeric(slope(small)), 4 * (values - mean(values)) / 1024, 1e-6)
    expect_identical(array_device(slope(small)), gpu)
  }

  # Only the CPU computes these in double.
  is_exact <- function(m, k, n) all(ggml_matmul(diag(pi, m, k), diag(1, k, n)) %in% c(0, pi))
  expect_identical(c(is_exact(320, 320, 320), is_exact(2000, 1000, 10)), c(gpu == "CPU", TRUE))
})

test_under("radeon-apu", "all of unified memory is used, and an array that does not fit stays on the CPU", {
  expect_identical(ggml_backend_memory()$total_bytes, 3.5 * 2^30)
  large <- ggml_array(rep(1, 81e6))
  expect_identical(list(array_device(large), as.numeric(large[81e6] + large[1])), list("Vulkan0", 2))
  expect_identical(in_child(env = with_switches("buffer=8000000", "allocation=8000000"), {
    writeLines(array_device(ggml_array(numeric(2^21))))
  }), "CPU")
  expect_match(in_child(env = with_switches("ignore=unified_memory"), {
    writeLines(tryCatch(ggml_array(numeric(81e6), device = "gpu"), ggml_error_memory = conditionMessage))
  }), "no heap is that large")
})

test_under(all_profiles, "unified memory is written without a submission, and read so if it is cached", {
  output <- in_child({
    ctx <- ggml_init(no_alloc = TRUE)
    x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
    ggml_backend_alloc_ctx_tensors(ctx, ggml_vulkan_init())
    Sys.setenv(GGMLRS_VK_TEST = "lose_device=0")
    invisible(ggml_vulkan_init())
    works <- function(code) tryCatch(is.list(list(code)), ggml_error_device = function(error) FALSE)
    writeLines(as.character(c(works(ggml_set_f32(x, 1:3)), works(stopifnot(ggml_get_f32(x) == 1:3)))))
  })
  expect_identical(as.logical(output), c(profile %in% unified, profile == "m1"))
})

test_under(c("radeon-apu", "rdna3"), "there may be more buffers than allocations, and each keeps its values", {
  gpu <- open_gpu()
  tensors <- lapply(1:4200, function(number) new_on(gpu, rep(number, number %% 300 + 1)))
  expect_identical(lapply(tensors, function(tensor) unique(ggml_get_f32(tensor))), as.list(as.double(1:4200)))
})

test_under("rdna3", "a buffer above 2 GiB is refused, though the driver claims more", {
  expect_needed("small_buffers", "a buffer is too large", {
    ctx <- ggml_init(no_alloc = TRUE)
    invisible(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2^29 + 64))
    refusal <- tryCatch(ggml_backend_alloc_ctx_tensors(ctx, ggml_vulkan_init()), ggml_error_memory = conditionMessage)
    stopifnot(grepl("2147483648", refusal))
  })
})

test_under("radeon-apu", "the shapes of cooperative matrices are not asked for", {
  expect_needed("no_amd_coopmat", "were asked for", invisible(ggml_backend_devices()))
})

test_under("arc", "cooperative matrices are not used", {
  expect_needed("no_intel_coopmat", "cooperative matrices were used", {
    x <- ggml_array(matrix(1, 128, 128), "f16", "gpu")
    stopifnot(as.numeric(x %*% x) == 128)
  })
})

test_under("m1", "no buffer is destroyed while work runs", {
  skip_without_glslc()
  expect_needed("idle_before_freeing", "destroyed during a submission", {
    ctx <- ggml_init(no_alloc = TRUE)
    invisible(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3))
    buffer <- ggml_backend_alloc_ctx_tensors(ctx, ggml_vulkan_init())
    mgr <- vk_manager()
    running <- vk_eval_async(vk_sequence(mgr), vk_sync_device(vk_tensor(mgr, 1:3)))
    ggml_backend_buffer_free(buffer)
    invisible(vk_await(running))
  })
})

test_under("m1", "shaders reach MoltenVK in the form that it compiles well", {
  rules <- c(drop_precise = "precise operations", pipeline_cache = "without a cache")
  for (workaround in names(rules)) {
    expect_needed(workaround, rules[[workaround]], stopifnot(as.numeric(exp(ggml_array(c(0, 0), device = "gpu"))) == 1))
  }
})

test_under("m1", "an old MoltenVK is not used, and the report says so", {
  output <- in_child(env = c(GGMLRS_PROFILE = "old-m1"), {
    writeLines(array_device(ggml_array(numeric(2^20))))
    ggml_vulkan_status()
  })
  expect_identical(output[c(1, 4)], c("CPU", "Reason: \"Apple M1 (profile)\" lacks MoltenVK 1.4 or later."))
})
