#' Compile a function of arrays
#'
#' The result calls `f` once for each combination of shapes, types and devices, on [arrays][ggml_array] without values.
#' From then on it replays the graph that this gave, and runs none of the R code.
#'
#' Arrays and plain numbers among the arguments, also in nested lists, may change freely from call to call. `f` sees
#' both as arrays. Anything else, such as a string or a single `TRUE`, is fixed in the graph, and a new value makes a
#' new one. So are names and other attributes: pass batches of rows through `unname()`. If `f` needs the value of a
#' single whole number, say as the count of a loop, all such arguments are fixed too. The last 32 graphs are kept, and
#' it warns once if it needs more.
#'
#' Variables that `f` finds outside itself, or in an environment that it is given, keep the values that they had when it
#' was traced. Random numbers and side effects happen only then. It cannot branch on an array's values, or subset by a
#' logical array: use [array_where()]. Positions that come from an argument must be within the array, unless
#' they are single whole numbers. To fill a result in a loop, make it with [ggml_array()] first.
#'
#' A compiled function can be saved or sent to a worker. It leaves its graphs behind, and traces again there.
#' @param f A function that returns an array, or a nested list that holds some.
#' @returns A function with the arguments and the result of `f`.
#' @examples
#' x <- ggml_array(scale(cars$speed), device = "cpu")
#' loss <- function(p) mean((p$a + p$b * x - cars$dist)^2)
#' step <- array_compile(function(p, rate) Map(\(w, g) w - rate * g, p, array_grad(loss)(p)))
#' p <- list(a = 0, b = 0)
#' for (round in 1:100) p <- step(p, 0.1)
#' sapply(p, as.numeric)
#' @export
array_compile <- function(f) {
  check_function(f)
  state <- new.env(parent = emptyenv())
  function(...) run_compiled(f, state, list(...))
}

max_traces <- 32

# Saved functions call this by its name, so that and its arguments must stay.
run_compiled <- function(f, state, arguments) {
  # Within another trace, it is part of that.
  if (checked(rs_is_tracing())) {
    return(call_with(f, arguments))
  }
  # The graphs hang on a weak reference, which is saved without them.
  cache <- checked(rs_weak_value(state$cache))
  if (is.null(cache)) state$cache <- checked(rs_weak_new(state, cache <- new.env(parent = emptyenv())))

  fixes_counts <- isTRUE(cache$fixes_counts)
  signature <- checked(rs_compiled_signature(arguments, fixes_counts))
  if (!signature$has_counts) {
    return(traced_result(f, cache, arguments, signature, fixes_counts)[[1]])
  }

  # A whole number is first traced as data. If `f` needs its value, as for a count of steps or in `x[-k]`, all are fixed
  # from then on.
  result <- tryCatch(traced_result(f, cache, arguments, signature, fixes_counts), ggml_error = function(error) {
    if (inherits(error, c("ggml_error_memory", "ggml_error_device"))) stop(error)
  })
  if (!is.null(result)) {
    return(result[[1]])
  }
  on.exit(cache$fixes_counts <- FALSE)
  cache$fixes_counts <- TRUE
  result <- run_compiled(f, state, arguments)
  on.exit()
  result
}

# A list of the result, from a trace that suits the arguments or else from a new one.
traced_result <- function(f, cache, arguments, signature, fixes_counts) {
  for (trace in cache$traces) {
    replayed <- if (identical(trace$key, signature$key)) replay(trace, signature)
    if (!is.null(replayed)) {
      return(replayed)
    }
  }
  trace <- new_trace(f, arguments, fixes_counts)
  remember(cache, c(trace, list(key = signature$key)))
  replay(trace, signature)
}

# A list of the result, or NULL if the trace is for other types or devices.
replay <- function(trace, signature) checked(rs_compiled_replay(trace$graph, signature$variables, trace$result))

remember <- function(cache, trace) {
  cache$traces <- utils::head(c(list(trace), cache$traces), max_traces)
  cache$count <- sum(cache$count, 1)
  if (cache$count == max_traces + 1) {
    warning(call. = FALSE, sprintf(
      "a compiled function has been traced %d times, since the shapes, names or fixed arguments keep changing. %s",
      cache$count, "See `?array_compile`."
    ))
  }
}

new_trace <- function(f, arguments, fixes_counts) {
  with_trace(function(trace) {
    traced <- checked(rs_compiled_placeholders(arguments, fixes_counts))
    result <- call_with(f, traced$arguments)
    list(graph = checked(rs_compiled_new(traced$placeholders, result)), result = result)
  })
}
