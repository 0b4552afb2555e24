test_on_implementations("the small weights of a long soft_max are relatively accurate", function(backend) {
  for (width in c(1031, 70001)) {
    x <- ripple(c(width, 2))
    expect_values(compute_on(backend, ggml_soft_max, list(x))$values / by_row(x, soft_max_of), rep(1, 2 * width))
  }
})

test_on_implementations("soft_max does not overflow, masks with -Inf, and keeps NaN to its row", function(backend) {
  x <- ripple(c(20, 4))
  x[, 1, , , ] <- x[, 1, , , ] + 1000
  x[3, 2, , , ] <- -Inf
  x[20, 3, , , ] <- NaN
  expect_values(compute_on(backend, ggml_soft_max, list(x))$values, by_row(x, soft_max_of))
})

test_on_implementations("long sums and variances do not lose accuracy", function(backend) {
  x <- rep_len(c(0.1, 0.7, 0.3), 3e6)
  expect_values(compute_on(backend, ggml_sum, list(x))$values, sum(x))
  # The mean is exactly 4096, so only a variance taken as a difference of squares would go wrong.
  gaps <- c(ripple(256), -ripple(256))
  expect_values(compute_on(backend, ggml_norm, list(4096 + gaps))$values, rms_norm_of(gaps, 1e-5))
})

test_that("bad operands are refused", {
  ctx <- ggml_init()
  expect_refusals(list(
    list(ggml_norm(ctx, new_like(ctx, 1:3), eps = -1), "argument", "`eps` must not be negative"),
    list(ggml_group_norm(ctx, new_like(ctx, 1:3), 0), "argument", "`n_groups` must be at least 1"),
    list(ggml_soft_max_ext(ctx, new_like(ctx, 1:3), max_bias = 8), "argument", "no `mask`"),
    list(ggml_soft_max_ext(ctx, new_like(ctx, 1:3), new_like(ctx, 1:4)), "shape", "`mask` is 4, but the scores are 3"),
    list(ggml_cross_entropy_loss(ctx, new_like(ctx, 1:3), new_like(ctx, 1:4)), "shape", "same shape"),
    list(ggml_soft_max(ctx, new_like(ctx, 1:3, GGML_TYPE_I32)), "argument", "not i32")
  ))
})
