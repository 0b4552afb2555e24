# ONNX's reductions, norms, products and losses.

reduction_operators <- function() {
  by <- function(name) function(x, axes) nd_reduced(x, axes, name)
  of_sum <- function(inner, outer) function(x, axes) nd_map(outer, nd_reduced(nd_map(inner, x), axes, "sum"))
  square <- function(x) x^2
  reductions <- list(
    ReduceSum = by("sum"), ReduceMean = by("mean"), ReduceMax = by("max"), ReduceMin = by("min"),
    ReduceProd = by("prod"),
    ReduceSumSquare = of_sum(square, identity), ReduceL1 = of_sum(abs, identity), ReduceL2 = of_sum(square, sqrt),
    ReduceLogSum = of_sum(identity, log), ReduceLogSumExp = nd_log_sum_exp
  )
  running <- function(name, start) {
    function(x, axis, ..., exclusive = FALSE, reverse = FALSE) {
      axis <- axes_among(axis, nd_rank(x))
      turned <- function(x) if (reverse) nd_reversed(x, axis) else x
      shift <- exclusive * (seq_along(x$shape) == axis & x$shape > 0)
      x <- nd_padded(nd_padded(turned(x), 0 * shift, -shift), shift, 0 * shift, nd_scalar(start, x$type))
      turned(nd_by_axis(x, axis, function(x, axis) on_columns(x, axis, function(x) table_op("scan", x, name))))
    }
  }
  c(lapply(reductions, reducing_operator), list(
    CumSum = running("sum", 0), CumProd = running("prod", 1),
    Softmax = row_operator(nd_softmax), LogSoftmax = row_operator(nd_log_softmax),
    GlobalAveragePool = function(x) {
      nd_map(function(sums) sums / prod(x$shape[-(1:2)]), nd_reduced(x, seq_along(x$shape)[-(1:2)], "sum"))
    },
    GlobalMaxPool = function(x) nd_reduced(x, seq_along(x$shape)[-(1:2)], "max"),
    GlobalLpPool = function(x, ..., p = 2) nd_norm(x, seq_along(x$shape)[-(1:2)], p),
    NegativeLogLikelihoodLoss = negative_log_likelihood,
    SoftmaxCrossEntropyLoss = function(x, labels, weights = NULL, ..., ignore_index = NaN,
                                       reduction = c("mean", "sum", "none")) {
      logarithms <- nd_log_softmax(x, 2)
      list(
        negative_log_likelihood(logarithms, labels, weights, ignore_index = ignore_index, reduction = reduction),
        logarithms
      )
    }
  ))
}

reducing_operator <- function(reduce) {
  function(x, axes = NULL, ..., keepdims = TRUE, noop_with_empty_axes = FALSE) {
    axes <- axes_among(axes, nd_rank(x))
    if (length(axes) == 0 && !noop_with_empty_axes) axes <- seq_along(x$shape)
    result <- reduce(x, axes)
    if (!is_real_type(x$type) && x$type != "bool") {
      result <- nd_map(function(values) wrapped(trunc(values), x$type), result)
    }
    if (keepdims) result else nd_reshaped(result, x$shape[setdiff(seq_along(x$shape), axes)])
  }
}

# `action` works along an axis. Before opset 13, that axis takes in all later ones.
row_operator <- function(action) {
  function(x, ..., axis = if (.version < 13) 1 else -1, .version) {
    axis <- axes_among(axis, nd_rank(x))
    if (.version >= 13 || axis == nd_rank(x)) {
      return(action(x, axis))
    }
    nd_reshaped(action(in_runs(x, axis), 2), x$shape)
  }
}

# As a matrix, whose rows have the axes from this one on.
in_runs <- function(x, axis) nd_reshaped(x, c(prod(x$shape[seq_len(axis - 1)]), prod(x$shape[axis:nd_rank(x)])))

# The largest term is 1, and is kept out of the sum so that the logarithm keeps the digits of the others.
nd_log_softmax <- function(x, axis) {
  shifted <- nd_map(function(x, most) x - without_gradient(most), x, nd_reduced(x, axis, "max"))
  total <- function(f) nd_reduced(nd_map(f, shifted), axis, "sum")
  others <- total(function(shifted) chosen(shifted == 0, expm1(shifted), exp(shifted)))
  ties <- total(function(shifted) 1 * (shifted == 0))
  nd_map(function(shifted, others, ties) shifted - log1p(others + (ties - 1)), shifted, others, ties)
}

nd_log_sum_exp <- function(x, axes) {
  shift <- nd_map(function(most) without_gradient(chosen(is.finite(most), most, 0)), nd_reduced(x, axes, "max"))
  sums <- nd_reduced(nd_map(function(x, shift) exp(x - shift), x, shift), axes, "sum")
  nd_map(function(sums, shift) log(sums) + shift, sums, shift)
}

nd_norm <- function(x, axes, power) {
  nd_map(function(sums) sums^(1 / power), nd_reduced(nd_map(function(x) abs(x)^power, x), axes, "sum"))
}

negative_log_likelihood <- function(x, labels, weights = NULL, ..., ignore_index = NaN,
                                    reduction = c("mean", "sum", "none")) {
  counts <- nd_map(function(labels) !holds(labels == ignore_index), labels, type = "bool")
  labels <- nd_map(function(labels, counts) chosen(counts, labels, 0), labels, counts)
  picked <- taken_at(x, element_offsets(x, nd_reshaped(labels, append(labels$shape, 1, 1)), 1))
  weights <- nd_map(`*`, if (is.null(weights)) nd_scalar(1, x$type) else onnx_gather(weights, labels), counts)
  losses <- nd_map(
    function(x, weights, counts) chosen(counts, -x * weights, 0), nd_reshaped(picked, labels$shape), weights, counts
  )
  total <- function(x) nd_reshaped(nd_reduced(x, seq_along(x$shape), "sum"), NULL)
  switch(reduction, none = losses, sum = total(losses), mean = nd_map(`/`, total(losses), total(weights)))
}

# Norms ----------------------------------------------------------------------------------------------------------------

norm_operators <- function() {
  list(
    LayerNormalization = function(x, scale, bias = NULL, ..., axis = -1, epsilon = 1e-5, stash_type = 1, .outputs) {
      axis <- axes_among(axis, nd_rank(x))
      result <- nd_affine(nd_normalised(x, axis, TRUE, epsilon), scale, bias, x$type)
      if (.outputs == 1) {
        return(result)
      }
      moments <- nd_moments(x, axis:nd_rank(x))
      list(result, moments$mean, nd_map(function(variance) 1 / sqrt(variance + epsilon), moments$variance))
    },
    RMSNormalization = function(x, scale, ..., axis = -1, epsilon = 1e-5, stash_type = 1) {
      nd_affine(nd_normalised(x, axes_among(axis, nd_rank(x)), FALSE, epsilon), scale, NULL, scale$type)
    },
    InstanceNormalization = function(x, scale, bias, ..., epsilon = 1e-5) {
      nd_affine(nd_normalised(x, 3, TRUE, epsilon), by_channel(scale, x), by_channel(bias, x), x$type)
    },
    GroupNormalization = function(x, scale, bias, ..., num_groups, epsilon = 1e-5, stash_type = 1, .version) {
      groups <- nd_normalised(
        nd_reshaped(x, c(x$shape[1], num_groups, prod(x$shape[-1]) / num_groups)), 3, TRUE, epsilon
      )
      # At first there was a scale for each group.
      result <- if (.version < 21 && prod(scale$shape) == num_groups) groups else nd_reshaped(groups, x$shape)
      nd_reshaped(nd_affine(result, by_channel(scale, result), by_channel(bias, result), x$type), x$shape)
    },
    BatchNormalization = onnx_batch_norm,
    MeanVarianceNormalization = function(x, ..., axes = c(0, 2, 3), epsilon = 1e-9) {
      moments <- nd_moments(x, if (length(axes) == 0) seq_along(x$shape) else axes_among(axes, nd_rank(x)))
      nd_map(function(x, mean, variance) (x - mean) / (sqrt(variance) + epsilon), x, moments$mean, moments$variance)
    },
    LpNormalization = function(x, ..., axis = -1, p = 2) {
      divided_unless_zero(x, nd_norm(x, axes_among(axis, nd_rank(x)), p))
    },
    LRN = function(x, ..., size, alpha = 1e-4, beta = 0.75, bias = 1) {
      window <- list(
        size = size, stride = 1, dilation = 1, before = (size - 1) %/% 2, after = size %/% 2, count = x$shape[2]
      )
      sums <- over_taps(nd_map(function(x) x^2, x), 2, window, `+`, 0)
      nd_map(function(x, sums) x / (bias + alpha / size * sums)^beta, x, sums)
    }
  )
}

divided_unless_zero <- function(x, sizes) nd_map(function(x, sizes) x / chosen(sizes == 0, 1, sizes), x, sizes)

by_channel <- function(values, x) if (!is.null(values)) nd_along(values, 2, nd_rank(x))

nd_affine <- function(x, scale, bias, type) {
  x <- nd_map(`*`, x, scale, type = type)
  if (is.null(bias)) x else nd_map(`+`, x, bias)
}

# Over the axes from this one on.
nd_normalised <- function(x, axis, centres, epsilon) {
  if (length(x$data) == 0) {
    return(x)
  }
  runs <- if (axis == nd_rank(x) && axis <= 5) x else in_runs(x, axis)
  nd_like(x, layer_op("norm", list(nd_array(runs)), centres, epsilon))
}

nd_moments <- function(x, axes) {
  mean <- nd_reduced(x, axes, "mean")
  list(mean = mean, variance = nd_reduced(nd_map(function(x, mean) (x - mean)^2, x, mean), axes, "mean"))
}

onnx_batch_norm <- function(x, scale, bias, mean, variance, ..., epsilon = 1e-5, momentum = 0.9, training_mode = FALSE,
                            spatial = TRUE) {
  running <- list(mean = mean, variance = variance)
  moments <- if (training_mode) nd_moments(x, seq_along(x$shape)[-2]) else lapply(running, by_channel, x)
  factors <- nd_map(function(scale, variance) scale / sqrt(variance + epsilon), by_channel(scale, x), moments$variance)
  result <- nd_affine(nd_map(`-`, x, moments$mean), factors, by_channel(bias, x), x$type)
  moved <- function(old, new) {
    nd_map(function(old, new) momentum * old + (1 - momentum) * new, old, nd_reshaped(new, old$shape))
  }
  c(list(result), if (training_mode) Map(moved, running, moments))
}

# Products -------------------------------------------------------------------------------------------------------------

product_operators <- function() {
  list(
    MatMul = function(a, b) nd_matmul(a, b),
    Gemm = function(a, b, c = NULL, ..., alpha = 1, beta = 1, transA = FALSE, transB = FALSE) { # nolint: object_name.
      product <- nd_matmul(if (transA) last_two_swapped(a) else a, if (transB) last_two_swapped(b) else b)
      if (alpha != 1) product <- nd_map(function(product) alpha * product, product)
      if (!is.null(c) && beta != 0) {
        product <- nd_map(function(product, c) product + if (beta == 1) c else beta * c, product, c)
      }
      if (is_real_type(product$type)) product else nd_map(trunc, product)
    },
    Einsum = onnx_einsum,
    Det = function(x) {
      batch <- utils::head(x$shape, -2)
      nd(array_vectorise(det, 3)(nd_array(x, c(prod(batch), utils::tail(x$shape, 2)))), batch, x$type)
    },
    DFT = function(x, length = NULL, axis = NULL, ..., inverse = FALSE, onesided = FALSE, .version) {
      axis <- axes_among(axis %or% if (.version < 20) 1 else -2, nd_rank(x))
      if (inverse && onesided) {
        return(nd_real_signal(x, axis, known(length) %or% (2 * x$shape[axis] - 2)))
      }
      extra <- ((known(length) %or% x$shape[axis]) - x$shape) * (seq_along(x$shape) == axis)
      nd_fourier(nd_padded(x, 0 * extra, extra), axis, inverse, onesided)
    },
    STFT = function(x, step, window = NULL, size = NULL, ..., onesided = TRUE) {
      size <- known(size) %or% window$shape
      starts <- seq(0, x$shape[2] - size, known(step))
      frames <- nd_reshaped(
        nd_taken(x, 2, c(outer(seq_len(size) - 1, starts, `+`))), c(x$shape[1], length(starts), size, x$shape[3])
      )
      nd_fourier(if (is.null(window)) frames else nd_map(`*`, frames, nd_along(window, 1, 2)), 3, FALSE, onesided)
    }
  )
}

last_two_swapped <- function(x) if (nd_rank(x) < 2) x else nd_moved(x, nd_rank(x), nd_rank(x) - 1)

# The last axis has the real parts, and perhaps the imaginary ones.
nd_fourier <- function(x, axis, inverse, onesided) {
  last <- nd_rank(x)
  count <- x$shape[axis]
  x <- nd_moved(nd_padded(x, 0 * x$shape, (2 - x$shape) * (seq_len(last) == last)), axis, last - 1)
  # In floats, the weak frequencies would have the rounding errors of the strong ones.
  columns <- lapply(0:1, function(part) {
    nd_array(nd_cast(nd_item(x, last, part), "f64"), c(prod(x$shape) / 2 / count, count))
  })
  spectra <- transformed(complex_array(columns[[1]], columns[[2]]), inverse, TRUE)
  parts <- lapply(list(real_part(spectra), imaginary_part(spectra)), function(part) {
    nd_like(x, if (inverse) part / count else part, x$shape[-last])
  })
  nd_sliced(nd_moved(nd_stacked(parts, last), last - 1, axis), axis, 0, if (onesided) count %/% 2 + 1 else count)
}

# From the first half of its spectrum. The other half is the conjugate of that, in reverse.
nd_real_signal <- function(x, axis, count) {
  frequencies <- seq_len(count) - 1
  extra <- (count %/% 2 + 1 - x$shape) * (seq_along(x$shape) == axis)
  whole <- nd_taken(nd_padded(x, 0 * extra, extra), axis, base::pmin(frequencies, count - frequencies))
  is_mirrored <- nd_along(nd(frequencies > count / 2), axis, nd_rank(x))
  conjugated <- function(values, is_mirrored, part) values * (1 - 2 * is_mirrored * part)
  nd_sliced(nd_fourier(nd_map(conjugated, whole, is_mirrored, nd_counting(2)), axis, TRUE, FALSE), nd_rank(x), 0, 1)
}

# The terms are those of array_einsum(), with their letters in reverse.
onnx_einsum <- function(..., equation) {
  operands <- list(...)
  sides <- strsplit(paste0(gsub(" ", "", equation, fixed = TRUE), " "), "->", fixed = TRUE)[[1]]
  terms <- trimws(strsplit(paste0(sides[1], " "), ",", fixed = TRUE)[[1]])
  if (length(terms) != length(operands)) {
    refuse("shape", "\"%s\" does not have %d operands.", equation, length(operands))
  }
  # The axes of an ellipsis get letters that the equation lacks.
  counts <- (vapply(operands, nd_rank, 1) - nchar(terms) + 3) * grepl("...", terms, fixed = TRUE)
  spare <- setdiff(c(LETTERS, letters), strsplit(equation, "")[[1]])[seq_len(max(counts))]
  spelt <- function(term, count) sub("...", paste(utils::tail(spare, count), collapse = ""), trimws(term), fixed = TRUE)
  spec <- paste(
    c(paste(mapply(spelt, terms, counts), collapse = ","), if (length(sides) > 1) spelt(sides[2], max(counts))),
    collapse = "->"
  )
  axes <- parsed_spec(spec, length(operands))
  if (length(sides) == 1) axes$result <- union(spare, axes$result)
  if (any(lengths(axes$operands) != vapply(operands, nd_rank, 1))) {
    refuse("shape", "\"%s\" does not suit the ranks.", equation)
  }
  all <- stats::setNames(unlist(lapply(operands, `[[`, "shape")), unlist(axes$operands))
  extents <- vapply(unique(names(all)), function(letter) broadcast_shape(as.list(all[names(all) == letter])), 1)
  terms <- Map(
    function(x, own) new_term(as_array(nd_expanded(x, unname(extents[own]))$data), rev(own), extents), operands,
    axes$operands
  )
  nd(contracted_terms(terms, rev(axes$result), extents), extents[axes$result], operands[[1]]$type)
}
