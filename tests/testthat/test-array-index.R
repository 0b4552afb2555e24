# Any kind of index for an axis, some of them wrong.
random_index <- function(extent, labels) {
  some <- function(from) from[sample.int(length(from), if (length(from) > 0) sample(0:4, 1) else 0, TRUE)]
  kinds <- list(
    quote(expr = ), # nolint: spaces_inside.
    some(seq_len(extent)), -some(seq_len(extent + 1)), seq_len(extent)[-1], some(c(0, seq_len(extent) + 0.5)),
    sample(c(TRUE, FALSE), extent, TRUE), TRUE, some(labels), some(c(NA, seq_len(extent))), extent + 1, c(-1, 1),
    "none",
    c(TRUE, NA), NULL
  )
  kinds[sample(length(kinds), 1, prob = c(6, 6, 3, 2, 1, 3, 1, 3, 1, 0.3, 0.2, 0.2, 0.5, 0.2))]
}

random_subset <- function(x) {
  cells <- function(axis) sample(dim(x)[axis], 3, TRUE)
  indices <- if (length(dim(x)) > 1 && runif(1) < 0.7) {
    do.call(c, lapply(seq_along(dim(x)), function(axis) random_index(dim(x)[axis], dimnames(x)[[axis]])))
  } else if (length(dim(x)) > 1 && length(x) > 0 && runif(1) < 0.4) {
    list(sapply(seq_along(dim(x)), cells))
  } else {
    random_index(length(x), names(x))
  }
  as.call(c(as.name("["), quote(x), indices))
}

test_on_homes("subsets agree with base R", function(device) {
  for_trials(device, 1000, function(type) {
    dims <- random_dims()
    x <- random_values(dims, is_vector = length(dims) == 1 && runif(1) < 0.8)
    code <- random_subset(x)
    if (runif(1) < 0.3) code$drop <- FALSE
    expect_like_base(code, list(x = x), device, type)
  })
})

test_on_homes("assignments agree with base R", function(device) {
  for_trials(device, 800, function(type) {
    x <- random_values(random_dims())
    target <- random_subset(x)
    count <- tryCatch(length(eval(target)), error = function(error) 1)
    value <- unname(random_values(if (runif(1) < 0.5) 1 else count))
    code <- bquote({
      .(target) <- value
      x
    })
    expect_like_base(code, list(x = x, value = value), device, type, c("x", if (runif(1) < 0.5) "value"))
  })
})

test_on_homes("arrays index arrays and plain values", function(device) {
  variables <- list(x = matrix(c(3, -1, NA, 4, -5, 9), 2), i = c(3L, 1L))
  changed <- function(code) call("{", code, quote(x))
  for (code in c(
    quote(x[x > 0]), quote(x[, i]), quote(x[[2, 3]]), quote(x[[4]]), quote(x[cbind(2:1, i)]), quote(rev(x)),
    lapply(
      expression(x[x < 0] <- 0, x[is.na(x)] <- mean(x, na.rm = TRUE), x[, i] <- 1:2, x[[1, 2]] <- 7, x[] <- 1:3),
      changed
    )
  )) {
    expect_like_base(code, variables, device)
  }
  expect_like_base(quote(letters[i] == "a"), variables, device, is_lazy = FALSE)
})

test_that("an assignment changes no other variable", {
  x <- ggml_array(c(1, 2, 3), device = "cpu")
  y <- x
  later <- x * 2
  y[2] <- 9
  bare <- unclass(x)
  bare[1] <- 5
  expect_identical(lapply(list(x, y, later, c(bare)), as.numeric), list(c(1, 2, 3), c(1, 9, 3), c(2, 4, 6), c(5, 2, 3)))
  # What base R has written counts, if the class is put back.
  class(bare) <- "ggml_array"
  expect_identical(as.numeric(bare + x), c(6, 4, 6))
})

test_that("long runs and dropped ends are taken as base R takes them", {
  values <- seq_len(3000) / 2
  x <- ggml_array(values, device = "cpu")
  indices <- list(
    -1, -3000, -c(1, 2, 2, 3000), -c(1, 3), -(1:3000), -3001, 2:3000, 1000:3001, c(1:2000, 2002L), c(1:2500, NA), 3000:1
  )
  for (index in indices) expect_identical(as.numeric(x[index]), values[index])
  expect_identical(as.matrix(`dim<-`(x, c(30, 100))[-30, -(1:2)]), matrix(values, 30)[-30, -(1:2)])
})

test_that("wrong subscripts are refused", {
  x <- ggml_array(matrix(1:6, 2), device = "cpu")
  expect_error(x[3, 1], "out of bounds: axis 1 has the extent 2", class = "ggml_error_argument")
  expect_error(x[1, 1, 1], "3 subscripts for 2 axes", class = "ggml_error_argument")
  expect_error(x[[7]], "out of bounds", class = "ggml_error_argument")
  expect_error(x[list(1)], "`i` must be", class = "ggml_error_argument")
  expect_error(x[1:3] <- 1:2, "not a multiple", class = "ggml_error_shape")
  expect_error(x[1] <- list(1), "`value` must be", class = "ggml_error_argument")
  for (code in expression(x[[-1, -1]], x[[NA, 1]], x[[1:2]], x[[-1]] <- 0)) {
    expect_error(eval(code), "one positive position", class = "ggml_error_argument")
  }
})

test_on_homes("an index that wraps an axis around gives the same as any other", function(device) {
  x <- matrix(seq_len(70 * 64) / 2, 70)
  for (code in expression(x[c(70, 1:69), ], x[, c(3:64, 1:2)], x[c(2:4480, 1)], x[c(2:70, 2), ], x[c(70, 1:69), 2:3])) {
    expect_like_base(code, list(x = x), device)
  }
  gradient <- array_grad(function(a) sum(a[c(70, 1:69), ] * x))(ggml_array(x, device = device))
  expect_identical(plain(gradient), x[c(2:70, 1), ])
})
