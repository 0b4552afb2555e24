test_on_homes("rearranging agrees with base R", function(device) {
  for_trials(device, 300, function(type) {
    dims <- random_dims()
    codes <- list(
      quote(t(x)), call("aperm", quote(x), sample(length(dims))), quote(aperm(x, resize = FALSE)), quote(drop(x)),
      call("dim<-", quote(x), rev(dims)), quote(c(x, b = y, NULL, 1L)), quote(rep(c(x), 2)), quote(rep(y, each = 2)),
      quote(unname(x)), quote(t(t(y)) + 1L), quote(`dim<-`(t(t(y)), NULL) * y)
    )
    expect_like_base(sample(codes, 1)[[1]], list(x = random_values(dims), y = random_values(2)), device, type)
  })
})

test_on_homes("cbind() and rbind() agree with base R", function(device) {
  for_trials(device, 300, function(type) {
    name <- sample(c("cbind", "rbind"), 1)
    extent <- sample(4, 1)
    block <- function() random_values(if (name == "cbind") c(extent, sample(0:3, 1)) else c(sample(0:3, 1), extent))
    variables <- list(x = block(), y = block(), v = random_values(extent), s = random_values(1))
    parts <- sample(alist(x, y, v, s, named = v, -v, 1, NULL), sample(3, 1))
    expect_like_base(as.call(c(as.name(name), sample(c(sample(alist(x, v), 1), parts)))), variables, device, type)
  })
  x <- ggml_array(diag(2), device = device)
  expect_error(cbind(x, 1:3), "numbers of rows must match", class = "ggml_error_shape")
  expect_identical(cbind(x, data.frame(a = 1:2)), cbind(diag(2), data.frame(a = 1:2)))
})

test_on_homes("sweep() and scale() agree with base R", function(device) {
  for_trials(device, 100, function(type) {
    dims <- random_dims(sample(2:3, 1)) + 1
    margin <- sample(length(dims), sample(2, 1))
    code <- call(
      "sweep", quote(x), margin, quote(stats), sample(list("-", `*`, "pmax", function(a, b) a + rev(b)), 1)[[1]]
    )
    variables <- list(x = random_values(dims), stats = random_values(dims[margin]))
    expect_like_base(code, variables, device, type, list("x", "stats", c("x", "stats"))[[sample(3, 1)]])
  })
  x <- as.matrix(airquality[1:20, 1:4])
  for (code in expression(
    scale(x), scale(x, FALSE), scale(x, 1:4, FALSE), scale(x, TRUE, 4:1), scale(x[, 3]), t(scale(x))
  )) {
    expect_like_base(code, list(x = x), device, "f64")
    expect_like_base(code, list(x = round(x)), device)
  }
  expect_error(
    sweep(ggml_array(x, device = device), 2, 1:3), "3 values, but the margin has 4", class = "ggml_error_shape"
  )
})

test_on_homes("even repeats are those of base R, and need no index", function(device) {
  codes <- expression(
    rep(x, 2, each = 3), rep(x, c(2, 2, 2)), rep(x, rep(2L, 6), each = 2), rep(x, c(2, 1, 2)), rep(x, e = 2, len = 5),
    rep(x, 0), rep(x, 2.5), rep(x[0], 2), rep(x > 1, each = 2), rep(t(x), 2), rep(c(a = x), 2), rep(x)
  )
  for (code in codes) expect_like_base(code, list(x = c(1.5, NA, 3)), device)
  x <- sin(1:300)
  y <- cos(1:200)
  costs <- costs_of(got <- as.numeric(with_arrays({
    rowSums(exp(-outer(ggml_array(x, device = device), ggml_array(y, device = device), "-")^2))
  })))
  expect_values(got, rowSums(exp(-outer(x, y, "-")^2)), 1e-5)
  expect_lt(costs[["bytes"]], 300 * 200)
})
