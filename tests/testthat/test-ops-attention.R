attend <- function(backend, arrays, ..., tolerance = tolerances[["f32"]]) {
  got <- compute_on(backend, function(ctx, q, k, v, mask = NULL) ggml_flash_attn_ext(ctx, q, k, v, mask, ...), arrays)
  expect_values(got$values, do.call(attention_of, c(arrays, list(...))), tolerance)
}

test_on_implementations("keys and masks are shared among batches, and masked queries give zeros", function(backend) {
  mask <- mask_for(c(5, 3, 3, 2, 1))
  mask[, 2, , , ] <- -Inf
  arrays <- list(ripple(c(8, 3, 6, 4, 2)), ripple(c(8, 5, 2, 2), 1), ripple(c(4, 5, 2, 2), 2))
  attend(backend, arrays, scale = 0.25)
  attend(backend, c(arrays, list(mask)), scale = 0.25, max_bias = 8)
  attend(backend, list(ripple(c(8, 3)), ripple(c(8, 0)), ripple(c(4, 0))), scale = 1)
})

test_on_fast_devices("long sequences go through in blocks", function(backend) {
  skip_on_cran()
  keys <- 70000
  mask <- array(0, c(keys, 130, 1, 1, 1))
  mask[, 129, , , ] <- -Inf
  arrays <- list(ripple(c(2, 130, 2)), ripple(c(2, keys), 1), ripple(c(2, keys), 2), mask)
  # The bound that holds for F32 products of any length.
  attend(backend, arrays, scale = 0.25, max_bias = 1, tolerance = 1e-5)
})

test_that("shapes that do not fit are refused", {
  ctx <- ggml_init()
  blank <- function(...) new_like(ctx, ripple(c(...)))
  q <- blank(4, 3, 6)
  expect_refusals(list(
    list(ggml_flash_attn_ext(ctx, q, blank(4, 5, 4), blank(4, 5, 4), NULL, 1), "shape", "divide those of `q`"),
    list(ggml_flash_attn_ext(ctx, q, blank(4, 5), blank(5, 4), NULL, 1), "shape", "only in their first extent"),
    list(ggml_flash_attn_ext(ctx, q, blank(4, 5), blank(4, 5), blank(5, 2), 1), "shape", "the scores are 5"),
    list(ggml_flash_attn_back(ctx, q, q, q, q), "unsupported", "no such operator")
  ))
})
