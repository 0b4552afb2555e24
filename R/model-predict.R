#' Predict with a model, and score it
#'
#' These use every row, without dropout. `predict()` and `evaluate()` are the same as the functions of longer names.
#'
#' In the cross-entropy here, a probability is at least 1e-7. The accuracy is the share of the rows whose largest output
#' is their class, and is `NA` for one output.
#' @param model,object A compiled [model][ggml_model_sequential].
#' @param x,y,sample_weight,class_weight As for [ggml_fit()]. The columns of a data frame are taken by the names that
#'   they had in training.
#' @param batch_size The least number of rows that go together. It does not change the results.
#' @param matmul_precision `NULL`, `"default"` or `"f32"`. Predictions are accurate to F32 with each.
#' @param ... Passed on. `evaluate()` also takes its data as `test_x` and `test_y`.
#' @returns `ggml_predict()` returns a matrix with a row for each sample and its outputs in their flattened order, or a
#'   list of such for several outputs. `ggml_predict_classes()` returns the position of each row's largest, from 1. For
#'   an output that is a sequence, that is a matrix with a column for each step.
#'
#'   `ggml_evaluate()` returns a list of the `loss`, the `accuracy`, `n_samples`, and the model's further metrics. With
#'   several outputs it has the loss and the accuracy of each too, and the other scores are those of the first.
#' @examples
#' model <- ggml_default_mlp(4, 3, hidden_layers = 8) |>
#'   ggml_compile(learning_rate = 0.03, backend = "cpu")
#' model <- ggml_fit(model, iris[1:4], iris$Species, epochs = 20, verbose = 0)
#' table(levels(iris$Species)[ggml_predict_classes(model, iris)], iris$Species)
#' str(ggml_evaluate(model, iris, iris$Species))
#' @export
ggml_predict <- function(model, ...) UseMethod("ggml_predict")

#' @rdname ggml_predict
#' @export
ggml_predict.default <- function(model, x, batch_size = 32L, matmul_precision = NULL, ...) {
  check_compiled(model)
  if (missing(x)) refuse("argument", "`x` is missing.")
  warn_of_unused(setdiff(...names(), c("newdata", "verbose")))
  if (!is.null(matmul_precision)) as_choice(matmul_precision, "matmul_precision", c("default", "f32"))
  network <- network_of(model)
  device <- model_device(model)
  weights <- settled_weights(model, network, device)
  data <- list(inputs = model_inputs(model, network, x))
  widths <- vapply(network$nodes[network$outputs], function(node) prod(node$shape), 1)
  parts <- lapply(row_chunks(network, seq_len(sample_count(data)), batch_size), function(rows) {
    outputs <- lapply(run_network(network, weights, samples_at(data$inputs, rows, device)), `[[`, "values")
    lapply(array_eval(outputs)[[1]], as.double)
  })
  predictions <- Map(seq_along(widths), widths, f = function(output, width) {
    matrix(as.double(unlist(lapply(parts, `[[`, output))), ncol = width, byrow = TRUE)
  })
  if (length(predictions) == 1) predictions[[1]] else predictions
}

# A small model takes as many rows together as give its widest layer so many values.
chunk_values <- 2^20

row_chunks <- function(network, rows, batch_size) {
  in_even_parts(rows, max(as_count(batch_size %or% 32, "batch_size"), chunk_values %/% widest_sample(network)))
}

#' @rdname ggml_predict
#' @export
ggml_predict_classes <- function(model, x, batch_size = 32L) {
  predictions <- ggml_predict(model, x, batch_size)
  network <- network_of(model)
  if (!is.list(predictions)) predictions <- list(predictions)
  classes <- Map(predictions, network$outputs, f = function(values, at) {
    shape <- network$nodes[[at]]$shape
    if (length(shape) != 2) {
      return(max.col(values, "first"))
    }
    matrix(max.col(t(matrix(t(values), shape[2])), "first"), ncol = shape[1], byrow = TRUE)
  })
  if (length(classes) == 1) classes[[1]] else classes
}

#' @rdname ggml_predict
#' @exportS3Method stats::predict
predict.ggml_sequential_model <- function(object, x, batch_size = NULL, ...) {
  ggml_predict(object, if (missing(x)) list(...)[["newdata"]] else x, batch_size, ...)
}

#' @exportS3Method stats::predict
predict.ggml_functional_model <- predict.ggml_sequential_model

#' @rdname ggml_predict
#' @export
ggml_evaluate <- function(model, ...) UseMethod("ggml_evaluate")

#' @rdname ggml_predict
#' @export
ggml_evaluate.default <- function(model, x, y, batch_size = 32L, sample_weight = NULL, class_weight = NULL, ...) {
  check_compiled(model)
  if (missing(x) || missing(y)) refuse("argument", "`x` and `y` are both needed.")
  network <- network_of(model)
  data <- as_samples(model, network, x, y, sample_weight, class_weight)
  weights <- settled_weights(model, network, model_device(model))
  totals <- evaluated(model, network, weights, data, seq_len(sample_count(data)), batch_size)
  scores <- mean_scores(model, network, totals)
  first <- totals[, which(!is.na(totals["loss", ]))[1]]
  errors <- list(mae = first[["absolute"]], mse = first[["square"]]) |> lapply(`/`, first[["samples"]])
  errors$rmse <- sqrt(errors$mse)
  metrics <- intersect(model$compilation$metrics, names(model_metrics))
  c(
    scores[1:2], list(n_samples = sample_count(data)), `names<-`(errors[model_metrics[metrics]], metrics),
    scores[-(1:2)]
  )
}

#' @rdname ggml_predict
#' @export
evaluate <- function(object, ...) {
  # ggmlR 0.8.2 called the model `x`.
  if ("x" %in% ...names() && is_model(list(...)$x)) {
    return(if (missing(object)) evaluate_for_generics(...) else evaluate_for_generics(object, ...))
  }
  UseMethod("evaluate")
}

#' @export
evaluate.default <- function(object, ...) {
  has_method <- function(class) !is.null(utils::getS3method("evaluate", class, TRUE, asNamespace("generics")))
  if (any(vapply(.class2(object), has_method, NA))) generics::evaluate(object, ...) else check_model(object, "object")
}

#' @export
evaluate.ggml_sequential_model <- function(object, x = test_x, y = test_y, batch_size = NULL, ..., test_x, test_y) {
  ggml_evaluate(object, x, y, batch_size, ...)
}

#' @export
evaluate.ggml_functional_model <- evaluate.ggml_sequential_model

#' @rawNamespace S3method(generics::evaluate, ggml_sequential_model, evaluate_for_generics)
#' @rawNamespace S3method(generics::evaluate, ggml_functional_model, evaluate_for_generics)
evaluate_for_generics <- function(x, test_x, test_y, batch_size = 32L, ...) {
  ggml_evaluate(x, test_x, test_y, batch_size, ...)
}

# Scores ---------------------------------------------------------------------------------------------------------------

least_probability <- 1e-7

score_names <- c("samples", "loss", "correct", "absolute", "square")

# The sums over a batch that `score_names` lists. Training needs only the first three, and its loss is not clipped.
output_scores <- function(result, target, loss, is_training) {
  samples <- utils::tail(dim(result$values), 1)
  axis <- channel_axis(result$values)
  count <- dim(result$values)[axis]
  # The axes are the class, the position within a sample, and the sample.
  by_class <- function(x) {
    shaped(if (axis == 1) x else aperm(x, c(3, 1, 2, 4)), c(count, length(x) / count / samples, samples))
  }
  numbers <- shaped(in_type_of(result$values, as.double(seq_len(count))), c(count, 1, 1))
  classes <- if (!is.null(target$classes)) shaped(target$classes, c(1, length(target$classes) / samples, samples))
  wanted <- if (is.null(classes)) by_class(target$values) else array_cast(classes == numbers, "f32")
  values <- by_class(result$values)
  logits <- by_class(result$logits %or% result$values)

  losses <- if (loss == "mse") {
    (shaped(result$values, c(length(values) / samples, samples)) - in_stored_order(wanted, result$values))^2
  } else {
    logarithms <- array_log_softmax(logits)
    if (!is_training) logarithms <- pmin(pmax(logarithms, log(least_probability)), log1p(-least_probability))
    shaped(-array_sum(wanted * logarithms, 1), dim(logits)[2:3])
  }
  if (!is.null(target$weights)) losses <- losses * target$weights
  per_sample <- function(x) sum(x) * (samples / length(x))
  is_correct <- first_largest(array_constant(logits)) == (classes %or% first_largest(wanted))
  c(
    list(samples, per_sample(losses), if (count > 1) per_sample(array_cast(is_correct, "f32")) else 0),
    if (!is_training) list(per_sample(abs(values - wanted)), per_sample((values - wanted)^2))
  )
}

# As array_which_max() along the first axis, but in the type of `x`, since a GPU may lack the doubles that hold
# integers.
first_largest <- function(x) {
  numbers <- shaped(in_type_of(x, as.double(seq_len(nrow(x)))), replace(0 * dim(x) + 1, 1, nrow(x)))
  array_min(array_where(x == array_max(x, 1, drop = FALSE), numbers, nrow(x)), 1, drop = FALSE)
}

# Undoes by_class(), and gives a column for each sample.
in_stored_order <- function(x, like) {
  shaped(if (channel_axis(like) == 1) x else aperm(x, c(2, 1, 3)), c(length(x) / dim(x)[3], dim(x)[3]))
}

# A list with those of each output, or NULL where it has no target.
batch_scores <- function(model, network, weights, batch, is_training) {
  results <- run_network(network, weights, batch$inputs, new_run(is_training))
  lapply(seq_along(results), function(output) {
    target <- batch$targets[[output]]
    if (!is.null(target)) output_scores(results[[output]], target, output_loss(model, output), is_training)
  })
}

# A matrix of doubles, with a row for each score and a column for each output.
score_matrix <- function(scores) {
  array_eval(scores)
  as_column <- function(scores) c(vapply(scores, as.double, 1), rep(NA, length(score_names) - length(scores)))
  `rownames<-`(vapply(scores, as_column, numeric(length(score_names))), score_names)
}

evaluated <- function(model, network, weights, data, rows, batch_size) {
  Reduce(`+`, lapply(row_chunks(network, rows, batch_size), function(rows) {
    score_matrix(batch_scores(model, network, weights, samples_at(data, rows, model_device(model)), FALSE))
  }))
}

loss_weights_of <- function(model, network) model$compilation$loss_weights %or% rep(1, length(network$outputs))

# A list of the whole `loss` and the first `accuracy`, and then those of each output if several are scored.
mean_scores <- function(model, network, totals) {
  scored <- which(!is.na(totals["samples", ]))
  losses <- unname(totals["loss", scored] / totals["samples", scored])
  accuracies <- unname(totals["correct", scored] / totals["samples", scored])
  accuracies[vapply(network$nodes[network$outputs[scored]], class_count, 1) == 1] <- NA
  scores <- list(loss = sum(loss_weights_of(model, network)[scored] * losses), accuracy = accuracies[1])
  if (length(scored) > 1) {
    scores[paste0(rep(output_names(network)[scored], each = 2), c("_loss", "_accuracy"))] <- rbind(losses, accuracies)
  }
  scores
}
