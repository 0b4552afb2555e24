#' Buffers
#'
#' `ggml_backend_alloc_ctx_tensors()` gives storage on a backend's device to every tensor of a context that has none,
#' the results of operators included. The tensors keep the buffer alive.
#'
#' The [scheduler] runs an operator where its inputs' buffers are, and prefers those whose usage is
#' `ggml_backend_buffer_usage_weights()`.
#'
#' `ggml_backend_multi_buffer_alloc_buffer()` makes one buffer of several, whose own handles then act as freed.
#' `ggml_backend_buffer_reset()` only checks its argument, since a buffer keeps no state about its tensors.
#' @param buffers A list of buffers, or one.
#' @param ctx A [context][contexts] with `no_alloc = TRUE`.
#' @param backend A [backend][backends].
#' @param buffer A buffer.
#' @param value What to set every byte to, from 0 to 255.
#' @param usage The value of one of the `ggml_backend_buffer_usage_*()` functions.
#' @returns The `alloc` functions return a buffer. The getters return its bytes, its device's name, whether that is the
#'   CPU, whether it was made of others, and its usage code. The functions that change or free it return `NULL`
#'   invisibly.
#' @name buffers
#' @examples
#' ctx <- ggml_init(no_alloc = TRUE)
#' weights <- ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 64, 64)
#' buffer <- ggml_backend_alloc_ctx_tensors(ctx, ggml_backend_cpu_init())
#' ggml_backend_buffer_set_usage(buffer, ggml_backend_buffer_usage_weights())
#' ggml_backend_buffer_get_size(buffer)
#' ggml_backend_buffer_free(buffer)
NULL

#' @rdname buffers
#' @export
ggml_backend_alloc_ctx_tensors <- function(ctx, backend) {
  splitter <- checked(rs_meta_splitter(backend))
  if (is.null(splitter)) checked(rs_alloc_ctx_tensors(ctx, backend)) else allocate_split(ctx, backend, splitter)
}

#' @rdname buffers
#' @export
ggml_backend_buffer_get_size <- function(buffer) checked(rs_buffer_property(buffer, "size"))

#' @rdname buffers
#' @export
ggml_backend_buffer_name <- function(buffer) checked(rs_buffer_property(buffer, "name"))

#' @rdname buffers
#' @export
ggml_backend_buffer_is_host <- function(buffer) checked(rs_buffer_property(buffer, "is_host"))

#' @rdname buffers
#' @export
ggml_backend_buffer_clear <- function(buffer, value = 0L) invisible(checked(rs_buffer_clear(buffer, value)))

#' @rdname buffers
#' @export
ggml_backend_buffer_get_usage <- function(buffer) checked(rs_buffer_property(buffer, "usage"))

#' @rdname buffers
#' @export
ggml_backend_buffer_set_usage <- function(buffer, usage) invisible(checked(rs_buffer_set_usage(buffer, usage)))

#' @rdname buffers
#' @export
ggml_backend_buffer_usage_any <- function() 0L

#' @rdname buffers
#' @export
ggml_backend_buffer_usage_weights <- function() 1L

#' @rdname buffers
#' @export
ggml_backend_buffer_usage_compute <- function() 2L

#' @rdname buffers
#' @export
ggml_backend_buffer_free <- function(buffer) invisible(checked(rs_buffer_free(buffer)))

#' @rdname buffers
#' @export
ggml_backend_buffer_reset <- function(buffer) {
  checked(rs_buffer_property(buffer, "size"))
  invisible()
}

#' @rdname buffers
#' @export
ggml_backend_multi_buffer_alloc_buffer <- function(buffers) checked(rs_buffer_union(buffers))

#' @rdname buffers
#' @export
ggml_backend_buffer_is_multi_buffer <- function(buffer) checked(rs_buffer_property(buffer, "is_multi"))

#' @rdname buffers
#' @export
ggml_backend_multi_buffer_set_usage <- function(buffer, usage) ggml_backend_buffer_set_usage(buffer, usage)
