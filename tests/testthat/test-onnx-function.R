# The operators themselves are held to the standard's node tests, by tools/onnx.

dense_weight <- wave(1, c(3, 100))
dense_file <- function(...) {
  onnx_file(
    list(node_message("MatMul", c("x", "w"), "h"), node_message("Add", c("h", "b"), "y")),
    list(x = list("n", 3), b = 1),
    weights = list(tensor_message("w", c(t(dense_weight)), c(3, 100))), ...
  )
}

test_on_homes("a model takes R's indexing, by name or by position, and plans each shape once", function(device) {
  f <- onnx_function(dense_file(), device)
  for (rows in c(2, 5, 0)) {
    x <- wave(2, c(rows, 3))
    expect_values(f(x, 1)$y, x %*% dense_weight + 1)
    expect_identical(work_of(result <- f(b = 2, x))[["plans"]], 0)
    expect_values(result$y, x %*% dense_weight + 2)
  }
  expect_identical(array_device(f(diag(3), 1)$y), array_device(ggml_array(0, device = device)))
  expect_values(unserialize(serialize(f, NULL))(ggml_array(diag(3)), 1)$y, dense_weight + 1)
})

test_that("a function prints its ports, and names the input that is wrong", {
  f <- onnx_function(dense_file(), "cpu")
  expect_output(print(f), "2 nodes and 300 weights.*x f32 \\[n, 3\\].*Outputs:\n  y")
  expect_error(
    f(diag(2), 1), "`x` has the shape [2, 2], but the model takes [n, 3]", fixed = TRUE, class = "ggml_error_shape"
  )
  cases <- alist(
    "`b` is missing" = f(diag(3)), "no input `z`" = f(diag(3), 1, z = 1), "too many" = f(diag(3), 1, 1),
    "`x` must be" = f("a", 1), "no weight \"v\"" = f(diag(3), 1, .weights = list(v = 1)),
    "`w` has the shape" = f(diag(3), 1, .weights = list(w = t(dense_weight)))
  )
  for (case in seq_along(cases)) expect_error(eval(cases[[case]]), names(cases)[case], class = "ggml_error")

  lookup <- onnx_function(device = "cpu", onnx_file(
    list(node_message("Gather", c("table", "x"), "y")), list(x = structure(2, code = 7)),
    weights = list(tensor_message("table", c(10, 20, 30)))
  ))
  expect_values(lookup(c(-1, 0))$y, c(30, 10))
  expect_error(lookup(c(0.5, 1)), "`x` has 0.5, but its type is int64", class = "ggml_error_argument")
  expect_values(lookup(ggml_array(c(-1L, 0L), device = "cpu"))$y, c(30, 10))
  for (wrong in list(0.5, NA_integer_, Inf)) {
    expect_error(lookup(ggml_array(c(1L, wrong), device = "cpu")), sprintf("`x` has %s, but its type", wrong))
    expect_error(array_compile(function(y) y * lookup(c(1L, wrong))$y)(1), sprintf("`x` has %s, but its type", wrong))
    expect_error(array_compile(function(x) lookup(x)$y)(c(1L, wrong)), "`x` has a value that its type, int64, cannot")
  }
  expect_values(array_compile(function(x) lookup(x)$y)(c(-1, 0)), c(30, 10))
  for (index in c(3, -4)) expect_error(lookup(c(0, index)), "out of range", class = "ggml_error")
})

test_that("a model has gradients by its inputs and its weights, and may take another type", {
  f <- onnx_function(dense_file(), "cpu")
  x <- wave(2, c(2, 3))
  expect_values(onnx_weights(f)$w, dense_weight)
  loss <- function(p) sum(f(p$x, 0, .weights = p$weights)$y^2) / 2
  for (slope in list(array_grad(loss), array_compile(array_grad(loss)))) {
    slopes <- slope(list(x = x, weights = onnx_weights(f)))
    expect_values(slopes$x, x %*% tcrossprod(dense_weight), 1e-5)
    expect_values(slopes$weights$w, crossprod(x) %*% dense_weight, 1e-5)
  }
  halved <- onnx_function(dense_file(), "cpu", "f16")
  expect_identical(array_type(environment(halved)$model$file$graph$weights$w$data), "f16")
  expect_values(halved(diag(3), 0)$y, as.matrix(ggml_array(dense_weight, "f16", "cpu")), 0)
  expect_values(onnx_function(dense_file(), "cpu", "f64")(0 * x, pi)$y, matrix(pi, 2, 100), 0)
})

test_that("all that is not supported is listed at once, wherever it stands", {
  branch <- graph_message(list(node_message("Hidden", "x", "z")), list(), "z")
  path <- onnx_file(list(
    node_message("Foo", "x", "a", domain = "com.example"), node_message("Pad", c("x", "x"), "unused", mode = "mirror"),
    node_message("If", "x", "b", then_branch = branch, else_branch = branch), node_message("Gelu", "x", "c"),
    node_message("ReduceSum", "x", "d", axes = I(0L), keepdims = 2L), node_message("Cast", "x", "e", to = 17L),
    node_message("Concat", "x", "f"), node_message("Relu", c("x", "x"), "y", alpha = 1)
  ))
  error <- expect_error(onnx_function(path, "cpu"), class = "ggml_error_unsupported")
  faults <- c(
    "Foo of the domain \"com.example\"", "mirror for the attribute `mode` of Pad", "the operator Hidden",
    "Gelu in opset 17", "`axes` of ReduceSum", "2 for the attribute `keepdims`", "17 for the attribute `to`",
    "Concat without `axis`", "Relu with 2 inputs", "`alpha` of Relu"
  )
  for (fault in faults) expect_match(conditionMessage(error), fault, fixed = TRUE)
  expect_error(onnx_function(dense_file(opset = 99)), "opset 99", class = "ggml_error_unsupported")
})

test_that("an operator follows the rules of its opset", {
  x <- wave(1, c(2, 2, 2))
  softmax <- function(opset) {
    onnx_function(onnx_file(list(node_message("Softmax", "x", "y")), list(x = dim(x)), opset = opset), "cpu")(x)$y
  }
  expect_values(softmax(12), proportions(exp(x), 1))
  expect_values(softmax(13), proportions(exp(x), 1:2))
})

test_that("a function of the file takes its attributes from each call", {
  local_function <- function(name, nodes, ...) {
    c(field(1, name), field(4, "in"), field(5, "out"), field(7, nodes), field(10, "local"), field(11, list(...)))
  }
  leaky <- local_function(
    "Leaky", list(node_message("LeakyRelu", "in", "out", alpha = quote(slope))), attribute_message("slope", 0.5)
  )
  nodes <- list(
    node_message("Leaky", "x", "h", domain = "local"), node_message("Leaky", "h", "y", slope = 3, domain = "local")
  )
  expect_values(onnx_function(onnx_file(nodes, functions = list(leaky)), "cpu")(c(-2, 2))$y, c(-3, 2))
  endless <- local_function("Leaky", list(node_message("Leaky", "in", "out", domain = "local")))
  expect_error(onnx_function(onnx_file(nodes, functions = list(endless))), "nests more than 32", class = "ggml_error")
})

test_that("shapes may depend on the data, and a value may have six axes on its way", {
  places <- onnx_function(onnx_file(list(node_message("NonZero", "x", "y")), list(x = 3)), "cpu")
  expect_identical(plain_tree(c(places(c(0, 1, 1)), places(c(1, 0, 0)))), list(y = t(c(1, 2)), y = t(0)))

  shape <- c(2L, 3L, 2L, 2L, 3L, 2L)
  order <- c(6L, 1L, 4L, 2L, 5L, 3L)
  nodes <- list(
    node_message("Reshape", c("x", "shape"), "a"), node_message("Transpose", "a", "b", perm = order - 1L),
    node_message("ReduceMax", "b", "c", axes = c(1L, 4L)), node_message("Sub", c("b", "c"), "d"),
    node_message("Flatten", "d", "y", axis = 0L)
  )
  x <- wave(1, 144)
  moved <- aperm(aperm(array(x, rev(shape))), order)
  want <- aperm(sweep(moved, c(1, 3, 4, 6), apply(moved, c(1, 3, 4, 6), max)))
  expect_values(
    c(onnx_function(onnx_file(nodes, list(x = 144), weights = list(tensor_message("shape", shape))), "cpu")(x)$y),
    c(want)
  )
})

test_that("layers that are written out run as kernels, with the same values", {
  constants <- Map(tensor_message, c("two", "epsilon", "root", "one", "half"), c(2, 0.1, sqrt(2), 1, 0.5), list(NULL))
  nodes <- list(
    node_message("ReduceMean", "x", "mean", axes = I(-1L)), node_message("Sub", c("x", "mean"), "centred"),
    node_message("Pow", c("centred", "two"), "squares"),
    node_message("ReduceMean", "squares", "variance", axes = I(-1L)),
    node_message("Add", c("epsilon", "variance"), "sum"), node_message("Sqrt", "sum", "size"),
    node_message("Div", c("centred", "size"), "q"), node_message("Transpose", "x", "keys", perm = c(0L, 1L, 3L, 2L)),
    node_message("MatMul", c("q", "keys"), "products"), node_message("Div", c("products", "two"), "scores"),
    node_message("Add", c("scores", "mask"), "masked"), node_message("Softmax", "masked", "shares"),
    node_message("MatMul", c("shares", "x"), "mixed"), node_message("Div", c("mixed", "root"), "scaled"),
    node_message("Erf", "scaled", "erf"), node_message("Add", c("erf", "one"), "twice"),
    node_message("Mul", c("mixed", "half"), "halved"), node_message("Mul", c("twice", "halved"), "y")
  )
  f <- onnx_function(onnx_file(nodes, list(x = c(1, 1, 3, 4), mask = c(3, 3)), weights = constants), "cpu")
  x <- wave(1, c(3, 4))
  # The last row has no open key, and so weighs them all alike.
  mask <- rbind(0, c(0, -Inf, -3e38), -3e38)
  q <- (x - rowMeans(x)) / sqrt(rowMeans((x - rowMeans(x))^2) + 0.1)
  mixed <- proportions(exp(rbind((tcrossprod(q, x) / 2 + mask)[1:2, ], 0)), 1) %*% x
  profile <- array_profile(y <- f(array(x, c(1, 1, 3, 4)), mask)$y)
  expect_values(c(y), c(mixed * pnorm(mixed)), 1e-5)
  expect_match(toString(profile$operations), "norm.*flash_attn_ext.*gelu_erf")
})

test_that("a classifier gives its labels, and a table of its probabilities", {
  labels <- c("low", "high")
  nodes <- list(
    node_message("Scaler", "x", "scaled", offset = c(1, 2), scale = c(2, 1), domain = "ai.onnx.ml"),
    node_message(
      "LinearClassifier", "scaled", c("label", "scores"), coefficients = c(-1, 0, 1, 0), intercepts = c(0, 0),
      classlabels_strings = labels, post_transform = "LOGISTIC", domain = "ai.onnx.ml"
    ),
    node_message("ZipMap", "scores", "shares", classlabels_strings = labels, domain = "ai.onnx.ml")
  )
  result <- onnx_function(
    onnx_file(nodes, list(x = list("n", 2)), c("label", "shares")), "cpu"
  )(data.frame(a = c(3, 0), b = 1))
  expect_identical(result$label, c("high", "low"))
  expect_equal(as.matrix(result$shares), cbind(low = plogis(c(-4, 2)), high = plogis(c(4, -2))), tolerance = 1e-6)
})

test_that("external weights must lie whole in the model's folder", {
  root <- withr::local_tempdir()
  dir.create(file.path(root, "model"))
  for (place in c("outside.bin", "model/inside.bin")) file_of(little(c(9, 1, 2), 4), file.path(root, place))
  with_weights_in <- function(location, offset = "4") {
    entries <- list(c(field(1, "location"), field(2, location)), c(field(1, "offset"), field(2, offset)))
    weight <- c(field(1, 2), field(2, 1), field(8, "w"), field(13, entries), field(14, 1))
    path <- file.path(root, "model", "model.onnx")
    onnx_function(onnx_file(list(node_message("Mul", c("x", "w"), "y")), weights = list(weight), path = path), "cpu")
  }
  expect_values(with_weights_in("inside.bin")(c(3, 3))$y, c(3, 6))
  escapes <- c("../outside.bin", file.path(root, "outside.bin"))
  if (.Platform$OS.type == "unix" && file.symlink(escapes[2], file.path(root, "model", "link"))) {
    escapes <- c(escapes, "link")
  }
  for (location in escapes) {
    expect_error(with_weights_in(location), "outside the model's folder", class = "ggml_error_file")
  }
  expect_error(with_weights_in("inside.bin", "8"), "cut short", class = "ggml_error_file")
  expect_error(with_weights_in("absent.bin"), "absent.bin.*does not exist", class = "ggml_error_file")
})

test_that("a damaged file is an error of ours, or still a model", {
  path <- withr::local_tempfile()
  bytes <- bytes_in(onnx_write(function(x) array_softmax(x %*% diag(2), 2) > 0.5, list(x = diag(2)), path, batch = 1))
  for (length in c(0, 1, seq(2, length(bytes) - 1, 37))) {
    expect_error(onnx_function(file_of(bytes[seq_len(length)], path)), "cut short", class = "ggml_error_file")
  }
  withr::local_seed(as.integer(Sys.getenv("GGMLRS_SEED", 1)))
  faults <- replicate(if (Sys.getenv("GGMLRS_TEST_CASES") == "all") 20000 else 300, {
    file_of(replace(bytes, sample(length(bytes), 1), as.raw(sample(c(0:12, 0:255), 1))), path)
    outcome <- tryCatch(suppressWarnings(onnx_function(path, "cpu")(diag(2))), error = identity)
    is_fault <- inherits(
      outcome, "error"
    ) && (!inherits(outcome, "ggml_error") || inherits(outcome, "ggml_error_internal"))
    if (is_fault) conditionMessage(outcome) else ""
  })
  expect_identical(setdiff(faults, ""), character())
  expect_error(
    onnx_function(onnx_file(list(node_message("Neg", "z", "y")))), "\"z\" is used before", class = "ggml_error_file"
  )
  short <- list(tensor_message("y", 1:3 / 2, 4))
  expect_error(
    onnx_function(onnx_file(list(), weights = short)), "has 12 bytes, but needs 16", class = "ggml_error_file"
  )
})

test_that("a function that was saved in version 1 still runs", {
  expect_values(readRDS(test_path("fixtures", "onnx-1.rds"))(diag(3), 1)$y, dense_weight + 1)
})

test_that("a weight that F16 cannot hold keeps its type", {
  mask <- tensor_message("mask", rep(-1e9, 900), c(30, 30))
  path <- onnx_file(list(node_message("Add", c("x", "mask"), "y")), list(x = 1), weights = list(mask))
  expect_values(onnx_function(path, "cpu", type = "f16")(0)$y, matrix(-1e9, 30, 30))
})

test_on_homes("a type of 16 bits rounds the operands of attention, written out or not", function(device) {
  x <- wave(3, c(2, 2, 5, 16))
  rounded <- as.array(ggml_array(x, "bf16", "cpu"))
  written_out <- list(
    node_message("Transpose", "x", "keys", perm = c(0L, 1L, 3L, 2L)), node_message("MatMul", c("x", "keys"), "scores"),
    node_message("Softmax", "scores", "weights"), node_message("MatMul", c("weights", "x"), "y")
  )
  for (nodes in list(written_out, list(node_message("Attention", c("x", "x", "x"), "y", scale = 1)))) {
    path <- onnx_file(nodes, list(x = dim(x)), opset = 23)
    for (type in list(NULL, "bf16")) {
      head <- (if (is.null(type)) x else rounded)[2, 1, , ]
      y <- onnx_function(path, device, type)(x)$y
      expect_identical(array_type(y), "f32")
      expect_values(y[2, 1, , ], proportions(exp(tcrossprod(head)), 1) %*% head, 1e-5)
    }
  }
})

test_on_homes("arrays of any type serve for logical inputs, if they hold only 0 and 1", function(device) {
  f <- onnx_function(onnx_file(list(node_message("Not", "x", "y")), list(x = structure(2, code = 9))), device)
  for (call in list(f, array_compile(function(x) f(x)))) {
    for (x in list(c(TRUE, FALSE), 1:0, c(1, 0))) {
      expect_identical(as.vector(call(ggml_array(x, device = device))$y), c(FALSE, TRUE))
    }
    for (x in list(c(TRUE, NA), 2:1, c(1, 0.5))) expect_error(call(ggml_array(x, device = device)), "`x` has")
  }
})

test_that("dividing an integer by zero is an error", {
  integers <- structure(2, code = 6)
  for (operator in c("Div", "Mod")) {
    path <- onnx_file(list(node_message(operator, c("a", "b"), "y")), list(a = integers, b = integers))
    f <- onnx_function(path, "cpu")
    expect_values(f(c(7, 9), c(2, 4))$y, if (operator == "Div") 3:2 else c(1, 1))
    expect_error(f(c(7, 9), c(2, 0)), "divides an integer by zero")
  }
})

test_that("a checked input of three axes stays whole within a trace", {
  f <- onnx_function(onnx_file(list(node_message("Neg", "x", "y")), list(x = structure(2:4, code = 6))), "cpu")
  x <- array(1:24, 2:4)
  expect_values(array_compile(function(x) f(x)$y)(x), -x)
})

test_that("an error of shapes names the inputs whose open extents differ", {
  f <- onnx_function(onnx_file(list(node_message("Add", c("a", "b"), "y")), list(a = list("n"), b = list("n"))), "cpu")
  expect_values(f(1:3, 1)$y, 2:4)
  expect_error(f(1:3, 1:2), "\"n\" is 3 in `a`, but 2 in `b`", class = "ggml_error_shape")
})

test_that("a convolution whose attributes do not suit its weights is refused", {
  convolved <- function(shape, ...) {
    path <- onnx_file(
      list(node_message("Conv", c("x", "w"), "y", ...)), list(x = c(1, 2, 4, 4)),
      weights = list(tensor_message("w", rep(1, prod(shape)), shape))
    )
    onnx_function(path, "cpu")(array(1, c(1, 2, 4, 4)))$y
  }
  expect_values(c(convolved(c(1, 2, 3, 3), kernel_shape = c(3L, 3L))), rep(18, 4))
  expect_error(convolved(c(1, 2, 3, 3), kernel_shape = c(2L, 2L)), "`kernel_shape` is [2, 2]", fixed = TRUE)
  expect_error(convolved(c(1, 2, 3, 3), strides = c(1.5, 1.5)), "attribute `strides`")
  expect_error(convolved(c(1, 2, 3)), "do not suit data")
  expect_error(convolved(c(2, 1, 3, 3), group = 3L), "in 3 groups")
})

test_that("a product of 32-bit integers wraps exactly", {
  nodes <- list(node_message("Cast", "x", "i", to = 6L), node_message("Mul", c("i", "i"), "y"))
  f <- onnx_function(onnx_file(nodes, list(x = 1)), "cpu", type = "f64")
  # The square of 2^31 - 1 is 2^62 - 2^32 + 1.
  expect_equal(as.numeric(f(2^31 - 1)$y), 1)
})

test_that("an LSTM clips its gates, and not its memory", {
  weights <- list(tensor_message("w", rep(1, 4), c(1, 4, 1)), tensor_message("r", rep(0, 4), c(1, 4, 1)))
  node <- node_message("LSTM", c("x", "w", "r"), "y", hidden_size = 1L, clip = 0.7)
  f <- onnx_function(onnx_file(list(node), list(x = c(4, 1, 1)), weights = weights), "cpu")
  gate <- plogis(0.7)
  expect_values(as.numeric(f(array(5, c(4, 1, 1)))$y), gate * tanh(cumsum(gate^(1:4)) * tanh(0.7)))
})

test_on_homes("products of bytes take any zero points, for a batch and for a single row", function(device) {
  bytes <- function(seed, dims) array((seq_len(prod(dims))^2 * seed) %% 257 %% 256, dims)
  x <- bytes(3, c(2, 3, 500))
  for (case in 1:4) {
    signed <- case <= 2
    # Weights of this size are kept on the device. In every other case they span only half of the bytes.
    w <- pmin(pmax(bytes(5, c(500, 9)), 64 * case %% 2), 255 - 63 * case %% 2) - 128 * signed
    zeros <- if (signed) 0 else 255 - 31 * (0:8)
    model <- function(shape) {
      onnx_function(device = device, onnx_file(
        list(
          node_message("MatMulInteger", c("x", "w", "x0", "w0"), "sums"), node_message("Cast", "sums", "y", to = 1L),
          node_message("QLinearMatMul", c("x", "small", "x0", "w", "small", "w0", "one", "x0"), "rounded")
        ),
        list(x = structure(shape, code = 2)), c("y", "rounded"),
        list(
          bytes_message("w", t(w), signed, dim(w)), bytes_message("w0", zeros, signed), bytes_message("x0", 77, FALSE),
          tensor_message("small", 2^-6), tensor_message("one", 1)
        )
      ))
    }
    sums <- array(matrix(x - 77, 6) %*% sweep(w, 2, rep_len(zeros, 9)), c(2, 3, 9))
    results <- model(dim(x))(x)
    expect_identical(as.double(results$y), c(sums))
    expect_identical(as.double(results$rounded), c(pmin(pmax(round(sums / 4096) + 77, 0), 255)))
    expect_identical(as.double(model(500)(x[2, 3, ])$y), sums[2, 3, ])
    expect_error(model(499)(x[1, 1, -1]), "cannot be multiplied", class = "ggml_error_shape")
  }
})

test_on_homes("a dynamically quantised product rounds its input, and scales its sums", function(device) {
  w <- matrix((seq_len(130 * 37)^2 * 5) %% 257 %% 256, 130) - 128
  # From -16 to 47.75, so that the scale is 1/4 and the zero point 64. Some lie halfway between two bytes.
  x <- array(c(-16, 47.75, (seq_len(2 * 7 * 130 - 2)^2 %% 499) / 8 - 15), c(2, 7, 130))
  for (scales in list(0.5, 2^-(1:37 %% 3))) {
    f <- onnx_function(device = device, onnx_file(
      list(
        node_message("DynamicQuantizeLinear", "x", c("bytes", "scale", "x0")),
        node_message("MatMulInteger", c("bytes", "w", "x0", "w0"), "sums"),
        node_message("Cast", "sums", "reals", to = 1L),
        node_message("Mul", c("scales", "scale"), "both"), node_message("Mul", c("reals", "both"), "y")
      ),
      list(x = dim(x)), "y",
      list(bytes_message("w", t(w), TRUE, dim(w)), bytes_message("w0", 3, TRUE), tensor_message("scales", scales))
    ))
    wanted <- sweep(matrix(round(4 * x) / 4, 14) %*% (w - 3), 2, rep_len(scales, 37), `*`)
    expect_identical(as.double(f(x)$y), c(wanted))
    expect_true(all(is.na(as.double(f(replace(x, 5, NaN))$y))))
  }
})

test_that("inputs are checked again when their names, kinds or shapes change", {
  f <- onnx_function(onnx_file(list(node_message("Sub", c("a", "b"), "y")), list(a = 2, b = 2)), "cpu")
  expect_identical(as.double(f(a = 3:4, b = 1:2)$y), c(2, 2))
  expect_identical(as.double(f(b = 3:4, a = 1:2)$y), c(-2, -2))
  expect_error(f(b = 3:5, a = 1:2), "`b` has the shape", class = "ggml_error_shape")
  expect_error(f(b = c("3", "4"), a = 1:2), "`b` must be", class = "ggml_error_argument")
})
