rows <- matrix(floats_in(quant_fixture("rows")), 1024)
normal <- c(rows[, 1:4])
heavy <- c(rows[, 5:8])
importance <- rows[, 9]
encoders <- exports_like("^quantize_(?!row)(.*)$")
decoders <- exports_like("^dequantize_row_(.*)$")

# Without its sum, a block of Q8_1 is one of Q8_0.
decoders$q8_1 <- function(bytes, count) dequantize_row_q8_0(c(matrix(bytes, 36)[-(3:4), ]), count)

relative_error <- function(name, bytes, values, weights = 1) {
  sqrt(sum(weights * (decoders[[name]](bytes, length(values)) - values)^2) / sum(weights * values^2))
}

test_that("errors are within 2% of ggml's, or less", {
  theirs <- read.csv(test_path("fixtures", "quant", "errors.csv"), row.names = 1)
  expect_setequal(c(rownames(theirs), "q2_0"), names(decoders))
  for (name in rownames(theirs)) {
    for (kind in c("normal", "heavy")) {
      values <- get(kind)
      plain <- ggml_quantize_chunk(type_named(name), values, 4, 1024)
      expect_lt(relative_error(name, plain, values), 1.02 * theirs[name, kind], label = paste(name, kind))
      if (is.null(encoders[[name]])) next
      error <- relative_error(name, encoders[[name]](values, 4, 1024, importance), values, importance)
      expect_lt(error, 1.02 * theirs[name, paste0(kind, "_weighted")], label = paste(name, kind, "weighted"))
      expect_lt(error, relative_error(name, plain, values, importance), label = paste(name, kind, "weighted"))
    }
  }
})

test_that("the plain types give the bytes that define them", {
  values <- floats_in(quant_fixture("plain"))
  for (name in c("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q8_1")) {
    bytes <- ggml_quantize_chunk(type_named(name), values, 32, 32)
    expect_identical(bytes, quant_fixture(paste0(name, "-plain")), label = name)
  }
})

test_that("Q2_0 rounds to -1, 0 or 1 times the largest magnitude, with halves away from zero", {
  bytes <- quantize_q2_0(rep(c(-2, 0.99, 1, -1), 16), 1, 64)
  expect_identical(bytes, as.raw(c(0, 0x40, rep(0 + 1 * 4 + 2 * 16 + 0 * 64, 16))))
})

test_that("the three ways in agree, and ignore a surplus", {
  references <- exports_like("^quantize_row_(.*)_ref$")
  expect_identical(lengths(list(encoders, references)), c(25L, 23L))
  expected <- function(name) ggml_quantize_chunk(type_named(name), normal[1:512], 1, 512)
  for (name in names(encoders)) expect_identical(encoders[[name]](c(normal, NA), 2, 256), expected(name), label = name)
  for (name in names(references)) expect_identical(references[[name]](normal, 512), expected(name), label = name)
  expect_identical(quantize_q4_0(1:32, 1, 32), quantize_q4_0(as.double(1:32), 1, 32))
})

test_that("ggml_quantize_chunk() takes the float types", {
  expect_identical(floats_in(ggml_quantize_chunk(GGML_TYPE_F32, c(1.5, Inf, -2), 3, 1)), c(1.5, Inf, -2))
  expect_identical(ggml_quantize_chunk(GGML_TYPE_F16, c(1, -2), 1, 2), as.raw(c(0, 0x3c, 0, 0xc0)))
  expect_identical(ggml_quantize_chunk(GGML_TYPE_BF16, c(1, -2), 1, 2), as.raw(c(0x80, 0x3f, 0, 0xc0)))
  expect_error(ggml_quantize_chunk(GGML_TYPE_I32, 1, 1, 1), "quantised type", class = "ggml_error_argument")
})

test_that("zeros stay zeros, and doubles beyond F32 saturate", {
  for (name in names(encoders)) {
    expect_true(all(decoders[[name]](encoders[[name]](numeric(256), 1, 256), 256) == 0), label = name)
    huge <- decoders[[name]](encoders[[name]](rep(1e300, 256), 1, 256, numeric(256)), 256)
    expect_true(all(is.finite(huge) & huge > 2000), label = name)
  }
})

test_that("only the ratios of weights matter", {
  expected <- quantize_q4_K(normal, 4, 1024, importance)
  for (factor in 2^c(-600, 600)) expect_identical(quantize_q4_K(normal, 4, 1024, factor * importance), expected)
})

test_that("threads do not change the bytes", {
  threads <- ggml_get_n_threads()
  withr::defer(ggml_set_n_threads(threads))
  expected <- rep(quantize_q4_K(normal, 3, 1024, importance), 50)
  for (count in 1:2) {
    ggml_set_n_threads(count)
    expect_identical(quantize_q4_K(rep(normal[1:3072], 50), 150, 1024, importance), expected)
  }
})

test_that("a time limit stops a long encoding", {
  threads <- ggml_get_n_threads()
  withr::defer(ggml_set_n_threads(threads))
  ggml_set_n_threads(1)
  values <- rep(normal, 1024)
  withr::defer(setTimeLimit())
  limited <- function() {
    setTimeLimit(elapsed = 0.03)
    quantize_iq1_s(values, 4096, 1024)
    setTimeLimit()
  }
  expect_error(limited(), "time limit")
})

test_that("values that a type cannot hold are refused by position", {
  for (bad in c(NA, NaN, Inf, -Inf)) {
    expect_error(
      quantize_q4_0(replace(normal, 40, bad), 2, 32), sprintf("`quantize_q4_0()`: `src_data[40]` is %s,", bad),
      fixed = TRUE, class = "ggml_error_argument"
    )
  }
  expect_error(ggml_quantize_chunk(GGML_TYPE_Q8_0, c(1:31, NA), 1, 32), "`src[32]` is NA", fixed = TRUE)
  expect_error(quantize_q8_0(c(numeric(2^22 + 31), NA), 1, 2^22 + 32), "`src_data[4194336]`", fixed = TRUE)
})

test_that("wrong shapes and weights are refused", {
  shape <- function(call, words) expect_error(call, words, fixed = TRUE, class = "ggml_error_shape")
  argument <- function(call, words) expect_error(call, words, fixed = TRUE, class = "ggml_error_argument")
  shape(quantize_q4_0(1:63, 2, 32), "`src_data` is too short: it has 63 values, but 64 are needed")
  shape(quantize_q4_0(1:64, 2^53, 2^53), "too short")
  shape(quantize_q4_K(normal, 8, 32), "`n_per_row` is 32, but it must be a multiple of 256")
  shape(quantize_row_q4_0_ref(normal, 33), "`n_elements` is 33")
  argument(quantize_q4_0(normal, 0, 32), "`n_rows` must be positive")
  argument(ggml_quantize_chunk(GGML_TYPE_Q4_0, normal, 1, -32), "`n_per_row` must be positive")
  argument(quantize_q4_0(letters, 1, 32), "`src_data` must be a numeric vector")
  shape(quantize_q4_0(normal, 2, 32, rep(1, 31)), "`imatrix` is too short")
  shape(quantize_q4_0(normal, 2, 32, rep(1, 64)), "`imatrix` is too long")
  argument(quantize_q4_0(normal, 2, 32, 1:32), "numeric or NULL")
  for (bad in c(-1, NA, Inf)) {
    argument(quantize_q4_0(normal, 2, 32, replace(rep(1, 32), 7, bad)), paste("`imatrix[7]` is", bad))
  }
})
