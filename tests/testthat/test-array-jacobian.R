test_on_homes("a Jacobian has results by parameters, whichever are more", function(device) {
  p <- c(a = 0.5, b = 2, c = -1)
  tall <- function(p, times) p[["a"]] * exp(p[["c"]] * times) + p[["b"]]^2
  wide <- function(p, times) c(first = sum(p^2), second = prod(p))
  for (f in list(tall, wide)) {
    for (transform in list(identity, array_compile)) {
      got <- transform(array_jacobian(f))(ggml_array(p, "f64", device), 1:5 / 2)
      expect_near(got, differences(function(p) f(p, 1:5 / 2), p), 1e-8)
      expect_identical(dimnames(got), list(names(f(p, 1:5 / 2)), names(p)))
    }
  }
})

test_on_homes("nested lists count in the order of unlist()", function(device) {
  p <- list(m = ggml_array(diag(2) + 1, "f64", device), inner = list(s = 3))
  f <- function(p) list(sum(p$m^2) * p$inner$s^2, extra = p$m[1, ])
  flat <- function(f) function(x) unlist(f(list(m = matrix(x[1:4], 2), inner = list(s = x[5]))))
  expect_near(array_jacobian(f)(p), differences(flat(f), c(2, 1, 1, 2, 3)), 1e-8)
  hessian <- array_hessian(f)(p)
  expect_near(hessian, rbind(cbind(diag(18, 4), 12 * c(2, 1, 1, 2)), c(12 * c(2, 1, 1, 2), 20)), 1e-12)
  expect_identical(colnames(hessian), c("m1", "m2", "m3", "m4", "inner.s"))
})

test_that("a Hessian has a gradient, and may be zero", {
  expect_near(array_grad(function(x) sum(diag(array_hessian(function(x) sum(x^4))(x))))(c(1, 2)), c(24, 48), 1e-12)
  expect_identical(plain(array_hessian(sum)(c(1, 2))), matrix(0, 2, 2))
  expect_identical(plain(array_jacobian(function(x) 1:3)(c(1, 2))), matrix(0, 3, 2))
})

test_that("all the columns are one graph", {
  tasks <- function(count) work_of(array_hessian(function(x) log(sum(exp(x))))(seq_len(count) / count))[["tasks"]]
  expect_identical(tasks(200), tasks(100))
})
