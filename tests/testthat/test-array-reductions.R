test_on_homes("summaries agree with base R", function(device) {
  for_trials(device, 300, function(type) {
    name <- sample(c("sum", "prod", "max", "min", "range", "any", "all", "mean"), 1)
    variables <- list(x = random_values(pmin(random_dims(), 3)), y = random_values(2))
    code <- as.call(c(as.name(name), quote(x), if (name != "mean" && runif(1) < 0.3) quote(y), na.rm = runif(1) < 0.5))
    # Of nothing but missing integers, base R's extremes are infinite doubles.
    if (!all(is.na(variables$x)) || length(variables$x) == 0) {
      expect_like_base(code, variables, device, type, is_lazy = length(variables$x) > 0)
    }
  })
  expect_like_base(quote(range(x, finite = TRUE)), list(x = c(2, Inf, NA, -1)), device)
  expect_like_base(quote(mean(x, trim = 0.25)), list(x = c(2, 9, 4, -1)), device, is_lazy = FALSE)
})

test_on_homes("row and column totals agree with base R", function(device) {
  for_trials(device, 150, function(type) {
    name <- sample(c("rowSums", "colSums", "rowMeans", "colMeans"), 1)
    code <- call(name, quote(x), na.rm = runif(1) < 0.5, dims = sample(2, 1, prob = c(3, 1)))
    expect_like_base(code, list(x = random_values(random_dims())), device, type)
  })
})

test_on_homes("reductions along axes agree with apply()", function(device) {
  references <- list(
    array_sum = sum, array_mean = mean, array_max = max, array_logsumexp = function(x) log(sum(exp(x))),
    array_which_max = function(x) c(which.max(x), NA_integer_)[[1]]
  )
  for_trials(device, 150, function(type) {
    x <- random_values(random_dims(sample(2:4, 1)) + 1)
    name <- sample(names(references), 1)
    along <- sample(length(dim(x)), if (name == "array_which_max") 1 else sample(length(dim(x)) - 1, 1))
    want <- apply(x, seq_along(dim(x))[-along], references[[name]])
    got <- do.call(name, list(ggml_array(x, type, device), along))
    expect_values(plain(got), want, array_tolerances[[type]], name)
    expect_identical(list(typeof(got), dim(got), names(got)), list(typeof(want), dim(want), names(want)))
    expect_identical(dim(do.call(name, list(x, along, drop = FALSE))), replace(dim(x), along, 1L))
  })
})

test_on_homes("long sums keep their accuracy, and counts are exact", function(device) {
  x <- ggml_array(matrix(0.1, 4100, 4100), device = device)
  expect_values(as.numeric(mean(x)), 0.1, 1e-7)
  expect_identical(as.vector(sum(x > 0) - 1L), 4100L * 4100L - 1L)
  y <- 1 + sin(1:200000) * 1e-9
  expect_values(as.numeric(sum(ggml_array(y, "f64", device) - 1) * 1e9), sum(y - 1) * 1e9, 1e-12)
})

test_on_homes("soft-max and log-sum-exp are stable along any axis", function(device) {
  x <- array(c(ripple(c(3, 4, 2))) + 1000, c(3, 4, 2), list(NULL, letters[1:4], NULL))
  for (type in c("f32", "f64")) {
    for (along in affordable(list(1, 2, 3, NULL), device, 2, match(type, c("f32", "f64")))) {
      totals <- if (is.null(along)) sum(exp(x - 1000)) else apply(exp(x - 1000), (1:3)[-along], sum)
      want <- if (is.null(along)) exp(x - 1000) / totals else sweep(exp(x - 1000), (1:3)[-along], totals, "/")
      expect_equal(
        as.array(array_softmax(ggml_array(x, type, device), along)), want, tolerance = array_tolerances[[type]]
      )
      expect_values(as.numeric(array_logsumexp(ggml_array(x, type, device), along)), 1000 + log(totals), 1e-7)
    }
    edges <- ggml_array(cbind(c(-Inf, -Inf), c(Inf, 1), c(NA, 1), c(-Inf, 2)), type, device)
    expect_values(as.numeric(array_logsumexp(edges, 1)), c(-Inf, Inf, NA, 2), 0)
  }
})

test_on_homes("array_top_k() gives the largest first, and ties in order", function(device) {
  x <- rbind(a = c(1, 7, NA, 7, 3), b = c(5, 4, 3, 2, 1))
  top <- plain_tree(array_top_k(ggml_array(x, device = device), 3, along = 2))
  expect_identical(
    top, list(values = rbind(a = c(7, 7, 3), b = c(5, 4, 3)), indices = rbind(a = c(2L, 4L, 5L), b = 1:3))
  )
  close <- 1 + sin(1:1000) * 1e-12
  expect_identical(as.vector(array_top_k(ggml_array(close, "f64", device), 1000)$indices), order(-close))
  expect_identical(as.vector(array_which_max(ggml_array(close, "f64", device))), which.max(close))
  expect_identical(as.vector(array_which_max(ggml_array(c(NA, -Inf, -Inf), device = device))), 2L)
})

test_that("wrong axes are refused", {
  x <- ggml_array(array(1:6, 2:3, list(row = NULL, column = NULL)), device = "cpu")
  expect_identical(as.vector(array_sum(x, "row")), c(3L, 7L, 11L))
  expect_refusals(list(
    list(array_sum(x, 3), "argument", "`along` must be different axes of `x`, by name or from 1 to 2, not 3"),
    list(array_mean(x, c(1, 1)), "argument", "`along`"),
    list(array_max(x, "depth"), "argument", "`along`"),
    list(array_softmax(x, 1:2), "argument", "one axis"),
    list(array_top_k(x, 4, 2), "argument", "only 3 elements"),
    list(array_sum("a"), "argument", "`x` must be")
  ))
})

test_on_homes("minima, running sums, sorting and quantiles work along any axis", function(device) {
  values <- array(sample(60) / 4, 3:5)
  values[2, 2, 2] <- NA
  x <- ggml_array(values, device = device)
  for (axis in 1:3) {
    by_base <- function(f) aperm(apply(values, (1:3)[-axis], f), order(c(axis, (1:3)[-axis])))
    expect_identical(plain(array_min(x, axis, na.rm = TRUE)), apply(values, (1:3)[-axis], min, na.rm = TRUE))
    expect_values(plain(array_cumsum(x, axis)), by_base(cumsum))
    expect_values(plain(array_sort(x, axis, TRUE)), by_base(function(v) sort(v, TRUE, na.last = TRUE)))
    quartiles <- function(v) if (anyNA(v)) c(NA, NA) else quantile(v, c(0.25, 1))
    expect_values(plain(array_quantile(x, c(0.25, 1), axis)), by_base(quartiles))
  }
  expect_identical(plain(array_sort(ggml_array(c(2L, NA, 1L), device = device))), c(1L, 2L, NA))
})

test_on_homes("a long sort keeps the order of ties, with missing values last", function(device) {
  values <- withr::with_seed(1, sample(c(round(stats::rnorm(4e4) * 50), stats::rnorm(999), NA, NaN, -0, Inf, -Inf)))
  for (type in c("f32", "f64")) {
    x <- ggml_array(values, type, device)
    for (decreasing in c(FALSE, TRUE)) {
      expect_identical(plain(with_arrays(order(x, decreasing = decreasing))), order(plain(x), decreasing = decreasing))
    }
  }
})

test_that("sort() and order() check their arguments, and take logical arrays, as base R does", {
  x <- ggml_array(c(b = 2, c = 1, d = 5), device = "cpu")
  expect_identical(plain(sort(x)), sort(plain(x)))
  expect_identical(plain(sort(x, partial = 2)), c(1, 2, 5))
  expect_error(sort(x, partial = 9), "`partial` has 9", class = "ggml_error_argument")
  expect_error(with_arrays(order(x, c(2, 1))), "lengths differ", class = "ggml_error_shape")
  flags <- array_eval(ggml_array(c(1:50, NA) %% 3, device = "cpu") > 0)[[1]]
  expect_identical(work_of(positions <- order(flags))[["runs"]], 0)
  expect_identical(positions, order(plain(flags)))
})

test_on_homes("sort() keeps the very values of a long array, and finds them on its device", function(device) {
  reals <- withr::with_seed(1, sample(c(stats::rnorm(4e4), NA, NaN, 0, -0, Inf, -Inf)))
  for (values in list(reals, withr::with_seed(1, sample(-2e4:2e4) * 50000L))) {
    x <- ggml_array(values, device = device)
    want <- plain(x)[order(plain(x), decreasing = TRUE)]
    got <- plain(sort(x, decreasing = TRUE, na.last = TRUE))
    expect_identical(list(got, 1 / got, is.nan(got)), list(want, 1 / want, is.nan(want)))
    expect_identical(plain(array_top_k(x, 30000)$values), want[1:30000])
    expect_identical(plain(sort(x)), sort(plain(x)))
  }
  x <- ggml_array(reals, device = device)
  steps <- array_profile(array_eval(sort(x, na.last = TRUE)))
  expect_lt(sum(steps$to_host), 100)
})

test_on_homes("the first elements of a sort are found without sorting the rest", function(device) {
  values <- replace(round(1e4 * sin(1:50000)), c(7, 900), NA)
  x <- array_eval(ggml_array(values, device = device))[[1]]
  cost_of <- function(f) {
    costs <- costs_of(got <- as.numeric(with_arrays(f(x))))
    expect_identical(got, as.numeric(f(values)))
    costs[["bytes"]]
  }
  of_all <- cost_of(function(x) order(x))
  expect_lt(cost_of(function(x) order(x)[1:10]), of_all / 2)
  expect_lt(cost_of(function(x) order(x, decreasing = TRUE)[3:5]), of_all / 2)
  cost_of(function(x) sort(x, na.last = TRUE)[c(1, 2)] + sort(x, na.last = TRUE)[49997:49998])
  cost_of(function(x) order(x)[1] + sum(order(x) > 100))
  for_trials(device, 4, function(type) {
    wanted <- sample(5000, 1) + 0:sample(40, 1)
    cost_of(function(x) c(order(x)[wanted], sort(x, decreasing = TRUE)[wanted]))
  })
})

test_on_homes("grouped means are one sum, however many groups there are", function(device) {
  groups <- rep_len(1:500, 1200)
  values <- replace(sin(1:1200), 3, NA)
  codes <- expression(
    ave(x, groups), ave(x, groups %% 7, groups > 9, FUN = sum), ave(x, replace(groups, 2, NA)), ave(x[0], integer()),
    ave(matrix(x, 30), groups), ave(x), ave(x, 1:2)
  )
  for (code in codes) {
    got <- eval(call("with_arrays", code), list(x = ggml_array(values, "f64", device)))
    expect_equal(plain(got), eval(code, list(x = values)), tolerance = 1e-13, label = deparse1(code))
  }
  expect_lt(nrow(array_profile(with_arrays(ave(ggml_array(values, device = device), groups)))), 20)
})
