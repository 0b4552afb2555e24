#' Events, plans and ordered transfers
#'
#' An event marks the work that a GPU had been given by [ggml_backend_graph_compute_async()] when it was recorded.
#' `ggml_backend_event_synchronize()` and `ggml_backend_event_wait()` return once that work is done.
#'
#' A plan ties a graph to a backend's device. It saves no time, since every graph keeps its own plan.
#'
#' The `_async` transfers come after the background work on their tensors, and are complete when they return. They
#' convert values as [ggml_backend_tensor_set_data()] does.
#' @param device A [device][registry], or its name.
#' @param event An event.
#' @param backend,backend_src,backend_dst [Backends][backends].
#' @param graph A [graph][graphs].
#' @param plan A plan.
#' @param tensor A tensor.
#' @param data A numeric, logical or raw vector.
#' @param offset,size Where to start and how far to go, in the tensor's bytes. With no `size`, all of `data` is written.
#' @param src,dst Tensors of the same type and number of elements, on any devices.
#' @returns `ggml_backend_event_new()` returns an event, or `NULL` for the CPU. `ggml_backend_graph_plan_create()`
#'   returns a plan, `ggml_backend_graph_plan_compute()` `0L`, and `ggml_backend_tensor_get_async()` a double vector.
#'   The others return `NULL` invisibly.
#' @name events
#' @examples
#' backend <- ggml_backend_cpu_init()
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
#' y <- ggml_sqr(ctx, x)
#' plan <- ggml_backend_graph_plan_create(backend, ggml_build_forward_expand(ctx, y))
#' ggml_backend_tensor_set_async(backend, x, 1:3)
#' ggml_backend_graph_plan_compute(backend, plan)
#' ggml_backend_tensor_get_async(backend, y, size = ggml_nbytes(y))
NULL

#' @rdname events
#' @export
ggml_backend_event_new <- function(device) checked(rs_event_new(device))

#' @rdname events
#' @export
ggml_backend_event_record <- function(event, backend) invisible(checked(rs_event_record(event, backend)))

#' @rdname events
#' @export
ggml_backend_event_synchronize <- function(event) invisible(checked(rs_event_wait(event)))

#' @rdname events
#' @export
ggml_backend_event_wait <- function(backend, event) {
  check_backend(backend, "backend")
  ggml_backend_event_synchronize(event)
}

#' @rdname events
#' @export
ggml_backend_event_free <- function(event) invisible(checked(rs_event_free(event)))

#' @rdname events
#' @export
ggml_backend_graph_plan_create <- function(backend, graph) checked(rs_plan_new(backend, graph))

#' @rdname events
#' @export
ggml_backend_graph_plan_compute <- function(backend, plan) checked(rs_plan_compute(backend, plan))

#' @rdname events
#' @export
ggml_backend_graph_plan_free <- function(backend, plan) invisible(checked(rs_plan_free(backend, plan)))

#' @rdname events
#' @export
ggml_backend_tensor_set_async <- function(backend, tensor, data, offset = 0, size = NULL) {
  check_backend(backend, "backend")
  if (!is.null(size) && is.atomic(data)) {
    count <- if (is.raw(data)) as_whole(size, "size") else elements_in(tensor, size)
    if (count > length(data)) refuse("argument", "`size` takes %.0f values, but `data` has %.0f.", count, length(data))
    data <- data[seq_len(count)]
  }
  ggml_backend_tensor_set_data(tensor, data, offset)
}

#' @rdname events
#' @export
ggml_backend_tensor_get_async <- function(backend, tensor, offset = 0, size) {
  check_backend(backend, "backend")
  checked(rs_get_data(tensor, offset, elements_in(tensor, size), "double"))
}

#' @rdname events
#' @export
ggml_backend_tensor_copy_async <- function(backend_src, backend_dst, src, dst) {
  check_backend(backend_src, "backend_src")
  check_backend(backend_dst, "backend_dst")
  invisible(checked(rs_copy_bytes(dst, src, TRUE)))
}

check_backend <- function(backend, name) checked(rs_backend_check(backend, name))

elements_in <- function(tensor, size) checked(rs_elements_in(tensor, size))
