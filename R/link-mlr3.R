# The learners of mlr3. Their classes need that package, so they are made when it loads. `?ggmlr_parsnip_fit_classif`
# describes them.

utils::globalVariables(c("self", "super", "private"))

register_with_mlr3 <- function(...) {
  learners <- mlr3::mlr_learners
  for (task_type in c("classif", "regr")) learners$add(paste0(task_type, ".ggml"), learner_class(task_type))
}

learner_parameters <- function() {
  share <- function(init) paradox::p_dbl(0, 1 - 1e-9, tolerance = 0, init = init, tags = "train")
  paradox::ps(
    epochs = paradox::p_int(1L, init = 10L, tags = "train"),
    batch_size = paradox::p_int(1L, init = 32L, tags = "train"),
    optimizer = paradox::p_fct(c("adam", "sgd"), init = "adam", tags = "train"),
    validation_split = share(0), dropout = share(0.2),
    verbose = paradox::p_int(0L, 2L, init = 0L, tags = "train"),
    backend = paradox::p_fct(c("auto", "cpu", "gpu"), init = "auto", tags = "train"),
    hidden_layers = paradox::p_uty(init = c(128L, 64L), tags = "train"),
    activation = paradox::p_uty(init = "relu", tags = "train"),
    callbacks = paradox::p_uty(init = list(), tags = "train"),
    learning_rate = paradox::p_dbl(0, init = 0.001, tags = "train"),
    max_grad_norm = paradox::p_dbl(0, init = Inf, tags = "train"),
    seed = paradox::p_int(tags = "train")
  )
}

learner_class <- function(task_type) {
  is_classifier <- task_type == "classif"
  R6::R6Class(
    if (is_classifier) "LearnerClassifGGML" else "LearnerRegrGGML",
    inherit = if (is_classifier) mlr3::LearnerClassif else mlr3::LearnerRegr,
    public = list(
      model_fn = NULL, training_fn = NULL,
      initialize = function() {
        super$initialize(
          id = paste0(task_type, ".ggml"), param_set = learner_parameters(), feature_types = "numeric",
          predict_types = c("response", if (is_classifier) "prob"), packages = "ggmlrs", label = "Neural Network",
          properties = c(if (is_classifier) c("multiclass", "twoclass"), "marshal", "weights"),
          man = "ggmlrs::ggmlr_parsnip_fit_classif"
        )
      },
      marshal = function(...) mlr3::learner_marshal(.learner = self, ...),
      unmarshal = function(...) mlr3::learner_unmarshal(.learner = self, ...)
    ),
    active = list(
      marshaled = function() mlr3::learner_marshaled(self),
      hash = function() with_functions_hashed(super$hash, self),
      phash = function() with_functions_hashed(super$phash, self)
    ),
    private = list(
      .train = function(task) train_learner(self, task, private$.get_weights(task)),
      .predict = function(task) predict_learner(self, task)
    )
  )
}

with_functions_hashed <- function(hash, learner) {
  digest::digest(list(hash, deparse(learner$model_fn), deparse(learner$training_fn)), "xxhash64")
}

# On a worker the package is loaded, but not attached as it was where the function was written.
seeing_exports <- function(f) {
  if (is.function(f) && identical(environment(f), globalenv()) && !"package:ggmlrs" %in% search()) {
    exports <- setdiff(getNamespaceExports("ggmlrs"), ls(globalenv()))
    environment(f) <- list2env(mget(exports, topenv(), inherits = TRUE), parent = globalenv())
  }
  f
}

train_learner <- function(learner, task, weights) {
  pars <- learner$param_set$get_values(tags = "train")
  x <- as.matrix(task$data(cols = task$feature_names))
  y <- task$truth()
  sizes <- list(n_features = ncol(x), n_out = max(nlevels(y), 1L))
  model <- with_seed(pars$seed, {
    model <- if (is.null(learner$model_fn)) {
      default_network(ncol(x), y, pars)
    } else {
      seeing_exports(learner$model_fn)(task, ncol(x), sizes$n_out, pars)
    }
    if (is_model(model)) {
      fitted_network(model, x, y, pars, weights)
    } else if (inherits(model, "ag_sequential")) {
      if (!is.null(weights)) warning("The task's weights are ignored by an ag_sequential.", call. = FALSE)
      targets <- if (is.factor(y)) diag(nlevels(y))[y, , drop = FALSE] else matrix(y)
      train <- seeing_exports(learner$training_fn) %or% function(...) trained_module(..., is_classifier = is.factor(y))
      trained <- train(model, x, targets, pars)
      if (is_module(trained)) ag_eval(trained) else must_be("training_fn()", "the model", trained)
    } else {
      must_be("model_fn()", "a model that is sequential, functional, or ag_sequential", model)
    }
  })
  fields <- list(model = model, class_names = levels(y), n_features = ncol(x), feature_names = task$feature_names)
  # An ag_sequential is built again after it has been marshalled.
  if (!is_model(model)) fields$rebuild <- c(list(model_fn = learner$model_fn, pars = pars), sizes)
  structure(Filter(is_given, fields), class = c(paste0(task$task_type, "_ggml_model"), "list"))
}

trained_module <- function(model, x, y, pars, is_classifier) {
  parameters <- ag_train(model)$parameters()
  optimizer <- (if (pars$optimizer == "sgd") optimizer_sgd else optimizer_adam)(parameters, pars$learning_rate)
  loss_of <- if (is_classifier) ag_softmax_cross_entropy_loss else ag_mse_loss
  for (epoch in seq_len(pars$epochs)) {
    for (rows in split(sample.int(nrow(x)), (seq_len(nrow(x)) - 1) %/% pars$batch_size)) {
      loss <- with_grad_tape(loss_of(model$forward(ag_tensor(t(x[rows, , drop = FALSE]))), t(y[rows, , drop = FALSE])))
      grads <- backward(loss)
      if (is.finite(pars$max_grad_norm)) clip_grad_norm(parameters, grads, pars$max_grad_norm)
      optimizer$step(grads)
      optimizer$zero_grad()
    }
    if (!is.finite(sum(loss$data))) {
      refuse("nan", "the loss is not finite. Lower `learning_rate`, or scale the features.")
    }
    if (pars$verbose > 0) message(sprintf("Epoch %d/%d: loss=%.4f", epoch, pars$epochs, sum(loss$data)))
  }
  model
}

predict_learner <- function(learner, task) {
  fitted <- learner$model
  model <- fitted$model
  x <- as.matrix(task$data(cols = fitted$feature_names))
  values <- if (is_model(model)) ggml_predict(model, x) else t(ag_eval(model)$forward(ag_tensor(t(x)))$data)
  if (is.null(fitted$class_names)) {
    return(list(response = c(values)))
  }
  last <- if (is_model(model)) last_activation(network_of(model))
  shares <- class_shares(values, fitted$class_names, !identical(last, "softmax"))
  list(response = fitted$class_names[max.col(shares, "first")], prob = if (learner$predict_type == "prob") shares)
}

last_activation <- function(network) network$nodes[[network$outputs[1]]]$config[["activation"]]

#' @rawNamespace S3method(mlr3::marshal_model, classif_ggml_model, marshal_learner_model)
#' @rawNamespace S3method(mlr3::marshal_model, regr_ggml_model, marshal_learner_model)
marshal_learner_model <- function(model, inplace = FALSE, ...) {
  fields <- unclass(model)
  fields$model <- if (is_model(model$model)) ggml_marshal_model(model$model) else ag_state(model$model)
  structure(list(marshaled = fields, packages = "ggmlrs"), class = c(paste0(class(model), "_marshaled"), "marshaled"))
}

#' @rawNamespace S3method(mlr3::unmarshal_model, classif_ggml_model_marshaled, unmarshal_learner_model)
#' @rawNamespace S3method(mlr3::unmarshal_model, regr_ggml_model_marshaled, unmarshal_learner_model)
unmarshal_learner_model <- function(model, inplace = FALSE, ...) {
  fields <- model$marshaled
  rebuild <- fields$rebuild
  fields$model <- if (is.null(rebuild)) {
    suppressMessages(ggml_unmarshal_model(fields$model))
  } else {
    filled_module(
      with_seed(1, seeing_exports(rebuild$model_fn)(NULL, rebuild$n_features, rebuild$n_out, rebuild$pars)),
      fields$model
    )
  }
  structure(fields, class = sub("_marshaled$", "", class(model)[1:2]))
}
