test_that("the listings of devices agree", {
  skip_without_gpus()
  expect_true(ggml_vulkan_available())
  devices <- ggml_vulkan_list_devices()
  indices <- seq_len(ggml_vulkan_device_count()) - 1L
  expect_named(devices, paste0("device_", indices))
  status <- capture.output(ggml_vulkan_status())
  expect_identical(status[1:2], c("Vulkan: AVAILABLE", paste("Devices:", length(indices))))
  for (index in indices) {
    device <- devices[[index + 1]]
    memory <- ggml_vulkan_device_memory(index)
    expect_named(device, c("index", "name", "free_memory", "total_memory"))
    expect_identical(device$index, index)
    expect_identical(device$name, ggml_vulkan_device_description(index))
    expect_identical(device$total_memory, memory$total)
    expect_true(memory$free >= 0 && memory$free <= memory$total && memory$total > 0)
    expect_match(status[index + 3], device$name, fixed = TRUE)
    expect_identical(ggml_vulkan_backend_name(ggml_vulkan_init(index)), paste0("Vulkan", index))
  }
})

test_that("capabilities are consistent, and within Vulkan's guarantees", {
  skip_without_gpus()
  caps <- ggml_vulkan_device_caps()
  expect_identical(c(table(vapply(caps, typeof, ""))), c(character = 1L, integer = 8L, logical = 9L))
  expect_gte(caps$max_push_constants_size, 128)
  expect_identical(caps$supports_256_push_constants, caps$max_push_constants_size >= 256)
  expect_true(caps$subgroup_min_size <= caps$subgroup_size && caps$subgroup_size <= caps$subgroup_max_size)
  expect_identical(c(caps$coopmat_m, caps$coopmat_n, caps$coopmat_k) > 0, rep(caps$coopmat_support, 3))
})

test_that("only a live Vulkan backend is one, and a bad index is refused", {
  gpu <- open_gpu()
  expect_identical(vapply(list(gpu, ggml_backend_cpu_init(), NULL), ggml_vulkan_is_backend, NA), c(TRUE, FALSE, FALSE))
  ggml_vulkan_free(gpu)
  expect_false(ggml_vulkan_is_backend(gpu))
  beyond <- ggml_vulkan_device_count()
  expect_refusals(list(
    list(ggml_vulkan_backend_name(gpu), "handle", "Invalid backend pointer"),
    list(ggml_vulkan_init(beyond), "argument", "Invalid device index"),
    list(ggml_vulkan_device_description(-1), "argument", "Invalid device index"),
    list(ggml_vulkan_device_memory(beyond), "argument", "available: 0"),
    list(ggml_vulkan_device_caps("0"), "argument", "`device`")
  ))
})

test_that("shutting down harms nothing that is in use, and never exits", {
  gpu <- open_gpu()
  a <- new_on(gpu, 1:3)
  expect_silent(ggml_vulkan_shutdown())
  expect_warning(ggml_vulkan_shutdown(hard = TRUE, status = 1), "hard exit")
  expect_false(ggml_vulkan_hard_exit_available())
  expect_identical(ggml_get_i32(a), 1:3)
  expect_values(compute_on(open_gpu(), ggml_neg, list(1:3))$values, -(1:3))
})

expect_cpu_alone <- function(env, reason) {
  output <- in_child(env = env, {
    stopifnot(!ggml_vulkan_available(), ggml_vulkan_device_count() == 0, identical(ggml_vulkan_list_devices(), list()))
    ggml_vulkan_status()
    writeLines(tryCatch(ggml_vulkan_init(), ggml_error_device = conditionMessage))
    ctx <- ggml_init(no_alloc = TRUE)
    y <- ggml_sqr(ctx, ggml_new_f32(ctx, 3))
    sched <- ggml_backend_sched_new(list(ggml_backend_init_best()))
    ggml_backend_sched_graph_compute(sched, ggml_build_forward_expand(ctx, y))
    writeLines(paste(ggml_backend_sched_report(sched)$device, ggml_get_f32(y)))
  })
  expect_identical(output[-(3:4)], c("Vulkan: NOT AVAILABLE", "Devices: 0", "CPU 9"))
  expect_match(output[3], paste0("^Reason: .*", reason))
  expect_match(output[4], paste0("No Vulkan devices.*", reason))
}

test_that("with no driver, or no device, the status says why and the CPU works", {
  skip_without_gpus()
  nowhere <- tempfile(fileext = ".json")
  expect_cpu_alone(c(VK_DRIVER_FILES = nowhere, VK_ICD_FILENAMES = nowhere, VK_LOADER_DEBUG = "none"), "no driver")
  expect_cpu_alone(c(GGML_VK_VISIBLE_DEVICES = "99"), "GGML_VK_VISIBLE_DEVICES")
})

# Only Linux's dynamic linker gives up at the first file of a name.
if (Sys.info()[["sysname"]] == "Linux") {
  test_that("with no loader, the status says why and the CPU works", {
    folder <- withr::local_tempdir()
    file.create(file.path(folder, c("libvulkan.so.1", "libvulkan.so")))
    path <- paste(folder, Sys.getenv("LD_LIBRARY_PATH"), sep = ":")
    expect_cpu_alone(c(LD_LIBRARY_PATH = path, R_LD_LIBRARY_PATH = path), "no Vulkan loader")
  })
}
