# Compiled functions that carry a tree of arrays from call to call, as a trainer's step does its parameters.
#
# The tree is the first argument, and its next value is the first item of the result. No other code has its R objects.
# So if the two differ only in their values, a call puts the new ones into the old objects. It then neither makes an
# object for each array nor looks at its attributes, which would take longer than a small model takes on a GPU.

# The same values in new R objects.
own_objects <- function(tree) array_eval(map_leaves(tree, is_array, array_constant))[[1]]

# The signature of all the arguments. That of the `carried` tree is kept for as long as that is the same object.
carrying_signature <- function(cache, arguments, fixes_counts) {
  carried <- cache$carried
  is_known <- !is.null(carried) && carried$fixes_counts == fixes_counts &&
    checked(rs_is_same_object(carried$tree, arguments[[1]]))
  if (!is_known) {
    carried <- checked(rs_compiled_signature(arguments[[1]], fixes_counts))
    cache$carried <- carried <- c(carried, list(tree = arguments[[1]], fixes_counts = fixes_counts))
  }
  others <- checked(rs_compiled_signature(arguments[-1], fixes_counts))
  list(
    key = list(carried$key, others$key), variables = c(carried$variables, others$variables),
    has_counts = carried$has_counts || others$has_counts, carried = carried
  )
}

# A new trace, which gives the next tree as one handle if that fits into the objects of the `carried` one.
with_carried_packed <- function(trace, carried, fixes_counts) {
  if (trace$has_array_attributes) {
    return(trace)
  }
  following <- checked(rs_compiled_signature(trace$result[[1]], fixes_counts))
  types <- function(signature) vapply(signature$variables, typeof, "")
  fits <- identical(following$key, carried$key) && identical(types(following), types(carried)) &&
    all(vapply(carried$variables, function(x) is_array(x) && checked(rs_array_is(x, "held")), NA))
  if (fits) {
    trace$packed <- length(carried$variables)
    trace$result[1] <- list(NULL)
  }
  trace
}

# The tree to carry on with, from the one that a call was given and what it gave. The old values are released at once.
carried_on <- function(old, new) {
  if (!is.list(new)) {
    checked(rs_compiled_unpack(new, old))
    return(old)
  }
  # While NaNs are looked for, the call is not compiled, and users' code has had these very objects.
  if (finds_nan()) {
    return(own_objects(new))
  }
  checked(rs_array_release(old))
  new
}
