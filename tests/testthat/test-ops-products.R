# crossprod() of each batch of `b` with the batch of `a` that serves it.
batched_crossprod <- function(a, b) {
  batches <- dim(b)[3:5]
  result <- array(0, c(dim(a)[2], dim(b)[2], batches))
  for (number in seq_len(prod(batches))) {
    j <- as.vector(arrayInd(number, batches))
    i <- (j - 1) %/% (batches / dim(a)[3:5]) + 1
    result[, , j[1], j[2], j[3]] <- crossprod(
      matrix(a[, , i[1], i[2], i[3]], dim(a)[1], dim(a)[2]),
      matrix(b[, , j[1], j[2], j[3]], dim(b)[1], dim(b)[2])
    )
  }
  result
}

test_operator(
  "mul_mat", batched_crossprod,
  inputs = function(shape) list(ripple(shape), ripple(replace(shape, 2, 11), 1)), result_type = "f32"
)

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
    for (mix in mixes) {
      got <- evaluate(backend, ggml_mul_mat, list(a, b), float_types[mix])
      expect_values(got$values, want, label = paste(name, toString(mix)))
    }
  }
})

test_on_implementations("F32 operands are not rounded to a narrower type", function(backend) {
  a <- array(1 + sin(1:(200 * 90)) / 2, c(200, 90, 1, 1, 1))
  expect_values(evaluate(backend, ggml_mul_mat, list(a, a))$values, batched_crossprod(a, a))
})

test_that("shapes that do not conform are refused", {
  ctx <- ggml_init()
  blank <- function(...) new_like(ctx, ripple(c(...)))
  expect_refusals(list(
    list(ggml_mul_mat(ctx, blank(3, 4), blank(4, 2)), "shape", "first extents must match"),
    list(ggml_mul_mat(ctx, blank(3, 4, 2), blank(3, 4, 3)), "shape", "must divide")
  ))
})
