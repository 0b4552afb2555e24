#' Loops and branches within a graph
#'
#' R's own `for`, `while` and `if` run while a function is traced, so the graph has every step, and is traced again when
#' a condition changes. These trace their functions just once, and become one node of the graph. They have gradients of
#' any order, and can be nested, compiled and vectorised.
#'
#' - `array_scan()` calls `f(state, slice)` for each slice of `x` along its last axis.
#' - `array_while()` replaces the state by `body(state)` for as long as `test(state)` is true.
#' - `array_if()` gives `yes()` if `test` is true, and otherwise `no()`. Only the branch that is taken is computed.
#'
#' A state keeps its structure and its extents from step to step, and both branches must give the same. A type is
#' widened if a step needs that, for which the function is traced again.
#'
#' The state and the slices have no values while they are traced. So the functions cannot branch on them with R's `if`,
#' and side effects happen only once. They may use any variable outside themselves, with its gradient.
#'
#' A gradient keeps the state of each step. On a GPU each step is started by the host, so a loop over a few numbers is
#' far quicker on the CPU. Plain numbers in a state or in `x` are doubles, so on a GPU without those they take the loop
#' to the CPU. Make them arrays of `"f32"` to keep it there.
#' @param f A function that returns `list(state = , output = )`. Either may be left out.
#' @param init The first state: an [array][ggml_array], plain numbers, or a nested list of such.
#' @param x An array, plain numbers, or a nested list of such, whose last axes have one extent. The slices of a vector
#'   are its elements, and those of a matrix its columns.
#' @param test For `array_while()`, a function of the state that returns one logical value. For `array_if()`, such a
#'   value. A missing one is an error.
#' @param body A function from a state to the next.
#' @param yes,no Functions without arguments.
#' @returns `array_scan()` returns a list of the last `state`, and the `output` of all the steps, stacked along a new
#'   last axis. `array_while()` returns the last state, and `array_if()` the result of a branch.
#' @examples
#' # Exponential smoothing, and the gradient of its error by the weight.
#' error <- function(weight) {
#'   step <- function(level, y) list(state = level + weight * (y - level), output = y - level)
#'   mean(array_scan(step, Nile[1], as.numeric(Nile))$output^2)
#' }
#' array_grad(error)(0.5)
#'
#' # A square root by Newton's method.
#' root <- function(a) array_while(\(x) abs(x^2 - a) > 1e-12, \(x) (x + a / x) / 2, a)
#' array_value_grad(root)(2)
#' @export
array_scan <- function(f, init, x) {
  check_function(f)
  x <- as_lists(x)
  sequences <- numbers_in(x, "x")
  steps <- common_count(vapply(sequences, function(leaf) utils::tail(dims_of(leaf), 1), 1), "`x` is")
  in_scope({
    output <- NULL
    loop <- traced_loop(init, lapply(sequences, first_item), function(state, slices) {
      step <- call_traced(f, list(state, with_leaves(x, is_given, slices)))
      if (!is.list(step) || length(step) == 0 || is.null(names(step)) || !all(names(step) %in% c("state", "output"))) {
        refuse("argument", "`f` must return `list(state = , output = )`.")
      }
      output <<- step$output
      list(state = if ("state" %in% names(step)) step$state else state, others = numbers_in(output, "output"))
    })
    sequences <- c(sequences, keys_for_items(loop$body$keys, steps))
    count <- length(loop$states)
    results <- if (length(loop$body$results) > 0) checked(rs_body_fold(loop$body, loop$states, sequences, steps))
    outputs <- Map(stacked_like, results[seq_along(results) > count], leaves_of(output, is_given), steps)
    finished(list(state = state_like(init, results[seq_len(count)]), output = with_leaves(output, is_given, outputs)))
  })
}

#' @rdname array_scan
#' @export
array_while <- function(test, body, init) {
  check_function(test, "test")
  check_function(body, "body")
  in_scope({
    goes_on <- function(state) as_condition(call_traced(test, list(state)), "test(state)")
    first <- list(goes_on(with_leaves(init, is_given, lapply(numbers_in(init, "init"), as_array))), init)
    loop <- traced_loop(first, list(), function(state, others) {
      following <- check_state(call_traced(body, state[2]), state[[2]])
      list(state = list(goes_on(map_leaves(following, is_given, as_array)), following))
    })
    # Each step's keys give those of the next.
    keys <- loop$body$keys
    loop$body$results <- c(loop$body$results, lapply(keys, random_bits, 2))
    first_keys <- lapply(keys, function(key) as_array(fresh_key()))
    results <- checked(rs_body_repeat(loop$body, c(loop$states, first_keys), FALSE))
    finished(state_like(init, results[seq_along(loop$states)][-1]))
  })
}

#' @rdname array_scan
#' @export
array_if <- function(test, yes, no) {
  check_function(yes, "yes")
  check_function(no, "no")
  test <- as_condition(test, "test")
  if (!is_abstract(test)) {
    if (is.na(plain(test))) refuse("argument", "`test` is missing, where TRUE or FALSE is needed.")
    return(in_scope(map_leaves(call_traced(if (plain(test)) yes else no, list()), is_numbers, as_array)))
  }
  branches <- lapply(list(yes, no), function(f) {
    with_trace(function(trace) list(trace = trace, value = call_traced(f, list())))
  })
  if (!are_alike(branches[[1]]$value, branches[[2]]$value)) {
    refuse("shape", "`yes()` and `no()` must give the same structure and extents, with names in the same order.")
  }
  leaves <- lapply(branches, function(branch) numbers_in(branch$value, "yes()"))
  values <- lapply(leaves[[1]], function(leaf) table_op("tile", FALSE, length(leaf)))
  for (own in leaves) values <- checked(rs_body_widened_states(values, own)) %or% values
  # Each branch is a loop that runs once or not at all.
  for (side in 1:2) {
    states <- c(list(if (side == 1) test else !test), values)
    trace <- branches[[side]]$trace
    body <- list(trace, checked(rs_trace_placeholders(trace, states)), c(FALSE, leaves[[side]]))
    values <- checked(rs_body_repeat(body, states, TRUE))[-1]
  }
  state_like(branches[[1]]$value, values)
}

as_condition <- function(value, name) {
  if (length(value) != 1 || !is_numbers(value)) must_be(name, "one logical value", value)
  array_cast(flattened(value), "logical")
}

# A data frame would not take slices in place of its columns.
as_lists <- function(tree) if (is.data.frame(tree)) as.list(tree) else tree

numbers_in <- function(tree, name) {
  leaves <- leaves_of(tree, is_given)
  for (leaf in Filter(Negate(is_numbers), leaves)) must_be(name, "numbers, or a nested list of those", leaf)
  leaves
}

common_count <- function(counts, what) {
  if (length(unique(counts)) != 1) {
    found <- if (length(counts) == 0) "it has no numbers" else paste("they are", toString(counts))
    refuse("shape", "the axes along which %s sliced must have one extent, but %s.", what, found)
  }
  counts[[1]]
}

# Like the first slice along the last axis. It is zeros if there is none.
first_item <- function(x) {
  rank <- length(dims_of(x))
  dims <- dims_of(x)[-rank]
  count <- prod(dims)
  elements <- if (length(x) == 0) table_op("tile", c(flattened(x), FALSE), count) else flattened(x)[seq_len(count)]
  if (rank > 2) shaped(elements, dims, dimnames(x)[-rank]) else `names<-`(elements, if (rank == 2) rownames(x))
}

# `elements` has `count` values like `item`. Single numbers make a vector.
stacked_like <- function(elements, item, count) {
  if (is.null(dim(item)) && length(item) == 1) {
    return(elements)
  }
  labels <- if (is.null(dim(item))) list(names(item)) else dimnames(item)
  shaped(elements, c(dims_of(item), count), if (!is.null(unlist(labels))) c(labels, list(NULL)))
}

state_like <- function(tree, leaves) with_leaves(tree, is_given, Map(named_like, leaves, leaves_of(tree, is_given)))

check_state <- function(state, before) {
  if (!are_alike(state, before)) {
    refuse(
      "shape", "the state must keep its structure, its extents and the order of its names, but goes from (%s) to (%s).",
      arguments_text(list(before)), arguments_text(list(state))
    )
  }
  state_like(before, lapply(numbers_in(state, "state"), flattened))
}

# The first `states` of a loop, in types that hold all later ones, and its traced `body`. `step` is given the state and
# a list of placeholders for `others`, and gives a list of the next `state` and of `others`.
traced_loop <- function(init, others, step) {
  states <- lapply(numbers_in(init, "init"), as_array)
  own <- seq_along(states)
  repeat {
    body <- traced_body(c(states, others), function(placeholders) {
      state <- with_leaves(init, is_given, placeholders[own])
      following <- step(state, placeholders[seq_along(placeholders) > length(own)])
      c(leaves_of(check_state(following$state, state), is_given), following$others)
    })
    widened <- checked(rs_body_widened_states(states, body$results[own]))
    if (is.null(widened)) {
      return(list(states = states, body = body))
    }
    states <- widened
  }
}

# Traces `f` on a list of placeholders for `originals`. It gives a list of results. The body's last placeholders are the
# `keys` of the random numbers that it draws.
traced_body <- function(originals, f) {
  with_trace(function(trace) {
    placeholders <- checked(rs_trace_placeholders(trace, originals))
    keys <- key_placeholders(trace, function() c(0, 0))
    like <- first_array(originals) %or% scope$like
    results <- with_settings(list(next_key = keys$next_key, like = like), warn_if_random(f(placeholders)))
    list(trace = trace, placeholders = c(placeholders, keys$all()), results = results, keys = keys$all())
  })
}
