softmax_rows <- function(x) proportions(exp(x), 1)

test_that("steps of SGD are those of the formula, with every row and its weight", {
  model <- fitted_with(
    linear_model(4, 3, "softmax", optimizer = "sgd", learning_rate = 0.5), flowers$x, flowers$y, epochs = 0
  )
  w <- layer_values(model, 1)
  weights <- rep(c(0, 1, 2.5), 50)
  total <- 0
  for (rows in split(1:150, (1:150 - 1) %/% 64)) {
    p <- softmax_rows(t(t(flowers$x[rows, ] %*% w$weight) + w$bias))
    total <- total - sum(weights[rows] * flowers$y[rows, ] * log(p))
    slopes <- weights[rows] * (p - flowers$y[rows, ]) / length(rows)
    w <- list(
      weight = w$weight - 0.5 * unname(base::crossprod(flowers$x[rows, ], slopes)),
      bias = w$bias - 0.5 * colSums(slopes)
    )
  }
  for (y in list(flowers$y, iris$Species, as.integer(iris$Species) - 1, as.character(iris$Species))) {
    fitted <- fitted_with(model, flowers$x, y, batch_size = 64, sample_weight = weights, shuffle = FALSE)
    expect_equal(layer_values(fitted, 1), w, tolerance = 1e-5)
    expect_equal(fitted$history$train_loss, total / 150, tolerance = 1e-5)
  }
  by_class <- function(...) layer_values(fitted_with(model, flowers$x, iris$Species, ...), 1)
  want <- by_class(sample_weight = rep(1:3, each = 50))
  expect_identical(by_class(class_weight = list("2" = 3, "0" = 1, "1" = 2)), want)
  expect_identical(by_class(class_weight = c(setosa = 1, versicolor = 2, virginica = 3)), want)
})

test_on_devices("a fit learns, and repeats from a seed", function(backend) {
  device <- if (ggml_backend_is_host(backend)) "cpu" else "vulkan"
  model <- suppressMessages(compile(ggml_default_mlp(4, 3, hidden_layers = 16), backend = device, learning_rate = 0.03))
  before <- serialize(model, NULL)
  fitted <- fitted_with(model, flowers$x, iris$Species, epochs = 15, batch_size = 30)
  expect_identical(serialize(model, NULL), before)
  expect_identical(ggml_model_backend(fitted), device)
  expect_gt(mean(fitted$classes[[1]][ggml_predict_classes(fitted, flowers$x)] == iris$Species), 0.92)
  threads <- ggml_get_n_threads()
  withr::defer(ggml_set_n_threads(threads))
  ggml_set_n_threads(1)
  again <- unserialize(serialize(fitted_with(model, flowers$x, iris$Species, epochs = 15, batch_size = 30), NULL))
  expect_identical(predict(again, flowers$x), predict(fitted, flowers$x))
  expect_no_error({
    ggml_backend_sched_free(fitted$compilation$sched)
    ggml_backend_buffer_free(fitted$compilation$buffer)
    ggml_backend_free(fitted$compilation$backend)
    ggml_free(fitted$compilation$ctx_weights)
  })
})

test_that("several devices, and data that stays on the host, give the fit of one", {
  skip_without_gpus(2)
  model <- linear_model(4, 3, "softmax", optimizer = "sgd", learning_rate = 0.3)
  weights_after <- function(model, ...) layer_values(fitted_with(model, flowers$x, flowers$y, batch_size = 40, ...), 1)
  want <- weights_after(model)
  expect_equal(weights_after(model, devices = c("CPU", "Vulkan1")), want, tolerance = 1e-5)

  share <- resident_share
  withr::defer(utils::assignInNamespace("resident_share", share, "ggmlrs"))
  utils::assignInNamespace("resident_share", 0, "ggmlrs")
  expect_identical(array_device(placed_samples(list(ggml_array(1:2, device = "cpu")), "gpu")[[1]]), "CPU")
  expect_equal(
    weights_after(ggml_compile(model, "sgd", backend = "vulkan", learning_rate = 0.3)), want, tolerance = 1e-5
  )
})

test_on_homes("a prefetched batch has its samples, also across the pieces of a transfer", function(device) {
  values <- matrix(as.double(seq_len(700001 * 3)), ncol = 3)
  bytes <- matrix(as.raw(1:15), ncol = 3)
  arrays <- lapply(list(values, bytes), ggml_array, device = "cpu")
  checked(rs_array_prefetch(arrays, 3, c(3L, 1L, 3L), device))
  batch <- checked(rs_array_prefetched())
  expect_identical(lapply(batch, as.double), lapply(list(values, bytes), function(x) as.double(x[, c(3, 1, 3)])))
  expect_error(checked(rs_array_prefetch(arrays, 3, 4L, device)), "beyond the 3")
})

test_that("validation rows are never trained on", {
  model <- linear_model(4, 3, "softmax")
  alone <- fitted_with(model, flowers$x[1:120, ], flowers$y[1:120, ], 2, shuffle = FALSE)
  held <- list(flowers$x[121:150, ], flowers$y[121:150, ])
  by_data <- list(flowers$x[1:120, ], flowers$y[1:120, ], validation_data = held)
  for (settings in list(list(flowers$x, flowers$y, validation_split = 0.2), by_data)) {
    fitted <- do.call(fitted_with, c(list(model), settings, epochs = 2, shuffle = FALSE))
    expect_identical(layer_values(fitted, 1), layer_values(alone, 1))
    expect_equal(fitted$history$val_loss[2], evaluate(alone, test_x = held[[1]], test_y = held[[2]])$loss)
  }
  expect_identical(alone$history$val_loss, c(NA_real_, NA_real_))
  expect_named(ggml_training_history(alone), c("epoch", "train_loss", "train_accuracy"))
  expect_identical(ggml_training_history(fitted, "long")$split, rep(c("train", "val"), each = 4))
  expect_output(print(fitted$history), "Final val loss")
  withr::local_pdf(NULL)
  expect_identical(plot(fitted$history), fitted$history)
})

test_that("dropout does not inflate predictions, and a batch norm has the statistics of the data", {
  ones <- matrix(1, 64, 20)
  model <- ggml_model_sequential() |> ggml_layer_reshape(
    20, input_shape = 20
  ) |>
    ggml_layer_dropout(0.5) |>
    ggml_layer_dense(1)
  fitted <- fitted_with(on_cpu(model, loss = "mse", learning_rate = 0.02), ones, rep(1, 64), 150)
  expect_equal(c(predict(fitted, ones[1:2, ])), c(1, 1), tolerance = 0.05)

  x <- 5 + 3 * wave(1, c(9, 2, 3, 2))
  model <- on_cpu(ggml_layer_batch_norm(ggml_layer_permute(ggml_model_sequential(), 1:3, c(2, 3, 2))), loss = "mse")
  fitted <- fitted_with(model, x, 0 * x, batch_size = 4)
  w <- layer_values(fitted, 2)
  expect_equal(w$running_mean, apply(x, 4, mean), tolerance = 1e-6)
  expect_equal(w$running_var, apply(x, 4, var) * 53 / 54, tolerance = 1e-5)
  expect_equal(
    predict(fitted, x)[1, 7],
    (x[1, 1, 1, 2] - w$running_mean[2]) / sqrt(w$running_var[2] + 1e-5) * w$gamma[2] + w$beta[2], tolerance = 1e-4
  )
  expect_identical(layer_values(fitted_with(ggml_freeze_bn_stats(fitted), 2 * x, x), 2)[3:4], w[3:4])
})

test_that("scores follow their formulas, for one output and for several", {
  x <- ggml_input(4)
  outputs <- list(ggml_layer_dense(x, 3, "softmax", name = "kind"), ggml_layer_dense(x, 1, name = "size"))
  model <- on_cpu(
    ggml_model(x, outputs), loss = c(size = "mse", kind = "crossentropy"), loss_weights = c(1, 0.5), metrics = "rmse"
  )
  y <- list(size = iris$Sepal.Length, kind = iris$Species)
  model <- fitted_with(model, flowers$x, y, validation_split = 0.1)
  p <- predict(model, flowers$x)
  losses <- c(-mean(log(rowSums(p[[1]] * flowers$y))), mean((p[[2]] - y$size)^2))
  accuracy <- mean(max.col(p[[1]]) == as.integer(iris$Species))
  expect_equal(generics::evaluate(model, flowers$x, y), tolerance = 1e-5, list(
    loss = sum(losses * c(1, 0.5)), accuracy = accuracy, n_samples = 150L, rmse = sqrt(mean((p[[1]] - flowers$y)^2)),
    kind_loss = losses[1], kind_accuracy = accuracy, size_loss = losses[2], size_accuracy = NA_real_
  ))
  history <- model$history
  expect_equal(history$train_loss, history$train_kind_loss + 0.5 * history$train_size_loss)
  expect_equal(evaluate(x = model, flowers$x, y$size)$loss, 0.5 * losses[2], tolerance = 1e-5)
  expect_error(ggml_fit(model, flowers$x, y[1]), "one entry per output", class = "ggml_error")
  expect_error(ggml_fit(model, flowers$x, list(a = 1, b = 2)), "do not match model outputs", class = "ggml_error")
})

test_that("any data that is sound is taken, and any other is named", {
  model <- linear_model(4, 3, "softmax")
  fitted <- fitted_with(model, iris[c(1, 51, 101), 1:4], iris$Species[c(1, 51, 101)])
  expect_identical(predict(fitted, newdata = rev(iris)), predict(fitted, unname(as.matrix(iris[1:4]))))
  expect_identical(dim(predict(fitted, iris[0, ])), c(0L, 3L))
  counts <- matrix(1:8, 2)
  expect_identical(predict(fitted, array(as.raw(counts), c(2, 4))), predict(fitted, counts))
  expect_length(fitted_with(model, counts, diag(3)[1:2, ], batch_size = 1)$history$epochs, 1)
  with_hole <- replace(flowers$x, 153, NA)
  cases <- alist(
    "missing value in row 3 and column Sepal.Width" = ggml_fit(model, with_hole, flowers$y),
    "x\\$Species" = ggml_fit(model, iris[2:5], flowers$y), "Petal.Width" = predict(fitted, iris[1:3]),
    "150 x 3" = ggml_fit(model, flowers$y, flowers$y), "150 rows" = ggml_fit(model, flowers$x, flowers$y[-1, ]),
    "rose" = evaluate(fitted, iris[1, ], "rose"), "from 0 or from 1" = ggml_fit(model, counts, 1:2),
    "a unit for each class" = ggml_fit(linear_model(4, 1), counts, 0:1),
    list = ggml_fit(model, counts, 0:1, validation_data = 1),
    length = ggml_fit(model, counts, 0:1, sample_weight = 1),
    "cover all classes" = ggml_fit(model, counts, 0:1, class_weight = c("0" = 1)),
    "not both" = ggml_fit(model, counts, 0:1, class_weight = 1:3, sample_weight = 1:2),
    "none of the 2 rows" = ggml_fit(model, counts, 0:1, validation_split = 0.9)
  )
  for (case in seq_along(cases)) expect_error(eval(cases[[case]]), names(cases)[case], class = "ggml_error")
})

test_that("callbacks change the rate, stop, and restore the best weights", {
  model <- linear_model(4, 3, "softmax", optimizer = "sgd")
  rates_under <- function(callback) {
    rates <- numeric()
    spy <- list(on_epoch_end = function(epoch, logs, state) rates[epoch] <<- ggml_opt_get_lr(state$lr_ud)[["sgd"]])
    suppressMessages(ggml_fit(model, flowers$x, flowers$y, 5, 150, 0, NULL, NULL, NULL, 0, list(callback, spy)))
    1000 * rates
  }
  expect_equal(rates_under(ggml_schedule_step_decay(2, 0.5)), c(1, 1, 0.5, 0.5, 0.25), tolerance = 1e-6)
  expect_equal(rates_under(ggml_schedule_cosine_decay()), (1 + cos(pi * 0:4 / 5)) / 2, tolerance = 1e-6)
  plateau <- ggml_schedule_reduce_on_plateau("train_loss", 0.1, 2, 2e-5, min_delta = 9)
  for (again in 1:2) expect_equal(rates_under(plateau), c(1, 1, 0.1, 0.1, 0.02), tolerance = 1e-6)

  once <- fitted_with(model, flowers$x, flowers$y)
  halted <- list(on_epoch_end = function(epoch, logs, state) ggml_opt_set_lr(state$lr_ud, sgd_lr = 0))
  expect_identical(
    layer_values(fitted_with(model, flowers$x, flowers$y, 3, callbacks = halted), 1), layer_values(once, 1)
  )
  stopping <- ggml_callback_early_stopping("train_loss", 2, mode = "max", restore_best_weights = TRUE)
  expect_message(stopped <- fitted_with(model, flowers$x, flowers$y, 9, callbacks = list(stopping)), "Early stopping")
  expect_identical(stopped$history$epochs, 1:3)
  expect_identical(layer_values(stopped, 1), layer_values(once, 1))
})

test_that("a checkpoint resumes a run exactly, and a fit that fails leaves its model", {
  path <- withr::local_tempfile()
  run <- function(..., x = flowers$x) {
    input <- ggml_input(4)
    output <- ggml_layer_dense(input, 8) |> ggml_layer_batch_norm() |> ggml_layer_dropout(0.3) |> ggml_layer_dense(3)
    fitted_with(on_cpu(ggml_model(input, output)), x, flowers$y, 4, validation_split = 0.2, ...)
  }
  whole <- run(callbacks = list(ggml_schedule_cosine_decay()))
  failing <- list(on_epoch_begin = function(epoch, logs, state) if (epoch == 3) stop("power cut"))
  expect_error(run(callbacks = list(ggml_schedule_cosine_decay(), failing), checkpoint = path), "power cut")
  expect_identical(predict(ggml_last_model(), flowers$x), predict(ggml_load_model(path, "cpu"), flowers$x))
  expect_error(
    run(checkpoint = path, resume = TRUE, x = 2 * flowers$x), "other data, callbacks", class = "ggml_error_file"
  )
  resumed <- run(callbacks = list(ggml_schedule_cosine_decay()), checkpoint = path, resume = TRUE, seed = 2)
  expect_identical(resumed$history, whole$history)
  expect_identical(predict(resumed, flowers$x), predict(whole, flowers$x))
  expect_error(ggml_last_model(), class = "ggml_error_state")

  wild <- linear_model(4, 3, loss = "mse", optimizer = "sgd", learning_rate = 100)
  expect_error(fitted_with(wild, flowers$x, flowers$y, 50), "learning_rate", class = "ggml_error_nan")
  expect_true(all(is.finite(unlist(layer_values(ggml_last_model(), 1)))))
})

test_that("a generator trains as the same batches do", {
  model <- linear_model(4, 3, "softmax")
  batches_of <- function() {
    step <- 0
    function() {
      step <<- (step + 1) %% 4
      if (step > 0) lapply(flowers, function(x) x[(step - 1) * 50 + 1:50, ])
    }
  }
  want <- fitted_with(model, flowers$x, flowers$y, 2, 50, validation_data = flowers, shuffle = FALSE)
  got <- fitted_with(
    model, generator = batches_of(), epochs = 2, batch_size = 50, validation_generator = batches_of(), initial_epoch = 3
  )
  expect_identical(got$history$epochs, 4:5)
  expect_equal(got$history[1:4], want$history[1:4], tolerance = 1e-6)
  expect_error(ggml_fit_generator(model, batches_of()), "full batches", class = "ggml_error_shape")
  expect_warning(ggml_fit_generator(model, function() NULL), "returned NULL")
  expect_message(ggml_fit_generator(model, batches_of(), 2, batch_size = 50), "Epoch 1/1: train_loss=")
})

test_that("a trainer keeps its optimiser, and moves its snapshots", {
  model <- fitted_with(linear_model(4, 3, loss = "mse"), flowers$x, flowers$y, epochs = 0)
  trainer <- ggml_trainer(model, 75, 150, loss_mask = 3)
  live <- trainer$model()
  target <- trainer$snapshot()
  halves <- split(1:150, 1:2)
  for (rows in rep(halves, 3)) trainer$step(flowers$x[rows, ], flowers$y[rows, ])
  want <- predict(fitted_with(model, flowers$x, flowers$y, 3, 150), flowers$x)
  expect_equal(predict(live, flowers$x), want, tolerance = 1e-6)
  expect_identical(trainer$n_steps(), 6L)
  mask <- flowers$y[rows, ]
  expect_equal(trainer$eval(flowers$x[rows, ], 0 * mask, mask), mean(mask * want[rows, ]^2), tolerance = 1e-5)

  expect_identical(predict(target, flowers$x), predict(model, flowers$x))
  trainer$update_target(target, 0.25)
  expect_equal(predict(target, flowers$x), 0.25 * want + 0.75 * predict(model, flowers$x), tolerance = 1e-6)
  ggml_snapshot_free(target)
  expect_error(predict(target, flowers$x), "released", class = "ggml_error_handle")
  expect_error(trainer$update_target(live), "live snapshot", class = "ggml_error_argument")
  trainer$free()
  expect_error(trainer$n_steps(), "freed", class = "ggml_error_handle")

  expect_warning(trainer <- ggml_trainer(on_cpu(ggml_layer_batch_norm(model))), "calibrate_bn")
  trainer$calibrate_bn(flowers$x)
  expect_equal(colMeans(trainer$predict(flowers$x)^2), rep(1, 3), tolerance = 1e-3)
})

test_that("files hold all the weights, however often they are saved", {
  path <- withr::local_tempfile()
  x <- wave(1, c(6, 3, 2))
  model <- ggml_model_sequential() |> ggml_layer_gru(
    3, input_shape = 3:2
  ) |>
    ggml_layer_batch_norm() |>
    on_cpu(loss = "mse")
  fitted <- fitted_with(model, x, wave(2, c(6, 3)))
  reloaded <- function(model) {
    ggml_save_model(model, path)
    ggml_load_model(path, "cpu")
  }
  expect_identical(predict(reloaded(reloaded(fitted)), x), predict(fitted, x))
  expect_identical(predict(reloaded(model), x), predict(model, x))
  expect_false(identical(predict(fitted_with(reloaded(fitted), x, wave(2, c(6, 3))), x), predict(fitted, x)))

  ggml_save_weights(fitted, path)
  expect_identical(predict(ggml_load_weights(model, path), x), predict(fitted, x))
  expect_error(ggml_load_model(path), "ggml_save_weights", class = "ggml_error_file")
  expect_error(ggml_load_weights(linear_model(1, 1), path), "mismatch", class = "ggml_error_shape")

  contents <- saved_model(fitted)
  with_change <- function(change) {
    saveRDS(within(contents, eval(change)), path)
    predict(ggml_load_model(path, "cpu"), x)
  }
  changes <- alist(
    newer = version <- 4L, "not a file written by" = rm(model_class),
    "saved weights lack" = layers[[1]]$weights_data <- list(),
    damaged = layers[[1]]$weights_data$b_n[1] <- NA, "the layer expects" = layers[[2]]$weights_data$beta <- 1
  )
  for (words in names(changes)) expect_error(with_change(changes[[words]]), words, class = "ggml_error")
  writeLines("text", path)
  expect_error(ggml_load_model(path), "cannot read", class = "ggml_error_file")
})

test_that("a batch norm from a file without statistics is an RMS norm, and stays one", {
  layer <- list(
    type = "batch_norm", name = "norm", trainable = TRUE, config = list(eps = 0),
    weights_data = list(gamma = c(1, 2), beta = c(0, 1))
  )
  path <- withr::local_tempfile()
  saveRDS(list(model_class = "ggml_sequential_model", input_shape = 2L, layers = list(layer), version = 2L), path)
  model <- fitted_with(ggml_load_model(path, "cpu"), diag(2), diag(2), epochs = 0)
  ggml_save_model(model, path)
  expect_equal(predict(ggml_load_model(path, "cpu"), rbind(c(1, 7))), rbind(c(0.2, 3.8)), tolerance = 1e-6)
})

test_that("a model, a file and a checkpoint of version 3 still open", {
  saved <- readRDS(test_path("fixtures", "models-3.rds"))
  path <- withr::local_tempfile()
  saveRDS(saved$checkpoint, path)
  for (model in list(saved$model, ggml_load_model(path, "cpu"))) {
    expect_equal(predict(model, iris[c(1, 51, 101), ]), saved$predictions, tolerance = 1e-5)
  }
  resumed <- fitted_with(saved$model, iris[1:4], iris$Species, 2, checkpoint = path, resume = TRUE)
  expect_equal(resumed$history$train_loss, saved$losses, tolerance = 1e-4)
})

test_that("saved weights keep the names of the columns and the classes", {
  fitted <- fitted_with(linear_model(4, 3, "softmax"), iris[1:4], iris$Species)
  path <- withr::local_tempfile()
  ggml_save_weights(fitted, path)
  loaded <- ggml_load_weights(linear_model(4, 3, "softmax"), path)
  expect_identical(evaluate(loaded, rev(iris), iris$Species), evaluate(fitted, iris[1:4], iris$Species))
})

test_that("a score that cannot be monitored gives a warning", {
  stopping <- list(ggml_callback_early_stopping("val_los"))
  expect_warning(fitted_with(linear_model(4, 3), flowers$x, flowers$y, callbacks = stopping), "val_los")
})
