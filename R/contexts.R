#' Contexts
#'
#' A context makes tensors and graphs. By default it gives each tensor memory on the CPU at once. With
#' `no_alloc = TRUE` it leaves that to a [buffer][buffers], a [graph allocator][graph_allocator] or the [scheduler].
#'
#' `ggml_init_auto()` works out `mem_size` from shapes. `ggml_reset()` ends all the tensors and graphs of a context, and
#' leaves it ready for more. `ggml_free()` ends the context too. `ggml_with_temp_ctx()` evaluates `expr` with a new
#' context in the variable `ctx`, and frees it afterwards.
#' @param mem_size The most bytes of tensor data that the context may hold. Memory is taken only as it is needed.
#' @param no_alloc Whether tensors made from now on are left without storage.
#' @param ... The shapes of tensors, each of 1 to 4 extents that count elements. Longer ones are skipped.
#' @param extra_mb Mebibytes to add, for the results of operators.
#' @param type A [type code][types]. Four bytes are allowed for an element of any type.
#' @param ctx A context.
#' @param expr Code to evaluate. Its assignments stay local to it.
#' @returns `ggml_init()` and `ggml_init_auto()` return a context, `ggml_get_no_alloc()` a logical, and
#'   `ggml_with_temp_ctx()` the value of `expr`. The others return `NULL` invisibly.
#' @seealso [context_usage], [handles]
#' @name contexts
#' @examples
#' ctx <- ggml_init_auto(weights = c(64, 64), bias = 64)
#' ctx
#' ggml_free(ctx)
#'
#' ggml_with_temp_ctx(1024, ggml_get_f32(ggml_new_f32(ctx, pi)))
NULL

#' @rdname contexts
#' @export
ggml_init <- function(mem_size = 16 * 1024 * 1024, no_alloc = FALSE) checked(rs_init(mem_size, no_alloc))

#' @rdname contexts
#' @export
ggml_init_auto <- function(..., extra_mb = 10, type = GGML_TYPE_F32, no_alloc = FALSE) {
  checked(rs_init_auto(list(...), extra_mb, type, no_alloc))
}

#' @rdname contexts
#' @export
ggml_reset <- function(ctx) invisible(checked(rs_context_reset(ctx)))

#' @rdname contexts
#' @export
ggml_free <- function(ctx) invisible(checked(rs_context_free(ctx)))

#' @rdname contexts
#' @export
ggml_get_no_alloc <- function(ctx) checked(rs_context_property(ctx, "no_alloc"))

#' @rdname contexts
#' @export
ggml_set_no_alloc <- function(ctx, no_alloc) invisible(checked(rs_set_no_alloc(ctx, no_alloc)))

#' @rdname contexts
#' @export
ggml_with_temp_ctx <- function(mem_size, expr) {
  ctx <- checked(rs_init(mem_size, FALSE))
  on.exit(checked(rs_context_free(ctx)))
  eval(substitute(expr), list(ctx = ctx), parent.frame())
}

#' What a context holds
#'
#' The sizes and the tensors of a context. `ggml_used_mem()` counts as ggmlR does: the data, `ggml_tensor_overhead()`
#' for each tensor, and `ggml_graph_overhead()` for each graph. Only the data is held against `mem_size`.
#'
#' `ggml_estimate_memory()` gives a size that is enough for one tensor.
#' @inheritParams contexts
#' @param tensor A tensor of `ctx`.
#' @param ne0,ne1,ne2,ne3 Extents.
#' @returns `ggml_get_first_tensor()` and `ggml_get_next_tensor()` return tensors in the order of their making, and then
#'   `NULL`. `ggml_tensor_num()` counts them. `ggml_print_mem_status()` invisibly returns a list of the `total`, `used`
#'   and `free` bytes, and `ggml_print_objects()` `NULL`. The others return a number of bytes.
#' @name context_usage
#' @examples
#' ctx <- ggml_init(ggml_estimate_memory(GGML_TYPE_F32, 512, 512))
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 512, 256)
#' ggml_print_mem_status(ctx)
#' ggml_print_objects(ctx)
#' identical(ggml_get_first_tensor(ctx), a)
NULL

#' @rdname context_usage
#' @export
ggml_get_mem_size <- function(ctx) checked(rs_context_property(ctx, "mem_size"))

#' @rdname context_usage
#' @export
ggml_used_mem <- function(ctx) checked(rs_context_property(ctx, "used_mem"))

#' @rdname context_usage
#' @export
ggml_get_max_tensor_size <- function(ctx) checked(rs_context_property(ctx, "max_tensor_size"))

#' @rdname context_usage
#' @export
ggml_tensor_num <- function(ctx) checked(rs_context_property(ctx, "tensor_num"))

#' @rdname context_usage
#' @export
ggml_get_first_tensor <- function(ctx) checked(rs_context_property(ctx, "first_tensor"))

#' @rdname context_usage
#' @export
ggml_get_next_tensor <- function(ctx, tensor) checked(rs_next_tensor(ctx, tensor))

#' @rdname context_usage
#' @export
ggml_tensor_overhead <- function() checked(rs_overhead("tensor"))

#' @rdname context_usage
#' @export
ggml_graph_overhead <- function() checked(rs_overhead("graph"))

#' @rdname context_usage
#' @export
ggml_estimate_memory <- function(type = GGML_TYPE_F32, ne0, ne1 = 1, ne2 = 1, ne3 = 1) {
  checked(rs_estimate_memory(type, list(ne0, ne1, ne2, ne3)))
}

#' @rdname context_usage
#' @export
ggml_print_mem_status <- function(ctx) {
  total <- checked(rs_context_property(ctx, "mem_size"))
  used <- checked(rs_context_property(ctx, "used_mem"))
  status <- list(total = total, used = used, free = max(total - used, 0))
  sizes <- sprintf("  %-6s %10.2f MB", c("Total:", "Used:", "Free:"), unlist(status) / 2^20)
  writeLines(c("GGML Context Memory Status", sizes))
  invisible(status)
}

#' @rdname context_usage
#' @export
ggml_print_objects <- function(ctx) invisible(writeLines(checked(rs_context_property(ctx, "listing"))))
