#' The history of a fit
#'
#' A fitted model has the scores of each epoch of its last fit as `model$history`. The training scores are means over
#' the steps of the epoch, with dropout. The validation scores are those of [ggml_evaluate()] at its end.
#' @param object A fitted [model][ggml_model_sequential], or a [fit of parsnip][ggmlr_parsnip_fit_classif].
#' @param format `"wide"` has a row for each epoch, and `"long"` one for each score.
#' @param x A history.
#' @param ... For `plot()`, further arguments of [matplot()].
#' @returns A tibble, or a data frame without that package. For a model that has not been fitted it is `NULL`, with a
#'   warning.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3, hidden_layers = 8), backend = "cpu")
#' ggml_training_history(ggml_fit(model, iris[1:4], iris$Species, epochs = 3, verbose = 0))
#' @export
ggml_training_history <- function(object, format = c("wide", "long"), ...) {
  object <- inner_model(object)
  check_model(object, "object")
  format <- as_choice(format, "format", c("wide", "long"))
  history <- object$history
  if (is.null(history)) {
    warning("The model has no training history, since it has not been fitted.", call. = FALSE)
    return(NULL)
  }
  scores <- unclass(history)[names(history) != "epochs"]
  if (!has_validation(history)) scores <- scores[!startsWith(names(scores), "val_")]
  table <- if (format == "wide") {
    c(list(epoch = history$epochs), scores)
  } else {
    names <- rep(names(scores), lengths(scores))
    list(
      epoch = rep(history$epochs, length(scores)), metric = sub("^[a-z]+_", "", names), split = sub("_.*", "", names),
      value = unlist(scores, use.names = FALSE)
    )
  }
  as_table(table)
}

# From the logs of the epochs.
new_history <- function(logs, initial_epoch) {
  names <- union(c("train_loss", "train_accuracy", "val_loss", "val_accuracy"), unlist(lapply(logs, names)))
  scores <- sapply(names, function(name) vapply(logs, function(log) log[[name]] %or% NA_real_, 1), simplify = FALSE)
  structure(c(scores, list(epochs = initial_epoch + seq_along(logs))), class = "ggml_history")
}

has_validation <- function(history) !all(is.na(history$val_loss))

#' @export
print.ggml_history <- function(x, ...) {
  labels <- c(
    train_loss = "train loss", train_accuracy = "train accuracy", val_loss = "val loss", val_accuracy = "val accuracy"
  )
  finals <- vapply(unclass(x)[names(labels)], function(scores) c(NA_real_, scores)[length(scores) + 1], 1)
  writeLines(c(
    "Training History", paste("Epochs:", length(x$epochs)), sprintf("Final %s: %.4f", labels, finals)[!is.na(finals)]
  ))
  invisible(x)
}

#' @rdname ggml_training_history
#' @export
plot.ggml_history <- function(x, ...) {
  if (length(x$epochs) == 0) refuse("state", "the history has no epochs.")
  metrics <- c(loss = "Loss", accuracy = if (!all(is.na(x$train_accuracy))) "Accuracy")
  old <- graphics::par(mfrow = c(1, length(metrics)), mar = c(4, 4.5, 1, 1), las = 1)
  on.exit(graphics::par(old))
  splits <- c(train_ = "Training", val_ = if (has_validation(x)) "Validation")
  looks <- utils::modifyList(
    list(type = "o", lty = 1:2, pch = 20, col = c("#0072B2", "#D55E00"), xlab = "Epoch"), list(...)
  )
  for (metric in names(metrics)) {
    scores <- do.call(cbind, unclass(x)[paste0(names(splits), metric)])
    do.call(graphics::matplot, c(list(x$epochs, scores), utils::modifyList(list(ylab = metrics[[metric]]), looks)))
    corner <- if (metric == "loss") "topright" else "bottomright"
    graphics::legend(corner, splits, lty = looks$lty, col = looks$col, bty = "n")
  }
  invisible(x)
}
