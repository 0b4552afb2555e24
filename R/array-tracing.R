# Calling a user's function on arrays that are being traced.

check_function <- function(f) if (!is.function(f)) must_be("f", "a function", f)

# Calls `body` with the id of a new trace, and closes that however the call ends. An interrupt just after the opening or
# just before the closing would leave it open for good, so interrupts are taken only within `body`.
with_trace <- function(body) {
  traced <- function() {
    trace <- checked(rs_trace_open())
    on.exit(checked(rs_trace_close(trace)))
    allowInterrupts(body(trace))
  }
  suspendInterrupts(traced())
}

# Calls `f` without writing the values into the call, which an error would then print.
call_with <- function(f, arguments) {
  f <- with_generics(f)
  do.call(function(...) f(...), arguments, quote = TRUE)
}

# Where the package is not attached, as on a worker, `f` would find base R's functions, which cannot be traced.
with_generics <- function(f) {
  if (is.primitive(f) || !identical(get0("pmax", environment(f)), base::pmax)) {
    return(f)
  }
  finds_base <- function(name) identical(get0(name, environment(f)), get(name, baseenv()))
  generics <- mget(Filter(finds_base, base_generics), topenv(), inherits = TRUE)
  `environment<-`(f, list2env(generics, parent = environment(f)))
}

# The position of the argument that goes to the first parameter of `f`.
first_argument <- function(f, arguments) {
  if (length(arguments) == 0) refuse("argument", "there is no argument to take the gradient by.")
  if (is.null(names(arguments))) {
    return(1)
  }
  # Our own wrappers pass everything on.
  while (identical(names(formals(f)), "...") && identical(parent.env(environment(f)), topenv())) f <- environment(f)$f
  call <- as.call(c(quote(f), stats::setNames(as.list(seq_along(arguments)), names(arguments))))
  matched <- tryCatch(match.call(args(f), call), error = function(error) refuse("argument", "%s.", error$message))
  parameter <- names(formals(args(f)))[1]
  position <- if (parameter == "...") matched[[2]] else matched[[parameter]]
  if (is.null(position)) refuse("argument", "there is no argument `%s` to take the gradient by.", parameter)
  position
}
