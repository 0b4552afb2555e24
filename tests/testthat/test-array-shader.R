# The buffers are `x`, `y` and so on, and the last is the result.
elementwise_shader <- function(types, body, head = "") {
  skip_without_gpus()
  skip_without_glslc()
  names <- c("x", "y", "z")[seq_along(types)]
  buffers <- sprintf("layout(binding = %d) buffer B%s { %s %s[]; };", seq_along(types) - 1, names, types, names)
  c("#version 450", buffers, head, "void main() { uint i = gl_GlobalInvocationID.x;", body, "}")
}

test_that("a shader is a function of arrays, within compiled code and with no transfer", {
  source <- elementwise_shader(
    rep("float", 3), "z[i] = x[i] * y[i] + n;", "layout(push_constant) uniform P { int n; };"
  )
  f <- array_shader(source, push_constants = function(x, y) nrow(x))
  x <- rippled_matrix(3, 4)
  expect_identical(as.matrix(f(x, 1:12)), x * 1:12 + 3)
  on_gpu <- ggml_array(x, "f32", "Vulkan0")
  program <- function(f) function(x) colSums(f(t(x), f(x + 1, x))^2)
  want <- program(function(x, y) x * c(y) + nrow(x))
  compiled <- array_compile(program(f))
  for (scale in 1:2) expect_values(as.numeric(compiled(scale * on_gpu)), want(scale * x))
  kernels <- array_profile(compiled(on_gpu))
  expect_true(all(kernels$device == "Vulkan0"))
  expect_identical(as.matrix(unserialize(serialize(f, NULL))(x, x)), x^2 + 3)
  expect_error(array_grad(function(x) sum(f(x, x)))(x), "no gradient", class = "ggml_error_unsupported")
  expect_error(f(x), "3 bindings", class = "ggml_error_argument")
})

test_that("its gradient is the user's, which may be a shader too", {
  product <- array_shader(elementwise_shader(rep("float", 3), "z[i] = x[i] * y[i];"))
  f <- array_shader(
    elementwise_shader(rep("float", 3), "z[i] = x[i] * x[i] * y[i];"),
    gradient = function(x, y, cotangent) list(2 * product(product(x, y), cotangent), x^2 * cotangent)
  )
  x <- rippled_matrix(2, 3)
  gradient <- array_grad(function(x) sum(sin(f(x, x + 1))))
  want <- cos(x^2 * (x + 1)) * (3 * x^2 + 2 * x)
  for (each in list(gradient, array_compile(gradient))) expect_values(as.matrix(each(x)), want, 1e-4)
})

test_that("arguments and the result take the types of their bindings", {
  f <- array_shader(elementwise_shader(c("int", "int"), "y[i] = x[2 * i] ^ x[2 * i + 1];"), function(x) length(x) / 2)
  expect_identical(as.vector(f(c(5L, 3L, 1073741824L, 1L))), c(6L, 1073741825L))
})

test_that("unsigned integers keep their whole range, and a binding refuses what it cannot hold", {
  f <- array_shader(elementwise_shader(c("uint", "uint"), "y[i] = ~x[i];"))
  values <- c(0, 1, 2^31 - 1, 2^31, 3e9, 2^32 - 1)
  signed <- array_shader(elementwise_shader(c("int", "float"), "y[i] = x[i];"))
  for (way in list(identity, array_compile)) {
    expect_identical(as.double(way(f)(ggml_array(values, "f64"))), 2^32 - 1 - values)
    for (wrong in list(-1, 2^32, 1.5, NA)) {
      expect_error(as.double(way(f)(ggml_array(c(1, wrong), "f64"))), "whole numbers from 0 to 4294967295")
    }
    expect_error(as.double(way(signed)(2^31)), "argument 1 .* from -2147483648", class = "ggml_error")
  }
})

test_that("a shader sees its result's length, and a gradient of the wrong form is refused", {
  source <- elementwise_shader(
    c("float", "float"), "if (i < y.length()) y[i] = y.length();", "layout(local_size_x = 256) in;"
  )
  expect_identical(unique(as.double(array_shader(source)(numeric(70001)))), 70001)
  slope <- function(gradient) array_grad(function(x) sum(array_shader(source, gradient = gradient)(x)))(matrix(1, 2, 3))
  expect_error(slope(function(x) x), "then the cotangent", class = "ggml_error_argument")
  expect_error(slope(function(x, cotangent) t(x)), "`gradient` gave", class = "ggml_error_shape")
  expect_no_warning(expect_error(onnx_write(array_shader(source), list(1), tempfile()), class = "ggml_error"))
})
