# The rows of the table of operators whose operands have a fixed number of axes, and are not empty.

small_cases <- list(
  single = list(shape = 1, layout = "packed"),
  odd = list(shape = c(5, 3, 7, 2), layout = "packed"),
  transposed = list(shape = c(4, 2, 3, 2), layout = "transposed"),
  gapped = list(shape = c(3, 4, 2, 3), layout = "gapped"),
  five_axes = list(shape = c(8, 2, 3), layout = "packed"),
  five_axes_transposed = list(shape = c(2, 1, 4, 2), layout = "transposed")
)

fixed_entry <- function(..., result = "f32") entry(..., result = result, cases = small_cases, slack = 2)

patches_3d <- function(a, b, channels, s = 1, p = 0, d = 1, ...) {
  settings <- lapply(list(s = s, p = p, d = d), rep_len, 3)
  size <- dim(a)[1:3]
  counts <- with(settings, (dim(b)[1:3] + 2 * p - d * (size - 1) - 1) %/% s + 1)
  tabulated(c(prod(size) * channels, counts[1:2], counts[3] * dim(b)[4] / channels), function(i0, x, y, z, ...) {
    tap <- arrayInd(i0 + 1, c(size, channels)) - 1
    along <- function(axis, position) with(settings, position * s[axis] + tap[, axis] * d[axis] - p[axis])
    at(b, along(1, x), along(2, y), along(3, z %% counts[3]), tap[, 4] + z %/% counts[3] * channels)
  })
}

convolution_3d <- function(a, b, channels, ...) {
  patches <- patches_3d(a, b, channels, ...)
  volumes <- dim(b)[4] / channels
  sums <- crossprod(matrix(patches, dim(patches)[1]), matrix(a, dim(patches)[1]))
  by_volume <- aperm(array(sums, c(nrow(sums) / volumes, volumes, ncol(sums))), c(1, 3, 2))
  array(by_volume, c(dim(patches)[2:3], dim(patches)[4] / volumes, ncol(sums) * volumes, 1))
}

# Zeros in this shape, with each value added at its position from 1. Position 0 is outside.
added_at <- function(shape, positions, values) {
  array(vapply(split(c(values), factor(positions, seq_len(prod(shape)))), sum, 0), c(shape, rep(1, 5))[1:5])
}

numbered <- function(shape) array(seq_len(prod(shape)), c(shape, rep(1, 5))[1:5])

pool_back_of <- function(a, af, op, k0, k1, s0, s1, p0, p1) {
  planes <- numbered(c(dim(af)[1:2], 1, prod(dim(af)[3:5])))
  positions <- matrix(im2col_of(numbered(c(k0, k1)), planes, s0, s1, p0, p1, 1, 1), k0 * k1)
  covered <- matrix(c(-Inf, af)[positions + 1], k0 * k1)
  shares <- if (op == 1) 1 / (k0 * k1) else apply(covered, 2, function(x) (x == max(x)) / sum(x == max(x)))
  added_at(dim(af), positions, rep(a, each = k0 * k1) * shares)
}

scattered_elements <- function(data, updates, indices, reduction, axis) {
  positions <- arrayInd(seq_along(indices), dim(indices))
  positions[, axis + 1] <- indices %% dim(data)[axis + 1] + 1
  for (update in seq_along(updates)) {
    place <- positions[update, , drop = FALSE]
    data[place] <- updates[update] + reduction * data[place]
  }
  data
}

volume_entries <- function() {
  volumes <- function(shape) list(ripple(c(pmin(shape[1:3], c(2, 1, 2)), 2 * 3), 1), ripple(shape * c(1, 1, 1, 2, 1)))
  windows <- list(list(s = c(2, 1, 3), p = c(1, 0, 2), d = c(1, 1, 2)), list(p = 1), list())
  with_channels <- function(...) lapply(windows, function(window) c(list(2), window, ...))
  pooling <- varying(op = 0:1, k0 = 3, k1 = 2, s0 = 2, s1 = 1, p0 = 1, p1 = 1)
  sliding <- list(s0 = 2, s1 = 1, p0 = 1, p1 = 1, d0 = 1, d1 = 2)
  c(
    fixed_entry("conv_3d", "Convolution", convolution_3d, volumes, with_channels()),
    fixed_entry(
      "conv_3d_direct", "The same as `ggml_conv_3d()`", inputs = volumes,
      function(a, b, n_channels, ...) convolution_3d(a, b, n_channels, ...),
      with = function(shape, size) list(c(windows[[1]], n_channels = 2, n_batch = shape[4], n_channels_out = 3))
    ),
    fixed_entry("im2col_3d", "The patches under a kernel", patches_3d, volumes, with_channels(dst_type = 0)),
    fixed_entry(
      "im2col_back", "The gradient of `ggml_im2col()`", with = function(shape, size) list(c(list(shape[1:4]), sliding)),
      function(a, b, ne, ...) added_at(ne, im2col_of(b, numbered(ne), ...), a), function(shape) {
        kernel <- ripple(c(3, 2, shape[3]))
        list(ripple(dim(do.call(im2col_of, c(list(kernel, ripple(shape)), sliding))), 1), kernel)
      }
    ),
    fixed_entry(
      "pool_2d_back", "The gradient of `ggml_pool_2d()`", pool_back_of, with = pooling,
      function(shape) list(ripple(c((shape[1] - 1) %/% 2 + 1, shape[2] + 1, shape[3:4]), 1), ripple(shape))
    ),
    fixed_entry(
      "col2im_1d", "Adds up overlapping runs", inputs = function(shape) list(ripple(c(6, shape[1]))), result = NULL,
      with = varying(s0 = c(2, 4), oc = 2, p0 = 1:0), function(a, s0, oc, p0) {
        len <- (dim(a)[2] - 1) * s0 + 3
        sums <- added_at(c(len, oc), outer(c(1:3, len + 1:3), s0 * (seq_len(dim(a)[2]) - 1), `+`), a)
        sums[(1 + p0):(len - p0), , , , , drop = FALSE]
      }
    ),
    fixed_entry(
      "out_prod_rowsum", "`ggml_out_prod()`, and the sum of the rows of `a`",
      inputs = function(shape) list(ripple(shape[1:2]), ripple(c(3, shape[2]), 1)),
      function(a, b) array(matrix(a, dim(a)[1]) %*% cbind(t(matrix(b, 3)), 1), c(dim(a)[1], 4, 1, 1, 1))
    ),
    fixed_entry(
      "scatter_elements", "Writes elements by index along an axis", scattered_elements, result = NULL,
      function(shape) list(ripple(shape + c(2, 2, 2, 0, 0)), ripple(shape, 1), indices(shape[1:4], 5) - 2L),
      varying(reduction = 0:1, axis = 0:2)
    )
  )
}

# `first` has the axes key, value, head and sequence. `step` takes a state and the numbers of its head, token and
# sequence, and gives the next state and the output. The result has the outputs, and then the last `kept` states.
recurrence_of <- function(first, tokens, step, kept = 1, stored = identity) {
  extents <- dim(first)
  outputs <- array(0, c(extents[2:3], tokens, extents[4]))
  states <- array(0, c(prod(extents[1:2]), extents[3:4], kept))
  for (n in seq_len(extents[4])) for (h in seq_len(extents[3])) {
    state <- matrix(first[, , h, n], extents[1])
    for (t in seq_len(tokens)) {
      both <- step(state, h, t, n)
      state <- both[[1]]
      outputs[, h, t, n] <- both[[2]]
      if (tokens - t < kept) states[, h, n, tokens - t + 1] <- stored(state)
    }
  }
  as_five_axes(matrix(c(outputs, states), prod(extents[2:3])))
}

as_five_axes <- function(x) array(x, c(shape_of(x), rep(1, 5))[1:5])

ssm_scan_of <- function(s, x, dt, a, b, c, ids, kept = 1) {
  first <- array(s[, , , ids + 1, ], c(dim(s)[1:3], length(ids)))
  rows <- recurrence_of(first, dim(x)[3], kept = kept, function(m, h, t, n) {
    e <- log1p(exp(dt[h, t, n, 1, 1]))
    group <- (h - 1) %/% (dim(x)[2] / dim(b)[2]) + 1
    m <- m * exp(e * a[, h, 1, 1, 1]) + e * outer(b[, group, t, n, 1], x[, h, t, n, 1])
    list(m, colSums(c[, group, t, n, 1] * m))
  })
  as_five_axes(as.vector(rows))
}

# `step` takes a state, the number of its head, and each operand's values for the token.
linear_attention_of <- function(state, operands, step, is_transposed = TRUE) {
  size <- dim(operands[[1]])
  first <- array(state, c(size[c(1, 1, 2)], length(state) / size[1]^2 / size[2]))
  tokens <- size[3] / dim(first)[4]
  recurrence_of(
    if (is_transposed) aperm(first, c(2, 1, 3, 4)) else first, tokens, stored = if (is_transposed) t else identity,
    function(m, h, t, n) do.call(step, c(list(m, h), lapply(operands, function(x) x[, h, t + (n - 1) * tokens, 1, 1])))
  )
}

gated_delta_of <- function(q, k, v, g, beta, state, kept = 1) {
  size <- dim(v)
  recurrence_of(array(state, size[c(1, 1, 2, 4)]), size[3], kept = kept, function(m, h, t, n) {
    key <- function(x) x[, (h - 1) %% dim(k)[2] + 1, t, n, 1]
    m <- m * exp(g[, h, t, n, 1])
    m <- m + beta[1, h, t, n, 1] * outer(key(k), v[, h, t, n, 1] - colSums(key(k) * m))
    list(m, colSums(key(q) * m) / sqrt(size[1]))
  })
}

# A case's extents are those of the features, the heads, the tokens and the sequences.
recurrence_entries <- function() {
  small <- function(...) Map(function(extents, phase) ripple(extents, phase) / 4, list(...), seq_len(...length()))
  states <- function(shape) c(shape[1]^2 * shape[2], shape[4])
  joined <- function(shape) c(shape[1:2], shape[3] * shape[4])
  tokens_and_state <- function(count) {
    function(shape) do.call(small, c(rep(list(joined(shape)), count), list(states(shape))))
  }
  c(
    fixed_entry(
      "ssm_conv", "Mamba's convolution",
      inputs = function(shape) small(c(shape[3] + 2, shape[c(1, 4)]), c(3, shape[1])),
      function(sx, c) {
        tabulated(dim(sx)[c(2, 1, 3)] - c(0, 2, 0), function(d, t, n, ...) {
          over(3, function(k, ...) at(sx, t + k, d, n) * at(c, k, d))
        })
      }
    ),
    fixed_entry("ssm_scan", "Mamba's scan", ssm_scan_of, with = list(list(), list(3)), function(shape) {
      heads <- 2 * shape[2]
      c(
        small(
          c(shape[1], 3, heads, 4), c(3, heads, shape[3:4]), c(heads, shape[3:4]), c(shape[1]^(shape[1] %% 2), heads),
          shape, shape
        ),
        list(indices(shape[4], 4))
      )
    }),
    fixed_entry(
      "rwkv_wkv6", "RWKV 6", inputs = function(shape) append(tokens_and_state(4)(shape), small(shape[1:2]), 3),
      function(k, v, r, tf, td, state) {
        linear_attention_of(state, list(k, v, r, td), function(m, h, k, v, r, td) {
          list(td * m + outer(k, v), colSums(r * (m + outer(tf[, h, 1, 1, 1] * k, v))))
        })
      }
    ),
    fixed_entry("rwkv_wkv7", "RWKV 7", inputs = tokens_and_state(6), function(r, w, k, v, a, b, state) {
      linear_attention_of(state, list(r, w, k, v, a, b), is_transposed = FALSE, function(m, h, r, w, k, v, a, b) {
        m <- w * m + outer(k, v) + outer(b, colSums(a * m))
        list(m, colSums(r * m))
      })
    }),
    fixed_entry(
      "gated_linear_attn", "Gated linear attention", inputs = tokens_and_state(4), with = list(list(scale = 0.75)),
      function(k, v, q, g, state, scale) {
        linear_attention_of(state, list(k, v, q, g), function(m, h, k, v, q, g) {
          m <- g * m + outer(k, v)
          list(m, scale * colSums(q * m))
        })
      }
    ),
    fixed_entry("gated_delta_net", "The delta rule", gated_delta_of, with = list(list(), list(3)), function(shape) {
      heads <- shape * c(1, 2, 1, 1, 1)
      small(shape, shape, heads, replace(heads, 1, shape[1]^(shape[1] %% 2)), replace(heads, 1, 1), states(heads))
    })
  )
}
