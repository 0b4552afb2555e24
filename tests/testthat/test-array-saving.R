round_trip <- function(x, ...) unserialize(serialize(x, NULL, ...))

test_on_homes("arrays survive being saved, also pending and nested", function(device) {
  x <- ggml_array(matrix(c(0.1, NA, 3, -4), 2, dimnames = list(c("a", "b"), NULL)), device = device)
  weights <- ggml_array(new_holding(ggml_init(), ripple(c(32, 3)), GGML_TYPE_Q4_0), device = device)
  arrays <- list(
    x, t(x * 2), x > 0, ggml_array(c(.Machine$integer.max, NA), "f64", device), array_cast(x, "f16"),
    array_cast(x, "bf16"),
    array_cast(x, "f64") / 3, sum(x, na.rm = TRUE), x[0, ], weights, t(weights), `attr<-`(rep(x, 20), "note", "kept")
  )
  file <- withr::local_tempfile()
  saveRDS(list(nested = list(arrays)), file)
  restored <- readRDS(file)$nested[[1]]
  described <- function(x) list(plain(x), array_type(x), array_device(x), array_type(x / 2))
  expect_identical(lapply(restored, described), lapply(arrays, described))
  expect_identical(as.matrix(restored[[1]] %*% restored[[2]]), as.matrix(x %*% t(x * 2)))
  expect_lt(length(serialize(ggml_array(numeric(1e4), "f16", device), NULL)), 2.1e4)
  # Version 2 of R's format has no hook, and keeps the values alone.
  expect_identical(as.matrix(round_trip(x, version = 2) + 0), as.matrix(x))
})

test_that("an array comes back on a machine without its device, even before the package is loaded", {
  file <- withr::local_tempfile()
  saveRDS(list(ggml_array(1:3, device = open_gpu(1)) / 2), file)
  script <- withr::local_tempfile(lines = "x <- readRDS(commandArgs(TRUE))[[1]]; print(x %*% x)")
  output <- run_rscript(c(script, file), c(GGML_VK_VISIBLE_DEVICES = "99"))
  expect_identical(output, c("<ggml_array> f32 [1 x 1] on CPU", capture.output(matrix(3.5))))
})

test_that("what version 1 saved still opens", {
  saved <- readRDS(test_path("fixtures", "arrays-1.rds"))
  expect_identical(plain_tree(saved$arrays), saved$values)
  expect_identical(vapply(saved$arrays, array_type, ""), saved$types)
  expect_identical(as.numeric(saved$gradient(c(1, 2))), c(3, 12))
  expect_identical(plain_tree(saved$compiled(c(1, 2))), list(value = 9, gradient = c(3, 12)))
})

test_that("a later version, or a damaged array, is refused", {
  text <- rawToChar(serialize(ggml_array(c(1, 2), device = "cpu"), NULL, ascii = TRUE))
  with_change <- function(from, to) unserialize(charToRaw(sub(from, to, text, fixed = TRUE)))
  expect_error(
    with_change("\n9\n13\n1\n1\n", "\n9\n13\n1\n2\n"), "version 2 of the format", class = "ggml_error_unsupported"
  )
  expect_error(with_change("f32", "f31"), "its `precision`", class = "ggml_error_argument")
  expect_error(with_change("\n14\n5\n2\n", "\n14\n5\n3\n"), "its `bytes`", class = "ggml_error_argument")
})

# Each worker takes the gradient on its own share of the rows. `spread` is as lapply(), on the workers.
expect_shared_gradients <- function(spread, devices = c("CPU", "CPU")) {
  x <- scale(mtcars[-1])
  loss <- function(w, x, y) sum((x %*% w - y)^2)
  # Without this, the function would take the test's whole frame along.
  environment(loss) <- globalenv()
  gradient <- array_compile(array_grad(loss))
  w <- ggml_array(cos(1:10), device = "cpu")
  whole <- as.numeric(gradient(w, ggml_array(x, device = "cpu"), mtcars$mpg))
  shares <- Map(split(1:32, 1:2), devices, f = function(rows, device) {
    list(gradient = gradient, w = w, x = ggml_array(x[rows, ], device = "cpu"), y = mtcars$mpg[rows], device = device)
  })
  work <- function(share) {
    backend <- ggmlrs::ggml_backend_init_by_name(share$device)
    result <- share$gradient(ggmlrs::array_to(share$w, backend), ggmlrs::array_to(share$x, backend), share$y)
    list(result, ggmlrs::array_device(result), Sys.getpid())
  }
  environment(work) <- baseenv()
  results <- spread(unname(shares), work)
  expect_equal(as.numeric(results[[1]][[1]] + results[[2]][[1]]), whole, tolerance = 1e-5)
  expect_identical(vapply(results, `[[`, "", 2), devices)
  expect_false(Sys.getpid() %in% vapply(results, `[[`, 1L, 3))
}

test_that("gradients spread over parallel's workers, with a device for each", {
  skip_without_gpus(2)
  local_worker_libraries()
  cluster <- parallel::makeCluster(2)
  withr::defer(parallel::stopCluster(cluster))
  expect_shared_gradients(function(...) parallel::clusterApply(cluster, ...), c("Vulkan0", "Vulkan1"))
})

test_that("gradients spread over future's workers", {
  skip_if_not_installed("future")
  local_worker_libraries()
  before <- future::plan(future::multisession, workers = 2)
  withr::defer(future::plan(before))
  expect_shared_gradients(
    function(shares, work) future::value(lapply(shares, function(share) future::future(work(share))))
  )
})

# Debian has no mirai, so this runs in tools/check.
if (nzchar(system.file(package = "mirai"))) {
  test_that("gradients spread over mirai's workers", {
    local_worker_libraries()
    mirai::daemons(2, dispatcher = FALSE)
    withr::defer(mirai::daemons(0))
    expect_shared_gradients(function(shares, work) mirai::mirai_map(shares, work)[])
  })
}

test_that("every kind of function that the package makes can be saved, after it has run", {
  loss <- local(function(x) sum(x^3), globalenv())
  objective <- array_objective(loss)
  for (f in list(
    array_jacobian(loss), array_hessian(loss), array_vectorise(loss), array_grad(array_custom(loss, abs)),
    objective$fn, objective$gr, objective$he
  )) {
    want <- plain(f(c(1, 2)))
    f(c(3, 4))
    expect_identical(plain(round_trip(f)(c(1, 2))), want)
  }
  wide <- ggml_array(16777217L, device = "cpu") + 2
  expect_identical(as.numeric(round_trip(wide)), 16777219)
})
