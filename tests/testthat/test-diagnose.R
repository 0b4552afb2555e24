# Runs each operation twice on the first GPU, in a process whose shaders `wrong` give a wrong answer. For each, it gives
# the largest error beside the CPU's result, whether the GPU did all of the work, and the warnings.
with_wrong_shaders <- function(wrong, operations) {
  results <- withr::local_tempfile()
  saveRDS(operations, results)
  in_child(env = c(with_switches(paste0("wrong=", wrong)), RESULTS = results), {
    outcome <- function(operation, backend) {
      ctx <- ggml_init(no_alloc = TRUE)
      new_input <- function(shape, type) ggml_new_tensor(ctx, type, length(shape), shape)
      inputs <- Map(new_input, operation$shapes, operation$types)
      ggml_backend_alloc_ctx_tensors(ctx, backend)
      for (input in inputs) ggml_set_f32(input, sin(seq_len(ggml_nelements(input))^2))
      result <- do.call(operation$name, c(list(ctx), inputs, operation$settings))
      sched <- ggml_backend_sched_new(list(backend))
      ggml_backend_sched_graph_compute(sched, ggml_build_forward_expand(ctx, result))
      list(values = ggml_get_f32(result), devices = ggml_backend_sched_report(sched)$device)
    }
    compare <- function(operation) {
      warnings <- character()
      note <- function(warning) {
        warnings <<- c(warnings, conditionMessage(warning))
        invokeRestart("muffleWarning")
      }
      want <- outcome(operation, ggml_backend_cpu_init())$values
      for (round in 1:2) got <- withCallingHandlers(outcome(operation, ggml_vulkan_init()), ggml_warning_device = note)
      list(error = max(abs(got$values - want)), is_on_gpu = all(got$devices == "Vulkan0"), warnings = warnings)
    }
    saveRDS(lapply(readRDS(Sys.getenv("RESULTS")), compare), Sys.getenv("RESULTS"))
  })
  readRDS(results)
}

operation <- function(name, shapes, types = GGML_TYPE_F32, ...) {
  list(name = name, shapes = shapes, types = types, settings = list(...))
}

product <- function(type, rows = 128, columns = 64) {
  operation("ggml_mul_mat", list(c(256, rows), c(256, columns)), c(type, GGML_TYPE_F32))
}

attention <- function(queries, keys = 128) {
  shapes <- list(c(64, queries), c(64, keys), c(64, keys))
  operation("ggml_flash_attn_ext", shapes, float_types[c("f32", "f16", "f16")], NULL, 0.125)
}

convolution <- function(type) {
  operation("ggml_conv_2d_direct", list(c(3, 3, 4, 8), c(14, 14, 4)), c(type, GGML_TYPE_F32), 1, 1, 0, 0, 1, 1)
}

# The wrong shaders add 1, and the right ones may round operands to bytes.
expect_replaced <- function(outcomes, is_on_gpu) {
  for (family in names(outcomes)) {
    expect_lt(outcomes[[family]]$error, 0.3, label = family)
    expect_identical(outcomes[[family]]$is_on_gpu, is_on_gpu, label = family)
    expect_length(outcomes[[family]]$warnings, 1)
    expect_match(outcomes[[family]]$warnings, sprintf("^Vulkan0 .* failed its check of %s: it gave", family))
  }
}

test_that("the CPU takes over from portable kernels that give wrong answers, with one warning", {
  skip_without_gpus()
  operations <- list(
    "products" = product(GGML_TYPE_F32), "quantised products" = product(GGML_TYPE_Q8_0),
    "sums and softmax of rows" = operation("ggml_soft_max", list(c(9, 3))),
    "element-wise functions" = operation("ggml_exp", list(5))
  )
  expect_replaced(with_wrong_shaders(c("gemm", "gemm_blocks", "soft_max", "map"), operations), FALSE)
})

test_that("plainer kernels of the GPU take over from fast ones that give wrong answers, with one warning", {
  skip_without_gpus()
  operations <- list(attention = attention(2), convolution = convolution(GGML_TYPE_F32))
  expect_replaced(with_wrong_shaders(c("attention", "convolve"), operations), TRUE)

  operations <- list(
    "attention of many queries" = operation("ggml_flash_attn_ext", rep(list(c(16, 20)), 3), rep(0L, 3), NULL, 0.125),
    "max pooling" = operation("ggml_pool_2d", list(c(6, 6)), GGML_TYPE_F32, GGML_OP_POOL_MAX, 2, 2, 2, 2, 0, 0)
  )
  expect_replaced(with_wrong_shaders(c("tiled_attention", "max_pool"), operations), TRUE)

  features <- gpu_features()
  operations <- c(
    if ("integer_dot" %in% features) list("quantised products by integer dot products" = product(GGML_TYPE_Q8_0, 8, 1)),
    if ("coopmat" %in% features) {
      list(
        "F16 products on cooperative matrices" = product(GGML_TYPE_F16),
        "quantised products on cooperative matrices" = product(GGML_TYPE_Q8_0),
        "convolution on cooperative matrices" = convolution(GGML_TYPE_F16),
        # Cooperative matrices 2 would take whole blocks of keys.
        "attention on cooperative matrices" = attention(70, 100)
      )
    }
  )
  wrong <- c("dot_bytes", paste0("coopmat_", c("f16", "blocks", "convolve", "attention")))
  expect_replaced(with_wrong_shaders(wrong, operations), TRUE)
  # A device that has cooperative matrices also has the full subgroups that the kernel for one row needs.
  if (all(c("integer_dot", "coopmat") %in% features)) {
    expect_replaced(with_wrong_shaders("dot_row", operations[1]), TRUE)
  }
})

test_that("sorts and transforms are right on a GPU whose kernels for those are wrong", {
  skip_without_gpus()
  output <- in_child(env = with_switches("wrong=radix_sort", "wrong=fourier"), {
    options(warn = 1)
    x <- ggml_array(sin(seq_len(2^15)), device = "gpu")
    stopifnot(identical(as.vector(with_arrays(order(x))), order(as.vector(x))))
    stopifnot(Mod(as.vector(with_arrays(fft(x[1:64]))) - fft(sin(1:64))) < 1e-4)
  })
  for (family in c("long sorts", "Fourier transforms")) expect_length(grep(paste("check of", family), output), 1)
})

test_that("arrays are right on a GPU whose fused kernels or doubles are wrong", {
  skip_without_gpus()
  output <- in_child(env = with_switches("wrong=fused", "wrong=map_f64"), {
    for (type in c("f32", "f64")) {
      x <- ggml_array(rep(c(1, -2, 3), 1000), type, "gpu")
      note <- function(warning) writeLines(sub(".*check of (.*?):.*", "\\1", conditionMessage(warning)))
      writeLines(format(suppressWarnings(withCallingHandlers(as.numeric(sum(abs(x) * x)), ggml_warning_device = note))))
    }
  })
  has_doubles <- "f64" %in% gpu_features()
  expect_identical(output, c("fused kernels", "6000", if (has_doubles) "functions of doubles", "6000"))
})

test_that("a gradient is right on a GPU whose fused kernels are wrong", {
  skip_without_gpus()
  output <- in_child(env = with_switches("wrong=fused"), {
    x <- matrix(sin(1:6000), 300)
    loss <- function(p, x) mean((x %*% p$w + p$b - cos(1:300))^2)
    slopes <- function(device) {
      on_device <- function(values) ggml_array(values, device = device)
      unlist(lapply(array_grad(loss)(list(w = on_device(1:20 / 20), b = on_device(0.5)), on_device(x)), as.numeric))
    }
    writeLines(format(all.equal(suppressWarnings(slopes("gpu")), slopes("cpu"), tolerance = 1e-5)))
  })
  expect_identical(output, "TRUE")
})

test_that("the report has each part, and names the checks that fail", {
  skip_without_gpus()
  wrong <- with_switches("wrong=thin", "wrong=dot_blocks", "wrong=reduce")
  report <- in_child(env = c(wrong, GGML_VK_VISIBLE_DEVICES = "0"), ggml_diagnose())
  devices <- ggml_backend_devices()
  expect_match(report[1], "^ggmlrs [0-9.]+, on R ")
  for (line in c(
    "GGML_VK_VISIBLE_DEVICES=0", ": loaded, with Vulkan 1.", "): listed as Vulkan0", "bytes of heap 0", "Workarounds:",
    paste("Driver:", devices$driver[1]), "element-wise functions: passed", "device = \"auto\" takes"
  )) {
    expect_match(report, line, fixed = TRUE, all = FALSE)
  }
  failed <- sub(": FAILED.*", "", trimws(grep("FAILED", report, value = TRUE)))
  expect_identical(failed, c("sums and softmax of rows", "products", "quantised products"))
  expect_length(grep("F32 product of side [0-9]+: [0-9.]+ GFLOP/s", report), 2)
})

test_that("without a GPU, the report says why and what to install", {
  nowhere <- tempfile(fileext = ".json")
  report <- in_child(env = c(VK_DRIVER_FILES = nowhere, VK_ICD_FILENAMES = nowhere, VK_LOADER_DEBUG = "none"), {
    ggml_diagnose()
    for (system in c("Windows", "Darwin", "Linux")) writeLines(ggmlrs:::advice_section(system))
  })
  for (words in c("There is no GPU: .*(no driver|no Vulkan loader)", "vulkan-1.dll", "brew install", "apt install")) {
    expect_match(report, words, all = FALSE)
  }
})
