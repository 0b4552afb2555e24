expect_product <- function(backend, type, a_shape, b_shape, tolerance = tolerances[["f32"]]) {
  a <- quantised_on(backend, a_shape, type)
  b <- once(toString(c("byte_exact", b_shape)), byte_exact(b_shape))
  got <- computed(backend, function(ctx) ggml_mul_mat(ctx, a$tensor, new_on(backend, b)))
  label <- sprintf("%s of %s times %s", ggml_type_name(type), toString(a_shape), toString(b_shape))
  expect_values(got, once(label, batched_crossprod(a$values, b)), tolerance, label)
}

test_on_implementations("every type is read by lookups, casts and products", function(backend) {
  for (type in quantised_types) {
    name <- ggml_type_name(type)
    a <- quantised_on(backend, c(512, 7), type)
    picks <- new_on(backend, c(6, 0, 3), GGML_TYPE_I32)
    rows <- computed(backend, function(ctx) ggml_get_rows(ctx, a$tensor, picks))
    expect_values(rows, c(a$values[, c(7, 1, 4), , , ]), 0, name)
    expect_values(computed(backend, function(ctx) ggml_cast(ctx, a$tensor, GGML_TYPE_F32)), a$values, 0, name)
    expect_product(backend, type, c(512, 37), c(512, 1))
  }
  for (type in affordable(quantised_types, backend, 6)) expect_product(backend, type, c(768, 37), c(768, 21))
})

test_on_implementations("the tuned products take odd, long and batched shapes", function(backend) {
  for (type in affordable(tuned_types, backend, 3)) {
    block <- ggml_blck_size(type)
    for (len in if (block == 32) c(32, 224) else block) expect_product(backend, type, c(len, 3), c(len, 7))
    if (ggml_backend_is_host(backend)) expect_product(backend, type, c(1024 + block, 45), c(1024 + block, 13))
    expect_product(backend, type, c(9216 + block, 35, 2), c(9216 + block, 2, 4, 1, 2))
  }
  expect_product(backend, GGML_TYPE_Q4_0, c(2048, 301), c(2048, 1))
  expect_product(backend, GGML_TYPE_Q8_0, c(4096, 5), c(4096, 70))
  # The bound that holds for F32 products of any length.
  expect_product(backend, GGML_TYPE_Q8_0, c(2^16 + 32, 2), c(2^16 + 32, 1), 1e-5)
  for (ne in list(c(0, 3, 2), c(32, 0, 2), c(32, 3, 0))) expect_product(backend, GGML_TYPE_Q4_0, ne[1:2], ne[-2])
})

test_on_implementations("rounding the other operand keeps to its bound, and NaN propagates", function(backend) {
  a <- quantised_on(backend, c(256, 9), GGML_TYPE_Q4_K)
  b <- uneven(c(256, 4), 3)
  b[, 2, , , ] <- 0
  b[7, 3:4, , , ] <- c(NaN, Inf)
  got <- matrix(computed(backend, function(ctx) ggml_mul_mat(ctx, a$tensor, new_on(backend, b))), 9)
  steps <- rep(apply(matrix(abs(b[1:256]), 32), 2, max), each = 32) / 254
  expect_true(all(abs(got[, 1] - crossprod(drop(a$values), b[1:256])) <= crossprod(abs(drop(a$values)), steps)))
  expect_identical(got[, 2], numeric(9))
  expect_true(all(is.na(got[, 3])) && !any(is.finite(got[, 4])))
})

test_on_implementations("views of quantised tensors are operands", function(backend) {
  types <- c(GGML_TYPE_Q4_0, GGML_TYPE_Q6_K, GGML_TYPE_MXFP4)
  for (type in types) {
    a <- quantised_on(backend, c(768, 32, 2), type)
    nb <- ggml_tensor_nb(a$tensor)
    inner <- function(ctx) ggml_view_3d(ctx, a$tensor, 256, 5, 2, 3 * nb[2], nb[3], nb[2] + nb[2] / 3)
    values <- a$values[257:512, 2 + 3 * 0:4, , , , drop = FALSE]
    flipped <- aperm(a$values, c(2, 1, 3, 4, 5))
    b <- byte_exact(c(256, 1, 2))
    y <- byte_exact(c(32, 2, 2))
    multiply <- batched_crossprod
    cases <- list(
      list(inner, values),
      list(function(ctx) ggml_cont(ctx, inner(ctx)), values),
      list(function(ctx) ggml_concat(ctx, inner(ctx), inner(ctx), 0), c(values[rep(1:256, 2), , , , ])),
      list(function(ctx) ggml_mul_mat(ctx, inner(ctx), new_on(backend, b, GGML_TYPE_F16)), multiply(values, b)),
      list(function(ctx) ggml_mul_mat(ctx, new_on(backend, b), inner(ctx)), multiply(b, values)),
      list(function(ctx) ggml_transpose(ctx, a$tensor), flipped),
      list(function(ctx) ggml_cast(ctx, ggml_transpose(ctx, a$tensor), GGML_TYPE_F32), flipped),
      list(function(ctx) ggml_mul_mat(ctx, ggml_transpose(ctx, a$tensor), new_on(backend, y)), multiply(flipped, y))
    )
    # A GPU copies no single bytes.
    if (type == GGML_TYPE_MXFP4 && !ggml_backend_is_host(backend)) cases <- cases[-(2:3)]
    for (case in affordable(cases, backend, 2, match(type, types))) {
      expect_values(computed(backend, case[[1]]), case[[2]], label = deparse1(body(case[[1]])))
    }
  }
})

test_on_implementations("experts, keys and values may be quantised", function(backend) {
  for (type in affordable(c(GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_IQ2_XS), backend, 3, 2)) {
    experts <- quantised_on(backend, c(256, 9, 4), type)
    b <- byte_exact(c(256, 2, 3))
    ids <- array(c(3, 0, 1, 1, 2, 0), c(2, 3, 1, 1, 1))
    got <- computed(backend, function(ctx) {
      ggml_mul_mat_id(ctx, experts$tensor, new_on(backend, b), new_on(backend, ids, GGML_TYPE_I32))
    })
    expect_values(got, expert_products(experts$values, b, ids))

    q <- byte_exact(c(256, 3, 4, 4))
    k <- quantised_on(backend, c(256, 11, 2, 2), type, 3)
    v <- quantised_on(backend, c(256, 11, 2, 2), type, 4)
    got <- computed(backend, function(ctx) ggml_flash_attn_ext(ctx, new_on(backend, q), k$tensor, v$tensor, NULL, 2))
    expect_values(got, attention_of(q, k$values, v$values, scale = 2))
  }
  past_the_end <- new_on(backend, array(4, c(2, 3)), GGML_TYPE_I32)
  expect_error(
    computed(backend, function(ctx) ggml_mul_mat_id(ctx, experts$tensor, new_on(backend, b), past_the_end)),
    "index 4", class = "ggml_error_argument"
  )
})

test_on_implementations("casts and writes of rows quantise as the encoders do", function(backend) {
  x <- uneven(c(256, 3))
  for (type in if (ggml_backend_is_host(backend)) quantised_types else direct_types) {
    want <- ggml_get_f32(new_holding(ggml_init(), x, type))
    cast <- compute_on(backend, function(ctx, a) ggml_cast(ctx, a, type), list(x), layout = "transposed")
    expect_values(cast$values, want, 0, ggml_type_name(type))
    cache <- new_on(backend, array(0, c(256, 4)), type)
    rows <- new_on(backend, c(3, 0, 1), GGML_TYPE_I32)
    got <- computed(backend, function(ctx) ggml_set_rows(ctx, cache, new_on(backend, x), rows))
    expect_values(got, c(want[257:768], numeric(256), want[1:256]), 0, ggml_type_name(type))
  }
  x[40] <- NaN
  got <- compute_on(backend, function(ctx, a) ggml_cast(ctx, a, GGML_TYPE_Q8_0), list(x))$values
  expect_identical(which(is.na(got)), 33:64)
})

test_that("the scheduler has the CPU encode what a GPU does not", {
  gpu <- open_gpu()
  ctx <- ggml_init(no_alloc = TRUE)
  a <- quantised_on(gpu, c(256, 2), GGML_TYPE_Q8_0)
  result <- ggml_cast(ctx, a$tensor, GGML_TYPE_Q6_K)
  ggml_backend_sched_graph_compute(ggml_backend_sched_new(list(gpu)), ggml_build_forward_expand(ctx, result))
  expect_identical(ggml_get_f32(result), ggml_get_f32(new_holding(ggml_init(), a$values, GGML_TYPE_Q6_K)))
})

test_on_devices("accessors take numbers and bytes at any position", function(backend) {
  # More than one piece of a transfer, which ends within a block.
  big <- quantised_on(backend, c(2^12, 2^10), GGML_TYPE_Q8_0)
  expect_lt(max(abs(big$values - uneven(c(2^12, 2^10)))), 0.01)
  ggml_tensor_set_f32_scalar(big$tensor, 127)
  expect_identical(range(ggml_get_f32(big$tensor)), c(127, 127))

  a <- new_on(backend, matrix(c(127, -31:31), 64, 3), GGML_TYPE_Q8_0)
  expect_identical(c(ggml_tensor_nb(a)[1:3], ggml_nbytes(a), ggml_element_size(a)), c(34, 68, 204, 204, 34))
  expect_identical(ggml_backend_tensor_get_and_sync(NULL, a, 68, 4), as.raw(c(0, 60, 127, 225)))
  expect_identical(ggml_backend_tensor_get_data(a, 68, 3), c(127, -31, -30))
  flipped <- ggml_transpose(ggml_init(), a)
  ggml_set_f32_nd(flipped, 2, 5, value = 9)
  ggml_backend_tensor_set_data(a, c(-127, 4L), 68)
  expect_identical(ggml_get_i32(a)[c(1, 65:67, 133:135)], c(127L, -127L, 4L, -30L, -28L, 9L, -26L))
  expect_identical(ggml_get_f32_nd(flipped, 1, 1), 4)
  expect_match(capture.output(a)[2], "127 -31 -30")
})

test_that("what blocks cannot do is refused", {
  ctx <- ggml_init()
  a <- ggml_new_tensor_2d(ctx, GGML_TYPE_Q4_0, 64, 32)
  flipped <- ggml_transpose(ctx, a)
  floats <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 48, 2)
  expect_refusals(list(
    list(ggml_new_tensor_1d(ctx, GGML_TYPE_Q4_K, 64), "shape", "a multiple of 256"),
    list(ggml_cast(ctx, floats, GGML_TYPE_Q4_0), "shape", "a multiple of 32"),
    list(ggml_reshape_2d(ctx, a, 16, 128), "shape", "not whole blocks"),
    list(ggml_view_1d(ctx, a, 32, 4), "argument", "a multiple of 18"),
    list(ggml_view_2d(ctx, a, 32, 2, 20, 0), "argument", "`nb1` counts bytes"),
    list(ggml_view_2d(ctx, a, 32, 33, 36, 0), "shape", "out of bounds"),
    list(ggml_add(ctx, a, a), "argument", "ggml_cast()"),
    list(ggml_pad(ctx, a, 1), "argument", "no quantised type"),
    list(ggml_roll(ctx, a, 1), "argument", "no quantised type"),
    list(ggml_cont(ctx, flipped), "argument", "not whole blocks"),
    list(ggml_cpy(ctx, a, flipped), "argument", "not whole blocks"),
    list(ggml_backend_tensor_get_and_sync(NULL, flipped, 0, 18), "argument", "no bytes in its own order"),
    list(ggml_backend_tensor_set_data(a, c(1, NA)), "argument", "`data` has NA"),
    list(ggml_backend_tensor_set_data(a, c(1, 1e6)), "argument", "`data` has 1000000"),
    list(ggml_reshape_1d(ctx, flipped, 2048), "argument", "ggml_cast()"),
    list(ggml_backend_tensor_set_data(a, 1, 4), "argument", "a multiple of 18"),
    list(ggml_backend_tensor_get_data(a, 18), "argument", "out of bounds")
  ))
})
