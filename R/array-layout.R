# Rearranging and joining arrays, and working on their margins.

#' @export
t.ggml_array <- function(x) {
  dims <- dims_of(x)
  if (length(dims) > 2) must_be("x", "a vector or a matrix", x)
  labels <- if (length(dims) == 2) attr(x, "dimnames") else if (!is.null(names(x))) list(names(x), NULL)
  dims <- c(dims, 1L)[1:2]
  result <- shaped(table_op("permute", x, 2:1, dims = dims), dims[2:1], labels[2:1])
  for (name in names(attributes(x))) {
    switch(name, dim = , dimnames = , names = , class = NULL, attr(result, name) <- attr(x, name))
  }
  result
}

#' @export
aperm.ggml_array <- function(a, perm = NULL, resize = TRUE, ...) {
  if (is.null(dim(a))) must_be("a", "an array with dims", a)
  axes <- if (is.null(perm)) rev(seq_along(dim(a))) else axes_of(a, perm, "perm")
  if (length(axes) != length(dim(a))) must_be("perm", "an order of all the axes", perm)
  result <- table_op("permute", a, order(axes))
  if (resize) shaped(result, dim(a)[axes], dimnames(a)[axes]) else shaped(result, dim(a))
}

# All elements as one vector without names.
joined <- function(parts) {
  counts <- lengths(parts)
  if (any(counts == 0)) {
    parts <- Filter(Negate(is.null), parts)
    counts <- lengths(parts)
  }
  checked(rs_array_concat(parts, as.list(counts), 1))
}

holds_numbers <- function(parts) {
  for (part in parts) {
    if (!is.null(part) && !is.numeric(part) && !is.logical(part)) {
      return(FALSE)
    }
  }
  TRUE
}

# Whether these are all numbers of some kind, and one is a sparse or a complex array.
joins_parts <- function(parts) {
  is_joined <- function(part) has_parts(part) || is.complex(part) || holds_numbers(list(part))
  any(vapply(parts, has_parts, NA)) && all(vapply(parts, is_joined, NA))
}

# `join` is given a list of dense values, or one of real parts and then one of imaginary parts.
on_each_part <- function(parts, join) {
  parts <- lapply(parts, densified)
  if (!any(vapply(parts, is_complex, NA))) {
    return(join(parts))
  }
  parts <- lapply(parts, function(part) if (!is.null(part)) as_complex_array(part))
  complex_array(join(lapply(parts, real_part)), join(lapply(parts, imaginary_part)))
}

#' @export
c.ggml_array <- function(..., recursive = FALSE, use.names = TRUE) { # nolint: object_name.
  parts <- list(...)
  if (!holds_numbers(parts)) {
    if (joins_parts(parts)) {
      return(on_each_part(parts, function(parts) call_with(c.ggml_array, c(parts, use.names = use.names))))
    }
    return(do.call(c, c(lapply(parts, plain), recursive = recursive, use.names = use.names), quote = TRUE))
  }
  result <- joined(parts)
  if (use.names && !(is.null(names(parts)) && is.null(unlist(lapply(parts, names))))) {
    names(result) <- names(unlist(lapply(parts, function(part) `names<-`(logical(length(part)), names(part)))))
  }
  result
}

#' @export
rep.ggml_array <- function(x, ...) {
  extents <- if (is.null(names(x))) call_with(even_repeats, c(list(.count = length(x)), shown_values(list(...))))
  if (is.null(extents)) {
    return(c(x)[on_values(rep)(seq_along(x), ...)])
  }
  flattened(table_op("tile", x, extents, dims = c(1, length(x), 1)))
}

# If `rep()` repeats all elements equally often, as in `outer()`, it needs no index. This then gives how often each
# comes in a row, their number, and how often all of that comes.
even_repeats <- function(times = 1, length.out = NA, each = 1, ..., .count) { # nolint: object_name.
  is_count <- function(value) is.numeric(value) && isTRUE(all(value == value[1] & value >= 1 & value %% 1 == 0))
  if (.count == 0 || !identical(length.out, NA) || length(each) != 1 || !is_count(each) || !is_count(times)) {
    NULL
  } else if (length(times) == 1) {
    c(each, .count, times)
  } else if (length(times) == each * .count) {
    c(each * times[1], .count, 1)
  }
}

#' @export
cbind.ggml_array <- function(..., deparse.level = 1) { # nolint: object_name.
  bind_along(2, list(...), as.list(substitute(list(...)))[-1], deparse.level)
}

#' @export
rbind.ggml_array <- function(..., deparse.level = 1) { # nolint: object_name.
  bind_along(1, list(...), as.list(substitute(list(...)))[-1], deparse.level)
}

#' @export
c.ggml_sparse <- c.ggml_array

#' @export
cbind.ggml_sparse <- cbind.ggml_array

#' @export
rbind.ggml_sparse <- rbind.ggml_array

#' @export
c.ggml_complex <- c.ggml_array

#' @export
cbind.ggml_complex <- cbind.ggml_array

#' @export
rbind.ggml_complex <- rbind.ggml_array

# What each vector is called in the result: its argument's name, or what the user wrote.
bind_labels <- function(parts, expressions, level) {
  label <- function(code) if (level == 2 || (level == 1 && is.name(code))) deparse1(code) else ""
  written <- vapply(expressions, label, "")
  if (is.null(names(parts))) written else ifelse(nzchar(names(parts)), names(parts), written)
}

# cbind() along axis 2, or rbind() along axis 1.
bind_along <- function(axis, parts, expressions, level) {
  if (!holds_numbers(parts) && joins_parts(parts)) {
    if (any(vapply(parts, is_sparse_array, NA)) && !any(vapply(parts, is_complex, NA))) {
      return(bound_sparse(axis, parts, bind_labels(parts, expressions, level)))
    }
    return(on_each_part(parts, function(parts) bind_along(axis, parts, expressions, level)))
  }
  labels <- bind_labels(parts, expressions, level)
  names(parts) <- ifelse(vapply(parts, is.matrix, NA) | vapply(parts, is.data.frame, NA), "", labels)
  if (!holds_numbers(parts)) {
    return(do.call(c("rbind", "cbind")[axis], c(lapply(parts, plain), deparse.level = 0), quote = TRUE))
  }
  across <- 3 - axis
  matrices <- Filter(is.matrix, parts)
  extent <- if (length(matrices) > 0) dim(matrices[[1]])[across] else max(lengths(parts))
  parts <- Filter(function(part) is.matrix(part) || length(part) > 0 || (extent == 0 && !is.null(part)), parts)
  extents <- vapply(parts, function(part) if (is.matrix(part)) dim(part)[across] else length(part), 1)
  is_matrix <- vapply(parts, is.matrix, NA)
  if (any(extents != extent & (is_matrix | (extents != 1 & !scope$is_open)))) {
    lines <- c("rows", "columns")[across]
    refuse("shape", "the numbers of %s must match, but are %s. Only single values recycle.", lines, toString(extents))
  }
  counts <- vapply(parts, function(part) if (is.matrix(part)) dim(part)[axis] else 1L, 1L, USE.NAMES = FALSE)
  dims_for <- function(count) replace(c(extent, extent), axis, count)
  filled <- Map(function(part, own) if (own == extent) part else recycled_to(part, extent), parts, extents)
  result <- checked(rs_array_concat(filled, lapply(counts, dims_for), axis))
  shaped(result, dims_for(sum(counts)), bind_dimnames(axis, parts, counts, extent))
}

bind_dimnames <- function(axis, parts, counts, extent) {
  own <- Map(parts, names(parts), f = function(part, label) {
    if (length(dim(part)) == 2) dimnames(part)[[axis]] else if (nzchar(label)) label
  })
  shared <- lapply(parts, function(part) {
    if (length(dim(part)) == 2) dimnames(part)[[3 - axis]] else if (length(part) == extent) names(part)
  })
  labels <- list(NULL, NULL)
  if (!is.null(unlist(own))) {
    filled <- Map(function(own, count) if (is.null(own)) character(count) else own, own, counts)
    labels[[axis]] <- unlist(filled, use.names = FALSE)
  }
  labels[3 - axis] <- list(Find(Negate(is.null), shared))
  if (!is.null(unlist(labels))) labels
}

# The statistics broadcast, so they are written out only for a function that may not know how to.
sweep_margin <- function(x, margin, stats, action, ...) {
  whole <- dim(x)
  if (is.null(whole)) must_be("x", "an array with dims", x)
  axes <- axes_of(x, margin, "MARGIN")
  count <- length(stats)
  if (count != prod(whole[axes]) && count != 1) {
    refuse("shape", "`STATS` has %.0f values, but the margin has %.0f.", count, prod(whole[axes]))
  }
  dims <- rep(1L, length(whole))
  if (count != 1) dims[axes] <- whole[axes]
  if (count > 1 && length(axes) > 1 && is.unsorted(axes)) stats <- aperm(shaped(c(stats), whole[axes]), order(axes))
  if (is_bare_array(stats)) {
    attributes(stats) <- list(dim = dims, class = "ggml_array")
  } else {
    stats <- shaped(unname(c(stats)), dims)
  }
  action(x, if (is.primitive(action)) stats else shaped(table_op("tile", stats, whole), whole), ...)
}

#' @export
scale.ggml_array <- function(x, center = TRUE, scale = TRUE) {
  if (!is.matrix(x)) x <- shaped(flattened(x), c(length(x), 1), if (!is.null(names(x))) list(names(x), NULL))
  statistic <- function(given, name, own) {
    if (is.logical(given) && length(given) == 1 && !is.na(given)) {
      return(if (given) own)
    }
    if (!is.numeric(given) || length(given) != ncol(x)) must_be(name, "TRUE, FALSE or a value for each column", given)
    given
  }
  center <- statistic(center, "center", array_mean(x, 1, na.rm = TRUE))
  if (!is.null(center)) x <- sweep_margin(x, 2, center, `-`)
  degrees <- function() checked(rs_array_binary("pmax", array_sum(!is.na(x), 1) - 1L, 1L))
  is_own <- isTRUE(scale)
  scale <- statistic(scale, "scale", sqrt(array_sum(array_cast(x, wide_type(x))^2, 1, na.rm = TRUE) / degrees()))
  # Where squares of floats have overflowed and those of doubles would not, the column must not pass for zeros.
  may_overflow <- is_own && array_type(scale) != "f64"
  if (!is.null(scale)) x <- sweep_margin(x, 2, if (may_overflow) scale + 0 * scale else scale, `/`)
  if (!is_tracing()) array_eval(center, scale)
  if (!is.null(center)) attr(x, "scaled:center") <- if (is_tracing()) center else plain(center)
  if (!is.null(scale)) attr(x, "scaled:scale") <- if (is_tracing()) scale else plain(scale)
  x
}

# Squares would overflow a 16-bit type.
wide_type <- function(x) if (info_of(x)$precision %in% c("f16", "bf16")) "f32" else "double"
