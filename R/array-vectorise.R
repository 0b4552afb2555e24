#' Map a function over an axis
#'
#' The result calls `f` just once, on [arrays][ggml_array] that stand for one slice of each argument. It then computes
#' all the slices as one batched graph, so a product for each becomes one larger product. With [array_grad()] within, it
#' gives a gradient for each observation, or for each chain of a sampler.
#'
#' The slices have no values while `f` is traced, so it cannot branch on them with R's `if`. Use `ifelse()`,
#' [array_if()] or [array_while()]. Each slice gets random numbers of its own from [array_rnorm()] and its like. What
#' has no batched form, such as plain R from [array_custom()], runs slice by slice.
#' @param f A function that returns an array, or a nested list that holds some.
#' @param along The axis to take the slices along. `NULL` is the last of each argument. Otherwise it is one axis for all
#'   the arguments, or one for each, in the order of the parameters of `f` or by their names. An argument whose axis is
#'   `NA`, or is not among the names, is passed whole. So is a function or a single string. The arrays of a nested list
#'   share their argument's axis.
#' @returns A function with the arguments of `f`. Each array of its result has a new last axis, so single numbers become
#'   a vector.
#' @examples
#' spread <- array_vectorise(function(x) diff(range(x)))
#' spread(as.matrix(trees))
#'
#' # The gradient of each observation's squared error.
#' error <- function(beta, x, y) (sum(beta * x) - y)^2
#' scores <- array_vectorise(array_grad(error), along = c(NA, 1, 1))
#' scores(c(-17, 4), cbind(1, cars$speed), cars$dist)
#' @export
array_vectorise <- function(f, along = NULL) {
  check_function(f)
  is_axis <- is.null(along) || (is_numbers(along) && length(along) > 0 && all(is.na(along) | along %in% 1:5))
  if (!is_axis) must_be("along", "NULL, or axes from 1 to 5 with NA for what is passed whole", along)
  function(...) run_vectorised(f, along, list(...))
}

# Saved functions call this by its name, so that and its arguments must stay.
run_vectorised <- function(f, along, arguments) {
  axes <- axes_of_arguments(f, along, arguments)
  is_mapped <- !is.na(axes)
  mapped <- Map(arguments[is_mapped], axes[is_mapped], f = function(tree, axis) {
    map_leaves(as_lists(tree), is_numbers, function(leaf) with_axis_last(leaf, axis))
  })
  for (leaf in leaves_of(mapped, function(leaf) is.atomic(leaf) && !is_numbers(leaf) && length(leaf) > 1)) {
    must_be("...", "numbers where it is sliced, so convert it or give it the axis NA", leaf)
  }
  batches <- leaves_of(mapped, is_numbers)
  count <- common_count(vapply(batches, function(leaf) utils::tail(dims_of(leaf), 1), 1), "the arguments are")
  in_scope({
    result <- NULL
    body <- traced_body(lapply(batches, first_item), function(items) {
      arguments[is_mapped] <- with_leaves(mapped, is_numbers, items)
      result <<- call_traced(f, arguments)
      leaves_of(result, is_numbers)
    })
    results <- checked(rs_body_batch(body, c(batches, keys_for_items(body$keys, count)), count))
    finished(with_leaves(result, is_numbers, Map(stacked_like, results, body$results, count)))
  })
}

# For each argument its axis, 0 for its last, or NA.
axes_of_arguments <- function(f, along, arguments) {
  if (is.null(names(along))) {
    if (length(along) > 1 && length(along) != length(arguments)) {
      refuse("argument", "`along` has %d axes, but there are %d arguments.", length(along), length(arguments))
    }
    places <- if (length(along) > 1) order(matched_positions(f, arguments)) else rep(1, length(arguments))
    return((along %or% 0)[places])
  }
  positions <- matched_positions(f, arguments)
  if (!all(names(along) %in% names(positions))) must_be("along", "named by the arguments that are given", names(along))
  replace(rep(NA, length(arguments)), positions[names(along)], along)
}

with_axis_last <- function(x, axis) {
  rank <- length(dims_of(x))
  if (axis > rank) {
    refuse("shape", "`along` is %d, but an argument has only %d %s.", axis, rank, ngettext(rank, "axis", "axes"))
  }
  if (axis %in% c(0, rank)) x else aperm(x, c(seq_len(rank)[-axis], axis))
}
