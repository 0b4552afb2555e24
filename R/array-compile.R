#' Compile an R function
#'
#' The result calls `f` once for each combination of shapes, types and devices, on [arrays][ggml_array] that stand for
#' the arguments. From then on it replays the graph that this gave, and runs none of the R code. `f` is ordinary R, as
#' for [array_grad()]. Printing the result shows the source of `f` and its traces.
#'
#' Arrays and plain numbers among the arguments, also in nested lists and data frames, may change freely from call to
#' call. `f` sees both as arrays. Anything else, such as a string, a single `TRUE`, or a list with a class and no
#' arrays, is fixed in the graph, and a new value makes a new one. So are names and other attributes: pass batches of
#' rows through `unname()`. The last 32 graphs are kept, and it warns once if it needs more.
#'
#' `f` may branch on values with `if` and `while`, take logical subscripts, and use a number among its arguments as a
#' count. The trace records each condition that was read, and each call checks those first. If one has changed, `f` is
#' traced again. That is slow when it happens often, so for a condition on data prefer `ifelse()`, [array_if()] or
#' [array_while()]. Positions that come from an argument must be within the array, unless they are single whole numbers.
#'
#' Variables that `f` finds outside itself, or in an environment that it is given, keep the values that they had when it
#' was traced. Side effects happen only then. So do R's own random numbers, which gives a warning: those of
#' [array_rnorm()] and its like are fresh at each call.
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
#' step
#' @export
array_compile <- function(f) {
  check_function(f)
  state <- new.env(parent = emptyenv())
  structure(function(...) run_compiled(f, state, list(...)), class = c("ggml_compiled", "function"))
}

max_traces <- 32

# The graphs hang on a weak reference, which is saved without them.
cache_of <- function(state) {
  cache <- checked(rs_weak_value(state$cache))
  if (is.null(cache)) state$cache <- checked(rs_weak_new(state, cache <- new.env(parent = emptyenv())))
  cache
}

# Saved functions call this by its name, so that and its first three arguments must stay. See `R/array-carrying.R` for
# the last.
run_compiled <- function(f, state, arguments, carries = FALSE) {
  cache <- cache_of(state)
  fixes_counts <- !is.null(cache$fixes_counts)
  signature <- if (carries) {
    carrying_signature(cache, arguments, fixes_counts)
  } else {
    checked(rs_compiled_signature(arguments, fixes_counts))
  }
  if (is_tracing()) {
    return(run_within_trace(f, cache, arguments, signature))
  }
  if (finds_nan()) {
    return(in_scope(finished(call_traced(f, map_leaves(arguments, is_plain_reals, as_array)))))
  }
  if (!signature$has_counts) {
    return(traced_result(f, cache, arguments, signature, fixes_counts)[[1]])
  }

  # A whole number is first traced as data. If that fails, as for `x[-k]`, all are fixed from then on.
  result <- tryCatch(traced_result(f, cache, arguments, signature, fixes_counts), ggml_error = function(error) {
    if (inherits(error, c("ggml_error_memory", "ggml_error_device"))) stop(error)
  })
  if (!is.null(result)) {
    return(result[[1]])
  }
  on.exit(cache$fixes_counts <- NULL)
  cache$fixes_counts <- TRUE
  result <- run_compiled(f, state, arguments, carries)
  on.exit()
  result
}

is_plain_reals <- function(leaf) is.double(leaf) && !is.object(leaf)

# It becomes part of the other trace. One of its own serves if it can, so that captured variables keep their values.
run_within_trace <- function(f, cache, arguments, signature) {
  for (trace in cache$traces) {
    if (trace$is_whole && identical(trace$key, signature$key)) {
      keys <- lapply(seq_len(trace$keys), function(key) fresh_key())
      replayed <- replay(trace, c(signature$variables, keys))
      if (!is.null(replayed)) {
        return(replayed[[1]])
      }
    }
  }
  call_traced(f, arguments)
}

# A list of the result, from a trace that suits the arguments or else from a new one.
traced_result <- function(f, cache, arguments, signature, fixes_counts) {
  for (trace in cache$traces) {
    replayed <- if (identical(trace$key, signature$key)) guarded_replay(trace, signature$variables)
    if (!is.null(replayed)) {
      return(replayed)
    }
  }
  trace <- new_trace(f, arguments, fixes_counts)
  if (!is.null(signature$carried)) trace <- with_carried_packed(trace, signature$carried, fixes_counts)
  remember(cache, c(trace, list(key = signature$key, label = arguments_text(arguments))))
  replay(trace, with_keys(signature$variables, trace$keys))
}

with_keys <- function(variables, count) if (count == 0) variables else c(variables, draw_keys(count))

# A list of the result, or NULL if the trace is for other types or devices.
replay <- function(trace, variables) {
  replayed <- checked(rs_compiled_replay(trace$graph, variables, trace$result, trace$packed))
  if (trace$has_array_attributes && !is.null(replayed)) list(attributes_put_back(replayed[[1]])) else replayed
}

# As replay(), and also NULL if the function would go another way. A call that fails draws no random numbers.
guarded_replay <- function(trace, variables) {
  seed <- if (trace$keys > 0) random_seed()
  variables <- with_keys(variables, trace$keys)
  # A later condition may not even be computable where an earlier one has changed.
  passes <- is.null(trace$guard) || tryCatch(
    identical(lapply(replay(trace$guard, variables), as.double), list(0)),
    error = function(error) FALSE
  )
  replayed <- if (passes) replay(trace, variables)
  if (is.null(replayed) && !is.null(seed)) restore_seed(seed)
  replayed
}

remember <- function(cache, trace) {
  cache$traces <- utils::head(c(list(trace), cache$traces), max_traces)
  cache$count <- sum(cache$count, 1)
  if (cache$count == max_traces + 1) {
    warning(call. = FALSE, sprintf(
      "a compiled function has been traced %d times, since %s keep changing. See `?array_compile`.",
      cache$count, "the shapes, the names, the fixed arguments or the conditions that it reads"
    ))
  }
}

new_trace <- function(f, arguments, fixes_counts) {
  with_trace(function(trace) {
    traced <- checked(rs_compiled_placeholders(trace, arguments, fixes_counts))
    # The examples of the keys are those that the first replay will draw.
    keys <- key_placeholders(trace, key_preview())
    like <- first_array(traced$arguments)
    with_settings(list(next_key = keys$next_key, like = like, has_custom = FALSE, callbacks = NULL), {
      result <- warn_if_random(call_traced(f, traced$arguments))
      compiled <- function(result) {
        tree <- attributes_taken_out(result)
        graph <- checked(rs_compiled_new(c(traced$placeholders, keys$all()), tree))
        list(graph = graph, result = tree, has_array_attributes = any_taken_out(tree))
      }
      guard <- checked(rs_trace_guard())
      c(compiled(result), list(
        guard = if (!is.null(guard)) compiled(guard), keys = length(keys$all()), callbacks = scope$callbacks,
        # It lacks the other ways that `f` could go, or the derivatives that users gave.
        is_whole = is.null(guard) && !scope$has_custom && is.null(scope$callbacks)
      ))
    })
  })
}

# Attributes that hold arrays become part of the tree, so that they are computed too.
attributes_taken_out <- function(tree) {
  taken <- Filter(holds_array, attributes(tree))
  if (is.list(tree)) tree <- `attributes<-`(lapply(unclass(tree), attributes_taken_out), attributes(tree))
  for (name in names(taken)) attr(tree, name) <- NULL
  if (length(taken) == 0) tree else structure(list(tree, attributes_taken_out(taken)), class = "taken_out")
}

any_taken_out <- function(tree) {
  is.list(tree) && (inherits(tree, "taken_out") || any(vapply(unclass(tree), any_taken_out, NA)))
}

attributes_put_back <- function(tree) {
  if (!is.list(tree)) {
    return(tree)
  }
  parts <- lapply(unclass(tree), attributes_put_back)
  if (!inherits(tree, "taken_out")) {
    return(`attributes<-`(parts, attributes(tree)))
  }
  `attributes<-`(parts[[1]], c(attributes(parts[[1]]), parts[[2]]))
}

arguments_text <- function(arguments) {
  text <- function(value) {
    if (is.numeric(value) || is_array(value)) {
      type <- if (is_array(value)) array_type(value) else typeof(value)
      sprintf("%s [%s]", type, paste(dims_of(value), collapse = " x "))
    } else if (is.list(value) && !is.object(value)) {
      sprintf("list(%s)", arguments_text(value))
    } else if (is.atomic(value) && !is.object(value) && length(value) <= 1) {
      deparse1(value)
    } else {
      sprintf("<%s>", class(value)[1])
    }
  }
  texts <- vapply(utils::head(arguments, 12), text, "")
  labels <- if (!is.null(names(texts))) ifelse(nzchar(names(texts)), paste(names(texts), "= "), "")
  toString(c(paste0(labels, texts), if (length(arguments) > 12) "..."))
}

#' @export
print.ggml_compiled <- function(x, ...) {
  f <- environment(x)$f
  writeLines("<ggml_compiled>")
  # A gradient, or the like, is shown by the function that it comes from.
  while (!is.primitive(f) && identical(parent.env(environment(f)), topenv()) && is.function(environment(f)$f)) {
    writeLines(sprintf("%s, where f is", code_text(body(f))))
    f <- environment(f)$f
  }
  writeLines(if (is.null(attr(f, "srcref"))) deparse(f) else as.character(attr(f, "srcref")))
  traces <- rev(cache_of(environment(x)$state)$traces)
  writeLines(sprintf("%d %s", length(traces), if (length(traces) == 1) "trace" else "traces"))
  for (trace in traces) {
    writeLines(paste0("  (", trace$label, ")", if (!is.null(trace$guard)) ", for one outcome of its branches"))
  }
  invisible(x)
}
