#' Look into a graph
#'
#' `plot()` draws a graph with its leaves at the top, coloured by the device that each tensor is stored or planned on.
#' Above 60 tensors it leaves out the labels. `ggml_graph_dump_dot()` writes the same for Graphviz.
#'
#' `ggml_profile()` computes a graph once, as [ggml_backend_sched_graph_compute()] would, but waits for each kernel. So
#' each time includes a launch, which takes about 0.02 ms on a GPU. Compute once before, or the times include first
#' touches of memory.
#' @param x,graph A [graph][graphs].
#' @param sched A [scheduler].
#' @param ... Passed to [title()].
#' @param leafs Not used.
#' @param filename The path to write to.
#' @returns `ggml_profile()` returns a data frame with a row for each kernel: the `name` and `operator` of its node, the
#'   `kernel`, the `shape` that it writes, the `device` and `ms`. Fused operators come under the last of them, and
#'   copies between devices as the kernel `"transfer"`.
#'
#'   `plot()` invisibly returns a data frame of the tensors, with their `x`, `y` and `colour`. `ggml_graph_dump_dot()`
#'   returns `NULL` invisibly.
#' @name inspect
#' @examples
#' ctx <- ggml_init(no_alloc = TRUE)
#' x <- ggml_set_name(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 64, 64), "x")
#' y <- ggml_soft_max(ctx, ggml_add(ctx, ggml_mul_mat(ctx, x, x), x))
#' graph <- ggml_build_forward_expand(ctx, y)
#' ggml_profile(ggml_backend_sched_new(list(ggml_backend_cpu_init())), graph)
#' plot(graph)
NULL

#' @rdname inspect
#' @export
ggml_profile <- function(sched, graph) list2DF(checked(rs_sched_profile(sched, graph)))

#' @rdname inspect
#' @export
plot.ggml_graph <- function(x, ...) {
  tensors <- laid_out(graph_table(x))
  edges <- edges_of(tensors)
  margins <- graphics::par(mar = c(2, 0.5, 2, 0.5))
  on.exit(graphics::par(margins))
  graphics::plot.new()
  graphics::plot.window(c(0, 1), c(0, 1), yaxs = "i")
  graphics::title(...)
  if (nrow(tensors) == 0) return(invisible(tensors))

  draw_edges(tensors[edges$from, ], tensors[edges$to, ])
  if (nrow(tensors) <= 60) draw_boxes(tensors) else graphics::points(
    tensors$x, tensors$y, pch = 21, bg = tensors$colour
  )
  key <- tensors[!duplicated(tensors$device), ]
  graphics::legend(0.5, 0, key$device, fill = key$colour, horiz = TRUE, bty = "n", xjust = 0.5, xpd = TRUE)
  invisible(tensors)
}

#' @rdname inspect
#' @export
ggml_graph_dump_dot <- function(graph, leafs = NULL, filename) {
  tensors <- graph_table(graph)
  if (!is_string(filename) || !nzchar(filename)) must_be("filename", "a path", filename)
  edges <- edges_of(tensors)
  labels <- gsub("\n", "\\n", gsub('(["\\\\])', "\\\\\\1", tensors$label), fixed = TRUE)
  lines <- c(
    "digraph G {",
    sprintf('  t%d [label="%s", shape=box, style=filled, fillcolor="%s"];', seq_along(labels), labels, tensors$colour),
    sprintf("  t%d -> t%d;", edges$from, edges$to),
    "}"
  )
  # An absolute path is never taken for a URL, or for one of R's special connections.
  path <- file.path(normalizePath(dirname(filename), mustWork = FALSE), basename(filename))
  cause <- tryCatch(writeLines(enc2utf8(lines), path, useBytes = TRUE), warning = identity, error = identity)
  if (!is.null(cause)) refuse("argument", "cannot write `filename`: %s.", conditionMessage(cause))
  invisible()
}

graph_table <- function(graph) {
  tensors <- list2DF(checked(rs_graph_structure(graph)))
  devices <- sort(unique(tensors$device))
  colours <- c(grDevices::hcl.colors(max(length(devices), 1), "Pastel 1")[seq_along(devices)], "#E5E5E5")
  tensors$colour <- colours[match(tensors$device, devices, length(colours))]
  tensors$device[is.na(tensors$device)] <- "not placed"
  # A node is known by its operator, unless the user has named it.
  named <- tensors$operator == "NONE" | !grepl("^node_[0-9]+$|[)]$", tensors$name)
  tensors$label <- paste(ifelse(named, tensors$name, tensors$operator), tensors$shape, sep = "\n")
  tensors
}

edges_of <- function(tensors) {
  list(from = as.integer(unlist(tensors$inputs)), to = rep(seq_len(nrow(tensors)), lengths(tensors$inputs)))
}

# Each node goes below its inputs, and each leaf just above its first reader.
laid_out <- function(tensors) {
  inputs <- tensors$inputs
  depth <- numeric(length(inputs))
  for (node in seq_along(depth)) depth[node] <- max(0, depth[inputs[[node]]] + 1)
  edges <- edges_of(tensors)
  reads <- order(depth[edges$to], decreasing = TRUE)
  reads <- reads[lengths(inputs)[edges$from[reads]] == 0]
  depth[edges$from[reads]] <- depth[edges$to[reads]] - 1
  tensors$x <- stats::ave(depth, depth, FUN = function(level) (seq_along(level) - 0.5) / length(level))
  tensors$y <- 1 - (depth + 0.5) / (max(depth, 0) + 1)
  tensors
}

# An edge that skips levels bows out, so that it does not hide behind the nodes in between.
draw_edges <- function(from, to) {
  gap <- from$y - to$y
  along <- c(0:10 / 10, NA)
  bow <- outer(4 * along * (1 - along), ifelse(gap > 1.5 * min(gap, 1), pmin(0.1 + gap / 4, 0.3), 0))
  between <- function(start, end) outer(1 - along, start) + outer(along, end)
  graphics::lines(c(between(from$x, to$x) + bow), c(between(from$y, to$y)), col = "grey50")
}

draw_boxes <- function(tensors) {
  sizes <- cbind(graphics::strwidth(tensors$label), graphics::strheight(tensors$label))
  room <- cbind(1 / stats::ave(tensors$y, tensors$y, FUN = length), 1 / length(unique(tensors$y)))
  scale <- min(1, 0.6 * room / sizes)
  half <- 0.65 * scale * sizes
  graphics::rect(
    tensors$x - half[, 1], tensors$y - half[, 2], tensors$x + half[, 1], tensors$y + half[, 2], col = tensors$colour
  )
  graphics::text(tensors$x, tensors$y, tensors$label, cex = scale)
}
