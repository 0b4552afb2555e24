# How an operation on ag_tensors gets its result.
#
# A tensor's value is an array, or a deferred operation. backward() replays the tape as one compiled function, so most
# results on the tape are never read, and even a lazy array for each would cost as much as the step's arithmetic.

ag_apply <- function(name, operands, settings = NULL) {
  values <- owners <- vector("list", length(operands))
  on_gpu <- NULL
  requires_grad <- FALSE
  for (position in seq_along(operands)) {
    x <- operands[[position]]
    if (!is_tensor(x)) {
      values[[position]] <- ag_array(as_ag_matrix(x, "an operand"), "cpu")
      next
    }
    state <- state_of(x)
    values[[position]] <- state$value
    if (is.null(on_gpu) && state$device == "gpu") on_gpu <- state$value
    if (wants_gradient(x)) {
      owners[[position]] <- state
      requires_grad <- TRUE
    }
  }
  dtype <- .ag_device_state$dtype
  is_recorded <- requires_grad && tape$is_recording
  if (is.null(on_gpu)) {
    result <- new_state((if (is_recorded) deferred else ag_computed)(name, values, settings), "cpu", is_recorded)
  } else {
    values <- lapply(values, function(x) in_type_of(on_gpu, array_of_value(x)))
    settings$dtype <- dtype
    result <- new_state(ag_computed(name, values, settings), "gpu", is_recorded)
  }
  if (is_recorded) record_step(result, name, owners, values, settings)
  new_tensor(result, dtype, requires_grad, if (is_recorded) pullback_of(name, values, settings))
}

ag_computed <- function(name, values, settings) ag_result(name, lapply(values, array_of_value), settings)

# Reading a deferred result recurses through those before it.
max_deferred_depth <- 16

# An operation is deferred only once it has succeeded on operands of these extents, so errors still come at the call.
deferred <- function(name, values, settings) {
  key <- list(name, lapply(values, value_dims), settings)
  known <- recent_table("dims", 1024)
  dims <- utils::gethash(known, key)
  depth <- 1
  for (value in values) if (is.environment(value)) depth <- max(depth, value$depth + 1)
  if (is.null(dims) || depth > max_deferred_depth) {
    array <- ag_computed(name, values, settings)
    utils::sethash(known, key, dim(array))
    return(array)
  }
  list2env(
    list(name = name, values = values, settings = settings, dims = dims, depth = depth), new.env(FALSE, emptyenv())
  )
}

value_dims <- function(value) if (is.environment(value)) value$dims else attr(value, "dim")

array_of_value <- function(value) {
  if (!is.environment(value)) {
    return(value)
  }
  if (value$depth > 0) {
    value$array <- ag_computed(value$name, value$values, value$settings)
    value$values <- NULL
    value$depth <- 0
  }
  value$array
}

tensor_array <- function(tensor) array_of_value(state_of(tensor)$value)

recent_tables <- new.env(parent = emptyenv())

# A hash table, which starts again once it has more than `most` entries.
recent_table <- function(name, most) {
  table <- recent_tables[[name]]
  if (is.null(table) || utils::numhash(table) > most) table <- recent_tables[[name]] <- utils::hashtab()
  table
}

# A function from the gradient of the result to a list of those of the operands.
pullback_of <- function(name, values, settings) {
  force(list(name, values, settings))
  function(grad) {
    weighted <- function(arrays) sum(ag_result(name, arrays, settings) * grad)
    lapply(array_grad(weighted)(lapply(values, array_of_value)), plain)
  }
}
