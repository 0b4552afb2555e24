# Where the entries of a sparse array are.
#
# A pattern is an environment with the `dims`, and the `rows` and `columns` of the entries, which come column by column.
# It is never changed, so arrays share it. What products need of it is worked out once, and is not saved.

# As `MAX_SEGMENT` in Rust.
max_segment <- 1024L

new_pattern <- function(dims, rows, columns) {
  list2env(list(dims = as.integer(dims), rows = as.integer(rows), columns = as.integer(columns)), parent = emptyenv())
}

# `value` is evaluated only the first time.
remembered <- function(pattern, name, value) {
  cache <- cache_of(pattern)
  if (is.null(cache[[name]])) cache[[name]] <- value
  cache[[name]]
}

# For each entry of the transpose, its position among the pattern's own.
order_by_rows <- function(pattern) remembered(pattern, "order", order(pattern$rows, method = "radix"))

transposed_pattern <- function(pattern) {
  remembered(pattern, "transpose", {
    order <- order_by_rows(pattern)
    transpose <- new_pattern(rev(pattern$dims), pattern$columns[order], pattern$rows[order])
    remembered(transpose, "transpose", pattern)
    transpose
  })
}

# The four vectors of Rust's `Pattern`, on the device of the array `like`.
pattern_vectors <- function(pattern, like) {
  remembered(pattern, paste("on", array_device(like)), {
    counts <- tabulate(pattern$columns, pattern$dims[2])
    segments <- base::pmax((counts + max_segment - 1L) %/% max_segment, 1L)
    owners <- rep.int(seq_along(counts), segments)
    starts <- (cumsum(counts) - counts)[owners] + (sequence(segments) - 1L) * max_segment
    places <- integer(length(pattern$rows))
    places[order_by_rows(pattern)] <- seq_along(places) - 1L
    zero <- checked(rs_array_zero_beside(like, "f32"))
    vectors <- list(pattern$rows - 1L, c(starts, length(places)), owners - 1L, places)
    on_device <- function(numbers) linear_op("pattern_vector", ggml_array(numbers, "f64", "cpu"), zero)
    array_eval(lapply(vectors, on_device))[[1]]
  })
}

# The entries in the order of the transpose. Those that were last asked for are kept, for the next product with them.
transposed_entries <- function(pattern, entries) {
  reordered <- function() {
    flattened(linear_op("reordered", entries, pattern_vectors(transposed_pattern(pattern), entries)[[4]]))
  }
  if (is_traced(entries)) {
    return(reordered())
  }
  last <- remembered(pattern, "entries", utils::hashtab("address"))
  if (is.null(utils::gethash(last, entries))) {
    utils::clrhash(last)
    utils::sethash(last, entries, array_eval(reordered())[[1]])
  }
  utils::gethash(last, entries)
}

# The position of each entry in the dense matrix.
dense_positions <- function(pattern) pattern$rows + (pattern$columns - 1) * as.double(pattern$dims[1])

# All pairs of a position in `wanted` and one in `keys` that have the same value, which is from 1 to `count`.
matching_pairs <- function(wanted, keys, count) {
  counts <- tabulate(keys, count)
  within <- sequence(counts[wanted], (cumsum(counts) - counts)[wanted] + 1L)
  list(wanted = rep.int(seq_along(wanted), counts[wanted]), keys = order(keys, method = "radix")[within])
}
