#' Choose how a model is trained
#'
#' This checks a [model][ggml_model_sequential], and records its loss, its optimiser and its device. It keeps any
#' weights. `compile()` is the same, for the generic of the package generics.
#'
#' Cross-entropy takes the logits of a last softmax. The values of any other output count as logits themselves.
#' @param model,object A model.
#' @param optimizer `"adam"` or `"adamw"`, which are the same, or `"sgd"`.
#' @param loss `"categorical_crossentropy"` or `"mse"`, or one for each output. `"crossentropy"` and
#'   `"mean_squared_error"` are other names for those.
#' @param metrics What [ggml_evaluate()] adds to the loss and the accuracy: `"mae"`, `"mse"` or `"rmse"`.
#' @param backend `"cpu"`, `"vulkan"`, or `"auto"` for a GPU if there is a real one.
#' @param loss_weights A factor on the loss of each output.
#' @param weight_decay Each step shrinks the weights by this share of the rate.
#' @param predict_precision `"default"` or `"f32"`. Predictions are accurate to F32 with both.
#' @param learning_rate The rate at the start of each fit. [Callbacks][ggml_callback_early_stopping] can change it.
#' @param precision That of training, as for [array_trainer()].
#' @param verbose Whether to give a list of the backend that was `requested`, the one that is `used`, its `device`, and
#'   whether that is a `fallback`.
#' @param ... Passed to `ggml_compile()`.
#' @returns The compiled model, invisibly. `ggml_model_backend()` returns `"cpu"` or `"vulkan"`.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3), learning_rate = 0.01, backend = "cpu")
#' ggml_model_backend(model)
#' summary(model)
#' @export
ggml_compile <- function(model, optimizer = "adam", loss = "categorical_crossentropy", metrics = c("accuracy"),
                         backend = "auto", loss_weights = NULL, weight_decay = 0, predict_precision = "default",
                         learning_rate = 0.001, precision = "f32") {
  check_model(model)
  if (!is_string(optimizer) || !optimizer %in% c("adam", "adamw", "sgd")) {
    refuse("argument", "Unsupported optimizer. Use %s.", one_of(c("adam", "adamw", "sgd")))
  }
  if (is.list(loss)) loss <- unlist(loss)
  if (!is.character(loss) || length(loss) == 0 || !all(loss %in% names(model_losses))) {
    refuse("argument", "Unsupported loss. Use %s.", one_of(names(model_losses)))
  }
  if (is.list(metrics)) metrics <- unlist(metrics)
  if (!is.null(metrics) && !is.character(metrics)) must_be("metrics", "names", metrics)
  for (metric in setdiff(metrics, c("accuracy", "acc", names(model_metrics)))) {
    warning(sprintf("\"%s\" is an unsupported metric, and is left out.", metric), call. = FALSE)
  }
  network <- if (is_sequential(model)) network_of(model) else graph_of(model)
  if (length(loss) > 1) loss <- in_order_of_outputs(loss, network, "loss")
  if (!is.null(loss_weights)) {
    if (!is.numeric(loss_weights) && !is.list(loss_weights)) must_be("loss_weights", "numbers", loss_weights)
    loss_weights <- vapply(
      in_order_of_outputs(as.list(loss_weights), network, "loss_weights"), as_real, 1, "loss_weights", 0
    )
  }
  for (position in seq_along(model$layers)) {
    model$layers[[position]][c("input_shape", "output_shape")] <- lapply(network$nodes[position + 0:1], `[[`, "shape")
  }
  settings <- list(
    optimizer = optimizer, loss = loss, metrics = metrics, loss_weights = loss_weights,
    weight_decay = as_real(weight_decay, "weight_decay", 0),
    predict_precision = as_choice(predict_precision, "predict_precision", c("default", "f32")),
    learning_rate = as_real(learning_rate, "learning_rate", 0),
    precision = as_choice(precision, "precision", c("f32", "bf16", "f16"))
  )
  model$compilation <- structure(c(settings, chosen_backend(backend)), class = "ggml_compilation")
  model$compiled <- TRUE
  invisible(model)
}

model_losses <- c(
  categorical_crossentropy = "crossentropy", crossentropy = "crossentropy", mse = "mse", mean_squared_error = "mse"
)

model_metrics <- c(mae = "mae", mean_absolute_error = "mae", mse = "mse", mean_squared_error = "mse", rmse = "rmse")

output_loss <- function(model, output) model_losses[[rep_len(model$compilation$loss, output)[output]]]

announcements <- new.env(parent = emptyenv())

chosen_backend <- function(backend) {
  if (!is_string(backend) || !backend %in% c("auto", "cpu", "vulkan", "gpu")) {
    refuse("argument", "Unknown backend. Use %s.", one_of(c("auto", "cpu", "vulkan")))
  }
  is_gpu <- if (backend == "auto") has_automatic_gpu() else backend != "cpu"
  if (is_gpu && !ggml_vulkan_available()) refuse("device", "Vulkan is not available here. See `ggml_diagnose()`.")
  device <- if (is_gpu) ggml_vulkan_device_description(0) else "cpu"
  if (is.null(announcements$backend)) {
    announcements$backend <- TRUE
    message(if (is_gpu) paste("Using Vulkan GPU backend:", device) else "Using CPU backend")
  }
  list(backend_requested = backend, backend_used = if (is_gpu) "vulkan" else "cpu", device = device)
}

# Where its arrays go. A model may have come from a machine that has a GPU to one that has none.
model_device <- function(model) {
  if (model$compilation$backend_used == "vulkan" && ggml_vulkan_available()) "gpu" else "cpu"
}

# Scripts for ggmlR find handles here, and free them. A model needs none, so each is new.
#' @export
`[[.ggml_compilation` <- function(x, i, ...) {
  is_gpu <- function() .subset2(x, "backend_used") == "vulkan" && ggml_vulkan_available()
  if (!is.character(i)) {
    return(.subset2(x, i))
  }
  switch(i,
    backend = if (is_gpu()) ggml_vulkan_init(0) else ggml_backend_cpu_init(),
    cpu_backend = if (is_gpu()) ggml_backend_cpu_init(),
    sched = ggml_backend_sched_new(list(x[["backend"]])),
    ctx_weights = ggml_init(no_alloc = TRUE),
    buffer = {
      ctx <- x[["ctx_weights"]]
      ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 1)
      ggml_backend_alloc_ctx_tensors(ctx, x[["backend"]])
    },
    .subset2(x, i)
  )
}

#' @export
`$.ggml_compilation` <- function(x, name) x[[name]]

#' @rdname ggml_compile
#' @export
ggml_model_backend <- function(object, verbose = FALSE) {
  object <- inner_model(object)
  check_compiled(object)
  used <- if (model_device(object) == "gpu") "vulkan" else "cpu"
  if (!as_flag(verbose, "verbose")) {
    return(used)
  }
  requested <- object$compilation$backend_requested
  device <- if (used == "cpu") "cpu" else object$compilation$device
  list(requested = requested, used = used, device = device, fallback = requested != "cpu" && used == "cpu")
}

#' @importFrom generics compile
#' @export
generics::compile

#' @rdname ggml_compile
#' @method compile ggml_sequential_model
#' @export
compile.ggml_sequential_model <- function(object, optimizer = "adam", loss = "categorical_crossentropy",
                                          metrics = c("accuracy"), ...) {
  for (name in setdiff(...names(), c("", names(formals(ggml_compile))[-(1:4)]))) {
    refuse("argument", "`%s` is no argument of `ggml_compile()`.", name)
  }
  ggml_compile(object, optimizer, loss, metrics, ...)
}

#' @method compile ggml_functional_model
#' @export
compile.ggml_functional_model <- compile.ggml_sequential_model

# Printing -------------------------------------------------------------------------------------------------------------

# A data frame of the nodes. Their shapes and sizes are missing if the model is not yet whole.
node_table <- function(model) {
  network <- tryCatch(network_of(model), ggml_error = function(error) NULL)
  nodes <- network$nodes %or% if (is_sequential(model)) model$layers else graph_of(model)$nodes
  if (is_sequential(model)) nodes <- Filter(function(node) node$type != "input", nodes)
  size <- function(node, is_counted = function(weight) !weight$is_statistic) {
    if (is.null(network)) NA else sum(vapply(Filter(is_counted, node$layout), function(weight) prod(weight$dims), 1))
  }
  data.frame(
    Layer = vapply(nodes, `[[`, "", "name"), Type = vapply(nodes, `[[`, "", "type"),
    Shape = vapply(nodes, function(node) if (is.null(network)) "?" else sprintf("(%s)", toString(node$shape)), ""),
    Parameters = vapply(nodes, size, 1) * !duplicated(lapply(nodes, `[[`, "key")),
    Trainable = vapply(nodes, `[[`, NA, "trainable")
  )
}

count_text <- function(count) if (is.na(count)) "unknown" else format(count, scientific = FALSE)

write_nodes <- function(model, title, heading = NULL) {
  table <- node_table(model)
  writeLines(c(title, heading))
  print(table[1:4], row.names = FALSE, right = FALSE)
  writeLines(c(
    paste("Total parameters:", count_text(sum(table$Parameters))),
    paste("Compiled:", if (is_compiled(model)) "yes" else "no")
  ))
  invisible(table)
}

#' @export
print.ggml_sequential_model <- function(x, ...) {
  if (length(x$layers) == 0) writeLines("Sequential Model (no layers)") else write_nodes(x, "Sequential Model")
  invisible(x)
}

#' @export
print.ggml_functional_model <- function(x, ...) {
  listed <- function(nodes) {
    sprintf("%d (%s)", length(nodes), toString(vapply(nodes, function(node) node$config$name, "")))
  }
  write_nodes(x, "Functional Model", paste(c("Inputs: ", "Outputs:"), c(listed(x$inputs), listed(x$outputs))))
  invisible(x)
}

#' @export
summary.ggml_sequential_model <- function(object, ...) {
  if (is_sequential(object) && length(object$layers) == 0) {
    return(print(object))
  }
  shapes <- if (is_sequential(object)) {
    list(object$input_shape)
  } else {
    lapply(object$inputs, function(node) node$config$shape)
  }
  title <- paste(if (is_sequential(object)) "Sequential" else "Functional", "Model Summary")
  table <- write_nodes(object, title, sprintf("Input shape: (%s)", vapply(shapes, toString, "")))
  writeLines(c(
    paste("Trainable parameters:", count_text(sum(table$Parameters[table$Trainable]))),
    paste("Non-trainable parameters:", count_text(sum(table$Parameters[!table$Trainable]))),
    sprintf("Weight memory: %.1f KB", 4 * sum(table$Parameters) / 1024)
  ))
  invisible(object)
}

#' @export
summary.ggml_functional_model <- summary.ggml_sequential_model
