random_sparse <- function(rows, columns, density = 0.3) {
  withr::with_seed(rows + columns, Matrix::rsparsematrix(rows, columns, density))
}

dense_of <- function(x) if (is_sparse_array(x)) as.matrix(x) else plain(x)

test_that("every kind of sparse matrix is taken, and is saved", {
  skip_if_not_installed("Matrix")
  square <- random_sparse(5, 5)
  dimnames(square) <- list(letters[1:5], LETTERS[1:5])
  for (m in list(
    square, methods::as(square, "TsparseMatrix"), methods::as(square, "RsparseMatrix"), Matrix::forceSymmetric(square),
    Matrix::triu(square), Matrix::Diagonal(3), Matrix::Diagonal(x = 1:3), square != 0, methods::as(square, "nMatrix"),
    methods::as(c(2L, 1L, 3L), "pMatrix"), square * 0, square[0, ]
  )) {
    x <- unserialize(serialize(ggml_array(m, "f64", "cpu"), NULL))
    expect_s3_class(x, "ggml_sparse")
    expect_equal(as.matrix(x), as.matrix(m) * 1, label = class(m))
    expect_near(x %*% seq_len(ncol(m)), as.matrix(m %*% seq_len(ncol(m))), 1e-14, class(m))
  }
  expect_output(print(ggml_array(square, device = "cpu")), "f32 [5 x 5] with 8 entries on CPU", fixed = TRUE)
  square@i[1] <- 99L
  expect_error(ggml_array(square), class = "ggml_error_argument")
})

test_that("sparse and complex arrays that were saved in version 1 open whole", {
  saved <- readRDS(test_path("fixtures", "parts-1.rds"))
  expect_identical(as.matrix(saved$sparse), matrix(c(2, 0, 5, 0, 0, 1), 3, dimnames = list(NULL, c("a", "b"))))
  expect_identical(as.double(saved$sparse %*% c(1, 10)), c(2, 0, 15))
  expect_identical(as.complex(saved$complex), c(1 + 3i, 2 + 4i))
})

test_on_homes("products agree with dense ones, also where a column has several segments", function(device) {
  skip_if_not_installed("Matrix")
  m <- random_sparse(3000, 7, 0.8)
  m[, 3] <- 0
  for (type in c("f32", "f64")) {
    x <- ggml_array(m, type, device)
    for (width in affordable(c(1, 5, 16, 20, 50, 70), device, 6, 2)) {
      right <- matrix(sin(seq_len(7 * width)), 7)
      left <- matrix(cos(seq_len(3000 * width)), width)
      tolerance <- c(f32 = 1e-5, f64 = 1e-13)[[type]]
      expect_near(x %*% right, as.matrix(m) %*% right, tolerance, paste(type, width))
      expect_near(left %*% x, left %*% as.matrix(m), tolerance, paste(type, width))
    }
    expect_identical(c(array_type(x %*% right), array_device(left %*% x)), c(type, array_device(x)))
  }
})

test_that("each function gives what the dense matrix would, and stays sparse if it keeps zeros", {
  skip_if_not_installed("Matrix")
  m <- Matrix::sparseMatrix(c(1, 2, 5, 2, 4, 6, 1, 3), rep(1:4, each = 2), x = c(2, -1, 0.5, 3, -0.25, 1.5, -2, 4))
  dimnames(m) <- list(letters[1:6], LETTERS[1:4])
  holds <- function(code, is_kept) {
    f <- eval(bquote(function(x, y) .(code)))
    other <- m[6:1, ]
    for (run in c(function(f) f, function(f) function(...) with_arrays(f(...)), array_compile)) {
      got <- run(f)(ggml_array(m, "f64", "cpu"), ggml_array(other, "f64", "cpu"))
      expect_identical(is_sparse_array(got), is_kept, label = deparse1(code))
      expect_equal(dense_of(got) * 1, f(as.matrix(m), as.matrix(other)) * 1, label = deparse1(code))
    }
  }
  lapply(expression(
    t(x), -x, x * 2, 1:6 * x, x / 1:6, x^2, x > 0, x * as.matrix(m), sweep(x, 2, 1:4, "/"), sweep(x, 1, 1:6, `*`),
    abs(x), log1p(abs(x)), round(x, 1), x + y, x * y, x - x, x[c(5, 2, 2), -1], x[, c("C", "A", "C")],
    x[1:6 > 2, ], is.na(x), x[2, , drop = FALSE], cbind(one = 1, x, y), rbind(x, diag(4), z = 1:4),
    x > 0 | y < 0, unname(x), crossprod(x[, 1:2], y[, 3:4])
  ), holds, TRUE)
  lapply(expression(
    x + 1, 1 / x, x^0, exp(x), x == y, !x, x / c(0, 1:5), x[3, ], x[2, 3], x[5:9], rowSums(x), colSums(x), rowMeans(x),
    colMeans(x), sum(x), mean(x), range(abs(x)), sweep(x, 2, 1:4), crossprod(x, 1:6), tcrossprod(diag(4), x), 1:6 %*% x,
    `[<-`(x, 1, 2, value = 9), `[<-`(x, x > 0, value = 0), c(x, 1), pmax(x, 0.1), as.numeric(x), as.matrix(x)
  ), holds, FALSE)
  x <- ggml_array(m, "f64", "cpu")
  expect_equal(dense_of(crossprod(x)), crossprod(as.matrix(m)))
  expect_equal(dense_of(tcrossprod(x + 0 * x)), tcrossprod(as.matrix(m)))
  for (f in c(function(x) x[x > 0], function(x) c(1, x), function(x) ifelse(x > 0, x, 2), sd, cor, diag)) {
    expect_equal(plain(with_arrays(f(x))), f(as.matrix(m)))
  }
  expect_near(array_grad(function(p) sum((x * p)[x > 0]))(1), sum(m@x[m@x > 0]), 1e-14)
  m[2, 2] <- NA
  expect_equal(plain(colMeans(ggml_array(m, "f64", "cpu"), na.rm = TRUE)), colMeans(as.matrix(m), na.rm = TRUE))
  expect_error(x[7, ], "out of bounds", class = "ggml_error_argument")
  expect_error(x %*% 1:5, class = "ggml_error_shape")
})

test_on_homes("a sparse design has gradients, by its entries too", function(device) {
  skip_if_not_installed("Matrix")
  m <- random_sparse(9, 4, 0.5)
  x <- ggml_array(m, "f64", device)
  start <- c(0.3, -0.2, 0.5, 0.1)
  design <- function(b) sum(log1p(exp(as.numeric(m %*% b)))) + sum(as.numeric(Matrix::crossprod(m, rep_len(b, 9)))^2)
  expect_differentiates(design, start, rev(start), device, "a matrix of Matrix")
  scaled <- function(x) function(b) sum(sin(sweep(x, 2, b, "*") %*% b^2))
  expect_near(array_grad(scaled(x))(start), differences(scaled(as.matrix(m)), start), 1e-7)
  if (identical(device, "cpu")) {
    expect_near(array_hessian(scaled(x))(start), array_hessian(scaled(as.matrix(m)))(start), 1e-12)
    starts <- cbind(start, rev(start))
    want <- apply(starts, 2, differences, f = scaled(as.matrix(m)))
    expect_near(array_vectorise(array_grad(scaled(x)))(starts), want, 1e-7)
    expect_equal(as.matrix(array_grad(function(x) sum(x^2))(x)), 2 * as.matrix(m))
  }
})

test_that("with Matrix attached, its generics still take arrays", {
  skip_if_not_installed("Matrix")
  output <- in_child({
    library(Matrix)
    design <- sparseMatrix(1:5, c(1, 2, 1, 2, 1), x = 1:5)
    f <- function(p) sum(qr.resid(qr(cbind(1, 1:5)^p), c(1, 3, 2, 5, 4))^2) + sum((design %*% diag(2)) %*% c(p, 1))
    writeLines(format(all.equal(as.numeric(array_grad(f)(1)), (f(1 + 1e-6) - f(1 - 1e-6)) / 2e-6, tolerance = 1e-6)))
  })
  expect_identical(utils::tail(output, 1), "TRUE")
})

test_that("a huge one takes memory by its entries, and is never made dense", {
  skip_if_not_installed("Matrix")
  m <- Matrix::sparseMatrix(seq(1, 1e6, 100), rep_len(c(7, 2e5, 1:97), 1e4), x = 1:1e4, dims = c(1e6, 2e5))
  x <- ggml_array(m, "f64", "cpu")
  expect_identical(as.double(rowSums(2 * x)), 2 * Matrix::rowSums(m))
  expect_identical(as.double(sum(crossprod(x))), sum(Matrix::crossprod(m)))
  expect_near(array_grad(function(b) sum(m %*% b))(numeric(2e5)), Matrix::colSums(m), 0)
  for (f in c(exp, as.matrix, function(x) x + 1)) expect_error(f(x), "dense", class = "ggml_error_memory")
})

test_on_homes("array_svd() finds the leading values and vectors", function(device) {
  skip_if_not_installed("Matrix")
  m <- random_sparse(500, 200, 0.1) %*% Matrix::Diagonal(x = 1 + 20 / 1:200)
  cases <- list(
    list(m, "f32", TRUE, FALSE), list(m, "f64", TRUE, TRUE), list(Matrix::t(m), "f64", FALSE, TRUE),
    list(as.matrix(m) + 100, "f32", TRUE, FALSE), list(m[, 1:20], "f64", 1:20, 20:1), list(m * 0, "f32", FALSE, FALSE),
    list(tcrossprod(as.matrix(m[, 1:3]), matrix(sin(1:600), 200)), "f64", FALSE, FALSE)
  )
  for (case in affordable(cases, device, 7, 5)) {
    seed <- random_seed()
    got <- lapply(array_svd(ggml_array(case[[1]], case[[2]], device), 6, case[[3]], case[[4]]), plain)
    expect_identical(random_seed(), seed)
    a <- scale(as.matrix(case[[1]]), case[[3]], case[[4]])
    tolerance <- c(f32 = 2e-5, f64 = 1e-8)[[case[[2]]]]
    expect_near(got$d, svd(a)$d[1:6], tolerance)
    expect_near(a %*% got$v, sweep(got$u, 2, got$d, "*"), 10 * tolerance)
    expect_near(c(crossprod(got$u), crossprod(got$v)), c(diag(6), diag(6)), tolerance)
  }
  expect_error(array_svd(cbind(1, 1:3), 1, TRUE, TRUE), "column 1", class = "ggml_error_argument")
  expect_error(array_svd(cbind(NA, 1:3), 1), "missing", class = "ggml_error_argument")
  expect_error(array_grad(function(x) array_svd(x, 1)$d)(diag(2)), class = "ggml_error_trace")
})

test_that("array_svd() finds every copy of a repeated value", {
  balanced <- diag(300)[rep(1:300, 2), ]
  cases <- list(
    list(diag(200), "f64", 2), list(diag(200), "f32", 2), list(balanced, "f32", 20), list(balanced, "f64", 5),
    list(diag(c(rep(1, 24), 0.99, 0.98, seq(0.5, 0, length.out = 474))), "f64", 18)
  )
  for (case in cases) {
    k <- case[[3]]
    got <- lapply(array_svd(ggml_array(case[[1]], case[[2]], "cpu"), k), plain)
    tolerance <- c(f32 = 2e-5, f64 = 1e-8)[[case[[2]]]]
    expect_near(got$d, sort(sqrt(colSums(case[[1]]^2)), decreasing = TRUE)[1:k], tolerance)
    expect_near(c(crossprod(got$u), crossprod(got$v)), c(diag(k), diag(k)), tolerance)
  }
})

test_that("decompositions make a sparse array dense", {
  skip_if_not_installed("Matrix")
  x <- ggml_array(Matrix::sparseMatrix(c(1:3, 1), c(1:3, 3), x = c(2, 3, 4, 1)), "f64", "cpu")
  expect_near(det(x), 24, 1e-12)
  expect_near(with_arrays(norm(x)), 5, 0)
  expect_near(with_arrays(solve(x, c(3, 3, 4))), c(1, 1, 1), 1e-12)
  expect_near(with_arrays(svd(x)$d), svd(as.matrix(x))$d, 1e-12)
})
