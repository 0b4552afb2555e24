test_that("the count is set and reported", {
  withr::defer(ggml_set_n_threads(2))
  expect_identical(withVisible(ggml_set_n_threads(3)), list(value = 3L, visible = TRUE))
  expect_identical(ggml_get_n_threads(), 3L)
  ggml_set_omp_threads(1)
  expect_refusals(list(
    list(ggml_set_n_threads(0), "argument", "`n_threads` must be at least 1"),
    list(ggml_set_omp_threads(NA), "argument", "`n`")
  ))
  expect_identical(ggml_get_n_threads(), 1L)
})

test_that("the default follows the environment", {
  default <- function(...) {
    unset <- list(OMP_NUM_THREADS = NA, OMP_THREAD_LIMIT = NA, `_R_CHECK_LIMIT_CORES_` = NA)
    in_child(cat(ggml_get_n_threads(), fill = TRUE), unlist(modifyList(unset, list(...))))
  }
  expect_identical(default(OMP_NUM_THREADS = "7,2"), "7")
  expect_identical(default(OMP_NUM_THREADS = "7", OMP_THREAD_LIMIT = "3"), "3")
  expect_identical(default(OMP_NUM_THREADS = "7", `_R_CHECK_LIMIT_CORES_` = "TRUE"), "2")
})

test_that("results do not depend on the count", {
  ctx <- ggml_init()
  a <- new_holding(ctx, matrix(sin(1:150000), 500))
  roots <- list(ggml_soft_max(ctx, ggml_mul_mat(ctx, a, a)), ggml_sum(ctx, a))
  graph <- ggml_build_forward_expand(ctx, roots)
  results <- lapply(1:2, function(count) {
    ggml_graph_compute_with_ctx(ctx, graph, count)
    lapply(roots, ggml_get_f32)
  })
  expect_true(identical(results[[1]], results[[2]]))
})
