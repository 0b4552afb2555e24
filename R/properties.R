#' The shape and type of a tensor
#'
#' None of these needs the tensor to have storage.
#' @param tensor A tensor.
#' @returns
#' * `ggml_tensor_shape()`: four extents, or five if the fifth is not 1.
#' * `ggml_tensor_nb()`: five strides, in bytes.
#' * `ggml_n_dims()`: the number of dimensions, without trailing extents of 1.
#' * `ggml_nelements()`, `ggml_nrows()`: the product of all the extents, and of all but the first.
#' * `ggml_nbytes()`: the bytes from the first element to the end of the last.
#' * `ggml_element_size()`: the bytes of one element.
#' * `ggml_tensor_type()`: a [type code][types].
#' * `ggml_op_desc()`: the name of the operator that computes the tensor, or `"NONE"`.
#' @name tensor_properties
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_transpose(ctx, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 4))
#' ggml_tensor_shape(a)
#' ggml_tensor_nb(a)
NULL

#' @rdname tensor_properties
#' @export
ggml_tensor_shape <- function(tensor) checked(rs_tensor_property(tensor, "shape"))

#' @rdname tensor_properties
#' @export
ggml_tensor_nb <- function(tensor) checked(rs_tensor_property(tensor, "nb"))

#' @rdname tensor_properties
#' @export
ggml_n_dims <- function(tensor) checked(rs_tensor_property(tensor, "n_dims"))

#' @rdname tensor_properties
#' @export
ggml_nelements <- function(tensor) checked(rs_tensor_property(tensor, "nelements"))

#' @rdname tensor_properties
#' @export
ggml_nrows <- function(tensor) checked(rs_tensor_property(tensor, "nrows"))

#' @rdname tensor_properties
#' @export
ggml_nbytes <- function(tensor) checked(rs_tensor_property(tensor, "nbytes"))

#' @rdname tensor_properties
#' @export
ggml_element_size <- function(tensor) checked(rs_tensor_property(tensor, "element_size"))

#' @rdname tensor_properties
#' @export
ggml_tensor_type <- function(tensor) checked(rs_tensor_property(tensor, "type"))

#' @rdname tensor_properties
#' @export
ggml_op_desc <- function(tensor) checked(rs_tensor_property(tensor, "op"))

#' Test the layout of tensors
#'
#' How a tensor's elements lie in memory. Every operator takes every layout, apart from the reshapes, which need a
#' contiguous tensor.
#'
#' * `ggml_is_contiguous()` and `ggml_is_contiguous_0()`: in order, with no gaps. The forms `_1` and `_2` allow gaps
#'   between the steps along axis 1, and along axes 1 and 2.
#' * `ggml_is_contiguous_to_1()`, `_2` and `_3`: in order with no gaps, along so many of the first axes.
#' * `ggml_is_contiguous_rows()`: no gaps along axis 0.
#' * `ggml_is_contiguous_channels()`: axis 2 varies fastest, then 0, then 1.
#' * `ggml_is_contiguously_allocated()`: no gaps, in any order.
#' * `ggml_is_transposed()`, `ggml_is_permuted()`: the first two strides, or any, are out of order.
#' * `ggml_are_same_layout()`: equal types, extents and strides.
#' * `ggml_can_repeat()`: whole copies of `a` fill the shape of `b`.
#' @param tensor,a,b Tensors.
#' @returns `TRUE` or `FALSE`.
#' @name tensor_layout
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 4)
#' ggml_is_contiguous(ggml_transpose(ctx, a))
#' ggml_can_repeat(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3), a)
NULL

#' @rdname tensor_layout
#' @export
ggml_is_contiguous <- function(tensor) checked(rs_tensor_property(tensor, "contiguous_0"))

#' @rdname tensor_layout
#' @export
ggml_is_contiguous_0 <- function(tensor) checked(rs_tensor_property(tensor, "contiguous_0"))

#' @rdname tensor_layout
#' @export
ggml_is_contiguous_1 <- function(tensor) checked(rs_tensor_property(tensor, "contiguous_1"))

#' @rdname tensor_layout
#' @export
ggml_is_contiguous_2 <- function(tensor) checked(rs_tensor_property(tensor, "contiguous_2"))

#' @rdname tensor_layout
#' @export
ggml_is_contiguous_rows <- function(tensor) checked(rs_tensor_property(tensor, "contiguous_rows"))

#' @rdname tensor_layout
#' @export
ggml_is_contiguous_channels <- function(tensor) checked(rs_tensor_property(tensor, "contiguous_channels"))

#' @rdname tensor_layout
#' @export
ggml_is_contiguously_allocated <- function(tensor) checked(rs_tensor_property(tensor, "contiguously_allocated"))

#' @rdname tensor_layout
#' @export
ggml_is_transposed <- function(tensor) checked(rs_tensor_property(tensor, "transposed"))

#' @rdname tensor_layout
#' @export
ggml_is_permuted <- function(tensor) checked(rs_tensor_property(tensor, "permuted"))

#' @rdname tensor_layout
#' @export
ggml_are_same_shape <- function(a, b) checked(rs_compare_tensors(a, b, "shape"))

#' @rdname tensor_layout
#' @export
ggml_are_same_stride <- function(a, b) checked(rs_compare_tensors(a, b, "stride"))

#' @rdname tensor_layout
#' @export
ggml_are_same_layout <- function(a, b) checked(rs_compare_tensors(a, b, "layout"))

#' @rdname tensor_layout
#' @export
ggml_can_repeat <- function(a, b) checked(rs_compare_tensors(a, b, "repeat"))

#' @rdname tensor_layout
#' @export
ggml_is_contiguous_to_1 <- function(tensor) checked(rs_tensor_property(tensor, "contiguous_to_1"))

#' @rdname tensor_layout
#' @export
ggml_is_contiguous_to_2 <- function(tensor) checked(rs_tensor_property(tensor, "contiguous_to_2"))

#' @rdname tensor_layout
#' @export
ggml_is_contiguous_to_3 <- function(tensor) checked(rs_tensor_property(tensor, "contiguous_to_3"))
