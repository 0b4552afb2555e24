# Our versions of R's functions.
#
# The tables in the files `everyday-*.R` and `overlay-*.R` are named by R's functions. Each entry is a maker: it is
# given the original, and gives the version. A generic has no version. Its method has one, so that users' own methods
# are still found.

#' Functions that take arrays
#'
#' Under [array_grad()], [array_compile()] and the other functions that trace, and within [with_arrays()], these take
#' [arrays][ggml_array] and give arrays, with their gradients. So does any R function that is written with them,
#' whichever package it is from. Nothing is masked, and for plain values each is R's own function.
#'
#' R's own recycling applies, and axes of extent 1 also broadcast. A plain vector or matrix becomes an array when an
#' array is assigned into it. Predicates such as `is.vector()` and `inherits()` answer as for the plain value.
#' `as.numeric()` and its like keep an array that has a gradient, and give plain values for [array_constant()].
#' @eval source("helper-functions.R", local = new.env())$value()
#' @section Limits:
#' Any other function reads the values. That is an error of the class `ggml_error_trace` if it would lose a gradient.
#' Such are functions written in C, and those that methods of operators call. [array_custom()] gives one a derivative.
#' An error that only arrays cause is not hidden by `tryCatch()`: if the traced code catches one, it is run once more on
#' plain values to see whether those fail too.
#'
#' `order()` and `rank()` read the values if `na.last` is `FALSE` or `NA`, and so does `rank()` for random ties.
#'
#' The functions that R computes on the host are exact in their values and in their slopes by the first argument. Their
#' other slopes come from extrapolated differences. Those have at least six digits, and are NaN otherwise.
#'
#' An invalid parameter gives NaN without a warning. `dist()` gives `NA` for a row with a missing value, and so does
#' `quantile()` where base R would stop. `is.nan()` is also true for `NA` in compiled code.
#' @name array_functions
#' @examples
#' mixture <- function(p) {
#'   densities <- sapply(1:2, function(k) dnorm(faithful$waiting, p$mean[k], exp(p$log_sd)))
#'   -sum(log(densities %*% c(plogis(p$logit), 1 - plogis(p$logit))))
#' }
#' unlist(array_grad(mixture)(list(mean = c(55, 80), log_sd = 2, logit = 0)))
NULL

version_makers <- function() {
  c(
    calling_versions(), handler_versions(), text_versions(), operator_versions(), class_versions(),
    vector_versions(), loop_versions(), statistics_versions(), density_versions(), probability_versions(),
    special_versions(), matrix_versions()
  )
}

# A list of each `original` with its `version`.
array_versions <- function() {
  makers <- version_makers()
  homes <- ifelse(endsWith(names(makers), ".ggml_array"), "ggmlrs", ifelse(names(makers) == "is", "methods", "stats"))
  entry <- function(name, home) {
    original <- get(name, asNamespace(home))
    list(original = original, version = makers[[name]](original))
  }
  # Each generic that this package exports has a version like that of the function which it was made from.
  c(Map(entry, names(makers), homes), Map(entry, base_generics, "ggmlrs"))
}

# Makers ---------------------------------------------------------------------------------------------------------------

always <- function(f) function(original) f

# `f` is used if any argument is an array. Unless it `takes_parts`, it is given sparse ones dense, and no complex ones.
for_arrays <- function(f, takes_parts = FALSE, test = is_any_array) {
  force(f)
  function(original) {
    function(...) {
      if (!has_array(..., .test = test)) {
        original(...)
      } else if (takes_parts || !has_array(..., .test = has_parts)) {
        f(...)
      } else {
        call_with(f, lapply(list(...), as_one_array))
      }
    }
  }
}

# `f` is used if any argument is an array, or a list or a data frame that holds one.
for_trees <- function(f, takes_parts = FALSE) for_arrays(f, takes_parts, holds_array)

# For a function whose result has no gradient, such as a text or a position.
on_values <- function(original) for_trees(function(...) call_with(original, shown_values(list(...))))(original)

shown_values <- function(tree) map_leaves(tree, is_array, function(x) plain(x, TRUE))
