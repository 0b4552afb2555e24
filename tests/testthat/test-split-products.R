test_that("row ranges tile the rows, with boundaries at multiples of 512", {
  cases <- list(
    list(4096, 2, NULL, c(0, 2048)), list(4096, 3, NULL, c(0, 1024, 2560)), list(100, 2, NULL, c(0, 0)),
    list(4096, 2, c(3, 1), c(0, 3072)), list(4096, 3, c(1, -5, 1), c(0, 2048, 2048)),
    list(4096, 2, c(0, 0), c(0, 2048)),
    list(3072, 3, rep(1e308, 3), c(0, 1024, 2048)), list(7, 1, NULL, 0),
    list(5120, 3, c(0.7, 0.1, 0.2), c(0, 3584, 4096))
  )
  for (case in cases) {
    ranges <- do.call(ggml_vulkan_split_row_ranges, case[1:3])
    expect_identical(ranges, list(row_low = case[[4]], row_high = c(case[[4]][-1], case[[1]])))
  }
  expect_refusals(list(
    list(ggml_vulkan_split_row_ranges(10, 0), "argument", "between 1 and 16"),
    list(ggml_vulkan_split_row_ranges(10, 17), "argument", "between 1 and 16"),
    list(ggml_vulkan_split_row_ranges(-1, 2), "argument", "`nrows`"),
    list(ggml_vulkan_split_row_ranges(10, 2, 1:3), "argument", "2 finite numbers"),
    list(ggml_vulkan_split_row_ranges(10, 2, c(1, NA)), "argument", "2 finite numbers")
  ))
})

test_that("split products agree with base R", {
  skip_without_gpus(2)
  w <- matrix(ripple(c(1100, 24)), 1100)
  x <- matrix(ripple(c(7, 24), 1), 7)
  want <- tcrossprod(x, w)
  got <- ggml_vulkan_split_mul_mat(w, x, n_devices = 2)
  expect_values(got, want)
  expect_identical(attr(got, "report"), "Vulkan0: rows 0 to 512\nVulkan1: rows 512 to 1100")
  expect_values(ggml_vulkan_split_mul_mat(w, x, weights = c(99, 1), device_ids = c(1, 0)), want)
  expect_values(ggml_vulkan_split_mul_mat(w[1:3, ], as.data.frame(x), 2), want[, 1:3])
  for (replicas in list(list(0:1), list(0, 1), list(0:1, 1, 1:0), as.list(rep(0, 9)))) {
    got <- ggml_tp_dp_forward(w, x, replicas)
    expect_values(got, want)
    expect_named(attributes(got), "dim")
  }
  expect_refusals(list(
    list(ggml_vulkan_split_mul_mat(w, t(x)), "shape", "input dimension"),
    list(ggml_vulkan_split_mul_mat(w, x, 16), "device", "failed"),
    list(ggml_vulkan_split_mul_mat(w, "x"), "argument", "`X` must be a numeric matrix"),
    list(ggml_vulkan_split_mul_mat(w, x, transport = "opaque-fd"), "unsupported", "unsupported"),
    list(ggml_tp_dp_forward(w, x, 0:1), "argument", "non-empty list"),
    list(ggml_tp_dp_forward(w, x, list(0, -1)), "argument", "replicas[[2]]")
  ))
})

test_that("a split buffer type is named after its configuration", {
  skip_without_gpus(2)
  types <- list(
    ggml_vulkan_split_buffer_type(2), ggml_vulkan_split_buffer_type(2, 1), ggml_vulkan_split_buffer_type(1),
    ggml_vulkan_split_buffer_type(device_ids = 1:0), ggml_vulkan_split_buffer_type(2, weights = 1:2)
  )
  names <- vapply(types, `[[`, "", "name")
  expect_true(all(startsWith(names, "vk_split")) && !anyDuplicated(names))
  expect_identical(types[[1]]$alloc_size, 0)
  probed <- ggml_vulkan_split_buffer_type(2, probe = c(1025, 3))
  expect_identical(probed[-1], list(name = names[1], alloc_size = 512 * 12 + 25 * 256))

  ctx <- ggml_init(no_alloc = TRUE)
  y <- ggml_neg(ctx, ggml_new_f32(ctx, 2))
  graph <- ggml_build_forward_expand(ctx, y)
  ggml_gallocr_alloc_graph(ggml_gallocr_new(types[[2]]$ptr), graph)
  ggml_backend_graph_compute(open_gpu(1), graph)
  expect_identical(ggml_get_f32(y), -2)
  expect_match(format(y), "on Vulkan1")
})
