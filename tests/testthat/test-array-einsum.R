numbers_in <- function(...) array(sin(seq_len(prod(...))^2), c(...))

# By the definition: a term for each combination of all the letters.
summed_terms <- function(inputs, result, operands) {
  letters <- strsplit(inputs, "")
  extents <- `names<-`(unlist(lapply(operands, dim)), unlist(letters))
  grid <- as.matrix(expand.grid(lapply(extents[unique(names(extents))], seq_len)))
  terms <- Reduce(`*`, Map(function(x, own) c(x[grid[, own, drop = FALSE]]), operands, letters))
  if (nzchar(result)) tapply(terms, as.data.frame(grid[, strsplit(result, "")[[1]]]), sum) else sum(terms)
}

test_on_homes("array_einsum() gives the sums that its notation stands for", function(device) {
  extents <- c(i = 2, j = 3, k = 4, l = 5, b = 3)
  specs <- c(
    "bij,bjk->bik", "ij->ji", "ii->", "iji->ji", "i,j->ij", "ij,ij->i", "ij,jk,kl,l->i", "ijk,l->k", "ib,jb,kb->kji"
  )
  for (spec in affordable(specs, device, 5)) {
    sides <- c(strsplit(spec, "->")[[1]], "")
    inputs <- strsplit(sides[1], ",")[[1]]
    operands <- lapply(strsplit(inputs, ""), function(own) numbers_in(unname(extents[own])))
    got <- do.call(array_einsum, c(spec, lapply(operands, ggml_array, "f64", device)))
    expect_values(plain(got), summed_terms(inputs, sides[2], operands), 1e-13, spec)
  }
})

test_that("array_einsum() infers its result, has a gradient, and refuses what does not fit", {
  a <- numbers_in(2, 3)
  expect_equal(plain(array_einsum("kj, ji, ", a, t(a) + 1, 2)), 2 * t(a %*% (t(a) + 1)))
  expect_near(array_grad(function(a) array_einsum("ij,ij", a, a))(a), 2 * a, 1e-14)
  for (spec in c("ij,jk->ik", "ijk,ij")) expect_error(array_einsum(spec, a, a), class = "ggml_error_shape")
  for (spec in c("ij", "ij,ij->ii", "ij,ij->k", "i...,ij")) {
    expect_error(array_einsum(spec, a, a), class = "ggml_error_argument")
  }
})

test_on_homes("array_matmul() multiplies each matrix, and broadcasts", function(device) {
  x <- numbers_in(2, 3, 4, 1)
  y <- numbers_in(3, 5, 1, 2)
  want <- array(mapply(function(k, l) x[, , k, 1] %*% y[, , 1, l], 1:4, rep(1:2, each = 4)), c(2, 5, 4, 2))
  expect_values(plain(array_matmul(ggml_array(x, device = device), y)), want)
  expect_values(plain(array_matmul(x[, , 1, 1], y[, , 1, ])), want[, , 1, ])
  expect_identical(dim(array_matmul(x[, , , 1], 1:3)), c(2L, 1L, 4L))
  expect_error(array_matmul(x, x), class = "ggml_error_shape")
})
