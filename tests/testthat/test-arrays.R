test_on_homes("values go in and come out", function(device) {
  for (x in list(
    1.5, c(a = 1L, b = NA), matrix(c(TRUE, NA), 1), ripple(c(2, 3, 1, 2, 2)), numeric(), matrix(0, 0, 3)
  )) {
    for (type in c("f32", "f16", "bf16", "f64")) expect_identical(plain(ggml_array(x, type, device)), x)
  }
  expect_identical(as.matrix(ggml_array(mtcars, "f64", device)), as.matrix(mtcars))
  rounded <- vapply(c("f64", "f32", "f16", "bf16"), function(type) as.numeric(ggml_array(c(pi, 0), type, device))[1], 1)
  expect_identical(unname(rounded), c(pi, 13176795 / 2^22, 3.140625, 3.140625))
})

test_on_homes("types are promoted, and plain values take those that they meet", function(device) {
  new <- function(type, x = c(1, 2)) ggml_array(x, type, device)
  types <- list(
    f32 = new("f32") + c(0.1, 0.2), f16 = new("f16") * 0.1, f32 = new("f16") + new("bf16"),
    f64 = new("f32") * new("f64"),
    f32 = new("f32") + new("f64", 1:2), f64 = (new("f64") > 1) / 3, f32 = sum(new("f16")),
    integer = new("f32", 1:2) * 2L,
    logical = new("f16") > 1, bf16 = array_cast(new("f32", 1:2), "bf16"), integer = array_cast(new("f32"), "integer"),
    f64 = array_softmax(1:2), f32 = array_softmax(1:2) * new("f32")
  )
  expect_identical(unname(vapply(types, array_type, "")), names(types))
  expect_true(as.logical(new("f32", 0.1) == 0.1))
  expect_identical(as.vector(array_cast(new("f32", c(-2.7, 0, NA, 1e10)), "integer")), c(-2L, 0L, NA, NA))
  expect_identical(as.vector(array_cast(new("f32", c(-2.7, 0, NA)), "logical")), c(TRUE, FALSE, NA))
})

test_on_homes("tensors and arrays are copies of each other", function(device) {
  ctx <- ggml_init()
  tensor <- new_holding(ctx, matrix(1:6, 2), GGML_TYPE_F16)
  x <- ggml_array(ggml_transpose(ctx, tensor), device = device)
  ggml_set_f32(tensor, numeric(6))
  ggml_free(ctx)
  expect_identical(list(array_type(x), as.matrix(x)), list("f16", t(matrix(c(1, 2, 3, 4, 5, 6), 2))))
  copy <- as_ggml_tensor(x * 2)
  expect_identical(as.matrix(copy), as.matrix(x) * 2)
  expect_identical(array_device(ggml_array(copy, device = device)), array_device(x))
  ggml_set_f32(as_ggml_tensor(x), numeric(6))
  expect_identical(as.vector(ggml_array(as_ggml_tensor(x > 2), device = device)), c(0L, 1L, 1L, 0L, 1L, 1L))
})

test_that("arrays move between devices, and meet on the GPU", {
  gpus <- lapply(0:1, open_gpu)
  x <- ggml_array(c(a = 1, b = 2), device = "cpu")
  first <- array_to(x, gpus[[1]])
  second <- array_to(first * 2, gpus[[2]])
  results <- list(first, second, x + second, first + second, array_to(second, "cpu"), ggml_array(x, device = "gpu"))
  expect_identical(
    vapply(results, array_device, ""), paste0(c("Vulkan0", "Vulkan1", "Vulkan1", "Vulkan0", "CPU", "Vulkan0"))
  )
  expect_identical(plain_tree(results), lapply(c(1, 2, 3, 3, 2, 1), `*`, c(a = 1, b = 2)))
})

test_that("a GPU without doubles leaves them to the CPU", {
  skip_without_gpus()
  output <- in_child(env = c(GGMLRS_VK_TEST = "doubles=none"), {
    x <- ggml_array(c(1, 1e-12), "f64", "gpu")
    cat(array_device(x), as.numeric(sum(x) - 1) > 0, as.numeric(sum(x > 0)), as.numeric(crossprod(x[2:1])), "\n")
  })
  expect_identical(output, "Vulkan0 TRUE 2 1 ")
})

test_on_homes("work is lazy and fused, and plans are found by structure", function(device) {
  x <- ggml_array(matrix(ripple(c(40, 30)), 40), device = device)
  expect_identical(work_of(y <- exp(x) * tanh(x) + x)[["runs"]], 0)
  expect_identical(work_of(as.matrix(y))[-1], c(runs = 1, tasks = 1))
  expect_identical(work_of(as.matrix(y))[["runs"]], 0)
  expect_identical(work_of(array_eval(sum(x), list(x * 2, max(x))))[["runs"]], 1)
  layer <- function(rate) as.matrix(array_softmax(sweep(x %*% matrix(rate, 30, 8), 2, 1:8 * rate, "+"), along = 1))
  expect_identical(work_of(layer(1))[-1], c(runs = 1, tasks = 2))
  expect_identical(work_of(for (rate in 1:5 / 7) layer(rate))[1:2], c(plans = 0, runs = 5))
})

test_that("what a loop needs again is kept, and not computed twice", {
  w <- ggml_array(diag(8), device = "cpu")
  advance <- function() {
    w <<- w %*% w
    as.numeric(sum(w))
  }
  for (round in 1:5) advance()
  expect_identical(work_of(for (round in 1:50) advance()), c(plans = 0, runs = 50, tasks = 100))
})

test_that("a long loop takes linear work and bounded memory", {
  x <- ggml_array(numeric(1000), device = "cpu")
  before <- live_bytes()
  work <- work_of(for (round in 1:100000) x <- x + 1)
  expect_identical(as.numeric(x), rep(100000, 1000))
  expect_true(work[["plans"]] <= 3 && work[["tasks"]] < 100000 / 4 && work[["runs"]] > 100)
  expect_gt(work_of(for (round in 1:2001) x <- t(x))[["runs"]], 5)
  expect_identical(as.matrix(x), matrix(100000, 1, 1000))
  gc()
  expect_lt(live_bytes() - before, 2^20)
})

test_that("functions that know nothing of arrays read them", {
  values <- c(3, 1, 4, 1.5, 9, 2.5)
  x <- ggml_array(values, device = "cpu") + 0
  for (f in list(sd, median, quantile, order, which.max, pnorm, diff, sort, summary, paste, function(x) outer(x, x))) {
    expect_equal(plain_tree(f(x)), f(values))
  }
  square <- rbind(c(2, 1, 0), c(1, 3, 0), c(2, 1, 0))
  for (f in list(
    unique, duplicated, det, isSymmetric, function(x) subset(x, x[, 1] > 1, 2:3), function(x) boxplot(x, plot = FALSE),
    function(x) convolve(x[, 1], x[, 2]), function(x) Mod(-fft(x)[2, ]), function(x) ifelse(x > 1, "a", "b")
  )) {
    expect_equal(plain_tree(f(ggml_array(square, "f64", "cpu"))), f(square))
  }
  expect_identical(if (any(x > 8) && max(x) < 10) "both", "both")
  expect_equal(coef(lm(y ~ x, data.frame(x = x, y = 2 * x))), c("(Intercept)" = 0, x = 2))
  expect_equal(optim(0, function(m) sum((x - m)^2), method = "BFGS")$par, mean(values), tolerance = 1e-3)
  expect_identical(ggml_get_f32(new_holding(ggml_init(), x * 2)), values * 2)
})

test_that("attaching masks only generics, which change nothing for ordinary objects", {
  shared <- intersect(
    getNamespaceExports("ggmlrs"), unlist(lapply(c("base", "stats", "utils", "graphics"), getNamespaceExports))
  )
  generics <- c("crossprod", "tcrossprod", "rowSums", "colSums", "rowMeans", "colMeans", "sweep", "pmin", "pmax")
  expect_setequal(setdiff(shared, c("%*%", "dim")), generics)
  x <- as.matrix(mtcars[1:4, 1:3])
  halve <- function(a, b) a / 2
  for (code in expression(
    crossprod(x), tcrossprod(x, x[1:2, ]), rowSums(mtcars), colMeans(x, TRUE), colSums(Titanic, dims = 2),
    pmin(Sys.Date(), NA),
    pmax(c(a = "x"), "y"), pmax(1:2, NA, na.rm = TRUE), sweep(x, 2, 1:3), sweep(x, 1, 1, "halve"), rowMeans(x)
  )) {
    expect_identical(eval(code), eval(replace(code, 1, list(call("::", quote(base), code[[1]])))))
  }
})

test_that("arrays print with their type and device", {
  x <- ggml_array(matrix(1:4 / 2, 2), device = "cpu")
  expect_identical(capture.output(x), c("<ggml_array> f32 [2 x 2] on CPU", capture.output(matrix(1:4 / 2, 2))))
  expect_identical(
    capture.output(str(list(a = x > 1)))[2], " $ a: <ggml_array> logical [2 x 2] on CPU FALSE FALSE TRUE TRUE"
  )
  large <- capture.output(print(ggml_array(volcano, "f16", "cpu")))
  expect_identical(large[-1], c(capture.output(volcano[1:10, 1:6]), "(the first 10 x 6)"))
})

test_that("what cannot be an array is refused", {
  expect_refusals(list(
    list(ggml_array("a"), "argument", "`x` must be"),
    list(ggml_array(factor(1)), "argument", "<factor>"),
    list(ggml_array(iris), "argument", "`x$Species` must be numeric"),
    list(ggml_array(1, "f8"), "argument", "`type` must be"),
    list(ggml_array(1, device = "tpu"), "argument", "`device` must be"),
    list(ggml_array(array(0, rep(1, 6))), "unsupported", "6 axes, but an array has at most 5"),
    list(array_cast(1, "complex"), "argument", "`type` must be"),
    list(as_ggml_tensor(NA), "argument", "cannot hold")
  ))
  output <- in_child(env = c(GGML_VK_VISIBLE_DEVICES = "99"), {
    writeLines(
      c(array_device(ggml_array(1)), tryCatch(ggml_array(1, device = "gpu"), ggml_error_device = function(e) "no"))
    )
  })
  expect_identical(output, c("CPU", "no"))
})

test_on_homes("integers keep their values beside reals", function(device) {
  id <- ggml_array(c(20240100L, 20240101L), "f32", device)
  for (same in list(floor(id)[2], c(id, 0)[2], max(id, 0), replace(id, 1, 0)[2], (id + 1)[1], pmax(id, 0.5)[2])) {
    expect_identical(as.numeric(same), 20240101)
  }
  expect_identical(as.numeric(array_which_max(ggml_array(1:4000 == 3001, "bf16", device)) - 1), 3000)
  mixed <- data.frame(id = 20240101L, x = 0.5)
  expect_error(ggml_array(mixed, device = device), "`x\\$id`", class = "ggml_error_argument")
})

test_that("other code treats an array as its plain value", {
  b <- ggml_array(c(1, 2, 3), "f64", "cpu")
  written_in_place <- stats::numericDeriv(quote(as.numeric(sum(b^2))), "b", list2env(list(b = b)))
  expect_equal(c(attr(written_in_place, "gradient")), c(2, 4, 6), tolerance = 1e-6)
  copy <- unclass(ggml_array(1:3 / 2, "f16", "cpu"))
  copy[1] <- 1e6
  expect_identical(c(unserialize(serialize(copy, NULL))), c(1e6, 1, 1.5))
  expect_true(all.equal(b, c(1, 2, 3)))
  # Matrix takes an S4 object for no matrix.
  expect_false(isS4(b))
  expect_identical(array_device(ggml_array(1, device = array_device(b))), "CPU")
  path <- withr::local_tempfile(fileext = ".safetensors")
  ggml_write_tensors(list(w = b + 2^24), path)
  expect_identical(as.numeric(ggml_read_tensors(path)$w), 2^24 + 1:3)
})
