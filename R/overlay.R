# The overlay, through which traced code finds our versions of R's functions without any being masked.
#
# A closure is lifted by copying it, with an environment between it and its own. That overlay has a promise for each
# function that the closure calls by name, which gives our version of the function, or else the function lifted in
# turn. Functions are known by their values, so one that the user has defined under the same name stays theirs.

# What lasts from one trace to the next. Both tables are keyed by address, and are emptied when they grow large.
#' @importFrom utils clrhash gethash numhash sethash
lifting <- new.env(parent = emptyenv())
max_remembered <- 4000

# These only pass lazy arguments on, or look at the calls that are under way.
never_lifted <- c(
  "stop", "warning", "message", "stopifnot", "withCallingHandlers", "suppressWarnings",
  "suppressMessages", "match.arg", "match.call", "NextMethod", "Recall", "library", "require", "requireNamespace",
  "loadNamespace", "print", "options", "getOption", "system.time"
)
unlifted_packages <- c("cli", "compiler", "graphics", "grDevices", "methods", "tools")

start_lifting <- function() {
  lifting$code <- utils::hashtab("address")
  lifting$functions <- utils::hashtab("address")
  for (f in mget(never_lifted, baseenv())) sethash(lifting$functions, f, f)
  lifting$as_written <- utils::hashtab("address")
  # Each scope fills and empties this, which is quicker than making its own.
  lifting$of_scope <- utils::hashtab("address")
  for (entry in array_versions()) sethash(lifting$functions, entry$original, entry$version)
}

# Runs `code` as a scope, which is the outermost trace or `with_arrays()`. Users' closures are lifted anew for each,
# since what they call may have been redefined.
in_scope <- function(code) {
  if (scope$is_open) {
    return(code)
  }
  scoped <- function() {
    # Compiling a lifted closure would take longer than running it once.
    jit <- compiler::enableJIT(0)
    on.exit({
      close_scope()
      compiler::enableJIT(jit)
    })
    open_scope()
    allowInterrupts(code)
  }
  suspendInterrupts(scoped())
}

scope <- list2env(list(is_open = FALSE, finds_nan = FALSE), parent = emptyenv())

open_scope <- function() {
  if (is.null(lifting$of_scope) || numhash(lifting$code) + numhash(lifting$functions) > max_remembered) start_lifting()
  list2env(envir = scope, list(
    is_open = TRUE, first_frame = sys.nframe(), functions = lifting$of_scope, overlays = list(), orders = 0,
    finds_nan = finds_nan()
  ))
  # Traced functions are called from here, so that a generic among them has an overlay for its methods.
  scope$root <- new_overlay(character(), globalenv())
}

# A closure that was made within the scope may outlive it. With its overlay empty, it is an ordinary one.
close_scope <- function() {
  if (scope$finds_nan) rs_trace_site(NULL)
  if (scope$is_open) clrhash(scope$functions)
  rs_clear_environments(c(scope$overlays, list(scope)))
  scope$is_open <- scope$finds_nan <- FALSE
}

clear_environment <- function(environment) rm(list = names(environment), envir = environment)

# What traced code calls in place of `f`.
lifted <- function(f) {
  if (!scope$is_open || !is.function(f)) {
    return(f)
  }
  known <- gethash(lifting$functions, f)
  if (is.null(known)) known <- gethash(scope$functions, f)
  if (is.null(known)) {
    lasts <- is_lasting(f)
    known <- if (needs_lifting(f)) lifted_closure(f, lasts) else if (is_s4_generic(f)) generic_version(f) else f
    sethash(if (lasts) lifting$functions else scope$functions, f, known)
  }
  known
}

# A function of R's that has a version, lifted as if it had none.
as_written <- function(f) {
  if (is.null(gethash(lifting$as_written, f))) sethash(lifting$as_written, f, lifted_closure(f))
  gethash(lifting$as_written, f)
}

is_s4_generic <- function(f) isS4(f) && methods::is(f, "genericFunction")

# Only a primitive has no environment.
is_lasting <- function(f) is.null(home <- environment(f)) || isNamespace(home)

needs_lifting <- function(f) {
  own <- environment(f)
  if (is.null(own) || isS4(f) || !is.null(overlay_around(own))) {
    return(FALSE)
  }
  home <- topenv(own)
  !identical(home, environment(lifted)) && !any(environmentName(home) == unlifted_packages)
}

overlay_around <- function(environment) get0(".overlay", environment, mode = "environment")

# The closure itself, if it calls nothing that has to be lifted.
lifted_closure <- function(f, lasts = is_lasting(f)) {
  body <- body(f)
  formals <- formals(f)
  code <- if (is.call(body)) gethash(lifting$code, body)
  if (is.null(code) || !identical(code$formals, formals)) {
    code <- c(list(formals = formals), rewritten_function(formals, body))
    if (is.call(body)) sethash(lifting$code, body, code)
  }
  if (code$is_plain) {
    return(f)
  }
  copy <- eval(code$definition, new_overlay(code$called, environment(f), lasts))
  `attributes<-`(copy, attributes(f))
}

# R gives up on an operator whose two operands have different methods, so these get one.
operator_methods <- c("Ops.ggml_array", "Ops.ggml_complex", "Ops.ggml_sparse", "Ops.ts", "Ops.data.frame")

new_overlay <- function(called, parent, is_lasting = FALSE) {
  overlay <- new.env(TRUE, parent, length(called) + length(operator_methods) + 4L)
  promise <- function(name) delayedAssign(name, lifted(get0(name, parent, mode = "function")), assign.env = overlay)
  # The promises of a lasting overlay may be reached after the scope has closed, when they would lift nothing.
  lasting_promise <- function(name) {
    delayedAssign(name, in_scope(lifted(get0(name, parent, mode = "function"))), assign.env = overlay)
  }
  for (name in called) if (exists(name, envir = parent)) (if (is_lasting) lasting_promise else promise)(name)
  overlay$.overlay <- overlay
  for (method in operator_methods) overlay[[method]] <- operator_version
  if (!is_lasting) scope$overlays[[length(scope$overlays) + 1]] <- overlay
  overlay
}

# Evaluates code as traced code. What it assigns is moved to `envir` afterwards.
eval_lifted <- function(code, envir) {
  rewritten <- rewritten_function(NULL, code)
  inner <- new.env(parent = new_overlay(rewritten$called, envir))
  on.exit({
    assigned <- setdiff(names(inner), ".assigned")
    list2env(mget(assigned, inner), envir)
    checked(rs_clear_environments(list(inner)))
  })
  eval(rewritten$definition[[3]], inner)
}

# Rewritten code calls this for a function whose name is also that of a variable, and so may change.
callee <- function(name) lifted(get(as.character(substitute(name)), parent.frame(), mode = "function"))

# A lifted generic calls this before it dispatches. R looks for methods from the generic's caller on, so the lifted
# methods for the object are put into the overlay there.
#
# An array takes the methods of its plain value, unless it has one of its own. This then gives what to dispatch on.
lift_methods <- function(generic, object, caller) {
  if (!scope$is_open) {
    return()
  }
  overlay <- overlay_around(caller)
  registered <- topenv(parent.frame())[[".__S3MethodsTable__."]]
  own_name <- paste0(generic, ".ggml_array")
  own <- if (is_bare_array(object)) registered[[own_name]]
  if (is.function(own) && ends_dispatch(own)) {
    if (!is.null(overlay)) overlay[[own_name]] <- lifted(own)
    return()
  }
  beyond <- parent.env(overlay %or% caller)
  # Versions go by address, so our own methods must not come from a copy of the namespace, such as testthat makes.
  method <- function(name) {
    found <- if (endsWith(name, ".ggml_array")) registered[[name]]
    if (is.null(found)) found <- get0(name, beyond, mode = "function")
    if (is.null(found)) registered[[name]] else found
  }
  plain_like <- if (is_array(object)) stand_in(object)
  if (!is.null(overlay)) {
    classes <- c(.class2(object), if (!is.null(plain_like)) .class2(plain_like), "default")
    for (name in paste(generic, classes, sep = ".")) overlay[[name]] <- lifted(method(name))
  }
  if (!is.null(plain_like) && is.null(method(own_name))) plain_like
}

# Whether it is a method of ours, and leads to no other.
ends_dispatch <- function(method) {
  identical(environment(method), environment(lifted)) && !any(all.names(body(method)) == "NextMethod")
}

#' Evaluate ordinary R code on arrays
#'
#' Within `expr`, and within all that it calls, the functions of `?array_functions` take [arrays][ggml_array] and give
#' arrays, as they do under [array_grad()]. So the results stay on their device, where `dnorm()` or `matrix()` would
#' otherwise read the values.
#' @param expr An expression. What it assigns is assigned in the calling environment, and `return()` leaves the
#'   calling function. `break` and `next` cannot reach a loop outside it.
#' @returns The value of `expr`.
#' @examples
#' x <- ggml_array(faithful$eruptions, device = "cpu")
#' with_arrays(sum(log(0.35 * dnorm(x, 2, 0.3) + 0.65 * dnorm(x, 4.3, 0.4))))
#' @export
with_arrays <- function(expr) {
  code <- substitute(expr)
  caller <- parent.frame()
  # A `return()` in the code ends only its evaluation, before this has run.
  returns <- "return" %in% all.names(code)
  if (returns) code <- as.call(list(function(value) on_value(value, returns <<- FALSE), code))
  outcome <- in_scope({
    scope$home <- c(scope$home, topenv(caller))
    outcome <- withVisible(eval_lifted(code, caller))
    check_for_nan(outcome$value)
    outcome
  })
  result <- function() if (outcome$visible) outcome$value else invisible(outcome$value)
  if (returns) do.call(return, list(as.call(list(result))), envir = caller)
  result()
}

# `value`, as visible as it is. `then` is evaluated once that is known.
on_value <- function(value, then) {
  outcome <- withVisible(value)
  force(then)
  if (outcome$visible) outcome$value else invisible(outcome$value)
}
