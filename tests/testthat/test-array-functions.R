entries <- unlist(unname(array_function_table))
compiles <- rep(!startsWith(names(array_function_table), "Those that read reals"), lengths(array_function_table))

test_that("every function that has a version is in the table", {
  names <- sub("[.](default|numeric|ggml_array)$", "", names(version_makers()))
  expect_identical(setdiff(names, names(entries)), "qtukey")
})

test_on_homes("within with_arrays(), each gives an array with the values and attributes of base R", function(device) {
  sorted <- function(kept) c(list(), kept[sort(names(kept))])
  for (code in affordable(entries, device, 12)) {
    f <- entry_function(code)
    want <- f(table_points[[1]])
    for (type in c("f64", "f32")) {
      x <- ggml_array(table_points[[1]], type, device)
      got <- with_arrays(f(x))
      label <- paste(type, deparse1(code))
      expect_holds(is_array(got), paste(label, "is no array"))
      expect_near(got, want, c(f64 = 1e-11, f32 = 1e-4)[[type]], label)
      expect_equal(sorted(plain_attributes(got)), sorted(attributes(want)), label = label)
    }
  }
})

test_on_homes("each has the gradient that differences give, also when compiled", function(device) {
  for (position in affordable(seq_along(entries), device, 12)) {
    f <- weighted_total(entry_function(entries[[position]]))
    other <- if (compiles[position]) table_points[[2]]
    expect_differentiates(f, table_points[[1]], other, device, deparse1(entries[[position]]))
  }
})

test_that("each has the second derivatives that differences give", {
  for (code in entries) {
    f <- weighted_total(entry_function(code))
    along <- function(step) as.double(array_grad(f)(table_points[[1]] + step * table_points[[2]]))
    got <- as.matrix(array_hessian(f)(table_points[[1]])) %*% c(table_points[[2]])
    expect_near(got, differences(along, 0, 1e-2), 1e-5, deparse1(code))
  }
})

test_on_homes("bytes are numbers to each function that takes them as they lie", function(device) {
  values <- matrix(c(3, 200, 255, 0, 17, 9, 128, 1, 64), 3)
  bytes <- ggml_array(matrix(as.raw(values), 3), device = device)
  cases <- alist(
    x %*% diag(3), crossprod(x), values %*% x, solve(x), x[c(3, 1), ], t(x), rbind(x, x), sort(x), cumsum(x),
    colSums(x), `[<-`(x, 2, 300.5), `[<-`(x, , 2, 0), `[[<-`(x, 1, 3, -1),
    x / 2, pmax(x, 99), rev(x), diag(x), max(x), ifelse(x > 9, x, -1), dist(x)[1:3]
  )
  for (code in cases) {
    f <- eval(bquote(function(x) .(code)), list(values = values), globalenv())
    expect_near(with_arrays(f(bytes)), f(values), 1e-5, deparse1(code))
  }
})
