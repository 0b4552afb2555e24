#' Functions of base R that take arrays
#'
#' `crossprod()`, `tcrossprod()`, `rowSums()`, `colSums()`, `rowMeans()`, `colMeans()`, `sweep()`, `pmin()` and `pmax()`
#' do not dispatch on S3 classes, so the package exports them as S4 generics. It also gives `%*%` methods. For
#' anything but an [array][ggml_array] or a [ggml_matrix][as_gpu_matrix], the generics call the functions of base R.
#'
#' The originals, such as `base::rowSums()`, accept arrays too. They read the values and return plain ones, except
#' within [with_arrays()], a gradient or a compiled function.
#'
#' Before R 4.3, attaching the package also masks `%*%`. While it is attached, a package that computes with arrays
#' outside traced code should import that too.
#' @name array_generics
#' @aliases crossprod tcrossprod rowSums colSums rowMeans colMeans sweep pmin pmax show ggml_array-class
#' @aliases %*%,ggml_array,ANY-method %*%,ANY,ggml_array-method %*%,ggml_array,ggml_array-method
#' @aliases crossprod,ggml_array,ANY-method crossprod,ANY,ggml_array-method crossprod,ggml_array,ggml_array-method
#' @aliases tcrossprod,ggml_array,ANY-method tcrossprod,ANY,ggml_array-method tcrossprod,ggml_array,ggml_array-method
#' @aliases rowSums,ggml_array-method colSums,ggml_array-method rowMeans,ggml_array-method colMeans,ggml_array-method
#' @aliases sweep,ggml_array,ANY,ANY-method sweep,ANY,ANY,ggml_array-method sweep,ggml_array,ANY,ggml_array-method
#' @aliases pmin,ANY-method pmax,ANY-method show,ggml_array-method
#' @importFrom methods new setClass setGeneric setMethod setOldClass show
#' @rawNamespace export(crossprod, tcrossprod, show)
#' @rawNamespace exportClasses(ggml_array)
#' @exportMethod %*% crossprod tcrossprod rowSums colSums rowMeans colMeans sweep pmin pmax show
#' @examples
#' x <- ggml_array(matrix(1:6, 2), device = "cpu")
#' sweep(x, 2, colMeans(x))
NULL

setOldClass("ggml_array")

base_generics <- c("crossprod", "tcrossprod", "rowSums", "colSums", "rowMeans", "colMeans", "sweep", "pmin", "pmax")

# From R 4.4 on, the first two are primitives, which are exported as they are. A binding here would break them.
for (name in base_generics) if (!is.primitive(get(name))) setGeneric(name)

either_side <- function(class) list(c(class, "ANY"), c("ANY", class), c(class, class))

# For the three products. `product` takes both operands, and whether to transpose each.
set_product_methods <- function(signatures, product, where = topenv()) {
  methods <- list(
    "%*%" = function(x, y) product(x, y, c(FALSE, FALSE)),
    crossprod = function(x, y = NULL, ...) product(x, y, c(TRUE, FALSE)),
    tcrossprod = function(x, y = NULL, ...) product(x, y, c(FALSE, TRUE))
  )
  force(product)
  for (sides in signatures) {
    for (name in names(methods)) setMethod(name, sides, methods[[name]], where)
  }
}

set_product_methods(either_side("ggml_array"), array_product)

# Before R 4.3, `%*%` dispatches only on an object with the S4 bit, and Matrix takes such an object for no matrix. So
# there arrays have the bit only while the package is not attached, and the exported `%*%` is otherwise this function.
product_of_any <- function(x, y) {
  is_ours <- (is.object(x) || is.object(y)) &&
    ((is_array(x) && !isS4(y)) || (is_array(y) && !isS4(x)) || has_parts(x) || has_parts(y))
  if (is_ours) array_product(x, y, c(FALSE, FALSE)) else base::`%*%`(x, y)
}

has_s3_products <- function() getRversion() >= "4.3"

attachment <- new.env(parent = emptyenv())

note_attachment <- function(is_attached) {
  attachment$product <- if (is_attached) product_of_any else base::`%*%`
  checked(rs_array_mark_as_s4(!is_attached && !has_s3_products()))
}

# The binding is active because loading refuses a function that has S4 methods and is neither primitive nor generic.
#' @rawNamespace if (getRversion() < "4.3") export("%*%")
bind_product <- function(namespace) {
  if (!has_s3_products()) makeActiveBinding("%*%", function(...) attachment$product, namespace)
}

# nolint start: object_name.

#' @rawNamespace if (getRversion() >= "4.3") S3method(`%*%`, ggml_array)
#' @exportS3Method NULL
`%*%.ggml_array` <- function(x, y) array_product(x, y, c(FALSE, FALSE))

#' @rawNamespace if (getRversion() >= "4.4") S3method(crossprod, ggml_array)
crossprod.ggml_array <- function(x, y = NULL, ...) array_product(x, y, c(TRUE, FALSE))

#' @rawNamespace if (getRversion() >= "4.4") S3method(tcrossprod, ggml_array)
tcrossprod.ggml_array <- function(x, y = NULL, ...) array_product(x, y, c(FALSE, TRUE))

#' @rawNamespace if (getRversion() >= "4.3") S3method(`%*%`, ggml_complex)
#' @exportS3Method NULL
`%*%.ggml_complex` <- `%*%.ggml_array`

setMethod("show", "ggml_array", function(object) print.ggml_array(object))

totals_method <- function(name, by_row) {
  function(x, na.rm = FALSE, dims = 1, ...) margin_totals(name, by_row, x, na.rm, dims)
}

setMethod("rowSums", "ggml_array", totals_method("sum", TRUE))
setMethod("colSums", "ggml_array", totals_method("sum", FALSE))
setMethod("rowMeans", "ggml_array", totals_method("mean", TRUE))
setMethod("colMeans", "ggml_array", totals_method("mean", FALSE))

for (sides in lapply(either_side("ggml_array"), append, "ANY", 1)) {
  setMethod("sweep", sides, function(x, MARGIN, STATS, FUN = "-", check.margin = TRUE, ...) {
    FUN <- lifted(match.fun(FUN))
    sweep_margin(x, MARGIN, STATS, FUN, ...)
  })
}

# S4 dispatches on `...` only if all its arguments have one class, so these methods look for themselves. `.test` is
# asked about each object or list.
has_array <- function(..., .test = is_array) {
  count <- ...length()
  for (position in seq_len(count)) {
    is_missing <- switch(position, missing(..1), missing(..2), missing(..3))
    if (is.null(is_missing)) is_missing <- eval(call("missing", as.name(paste0("..", position))))
    if (!is_missing && (is.object(...elt(position)) || is.list(...elt(position))) && .test(...elt(position))) {
      return(TRUE)
    }
  }
  FALSE
}

setMethod("pmin", "ANY", function(..., na.rm = FALSE) {
  if (!has_array(..., .test = is_any_array)) {
    return(base::pmin(..., na.rm = na.rm))
  }
  parallel_extreme("pmin", lapply(list(...), as_one_array), na.rm)
})
setMethod("pmax", "ANY", function(..., na.rm = FALSE) {
  if (!has_array(..., .test = is_any_array)) {
    return(base::pmax(..., na.rm = na.rm))
  }
  parallel_extreme("pmax", lapply(list(...), as_one_array), na.rm)
})

# nolint end

rm(name, sides)
