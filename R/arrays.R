#' Arrays
#'
#' An array is an R vector, matrix or array whose values lie on a device. You compute with it in ordinary R. Each step
#' is only noted down. When values are needed, all that is pending runs as one graph, and the result stays on the
#' device.
#'
#' These keep to base R in their dims, names, types and missing values, and stay lazy and [differentiable][array_grad]:
#'
#' | Kind | Functions |
#' |---|---|
#' | Element-wise | The groups [Ops] and [Math], `pmin()`, `pmax()`, `is.na()`, `is.finite()`, [array_where()] |
#' | Reductions | The group [Summary], `mean()`, `rowSums()` and its like, [array_sum()] and its like |
#' | Products | `%*%`, `crossprod()`, `tcrossprod()`, [array_matmul()], [array_einsum()], [array_dist()] |
#' | Layout | `[`, `[[`, their assignments, `dim<-`, `drop()`, `t()`, `aperm()`, `c()`, `cbind()`, `rbind()`, `rep()` |
#' | [Decompositions][array_decompositions] | `solve()`, `chol()`, `qr()`, `det()` |
#' | Others | `sweep()`, `scale()`, and setting names or other attributes |
#'
#' Any other function, such as `plot()` or `sd()`, computes the array and reads its values. `as.matrix()`, `as.array()`
#' and `as.numeric()` give plain ones. But within [with_arrays()], a gradient or a compiled function, most of everyday R
#' keeps arrays as arrays: see `?array_functions`.
#'
#' Plain values mix in on either side, and take the array's type and device. Single values and vectors as long as a
#' column are recycled, and axes of extent 1 broadcast. Any other recycling is an error.
#'
#' @section Types:
#' Integer and logical values stay so, and are exact. `type` is then that of the real results from them. Integers also
#' keep their values when they are joined with reals, or are added to or multiplied by plain numbers, as in `v[i + 1]`.
#' Where two types meet, the result has the wider.
#' Sums and products of `"f16"` and `"bf16"` arrays are `"f32"`, and those two read
#' every NaN as `NA`. A quantised tensor stays quantised as an operand of a product, also under `t()`, and is `"f32"`
#' otherwise. Raw values stay bytes, of the type `"u8"`, while they are only reshaped or subset. In any other use they
#' are `"f32"` numbers from 0 to 255.
#'
#' A GPU computes `"f64"` itself if it has doubles, and otherwise leaves it to the CPU. Unlike base R, nothing warns of
#' a NaN or of an integer's overflow. As in base R, arithmetic may turn `NA` into NaN. Formulas such as
#' `log(1 + exp(x))` are computed in a stable form, so they may be finite where base R overflows.
#'
#' @section Saving:
#' An array survives [saveRDS()] and [serialize()], so it can go to the workers of parallel, mirai or future. It comes
#' back on the device of the same name, or else where `"auto"` would put it.
#' @param x For `ggml_array()`: a numeric or logical vector, matrix or array of up to five axes, a data frame of such
#'   columns, raw bytes, a [sparse matrix][array_sparse], or a [tensor][tensors], which is copied. Otherwise an array.
#' @param type `"f32"`, `"f16"`, `"bf16"` or `"f64"`. A tensor or an array keeps its own unless this is given.
#'   `array_cast()` also takes `"integer"`, `"logical"`, a quantised type such as `"q8_0"`, and `"double"` for the
#'   type of the array's real results.
#' @param device [`"auto"`][automatic_device], `"cpu"`, `"gpu"`, a name that [ggml_backend_devices()] lists, such as
#'   `"Vulkan0"`, or a [backend][backends]. An array, or a tensor on a GPU, stays where it is unless this is given. An
#'   operation on arrays of two devices runs on the first GPU among them.
#' @param ... Arrays, or lists that hold some.
#' @returns `ggml_array()`, `array_cast()` and `array_to()` return an array. `array_eval()` computes all its arguments
#'   as one graph, and returns them invisibly in a list. `as_ggml_tensor()` returns a copy on the same device, which is
#'   I32 for integer and logical values. `array_type()` and `array_device()` return a name.
#' @seealso `vignette("arrays")`, [array_compile()], [array_profile()]
#' @examples
#' x <- ggml_array(iris[1:4], device = "cpu")
#' z <- scale(x)
#' crossprod(z) / (nrow(z) - 1)
#'
#' z[z[, "Sepal.Length"] > 2.2, 1:2]
#' as.numeric(mean(z > 0))
#' @export
ggml_array <- function(x, type = "f32", device = "auto") {
  given <- c(!missing(type), !missing(device))
  if (is.atomic(x)) {
    return(checked(rs_array_new(x, type, device, given)))
  }
  if (is_sparse(x)) {
    x <- as_sparse(x)
    entries <- if (has_own_type(entries_of(x))) entries_of(x) else plain(entries_of(x))
    return(with_entries(x, call_with(ggml_array, c(list(entries), list(type = type, device = device)[given]))))
  }
  if (is_dense_matrix_object(x)) x <- as.matrix(x)
  if (is.list(x) && is.data.frame(x)) x <- numeric_matrix(check_exact_columns(x, type), "x")
  result <- checked(rs_array_new(x, type, device, given))
  if (!is.atomic(x) && length(dim(x)) > 1) shaped(result, dim(x)) else result
}

#' @rdname ggml_array
#' @export
array_cast <- function(x, type) {
  if (is_sparse_array(x)) with_entries(x, array_cast(entries_of(x), type)) else checked(rs_array_cast(x, type))
}

#' @rdname ggml_array
#' @export
array_to <- function(x, device) {
  if (is_sparse_array(x)) with_entries(x, array_to(entries_of(x), device)) else checked(rs_array_to(x, device))
}

#' @rdname ggml_array
#' @export
array_eval <- function(...) {
  arguments <- list(...)
  checked(rs_array_eval(arguments))
  invisible(arguments)
}

#' @rdname ggml_array
#' @export
array_type <- function(x) info_of(x)$type

#' @rdname ggml_array
#' @export
array_device <- function(x) info_of(x)$device

#' @rdname ggml_array
#' @export
as_ggml_tensor <- function(x) checked(rs_array_tensor(x))

is_array <- function(x) inherits(x, "ggml_array")

# One of numbers, with no further class that could have methods.
is_bare_array <- function(x) identical(oldClass(x), "ggml_array") && (is.double(x) || is.integer(x) || is.logical(x))

# Plain values count as doubles on the CPU.
info_of <- function(x) {
  if (has_parts(x)) x <- .subset2(x, 1)
  info <- checked(rs_array_info(x))
  if (is.null(info)) checked(rs_array_info(array_to(x, "cpu"))) else info
}

is_abstract <- function(x) is_array(x) && checked(rs_array_is(x, "abstract"))

is_watched <- function(x) is_array(x) && checked(rs_array_is(x, "watched"))

# Whether its values cannot be read, or have a gradient that reading them would lose.
is_traced <- function(x) is_array(x) && checked(rs_array_is(x, "traced"))

# Plain values as an array that takes the type and the device of any that it meets.
as_array <- function(x) if (is_array(x) && checked(rs_array_is(x, "held"))) x else array_cast(x, typeof(x))

# Integers that share a matrix with reals take their type.
check_exact_columns <- function(frame, type) {
  digits <- c(f32 = 24, f16 = 11, bf16 = 8)[if (is_string(type)) type else "f64"]
  if (is.na(digits) || !any(vapply(frame, is.double, NA))) {
    return(frame)
  }
  for (column in which(vapply(frame, function(values) is.integer(values) && !is.factor(values), NA))) {
    values <- as.double(plain(frame[[column]]))
    rounded <- values[which(values %% 2^base::pmax(floor(log2(abs(values))) + 1 - digits, 0) != 0)]
    if (length(rounded) > 0) {
      refuse(
        "argument", "`x$%s` has the integer %.0f, which would be rounded beside reals of \"%s\". %s",
        names(frame)[column], rounded[1], type, "Use `type = \"f64\"`, or convert the column with `as.double()`."
      )
    }
  }
  frame
}

numeric_matrix <- function(frame, name) {
  suits <- vapply(frame, function(column) is.numeric(column) || is.logical(column), NA)
  if (!all(suits)) {
    first <- which(!suits)[1]
    must_be(sprintf("%s$%s", name, names(frame)[first]), "numeric or logical", frame[[first]])
  }
  frame[] <- lapply(frame, plain)
  # An empty frame would give a logical matrix.
  if (nrow(frame) == 0) data.matrix(frame) else as.matrix(frame)
}

# The extents of an array, or the length of a vector. dim() would look for a method first, which takes a microsecond.
dims_of <- function(x) {
  dims <- attr(x, "dim", TRUE)
  if (is.null(dims)) length(x) else dims
}

# An operation of Rust's table on `x`, taken in the shape `dims`. The result has no dims.
table_op <- function(name, x, ..., dims = dims_of(x)) checked(rs_array_apply(name, x, dims, list(...)))

# A new array with exactly these attributes.
shaped <- function(x, dims, dimnames = NULL) {
  dim(x) <- dims
  if (!is.null(dimnames)) dimnames(x) <- dimnames
  x
}

# The same elements as a vector without attributes.
flattened <- function(x) table_op("tile", x, length(x), dims = length(x))

# `result`, with the dims and names of `x`.
named_like <- function(result, x) {
  if (is.null(dim(x))) `names<-`(result, names(x)) else shaped(result, dim(x), dimnames(x))
}
