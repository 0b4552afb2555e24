#' Random numbers in a graph
#'
#' The numbers depend only on `key` and `stream`, and are the same on every device but for rounding. Write other values
#' to `key` for other numbers. Each element comes from Philox 4x32-10 with its position as the counter, as in ggmlR.
#' @param ctx A [context][contexts].
#' @param key An F32 tensor. The bits of its first two elements are the generator's key.
#' @param dist The distribution. The uniform one is on the open interval from 0 to 1, and the others are standard.
#' @param dims The extents of the result, which has under 2^29 elements.
#' @param stream A whole number from 0. Each gives independent numbers from one key.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @seealso [array_random]
#' @examples
#' ctx <- ggml_init()
#' key <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2)
#' ggml_set_f32(key, runif(2))
#' y <- ggml_rand(ctx, key, "normal", c(3, 2))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' as.array(y)
#' @export
ggml_rand <- function(ctx, key, dist = c("uniform", "gumbel", "normal"), dims, stream = 0L) {
  known <- c("uniform", "gumbel", "normal")
  operator("RAND", ctx, key, match(as_choice(dist, "dist", known), known) - 1, dims, stream)
}
