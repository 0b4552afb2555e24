#' Read and write tensors
#'
#' Each of these works on any tensor that has storage, of any type and on any device. They follow the strides of a
#' view, and wait for a background computation that uses the tensor.
#'
#' Numbers are rounded to the tensor's type, or truncated for I32. `NA` stays missing in a floating-point tensor, and is
#' an error in an integer or quantised one. Writing part of a quantised block encodes the whole block afresh.
#' Raw vectors are stored as they are. `_f32` and `_i32` in a name choose only the R type
#' that is read.
#'
#' `ggml_set_f32()` and `ggml_set_i32()` take exactly as many values as the tensor has.
#' `ggml_backend_tensor_set_data()` may write just a part. `ggml_tensor_copy()` copies bytes at once, with no graph.
#'
#' It is an error to read an operator's result before it has been computed.
#' @param tensor A tensor.
#' @param data A numeric, logical or raw vector, with `ne0` varying fastest. Its `dim` is ignored.
#' @param offset Where to start, in bytes.
#' @param n_elements How many values to read. The default is all of them, whatever `offset` is.
#' @param backend A [backend][backends] to wait for, or `NULL`.
#' @param size How many bytes to read.
#' @param i0,i1,i2,i3 The indices of one element, from 0.
#' @param value A number.
#' @param dst,src Tensors with the same number of bytes.
#' @returns The `_f32` getters return a double vector, and the `_i32` ones an integer vector.
#'   `ggml_backend_tensor_get_data()` returns whichever suits the tensor, and `ggml_backend_tensor_get_and_sync()` a raw
#'   vector. The others return `NULL` invisibly.
#' @name tensor_data
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, 3)
#' ggml_set_f32(a, matrix(1:6, 2))
#' ggml_get_f32(ggml_transpose(ctx, a))
#'
#' ggml_backend_tensor_set_data(a, c(0.5, NA), offset = 8)
#' ggml_get_f32_nd(a, 0, 1)
NULL

#' @rdname tensor_data
#' @export
ggml_set_f32 <- function(tensor, data) invisible(checked(rs_set_all(tensor, data)))

#' @rdname tensor_data
#' @export
ggml_set_i32 <- function(tensor, data) invisible(checked(rs_set_all(tensor, data)))

#' @rdname tensor_data
#' @export
ggml_get_f32 <- function(tensor) checked(rs_get_data(tensor, 0, NULL, "double"))

#' @rdname tensor_data
#' @export
ggml_get_i32 <- function(tensor) checked(rs_get_data(tensor, 0, NULL, "integer"))

#' @rdname tensor_data
#' @export
ggml_backend_tensor_set_data <- function(tensor, data, offset = 0) invisible(checked(rs_set_data(tensor, data, offset)))

#' @rdname tensor_data
#' @export
ggml_backend_tensor_get_data <- function(tensor, offset = 0, n_elements = NULL) {
  checked(rs_get_data(tensor, offset, n_elements, "native"))
}

#' @rdname tensor_data
#' @export
ggml_backend_tensor_get_f32_first <- function(tensor) checked(rs_get_data(tensor, 0, 1, "double"))

#' @rdname tensor_data
#' @export
ggml_backend_tensor_get_and_sync <- function(backend, tensor, offset = 0, size) {
  checked(rs_get_bytes(backend, tensor, offset, size))
}

#' @rdname tensor_data
#' @export
ggml_get_f32_nd <- function(tensor, i0, i1 = 0, i2 = 0, i3 = 0) {
  checked(rs_get_element(tensor, list(i0, i1, i2, i3), "double"))
}

#' @rdname tensor_data
#' @export
ggml_get_i32_nd <- function(tensor, i0, i1 = 0, i2 = 0, i3 = 0) {
  checked(rs_get_element(tensor, list(i0, i1, i2, i3), "integer"))
}

#' @rdname tensor_data
#' @export
ggml_set_f32_nd <- function(tensor, i0, i1 = 0, i2 = 0, i3 = 0, value) {
  invisible(checked(rs_set_element(tensor, list(i0, i1, i2, i3), value)))
}

#' @rdname tensor_data
#' @export
ggml_set_i32_nd <- function(tensor, i0, i1 = 0, i2 = 0, i3 = 0, value) {
  invisible(checked(rs_set_element(tensor, list(i0, i1, i2, i3), value)))
}

#' @rdname tensor_data
#' @export
ggml_tensor_set_f32_scalar <- function(tensor, value) invisible(checked(rs_fill(tensor, value)))

#' @rdname tensor_data
#' @export
ggml_set_zero <- function(tensor) invisible(checked(rs_fill(tensor, 0)))

#' @rdname tensor_data
#' @export
ggml_tensor_copy <- function(dst, src) invisible(checked(rs_copy_bytes(dst, src, FALSE)))

#' Add or multiply two tensors at once
#'
#' These need no graph. They compute in F32 on the CPU, element by element, whatever the shapes.
#' @param a,b F32 tensors with the same number of elements.
#' @returns A double vector.
#' @name immediate
#' @examples
#' ctx <- ggml_init()
#' ggml_cpu_add(ggml_new_f32(ctx, 1), ggml_new_f32(ctx, 2))
NULL

#' @rdname immediate
#' @export
ggml_cpu_add <- function(a, b) immediately(ggml_add, a, b)

#' @rdname immediate
#' @export
ggml_cpu_mul <- function(a, b) immediately(ggml_mul, a, b)

immediately <- function(build, a, b) {
  ctx <- ggml_init(2^53)
  on.exit(ggml_free(ctx))
  ggml_are_same_shape(a, b)
  types <- c(ggml_tensor_type(a), ggml_tensor_type(b))
  if (any(types != GGML_TYPE_F32)) {
    refuse("argument", "`a` and `b` must be F32, not %s and %s.", ggml_type_name(types[1]), ggml_type_name(types[2]))
  }
  # A graph of the tensors themselves would compute them again.
  like_a <- function(tensor) {
    copy <- ggml_dup_tensor(ctx, a)
    ggml_set_f32(copy, ggml_get_f32(tensor))
    copy
  }
  counts <- c(ggml_nelements(a), ggml_nelements(b))
  if (counts[1] != counts[2]) {
    refuse("shape", "`a` and `b` must have the same number of elements, not %.0f and %.0f.", counts[1], counts[2])
  }
  result <- build(ctx, like_a(a), like_a(b))
  ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, result))
  ggml_get_f32(result)
}
