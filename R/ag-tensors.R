#' Tensors with a gradient tape
#'
#' These are ggmlR's eager matrices, for its scripts. New code is simpler with [array_grad()], on which they are built.
#'
#' A tensor is an environment. You may read and assign its `data` and its `grad`, which are plain matrices.
#' `with_grad_tape()` empties the tape, and records the [operations][ag_add] in `expr`. `backward()` then finds the
#' gradients of a loss. It adds each to the tensor's `grad`, and leaves the tape as it is.
#'
#' On `"cpu"`, everything is in doubles. On `"gpu"`, tensors hold F32, and an operation rounds its operands and its
#' result to the current `dtype`. Without a GPU, the CPU does the same.
#' @param data A numeric matrix. A vector becomes one column.
#' @param device `"cpu"` or `"gpu"`.
#' @param dtype `"f32"`, `"f16"` or `"bf16"`.
#' @param tensor,loss A tensor.
#' @param expr An expression, which is evaluated where it is written.
#' @returns `ag_tensor()` returns a constant, and `ag_param()` a tensor that gets gradients. `ag_to_device()` returns
#'   the tensor itself, or a copy that the tape does not know. `ag_device()` and `ag_dtype()` invisibly return the
#'   setting that they replace. `backward()` invisibly returns an environment with the gradient of each tensor, under
#'   `as.character()` of its `id`.
#' @seealso [ag_linear()], [optimizer_sgd()]
#' @examples
#' w <- ag_param(matrix(1:2, 1))
#' with_grad_tape(loss <- ag_mse_loss(ag_matmul(w, diag(2)), matrix(0, 1, 2)))
#' backward(loss)
#' w$grad
#' @export
ag_tensor <- function(data, device = .ag_device_state$device, dtype = .ag_device_state$dtype) {
  new_leaf(data, device, dtype, FALSE)
}

#' @rdname ag_tensor
#' @export
ag_param <- function(data, device = .ag_device_state$device, dtype = .ag_device_state$dtype) {
  new_leaf(data, device, dtype, TRUE)
}

# `gpu` names the one that new tensors go to, unless it is NULL. `ids` counts the tensors so far.
.ag_device_state <- list2env(list(device = "cpu", dtype = "f32", gpu = NULL, ids = 0L), parent = emptyenv()) # nolint

ag_devices <- c("cpu", "gpu")
ag_dtypes <- c("f32", "f16", "bf16")

#' @rdname ag_tensor
#' @export
ag_device <- function(device) swap_ag_setting("device", as_choice(device, "device", ag_devices))

#' @rdname ag_tensor
#' @export
ag_dtype <- function(dtype) swap_ag_setting("dtype", as_choice(dtype, "dtype", ag_dtypes))

swap_ag_setting <- function(name, value) {
  previous <- .ag_device_state[[name]]
  .ag_device_state[[name]] <- value
  invisible(previous)
}

#' @rdname ag_tensor
#' @export
ag_default_device <- function() .ag_device_state$device

#' @rdname ag_tensor
#' @export
ag_default_dtype <- function() .ag_device_state$dtype

#' @rdname ag_tensor
#' @export
ag_to_device <- function(tensor, device) {
  check_tensor(tensor, "tensor")
  device <- as_choice(device, "device", ag_devices)
  if (device == tensor$device) tensor else new_leaf(tensor$data, device, tensor$dtype, tensor$requires_grad)
}

is_tensor <- function(x) inherits(x, "ag_tensor")

check_tensor <- function(x, name) if (!is_tensor(x)) must_be(name, "an ag_tensor", x)

as_ag_matrix <- function(data, name = "data") {
  if (is_tensor(data)) data <- data$data
  if (is.data.frame(data)) data <- numeric_matrix(data, name)
  if (!is_numbers(data) || length(dim(data)) > 2) must_be(name, "an ag_tensor, or a numeric matrix or vector", data)
  data <- plain(data)
  if (!is.double(data)) storage.mode(data) <- "double"
  if (is.matrix(data)) data else matrix(data)
}

ag_array <- function(data, device) {
  if (!is.null(dimnames(data))) data <- unname(data)
  if (device == "cpu") {
    return(ggml_array(data, "f64", "cpu"))
  }
  ggml_array(data, "f32", .ag_device_state$gpu %or% if (ggml_vulkan_available()) "gpu" else "cpu")
}

new_leaf <- function(data, device, dtype, requires_grad) {
  tensor <- new_tensor(
    NULL, as_choice(device, "device", ag_devices), as_choice(dtype, "dtype", ag_dtypes), requires_grad
  )
  tensor$data <- data
  tensor
}

# The values are the array `.array`, and `.plain` has them too once they have been read or assigned. `.grads` lists what
# adds up to the gradient: matrices, arrays, and functions that give one.
new_tensor <- function(array, device, dtype, requires_grad) {
  self <- new.env(parent = emptyenv())
  self$id <- .ag_device_state$ids <- .ag_device_state$ids %% .Machine$integer.max + 1L
  self$.array <- array
  self$device <- device
  self$dtype <- dtype
  self$requires_grad <- requires_grad
  self$grad_fn <- NULL
  add_tensor_fields(self)
}

add_tensor_fields <- function(self) {
  # Saved tensors call these by their names, so those and their arguments must stay.
  makeActiveBinding("data", function(value) if (missing(value)) tensor_data(self) else assign_data(self, value), self)
  makeActiveBinding("grad", function(value) if (missing(value)) tensor_grad(self) else assign_grad(self, value), self)
  `class<-`(self, "ag_tensor")
}

tensor_data <- function(tensor) tensor$.plain %or% (tensor$.plain <- plain(tensor$.array))

assign_data <- function(tensor, data) {
  data <- as_ag_matrix(data)
  array <- ag_array(data, tensor$device)
  if (is_on_tape(tensor) && !is.null(tensor$grad_fn)) {
    # The gradient still goes back through it.
    record_step(tensor, "replace", list(tensor, array), list(tensor$.array, array), NULL)
    tensor$.array <- array
  } else {
    assign_array(tensor, array)
  }
  tensor$.plain <- data
}

assign_array <- function(tensor, array) {
  tensor$.array <- array
  tensor$.plain <- tensor$.tape <- NULL
}

tensor_grad <- function(tensor) {
  if (length(tensor$.grads) > 0) {
    tensor$.grads <- list(
      Reduce(`+`, lapply(tensor$.grads, function(part) plain(if (is.function(part)) part() else part)))
    )
    tensor$.grads[[1]]
  }
}

assign_grad <- function(tensor, grad) tensor$.grads <- if (!is.null(grad)) list(as_ag_matrix(grad, "grad"))

# Without zero_grad(), a loop would hold the gradient of every step.
max_grad_parts <- 2

add_grad <- function(tensor, part) {
  if (length(tensor$.grads) == max_grad_parts) tensor_grad(tensor)
  tensor$.grads <- c(tensor$.grads, list(part))
}

#' @export
print.ag_tensor <- function(x, ...) {
  notes <- c(if (x$device == "gpu") paste("gpu", x$dtype), if (isTRUE(x$requires_grad)) "requires_grad")
  writeLines(
    paste(c(sprintf("ag_tensor [%dx%d]", nrow(x$.array), ncol(x$.array)), sprintf("(%s)", notes)), collapse = " ")
  )
  print(x$data, ...)
  invisible(x)
}

#' @export
as.matrix.ag_tensor <- function(x, ...) x$data
