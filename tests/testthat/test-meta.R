open_meta <- function(split_fn, names = c("Vulkan0", "Vulkan1", "CPU")) {
  skip_without_gpus(2)
  ggml_backend_dev_init(ggml_backend_meta_device(lapply(names, ggml_backend_dev_by_name), split_fn))
}

test_that("split weights keep their values, and give the whole product", {
  w <- matrix(ripple(c(12, 9)), 12)
  x <- matrix(ripple(c(12, 5), 1), 12)
  answers <- list(
    NULL, list(axis = 10), list(axis = 11), list(ne = 1), list(axis = 0), list(axis = 1), list(axis = 2),
    list(axis = 1, ne = c(2, 0, 7)), list(axis = 0, ne = c(1, 2, 3, 3, 2, 1), n_segments = 2)
  )
  for (answer in answers) {
    backend <- open_meta(function(info, n_devs) if (info$name == "w") answer)
    ctx <- ggml_init(no_alloc = TRUE)
    weights <- ggml_set_name(new_like(ctx, w), "w")
    input <- new_like(ctx, x)
    results <- list(ggml_relu(ctx, ggml_mul_mat(ctx, weights, input)), ggml_neg(ctx, weights))
    ggml_backend_alloc_ctx_tensors(ctx, backend)
    ggml_backend_tensor_set_data(weights, w)
    ggml_backend_tensor_set_data(input, x)
    expect_identical(ggml_backend_tensor_get_data(weights, 4 * 7, 50), w[7 + 1:50])
    ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, results))
    expect_values(ggml_get_f32(results[[1]]), pmax(crossprod(w, x), 0))
    expect_values(ggml_get_f32(results[[2]]), -w)
  }
})

test_that("each device multiplies its own shard", {
  backend <- open_meta(function(info, n_devs) if (info$op == 0) list(axis = 1))
  weights <- new_on(backend, diag(6))
  ctx <- ggml_init()
  y <- ggml_mul_mat(ctx, weights, new_holding(ctx, 1:6))
  sched <- ggml_backend_sched_new(list(backend))
  ggml_backend_sched_graph_compute(sched, ggml_build_forward_expand(ctx, y))
  expect_identical(ggml_get_i32(y), 1:6)
  expect_identical(ggml_backend_sched_get_n_splits(sched), 4L)
})

test_that("the function is told about each tensor, until it fails", {
  seen <- list()
  backend <- open_meta(function(info, n_devs) {
    seen[[length(seen) + 1]] <<- c(info, n_devs = n_devs)
    if (length(seen) == 2) stop("no more")
  })
  ctx <- ggml_init(no_alloc = TRUE)
  x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 2, 3) |> ggml_set_name("x") |> ggml_set_input()
  ggml_sqr(ctx, ggml_relu(ctx, x))
  expect_silent(ggml_backend_alloc_ctx_tensors(ctx, backend))
  expect_length(seen, 2)
  expect_identical(seen[[1]], list(name = "x", type = 1L, ne = c(2, 3, 1, 1, 1), op = 0L, flags = 1L, n_devs = 3L))
  expect_identical(seen[[2]]$op, 87L)
})

test_that("wrong devices and wrong splits are refused", {
  cpu <- ggml_backend_dev_by_name("CPU")
  ctx <- ggml_init(no_alloc = TRUE)
  new_like(ctx, 1:6)
  answering <- function(...) open_meta(function(info, n_devs) list(...))
  expect_refusals(list(
    list(ggml_backend_meta_device(cpu, identity), "argument", "non-empty list"),
    list(ggml_backend_meta_device(list(), identity), "argument", "non-empty list"),
    list(ggml_backend_meta_device(rep(list(cpu), 17), identity), "argument", "1 to 16"),
    list(ggml_backend_meta_device(list(cpu), 1), "argument", "a function"),
    list(ggml_backend_alloc_ctx_tensors(ctx, answering(axis = 5)), "argument", "0 to 3"),
    list(ggml_backend_alloc_ctx_tensors(ctx, answering(axis = 0, ne = c(1, 2, 2))), "shape", "add up to 6")
  ))
})

test_that("weights are split by their names", {
  skip_without_gpus(2)
  weights <- list(up = rippled_matrix(4, 7), down = rippled_matrix(7, 3, 1), bias = c(1, 2, 3))
  x <- rippled_matrix(4, 2, 2)
  forward <- function(ctx, input, w) {
    ggml_add(ctx, ggml_mul_mat(ctx, w$down, ggml_relu(ctx, ggml_mul_mat(ctx, w$up, input))), w$bias)
  }
  want <- crossprod(weights$down, pmax(crossprod(weights$up, x), 0)) + weights$bias
  split <- list(up = "rows", down = list(axis = GGML_SPLIT_AXIS_0, weights = c(1, 2)))
  expect_values(ggml_tp_forward(weights, forward, x, 0:1, split), want)

  backend <- ggml_meta_backend(c("CPU", "Vulkan0"), function(name, ne) if (name != "down") "rows")
  ctx <- ggml_init(no_alloc = TRUE)
  for (name in names(weights)) ggml_set_name(new_like(ctx, weights[[name]]), name)
  expect_warning(ggml_backend_alloc_ctx_tensors(ctx, backend), "\"bias\".*mirrored")
  log <- attr(backend, "meta_split_log")
  expect_identical(log$applied, list(up = "rows", down = "mirror", bias = "mirror"))
  expect_length(log$warnings, 1)
  expect_error(ggml_meta_backend(0:1, list(up = "diagonal")), "`split`", class = "ggml_error_argument")
})
