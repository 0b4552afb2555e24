test_on_implementations("a causal mask is exact on a row too long for F32 to count", function(backend) {
  skip_on_cran()
  ctx <- ggml_init(no_alloc = TRUE)
  masked <- ggml_diag_mask_inf_inplace(ctx, ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 2^24 + 6, 2), 2^24 + 2)
  ggml_backend_alloc_ctx_tensors(ctx, backend)
  ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, masked))
  ends <- ggml_view_2d(ctx, masked, 4, 2, ggml_tensor_nb(masked)[2], 2 * (2^24 + 1))
  expect_identical(ggml_get_f32(ends), c(0, 0, -Inf, -Inf, 0, 0, 0, -Inf))
})

test_that("regions that do not fit are refused", {
  ctx <- ggml_init()
  a <- new_like(ctx, ripple(c(4, 3)))
  b <- new_like(ctx, ripple(c(2, 2)))
  expect_refusals(list(
    list(ggml_set_1d(ctx, a, b, 28), "shape", "out of bounds"),
    list(ggml_set_2d(ctx, a, b, 4, 0), "argument", "would overlap"),
    list(ggml_acc(ctx, a, b, 4, 64, 64, 0), "argument", "4, 4, 64, 64"),
    list(ggml_acc(ctx, a, b, 10, 0, 0, 0), "argument", "`nb1` counts bytes"),
    list(ggml_pad(ctx, a, -1), "argument", "`p0`"),
    list(ggml_pad_reflect_1d(ctx, a, 4, 0), "shape", "above `p0` and `p1`"),
    list(ggml_diag(ctx, a), "shape", "second extent must be 1"),
    list(ggml_tri(ctx, a, 4), "argument", "between 0 and 3"),
    list(ggml_win_part(ctx, a, 0), "argument", "`w` must be at least 1"),
    list(ggml_win_unpart(ctx, a, 5, 5, 3), "shape", "must be 3, 3 and 4"),
    list(ggml_swiglu(ctx, new_like(ctx, 1:3)), "shape", "must be even")
  ))
})

test_that("scattering beyond the axis is an error, and lands nowhere else", {
  for (index in c(3L, -4L)) {
    build <- function(ctx, ...) ggml_scatter_elements(ctx, ...)
    inputs <- list(ripple(c(3, 2)), ripple(1), array(index, rep(1, 5)))
    expect_error(compute_on(ggml_backend_cpu_init(), build, inputs, c(0, 0, GGML_TYPE_I32)), class = "ggml_error")
  }
})
