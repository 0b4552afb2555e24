# Calling a user's function on arrays that are being traced.

check_function <- function(f, name = "f") if (!is.function(f)) must_be(name, "a function", f)

# A trace is open only within a scope.
is_tracing <- function() scope$is_open && checked(rs_is_tracing())

# Calls `body` with the id of a new trace, and closes that however the call ends. An interrupt just after the opening or
# just before the closing would leave it open for good, so interrupts are taken only within `body`.
with_trace <- function(body) {
  traced <- function() {
    if (!is_tracing()) scope$failure <- scope$texts <- NULL
    trace <- checked(rs_trace_open())
    on.exit(checked(rs_trace_close(trace)))
    allowInterrupts(body(trace))
  }
  in_scope(suspendInterrupts(traced()))
}

# Evaluates `code` with some of the scope's settings changed.
with_settings <- function(settings, code) {
  before <- mget(names(settings), scope, ifnotfound = list(NULL))
  on.exit(list2env(before, scope))
  list2env(settings, scope)
  code
}

# As with_trace(), for a gradient. Derivatives that users give are traced to as many `orders` as are being taken.
with_gradient_trace <- function(body) {
  with_trace(function(trace) {
    orders <- scope$orders
    on.exit(scope$orders <- orders)
    scope$orders <- orders + 1
    body(trace)
  })
}

# Calls `f` without writing the values into the call, which a traceback would have to print.
call_with <- function(f, arguments, envir = baseenv()) {
  references <- vector("list", length(arguments))
  for (position in seq_along(references)) references[[position]] <- call("[[", quote(.arguments), position)
  call <- as.call(c(quote(f), `names<-`(references, names(arguments))))
  eval(call, list(f = f, .arguments = arguments), envir)
}

# Calls a user's function as traced code. If a handler of its own has caught a failure of the trace, it has gone another
# way than it would with plain values, so the failure is signalled again.
call_traced <- function(f, arguments) {
  if (!is.primitive(f)) {
    home <- list(topenv(environment(f)))
    scope$home <- if (is.null(scope$home)) home else unique(c(scope$home, home))
  }
  signal_failure <- function(error = NULL) {
    if (!is.null(scope$failure) && !identical(error, scope$failure) && is_tracing()) stop(scope$failure)
  }
  caught <- scope$caught
  on.exit(scope$caught <- caught)
  scope$caught <- NULL
  result <- withCallingHandlers(call_with(lifted(f), arguments, scope$root), error = signal_failure)
  if (!is.null(scope$failure)) signal_failure()
  if (length(scope$caught) > 0 && is_tracing()) check_caught_errors(scope$caught, f, arguments)
  result
}

# The value of `code`, or of `otherwise` if that fails with one of these classes. That is no failure of the trace.
or_else <- function(code, classes, otherwise) {
  failure <- scope$failure
  result <- tryCatch(list(code), error = function(error) if (!inherits(error, classes)) stop(error))
  if (!is.null(result)) {
    return(result[[1]])
  }
  if (scope$is_open) scope$failure <- failure
  otherwise
}

# Computes the results of an outermost transformation, while the R functions that their graph calls still exist.
finished <- function(result) {
  force(result)
  if (!is_tracing()) {
    checked(rs_array_eval(result))
    check_for_nan(result)
  }
  result
}

# The position of the argument that goes to the first parameter of `f`.
first_argument <- function(f, arguments) {
  if (length(arguments) == 0) refuse("argument", "there is no argument to take the gradient by.")
  if (is.null(names(arguments))) {
    return(1)
  }
  parameter <- names(formals(args(innermost(f))))[1]
  positions <- matched_positions(f, arguments)
  position <- if (parameter == "...") positions[1] else positions[parameter]
  if (is.na(position)) refuse("argument", "there is no argument `%s` to take the gradient by.", parameter)
  position
}

# The user's function within those that we have made from it, which pass all their arguments on.
innermost <- function(f) {
  is_wrapper <- function(f) {
    identical(names(formals(f)), "...") && identical(parent.env(environment(f)), topenv()) &&
      is.function(environment(f)$f)
  }
  while (is_wrapper(f)) f <- environment(f)$f
  f
}

# The positions of the arguments in the order of the parameters of `f`, and named by those.
matched_positions <- function(f, arguments) {
  call <- as.call(c(quote(f), stats::setNames(as.list(seq_along(arguments)), names(arguments))))
  definition <- args(innermost(f))
  if (is.null(definition)) {
    return(seq_along(arguments))
  }
  matched <- tryCatch(match.call(definition, call), error = function(error) refuse("argument", "%s.", error$message))
  unlist(as.list(matched)[-1])
}

random_seed <- function() get0(".Random.seed", globalenv(), inherits = FALSE)

restore_seed <- function(seed) assign(".Random.seed", seed, globalenv()) # nolint: object_name.

# Evaluates `code` after setting a seed, unless that is NULL, and then puts R's generator back.
with_seed <- function(seed, code) {
  if (!is.null(seed)) {
    seed <- as_whole(seed, "seed", -.Machine$integer.max, .Machine$integer.max)
    before <- random_seed()
    on.exit(if (is.null(before)) rm(".Random.seed", envir = globalenv()) else restore_seed(before))
    set.seed(seed, "Mersenne-Twister", "Inversion")
  }
  code
}

# Evaluates `code`, which traces a function that will not be called again, and warns if it draws R's random numbers.
warn_if_random <- function(code) {
  seed <- random_seed()
  force(code)
  if (!identical(seed %or% scope$first_seed, random_seed())) {
    warning(warningCondition(class = "ggml_warning_random", paste(
      "a function used R's random generator while it was traced, which will not happen again at later calls or steps.",
      "Use `array_rnorm()` and its like, or pass the numbers in."
    )))
  }
  code
}
