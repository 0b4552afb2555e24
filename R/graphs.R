#' Build and compute graphs
#'
#' A graph holds the operators that some results need, in order. It is planned when it is first computed, and the plan
#' is replayed after that, so build a graph once and change its inputs.
#'
#' `ggml_graph_compute()` runs on the CPU. For a GPU, see the [scheduler] and [backends].
#'
#' `ggml_graph_view()` makes a graph of some of the nodes, so that a graph can be computed in parts. What they read from
#' earlier nodes must have been computed and kept.
#'
#' `ggml_graph_expand()` adds a result with all that it needs. `ggml_graph_order()` gives those their place in the
#' order, but they are computed only if a result needs them. `ggml_graph_add_node()` adds one node alone.
#' @param i0,i1 The view has the nodes from `i0` to `i1 - 1`.
#' @param ctx A [context][contexts]. For `ggml_build_forward_expand()` it may be a graph, which is then extended.
#' @param tensor The result to compute, or a list of results, which are computed in that order.
#' @param size Taken for the sake of ggml's programs. A graph grows to any size.
#' @param grads,force_grads Whether the graph can [hold gradients][graph_gradients].
#' @param graph,src,dst A graph. `ggml_graph_cpy()` makes `dst` list the tensors of `src`, in place of its own.
#' @param n_threads The number of threads. With 0 or less, it is [ggml_get_n_threads()].
#' @param i The index of a node, from 0. A negative one counts from the end. Leaves, which no operator computes, are not
#'   nodes.
#' @param name The name of a node or leaf.
#' @returns `ggml_build_forward_expand()`, `ggml_graph_view()` and `ggml_graph_dup()` return a graph, and
#'   `ggml_new_graph()` an empty one.
#'   `ggml_graph_n_nodes()` returns an integer. `ggml_graph_node()` returns a tensor, as does `ggml_graph_get_tensor()`
#'   unless the name is unknown, which gives `NULL`. The others return `NULL` invisibly.
#' @name graphs
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 4)
#' y <- ggml_sum(ctx, ggml_sqr(ctx, x))
#' graph <- ggml_build_forward_expand(ctx, y)
#' ggml_graph_print(graph)
#'
#' for (start in 0:1) {
#'   ggml_set_f32(x, start + 1:4)
#'   ggml_graph_compute(ctx, graph)
#'   print(ggml_get_f32(y))
#' }
NULL

#' @rdname graphs
#' @export
ggml_build_forward_expand <- function(ctx, tensor) checked(rs_build_forward(ctx, tensor))

#' @rdname graphs
#' @export
ggml_graph_compute <- function(ctx, graph) invisible(checked(rs_graph_compute(ctx, graph, 0L)))

#' @rdname graphs
#' @export
ggml_graph_compute_with_ctx <- function(ctx, graph, n_threads = 0L) {
  invisible(checked(rs_graph_compute(ctx, graph, n_threads)))
}

#' @rdname graphs
#' @export
ggml_graph_n_nodes <- function(graph) checked(rs_graph_n_nodes(graph))

#' @rdname graphs
#' @export
ggml_graph_node <- function(graph, i) checked(rs_graph_node(graph, i))

#' @rdname graphs
#' @export
ggml_graph_get_tensor <- function(graph, name) checked(rs_graph_get_tensor(graph, name))

#' @rdname graphs
#' @export
ggml_graph_print <- function(graph) invisible(writeLines(c("=== GRAPH ===", checked(rs_graph_listing(graph)))))

#' @rdname graphs
#' @export
ggml_new_graph <- function(ctx) checked(rs_new_graph(ctx, 0, FALSE))

#' @rdname graphs
#' @export
ggml_new_graph_custom <- function(ctx, size, grads = FALSE) checked(rs_new_graph(ctx, size, grads))

#' @rdname graphs
#' @export
ggml_graph_view <- function(graph, i0, i1) checked(rs_graph_view(graph, i0, i1))

#' @rdname graphs
#' @export
ggml_graph_expand <- function(graph, tensor) change_graph(graph, "expand", tensor)

#' @rdname graphs
#' @export
ggml_graph_order <- function(graph, tensor) change_graph(graph, "place", tensor)

#' @rdname graphs
#' @export
ggml_graph_add_node <- function(graph, tensor) change_graph(graph, "add_alone", tensor)

#' @rdname graphs
#' @export
ggml_graph_clear <- function(graph) change_graph(graph, "empty")

#' @rdname graphs
#' @export
ggml_graph_cpy <- function(src, dst) change_graph(dst, "copy", src)

#' @rdname graphs
#' @export
ggml_graph_dup <- function(ctx, graph, force_grads = FALSE) {
  copy <- ggml_new_graph_custom(ctx, 0, force_grads)
  ggml_graph_cpy(graph, copy)
  copy
}

change_graph <- function(graph, key, with = NULL) invisible(checked(rs_graph_change(graph, key, with)))
