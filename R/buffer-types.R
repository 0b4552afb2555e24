#' Kinds of memory
#'
#' A buffer type stands for the memory of one device. Give it to a [graph allocator][graph_allocator]. No device has a
#' second kind on the host, since transfers go through buffers of the engine's own.
#' @param device A [device][registry], or its name.
#' @param buft A buffer type.
#' @returns `ggml_backend_dev_buffer_type()` returns a buffer type, and `ggml_backend_dev_host_buffer_type()` `NULL`.
#'   The others return its name, whether it is the host's memory, the alignment of its tensors in bytes, and the bytes
#'   of its largest allocation.
#' @name buffer_types
#' @examples
#' buft <- ggml_backend_dev_buffer_type("CPU")
#' ggml_backend_buft_name(buft)
#' ggml_backend_buft_get_alignment(buft)
NULL

#' @rdname buffer_types
#' @export
ggml_backend_dev_buffer_type <- function(device) checked(rs_device_property(device, "buffer_type"))

#' @rdname buffer_types
#' @export
ggml_backend_dev_host_buffer_type <- function(device) {
  ggml_backend_dev_buffer_type(device)
  NULL
}

#' @rdname buffer_types
#' @export
ggml_backend_buft_name <- function(buft) checked(rs_buffer_type_property(buft, "name"))

#' @rdname buffer_types
#' @export
ggml_backend_buft_is_host <- function(buft) checked(rs_buffer_type_property(buft, "is_host"))

#' @rdname buffer_types
#' @export
ggml_backend_buft_get_alignment <- function(buft) checked(rs_buffer_type_property(buft, "alignment"))

#' @rdname buffer_types
#' @export
ggml_backend_buft_get_max_size <- function(buft) checked(rs_buffer_type_property(buft, "max_size"))
