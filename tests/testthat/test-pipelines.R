dense_stage <- function(device, w, samples) {
  list(device = device, in_shape = c(nrow(w), samples), build = function(ctx, input) {
    weights <- new_like(ctx, w)
    list(output = ggml_tanh(ctx, ggml_mul_mat(ctx, weights, input)), set_weights = function() ggml_set_f32(weights, w))
  })
}

test_that("pipelines agree with base R", {
  skip_without_gpus(2)
  w <- list(matrix(ripple(c(4, 6)), 4) / 4, matrix(ripple(c(6, 3), 1), 6) / 4)
  x <- matrix(ripple(c(5, 4), 2), 5)
  want <- tanh(tanh(x %*% w[[1]]) %*% w[[2]])
  shares <- c()
  make_stages <- function(devices, n_rows) {
    shares <<- c(shares, n_rows)
    Map(dense_stage, devices, w, n_rows)
  }
  expect_values(ggml_pp_dp_forward(make_stages, x, list(0:1, 1:0), out_ncol = 3), want)
  expect_identical(shares, c(3L, 2L))

  stages <- c(make_stages(0:1, 5), list(list(device = 0, in_shape = 15, build = ggml_neg)))
  expect_values(ggml_pp_forward(stages, c(t(x)), c(3, 5)), -c(t(want)))
  expect_refusals(list(
    list(ggml_pp_forward(stages, 1:19, 15), "shape", "`x` has 19 values, but stages[[1]] takes 20"),
    list(ggml_pp_forward(stages[c(1, 3)], 1:20, 15), "shape", "has 30 values, but stages[[2]] takes 15"),
    list(ggml_pp_forward(stages, 1:20, 16), "shape", "the result takes 16"),
    list(ggml_pp_forward(list(), 1, 1), "argument", "non-empty list"),
    list(ggml_pp_forward(list(list(device = 0, in_shape = 1, build = function(...) 1)), 1, 1), "argument", "a tensor"),
    list(ggml_pp_forward(list(list(device = 99, in_shape = 1, build = ggml_neg)), 1, 1), "argument", "device index 99")
  ))
})
