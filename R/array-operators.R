#' Apply any of ggml's operators to arrays
#'
#' The operator is called on tensors that stand for the arrays, and what it builds becomes part of their graph. So the
#' result is lazy, stays on their device, and has the operator's gradient. It follows ggml's rules and not R's: indices
#' count from 0, and a row is an R column.
#'
#' Integers are I32 to the operator, and doubles are F32. An operator that works in place leaves the array as it was.
#' @param op An operator such as [ggml_soft_max()], or its name, with or without `ggml_`. It may also be a function of
#'   your own that takes a context and tensors, and returns a tensor.
#' @param ... Its arguments after the context. [Arrays][ggml_array] become tensors, and so do plain matrices.
#' @returns An array, without any last axes of extent 1.
#' @examples
#' x <- ggml_array(matrix(1:6 / 2, 3), device = "cpu")
#' array_op(ggml_l2_norm, x, 1e-12)
#' array_grad(\(x) sum(array_op("mul_mat", x, x)))(x)
#' @export
array_op <- function(op, ...) {
  if (is_string(op)) {
    name <- paste0("ggml_", sub("^ggml_", "", op))
    if (name %in% getNamespaceExports(topenv())) op <- getExportedValue(topenv(), name)
  }
  if (!is.function(op) || is.primitive(op) || length(formals(op)) == 0) {
    must_be("op", "a function of a context and tensors, or the name of one", op)
  }
  ctx <- ggml_init(no_alloc = TRUE)
  arguments <- list(...)
  is_tensor <- vapply(arguments, function(x) is_array(x) || (is_numbers(x) && is.array(x)), NA)
  arrays <- lapply(unname(arguments[is_tensor]), as_array)
  tensors <- lapply(arrays, function(x) ggml_new_tensor(ctx, tensor_type_of(x), length(dims_of(x)), dims_of(x)))
  result <- tryCatch(
    call_with(op, c(list(ctx), replace(arguments, is_tensor, tensors))),
    simpleError = function(error) refuse("argument", "`op` failed: %s.", conditionMessage(error))
  )
  checked(rs_array_of_formula(result, tensors, arrays))
}

tensor_type_of <- function(x) {
  type <- switch(array_type(x), integer = "i32", logical = , f64 = , u8 = "f32", array_type(x))
  getExportedValue(topenv(), paste0("GGML_TYPE_", toupper(type)))
}
