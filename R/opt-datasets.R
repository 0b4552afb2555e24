#' Datasets for `ggml_opt_*`
#'
#' A dataset has a tensor of data and one of labels on the CPU, each with a column for every sample. Fill them with
#' [ggml_backend_tensor_set_data()]. Shuffling changes the order in which samples are drawn, and leaves the tensors
#' alone. It does not use R's generator: each [optimiser context][ggml_opt_init] starts from the same seed.
#' @param type_data,type_label The [types] of the two tensors.
#' @param ne_datapoint,ne_label The values of each in one sample. With `ne_label = 0` there are no labels.
#' @param ndata The number of samples.
#' @param ndata_shard Runs of so many samples stay together.
#' @param dataset A dataset.
#' @param opt_ctx An optimiser context.
#' @param idata Only the first so many are shuffled, or all for -1.
#' @param data_batch,labels_batch Tensors to fill. The size of the first is that of the batch.
#' @param ibatch The number of the batch, from 0.
#' @returns `ggml_opt_dataset_init()` returns a dataset. `ggml_opt_dataset_weights()` returns a tensor with a weight for
#'   each sample, which starts at 1, for the weighted mean squared error.
#' @examples
#' dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 2, 0, ndata = 4)
#' ggml_backend_tensor_set_data(ggml_opt_dataset_data(dataset), 1:8)
#' batch <- ggml_new_tensor_2d(ggml_init(), GGML_TYPE_F32, 2, 2)
#' ggml_opt_dataset_get_batch(dataset, batch, ibatch = 1)
#' ggml_get_f32(batch)
#' @export
ggml_opt_dataset_init <- function(type_data, type_label, ne_datapoint, ne_label, ndata, ndata_shard = 1) {
  count <- as_count(ndata, "ndata")
  shard <- as_count(ndata_shard, "ndata_shard")
  if (count %% shard != 0) must_be("ndata", "a multiple of `ndata_shard`", ndata)
  data <- host_tensor(type_data, c(as_count(ne_datapoint, "ne_datapoint"), count))
  labels <- if (as_whole(ne_label, "ne_label") > 0) host_tensor(type_label, c(ne_label, count))
  new_opt_handle("dataset", list(data = data, labels = labels, count = count, shard = shard, order = NULL))
}

host_tensor <- function(type, dims) {
  ctx <- ggml_init(no_alloc = TRUE)
  tensor <- ggml_new_tensor(ctx, type, length(dims), dims)
  ggml_backend_alloc_ctx_tensors(ctx, ggml_backend_cpu_init())
  tensor
}

dataset_fields <- function(dataset) opt_fields(dataset, "dataset", "dataset")

# The positions of the samples, from 1, as they are drawn.
drawing_order <- function(fields) fields$order %or% seq_len(fields$count)

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_free <- function(dataset) free_opt_handle(dataset, "dataset", "dataset")

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_ndata <- function(dataset) as.double(dataset_fields(dataset)$count)

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_data <- function(dataset) dataset_fields(dataset)$data

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_labels <- function(dataset) dataset_fields(dataset)$labels

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_weights <- function(dataset) {
  fields <- dataset_fields(dataset)
  if (is.null(fields$weights)) {
    fields$weights <- host_tensor(GGML_TYPE_F32, c(1, fields$count))
    ggml_tensor_set_f32_scalar(fields$weights, 1)
  }
  fields$weights
}

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_shuffle <- function(opt_ctx, dataset, idata = -1) {
  opt <- context_fields(opt_ctx)
  fields <- dataset_fields(dataset)
  count <- as_whole(idata, "idata", -1, fields$count)
  if (count < 0) count <- fields$count
  if (count %% fields$shard != 0) must_be("idata", "a multiple of the dataset's `ndata_shard`", idata)
  opt$shuffles <- opt$shuffles + 1
  shards <- matrix(drawing_order(fields), fields$shard)
  moved <- count / fields$shard
  keys <- as.double(random_bits(c(0, opt$shuffles %% 2^24), 2 * moved))
  shards[, seq_len(moved)] <- shards[, order(keys[seq_len(moved)], keys[moved + seq_len(moved)])]
  fields$order <- c(shards)
  invisible()
}

# How many samples of a dataset a tensor holds.
samples_in <- function(tensor, fields, name) {
  width <- ggml_tensor_shape(fields$data)[1]
  count <- ggml_nelements(tensor) / width
  shape <- ggml_tensor_shape(tensor)
  if (!width %in% cumprod(c(1, shape)) && any(shape[-1] > 1)) {
    refuse("shape", "`%s` is %s, but the dataset's `ne_datapoint` is %.0f.", name, dims_text(shape), width)
  }
  if (count %% fields$shard != 0 || count == 0) {
    refuse(
      "shape", "`%s` has %.0f elements, which are no whole number of shards of %d samples of %.0f.",
      name, ggml_nelements(tensor), fields$shard, width
    )
  }
  count
}

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_get_batch <- function(dataset, data_batch, labels_batch = NULL, ibatch) {
  fields <- dataset_fields(dataset)
  size <- samples_in(data_batch, fields, "data_batch")
  positions <- drawing_order(fields)[as_whole(ibatch, "ibatch", 0, fields$count %/% size - 1) * size + seq_len(size)]
  if (!is.null(labels_batch) && !isTRUE(ggml_nelements(labels_batch) == size * label_width(fields))) {
    refuse("shape", "`labels_batch` must have %.0f x %.0f elements.", label_width(fields), size)
  }
  fill <- function(target, source) {
    ctx <- ggml_init(2^53)
    on.exit(ggml_free(ctx))
    indices <- ggml_new_tensor_1d(ctx, GGML_TYPE_I32, size)
    ggml_set_i32(indices, positions - 1)
    rows <- ggml_get_rows(ctx, source, indices)
    ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, rows))
    ggml_backend_tensor_set_data(target, ggml_backend_tensor_get_data(rows))
  }
  fill(data_batch, fields$data)
  if (!is.null(labels_batch)) fill(labels_batch, fields$labels)
  invisible()
}

label_width <- function(fields) if (is.null(fields$labels)) 0 else ggml_tensor_shape(fields$labels)[1]

#' Results for `ggml_opt_*`
#'
#' A result gathers the losses and the predictions of the batches that [ggml_opt_eval()] or [ggml_opt_epoch()] add to
#' it.
#' @param result A result.
#' @returns `ggml_opt_result_loss()` and `ggml_opt_result_accuracy()` return the value with its standard error, as
#'   `uncertainty`. The loss is the mean over the batches, or their sum for the loss type of sums. Only cross-entropy
#'   has an accuracy, and predictions, which are classes from 0.
#' @examples
#' ggml_opt_result_loss(ggml_opt_result_init())
#' @export
ggml_opt_result_init <- function() new_opt_handle("opt_result", empty_result)

empty_result <- list(count = 0, losses = numeric(), correct = NaN, predictions = list(), is_sum = FALSE)

result_fields <- function(result, name = "result") opt_fields(result, "opt_result", name)

# `scores` are those of opt_scores(), for a batch of `size`.
add_to_result <- function(fields, scores, size, loss_type) {
  if (length(scores) > 1) {
    fields$correct <- scores[2] + if (fields$count > 0) fields$correct else 0
    append_to(fields, "predictions", list(scores[-(1:2)]))
  }
  fields$count <- fields$count + size
  append_to(fields, "losses", scores[1])
  fields$is_sum <- loss_type == "sum"
}

#' @rdname ggml_opt_result_init
#' @export
ggml_opt_result_free <- function(result) free_opt_handle(result, "opt_result", "result")

#' @rdname ggml_opt_result_init
#' @export
ggml_opt_result_reset <- function(result) {
  list2env(empty_result, result_fields(result))
  invisible()
}

#' @rdname ggml_opt_result_init
#' @export
ggml_opt_result_ndata <- function(result) result_fields(result)$count

#' @rdname ggml_opt_result_init
#' @export
ggml_opt_result_loss <- function(result) {
  fields <- result_fields(result)
  batches <- length(fields$losses)
  divisor <- if (fields$is_sum) 1 else max(batches, 1)
  error <- if (batches > 1) stats::sd(fields$losses) * sqrt(batches) / divisor else NaN
  c(loss = sum(fields$losses) / divisor, uncertainty = error)
}

#' @rdname ggml_opt_result_init
#' @export
ggml_opt_result_accuracy <- function(result) {
  fields <- result_fields(result)
  share <- fields$correct / fields$count
  c(accuracy = share, uncertainty = if (fields$count > 1) sqrt(share * (1 - share) / (fields$count - 1)) else NaN)
}

#' @rdname ggml_opt_result_init
#' @export
ggml_opt_result_pred <- function(result) as.integer(unlist(result_fields(result)$predictions))
