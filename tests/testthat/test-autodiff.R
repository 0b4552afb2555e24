entries <- unlist(operator_table(), recursive = FALSE, use.names = FALSE)
gives_floats <- function(entry) !isTRUE(entry$result %in% c("i32", "i64")) && entry$name != "arange"

# Irregular values of at most 1 that are exact in F32, in the shape of `x`.
noise <- function(x, phase) array(round(2^12 * sin(phase + 0.7 * seq_along(x)^1.3)) / 2^12, shape_of(x))

# The gradients of `sum(weights * build(...))` by the `wanted` inputs, computed wholly on `backend`.
gradients_on <- function(backend, build, inputs, weights, wanted, types = GGML_TYPE_F32, layout = "packed") {
  ctx <- ggml_init(no_alloc = TRUE)
  operand <- function(x, type) layouts[[layout]](ctx, function(stored) new_on(backend, stored, type), x)
  operands <- Map(operand, inputs, rep_len(types, length(inputs)))
  result <- do.call(build, c(list(ctx), operands))
  gradients <- ggml_gradients(ctx, ggml_sum(ctx, ggml_mul(ctx, new_on(backend, weights), result)), operands[wanted])
  ggml_backend_alloc_ctx_tensors(ctx, backend)
  ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, gradients))
  lapply(gradients, ggml_get_f32)
}

# The slopes of `sum(weights * reference(...))` along two directions for each `wanted` input, by central differences in
# double.
slopes_of <- function(build, reference, inputs, wanted, ...) {
  want <- do.call(reference, inputs)
  if (length(want) == 0) want <- compute_on(ggml_backend_cpu_init(), build, inputs, ...)$values
  weights <- noise(want, 0) * is.finite(want)
  loss <- function(inputs) sum((weights * do.call(reference, inputs))[weights != 0])
  slope <- function(input, phase) {
    x <- inputs[[input]]
    at <- function(step) loss(replace(inputs, input, list(x + step * noise(x, phase))))
    (at(1e-7) - at(-1e-7)) / 2e-7
  }
  list(weights = weights, slopes = lapply(wanted, function(input) c(slope(input, 1), slope(input, 2))))
}

# Compares the gradients with those slopes. `label` must name the case, since the devices share its slopes.
expect_gradients <- function(backend, build, reference, inputs, label,
                             wanted = which(vapply(inputs, is.double, NA)), ...) {
  want <- once(paste("slopes of", label), slopes_of(build, reference, inputs, wanted, ...))
  gradients <- gradients_on(backend, build, inputs, want$weights, wanted, ...)
  for (number in seq_along(wanted)) {
    x <- inputs[[wanted[number]]]
    for (phase in 1:2) {
      terms <- gradients[[number]] * c(noise(x, phase))
      slope <- want$slopes[[number]][phase]
      expect_holds(
        length(terms) == length(x) && isTRUE(abs(sum(terms) - slope) <= 1e-5 * (1 + sqrt(sum(terms^2)))),
        sprintf("%s by input %d has the slope %.8g, not %.8g.", label, wanted[number], sum(terms), slope)
      )
    }
  }
}

# Off the kinks and ties that round numbers would meet.
jittered <- function(inputs) {
  shift <- function(x, phase) if (is.double(x)) x + (1 + (seq_along(x) * 389 + phase) %% 1021) / 2^16 else x
  Map(shift, inputs, seq_along(inputs))
}

for (turn in which(vapply(entries, gives_floats, NA))) {
  entry <- entries[[turn]]
  trial <- function(...) trial_of(entry, ...)
  cases <- intersect(c("transposed", "gapped", "five_axes", "single", "no_rows"), names(entry$cases))
  trials <- c(
    lapply(seq_len(trial("transposed")$setting_count), trial, case = "transposed", type = "f32"),
    Map(trial, cases[-1], "f32", seq_along(cases[-1]) + 1)
  )
  test_on_devices(sprintf("the gradient of ggml_%s() agrees with finite differences", entry$name), function(backend) {
    for (trial in c(trials[1], affordable(trials[-1], backend, 8, turn))) {
      with_settings <- function(f) function(...) do.call(f, c(list(...), trial$settings))
      wanted <- if (startsWith(entry$name, "rope")) 1 else which(vapply(trial$arrays, is.double, NA))
      expect_gradients(
        backend, with_settings(paste0("ggml_", entry$name)), with_settings(entry$reference), jittered(trial$arrays),
        paste(entry$name, trial$label), wanted, trial$types, trial$layout
      )
    }
  })
}

test_on_devices("gradients pass through views, broadcasts, batches and other types", function(backend) {
  x <- jittered(list(ripple(c(6, 4, 2))))[[1]]
  part <- function(strides, shape, first) {
    function(a) tabulated(c(shape, 1, 1, 1), function(i0, i1, ...) a[1 + first + i0 + i1 * strides])
  }
  cases <- list(
    overlapping = list(function(ctx, a) ggml_view_2d(ctx, a, 5, 7, 8, 12), part(2, c(5, 7), 3), x),
    repeated = list(function(ctx, a) ggml_view_2d(ctx, a, 5, 7, 0, 4), part(0, c(5, 7), 1), x),
    beyond = list(function(ctx, a) ggml_view_1d(ctx, ggml_view_1d(ctx, a, 2, 8), 9, 4), part(0, c(9, 1), 3), x),
    permuted = list(function(ctx, a) ggml_permute(ctx, a, 1, 2, 0, 3), function(a) aperm(a, c(3, 1, 2, 4, 5)), x),
    reshaped = list(function(ctx, a) ggml_reshape_2d(ctx, a, 3, 16), function(a) matrix(a, 3), x),
    reused = list(function(ctx, a) ggml_mul(ctx, ggml_add(ctx, a, a), a), function(a) 2 * a^2, x),
    tiled = list(ggml_div, function(a, b) a / tile(b, dim(a)), x, 4 + ripple(c(3, 2))),
    one_matrix = list(ggml_mul_mat, batched_crossprod, ripple(c(6, 3)), x),
    stretched = list(ggml_mul_mat, batched_crossprod, x, ripple(c(6, 3, 4))),
    in_place = list(function(ctx, a) ggml_relu_inplace(ctx, ggml_neg(ctx, a)), function(a) pmax(-a, 0), x),
    routed = list(
      function(ctx, a) ggml_get_rows(ctx, a, ggml_top_k(ctx, ggml_view_1d(ctx, a, 4, 0), 2)),
      function(a) matrix(a, 6)[, order(-a[1:4])[1:2]], x[, , 1, , , drop = FALSE]
    )
  )
  for (name in names(cases)) {
    expect_gradients(backend, cases[[name]][[1]], cases[[name]][[2]], unname(cases[[name]][-(1:2)]), name)
  }
  # These values are exact in every type.
  for (type in float_types[-1]) {
    expect_gradients(backend, ggml_mul_mat, batched_crossprod, two(c(8, 3, 1, 1, 1)), "narrow", types = type)
  }
  blocks <- array(round(40 * ripple(c(32, 3))), c(32, 3, 1, 1, 1))
  blocks[1, , , , ] <- 127
  inputs <- list(blocks, ripple(c(32, 2)))
  expect_gradients(backend, ggml_mul_mat, batched_crossprod, inputs, "quantised", 2, c(GGML_TYPE_Q8_0, GGML_TYPE_F32))
})

test_on_devices("gradients have gradients", function(backend) {
  slope_of <- function(f) function(ctx, a) ggml_gradients(ctx, ggml_sum(ctx, ggml_sqr(ctx, f(ctx, a))), a)[[1]]
  x <- list(ripple(c(5, 4)))
  expect_gradients(backend, slope_of(ggml_sin), function(a) sin(2 * a), x, "sin")
  soft_slope <- function(a) by_row(a, function(x) 2 * soft_max_of(x) * (soft_max_of(x) - sum(soft_max_of(x)^2)))
  expect_gradients(backend, slope_of(ggml_soft_max), soft_slope, x, "soft_max")
  doubled <- function(ctx, a) ggml_upscale(ctx, a, 2, 0)
  expect_gradients(backend, slope_of(doubled), function(a) 8 * a, x, "upscale")
})

test_on_devices("a query without an open key has the gradient 0", function(backend) {
  inputs <- c(lapply(0:2, ripple, shape = c(4, 2)), list(array(c(0, 0, -Inf, -Inf), c(2, 2, 1, 1, 1))))
  attend <- function(ctx, ...) ggml_flash_attn_ext(ctx, ..., scale = 1)
  gradients <- gradients_on(backend, attend, inputs, ripple(c(4, 1, 2)), 1:3)
  expect_true(all(is.finite(unlist(gradients))))
  expect_identical(gradients[[1]] == 0, rep(c(FALSE, TRUE), each = 4))
})

test_that("gradients have names, outlast a computation, and are zero for what is not used", {
  ctx <- ggml_init(no_alloc = TRUE)
  cpu <- ggml_backend_cpu_init()
  params <- list(a = new_on(cpu, 1:3), b = new_on(cpu, 4:6), unused = new_on(cpu, 1:2))
  gradients <- ggml_gradients(ctx, ggml_sum(ctx, ggml_sqr(ctx, ggml_add(ctx, params$a, params$b))), params)
  graph <- ggml_build_forward_expand(ctx, lapply(gradients, ggml_neg, ctx = ctx))
  ggml_backend_sched_graph_compute(ggml_backend_sched_new(list(cpu)), graph)
  expect_identical(lapply(gradients, ggml_get_f32), list(a = c(10, 14, 18), b = c(10, 14, 18), unused = c(0, 0)))
  expect_false(identical(gradients$a, gradients$b))
})

test_that("a long chain is differentiated without recursion", {
  ctx <- ggml_init(2^26)
  x <- new_holding(ctx, 1)
  gradient <- ggml_gradients(ctx, Reduce(function(y, step) ggml_add(ctx, y, x), 1:30000, x), x)[[1]]
  ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, gradient))
  expect_identical(ggml_get_f32(gradient), 30001)
})

test_that("what has no gradient is refused by name", {
  ctx <- ggml_init()
  x <- new_holding(ctx, ripple(c(32, 2)))
  total <- function(y) ggml_sum(ctx, ggml_cast(ctx, y, GGML_TYPE_F32))
  factors <- new_holding(ctx, rep(1, 16))
  turned <- ggml_rope_ext(ctx, x, new_holding(ctx, 0, GGML_TYPE_I32), factors, 32)
  expect_refusals(list(
    list(ggml_gradients(ctx, total(ggml_argmax(ctx, x)), x), "unsupported", "ARGMAX has no gradient"),
    list(ggml_gradients(ctx, total(ggml_argsort(ctx, x)), x), "unsupported", "ARGSORT has no gradient"),
    list(ggml_gradients(ctx, total(ggml_cast(ctx, x, GGML_TYPE_Q8_0)), x), "unsupported", "CPY has no gradient"),
    list(ggml_gradients(ctx, total(turned), factors), "unsupported", "ROPE has no gradient by its frequency"),
    list(ggml_gradients(ctx, total(ggml_sqr_inplace(ctx, x)), x), "unsupported", "SQR works in place"),
    list(ggml_gradients(ctx, total(ggml_add(ctx, x, ggml_relu_inplace(ctx, x))), x), "unsupported", "RELU works in"),
    list(ggml_gradients(ctx, x, x), "shape", "one element"),
    list(ggml_gradients(ctx, total(x), new_holding(ctx, 1, GGML_TYPE_I32)), "argument", "not a float"),
    list(ggml_gradients(ctx, total(x), list(x, 1)), "handle", "params[[2]]")
  ))
})
