# The result of one node on the input `x`, and on weights with the names of `...`.
lenient_result <- function(node, x, ..., opset = 13) {
  weights <- Map(tensor_message, ...names(), list(...))
  onnx_run(
    onnx_load(onnx_file(list(node), list(x = length(x)), weights = weights, opset = opset), "cpu"), list(x = x)
  )$y
}

scaling_file <- function() {
  nodes <- list(node_message("Mul", c("x", "w"), "h"), node_message("Neg", "h", "y"))
  onnx_file(nodes, list(x = list("n", 2, 3)), weights = list(tensor_message("w", c(1, 10, 100))))
}

test_on_devices("a model runs on flat values, and describes itself", function(backend) {
  on_gpu <- !ggml_backend_is_host(backend)
  model <- onnx_load(scaling_file(), if (on_gpu) "vulkan" else "other", dtype = "fp16")
  expect_identical(onnx_summary(model), list(
    ir_version = 8L, opset_version = 17L, producer = "tests", graph_name = "test", n_nodes = 2L, n_initializers = 1L,
    ops = c("Mul", "Neg")
  ))
  expect_identical(list(model$dtype, onnx_inputs(model)), list("f16", list(x = c(1L, 2L, 3L))))
  expect_output(print(model), "^ONNX Model")
  for (x in list(1:6, matrix(1:6, 2))) {
    expect_identical(onnx_run(model, list(x = x)), list(y = -matrix(1:6 * c(1, 10, 100), 3)))
  }
  info <- onnx_device_info(model)
  expect_identical(info$backends, c(if (on_gpu) "Vulkan0", "CPU"))
  expect_identical(c(info$gpu_ops > 0, info$cpu_ops > 0, info$actual_backend == "CPU"), c(on_gpu, !on_gpu, !on_gpu))
})

test_that("shapes are fixed at load, but predict() takes any number of samples", {
  expect_warning(model <- onnx_load(scaling_file(), "cpu", list(x = c(2, 2, 3), z = 1)), "unknown input")
  expect_identical(dim(onnx_run(model, list(x = 1:12))$y), c(3L, 2L, 2L))
  x <- wave(1, c(5, 2, 3))
  expect_warning(result <- predict(model, x, batch_size = 4), "batch_size")
  expect_equal(result, -sweep(x, 3, c(1, 10, 100), `*`), tolerance = 1e-6)
  expect_identical(onnx_graph_info(model, producer_of = "h")$op_type, "Mul")
  expect_identical(onnx_graph_info(model, consumer_of = "h")$output, "y")
  expect_error(predict(model, aperm(x, c(1, 3, 2))), "samples first", class = "ggml_error_shape")
  expect_error(predict(model, list(z = x)), "Missing input", class = "ggml_error")
  expect_refusals(list(
    list(onnx_run(model, list(z = 1)), "argument", "inference failed"),
    list(onnx_run(model, list(x = 1:11)), "shape", "12 numbers"),
    list(onnx_load(file_of(charToRaw("no model")), "cpu"), "file", "no ONNX model")
  ))
})

test_that("models that break the standard run as they do in ggmlR", {
  x <- c(-1, 2, -3, 4)
  node <- function(operator, inputs = "x", ...) node_message(operator, inputs, "y", ...)
  expect_values(lenient_result(node("Silu", domain = "vendor", unknown = 1L), x), x * plogis(x))
  expect_values(lenient_result(node("Gelu"), x), x * pnorm(x))
  expect_values(lenient_result(node("Clip", min = 0, max = 3), x), c(0, 2, 0, 3))
  expect_values(lenient_result(node("ReduceMean", c("x", "axes")), x, axes = 0L), 0.5)
  expect_values(
    lenient_result(c(node("Softmax"), field(5, c(field(1, "axis"), field(20, 2), field(3, 2^32 - 1)))), x),
    proportions(exp(x))
  )
  expect_values(lenient_result(node("Cast"), x), x)
  expect_values(lenient_result(node("RMSNormalization"), x), x / sqrt(mean(x^2)), 1e-5)
  expect_values(lenient_result(node("Add", c("x", "w")), x, w = 1:2), x + 1:2)
  expect_values(lenient_result(node("Where", c("w", "x", "w")), x, w = c(1, 0, 0, 1)), c(-1, 0, 0, 4))
  expect_values(lenient_result(node("QuantizeLinear", c("x", "s", "z")), x, s = 8, z = 1), x / 8 + 1)
  expect_values(lenient_result(node("QLinearAdd", c(rep(c("x", "s", "z"), 2), "s", "z")), x, s = 0.5, z = 1), 2 * x - 1)
  expect_values(lenient_result(node("QLinearSigmoid", c("x", "s", "z", "s", "z")), x, s = 2, z = 0), plogis(2 * x) / 2)
  expect_values(
    lenient_result(node("QLinearConcat", c("s", "z", rep(c("x", "s", "z"), 2)), axis = 0L), x, s = 2, z = 1), c(x, x)
  )
  expect_null(lenient_result(node("Reshape", c("x", "shape")), x, shape = 3L))
  expect_message(expect_null(lenient_result(node("Unknown"), x)), "unsupported op")
  expect_error(lenient_result(node("Add", c("x", "w")), x, w = 1:3), "repeat", class = "ggml_error_shape")
  expect_error(onnx_function(onnx_file(list(node("Silu")))), class = "ggml_error_unsupported")
})
