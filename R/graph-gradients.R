#' Graphs that hold their gradients
#'
#' This is ggml's way to [ggml_gradients()]. Mark the parameters with [ggml_set_param()] and the loss with
#' `ggml_set_loss()`, build the graph with `ggml_build_forward_expand_grads()`, and call `ggml_build_backward_expand()`.
#' Each computation of the graph then gives the gradients afresh. Several losses are added up.
#'
#' There is a gradient by each parameter that a loss depends on, and by each result on the way that was marked by
#' [ggml_set_output()]. That by a loss is a leaf which holds 1, and which scales the others. `ggml_graph_reset()` sets
#' that to 1 again, and the others to 0. Nothing accumulates, so `ggml_graph_get_grad_acc()` gives the same tensor as
#' `ggml_graph_get_grad()`.
#'
#' `ggml_opt_step_adamw()` is an operator that updates `a`, `m` and `v` in place.
#' @param ctx A [context][contexts].
#' @param tensor A tensor. A loss has one element.
#' @param graph_size Taken for the sake of ggml's programs.
#' @param graph A graph that `ggml_build_forward_expand_grads()` has made.
#' @param node A tensor of the graph.
#' @param a,grad,m,v The weights, their gradient, and the running means of that and of its square.
#' @param adamw_params A tensor of the rate, `beta1`, `beta2`, `eps`, the decay, `1 / (1 - beta1^t)` and
#'   `1 / (1 - beta2^t)`.
#' @returns `ggml_set_loss()` returns its tensor, `ggml_build_forward_expand_grads()` a graph, and
#'   `ggml_opt_step_adamw()` a view of `a`. The getters return a tensor, or `NULL` if `node` has no gradient. The others
#'   return `NULL` invisibly.
#' @name graph_gradients
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_set_param(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3))
#' ggml_set_f32(x, 1:3)
#' graph <- ggml_build_forward_expand_grads(ctx, ggml_set_loss(ggml_sum(ctx, ggml_sqr(ctx, x))))
#' ggml_build_backward_expand(ctx, graph)
#' ggml_graph_compute(ctx, graph)
#' ggml_get_f32(ggml_graph_get_grad(graph, x))
NULL

#' @rdname graph_gradients
#' @export
ggml_set_loss <- function(tensor) ggml_set_output(checked(rs_set_flag(tensor, "loss")))

#' @rdname graph_gradients
#' @export
ggml_build_forward_expand_grads <- function(ctx, tensor, graph_size = 2048L) {
  ggml_build_forward_expand(ggml_new_graph_custom(ctx, graph_size, grads = TRUE), tensor)
}

#' @rdname graph_gradients
#' @export
ggml_build_backward_expand <- function(ctx, graph) change_graph(graph, "backward", ctx)

#' @rdname graph_gradients
#' @export
ggml_graph_reset <- function(graph) change_graph(graph, "reset")

#' @rdname graph_gradients
#' @export
ggml_graph_get_grad <- function(graph, node) checked(rs_graph_gradient(graph, node))

#' @rdname graph_gradients
#' @export
ggml_graph_get_grad_acc <- function(graph, node) checked(rs_graph_gradient(graph, node))

#' @rdname graph_gradients
#' @export
ggml_opt_step_adamw <- function(ctx, a, grad, m, v, adamw_params) {
  operator("OPT_STEP_ADAMW", ctx, a, grad, m, v, adamw_params)
}
