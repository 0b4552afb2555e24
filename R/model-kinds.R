# What each kind of layer is, in terms of the layers of arrays. A kind has up to three functions:
#
# - `shape(config, shape, ...)` gives the shape of a sample from those of the parents. Without it, the shape stays.
# - `weights(config, shape)` lists the weights, in the order in which they are drawn.
# - `forward(config, w, run, x, ...)` gives the result, in any dims, before its activation. `run` is as for
#   run_network().
#
# A batch is an array with the axes of a sample in their flattened order, and then the samples.

# For each axis of a batch, the entry of the shape that it has.
stored_axes <- function(shape) if (length(shape) == 3) c(2L, 1L, 3L) else rev(seq_along(shape))

stored_dims <- function(shape) shape[stored_axes(shape)]

# The axis of a batch that has the shape's last entry.
channel_axis <- function(x) if (length(dim(x)) == 4) 3 else 1

layer_kinds <- function() {
  c(dense_kinds(), window_kinds(), norm_kinds(), sequence_kinds(), layout_kinds())
}

layer_activations <- function() {
  list(
    relu = array_relu, sigmoid = array_sigmoid, tanh = tanh, silu = array_silu,
    gelu = function(x) array_gelu(x, approximate = TRUE), hardsigmoid = array_hard_sigmoid,
    hardswish = array_hard_swish,
    softmax = function(x) array_softmax(x, channel_axis(x))
  )
}

activation_named <- function(name) {
  known <- layer_activations()
  if (is.null(name)) {
    return(identity)
  }
  known[[name]] %or% refuse("argument", "Unknown activation \"%s\". Use NULL or %s.", name, one_of(names(known)))
}

need_rank <- function(shape, rank) {
  wanted <- c("a length", "c(steps, features)", "c(height, width, channels)")[rank]
  if (length(shape) != rank) refuse("shape", "it takes %s, but is given the shape %s.", wanted, dims_text(shape))
}

# Weights --------------------------------------------------------------------------------------------------------------

weight_of <- function(dims, draw, is_statistic = FALSE) list(dims = dims, draw = draw, is_statistic = is_statistic)

uniform_weight <- function(dims, limit) weight_of(dims, function(count) stats::runif(count, -limit, limit))

glorot_weight <- function(from, to) uniform_weight(c(from, to), sqrt(6 / (from + to)))

filled_weight <- function(count, value = 0, ...) weight_of(count, function(count) rep(value, count), ...)

# As in ggmlR, these are not random.
recurrent_weight <- function(from, to) weight_of(c(from, to), function(count) ((seq_len(count) - 1) %% 20 - 10) / 1000)

# Kinds ----------------------------------------------------------------------------------------------------------------

dense_kinds <- function() {
  is_stepwise <- function(config) isTRUE(config$time_distributed)
  list(
    dense = list(
      shape = function(config, shape) {
        if (is_stepwise(config)) need_rank(shape, 2)
        c(if (is_stepwise(config)) shape[1], config$units)
      },
      weights = function(config, shape) {
        inputs <- if (is_stepwise(config)) shape[2] else prod(shape)
        list(weight = glorot_weight(inputs, config$units), bias = filled_weight(config$units))
      },
      forward = function(config, w, run, x) {
        array_dense(shaped(x, c(nrow(w$weight), length(x) / nrow(w$weight))), w$weight, w$bias)
      }
    ),
    embedding = list(
      shape = function(config, shape) {
        need_rank(shape, 1)
        c(shape, config$dim)
      },
      weights = function(config, shape) list(weight = uniform_weight(c(config$dim, config$vocab_size), 0.05)),
      forward = function(config, w, run, x) array_embedding(x + 1, w$weight)
    ),
    dropout = list(forward = function(config, w, run, x) array_dropout(x, config$rate, run$drops))
  )
}

window_kinds <- function() {
  positions <- function(extents, size, strides, is_same = FALSE) {
    window_positions(list(size = size, stride = strides, dilation = 1, padding = is_same * (size - 1)), extents)
  }
  # An even window has its odd zero before the data.
  convolve <- function(config, w, x) {
    size <- rev(config$kernel_size) * (config$padding == "same")
    if (any(size %% 2 == 0 & size > 0)) {
      return(array_conv(array_pad(x, size %/% 2, (size - 1) %/% 2), w$kernel, w$bias, rev(config$strides)))
    }
    array_conv(x, w$kernel, w$bias, rev(config$strides), size %/% 2)
  }
  conv <- function(rank, forward) {
    list(
      shape = function(config, shape) {
        need_rank(shape, rank + 1)
        c(positions(shape[1:rank], config$kernel_size, config$strides, config$padding == "same"), config$filters)
      },
      weights = function(config, shape) {
        dims <- c(rev(config$kernel_size), shape[rank + 1])
        list(
          kernel = uniform_weight(c(dims, config$filters), sqrt(6 / prod(dims))), bias = filled_weight(config$filters)
        )
      },
      forward = forward
    )
  }
  global <- function(pool) {
    list(
      shape = function(config, shape) {
        need_rank(shape, 3)
        shape[3]
      },
      forward = function(config, w, run, x) pool(x, 1:2)
    )
  }
  list(
    conv_1d = conv(1, function(config, w, run, x) aperm(convolve(config, w, aperm(x, c(2, 1, 3))), c(2, 1, 3))),
    conv_2d = conv(2, function(config, w, run, x) convolve(config, w, x)),
    max_pooling_2d = list(
      shape = function(config, shape) {
        need_rank(shape, 3)
        c(positions(shape[1:2], config$pool_size, config$strides), shape[3])
      },
      forward = function(config, w, run, x) array_max_pool(x, rev(config$pool_size), rev(config$strides))
    ),
    global_max_pooling_2d = global(array_max), global_average_pooling_2d = global(array_mean)
  )
}

norm_kinds <- function() {
  scales <- function(config, shape) {
    list(gamma = filled_weight(shape[length(shape)], 1), beta = filled_weight(shape[length(shape)]))
  }
  along_rows <- function(norm) {
    function(config, w, run, x) scaled_along(norm(x, epsilon = config$eps), channel_axis(x), w$gamma, w$beta)
  }
  batch_norm <- function(config, w, run, x) {
    # That is what the layer is in the files of ggmlR that have no statistics.
    if (is.null(w$running_mean)) {
      return(along_rows(array_rms_norm)(config, w, run, x))
    }
    before <- prod(dim(x)[seq_len(channel_axis(x) - 1)])
    x <- shaped(x, c(before, length(w$gamma), length(x) / before / length(w$gamma)))
    moments <- list(mean = w$running_mean, variance = w$running_var)
    if (run$measures && !isTRUE(config$fixed_stats)) {
      moments <- channel_moments(x)
      run$moments <- c(run$moments, list(c(moments, key = run$key, count = length(x) / length(w$gamma))))
    }
    by_moments(x, moments, w$gamma, w$beta, config$eps)
  }
  statistics <- function(count) {
    list(running_mean = filled_weight(count, 0, TRUE), running_var = filled_weight(count, 1, TRUE))
  }
  list(
    rms_norm = list(weights = scales, forward = along_rows(array_rms_norm)),
    layer_norm = list(weights = scales, forward = along_rows(array_layer_norm)),
    batch_norm = list(
      weights = function(config, shape) c(scales(config, shape), statistics(shape[length(shape)])), forward = batch_norm
    )
  )
}

sequence_kinds <- function() {
  of_sequence <- function(result) {
    function(config, shape) {
      need_rank(shape, 2)
      result(config, shape)
    }
  }
  recurrent_shape <- of_sequence(function(config, shape) c(if (config$return_sequences) shape[1], config$units))
  gates <- function(names, features, units, count) {
    weights <- list(recurrent_weight(features, count * units), recurrent_weight(units, count * units))
    `names<-`(c(weights, list(filled_weight(count * units))), paste0(c("W_", "U_", "b_"), names))
  }
  wanted <- function(config, result) if (config$return_sequences) result$output else result$state$hidden
  list(
    lstm = list(
      shape = recurrent_shape, is_activated = TRUE,
      weights = function(config, shape) gates("gates", shape[2], config$units, 4),
      forward = function(config, w, run, x) {
        cell <- lstm_cell(activation_named(config$activation), activation_named(config$recurrent_activation))
        weights <- list(input = w$W_gates, bias = w$b_gates, state = w$U_gates)
        wanted(config, recurred(cell, x, weights, list(hidden = NULL, cell = NULL)))
      }
    ),
    gru = list(
      shape = recurrent_shape, is_activated = TRUE,
      weights = function(config, shape) {
        c(gates("zh", shape[2], config$units, 2), gates("n", shape[2], config$units, 1))
      },
      forward = function(config, w, run, x) {
        cell <- early_reset_cell(activation_named(config$activation), activation_named(config$recurrent_activation))
        weights <- list(input = cbind(w$W_zh, w$W_n), bias = c(w$b_zh, w$b_n), state = w$U_zh, own = w["U_n"])
        wanted(config, recurred(cell, x, weights, list(hidden = NULL)))
      }
    ),
    positional_embedding = list(
      shape = of_sequence(function(config, shape) shape),
      weights = function(config, shape) list(pos = weight_of(rev(shape), function(count) stats::rnorm(count, 0, 0.02))),
      forward = function(config, w, run, x) x + shaped(w$pos, c(dim(w$pos), 1))
    ),
    sequence_pooling = list(
      shape = of_sequence(function(config, shape) shape[2]),
      forward = function(config, w, run, x) if (config$mode == "mean") array_mean(x, 2) else x[, 1, , drop = FALSE]
    ),
    attention = list(shape = attention_shape, weights = attention_weights, forward = attention_forward)
  )
}

# Unlike that of array_gru(), this one resets the state before its product.
early_reset_cell <- function(activation, gate) {
  function(states, inputs, products, own) {
    inputs <- cut_along(inputs, 1, 3)
    gates <- lapply(Map(`+`, inputs[1:2], cut_along(products, 1, 2)), gate)
    new <- activation(inputs[[3]] + array_dense(gates[[2]] * states$hidden, own$U_n))
    list(hidden = states$hidden + gates[[1]] * (new - states$hidden))
  }
}

# The `query`, the `context` and any `mask`, among the values of an attention's parents.
attention_parts <- function(config, parents) {
  has_mask <- isTRUE(config$has_mask) || length(parents) == 3
  last <- length(parents)
  list(query = parents[[1]], context = parents[[last - has_mask]], mask = if (has_mask) parents[[last]])
}

attention_shape <- function(config, ...) {
  shapes <- attention_parts(config, list(...))
  for (shape in shapes[1:2]) {
    need_rank(shape, 2)
    if (shape[2] != config$d_model) {
      refuse("shape", "`d_model` is %d, but it is given %d features.", config$d_model, shape[2])
    }
  }
  wanted <- c(shapes$query[1], shapes$context[1])
  if (!is.null(shapes$mask) && !identical(shapes$mask, wanted)) {
    refuse("shape", "the mask shape is %s, but must be %s.", dims_text(shapes$mask), dims_text(wanted))
  }
  shapes$query
}

attention_weights <- function(config, shape) {
  projection <- glorot_weight(config$d_model, config$d_model)
  projections <- list(W_q = projection, W_k = projection, W_v = projection, W_o = projection)
  c(projections, if (config$bias) list(b_o = filled_weight(config$d_model)))
}

attention_forward <- function(config, w, run, ...) {
  parts <- attention_parts(config, list(...))
  turned <- function(x) {
    if (config$rope) array_rope(x, config$n_heads, NULL, config$rope_base, interleaved = TRUE) else x
  }
  attended <- array_attention(
    turned(array_dense(parts$query, w$W_q)), turned(array_dense(parts$context, w$W_k)),
    array_dense(parts$context, w$W_v),
    config$n_heads, config$causal, if (!is.null(parts$mask)) shaped(parts$mask, append(dim(parts$mask), 1, 2)),
    dropout = if (run$drops) config$dropout else 0
  )
  array_dense(attended, w$W_o, w$b_o)
}

layout_kinds <- function() {
  unchanged <- function(config, w, run, x) x
  list(
    flatten = list(shape = function(config, shape) prod(shape), forward = unchanged),
    reshape = list(shape = reshaped_shape, forward = unchanged),
    permute = list(
      shape = function(config, shape) {
        if (length(shape) != length(config$dims)) {
          refuse("shape", "`dims` has %d entries, but the shape is %s.", length(config$dims), dims_text(shape))
        }
        shape[config$dims]
      },
      forward = function(config, w, run, x) {
        axes <- stored_axes(config$dims)
        aperm(x, c(match(config$dims[axes], axes), length(axes) + 1))
      }
    ),
    add = list(
      shape = function(config, ...) common_shape(list(...)),
      forward = function(config, w, run, ...) Reduce(`+`, list(...))
    ),
    concatenate = list(
      shape = function(config, ...) {
        axis <- joined_axis(config, length(..1))
        replace(common_shape(list(...), axis), axis, sum(vapply(list(...), `[`, 1, axis)))
      },
      forward = function(config, w, run, ...) {
        entries <- seq_len(length(dim(..1)) - 1)
        joined_along(list(...), match(joined_axis(config, length(entries)), stored_axes(entries)))
      }
    ),
    custom = list(
      shape = function(config, shape) {
        given <- config$output_shape %or% shape
        as_shape(if (is.function(given)) given(shape) else given, "output_shape")
      },
      forward = function(config, w, run, x) array_op(config$forward, x)
    )
  )
}

reshaped_shape <- function(config, shape) {
  new <- replace(config$shape, config$shape == -1, prod(shape) %/% abs(prod(config$shape)))
  if (prod(new) != prod(shape)) {
    refuse("shape", "%s cannot be reshaped to %s.", dims_text(shape), dims_text(config$shape))
  }
  new
}

joined_axis <- function(config, rank) {
  if (config$axis < -rank || config$axis >= rank) {
    refuse("shape", "the axis %d is out of range for a shape of %d entries.", config$axis, rank)
  }
  config$axis %% rank + 1
}

# The first of some shapes that differ at most along one axis.
common_shape <- function(shapes, axis = NULL) {
  if (length(unique(lapply(shapes, replace, axis, 0L))) > 1) {
    refuse("shape", "there is a shape mismatch among %s.", toString(vapply(shapes, dims_text, "")))
  }
  shapes[[1]]
}
