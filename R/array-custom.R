#' Give a function a derivative of your own
#'
#' The result is `f`, except that gradients take `gradient` in place of following the code of `f`. Use it for a function
#' that cannot be traced, or whose own derivative would be slow or inaccurate.
#'
#' `gradient` is written in one of two ways:
#'
#' - With the arguments of `f`, it gives the derivative. That is the slope of each element if `f` works element by
#'   element, or the gradient if `f` gives one number.
#' - With one more argument at its end, which has no default, it is given there the gradient of the loss by the result
#'   of `f`, and gives the gradient of the loss by the argument. This suits any function.
#'
#' Either way it answers for the first argument, or gives a list with an element for each argument, in which `NULL`
#' stands for zero. If `f` takes or gives nested lists, write it in the second way, and give a list.
#'
#' Both functions are first tried on arrays. One that fails there, as one that calls C code does, is given plain values
#' and runs on the host, also within compiled code and loops. It must then give results of one length for arguments of
#' one length, and cannot compute with arrays itself. Second derivatives need a `gradient` that can be traced.
#' @param f A function of numbers that gives numbers.
#' @param gradient A function, as above.
#' @returns A function with the arguments of `f`. For plain arguments it gives what `f` does.
#' @examples
#' # An integral, whose derivative is its integrand.
#' area <- array_custom(\(upper) integrate(\(t) exp(-t^3), 0, upper)$value, \(upper) exp(-upper^3))
#' array_value_grad(\(x) area(2 * x))(0.5)
#'
#' # Rounding, through which the gradient passes unchanged.
#' straight_through <- array_custom(round, \(x, digits, cotangent) cotangent)
#' array_grad(\(x) sum(straight_through(x, 1)^2))(c(0.12, 0.78))
#' @export
array_custom <- function(f, gradient) {
  check_function(f)
  check_function(gradient, "gradient")
  function(...) run_custom(f, gradient, list(...))
}

# Saved functions call this by its name, so that and its arguments must stay.
run_custom <- function(f, gradient, arguments) {
  if (!holds_array(arguments) && !is_tracing()) {
    return(call_with(f, arguments))
  }
  in_scope({
    value <- on_arrays_or_host(f, map_leaves(arguments, is_array, array_constant))
    is_target <- vapply(arguments, function(argument) length(leaves_of(argument, has_gradient)) > 0, NA)
    leaves <- numbers_in(value, "f()")
    shares <- function(result, cotangent) {
      cotangent <- with_leaves(value, is_given, cut_like(cotangent, leaves))
      custom_shares(f, gradient, arguments, cotangent, which(is_target))
    }
    if (any(is_target)) {
      result <- with_derivative(leaves_joined(leaves), leaves_of(arguments, has_gradient), shares)
      value <- with_leaves(value, is_given, cut_like(result, leaves))
    }
    finished(value)
  })
}

# In a loop's body, only the loop knows whether an array has one.
has_gradient <- function(x) is.double(x) && is_traced(x)

# The share of each array that has a gradient, among the arguments at the positions `targets`.
custom_shares <- function(f, gradient, arguments, cotangent, targets) {
  name <- cotangent_parameter(f, gradient, length(arguments))
  takes_cotangent <- !is.null(name)
  further <- if (takes_cotangent) stats::setNames(list(cotangent), name)
  answers <- on_arrays_or_host(gradient, c(arguments, further))
  if (!is.list(answers)) answers <- list(answers)
  # The answers are in the order of the parameters of `f`, which need not be that of the call.
  order <- order(matched_positions(f, arguments))
  share <- function(position) {
    place <- order[position]
    if (place > length(answers)) return(lapply(leaves_of(arguments[[position]], has_gradient), unknown_share))
    leaves <- leaves_of(arguments[[position]], is_numbers)
    parts <- numbers_in(answers[[place]] %or% lapply(lengths(leaves), numeric), "gradient()")
    if (length(parts) != length(leaves)) refuse("shape", "`gradient` must give the structure of argument %d.", place)
    if (!takes_cotangent) parts <- lapply(parts, by_chain_rule, cotangent)
    Map(summed_like, parts, leaves)[vapply(leaves, has_gradient, NA)]
  }
  unlist(lapply(targets, share), recursive = FALSE)
}

# The name of the last parameter of `gradient`, if that has no default and is beyond those of `f`, or else beyond the
# `count` arguments that `f` was given and none of its own.
cotangent_parameter <- function(f, gradient, count) {
  parameters <- function(f) as.list(formals(args(f)))[names(formals(args(f))) != "..."]
  own <- parameters(gradient)
  last <- utils::tail(own, 1)
  is_further <- length(own) > length(parameters(f)) || (length(own) > count && !names(last) %in% names(parameters(f)))
  if (length(own) > 1 && is_further && identical(as.character(last), "")) names(last)
}

# If no derivative was given by an argument, a gradient by it must not come out as a number.
unknown_share <- function(target) {
  if (!is_abstract(target)) {
    refuse("argument", "`gradient` must give a list with a derivative for each argument that has a gradient.")
  }
  table_op("tile", NaN, length(target))
}

by_chain_rule <- function(slopes, cotangent) {
  if (is.list(cotangent) || !(length(cotangent) == 1 || length(slopes) %in% c(1, length(cotangent)))) {
    refuse("shape", "`f` does not work element by element, so `gradient` must take the cotangent too.")
  }
  times(flattened(cotangent), flattened(slopes))
}

# The share of a single number is the sum over the elements that it was recycled to.
summed_like <- function(share, target) {
  if (length(share) != length(target) && length(target) != 1) {
    refuse("shape", "`gradient` gave %.0f values for an argument of %.0f.", length(share), length(target))
  }
  if (length(target) == 1) sum(flattened(share)) else flattened(share)
}

# `value`, whose gradient goes to `targets`. `shares` is given that value and its cotangent, and gives a list. If it may
# call the function that it is the derivative of, it is traced only to as many orders as gradients are being taken.
with_derivative <- function(value, targets, shares, may_recur = TRUE) {
  value <- array_cast(value, wide_type(value))
  if (may_recur) scope$has_custom <- TRUE
  rule <- if (scope$orders > 0 || !may_recur) {
    with_trace(function(trace) {
      placeholders <- checked(rs_trace_placeholders(trace, list(value, value)))
      list(trace, placeholders, with_settings(list(orders = scope$orders - 1), call_with(shares, placeholders)))
    })
  }
  checked(rs_body_gradient(rule, value, targets))
}

on_arrays_or_host <- function(f, arguments) {
  or_else(call_traced(f, arguments), "error", {
    example <- call_with(f, map_leaves(arguments, is_array, example_of))
    leaves <- numbers_in(example, "f()")
    flat <- function(...) as.double(unlist(leaves_of(f(...), is_given)))
    elements <- on_host(flat, arguments, sum(lengths(leaves)), function() as.double(unlist(leaves)))
    with_leaves(example, is_given, cut_like(elements, leaves))
  })
}

# The plain values that an array has in the call that is being traced.
example_of <- function(x) like_plain(checked(rs_trace_example(x)), x)

like_plain <- function(values, x) {
  storage.mode(values) <- typeof(x)
  `attributes<-`(values, attributes(x)[names(attributes(x)) != "class"])
}

# The `count` doubles that `f` gives for the plain values of `arguments`, as an array. Where those can be read, it is
# what `now` gives. Otherwise the graph calls `f` when it runs.
on_host <- function(f, arguments, count, now = function() call_with(f, map_leaves(arguments, is_array, plain))) {
  arrays <- leaves_of(arguments, is_array)
  if (!any(vapply(arrays, is_traced, NA))) {
    return(beside(now(), arrays))
  }
  if (isTRUE(scope$is_exporting)) refuse("unsupported", "ONNX has no way to express %s.", place_text(users_call()))
  callback <- host_callback(f, map_leaves(arguments, is_array, description_of))
  owner <- new.env(parent = emptyenv())
  scope$callbacks <- c(scope$callbacks, owner)
  checked(rs_array_callback(checked(rs_weak_new(owner, callback)), arrays, count))
}

description_of <- function(x) structure(function(values) like_plain(values, x), class = "array_description")

# It gives a condition back, since it must not jump over the graph that is running.
host_callback <- function(f, described) {
  force(f)
  is_described <- function(leaf) inherits(leaf, "array_description")
  descriptions <- leaves_of(described, is_described)
  function(values) {
    tryCatch(error = identity, interrupt = identity, {
      restored <- Map(function(restore, own) restore(own), descriptions, values)
      as.double(call_with(f, with_leaves(described, is_described, restored)))
    })
  }
}

# Plain values as an array of the type and on the device that `arrays` have together.
beside <- function(values, arrays) {
  if (length(arrays) == 0) {
    return(as_array(values))
  }
  empty <- joined(lapply(arrays, function(array) flattened(array)[0]))
  joined(list(array_constant(empty / 1), values))
}
