test_on_implementations("attention in one pass agrees with base R", function(backend) {
  # The features of keys and values, queries, keys, and the settings.
  cases <- list(
    list(c(64, 64), 1, 300, list()),
    list(c(16, 48), 3, 2100, list(max_bias = 8)),
    list(c(256, 256), 2, 70, list(logit_softcap = 2)),
    list(c(32, 16), 150, 203, list(max_bias = 2, logit_softcap = 3)),
    list(c(32, 32), 64, 128, list())
  )
  if (is_hardware(backend)) {
    cases <- c(cases, list(list(c(128, 128), 512, 1024, list()), list(c(256, 80), 70, 99, list())))
  }
  for (turn in seq_along(cases)) {
    case <- cases[[turn]]
    mask <- ripple(c(case[[3]], case[[2]]), 3)
    mask[outer(seq_len(case[[3]]), case[[3]] * (seq_len(case[[2]]) - 1) / max(case[[2]] - 1, 1), `>`)] <- -Inf
    arrays <- list(ripple(c(case[[1]][1], case[[2]], 4)), ripple(c(case[[1]][1], case[[3]], 2), 1),
                   ripple(c(case[[1]][2], case[[3]], 2), 2))
    if (case[[2]] > 1) arrays[[4]] <- mask
    settings <- c(list(scale = 1 / case[[1]][1]), case[[4]])
    want <- do.call(attention_of, c(arrays, settings))
    build <- function(ctx, q, k, v, mask = NULL) do.call(ggml_flash_attn_ext, c(list(ctx, q, k, v, mask), settings))
    for (layout in affordable(c("packed", "gapped"), backend, 2, turn)) {
      types <- float_types[c("f32", "f16", "f16", if (layout == "packed") "f16" else "f32")]
      got <- compute_on(backend, build, arrays, types, layout)$values
      # Cooperative matrices take the queries and the weights as F16, and the values are up to 3.
      bound <- if (rounds(backend) && case[[2]] > 8) 3 * 2^-10 else 1e-5
      expect_values(got, want, bound, paste(toString(unlist(case)), layout))
    }
  }
})

test_on_implementations("only minus infinity closes a key", function(backend) {
  for (queries in c(2, 64)) {
    mask <- array(rep(c(-(2 - 2^-23) * 2^127, -Inf), each = 64), c(64, queries, 1, 1, 1))
    arrays <- list(ripple(c(32, queries)), ripple(c(32, 64), 1), ripple(c(32, 64), 2), mask)
    attend <- function(ctx, q, k, v, mask) ggml_flash_attn_ext(ctx, q, k, v, mask, 0.1)
    got <- compute_on(backend, attend, arrays, float_types[c("f32", "f16", "f16", "f32")])$values
    expect_values(c(got), rep(c(rowMeans(drop(arrays[[3]])), numeric(32)), queries / 2))
  }
})

test_on_implementations("attention over many heads and positions is right at both ends", function(backend) {
  shape <- if (is_hardware(backend)) c(64, 2048, 36) else c(16, 40, 3)
  arrays <- lapply(1:3, function(seed) round(64 * uneven(shape, seed)) / 32)
  attend <- function(ctx, q, k, v) ggml_flash_attn_ext(ctx, q, k, v, NULL, 0.5)
  got <- compute_on(backend, attend, arrays, float_types[c("f32", "f16", "f16")])$values
  for (head in c(1, shape[3])) {
    want <- do.call(attention_of, c(lapply(arrays, function(x) x[, , head, , , drop = FALSE]), scale = 0.5))
    expect_values(got[, head, , , ], c(want), if (rounds(backend)) 3 * 2^-10 else 1e-5)
  }
})

test_on_homes("attention with BF16 keys and values, and its gradients, keep to the bound of BF16", function(device) {
  # The features, heads and positions. Only real GPUs have cooperative matrices of this type.
  cases <- list(c(32, 2, 70), c(64, 3, 128), c(128, 1, 45))
  for (case in if (is_sampled(device)) cases[1] else cases) {
    dims <- c(case[1] * case[2], case[3], 2)
    values <- withr::with_seed(1, replicate(4, array(stats::rnorm(prod(dims)), dims), simplify = FALSE))
    results <- function(home, type, causal) {
      inputs <- lapply(values, ggml_array, "f32", home)
      attend <- function(p) array_attention(p[[1]], array_cast(p[[2]], type), array_cast(p[[3]], type), case[2], causal)
      gradients <- array_grad(function(p) sum(attend(p) * inputs[[4]]))(inputs[1:3])
      lapply(c(list(attend(inputs)), gradients), plain)
    }
    for (causal in c(FALSE, TRUE)) {
      errors <- mapply(results(device, "bf16", causal), results("cpu", "f32", causal), FUN = function(got, want) {
        max(abs(got - want)) / max(abs(want))
      })
      expect_lt(max(errors), 2^-6)
    }
  }
})

test_on_implementations("convolutions over many tiles, channels and filters agree with base R", function(backend) {
  cases <- list(
    list(c(3, 3, 45, 13), c(12, 9, 45, 2), list(p0 = 1, p1 = 1)),
    list(c(2, 3, 6, 250), c(7, 8, 6), list(s0 = 2, s1 = 3, p0 = 2, d1 = 2)),
    list(c(5, 2, 4, 3), c(301, 14, 4), list(s0 = 2, d0 = 3, p0 = 7, p1 = 3)),
    list(c(2, 1, 2, 3), c(40, 3, 2), list(d0 = 16)),
    list(c(3, 3, 64, 70), c(7, 7, 64, 3), list(p0 = 1, p1 = 1))
  )
  for (turn in seq_along(cases)) {
    case <- cases[[turn]]
    arrays <- list(ripple(case[[1]]), ripple(case[[2]], 1))
    want <- once(paste("convolution", toString(case)), do.call(convolution_of, c(arrays, case[[3]])))
    convolve <- function(ctx, a, b) do.call(ggml_conv_2d, c(list(ctx, a, b), case[[3]]))
    for (mix in affordable(list(list("f32", "packed"), list("f16", "transposed")), backend, 2, turn)) {
      got <- compute_on(backend, convolve, arrays, float_types[c(mix[[1]], "f32")], mix[[2]])$values
      expect_values(got, want, label = toString(c(case[[1]], mix)))
    }
  }
})

test_on_implementations("a convolution takes its bias, a shortcut and an activation along", function(backend) {
  x <- ripple(c(7, 5, 32, 3))
  kernel <- ripple(c(3, 3, 32, 10), 1)
  plain <- convolution_of(kernel, x, p0 = 1, p1 = 1)
  for (extents in affordable(list(c(7, 5, 10, 3), c(1, 1, 10), c(7, 1, 1, 3)), backend, 2)) {
    extra <- ripple(extents, 2)
    tiled <- do.call(`[`, c(list(extra), Map(rep_len, lapply(dim(extra), seq_len), dim(plain)), drop = FALSE))
    layer <- function(ctx, a, b, c) ggml_relu(ctx, ggml_add(ctx, ggml_conv_2d(ctx, a, b, p0 = 1, p1 = 1), c))
    for (type in affordable(c("f32", "f16"), backend, 2)) {
      got <- compute_on(backend, layer, list(kernel, x, extra), float_types[c(type, type, "f32")])$values
      expect_values(got, pmax(plain + tiled, 0), label = toString(c(type, extents)))
    }
  }
})

test_on_implementations("copies across axes go through whole and partial tiles", function(backend) {
  for (shape in list(c(130, 67, 2), c(16, 1030), c(64, 5, 70), c(70, 90, 3), c(3, 90, 70))) {
    x <- ripple(shape)
    axes <- if (shape[2] %in% c(5, 90)) c(2, 1, 0, 3) else c(1, 0, 2, 3)
    for (types in list(c("f32", "f32"), c("f16", "f16"), c("f16", "f32"), c("f32", "bf16"))) {
      turn <- function(ctx, a) ggml_cast(ctx, ggml_permute(ctx, a, axes[1], axes[2], axes[3], 3), float_types[types[2]])
      expect_values(compute_on(backend, turn, list(x), float_types[types[1]])$values, aperm(x, c(axes + 1, 5)), 0)
    }
  }
})

test_on_implementations("rows that stay in registers, and longer ones, are normalised alike", function(backend) {
  for (shape in list(c(1000, 3), c(4096, 20), c(8190, 9), c(9000, 8))) {
    x <- ripple(shape)
    expect_values(compute_on(backend, ggml_soft_max, list(x))$values, by_row(x, soft_max_of))
    expect_values(compute_on(backend, ggml_norm, list(x))$values, by_row(x, function(x) rms_norm_of(x - mean(x), 1e-5)))
  }
})
