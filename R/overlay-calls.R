# The functions through which R code calls others or evaluates code. Their versions lift what they call.

calling_versions <- function() {
  list(
    match.fun = always(match_lifted), do.call = always(call_lifted), eval = always(evaluate_lifted),
    parent.env = always(parent_beyond_overlay),
    deparse = function(original) function(expr, ...) original(as_original(expr), ...)
  )
}

parent_beyond_overlay <- function(env) {
  parent <- parent.env(env)
  if (is.null(parent[[".overlay"]])) parent else parent.env(parent)
}

# nolint start: object_name.

match_lifted <- function(FUN, descend = TRUE) {
  if (is.function(FUN)) {
    return(lifted(FUN))
  }
  name <- if (is_string(FUN) || is.name(FUN)) FUN else eval.parent(substitute(substitute(FUN)))
  if (!is_string(name) && !is.name(name)) must_be("FUN", "a function, or the name of one", FUN)
  lifted(get(as.character(name), parent.frame(2), mode = "function"))
}

# nolint end

# Arrays stay out of the call, which a traceback would have to print.
call_lifted <- function(what, args, quote = FALSE, envir = parent.frame()) {
  f <- lifted(if (is_string(what)) get(what, envir, mode = "function") else what)
  if (!is.list(args) || !holds_array(args)) {
    return(do.call(f, args, quote, envir))
  }
  written <- lapply(args, if (quote) enquote else identity)
  for (position in which(vapply(args, holds_array, NA))) {
    written[[position]] <- call("[[", as.name(".arguments"), position)
  }
  name <- if (is_string(what)) what else ".f"
  eval(as.call(c(as.name(name), written)), stats::setNames(list(f, args), c(name, ".arguments")), envir)
}

# Code that has any of these must run in the very environment that it was meant for.
frame_functions <- c(
  "missing", "nargs", "on.exit", "parent.frame", "sys.call", "sys.function", "match.call", "substitute", "environment",
  "rm", "<<-"
)

evaluate_lifted <- function(expr, envir = parent.frame(),
                            enclos = if (is.list(envir) || is.pairlist(envir)) parent.frame() else baseenv()) {
  if (!is.environment(envir) && (is.call(expr) || is.expression(expr))) {
    envir <- eval(as.call(list(environment)), envir, enclos)
  }
  if (is.expression(expr)) {
    return(Reduce(function(last, code) evaluate_lifted(code, envir), as.list(expr), NULL))
  }
  # An environment that does not reach base R could not run rewritten code.
  is_liftable <- scope$is_open && is.call(expr) && exists(":::", envir) && !any(all.names(expr) %in% frame_functions)
  if (is_liftable) eval_lifted(expr, envir) else eval(expr, envir, enclos)
}

# An S4 generic takes the method that the plain values would, lifted, unless it has one for arrays.
generic_version <- function(generic) {
  function(...) {
    if (!has_array(..., .test = holds_array)) {
      return(generic(...))
    }
    given <- lapply(matched_positions(generic, list(...)), function(position) ...elt(position))
    method_for <- function(class_of) {
      class_at <- function(name) if (name %in% names(given)) class_of(given[[name]]) else "missing"
      methods::selectMethod(generic, vapply(generic@signature, class_at, ""), optional = TRUE)
    }
    own <- method_for(function(x) class(x)[1])
    method <- method_for(function(x) class(if (is_array(x)) stand_in(x) else x)[1])
    takes_arrays <- !is.null(own) && any(c("ggml_array", "ggml_sparse") %in% own@defined)
    if (is.null(method) || takes_arrays) generic(...) else lifted_method(method, generic)(...)
  }
}

# A generic that was made from a function, as Matrix makes one from `diag()`, has a copy of that as its default.
lifted_method <- function(method, generic) {
  is_default <- all(method@defined == "ANY") && isNamespaceLoaded(generic@package)
  original <- if (is_default) get0(generic@generic, asNamespace(generic@package))
  lifted(if (is.function(original) && !isS4(original)) original else method@.Data)
}
