test_on_implementations("repeat fills the fifth axis", function(backend) {
  a <- ripple(c(3, 1, 2, 1, 2))
  shape <- c(3, 4, 2, 2, 6)
  expect_values(compute_on(backend, ggml_repeat, list(a, ripple(shape)))$values, tile(a, shape), 0)
})

test_on_implementations("cpy converts between all types, and between shapes of one size", function(backend) {
  types <- c(float_types, i32 = GGML_TYPE_I32)
  x <- round(8 * ripple(c(5, 3, 2, 1, 2)))
  for (from in names(types)) {
    for (to in names(types)) {
      for (layout in c("packed", "transposed")) {
        got <- compute_on(backend, ggml_cpy, list(x, 0 * ripple(c(6, 10))), types[c(from, to)], layout)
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
  move <- function(build, ...) compute_on(backend, build, list(x, ...), GGML_TYPE_I32, "transposed")$values
  expect_identical(move(ggml_cont), x)
  expect_identical(move(ggml_concat, x), join(x, x, 0))
  expect_identical(move(ggml_get_rows, array(c(3L, 0L), c(2, 1, 1, 1, 1))), x[, c(4, 1), , , , drop = FALSE])
})

test_on_implementations("an index out of range is an error, and the graph works once mended", function(backend) {
  ctx <- ggml_init()
  table <- function() new_on(backend, matrix(1:6, 2))
  row <- new_on(backend, c(10, 20))
  for (type in c(GGML_TYPE_I32, GGML_TYPE_I64)) {
    index <- new_on(backend, 0, type)
    cases <- list(
      get_rows = list(ggml_get_rows(ctx, table(), index), c(5, 6)),
      set_rows = list(ggml_set_rows(ctx, table(), row, index), c(1:4, 10, 20)),
      get_rows_back = list(ggml_get_rows_back(ctx, row, index, table()), c(0, 0, 0, 0, 10, 20)),
      mul_mat_id = list(ggml_mul_mat_id(ctx, ggml_reshape_3d(ctx, table(), 2, 1, 3), row, index), 170)
    )
    for (name in names(cases)) {
      result <- cases[[name]][[1]]
      graph <- ggml_build_forward_expand(ctx, result)
      for (bad in c(3, -2, if (type == GGML_TYPE_I64) 2^32)) {
        ggml_set_f32(index, bad)
        words <- sprintf("`ggml_%s()` met the index %.0f, which is out of range for 3", name, bad)
        expect_refusals(list(
          list(ggml_backend_graph_compute(backend, graph), "argument", words),
          list(ggml_get_f32(result), "state", "not been computed")
        ))
      }
      ggml_set_i32(index, 2)
      ggml_backend_graph_compute(backend, graph)
      expect_identical(ggml_get_f32(result), cases[[name]][[2]])
    }
  }
})

test_on_implementations("many rows are scattered in order", function(backend) {
  arrays <- list(ripple(c(300, 50)), ripple(c(300, 5000), 1), indices(5000, 50))
  got <- compute_on(backend, ggml_set_rows, arrays, c(GGML_TYPE_F16, GGML_TYPE_F32, GGML_TYPE_I32))
  expect_values(got$values, do.call(scattered, c(arrays, function(old, new) new)), 0)
})

test_that("the types that arithmetic lacks are stored anywhere, and cast on the CPU", {
  values <- list(i8 = c(-128, 127), i16 = c(-32768, 32767), i64 = c(-2^53, 2^53 - 1), f64 = c(pi, 1e300))
  for (name in names(values)) {
    type <- get(paste0("GGML_TYPE_", toupper(name)))
    ctx <- ggml_init()
    x <- new_on(open_gpu(), values[[name]], type)
    y <- ggml_cast(ctx, ggml_concat(ctx, x, x), GGML_TYPE_F64)
    ggml_backend_sched_graph_compute(ggml_backend_sched_new(list(open_gpu())), ggml_build_forward_expand(ctx, y))
    expect_identical(ggml_get_f32(y), rep(values[[name]], 2))
    if (name != "f64") expect_refusals(list(list(ggml_set_f32(x, c(0, 2^63)), "argument", "cannot hold")))
  }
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
    list(ggml_set_rows(ctx, a, b, ggml_new_i32(ctx, 0)), "shape", "needs an index for each row"),
    list(ggml_get_rows(ctx, a, b), "argument", "must be I32")
  ))
})
