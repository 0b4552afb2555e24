signal_of <- function(dims) array(sin(seq_len(prod(dims))^2), dims)

expect_same_complex <- function(got, want, tolerance, label) {
  expect_s3_class(got, "ggml_complex")
  expect_identical(list(dim(got), names(got)), list(dim(want), names(want)), label = label)
  expect_near(c(Re(got), Im(got)), c(Re(want), Im(want)), tolerance, label)
}

test_on_homes("fft() takes any length and rank", function(device) {
  shapes <- list(1, 1009, 2, c(6, 50), 49, 4096, 251, 2 * 263, c(3, 1, 5, 4), 3^7, c(64, 35), 61 * 67, c(420, 3))
  for (dims in affordable(shapes, device, 11, 2)) {
    for (type in c("f32", "f64")) {
      x <- ggml_array(signal_of(dims), type, device)
      tolerance <- c(f32 = 3e-6, f64 = 1e-12)[[type]]
      label <- paste(type, toString(dims))
      spectrum <- with_arrays(fft(x))
      expect_same_complex(spectrum, fft(plain(x)), tolerance, label)
      expect_same_complex(with_arrays(fft(spectrum, inverse = TRUE)) / length(x), plain(x), tolerance, label)
      expect_identical(c(array_type(Re(spectrum)), array_device(Im(spectrum))), c(type, array_device(x)))
    }
  }
})

test_that("complex arrays behave as complex values do", {
  values <- c(a = 0.5, b = -2, c = 3, d = 0.25)
  x <- ggml_array(values, "f64", "cpu")
  for (code in expression(
    -z, z + x, x - z, z * z, 2 / z, z / 1i, z^-3, z^0, z^0.3, 2^z, z^z, exp(z), log(z), sqrt(z), Conj(z), cumsum(z),
    sum(z), mean(z), z[-1], z[[2]], rev(z), t(z), rep(z, 2), c(z, 1, 2i), `[<-`(z, 2:3, value = 1i),
    `dim<-`(z, c(2, 2)), lapply(z, Conj)$b, fft(x[0])
  )) {
    f <- eval(bquote(function(x, z) .(code)))
    z <- with_arrays(fft(x))
    expect_same_complex(with_arrays(f(x, z)), f(values, fft(values)), 1e-13, deparse1(code))
    if (!identical(code[[1]], quote(fft))) expect_same_complex(f(x, z), f(values, fft(values)), 1e-13, deparse1(code))
  }
  for (code in expression(
    c(0, z[-1]), c(x, z), cbind(z, 1), ifelse(x > 0, z, 1i), outer(1:2, 1:4 * 1i) %*% z, unlist(z)
  )) {
    f <- eval(bquote(function(x, z) .(code)))
    expect_same_complex(with_arrays(f(x, z)), f(values, fft(values)), 1e-13, deparse1(code))
  }
  expect_error(with_arrays(matrix(z, 2)), "complex array", class = "ggml_error_argument")
  expect_equal(as.complex(z), unname(fft(values)))
  expect_equal(sin(z), sin(fft(values)))
  expect_identical(plain(z == z[1]), c(a = TRUE, b = FALSE, c = FALSE, d = FALSE))
  expect_error(z < 1, "invalid operation", class = "ggml_error_argument")
  expect_output(print(z), "<ggml_complex> f64 [4] on CPU", fixed = TRUE)
  expect_equal(as.complex(unserialize(serialize(z, NULL))), as.complex(z))
  expect_equal(as.complex(array_compile(function(z) z * 1i)(z)), as.complex(z) * 1i)
})

test_that("the modulus neither overflows nor spoils a gradient at zero", {
  parts <- ggml_array(c(3e30, 3e-30, 0, Inf), device = "cpu")
  expect_identical(as.double(Mod(with_arrays(as.complex(parts)))), as.double(parts))
  expect_near(with_arrays(Mod(complex(real = parts, imaginary = parts)))[1:2] / parts[1:2], rep(sqrt(2), 2), 1e-6)
  expect_near(array_grad(function(x) sum(Mod(fft(x))^2))(c(1, 1)), c(4, 4), 1e-14)
})
