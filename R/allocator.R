#' The graph allocator
#'
#' Gives a graph storage on one device, and reuses the memory of intermediate results. Inputs, roots and the tensors
#' marked by [ggml_set_output()] keep their values. `ggml_gallocr_reserve()` only makes room for the intermediates.
#' @param buft A buffer type, from [ggml_backend_get_default_buffer_type()]. The default is the CPU's.
#' @param galloc A graph allocator.
#' @param graph A [graph][graphs].
#' @param buffer_id Must be 0.
#' @returns `ggml_gallocr_new()` returns an allocator, and `ggml_gallocr_get_buffer_size()` the most bytes that one
#'   graph has needed. Reserving and allocating return `TRUE`; a failure is an [error][ggml_error].
#'   `ggml_gallocr_free()` returns `NULL` invisibly.
#' @name graph_allocator
#' @examples
#' ctx <- ggml_init(no_alloc = TRUE)
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
#' y <- ggml_soft_max(ctx, ggml_sqr(ctx, x))
#' graph <- ggml_build_forward_expand(ctx, y)
#' galloc <- ggml_gallocr_new()
#' ggml_gallocr_alloc_graph(galloc, graph)
#' ggml_set_f32(x, c(0, 1, 2))
#' ggml_graph_compute(ctx, graph)
#' ggml_get_f32(y)
NULL

#' @rdname graph_allocator
#' @export
ggml_gallocr_new <- function(buft = NULL) checked(rs_gallocr_new(buft))

#' @rdname graph_allocator
#' @export
ggml_gallocr_reserve <- function(galloc, graph) checked(rs_gallocr_reserve(galloc, graph))

#' @rdname graph_allocator
#' @export
ggml_gallocr_alloc_graph <- function(galloc, graph) checked(rs_gallocr_allocate(galloc, graph))

#' @rdname graph_allocator
#' @export
ggml_gallocr_get_buffer_size <- function(galloc, buffer_id = 0L) checked(rs_gallocr_size(galloc, buffer_id))

#' @rdname graph_allocator
#' @export
ggml_gallocr_free <- function(galloc) invisible(checked(rs_gallocr_free(galloc)))

#' @rdname graph_allocator
#' @export
ggml_gallocr_new_buft <- function(buft) {
  ggml_backend_buft_name(buft)
  ggml_gallocr_new(buft)
}
