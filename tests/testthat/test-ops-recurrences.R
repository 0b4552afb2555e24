entries <- recurrence_entries()
names(entries) <- vapply(entries, `[[`, "", "name")

# The values of what `build` gives for a trial's operands, which is a list of tensors.
built_from <- function(trial, build) {
  ctx <- ggml_init()
  results <- build(ctx, Map(new_holding, list(ctx), trial$arrays, trial$types))
  ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, results))
  lapply(results, as.array)
}

test_that("each *_back() gives the gradients end to end", {
  for (name in setdiff(names(entries), "gated_delta_net")) {
    trial <- trial_of(entries[[name]], "odd")
    both <- built_from(trial, function(ctx, operands) {
      result <- do.call(paste0("ggml_", name), c(ctx, operands, trial$settings))
      weights <- new_holding(ctx, ripple(ggml_tensor_shape(result)))
      floats <- operands[trial$types == GGML_TYPE_F32]
      back <- do.call(sprintf("ggml_%s_back", name), c(ctx, operands, weights, trial$settings))
      c(back, ggml_gradients(ctx, ggml_sum(ctx, ggml_mul(ctx, result, weights)), floats))
    })
    expect_values(c(both[[1]]), unlist(both[-1]), label = name)
  }
})

test_that("the views show the outputs and the states", {
  scan <- built_from(trial_of(entries$ssm_scan, "odd"), function(ctx, x) {
    result <- do.call(ggml_ssm_scan, c(ctx, x))
    list(result, ggml_ssm_scan_output(ctx, result, x[[2]]), ggml_ssm_scan_state(ctx, result, x[[1]], x[[7]]))
  })
  expect_equal(lapply(scan[-1], dim), list(c(3, 6, 7, 2), c(5, 3, 6, 2)))
  rwkv <- built_from(trial_of(entries$rwkv_wkv6, "odd"), function(ctx, x) {
    result <- do.call(ggml_rwkv_wkv6, c(ctx, x))
    list(result, ggml_rwkv_output(ctx, result, x[[1]]), ggml_rwkv_state(ctx, result, x[[1]], x[[6]]))
  })
  expect_equal(lapply(rwkv, dim), list(c(15, 24), c(15, 14), c(15, 10)))
  for (parts in list(scan, rwkv)) expect_identical(c(parts[[1]]), c(parts[[2]], parts[[3]]))
})

test_that("operands that do not fit are refused by name", {
  ctx <- ggml_init()
  of <- function(...) new_like(ctx, ripple(c(...)))
  k <- of(4, 2, 6)
  expect_refusals(list(
    list(ggml_ssm_conv(ctx, of(2, 3), of(4, 3)), "shape", "`c`"),
    list(ggml_rwkv_wkv6(ctx, k, k, of(4, 2, 5), of(4, 2), k, of(32)), "shape", "`r`"),
    list(ggml_rwkv_wkv7(ctx, k, k, k, k, k, k, of(32, 4)), "shape", "`state`"),
    list(ggml_gated_linear_attn_back(ctx, k, k, k, k, of(32), of(3), 1), "shape", "`grad`"),
    list(ggml_gated_delta_net(ctx, k, k, k, k, of(1, 2, 6), of(32), K = 0), "argument", "`K`"),
    list(ggml_rwkv_output(ctx, of(3), k), "shape", "`result`")
  ))
})
