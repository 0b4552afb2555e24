test_on_implementations("special values and large integers sort as in base R", function(backend) {
  floats <- c(NaN, 0, -0, Inf, -1e-40, NA, -Inf, 1e-40, 0, Inf)
  integers <- c(.Machine$integer.max - 1:0, -.Machine$integer.max, 0L, -1L)
  for (x in list(floats, integers)) {
    run <- function(build, ...) {
      c(
        compute_on(
          backend, function(ctx, a) build(ctx, a, ...), list(x), if (is.integer(x)) GGML_TYPE_I32 else 0
        )$values
      )
    }
    expect_identical(run(ggml_argsort), order(x) - 1L)
    expect_identical(run(ggml_argsort, GGML_SORT_ORDER_DESC), order(x, decreasing = TRUE) - 1L)
    expect_identical(run(ggml_argmax), length(x) - which.max(rev(x)))
  }
})

test_that("bad operands are refused", {
  ctx <- ggml_init(no_alloc = TRUE)
  x <- new_like(ctx, 1:3)
  expect_refusals(list(
    list(ggml_top_k(ctx, x, 4), "shape", "at least `k`, 4"),
    list(ggml_argmax(ctx, new_like(ctx, numeric())), "shape", "no largest"),
    list(ggml_argsort(ctx, ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2^31)), "shape", "I32 index"),
    list(ggml_count_equal(ctx, x, x), "argument", "`a` must be I32")
  ))
})
