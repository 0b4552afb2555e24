# What the operators compute, in base R and in double precision. Arrays have five dimensions, and positions count from
# 0.

# The array of `f(i0, i1, i2, i3, i4)`, which takes vectors of positions.
tabulated <- function(shape, f) {
  shape <- c(shape, rep(1, 5))[1:5]
  if (any(shape == 0)) return(array(0, shape))
  array(do.call(f, asplit(arrayInd(seq_len(prod(shape)), shape) - 1, 2)), shape)
}

# The elements of `x` at these positions, or `outside` where there is none.
at <- function(x, i0, i1 = 0, i2 = 0, i3 = 0, i4 = 0, outside = 0) {
  positions <- cbind(i0, i1, i2, i3, i4)
  inside <- colSums(t(positions) >= 0 & t(positions) < dim(x)) == 5
  replace(rep(outside, nrow(positions)), inside, x[positions[inside, , drop = FALSE] + 1])
}

# Combines `f(k0, k1, k2)` over all positions below `counts`.
over <- function(counts, f, combine = `+`, start = 0) {
  positions <- arrayInd(seq_len(prod(counts)), c(counts, 1, 1)[1:3]) - 1
  Reduce(function(total, row) combine(total, do.call(f, as.list(positions[row, ]))), seq_len(nrow(positions)), start)
}

# Applies `f` to each run along the first axis of `x`, which is a row to ggml, and of `y`. It gives `width` values.
by_row <- function(x, f, width = dim(x)[1], y = NULL) {
  rows <- lapply(c(list(x), if (!is.null(y)) list(y)), matrix, dim(x)[1], prod(dim(x)[-1]))
  one <- function(row) do.call(f, lapply(rows, function(all) all[, row]))
  array(vapply(seq_len(if (width == 0) 0 else ncol(rows[[1]])), one, numeric(width)), c(width, dim(x)[-1]))
}

# Repeats the array `x` to fill `shape`.
tile <- function(x, shape) {
  do.call(`[`, c(list(x), Map(function(part, whole) rep_len(seq_len(part), whole), dim(x), shape), drop = FALSE))
}

join <- function(a, b, dim) {
  last <- c(setdiff(1:5, dim + 1), dim + 1)
  shape <- replace(base::dim(a), dim + 1, base::dim(a)[dim + 1] + base::dim(b)[dim + 1])
  aperm(array(c(aperm(a, last), aperm(b, last)), shape[last]), order(last))
}

flipped <- function(x) aperm(x, c(2, 1, 3, 4, 5))
soft_max_of <- function(x) exp(x - max(x)) / sum(exp(x - max(x)))
rms_norm_of <- function(x, eps) x / sqrt(mean(x^2) + eps)
ramp <- function(x) pmin(pmax((x + 3) / 6, 0), 1)

elementwise <- list(
  abs = abs, sgn = sign, neg = function(x) -x, step = function(x) (x > 0) + 0, sqr = function(x) x^2, sqrt = sqrt,
  exp = exp, expm1 = expm1, log = log, sin = sin, cos = cos, floor = floor, ceil = ceiling, trunc = trunc,
  round = function(x) sign(x) * floor(abs(x) + 0.5)
)

activations <- list(
  relu = function(x) pmax(x, 0),
  elu = function(x) pmax(x, 0) + expm1(pmin(x, 0)),
  tanh = tanh,
  sigmoid = plogis,
  silu = function(x) x * plogis(x),
  softplus = function(x) pmax(x, 0) + log1p(exp(-abs(x))),
  gelu = function(x) x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2,
  gelu_erf = function(x) x * pnorm(x),
  gelu_quick = function(x) x * plogis(1.702 * x),
  hardsigmoid = ramp,
  hardswish = function(x) x * ramp(x)
)

arithmetic <- list(add = `+`, sub = `-`, mul = `*`, div = `/`)

gated <- function(a, b, op) {
  if (op == 3) return(activations$gelu_quick(pmin(a, 7)) * (1 + pmax(pmin(b, 7), -7)))
  activations[[c("relu", "gelu", "silu", NA, "gelu_erf", "gelu_quick")[op + 1]]](a) * b
}

gated_halves <- function(a, op, swapped = FALSE) {
  half <- dim(a)[1] / 2
  by_row(a, function(x) gated(x[1:half + swapped * half], x[1:half + (1 - swapped) * half], op), half)
}

# crossprod() of each batch of `b` with the batch of `a` that serves it.
batched_crossprod <- function(a, b) {
  batches <- dim(b)[3:5]
  result <- array(0, c(dim(a)[2], dim(b)[2], batches))
  for (number in seq_len(prod(batches))) {
    j <- as.vector(arrayInd(number, batches))
    i <- (j - 1) %/% (batches / dim(a)[3:5]) + 1
    result[, , j[1], j[2], j[3]] <- crossprod(
      matrix(a[, , i[1], i[2], i[3]], dim(a)[1], dim(a)[2]),
      matrix(b[, , j[1], j[2], j[3]], dim(b)[1], dim(b)[2])
    )
  }
  result
}

expert_products <- function(experts, b, ids) {
  tabulated(c(dim(experts)[2], dim(ids)[1:4]), function(m, slot, token, i3, i4) {
    expert <- at(ids, slot, token, i3, i4)
    over(dim(b)[1], function(k, ...) at(experts, k, m, expert) * at(b, k, slot %% dim(b)[2], token, i3, i4))
  })
}

# The scores with their mask, whose slopes are ALiBi's.
biased <- function(scores, mask, max_bias) {
  if (is.null(mask)) return(scores)
  power <- 2^floor(log2(dim(scores)[3]))
  slopes <- 2^(-max_bias * c(seq_len(power), seq_len(power) - 0.5) / power)
  scores + tile(mask, dim(scores)) * slopes[slice.index(scores, 3)]
}

attention_of <- function(q, k, v, mask = NULL, scale, max_bias = 0, logit_softcap = 0) {
  scores <- scale * batched_crossprod(k, q)
  if (logit_softcap != 0) scores <- logit_softcap * tanh(scores / logit_softcap)
  weights <- by_row(biased(scores, mask, max_bias), function(x) if (all(x == -Inf)) 0 * exp(x) else soft_max_of(x))
  aperm(batched_crossprod(flipped(v), weights), c(1, 3, 2, 4, 5))
}

group_norm_of <- function(a, n_groups, eps) {
  group <- (slice.index(a, 3) - 1) %/% ceiling(dim(a)[3] / n_groups)
  if (length(a) == 0) a else ave(a, group, slice.index(a, 4:5), FUN = function(x) rms_norm_of(x - mean(x), eps))
}

# Puts each row of `rows` into the row of `table` that `indices` names, in order.
scattered <- function(table, rows, indices, combine) {
  flat <- matrix(table, dim(table)[1], prod(dim(table)[-1]))
  targets <- c(indices) + 1 + rep(dim(table)[2] * (seq_len(prod(dim(table)[3:5])) - 1), each = dim(rows)[2])
  rows <- matrix(rows, dim(table)[1], length(targets))
  for (row in seq_along(targets)) flat[, targets[row]] <- combine(flat[, targets[row]], rows[, row])
  array(flat, dim(table))
}

# `strides` and `offset` count elements.
overwritten <- function(a, b, strides, offset, combine) {
  positions <- tabulated(dim(b), function(...) c(cbind(...) %*% c(1, strides, prod(dim(a)[1:4]))) + offset + 1)
  replace(a, c(positions), combine(a[c(positions)], c(b)))
}

window_count <- function(len, size, stride, padding, dilation = 1) {
  if (len == 0) 0 else (len + 2 * padding - dilation * (size - 1) - 1) %/% stride + 1
}

convolution_of <- function(a, b, s0 = 1, s1 = 1, p0 = 0, p1 = 0, d0 = 1, d1 = 1, depthwise = FALSE) {
  plane <- c(window_count(dim(b)[1], dim(a)[1], s0, p0, d0), window_count(dim(b)[2], dim(a)[2], s1, p1, d1))
  tabulated(c(plane, dim(a)[4], dim(b)[4:5]), function(x, y, filter, i3, i4) {
    over(dim(a)[1:3], function(kx, ky, channel) {
      data <- at(b, x * s0 + kx * d0 - p0, y * s1 + ky * d1 - p1, if (depthwise) filter else channel, i3, i4)
      at(a, kx, ky, channel, filter) * data
    })
  })
}

transposed_convolution_of <- function(a, b, s0 = 1, s1 = 1, p0 = 0, d0 = 1) {
  plane <- ((dim(b)[1:2] - 1) * c(s0, s1) + (dim(a)[1:2] - 1) * c(d0, 1) + 1 - c(2 * p0, 0)) * (dim(b)[1:2] > 0)
  tabulated(c(plane, dim(a)[3], dim(b)[4:5]), function(x, y, filter, i3, i4) {
    over(dim(a)[c(1, 2, 4)], function(kx, ky, channel) {
      from <- cbind((x + p0 - kx * d0) / s0, (y - ky) / s1)
      from[from %% 1 != 0] <- -1
      at(a, kx, ky, filter, channel) * at(b, from[, 1], from[, 2], channel, i3, i4)
    })
  })
}

# Runs a 2-D reference on 1-D operands.
in_one_dimension <- function(reference) {
  function(a, b, ...) {
    result <- reference(
      array(a, c(dim(a)[1], 1, dim(a)[2:4])), array(b, c(dim(b)[1], 1, dim(b)[2], prod(dim(b)[3:5]), 1)), ...
    )
    array(result, c(dim(result)[c(1, 3)], dim(b)[3:5]))
  }
}

im2col_of <- function(a, b, s0, s1, p0, p1, d0, d1, ...) {
  size <- dim(a)[1:2]
  plane <- c(window_count(dim(b)[1], size[1], s0, p0, d0), window_count(dim(b)[2], size[2], s1, p1, d1))
  tabulated(c(prod(dim(a)[1:3]), plane, dim(b)[4:5]), function(tap, x, y, i3, i4) {
    at(b, x * s0 + tap %% size[1] * d0 - p0, y * s1 + tap %/% size[1] %% size[2] * d1 - p1, tap %/% prod(size), i3, i4)
  })
}

pooled <- function(a, op, k0, k1 = 1, s0 = k0, s1 = k1, p0 = 0, p1 = 0) {
  plane <- c(window_count(dim(a)[1], k0, s0, p0), window_count(dim(a)[2], k1, s1, p1))
  tabulated(c(plane, dim(a)[3:5]), function(x, y, ...) {
    tap <- function(kx, ky, k2) {
      at(
        a, x * s0 + kx - floor(p0), y * s1 + ky - floor(p1), ..., outside = c(-Inf, 0)[op + 1]
      )
    }
    if (op == 0) over(c(k0, k1), tap, pmax, -Inf) else over(c(k0, k1), tap) / (k0 * k1)
  })
}

# The matrix that takes `from` elements to `to`.
resampler <- function(from, to, mode) {
  aligned <- bitwAnd(mode, 256) > 0
  sizes <- if (aligned && from > 1 && to > 1) c(from, to) - 1 else c(from, to)
  if (mode %% 256 == 0) return(outer(((seq_len(to) - 1) * sizes[1]) %/% sizes[2], seq_len(from) - 1, "=="))
  centre <- if (aligned) 0 else 0.5
  sources <- seq(-3, from + 2)
  gap <- abs(outer((seq_len(to) - 1 + centre) * sizes[1] / sizes[2] - centre, sources, "-"))
  if (mode >= 512) {
    weights <- pmax(1 - gap / max(1, sizes[1] / sizes[2]), 0)[, 3 + seq_len(from), drop = FALSE]
    return(weights / rowSums(weights))
  }
  linear <- function(gap) pmax(1 - gap, 0)
  cubic <- function(gap) ifelse(gap <= 1, 1.25 * gap^3 - 2.25 * gap^2 + 1, -0.75 * (gap - 1) * (2 - gap)^2)
  weights <- replace(0 * gap, gap < 2, (if (mode %% 256 == 1) linear else cubic)(gap[gap < 2]))
  # A source beyond an end is the element at that end.
  unname(t(rowsum(t(weights), pmin(pmax(sources, 0), from - 1))))
}

interpolated <- function(a, ne0, ne1, ne2, ne3, mode) {
  shape <- c(ne0, ne1, ne2, ne3, dim(a)[5])
  if (any(shape == 0)) return(array(0, shape))
  for (axis in 1:5) {
    along <- resampler(dim(a)[1], shape[axis], if (axis <= 2) mode else 0) %*% matrix(a, dim(a)[1])
    a <- array(t(along), c(dim(a)[-1], shape[axis]))
  }
  a
}

rope_of <- function(a, b, factors = NULL, n_dims, sections = NULL, mode = 0, n_ctx_orig = 0, freq_base = 10000,
                    freq_scale = 1, ext_factor = 0, attn_factor = 1, beta_fast = 32, beta_slow = 1, direction = 1) {
  pair <- seq_len(if (mode == 24) n_dims else n_dims / 2) - 1
  first <- if (mode == 0) 2 * pair + 1 else pair + 1
  second <- first + if (mode == 0) 1 else length(pair)
  section <- if (mode < 8) 0 * pair else rep_len(rep(0:3, sections), length(pair))
  if (mode == 40) section <- ifelse(
    pair %% sum(sections) < 3 * sections[pair %% sum(sections) %% 3 + 1], pair %% sum(sections) %% 3, 3
  )
  frequency <- freq_base^(-2 * (if (mode == 24) rep_len(sequence(sections) - 1, n_dims) else pair) / n_dims)
  if (!is.null(factors)) frequency <- frequency / factors[pair + 1]
  kept <- 0
  if (ext_factor != 0) {
    turning <- function(turns) n_dims * log(n_ctx_orig / (2 * pi * turns)) / (2 * log(freq_base))
    bounds <- c(max(0, floor(turning(beta_fast))), min(n_dims - 1, ceiling(turning(beta_slow))))
    kept <- ext_factor * (1 - pmin(pmax((pair - bounds[1]) / max(0.001, diff(bounds)), 0), 1))
    attn_factor <- attn_factor * (1 + 0.1 * log(1 / freq_scale))
  }
  by_row(a, y = slice.index(a, 3), function(x, token) {
    angle <- b[token[1] + dim(a)[3] * section] * frequency * (kept + (1 - kept) * freq_scale)
    turned <- complex(real = x[first], imaginary = x[second]) * attn_factor * exp(1i * direction * angle)
    replace(x, c(first, second), c(Re(turned), Im(turned)))
  })
}

xielu_of <- function(a, alpha_n, alpha_p, beta, eps) {
  soft <- activations$softplus
  ifelse(a > 0, soft(alpha_p) * a^2, (beta + soft(alpha_n)) * (expm1(pmin(a, eps)) - a)) + beta * a
}

gelu_slope <- function(x) {
  inner <- tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))
  (1 + inner + x * (1 - inner^2) * sqrt(2 / pi) * (1 + 3 * 0.044715 * x^2)) / 2
}
