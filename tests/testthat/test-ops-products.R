test_on_implementations("products of every size, mix of types and batch pattern agree with base R", function(backend) {
  shapes <- list(
    dot = list(300, 300),
    matrix_vector = list(c(259, 70), 259),
    vector_matrix = list(259, c(259, 70)),
    outer = list(c(1, 45), c(1, 19)),
    over_many_tiles = list(c(531, 261), c(531, 139)),
    nothing_to_sum = list(c(0, 3), c(0, 5)),
    shared_matrix = list(c(7, 5), c(7, 3, 2, 3, 2)),
    grouped_batches = list(c(8, 5, 2, 1, 2), c(8, 3, 6, 2, 4))
  )
  mixes <- list(c("f32", "f32"), c("f16", "f32"), c("f32", "bf16"), c("bf16", "f16"))
  for (name in names(shapes)) {
    a <- ripple(shapes[[name]][[1]])
    b <- ripple(shapes[[name]][[2]], 1)
    want <- batched_crossprod(a, b)
    for (mix in affordable(mixes, backend, 4, match(name, names(shapes)))) {
      got <- compute_on(backend, ggml_mul_mat, list(a, b), float_types[mix])
      expect_values(got$values, want, label = paste(name, toString(mix)))
    }
  }
})

test_on_implementations("F32 operands are not rounded to a narrower type", function(backend) {
  a <- array(1 + sin(1:(200 * 90)) / 2, c(200, 90, 1, 1, 1))
  expect_values(compute_on(backend, ggml_mul_mat, list(a, a))$values, batched_crossprod(a, a))
})

test_that("shapes that do not conform are refused", {
  ctx <- ggml_init()
  blank <- function(...) new_like(ctx, ripple(c(...)))
  expect_refusals(list(
    list(ggml_mul_mat(ctx, blank(3, 4), blank(4, 2)), "shape", "first extents must match"),
    list(ggml_out_prod(ctx, blank(3, 4), blank(3, 2)), "shape", "second extents must match"),
    list(
      ggml_mul_mat_id(ctx, blank(3, 4, 2), blank(3, 1, 5), ggml_new_tensor_2d(ctx, 26, 2, 4)), "shape", "later ones"
    ),
    list(ggml_mul_mat_set_prec(blank(1), "f16"), "argument", "not of NONE"),
    list(ggml_mul_mat_set_prec(blank(1), "f8"), "argument", "`prec` must be one of"),
    list(ggml_mul_mat(ctx, blank(3, 4, 2), blank(3, 4, 3)), "shape", "must divide")
  ))
})

test_on_implementations("a product's operands are rounded only while that is allowed", function(backend) {
  x <- new_on(backend, matrix(1 + 2^-12, 64, 256))
  ctx <- ggml_init()
  y <- ggml_mul_mat(ctx, x, x)
  graph <- ggml_build_forward_expand(ctx, y)
  for (prec in c("f16", "f32")) {
    ggml_mul_mat_set_prec(y, prec)
    ggml_backend_graph_compute(backend, graph)
    expect_values(range(ggml_get_f32(y)), rep(64 * (1 + if (prec == "f16" && rounds(backend)) 0 else 2^-12)^2, 2))
  }
})
