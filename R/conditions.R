#' Errors
#'
#' An error of this package names the function, the argument and the values at fault, and leaves everything usable.
#' It has the class `ggml_error`, and one of these:
#'
#' | Class | Cause |
#' |---|---|
#' | `ggml_error_argument` | A value of the wrong type, or out of range |
#' | `ggml_error_shape` | Extents that do not fit together |
#' | `ggml_error_handle` | A wrong, freed or restored [handle][handles] |
#' | `ggml_error_state` | A call that comes too early, such as reading before computing |
#' | `ggml_error_trace` | Reading what a [trace][array_grad] must follow. It is a `ggml_error_state` too |
#' | `ggml_error_nan` | A NaN while `options(ggmlrs.find_nan = TRUE)` looks for one, or as the loss of a fit |
#' | `ggml_error_unsupported` | A valid request that this build or device cannot serve |
#' | `ggml_error_memory` | Too little memory, even after collecting garbage |
#' | `ggml_error_device` | A device that is absent or has failed |
#' | `ggml_error_file` | A file that is missing or damaged, or that cannot be written |
#' | `ggml_error_internal` | A bug in this package |
#'
#' A GPU that fails a known-answer check gives one warning of the class `ggml_warning_device`, and other kernels take
#' over. See [ggml_diagnose()].
#'
#' Interrupting a computation signals R's usual `interrupt` condition. Its results are then not readable. An operator
#' that has begun to write in place is finished first, so no tensor is left half updated.
#'
#' Other R code, such as a Tcl timer, can run in the middle of a computation. It gets a `ggml_error_state` if it touches
#' memory that the computation is using, or computes an [array][ggml_array] in the middle of another.
#' @name ggml_error
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 6)
#' b <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 4)
#' tryCatch(ggml_add(ctx, a, b), ggml_error_shape = conditionMessage)
NULL

# Every rs_*() call goes through this. Rust returns its conditions, because signalling one would jump over its frames.
checked <- function(result) {
  if (scope$finds_nan) note_site()
  if (is.list(result) && inherits(result, "condition")) signal(result) else result
}

signal <- function(condition) {
  if (inherits(condition, "ggml_warnings")) {
    return(checked(after_warnings(condition)))
  }
  if (inherits(condition, "interrupt")) {
    signalCondition(condition)
    invokeRestart("abort")
  }
  if (scope$is_open && inherits(condition, "ggml_error_trace")) {
    condition <- blamed(condition)
  } else if (inherits(condition, "ggml_error")) {
    condition$message <- paste0(sprintf("`%s()`: ", called_export()), condition$message)
  }
  # Plain values would not have caused these, so no handler in traced code may hide them.
  if (scope$is_open && inherits(condition, c("ggml_error_trace", "ggml_error_unsupported", "ggml_error_memory"))) {
    scope$failure <- condition
  }
  stop(condition)
}

# Signals the warnings that came with the outcome of a routine, if any did, and gives that outcome.
after_warnings <- function(result) {
  if (!inherits(result, "ggml_warnings")) {
    return(result)
  }
  for (message in result$messages) warning(warningCondition(message, class = "ggml_warning_device"))
  result$outcome
}

# An error that R code found, of the class `ggml_error_<kind>`. `...` are as for sprintf().
refuse <- function(kind, ...) {
  signal(errorCondition(sprintf(...), class = c(paste0("ggml_error_", kind), "ggml_error")))
}

# One that says why traced code cannot go on. `...` give the end of a sentence that begins with "since".
refuse_trace <- function(...) {
  signal(errorCondition(sprintf(...), class = c("ggml_error_trace", "ggml_error_state", "ggml_error")))
}

must_be <- function(name, wanted, value) checked(rs_must_be(name, wanted, value))

as_whole <- function(value, name, low = 0, high = 2^53) checked(rs_whole(value, name, low, high))

as_real <- function(value, name, low = -Inf, high = Inf) {
  if (!is.numeric(value) || length(value) != 1 || !isTRUE(value >= low && value <= high)) {
    must_be(name, sprintf("one number from %g to %g", low, high), value)
  }
  as.double(value)
}

need_package <- function(name) {
  if (!requireNamespace(name, quietly = TRUE)) refuse("unsupported", "please install the package %s.", name)
}

# Numbers count too, as in base R.
as_flag <- function(value, name) {
  if (!is_numbers(value) || length(value) != 1 || is.na(value)) must_be(name, "TRUE or FALSE", value)
  as.logical(value)
}

`%or%` <- function(value, otherwise) if (is.null(value)) otherwise else value

# Adds one element to a vector in an environment. `fields$x[n + 1] <- value` would copy them all each time.
append_to <- function(fields, name, value) {
  all <- fields[[name]]
  fields[[name]] <- NULL
  all[length(all) + 1] <- value
  fields[[name]] <- all
}

is_string <- function(x) is.character(x) && length(x) == 1 && !is.na(x)

one_of <- function(choices) paste("one of", toString(dQuote(choices, FALSE)))

# As match.arg(), with an error of ours.
as_choice <- function(value, name, choices) {
  if (identical(value, choices)) value <- choices[1]
  match <- if (is.character(value) && length(value) == 1) pmatch(value, choices) else NA
  if (is.na(match)) must_be(name, one_of(choices), value) else choices[match]
}

# The name of the innermost export that was called from outside the package, if any. Functions are matched by value, as
# do.call() and lapply() hide their names.
called_export <- function() {
  namespace <- environment(called_export)
  exports <- getNamespaceExports(namespace)
  callers <- sys.parents()
  for (frame in rev(seq_len(sys.nframe()))) {
    callee <- sys.function(frame)
    if (!identical(environment(callee), namespace) || identical(topenv(sys.frame(callers[frame])), namespace)) next
    is_callee <- function(name) identical(get(name, namespace), callee)
    # Several exports may be one function, so a name that the call itself uses goes first.
    name <- Find(is_callee, intersect(all.names(sys.call(frame)[1]), exports))
    if (is.null(name)) name <- sort(Filter(is_callee, exports))[1]
    if (!is.na(name)) {
      return(name)
    }
  }
  character()
}

warn_of_unused <- function(arguments) {
  for (name in arguments) warning(sprintf("There is no argument `%s`, so that is ignored.", name), call. = FALSE)
}
