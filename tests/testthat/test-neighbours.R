test_on_homes("array_knn() finds the nearest rows far from the origin", function(device) {
  points <- ggml_array(matrix(sin((1:600)^2), 200) + 1000, device = device)
  distances <- unname(as.matrix(dist(plain(points))))
  got <- array_knn(points, k = 4)
  expect_values(plain(got$distances), t(apply(distances, 1, sort))[, 1:4])
  expect_values(distances[cbind(1:200, as.integer(got$indices))], as.double(got$distances))
  expect_identical(as.integer(got$indices[, 1]), 1:200)
})

test_that("a row finds itself before its duplicates, in every chunk", {
  points <- rep(1:2100, 2)
  expect_identical(plain(array_knn(points, k = 2)$indices), cbind(1:4200, c(2101:4200, 1:2100)))
  expect_identical(plain(array_knn(points, k = 1)$indices), cbind(1:4200))
})

test_that("the cosine ignores lengths, and bad points are refused", {
  points <- rbind(c(1e30, 0), c(0, 1e-30), c(-3, 3))
  got <- array_knn(ggml_array(points, device = "cpu"), rbind(c(0, 5)), 3, "cosine")
  expect_identical(as.integer(got$indices), c(2L, 3L, 1L))
  expect_values(as.double(got$distances), c(0, 1 - sqrt(0.5), 1))
  expect_identical(dim(array_knn(points, points[0, ], 2)$indices), c(0L, 2L))
  expect_error(array_knn(points, k = 4), class = "ggml_error_argument")
  expect_error(array_knn(points * 0, k = 1, metric = "cosine"), "zeros", class = "ggml_error_argument")
  expect_error(array_knn(points, cbind(1, NA), 1), "`query` has infinite or missing", class = "ggml_error_argument")
  expect_error(array_knn(points, 1:3, 1), class = "ggml_error_shape")
})
