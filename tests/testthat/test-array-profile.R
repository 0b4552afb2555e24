kernels_of <- function(profile) as.data.frame(profile)[profile$kernel != "transfer", ]

test_on_homes("a profile lists the kernels of an ordinary run", function(device) {
  x <- ggml_array(matrix(ripple(c(40, 30)), 40), device = device)
  job <- function() list(exp(x) * tanh(x) + x, crossprod(x))
  ordinary <- work_of(want <- array_eval(job())[[1]])
  profiled <- work_of(profile <- array_profile(got <- job()))
  expect_identical(profiled, replace(ordinary, "plans", 0))
  expect_identical(plain_tree(got), plain_tree(want))

  expect_s3_class(profile, c("array_profile", "data.frame"), TRUE)
  expect_equal(nrow(profile), ordinary[["tasks"]])
  expect_setequal(unlist(strsplit(profile$operations, " ")), c("exp", "tanh", "*", "+", "%*%"))
  fused <- profile[profile$kernel == "map", ]
  expect_identical(c(fused$inputs, fused$outputs, fused$bytes), c("f32 [40 x 30]", "f32 [40 x 30]", 2 * 4 * 1200))
  expect_true(all(profile$run == 1 & profile$device == array_device(x) & profile$ms > 0 & is.na(profile$fallback)))
})

test_on_homes("replays are profiled, with the peak of memory", function(device) {
  x <- ggml_array(matrix(1, 256, 256), device = device)
  cube <- array_compile(function(x) x %*% x %*% x)
  cube(x)
  profile <- array_profile(for (round in 1:3) y <- cube(x))
  expect_identical(kernels_of(profile)$run, rep(1:3, each = 2))
  expect_identical(as.numeric(y[1]), 256^2)
  memory <- attr(profile, "memory")
  # Three results, and one intermediate.
  expect_identical(with(memory, (peak - before)[device == array_device(x)]), 4 * 4 * 256^2)
})

test_that("transfers are listed, and a fallback has its reason", {
  skip_without_gpus()
  output <- in_child(env = c(GGMLRS_VK_TEST = "doubles=none"), {
    profile <- array_profile(as.numeric(sqrt(ggml_array(1:1000 / 2, "f64", "gpu"))))
    writeLines(with(profile, paste(run, operations, kernel, device, from_host, to_host)))
    writeLines(utils::tail(utils::capture.output(profile), 1))
  })
  expect_identical(output, c(
    "NA CPU to Vulkan0 transfer Vulkan0 8000 0", "1 Vulkan0 to CPU transfer Vulkan0 0 8000", "1 sqrt map CPU 0 0",
    "1 CPU to Vulkan0 transfer Vulkan0 8000 0", "NA Vulkan0 to CPU transfer Vulkan0 0 8000",
    "`sqrt` fell back to CPU: Vulkan0 has no map kernel for this operation in f64."
  ))
})

test_that("small values go to a GPU before its work begins, and random keys go together", {
  skip_without_gpus()
  on_both <- function(f, ...) {
    compiled <- array_compile(f)
    values <- lapply(c("cpu", "gpu"), function(device) {
      set.seed(1)
      as.numeric(compiled(ggml_array(wave(1, c(4, 4)), device = device), ...))
    })
    expect_equal(values[[2]], values[[1]], tolerance = 1e-5)
    x <- ggml_array(wave(1, c(4, 4)), device = "gpu")
    profile <- as.data.frame(array_profile(compiled(x, ...)))
    expect_false(is.unsorted(profile$device != "CPU" & profile$kernel != "transfer"))
    sum(profile$kernel == "transfer")
  }
  on_both(function(x, a, b, row) (x %*% x * a + (1 - b)) %*% x - row, 0.5, 0.25, c(1, 2, 3, 4))
  expect_identical(on_both(function(x) array_dropout(array_dropout(x, 0.5) %*% x, 0.5)), 1L)
})

test_that("a profile prints and plots its slowest kernels", {
  x <- ggml_array(volcano, device = "cpu")
  profile <- array_profile({
    for (round in 1:3) array_eval(x * round)
    crossprod(x)
  })
  lines <- capture.output(print(profile, n = 1))
  expect_match(lines[1], "kernels: 4, runs: 4")
  # There is a peak for each device that holds arrays, which may be those of other tests.
  is_peak <- startsWith(lines, "Peak memory on ")
  expect_match(lines[is_peak], "Peak memory on CPU", all = FALSE)
  expect_match(lines[!is_peak][4], "1 more take")
  expect_identical(capture.output(profile["kernel"]), capture.output(as.data.frame(profile)["kernel"]))

  withr::local_pdf(NULL)
  drawn <- plot(profile, main = "Volcano", xlab = "Time")
  expect_identical(drawn$calls[order(drawn$operations != "*")], c(3, 1))
  expect_equal(sum(drawn$ms), sum(profile$ms))
  expect_false(is.unsorted(-drawn$ms))
})

test_that("a profile may be empty, does not nest, and ends with an error", {
  empty <- array_profile(1 + 1)
  expect_output(print(empty), "kernels: 0")
  expect_error(plot(empty), "empty", class = "ggml_error_argument")
  expect_error(print(empty, n = 0), "`n` must be", class = "ggml_error_argument")
  expect_error(array_profile(array_profile(1)), "within another", class = "ggml_error_state")
  pick <- array_compile(function(x, i) x[i])
  expect_error(array_profile(pick(1:3, c(1, 4))), "out of range", class = "ggml_error_argument")
  expect_gt(nrow(array_profile(pick(1:3, c(1, 3)))), 0)
})

test_that("a function that R computes within a GPU's graph shows as a fallback, with its transfers", {
  skip_without_gpus()
  profile <- array_profile(array_compile(function(x) pgamma(x, 2) + 1)(ggml_array(1:100 / 10, device = "gpu")))
  row <- as.data.frame(profile)[profile$kernel == "host", ]
  expect_identical(row$device, "CPU")
  expect_gte(min(row$to_host, row$from_host), 400)
  expect_output(print(profile), "`host` fell back to CPU: it has no kernel, and R computes it.", fixed = TRUE)
})

test_that("the steps that a decomposition leaves to the CPU have their reason", {
  skip_without_gpus()
  x <- array_eval(ggml_array(crossprod(matrix(sin(1:400), 20)), device = "gpu"))[[1]]
  profile <- as.data.frame(array_profile(with_arrays(eigen(x, TRUE))))
  expect_match(profile$fallback[profile$kernel == "spectral"], "Vulkan0 does only the other steps")
  expect_true(all(is.na(profile$fallback[profile$device != "CPU"])))
})
