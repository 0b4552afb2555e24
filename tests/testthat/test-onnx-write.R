# tools/onnx holds all these cases to the standard's checker and to onnxruntime.

test_that("what is written reads back with its names, its shapes and its values", {
  skip_if_not_installed("jsonlite")
  cases <- export_cases()
  path <- withr::local_tempfile()
  for (name in names(cases)[!startsWith(names(cases), "everyday")]) {
    want <- exported_case(cases[[name]], path)
    got <- do.call(onnx_function(path, "cpu"), want$inputs)
    expect_named(got, names(want$outputs))
    for (output in names(got)) expect_values(got[[output]], want$outputs[[output]], 1e-4, paste(name, output))
  }
})

test_that("inputs keep their kinds, and plain doubles take the type", {
  path <- withr::local_tempfile()
  f <- function(x, at, flags, word) list(sum = sum(x[at] * flags) * nchar(word))
  for (type in c("f32", "f64")) {
    onnx_write(f, list(diag(2), 1:2, c(TRUE, NA), word = "abc"), path, type, batch = c(at = 1, flags = 1))
    read <- onnx_function(path, "cpu")
    ports <- c(
      "x", type, "[2, 2]", "at", "int64", "[batch]", "flags", "bool", "[batch]", "Outputs:", "sum", type, "[1]"
    )
    expect_match(
      gsub(" +", " ", paste(capture.output(read), collapse = " ")), paste(ports, collapse = " "), fixed = TRUE
    )
  }
  expect_identical(as.double(read(diag(pi, 2), c(4, 2, 1), c(TRUE, TRUE, FALSE))$sum), 3 * pi)
})

test_that("a fitted model predicts the same from its file, for any number of samples", {
  model <- fitted_with(on_cpu(ggml_default_mlp(4, 3, hidden_layers = 8)), iris[1:4], iris$Species)
  path <- onnx_write(model, iris[1:2, 1:4], withr::local_tempfile())
  expect_values(onnx_function(path, "cpu")(x = iris[1:4])$output, predict(model, iris), 1e-5)
})

test_that("what ONNX cannot express is named, and the old file stays", {
  path <- withr::local_tempfile(lines = "old")
  x <- list(x = diag(2) + 1)
  as_users <- list2env(list(x = x, path = path), parent = globalenv())
  expect_refusals(env = as_users, list(
    list(onnx_write(function(x) lgamma(x), x, path), "unsupported", "`lgamma`"),
    list(onnx_write(function(x) pgamma(x, 2), x, path), "unsupported", "ONNX has no way"),
    list(onnx_write(function(x) chol(x), x, path), "unsupported", "`chol`"),
    list(onnx_write(function(x) if (x[1] > 0) x else -x, x, path), "unsupported", "reads the values"),
    list(onnx_write(function(x) x * log(nrow(x)), x, path, batch = 1), "unsupported", "size of the batch"),
    list(onnx_write(function(x) Reduce(`+`, asplit(x, 1)), x, path, batch = 1), "unsupported", "size of the batch"),
    list(onnx_write(function(x) cumprod(x), list(1:3 / 2), path, batch = 1), "unsupported", "size of the batch"),
    list(onnx_write(function(x) head(x, 50), x, path, batch = 1), "unsupported", "size of the batch"),
    list(onnx_write(function(x) x * (nrow(x) %% 2), x, path, batch = 1), "unsupported", "size of the batch"),
    list(onnx_write(function(x) list(x = x), x, path), "argument", "must all differ"),
    list(onnx_write(function(x) "a", x, path), "argument", "numbers"),
    list(onnx_write(function(x) x, x, path, batch = 3), "argument", "batch"),
    list(onnx_write(function(x) x, x, file.path(path, "below")), "file", "cannot be written")
  ))
  expect_error(
    onnx_write(function(x) array_dropout(x, 0.5), x, path), "random numbers", class = "ggml_error_unsupported"
  )
  expect_identical(readLines(path), "old")
})

test_that("a file that does not suit the size of its own example gives a warning", {
  path <- withr::local_tempfile()
  first_ten <- function(x) colMeans(head(x, 10))
  expect_warning(onnx_write(first_ten, list(x = diag(2)), path, batch = 1), "does not give the results")
  expect_silent(onnx_write(first_ten, list(x = diag(12)), path, batch = 1))
})

test_that("a mean over the batch is written for any width, and a missing logical is false", {
  path <- withr::local_tempfile()
  onnx_write(function(x) list(mean = mean(x), above = x > 0), list(x = matrix(0.5, 2, 3)), path, batch = 1)
  f <- onnx_function(path, "cpu")
  expect_values(f(matrix(1:600, 200))$mean, 300.5)
  expect_identical(as.vector(f(rbind(c(1, NaN, -1)))$above), c(TRUE, FALSE, FALSE))
})
