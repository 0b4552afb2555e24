#' Optimisers and schedules for tensors with a gradient tape
#'
#' An optimiser is an environment. Its `step(grads)` takes the result of [backward()] and updates the parameters that
#' have a gradient there, by [array_update()]. `zero_grad()` sets their `grad` to `NULL`, and empties the tape. You may
#' assign to its `lr`. It also shows `velocity`, or `m`, `v` and the count of steps `t`.
#'
#' A scheduler's `step()` sets the optimiser's rate, and `get_lr()` gives it. The first step of a cosine keeps the rate,
#' so it never quite reaches `lr_min`.
#' @param params A list of [tensors][ag_tensor].
#' @param lr The learning rate.
#' @param momentum,beta1,beta2,eps As for [array_sgd()] and [array_adam()].
#' @param grads The result of [backward()].
#' @param max_norm If all the gradients together are longer than this, they are scaled down in `grads`.
#' @param optimizer An optimiser.
#' @param step_size,gamma Every so many steps multiply the rate by `gamma`.
#' @param T_max,lr_min The steps of the half cosine, and the rate at its end.
#' @param restart Whether the cosine then begins again.
#' @returns An optimiser or a scheduler. `clip_grad_norm()` invisibly returns the length before clipping.
#' @examples
#' layer <- ag_linear(1, 1)
#' optimizer <- optimizer_adam(layer$params(), lr = 0.5)
#' for (step in 1:50) {
#'   with_grad_tape(loss <- ag_mse_loss(layer$forward(t(cars$speed)), t(cars$dist)))
#'   optimizer$step(backward(loss))
#'   optimizer$zero_grad()
#' }
#' layer$W
#' @export
optimizer_sgd <- function(params, lr = 0.01, momentum = 0) {
  settings <- list(momentum = as_real(momentum, "momentum", 0, 1))
  new_ag_optimizer("sgd", params, lr, settings, c(velocity = "velocity"), function(self) array_sgd(0, self$momentum))
}

#' @rdname optimizer_sgd
#' @export
optimizer_adam <- function(params, lr = 0.001, beta1 = 0.9, beta2 = 0.999, eps = 1e-08) {
  settings <- list(beta1 = as_rate(beta1, "beta1"), beta2 = as_rate(beta2, "beta2"), eps = as_real(eps, "eps", 0))
  rule <- function(self) array_adam(0, c(self$beta1, self$beta2), self$eps)
  new_ag_optimizer("adam", params, lr, settings, c(m = "mean", v = "square"), rule)
}

# `moments` gives the name that an optimiser of arrays has for each field. `rule(self)` gives such an optimiser.
new_ag_optimizer <- function(kind, params, lr, settings, moments, rule) {
  fields <- list(params = as_tensors(params, "params"), lr = as_real(lr, "lr", 0), t = 0L)
  self <- list2env(c(fields, settings), parent = emptyenv())
  zeros_for <- function(tensor) {
    sapply(unname(moments), function(name) wide_zeros(tensor_array(tensor)), simplify = FALSE)
  }
  self$.moments <- lapply(unname(params), zeros_for)
  self$.traces <- new.env(parent = emptyenv())
  Map(function(field, name) makeActiveBinding(field, moment_binding(self, name), self), names(moments), moments)
  self$step <- function(grads) {
    # A script may add parameters, and assign to the settings.
    added <- seq_along(self$params) > length(self$.moments)
    if (any(added)) self$.moments <- c(self$.moments, lapply(unname(self$params[added]), zeros_for))
    current <- mget(names(settings), self)
    if (!identical(current, self$.settings)) self$.optimiser <- rule(self)
    self$.settings <- current
    step_ag_optimizer(self, self$.optimiser, grads)
  }
  self$zero_grad <- function() {
    for (tensor in self$params) assign_grad(state_of(tensor), NULL)
    empty_tape()
    invisible()
  }
  `class<-`(self, paste0("ag_optimizer_", kind))
}

moment_binding <- function(self, name) {
  force(list(self, name))
  function(value) {
    if (missing(value)) {
      return(`names<-`(lapply(self$.moments, function(own) plain(own[[name]])), names(self$params)))
    }
    for (position in seq_along(self$.moments)) {
      self$.moments[[position]][[name]] <- in_type_of(
        tensor_array(self$params[[position]]), as_ag_matrix(value[[position]])
      )
    }
  }
}

step_ag_optimizer <- function(self, optimiser, grads) {
  if (is_tensor(grads) || (!is.environment(grads) && !is.list(grads))) {
    must_be("grads", "the result of `backward()`", grads)
  }
  params <- unname(self$params)
  gradients <- lapply(params, gradient_in, grads = grads)
  # A tensor that is listed twice moves once.
  present <- which(lengths(gradients) > 0 & !duplicated(vapply(params, .subset2, 1L, "id")))
  self$t <- self$t + 1L
  if (length(present) == 0) {
    return(invisible())
  }
  has_moments <- !identical(attr(optimiser, "settings")$momentum, 0)
  update <- function(optimiser, arrays, gradients, moments, numbers) {
    optimiser[c("rate", "steps", "moments")] <- list(numbers[1], numbers[2], moments)
    new <- array_update(optimiser, arrays, Map(in_type_of, arrays, gradients))
    list(arrays = new$parameters, moments = new$optimiser$moments)
  }
  new <- run_compiled(update, self$.traces, list(
    optimiser, lapply(params[present], tensor_array), gradients[present],
    if (has_moments) self$.moments[present], c(as_real(self$lr, "lr", 0), self$t - 1)
  ))
  self$.moments[present] <- if (has_moments) new$moments else lapply(gradients[present], function(x) list(velocity = x))
  for (position in seq_along(present)) assign_array(state_of(params[[present[position]]]), new$arrays[[position]])
  invisible()
}

#' @export
print.ag_optimizer_sgd <- function(x, ...) {
  writeLines(sprintf("SGD optimizer of %d tensors, with lr=%g and momentum=%g", length(x$params), x$lr, x$momentum))
  invisible(x)
}

#' @export
print.ag_optimizer_adam <- function(x, ...) {
  writeLines(sprintf("Adam optimizer of %d tensors, with lr=%g, after %d steps", length(x$params), x$lr, x$t))
  invisible(x)
}

#' @rdname optimizer_sgd
#' @export
clip_grad_norm <- function(params, grads, max_norm) {
  params <- unique(as_tensors(params, "params"))
  if (!is.environment(grads)) must_be("grads", "the result of `backward()`", grads)
  max_norm <- as_real(max_norm, "max_norm", 0)
  gradients <- Filter(is_given, `names<-`(lapply(params, gradient_in, grads = grads), vapply(params, `[[`, 1L, "id")))
  norm <- sqrt(sum(vapply(array_eval(lapply(gradients, function(x) sum(x^2)))[[1]], as.double, 1)))
  if (isTRUE(norm > max_norm)) {
    for (key in names(gradients)) grads[[key]] <- plain(gradients[[key]] * (max_norm / (norm + 1e-6)))
  }
  invisible(norm)
}

#' @rdname optimizer_sgd
#' @export
lr_scheduler_step <- function(optimizer, step_size, gamma = 0.1) {
  settings <- list(step_size = as_count(step_size, "step_size"), gamma = as_real(gamma, "gamma", 0))
  new_scheduler("step", optimizer, settings, function(self) {
    optimizer$lr * if (self$last_epoch %% self$step_size == 0) self$gamma else 1
  })
}

#' @rdname optimizer_sgd
#' @export
lr_scheduler_cosine <- function(optimizer, T_max, lr_min = 0, restart = FALSE) { # nolint: object_name.
  settings <- list(
    T_max = as_count(T_max, "T_max"), lr_min = as_real(lr_min, "lr_min", 0), restart = as_flag(restart, "restart")
  )
  new_scheduler("cosine", optimizer, settings, function(self) {
    time <- if (self$restart) (self$last_epoch - 1) %% self$T_max else min(self$last_epoch, self$T_max) - 1
    self$lr_min + (self$lr_max - self$lr_min) * (1 + cos(pi * time / self$T_max)) / 2
  })
}

new_scheduler <- function(kind, optimizer, settings, next_rate) {
  if (!is.environment(optimizer) || !is.numeric(optimizer[["lr"]])) must_be("optimizer", "an optimizer", optimizer)
  self <- list2env(
    c(settings, list(optimizer = optimizer, last_epoch = 0L, lr_max = optimizer$lr)), parent = emptyenv()
  )
  self$get_lr <- function() optimizer$lr
  self$step <- function() {
    self$last_epoch <- self$last_epoch + 1L
    invisible(optimizer$lr <- next_rate(self))
  }
  `class<-`(self, paste0("lr_scheduler_", kind))
}

#' @export
print.lr_scheduler_step <- function(x, ...) {
  writeLines(sprintf("%s with lr=%g, after %d steps", class(x)[1], x$get_lr(), x$last_epoch))
  invisible(x)
}

#' @export
print.lr_scheduler_cosine <- print.lr_scheduler_step

#' Batches of tensors
#'
#' A loader is an environment. `next_batch()` gives a list of the [tensors][ag_tensor] `x` and `y` while `has_next()`,
#' and `reset()` starts again. `epoch()` starts again and lists all batches, of which there are `n_batches()`. Samples
#' past the last whole batch are left out.
#' @param x,y Matrices. There need be no `y`.
#' @param batch_size The samples of each batch.
#' @param shuffle Whether each start draws a new `order` with [sample()].
#' @param col_major Whether the samples are the columns, and not the rows. In a batch they always are.
#' @returns An object of the class `ag_dataloader`.
#' @examples
#' loader <- ag_dataloader(iris[1:4], batch_size = 3, col_major = FALSE)
#' loader$next_batch()$x
#' @export
ag_dataloader <- function(x, y = NULL, batch_size = 32L, shuffle = TRUE, col_major = TRUE) {
  in_columns <- function(data, name) {
    values <- as_ag_matrix(data, name)
    if (as_flag(col_major, "col_major") && !(is.null(dim(data)) && is.atomic(data))) values else t(values)
  }
  data <- c(list(x = in_columns(x, "x")), if (!is.null(y)) list(y = in_columns(y, "y")))
  counts <- vapply(data, ncol, 1L)
  if (any(counts != counts[1])) {
    refuse("shape", "`x` and `y` must have the same number of samples, but have %s.", toString(counts))
  }
  self <- list2env(parent = emptyenv(), list(
    n = counts[[1]], batch_size = as_count(batch_size, "batch_size"), shuffle = as_flag(shuffle, "shuffle")
  ))
  self$n_batches <- function() self$n %/% self$batch_size
  self$has_next <- function() self$taken < self$n_batches()
  self$reset <- function() {
    self$order <- if (self$shuffle) sample.int(self$n) else seq_len(self$n)
    self$taken <- 0L
    invisible(self)
  }
  self$next_batch <- function() {
    if (!self$has_next()) refuse("state", "No more batches. Call `reset()` to start again.")
    columns <- self$order[self$taken * self$batch_size + seq_len(self$batch_size)]
    self$taken <- self$taken + 1L
    lapply(data, function(values) ag_tensor(values[, columns, drop = FALSE]))
  }
  self$epoch <- function() lapply(seq_len(self$reset()$n_batches()), function(batch) self$next_batch())
  self$reset()
  `class<-`(self, "ag_dataloader")
}

#' @export
print.ag_dataloader <- function(x, ...) {
  writeLines(sprintf("ag_dataloader with n=%d, batch_size=%d and %d batches", x$n, x$batch_size, x$n_batches()))
  invisible(x)
}

#' Train replicas of a model on several GPUs
#'
#' Each iteration gives every replica the next element of `data`, averages their gradients, and takes one step of Adam.
#' The replicas take turns among the Vulkan devices, and run one after another. Without any, they run on the CPU.
#' @param make_model A function without arguments that gives a [layer][ag_linear].
#' @param data A list, which is gone through again and again.
#' @param loss_fn A function of the output and the target. `NULL` takes the output for the loss.
#' @param forward_fn A function of the model and an element. `NULL` is the model's own `forward`.
#' @param target_fn A function that gives an element's target. `NULL` is the element itself.
#' @param n_gpu The number of replicas. `NULL` is that of the devices, or 1.
#' @param n_iter,lr The number of steps, and their rate.
#' @param max_norm As for [clip_grad_norm()].
#' @param verbose The loss is shown at the first step, and after every so many. `FALSE` shows nothing.
#' @returns A list of the first replica's `params`, the mean loss of each step as `loss_history`, and that `model`.
#' @examplesIf !ggml_vulkan_available()
#' loss <- function(output, x) ag_mse_loss(output, 2 * x)
#' dp_train(\() ag_linear(2, 2), list(diag(2)), loss, n_gpu = 2, n_iter = 20, lr = 0.1)$params$W
#' @export
dp_train <- function(make_model, data, loss_fn = NULL, forward_fn = NULL, target_fn = NULL, n_gpu = NULL, n_iter = 10L,
                     lr = 0.001, max_norm = Inf, verbose = 10L) {
  check_function(make_model, "make_model")
  if (!is.list(data) || length(data) == 0) must_be("data", "a list with at least one element", data)
  loss_of <- item_loss(loss_fn, forward_fn, target_fn)
  gpus <- ggml_vulkan_device_count()
  count <- as_whole(n_gpu %or% max(gpus, 1), "n_gpu", 1, 1024)
  every <- if (is.logical(verbose)) 10 * as_flag(verbose, "verbose") else as_whole(verbose, "verbose")
  history <- numeric(as_whole(n_iter, "n_iter", 0, 2^26))
  before <- mget(c("device", "gpu"), .ag_device_state)
  on.exit(list2env(before, .ag_device_state))
  use_replica <- function(replica) {
    if (gpus > 0) list2env(list(device = "gpu", gpu = paste0("Vulkan", (replica - 1) %% gpus)), .ag_device_state)
  }
  models <- lapply(seq_len(count), function(replica) {
    use_replica(replica)
    model <- make_model()
    if (!is.list(model) && !is.environment(model)) must_be("make_model()", "a layer", model)
    model
  })
  params <- lapply(models, parameters_of)
  optimizer <- optimizer_adam(params[[1]], lr)

  for (step in seq_along(history)) {
    means <- new.env(parent = emptyenv())
    for (replica in seq_len(count)) {
      use_replica(replica)
      copy_weights(params[[1]], params[[replica]])
      loss <- with_grad_tape(loss_of(models[[replica]], data[[((step - 1) * count + replica - 1) %% length(data) + 1]]))
      add_shares(means, params[[1]], lapply(params[[replica]], gradient_in, grads = backward(loss)), 1 / count)
      history[step] <- history[step] + sum(loss$data) / count
      for (tensor in params[[replica]]) assign_grad(state_of(tensor), NULL)
    }
    if (is.finite(as_real(max_norm, "max_norm", 0))) clip_grad_norm(params[[1]], means, max_norm)
    optimizer$step(means)
    if (every > 0 && (step == 1 || step %% every == 0)) {
      writeLines(sprintf("[dp_train] iter %d/%d loss %.6f", step, length(history), history[step]))
    }
  }
  list(params = params[[1]], loss_history = history, model = models[[1]])
}

item_loss <- function(loss_fn, forward_fn, target_fn) {
  given <- Filter(is_given, list(loss_fn = loss_fn, forward_fn = forward_fn, target_fn = target_fn))
  Map(check_function, given, names(given))
  function(model, item) {
    output <- if (is.null(forward_fn)) model$forward(item) else forward_fn(model, item)
    if (is.null(loss_fn)) output else loss_fn(output, (target_fn %or% identity)(item))
  }
}

copy_weights <- function(from, to) {
  Map(
    function(source, target) assign_array(state_of(target), in_type_of(tensor_array(target), tensor_array(source))),
    from, to
  )
}

# Adds a share of each gradient to the sum that the environment `sums` has for its tensor.
add_shares <- function(sums, tensors, gradients, share) {
  for (position in which(lengths(gradients) > 0)) {
    key <- as.character(tensors[[position]]$id)
    sums[[key]] <- (sums[[key]] %or% 0) + share * in_type_of(tensor_array(tensors[[position]]), gradients[[position]])
  }
}
