test_that("sizes are worked out as in ggmlR", {
  sizes <- vapply(c(0, 1, 16, 1000, 2^40), function(bytes) ggml_get_mem_size(ggml_init(bytes)), 0)
  expect_identical(sizes, c(16, 16, 16, 1008, 2^40))
  expect_identical(c(ggml_tensor_overhead(), ggml_graph_overhead()), c(448, 330192))
  expect_identical(ggml_estimate_memory(GGML_TYPE_F16, 10, 3), 120 + 448 + 256)
  automatic <- ggml_init_auto(a = c(8, 4), 16, rep(2, 5), extra_mb = 1)
  expect_identical(ggml_get_mem_size(automatic), 4 * (32 + 16) + 2 * 704 + 2^20)
  expect_identical(ggml_get_mem_size(ggml_init_auto(2^30, extra_mb = 0)), 2^32 + 704)
})

test_that("a context counts and lists what it makes, until it is reset", {
  ctx <- ggml_init(2^20)
  expect_null(ggml_get_first_tensor(ctx))
  a <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 5)
  view <- ggml_view_1d(ctx, a, 2)
  expect_identical(ggml_used_mem(ctx), 2 * 448 + 32)
  ggml_build_forward_expand(ctx, view)
  expect_identical(ggml_used_mem(ctx), 2 * 448 + 32 + 330192)
  expect_identical(c(ggml_tensor_num(ctx), ggml_get_max_tensor_size(ctx)), c(2, 20))
  expect_true(identical(ggml_get_first_tensor(ctx), a) && identical(ggml_get_next_tensor(ctx, a), view))
  expect_null(ggml_get_next_tensor(ctx, view))
  expect_output(ggml_print_objects(ctx), "objects = 2.*f32 \\[5\\].*f32 \\[2\\] VIEW")
  expect_output(status <- ggml_print_mem_status(ctx), "Memory Status.*Total: +1.00 MB.*Used: +0.32 MB.*Free: +0.68 MB")
  expect_identical(status, list(total = 2^20, used = 331120, free = 2^20 - 331120))

  ggml_reset(ctx)
  expect_identical(c(ggml_used_mem(ctx), ggml_get_mem_size(ctx)), c(0, 2^20))
  expect_identical(ggml_get_f32(new_holding(ctx, 1:2)), c(1, 2))
  expect_refusals(list(list(ggml_get_f32(a), "handle", "freed or reset")))
})

test_that("mem_size limits data alone", {
  ctx <- ggml_init(32)
  a <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 8)
  expect_refusals(list(list(ggml_neg(ctx, a), "memory", "Not enough memory")))
  expect_false(ggml_get_no_alloc(ctx))
  ggml_set_no_alloc(ctx, TRUE)
  expect_true(ggml_get_no_alloc(ctx))
  expect_identical(ggml_graph_n_nodes(ggml_build_forward_expand(ctx, ggml_neg(ctx, a))), 1L)
  expect_identical(ggml_tensor_num(ctx), 2)
})

test_that("a temporary context sees the caller's variables, and is freed on any exit", {
  value <- 3
  got <- ggml_with_temp_ctx(64, {
    value <- value + 1
    ggml_get_f32(ggml_new_f32(ctx, value))
  })
  expect_identical(c(got, value), c(4, 3))
  kept <- new.env()
  expect_error(ggml_with_temp_ctx(64, {
    kept$ctx <- ctx
    stop("halt")
  }), "halt")
  expect_refusals(list(list(ggml_used_mem(kept$ctx), "handle", "Invalid context pointer")))
})

test_that("bad sizes are refused", {
  expect_refusals(list(
    list(ggml_init(-1), "argument", "`mem_size` must be between 0 and 2^53, not -1"),
    list(ggml_init(Inf), "argument", "not Inf"),
    list(ggml_init(no_alloc = "yes"), "argument", "`no_alloc`"),
    list(ggml_init_auto(4, c(2, NA)), "argument", "`..2[2]`"),
    list(ggml_init_auto(NULL), "argument", "no extents"),
    list(ggml_init_auto(4, extra_mb = -1), "argument", "at least 0"),
    list(ggml_init_auto(4, extra_mb = Inf), "argument", "over 2^53"),
    list(ggml_with_temp_ctx("1", 1), "argument", "`mem_size`"),
    list(ggml_get_next_tensor(ggml_init(), ggml_new_f32(ggml_init(), 1)), "argument", "not in this context")
  ))
})
