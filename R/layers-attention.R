# Causal attention goes in blocks of so many queries, so that its mask is not as large as all the scores.
causal_block <- 1024

#' Attention
#'
#' `array_attention()` gives each query a mean of the values, weighted by the softmax of its products with the keys. It
#' has no weights of its own, so make its arguments with [array_dense()]. Neither it nor its gradient holds all the
#' scores, except in `"f64"`, with `dropout`, or for a gradient by the mask.
#'
#' `array_rope()` turns pairs of features by angles that grow with the position. Apply it to the queries and the keys.
#' @param query,key,value,x [Arrays][ggml_array] of features by time, and perhaps by batch. The features are those of
#'   each head in turn. A key with fewer features than a query has fewer heads, each of which serves a run of those.
#' @param heads The number of heads of `query` or `x`.
#' @param causal Whether a query sees only the keys up to its own time. The last query goes with the last key, so
#'   there must be at least as many keys as queries.
#' @param mask Logical values that say which keys are open, or numbers to add to the scores. Its axes are the key, the
#'   query, the head and the batch. Any but the first may have the extent 1, and the last ones may be missing. A query
#'   without any open key gives zeros.
#' @param scale The factor on the scores. `NULL` is one over the root of a head's width.
#' @param dropout The share of the weights to drop.
#' @param positions One for each time, or a matrix with a column for each sample. `NULL` counts from 0.
#' @param base The slowest pair has nearly this wavelength, over 2 pi.
#' @param interleaved Whether neighbouring features pair up, and not the two halves of a head.
#' @returns An array with the times and the batch of `query` or `x`.
#' @seealso [array_layers]
#' @examples
#' x <- ggml_array(array(rnorm(8 * 5 * 2), c(8, 5, 2)), device = "cpu")
#' turned <- array_rope(x, heads = 2)
#' dim(array_attention(turned, turned, x, heads = 2, causal = TRUE))
#' @export
array_attention <- function(query, key, value, heads = 1, causal = FALSE, mask = NULL, scale = NULL, dropout = 0) {
  q <- in_heads(query, heads, "query")
  key_dims <- sequence_dims(key, "key")
  key_heads <- key_dims[1] / dim(q)[1]
  if (key_heads %% 1 != 0 || dim(q)[2] %% key_heads != 0) {
    refuse("shape", "`key` has %d features, which do not suit %d heads of %d.", key_dims[1], dim(q)[2], dim(q)[1])
  }
  k <- in_heads(key, key_heads, "key")
  v <- in_heads(value, key_heads, "value")
  if (any(dim(k)[3:4] != dim(v)[3:4]) || dim(k)[4] != dim(q)[4]) {
    shown <- vapply(list(query, key, value), function(x) dims_text(dim(x)), "")
    refuse("shape", "all need one batch, and `key` and `value` one length, but they are %s.", toString(shown))
  }
  mask <- additive_mask(mask, c(dim(k)[3], dim(q)[c(3, 2, 4)]), q)
  scale <- if (is.null(scale)) 1 / sqrt(dim(q)[1]) else as_real(scale, "scale")
  dropout <- as_rate(dropout, "dropout")
  attend <- function(q, k, v, mask) {
    if (is_array(dropout) || dropout > 0) {
      return(attention_by_scores(q, k, v, mask, scale, function(weights) array_dropout(weights, dropout)))
    }
    if (!is.null(mask)) mask <- tiled_to(mask, replace(dim(mask), 2, dim(q)[3]))
    shaped(layer_op("attention", c(list(q, k, v), if (!is.null(mask)) list(mask)), scale), c(dim(v)[1], dim(q)[-1]))
  }
  y <- if (as_flag(causal, "causal")) in_causal_blocks(attend, q, k, v, mask) else attend(q, k, v, mask)
  shaped(y, replace(dim(query), 1, prod(dim(y)[1:2])))
}

sequence_dims <- function(x, name) c(layer_dims(x, name, 2:3, "features, time and perhaps a batch"), 1L)[1:3]

# With the axes feature, head, time and batch.
in_heads <- function(x, heads, name) {
  dims <- sequence_dims(x, name)
  heads <- as_whole(heads, "heads", 1)
  if (dims[1] %% heads != 0) {
    refuse("shape", "`%s` has %d features, which is not divisible by %.0f heads.", name, dims[1], heads)
  }
  shaped(as_array(x), c(dims[1] / heads, heads, dims[2:3]))
}

tiled_to <- function(x, dims) if (all(dim(x) == dims)) x else shaped(table_op("tile", x, dims), dims)

# NULL, or numbers with four axes that broadcast against these dims of the scores.
additive_mask <- function(mask, dims, like) {
  if (is.null(mask)) {
    return(NULL)
  }
  own <- c(layer_dims(mask, "mask", 1:4), 1, 1, 1)[1:4]
  if (own[1] != dims[1] || any(own != dims & own != 1)) {
    refuse(
      "shape", "the mask shape is %s, but the scores are %s, for keys, queries, heads and batch.",
      dims_text(dims_of(mask)), dims_text(dims)
    )
  }
  if (is.logical(mask)) mask <- array_where(mask, 0, -Inf)
  shaped(if (info_of(like)$plain) as_array(mask) else in_type_of(like, mask + 0), own)
}

in_causal_blocks <- function(attend, q, k, v, mask) {
  queries <- dim(q)[3]
  keys <- dim(k)[3]
  if (keys < queries) refuse("shape", "causal attention of %d queries needs as many keys, but has %d.", queries, keys)
  # That of the last block. Each other block's is a corner of it.
  size <- min(queries, causal_block)
  times <- function(values, dims) shaped(in_type_of(array_cast(q, wide_type(q)), as.double(values)), dims)
  is_past <- times(seq_len(keys), c(keys, 1, 1, 1)) <= times(keys - size + seq_len(size), c(1, size, 1, 1))
  last_mask <- array_where(is_past, 0, -Inf)
  block <- function(last) {
    own <- max(last - size + 1, 1):last
    seen <- seq_len(keys - queries + last)
    own_mask <- last_mask[queries - last + seen, size - last + own, , , drop = FALSE]
    if (!is.null(mask)) own_mask <- own_mask + mask[seen, if (dim(mask)[2] > 1) own else 1, , , drop = FALSE]
    attend(taken_along(q, 3, own), taken_along(k, 3, seen), taken_along(v, 3, seen), own_mask)
  }
  joined_along(lapply(rev(seq(queries, 1, by = -size)), block), 3)
}

# `drop` is given the weights, with the axes key, query, head and batch.
attention_by_scores <- function(q, k, v, mask, scale, drop) {
  for_each_query <- function(x) taken_along(x, 2, rep(seq_len(dim(x)[2]), each = dim(q)[2] / dim(x)[2]))
  scores <- array_matmul(aperm(for_each_query(k), c(3, 1, 2, 4)), aperm(q, c(1, 3, 2, 4))) * scale
  if (!is.null(mask)) scores <- scores + mask
  # With these bounds, a query without any open key has the weights 0.
  weights <- exp(scores - pmax(array_constant(array_max(scores, 1, drop = FALSE)), -1e30))
  totals <- array_sum(weights, 1, drop = FALSE)
  weights <- drop(weights / array_where(totals == 0, 1, totals))
  aperm(array_matmul(aperm(for_each_query(v), c(1, 3, 2, 4)), weights), c(1, 3, 2, 4))
}

#' @rdname array_attention
#' @export
array_rope <- function(x, heads = 1, positions = NULL, base = 10000, interleaved = FALSE) {
  dims <- dim(in_heads(x, heads, "x"))
  pairs <- dims[1] / 2
  if (pairs %% 1 != 0) refuse("shape", "rotary positions need an even head width, but it is %d.", dims[1])
  positions <- positions %or% (seq_len(dims[3]) - 1)
  own <- c(layer_dims(positions, "positions", 1:2), 1)[1:2]
  if (own[1] != dims[3] || !own[2] %in% c(1, dims[4])) {
    refuse("shape", "`positions` is %s, but `x` has %d times in %d samples.", dims_text(own), dims[3], dims[4])
  }
  frequencies <- as_real(base, "base", 1)^(-(seq_len(pairs) - 1) / pairs)
  angles <- frequencies * tiled_to(shaped(positions + 0, c(1, prod(own))), c(pairs, prod(own)))
  side <- if (as_flag(interleaved, "interleaved")) 1 else 2
  in_pairs <- function(pair, others) append(c(pairs, others), pair, side - 1)
  halves <- cut_along(shaped(as_array(x), in_pairs(2, dims[-1])), side, 2)
  cosines <- shaped(cos(angles), in_pairs(1, c(1, own)))
  sines <- shaped(sin(angles), dim(cosines))
  turned <- list(halves[[1]] * cosines - halves[[2]] * sines, halves[[1]] * sines + halves[[2]] * cosines)
  shaped(joined_along(turned, side), dim(x))
}
