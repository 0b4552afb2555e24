test_that("a graph orders, names and finds its tensors", {
  ctx <- ggml_init()
  x <- new_like(ctx, 1:4)
  square <- ggml_sqr(ctx, x)
  y <- ggml_set_name(ggml_add(ctx, square, square), "y")
  graph <- ggml_build_forward_expand(ctx, y)
  expect_identical(ggml_graph_n_nodes(graph), 2L)
  expect_identical(ggml_graph_n_nodes(ggml_build_forward_expand(ctx, x)), 0L)
  expect_true(identical(lapply(c(0, 1, -1, -2), ggml_graph_node, graph = graph), list(square, y, y, square)))
  found <- lapply(c("leaf_0", "node_0", "y", "z"), ggml_graph_get_tensor, graph = graph)
  expect_true(identical(found, list(x, square, y, NULL)))
  expect_output(ggml_graph_print(graph), "=== GRAPH ===\nn_nodes = 2.*SQR.*ADD \"y\".*n_leafs = 1")
  expect_refusals(list(
    list(ggml_graph_node(graph, 2), "argument", "out of range for 2 nodes"),
    list(ggml_graph_node(graph, -3), "argument", "out of range"),
    list(ggml_build_forward_expand(ctx, list()), "argument", "non-empty list"),
    list(ggml_build_forward_expand(graph, list(ggml_neg(ctx, y), 1)), "handle", "`tensor[[2]]`")
  ))
  expect_identical(ggml_graph_n_nodes(graph), 2L)
})

test_that("a graph has several roots, grows, and is replayed on new inputs", {
  ctx <- ggml_init()
  x <- new_holding(ctx, 1:3)
  roots <- list(ggml_neg(ctx, x), ggml_sum(ctx, x))
  graph <- ggml_build_forward_expand(ctx, roots)
  ggml_graph_compute(ctx, graph)
  expect_identical(lapply(roots, ggml_get_f32), list(c(-1, -2, -3), 6))

  roots[[3]] <- ggml_mul(ctx, roots[[1]], roots[[2]])
  expect_true(identical(ggml_build_forward_expand(graph, roots[[3]]), graph))
  ggml_set_f32(x, c(2, 0, 2))
  ggml_graph_compute_with_ctx(ctx, graph, n_threads = 1)
  expect_identical(lapply(roots, ggml_get_f32), list(c(-2, 0, -2), 4, c(-8, 0, -8)))
})

test_that("a very long chain is built, computed and dropped", {
  ctx <- ggml_init()
  one <- new_holding(ctx, 1)
  total <- one
  for (step in 1:30000) total <- ggml_add(ctx, total, one)
  ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, total))
  expect_identical(ggml_get_f32(total), 30001)
  ggml_free(ctx)
})

test_that("a graph whose inputs have no storage, or have lost it, is not computed", {
  ctx <- ggml_init()
  other <- ggml_init()
  unallocated <- ggml_build_forward_expand(ctx, ggml_neg(ctx, new_like(ggml_init(no_alloc = TRUE), 1:3)))
  orphaned <- ggml_build_forward_expand(ctx, ggml_neg(ctx, new_like(other, 1:3)))
  ggml_graph_compute(ctx, orphaned)
  ggml_free(other)
  expect_refusals(list(
    list(ggml_graph_compute(ctx, unallocated), "state", "has no backend buffer"),
    list(ggml_graph_compute(ctx, orphaned), "handle", "Invalid tensor pointer")
  ))
})

test_on_devices("a graph is computed in parts", function(backend) {
  ctx <- ggml_init(no_alloc = TRUE)
  x <- new_on(backend, 1:4)
  doubled <- ggml_scale_inplace(ctx, ggml_sqr(ctx, x), 2)
  y <- ggml_add(ctx, ggml_reshape_1d(ctx, doubled, 4), x)
  graph <- ggml_build_forward_expand(ctx, y)
  parts <- Map(ggml_graph_view, list(graph), c(0, 1, 3), c(1, 3, 4))
  expect_identical(vapply(parts, ggml_graph_n_nodes, 0L), c(1L, 2L, 1L))
  sched <- ggml_backend_sched_new(list(backend))
  expect_error(ggml_backend_sched_graph_compute(sched, parts[[3]]), class = "ggml_error_state")
  for (part in parts) ggml_backend_sched_graph_compute(sched, part)
  expect_identical(ggml_get_f32(y), 2 * (1:4)^2 + 1:4)
  expect_refusals(list(
    list(ggml_graph_view(graph, 2, 1), "argument", "`i1` must be between 2 and 4"),
    list(ggml_graph_reset(graph), "state", "no gradients")
  ))
})

test_that("a node that is only placed runs once a result needs it, and in its place", {
  ctx <- ggml_init()
  x <- new_holding(ctx, c(1, 2))
  before <- ggml_neg(ctx, x)
  graph <- ggml_new_graph(ctx)
  ggml_graph_order(graph, before)
  ggml_graph_expand(graph, ggml_scale_inplace(ctx, x, 2))
  ggml_graph_compute(ctx, graph)
  expect_identical(ggml_graph_n_nodes(graph), 2L)
  expect_error(ggml_get_f32(before), "not been computed")
  ggml_graph_expand(graph, before)
  ggml_graph_compute(ctx, graph)
  expect_identical(lapply(list(before, x), ggml_get_f32), list(c(-2, -4), c(4, 8)))

  alone <- ggml_new_graph(ctx)
  ggml_graph_cpy(graph, alone)
  ggml_graph_clear(alone)
  square <- ggml_sqr(ctx, before)
  ggml_graph_add_node(alone, square)
  ggml_graph_compute(ctx, alone)
  expect_identical(c(ggml_graph_n_nodes(alone), ggml_graph_n_nodes(graph)), 1:2)
  expect_identical(ggml_get_f32(square), c(4, 16))
})
