# ONNX's attention and recurrent layers.

sequence_operators <- function() {
  c(lapply(list(RNN = onnx_rnn, GRU = onnx_gru, LSTM = onnx_lstm), with_recurrence), list(
    Attention = onnx_attention, RotaryEmbedding = onnx_rotary, LinearAttention = onnx_linear_attention,
    CausalConvWithState = function(x, weight, bias = NULL, past = NULL, ..., activation = c("none", "silu", "swish"),
                                   dilation = 1) {
      history <- (weight$shape[3] - 1) * dilation
      whole <- nd_joined(list(past %or% nd_filled(0, c(x$shape[1:2], history), x$type), x), 3)
      attributes <- list(auto_pad = "VALID", strides = 1, dilations = dilation, pads = 0)
      y <- if (x$shape[3] == 0) x else nd_convolved(whole, weight, bias, x$shape[2], attributes)
      list(if (activation == "none") y else nd_map(array_silu, y), nd_sliced(whole, 3, x$shape[3], history))
    }
  ))
}

# Attention ------------------------------------------------------------------------------------------------------------

# From batch, time and features to batch, time, head and features.
nd_in_heads <- function(x, heads) nd_reshaped(x, c(x$shape[1:2], heads, x$shape[3] / heads))

heads_first <- function(x) nd_transposed(x, c(1, 3, 2, 4))

for_each_head <- function(x, axis, heads) {
  if (heads %% x$shape[axis] != 0) refuse("shape", "%.0f heads cannot serve %.0f.", x$shape[axis], heads)
  nd_taken(x, axis, rep(seq_len(x$shape[axis]) - 1, each = heads / x$shape[axis]))
}

# By the engine's kernel. The axes are batch, head, time and feature, and `mask` is NULL or is added to the scores.
# With a `precision` of 16 bits the operands are rounded to it, which lets a GPU use its tensor cores.
nd_attended <- function(q, k, v, mask, scale, precision) {
  operands <- lapply(list(q, k, v), function(x) nd_array(heads_first(x)))
  if (any(precision %in% half_types) && q$type != "f64") operands <- lapply(operands, array_cast, precision)
  if (!is.null(mask)) {
    # Exporters close a key with the least float, which the kernel's scaling could take to -Inf.
    mask <- nd_map(function(mask) chosen(mask > -Inf, pmax(mask, -1e30), mask), mask)
    operands[[4]] <- nd_array(nd_expanded(mask, c(1, 1, q$shape[3], k$shape[3])))
  }
  heads_first(nd_like(q, layer_op("attention", operands, scale), c(q$shape[c(1, 3, 2)], v$shape[4])))
}

# What the pattern of a product, a softmax and another product becomes.
fused_attention <- function(q, keys, v, mask = NULL, ..., divisor = 1, factor = 1, axis, guards = FALSE, .version,
                            .precision = NULL) {
  shapes <- list(q$shape, keys$shape, v$shape)
  suits <- all(lengths(shapes) == 4) && axis %in% c(-1, 3) && all(unlist(shapes) > 0) && is_real_type(q$type)
  if (suits) {
    scores <- c(q$shape[1:3], keys$shape[4])
    suits <- all(keys$shape[1:3] == q$shape[c(1, 2, 4)] & v$shape[1:3] == keys$shape[c(1, 2, 4)]) &&
      identical(broadcast_shape(list(scores, mask$shape)), scores)
  }
  if (suits) {
    return(nd_attended(q, last_two_swapped(keys), v, mask, factor / divisor, .precision))
  }
  scores <- nd_map(function(scores) scores * factor / divisor, nd_matmul(q, keys))
  weights <- row_operator(
    nd_softmax
  )(if (is.null(mask)) scores else nd_map(`+`, scores, mask), axis = axis, .version = .version)
  nd_matmul(if (guards) nd_map(function(weights) chosen(is.na(weights), 0, weights), weights) else weights, v)
}

onnx_attention <- function(q, k, v, mask = NULL, past_keys = NULL, past_values = NULL, lengths = NULL, ...,
                           q_num_heads = 0, kv_num_heads = 0, scale = NULL, is_causal = FALSE, softcap = 0,
                           qk_matmul_output_mode = 0, softmax_precision = 0, left_window_size = -1,
                           right_window_size = -1, .outputs, .precision) {
  is_packed <- nd_rank(q) == 3
  if (is_packed) {
    q <- heads_first(nd_in_heads(q, q_num_heads))
    k <- heads_first(nd_in_heads(k, kv_num_heads))
    v <- heads_first(nd_in_heads(v, kv_num_heads))
  }
  if (!is.null(past_keys)) k <- nd_joined(list(past_keys, k), 3)
  if (!is.null(past_values)) v <- nd_joined(list(past_values, v), 3)
  reach <- replace(c(left_window_size, right_window_size), c(left_window_size, right_window_size) < 0, Inf)
  bias <- attention_bias(q, k$shape[3], mask, past_keys$shape[3], lengths, c(reach[1], if (is_causal) 0 else reach[2]))
  scale <- scale %or% (1 / sqrt(q$shape[4]))
  stages <- NULL
  if (softcap == 0 && .outputs < 4 && length(q$data) > 0 && length(k$data) > 0) {
    y <- nd_attended(q, k, v, bias, scale, .precision)
  } else {
    scores <- nd_map(function(x) x * scale, nd_matmul(q, last_two_swapped(for_each_head(k, 2, q$shape[2]))))
    capped <- if (softcap == 0) scores else nd_map(function(x) softcap * tanh(x / softcap), scores)
    biased <- if (is.null(bias)) capped else nd_map(`+`, capped, bias)
    weights <- nd_map(
      function(weights, most) chosen(most == -Inf, 0, weights), nd_softmax(biased, 4), nd_reduced(biased, 4, "max")
    )
    stages <- list(scores, capped, biased, weights)
    y <- nd_matmul(stages[[4]], for_each_head(v, 2, q$shape[2]))
  }
  if (is_packed) y <- nd_reshaped(heads_first(y), c(y$shape[c(1, 3)], prod(y$shape[c(2, 4)])))
  c(list(y, k, v), stages[qk_matmul_output_mode + 1])
}

# NULL, or what is added to the scores. A query may `reach` so many keys before and after its own position.
attention_bias <- function(q, keys, mask, past, lengths, reach) {
  closed_unless <- function(is_open) {
    nd_stored(nd_map(function(is_open) chosen(is_open, 0, -Inf), is_open, type = q$type))
  }
  terms <- list()
  if (!is.null(mask)) {
    if (mask$type == "bool") mask <- closed_unless(mask)
    lacking <- (keys - mask$shape) * (seq_along(mask$shape) == nd_rank(mask))
    terms$mask <- nd_padded(mask, 0 * lacking, lacking, nd_scalar(-Inf, mask$type))
  }
  offset <- nd_scalar(past %or% 0, "int64")
  if (!is.null(lengths)) {
    lengths <- nd_along(lengths, 1, 4)
    terms$lengths <- closed_unless(nd_map(`<`, nd_counting(keys), lengths, type = "bool"))
    if (is.null(past)) offset <- nd_map(function(lengths) lengths - q$shape[3], lengths)
  }
  if (any(is.finite(reach))) {
    is_near <- function(above, offset) above - offset >= -reach[1] & above - offset <= reach[2]
    terms$window <- closed_unless(nd_map(is_near, above_diagonal(c(q$shape[3], keys)), offset, type = "bool"))
  }
  Reduce(function(a, b) nd_map(`+`, a, b), terms)
}

onnx_rotary <- function(x, cosines, sines, positions = NULL, ..., interleaved = FALSE, rotary_embedding_dim = 0,
                        num_heads = 0) {
  heads <- if (nd_rank(x) == 4) heads_first(x) else nd_in_heads(x, num_heads)
  width <- if (rotary_embedding_dim == 0) heads$shape[4] else rotary_embedding_dim
  angles <- lapply(list(cosines, sines), function(cache) {
    if (!is.null(positions)) cache <- onnx_gather(cache, positions)
    nd_reshaped(cache, append(cache$shape, 1, 2))
  })
  side <- if (interleaved) 5 else 4
  pairs <- nd_reshaped(nd_sliced(heads, 4, 0, width), append(c(heads$shape[1:3], width / 2), 2, side - 1))
  turned <- function(f) nd_map(f, nd_item(pairs, side, 0), nd_item(pairs, side, 1), angles[[1]], angles[[2]])
  pairs <- nd_stacked(
    list(turned(function(a, b, cos, sin) a * cos - b * sin), turned(function(a, b, cos, sin) a * sin + b * cos)), side
  )
  heads <- nd_joined(
    list(nd_reshaped(pairs, c(heads$shape[1:3], width)), nd_sliced(heads, 4, width, heads$shape[4] - width)), 4
  )
  if (nd_rank(x) == 4) heads_first(heads) else nd_reshaped(heads, x$shape)
}

onnx_linear_attention <- function(q, k, v, past = NULL, decay = NULL, beta = NULL, ..., q_num_heads, kv_num_heads,
                                  v_num_heads = 0, scale = 0, chunk_size = 64,
                                  update_rule = c("gated_delta", "linear", "gated", "delta")) {
  if (is.null(decay) == startsWith(update_rule, "gated") || is.null(beta) == endsWith(update_rule, "delta")) {
    refuse("argument", "the inputs do not suit the rule \"%s\".", update_rule)
  }
  heads <- if (v_num_heads > 0) v_num_heads else kv_num_heads
  readers <- max(heads, q_num_heads)
  by_time <- function(x, count, wanted = count) {
    if (!is.null(x)) nd_moved(for_each_head(nd_in_heads(x, count), 3, wanted), 2, 1)
  }
  sequences <- Filter(is_given, list(
    q = by_time(q, q_num_heads, readers), k = by_time(k, kv_num_heads, heads), v = by_time(v, heads),
    decay = by_time(decay, heads), beta = by_time(beta, beta$shape[3])
  ))
  widths <- c(sequences$k$shape[4], sequences$v$shape[4])
  as_column <- function(x) nd_reshaped(x, c(x$shape, 1))
  as_row <- function(x) nd_reshaped(x, append(x$shape, 1, 2))
  step <- function(state, item) {
    memory <- state[[1]]
    if (!is.null(decay)) memory <- nd_map(function(memory, decay) memory * exp(decay), memory, as_column(item$decay))
    news <- as_row(item$v)
    if (!is.null(beta)) {
      news <- nd_map(
        function(v, old, beta) beta * (v - old), news, nd_matmul(as_row(item$k), memory), as_row(item$beta)
      )
    }
    memory <- nd_map(function(memory, k, news) memory + k * news, memory, as_column(item$k), news)
    list(state = list(memory), output = nd_matmul(as_row(item$q), for_each_head(memory, 2, readers)))
  }
  first <- if (is.null(past)) nd_filled(0, c(q$shape[1], heads, widths), sequences$q$type) else past
  scanned <- nd_scan(step, list(first), sequences)
  output <- nd_reshaped(nd_moved(scanned$output, 1, 2), c(q$shape[1:2], readers * widths[2]))
  list(
    nd_map(function(x) x * if (scale == 0) 1 / sqrt(widths[1]) else scale, output, type = q$type),
    replace(scanned$state[[1]], "type", (past %or% q)$type)
  )
}

# Recurrent layers -----------------------------------------------------------------------------------------------------

recurrent_activations <- function() {
  shared <- c("Relu", "Sigmoid", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Elu", "Softsign", "Softplus")
  c(activation_formulas()[shared], list(
    Tanh = function(x) tanh(x), Affine = function(x, alpha = 1, beta = 0) alpha * x + beta,
    ScaledTanh = function(x, alpha = 1, beta = 1) alpha * tanh(beta * x)
  ))
}

with_recurrence <- function(operator) {
  shared <- alist(
    direction = c("forward", "reverse", "bidirectional"), hidden_size = 0, layout = FALSE, clip = Inf,
    activations = NULL, activation_alpha = NULL, activation_beta = NULL
  )
  `formals<-`(operator, value = c(formals(operator), shared))
}

# A list of functions for each direction. Each takes the next of the alphas and the betas, if it has such a setting.
gate_activations <- function(settings, defaults, directions) {
  left <- list(alpha = settings$activation_alpha, beta = settings$activation_beta)
  wanted <- rep_len(settings$activations %or% defaults, directions * length(defaults))
  # The third of an LSTM's is applied to its memory, which is not clipped.
  clips <- rep_len(replace(rep(settings$clip, length(defaults)), 3, Inf)[seq_along(defaults)], length(wanted))
  functions <- Map(recurrent_activations()[wanted], clips, f = function(f, clip) {
    taken <- intersect(names(formals(f)), names(left)[lengths(left) > 0])
    own <- lapply(left[taken], `[`, 1)
    left[taken] <<- lapply(left[taken], `[`, -1)
    function(x) do.call(f, c(list(if (is.finite(clip)) clamped(x, -clip, clip) else x), own))
  })
  split(unname(functions), rep(seq_len(directions), each = length(defaults)))
}

# `settings` is the operator's frame. `cell` is given one direction's weights and activations, and gives a function from
# the states and the input's share of the gates to the next states.
recurrence <- function(settings, firsts, defaults, cell) {
  time_first <- function(x) if (settings$layout && !is.null(x)) nd_moved(x, 2, 1) else x
  x <- time_first(settings$x)
  directions <- 1 + (settings$direction == "bidirectional")
  activations <- gate_activations(settings, defaults, directions)
  runs <- lapply(seq_len(directions), function(direction) {
    own <- function(weights) if (!is.null(weights)) nd_item(weights, 1, direction - 1)
    recurrent <- nd_transposed(own(settings$recurrent))
    gates <- recurrent$shape[2]
    biases <- nd_cut(own(settings$bias) %or% nd_filled(0, 2 * gates, x$type), 1, c(gates, gates))
    states <- lapply(firsts, function(first) {
      own(time_first(first)) %or% nd_filled(0, c(x$shape[2], recurrent$shape[1]), x$type)
    })
    shares <- nd_map(`+`, nd_matmul(x, nd_transposed(own(settings$weight))), biases[[1]])
    next_states <- cell(recurrent, biases[[2]], activations[[direction]], own)
    run_direction(next_states, states, shares, settings$lengths, direction == 2 || settings$direction == "reverse")
  })
  outputs <- nd_stacked(lapply(runs, `[[`, "output"), 2)
  lasts <- lapply(seq_along(firsts), function(state) {
    time_first(nd_stacked(lapply(runs, function(run) run$state[[state]]), 1))
  })
  c(list(if (settings$layout) nd_moved(outputs, 3, 1) else outputs), lasts)
}

# Past its length, a sample keeps its states and gives zeros.
run_direction <- function(next_states, states, shares, lengths, is_reversed) {
  turned <- function(x) if (is_reversed) nd_reversed(x, 1) else x
  sequences <- list(shares = shares)
  if (!is.null(lengths)) {
    sequences$is_within <- nd_map(`<`, nd_counting(shares$shape[1], 1, 3), nd_along(lengths, 2, 3), type = "bool")
  }
  run <- nd_scan(states = states, sequences = lapply(sequences, turned), step = function(states, item) {
    following <- next_states(states, item$shares)
    within <- function(new, old) {
      if (is.null(lengths)) {
        new
      } else {
        nd_map(function(new, old, is_within) chosen(is_within, new, old), new, old, item$is_within)
      }
    }
    list(state = Map(within, following, states), output = within(following[[1]], nd_scalar(0, shares$type)))
  })
  list(state = run$state, output = turned(run$output))
}

gate_parts <- function(x, count) nd_cut(x, nd_rank(x), rep(x$shape[nd_rank(x)] / count, count))

onnx_rnn <- function(x, weight, recurrent, bias = NULL, lengths = NULL, hidden = NULL, ...) {
  recurrence(environment(), list(hidden), "Tanh", function(recurrent, bias, f, own) {
    function(states, shares) {
      list(nd_map(function(a, b, c) f[[1]](a + b + c), shares, nd_matmul(states[[1]], recurrent), bias))
    }
  })
}

onnx_gru <- function(x, weight, recurrent, bias = NULL, lengths = NULL, hidden = NULL, ...,
                     linear_before_reset = FALSE) {
  recurrence(environment(), list(hidden), c("Sigmoid", "Tanh"), function(recurrent, bias, f, own) {
    weights <- gate_parts(recurrent, 3)
    biases <- gate_parts(bias, 3)
    function(states, shares) {
      shares <- gate_parts(shares, 3)
      term <- function(gate, hidden = states[[1]]) nd_map(`+`, nd_matmul(hidden, weights[[gate]]), biases[[gate]])
      gates <- lapply(1:2, function(gate) nd_map(function(a, b) f[[1]](a + b), shares[[gate]], term(gate)))
      reset <- if (linear_before_reset) {
        nd_map(`*`, term(3), gates[[2]])
      } else {
        term(3, nd_map(`*`, states[[1]], gates[[2]]))
      }
      list(
        nd_map(
          function(old, kept, a, b) kept * old + (1 - kept) * f[[2]](a + b), states[[1]], gates[[1]], shares[[3]], reset
        )
      )
    }
  })
}

onnx_lstm <- function(x, weight, recurrent, bias = NULL, lengths = NULL, hidden = NULL, memory = NULL, peepholes = NULL,
                      ..., input_forget = FALSE) {
  recurrence(environment(), list(hidden, memory), c("Sigmoid", "Tanh", "Tanh"), function(recurrent, bias, f, own) {
    function(states, shares) {
      # Their order is input, output, forget and cell.
      sums <- gate_parts(nd_map(function(a, b, c) a + b + c, shares, nd_matmul(states[[1]], recurrent), bias), 4)
      gate <- function(at, memory) {
        if (is.null(peepholes)) {
          return(nd_map(f[[1]], sums[[at]]))
        }
        nd_map(
          function(sum, weight, memory) f[[1]](sum + weight * memory), sums[[at]], gate_parts(own(peepholes), 3)[[at]],
          memory
        )
      }
      input <- gate(1, states[[2]])
      kept <- if (input_forget) nd_map(function(input) 1 - input, input) else gate(3, states[[2]])
      memory <- nd_map(
        function(old, kept, input, new) kept * old + input * f[[2]](new), states[[2]], kept, input, sums[[4]]
      )
      list(nd_map(function(output, memory) output * f[[3]](memory), gate(2, memory), memory), memory)
    }
  })
}
