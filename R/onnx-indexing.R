# ONNX's operators that take or give indices.

indexing_operators <- function() {
  reductions <- c("none", "add", "mul", "max", "min", "mean")
  scatter_elements <- function(x, indices, updates, ..., axis = 0, reduction = reductions) {
    nd_reshaped(
      nd_scattered(nd_reshaped(x, c(prod(x$shape), 1)), element_offsets(x, indices, axis), updates, reduction), x$shape
    )
  }
  list(
    Gather = onnx_gather,
    GatherElements = function(x, indices, ..., axis = 0) taken_at(x, element_offsets(x, indices, axis)),
    GatherND = function(x, indices, ..., batch_dims = 0) {
      rows <- tuple_rows(x, indices, batch_dims)
      nd_reshaped(nd_taken(rows$table, 1, rows$offsets$data), c(rows$offsets$shape, rows$shape))
    },
    ScatterElements = scatter_elements, Scatter = scatter_elements,
    ScatterND = function(x, indices, updates, ..., reduction = reductions) {
      rows <- tuple_rows(x, indices, 0)
      nd_reshaped(nd_scattered(rows$table, rows$offsets, updates, reduction), x$shape)
    },
    TensorScatter = function(x, updates, starts = NULL, ..., axis = -2, mode = c("linear", "circular")) {
      along <- axes_among(axis, nd_rank(x))
      times <- nd_counting(updates$shape[along], along, nd_rank(x))
      if (!is.null(starts)) times <- nd_map(`+`, times, nd_along(starts, 1, nd_rank(x)))
      if (mode == "circular") times <- nd_map(function(times) times %% x$shape[along], times)
      scatter_elements(x, nd_expanded(times, updates$shape), updates, axis = axis, reduction = "none")
    },
    ReverseSequence = function(x, lengths, ..., batch_axis = 1, time_axis = 0) {
      times <- nd_counting(x$shape[time_axis + 1], time_axis + 1, nd_rank(x))
      reversed <- function(times, count) chosen(times < count, count - 1 - times, times)
      times <- nd_map(reversed, times, nd_along(lengths, batch_axis + 1, nd_rank(x)))
      taken_at(x, element_offsets(x, nd_expanded(times, x$shape), time_axis))
    },
    OneHot = function(indices, depth, values, ..., axis = -1) {
      check_nd_shape(depth <- trunc(known(depth)))
      axis <- axes_among(axis, nd_rank(indices) + 1)
      indices <- nd_reshaped(from_start(nd_cast(indices, "int64"), depth), append(indices$shape, 1, axis - 1))
      is_hot <- nd_map(`==`, indices, nd_counting(depth, axis, nd_rank(indices)), type = "bool")
      nd_map(function(off, on, is_hot) chosen(is_hot, on, off), nd_item(values, 1, 0), nd_item(values, 1, 1), is_hot)
    },
    ArgMax = extreme_operator(1), ArgMin = extreme_operator(-1),
    Hardmax = row_operator(function(x, axis) {
      nd_map(`==`, largest_along(x, axis), nd_counting(x$shape[axis], axis, nd_rank(x)), type = x$type)
    }),
    TopK = onnx_top_k,
    NonZero = function(x) {
      places <- which(known(nd_cast(x, "bool")) == 1) - 1
      coordinates <- Map(function(stride, extent) places %/% stride %% extent, strides_of(x$shape), x$shape)
      nd(as.double(unlist(coordinates)), c(nd_rank(x), length(places)))
    },
    Compress = function(x, condition, ..., axis = NULL) {
      if (is.null(axis)) x <- nd_reshaped(x, prod(x$shape))
      nd_taken(x, axes_among(axis %or% 0, nd_rank(x)), which(known(condition) != 0) - 1)
    },
    Unique = onnx_unique, NonMaxSuppression = onnx_suppression
  )
}

strides_of <- function(shape) rev(cumprod(c(1, rev(shape)))[seq_along(shape)])

# A negative index counts from the end.
from_start <- function(indices, extent) nd_map(function(at) chosen(at < 0, at + extent, at), indices)

# Where indices are added up, one that is out of range must not pass for another. So it becomes NaN, which is an error.
checked_indices <- function(indices, extent) {
  nd_map(function(at) chosen(at >= 0 & at < extent, at, NaN), from_start(nd_cast(indices, "int64"), extent))
}

onnx_gather <- function(x, indices, ..., axis = 0) {
  axis <- axes_among(axis, nd_rank(x))
  taken <- nd_taken(x, axis, from_start(indices, x$shape[axis])$data)
  nd_reshaped(taken, append(x$shape[-axis], indices$shape, axis - 1))
}

# The elements at these offsets among all.
taken_at <- function(x, offsets) nd_reshaped(nd_taken(nd_reshaped(x, prod(x$shape)), 1, offsets$data), offsets$shape)

# Each index keeps its own place along the other axes.
element_offsets <- function(x, indices, axis) {
  axis <- axes_among(axis, nd_rank(x))
  if (nd_rank(indices) != nd_rank(x) || any(indices$shape[-axis] > x$shape[-axis])) {
    refuse("shape", "indices of %s do not fit in %s.", shape_text(indices$shape), shape_text(x$shape))
  }
  places <- lapply(seq_along(x$shape), function(own) nd_counting(indices$shape[own], own, nd_rank(x)))
  weighted_total_of(replace(places, axis, list(checked_indices(indices, x$shape[axis]))), strides_of(x$shape))
}

weighted_total_of <- function(parts, weights) {
  total <- nd_scalar(0, "int64")
  for (at in seq_along(parts)) total <- nd_map(function(total, part) total + weights[at] * part, total, parts[[at]])
  total
}

# `x` as a `table` whose rows have this `shape`, and the `offsets` of the rows that the tuples of indices name.
tuple_rows <- function(x, indices, batch_axes) {
  last <- nd_rank(indices)
  named <- seq_len(batch_axes + indices$shape[last])
  if (length(named) > nd_rank(x) || any(x$shape[seq_len(batch_axes)] != indices$shape[seq_len(batch_axes)])) {
    refuse("shape", "indices of %s do not fit in %s.", shape_text(indices$shape), shape_text(x$shape))
  }
  places <- lapply(named, function(axis) {
    if (axis <= batch_axes) {
      return(nd_counting(x$shape[axis], axis, last - 1))
    }
    checked_indices(nd_item(indices, last, axis - batch_axes - 1), x$shape[axis])
  })
  list(
    table = nd_reshaped(x, c(prod(x$shape[named]), prod(x$shape[-named]))), shape = x$shape[-named],
    offsets = weighted_total_of(places, strides_of(x$shape[named]))
  )
}

# The `table`, with the rows of `updates` put at the offsets, or joined with what is there.
nd_scattered <- function(table, offsets, updates, reduction) {
  count <- prod(offsets$shape)
  updates <- nd_reshaped(updates, c(count, table$shape[2]))
  if (length(updates$data) == 0) {
    return(table)
  }
  if (!is_abstract(offsets$data)) check_positions(known(offsets), table$shape[1], "an index", 0)
  assigned <- function(rows, updates) {
    positions <- list(all_positions, without_attributes(rows + 1))
    nd_like(table, assign_block(nd_array(table), rev(table$shape), positions, nd_array(updates)))
  }
  sums <- function(updates) {
    totals <- table_op("rowsum", nd_array(nd_transposed(updates)), offsets$data + 1, table$shape[1])
    nd_transposed(nd_like(updates, totals, c(updates$shape[2], table$shape[1])))
  }
  switch(reduction,
    none = assigned(offsets$data, updates),
    add = nd_map(`+`, table, sums(updates)),
    mean = {
      means <- nd_map(
        function(old, new, count) (old + new) / (count + 1), table, sums(updates),
        sums(nd_filled(1, c(count, 1), table$type))
      )
      if (is_real_type(table$type)) means else nd_map(floor, means)
    },
    {
      # Each round has at most one update for a row.
      rows <- known(offsets)
      join <- switch(reduction, mul = `*`, max = function(a, b) pmax(a, b), min = function(a, b) pmin(a, b))
      for (round in split(seq_along(rows), stats::ave(rows, rows, FUN = seq_along))) {
        table <- assigned(rows[round], nd_map(join, nd_taken(table, 1, rows[round]), nd_taken(updates, 1, round - 1)))
      }
      table
    }
  )
}

nd_reversed <- function(x, axis) nd_taken(x, axis, rev(seq_len(x$shape[axis])) - 1)

# The first position of the largest, or of NaN.
largest_along <- function(x, axis) {
  first_largest <- function(values, axis) {
    if (is_real_type(x$type)) values <- array_where(is.na(values), Inf, values)
    array_cast(array_which_max(values, axis, drop = FALSE), "f64") - 1
  }
  replace(nd_by_axis(x, axis, first_largest, 1), "type", "int64")
}

extreme_operator <- function(sign) {
  function(x, ..., axis = 0, keepdims = TRUE, select_last_index = FALSE) {
    axis <- axes_among(axis, nd_rank(x))
    if (sign < 0) x <- nd_map(`-`, x)
    places <- largest_along(if (select_last_index) nd_reversed(x, axis) else x, axis)
    if (select_last_index) places <- nd_map(function(places) x$shape[axis] - 1 - places, places)
    if (keepdims) places else nd_reshaped(places, x$shape[-axis])
  }
}

onnx_top_k <- function(x, k, ..., axis = -1, largest = TRUE, sorted = TRUE) {
  axis <- axes_among(axis, nd_rank(x))
  sign <- if (largest) identity else `-`
  k <- known(k)
  top <- NULL
  values <- nd_by_axis(x, axis, function(x, axis) sign((top <<- array_top_k(sign(x), k, axis))$values), k)
  list(values, nd(if (is.null(top)) numeric() else array_cast(top$indices, "f64") - 1, values$shape))
}

onnx_unique <- function(x, ..., axis = NULL, sorted = TRUE) {
  if (is.null(axis)) x <- nd_reshaped(x, prod(x$shape))
  axis <- axes_among(axis %or% 0, nd_rank(x))
  items <- matrix(known(nd_moved(x, axis, 1)), x$shape[axis], byrow = TRUE)
  ranked <- do.call(order, as.data.frame(items))
  is_new <- c(
    TRUE, base::rowSums(items[ranked[-1], , drop = FALSE] != items[utils::head(ranked, -1), , drop = FALSE]) > 0
  )
  groups <- replace(ranked, ranked, cumsum(is_new[seq_along(ranked)]))
  if (!sorted) groups <- match(groups, unique(groups))
  firsts <- match(seq_len(max(groups, 0)), groups) - 1
  list(nd_taken(x, axis, firsts), nd(firsts), nd(groups - 1), nd(tabulate(groups, length(firsts))))
}

# Each choice depends on those before it, so this runs on the host.
onnx_suppression <- function(boxes, scores, most = NULL, overlap = NULL, least = NULL, ..., center_point_box = FALSE) {
  corners <- array(known(boxes), rev(boxes$shape))
  values <- array(known(scores), rev(scores$shape))
  limits <- Map(function(given, otherwise) c(known(given), otherwise)[1], list(most, overlap, least), c(0, 0, -Inf))
  selected <- list()
  for (batch in seq_len(scores$shape[1])) {
    first <- matrix(corners[1:2, , batch], 2)
    second <- matrix(corners[3:4, , batch], 2)
    low <- if (center_point_box) first - second / 2 else base::pmin(first, second)
    high <- if (center_point_box) first + second / 2 else base::pmax(first, second)
    for (class in seq_len(scores$shape[2])) {
      own <- values[, class, batch]
      kept <- unsuppressed(low, high, intersect(order(-own), which(own > limits[[3]])), limits[[1]], limits[[2]])
      selected <- c(selected, lapply(kept, function(box) c(batch, class, box) - 1))
    }
  }
  nd(as.double(unlist(selected)), c(length(selected), 3))
}

# Of the `candidates`, best first, those that no better one overlaps by more than this share of their union.
unsuppressed <- function(low, high, candidates, most, overlap) {
  area <- function(sides) base::pmax(sides[1, ], 0) * base::pmax(sides[2, ], 0)
  areas <- area(high - low)
  kept <- integer()
  while (length(candidates) > 0 && length(kept) < most) {
    best <- candidates[1]
    kept <- c(kept, best)
    shared <- area(
      base::pmin(
        high[, candidates, drop = FALSE], high[, best]
      ) - base::pmax(low[, candidates, drop = FALSE], low[, best])
    )
    shares <- in_f32(shared / (areas[candidates] + areas[best] - shared))
    candidates <- candidates[!holds(shares > overlap) & candidates != best]
  }
  kept
}
