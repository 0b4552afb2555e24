#' Tensors with a gradient tape
#'
#' These are ggmlR's eager matrices, for its scripts. New code is simpler with [array_grad()], on which they are built.
#'
#' A tensor is an environment. You may read and assign its `data` and its `grad`, which are plain matrices.
#' `with_grad_tape()` empties the tape, and records the [operations][ag_add] in `expr`. `backward()` then finds the
#' gradients of a loss. It adds each to the tensor's `grad`, and leaves the tape as it is.
#'
#' On `"cpu"`, everything is in doubles. On `"gpu"`, tensors hold F32, and an operation rounds its operands and its
#' result to the current `dtype`. Losses are in doubles there too, and gradients in F32. Without a GPU, the CPU does the
#' same.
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
  if (!is_numbers(data)) must_be(name, "an ag_tensor, or a numeric matrix or vector", data)
  if (length(dim(data)) > 2) refuse("shape", "`%s` is %s, but a tensor has two axes.", name, dims_text(dim(data)))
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
  state <- new_state(NULL, as_choice(device, "device", ag_devices))
  assign_data(state, data)
  new_tensor(state, as_choice(dtype, "dtype", ag_dtypes), requires_grad)
}

# What a tensor keeps to itself. It has no class, which would slow each access several times over.
#
# `plain` has the elements of `value` once they have been read or assigned. `grads` lists what adds up to the gradient:
# matrices, arrays, and functions that give one. `tape` and `slot` say where it was last recorded.
new_state <- function(value, device, is_recorded = FALSE) {
  state <- new.env(FALSE, emptyenv())
  state$id <- if (is_recorded) borrowed_id(state) else new_id()
  state$issuer <- id_issuer
  state$value <- value
  state$device <- device
  state$is_recorded <- is_recorded
  state
}

state_of <- function(tensor) .subset2(tensor, ".state")

new_tensor <- function(state, dtype, requires_grad, grad_fn = NULL) {
  self <- new.env(FALSE, emptyenv())
  self$.state <- state
  self$device <- state$device
  self$dtype <- dtype
  self$requires_grad <- requires_grad
  self$grad_fn <- grad_fn
  add_tensor_fields(self, state)
}

add_tensor_fields <- function(self, state) {
  force(state)
  # Saved tensors call these by their names, so those and their arguments must stay.
  makeActiveBinding("id", function() id_of(state), self)
  makeActiveBinding("data", function(value) if (missing(value)) read_data(state) else assign_data(state, value), self)
  makeActiveBinding("grad", function(value) if (missing(value)) read_grad(state) else assign_grad(state, value), self)
  `class<-`(self, "ag_tensor")
}

new_id <- function() .ag_device_state$ids <- .ag_device_state$ids %% .Machine$integer.max + 1L

# A tensor that was saved comes back with a copy of this, and its id may be another tensor's by then.
id_issuer <- new.env(parent = emptyenv())

id_of <- function(state) {
  if (!identical(state$issuer, id_issuer)) list2env(list(id = new_id(), issuer = id_issuer), state)
  state$id
}

# The id of a result on the tape becomes a name in an environment, and R never frees a name. So it is used again once
# its tensor is gone. `first` is NULL, or a list of an id and the rest.
free_ids <- new.env(parent = emptyenv())

borrowed_id <- function(state) {
  free <- free_ids$first
  free_ids$first <- free[[2]]
  reg.finalizer(state, return_id)
  free[[1]] %or% new_id()
}

return_id <- function(state) free_ids$first <- list(state$id, free_ids$first)

read_data <- function(state) state$plain %or% (state$plain <- plain(array_of_value(state$value)))

assign_data <- function(state, data) {
  data <- as_ag_matrix(data)
  array <- ag_array(data, state$device)
  if (state$is_recorded && is_on_tape(state)) {
    # The gradient still goes back through it.
    record_step(state, "replace", list(state, NULL), list(state$value, array), NULL)
    state$value <- array
  } else {
    assign_array(state, array)
  }
  state$plain <- data
}

assign_array <- function(state, array) {
  state$value <- array
  state$plain <- state$tape <- NULL
}

read_grad <- function(state) {
  if (length(state$grads) > 0) {
    parts <- lapply(state$grads, function(part) plain(if (is.function(part)) part() else part))
    state$grads <- list(Reduce(`+`, parts))
    state$grads[[1]]
  }
}

assign_grad <- function(state, grad) state$grads <- if (!is.null(grad)) list(as_ag_matrix(grad, "grad"))

# Without zero_grad(), a loop would hold the gradient of every step.
max_grad_parts <- 2

add_grad <- function(state, part) {
  if (length(state$grads) == max_grad_parts) read_grad(state)
  state$grads <- c(state$grads, list(part))
}

#' @export
print.ag_tensor <- function(x, ...) {
  notes <- c(if (x$device == "gpu") paste("gpu", x$dtype), if (isTRUE(x$requires_grad)) "requires_grad")
  writeLines(
    paste(c(sprintf("ag_tensor [%dx%d]", ag_dims(x)[1], ag_dims(x)[2]), sprintf("(%s)", notes)), collapse = " ")
  )
  print(x$data, ...)
  invisible(x)
}

#' @export
as.matrix.ag_tensor <- function(x, ...) x$data
