#' Fit a model
#'
#' This trains a compiled [model][ggml_model_sequential] on every row, and returns it with its new weights and its
#' `history`. A model that has weights goes on from those, with a fresh optimiser. [set.seed()] fixes the run. `fit()`
#' is the same, for the generic of the package generics.
#'
#' The data goes to the device once, unless it would take over a quarter of the free memory there. It then goes a batch
#' at a time. `ggml_fit_generator()` is for data that does not fit the host either.
#'
#' If a fit is interrupted or fails, `ggml_last_model()` gives the model as far as it had come. A loss that is not
#' finite is an error of the class `ggml_error_nan`, and that model is then the one from the start of the epoch.
#' @param model,object A compiled model.
#' @param x A matrix, an array or a data frame with a row for each sample, or a list with one for each input. Raw values
#'   stay bytes on the device.
#' @param y The outputs that are wanted, in the same form, or a list by output. It may also be a factor or a vector of
#'   classes, whose levels or sorted values are then the model's `classes`. One `y` for several outputs is for the last.
#' @param epochs How often to go through the data.
#' @param batch_size The rows of each step. The last batch of an epoch may be smaller.
#' @param validation_split The share of the rows that are scored after each epoch, and never trained on. They are drawn
#'   anew for each fit, or are the last ones if `shuffle` is `FALSE`.
#' @param validation_data In place of that, a list of `x` and `y`.
#' @param class_weight,sample_weight A factor on the loss of each class or each row. Classes are named by their levels,
#'   or by their positions from `"0"`. For the loss `"mse"`, `sample_weight` may have a column for each output.
#' @param verbose With 0, nothing is shown.
#' @param shuffle Whether each epoch takes the rows in a new order.
#' @param callbacks A list of [callbacks][ggml_callback_early_stopping].
#' @param generator,validation_generator,calibration_generator Functions without arguments. Each call gives a list of
#'   `x` and `y` with exactly `batch_size` rows, or `NULL` to end the epoch. The third gives batch norms their
#'   statistics, which otherwise come from the first batches of the epoch.
#' @param steps_per_epoch,validation_steps,calibration_steps The most batches to take from each in an epoch.
#' @param initial_epoch Epochs are numbered from the one after this.
#' @param devices Names from [ggml_backend_devices()], among which each batch is shared. A batch norm sees only its
#'   share.
#' @param checkpoint The path of a file that is replaced after each epoch. [ggml_load_model()] opens it too.
#' @param resume Whether to go on from that file, if it exists, exactly as the first run would have. `epochs` then
#'   includes those that it has done.
#' @param ... Passed on.
#' @returns The fitted model, invisibly. Its `history` has methods for `print()` and `plot()`.
#' @seealso [ggml_training_history()], [ggml_trainer()], `vignette("networks")`
#' @examples
#' set.seed(1)
#' model <- ggml_default_mlp(4, 3, hidden_layers = 16) |>
#'   ggml_compile(learning_rate = 0.02, backend = "cpu") |>
#'   ggml_fit(iris[1:4], iris$Species, epochs = 20, validation_split = 0.2, verbose = 0)
#' model$history
#' plot(model$history)
#' @export
ggml_fit <- function(model, ...) if (missing(model)) ggml_fit_opt(...) else UseMethod("ggml_fit")

#' @export
ggml_fit.default <- function(model, ...) {
  if (typeof(model) == "externalptr" && ...length() >= 4) ggml_fit_opt(model, ...) else check_model(model)
}

#' @rdname ggml_fit
#' @export
ggml_fit.ggml_sequential_model <- function(model, x = NULL, y = NULL, epochs = 1L, batch_size = 32L,
                                           validation_split = 0, validation_data = NULL, class_weight = NULL,
                                           sample_weight = NULL, verbose = 1L, shuffle = TRUE, callbacks = list(),
                                           generator = NULL, devices = NULL, checkpoint = NULL, resume = FALSE, ...) {
  check_compiled(model)
  # ggmlR 0.8.2 had the callbacks in this place.
  if (is.list(shuffle)) {
    callbacks <- shuffle
    shuffle <- TRUE
  }
  validation_split <- as_rate(plain(validation_split), "validation_split")
  if (!is.null(generator)) {
    others <- list(x, y, validation_data, class_weight, sample_weight, devices, checkpoint)
    if (validation_split > 0 || any(lengths(others) > 0)) {
      refuse(
        "argument", "a generator cannot be combined with %s.",
        "x, y, validation_split, validation_data, class_weight, sample_weight, devices or checkpoint"
      )
    }
    return(ggml_fit_generator(
      model, generator, epochs = epochs, batch_size = batch_size, verbose = verbose, callbacks = callbacks, ...
    ))
  }
  warn_of_unused(...names())
  settings <- fit_settings(epochs, batch_size, verbose, callbacks)
  settings[c("shuffle", "checkpoint")] <- list(as_flag(shuffle, "shuffle"), as_checkpoint(checkpoint, resume))
  network <- network_of(model)
  model <- acquainted(model, network, x, y)
  data <- as_samples(model, network, x, y, sample_weight, class_weight)
  if (!is.null(validation_data)) {
    if (!is.list(validation_data) || length(validation_data) != 2) {
      must_be("validation_data", "a list of x and y", validation_data)
    }
    if (setequal(names(validation_data), c("x", "y"))) validation_data <- validation_data[c("x", "y")]
    validation_data <- as_samples(model, network, validation_data[[1]], validation_data[[2]])
  }
  saved <- if (resume && file.exists(checkpoint)) read_checkpoint(checkpoint, model, data, settings)
  weights <- weights_of(saved$model %or% model, network, model_device(model))
  rows <- saved$rows %or% split_rows(
    sample_count(data), if (is.null(validation_data)) validation_split else 0, settings
  )
  feed <- table_feed(model, network, weights, data, rows, validation_data, as_device_names(devices), settings)
  invisible(run_epochs(feed, settings, saved))
}

#' @rdname ggml_fit
#' @export
ggml_fit.ggml_functional_model <- function(model, x = NULL, y = NULL, epochs = 1L, batch_size = 32L,
                                           validation_split = 0, validation_data = NULL, verbose = 1L, shuffle = TRUE,
                                           callbacks = list(), ...) {
  ggml_fit.ggml_sequential_model(
    model, x, y, epochs, batch_size, validation_split, validation_data,
    verbose = verbose, shuffle = shuffle, callbacks = callbacks, ...
  )
}

#' @importFrom generics fit
#' @export
generics::fit

#' @rdname ggml_fit
#' @method fit ggml_sequential_model
#' @export
fit.ggml_sequential_model <- function(object, x = NULL, y = NULL, epochs = 1L, batch_size = 32L, validation_split = 0,
                                      validation_data = NULL, verbose = 1L, shuffle = TRUE, callbacks = list(), ...) {
  ggml_fit.ggml_functional_model(
    object, x, y, epochs, batch_size, validation_split, validation_data, verbose, shuffle, callbacks, ...
  )
}

#' @method fit ggml_functional_model
#' @export
fit.ggml_functional_model <- fit.ggml_sequential_model

#' @rdname ggml_fit
#' @export
ggml_fit_generator <- function(model, generator, steps_per_epoch = NULL, epochs = 1L, batch_size = 32L,
                               initial_epoch = 0L, validation_generator = NULL, validation_steps = NULL,
                               calibration_generator = NULL, calibration_steps = NULL, verbose = 1,
                               callbacks = list()) {
  check_compiled(model)
  settings <- fit_settings(epochs, batch_size, verbose, callbacks, initial_epoch)
  source_of <- function(generator, steps, names) {
    check_function(generator, names[1])
    list(generator = generator, steps = if (is.null(steps)) Inf else as_count(steps, names[2]))
  }
  sources <- list(
    training = source_of(generator, steps_per_epoch, c("generator", "steps_per_epoch")),
    validation = if (!is.null(validation_generator)) {
      source_of(validation_generator, validation_steps, c("validation_generator", "validation_steps"))
    },
    calibration = if (!is.null(calibration_generator)) {
      source_of(calibration_generator, calibration_steps, c("calibration_generator", "calibration_steps"))
    }
  )
  invisible(run_epochs(generator_feed(model, sources, settings$batch_size), settings))
}

# What is left of a fit that did not finish.
unfinished <- new.env(parent = emptyenv())

#' @rdname ggml_fit
#' @export
ggml_last_model <- function() {
  if (is.null(unfinished$model)) refuse("state", "the last fit was not interrupted, so it returned its model.")
  unfinished$model()
}

fit_settings <- function(epochs, batch_size, verbose, callbacks, initial_epoch = 0) {
  list(
    epochs = as.integer(as_whole(epochs, "epochs", 0, 2^30)), batch_size = as_count(batch_size, "batch_size"),
    verbose = as_flag(verbose, "verbose"), callbacks = as_callbacks(callbacks),
    initial_epoch = as.integer(as_whole(initial_epoch, "initial_epoch", 0, 2^30))
  )
}

as_device_names <- function(devices) {
  if (!is.null(devices) && !is.character(devices)) must_be("devices", "names of devices", devices)
  for (device in devices) ggml_array(0, device = device)
  devices
}

# The positions of the rows for `training`, and of those for `validation`.
split_rows <- function(count, share, settings) {
  held <- if (share > 0) max(round(share * count), 1) else 0
  if (held >= count) refuse("shape", "`validation_split` leaves none of the %d rows for training.", count)
  order <- if (held > 0 && settings$shuffle) sample.int(count) else seq_len(count)
  list(training = sort(order[seq_len(count - held)]), validation = sort(order[count - held + seq_len(held)]))
}
