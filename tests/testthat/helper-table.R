# The table of operators. test-operators.R runs every row on every implementation, and docs/operators.md is made from
# it.

# What every operator is tried on.
operand_cases <- list(
  single = list(shape = 1, layout = "packed"),
  odd = list(shape = c(37, 5, 3), layout = "packed"),
  long = list(shape = c(1031, 19), layout = "packed"),
  transposed = list(shape = c(9, 7, 2), layout = "transposed"),
  gapped = list(shape = c(12, 3, 4, 2), layout = "gapped"),
  no_rows = list(shape = c(4, 0, 3), layout = "packed"),
  empty_rows = list(shape = c(0, 3), layout = "packed"),
  five_axes = list(shape = c(8, 2, 3, 2, 4), layout = "packed"),
  five_axes_transposed = list(shape = c(3, 4, 1, 2, 3), layout = "transposed")
)

# Rows this long are cut into segments.
with_long_rows <- c(operand_cases, list(very_long = list(shape = c(70001, 2), layout = "packed")))

without <- function(...) operand_cases[setdiff(names(operand_cases), c(...))]

# A row of the table, for `ggml_<name>()` and any in-place form of it.
# - `inputs` makes the arrays for a shape. Those of integers become I32.
# - `with` lists sets of further arguments, or is a function of the shape and the bytes of an element that does.
# - `reference` takes the arrays and one such set.
# - `result` is the name of the result's type, where that is not the first input's.
# - `slack` multiplies the tolerance for F32, where the operator rounds several times.
entry <- function(name, about, reference, inputs = one, with = list(list()), result = NULL, cases = operand_cases,
                  slack = 1, writes_input = FALSE) {
  list(mget(names(formals())))
}

one <- function(shape) list(ripple(shape))
two <- function(shape) list(ripple(shape), ripple(shape, 1))
doubled <- function(shape) list(ripple(shape * c(2, 1, 1, 1, 1)))

# Never zero, and exact in every type.
divisor <- function(shape) floor(4 * ripple(shape, 1)) / 4 + 1 / 8

# Integers below `count`, with repeats.
indices <- function(shape, count) array(as.integer((seq_len(prod(shape)) * 7) %% 23 %% count), c(shape, rep(1, 5))[1:5])

# A mask with a spare row, and a hole in each but the last.
mask_for <- function(shape) {
  mask <- ripple(shape + c(0, 1, 0, 0, 0), 2)
  replace(mask, slice.index(mask, 1) == slice.index(mask, 2) + 1, -Inf)
}

varying <- function(...) apply(expand.grid(...), 1, as.list)

entries_of <- function(functions, about, make = function(name, f) entry(name, about, f)) {
  unlist(Map(make, names(functions), functions), recursive = FALSE, use.names = FALSE)
}

elementwise_entries <- function() {
  gates <- c(reglu = 0, geglu = 1, swiglu = 2, geglu_quick = 5)
  c(
    entries_of(arithmetic, make = function(name, f) {
      entry(name, "Arithmetic, with `b` tiled", f, function(shape) list(ripple(shape), divisor(shape)))
    }),
    entry("add1", "Adds one element to all", function(a, b) a + c(b), function(shape) list(ripple(shape), divisor(1))),
    entry("scale", "Multiplies by a number", function(a, s) a * s, with = list(list(s = -1.75))),
    entry("scale_bias", "Multiplies and adds numbers", function(a, s, b) a * s + b, with = list(list(-1.75, 0.5))),
    entry("round_even", "Rounds halves to even", round, function(shape) list(ripple(shape) * 2)),
    entry("xielu", "An activation", xielu_of, with = list(list(0.5, -1, 0.25, -0.125))),
    entry("gelu_back", "The gradient of GELU", function(a, b) a * gelu_slope(b), two, result = "f32"),
    entry(
      "swiglu_clamp", "Gates `b` by `a`, within a limit", inputs = two, with = list(list(limit = 2)),
      function(a, b, limit) activations$silu(pmin(a, limit)) * pmin(pmax(b, -limit), limit)
    ),
    entry("clamp", "Bounds each element", function(a, ...) pmin(pmax(a, -1), 2.5), with = list(list(-1, 2.5))),
    entry("fill", "One value everywhere", function(a, c) 0 * a + c, with = list(list(c = -2.5))),
    entries_of(elementwise, make = function(name, f) {
      entry(
        name, "Of each element", f, if (name %in% c("sqrt", "log")) function(shape) list(abs(ripple(shape))) else one
      )
    }),
    entries_of(activations, "An activation"),
    entry("leaky_relu", "An activation", function(a, slope) pmax(a, 0) + slope * pmin(a, 0), with = list(list(0.25))),
    entry("silu_back", "The gradient of SiLU", function(a, b) a * (plogis(b) + b * dlogis(b)), two),
    entry("glu", "Gates the halves of each row", gated_halves, doubled, varying(op = 0:5, swapped = 0:1)),
    entry("glu_split", "Gates `b` by `a`", gated, function(shape) lapply(two(shape), `*`, 4), varying(op = 0:5)),
    entries_of(
      gates,
      make = function(name, op) entry(name, "`ggml_glu()` with one gate", function(a) gated_halves(a, op), doubled)
    ),
    entries_of(gates[1:3], make = function(name, op) {
      entry(paste0(name, "_split"), "`ggml_glu_split()` with one gate", function(a, b) gated(a, b, op), two)
    })
  )
}

copy_entries <- function() {
  lookup <- function(shape) indices(c(5 * (shape[2] > 0), shape[3:5]), shape[2])
  rows <- function(shape) ripple(replace(shape, 2, 5 * (shape[2] > 0)), 1)
  larger <- function(shape) list(ripple(shape), ripple(shape * c(2, 1, 3, 1, 1)))
  c(
    entry("cont", "A contiguous copy", identity),
    entry("dup", "A contiguous copy", identity),
    entry(
      "cast", "A copy in another type", function(a, ...) trunc(a), with = list(list(GGML_TYPE_I32)), result = "i32"
    ),
    entry(
      "cast_numeric", "The same as `ggml_cast()`", function(a, ...) trunc(a), with = list(list(GGML_TYPE_I32)),
      result = "i32"
    ),
    entry(
      "cpy", "Writes `a` over `b`", function(a, b) array(a, dim(b)),
      function(shape) list(ripple(shape), ripple(shape[c(2, 1, 3:5)]))
    ),
    entry("repeat", "Tiles `a` to the shape of `b`", function(a, b) tile(a, dim(b)), larger),
    entry(
      "repeat_back", "Adds up tiles", inputs = function(shape) list(ripple(shape * c(2, 1, 7, 1, 1)), ripple(shape)),
      function(a, b) {
        tabulated(
          dim(b),
          function(i0, i1, i2, ...) {
            over(
              c(2, 7), function(j, k, l) at(a, i0 + j * dim(b)[1], i1, i2 + k * dim(b)[3], ...)
            )
          }
        )
      }
    ),
    entry("concat", "Joins along an axis", join, two, varying(dim = 0:4)),
    entry(
      "get_rows", "Takes rows by index", inputs = function(shape) list(ripple(shape), lookup(shape)), result = "f32",
      function(a, b) {
        tabulated(c(dim(a)[1], dim(b)[1:4]), function(i0, i1, ...) at(a, i0, at(b, i1, ...), ...))
      }
    ),
    entry(
      "get_rows_back", "Adds rows up by index", function(a, b, c) scattered(0 * c, a, b, `+`),
      function(shape) list(rows(shape), lookup(shape), ripple(shape)), result = "f32"
    ),
    entry(
      "set_rows", "Writes rows of `a` by index", function(a, b, c) scattered(a, b, c, function(old, new) new),
      function(shape) list(ripple(shape), rows(shape), lookup(shape)), writes_input = TRUE
    )
  )
}

region_entries <- function() {
  # A region that starts one element in, and takes every other row.
  part <- function(shape) list(ripple(shape + c(1, shape[2], 0, 0, 0)), ripple(shape, 1))
  view <- function(count) {
    function(shape, size) {
      list(
        as.list(size * c((cumprod(dim(part(shape)[[1]])) * c(2, 1, 1, 1, 1))[seq_len(count)], 1))
      )
    }
  }
  written <- function(count, combine) {
    function(a, b, ...) overwritten(a, b, cumprod(dim(a))[1:3] * c(1 + (count > 0), 1, 1), 1, combine)
  }
  replacing <- function(old, new) new
  triangle <- function(a, keeps, value = 0) replace(a, !keeps(slice.index(a, 1) - slice.index(a, 2)), value)
  image <- function(shape) list(ripple(c(shape[1:3], 1, shape[5])))
  windows <- function(shape) list(ripple(c(shape[1], 2, 2, prod(ceiling(shape[2:3] / 2)), shape[5])))
  c(
    entry("set", "Writes `b` into a copy of `a`", written(3, replacing), part, view(3), cases = without("no_rows")),
    entry(
      "set_1d", "`ggml_set()` with the strides of `a`", written(0, replacing), part, view(0), cases = without("no_rows")
    ),
    entry("set_2d", "`ggml_set()` with one stride", written(1, replacing), part, view(1), cases = without("no_rows")),
    entry("acc", "Adds `b` into a copy of `a`", written(3, `+`), part, view(3), cases = without("no_rows")),
    entry(
      "pad", "Adds zeros at the ends", function(a, ...) tabulated(dim(a) + c(..., 0), function(...) at(a, ...)),
      with = list(list(3, 1, 0, 2), list(0, 0, 1, 0))
    ),
    entry("pad_ext", "Adds zeros at both ends", with = list(list(c(2, 1, 0, 1), c(1, 0, 3, 0))), function(a, lp, rp) {
      tabulated(dim(a) + c(lp + rp, 0), function(i0, i1, i2, i3, i4) at(a, i0 - 2, i1 - 1, i2, i3 - 1, i4))
    }),
    entry(
      "pad_reflect_1d", "Mirrors the ends of each row", cases = without("single", "empty_rows"),
      with = list(list(2, 1), list(0, 2)),
      function(a, p0, p1) {
        by_row(
          a, function(x) c(rev(x[1 + seq_len(p0)]), x, rev(x)[1 + seq_len(p1)]), dim(a)[1] + p0 + p1
        )
      }
    ),
    entry("roll", "Shifts, wrapping round", with = list(list(2, -1, 1, 1), list(0, 1, 0, 0)), function(a, ...) {
      do.call(
        `[`,
        c(list(a), Map(function(len, shift) (seq_len(len) - 1 - shift) %% len + 1, dim(a), c(..., 0)), drop = FALSE)
      )
    }),
    entry(
      "diag", "Puts each row on a diagonal", inputs = function(shape) list(ripple(c(min(shape[1], 99), 1, shape[3:5]))),
      function(a) tabulated(dim(a)[c(1, 1, 3:5)], function(i0, i1, ...) at(a, i0, i0 - i1, ...))
    ),
    entry(
      "diag_mask_inf", "The causal mask", function(a, n_past) triangle(a, function(lead) lead <= n_past, -Inf),
      with = varying(n_past = c(0, 2, 35))
    ),
    entry(
      "diag_mask_zero", "The causal mask, with zeros", function(a, n_past) triangle(a, function(lead) lead <= n_past),
      with = varying(n_past = 1)
    ),
    entry(
      "tri", "Keeps a triangle", with = varying(type = 0:3),
      function(a, type) triangle(a, function(lead) list(lead >= 0, lead > 0, lead <= 0, lead < 0)[[type + 1]])
    ),
    entry("win_part", "Cuts an image into windows", inputs = image, with = list(list(w = 2)), function(a, w) {
      counts <- ceiling(dim(a)[2:3] / w)
      tabulated(c(dim(a)[1], w, w, prod(counts), dim(a)[5]), function(i0, x, y, window, i4) {
        at(a, i0, x + window %% counts[1] * w, y + window %/% counts[1] * w, 0, i4)
      })
    }),
    entry(
      "win_unpart", "Joins windows into an image", inputs = windows,
      with = function(shape, size) list(list(shape[2], shape[3], 2)), function(a, w0, h0, w) {
        tabulated(
          c(dim(a)[1], w0, h0, 1, dim(a)[5]),
          function(i0, x, y, i3, i4) at(a, i0, x %% w, y %% w, x %/% w + y %/% w * ceiling(w0 / w), i4)
        )
      }
    )
  )
}

row_entries <- function() {
  long <- function(...) entry(..., cases = with_long_rows)
  eps <- list(list(eps = 0.01))
  masked <- function(shape) list(ripple(shape), mask_for(replace(shape, 3:4, c(1, shape[4]))))
  weights <- function(shape) list(ripple(shape), round(256 * by_row(ripple(shape, 1), soft_max_of)) / 256)
  ranked <- function(a, order, count = dim(a)[1]) {
    by_row(
      a, function(x) order(x, decreasing = order)[seq_len(count)] - 1, count
    )
  }
  c(
    long("sum", "Of all elements", function(a) array(sum(a), rep(1, 5))),
    long("sum_rows", "Of each row", function(a) by_row(a, sum, 1)),
    long("mean", "Of each row", function(a) by_row(a, mean, 1), result = "f32"),
    long("cumsum", "Along each row", function(a) by_row(a, cumsum)),
    long("soft_max", "Of each row", function(a) by_row(a, soft_max_of)),
    long(
      "soft_max_ext", "With a scale, a mask and ALiBi", inputs = masked,
      with = varying(scale = 0.75, max_bias = c(0, 4)),
      function(a, mask, scale, max_bias) by_row(biased(scale * a, mask, max_bias), soft_max_of)
    ),
    entry(
      "soft_max_ext_back", "The gradient of a soft-max", inputs = weights, with = list(list(scale = 0.75)),
      function(a, b, scale) by_row(a, function(g, y) scale * y * (g - sum(g * y)), y = b)
    ),
    long(
      "norm", "Centres and scales each row", function(a, eps) by_row(a, function(x) rms_norm_of(x - mean(x), eps)),
      with = eps
    ),
    long("rms_norm", "Scales each row", function(a, eps) by_row(a, function(x) rms_norm_of(x, eps)), with = eps),
    long("rms_norm_back", "The gradient of an RMS norm", inputs = two, with = eps, function(a, b, eps) {
      by_row(a, function(g, x) (g - rms_norm_of(x, eps) * mean(g * rms_norm_of(x, eps))) / sqrt(mean(x^2) + eps), y = b)
    }),
    entry("norm_back", "The gradient of a norm", inputs = two, with = eps, result = "f32", function(a, b, eps) {
      by_row(a, y = b, function(g, x) {
        y <- rms_norm_of(x - mean(x), eps)
        (g - mean(g) - y * mean(g * y)) / sqrt(mean((x - mean(x))^2) + eps)
      })
    }),
    entry(
      "cross_entropy_loss_back", "The gradient of that loss by the logits", cases = without("empty_rows", "no_rows"),
      inputs = function(shape) c(list(divisor(1)), weights(shape)), result = "f32",
      function(a, b, c) a[1] * by_row(b, function(x, p) sum(p) * soft_max_of(x) - p, y = c) / prod(dim(b)[-1])
    ),
    long(
      "l2_norm", "Gives each row length 1", function(a, eps) by_row(a, function(x) x / max(sqrt(sum(x^2)), eps)),
      with = varying(eps = c(0.01, 5))
    ),
    long(
      "group_norm", "Centres and scales groups of channels", group_norm_of,
      with = varying(n_groups = c(2, 1, 5), eps = 0.01)
    ),
    entry(
      "cross_entropy_loss", "Of a soft-max, against probabilities", inputs = weights, cases = without("empty_rows"),
      function(a, b) array(mean(by_row(a, function(x, p) -sum(p * log(soft_max_of(x))), 1, b)), rep(1, 5))
    ),
    long("argsort", "Orders each row", ranked, with = varying(order = c(FALSE, TRUE)), result = "i32"),
    long(
      "top_k", "Finds the largest of each row", function(a, k) ranked(a, TRUE, k),
      with = function(shape, size) list(list(min(3, shape[1]))), result = "i32"
    ),
    entry(
      "argmax", "Finds the last largest of each row", result = "i32",
      cases = with_long_rows[names(with_long_rows) != "empty_rows"],
      function(a) array(by_row(a, function(x) length(x) - which.max(rev(x)), 1), c(dim(a)[2:4], 1, dim(a)[5]))
    ),
    long(
      "count_equal", "Counts equal integers", function(a, b) array(sum(a == b), rep(1, 5)),
      function(shape) list(indices(shape, 3), indices(shape, 5)), result = "i64"
    )
  )
}

product_entries <- function() {
  pair <- function(shape) list(ripple(shape), ripple(replace(shape, 2, 11), 1))
  mixture <- function(shape) {
    list(
      ripple(c(shape[1:2], 4)), ripple(c(shape[1], 1 + shape[1] %% 2, shape[3:5]), 1), indices(c(2, shape[3:5]), 5) - 1L
    )
  }
  heads <- function(shape) {
    shape[1] <- min(shape[1], 40)
    keys <- replace(shape, 2, 13)
    queries <- shape * c(1, 1, 2, 1, 1)
    list(ripple(queries), ripple(keys, 1), ripple(replace(keys, 1, 6), 2), mask_for(c(13, shape[2:3], 1, shape[5])))
  }
  attending <- varying(scale = 0.125, max_bias = c(0, 4), logit_softcap = c(0, 3))
  c(
    entry("mul_mat", "`crossprod()` of each batch", batched_crossprod, pair, result = "f32"),
    entry(
      "out_prod", "`tcrossprod()` of each batch", function(a, b) batched_crossprod(flipped(a), flipped(b)),
      function(shape) lapply(pair(shape), flipped), result = "f32"
    ),
    entry("mul_mat_id", "Products with chosen experts", expert_products, mixture, result = "f32"),
    entry("flash_attn_ext", "Attention", attention_of, heads, attending, result = "f32")
  )
}

window_entries <- function() {
  filtering <- function(axes, channels) {
    function(shape) {
      list(
        ripple(c(pmin(c(3, 2), pmax(shape[1:2], 1))[seq_len(axes)], channels(shape[axes + 1])), 1), ripple(shape)
      )
    }
  }
  dense <- function(channels) c(channels, 4)
  each <- function(channels) c(1, channels)
  back <- function(channels) c(4, channels)
  depthwise <- function(...) convolution_of(..., depthwise = TRUE)
  line <- list(list(s0 = 2, p0 = 2, d0 = 2), list())
  plane <- list(
    list(s0 = 2, s1 = 1, p0 = 2, p1 = 1, d0 = 2, d1 = 1), list(s0 = 1, s1 = 3, p0 = 0, p1 = 2, d0 = 1, d1 = 2)
  )
  convolution <- function(name, about, ...) entry(name, about, ..., result = "f32")
  resized <- function(shape, size) {
    sizes <- list(shape[1:4] * c(2, 3, 1, 1), ceiling(shape[1:4] * c(0.3, 1.7, 2, 0.5)))
    Map(
      function(mode, extents) as.list(c(extents, mode)), c(0, 0, 1, 1, 2, 2, 257, 258, 513, 513),
      sizes[c(1:2, 1:2, 1:2, 2, 2, 1:2)]
    )
  }
  c(
    convolution("conv_1d", "Convolution", in_one_dimension(convolution_of), filtering(1, dense), line),
    convolution("conv_2d", "Convolution", convolution_of, filtering(2, dense), c(plane, list(list()))),
    convolution("conv_2d_direct", "The same as `ggml_conv_2d()`", convolution_of, filtering(2, dense), plane),
    convolution("conv_1d_dw", "Convolution of each channel", in_one_dimension(depthwise), filtering(1, each), line),
    convolution("conv_2d_dw", "Convolution of each channel", depthwise, filtering(2, each), plane),
    convolution("conv_2d_dw_direct", "The same as `ggml_conv_2d_dw()`", depthwise, filtering(2, each), plane),
    convolution(
      "conv_transpose_1d", "Transposed convolution", in_one_dimension(transposed_convolution_of), filtering(1, back),
      function(shape, size) list(list(s0 = 2), list(s0 = 3, p0 = min(shape[1], 2) %/% 2, d0 = 2))
    ),
    convolution(
      "conv_transpose_2d_p0", "Transposed convolution",
      function(a, b, stride) transposed_convolution_of(a, b, stride, stride),
      filtering(2, back), varying(stride = 2:1)
    ),
    convolution(
      "im2col", "The patches under a kernel", im2col_of, filtering(2, dense), lapply(plane, c, dst_type = GGML_TYPE_F32)
    ),
    convolution(
      "pool_1d", "Pooling", function(a, op, ...) pooled(a, op, ...) / if (op == 1) pooled(0 * a + 1, op, ...) else 1,
      with = c(varying(op = 0:1, k0 = 3, s0 = 2, p0 = 1), varying(op = 0:1, k0 = 9, s0 = 1, p0 = 4))
    ),
    convolution(
      "pool_2d", "Pooling", pooled,
      with = c(
        varying(op = 0:1, k0 = 3, k1 = 2, s0 = 2, s1 = 1, p0 = 1, p1 = 0.5),
        varying(op = 0:1, k0 = 1, k1 = 7, s0 = 1, s1 = 2, p0 = 0, p1 = 3)
      )
    ),
    entry(
      "upscale", "Resamples by a whole factor", with = varying(scale_factor = 2, mode = 0:2),
      function(a, scale_factor, mode) interpolated(a, 2 * dim(a)[1], 2 * dim(a)[2], dim(a)[3], dim(a)[4], mode)
    ),
    entry("interpolate", "Resamples to any extents", interpolated, with = resized)
  )
}

position_entries <- function() {
  # The rows have 16 elements or more. Angles reach 22 / 0.5, and each is rounded three times, hence the slack.
  tokens <- function(each, factors) {
    function(shape) {
      c(
        list(ripple(c(2 * max(shape[1], 8), shape[-1])), indices(each * shape[3], 23)),
        if (factors) list(abs(divisor(max(shape[1], 8))) + 3 / 8)
      )
    }
  }
  rotary <- function(name, about, ..., reference = rope_of) entry(name, about, reference, ..., slack = 8)
  yarn <- list(n_ctx_orig = 512, freq_base = 500, freq_scale = 0.25, ext_factor = 1, attn_factor = 1.25, beta_fast = 16)
  extended <- list(c(n_dims = 16, mode = 2, yarn), list(n_dims = 12, freq_scale = 0.5), c(n_dims = 10, yarn))
  sectioned <- function(shape, size) {
    list(
      list(n_dims = 16, sections = c(3, 2, 2, 1), mode = 8),
      c(list(n_dims = 16, sections = c(3, 3, 2, 0), mode = 40), yarn),
      list(n_dims = max(shape[1], 8), sections = c(4, 4, 0, 0), mode = 24),
      list(n_dims = 14, sections = c(2, 1, 0, 0), mode = 8)
    )
  }
  steps <- function(shape) list(abs(ripple(c(shape[2:4], 1, shape[5]))))
  scores <- function(shape) {
    side <- min(shape[1], 5)
    c(list(ripple(c(side^2, prod(shape[2:3]), shape[4], 1, shape[5]), 2)), two(replace(shape, 1, side)))
  }
  c(
    entry(
      "arange", "A sequence", function(start, stop, step) start + step * (seq_len((stop - start) / step) - 1),
      function(shape) list(),
      function(shape, size) list(list(-3, -3 + shape[1] / 4, 0.25), list(5, 5 - 2 * shape[1], -2)), "f32",
      with_long_rows
    ),
    entry(
      "timestep_embedding", "Cosines and sines of timesteps", inputs = steps,
      with = function(shape, size) list(list(shape[1], 100)), result = "f32", function(a, width, period) {
        half <- width %/% 2
        by_row(array(a, c(1, dim(a)[c(1:3, 5)])), width = width, function(time) {
          angles <- time * period^(-(seq_len(half) - 1) / half)
          c(cos(angles), sin(angles), numeric(width %% 2))
        })
      }
    ),
    rotary("rope", "Rotary embedding", tokens(1, FALSE), varying(n_dims = c(16, 6), mode = c(0, 2))),
    rotary("rope_ext", "With frequency factors and YaRN", tokens(1, TRUE), extended),
    rotary(
      "rope_ext_back", "The gradient of `ggml_rope_ext()`", tokens(1, TRUE), extended,
      reference = function(...) rope_of(..., direction = -1)
    ),
    rotary("rope_multi", "With four positions for a token", tokens(4, TRUE), sectioned),
    rotary(
      "rope_multi_back", "The gradient of `ggml_rope_multi()`", tokens(4, TRUE), sectioned,
      reference = function(...) rope_of(..., direction = -1)
    ),
    entry(
      "get_rel_pos", "Rows for relative positions",
      inputs = function(shape) list(ripple(c(shape[1], max(2 * shape[2] - 1, 0), 1, 1, shape[5]))),
      with = function(shape, size) list(list(shape[2], shape[2])),
      function(a, qh, kh) {
        tabulated(
          c(dim(a)[1], kh, qh, 1, dim(a)[5]), function(i0, k, q, ...) at(a, i0, q - k + kh - 1, 0, ...)
        )
      }
    ),
    entry("add_rel_pos", "Adds relative positions to scores", inputs = scores, function(a, pw, ph) {
      side <- dim(pw)[1]
      a + c(by_row(pw, function(across, down) c(outer(across, down, "+")), side^2, ph))
    })
  )
}

operator_table <- function() {
  list(
    "Element-wise" = elementwise_entries(), "Copies and indices" = copy_entries(), "Regions" = region_entries(),
    "Rows" = row_entries(), "Products" = product_entries(), "Windows" = window_entries(),
    "Positions" = position_entries(), "Volumes, scattering and recurrences" = c(volume_entries(), recurrence_entries())
  )
}

# The arrays, the further arguments and the types of one trial of an entry.
trial_of <- function(entry, case, type = "f32", setting = 1) {
  shape <- c(entry$cases[[case]]$shape, rep(1, 5))[1:5]
  arrays <- entry$inputs(shape)
  settings <- if (is.function(entry$with)) entry$with(shape, if (type == "f32") 4 else 2) else entry$with
  list(
    label = paste(type, case, "with setting", (setting - 1) %% length(settings) + 1), case = case, type = type,
    arrays = arrays, settings = settings[[(setting - 1) %% length(settings) + 1]], setting_count = length(settings),
    types = ifelse(vapply(arrays, is.integer, NA), GGML_TYPE_I32, float_types[[type]]),
    layout = entry$cases[[case]]$layout
  )
}

# Every case in F32, every setting on odd extents, and the narrow types on every layout.
trials_of <- function(entry) {
  trial <- function(...) trial_of(entry, ...)
  trials <- c(
    Map(trial, names(entry$cases), "f32", seq_along(entry$cases)),
    lapply(seq_len(trial("odd")$setting_count), trial, case = "odd", type = "f32"),
    Map(trial, c("five_axes", "gapped", "five_axes_transposed", "odd"), c("f16", "bf16"), 1:4)
  )
  trials[!duplicated(vapply(trials, `[[`, "", "label"))]
}
