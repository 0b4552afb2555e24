# Traced code sees the class and the attributes of an array as those of its plain value.
#
# An array may have further classes before its own. It has none for being a time series, which its `tsp` says.

class_versions <- function() {
  predicates <- c("class", "oldClass", "inherits", "is.vector", "is.object", "isS4", "data.class")
  readers <- c(
    "match", "findInterval", ".bincode", "is.unsorted", "max.col", "all.equal.numeric", "all.equal.default",
    "cut.default", "factor", "complete.cases"
  )
  c(sapply(predicates, function(name) on_stand_in), sapply(readers, function(name) on_values), list(
    identical = always(identical_values),
    is = function(original) function(object, ...) original(if (is_array(object)) stand_in(object) else object, ...),
    attr = on_first(function(x, which, ...) attr(if (identical(which, "class")) stand_in(x) else x, which, ...)),
    attributes = on_first(plain_attributes),
    `attributes<-` = on_first(function(x, value) with_plain_attributes(x, value)),
    `class<-` = on_first(with_class), `oldClass<-` = on_first(with_class),
    unclass = on_first(function(x) with_class(x, NULL)),
    `attr<-` = on_first(function(x, which, value) {
      if (identical(which, "class")) with_class(x, value) else `attr<-`(x, which, value)
    })
  ))
}

# A maker for which `f` is used if the first argument is an array.
on_first <- function(f) {
  force(f)
  function(original) function(x, ...) if (is_array(x)) f(x, ...) else original(x, ...)
}

# The same for a generic of R's own code, which an array with a further class may have a method of.
on_first_of_class <- function(name, f) {
  force(f)
  on_first(function(x, ...) (class_method(name, x) %or% f)(x, ...))
}

# Those of an array, beside its own.
further_classes <- function(x) if (length(oldClass(x)) > 1) setdiff(oldClass(x), "ggml_array")

class_method <- function(name, x) {
  for (class in setdiff(oldClass(x), "ggml_array")) {
    method <- utils::getS3method(name, class, optional = TRUE)
    if (!is.null(method)) {
      return(lifted(method))
    }
  }
}

on_stand_in <- function(original) on_first(function(x, ...) original(stand_in(x), ...))(original)

# One plain element with the type, the rank and the class of an array.
stand_in <- function(x) {
  kept <- plain_attributes(x)
  kept[c("names", "dimnames")] <- NULL
  if (!is.null(kept[["dim"]])) kept$dim <- rep(1L, length(kept$dim))
  if (!is.null(kept[["tsp"]])) kept$tsp <- c(1, 1, 1)
  `attributes<-`(vector(typeof(x), 1), kept)
}

plain_attributes <- function(x) {
  kept <- attributes(x)
  if (!is_array(x)) {
    return(kept)
  }
  classes <- c(further_classes(x), if (!is.null(kept[["tsp"]])) "ts")
  kept$class <- if (length(classes) > 0) classes
  if (length(kept) > 0) kept
}

with_plain_attributes <- function(x, kept) {
  classes <- kept[["class"]]
  kept <- as.list(kept)
  kept$class <- "ggml_array"
  with_class(`attributes<-`(x, kept), classes)
}

implied_classes <- c("ggml_array", "numeric", "double", "integer", "logical", "matrix", "array", "ts", "mts")

# R would dispatch on the first class alone while an object has the S4 bit.
with_class <- function(x, value) {
  own <- value[!value %in% implied_classes]
  `attr<-`(if (length(own) > 0) asS4(x, FALSE, complete = FALSE) else x, "class", c(own, "ggml_array"))
}

# Plain numbers with a class, such as a table or distances, as an array that keeps it.
as_classed_array <- function(x) {
  if (is_array(x) || !is.object(x) || !is_numbers(x)) x else with_plain_attributes(as_array(unclass(x)), attributes(x))
}

# Values are read only if all else agrees, since a compiled function may have none.
identical_values <- function(x, y, ...) {
  if (!holds_array(list(x, y))) {
    return(identical(x, y, ...) || (is.function(x) && identical(lifted(x), lifted(y), ...)))
  }
  is_same <- typeof(x) == typeof(y) && length(x) == length(y) && identical(shown_values(x), shown_values(y), ...)
  is_stored <- function(value, code) !holds_watched(value) && length(all.vars(code)) > 0
  if (is_same && holds_watched(list(x, y)) && (is_stored(x, substitute(x)) || is_stored(y, substitute(y)))) {
    refuse_trace("the parameters are those of an earlier call, and results that were kept from that have no gradient.")
  }
  is_same
}
