# A handler in traced code must not hide an error that plain values would not have caused. The usual penalty of a
# likelihood, `tryCatch(..., error = function(e) 1e10)`, would otherwise be taken at every point.

handler_versions <- function() {
  list(
    try = always(function(expr, ...) try(noting_errors(expr), ...)),
    tryCatch = always(function(expr, ..., finally = NULL) {
      takes_warnings <- "warning" %in% ...names()
      if (missing(expr)) expr <- NULL
      tryCatch(noting_errors(if (takes_warnings) warning_of_nan(expr) else expr), ..., finally = finally)
    })
  )
}

noting_errors <- function(code) {
  withCallingHandlers(code, error = function(error) if (scope$is_open) scope$caught <- c(scope$caught, list(error)))
}

# Arrays make a NaN without the warning that such a handler waits for.
warning_of_nan <- function(value) {
  has_nan <- function(x) or_else(any(plain(any(is_nan(x)))), "ggml_error_trace", FALSE)
  if (holds_array(value) && any(vapply(leaves_of(value, is_array), has_nan, NA))) {
    warning("NaNs produced", call. = FALSE)
  }
  value
}

# `caught` has the errors that `f` caught when it was traced. It fails if `f` catches fewer on plain values.
check_caught_errors <- function(caught, f, arguments) {
  seed <- random_seed()
  on.exit(if (!is.null(seed)) restore_seed(seed))
  on_plain <- with_settings(list(caught = NULL, failure = NULL), {
    examples <- map_leaves(arguments, is_array, example_of)
    suppressMessages(suppressWarnings(try(noting_errors(call_with(lifted(f), examples, scope$root)), silent = TRUE)))
    scope$caught
  })
  if (length(on_plain) < length(caught)) {
    messages <- lapply(list(caught, on_plain), vapply, conditionMessage, "")
    error <- caught[[match(FALSE, messages[[1]] %in% messages[[2]], nomatch = 1)]]
    refuse_trace(
      "it caught an error that plain values do not cause, and so would give a wrong value or gradient%s: \"%s\".",
      if (is.null(error$call)) "" else sprintf(", in `%s`", code_text(error$call)), conditionMessage(error)
    )
  }
}
