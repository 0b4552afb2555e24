# The loop over the epochs of a fit, and what it shows.

run_epochs <- function(feed, settings, saved = NULL) {
  learner <- feed$learner
  logs <- saved$logs %or% list()
  # The weights as they stand, if those have been worked out since the last step.
  known <- NULL
  weights <- function() known %or% (known <<- feed$weights()) # nolint: assignment.
  model_with <- function(weights) {
    model <- with_weights(learner$model, learner$network, weights)
    model$history <- new_history(logs, settings$initial_epoch)
    model
  }
  last <- settings$initial_epoch + settings$epochs
  state <- list2env(list(stop = FALSE, lr_ud = learner$rates, nepoch = last, model = function() model_with(weights())))
  unfinished$model <- state$model
  call_hooks(settings$callbacks, "on_train_begin", state, list())
  if (!is.null(saved)) restore_run(saved, learner, state, settings)

  # Scripts for ggmlR find the one kind of model's lines among the messages, and the other's in the output.
  report <- if (is_sequential(learner$model)) message else writeLines
  run_epoch <- function() {
    epoch <- settings$initial_epoch + length(logs) + 1L
    call_hooks(settings$callbacks, "on_epoch_begin", state, epoch, list())
    if (isTRUE(state$stop)) {
      return()
    }
    start_epoch(learner)
    before <- learner_weights(learner)
    known <<- NULL # nolint: assignment.
    scores <- withCallingHandlers(
      trained_scores(feed, sprintf("Epoch %d/%d", epoch, last), (last - epoch), settings),
      ggml_error_nan = function(error) unfinished$model <- function() model_with(before)
    )
    if (is.null(scores)) {
      warning("The generator returned NULL at the start of an epoch, so the fit stops.", call. = FALSE)
      return(state$stop <- TRUE)
    }
    totals <- if (!is.null(feed$validate)) feed$validate(weights())
    validation <- if (is.null(totals)) {
      lapply(scores, function(score) NA_real_)
    } else {
      mean_scores(learner$model, learner$network, totals)
    }
    logs[[length(logs) + 1]] <<- epoch_log(scores, validation) # nolint: assignment.
    if (settings$verbose) report(epoch_line(sprintf("Epoch %d/%d", epoch, last), logs[[length(logs)]]))
    call_hooks(settings$callbacks, "on_epoch_end", state, epoch, logs[[length(logs)]])
    if (!is.null(settings$checkpoint)) write_checkpoint(state, feed, logs, settings)
  }
  withCallingHandlers(
    while (length(logs) < settings$epochs && !isTRUE(state$stop)) run_epoch(),
    interrupt = function(condition) message("The fit was interrupted. `ggml_last_model()` has the weights so far.")
  )
  best <- state$best_model
  model <- model_with(if (is.null(best)) weights() else weights_of(best, learner$network, model_device(best)))
  unfinished$model <- NULL
  model
}

# The seconds from one look at the loss to the next.
tick_seconds <- 0.25

# The mean scores of one epoch of training, or NULL if it had no batch.
trained_scores <- function(feed, label, epochs_left, settings) {
  now <- function() proc.time()[[3]]
  start <- looked <- now()
  width <- 0
  on.exit(if (width > 0) cat("\r", strrep(" ", width), "\r", sep = "", file = stderr()))
  tick <- function(share) {
    if (now() - looked < tick_seconds) {
      return()
    }
    looked <<- now() # nolint: assignment.
    loss <- epoch_scores(feed$learner)$loss
    if (settings$verbose && looked - start >= progress_delay()) {
      line <- progress_line(label, share, loss, (looked - start) * (1 - share + epochs_left) / share)
      width <<- max(width, nchar(line)) # nolint: assignment.
      cat("\r", formatC(line, width = -width), sep = "", file = stderr())
    }
  }
  if (feed$train(tick)) epoch_scores(feed$learner)
}

# The share is 0 if the length of the epoch is not known.
progress_line <- function(label, share, loss, seconds_left) {
  if (share == 0) {
    return(sprintf("%s loss %.4g", label, loss))
  }
  bar <- formatC(strrep("=", round(25 * share)), width = -25)
  sprintf("%s [%s] loss %.4g, %.0f:%02.0f left", label, bar, loss, seconds_left %/% 60, floor(seconds_left %% 60))
}

epoch_log <- function(training, validation) {
  prefixed <- function(scores, prefix) `names<-`(scores, paste0(prefix, names(scores), recycle0 = TRUE))
  c(
    prefixed(training[1:2], "train_"), prefixed(validation[1:2], "val_"),
    prefixed(training[-(1:2)], "train_"), prefixed(validation[-(1:2)], "val_")
  )
}

epoch_line <- function(label, log) {
  scores <- Filter(Negate(is.na), unlist(log[1:4]))
  paste0(label, ": ", paste(sprintf("%s=%.4f", names(scores), scores), collapse = " "))
}
