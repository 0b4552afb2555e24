#' Train a graph of tensors
#'
#' An optimiser context trains the tensors that [ggml_set_param()] has marked, so that `outputs` comes near its labels.
#' For one batch, call `ggml_opt_alloc()`, write the inputs and the labels, and call `ggml_opt_eval()`. For whole
#' datasets, see [ggml_opt_fit()].
#'
#' The graph is trained as [arrays][array_trainer] are, on the scheduler's first backend, and the new weights are then
#' written to their tensors. So only its last operator may work in place. Both rates start at 0.001. AdamW has no weight
#' decay here, and SGD no momentum.
#'
#' | Loss type | Loss |
#' |---|---|
#' | `mean`, `sum` | That of the outputs, without labels |
#' | `cross_entropy` | Its mean over the columns of the outputs, which are logits |
#' | `mse`, `weighted_mse` | The mean of the squared errors, each perhaps times its sample's weight |
#' @param sched A [scheduler].
#' @param loss_type,optimizer,optimizer_type What one of the functions without arguments returns.
#' @param opt_period The weights change after so many batches.
#' @param ctx_compute,graph The context of the graph's operators, and the graph.
#' @param inputs,outputs Tensors of the graph, with a column for each sample. Without them, each batch needs a call of
#'   `ggml_opt_prepare_alloc()`.
#' @param opt_ctx An optimiser context.
#' @param backward Whether the next batch is trained on, and not only scored.
#' @param result A [result][ggml_opt_result_init] to add the batch to, or `NULL`.
#' @param node A parameter.
#' @returns `ggml_opt_init()` returns an optimiser context. `ggml_opt_init_for_fit()` returns a list of that `opt_ctx`,
#'   and its `lr_ud` for [ggml_opt_set_lr()]. The functions that name a tensor return it, or `NULL` where there is none.
#'   That of `ggml_opt_grad_acc()` has the gradient so far in this period, and exists only for a period above 1.
#'   `ggml_opt_reset()` forgets that gradient, and with `optimizer = TRUE` the moments too.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_f32(ctx, 2)
#' weight <- ggml_set_param(ggml_new_f32(ctx, 1))
#' sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
#' product <- ggml_mul(ctx, x, weight)
#' sgd <- ggml_opt_optimizer_type_sgd()
#' opt <- ggml_opt_init(sched, ggml_opt_loss_type_sum(), sgd, 1, ctx, x, product)
#' ggml_opt_alloc(opt)
#' ggml_opt_eval(opt)
#' ggml_get_f32(weight)
#' @export
ggml_opt_init <- function(sched, loss_type, optimizer = ggml_opt_optimizer_type_adamw(), opt_period = 1L,
                          ctx_compute = NULL, inputs = NULL, outputs = NULL) {
  handle <- new_opt_handle("opt_context", list(
    sched = sched, backend = ggml_backend_sched_get_backend(sched), loss_type = opt_loss_name(loss_type),
    optimizer = ggml_opt_optimizer_name(optimizer), period = as_count(opt_period, "opt_period"),
    rates = new_rates(0.001), shuffles = 0, is_static = !is.null(ctx_compute) || !is.null(outputs)
  ))
  opt <- context_fields(handle)
  if (opt$is_static) set_opt_graph(opt, inputs, outputs)
  handle
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_init_for_fit <- function(sched, loss_type, optimizer = ggml_opt_optimizer_type_adamw(), opt_period = 1L,
                                  ctx_compute = NULL, inputs = NULL, outputs = NULL) {
  opt_ctx <- ggml_opt_init(sched, loss_type, optimizer, opt_period, ctx_compute, inputs, outputs)
  list(opt_ctx = opt_ctx, lr_ud = context_fields(opt_ctx)$rates)
}

context_fields <- function(opt_ctx) opt_fields(opt_ctx, "opt_context", "opt_ctx")

# In the order of their codes.
opt_losses <- c("mean", "sum", "cross_entropy", "mse", "weighted_mse")
opt_optimizers <- c("adamw", "sgd")

opt_loss_name <- function(loss_type) opt_losses[as_whole(loss_type, "loss_type", 0, 4) + 1]

#' @rdname ggml_opt_init
#' @export
ggml_opt_loss_type_mean <- function() 0L

#' @rdname ggml_opt_init
#' @export
ggml_opt_loss_type_sum <- function() 1L

#' @rdname ggml_opt_init
#' @export
ggml_opt_loss_type_cross_entropy <- function() 2L

#' @rdname ggml_opt_init
#' @export
ggml_opt_loss_type_mse <- function() 3L

#' @rdname ggml_opt_init
#' @export
ggml_opt_loss_type_weighted_mse <- function() 4L

#' @rdname ggml_opt_init
#' @export
ggml_opt_optimizer_type_adamw <- function() 0L

#' @rdname ggml_opt_init
#' @export
ggml_opt_optimizer_type_sgd <- function() 1L

#' @rdname ggml_opt_init
#' @export
ggml_opt_static_graphs <- function(opt_ctx) context_fields(opt_ctx)$is_static

#' @rdname ggml_opt_init
#' @export
ggml_opt_inputs <- function(opt_ctx) context_fields(opt_ctx)$inputs

#' @rdname ggml_opt_init
#' @export
ggml_opt_outputs <- function(opt_ctx) context_fields(opt_ctx)$outputs

#' @rdname ggml_opt_init
#' @export
ggml_opt_labels <- function(opt_ctx) context_fields(opt_ctx)$labels

#' @rdname ggml_opt_init
#' @export
ggml_opt_loss <- function(opt_ctx) context_fields(opt_ctx)$loss

#' @rdname ggml_opt_init
#' @export
ggml_opt_pred <- function(opt_ctx) context_fields(opt_ctx)$pred

#' @rdname ggml_opt_init
#' @export
ggml_opt_ncorrect <- function(opt_ctx) context_fields(opt_ctx)$ncorrect

#' @rdname ggml_opt_init
#' @export
ggml_opt_optimizer_name <- function(optimizer_type) opt_optimizers[as_whole(optimizer_type, "optimizer", 0, 1) + 1]

#' @rdname ggml_opt_init
#' @export
ggml_opt_context_optimizer_type <- function(opt_ctx) match(context_fields(opt_ctx)$optimizer, opt_optimizers) - 1L

#' @rdname ggml_opt_init
#' @export
ggml_opt_default_params <- function(sched, loss_type) {
  ggml_backend_sched_get_n_backends(sched)
  list(loss_type = match(opt_loss_name(loss_type), opt_losses) - 1L, build_type = 30L, opt_period = 1L, optimizer = 0L)
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_free <- function(opt_ctx) free_opt_handle(opt_ctx, "opt_context", "opt_ctx")

#' @rdname ggml_opt_init
#' @export
ggml_opt_reset <- function(opt_ctx, optimizer = FALSE) {
  opt <- context_fields(opt_ctx)
  if (as_flag(optimizer, "optimizer")) opt$training <- NULL
  if (!is.null(opt$training) && opt$period > 1) {
    opt$training$carried$sums <- own_objects(lapply(opt$training$carried$sums, wide_zeros))
    opt$training$steps <- 0
  }
  for (sum in opt$sums) ggml_set_zero(sum)
  invisible()
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_grad_acc <- function(opt_ctx, node) {
  opt <- context_fields(opt_ctx)
  ggml_nelements(node)
  position <- Position(function(parameter) identical(parameter, node), opt$parameters)
  if (!is.na(position)) opt$sums[position][[1]]
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_prepare_alloc <- function(opt_ctx, ctx_compute, graph, inputs, outputs) {
  opt <- context_fields(opt_ctx)
  if (opt$is_static) refuse("state", "`opt_ctx` has a static graph already.")
  ggml_graph_n_nodes(graph)
  set_opt_graph(opt, inputs, outputs)
  invisible()
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_alloc <- function(opt_ctx, backward = TRUE) {
  opt <- with_graph(context_fields(opt_ctx))
  backward <- as_flag(backward, "backward")
  opt$graph <- opt$graph %or% ggml_build_forward_expand(ggml_init(), opt$outputs)
  ggml_backend_sched_alloc_graph(opt$sched, opt$graph)
  opt$trains_next <- backward
  invisible()
}

#' @rdname ggml_opt_init
#' @export
ggml_opt_eval <- function(opt_ctx, result = NULL) {
  opt <- with_graph(context_fields(opt_ctx))
  if (is.null(opt$trains_next)) refuse("state", "each batch needs a call of `ggml_opt_alloc()` first.")
  result <- if (!is.null(result)) result_fields(result)
  # This is only so that the outputs can be read.
  ggml_backend_sched_graph_compute(opt$sched, opt$graph)
  batch <- list(labels = if (!is.null(opt$labels)) on_opt_device(opt, opt$labels))
  scores <- with_opt_arrays(opt, TRUE, function(constants) opt_batch(opt, opt$trains_next, constants, batch))
  opt$trains_next <- NULL
  if (!is.null(result)) add_to_result(result, scores, ggml_nrows(opt$outputs), opt$loss_type)
  show_opt_scores(opt, scores)
  invisible()
}

with_graph <- function(opt) if (is.null(opt$outputs)) refuse("state", "call `ggml_opt_prepare_alloc()` first.") else opt

set_opt_graph <- function(opt, inputs, outputs) {
  ggml_nelements(inputs)
  leaves <- checked(rs_formula_leaves(outputs))
  is_parameter <- vapply(leaves, function(leaf) checked(rs_tensor_property(leaf, "is_param")), NA)
  like <- function(tensor) host_tensor(GGML_TYPE_F32, ggml_tensor_shape(tensor))
  if (!identical(leaves[is_parameter], opt$parameters)) {
    opt$training <- NULL
    opt$sums <- if (opt$period > 1) lapply(leaves[is_parameter], like)
  }
  if (!is.null(opt$training)) opt$training$traces <- new.env(parent = emptyenv())
  has_classes <- opt$loss_type == "cross_entropy"
  list2env(envir = opt, list(
    inputs = inputs, outputs = outputs, parameters = leaves[is_parameter], constants = leaves[!is_parameter],
    graph = NULL, trains_next = NULL, scoring = new.env(parent = emptyenv()),
    labels = if (!opt$loss_type %in% c("mean", "sum")) like(outputs), loss = host_tensor(GGML_TYPE_F32, 1),
    pred = if (has_classes) host_tensor(GGML_TYPE_I32, ggml_nrows(outputs)),
    ncorrect = if (has_classes) host_tensor(GGML_TYPE_I64, 1)
  ))
}

show_opt_scores <- function(opt, scores) {
  ggml_set_f32(opt$loss, scores[1] / if (opt$loss_type == "sum") 1 else opt$period)
  if (!is.null(opt$pred)) {
    ggml_backend_tensor_set_data(opt$ncorrect, scores[2])
    ggml_backend_tensor_set_data(opt$pred, scores[-(1:2)])
  }
}

# The graph on arrays --------------------------------------------------------------------------------------------------

on_opt_device <- function(opt, tensor) {
  is_single <- is.null(checked(rs_meta_splitter(opt$backend)))
  ggml_array(tensor, device = if (is_single) opt$backend else "auto")
}

# Takes the weights from their tensors, calls `action` with the graph's other leaves, and puts the weights back. The
# inputs are among those leaves only if `reads_inputs`.
with_opt_arrays <- function(opt, reads_inputs, action) {
  as_array <- function(tensor) {
    is_unread <- !reads_inputs && identical(tensor, opt$inputs)
    on_opt_device(opt, if (is_unread) host_tensor(ggml_tensor_type(tensor), ggml_tensor_shape(tensor)) else tensor)
  }
  # A trainer needs a parameter, even if the graph has none.
  parameters <- c(
    lapply(opt$parameters, function(tensor) array_cast(as_array(tensor), "f32")), list(as_array(opt$loss))
  )
  if (is.null(opt$training)) {
    optimiser <- if (opt$optimizer == "sgd") array_sgd() else array_adam()
    opt$training <- new_training(function(...) opt_scores(opt, ...), parameters, optimiser, accumulate = opt$period)
  }
  opt$training$carried$parameters <- own_objects(parameters)
  set_training_rate(opt$training, ggml_opt_get_lr(opt$rates)[[opt$optimizer]])
  opt$has_stepped <- FALSE
  on.exit(store_opt_weights(opt, reads_inputs))
  action(lapply(opt$constants, as_array))
}

store_opt_weights <- function(opt, writes_inputs) {
  if (!isTRUE(opt$has_stepped)) {
    return()
  }
  carried <- opt$training$carried
  for (position in seq_along(opt$parameters)) {
    tensor <- opt$parameters[[position]]
    if (writes_inputs || !identical(tensor, opt$inputs)) {
      ggml_tensor_copy(
        tensor, as_ggml_tensor(array_cast(carried$parameters[[position]], ggml_type_name(ggml_tensor_type(tensor))))
      )
    }
    if (opt$period > 1) ggml_tensor_copy(opt$sums[[position]], as_ggml_tensor(carried$sums[[position]]))
  }
}

# The plain opt_scores() of one batch, on which it may train.
opt_batch <- function(opt, trains, constants, batch, positions = NULL) {
  if (trains) {
    opt$has_stepped <- TRUE
    return(as.double(take_step(opt$training, constants, batch, positions)[[2]]))
  }
  arguments <- list(opt$training$carried$parameters, constants, batch, positions)
  as.double(run_compiled(function(...) opt_scores(opt, ...)[[2]], opt$scoring, arguments))
}

# A list of what is minimised, and a vector of the loss and, for classes, the number that are right and the predictions.
# `batch` has any `data`, `labels` and `weights`, of which it takes the samples at `positions` unless those are NULL.
opt_scores <- function(opt, parameters, constants, batch, positions) {
  if (!is.null(positions)) batch <- samples_at(batch, positions, array_device(parameters[[1]]))
  tensors <- c(opt$parameters, opt$constants)
  arrays <- c(parameters[seq_along(opt$parameters)], constants)
  is_input <- vapply(tensors, identical, NA, opt$inputs)
  if (!is.null(batch$data)) arrays[is_input] <- list(shaped(batch$data, ggml_tensor_shape(opt$inputs)))
  outputs <- array_cast(checked(rs_array_of_formula(opt$outputs, tensors, arrays)), "f32")
  outputs <- shaped(outputs, c(dims_of(outputs)[1], length(outputs) / dims_of(outputs)[1]))
  labels <- if (!is.null(batch$labels)) shaped(array_cast(batch$labels, "f32"), dim(outputs))
  weights <- batch$weights %or% 1
  loss <- switch(opt$loss_type,
    mean = mean(outputs),
    sum = sum(outputs),
    cross_entropy = -sum(labels * array_log_softmax(outputs)) / ncol(outputs),
    mean(shaped((outputs - labels)^2, c(length(outputs) / length(weights), length(weights))) * weights)
  )
  classes <- if (opt$loss_type == "cross_entropy") first_largest(array_constant(outputs))
  scores <- c(loss, if (!is.null(classes)) c(sum(array_cast(classes == first_largest(labels), "f32")), classes - 1))
  # A trainer takes the mean of a period's gradients.
  list(if (opt$loss_type == "sum") loss * opt$period else loss, scores)
}
