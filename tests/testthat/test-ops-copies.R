test_operator("cont", identity)
test_operator("dup", identity)

test_operator(
  "repeat", function(a, b) tile(a, dim(b)),
  inputs = function(shape) list(ripple(shape), ripple(shape * c(2, 1, 3, 1, 1)))
)

join <- function(a, b, axis) {
  last <- c(setdiff(1:5, axis), axis)
  shape <- replace(dim(a), axis, dim(a)[axis] + dim(b)[axis])
  aperm(array(c(aperm(a, last), aperm(b, last)), shape[last]), order(last))
}

test_on_implementations("concat joins along each of the five axes", function(backend) {
  for (axis in 1:5) {
    check_operator(
      backend, function(ctx, a, b) ggml_concat(ctx, a, b, dim = axis - 1), function(a, b) join(a, b, axis),
      inputs = function(shape) list(ripple(shape), ripple(replace(shape, axis, 2), 1)),
      # A view cannot have a fifth axis.
      cases = if (axis == 5) operand_cases[names(operand_cases) != "gapped"] else operand_cases
    )
  }
})

test_on_implementations("repeat fills the fifth axis", function(backend) {
  a <- ripple(c(3, 1, 2, 1, 2))
  shape <- c(3, 4, 2, 2, 6)
  expect_values(evaluate(backend, ggml_repeat, list(a, ripple(shape)))$values, tile(a, shape), 0)
})

test_on_implementations("cpy converts between all types, and between shapes of one size", function(backend) {
  types <- c(float_types, i32 = GGML_TYPE_I32)
  x <- round(8 * ripple(c(5, 3, 2, 1, 2)))
  for (from in names(types)) {
    for (to in names(types)) {
      for (layout in c("packed", "transposed")) {
        got <- evaluate(backend, ggml_cpy, list(x, 0 * ripple(c(6, 10))), types[c(from, to)], layout)
        expect_values(got$values, array(x, c(6, 10, 1, 1, 1)), 0, paste(from, "to", to, layout))
        expect_identical(got$type, types[[to]])
      }
    }
  }
})

test_on_implementations("a copy into part of a tensor is seen by a later read of the whole", function(backend) {
  cache <- new_on(backend, matrix(1:15, 3), GGML_TYPE_F16)
  ctx <- ggml_init()
  store <- ggml_cpy(ctx, new_on(backend, c(-1, -2, -3)), ggml_view_1d(ctx, cache, 3, offset = 2 * 6))
  sums <- ggml_sum_rows(ctx, cache)
  ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, list(store, sums)))
  expect_identical(ggml_get_f32(sums), c(6, 15, -6, 33, 42))
})

test_on_implementations("integers too large for F32 are moved exactly", function(backend) {
  x <- array(.Machine$integer.max - 0:11, c(3, 4, 1, 1, 1))
  move <- function(build, ...) evaluate(backend, build, list(x, ...), GGML_TYPE_I32, "transposed")$values
  expect_identical(move(ggml_cont), x)
  expect_identical(move(ggml_concat, x), join(x, x, 1))
  expect_identical(move(ggml_get_rows, array(c(3L, 0L), c(2, 1, 1, 1, 1))), x[, c(4, 1), , , , drop = FALSE])
})

test_on_implementations("get_rows gathers from each batch", function(backend) {
  for (case in names(operand_cases)) {
    table <- ripple(operand_cases[[case]]$shape)
    shape <- dim(table)
    count <- if (shape[2] == 0) 0 else 5
    batches <- prod(shape[3:5])
    indices <- array((seq_len(count * batches) * 7) %% shape[2], c(count, shape[3:5], 1))
    rows <- as.vector(indices) + 1 + rep(shape[2] * (seq_len(batches) - 1), each = count)
    want <- array(matrix(table, shape[1])[, rows], replace(shape, 2, count))
    for (type in float_types) {
      got <- evaluate(
        backend, ggml_get_rows, list(table, indices), c(type, GGML_TYPE_I32), operand_cases[[case]]$layout
      )
      expect_values(got$values, want, 0, case)
      expect_identical(got$type, GGML_TYPE_F32)
    }
  }
})

test_on_implementations("a row index out of range is an error, and the graph works once mended", function(backend) {
  ctx <- ggml_init()
  index <- new_on(backend, 0, GGML_TYPE_I32)
  row <- ggml_get_rows(ctx, new_on(backend, matrix(1:6, 2)), index)
  graph <- ggml_build_forward_expand(ctx, row)
  for (bad in c(3, -1)) {
    ggml_set_i32(index, bad)
    expect_refusals(list(
      list(ggml_backend_graph_compute(backend, graph), "argument", "out of range for 3 rows"),
      list(ggml_get_f32(row), "state", "not been computed")
    ))
  }
  ggml_set_i32(index, 2)
  ggml_backend_graph_compute(backend, graph)
  expect_identical(ggml_get_f32(row), c(5, 6))
})

test_that("operands that do not fit are refused", {
  ctx <- ggml_init()
  a <- new_like(ctx, ripple(c(4, 3)))
  b <- new_like(ctx, ripple(c(4, 2)))
  expect_refusals(list(
    list(ggml_concat(ctx, a, b, 0), "shape", "only along axis 0"),
    list(ggml_concat(ctx, a, a, 5), "argument", "between 0 and 4"),
    list(ggml_concat(ctx, a, new_like(ctx, ripple(c(4, 3)), GGML_TYPE_F16)), "argument", "types must match"),
    list(ggml_cpy(ctx, a, b), "shape", "same number of elements"),
    list(ggml_repeat(ctx, b, a), "shape", "must divide"),
    list(ggml_get_rows(ctx, a, b), "argument", "must be I32")
  ))
})
