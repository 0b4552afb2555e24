#' Matrix products of plain matrices
#'
#' These equal `A %*% B`, `crossprod()` and `tcrossprod()`, from R's doubles to R's doubles. To keep results on a device
#' between steps, use [arrays][ggml_array].
#'
#' On the CPU they always compute in double. If a GPU fails, they use the CPU. `as_gpu_matrix()` only tags a matrix, so
#' that `%*%`, `crossprod()` and `tcrossprod()` go through these. The tags of the left operand win.
#' @param A,B,x Numeric matrices or data frames. A vector counts as one column. `B = NULL` means `A`.
#' @param device `"cpu"`, `"gpu"`, a name that [ggml_backend_devices()] lists, or `"auto"` for a GPU where that
#'   [pays][automatic_device]. Without a GPU, `"gpu"` warns once and uses the CPU.
#' @param prec On a GPU, `"f32"` is accurate to F32, and `"f16"` lets it round the operands to F16.
#'   `ggml_matmul_f64()` computes in double on every device.
#' @returns A matrix of doubles, with dimnames as base R gives them. `as_gpu_matrix()` returns a `ggml_matrix`, which
#'   has the slots `data`, `device` and `prec`.
#' @aliases ggml_matrix-class dim,ggml_matrix-method show,ggml_matrix-method
#' @aliases %*%,ggml_matrix,ANY-method %*%,ANY,ggml_matrix-method %*%,ggml_matrix,ggml_matrix-method
#' @aliases %*%,ggml_matrix,ggml_array-method %*%,ggml_array,ggml_matrix-method
#' @aliases crossprod,ggml_matrix,ANY-method crossprod,ANY,ggml_matrix-method crossprod,ggml_matrix,ggml_matrix-method
#' @aliases crossprod,ggml_matrix,ggml_array-method crossprod,ggml_array,ggml_matrix-method
#' @aliases tcrossprod,ggml_matrix,ANY-method tcrossprod,ANY,ggml_matrix-method
#' @aliases tcrossprod,ggml_matrix,ggml_matrix-method tcrossprod,ggml_matrix,ggml_array-method
#' @aliases tcrossprod,ggml_array,ggml_matrix-method
#' @exportClass ggml_matrix
#' @exportMethod dim
#' @name linalg
#' @examples
#' x <- as.matrix(mtcars[1:3])
#' ggml_crossprod(x)
#' as_gpu_matrix(x[1:2, ]) %*% diag(3)
NULL

# nolint start: object_name.

#' @rdname linalg
#' @export
ggml_matmul <- function(A, B, device = "auto", prec = "f32") {
  matrix_product(A, B, c(FALSE, FALSE), device, precision_of(prec))
}

#' @rdname linalg
#' @export
ggml_matmul_f64 <- function(A, B, device = "auto") matrix_product(A, B, c(FALSE, FALSE), device, "f64")

#' @rdname linalg
#' @export
ggml_crossprod <- function(A, B = NULL, device = "auto", prec = "f32") {
  matrix_product(A, B, c(TRUE, FALSE), device, precision_of(prec))
}

#' @rdname linalg
#' @export
ggml_tcrossprod <- function(A, B = NULL, device = "auto", prec = "f32") {
  matrix_product(A, B, c(FALSE, TRUE), device, precision_of(prec))
}

# nolint end

#' @rdname linalg
#' @export
as_gpu_matrix <- function(x, device = "auto", prec = "f32") {
  x <- as_matrix_operand(x, "x")
  storage.mode(x) <- "double"
  new("ggml_matrix", data = x, device = device_of(device), prec = precision_of(prec))
}

setClass("ggml_matrix", slots = c(data = "matrix", device = "character", prec = "character"))

#' @export
as.matrix.ggml_matrix <- function(x, ...) x@data

setMethod("dim", "ggml_matrix", function(x) dim(x@data))

setMethod("show", "ggml_matrix", function(object) {
  tags <- sprintf("(device = %s, prec = %s)", object@device, object@prec)
  writeLines(paste("<ggml_matrix>", nrow(object), "x", ncol(object), tags))
  invisible(object)
})

set_product_methods(either_side("ggml_matrix"), function(x, y, transposed) {
  tagged <- if (inherits(x, "ggml_matrix")) x else y
  matrix_product(x, y, transposed, tagged@device, precision_of(tagged@prec))
})

set_product_methods(list(c("ggml_matrix", "ggml_array"), c("ggml_array", "ggml_matrix")), function(x, y, transposed) {
  if (is_array(x)) array_product(x, y@data, transposed) else array_product(x@data, y, transposed)
})

precision_of <- function(prec) as_choice(prec, "prec", c("f32", "f16"))

device_of <- function(device) {
  choices <- c("auto", "cpu", "gpu")
  if (is_string(device) && is.na(pmatch(device, choices))) {
    listed <- checked(rs_device_named(device))
    if (is.null(listed)) must_be("device", one_of(c(choices, ggml_backend_devices()$name)), device)
    return(ggml_backend_dev_name(listed))
  }
  as_choice(device, "device", choices)
}

as_matrix_operand <- function(x, name) {
  x <- if (inherits(x, "ggml_matrix")) x@data else if (is.data.frame(x)) numeric_matrix(x, name) else plain(x)
  check_matrix(x, name)
  if (is.matrix(x)) x else matrix(x)
}

warned <- new.env(parent = emptyenv())

# "gpu", or the name of a device. `extents` are the rows and the columns of the result, and the length of its sums.
product_device <- function(device, precision, extents) {
  if (device == "gpu" && !ggml_vulkan_available()) {
    if (is.null(warned$no_gpu)) warning("`device` is \"gpu\", but there is no GPU. Using the CPU.", call. = FALSE)
    warned$no_gpu <- TRUE
    return("CPU")
  }
  moved <- sum(as.double(extents) * extents[c(2, 3, 1)])
  switch(device, auto = checked(rs_product_device(precision, prod(extents), moved)), cpu = "CPU", device)
}

matrix_product <- function(a, b, transposed, device, precision) {
  force(precision)
  device <- device_of(device)
  a <- as_matrix_operand(a, "A")
  right <- if (is.null(b)) a else (b <- as_matrix_operand(b, "B"))
  dims <- product_dims(a, right, transposed)
  result_dims <- dims[c(1 + transposed[1], 4 - transposed[2])]
  device <- product_device(device, precision, c(result_dims, dims[2 - transposed[1]]))
  on_gpu <- function() checked(rs_gpu_product(a, b, dims, transposed, precision, device))
  on_cpu <- function(...) checked(rs_cpu_product(a, b, dims, transposed))
  result <- if (device == "CPU") {
    on_cpu()
  } else {
    tryCatch(on_gpu(), ggml_error_device = on_cpu, ggml_error_memory = on_cpu)
  }
  dim(result) <- result_dims
  dimnames(result) <- product_dimnames(a, right, transposed)
  result
}
