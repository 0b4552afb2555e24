test_on_homes("every function in the table can be vectorised, with its gradient", function(device) {
  batch <- withr::with_seed(2, array(stats::runif(48, 0.1, 0.9), c(4, 4, 3)))
  entries <- unlist(unname(array_function_table[!startsWith(names(array_function_table), "Those that read")]))
  for (code in affordable(entries, device, 40)) {
    f <- weighted_total(entry_function(code))
    one <- function(x) unlist(plain_tree(array_value_grad(f)(x)), use.names = FALSE)
    got <- array_vectorise(array_value_grad(f))(ggml_array(batch, "f64", device))
    expect_near(rbind(plain(got$value), matrix(plain(got$gradient), 16)), apply(batch, 3, one), 1e-9, deparse1(code))
  }
})

test_on_homes("arguments are taken along their own axes, or whole", function(device) {
  x <- matrix(1:6 / 2, 2, dimnames = list(c("a", "b"), NULL))
  w <- ggml_array(matrix(cos(1:9), 3), device = device)
  on_device <- ggml_array(x, device = device)
  expect_identical(plain(array_vectorise(function(column) column * 2)(on_device)), x * 2)
  expect_near(array_vectorise(function(row, w) w %*% row, c(1, NA))(on_device, w), plain(w) %*% t(x), 1e-6)
  by_name <- array_vectorise(function(p, scale, how) list(s = match.fun(how)(p$x * p$k) * scale), c(p = 1))
  expect_near(by_name(how = "sum", list(x = on_device, k = c(1, 10)), 2)$s, 2 * rowSums(x) * c(1, 10), 1e-6)
  expect_near(array_vectorise(function(x, y) x + sum(y), c(1, NA))(y = 1:2, x = on_device[1, ]), x[1, ] + 3, 0)
  nested <- array_vectorise(function(a, b) array_vectorise(function(b) a - b)(b), c(1, NA))
  expect_identical(plain(nested(ggml_array(1:2, device = device), 1:3)), t(outer(1:2, 1:3, "-")))
  expect_identical(dim(array_vectorise(cumsum)(on_device[, 0])), c(2L, 0L))
})

test_that("a batch is one graph, whatever its size", {
  f <- array_vectorise(array_grad(function(x) sum(tanh(diag(3) %*% x)[c(3, 1)])))
  tasks <- function(count) work_of(f(matrix(seq_len(3 * count) / count, 3)))[["tasks"]]
  expect_identical(tasks(1000), tasks(100))
})

test_that("wrong axes are refused", {
  expect_error(array_vectorise(`[`)(1:2, factor(1:2)), "convert it", class = "ggml_error_argument")
  expect_error(array_vectorise(sum, 0), "`along` must be", class = "ggml_error_argument")
  expect_error(array_vectorise(sum, 3)(diag(2)), "only 2 axes", class = "ggml_error_shape")
  expect_error(array_vectorise(`+`)(1:2, 1:3), "2, 3", class = "ggml_error_shape")
  expect_error(array_vectorise(function(a, b) a, c(z = 1))(1, 2), "named by", class = "ggml_error_argument")
})
