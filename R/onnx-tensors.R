# The values that ONNX's operators work on. They are called `nd`, since unlike arrays they have any number of axes.
#
# Each is a list of its `type`, its `shape` in ONNX's order, and its `data` with the last axis fastest. So as an array,
# the data has the extents in reverse. Data that comes from shapes and small constants alone is a plain vector, and
# costs no kernel. Strings are positions among their `levels`. Axes count from 1 here, and positions from 0.

nd <- function(data, shape = length(data), type = "int64") list(type = type, shape = as.double(shape), data = data)

nd_scalar <- function(value, type) nd(value, NULL, type)

nd_like <- function(x, data, shape = x$shape) replace(x, c("data", "shape"), list(data, as.double(shape)))

nd_rank <- function(x) length(x$shape)

is_nd <- function(x) is.character(x[["type"]])

# Larger results go to a device.
max_plain_size <- 2^16

shape_text <- function(shape) sprintf("[%s]", toString(format(shape, scientific = FALSE, trim = TRUE)))

check_nd_shape <- function(shape) {
  if (anyNA(shape) || any(shape < 0)) refuse("shape", "%s is no shape.", shape_text(shape))
  check_result_size(shape[shape > 0])
}

# Types ----------------------------------------------------------------------------------------------------------------

# By their codes.
onnx_types <- c(
  "f32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "f16", "f64", "uint32", "uint64",
  NA, NA, "bf16", NA, NA, NA, NA, "uint4", "int4"
)

half_types <- c("f16", "bf16")
real_types <- c(half_types, "f32", "f64")

is_real_type <- function(type) type %in% real_types

integer_bits <- function(type) as.double(substring(type, if (startsWith(type, "u")) 5 else 4))

# The least value, and the one above the greatest.
integer_bounds <- function(type) (c(0, 1) - startsWith(type, "int") / 2) * 2^integer_bits(type)

# Reals of 16 bits are rounded only by a cast, and as outputs. In between they are computed as floats.
storage_of <- function(type) {
  switch(type, bool = "logical", f32 = , f16 = , bf16 = , int8 = , uint8 = , int4 = , uint4 = "f32", "f64")
}

# As a cast to that type of integers would leave whole numbers. Those of 64 bits are taken to stay in range.
wrapped <- function(values, type) {
  if (is_real_type(type) || type %in% c("bool", "int64")) {
    return(values)
  }
  bounds <- integer_bounds(type)
  values - floor((values - bounds[1]) / diff(bounds)) * diff(bounds)
}

in_f32 <- function(values) readBin(writeBin(as.double(values), raw(), 4), "double", length(values), 4)

# With its data in the storage of its type, or in one that holds less.
nd_stored <- function(x) {
  data <- x$data
  storage <- storage_of(x$type)
  x$data <- if (is_array(data)) {
    info <- info_of(data)
    if (info$type %in% c(storage, if (storage == "f32") c("u8", half_types)) && !info$plain) {
      data
    } else {
      array_cast(data, storage)
    }
  } else {
    switch(storage, logical = as.logical(data), f32 = in_f32(data), as.double(data))
  }
  x
}

nd_cast <- function(x, type) {
  if (x$type == type) {
    return(x)
  }
  if ("string" %in% c(x$type, type)) refuse("unsupported", "strings cannot be cast.")
  data <- x$data
  if (type %in% half_types) {
    data <- (if (is_array(data)) identity else as.double)(array_cast(data, type))
  } else if (type == "bool") {
    data <- is.na(data) | data != 0
  } else if (!is_real_type(type) && x$type != "bool") {
    if (is_array(data) && storage_of(type) == "f64") data <- array_cast(data, "f64")
    data <- wrapped(if (is_real_type(x$type)) trunc(without_gradient(data)) else data, type)
  }
  nd_stored(nd(data, x$shape, type))
}

# In 16 bits, each step of a formula would round.
widened <- function(data) if (is_array(data) && array_type(data) %in% half_types) array_cast(data, "f32") else data

# Reading --------------------------------------------------------------------------------------------------------------

# The values of a shape or another setting, which may also be an attribute or absent. If they depend on the inputs, the
# model cannot be one plan, and run_onnx() is told so.
known <- function(x) {
  data <- if (is.list(x)) x$data else x
  if (is_abstract(data)) {
    signalCondition(structure(list(), class = c("onnx_reads_data", "condition")))
    if (!is_real_type(x$type)) data <- as.integer(array_cast(data, "integer"))
  }
  if (!is.null(data)) as.double(without_gradient(data))
}

# From 1, for axes that count from 0, or from the end if they are negative.
axes_among <- function(axes, rank) {
  axes <- known(axes)
  if (any(axes < -rank | axes >= rank) || anyDuplicated(axes %% rank) > 0) {
    refuse("shape", "%s cannot be axes of a tensor of rank %d.", shape_text(axes), rank)
  }
  axes %% rank + 1
}

# The data as an array that has `shape` in reverse.
nd_array <- function(x, shape = x$shape) shaped(as_array(x$data), if (length(shape) > 0) rev(shape))

# A shape of at most five axes for the same elements, and the axis in reverse order that stands there for `axis`.
around_axis <- function(shape, axis) {
  if (length(shape) <= 5) {
    return(list(shape = shape, axis = length(shape) + 1 - axis))
  }
  list(shape = c(prod(shape[seq_len(axis - 1)]), shape[axis], prod(shape[-seq_len(axis)])), axis = 2)
}

# Layout ---------------------------------------------------------------------------------------------------------------

nd_reshaped <- function(x, shape) {
  if (!isTRUE(prod(shape) == prod(x$shape) && all(shape >= 0 & shape %% 1 == 0))) {
    refuse("shape", "%s cannot take the shape %s.", shape_text(x$shape), shape_text(shape))
  }
  nd_like(x, x$data, shape)
}

# With leading axes of extent 1.
padded_shape <- function(shape, rank) c(rep(1, rank - length(shape)), shape)

# A vector that lies along one of `rank` axes.
nd_along <- function(x, axis, rank) nd_reshaped(x, replace(rep(1, rank), axis, prod(x$shape)))

nd_counting <- function(count, axis = 1, rank = 1) nd_along(nd(seq_len(count) - 1), axis, rank)

# Axis `i` of the result is the axis `order[i]`.
nd_transposed <- function(x, order = rev(seq_along(x$shape))) {
  shape <- x$shape[order]
  if (!is.unsorted(order[shape != 1]) || any(shape == 0)) {
    return(nd_like(x, x$data, shape))
  }
  rank <- length(order)
  if (!is_array(x$data) || rank <= 5) {
    return(nd_like(x, aperm(shaped(x$data, rev(x$shape)), rev(rank + 1 - order)), shape))
  }
  # One axis at a time comes to its place, which takes four.
  current <- seq_len(rank)
  for (place in seq_len(rank)) {
    at <- match(order[place], current)
    group <- (seq_len(rank) >= place) + (seq_len(rank) >= at) + (seq_len(rank) > at)
    extents <- vapply(0:3, function(own) prod(x$shape[current[group == own]]), 1)
    x$data <- nd_transposed(nd_like(x, x$data, extents), c(1, 3, 2, 4))$data
    current <- append(current[-at], order[place], place - 1)
  }
  nd_like(x, x$data, shape)
}

nd_moved <- function(x, from, to) nd_transposed(x, append(seq_along(x$shape)[-from], from, to - 1))

# The positions along an axis, which are plain or an array. The engine checks those of an array.
nd_taken <- function(x, axis, positions) {
  shape <- replace(x$shape, axis, length(positions))
  if (!is_array(positions)) check_positions(positions, x$shape[axis], "an index", 0)
  if (any(shape == 0)) {
    return(nd_like(x, numeric(), shape))
  }
  check_nd_shape(shape)
  view <- around_axis(x$shape, axis)
  indices <- replace(rep(list(all_positions), length(view$shape)), view$axis, list(positions + 1))
  data <- if (is_array(positions)) {
    table_op("gather", x$data, view$axis, positions + 1, dims = rev(view$shape))
  } else if (is_array(x$data)) {
    checked(rs_array_take(x$data, rev(view$shape), indices))
  } else {
    taken_along(shaped(x$data, rev(view$shape)), view$axis, c(positions) + 1)
  }
  nd_like(x, data, shape)
}

nd_sliced <- function(x, axis, first, count) nd_taken(x, axis, first + seq_len(count) - 1)

# A list of parts along an axis, of these sizes.
nd_cut <- function(x, axis, sizes) {
  if (sum(sizes) != x$shape[axis] || any(sizes < 0)) {
    refuse("shape", "an extent of %.0f cannot be cut into %s.", x$shape[axis], shape_text(sizes))
  }
  Map(function(end, size) nd_sliced(x, axis, end - size, size), cumsum(sizes), sizes)
}

# One position along an axis, without that axis.
nd_item <- function(x, axis, position) nd_reshaped(nd_taken(x, axis, position), x$shape[-axis])

nd_joined <- function(parts, axis) {
  shapes <- lapply(parts, `[[`, "shape")
  if (length(unique(lapply(shapes, replace, axis, 0))) > 1) {
    refuse("shape", "%s cannot be joined along the axis %d.", toString(vapply(shapes, shape_text, "")), axis - 1)
  }
  shape <- replace(shapes[[1]], axis, sum(vapply(shapes, `[`, 1, axis)))
  first <- parts[[1]]
  parts <- Filter(function(part) length(part$data) > 0, parts)
  data <- lapply(parts, `[[`, "data")
  if (length(parts) > 1 && holds_array(data)) {
    views <- lapply(parts, function(part) around_axis(part$shape, axis))
    data <- checked(rs_array_concat(data, lapply(views, function(view) rev(view$shape)), views[[1]]$axis))
  } else if (length(parts) > 1) {
    data <- do.call(base::rbind, lapply(data, matrix, ncol = prod(shape[seq_len(axis - 1)])))
  } else {
    data <- c(data, list(numeric()))[[1]]
  }
  nd_like(first, data, shape)
}

# Along a new axis.
nd_stacked <- function(parts, axis) {
  nd_joined(lapply(parts, function(part) nd_reshaped(part, append(part$shape, 1, axis - 1))), axis)
}

nd_filled <- function(value, shape, type) nd_expanded(nd_scalar(value, type), shape)

# `value` is an nd of one element. A negative count crops.
nd_padded <- function(x, before, after, value = nd_scalar(0, x$type)) {
  for (axis in which(before != 0 | after != 0)) {
    side <- function(count) nd_expanded(nd_like(x, value$data, NULL), replace(x$shape, axis, max(count, 0)))
    extent <- x$shape[axis] + before[axis] + after[axis]
    x <- nd_joined(list(side(before[axis]), x, side(after[axis])), axis)
    if (extent < x$shape[axis]) x <- nd_sliced(x, axis, max(-before[axis], 0), extent)
  }
  x
}

# Broadcasting ---------------------------------------------------------------------------------------------------------

broadcast_shape <- function(shapes) {
  shapes <- lapply(shapes, padded_shape, max(lengths(shapes)))
  result <- Reduce(function(a, b) replace(a, a == 1, b[a == 1]), shapes)
  for (shape in shapes) {
    if (any(shape != result & shape != 1)) {
      refuse("shape", "the shapes %s do not broadcast.", paste(vapply(shapes, shape_text, ""), collapse = " and "))
    }
  }
  check_nd_shape(result)
  result
}

nd_expanded <- function(x, shape) {
  shape <- broadcast_shape(list(x$shape, shape))
  own <- padded_shape(x$shape, length(shape))
  if (all(own == shape) || any(shape == 0)) {
    return(nd_like(x, if (any(shape == 0)) numeric() else x$data, shape))
  }
  is_plain <- !is_array(x$data) && prod(shape) <= max_plain_size
  if (!is_plain && length(shape) <= 5) {
    return(nd_like(x, table_op("tile", x$data, rev(shape), dims = rev(own)), shape))
  }
  x <- nd_like(x, if (is_plain) x$data else as_array(x$data), own)
  for (axis in which(own != shape)) x <- nd_taken(x, axis, numeric(shape[axis]))
  x
}

# `f` works element by element, on plain values or on arrays. The result has the first real type among the operands, or
# else the first type, unless `type` is given.
nd_map <- function(f, ..., type = NULL) {
  operands <- list(...)
  types <- vapply(operands, `[[`, "", "type")
  shape <- broadcast_shape(lapply(operands, `[[`, "shape"))
  result <- nd(numeric(), shape, type %or% c(types[is_real_type(types)], types)[1])
  if (any(shape == 0)) {
    return(result)
  }
  is_plain <- !vapply(operands, function(x) is_array(x$data), NA)
  is_flat <- (all(is_plain) && prod(shape) <= max_plain_size) || length(shape) > 5
  # A plain value takes the precision of the arrays that it meets.
  needs_doubles <- is_plain & vapply(types, storage_of, "") == "f64"
  if (all(is_plain) || any(vapply(types[!is_plain], storage_of, "") == "f64")) needs_doubles[] <- FALSE
  arguments <- Map(operands, needs_doubles, f = function(x, needs_doubles) {
    x$data <- if (needs_doubles) array_cast(as.double(x$data), "f64") else widened(x$data)
    if (length(x$data) == 1) {
      shaped(x$data, NULL)
    } else if (is_flat) {
      data <- nd_expanded(x, shape)$data
      shaped(if (all(is_plain)) data else as_array(data), NULL)
    } else {
      nd_array(x, padded_shape(x$shape, length(shape)))
    }
  })
  result$data <- if (all(is_plain)) suppressWarnings(do.call(f, arguments)) else do.call(f, arguments)
  result
}

# As ifelse(), for the formulas of nd_map().
chosen <- function(test, yes, no) {
  if (has_array(test, yes, no)) {
    return(array_where(test, yes, no))
  }
  ifelse(rep_len(test, max(length(test), length(yes), length(no))), yes, no)
}

# A comparison with NaN is false in ONNX, and missing in R.
holds <- function(test) test & !is.na(test)

clamped <- function(x, low, high) pmin(pmax(x, low), high)

# Reducing and multiplying ---------------------------------------------------------------------------------------------

# `name` is one of the engine's reductions. The axes stay, with the extent 1.
nd_reduced <- function(x, axes, name) {
  shape <- replace(x$shape, axes, 1)
  if (length(x$data) == 0) {
    limits <- if (is_real_type(x$type)) c(-Inf, Inf) else if (x$type == "bool") 0:1 else integer_bounds(x$type) - 0:1
    return(nd_filled(switch(name, sum = 0, prod = 1, mean = NaN, max = limits[1], min = limits[2]), shape, x$type))
  }
  if (all(shape == x$shape)) {
    return(x)
  }
  if (!is_array(x$data) && all(shape == 1)) {
    return(nd_like(x, match.fun(name)(x$data), shape))
  }
  if (length(shape) <= 5) {
    return(nd_like(x, table_op("reduce", x$data, name, rev(shape), FALSE, dims = rev(x$shape)), shape))
  }
  for (axis in axes) {
    x <- nd_like(
      x, nd_reduced(nd_reshaped(x, around_axis(x$shape, axis)$shape), 2, name)$data, replace(x$shape, axis, 1)
    )
  }
  x
}

# `action` is given an array and one of its axes, and gives as many elements, or `count` along that axis.
nd_by_axis <- function(x, axis, action, count = x$shape[axis]) {
  view <- around_axis(x$shape, axis)
  shape <- replace(x$shape, axis, count)
  nd_like(x, if (any(shape == 0)) numeric() else action(widened(nd_array(x, view$shape)), view$axis), shape)
}

nd_softmax <- function(x, axis) nd_by_axis(x, axis, array_softmax)

# As NumPy's matmul(). In reverse order, `a` times `b` is `b` times `a`.
nd_matmul <- function(a, b) {
  left <- if (nd_rank(a) == 1) c(1, a$shape) else a$shape
  right <- if (nd_rank(b) == 1) c(b$shape, 1) else b$shape
  inner <- utils::tail(left, 1)
  if (min(length(left), length(right)) < 2 || inner != utils::tail(right, 2)[1]) {
    refuse("shape", "%s and %s cannot be multiplied.", shape_text(a$shape), shape_text(b$shape))
  }
  batch <- broadcast_shape(list(utils::head(left, -2), utils::head(right, -2)))
  rows <- utils::tail(left, 2)[1]
  columns <- utils::tail(right, 1)
  shape <- c(batch, if (nd_rank(a) > 1) rows, if (nd_rank(b) > 1) columns)
  if (inner == 0 || any(shape == 0)) {
    return(nd_filled(0, shape, a$type))
  }
  data <- if (prod(right) == inner * columns) {
    array_product(nd_array(b, c(inner, columns)), nd_array(a, c(prod(left) / inner, inner)), c(FALSE, FALSE))
  } else {
    stack <- function(x, own) {
      sides <- utils::tail(own, 2)
      nd_array(nd_expanded(nd_reshaped(x, own), c(batch, sides)), c(prod(batch), sides))
    }
    linear_op("batched_product", stack(b, right), stack(a, left))
  }
  nd(data, shape, if (is_real_type(b$type) && !is_real_type(a$type)) b$type else a$type)
}

# As array_scan(), for named lists of nd values. The sequences have their steps first, and so has the `output`.
nd_scan <- function(step, states, sequences) {
  steps <- sequences[[1]]$shape[1]
  flat <- function(values) lapply(values, function(x) widened(nd_array(x, prod(x$shape))))
  filled <- function(likes, data, shape_of = identity) {
    Map(function(x, own) nd_like(x, own, shape_of(x$shape)), likes, data)
  }
  output <- NULL
  scanned <- array_scan(
    function(state, items) {
      result <- step(filled(states, state), filled(sequences, items, function(shape) shape[-1]))
      output <<- result$output
      list(state = flat(result$state), output = flat(list(output))[[1]])
    },
    flat(states), lapply(sequences, function(x) nd_array(x, c(steps, prod(x$shape[-1]))))
  )
  list(state = filled(states, scanned$state), output = nd_like(output, scanned$output, c(steps, output$shape)))
}
