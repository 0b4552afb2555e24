small_net <- function() {
  ctx <- ggml_init(no_alloc = TRUE)
  x <- ggml_set_name(new_like(ctx, diag(8)), 'x "%s" \\')
  product <- ggml_mul_mat(ctx, x, x)
  y <- ggml_soft_max(ctx, ggml_relu(ctx, ggml_add(ctx, product, x)))
  list(x = x, y = y, graph = ggml_build_forward_expand(ctx, y))
}

test_that("a profile has a row for each kernel, and leaves the results", {
  net <- small_net()
  sched <- ggml_backend_sched_new(list(open_gpu()))
  ggml_backend_sched_set_tensor_backend(sched, net$y, ggml_backend_sched_get_backend(sched, 1))
  ggml_backend_sched_alloc_graph(sched, net$graph)
  ggml_set_f32(net$x, diag(8))
  profile <- ggml_profile(sched, net$graph)
  expect_identical(profile$kernel, c("mul_mat", "transfer", "soft_max"))
  expect_identical(profile$operator, c("RELU", "SOFT_MAX", "SOFT_MAX"))
  expect_identical(profile$device, c("Vulkan0", "CPU", "CPU"))
  expect_true(all(profile$ms > 0))
  expect_values(ggml_get_f32(net$y), apply(2 * diag(8), 2, soft_max_of))

  withr::local_pdf(NULL)
  drawn <- plot(net$graph, main = "A title")
  expect_identical(drawn$device, c(rep("Vulkan0", 4), "CPU"))
  expect_identical(match(drawn$colour, unique(drawn$colour)), c(1L, 1L, 1L, 1L, 2L))
  expect_true(all(diff(drawn$y) < 0))
})

test_that("empty and large graphs can be drawn", {
  withr::local_pdf(NULL)
  ctx <- ggml_init(no_alloc = TRUE)
  expect_identical(nrow(plot(ggml_new_graph(ctx))), 0L)
  chain <- Reduce(function(a, step) ggml_add(ctx, a, new_like(ctx, 1)), 1:500, new_like(ctx, 1))
  expect_identical(unique(plot(ggml_build_forward_expand(ctx, chain))$device), "not placed")
})

test_that("a graph is written for Graphviz, with its names as text", {
  graph <- small_net()$graph
  path <- withr::local_tempfile(pattern = "100%s ")
  expect_silent(ggml_graph_dump_dot(graph, filename = path))
  lines <- readLines(path)
  expect_match(lines[2], 't1 [label="x \\"%s\\" \\\\\\n8 x 8"', fixed = TRUE)
  expect_identical(grep("->", lines, value = TRUE), sprintf("  t%d -> t%d;", c(1, 1, 2, 1, 3, 4), c(2, 2, 3, 3, 4, 5)))
  expect_refusals(list(list(ggml_graph_dump_dot(graph, NULL, file.path(path, "a")), "argument", "cannot write")))
})
