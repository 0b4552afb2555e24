# The largest error of a product, relative to the sum of the terms' sizes. Of many rows of `b`, some are looked at.
product_error <- function(got, a, b) {
  some <- unique(round(seq(1, dim(b)[2], length.out = 41)))
  b <- b[, some, , , , drop = FALSE]
  max(abs(got[, some, , , , drop = FALSE] - batched_crossprod(a, b)) / batched_crossprod(abs(a), abs(b)))
}

test_on_implementations("16-bit products of any alignment fill their tiles rightly", function(backend) {
  side <- if (is_hardware(backend)) 1600 else 200
  cases <- list(
    list(c(64, side), c(64, side + 1), c("f16", "f16"), "packed"),
    list(c(100, side + 3), c(100, side), c("f16", "f32"), "transposed"),
    list(c(4096, 136), c(4096, 72), c("f16", "f16"), "transposed"),
    list(c(96, 60, 2), c(96, 50, 4, 1, 2), c("f32", "f16"), "packed"),
    list(c(72, side), c(72, side), c("bf16", "f32"), "gapped"),
    list(c(512, side * 6), c(512, 5), c("f16", "f32"), "packed"),
    list(c(2^14 + 64, side / 2), c(2^14 + 64, if (is_hardware(backend)) 200 else 17), c("f16", "f16"), "packed")
  )
  for (case in cases) {
    arrays <- list(ripple(case[[1]]), ripple(case[[2]], 1))
    got <- compute_on(backend, ggml_mul_mat, arrays, float_types[case[[3]]], case[[4]])$values
    # Tensor cores round their sums towards zero.
    bound <- 1e-6 + if (rounds(backend)) 1e-8 * case[[1]][1] else 0
    expect_lt(product_error(got, arrays[[1]], arrays[[2]]), bound, label = toString(unlist(case)))
  }
})

test_on_implementations("many rows times a few are right for every count", function(backend) {
  a <- ripple(c(2052, if (is_hardware(backend)) 9001 else 301))
  for (count in c(2, 7, 13, 17)) {
    b <- ripple(c(2052, count), 1)
    expect_lt(product_error(compute_on(backend, ggml_mul_mat, list(a, b))$values, a, b), 1e-6)
    expect_lt(product_error(compute_on(backend, ggml_mul_mat, list(b, a))$values, b, a), 1e-6)
  }
})

test_on_implementations("quantised rows times many keep to the bound of F16", function(backend) {
  some <- c(GGML_TYPE_Q5_1, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K)
  for (type in if (is_hardware(backend)) quantised_types else some) {
    for (rows in if (is_hardware(backend) && type %in% tuned_types) c(130, 1601) else 130) {
      len <- 256 + ggml_blck_size(type)
      a <- quantised_on(backend, c(len, rows), type)
      b <- byte_exact(c(len, if (rows > 130) 1500 else 66))
      got <- computed(backend, function(ctx) ggml_mul_mat(ctx, a$tensor, new_on(backend, b)))
      expect_lt(product_error(got, a$values, b), if (rounds(backend)) 2^-11 else 1e-6, label = ggml_type_name(type))
    }
  }
})

test_on_implementations("quantised rows times one are right for any length and number of rows", function(backend) {
  # One run, an odd number, a last turn that is not full, several rows for a team, and rows too long for a workgroup.
  cases <- list(
    list(GGML_TYPE_Q4_0, 32, 1100), list(GGML_TYPE_Q5_1, 1120, 5), list(GGML_TYPE_Q5_K, 2304, 301),
    list(GGML_TYPE_Q6_K, 768, 301), list(GGML_TYPE_Q4_K, 14336, 3), list(GGML_TYPE_Q8_0, 32800, 2)
  )
  if (is_hardware(backend)) cases <- c(cases, lapply(quantised_types, list, 2304, 4301))
  for (case in cases) {
    a <- quantised_on(backend, c(case[[2]], case[[3]]), case[[1]])
    times <- function(b) computed(backend, function(ctx) ggml_mul_mat(ctx, a$tensor, new_on(backend, b)))
    b <- byte_exact(c(case[[2]], 1))
    expect_lt(product_error(times(b), a$values, b), 1e-6, label = ggml_type_name(case[[1]]))
    expect_true(all(is.nan(times(replace(b, length(b), NaN)))), label = ggml_type_name(case[[1]]))
  }
})

test_on_implementations("large F32 products keep F32's accuracy, range and missing values", function(backend) {
  side <- if (is_hardware(backend)) 1101 else 260
  single <- function(x) array(ggml_get_f32(new_holding(ggml_init(2^26), x)), dim(x))
  a <- 1 + uneven(c(1100, side)) / 4
  b <- 1 + uneven(c(1100, side + 3), 2) / 4
  a[, 2, , , ] <- 1e9 * a[, 2, , , ]
  a[, 200, , , ] <- 1e30 * a[, 200, , , ]
  # A value far above the rest of its row, which meets a zero.
  b[, side + 3, , , ] <- c(1e-5, 1e-25 * b[-1, 1, , , ])
  a[1, , , , ] <- 0
  arrays <- lapply(list(a, b), single)
  for (layout in c("packed", "transposed")) {
    got <- compute_on(backend, ggml_mul_mat, arrays, layout = layout)$values
    expect_lt(product_error(got, arrays[[1]], arrays[[2]]), 4e-6)
  }
  a[5, 7:9, , , ] <- c(Inf, NaN, -Inf)
  got <- matrix(compute_on(backend, ggml_mul_mat, list(a, b))$values, side)
  expect_true(all(got[7, ] == Inf, is.nan(got[8, ]), got[9, ] == -Inf, is.finite(got[-(7:9), ])))
})

test_on_implementations("a large F32 product runs its epilogue once, also for a row of wide range", function(backend) {
  side <- if (is_hardware(backend)) 1100 else 260
  arrays <- list(ripple(c(256, side, 2)), ripple(c(256, side), 1), ripple(c(side, side, 2), 2))
  arrays[[1]][7, 200, 2, , ] <- 2^-60
  got <- compute_on(backend, function(ctx, a, b, c) ggml_add(ctx, ggml_mul_mat(ctx, b, a), c), arrays)$values
  expect_equal(got, batched_crossprod(arrays[[2]], arrays[[1]]) + arrays[[3]], tolerance = 1e-6)
})

test_on_implementations("the precision f32 keeps an F32 operand whole beside any type", function(backend) {
  b <- uneven(c(256, 100), 3)
  for (type in c(GGML_TYPE_F16, GGML_TYPE_Q8_0)) {
    a <- quantised_on(backend, c(256, 100), type)
    for (columns in list(b, b[, 1, , , , drop = FALSE])) {
      got <- computed(backend, function(ctx) {
        ggml_mul_mat_set_prec(ggml_mul_mat(ctx, a$tensor, new_on(backend, columns)), "f32")
      })
      expect_lt(product_error(got, a$values, columns), 1e-6)
    }
  }
})

test_on_homes("a cast to 16 bits after a product or a norm rounds its result once", function(device) {
  on_device <- function(dims, type, seed = 0) array_eval(ggml_array(drop(uneven(dims, seed)), type, device))[[1]]
  x <- on_device(c(256, 130), "f32")
  weights <- list(on_device(c(256, 70), "f16", 1), on_device(c(256, 70), "f32", 1), on_device(c(256, 2), "f16", 1))
  steps <- c(lapply(weights, function(weight) function() crossprod(weight, x) + 1), function() array_layer_norm(x))
  for (step in steps) {
    whole <- array_eval(step())[[1]]
    for (type in c("f16", "bf16")) expect_identical(plain(array_cast(step(), type)), plain(array_cast(whole, type)))
  }
})

test_on_homes("a norm that a 16-bit product and a residual both read gives what separate runs do", function(device) {
  on_device <- function(dims, type, seed) array_eval(ggml_array(drop(uneven(dims, seed)), type, device))[[1]]
  # The rows of the second are padded for the product, and the third is read transposed.
  for (case in list(list(128, "f16", identity), list(130, "bf16", identity), list(160, "f16", t))) {
    weight <- on_device(rep(case[[1]], 2), case[[2]], 1)
    x <- on_device(c(case[[1]], 160), "f32", 2)
    layers <- function(finish) {
      for (layer in 1:2) {
        normed <- finish(array_layer_norm(x))
        x <- crossprod(weight, case[[3]](normed)) + normed
      }
      plain(x)
    }
    expect_equal(layers(identity), layers(function(x) array_eval(x)[[1]]), tolerance = 1e-6)
  }
})

test_on_homes("what only 16-bit products read is stored in 16 bits, with the same result", function(device) {
  has_matrices <- !is.character(device) && "coopmat" %in% ggml_backend_dev_get_impls(ggml_backend_get_device(device))
  # The first product's type, and its depth. A long sum takes several dispatches, and one of F32 another kernel.
  for (case in list(list("f16", 256), list("f16", 2^14 + 64), list("f32", 256))) {
    on_device <- function(values, type) array_eval(ggml_array(drop(values), type, device))[[1]]
    x <- on_device(uneven(c(case[[2]], 161)), "f32")
    first <- on_device(ripple(c(case[[2]], 64)) / 64, case[[1]])
    second <- on_device(ripple(c(64, 210), 1), "f16")
    layers <- function(keep) crossprod(second, keep(tanh(crossprod(first, keep(array_layer_norm(x))))))
    expect_identical(plain(layers(identity)), plain(layers(function(x) array_eval(x)[[1]])))
    inputs <- array_profile(array_eval(layers(identity)))$inputs
    expect_identical(grepl("f16 [64 x 161]", tail(inputs, 1), fixed = TRUE), has_matrices)
  }
})
