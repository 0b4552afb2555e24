test_on_implementations("views show the right elements, both when read and when computed from", function(backend) {
  x <- ripple(c(4, 3, 2, 5))
  flat <- function(values, ...) array(values, c(..., 1, 1, 1, 1)[1:5])
  for (type in float_types) {
    nb <- ggml_type_size(type) * c(1, 4, 12, 24)
    cases <- list(
      list(function(ctx, a) ggml_reshape_1d(ctx, a, 120), flat(x, 120)),
      list(function(ctx, a) ggml_reshape_2d(ctx, a, 8, 15), flat(x, 8, 15)),
      list(function(ctx, a) ggml_reshape_3d(ctx, a, 5, 6, 4), flat(x, 5, 6, 4)),
      list(function(ctx, a) ggml_reshape_4d(ctx, a, 2, 5, 3, 4), flat(x, 2, 5, 3, 4)),
      list(function(ctx, a) ggml_view_1d(ctx, a, 7, 3 * nb[1]), flat(x[4:10], 7)),
      list(function(ctx, a) ggml_view_1d(ctx, a, 0), flat(0, 0)),
      list(function(ctx, a) ggml_view_2d(ctx, a, 3, 5, nb[4], nb[1]), flat(x[2:4, 1, 1, , ], 3, 5)),
      list(function(ctx, a) ggml_view_2d(ctx, a, 4, 3, 0), flat(x[1:4], 4, 3)),
      list(function(ctx, a) ggml_view_3d(ctx, a, 2, 2, 5, nb[2], nb[4], nb[2]), flat(x[1:2, 2:3, 1, , ], 2, 2, 5)),
      list(
        function(ctx, a) ggml_view_4d(ctx, a, 3, 2, 2, 4, nb[2], nb[3], nb[4], nb[4]),
        x[1:3, 1:2, , 2:5, , drop = FALSE]
      ),
      list(ggml_view_tensor, x),
      list(ggml_transpose, aperm(x, c(2, 1, 3, 4, 5)))
    )
    for (case in cases) {
      label <- deparse1(body(case[[1]]))
      expect_values(compute_on(backend, case[[1]], list(x), type)$values, case[[2]], 0, label)
      negated <- function(ctx, a) ggml_neg(ctx, case[[1]](ctx, a))
      expect_values(compute_on(backend, negated, list(x), type)$values, -case[[2]], 0, label)
    }
  }
})

test_on_implementations("all 24 permutations agree with aperm, and leave the fifth axis", function(backend) {
  x <- ripple(c(5, 4, 3, 2, 2))
  orders <- as.matrix(expand.grid(0:3, 0:3, 0:3, 0:3))
  for (row in which(apply(orders, 1, anyDuplicated) == 0)) {
    to <- unname(orders[row, ])
    build <- function(ctx, a) ggml_cont(ctx, ggml_permute(ctx, a, to[1], to[2], to[3], to[4]))
    expect_values(compute_on(backend, build, list(x))$values, aperm(x, c(order(to), 5)), 0, toString(to))
  }
})

test_that("a view that leaves its source, or splits an element, is refused", {
  ctx <- ggml_init()
  a <- new_like(ctx, ripple(c(4, 3)))
  expect_refusals(list(
    list(ggml_view_1d(ctx, a, 4, 36), "shape", "out of bounds"),
    list(ggml_view_1d(ctx, a, 4, -4), "argument", "`offset` must be between 0"),
    list(ggml_view_1d(ctx, a, 4, 2), "argument", "multiple of 4"),
    list(ggml_view_2d(ctx, a, 2, 3, 2^52), "shape", "out of bounds"),
    list(ggml_view_3d(ctx, a, 1, 1, 1, 4, NA), "argument", "`nb2`"),
    list(ggml_reshape_2d(ctx, a, 5, 3), "shape", "12 elements"),
    list(ggml_reshape_1d(ctx, ggml_transpose(ctx, a), 12), "shape", "contiguous"),
    list(ggml_permute(ctx, a, 0, 1, 1, 3), "argument", "in some order"),
    list(ggml_permute(ctx, a, 4, 1, 2, 3), "argument", "in some order")
  ))
})

test_that("a view has five axes, of which the first few may be packed", {
  ctx <- ggml_init()
  view <- ggml_view_5d(ctx, new_holding(ctx, 0:99), 2, 2, 2, 1, 2, 8, 20, 40, 200, offset = 4)
  expect_equal(ggml_get_f32(view), c(outer(1:4, c(0, 5, 50, 55), `+`)))
  packed <- c(ggml_is_contiguous_to_1(view), ggml_is_contiguous_to_2(view), ggml_is_contiguous_to_3(view))
  expect_identical(packed, c(TRUE, TRUE, FALSE))
})
