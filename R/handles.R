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
#' @returns `format()` returns one line of text. `print()` shows it, with a tensor's first values, and returns `x`
#'   invisibly. For a tensor, `dim()` returns its extents without trailing 1s, and `as.array()`, `as.matrix()` and
#'   `as.numeric()` its values.
#' @name handles
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 3, 4)
#' a
#' as.array(a)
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

#' @rdname handles
#' @export
print.ggml_tensor <- function(x, ...) {
  NextMethod()
  first_values <- function(count) {
    values <- format(checked(rs_get_data(x, 0, min(count, 8), "double")), trim = TRUE, digits = 4, scientific = 4)
    paste(c(" ", values, if (count > 8) "..."), collapse = " ")
  }
  absent <- function(error) if (inherits(error, "ggml_error_handle")) character() else "  (no values to read)"
  writeLines(tryCatch(first_values(ggml_nelements(x)), ggml_error = absent))
  invisible(x)
}

#' @rdname handles
#' @export
dim.ggml_tensor <- function(x) {
  extents <- ggml_tensor_shape(x)[seq_len(ggml_n_dims(x))]
  if (all(extents <= .Machine$integer.max)) as.integer(extents) else extents
}

#' @rdname handles
#' @export
as.array.ggml_tensor <- function(x, ...) {
  if (!is.integer(dim(x))) refuse("unsupported", "an R array cannot have an extent of %.0f.", max(dim(x)))
  values <- ggml_backend_tensor_get_data(x)
  dim(values) <- dim(x)
  values
}

#' @rdname handles
#' @export
as.matrix.ggml_tensor <- function(x, ...) as.matrix(as.array(x))

#' @rdname handles
#' @export
as.double.ggml_tensor <- function(x, ...) ggml_get_f32(x)
