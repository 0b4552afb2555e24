# The tape of ag_tensors. It lists operations on arrays, and backward() differentiates a function that replays them.
#
# Each value on the tape has a slot. `steps` has the operation and the slots of its operands, or NULL for a leaf, whose
# array is in `leaves`. `owners` has the state of each slot's tensor, if that gets a gradient.

tape <- new.env(parent = emptyenv())
tape$is_recording <- FALSE

empty_tape <- function() {
  # Tensors know the tape by this, since a number could come again in another process.
  tape$mark <- new.env(parent = emptyenv())
  tape$steps <- tape$leaves <- tape$owners <- list()
}
empty_tape()

#' @rdname ag_tensor
#' @export
with_grad_tape <- function(expr) {
  was_recording <- tape$is_recording
  on.exit(tape$is_recording <- was_recording)
  empty_tape()
  tape$is_recording <- TRUE
  expr
}

is_on_tape <- function(state) identical(state$tape, tape$mark)

new_slot <- function(owner, step, leaf) {
  slot <- length(tape$steps) + 1L
  append_to(tape, "steps", list(step))
  append_to(tape, "leaves", list(leaf))
  append_to(tape, "owners", list(owner))
  if (!is.null(owner)) {
    owner$tape <- tape$mark
    owner$slot <- slot
  }
  slot
}

wants_gradient <- function(x) is.environment(x) && isTRUE(.subset2(x, "requires_grad"))

# `result` is a state, and `owners` has one for each of the operands that gets a gradient.
record_step <- function(result, name, owners, values, settings) {
  slots <- integer(length(owners))
  for (position in seq_along(owners)) {
    x <- owners[[position]]
    slots[position] <- if (is_on_tape(x)) x$slot else new_slot(x, NULL, array_of_value(values[[position]]))
  }
  new_slot(result, list(name = name, slots = slots, settings = settings), NULL)
}

# The values of all slots up to that of the `loss`. Each of `nudges` that is not NULL is added to its own.
replayed_values <- function(program, leaves, nudges = list()) {
  values <- leaves
  for (slot in program$needed) {
    step <- program$steps[[slot]]
    if (!is.null(step)) values[[slot]] <- ag_result(step$name, values[step$slots], step$settings)
    if (slot <= length(nudges) && !is.null(nudges[[slot]])) values[[slot]] <- values[[slot]] + nudges[[slot]]
  }
  values[[program$loss]]
}

# A list of the loss as `value`, and the `gradient` by each of the leaves that are `wanted`.
leaf_gradients <- function(program, leaves) {
  result <- value_and_gradient(arguments = list(leaves[program$wanted]), function(wanted) {
    loss <- replayed_values(program, replace(leaves, program$wanted, wanted))
    list(sum(loss), loss)
  })
  list(value = result$value[[2]], gradient = result$gradient)
}

# A program that comes again is compiled.
gradients_of_leaves <- function(program, leaves) {
  programs <- recent_table("programs", 64)
  key <- list(program, lapply(leaves, attr, "dim"))
  traces <- utils::gethash(programs, key)
  if (is.null(traces)) {
    utils::sethash(programs, key, new.env(parent = emptyenv()))
    return(leaf_gradients(program, leaves))
  }
  run_compiled(function(leaves) leaf_gradients(program, leaves), traces, list(leaves))
}

#' @rdname ag_tensor
#' @export
backward <- function(loss) {
  check_tensor(loss, "loss")
  loss <- state_of(loss)
  grads <- new.env(parent = emptyenv())
  # While it holds their tensors, its ids are not given out again.
  attr(grads, "sources") <- list2env(list(owners = tape$owners), parent = emptyenv())
  if (!is_on_tape(loss)) {
    return(invisible(grads))
  }
  steps <- tape$steps[seq_len(loss$slot)]
  leaves <- tape$leaves[seq_along(steps)]
  is_needed <- seq_along(steps) == loss$slot
  for (slot in rev(seq_along(steps))) if (is_needed[slot]) is_needed[steps[[slot]]$slots] <- TRUE
  owned <- which(is_needed & lengths(tape$owners[seq_along(steps)]) > 0)
  is_leaf <- lengths(steps[owned]) == 0
  program <- list(steps = steps, needed = which(is_needed), wanted = owned[is_leaf], loss = loss$slot)

  result <- gradients_of_leaves(program, leaves)
  # The replay has computed the loss, so reading it need not.
  if (is.null(loss$plain)) loss$value <- result$value
  for (position in seq_along(program$wanted)) {
    give_gradient(tape$owners[[program$wanted[position]]], result$gradient[[position]], grads)
  }
  of_results <- lazy_gradients(program, leaves, owned[!is_leaf], lapply(tape$owners[owned[!is_leaf]], `[[`, "value"))
  for (slot in owned[!is_leaf]) {
    if (tape$owners[[slot]]$slot == slot) give_gradient(tape$owners[[slot]], of_results(slot), grads)
  }
  invisible(grads)
}

# Few scripts read the gradients of intermediate results, so those take a second replay, when one is first read. This
# gives a function from a slot to a function that gives its gradient.
lazy_gradients <- function(program, leaves, slots, values) {
  force(list(program, leaves, slots, values))
  by_nudges <- function(zeros) sum(replayed_values(program, leaves, replace(list(), slots, zeros)))
  lazy_slots(slots, array_grad(by_nudges)(lapply(lapply(values, array_of_value), wide_zeros)))
}

# `gradients` stays a promise until one of them is read.
lazy_slots <- function(slots, gradients) {
  force(slots)
  function(slot) {
    force(slot)
    function() gradients[[match(slot, slots)]]
  }
}

# `part` is an array, or a function that gives one. It stays so in the attribute `sources` until it is read.
give_gradient <- function(state, part, grads) {
  add_grad(state, part)
  key <- as.character(id_of(state))
  sources <- attr(grads, "sources")
  # A tensor has two slots if its data was assigned between two uses.
  if (!is.null(sources[[key]])) {
    sources[[key]] <- sources[[key]] + part
    return()
  }
  sources[[key]] <- part
  makeActiveBinding(key, gradient_binding(sources, key), grads)
}

gradient_binding <- function(sources, key) {
  force(list(sources, key))
  function(value) {
    if (missing(value)) value <- if (is.function(sources[[key]])) sources[[key]]() else sources[[key]]
    sources[[key]] <- plain(value)
  }
}

# That of a tensor among those of backward(), as an array or a plain matrix. It is NULL if there is none.
gradient_in <- function(grads, tensor) {
  key <- as.character(id_of(state_of(tensor)))
  source <- if (is.environment(grads) && exists(key, grads, inherits = FALSE) && bindingIsActive(key, grads)) {
    attr(grads, "sources")[[key]]
  }
  if (is_array(source)) source else grads[[key]]
}

#' Check gradients by central differences
#'
#' @param fn A function of the list `inputs` that returns a loss.
#' @param inputs A named list of tensors. Those from [ag_param()] are checked.
#' @param eps The step.
#' @param atol The check passes if no element differs by this much.
#' @param verbose,quiet Whether to show each element that fails, and whether to show nothing.
#' @returns Whether it passed, invisibly.
#' @examples
#' ag_gradcheck(function(inputs) ag_sum(ag_tanh(inputs$w)), list(w = ag_param(diag(2))))
#' @export
ag_gradcheck <- function(fn, inputs, eps = 1e-05, atol = 1e-04, verbose = FALSE, quiet = FALSE) {
  check_function(fn, "fn")
  inputs <- as_tensors(inputs, "inputs", may_be_plain = TRUE)
  eps <- as_real(eps, "eps", 0)
  atol <- as_real(atol, "atol", 0)
  say <- if (as_flag(quiet, "quiet")) invisible else writeLines
  verbose <- as_flag(verbose, "verbose")
  loss <- with_grad_tape(fn(inputs))
  check_tensor(loss, "fn(inputs)")
  if (!any(vapply(inputs, wants_gradient, NA))) refuse("argument", "`inputs` has no tensor from `ag_param()` to check.")
  grads <- backward(loss)
  passes <- vapply(which(vapply(inputs, wants_gradient, NA)), FUN.VALUE = NA, function(position) {
    tensor <- inputs[[position]]
    data <- tensor$data
    on.exit(tensor$data <- data)
    loss_at <- function(element, step) {
      tensor$data <- replace(data, element, data[element] + step)
      sum(fn(inputs)$data)
    }
    differences <- vapply(seq_along(data), function(at) (loss_at(at, eps) - loss_at(at, -eps)) / (2 * eps), 1)
    errors <- abs(differences - c(grads[[as.character(tensor$id)]] %or% 0))
    failures <- which(is.na(errors) | errors >= atol)
    verdict <- if (length(failures) == 0) "PASS" else "FAIL"
    say(sprintf("[gradcheck] %s: max error %.2e %s", names(inputs)[position] %or% position, max(errors, 0), verdict))
    if (verbose) say(sprintf("[gradcheck]   element %d is off by %.2e", failures, errors[failures]))
    length(failures) == 0
  })
  invisible(all(passes))
}

as_tensors <- function(tensors, name, may_be_plain = FALSE) {
  suits <- function(x) is_tensor(x) || may_be_plain
  if (!is.list(tensors) || !all(vapply(tensors, suits, NA))) must_be(name, "a list of ag_tensor objects", tensors)
  tensors
}
