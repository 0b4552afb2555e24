# ONNX's branches, loops and sequences. An attribute that is a graph comes as a function of a list of its inputs. Loops
# are unrolled. A sequence is a list of its `items`, with the type "sequence".

control_operators <- function() {
  new_sequence <- function(items) list(type = "sequence", items = items)
  place_in <- function(sequence, position, count = length(sequence$items)) {
    place <- known(position) + length(sequence$items) * (known(position) < 0)
    check_positions(place, count, "position", 0)
    place
  }
  list(
    If = function(condition, ..., then_branch, else_branch) {
      (if (known(condition) != 0) then_branch else else_branch)(list())
    },
    Loop = onnx_loop, Scan = onnx_scan,
    SequenceEmpty = function(..., dtype = "f32") new_sequence(list()),
    SequenceConstruct = function(...) new_sequence(list(...)),
    SequenceLength = function(sequence) nd_scalar(length(sequence$items), "int64"),
    SequenceAt = function(sequence, position) sequence$items[[place_in(sequence, position) + 1]],
    SequenceErase = function(sequence, position = NULL) {
      new_sequence(sequence$items[-1 - place_in(sequence, position %or% -1)])
    },
    SequenceInsert = function(sequence, x, position = NULL) {
      count <- length(sequence$items)
      new_sequence(append(sequence$items, list(x), place_in(sequence, position %or% count, count + 1)))
    },
    ConcatFromSequence = function(sequence, ..., axis, new_axis = FALSE) {
      join <- if (new_axis) nd_stacked else nd_joined
      join(sequence$items, axes_among(axis, nd_rank(sequence$items[[1]]) + new_axis))
    },
    SplitToSequence = function(x, split = NULL, ..., axis = 0, keepdims = TRUE) {
      axis <- axes_among(axis, nd_rank(x))
      parts <- nd_cut(
        x, axis, if (length(split$shape) == 1) known(split) else even_sizes(x$shape[axis], known(split) %or% 1)
      )
      new_sequence(if (is.null(split) && !keepdims) lapply(parts, nd_reshaped, x$shape[-axis]) else parts)
    }
  )
}

# For each of `count` outputs, its values at all `steps` along a first axis.
stacked_steps <- function(steps, count) {
  lapply(seq_len(count), function(output) {
    if (length(steps) == 0) nd(numeric(), 0, "f32") else nd_stacked(lapply(steps, `[[`, output), 1)
  })
}

onnx_loop <- function(most = NULL, condition = NULL, ..., body, .outputs) {
  states <- list(...)
  most <- known(most) %or% Inf
  goes_on <- condition %or% nd_scalar(TRUE, "bool")
  steps <- list()
  while (length(steps) < most && known(goes_on) != 0) {
    results <- body(c(list(nd_scalar(length(steps), "int64"), goes_on), states))
    goes_on <- results[[1]]
    states <- results[1 + seq_along(states)]
    steps[[length(steps) + 1]] <- results[-seq_len(1 + length(states))]
  }
  c(states, stacked_steps(steps, .outputs - length(states)))
}

onnx_scan <- function(..., body, num_scan_inputs, scan_input_axes = 0, scan_input_directions = 0, scan_output_axes = 0,
                      scan_output_directions = 0, .outputs) {
  is_state <- seq_len(...length()) <= ...length() - num_scan_inputs
  states <- list(...)[is_state]
  turned <- function(x, is_reversed) if (is_reversed) nd_reversed(x, 1) else x
  sequences <- Map(list(...)[!is_state], scan_input_axes, scan_input_directions, f = function(x, axis, is_reversed) {
    turned(nd_moved(x, axes_among(axis, nd_rank(x)), 1), is_reversed)
  })
  count <- common_count(vapply(sequences, function(x) x$shape[1], 1), "the sequences are")
  steps <- lapply(seq_len(count) - 1, function(step) {
    results <- body(c(states, lapply(sequences, nd_item, 1, step)))
    states <<- results[seq_along(states)]
    results[seq_along(results) > length(states)]
  })
  outputs <- stacked_steps(steps, .outputs - length(states))
  placed <- function(x, axis, is_reversed) nd_moved(turned(x, is_reversed), 1, axes_among(axis, nd_rank(x)))
  c(states, if (length(outputs) > 0) Map(placed, outputs, scan_output_axes, scan_output_directions))
}
