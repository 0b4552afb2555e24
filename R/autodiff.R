#' Gradients of a graph
#'
#' Adds to `ctx` the operators that give the gradient of `loss` by each of `params`. Put them in a [graph][graphs] and
#' compute it as any other, on any backend. They can be differentiated again.
#'
#' Every operator on floats has a gradient. Rounding, `ggml_sgn()` and `ggml_step()` have the gradient 0, and a tie for
#' a maximum shares it equally. Indices count as constants, so `ggml_get_rows()` by `ggml_top_k()` is fine. It is an
#' error, which names the operator, if a gradient has to pass through:
#'
#' - a result that is an integer or quantised, such as that of `ggml_argmax()`;
#' - a shader of your own, or the frequency factors of RoPE;
#' - an operator that works in place, if something else reads what it overwrites.
#'
#' Gradients follow the inputs of operators. A tensor that is read after `ggml_cpy()` has written into a view of it is
#' thus a constant. That of attention holds all its scores at once, and that of a convolution all its patches.
#' @param ctx A [context][contexts].
#' @param loss A tensor of one element.
#' @param params A tensor or a list of them, of floats or F64. They need not be leaves.
#' @returns A list with a tensor for each of `params`, with its name and shape. That is F32, or F64 for F64, and is
#'   marked as an output. It holds zeros if `loss` does not depend on the parameter.
#' @seealso [array_grad()]
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
#' ggml_set_f32(x, 1:3)
#' gradients <- ggml_gradients(ctx, ggml_sum(ctx, ggml_sqr(ctx, x)), list(x = x))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, gradients))
#' ggml_get_f32(gradients$x)
#' @export
ggml_gradients <- function(ctx, loss, params) {
  stats::setNames(checked(rs_gradients(ctx, loss, params)), if (is.list(params)) names(params))
}
