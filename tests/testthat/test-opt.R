# A linear map of 3 values to 2, in batches of `size`, with a dataset of 12 samples.
linear_problem <- function(size, backend = ggml_backend_cpu_init(), labels = rippled_matrix(2, 12, 2)) {
  ctx <- ggml_init(no_alloc = TRUE)
  inputs <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, size)
  weight <- ggml_set_param(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2))
  outputs <- ggml_mul_mat(ctx, weight, inputs)
  ggml_backend_alloc_ctx_tensors(ctx, backend)
  ggml_backend_tensor_set_data(weight, rippled_matrix(3, 2, 1))
  dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 3, 2, 12)
  ggml_backend_tensor_set_data(ggml_opt_dataset_data(dataset), rippled_matrix(3, 12))
  ggml_backend_tensor_set_data(ggml_opt_dataset_labels(dataset), labels)
  list(
    graph = list(sched = ggml_backend_sched_new(list(backend)), ctx_compute = ctx, inputs = inputs, outputs = outputs),
    weight = weight, dataset = dataset, w = rippled_matrix(3, 2, 1), x = rippled_matrix(3, 12), y = labels
  )
}

two_classes <- diag(2)[, rep(c(1, 2, 2), 4)]

context_for <- function(problem, ...) do.call(ggml_opt_init_for_fit, c(problem$graph, list(...)))

weights_in <- function(problem) matrix(ggml_backend_tensor_get_data(problem$weight), 3)

quiet_epoch <- function(opt, problem, split = -1, train = NULL, eval = NULL) {
  ggml_opt_epoch(opt$opt_ctx, problem$dataset, train, eval, split, FALSE, NULL)
}

test_that("codes, defaults and empty results are those of the contract", {
  losses <- paste0("ggml_opt_loss_type_", c("mean", "sum", "cross_entropy", "mse", "weighted_mse"))
  expect_identical(unname(vapply(losses, do.call, 1L, list())), 0:4)
  expect_identical(c(ggml_opt_optimizer_type_adamw(), ggml_opt_optimizer_type_sgd()), 0:1)
  expect_identical(vapply(0:1, ggml_opt_optimizer_name, ""), c("adamw", "sgd"))
  problem <- linear_problem(4)
  expect_identical(
    ggml_opt_default_params(problem$graph$sched, 3),
    list(loss_type = 3L, build_type = 30L, opt_period = 1L, optimizer = 0L)
  )
  opt <- context_for(problem, loss_type = 3, optimizer = 1)
  expect_identical(ggml_opt_context_optimizer_type(opt$opt_ctx), 1L)
  expect_true(ggml_opt_static_graphs(opt$opt_ctx))
  expect_identical(ggml_opt_inputs(opt$opt_ctx), problem$graph$inputs)
  expect_identical(ggml_opt_outputs(opt$opt_ctx), problem$graph$outputs)
  absent <- list(
    ggml_opt_pred(opt$opt_ctx), ggml_opt_ncorrect(opt$opt_ctx), ggml_opt_grad_acc(opt$opt_ctx, problem$weight)
  )
  expect_identical(absent, list(NULL, NULL, NULL))

  in_f32 <- function(x) readBin(writeBin(x, raw(), 4), "double", size = 4)
  ggml_opt_set_lr(opt$lr_ud, sgd_lr = 0.1)
  expect_identical(ggml_opt_get_lr(opt$lr_ud), c(adamw = in_f32(0.001), sgd = in_f32(0.1)))

  result <- ggml_opt_result_init()
  for (again in 1:2) {
    expect_identical(ggml_opt_result_ndata(result), 0)
    expect_identical(ggml_opt_result_loss(result), c(loss = 0, uncertainty = NaN))
    expect_identical(ggml_opt_result_accuracy(result), c(accuracy = NaN, uncertainty = NaN))
    expect_identical(ggml_opt_result_pred(result), integer())
    quiet_epoch(opt, problem, train = result)
    expect_identical(ggml_opt_result_accuracy(result)[[1]], NaN)
    ggml_opt_result_reset(result)
  }
})

test_on_devices("each loss, and its step of SGD, follow the formula", function(backend) {
  weights <- rep(c(0, 1, 4), 4)
  losses <- list(
    function(out, y) mean(out), function(out, y) sum(out),
    function(out, y) -sum(y * (out - rep(log(colSums(exp(out))), each = 2))) / 12, function(out, y) mean((out - y)^2),
    function(out, y) sum((out - y)^2 * rep(weights, each = 2)) / 24
  )
  for (type in affordable(0:4, backend, 2)) {
    problem <- linear_problem(12, backend, two_classes)
    sample_weights <- ggml_opt_dataset_weights(problem$dataset)
    expect_identical(ggml_backend_tensor_get_data(sample_weights), rep(1, 12))
    expect_identical(ggml_tensor_shape(sample_weights)[1:2], c(1, 12))
    ggml_backend_tensor_set_data(sample_weights, weights)
    opt <- context_for(problem, loss_type = type, optimizer = 1)
    ggml_opt_set_lr(opt$lr_ud, NA, 0.5)
    result <- ggml_opt_result_init()
    quiet_epoch(opt, problem, train = result)
    loss <- function(w) losses[[type + 1]](crossprod(w, problem$x), problem$y)
    expect_values(ggml_opt_result_loss(result)[[1]], loss(problem$w), 1e-5)
    expect_values(weights_in(problem), problem$w - 0.5 * differences(loss, problem$w), 1e-5)
    if (type == 2) {
      classes <- max.col(crossprod(problem$x, problem$w)) - 1L
      expect_identical(ggml_opt_result_pred(result), classes)
      expect_equal(ggml_opt_result_accuracy(result)[[1]], mean(classes == two_classes[2, ]))
    }
  }
})

test_that("AdamW has no decay, and the samples after the split are only scored", {
  problem <- linear_problem(4)
  opt <- context_for(problem, loss_type = 3)
  results <- list(ggml_opt_result_init(), ggml_opt_result_init())
  quiet_epoch(opt, problem, 8, results[[1]], results[[2]])
  loss <- function(w, samples) mean((crossprod(w, problem$x) - problem$y)[, samples]^2)
  w <- problem$w
  first <- second <- 0
  for (step in 1:2) {
    slope <- differences(function(w) loss(w, 4 * step - 0:3), w)
    first <- 0.9 * first + 0.1 * slope
    second <- 0.999 * second + 0.001 * slope^2
    w <- w - 0.001 * first / (1 - 0.9^step) / (sqrt(second / (1 - 0.999^step)) + 1e-8)
  }
  expect_values(weights_in(problem), w, 1e-6)
  expect_identical(vapply(results, ggml_opt_result_ndata, 1), c(8, 4))
  expect_values(ggml_opt_result_loss(results[[2]])[[1]], loss(w, 9:12))
})

test_that("batches by hand accumulate over a period, on a static graph or on one for each batch", {
  for (is_static in c(TRUE, FALSE)) {
    problem <- linear_problem(6)
    graph <- problem$graph
    opt <- do.call(ggml_opt_init, c(graph[if (is_static) 1:4 else 1], loss_type = 3, optimizer = 1, opt_period = 2))
    expect_identical(ggml_opt_static_graphs(opt), is_static)
    slope <- function(samples) {
      differences(function(w) mean((crossprod(w, problem$x) - problem$y)[, samples]^2), problem$w)
    }
    for (batch in 0:1) {
      forward <- ggml_build_forward_expand(graph$ctx_compute, graph$outputs)
      if (!is_static) ggml_opt_prepare_alloc(opt, graph$ctx_compute, forward, graph$inputs, graph$outputs)
      ggml_opt_alloc(opt)
      ggml_opt_dataset_get_batch(problem$dataset, graph$inputs, ggml_opt_labels(opt), batch)
      ggml_opt_eval(opt)
      expect_values(ggml_backend_tensor_get_data(graph$outputs), crossprod(problem$w, problem$x[, 6 * batch + 1:6]))
      if (batch == 0) {
        expect_values(weights_in(problem), problem$w, 1e-7)
        expect_values(ggml_backend_tensor_get_data(ggml_opt_grad_acc(opt, problem$weight)), slope(1:6) / 2, 1e-5)
      }
    }
    expect_values(weights_in(problem), problem$w - 0.001 * slope(1:12), 1e-6)
  }
})

test_that("the input may be marked as a parameter", {
  problem <- linear_problem(12)
  ggml_set_param(problem$graph$inputs)
  quiet_epoch(context_for(problem, loss_type = 1, optimizer = 1), problem)
  expect_values(weights_in(problem), problem$w - 0.001 * rowSums(problem$x), 1e-6)
})

test_that("shuffling changes only the order of drawing, and not by R's generator", {
  drawn_after <- function(count, shard = 1) {
    dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 1, 0, 12, shard)
    expect_null(ggml_opt_dataset_labels(dataset))
    expect_identical(ggml_opt_dataset_ndata(dataset), 12)
    ggml_backend_tensor_set_data(ggml_opt_dataset_data(dataset), 1:12)
    ggml_opt_dataset_shuffle(ggml_opt_init(ggml_backend_sched_new(list(ggml_backend_cpu_init())), 0), dataset, count)
    expect_values(ggml_backend_tensor_get_data(ggml_opt_dataset_data(dataset)), 1:12, 0)
    batch <- new_like(ggml_init(), matrix(0, 1, 6))
    unlist(lapply(0:1, function(index) {
      ggml_opt_dataset_get_batch(dataset, batch, ibatch = index)
      ggml_get_f32(batch)
    }))
  }
  withr::local_seed(1)
  seed <- .Random.seed
  all <- drawn_after(-1)
  expect_identical(.Random.seed, seed)
  expect_setequal(all, 1:12)
  expect_true(is.unsorted(all))
  expect_identical(withr::with_seed(2, drawn_after(-1)), all)
  expect_values(drawn_after(8)[9:12], 9:12, 0)
  expect_values(diff(drawn_after(-1, 2))[c(TRUE, FALSE)], rep(1, 6), 0)
})

test_that("an epoch calls back after each batch, and survives a failure there", {
  problem <- linear_problem(4)
  opt <- context_for(problem, loss_type = 3)$opt_ctx
  calls <- NULL
  spy <- function(a, b, c, d, e) calls <<- rbind(calls, c(a, b, c, d <= ggml_time_us(), ggml_opt_result_ndata(e)))
  ggml_opt_epoch(opt, problem$dataset, NULL, NULL, 8, spy, spy)
  expect_identical(calls, rbind(c(1, 1, 2, 1, 4), c(1, 2, 2, 1, 8), c(0, 1, 1, 1, 4)))
  expect_warning(ggml_opt_epoch(opt, problem$dataset, NULL, NULL, 8, FALSE, function(...) stop("oops")), "oops")
  bars <- capture.output(ggml_opt_epoch(opt, problem$dataset, idata_split = 8), type = "message")
  expect_match(paste(bars, collapse = ""), "train:.*val:")
})

test_that("both fits step once for each logical batch, and report each epoch", {
  fit_by <- function(fit, size, ...) {
    problem <- linear_problem(size, labels = two_classes)
    history <- do.call(fit, c(problem$graph, list(dataset = problem$dataset, ...)))
    list(history = history, weights = weights_in(problem))
  }
  settings <- list(loss_type = 2, nepoch = 2, nbatch_logical = 4, val_split = 0.3)
  expect_output(whole <- do.call(fit_by, c(ggml_opt_fit, 4, settings)), "Epoch 1/2:.*Epoch 2/2:")
  messages <- capture_messages(halves <- do.call(fit_by, c(ggml_fit, 2, settings)))
  expect_match(messages[2], "Epoch 2/2.*train_loss=")
  expect_equal(as.list(halves$history), c(list(epoch = 1:2), whole$history), tolerance = 1e-6)
  expect_values(halves$weights, whole$weights, 1e-6)
  # Two of the three batches train.
  expect_identical(c(whole$history$train_accuracy * 8, whole$history$val_accuracy * 4) %% 1, numeric(4))

  seen <- list()
  spy <- list(
    on_epoch_begin = function(epoch, logs, state) seen$begin <<- list(epoch, logs, state$nepoch),
    on_epoch_end = function(epoch, logs, state) {
      seen$end <<- c(names(logs), ggml_opt_get_lr(state$lr_ud)[["sgd"]] < 6e-4)
      state$stop <- epoch == 2
    }
  )
  never <- list(on_epoch_end = function(epoch, logs, state) seen$last <<- epoch)
  callbacks <- list(ggml_schedule_step_decay(1, 0.5), spy, never)
  history <- suppressMessages(fit_by(ggml_fit_opt, 4, optimizer = 1, nbatch_logical = 4, callbacks = callbacks))$history
  expect_identical(
    history[c(1, 3:5)], data.frame(epoch = 1:2, train_accuracy = NaN, val_loss = NA_real_, val_accuracy = NA_real_)
  )
  expect_identical(seen, list(
    begin = list(2L, list(), 10L), end = c("train_loss", "train_accuracy", "val_loss", "val_accuracy", "TRUE"),
    last = 1L
  ))
})

test_that("what cannot be trained is refused", {
  problem <- linear_problem(4)
  graph <- problem$graph
  opt <- context_for(problem, loss_type = 3)$opt_ctx
  freed <- ggml_opt_result_init()
  ggml_opt_result_free(freed)
  narrow <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 3, 1, 12)
  expect_refusals(list(
    list(ggml_opt_epoch(opt, ggml_opt_dataset_init(0, 0, 6, 4, 8), idata_split = -1), "shape", "ne_datapoint"),
    list(ggml_opt_eval(opt), "state", "ggml_opt_alloc"),
    list(ggml_opt_result_loss(freed), "handle", "freed"),
    list(ggml_opt_dataset_data(opt), "handle", "Invalid dataset pointer"),
    list(ggml_opt_init(graph$sched, 5), "argument", "loss_type"),
    list(ggml_opt_epoch(opt, narrow, idata_split = -1), "shape", "labels"),
    list(ggml_opt_epoch(opt, problem$dataset, idata_split = 3), "argument", "multiple"),
    list(ggml_opt_dataset_get_batch(problem$dataset, graph$inputs, ibatch = 3), "argument", "ibatch"),
    list(ggml_opt_fit(graph$sched, NULL, graph$inputs, graph$outputs, problem$dataset), "argument", "nbatch_logical")
  ))
})
