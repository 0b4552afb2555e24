# Where the batches of a fit come from.
#
# A feed has a `learner`, and these functions:
#
# - `train(tick)` takes the steps of an epoch, and calls `tick(share)` after each. It says whether there were any.
# - `weights()` gives the learner's, with statistics for its batch norms.
# - `validate(weights)` gives a score_matrix(). It is NULL without validation.

table_feed <- function(model, network, weights, data, rows, validation_data, devices, settings) {
  device <- model_device(model)
  data <- placed_samples(data, device)
  count <- length(rows$training)
  sizes <- c(rep(settings$batch_size, count %/% settings$batch_size), setdiff(count %% settings$batch_size, 0))
  is_resident <- device == "cpu" || array_device(data$inputs[[1]]) != "CPU"
  batches <- if (is_resident) resident_batches(data, sizes, device) else streamed_batches(data, sizes, device)
  learner <- new_learner(model, network, weights, batches$pick, batches$beside, devices)
  held <- if (is.null(validation_data)) rows$validation else seq_len(sample_count(validation_data))
  list(
    learner = learner, rows = rows, fingerprint = function() data_fingerprint(data),
    train = function(tick) {
      order <- if (settings$shuffle) rows$training[sample.int(count)] else rows$training
      batches$each(order, function(step, ...) {
        learner_step(learner, ...)
        tick(step / length(sizes))
      })
      TRUE
    },
    weights = function() {
      calibrated_on(
        network, learner_weights(learner), data$inputs, utils::head(rows$training, calibration_rows), device
      )
    },
    validate = if (length(held) > 0) {
      function(weights) evaluated(model, network, weights, validation_data %or% data, held, settings$batch_size)
    }
  )
}

# These two give `pick` and `beside` for a learner, and `each(order, action)`. That goes through the samples in this
# order, and calls `action` with the number of each batch and the arguments for `pick`.

# Each step gathers its own batch on the device.
resident_batches <- function(data, sizes, device) {
  # F32 counts exactly only so far.
  beside <- ggml_array(0, if (sample_count(data) < 2^24) "f32" else "f64", array_device(data$inputs[[1]]))
  positions <- function(values) array_eval(wide_number(as.double(values), beside))[[1]]
  offsets <- lapply(sizes[c(1, length(sizes))], function(size) positions(seq_len(size)))
  list(
    pick = function(cursor, order, offsets) samples_at(data, order[cursor + offsets], device), beside = beside,
    each = function(order, action) {
      order <- positions(order)
      for (step in seq_along(sizes)) action(step, order, offsets[[1 + (step == length(sizes))]])
    }
  )
}

# Another thread sends the next batch from the host during each step.
streamed_batches <- function(data, sizes, device) {
  arrays <- leaves_of(data, is_array)
  starts <- cumsum(sizes) - sizes
  in_shape <- function(values, x) {
    sample_dims <- utils::head(dim(x), -1)
    shaped(values, c(sample_dims, length(values) / prod(sample_dims)))
  }
  list(
    pick = function(cursor, batch) with_leaves(data, is_array, Map(in_shape, batch, arrays)),
    each = function(order, action) {
      send <- function(step) {
        samples <- as.integer(order[starts[step] + seq_len(sizes[step])])
        checked(rs_array_prefetch(arrays, sample_count(data), samples, device))
      }
      on.exit(rs_array_prefetched())
      send(1)
      for (step in seq_along(sizes)) {
        batch <- checked(rs_array_prefetched())
        if (step < length(sizes)) send(step + 1)
        action(step, batch)
      }
    }
  )
}

generator_feed <- function(model, sources, batch_size) {
  network <- network_of(model)
  learner <- new_learner(model, network, weights_of(model, network, model_device(model)), function(cursor, batch) batch)
  # A list of what `action` gives for each batch and its number.
  over_batches <- function(source, action) {
    results <- list()
    while (length(results) < source$steps && !is.null(batch <- source$generator())) {
      if (!is.list(batch) || length(batch) != 2) must_be("generator()", "NULL, or a list of x and y", batch)
      if (setequal(names(batch), c("x", "y"))) batch <- batch[c("x", "y")]
      learner$model <- acquainted(learner$model, network, batch[[1]], batch[[2]])
      results[length(results) + 1] <- list(
        action(full_batch(learner$model, network, batch, batch_size), length(results) + 1)
      )
    }
    results
  }
  first_inputs <- list()
  list(
    learner = learner,
    train = function(tick) {
      steps <- over_batches(sources$training, function(batch, step) {
        if ((step - 1) * batch_size < calibration_rows) first_inputs[[step]] <<- batch$inputs # nolint: assignment.
        learner_step(learner, batch)
        tick(step / sources$training$steps)
      })
      length(steps) > 0
    },
    weights = function() {
      weights <- learner_weights(learner)
      if (!needs_calibration(network, weights)) {
        return(weights)
      }
      own <- if (!is.null(sources$calibration)) over_batches(sources$calibration, function(batch, step) batch$inputs)
      batches <- if (length(own) > 0) own else first_inputs
      if (length(batches) == 0) {
        return(weights)
      }
      inputs <- lapply(seq_along(network$inputs), function(at) {
        joined_along(lapply(batches, `[[`, at), length(dim(batches[[1]][[at]])))
      })
      calibrated_on(network, weights, inputs, seq_len(length(batches) * batch_size), model_device(model))
    },
    validate = if (!is.null(sources$validation)) {
      function(weights) {
        Reduce(`+`, over_batches(sources$validation, function(batch, step) {
          score_matrix(batch_scores(model, network, weights, batch, FALSE))
        }))
      }
    }
  )
}
