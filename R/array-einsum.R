# Batched products, and index notation.

#' Batched products and index notation
#'
#' `array_matmul()` multiplies the matrices along the first two axes. Further axes are a batch, in which an extent of 1
#' broadcasts.
#'
#' `array_einsum()` names each axis by a letter, and sums the product of the operands over the letters that the result
#' lacks. It multiplies two operands at a time, and first those whose product is smallest. No step may need more than
#' five axes.
#' @param x,y,... [Arrays][ggml_array] or plain numbers. For `array_matmul()`, a vector is a column.
#' @param spec A string such as `"ij,jk->ik"`, with a letter for each axis of each operand. A letter that comes twice in
#'   one operand takes its diagonal. Without `->`, the result has the letters that come once, in alphabetical order.
#' @returns An array without names.
#' @examples
#' stack <- array(1:12, c(2, 2, 3))
#' array_matmul(stack, stack)[, , 3]
#'
#' # The trace of each matrix.
#' array_einsum("iib->b", stack)
#' @export
array_matmul <- function(x, y) {
  if (is_sparse(x) || is_sparse(y)) {
    return(array_product(x, y, c(FALSE, FALSE)))
  }
  sides <- Map(list(x, y), c("x", "y"), f = function(side, name) {
    if (!is_numbers(side)) must_be(name, "an array, or numeric values", side)
    c(dims_of(side), 1, 1, 1, 1)[seq_len(max(2, length(dim(x)), length(dim(y))))]
  })
  left <- sides[[1]][-(1:2)]
  right <- sides[[2]][-(1:2)]
  if (sides[[1]][2] != sides[[2]][1] || !all(left == right | left == 1 | right == 1)) {
    shown <- vapply(list(x, y), function(side) paste(dims_of(side), collapse = " \u00d7 "), "")
    refuse("shape", "non-conformable arguments: %s and %s.", shown[1], shown[2])
  }
  batch <- ifelse(left == 1, right, left)
  stacked <- function(side, dims, batch) {
    shaped(table_op("tile", side, c(dims[1:2], batch), dims = dims), c(dims[1:2], prod(batch)))
  }
  factors <- list(stacked(x, sides[[1]], if (all(left == 1)) left else batch), stacked(y, sides[[2]], batch))
  shaped(linear_op("batched_product", factors[[1]], factors[[2]]), c(sides[[1]][1], sides[[2]][2], batch))
}

#' @rdname array_matmul
#' @export
array_einsum <- function(spec, ...) {
  operands <- unname(list(...))
  axes <- parsed_spec(spec, length(operands))
  extents <- extents_of_letters(axes$operands, operands)
  values <- contracted_terms(Map(new_term, operands, axes$operands, list(extents)), axes$result, extents)
  if (length(axes$result) > 1) shaped(values, unname(extents[axes$result])) else values
}

# The elements of the result, which has these letters.
contracted_terms <- function(terms, result, extents) {
  # The letters that a term must keep, beside these others.
  needed <- function(others) c(result, unlist(lapply(others, `[[`, "letters")))
  for (position in seq_along(terms)) {
    kept <- intersect(terms[[position]]$letters, needed(terms[-position]))
    terms[[position]] <- arranged(terms[[position]], kept, extents)
  }
  while (length(terms) > 1) {
    pairs <- utils::combn(length(terms), 2, simplify = FALSE)
    kept <- lapply(pairs, function(pair) intersect(unlist(lapply(terms[pair], `[[`, "letters")), needed(terms[-pair])))
    best <- which.min(vapply(kept, function(letters) prod(extents[letters]), 1))
    pair <- pairs[[best]]
    terms <- c(terms[-pair], list(contracted(terms[[pair[1]]], terms[[pair[2]]], kept[[best]], extents)))
  }
  arranged(terms[[1]], result, extents)$values
}

# The letters of each of the `operands`, and of the `result`.
parsed_spec <- function(spec, count) {
  text <- if (is_string(spec)) gsub(" ", "", spec, fixed = TRUE) else "?"
  if (!grepl("^[a-zA-Z,]*(->[a-zA-Z]*)?$", text, perl = TRUE)) must_be("spec", "a string such as \"ij,jk->ik\"", spec)
  operands <- strsplit(strsplit(paste0(sub("->.*", "", text), ","), ",")[[1]], "")
  if (length(operands) != count) {
    refuse("argument", "`spec` names %d operands, but there are %d.", length(operands), count)
  }
  all <- unlist(operands)
  result <- sort(setdiff(all, all[duplicated(all)]), method = "radix")
  if (grepl("->", text, fixed = TRUE)) result <- strsplit(sub(".*->", "", text), "")[[1]]
  if (anyDuplicated(result) > 0 || !all(result %in% all)) {
    refuse("argument", "the result of `spec` must have different letters, each of which an operand has.")
  }
  list(operands = operands, result = result)
}

extents_of_letters <- function(letters, operands) {
  extents <- unlist(Map(letters, operands, seq_along(operands), f = function(letters, x, position) {
    if (!is_numbers(x)) must_be(sprintf("..%d", position), "an array, or numeric values", x)
    dims <- if (length(letters) > 0 || length(x) != 1) dims_of(x)
    if (length(dims) != length(letters)) {
      refuse("shape", "operand %d has %d axes, but `spec` names %d.", position, length(dims), length(letters))
    }
    `names<-`(as.numeric(dims), letters)
  }))
  first <- extents[names(extents)]
  wrong <- which(extents != first)[1]
  if (!is.na(wrong)) {
    refuse("shape", "the letter %s stands for the extents %.0f and %.0f.", names(wrong), first[wrong], extents[wrong])
  }
  extents[unique(names(extents))]
}

# A term is a vector of `values`, and the different `letters` of its axes.
new_term <- function(x, letters, extents) {
  values <- flattened(x) / 1
  if (anyDuplicated(letters) > 0) {
    strides <- cumprod(c(1, extents[letters]))[seq_along(letters)]
    offsets_along <- function(letter) sum(strides[letters == letter]) * (seq_len(extents[letter]) - 1)
    offsets <- lapply(unique(letters), offsets_along)
    values <- values[1 + c(Reduce(function(a, b) outer(a, b, "+"), offsets))]
  }
  list(values = values, letters = unique(letters))
}

# With these letters in this order, and summed over its others.
arranged <- function(term, letters, extents) {
  summed <- setdiff(term$letters, letters)
  order <- match(c(summed, letters), term$letters)
  values <- term$values
  if (is.unsorted(order)) values <- flattened(aperm(shaped(values, unname(extents[term$letters])), order))
  if (length(summed) > 0) values <- colSums(shaped(values, c(prod(extents[summed]), prod(extents[letters]))))
  list(values = values, letters = letters)
}

contracted <- function(a, b, kept, extents) {
  common <- intersect(a$letters, b$letters)
  batch <- intersect(common, kept)
  inner <- setdiff(common, kept)
  as_stack <- function(term, ...) {
    shaped(arranged(term, c(...), extents)$values, vapply(list(...), function(letters) prod(extents[letters]), 1))
  }
  left <- setdiff(a$letters, common)
  right <- setdiff(b$letters, common)
  product <- linear_op("batched_product", as_stack(a, left, inner, batch), as_stack(b, inner, right, batch))
  list(values = flattened(product), letters = c(left, right, batch))
}
