test_that("a marshalled model comes back whole, and a damaged one is refused", {
  model <- fitted_with(linear_model(4, 3, "softmax"), flowers$x, flowers$y)
  packed <- ggml_marshal_model(ggml_unmarshal_model(ggml_marshal_model(model)))
  expect_identical(predict(ggml_unmarshal_model(packed), flowers$x), predict(model, flowers$x))
  expect_identical(
    unclass(packed)[1:4], list(format = "ggmlR.marshal", version = 1L, api = "sequential", backend = "cpu")
  )
  expect_identical(packed$sha256, digest::digest(packed$payload, "sha256", serialize = FALSE))
  expect_output(print(packed), "marshaled model")
  expect_refusals(list(
    list(ggml_unmarshal_model(replace(packed, "payload", list(rev(packed$payload)))), "file", "checksum mismatch"),
    list(ggml_unmarshal_model(replace(packed, "version", 2L)), "unsupported", "version"),
    list(ggml_unmarshal_model(model), "file", "container"),
    list(ggml_marshal_model(1), "argument", "unsupported model class")
  ))
})

test_that("the engine's fit predicts by name, and describes itself", {
  fit_with <- function(...) {
    ggmlr_parsnip_fit_classif(iris[1:4], iris$Species, c(8, 4), 2, backend = "cpu", unknown = 1, ...)
  }
  fitted <- fit_with(seed = 1)
  expect_named(fitted, c("model", "class_names", "n_features", "feature_names", "mode", "fit_time"))
  shares <- predict(fitted, iris, "prob")
  expect_named(shares, paste0(".pred_", levels(iris$Species)))
  expect_identical(predict(fit_with(seed = 1), rev(iris), "prob"), shares)
  for (changed in list(fit_with(seed = 2), fit_with(seed = 1, learn_rate = 0.1), fit_with(seed = 1, weights = 1:150))) {
    expect_gt(max(abs(predict(changed, iris, "prob") - shares)), 1e-4)
  }
  expect_identical(as.integer(predict(fitted, iris)$.pred_class), max.col(shares))
  expect_error(predict(fitted, iris[-2]), "missing predictor", class = "ggml_error")
  expect_identical(as.list(generics::tidy(fitted)[3:6]), list(
    units = c(8L, NA, 4L, NA, 3L), activation = c("relu", NA, "relu", NA, "softmax"),
    output_shape = c("(8)", "(8)", "(4)", "(4)", "(3)"), params = c(40L, 0L, 36L, 0L, 15L)
  ))
  expect_identical(
    as.list(generics::glance(fitted)[c(1, 4, 8)]), list(mode = "classification", total_params = 91L, epochs = 2L)
  )
  expect_named(generics::augment(fitted, iris), c(names(iris), ".pred_class", names(shares)))
  expect_false(any(c("tidy", "glance", "augment") %in% getNamespaceExports("ggmlrs")))
})

# Debian has neither framework, so the rest runs in tools/check.

local_workers <- function(frame = parent.frame()) {
  local_worker_libraries(frame)
  before <- future::plan(future::multisession, workers = 2)
  withr::defer(future::plan(before), frame)
}

if (all(nzchar(c(system.file(package = "mlr3"), system.file(package = "tune"))))) {
  test_that("both frameworks know the package, whichever loads first", {
    known <- quote(cat("ggml" %in% parsnip::show_engines("mlp")$engine, mlr3::mlr_learners$keys("ggml")))
    expect_identical(do.call(in_child, list(known)), "TRUE classif.ggml regr.ggml")
    script <- withr::local_tempfile(
      lines = c("for (name in c('parsnip', 'mlr3', 'ggmlrs')) loadNamespace(name)", deparse(known))
    )
    expect_identical(run_rscript(script), "TRUE classif.ggml regr.ggml")
  })

  test_that("parsnip fits both modes, with factors and weights", {
    withr::local_package("parsnip")
    spec <- parsnip::mlp(hidden_units = c(8, 8), epochs = 30, dropout = 0, learn_rate = 0.02, penalty = 1) |>
      parsnip::set_engine("ggml", backend = "cpu", seed = 1)
    tuned <- update(parsnip::set_mode(spec, "regression"), activation = tune::tune())
    choices <- tune::extract_parameter_set_dials(tuned)$object[[1]]
    expect_contains(choices$values, "relu")
    for (name in choices$values) expect_no_error(ggml_predict(linear_model(1, 1, name), matrix(1)))
    data <- data.frame(flowers$x, Species = iris$Species)
    weights <- parsnip::importance_weights(as.double(data$Species != "virginica"))
    classes <- generics::fit(parsnip::set_mode(spec, "classification"), Species ~ ., data, case_weights = weights)
    expect_identical(predict(classes, data)$.pred_class, replace(iris$Species, 101:150, "versicolor"))
    expect_named(predict(classes, data, "prob"), paste0(".pred_", levels(iris$Species)))
    numbers <- generics::fit(parsnip::set_mode(spec, "regression"), Petal.Length ~ Species, data)
    expect_identical(numbers$fit$feature_names, paste0("Species", levels(iris$Species)))
    expect_values(predict(numbers, data)$.pred, stats::ave(data$Petal.Length, data$Species), 0.1)
  })

  test_that("a workflow is tuned to the same result here and on workers", {
    spec <- parsnip::mlp("classification", hidden_units = 8, epochs = 8, learn_rate = parsnip::tune()) |>
      parsnip::set_engine("ggml", backend = "cpu", seed = 1)
    withr::local_seed(1)
    folds <- rsample::vfold_cv(data.frame(flowers$x, Species = iris$Species), 2)
    scores <- function() {
      tuned <- tune::tune_grid(
        workflows::workflow(Species ~ ., spec), folds, grid = data.frame(learn_rate = c(1e-6, 0.1))
      )
      scores <- tune::collect_metrics(tuned)
      scores$mean[scores$.metric == "accuracy"]
    }
    here <- scores()
    expect_true(here[1] < 0.75 && here[2] > 0.85)
    local_workers()
    expect_identical(scores(), here)
  })

  learner_with <- function(key, ...) mlr3::lrn(key, hidden_layers = 8, backend = "cpu", ...)
  tape_network <- function(task, features, outputs, pars) {
    ag_sequential(ag_linear(features, 8, "tanh"), ag_linear(8, outputs))
  }
  environment(tape_network) <- globalenv()

  test_that("the learners pass mlr3's own checks", {
    withr::local_package("mlr3")
    withr::local_package("checkmate")
    withr::local_package("data.table")
    checks <- new.env(parent = globalenv())
    for (file in Sys.glob(file.path(system.file("testthat", package = "mlr3"), "helper_*.R"))) sys.source(file, checks)
    for (key in c("classif.ggml", "regr.ggml")) {
      learner <- learner_with(key, epochs = 20, learning_rate = 0.03, dropout = 0)
      checks$expect_learner(learner)
      capture.output(result <- withr::with_seed(1, checks$run_autotest(learner)))
      expect_true(isTRUE(result), label = paste(key, if (!isTRUE(result)) result$error))
    }
  })

  test_that("the learners have the contract's parameters, which take effect", {
    learner <- mlr3::lrn("classif.ggml")
    expect_identical(class(learner)[1], "LearnerClassifGGML")
    expect_setequal(learner$properties, c("multiclass", "twoclass", "marshal", "weights"))
    expect_identical(learner$packages, c("mlr3", "ggmlrs"))
    expect_mapequal(learner$param_set$values, list(
      epochs = 10L, batch_size = 32L, optimizer = "adam", validation_split = 0, dropout = 0.2, verbose = 0L,
      backend = "auto", hidden_layers = c(128L, 64L), activation = "relu", callbacks = list(), learning_rate = 0.001,
      max_grad_norm = Inf
    ))
    task <- mlr3::tsk("iris")
    weighted <- mlr3::as_task_classif(cbind(iris, w = 1:150), "Species")$set_col_roles("w", "weights_learner")
    shares <- function(task, ...) {
      learner_with("classif.ggml", epochs = 1, predict_type = "prob", ...)$train(task)$predict(task)$prob
    }
    first <- shares(task, seed = 1)
    expect_identical(shares(task, seed = 1), first)
    changes <- list(shares(task, seed = 2), shares(task, seed = 1, learning_rate = 0.1), shares(weighted, seed = 1))
    for (changed in changes) expect_gt(max(abs(changed - first)), 1e-5)
    expect_false(mlr3::lrn("classif.ggml", model_fn = tape_network)$hash == learner$hash)
    expect_error(mlr3::lrn("classif.ggml", dropout = 1), "dropout")
    expect_warning(shares(weighted, model_fn = tape_network), "weights are ignored")
    expect_error(shares(task, model_fn = function(...) 1), "sequential, functional, or ag_sequential")
    untrained <- function(model, x, y, pars) {
      expect_identical(list(dim(x), dim(y)), list(c(150L, 4L), c(150L, 3L)))
      for (tensor in model$parameters()) tensor$data <- 0 * tensor$data
      model
    }
    tied <- learner_with("classif.ggml", model_fn = tape_network, training_fn = untrained)$train(task)
    expect_identical(as.character(unique(tied$predict(task)$response)), "setosa")
  })

  test_that("each kind of model is marshalled, and benchmarked on workers", {
    functional <- local(envir = globalenv(), function(task, features, outputs, pars) {
      input <- ggmlrs::ggml_input(features)
      ggmlrs::ggml_model(input, ggmlrs::ggml_layer_dense(input, outputs, "softmax"))
    })
    task <- mlr3::as_task_classif(data.frame(flowers$x, Species = iris$Species), "Species")
    learners <- Map(list(NULL, functional, tape_network), letters[1:3], f = function(model_fn, id) {
      learner_with("classif.ggml", model_fn = model_fn, id = id, learning_rate = 0.1, seed = 1, predict_type = "prob")
    })
    for (learner in learners) {
      trained <- learner$clone(deep = TRUE)$train(task)
      shares <- trained$predict(task)$prob
      expect_true(trained$marshal()$marshaled)
      expect_identical(unserialize(serialize(trained, NULL))$unmarshal()$predict(task)$prob, shares)
    }
    design <- withr::with_seed(1, mlr3::benchmark_grid(task, learners, mlr3::rsmp("cv", folds = 2)))
    errors <- function() {
      capture.output(result <- mlr3::benchmark(design, store_models = TRUE))
      result$aggregate()$classif.ce
    }
    here <- errors()
    expect_lt(max(here), 0.2)
    local_workers()
    expect_identical(errors(), here)
  })
}
