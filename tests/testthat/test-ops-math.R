test_on_implementations("special values and halves come out as in base R", function(backend) {
  x <- c(NaN, NA, Inf, -Inf, 0, -1, 0.5, -0.5, 2.5, -2.5, 80, -110)
  all <- elementwise[setdiff(names(elementwise), c("sin", "cos"))]
  for (name in names(all)) {
    got <- compute_on(backend, paste0("ggml_", name), list(x))$values
    expect_values(got, suppressWarnings(all[[name]](x)), label = name)
  }
})
