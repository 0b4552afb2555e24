test_that("the self-test reports through its status", {
  expect_identical(ggml_vulkan_p2p_selftest(0, 99)$status, -1L)
  expect_identical(ggml_vulkan_p2p_selftest(-1, 0)$status, -1L)
  skip_without_gpus(2)
  across <- ggml_vulkan_p2p_selftest(0, 1, bytes = 1e5, iters = 2)
  expect_identical(across$status, 0L)
  expect_gt(across$gbps, 0)
  expect_identical(ggml_vulkan_p2p_selftest(1, 1, bytes = 1e5, iters = 1)[1:2], list(status = 0L, gbps = 0))
  expect_identical(ggml_vulkan_p2p_selftest(0, 1, transport = "device-group")$status, -2L)
})

test_that("the driver's device groups are listed", {
  skip_without_gpus()
  groups <- ggml_vulkan_device_groups()
  expect_gte(groups$n_groups, 1L)
  expect_match(groups$report, ggml_vulkan_device_description(0), fixed = TRUE)
})
