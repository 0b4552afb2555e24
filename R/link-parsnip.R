#' Networks in tidymodels and mlr3
#'
#' Once both packages are loaded, in either order, `parsnip::mlp()` has the engine `"ggml"`, and mlr3 has the learners
#' `classif.ggml` and `regr.ggml`. Both fit a [ggml_default_mlp()], and scale nothing. The functions here are those that
#' the engine calls.
#'
#' @section parsnip:
#' `hidden_units` may be a vector, with an element for each layer. It can be tuned, and so can `epochs`, `dropout`,
#' `activation` and `learn_rate`. `penalty` is ignored. The other arguments below go to `set_engine()`. The engine's fit
#' has methods for `tidy()`, `glance()` and `augment()`.
#'
#' @section mlr3:
#' The learners take numeric features and weights. Their parameters are `epochs`, `batch_size`, `optimizer`,
#' `validation_split`, `dropout`, `verbose`, `backend`, `hidden_layers`, `activation`, `callbacks`, `learning_rate`,
#' `max_grad_norm` and `seed`.
#'
#' The field `model_fn` may hold a function of the task, the numbers of features and of outputs, and the parameters. It
#' returns a model that is not compiled, or an [ag_sequential()] that gives logits. Only the latter uses
#' `max_grad_norm`, and it ignores weights, `callbacks` and `validation_split`. The field `training_fn(model, x, y,
#' pars)` then replaces the loop that trains it.
#' @param x A numeric matrix or data frame.
#' @param y A factor for classification, and numbers for regression.
#' @param hidden_layers,activation,dropout As for [ggml_default_mlp()].
#' @param epochs,batch_size,verbose,validation_split,callbacks As for [ggml_fit()].
#' @param learn_rate,optimizer,backend As for [ggml_compile()].
#' @param seed A seed for this fit alone, or `NULL`.
#' @param ... Ignored, except for case `weights`.
#' @returns A list of the class `ggmlr_parsnip_model`, with the fitted `model`. Its `predict()` takes `new_data` and the
#'   `type` `"class"`, `"prob"` or `"numeric"`.
#' @seealso `vignette("tidymodels")`
#' @examples
#' fitted <- ggmlr_parsnip_fit_classif(
#'   iris[1:4], iris$Species, 8,
#'   learn_rate = 0.03, backend = "cpu", seed = 1
#' )
#' predict(fitted, iris[c(1, 51, 101), ], type = "prob")
#' @export
ggmlr_parsnip_fit_classif <- function(x, y, hidden_layers = c(128L, 64L), epochs = 10L, dropout = 0.2,
                                      activation = "relu", learn_rate = NULL, batch_size = 32L, verbose = 0L,
                                      validation_split = 0, callbacks = list(), optimizer = "adam", backend = "auto",
                                      seed = NULL, ...) {
  if (!is.atomic(y) || is.raw(y) || length(y) == 0) must_be("y", "a factor", y)
  engine_fit(x, as.factor(plain(y)), mget(engine_settings), list(...)[["weights"]])
}

#' @rdname ggmlr_parsnip_fit_classif
#' @export
ggmlr_parsnip_fit_regr <- function(x, y, hidden_layers = c(128L, 64L), epochs = 10L, dropout = 0.2,
                                   activation = "relu", learn_rate = NULL, batch_size = 32L, verbose = 0L,
                                   validation_split = 0, callbacks = list(), optimizer = "adam", backend = "auto",
                                   seed = NULL, ...) {
  if (is.data.frame(y)) y <- numeric_matrix(y, "y")
  if (!is.numeric(y)) must_be("y", "numbers", y)
  if (NCOL(y) != 1) refuse("shape", "`y` has %d columns, but the engine fits one outcome.", NCOL(y))
  engine_fit(x, as.double(y), mget(engine_settings), list(...)[["weights"]])
}

engine_settings <- c(
  "hidden_layers", "epochs", "dropout", "activation", "learn_rate", "batch_size", "verbose", "validation_split",
  "callbacks", "optimizer", "backend", "seed"
)

engine_fit <- function(x, y, settings, weights) {
  start <- proc.time()[["elapsed"]]
  settings$learning_rate <- settings$learn_rate %or% 0.001
  model <- with_seed(settings$seed, fitted_network(default_network(NCOL(x), y, settings), x, y, settings, weights))
  structure(class = "ggmlr_parsnip_model", Filter(is_given, list(
    model = model, class_names = levels(y), n_features = NCOL(x), feature_names = colnames(x),
    mode = if (is.factor(y)) "classification" else "regression", fit_time = proc.time()[["elapsed"]] - start
  )))
}

default_network <- function(features, y, settings) {
  task <- if (is.factor(y)) "classif" else "regr"
  ggml_default_mlp(features, max(nlevels(y), 1), task, settings$hidden_layers, settings$activation, settings$dropout)
}

fitted_network <- function(model, x, y, settings, weights) {
  model <- suppressMessages(ggml_compile(
    model, settings$optimizer, if (is.factor(y)) "categorical_crossentropy" else "mse",
    backend = settings$backend, learning_rate = settings$learning_rate
  ))
  ggml_fit(
    model, x, y,
    epochs = settings$epochs, batch_size = settings$batch_size, validation_split = settings$validation_split,
    sample_weight = if (!is.null(weights)) as.double(weights), verbose = settings$verbose,
    callbacks = settings$callbacks
  )
}

# Probabilities that add up to 1 in double precision, as both frameworks check.
class_shares <- function(values, class_names, are_logits) {
  if (are_logits) values <- exp(values - apply(values, 1, max))
  `colnames<-`(values / base::rowSums(values), class_names)
}

as_table <- function(columns) {
  table <- list2DF(columns)
  if (requireNamespace("tibble", quietly = TRUE)) tibble::as_tibble(table) else table
}

#' @exportS3Method stats::predict
predict.ggmlr_parsnip_model <- function(object, new_data, type = "class", ...) {
  lacking <- if (is.data.frame(new_data)) setdiff(object$feature_names, names(new_data))
  if (length(lacking) > 0) refuse("argument", "`new_data` has a missing predictor: %s.", toString(lacking))
  values <- ggml_predict(object$model, new_data)
  if (object$mode == "regression") {
    return(as_table(list(.pred = c(values))))
  }
  if (as_choice(type, "type", c("class", "prob")) == "class") {
    return(as_table(list(.pred_class = factor(object$class_names[max.col(values, "first")], object$class_names))))
  }
  as_table(as.list(as.data.frame(class_shares(values, paste0(".pred_", object$class_names), FALSE))))
}

#' @exportS3Method generics::augment
augment.ggmlr_parsnip_model <- function(x, new_data, ...) { # nolint: object_name.
  shares <- if (x$mode == "classification") stats::predict(x, new_data, "prob")
  as_table(c(as.data.frame(new_data), stats::predict(x, new_data), shares))
}

#' @exportS3Method generics::tidy
tidy.ggmlr_parsnip_model <- function(x, ...) { # nolint: object_name.
  table <- node_table(x$model)
  setting <- function(name, otherwise) {
    vapply(x$model$layers, function(layer) layer$config[[name]] %or% otherwise, otherwise)
  }
  as_table(list(
    layer = table$Layer, type = table$Type, units = setting("units", NA_integer_),
    activation = setting("activation", NA_character_), output_shape = table$Shape,
    params = as.integer(table$Parameters),
    trainable = table$Trainable
  ))
}

#' @exportS3Method generics::glance
glance.ggmlr_parsnip_model <- function(x, ...) { # nolint: object_name.
  model <- x$model
  as_table(list(
    mode = x$mode, n_features = as.integer(x$n_features), n_layers = length(model$layers),
    total_params = as.integer(sum(node_table(model)$Parameters)), optimizer = model$compilation$optimizer,
    loss = model$compilation$loss, backend = ggml_model_backend(model), epochs = length(model$history$epochs),
    fit_time = x$fit_time, final_loss = utils::tail(c(NA_real_, model$history$train_loss), 1)
  ))
}

# The model within a fit of the engine, or of parsnip.
inner_model <- function(object) {
  if (inherits(object, "model_fit")) object <- object$fit
  if (inherits(object, "ggmlr_parsnip_model")) object$model else object
}

register_with_parsnip <- function(...) {
  if ("ggml" %in% parsnip::get_from_env("mlp")$engine) {
    return()
  }
  arguments <- c(
    hidden_units = "hidden_layers", epochs = "epochs", dropout = "dropout", activation = "activation",
    learn_rate = "learn_rate"
  )
  modes <- list(
    classification = list(fit = "ggmlr_parsnip_fit_classif", types = c("class", "prob")),
    regression = list(fit = "ggmlr_parsnip_fit_regr", types = "numeric")
  )
  for (mode in names(modes)) {
    parsnip::set_model_engine("mlp", mode, "ggml")
    parsnip::set_dependency("mlp", "ggml", "ggmlrs", mode)
    parsnip::set_fit("mlp", mode, "ggml", list(
      interface = "matrix", protect = c("x", "y", "weights"), func = c(pkg = "ggmlrs", fun = modes[[mode]]$fit),
      defaults = list()
    ))
    parsnip::set_encoding("mlp", mode, "ggml", list(
      predictor_indicators = "one_hot", compute_intercept = FALSE, remove_intercept = TRUE, allow_sparse_x = FALSE
    ))
    for (type in modes[[mode]]$types) {
      parsnip::set_pred("mlp", mode, "ggml", type, list(
        pre = NULL, post = parsnip_column(type), func = c(fun = "predict"),
        args = list(object = quote(object$fit), new_data = quote(new_data), type = type)
      ))
    }
  }
  for (name in names(arguments)) {
    values <- if (name == "activation") list(values = c("relu", "gelu", "silu", "tanh", "sigmoid"))
    parsnip::set_model_arg("mlp", "ggml", name, arguments[[name]], c(list(pkg = "dials", fun = name), values), FALSE)
  }
}

# parsnip adds the prefixes of the columns itself.
parsnip_column <- function(type) {
  if (type == "prob") function(x, object) `names<-`(x, object$fit$class_names) else function(x, object) x[[1]]
}
