# Reading and showing the values of arrays.

# Arrays with more elements are printed in part.
printed_elements <- 200

# The values with their attributes, and anything else as it is.
plain <- function(x, is_printed = FALSE) {
  if (!is_array(x)) {
    return(x)
  }
  values <- checked(rs_array_read(x, is_printed))
  kept <- attributes(x)
  kept$class <- NULL
  attributes(values) <- kept
  values
}

#' @export
as.double.ggml_array <- function(x, ...) as.double(checked(rs_array_read(x, FALSE)))

#' @export
as.integer.ggml_array <- function(x, ...) as.integer(checked(rs_array_read(x, TRUE)))

#' @export
as.logical.ggml_array <- function(x, ...) as.logical(checked(rs_array_read(x, TRUE)))

#' @export
as.vector.ggml_array <- function(x, mode = "any") as.vector(plain(x), mode)

#' @export
as.array.ggml_array <- function(x, ...) as.array(plain(x))

#' @export
as.matrix.ggml_array <- function(x, ...) as.matrix(plain(x))

#' @export
as.data.frame.ggml_array <- function(x, ..., nm = deparse1(substitute(x))) {
  if (length(dim(x)) > 1) as.data.frame(plain(x), ...) else as.data.frame(c(plain(x)), ..., nm = nm)
}

#' @export
format.ggml_array <- function(x, ...) format(plain(x, TRUE), ...)

#' @export
summary.ggml_array <- function(object, ...) summary(plain(object, TRUE), ...)

array_heading <- function(x) {
  extents <- paste(format(dims_of(x), scientific = FALSE, trim = TRUE), collapse = " x ")
  sprintf("<ggml_array> %s [%s] on %s", array_type(x), extents, array_device(x))
}

#' @export
print.ggml_array <- function(x, ...) {
  writeLines(array_heading(x))
  if (is_abstract(x)) {
    writeLines("(no values while a function is being compiled)")
  } else if (length(x) <= printed_elements) {
    print(plain(x, TRUE), ...)
  } else {
    array_eval(x)
    corner <- pmin(dims_of(x), if (is.null(dim(x))) 20 else c(10, 6, 2, 1, 1)[seq_along(dim(x))])
    print(plain(do.call(function(...) x[..., drop = FALSE], lapply(corner, seq_len)), TRUE), ...)
    writeLines(sprintf("(the first %s)", paste(corner, collapse = " x ")))
  }
  invisible(x)
}

#' @exportS3Method utils::str
str.ggml_array <- function(object, ...) {
  shown <- if (is_abstract(object)) {
    "(no values)"
  } else {
    array_eval(object)
    first <- checked(rs_array_read(object[seq_len(min(5, length(object)))], TRUE))
    c(format(first, digits = 3, trim = TRUE), if (length(object) > 5) "...")
  }
  writeLines(paste(c("", array_heading(object), shown), collapse = " "))
}
