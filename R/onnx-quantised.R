# ONNX's operators on integers that stand for reals.

quantised_operators <- function() {
  integer_convolution <- function(x, weight, x_zero, weight_zero, groups, attributes) {
    factors <- exact_factors(x, x_zero, weight, lined_up(weight_zero, weight, 0), prod(weight$shape[-1]))
    nd_convolved(factors[[1]], factors[[2]], NULL, groups, attributes)
  }
  list(
    QuantizeLinear = function(x, scale, zero = NULL, ..., axis = 1, block_size = 0,
                              output_dtype = zero$type %or% "uint8",
                              saturate = TRUE, precision = 0) {
      nd_quantised(x, lined_up(scale, x, axis, block_size), lined_up(zero, x, axis, block_size), output_dtype)
    },
    DequantizeLinear = function(x, scale, zero = NULL, ..., axis = 1, block_size = 0, output_dtype = scale$type) {
      centred <- nd_centred(x, lined_up(zero, x, axis, block_size), "f32")
      nd_map(`*`, centred, lined_up(scale, x, axis, block_size), type = output_dtype)
    },
    DynamicQuantizeLinear = function(x) {
      bound <- function(name) nd_reshaped(nd_reduced(x, seq_along(x$shape), name), NULL)
      least <- nd_map(function(least) pmin(least, 0), bound("min"))
      scale <- nd_map(
        function(most, least) chosen(pmax(most, 0) == least, 1, (pmax(most, 0) - least) / 255), bound("max"), least
      )
      zero <- nd_quantised(nd_map(`-`, least), scale, NULL, "uint8")
      list(nd_quantised(x, scale, zero, "uint8"), scale, zero)
    },
    MatMulInteger = function(a, b, a_zero = NULL, b_zero = NULL) {
      replace(integer_product(a, b, a_zero, b_zero), "type", "int32")
    },
    QLinearMatMul = function(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero) {
      requantised(integer_product(a, b, a_zero, b_zero), for_each_row(a_scale), b_scale, scale, zero)
    },
    ConvInteger = with_window(function(x, weight, x_zero = NULL, weight_zero = NULL, ..., group = 1) {
      replace(integer_convolution(x, weight, x_zero, weight_zero, group, window_attributes()), "type", "int32")
    }),
    QLinearConv = with_window(function(x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero,
                                       bias = NULL, ..., group = 1) {
      sums <- integer_convolution(x, weight, x_zero, weight_zero, group, window_attributes())
      if (!is.null(bias)) sums <- nd_map(`+`, sums, by_channel(bias, sums))
      requantised(sums, x_scale, by_channel(weight_scale, sums), scale, zero)
    })
  )
}

# A scale or a zero point, which is for the whole tensor, for each position along an axis, or for each block there.
lined_up <- function(values, x, axis, block_size = 0) {
  if (is.null(values) || prod(values$shape) == 1) {
    return(if (!is.null(values)) nd_reshaped(values, NULL))
  }
  axis <- axes_among(axis, nd_rank(x))
  if (block_size == 0) {
    nd_along(values, axis, nd_rank(x))
  } else {
    nd_taken(values, axis, (seq_len(x$shape[axis]) - 1) %/% block_size)
  }
}

for_each_row <- function(values) if (length(values$shape) == 1) nd_along(values, 1, 2) else values

nd_centred <- function(x, zero, type) nd_stored(nd_map(`-`, x, zero %or% nd_scalar(0, x$type), type = type))

# A type that is real, as only onnx_load() allows, is not rounded to whole numbers.
nd_quantised <- function(x, scale, zero, type) {
  rounded <- function(x, scale, zero) {
    if (is_real_type(type)) {
      x / scale + zero
    } else {
      clamped(round(x / scale) + zero, integer_bounds(type)[1], integer_bounds(type)[2] - 1)
    }
  }
  nd_map(rounded, x, scale, zero %or% nd_scalar(0, type), type = type)
}

# Floats hold the sum of `depth` products of bytes exactly, up to 2^24.
exact_factors <- function(a, a_zero, b, b_zero, depth) {
  type <- if (depth * 255^2 < 2^24) "f32" else "f64"
  list(nd_centred(a, a_zero, type), nd_centred(b, b_zero, type))
}

integer_product <- function(a, b, a_zero, b_zero) {
  factors <- exact_factors(a, for_each_row(a_zero), b, b_zero, utils::tail(a$shape, 1))
  nd_matmul(factors[[1]], factors[[2]])
}

# Rows of a scale and a zero, by which an unsigned byte stands for a real. `zero` is in the model's own `type`.
byte_codings <- function(scale, zero, type) {
  as_column <- function(x) nd_reshaped(x, c(prod(x$shape), 1))
  paired <- function(is_scale, scale, zero) chosen(is_scale == 1, scale, zero - integer_bounds(type)[1])
  nd_stored(nd_map(
    paired, nd(c(1, 0), 2, "f32"), as_column(scale %or% nd_scalar(1, "f32")), as_column(zero %or% nd_scalar(0, type)),
    type = "f32"
  ))
}

# A matrix of weights as the engine multiplies it: its panels of bytes, and each column's coding, sum and largest byte.
# The bytes of a column start at 0, since some processors multiply small ones faster.
byte_weights <- function(b, zero, scale = NULL) {
  columns <- nd_transposed(nd(array_cast(b$data, "f32"), b$shape, "f32"))
  least <- nd_reduced(columns, 2, "min")
  bytes <- nd_map(`-`, columns, least)
  codings <- array_cast(nd_array(nd_expanded(byte_codings(scale, zero, b$type), c(b$shape[2], 2))), "f32")
  as_row <- function(x) nd_array(x, c(b$shape[2], 1))
  codings <- rbind(
    codings[1, ], codings[2, ] + integer_bounds(b$type)[1] - as_row(least), as_row(nd_reduced(bytes, 2, "sum")),
    as_row(nd_reduced(bytes, 2, "max"))
  )
  parts <- list(linear_op("byte_panels", nd_array(bytes)), codings)
  Map(function(part, type) nd(part, rev(dim(part)), type), parts, c("uint8", "f32"))
}

# Rounds the reals `x` to bytes by their `codings`, and multiplies them by weights of this `shape`.
coded_product <- function(x, codings, panels, weight_codings, shape) {
  if (!identical(as.double(utils::tail(x$shape, 1)), as.double(shape[1]))) {
    refuse("shape", "%s and %s cannot be multiplied.", shape_text(x$shape), shape_text(shape))
  }
  rows <- nd_array(x, c(prod(x$shape) / shape[1], shape[1]))
  sums <- linear_op("byte_product", nd_array(panels), nd_array(weight_codings), rows, nd_array(codings))
  nd(sums, c(utils::head(x$shape, -1), shape[2]), "f32")
}

# As integer_product(), rounded to floats.
byte_product <- function(a, zero, ...) {
  zero <- for_each_row(zero)
  centred <- nd_centred(a, zero, "f32")
  if (prod(zero$shape) > 1) zero <- nd_expanded(zero, c(utils::head(centred$shape, -1), 1))
  coded_product(centred, byte_codings(NULL, zero, a$type), ...)
}

# The product of a dynamically quantised model, with its scales.
dynamic_product <- function(x, scale, zero, ...) coded_product(x, byte_codings(scale, zero, "uint8"), ...)

requantised <- function(sums, first_scale, second_scale, scale, zero) {
  factor <- nd_stored(nd_map(function(a, b, c) a * b / c, first_scale, second_scale, scale))
  nd_quantised(nd_map(`*`, nd_cast(sums, "f32"), factor), nd_scalar(1, "f32"), nd_reshaped(zero, NULL), zero$type)
}
