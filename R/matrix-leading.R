# The leading singular values, by a block form of Golub and Kahan's bidiagonalisation with thick restarts.

# The vectors of one step, unless a value repeats. A product costs hardly less for fewer.
least_width <- 16

max_restarts <- 500

#' The leading singular values and vectors
#'
#' This is a PCA for matrices that are too large for `svd()`. It only multiplies by `x`, and takes the centres off after
#' each product, so a [sparse array][array_sparse] stays sparse. It starts from fixed numbers, so it gives the same
#' result each time and leaves R's random generator alone. It has no gradient, and cannot be compiled.
#' @param x An [array][ggml_array], a sparse matrix, a plain matrix or a data frame.
#' @param k How many values to find.
#' @param center,scale As for [scale()].
#' @param tol It stops when no residual is above this share of the largest value. `NULL` is 4e-6 in `"f32"`, and 1e-9 in
#'   `"f64"`.
#' @returns A list of the arrays `d`, `u` and `v`, as from `svd(scale(x, center, scale), k, k)` with the first `k` of
#'   `d`.
#' @examples
#' parts <- array_svd(USArrests, 2, center = TRUE, scale = TRUE)
#' parts$d / sqrt(nrow(USArrests) - 1)
#' @export
array_svd <- function(x, k, center = FALSE, scale = FALSE, tol = NULL) {
  x <- if (is_sparse(x)) as_sparse(x) else as_array(matrix_operand(x, "x"))
  values <- if (is_sparse(x)) entries_of(x) else x
  if (is_traced(values)) refuse_trace("`array_svd()` has no gradient and cannot be compiled. Use `svd()`.")
  as_finite(values)
  k <- as_whole(k, "k", 1, min(dim(x)))
  tol <- tol %or% c(f32 = 4e-6, f64 = 1e-9)[[common_type(list(values))]]
  if (!is.numeric(tol) || length(tol) != 1 || !isTRUE(tol > 0)) must_be("tol", "a positive number", tol)

  parts <- leading_parts(x, column_shifts(x, center, scale), values, k, tol, least_width)
  array_eval(parts)
  parts
}

# With blocks of `width` vectors. Those may find only so many copies of a value, and are then doubled.
leading_parts <- function(x, shifts, like, k, tol, width) {
  kept <- width * (ceiling(1.25 * k / width) + 1)
  most <- kept + width * max(6, ceiling(k / width))
  if (most + width > min(dim(x))) {
    parts <- svd_of(standardised(densified(x), shifts), k, k)
    parts$d <- parts$d[seq_len(k)]
    return(parts)
  }
  sizes <- c(k = k, width = width, kept = kept, most = most)
  parts <- leading_triplets(products_with(x, shifts), dim(x), like, sizes, tol)
  d <- as.double(parts$d)
  least_gap <- 10 * tol * d[1]
  may_lack_copies <- diff(-d, lag = width - 1) <= least_gap & d[-seq_len(width - 1)] - d[k] > least_gap
  if (any(may_lack_copies, na.rm = TRUE)) leading_parts(x, shifts, like, k, tol, 2 * width) else parts
}

# The `center` and the `scale` of each column, as rows. Either may be missing.
column_shifts <- function(x, center, scale) {
  as_row <- function(given, name, own) {
    if (isFALSE(given)) {
      return(NULL)
    }
    if (!isTRUE(given) && !(is.numeric(given) && length(given) == ncol(x) && truth_of(is.finite(given)))) {
      must_be(name, "TRUE, FALSE or a finite value for each column", given)
    }
    t(without_attributes(if (isTRUE(given)) own else given))
  }
  center <- as_row(center, "center", colMeans(x))
  scale <- as_row(scale, "scale", sqrt(centred_squares(x, center %or% matrix(0, 1, ncol(x))) / max(nrow(x) - 1, 1)))
  if (!is.null(scale) && !truth_of(scale != 0)) {
    refuse("argument", "column %d of `x` has the scale 0.", first_failure(scale != 0))
  }
  list(center = center, scale = scale)
}

# For each column, the sum of the squares about its centre.
centred_squares <- function(x, center) {
  if (!is_sparse(x)) {
    return(colSums((x - center)^2))
  }
  columns <- pattern_of(x)$columns
  center <- without_attributes(center)
  colSums(with_entries(x, (entries_of(x) - center[columns])^2)) + (nrow(x) - tabulate(columns, ncol(x))) * center^2
}

standardised <- function(x, shifts) {
  if (!is.null(shifts$center)) x <- x - shifts$center
  if (!is.null(shifts$scale)) x / shifts$scale else x
}

# Two functions, which multiply by the standardised matrix and by its transpose.
products_with <- function(x, shifts) {
  x <- unname(x)
  is_implicit <- is_sparse(x) && !is.null(shifts$center)
  center <- if (is_implicit) without_attributes(standardised(shifts$center, shifts["scale"]))
  x <- standardised(x, if (is_sparse(x)) shifts["scale"] else shifts)
  flipped <- t(x)
  array_eval(x, center, if (is_sparse(x)) flipped)
  by_transpose <- function(matrix, block) array_product(matrix, block, c(TRUE, FALSE))
  if (!is_implicit) {
    return(list(function(v) by_transpose(flipped, v), function(u) by_transpose(x, u)))
  }
  list(
    function(v) by_transpose(flipped, v) - by_transpose(center, v),
    function(u) by_transpose(x, u) - t(t(center)) * t(colSums(u))
  )
}

# Fixed numbers between -1 and 1 that look random.
scattered_block <- function(like, dims, number) {
  bits <- random_bits(c(number, dims[1] %% 2^24), prod(dims), like, common_type(list(like)) == "f64")
  shaped(bits / 2^23 - 1, dims)
}

# Orthonormal columns that span what `block` adds to a list of such. Noise of the size of rounding fills any lack of
# rank.
next_block <- function(block, basis, number) {
  size <- max(abs(block))
  epsilon <- c(f32 = 2^-25, f64 = 2^-54)[[common_type(list(block))]]
  block <- block / array_where(size > 0, size, 1) + epsilon * scattered_block(block, dim(block), number)
  for (round in 1:2) {
    for (known in basis) block <- block - product_of_two(known, array_product(known, block, c(TRUE, FALSE)))
    # Only the second round begins with columns of length 1.
    if (round == 2) overlap <- ncol(block) - sum(block^2)
    block <- linear_op("reflect", linear_op("qr", block)[[2]], identity_like(block), setting = FALSE)
  }
  # If the block added nothing, the first round left mostly the basis's own errors, which would grow with each step.
  if (truth_of(overlap > 0.25, block)) next_block(block, basis, number) else block
}

# The matrix takes `v` into the span of `u`, and its transpose takes `u` to `images`. So those give the residuals.
leading_triplets <- function(products, dims, like, sizes, tol) {
  # Each is a list of blocks, since joining them at each step would copy them.
  u <- v <- images <- list()
  fresh <- next_block(in_type_of(like, scattered_block(like, c(dims[2], sizes[["width"]]), 0)), v, 1)
  steps <- 0
  for (restart in seq_len(max_restarts)) {
    while (sum(vapply(v, ncol, 1L)) < sizes[["most"]]) {
      steps <- steps + 1
      block <- next_block(products[[1]](fresh), u, 2 * steps)
      image <- array_eval(products[[2]](block))[[1]]
      u <- c(u, list(block))
      v <- c(v, list(fresh))
      images <- c(images, list(image))
      fresh <- next_block(image, v, 2 * steps + 1)
    }
    whole <- function(blocks) call_with(cbind, blocks)
    small <- linear_op("svd", array_product(whole(images), whole(v), c(TRUE, FALSE)), setting = TRUE)
    turned <- function(blocks, side) list(product_of_two(whole(blocks), small[[side]][, seq_len(sizes[["kept"]])]))
    u <- turned(u, 2)
    v <- turned(v, 3)
    images <- turned(images, 2)
    leading <- function(blocks) unname(blocks[[1]])[, seq_len(sizes[["k"]]), drop = FALSE]
    d <- small[[1]][seq_len(sizes[["k"]])]
    # Only the part along the next block can still be mended. The rest is rounding.
    residuals <- array_product(fresh, leading(images), c(TRUE, FALSE)) / array_where(d[1] > 0, d[1], 1)
    if (truth_of(colSums(residuals^2) <= tol^2, list(u, v, images, d))) {
      return(list(d = d, u = leading(u), v = leading(v)))
    }
  }
  refuse("state", "the singular values did not settle in %d restarts. Try a larger `tol`.", max_restarts)
}
