#' Handles
#'
#' Contexts, tensors, graphs, backends and the other objects of this package are handles: external pointers of the
#' class `ggml_handle`. Two handles of one object are [identical()].
#'
#' A handle keeps alive all that it needs, and the garbage collector releases what no handle needs, so freeing is
#' optional. The `*_free()` functions release memory at once. They can be called twice, and in any order. Any other
#' use of what was freed is an error, as is the use of a handle that was saved and restored.
#' @param x A handle.
#' @param ... Ignored.
#' @returns `format()` returns one line of text. `print()` shows it, and returns `x` invisibly.
#' @name handles
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 3, 4)
#' a
#' ggml_free(ctx)
#' a
NULL

#' @rdname handles
#' @export
format.ggml_handle <- function(x, ...) paste0("<", class(x)[1], "> ", checked(rs_describe(x)))

#' @rdname handles
#' @export
print.ggml_handle <- function(x, ...) {
  writeLines(format(x))
  invisible(x)
}
