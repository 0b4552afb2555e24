test_that("every listed pair of backend and index opens exactly that device", {
  devices <- ggml_backend_devices()
  expect_named(devices, c(
    "registry", "index", "backend", "name", "description", "type", "pci_bus_id", "free_bytes", "total_bytes",
    "driver", "features"
  ))
  expect_identical(devices$name, c(sprintf("Vulkan%d", seq_len(ggml_vulkan_device_count()) - 1L), "CPU"))
  for (row in split(devices, devices$name)) {
    backend <- ggml_backend_open(toupper(row$backend), row$index)
    device <- ggml_backend_reg_dev_get(ggml_backend_reg_by_name(row$registry), row$index)
    expect_identical(ggml_backend_get_device(backend), device)
    expect_identical(c(ggml_backend_name(backend), ggml_backend_dev_name(device)), rep(row$name, 2))
    expect_identical(ggml_backend_type(backend), tolower(row$registry))
    expect_identical(ggml_backend_is_host(backend), row$name == "CPU")
    expect_identical(ggml_backend_uses_host_graph_plan(backend), row$name == "CPU")

    memory <- ggml_backend_memory(row$backend, row$index)
    expect_named(memory, c("available", "total_bytes", "free_bytes", "used_bytes"))
    expect_true(memory$available && memory$free_bytes > 0 && memory$used_bytes >= 0)
    expect_identical(memory$total_bytes, row$total_bytes)
    expect_identical(memory$used_bytes, memory$total_bytes - memory$free_bytes)
  }
})

test_that("a choice that cannot be met is an error, and never another device", {
  for (absent in c("cuda", "HIP", "metal", "webgpu")) {
    expect_refusals(list(
      list(ggml_backend_open(absent), "unsupported", "not registered in this build"),
      list(ggml_backend_memory(absent), "unsupported", "not registered in this build")
    ))
  }
  expect_refusals(list(
    list(ggml_backend_open("gpu"), "argument", "not \"gpu\""),
    list(ggml_backend_open("cpu", 1), "argument", "available: 0 ("),
    list(ggml_backend_open("cpu", -1), "argument", "Invalid device index -1"),
    list(ggml_backend_open("best", 99), "argument", "available:"),
    list(ggml_backend_open("cpu", impl = "fast"), "argument", "\"scalar\", not \"fast\""),
    list(ggml_backend_list_devices("xml"), "argument", "\"json\", not \"xml\"")
  ))
  skip_without_gpus()
  count <- ggml_vulkan_device_count()
  expect_refusals(list(
    list(ggml_backend_open("vulkan", count), "argument", "available: 0 ("),
    list(ggml_backend_open("vulkan", -1), "argument", "Invalid device index -1")
  ))
})

test_that("without a driver, there is no Vulkan registry", {
  output <- in_child(env = c(VK_ICD_FILENAMES = "none.json", VK_DRIVER_FILES = "none.json"), {
    refusal <- tryCatch(ggml_backend_open("vulkan"), ggml_error_device = conditionMessage)
    writeLines(c(ggml_backend_devices()$registry, ggml_backend_type(ggml_backend_open()), refusal))
  })
  expect_identical(output[1:2], c("CPU", "cpu"))
  expect_match(output[3], "not registered in this build")
})

# The devices by way of ggml's interface, each with its registry's name and its index there.
walk_registries <- function() {
  registries <- lapply(seq_len(ggml_backend_reg_count()) - 1, ggml_backend_reg_get)
  unlist(recursive = FALSE, lapply(registries, function(reg) {
    lapply(seq_len(ggml_backend_reg_dev_count(reg)) - 1L, function(index) {
      props <- ggml_backend_dev_get_props(ggml_backend_reg_dev_get(reg, index))
      c(props, registry = ggml_backend_reg_name(reg), index = index)
    })
  }))
}

test_that("the text listing is stable, byte for byte", {
  lines <- vapply(walk_registries(), function(device) {
    type <- c("CPU", "GPU", "IGPU", "ACCEL")[device$type + 1]
    sprintf('%s:%d "%s" [%s]', device$registry, device$index, device$description, type)
  }, "")
  expect_identical(capture.output(ggml_backend_list_devices()), c(
    paste0("available_devices=", length(lines)), lines,
    "select with: --backend <cuda|hip|vulkan|metal|webgpu|cpu> --device <index>"
  ))
})

test_that("the JSON listing has the same devices in the same order", {
  skip_if_not_installed("jsonlite")
  listing <- jsonlite::parse_json(capture.output(ggml_backend_list_devices("json")))
  devices <- walk_registries()
  expect_identical(listing$schema_version, 1L)
  expect_length(listing$devices, length(devices))
  Map(listing$devices, devices, f = function(got, want) {
    same <- c("registry", "index", "name", "description")
    expect_identical(got[same], want[same])
    expect_identical(got$backend, tolower(want$registry))
    expect_identical(got$type, c("cpu", "gpu", "igpu")[want$type + 1])
    expect_true("pci_bus_id" %in% names(got))
    expect_identical(got$pci_bus_id, if (nzchar(want$device_id)) want$device_id)
    expect_identical(as.double(got$memory$total_bytes), want$memory_total)
    expect_true(got$memory$free_bytes >= 0 && got$memory$free_bytes <= want$memory_total)
    expect_identical(unlist(got$caps), want$caps)
  })
})

test_on_devices("opening and freeing a second backend leaves the first at work", function(first) {
  ctx <- ggml_init(no_alloc = TRUE)
  x <- ggml_set_input(new_like(ctx, 1:4))
  y <- ggml_set_output(ggml_scale(ctx, x, 2))
  graph <- ggml_new_graph_custom(ctx, 16, FALSE)
  expect_identical(ggml_build_forward_expand(graph, y), graph)
  ggml_gallocr_alloc_graph(ggml_gallocr_new(ggml_backend_get_default_buffer_type(first)), graph)
  expect_match(format(y), paste("on", ggml_backend_name(first)))
  doubled <- function(values, backend = first) {
    ggml_backend_tensor_set_data(x, values)
    ggml_backend_graph_compute(backend, graph)
    ggml_get_f32(y)
  }
  expect_identical(doubled(1:4), 2 * 1:4)
  second <- ggml_backend_open(ggml_backend_type(first))
  expect_identical(doubled(2:5), 2 * 2:5)
  expect_identical(doubled(3:6, second), 2 * 3:6)
  ggml_backend_free(second)
  gc()
  expect_identical(doubled(4:7), 2 * 4:7)
})

test_that("the examples take a command line", {
  run <- function(...) {
    script <- system.file("examples", "volcano.R", package = "ggmlrs")
    run_rscript(c(script, ...))
  }
  withr::local_dir(withr::local_tempdir())
  expect_identical(run("--list-devices"), capture.output(ggml_backend_list_devices()))
  expect_match(run("--list-devices", "--json"), '^[{]"schema_version":1,"devices":\\[')
  refusals <- list(
    "not registered in this build" = c("--backend", "cuda"), "available:" = c("--backend=cpu", "--device=3"),
    "must be an index or a listed name" = c("--device", "first"),
    "needs a value" = "--device", "no option --fast" = "--fast"
  )
  for (words in names(refusals)) {
    output <- run(refusals[[words]])
    expect_identical(attr(output, "status"), 2L)
    expect_match(output[1], words, fixed = TRUE)
  }
  skip_on_cran()
  # The fastest that is not the default, if there is one.
  impl <- utils::tail(utils::head(ggml_backend_dev_get_impls(ggml_backend_dev_by_name("CPU")), 3), 1)
  expect_match(run("--backend", "CPU", "--device", "0", "--impl", impl)[2], sprintf("CPU [(].*%s[)]$", impl))
})

test_that("every argument that takes a device takes a listed name", {
  skip_without_gpus(2)
  devices <- ggml_backend_devices()
  for (row in seq_len(nrow(devices))) {
    name <- devices$name[row]
    backends <- list(
      ggml_backend_open(device = name), ggml_backend_open(devices$backend[row], name), ggml_backend_dev_init(name),
      ggml_backend_dev_init_with_impl(name, "default")
    )
    expect_identical(vapply(backends, ggml_backend_name, ""), rep(name, 4))
    expect_identical(ggml_backend_dev_description(name), devices$description[row])
    expect_identical(ggml_backend_memory(device = name)$total_bytes, devices$total_bytes[row])
    expect_identical(array_device(array_runif(2, device = name)), name)
    expect_identical(ggml_matmul(2, 3, name), matrix(6))
    expect_identical(as_gpu_matrix(2, name)@device, name)
  }
  # Only the CPU computes these in double.
  expect_identical(c(ggml_matmul(pi, 1, "CPU"), ggml_matmul(pi, 1, "Vulkan1")) == pi, c(TRUE, FALSE))
  expect_identical(ggml_vulkan_backend_name(ggml_vulkan_init("Vulkan1")), "Vulkan1")
  expect_identical(ggml_vulkan_device_caps("Vulkan1"), ggml_vulkan_device_caps(1))
  expect_output(print(vk_manager("Vulkan1")), "Vulkan1")
  expect_output(print(ggml_backend_event_new("Vulkan1")), "Vulkan1")
  expect_match(ggml_vulkan_p2p_selftest("Vulkan1", "Vulkan0", 64, 1)$report, "from Vulkan1 to Vulkan0")
  product <- ggml_vulkan_split_mul_mat(diag(2), diag(2), device_ids = c("Vulkan1", "Vulkan0"))
  expect_match(attr(product, "report"), "^Vulkan1.*Vulkan0")
  expect_values(ggml_pp_forward(list(list(device = "Vulkan1", in_shape = 2, build = ggml_neg)), 1:2, 2), -(1:2))
  meta <- ggml_backend_meta_device(list("Vulkan1", "CPU"), function(...) NULL)
  expect_match(ggml_backend_dev_name(meta), "Vulkan1.*CPU")
  expect_refusals(list(
    list(ggml_backend_open("cpu", "Vulkan0"), "argument", "\"best\" or \"vulkan\" for the device Vulkan0"),
    list(ggml_backend_dev_init("Vulkan9"), "argument", "\"Vulkan0\" or \"Vulkan1\""),
    list(ggml_vulkan_init("CPU"), "argument", "must be a Vulkan device"),
    list(ggml_matmul(1, 1, "Vulkan9"), "argument", "\"Vulkan1\"")
  ))
})

test_that("the listing gives each device's driver and features", {
  skip_without_gpus()
  devices <- ggml_backend_devices()
  expect_identical(is.na(devices$driver), devices$backend == "cpu")
  for (row in seq_len(nrow(devices))) {
    special <- setdiff(ggml_backend_dev_get_impls(devices$name[row]), c("default", "portable", "scalar"))
    features <- strsplit(devices$features[row], ", ")[[1]]
    expect_identical(intersect(special, features), special)
  }
  expect_identical(in_child(env = c(GGMLRS_VK_TEST = "doubles=none"), {
    writeLines(format(grepl("f64", ggml_backend_devices()$features[1])))
  }), "FALSE")
})

test_that("ggml's variables turn cooperative matrices off, whatever their value", {
  skip_without_gpus()
  implementations <- function(env) {
    in_child(env = env, writeLines(c(ggml_backend_dev_get_impls("Vulkan0"), ggml_vulkan_device_caps()$coopmat_support)))
  }
  expect_identical(implementations(c(GGML_VK_DISABLE_COOPMAT = "0")), c("default", "portable", "FALSE"))
  expect_identical(implementations(c(GGML_VK_DISABLE_COOPMAT2 = "1")), setdiff(implementations(NULL), "coopmat2"))
})
