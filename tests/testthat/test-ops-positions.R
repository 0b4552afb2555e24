test_that("settings that make no sense are refused", {
  ctx <- ggml_init()
  a <- new_like(ctx, ripple(c(8, 2, 3)))
  at <- function(count) new_like(ctx, seq_len(count), GGML_TYPE_I32)
  expect_refusals(list(
    list(ggml_rope(ctx, a, at(2), 8), "shape", "1 position(s) for each"),
    list(ggml_rope(ctx, a, at(3), 10), "shape", "`n_dims`, 10, must be even, and at most"),
    list(ggml_rope(ctx, a, at(3), 8, 1), "argument", "`mode` must be"),
    list(ggml_rope(ctx, a, new_like(ctx, 1:3), 8), "argument", "`b` must be I32"),
    list(ggml_rope_multi(ctx, a, at(12), NULL, 8, c(2, 2), GGML_ROPE_TYPE_MROPE), "argument", "needs `sections`"),
    list(ggml_rope_multi(ctx, a, at(12), NULL, 8, 1:4, GGML_ROPE_TYPE_VISION), "shape", "half of"),
    list(ggml_rope_ext(ctx, a, at(3), new_like(ctx, 1:3), 8), "shape", "at least 4 factors"),
    list(ggml_rope_ext(ctx, a, at(3), n_dims = 8, freq_base = 0), "argument", "`freq_base` must be positive"),
    list(ggml_arange(ctx, 0, 5, 0), "argument", "does not lead"),
    list(ggml_arange(ctx, 5, 0), "argument", "does not lead"),
    list(ggml_get_rel_pos(ctx, a, 2, 2), "shape", "second extent must be"),
    list(ggml_add_rel_pos(ctx, a, a, a), "shape", "must then be 64")
  ))
})
