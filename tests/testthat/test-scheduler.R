# A small network on unallocated tensors, with what it takes to feed and to check it.
network <- function() {
  ctx <- ggml_init_auto(c(24, 24), no_alloc = TRUE)
  weights <- ripple(c(24, 24))[, , 1, 1, 1] / 8
  x <- new_like(ctx, matrix(0, 24, 7))
  w <- new_like(ctx, weights)
  nodes <- list(product = ggml_mul_mat(ctx, w, x))
  nodes$bent <- ggml_tanh(ctx, nodes$product)
  nodes$shares <- ggml_soft_max(ctx, nodes$bent)
  nodes$scaled <- ggml_mul(ctx, nodes$shares, ggml_new_f32(ctx, 3))
  nodes$total <- ggml_add(ctx, nodes$scaled, nodes$product)
  Map(ggml_set_name, nodes, names(nodes))
  c(nodes, list(
    ctx = ctx, x = x, w = w, graph = ggml_build_forward_expand(ctx, nodes$total),
    feed = function(phase = 0) {
      input <- ripple(c(24, 7), phase)[, , 1, 1, 1]
      ggml_backend_tensor_set_data(w, weights)
      ggml_backend_tensor_set_data(x, input)
      product <- crossprod(weights, input)
      3 * apply(tanh(product), 2, soft_max_of) + product
    }
  ))
}

expect_computes <- function(sched, net, compute = ggml_backend_sched_graph_compute) {
  expect_true(ggml_backend_sched_alloc_graph(sched, net$graph))
  for (phase in 0:2) {
    want <- net$feed(phase)
    expect_identical(compute(sched, net$graph), 0L)
    expect_values(ggml_backend_tensor_get_data(net$total), want)
  }
}

test_on_devices("a scheduler adds its own CPU backend last", function(backend) {
  sched <- ggml_backend_sched_new(list(backend))
  expect_identical(ggml_backend_sched_get_n_backends(sched), 2L)
  expect_true(identical(ggml_backend_sched_get_backend(sched), backend))
  own <- ggml_backend_sched_get_backend(sched, 1)
  expect_identical(ggml_backend_name(own), "CPU")
  expect_false(identical(own, backend))
  expect_identical(ggml_backend_sched_get_n_copies(sched), 4L)
  expect_identical(ggml_backend_sched_get_n_copies(ggml_backend_sched_new(list(backend), parallel = FALSE)), 1L)
  ggml_backend_sched_free(sched)
  expect_values(compute_on(backend, ggml_neg, list(1:2))$values, c(-1, -2))
})

test_on_devices("a graph runs on the first backend, and is reported", function(backend) {
  sched <- ggml_backend_sched_new(list(backend), graph_size = 1)
  net <- network()
  expect_true(ggml_backend_sched_reserve(sched, net$graph))
  expect_identical(ggml_backend_sched_get_n_splits(sched), 0L)
  expect_null(ggml_backend_sched_get_tensor_backend(sched, net$x))
  expect_computes(sched, net)
  expect_identical(ggml_backend_sched_get_n_splits(sched), 1L)
  expect_true(identical(ggml_backend_sched_get_tensor_backend(sched, net$x), backend))
  report <- data.frame(
    name = c("product", "bent", "shares", "scaled", "total"), operator = c("MUL_MAT", "TANH", "SOFT_MAX", "MUL", "ADD"),
    shape = "24 x 7", device = ggml_backend_name(backend), split = 0L, reason = "order"
  )
  expect_identical(ggml_backend_sched_report(sched), report)
  expect_refusals(list(list(ggml_get_f32(net$bent), "state", "ggml_set_output")))

  before <- ggml_get_f32(net$total)
  ggml_backend_sched_reset(sched)
  expect_identical(ggml_backend_sched_report(sched), report[0, ])
  expect_null(ggml_backend_sched_get_tensor_backend(sched, net$x))
  ggml_backend_sched_graph_compute(sched, net$graph)
  expect_identical(ggml_get_f32(net$total), before)
})

test_on_devices("computing allocates, and takes inputs from a context's own memory", function(backend) {
  ctx <- ggml_init()
  x <- new_holding(ctx, 1:4)
  ggml_set_no_alloc(ctx, TRUE)
  y <- ggml_sum(ctx, ggml_sqr(ctx, x))
  ggml_backend_sched_graph_compute(ggml_backend_sched_new(list(backend)), ggml_build_forward_expand(ctx, y))
  expect_identical(ggml_get_f32(y), 30)
})

test_that("a graph splits across two GPUs and the CPU", {
  for (compute in c(ggml_backend_sched_graph_compute, ggml_backend_sched_graph_compute_async)) {
    gpus <- list(open_gpu(0), open_gpu(1))
    sched <- ggml_backend_sched_new(gpus)
    expect_identical(ggml_backend_sched_get_n_backends(sched), 3L)
    net <- network()
    places <- c(product = 0, bent = 1, shares = 2, scaled = 1, total = 0)
    for (name in names(places)) {
      ggml_backend_sched_set_tensor_backend(sched, net[[name]], ggml_backend_sched_get_backend(sched, places[[name]]))
    }
    expect_computes(sched, net, compute)
    report <- ggml_backend_sched_report(sched)
    expect_identical(report$device, c("Vulkan0", "Vulkan1", "CPU", "Vulkan1", "Vulkan0"))
    expect_identical(report$split, 0:4)
    expect_identical(unique(report$reason), "manual")
    expect_identical(ggml_backend_sched_get_n_splits(sched), 5L)
  }
})

test_that("work goes where its weights are", {
  gpus <- list(open_gpu(0), open_gpu(1))
  weights <- list(ripple(c(8, 8)), ripple(c(8, 5), 1))
  x <- ripple(c(8, 3), 2)
  ctx <- ggml_init(no_alloc = TRUE)
  hidden <- ggml_relu(ctx, ggml_mul_mat(ctx, new_on(gpus[[2]], weights[[1]]), new_holding(ggml_init(), x)))
  y <- ggml_mul_mat(ctx, new_on(gpus[[1]], weights[[2]]), hidden)
  sched <- ggml_backend_sched_new(gpus)
  ggml_backend_sched_graph_compute(sched, ggml_build_forward_expand(ctx, y))
  expect_values(ggml_get_f32(y), crossprod(drop(weights[[2]]), pmax(crossprod(drop(weights[[1]]), drop(x)), 0)))
  report <- ggml_backend_sched_report(sched)
  expect_identical(paste(report$device, report$reason), c("Vulkan1 weights", "Vulkan1 input", "Vulkan0 weights"))
})

test_that("pinning an input after allocation moves it with its values", {
  gpus <- list(open_gpu(0), open_gpu(1))
  sched <- ggml_backend_sched_new(gpus)
  net <- network()
  ggml_backend_sched_alloc_graph(sched, net$graph)
  want <- net$feed()
  ggml_backend_sched_set_tensor_backend(sched, net$w, gpus[[2]])
  expect_true(identical(ggml_backend_sched_get_tensor_backend(sched, net$w), gpus[[2]]))
  ggml_backend_sched_graph_compute(sched, net$graph)
  expect_values(ggml_get_f32(net$total), want)
  expect_identical(unique(ggml_backend_sched_report(sched)$device), "Vulkan1")
  expect_match(format(net$w), "on Vulkan1")
})

test_that("an operator that a device lacks falls back to the CPU, and only that one", {
  gpu <- open_gpu(0, "without=soft_max")
  sched <- ggml_backend_sched_new(list(gpu))
  net <- network()
  expect_computes(sched, net)
  report <- ggml_backend_sched_report(sched)
  expect_identical(report$device, c("Vulkan0", "Vulkan0", "CPU", "Vulkan0", "Vulkan0"))
  expect_identical(report$reason == "fallback", report$operator == "SOFT_MAX")
  expect_refusals(list(list(ggml_backend_graph_compute(gpu, net$graph), "unsupported", "cannot run SOFT_MAX")))
})

test_that("barriers are complete, and give what a barrier after every dispatch gives", {
  x <- ripple(c(96, 96))[, , 1, 1, 1] / 16
  # Independent branches, writes in place and through views, and scratch memory that is reused at every turn.
  run <- function(switches) {
    gpu <- open_gpu(0, switches)
    ctx <- ggml_init(no_alloc = TRUE)
    state <- new_on(gpu, x)
    roots <- list()
    for (turn in 1:6) {
      mixed <- ggml_add(ctx, ggml_mul_mat(ctx, state, state), ggml_soft_max(ctx, ggml_transpose(ctx, state)))
      sums <- ggml_sum_rows(ctx, ggml_tanh_inplace(ctx, mixed))
      stored <- ggml_cpy(ctx, ggml_scale(ctx, sums, 1 / 96), ggml_view_2d(ctx, state, 1, 96, 4 * 96, 4 * turn))
      roots <- c(roots, stored, ggml_scale_inplace(ctx, state, 0.5))
    }
    ggml_backend_sched_graph_compute(ggml_backend_sched_new(list(gpu)), ggml_build_forward_expand(ctx, roots))
    ggml_get_f32(state)
  }
  want <- x
  for (turn in 1:6) {
    want[turn + 1, ] <- colMeans(tanh(crossprod(want) + apply(t(want), 2, soft_max_of)))
    want <- want / 2
  }
  plain <- run("")
  expect_values(64 * plain, 64 * want)
  expect_identical(run("barriers=all"), plain)
  expect_identical(run("barriers=audit"), plain)
})

test_on_devices("the async call returns while the device is at work", function(backend) {
  is_busy <- function(sched) checked(rs_sched_property(sched, "is_busy"))
  sched <- ggml_backend_sched_new(list(backend))
  x <- ripple(c(256, 256))
  identity_matrix <- new_on(backend, diag(256))
  # A fast device may finish a short chain before it is asked. A call that waited would never be seen busy.
  for (depth in 4^(1:6)) {
    ctx <- ggml_init(no_alloc = TRUE)
    input <- new_on(backend, x)
    y <- Reduce(function(a, step) ggml_mul_mat(ctx, identity_matrix, a), seq_len(depth), input)
    graph <- ggml_build_forward_expand(ctx, y)
    ggml_backend_sched_graph_compute_async(sched, graph)
    was_busy <- is_busy(sched)
    ggml_backend_sched_synchronize(sched)
    if (was_busy) break
  }
  expect_true(was_busy)
  expect_false(is_busy(sched))
  expect_values(ggml_get_f32(y), x, 0)

  # Writing an input waits for the computation that reads it.
  ggml_set_f32(input, -x)
  ggml_backend_sched_graph_compute_async(sched, graph)
  ggml_set_zero(input)
  expect_values(ggml_get_f32(y), -x, 0)
})

test_on_devices("a failure in the background is reported once, by synchronize", function(backend) {
  ctx <- ggml_init(no_alloc = TRUE)
  y <- ggml_get_rows(ctx, new_on(backend, diag(2)), ggml_new_i32(ctx, 5))
  sched <- ggml_backend_sched_new(list(backend))
  ggml_backend_sched_graph_compute_async(sched, ggml_build_forward_expand(ctx, y))
  expect_refusals(list(list(ggml_backend_sched_synchronize(sched), "argument", "index 5")))
  expect_null(ggml_backend_sched_synchronize(sched))
})

test_that("bad backends and indices are refused", {
  cpu <- ggml_backend_cpu_init()
  sched <- ggml_backend_sched_new(list(cpu))
  a <- new_like(ggml_init(), 1)
  expect_refusals(list(
    list(ggml_backend_sched_new(cpu), "argument", "non-empty list"),
    list(ggml_backend_sched_new(list()), "argument", "non-empty list"),
    list(ggml_backend_sched_new(list(cpu, a)), "handle", "`backends[[2]]` must be a backend"),
    list(ggml_backend_sched_new(list(cpu), graph_size = -1), "argument", "`graph_size`"),
    list(ggml_backend_sched_get_backend(sched, 2), "argument", "out of range"),
    list(ggml_backend_sched_get_backend(sched, -1), "argument", "out of range"),
    list(ggml_backend_sched_set_tensor_backend(sched, a, ggml_backend_cpu_init()), "argument", "not one of")
  ))
})

test_that("random graphs with views, writes in place and mixed placement agree with the CPU", {
  gpus <- lapply(0:1, open_gpu, "barriers=audit")
  # Each keeps the shape 8 x 8 x 2, and values of a moderate size.
  steps <- list(
    function(ctx, a, b) ggml_transpose(ctx, a),
    function(ctx, a, b) ggml_cpy(ctx, a, b),
    function(ctx, a, b) ggml_tanh(ctx, ggml_out_prod(ctx, a, b)),
    function(ctx, a, b) ggml_sub_inplace(ctx, a, ggml_scale(ctx, b, 0.5)),
    function(ctx, a, b) ggml_rope_inplace(ctx, a, ggml_cast(ctx, ggml_arange(ctx, 1, 3), GGML_TYPE_I32), 6),
    function(ctx, a, b) ggml_group_norm_inplace(ctx, a, 2, 0.1),
    function(ctx, a, b) ggml_soft_max_ext_inplace(ctx, a, b, 0.5, 2),
    function(ctx, a, b) ggml_set_rows(ctx, a, b, ggml_cast(ctx, ggml_arange(ctx, 7.5, 3.5, -0.5), GGML_TYPE_I32)),
    function(ctx, a, b) ggml_roll(ctx, ggml_tri(ctx, a, 0), 3, 1),
    function(ctx, a, b) ggml_sin(ctx, ggml_cumsum(ctx, ggml_swiglu_split(ctx, a, b))),
    function(ctx, a, b) ggml_permute(ctx, ggml_flash_attn_ext(ctx, a, b, a, scale = 0.25), 0, 2, 1, 3),
    function(ctx, a, b) ggml_upscale(ctx, ggml_pool_2d(ctx, a, GGML_OP_POOL_AVG, 2, 2), 2, GGML_SCALE_MODE_BILINEAR)
  )
  run <- function(seed, backends) {
    script <- withr::with_seed(seed, matrix(sample(1e6, 4 * 25), 4))
    sched <- ggml_backend_sched_new(backends)
    backend <- function(number) ggml_backend_sched_get_backend(sched, number %% length(backends))
    ctx <- ggml_init(no_alloc = TRUE)
    tensors <- lapply(1:3, function(phase) new_on(backend(phase), ripple(c(8, 8, 2), phase)))
    for (line in asplit(script, 2)) {
      operands <- tensors[line[2:3] %% length(tensors) + 1]
      tensors <- c(tensors, do.call(steps[[line[1] %% length(steps) + 1]], c(ctx, operands)))
      ggml_backend_sched_set_tensor_backend(sched, tensors[[length(tensors)]], backend(line[4]))
    }
    # Sums keep the order of the writes, and leave the tensors themselves to be fused or reused.
    sums <- lapply(tensors, function(tensor) ggml_mean(ctx, tensor))
    ggml_backend_sched_graph_compute(sched, ggml_build_forward_expand(ctx, sums))
    unlist(lapply(c(tensors[1:3], sums), ggml_get_f32))
  }
  cpu <- ggml_backend_cpu_init()
  for (seed in affordable(1:8, gpus[[1]], 2)) {
    want <- run(seed, list(cpu))
    # Each of up to 25 steps may pass on the roundings of those before it.
    for (backends in list(gpus[1], c(gpus, cpu))) expect_values(run(seed, backends), want, 25 * tolerances[["f32"]])
  }
})

test_that("a trace prints each node's values", {
  ctx <- ggml_init(no_alloc = TRUE)
  inner <- ggml_set_name(ggml_neg(ctx, new_on(ggml_backend_cpu_init(), 1:3)), "inner")
  graph <- ggml_build_forward_expand(ctx, ggml_sqr(ctx, inner))
  sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
  printed <- function() capture.output(invisible(ggml_backend_sched_graph_compute(sched, graph)), type = "message")
  ggml_backend_sched_trace(sched)
  expect_identical(printed(), c("inner NEG [3,1,1,1] sum=-6 min=-3 max=-1", "node_1 SQR [3,1,1,1] sum=14 min=1 max=9"))
  ggml_backend_sched_trace(sched, FALSE)
  expect_identical(printed(), character())
})
