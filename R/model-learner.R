# A model that is being trained, as an environment around a trainer of arrays.

# The running totals of the scores are in F32, so they are taken to the host after so many steps.
steps_per_tally <- 256

# `pick(cursor, ...)` is traced with the arguments of each step, and gives a batch. The cursor is on the device of the
# array `beside`, and counts the samples so far in this epoch.
new_learner <- function(model, network, weights, pick, beside = NULL, devices = NULL, accumulate = 1) {
  owners <- weight_owners(network)
  is_trained <- function(node, name) node$trainable && !node$layout[[name]]$is_statistic
  trained <- Map(function(node, own) own[vapply(names(own), is_trained, NA, node = node)], owners, weights)
  zero <- ggml_array(0, device = model_device(model))
  learner <- list2env(parent = emptyenv(), list(
    model = model, network = network, fixed = weights, rates = new_rates(model$compilation$learning_rate),
    start = list(
      cursor = wide_number(0, beside %or% zero), totals = rep(list(list(zero, zero, zero)), length(network$outputs))
    )
  ))
  loss <- function(parameters, state, ...) {
    batch <- pick(state$cursor, ...)
    scores <- shared_scores(model, network, merged_weights(learner$fixed, parameters$weights), batch, devices)
    scored <- which(lengths(scores) > 0)
    losses <- Map(function(own, weight) own[[2]] * weight, scores[scored], loss_weights_of(model, network)[scored])
    state$totals[scored] <- Map(function(totals, own) Map(`+`, totals, own), state$totals[scored], scores[scored])
    state$cursor <- state$cursor + sample_count(batch)
    list(Reduce(`+`, losses) / sample_count(batch), state = state)
  }
  # A trainer needs a parameter, even if all layers are frozen.
  parameters <- list(weights = trained, spare = if (length(unlist(lapply(trained, names))) == 0) zero)
  optimiser <- if (model$compilation$optimizer == "sgd") array_sgd else array_adamw
  optimiser <- optimiser(current_rate(learner), weight_decay = model$compilation$weight_decay)
  learner$training <- new_training(loss, parameters, optimiser, learner$start, model$compilation$precision, accumulate)
  start_epoch(learner)
  learner
}

merged_weights <- function(fixed, trained) Map(function(all, own) replace(all, names(own), own), fixed, trained)

# As batch_scores() in training, with a part of the batch on each device.
shared_scores <- function(model, network, weights, batch, devices) {
  if (length(devices) < 2) {
    return(batch_scores(model, network, weights, batch, TRUE))
  }
  count <- sample_count(batch)
  parts <- in_even_parts(seq_len(count), ceiling(count / length(devices)))
  shares <- Map(parts, devices[seq_along(parts)], f = function(rows, device) {
    copies <- map_leaves(weights, is_array, function(x) array_to(x, device))
    scores <- batch_scores(model, network, copies, samples_at(batch, rows, device), TRUE)
    map_leaves(scores, is_array, function(x) array_to(x, model_device(model)))
  })
  Reduce(function(a, b) Map(function(a, b) if (!is.null(a)) Map(`+`, a, b), a, b), shares)
}

current_rate <- function(learner) {
  ggml_opt_get_lr(learner$rates)[[if (learner$model$compilation$optimizer == "sgd") 2 else 1]]
}

learner_weights <- function(learner) merged_weights(learner$fixed, carried_part(learner$training, "parameters")$weights)

start_epoch <- function(learner) {
  learner$training$carried$state <- own_objects(learner$start)
  learner$tally <- 0
  learner$untallied <- 0
  set_training_rate(learner$training, current_rate(learner))
}

learner_step <- function(learner, ...) {
  loss <- take_step(learner$training, ...)[[1]]
  learner$untallied <- learner$untallied + 1
  if (learner$untallied == steps_per_tally) {
    learner$tally <- epoch_totals(learner)
    learner$untallied <- 0
    learner$training$carried$state$totals <- own_objects(learner$start$totals)
  }
  loss
}

# As score_matrix(), for this epoch so far.
epoch_totals <- function(learner) learner$tally + score_matrix(carried_part(learner$training, "state")$totals)

# As mean_scores(). It is an error if the loss is not finite.
epoch_scores <- function(learner) {
  totals <- epoch_totals(learner)
  totals[, totals["samples", ] == 0] <- NA
  scores <- mean_scores(learner$model, learner$network, totals)
  check_loss(scores$loss)
  scores
}

check_loss <- function(loss) {
  if (!is.finite(loss)) {
    refuse(
      "nan", "the loss has become %s. Scale `x` and `y` to about 1, or lower `learning_rate` in `ggml_compile()`.",
      format(loss)
    )
  }
}

#' Train a model a batch at a time
#'
#' A trainer keeps the optimiser's state from call to call, as reinforcement learning needs. Unlike a model, it changes
#' in place. It is a list of functions:
#'
#' | Function | Meaning |
#' |---|---|
#' | `step(x, y, sample_weight)` | Trains on exactly `batch_size` rows, and returns their loss |
#' | `eval(x, y, sample_weight)` | Returns that loss, and changes nothing |
#' | `predict(x, batch_size, matmul_precision)` | As [ggml_predict()] |
#' | `model()` | A model whose weights stay those of the trainer |
#' | `snapshot()` | A model with the weights of this moment |
#' | `update_target(target, tau)` | Moves a snapshot's weights towards the trainer's by the share `tau`, in place |
#' | `calibrate_bn(x)` | Sets the statistics of the batch norms, which steps do not |
#' | `set_lr(lr)`, `n_steps()` | Sets the learning rate, and counts the steps |
#' | `free()` | Releases the optimiser's state |
#'
#' `ggml_snapshot_free()` releases the weights of a snapshot. Neither kind of freeing is needed.
#' @param model A compiled [model][ggml_model_sequential] with one input and one output, or for `ggml_snapshot_free()` a
#'   snapshot.
#' @param batch_size The rows of each step.
#' @param nbatch_logical The weights change after so many rows, which is a multiple of `batch_size`.
#' @param loss_mask For the loss `"mse"`, the number of columns of `sample_weight`: 1, or that of the outputs.
#' @param weight_decay In place of the model's own.
#' @returns An object of the class `ggml_trainer`.
#' @examples
#' model <- ggml_default_mlp(1, 1, "regr", 16, dropout = 0) |>
#'   ggml_compile(loss = "mse", backend = "cpu")
#' trainer <- ggml_trainer(model, batch_size = 50)
#' trainer$set_lr(0.01)
#' for (round in 1:100) loss <- trainer$step(scale(cars$speed), scale(cars$dist))
#' loss
#' @export
ggml_trainer <- function(model, batch_size = 32L, nbatch_logical = NULL, loss_mask = NULL, weight_decay = NULL) {
  check_compiled(model)
  network <- network_of(model)
  if (length(c(network$inputs, network$outputs)) > 2) refuse("unsupported", "a trainer needs one input and one output.")
  batch_size <- as_count(batch_size, "batch_size")
  accumulate <- as_count(nbatch_logical %or% batch_size, "nbatch_logical") / batch_size
  if (accumulate %% 1 != 0) must_be("nbatch_logical", "a multiple of `batch_size`", nbatch_logical)
  if (!is.null(loss_mask)) {
    if (output_loss(model, 1) != "mse") refuse("argument", "`loss_mask` needs the loss \"mse\".")
    width <- prod(network$nodes[[network$outputs]]$shape)
    if (!as_count(loss_mask, "loss_mask") %in% c(1, width)) must_be("loss_mask", sprintf("1 or %.0f", width), loss_mask)
  }
  if (!is.null(weight_decay)) model$compilation$weight_decay <- as_real(weight_decay, "weight_decay", 0)
  weights <- weights_of(model, network, model_device(model))
  if (needs_calibration(network, weights)) {
    warning(
      "Steps leave the statistics of batch norms alone, so call `calibrate_bn()` before you predict.", call. = FALSE
    )
  }
  learner <- new_learner(model, network, weights, function(cursor, batch) batch, accumulate = accumulate)
  trainer_of(learner, batch_size, loss_mask)
}

trainer_of <- function(learner, batch_size, loss_mask) {
  network <- learner$network
  device <- model_device(learner$model)
  live <- function() if (is.null(learner$training)) refuse("handle", "the trainer has been freed.") else learner
  weights <- function() if (is.null(learner$training)) learner$fixed else learner_weights(learner)
  batch_of <- function(x, y, sample_weight) {
    if (!is.null(sample_weight) && !isTRUE(NCOL(sample_weight) == loss_mask)) {
      refuse("argument", "`sample_weight` needs a trainer whose `loss_mask` is its number of columns.")
    }
    learner$model <- acquainted(live()$model, network, x, y)
    full_batch(learner$model, network, list(x, y), batch_size, sample_weight)
  }
  model <- function() with_weights(live()$model, network, weights(), list2env(list(weights = weights)))
  structure(class = "ggml_trainer", batch_size = batch_size, list(
    step = function(x, y, sample_weight = NULL) as.double(learner_step(live(), batch_of(x, y, sample_weight))),
    eval = function(x, y, sample_weight = NULL) {
      scores <- batch_scores(live()$model, network, weights(), batch_of(x, y, sample_weight), FALSE)
      mean_scores(learner$model, network, score_matrix(scores))$loss
    },
    predict = function(x, batch_size = NULL, matmul_precision = NULL) {
      ggml_predict(model(), x, batch_size, matmul_precision)
    },
    model = model,
    snapshot = function() with_weights(live()$model, network, weights(), new_snapshot(weights())),
    update_target = function(target, tau = 1) {
      move_snapshot(target, live()$network, weights(), as_real(tau, "tau", 0, 1))
    },
    calibrate_bn = function(x) {
      inputs <- model_inputs(live()$model, network, x)
      learner$fixed <- calibrated_on(network, weights(), inputs, seq_len(sample_count(list(inputs = inputs))), device)
      invisible()
    },
    set_lr = function(lr) set_training_rate(live()$training, as_real(lr, "lr", 0)),
    n_steps = function() as.integer(live()$training$steps),
    free = function() {
      learner$fixed <- weights()
      learner$training <- NULL
    }
  ))
}

# A batch on the model's device, from a list of `x` and `y`.
full_batch <- function(model, network, batch, batch_size, sample_weight = NULL) {
  data <- as_samples(model, network, batch[[1]], batch[[2]], sample_weight)
  if (sample_count(data) != batch_size) {
    refuse("shape", "this takes full batches of exactly %d rows, but has %d.", batch_size, sample_count(data))
  }
  map_leaves(data, is_array, function(x) array_to(x, model_device(model)))
}

#' @export
print.ggml_trainer <- function(x, ...) {
  steps <- tryCatch(sprintf("%d steps", x$n_steps()), ggml_error_handle = function(error) "freed")
  writeLines(sprintf("<ggml_trainer> batches of %d, %s", attr(x, "batch_size"), steps))
  invisible(x)
}

new_snapshot <- function(values) {
  snapshot <- list2env(list(values = values), parent = topenv())
  snapshot$weights <- local(function() values %or% refuse("handle", "the snapshot has been released."), snapshot)
  rm(values)
  snapshot
}

is_snapshot <- function(model) is_model(model) && "values" %in% names(model$weight_source)

move_snapshot <- function(target, network, weights, tau) {
  if (!is_snapshot(target) || is.null(target$weight_source$values)) {
    refuse("argument", "`target` must be a live snapshot, from `snapshot()`.")
  }
  old <- target$weight_source$values
  if (!identical(outline(old), outline(weights))) refuse("shape", "`target` is a snapshot of another model.")
  moved <- Map(weight_owners(network), old, weights, f = function(node, old, new) {
    mixed <- function(name) {
      if (node$layout[[name]]$is_statistic) new[[name]] else (1 - tau) * old[[name]] + tau * new[[name]]
    }
    sapply(names(new), mixed, simplify = FALSE)
  })
  target$weight_source$values <- array_eval(moved)[[1]]
  invisible(target)
}

#' @rdname ggml_trainer
#' @export
ggml_snapshot_free <- function(model) {
  if (!is_snapshot(model)) must_be("model", "a snapshot of a trainer", model)
  assign("values", NULL, model$weight_source)
  invisible()
}
