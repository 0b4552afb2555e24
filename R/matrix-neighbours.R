# Exact nearest neighbours.

# The distances of one chunk of queries.
max_chunk_distances <- 2^24

#' Nearest neighbours
#'
#' Finds the `k` rows of `x` that are nearest to each row of `query`, by comparing all pairs. The distances are those of
#' [array_dist()], so they are as accurate far from the origin as near it. The queries are taken in chunks, so the
#' memory is in proportion to the inputs and the results.
#' @param x,query [Arrays][ggml_array], plain matrices or data frames of finite numbers, with one number of columns.
#'   Without `query`, each row of `x` finds itself first, even if it has duplicates.
#' @param k How many neighbours to find.
#' @param metric The cosine distance is 1 less the cosine of the angle between two rows, neither of which may be zero.
#' @returns A list of the arrays `indices` and `distances`. Each has a row for each query, with the nearest first.
#' @examples
#' array_knn(iris[1:4], iris[c(1, 51), 1:4], k = 3)
#' @export
array_knn <- function(x, query = x, k, metric = c("euclidean", "cosine")) {
  is_cosine <- as_choice(metric, "metric", c("euclidean", "cosine")) == "cosine"
  finds_itself <- missing(query)
  points <- as_points(x, "x", is_cosine)
  queries <- if (finds_itself) points else as_points(query, "query", is_cosine)
  if (ncol(points) != ncol(queries)) {
    refuse("shape", "`x` has %d columns and `query` has %d, but they must match.", ncol(points), ncol(queries))
  }
  k <- as_whole(k, "k", 1, nrow(points))

  rows <- seq_len(nrow(queries))
  chunk_size <- ceiling(max_chunk_distances / nrow(points))
  chunks <- if (length(rows) > 0) split(rows, (rows - 1) %/% chunk_size) else list(rows)
  found <- lapply(unname(chunks), function(chunk) {
    nearest <- array_top_k(-array_dist(points, queries[chunk, , drop = FALSE]), k, along = 1)
    if (!is_abstract(nearest$values)) array_eval(nearest)
    nearest
  })
  all_of <- function(name) t(shaped(joined(lapply(found, `[[`, name)), c(k, length(rows))))
  indices <- if (finds_itself) with_itself_first(all_of("indices")) else all_of("indices")
  distances <- abs(all_of("values"))
  list(indices = indices, distances = if (is_cosine) distances^2 / 2 else distances)
}

# For the cosine, the rows get the length 1.
as_points <- function(x, name, is_cosine) {
  x <- unname(as_array(matrix_operand(densified(x), name)))
  x <- required(array_cast(x, wide_type(x)), is.finite(x), sprintf("`%s` has infinite or missing values.", name))
  if (!is_cosine) {
    return(x)
  }
  largest <- array_constant(array_max(abs(x), 2))
  x <- required(x, largest > 0, sprintf("`%s` has a row of zeros, which has no cosine.", name)) / largest
  x / sqrt(rowSums(x^2))
}

# A duplicate that came first changes places with the row itself.
with_itself_first <- function(indices) {
  rows <- seq_len(nrow(indices))
  indices <- array_where(indices == rows, indices[, 1], indices)
  indices[, 1] <- rows
  indices
}
