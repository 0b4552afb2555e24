# Reading and showing the values of arrays.

# Arrays with more elements are printed in part.
printed_elements <- 200

# A function such as fft() may leave the class on values that no array holds. Those are left to base R.
is_foreign <- function(x) is.complex(x) || is.character(x)

bare_values <- function(x, is_printed) {
  if (is_foreign(x)) as.vector(unclass(x)) else checked(rs_array_read(x, is_printed))
}

# The values with their attributes, and anything else as it is. Those that are only printed lose no gradient.
plain <- function(x, is_printed = FALSE) {
  if (!is_array(x)) {
    return(x)
  }
  kept <- attributes(x)
  kept$class <- if (length(kept$class) > 1) setdiff(kept$class, "ggml_array")
  `attributes<-`(bare_values(x, is_printed), kept)
}

#' @export
as.double.ggml_array <- function(x, ...) {
  values <- rs_array_read(x, FALSE)
  if (is.double(values)) {
    return(values)
  }
  as.double(if (is_foreign(x)) bare_values(x, TRUE) else checked(values))
}

#' @export
as.integer.ggml_array <- function(x, ...) as.integer(bare_values(x, TRUE))

#' @export
as.logical.ggml_array <- function(x, ...) as.logical(bare_values(x, TRUE))

#' @export
as.character.ggml_array <- function(x, ...) noted_text(as.character(bare_values(x, TRUE)), x)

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
format.ggml_array <- function(x, ...) noted_text(format(plain(x, TRUE), ...), x)

#' @export
all.equal.ggml_array <- function(target, current, ...) all.equal(plain(target, TRUE), plain(current, TRUE), ...)

# These have methods for matrices, which a class would hide.

#' @export
summary.ggml_array <- function(object, ...) summary(plain(object), ...)

# Otherwise R would rank logical values by comparing them in pairs, each as an array.
#' @export
xtfrm.ggml_array <- function(x) if (is.logical(x)) xtfrm(plain(x, TRUE)) else NextMethod()

#' @export
unique.ggml_array <- function(x, ...) unique(plain(x), ...)

#' @export
duplicated.ggml_array <- function(x, ...) duplicated(plain(x, TRUE), ...)

#' @export
anyDuplicated.ggml_array <- function(x, ...) anyDuplicated(plain(x, TRUE), ...)

#' @export
isSymmetric.ggml_array <- function(object, ...) isSymmetric(plain(object, TRUE), ...)

#' @export
subset.ggml_array <- function(x, ...) if (is.matrix(x)) subset.matrix(x, ...) else NextMethod()

#' @exportS3Method graphics::boxplot
boxplot.ggml_array <- function(x, ...) graphics::boxplot(plain(x, TRUE), ...)

#' @exportS3Method grDevices::as.raster
as.raster.ggml_array <- function(x, ...) grDevices::as.raster(plain(x, TRUE), ...)

array_heading <- function(x) {
  extents <- paste(format(dims_of(x), scientific = FALSE, trim = TRUE), collapse = " x ")
  sprintf("<ggml_array> %s [%s] on %s", array_type(x), extents, array_device(x))
}

#' @export
print.ggml_array <- function(x, ...) {
  if (is_foreign(x)) {
    return(print(plain(x), ...))
  }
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
  if (is_foreign(object)) {
    return(utils::str(plain(object), ...))
  }
  shown <- if (is_abstract(object)) {
    "(no values)"
  } else {
    array_eval(object)
    first <- checked(rs_array_read(object[seq_len(min(5, length(object)))], TRUE))
    c(format(first, digits = 3, trim = TRUE), if (length(object) > 5) "...")
  }
  writeLines(paste(c("", array_heading(object), shown), collapse = " "))
}
