a <- matrix(sin(1:60), 12, dimnames = list(letters[1:12], LETTERS[1:5]))
b <- matrix(cos(1:35), 5)

test_that("the products equal base R's, in double on the CPU", {
  for (device in c("cpu", "auto")) {
    expect_equal(ggml_matmul(a, b, device), a %*% b, tolerance = 1e-14)
    expect_equal(ggml_matmul(t(b), b, device, "f16"), t(b) %*% b, tolerance = 1e-14)
    expect_equal(ggml_matmul_f64(as.data.frame(a), 1:5, device), a %*% 1:5, tolerance = 1e-14)
    expect_equal(ggml_crossprod(a, device = device), crossprod(a), tolerance = 1e-14)
    expect_equal(ggml_crossprod(a, a[, 1], device), crossprod(a, a[, 1]), tolerance = 1e-14)
    expect_equal(ggml_tcrossprod(a, t(b), device), tcrossprod(a, t(b)), tolerance = 1e-14)
  }
  expect_identical(ggml_tcrossprod(c(1L, NA), TRUE), matrix(c(1, NA)))
  expect_identical(ggml_matmul(matrix(0, 2, 0), matrix(0, 0, 3)), matrix(0, 2, 3))
  expect_identical(ggml_matmul(2, 3), matrix(6))
})

test_that("on a GPU they are as accurate as was asked", {
  skip_without_gpus()
  error <- function(got) max(abs(got - a %*% b))
  expect_true(error(ggml_matmul(a, b, "gpu")) > 1e-9 && error(ggml_matmul(a, b, "gpu")) < 1e-6)
  expect_lt(error(ggml_matmul(a, b, "gpu", "f16")), 5e-3)
  expect_lt(error(ggml_matmul_f64(a, b, "gpu")), 1e-14)
  expect_equal(ggml_crossprod(a, device = "gpu"), crossprod(a), tolerance = 1e-6)
})

test_that("without a GPU, asking for one warns once; a GPU that fails leaves the work to the CPU", {
  output <- in_child(env = c(GGML_VK_VISIBLE_DEVICES = "99"), {
    note <- function(warning) writeLines(conditionMessage(warning))
    for (round in 1:2) suppressWarnings(withCallingHandlers(cat(ggml_matmul(pi, 1, "gpu") == pi, "\n"), warning = note))
  })
  expect_identical(output, c("`device` is \"gpu\", but there is no GPU. Using the CPU.", "TRUE ", "TRUE "))
  skip_without_gpus()
  for (fault in c("fail_allocation=0", "lose_device=0")) {
    expect_identical(
      in_child(env = c(GGMLRS_VK_TEST = fault), writeLines(format(ggml_matmul(pi, 1, "gpu") == pi))), "TRUE"
    )
  }
})

test_that("a tagged matrix multiplies on either side", {
  tagged <- as_gpu_matrix(a, "cpu", "f16")
  expect_identical(list(tagged@device, tagged@prec, dim(tagged), as.matrix(tagged)), list("cpu", "f16", dim(a), a))
  expect_output(show(tagged), "<ggml_matrix> 12 x 5 (device = cpu, prec = f16)", fixed = TRUE)
  for (code in expression(x %*% b, t(a) %*% x, crossprod(x), crossprod(a, x), tcrossprod(x, x), tcrossprod(t(b), x))) {
    expect_equal(eval(code, list(x = tagged)), eval(code, list(x = a)), tolerance = 1e-14)
  }
  expect_equal(tagged %*% as_gpu_matrix(b, "gpu"), a %*% b, tolerance = 1e-14)
  expect_equal(as.matrix(tagged %*% ggml_array(b, "f64", "cpu")), a %*% b, tolerance = 1e-14)
  expect_identical(as.matrix(as_gpu_matrix(1:2)), matrix(c(1, 2)))
})

test_that("wrong operands are refused", {
  expect_refusals(list(
    list(ggml_matmul(a, a), "shape", "non-conformable arguments: 12 \u00d7 5 and 12 \u00d7 5"),
    list(ggml_matmul(1:3, 1:3), "shape", "non-conformable"),
    list(ggml_crossprod(iris), "argument", "`A$Species`"),
    list(ggml_tcrossprod(a, "b"), "argument", "`B` must be a numeric matrix"),
    list(ggml_matmul(a, b, "tpu"), "argument", "`device` must be"),
    list(as_gpu_matrix(a, prec = "f64"), "argument", "`prec` must be")
  ))
})
