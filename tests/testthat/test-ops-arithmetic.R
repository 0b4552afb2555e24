test_on_implementations("the second operand is tiled along any axes, and may have another type", function(backend) {
  shape <- c(6, 4, 2, 3, 4)
  parts <- list(1, 6, 3, c(1, 4), c(2, 2), c(6, 1, 2), c(1, 1, 1, 3), c(1, 1, 1, 1, 4), c(3, 4, 1, 3, 2))
  a <- ripple(shape)
  Map(parts, rep_len(names(arithmetic), length(parts)), seq_along(parts), f = function(part, name, turn) {
    b <- divisor(part)
    for (type in affordable(float_types, backend, 3, turn)) {
      got <- compute_on(backend, paste0("ggml_", name), list(a, b), c(GGML_TYPE_F32, type))
      expect_values(got$values, arithmetic[[name]](a, tile(b, shape)), label = paste(name, toString(part)))
    }
  })
})

test_on_implementations("an in-place operator may read a view of its own result", function(backend) {
  x <- ripple(c(33, 33))
  got <- compute_on(backend, function(ctx, a) ggml_add_inplace(ctx, a, ggml_transpose(ctx, a)), list(x))
  expect_values(got$values, x + aperm(x, c(2, 1, 3, 4, 5)))
})

test_on_implementations("NaN passes through clamp, and division by zero is as in base R", function(backend) {
  x <- c(NaN, Inf, -Inf, 0, 1)
  expect_values(compute_on(backend, function(ctx, a) ggml_clamp(ctx, a, -Inf, 0.5), list(x))$values, pmin(x, 0.5))
  expect_values(compute_on(backend, ggml_div, list(x, 0))$values, x / 0)
})

test_that("operands that do not fit are refused when the node is built", {
  ctx <- ggml_init()
  six <- new_like(ctx, 1:6)
  four <- new_like(ctx, 1:4)
  integers <- new_like(ctx, 1:6, GGML_TYPE_I32)
  overlapping <- ggml_view_2d(ctx, six, 3, 2, 4)
  expect_refusals(list(
    list(ggml_add(ctx, six, four), "shape", "`a` is 6 and `b` is 4"),
    list(ggml_mul(ctx, six, 2), "handle", "`b` must be a tensor, not 2"),
    list(ggml_sub(ctx, six, integers), "argument", "`b` must be F32, F16 or BF16"),
    list(ggml_scale(ctx, six, four), "argument", "`s` must be a single number"),
    list(ggml_scale(ctx, six, NA), "argument", "not NA"),
    list(ggml_clamp(ctx, six, 0, "1"), "argument", "`max_val`"),
    list(ggml_scale_inplace(ctx, overlapping, 2), "argument", "overlap"),
    list(ggml_leaky_relu(ctx, six, inplace = NA), "argument", "`inplace` must be TRUE or FALSE")
  ))
})
