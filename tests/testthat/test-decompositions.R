# Each is also in the table of `helper-functions.R`, at one small size. These tests cross the panels' boundaries.

normals <- function(rows, columns = rows) withr::with_seed(rows + columns, matrix(stats::rnorm(rows * columns), rows))

orthogonal <- function(rows, columns = rows) qr.Q(qr(normals(rows, columns)))

with_singular_values <- function(values, rows = length(values)) {
  orthogonal(rows, length(values)) %*% (values * orthogonal(length(values))[length(values):1, ]) # nolint: seq.
}

with_eigenvalues <- function(values) {
  a <- orthogonal(length(values)) %*% (values * t(orthogonal(length(values))))
  (a + t(a)) / 2
}

accuracy <- c(f32 = 3e-5, f64 = 1e-13)

types_for <- function(device, turn = 1) affordable(names(accuracy), device, 2, turn)

test_on_homes("systems and Cholesky factors agree with base R", function(device) {
  for (type in types_for(device)) {
    for (side in affordable(c(71, 1, 33, 150), device, 4)) {
      general <- ggml_array(with_singular_values(seq(1, 9, length.out = side)), type, device)
      positive <- ggml_array(with_eigenvalues(seq(1, 9, length.out = side)), type, device)
      b <- normals(side, 3)
      for (f in list(
        function(a, p) solve(a, b), function(a, p) solve(a), function(a, p) chol2inv(chol(p)),
        function(a, p) forwardsolve(t(chol(p)), b), function(a, p) unlist(determinant(a))
      )) {
        got <- with_arrays(f(general, positive))
        expect_near(got, f(plain(general), plain(positive)), accuracy[[type]], paste(type, side, deparse1(body(f))))
        expect_identical(array_device(got), array_device(general))
      }
      expect_identical(c(array_type(solve(general, b)), array_type(chol(positive))), c(type, type))
    }
  }
})

test_on_homes("qr() gives the factors of base R in every shape", function(device) {
  for (type in types_for(device, 2)) {
    shapes <- list(c(1, 1), c(130, 70), c(5, 1), c(35, 90), c(1, 4), c(67, 67), c(3000, 9), c(70000, 3))
    for (shape in affordable(shapes, device, 4, 4)) {
      x <- ggml_array(normals(shape[1], shape[2]), type, device)
      got <- qr(x)
      want <- qr(plain(x))
      label <- paste(type, toString(shape))
      expect_identical(got[c("rank", "pivot")], want[c("rank", "pivot")])
      expect_near(got$qr, want$qr, 10 * accuracy[[type]], label)
      expect_near(got$qraux, want$qraux, 10 * accuracy[[type]], label)
      expect_near(with_arrays(qr.Q(got) %*% qr.R(got)), x, accuracy[[type]], label)
      # Outside with_arrays(), these are the functions of base R.
      expect_near(qr.Q(got) %*% qr.R(got), x, accuracy[[type]], label)
    }
  }
})

test_that("least squares keep their digits on Longley's data, and find collinear columns", {
  design <- cbind(one = 1, as.matrix(longley[1:6]))
  for (type in names(accuracy)) {
    x <- ggml_array(design, type, "cpu")
    got <- with_arrays(qr.solve(x, longley$Employed))
    expect_named(got, colnames(design))
    expect_near(got / qr.solve(plain(x), longley$Employed), rep(1, 7), 1e-10)
  }
  design <- cbind(a = 1, b = 1:9, c = 2:10, d = sin(1:9), e = 0)
  got <- qr(ggml_array(design, "f64", "cpu"))
  expect_identical(got[c("rank", "pivot")], qr(design)[c("rank", "pivot")])
  for (f in c(qr.coef, qr.resid, qr.fitted)) expect_equal(plain(with_arrays(f(got, cos(1:9)))), f(qr(design), cos(1:9)))
  expect_error(with_arrays(qr.solve(got, 1:9)), "singular matrix")
})

test_on_homes("eigen() and svd() are accurate for graded, clustered and missing values", function(device) {
  spectra <- list(2, 10^seq(0, -14, length.out = 40), c(rep(1, 30), 1 + 1:20 * 1e-12, rep(-2, 25)), c(5:1, numeric(70)))
  for (type in types_for(device)) {
    for (values in affordable(c(spectra, list(seq(1, 3, length.out = 140))), device, 5, 2)) {
      label <- paste(type, length(values))
      is_orthonormal <- function(v) expect_near(crossprod(v), diag(length(values)), accuracy[[type]], label)
      a <- ggml_array(with_eigenvalues(values), type, device)
      got <- with_arrays(eigen(a))
      expect_near(got$values, sort(values, TRUE), accuracy[[type]], label)
      expect_near(got$vectors %*% (got$values * t(got$vectors)), a, accuracy[[type]], label)
      is_orthonormal(got$vectors)

      tall <- ggml_array(with_singular_values(values, length(values) + 11), type, device)
      for (x in affordable(list(tall, t(tall)), device, 2)) {
        got <- with_arrays(svd(x))
        expect_near(got$d, sort(abs(values), TRUE), accuracy[[type]], label)
        expect_near(got$u %*% (got$d * t(got$v)), x, accuracy[[type]], label)
        lapply(got[c("u", "v")], is_orthonormal)
      }
    }
  }
})

test_that("spectra survive zeros and extreme scales", {
  for (scale in c(0, 1e-200, 1e200)) {
    a <- with_eigenvalues(1:5) * scale
    x <- ggml_array(a, "f64", "cpu")
    got <- plain(with_arrays(c(eigen(x)$values, svd(x)$d, norm(x, "2"))))
    expect_equal(as.double(with_arrays(norm(x, "F"))), norm(a, "F"))
    expect_equal(got / max(scale, 1e-300), c(5:1, 5:1, 5) * sign(scale))
    if (scale > 0) expect_equal(plain(qr(x)$qr), qr(a)$qr)
  }
})

test_that("an F32 problem that is too ill-conditioned for F32 is solved in double", {
  a <- ggml_array(with_eigenvalues(10^seq(0, -6, length.out = 70)), device = "cpu")
  b <- sin(1:70)
  for (f in list(function(a) solve(a, b), function(a) diag(chol(a))^-1, function(a) 1 / svd(a, 0, 0)$d)) {
    for (got in list(with_arrays(f(a)), array_compile(f)(a))) {
      expect_near(got, f(plain(a)), 1e-6, deparse1(body(f)))
      expect_identical(array_type(got), "f32")
    }
  }
  # This one is mended by iterative refinement.
  a <- ggml_array(with_singular_values(10^seq(0, -4.5, length.out = 70)), device = "cpu")
  expect_near(solve(a, b), solve(plain(a), b), 2e-7)
  # Refining reuses the factors, even in the first call for a shape.
  eliminations <- function(values) {
    a <- ggml_array(with_singular_values(values), device = "cpu")
    sum(array_profile(solve(a, sin(1:71)))$operations == "lu")
  }
  expect_identical(eliminations(10^seq(0, -4.5, length.out = 71)) / eliminations(rep(1, 71)), 1)
  # A solver that leaves a quarter of the error needs many steps, and one that leaves more than half is given up.
  refined <- function(share) {
    doubles <- lapply(list(diag(70), cbind(b, 0)), ggml_array, "f64", "cpu")
    refine(doubles[[1]], doubles[[2]], function(b, transposed) share * b)
  }
  expect_near(refined(0.75), unname(cbind(b, 0)), 2e-7)
  expect_null(refined(0.4))
  # Rounding hides from the F32 factors that this one is singular, and the right side lies in its range.
  singular <- matrix(round(8 * sin(seq_len(70^2)^2)), 70)
  singular[, 70] <- singular[, 1] + 3 * singular[, 2] - singular[, 40]
  expect_error(solve(ggml_array(singular, device = "cpu"), singular[, 3]), "singular")
  slope <- function(a) array_grad(function(a) sum(solve(a, b)))(a)
  expect_near(slope(a), slope(plain(a)), 1e-5)
  expect_near(det(ggml_array(diag(1e3, 70), device = "cpu")) / 1e210, 1, 1e-4)
})

test_on_homes("F32 factors whose pivots grow are not trusted", function(device) {
  a <- diag(100)
  a[lower.tri(a)] <- -0.1875
  a[, 100] <- 1
  expect_near(solve(ggml_array(a, device = device), sin(1:100)), solve(a, sin(1:100)), 1e-6)
  expect_near(solve(ggml_array(a, device = "cpu")), solve(a), 1e-6)
})

test_that("integers reach a decomposition in double without rounding", {
  a <- matrix(100000000L, 2, 2) + diag(1L, 2)
  storage.mode(a) <- "integer"
  x <- ggml_array(a, device = "cpu")
  expect_near(det(x), 200000001, 1e-7)
  expect_near(solve(x, c(1, 0)), c(100000001, -1e8) / 200000001, 1e-6)
  expect_near(chol(x)[2, 2], sqrt(2), 1e-6)
})

test_on_homes("what is an error in base R is one at the call, or when compiled code runs", function(device) {
  on_device <- function(...) ggml_array(rbind(...), "f64", device)
  singular <- on_device(c(1, 2), c(2, 4))
  cases <- list(
    list(chol, on_device(c(1, 2), c(2, 1)), "not positive definite"),
    list(solve, singular, "singular"), list(solve, on_device(c(1, 1), c(1, 1 + 2^-52)), "singular"),
    list(function(x) backsolve(x, 1:2), on_device(c(1, 2), c(3, 0)), "singular"),
    list(function(x) chol2inv(x), on_device(0), "singular"), list(function(x) qr(x)$qr, on_device(1, Inf), "NaN/Inf"),
    list(function(x) eigen(x, TRUE)$values, on_device(NaN), "infinite or missing"),
    list(function(x) svd(x)$d, on_device(1, Inf), "infinite or missing")
  )
  for (case in affordable(cases, device, 8)) {
    f <- case[[1]]
    expect_error(f(plain(case[[2]])))
    expect_error(with_arrays(f(case[[2]])), case[[3]], class = "ggml_error_argument")
    expect_error(as.double(array_compile(f)(case[[2]])), case[[3]], class = "ggml_error")
  }
  expect_error(chol(on_device(c(1, 2), c(2, 1))), "order 2")
  penalised <- function(x) tryCatch(sum(chol(x)), error = function(error) -sum(x))
  expect_near(array_grad(penalised)(singular), rep(-1, 4), 0)
  expect_identical(as.double(det(singular)), 0)
  expect_identical(as.double(solve(on_device(c(1, 0), c(0, 1e-20)), tol = 0)), c(1, 0, 0, 1e20))
  # What a missing value does depends on R's LAPACK.
  fails <- function(code) inherits(try(code, TRUE), "try-error")
  holed <- on_device(c(1, 0), c(NA, 1))
  for (f in c(solve, function(x) chol(t(x)))) expect_identical(fails(f(holed)), fails(f(plain(holed))))
})

test_that("wrong shapes are refused, and empty ones follow base R", {
  wide <- ggml_array(matrix(1:6, 2), device = "cpu")
  empty <- wide[0, 0]
  for (code in expression(
    chol(wide), solve(wide), det(wide), eigen(wide), solve(wide[, 1:2], 1:3), qr.coef(qr(wide), 1:3), chol(empty),
    solve(empty), eigen(empty), svd(empty)
  )) {
    expect_error(eval(bquote(with_arrays(.(code)))), class = "ggml_error_shape")
  }
  expect_identical(det(empty), 1)
  expect_identical(qr(wide[, 0])$rank, 0L)
})

test_that("results have the names of base R, and what arrays do not cover is left to it", {
  a <- matrix(c(4, 1, 2, 3), 2, dimnames = list(c("p", "q"), c("r", "s")))
  b <- cbind(y = 1:2, z = 3:4)
  for (code in expression(
    solve(a), solve(a, 1:2), solve(a, b), solve(b, a), chol(a), determinant(a, FALSE), qr(a), qr.coef(qr(a), b),
    qr.R(qr(a)), qr.resid(qr(a), c(u = 1, v = 2)), backsolve(a, b), eigen(crossprod(a), only.values = TRUE),
    svd(a, 0, 0), svd(a, 0, 1)$v^2, eigen(a), chol(a, pivot = TRUE), qr(a, LAPACK = TRUE), solve(a, c(1i, 2)),
    solve(a[1])
  )) {
    f <- eval(bquote(function(a) .(code)))
    got <- with_arrays(f(ggml_array(a, "f64", "cpu")))
    expect_equal(map_leaves(got, is_array, plain), f(a), label = deparse1(code))
  }
  sides <- list(normals(9, 2), normals(9, 3))
  got <- with_arrays(cancor(ggml_array(sides[[1]], "f64", "cpu"), sides[[2]]))
  expect_near(got$cor, do.call(cancor, sides)$cor, 1e-13)
  expect_near(with_arrays(prcomp(ggml_array(USArrests, "f64", "cpu"))$sdev), prcomp(USArrests)$sdev, 1e-13)
})

test_on_homes("gradients hold across panels", function(device) {
  base <- with_eigenvalues(1:70)
  directions <- list(normals(70), normals(70, 71)[, -1])
  for (g in affordable(list(
    function(a) solve(a, sin(1:70)), function(a) chol(a), function(a) determinant(a)$modulus,
    function(a) qr.coef(qr(a[, 1:40]), sin(1:70)), function(a) eigen(a, TRUE)$vectors^2, function(a) svd(a[, 1:40])$u^2
  ), device, 6, 2)) {
    f <- weighted_total(function(p) g(base + (p[1] * directions[[1]] + p[2] * directions[[2]]) / 100))
    expect_differentiates(f, c(0.1, 0.2), c(0.3, 0.1), device, deparse1(body(g)))
  }
})

test_that("a matrix that is found to be symmetric has a gradient in both triangles", {
  f <- function(p) eigen(matrix(c(2, p, 1), 2))$values[1]
  expect_near(array_grad(f)(c(0.5, 0.5)), differences(f, c(0.5, 0.5)), 1e-7)
})

test_that("a gradient that does not exist is NaN", {
  expect_true(anyNA(as.double(array_grad(function(a) eigen(a)$vectors[1, 1])(diag(2)))))
  expect_near(array_grad(function(a) sum(eigen(a, TRUE)$values^2))(diag(2)), 2 * diag(2), 1e-14)
  expect_false(any(is.finite(as.double(array_grad(det)(rbind(c(1, 2), c(2, 4)))))))
})

test_on_homes("each batches, with its gradient", function(device) {
  stack <- vapply(1:5, function(k) crossprod(normals(3 + k, 3)) + diag(3), diag(3))
  for (g in affordable(list(
    function(a) solve(a, 1:3), function(a) chol2inv(chol(a)), det, function(a) qr.solve(a[, 1:2], 1:3),
    function(a) eigen(a)$vectors^2, function(a) svd(a)$d, function(a) Mod(fft(a))
  ), device, 7)) {
    for (type in types_for(device, 2)) {
      got <- array_vectorise(g)(ggml_array(stack, type, device))
      expect_near(got, apply(stack, 3, g), accuracy[[type]], deparse1(body(g)))
    }
    f <- weighted_total(g)
    total <- function(x) sum(array_vectorise(f)(x))
    want <- apply(stack, 3, function(a) as.double(array_grad(f)(a)))
    expect_near(array_grad(total)(ggml_array(stack, "f64", device)), want, 1e-12, deparse1(body(g)))
  }
  stack[, , 4] <- -stack[, , 4]
  expect_error(as.double(array_vectorise(chol)(ggml_array(stack, device = device))), "not positive definite")
})

test_that("a pseudo-inverse of another package works as written", {
  skip_if_not_installed("MASS")
  x <- outer(1:5, 1:3) + outer(5:1, c(1, 0, 2))
  inverse <- with_arrays(MASS::ginv(ggml_array(x, "f64", "cpu")))
  expect_s3_class(inverse, "ggml_array")
  expect_equal(plain(inverse), MASS::ginv(x))
})
