#' Make tensors
#'
#' New tensors are zeroed, and have up to five dimensions. `ggml_dup_tensor()` copies the type and shape of a tensor,
#' but not its values. `ggml_new_f32()` and `ggml_new_i32()` make a tensor of one element, which has its value even
#' in a context with `no_alloc = TRUE`.
#' @param ctx A [context][contexts].
#' @param type A [type code][types].
#' @param n_dims The number of dimensions, from 1 to 5.
#' @param ne A vector of at least `n_dims` extents.
#' @param ne0,ne1,ne2,ne3 Extents, which may be 0. `ne0` varies fastest, as R's first index does.
#' @param tensor A tensor.
#' @param value A number.
#' @returns A tensor.
#' @seealso [tensor_data], [tensor_properties], [tensor_labels]
#' @name tensors
#' @examples
#' ctx <- ggml_init()
#' ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 4)
#' ggml_new_tensor(ctx, GGML_TYPE_F16, 5, c(2, 3, 4, 5, 6))
NULL

#' @rdname tensors
#' @export
ggml_new_tensor <- function(ctx, type = GGML_TYPE_F32, n_dims, ne) checked(rs_new_tensor(ctx, type, n_dims, ne))

#' @rdname tensors
#' @export
ggml_new_tensor_1d <- function(ctx, type = GGML_TYPE_F32, ne0) checked(rs_new_tensor_nd(ctx, type, list(ne0)))

#' @rdname tensors
#' @export
ggml_new_tensor_2d <- function(ctx, type = GGML_TYPE_F32, ne0, ne1) checked(rs_new_tensor_nd(ctx, type, list(ne0, ne1)))

#' @rdname tensors
#' @export
ggml_new_tensor_3d <- function(ctx, type = GGML_TYPE_F32, ne0, ne1, ne2) {
  checked(rs_new_tensor_nd(ctx, type, list(ne0, ne1, ne2)))
}

#' @rdname tensors
#' @export
ggml_new_tensor_4d <- function(ctx, type = GGML_TYPE_F32, ne0, ne1, ne2, ne3) {
  checked(rs_new_tensor_nd(ctx, type, list(ne0, ne1, ne2, ne3)))
}

#' @rdname tensors
#' @export
ggml_dup_tensor <- function(ctx, tensor) checked(rs_dup_tensor(ctx, tensor))

#' @rdname tensors
#' @export
ggml_new_f32 <- function(ctx, value) checked(rs_new_constant(ctx, GGML_TYPE_F32, value))

#' @rdname tensors
#' @export
ggml_new_i32 <- function(ctx, value) checked(rs_new_constant(ctx, GGML_TYPE_I32, value))

#' Name and mark tensors
#'
#' A name is cut at 127 bytes. Building a graph names the tensors that have none.
#'
#' The [scheduler] and the [graph allocator][graph_allocator] reuse the memory of intermediate results, so only the
#' roots of a graph can be read afterwards. `ggml_set_output()` keeps another result as well. `ggml_set_input()` and
#' `ggml_set_param()` record a tensor's role: inputs are never overwritten, whether they are marked or not.
#' @param tensor A tensor.
#' @param name A string.
#' @returns `ggml_get_name()` returns a string, or `NULL` if there is no name. The others return `tensor`.
#' @name tensor_labels
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 8) |> ggml_set_name("x") |> ggml_set_input()
#' ggml_get_name(ggml_reshape_2d(ctx, x, 2, 4))
NULL

#' @rdname tensor_labels
#' @export
ggml_get_name <- function(tensor) checked(rs_tensor_property(tensor, "name"))

#' @rdname tensor_labels
#' @export
ggml_set_name <- function(tensor, name) checked(rs_set_name(tensor, name))

#' @rdname tensor_labels
#' @export
ggml_set_input <- function(tensor) checked(rs_set_flag(tensor, "input"))

#' @rdname tensor_labels
#' @export
ggml_set_output <- function(tensor) checked(rs_set_flag(tensor, "output"))

#' @rdname tensor_labels
#' @export
ggml_set_param <- function(tensor) checked(rs_set_flag(tensor, "param"))
