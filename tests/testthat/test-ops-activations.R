test_on_implementations("leaky_relu works in place when asked", function(backend) {
  got <- compute_on(backend, function(ctx, a) ggml_leaky_relu(ctx, a, 0.25, inplace = TRUE), list(c(-2, 3)))
  expect_identical(got$first, c(-0.5, 3))
})

test_on_implementations("activations keep NaN, and do not overflow far from zero", function(backend) {
  x <- c(NaN, -1000, -100, -20, -5, 0, 5, 20, 100, 1000)
  for (name in names(activations)) {
    expect_values(compute_on(backend, paste0("ggml_", name), list(x))$values, activations[[name]](x), label = name)
  }
})

test_on_implementations("tanh and elu keep their relative accuracy near zero", function(backend) {
  x <- -2^-(1:40)
  for (name in c("tanh", "elu")) {
    got <- compute_on(backend, paste0("ggml_", name), list(x))$values
    expect_values(got / activations[[name]](x), rep(1, length(x)), label = name)
  }
})
