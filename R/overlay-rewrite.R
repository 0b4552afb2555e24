# The few changes to a lifted closure's code that an overlay cannot make by itself.
#
# | Written             | Becomes                              | Since                                     |
# |---------------------|--------------------------------------|-------------------------------------------|
# | `family$linkinv(x)` | `lifted(family$linkinv)(x)`          | The function has no name to bind          |
# | `FUN(x)`            | `callee(FUN)(x)`                     | The name is that of a variable            |
# | `for (v in x)`      | `for (v in iterated(x))`             | `for` does not dispatch                   |
# | `x[i] <- v`         | `part(x, i) <- v` if `v` is an array | A closure as `[<-` would copy a plain `x` |
# | `UseMethod("f")`    | The same, after `lift_methods()`     | Methods are found by no name in the code  |

# These are never lifted, and their names are never taken for those of variables.
syntax <- c(
  "{", "(", "if", "for", "while", "repeat", "break", "next", "return", "function", "<-", "<<-", "=", "&&", "||", "!",
  "+", "-", "*", "/", "^", "%%", "%/%", "<", ">", "<=", ">=", "==", "!=", "&", "|", ":", "$", "$<-", "@", "@<-",
  "[<-", "[[<-", "::", ":::", "~", ".Internal", "UseMethod", "missing", "switch", "quote", "substitute"
)
quoting <- c("~", "quote", "bquote", "substitute", "expression", "alist", "::", ":::")

# A function of ours, by a name that any code can see.
ours <- function(name) call(":::", quote(ggmlrs), as.name(name))

call_ours <- function(name, ...) as.call(list(ours(name), ...))

# The `definition` of the function as a call, the names of the functions that are `called`, and whether it `is_plain`,
# so that lifting would change nothing.
rewritten_function <- function(formals, body) {
  original <- call("function", formals, body)
  variables <- variables_in(c(formals, list(body)))
  found <- list2env(list(called = character()))
  definition <- rewritten(original, list(variables = variables, found = found))
  called <- setdiff(found$called, c(variables, names(formals), syntax))
  is_plain <- length(called) == 0 && identical(definition, original) && ".Internal" %in% all.names(body)
  list(definition = definition, called = called, is_plain = is_plain)
}

# Of a list of expressions. `all.vars()` would pass over defaults, and over the `a` of `f(a)(b)`.
variables_in <- function(parts) {
  variables <- character()
  while (length(parts) > 0) {
    variables <- c(variables, vapply(parts[vapply(parts, is.name, NA)], as.character, "", USE.NAMES = FALSE))
    parts <- unlist(lapply(parts, evaluated_parts), recursive = FALSE, use.names = FALSE)
  }
  unique(variables)
}

# Those of a call or of formals, but for the name of a function.
evaluated_parts <- function(code) {
  if (is.pairlist(code)) {
    as.list(code)
  } else if (is.call(code) && !identical(code[[1]], quote(`::`))) {
    if (is.name(code[[1]])) as.list(code)[-1] else as.list(code)
  }
}

# `context` has the `variables` that the code may see, the `first` argument of its function, and where to note what was
# `found`.
rewritten <- function(code, context) {
  if (!is.call(code)) {
    return(code)
  }
  if (!is.name(code[[1]])) {
    code[[1]] <- call_ours("lifted", rewritten(code[[1]], context))
    return(with_rewritten(code, -1, context))
  }
  name <- as.character(code[[1]])
  if (name %in% quoting) {
    context$found$called <- c(context$found$called, all.names(code))
    return(code)
  }
  switch(name,
    "function" = rewritten_definition(code, context),
    "+" = , "-" = , "*" = , "/" = rewritten_terms(code, context),
    "<-" = , "<<-" = , "=" = rewritten_assignment(code, context),
    "for" = `[[<-`(with_rewritten(code, 4, context), 3, call_ours("iterated", rewritten(code[[3]], context))),
    ".Internal" = `[[<-`(code, 2, with_rewritten(code[[2]], -1, context)),
    "UseMethod" = rewritten_dispatch(code, context),
    ".Call" = rewritten_routine(with_rewritten(code, -1, context)),
    rewritten_call(with_rewritten(code, -1, context), name, context)
  )
}

# A call or a list of formals, with the parts at these positions rewritten.
with_rewritten <- function(code, positions, context) {
  for (position in seq_along(code)[positions]) {
    if (is.call(code[[position]])) code[[position]] <- rewritten(code[[position]], context)
  }
  code
}

# A sum of many terms nests to the left, and recursion would run out of stack after some 150.
rewritten_terms <- function(code, context) {
  is_arithmetic <- function(code) {
    is.call(code) && length(code) == 3 && is.name(code[[1]]) && as.character(code[[1]]) %in% c("+", "-", "*", "/")
  }
  operations <- list()
  while (is_arithmetic(code) && is_arithmetic(code[[2]])) {
    operations[[length(operations) + 1]] <- code
    code <- code[[2]]
  }
  code <- with_rewritten(code, -1, context)
  for (operation in rev(operations)) code <- as.call(list(operation[[1]], code, rewritten(operation[[3]], context)))
  code
}

rewritten_call <- function(code, name, context) {
  if (name %in% context$variables && !name %in% syntax) {
    code[[1]] <- call_ours("callee", code[[1]])
  } else {
    context$found$called <- c(context$found$called, name)
  }
  code
}

rewritten_definition <- function(code, context) {
  context$variables <- c(context$variables, names(code[[2]]))
  context$first <- names(code[[2]])[1]
  if (length(code[[2]]) > 0) code[[2]] <- as.pairlist(with_rewritten(as.list(code[[2]]), TRUE, context))
  with_rewritten(code, 3, context)
}

rewritten_assignment <- function(code, context) {
  code <- with_rewritten(code, 3, context)
  if (!is.call(code[[2]])) {
    return(code)
  }
  code[[2]] <- rewritten_target(code[[2]], context)
  by_parts <- with_parts(code[[2]])
  if (identical(by_parts, code[[2]]) || !is.language(code[[3]])) {
    return(code)
  }
  assignment <- function(target) as.call(list(code[[1]], target, quote(.assigned)))
  gets_array <- call_ours("is_array", call("<-", quote(.assigned), code[[3]]))
  call("if", gets_array, assignment(by_parts), assignment(code[[2]]))
}

# The functions of a target must keep their names, from which R makes those of the replacement functions.
rewritten_target <- function(target, context) {
  if (!is.call(target) || length(target) < 2) {
    return(target)
  }
  if (is.name(target[[1]])) context$found$called <- c(context$found$called, paste0(target[[1]], c("", "<-")))
  target[[2]] <- rewritten_target(target[[2]], context)
  with_rewritten(target, -(1:2), context)
}

with_parts <- function(target) {
  if (!is.call(target) || length(target) < 2) {
    return(target)
  }
  if (identical(target[[1]], quote(`[`))) target[[1]] <- ours("part")
  if (identical(target[[1]], quote(`[[`))) target[[1]] <- ours("element")
  `[[<-`(target, 2, with_parts(target[[2]]))
}

rewritten_dispatch <- function(code, context) {
  object <- if (length(code) > 2) code[[3]] else if (!is.null(context$first)) as.name(context$first)
  if (identical(object, quote(...))) object <- quote(..1)
  if (!is.name(object)) {
    return(code)
  }
  lift <- call_ours("lift_methods", code[[2]], object, quote(base::parent.frame()))
  if (length(code) == 2) lift <- call("if", call("!", call("missing", object)), lift)
  bquote(if (base::is.null(.dispatched <- .(lift))) .(code) else UseMethod(.(code[[2]]), .dispatched))
}

# The links and deviances that stats has in C.
rewritten_routine <- function(code) {
  name <- if (length(code) > 1 && is.name(code[[2]])) as.character(code[[2]])
  if (!isTRUE(name %in% names(family_routines))) {
    return(code)
  }
  arguments <- as.list(code)[-(1:2)]
  on_arrays <- as.call(c(call("[[", ours("family_routines"), name), arguments))
  call("if", as.call(c(ours("has_array"), arguments)), on_arrays, code)
}

# Rewritten code as the user wrote it.
as_original <- function(code) {
  if (!is.call(code)) {
    return(code)
  }
  calls_ours <- function(code, name) is.call(code) && identical(code[[1]], ours(name))
  if (any(vapply(c("lifted", "callee", "iterated"), calls_ours, NA, code = code))) {
    return(as_original(code[[2]]))
  }
  if (identical(code[[1]], quote(`if`)) && calls_ours(code[[2]], "is_array")) {
    return(as_original(`[[<-`(code[[4]], 3, code[[2]][[2]][[3]])))
  }
  for (position in seq_along(code)) if (is.call(code[[position]])) code[[position]] <- as_original(code[[position]])
  code
}
