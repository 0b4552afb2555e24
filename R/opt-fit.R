#' Train a graph on a dataset
#'
#' `ggml_opt_epoch()` goes once through a [dataset][ggml_opt_dataset_init], in batches of the size of `inputs`. The two
#' fits make an [optimiser context][ggml_opt_init] of their own. They shuffle everything once, keep the last logical
#' batches for validation, and shuffle the others before each epoch. A graph has one size of batch, so samples past the
#' last whole one are left out. [ggml_fit()] of a scheduler is `ggml_fit_opt()`.
#' @inheritParams ggml_opt_init
#' @param ctx_compute The context of the graph's operators.
#' @param dataset A dataset.
#' @param loss_type,optimizer What one of the functions of [ggml_opt_init()] without arguments returns.
#' @param result_train,result_eval [Results][ggml_opt_result_init] to add the batches to, or `NULL`.
#' @param idata_split The samples before this are trained on, and the others only scored. -1 trains on all.
#' @param callback_train,callback_eval `TRUE` for a progress bar, `FALSE`, or a function. After each batch it is given
#'   whether that was trained on, its number from 1, the number of batches, the start in microseconds, and the result.
#'   An error in it becomes a warning.
#' @param nepoch The number of epochs.
#' @param nbatch_logical The weights change after so many samples, which is a multiple of those of `inputs`.
#' @param val_split The share of the logical batches for validation.
#' @param callbacks A list of [callbacks][ggml_callback_early_stopping].
#' @param silent Whether to show nothing.
#' @returns The fits give the loss and the accuracy of each epoch, in training and in validation: `ggml_opt_fit()` as an
#'   invisible list, and `ggml_fit_opt()` as a data frame.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 1, 10)
#' slope <- ggml_set_param(ggml_new_f32(ctx, 3.8))
#' dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 1, 1, 50)
#' ggml_backend_tensor_set_data(ggml_opt_dataset_data(dataset), cars$speed)
#' ggml_backend_tensor_set_data(ggml_opt_dataset_labels(dataset), cars$dist)
#' sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
#' line <- ggml_mul(ctx, x, slope)
#' ggml_fit_opt(sched, ctx, x, line, dataset, nepoch = 3, nbatch_logical = 10, silent = TRUE)
#' @export
ggml_opt_fit <- function(sched, ctx_compute, inputs, outputs, dataset, loss_type = ggml_opt_loss_type_mse(),
                         optimizer = ggml_opt_optimizer_type_adamw(), nepoch = 1, nbatch_logical = 32, val_split = 0,
                         silent = FALSE) {
  graph <- list(sched = sched, loss_type = loss_type, optimizer = optimizer, inputs = inputs, outputs = outputs)
  report <- if (!as_flag(silent, "silent")) writeLines
  invisible(as.list(fit_graph(graph, dataset, nepoch, nbatch_logical, val_split, list(), report)[-1]))
}

#' @rdname ggml_opt_fit
#' @export
ggml_fit_opt <- function(sched, ctx_compute, inputs, outputs, dataset, loss_type = ggml_opt_loss_type_mse(),
                         optimizer = ggml_opt_optimizer_type_adamw(), nepoch = 10L, nbatch_logical = 32L, val_split = 0,
                         callbacks = list(), silent = FALSE) {
  graph <- list(sched = sched, loss_type = loss_type, optimizer = optimizer, inputs = inputs, outputs = outputs)
  report <- if (!as_flag(silent, "silent")) message
  fit_graph(graph, dataset, nepoch, nbatch_logical, val_split, as_callbacks(callbacks), report)
}

# `report` shows a line, or is NULL.
fit_graph <- function(graph, dataset, nepoch, nbatch_logical, val_split, callbacks, report) {
  fields <- dataset_fields(dataset)
  size <- samples_in(graph$inputs, fields, "inputs")
  logical_size <- as_whole(nbatch_logical, "nbatch_logical", 1, fields$count)
  if (logical_size %% size != 0) {
    must_be("nbatch_logical", sprintf("a multiple of the %.0f samples of `inputs`", size), nbatch_logical)
  }
  batches <- fields$count %/% logical_size
  # A share such as 0.2 is not exact, and must not cost a whole batch.
  split <- floor((1 - as_rate(plain(val_split), "val_split")) * batches + 1e-9) * logical_size
  if (split == 0) refuse("argument", "`val_split` leaves none of the %.0f logical batches for training.", batches)
  opt_ctx <- call_with(ggml_opt_init, c(graph, opt_period = logical_size / size))
  opt <- context_fields(opt_ctx)
  samples <- dataset_arrays(opt, fields)
  if (batches > 1) ggml_opt_dataset_shuffle(opt_ctx, dataset)

  epochs <- as.integer(as_whole(nepoch, "nepoch", 0, 2^30))
  state <- list2env(list(stop = FALSE, lr_ud = opt$rates, nepoch = epochs))
  call_hooks(callbacks, "on_train_begin", state, list())
  logs <- list()
  for (epoch in seq_len(epochs)) {
    call_hooks(callbacks, "on_epoch_begin", state, epoch, list())
    if (isTRUE(state$stop)) break
    if (split > logical_size) ggml_opt_dataset_shuffle(opt_ctx, dataset, split)
    results <- list(ggml_opt_result_init(), ggml_opt_result_init())
    bar <- !is.null(report) && interactive() && is.finite(progress_delay())
    run_phases(
      opt, fields, samples, c(split, if (val_split > 0) batches * logical_size else split), results, list(bar, bar)
    )
    scores <- lapply(results, function(result) {
      if (ggml_opt_result_ndata(result) == 0) {
        return(list(loss = NA_real_, accuracy = NA_real_))
      }
      list(loss = ggml_opt_result_loss(result)[[1]], accuracy = ggml_opt_result_accuracy(result)[[1]])
    })
    logs[[epoch]] <- epoch_log(scores[[1]], scores[[2]])
    if (!is.null(report)) report(epoch_line(sprintf("Epoch %d/%d", epoch, epochs), logs[[epoch]]))
    call_hooks(callbacks, "on_epoch_end", state, epoch, logs[[epoch]])
  }
  history <- new_history(logs, 0L)
  data.frame(epoch = history$epochs, history[1:4])
}

#' @rdname ggml_opt_fit
#' @export
ggml_opt_epoch <- function(opt_ctx, dataset, result_train = NULL, result_eval = NULL, idata_split,
                           callback_train = TRUE, callback_eval = TRUE) {
  opt <- with_graph(context_fields(opt_ctx))
  fields <- dataset_fields(dataset)
  size <- samples_in(opt$inputs, fields, "inputs")
  end <- fields$count %/% size * size
  split <- as_whole(idata_split, "idata_split", -1, fields$count)
  if (split < 0 || split > end) split <- end
  if (split %% size != 0) {
    must_be("idata_split", sprintf("a multiple of the %.0f samples of `inputs`", size), idata_split)
  }
  callbacks <- lapply(list(callback_train, callback_eval), function(callback) {
    suits <- is.function(callback) || is.null(callback) || isTRUE(callback) || isFALSE(callback)
    if (suits) {
      callback %or% FALSE
    } else {
      must_be("callback_train` and `callback_eval", "TRUE, FALSE or a function", callback)
    }
  })
  results <- list(result_train %or% ggml_opt_result_init(), result_eval %or% ggml_opt_result_init())
  run_phases(opt, fields, dataset_arrays(opt, fields), c(split, end), results, callbacks)
  invisible()
}

dataset_arrays <- function(opt, fields) {
  size <- samples_in(opt$inputs, fields, "inputs")
  if (!is.null(opt$labels) && size * label_width(fields) != ggml_nelements(opt$outputs)) {
    refuse(
      "shape", "`outputs` has %.0f elements, but the labels of a batch are %.0f x %.0f.",
      ggml_nelements(opt$outputs), label_width(fields), size
    )
  }
  tensors <- list(
    data = fields$data, labels = if (!is.null(opt$labels)) fields$labels,
    weights = if (opt$loss_type == "weighted_mse") fields$weights
  )
  arrays <- map_leaves(tensors, is_given, function(tensor) {
    shaped(ggml_array(tensor, device = "cpu"), ggml_tensor_shape(tensor)[1:2])
  })
  device <- array_device(on_opt_device(opt, opt$loss))
  placed_samples(arrays, if (device == "CPU") "cpu" else device)
}

# Trains on the samples up to the first of `ends`, and scores those from there to the second. Each of the two phases has
# a result and a callback.
run_phases <- function(opt, fields, samples, ends, results, callbacks) {
  size <- samples_in(opt$inputs, fields, "inputs")
  order <- drawing_order(fields)
  with_opt_arrays(opt, FALSE, function(constants) {
    for (phase in 1:2) {
      starts <- seq(c(0, ends)[phase], by = size, length.out = (ends[phase] - c(0, ends)[phase]) / size)
      totals <- result_fields(results[[phase]], c("result_train", "result_eval")[phase])
      tell <- batch_reporter(opt, callbacks[[phase]], phase == 1, length(starts), results[[phase]])
      for (batch in seq_along(starts)) {
        scores <- opt_batch(opt, phase == 1, constants, samples, as_array(order[starts[batch] + seq_len(size)]))
        add_to_result(totals, scores, ggml_nrows(opt$outputs), opt$loss_type)
        tell(batch)
      }
      if (length(starts) > 0) show_opt_scores(opt, scores)
    }
  })
}

# A function to call with the number of each batch.
batch_reporter <- function(opt, callback, trains, count, result) {
  start <- ggml_time_us()
  shown <- start
  function(batch) {
    if (is.function(callback)) {
      # It may read the weights, or change the rate.
      store_opt_weights(opt, FALSE)
      tryCatch(callback(trains, as.double(batch), as.double(count), start, result), error = function(error) {
        warning("The callback failed: ", conditionMessage(error), call. = FALSE)
      })
      if (is.null(opt$training)) refuse("handle", "the callback has freed or reset `opt_ctx`.")
      set_training_rate(opt$training, ggml_opt_get_lr(opt$rates)[[opt$optimizer]])
    } else if (callback && (batch == count || ggml_time_us() - shown > 1e6 * tick_seconds)) {
      shown <<- ggml_time_us() # nolint: assignment.
      left <- (shown - start) / 1e6 * (count - batch) / batch
      line <- progress_line(if (trains) "train:" else "val:  ", batch / count, ggml_opt_result_loss(result)[[1]], left)
      cat("\r", line, if (batch == count) "\n", sep = "", file = stderr())
    }
  }
}
