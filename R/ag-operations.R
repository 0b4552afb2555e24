# nolint start: object_name.

#' Operations on tensors with a gradient tape
#'
#' Each takes [tensors][ag_tensor], or plain matrices as constants, with the samples in columns. In sums and products of
#' elements, a row, a column or a single value broadcasts. `ag_softmax()` works within each column. The gradients of
#' `ag_relu()` and `ag_clamp()` are 0 at their bounds.
#' @param A,B,x Tensors or matrices.
#' @param scalar,p,lo,hi Numbers.
#' @param dim `NULL` for one value, 1 for a column with one for each row, or 2 for a row with one for each column.
#' @param keepdim Ignored, since the result is always a matrix.
#' @param nrow,ncol The new extents, of which one may be -1.
#' @param pred,logits Predictions. Those of `ag_cross_entropy_loss()` are probabilities, which count as at least 1e-7.
#' @param target What they should be, which gets no gradient. For logits, it may be a vector or a row of classes from 0.
#' @returns A tensor. A loss is 1 x 1: the mean over all cells for squared errors, and over the columns for
#'   cross-entropy.
#' @examples
#' ag_softmax(ag_add(ag_matmul(diag(2), matrix(1:4, 2)), c(0, 1)))
#' @export
ag_add <- function(A, B) ag_apply("add", list(A, B))

#' @rdname ag_add
#' @export
ag_sub <- function(A, B) ag_apply("sub", list(A, B))

#' @rdname ag_add
#' @export
ag_mul <- function(A, B) ag_apply("mul", list(A, B))

#' @rdname ag_add
#' @export
ag_matmul <- function(A, B) ag_apply("matmul", list(A, B))

#' @rdname ag_add
#' @export
ag_transpose <- function(x) ag_apply("transpose", list(x))

#' @rdname ag_add
#' @export
ag_exp <- function(x) ag_apply("exp", list(x))

#' @rdname ag_add
#' @export
ag_log <- function(x) ag_apply("log", list(x))

#' @rdname ag_add
#' @export
ag_relu <- function(x) ag_apply("relu", list(x))

#' @rdname ag_add
#' @export
ag_sigmoid <- function(x) ag_apply("sigmoid", list(x))

#' @rdname ag_add
#' @export
ag_tanh <- function(x) ag_apply("tanh", list(x))

#' @rdname ag_add
#' @export
ag_softmax <- function(x) ag_apply("softmax", list(x))

# nolint end

#' @rdname ag_add
#' @export
ag_scale <- function(x, scalar) ag_apply("scale", list(x, as_real(scalar, "scalar")))

#' @rdname ag_add
#' @export
ag_pow <- function(x, p) ag_apply("pow", list(x), list(p = as_real(p, "p")))

#' @rdname ag_add
#' @export
ag_clamp <- function(x, lo = -Inf, hi = Inf) {
  ag_apply("clamp", list(x), list(lo = as_real(lo, "lo"), hi = as_real(hi, "hi", lo)))
}

#' @rdname ag_add
#' @export
ag_sum <- function(x, dim = NULL, keepdim = FALSE) ag_apply("sum", list(x), list(along = summed_axes(dim)))

#' @rdname ag_add
#' @export
ag_mean <- function(x, dim = NULL, keepdim = FALSE) ag_apply("mean", list(x), list(along = summed_axes(dim)))

summed_axes <- function(dim) if (is.null(dim)) 1:2 else 3 - as_whole(dim, "dim", 1, 2)

#' @rdname ag_add
#' @export
ag_reshape <- function(x, nrow, ncol) {
  ag_apply("reshape", list(x), list(shape = c(as_whole(nrow, "nrow", -1), as_whole(ncol, "ncol", -1))))
}

#' @rdname ag_add
#' @export
ag_mse_loss <- function(pred, target) ag_apply("mse", list(pred, constant_target(target)))

#' @rdname ag_add
#' @export
ag_cross_entropy_loss <- function(pred, target) ag_apply("cross_entropy", list(pred, constant_target(target)))

#' @rdname ag_add
#' @export
ag_softmax_cross_entropy_loss <- function(logits, target) {
  classes <- ag_dims(logits)[1]
  if (if (is_tensor(target)) ag_dims(target)[1] == 1 else is.null(dim(target)) || nrow(target) == 1) {
    numbers <- c(as_ag_matrix(target, "target"))
    # For one sample, a vector may also be its column of probabilities.
    if (length(numbers) != classes || ag_dims(logits)[2] > 1 || classes == 1) {
      check_positions(numbers, classes, "target", 0)
      if (length(numbers) != ag_dims(logits)[2]) {
        refuse("shape", "`target` has %d classes, but `logits` has %d samples.", length(numbers), ag_dims(logits)[2])
      }
      target <- matrix(seq_len(classes) - 1 == rep(numbers, each = classes), classes)
    }
  }
  ag_apply("softmax_cross_entropy", list(logits, constant_target(target)))
}

ag_dims <- function(x) if (is_tensor(x)) value_dims(state_of(x)$value) else dim(as_ag_matrix(x))

constant_target <- function(target) if (wants_gradient(target)) ag_tensor(target$data, target$device) else target

# Of the same size as the predictions. A vector may stand for a row.
like_predictions <- function(target, predictions) {
  if (!identical(outline(target), outline(predictions))) {
    refuse("shape", "`target` is %s, but the predictions are %s.", dims_text(dim(target)), dims_text(dim(predictions)))
  }
  shaped(target, dim(predictions))
}

# Each is given its arrays, and then its settings.
ag_operation <- function(name) {
  as_loss <- function(value) shaped(value, c(1L, 1L))
  switch(name,
    add = `+`, sub = `-`, mul = `*`, scale = `*`, transpose = t, exp = exp, log = log, tanh = tanh,
    relu = array_relu, sigmoid = array_sigmoid,
    matmul = function(x, y) array_product(x, y, c(FALSE, FALSE)),
    softmax = function(x) array_softmax(x, 1),
    pow = function(x, p) x^p,
    clamp = function(x, lo, hi) array_where(x > lo & x < hi, x, array_constant(pmin(pmax(x, lo), hi))),
    sum = function(x, along) array_sum(x, along, drop = FALSE),
    mean = function(x, along) array_mean(x, along, drop = FALSE),
    reshape = function(x, shape) shaped(x, reshaped_shape(list(shape = shape), dim(x))),
    replace = function(old, new) new + (old - array_constant(old)),
    mse = function(x, target) as_loss(mean((x - like_predictions(target, x))^2)),
    cross_entropy = function(x, target) {
      as_loss(
        -sum(like_predictions(target, x) * log(pmin(pmax(x, least_probability), 1 - least_probability))) / ncol(x)
      )
    },
    softmax_cross_entropy = function(x, target) {
      as_loss(-sum(times(like_predictions(target, x), array_log_softmax(x))) / ncol(x))
    },
    columns = function(x, positions) array_embedding(flattened(positions), x),
    batch_norm = function(x, gamma, beta, eps) {
      rows <- shaped(x, c(1, dim(x)))
      shaped(by_moments(rows, channel_moments(rows), gamma, beta, eps), dim(x))
    },
    attention = function(q, k, v, mask, kept, heads) {
      drop <- function(weights) weights * shaped(kept, if (length(kept) > 1) dim(weights))
      parts <- lapply(list(q, k, v), in_heads, heads, "q")
      scale <- 1 / sqrt(nrow(q) / heads)
      shaped(
        attention_by_scores(parts[[1]], parts[[2]], parts[[3]], shaped(mask, c(dim(mask), 1, 1)), scale, drop), dim(q)
      )
    }
  )
}

# On "gpu", the setting `dtype` is the type through which the operands and the result go. Losses are in doubles instead.
ag_result <- function(name, arrays, settings) {
  dtype <- settings[["dtype"]]
  if (is.null(dtype)) {
    return(do.call(ag_operation(name), c(arrays, settings)))
  }
  settings$dtype <- NULL
  if (name %in% c("mse", "cross_entropy", "softmax_cross_entropy")) {
    return(ag_result(name, lapply(arrays, array_cast, "f64"), settings))
  }
  # The gradient is not rounded.
  rounded <- function(x) {
    fixed <- array_constant(x <- array_cast(x, "f32"))
    if (dtype == "f32") x else array_cast(array_cast(fixed, dtype), "f32") + array_where(is.finite(fixed), x - fixed, 0)
  }
  is_data <- seq_along(arrays) == 1 | !name %in% c("columns", "scale")
  rounded(ag_result(name, replace(arrays, is_data, lapply(arrays[is_data], rounded)), settings))
}
