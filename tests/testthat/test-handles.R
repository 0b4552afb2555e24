# One handle of each kind, all in use by one computed graph.
every_kind <- function(backend) {
  ctx <- ggml_init(no_alloc = TRUE)
  tensor <- new_like(ctx, matrix(1:6, 2))
  buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend)
  graph <- ggml_build_forward_expand(ctx, ggml_neg(ctx, tensor))
  sched <- ggml_backend_sched_new(list(backend))
  ggml_backend_sched_graph_compute(sched, graph)
  list(
    context = ctx, tensor = tensor, graph = graph, backend = backend, buffer = buffer, gallocr = ggml_gallocr_new(),
    scheduler = sched
  )
}
users <- list(
  context = ggml_used_mem, tensor = ggml_nelements, graph = ggml_graph_n_nodes, backend = ggml_backend_name,
  buffer = ggml_backend_buffer_get_size, gallocr = ggml_gallocr_get_buffer_size, scheduler = ggml_backend_sched_reset
)
freers <- list(
  context = ggml_free, backend = ggml_backend_free, buffer = ggml_backend_buffer_free,
  scheduler = ggml_backend_sched_free, gallocr = ggml_gallocr_free
)
expect_invalid <- function(kind, value, use = users[[kind]]) {
  expect_error(use(value), paste("Invalid", kind, "pointer"), class = "ggml_error_handle")
}

test_that("a handle of another kind, a restored one and a foreign pointer are refused", {
  handles <- every_kind(ggml_backend_cpu_init())
  for (kind in names(handles)) {
    expect_type(handles[[kind]], "externalptr")
    restored <- unserialize(serialize(handles[[kind]], NULL))
    wrong <- c(handles[names(handles) != kind], list(restored, wrap__rs_init$address, NULL, 1, "a", list()))
    for (value in wrong) {
      expect_invalid(kind, value)
      if (kind %in% names(freers)) expect_invalid(kind, value, freers[[kind]])
    }
    expect_match(format(restored), "restored")
  }
})

test_that("a handle's class does not decide its kind", {
  ctx <- ggml_init()
  class(ctx) <- class(new_like(ctx, 1))
  expect_invalid("tensor", ctx)
})

test_that("handles print, also when freed", {
  handles <- every_kind(ggml_backend_cpu_init())
  patterns <- c(
    "2 tensors", "f32 \\[2 x 3\\] \"leaf_0\" on CPU", "1 nodes, 1 leaves", "CPU", "32 bytes on CPU", "0 bytes",
    "CPU, CPU"
  )
  for (i in seq_along(handles)) expect_output(
    print(handles[[i]]), paste0("<ggml_", names(handles)[i], "> ", patterns[i])
  )
  for (kind in names(freers)) freers[[kind]](handles[[kind]])
  for (handle in handles) expect_output(print(handle), "freed")
})

test_on_devices("owners are freed in any order, twice, and leave nothing behind", function(backend) {
  open <- if (ggml_vulkan_is_backend(backend)) open_gpu else ggml_backend_cpu_init
  orders <- as.matrix(expand.grid(1:4, 1:4, 1:4, 1:4))
  gc()
  before <- live_bytes()
  for (row in which(apply(orders, 1, anyDuplicated) == 0)) {
    handles <- every_kind(open())
    ggml_backend_sched_graph_compute_async(handles$scheduler, handles$graph)
    for (kind in names(freers)[c(orders[row, ], 5)]) {
      freers[[kind]](handles[[kind]])
      expect_null(freers[[kind]](handles[[kind]]))
    }
    for (kind in names(handles)) expect_invalid(kind, handles[[kind]])
    expect_lte(live_bytes(), before)
  }
})

test_on_devices("a tensor outlives the handles of its context, buffer and scheduler", function(backend) {
  make <- function() {
    ctx <- ggml_init(no_alloc = TRUE)
    x <- new_on(backend, 1:500)
    y <- ggml_neg(ctx, x)
    ggml_backend_sched_graph_compute(ggml_backend_sched_new(list(backend)), ggml_build_forward_expand(ctx, y))
    list(x, y)
  }
  tensors <- make()
  gc()
  others <- replicate(20, new_on(backend, rep(7, 500)))
  expect_identical(lapply(c(tensors, others[20]), ggml_get_i32), list(1:500, -(1:500), rep(7L, 500)))
})

test_on_devices("dropped memory comes back without a call of gc()", function(backend) {
  local_large_heap()
  before <- live_bytes()
  peak <- 0
  for (turn in 1:24) {
    ctx <- ggml_init(no_alloc = TRUE)
    ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2^23)
    ggml_backend_alloc_ctx_tensors(ctx, backend)
    peak <- max(peak, live_bytes() - before)
  }
  # Of 768 MiB in all: 128 between collections, the block that passes that mark, and the one then still in use.
  # A GPU with memory of its own may gather eight blocks.
  between <- if (ggml_backend_is_host(backend) || ggml_backend_is_host(ggml_backend_open())) 128 else 8 * 32
  expect_lte(peak, (between + 2 * 32) * 2^20)
})

test_on_devices("a tensor shows its first values, and has dimensions", function(backend) {
  x <- ggml_set_name(new_on(backend, matrix(1:12, 3), GGML_TYPE_I32), "counts")
  expect_identical(
    capture.output(x),
    c(paste('<ggml_tensor> i32 [3 x 4] "counts" on', ggml_backend_name(backend)), "  1 2 3 4 5 6 7 8 ...")
  )
  ctx <- ggml_init()
  expect_identical(as.array(ggml_transpose(ctx, x)), t(matrix(1:12, 3)))
  expect_identical(capture.output(ggml_cont(ctx, x))[2], "  (no values to read)")
  expect_identical(dim(ggml_new_tensor_2d(ggml_init(no_alloc = TRUE), GGML_TYPE_F32, 2^32, 2)), c(2^32, 2))
})
