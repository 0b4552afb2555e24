with_sinks <- function(scores, sinks) {
  all <- join(scores, tile(array(sinks, c(1, 1, length(sinks), 1, 1)), replace(dim(scores), 1, 1)), 0)
  by_row(all, soft_max_of)[seq_len(dim(scores)[1]), , , , , drop = FALSE]
}

test_on_devices("a sink takes its share of a soft-max, and of attention", function(backend) {
  x <- ripple(c(5, 3, 2))
  mask <- mask_for(c(5, 3, 1, 1, 1))
  sinks <- array(c(1, -2), c(2, 1, 1, 1, 1))
  for (form in c(ggml_soft_max_ext, ggml_soft_max_ext_inplace)) {
    build <- function(ctx, x, mask, sinks) ggml_soft_max_add_sinks(form(ctx, x, mask, 0.5, 4), sinks)
    expect_values(compute_on(backend, build, list(x, mask, sinks))$values, with_sinks(biased(x / 2, mask, 4), sinks))
  }
  q <- ripple(c(4, 3, 2), 1)
  k <- ripple(c(4, 5), 2)
  attend <- function(ctx, q, k, mask, sinks) {
    ggml_flash_attn_ext_add_sinks(ggml_flash_attn_ext(ctx, q, k, k, mask, 0.25), sinks)
  }
  weights <- with_sinks(biased(batched_crossprod(k, q) / 4, mask, 0), sinks)
  want <- aperm(batched_crossprod(flipped(k), weights), c(1, 3, 2, 4, 5))
  expect_values(compute_on(backend, attend, list(q, k, mask, sinks))$values, want)
})

test_on_devices("RoPE starts at its offset", function(backend) {
  x <- ripple(c(12, 2, 3))
  positions <- indices(3, 23)
  want <- x
  want[5:12, , , , ] <- rope_of(x[5:12, , , , , drop = FALSE], positions, n_dims = 6, mode = 2)
  for (form in c(ggml_rope, ggml_rope_inplace)) {
    build <- function(ctx, ...) ggml_rope_set_offset(form(ctx, ..., n_dims = 6, mode = 2), 4)
    expect_values(compute_on(backend, build, list(x, positions), c(GGML_TYPE_F32, GGML_TYPE_I32))$values, want, 3e-5)
  }
})

test_that("a setting reaches a graph that was computed before, or is refused", {
  ctx <- ggml_init()
  x <- new_holding(ctx, ripple(c(8, 1, 2)))
  turned <- ggml_rope(ctx, x, new_holding(ctx, 1:2, GGML_TYPE_I32), 4)
  weights <- ggml_soft_max_ext(ctx, x)
  attended <- ggml_flash_attn_ext(ctx, x, ggml_cast(ctx, x, GGML_TYPE_F16), x, scale = 1)
  graph <- ggml_build_forward_expand(ctx, list(turned, weights, attended))
  ggml_graph_compute(ctx, graph)
  ggml_rope_set_offset(turned, 4)
  expect_identical(ggml_flash_attn_ext_get_prec(attended), 0L)
  expect_identical(ggml_flash_attn_ext_get_prec(ggml_flash_attn_ext_set_prec(attended, 10L)), 10L)
  ggml_graph_compute(ctx, graph)
  expect_identical(ggml_get_f32(turned)[1:4], ggml_get_f32(x)[1:4])
  expect_values(ggml_get_f32(attended), ggml_get_f32(x))
  expect_identical(ggml_flash_attn_ext_set_n_kv_max(attended, 1), attended)

  fresh <- ggml_soft_max_ext(ctx, x)
  expect_refusals(list(
    list(ggml_soft_max_add_sinks(weights, new_like(ctx, 1:2)), "state", "already in a graph"),
    list(ggml_soft_max_add_sinks(fresh, ggml_view_1d(ctx, fresh, 2)), "argument", "must not depend"),
    list(ggml_soft_max_add_sinks(fresh, new_like(ctx, 1:3)), "shape", "2 heads"),
    list(ggml_flash_attn_ext_add_sinks(fresh, new_like(ctx, 1:2)), "argument", "SOFT_MAX"),
    list(ggml_rope_set_offset(turned, 6), "argument", "`n_offs`"),
    list(ggml_mul_mat_set_hint(turned, GGML_HINT_NONE), "argument", "ROPE")
  ))
})

test_on_devices("random numbers are those of Philox", function(backend) {
  draw <- function(key, ...) {
    c(compute_on(backend, function(ctx, key) ggml_rand(ctx, key, ...), list(ripple(2) * 0 + key))$values)
  }
  # The first two words for a counter and a key of zeros, as Salmon and others list them.
  u <- (c(0x6627e8d5, 0xe169c58d) %/% 2^9 + 0.5) / 2^23
  expect_identical(draw(c(0, 0), "uniform", 1), u[1])
  expect_values(draw(c(0, 0), "gumbel", 1), -log(-log(u[1])))
  expect_values(draw(c(0, 0), "normal", 1), sqrt(-2 * log(u[1])) * cospi(2 * u[2]))
  many <- draw(c(0.25, 0.5), dims = c(50, 40), stream = 3)
  expect_identical(many, once("uniform numbers", many))
  expect_gt(ks.test(unique(many), punif)$p.value, 0.01)
  expect_lt(abs(cor(many, draw(c(0.25, 0.5), dims = 2000))), 0.08)
  expect_lt(abs(cor(many, draw(c(0.25, 0.75), dims = 2000, stream = 3))), 0.08)
})
