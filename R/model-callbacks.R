#' Callbacks and schedules for a fit
#'
#' Pass a list of these to [ggml_fit()] as `callbacks`.
#'
#' | Callback | What it does |
#' |---|---|
#' | `ggml_callback_early_stopping()` | Stops after `patience` epochs in a row without improvement |
#' | `ggml_schedule_reduce_on_plateau()` | Multiplies the rate by `factor` after as many |
#' | `ggml_schedule_step_decay()` | Multiplies the rate by `gamma` after every `step_size` epochs |
#' | `ggml_schedule_cosine_decay()` | Takes the rate to `eta_min` along half a cosine |
#'
#' @section Your own:
#' A callback is a list with any of the functions `on_train_begin(logs, state)`, `on_epoch_begin(epoch, logs, state)`
#' and `on_epoch_end(epoch, logs, state)`. For the last, `logs` has `train_loss`, `train_accuracy`, `val_loss` and
#' `val_accuracy`. `state` is an environment:
#'
#' | Field | Meaning |
#' |---|---|
#' | `stop` | Set it to `TRUE` to skip the later callbacks and end the fit |
#' | `nepoch` | The number of the last epoch |
#' | `lr_ud` | The learning rates, for `ggml_opt_get_lr()` and `ggml_opt_set_lr()` |
#' | `model()` | The model as it stands |
#' | `best_model` | If it is set, the fit returns its weights |
#' @param monitor The name of a score in `logs`. Epochs in which it is missing are skipped.
#' @param patience A number of epochs.
#' @param min_delta An improvement beats the best so far by more than this.
#' @param mode Whether the score should fall or rise: `"min"`, `"max"`, or `"auto"`, for which a loss falls.
#' @param restore_best_weights Whether the fit of a model returns the weights of the best epoch. That of a graph
#'   cannot.
#' @param factor,gamma A factor on the rate.
#' @param min_lr,eta_min The least rate.
#' @param step_size A number of epochs.
#' @param T_max The epochs of the half cosine. `NULL` is all.
#' @param lr_ud The `state$lr_ud` of a callback.
#' @param adamw_lr,sgd_lr The rate of each optimiser. `NA` leaves it alone.
#' @returns A callback. `ggml_opt_get_lr()` returns the two rates, by the names `adamw` and `sgd`.
#' @examples
#' model <- ggml_default_mlp(4, 3, hidden_layers = 8) |>
#'   ggml_compile(learning_rate = 0.1, backend = "cpu")
#' stopping <- ggml_callback_early_stopping(patience = 2, restore_best_weights = TRUE)
#' model <- ggml_fit(
#'   model, iris[1:4], iris$Species, 50,
#'   validation_split = 0.3, verbose = 0, callbacks = list(stopping)
#' )
#' model$history
#' @export
ggml_callback_early_stopping <- function(monitor = "val_loss", patience = 5, min_delta = 0, mode = "auto",
                                         restore_best_weights = FALSE) {
  restores <- as_flag(restore_best_weights, "restore_best_weights")
  watching_callback(monitor, patience, min_delta, mode,
    on_improvement = function(state) if (restores && is.function(state$model)) state$best_model <- state$model(),
    on_plateau = function(epoch, state, memory) {
      message(
        sprintf(
          "Early stopping at epoch %d, since %s has not improved on %.4g.", as.integer(epoch), monitor, memory$best
        )
      )
      state$stop <- TRUE
    }
  )
}

#' @rdname ggml_callback_early_stopping
#' @export
ggml_schedule_reduce_on_plateau <- function(monitor = "val_loss", factor = 0.5, patience = 5, min_lr = 1e-07,
                                            min_delta = 1e-04, mode = "auto") {
  factor <- as_real(factor, "factor", 0, 1)
  min_lr <- as_real(min_lr, "min_lr", 0)
  watching_callback(monitor, patience, min_delta, mode, on_plateau = function(epoch, state, memory) {
    reduce_rates(state, epoch, base::pmax(ggml_opt_get_lr(state$lr_ud) * factor, min_lr))
    memory$waited <- 0
  })
}

#' @rdname ggml_callback_early_stopping
#' @export
ggml_schedule_step_decay <- function(step_size = 10, gamma = 0.1) {
  step_size <- as_count(step_size, "step_size")
  gamma <- as_real(gamma, "gamma", 0)
  new_callback(new.env(), on_epoch_begin = function(epoch, logs, state) {
    if (epoch > 1 && (epoch - 1) %% step_size == 0) reduce_rates(state, epoch, ggml_opt_get_lr(state$lr_ud) * gamma)
  })
}

#' @rdname ggml_callback_early_stopping
#' @export
ggml_schedule_cosine_decay <- function(eta_min = 0, T_max = NULL) { # nolint: object_name.
  eta_min <- as_real(eta_min, "eta_min", 0)
  period <- if (!is.null(T_max)) as_count(T_max, "T_max")
  memory <- new.env(parent = emptyenv())
  new_callback(memory, on_epoch_begin = function(epoch, logs, state) {
    memory$first <- memory$first %or% ggml_opt_get_lr(state$lr_ud)
    rates <- eta_min + (memory$first - eta_min) * (1 + cos(pi * (epoch - 1) / (period %or% state$nepoch))) / 2
    ggml_opt_set_lr(state$lr_ud, rates[[1]], rates[[2]])
  })
}

# What it keeps from epoch to epoch is in the environment `memory`, which each fit empties and a checkpoint saves.
new_callback <- function(memory, ...) {
  structure(list(..., on_train_begin = function(logs, state) clear_environment(memory)), memory = memory)
}

watching_callback <- function(monitor, patience, min_delta, mode, on_plateau, on_improvement = function(state) NULL) {
  if (!is_string(monitor)) must_be("monitor", "the name of a score", monitor)
  patience <- as_real(patience, "patience", 0)
  min_delta <- as_real(min_delta, "min_delta", 0)
  mode <- as_choice(mode, "mode", c("auto", "min", "max"))
  direction <- if (mode == "min" || (mode == "auto" && grepl("loss", monitor, fixed = TRUE))) -1 else 1
  memory <- new.env(parent = emptyenv())
  new_callback(memory, on_epoch_end = function(epoch, logs, state) {
    score <- logs[[monitor]]
    if (is.null(score) && epoch == 1 && is.function(state$model)) {
      warning(sprintf("There is no score \"%s\" to monitor, only %s.", monitor, toString(names(logs))), call. = FALSE)
    }
    if (is.null(score) || is.na(score)) {
      return(invisible())
    }
    if (is.null(memory$best) || direction * (score - memory$best) > min_delta) {
      memory$best <- score
      memory$waited <- 0
      on_improvement(state)
    } else if ((memory$waited <- memory$waited + 1) >= patience) {
      on_plateau(epoch, state, memory)
    }
    invisible()
  })
}

reduce_rates <- function(state, epoch, rates) {
  ggml_opt_set_lr(state$lr_ud, rates[[1]], rates[[2]])
  message(sprintf("LR reduced to %.3g at epoch %d.", rates[[1]], as.integer(epoch)))
}

hook_names <- c("on_train_begin", "on_epoch_begin", "on_epoch_end")

as_callbacks <- function(callbacks) {
  if (any(hook_names %in% names(callbacks))) callbacks <- list(callbacks)
  is_callback <- function(x) {
    is.list(x) && all(vapply(x[intersect(hook_names, names(x))], function(f) is.null(f) || is.function(f), NA))
  }
  if (!is.null(callbacks) && !(is.list(callbacks) && all(vapply(callbacks, is_callback, NA)))) {
    must_be("callbacks", "a list of callbacks, each of which is a list of functions", callbacks)
  }
  callbacks
}

call_hooks <- function(callbacks, name, state, ...) {
  for (callback in callbacks) if (!isTRUE(state$stop) && !is.null(callback[[name]])) callback[[name]](..., state)
}
