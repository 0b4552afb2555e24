#' Read and write files of tensors
#'
#' These read and write GGUF and safetensors files. Tensors keep their stored types, quantised ones included, and never
#' pass through R's doubles. Extents are in ggml's order for both formats, fastest first: PyTorch's shape `(2, 3)` is
#' `c(3, 2)`.
#'
#' # Reading
#'
#' The format is told by the file's contents. GGUF must be version 2 or 3, and little-endian. Any part of a split GGUF
#' file gives the whole model, and so does the `.index.json` file of sharded safetensors. The types of safetensors that
#' ggml lacks are widened exactly: BOOL to I8, U8 to I16, U16 to I32, U32 and U64 to I64, and 8-bit floats to F16 or
#' BF16.
#'
#' A PyTorch checkpoint is read as [pth_load()] says, and its numbers and text become the metadata.
#'
#' The tensors can be used in the graphs of any context, and do not depend on the file. They share one buffer, which is
#' released when the last of them is collected. A bad file gives an [error][ggml_error] that names the cause.
#'
#' # Writing
#'
#' The new file takes the place of the old one only when it is whole, so a failure or an interrupt loses nothing.
#'
#' Without `type`, a tensor keeps its type, doubles become F32, integers I32, and logicals I8. One `type` for all leaves
#' integers and logicals exact, and a quantised one leaves vectors as they are, such as biases. If the metadata has
#' `general.architecture`, vectors become F32, as llama.cpp needs. A function decides for every tensor. Only GGUF has
#' quantised types, whose first extent must be a multiple of [ggml_blck_size()]. Numbers are rounded, but one that the
#' type cannot hold is an error, such as `NA` in I32 or Q8_0, or `1e5` in F16. Metadata is written as it is given, so
#' `general.file_type` is yours to update. The `split.*` keys are left out, unless `path` is named as a part.
#'
#' Other programs cannot load a GGUF tensor that has over 4 axes, or a name of over 63 bytes. Those are written with a
#' warning.
#'
#' # Metadata
#'
#' | In the file | In R |
#' |---|---|
#' | `bool` | logical |
#' | `u8`, `i8`, `u16`, `i16`, `i32` | integer |
#' | `u32`, `u64`, `i64`, `f32`, `f64` | double |
#' | `string` | character |
#' | An array | A vector, or a list if it holds arrays |
#'
#' Integers are written as `i32`, doubles as `f64`, and one value as no array, unless the list's attribute `types` says
#' otherwise. That is a named character vector such as `c(llama.block_count = "u32", general.tags = "string[]")`.
#' Reading sets it where it is needed, along with a class for which `[` and `c(metadata, ...)` keep it. So metadata that
#' was read is written with its own types, even after editing.
#'
#' Integers that doubles cannot hold exactly have their digits in the attribute `exact`. A string that is not UTF-8, or
#' that holds a zero byte, has the [Encoding()] `"bytes"`, with `"\xc0\x80"` for a zero. Both are written back
#' unchanged.
#'
#' # Progress
#'
#' A bar shows on the standard error stream once reading or writing has taken `getOption("ggmlrs.progress", 1)` seconds.
#' `FALSE` or `Inf` turns it off.
#' @param path The path of a file. For writing, its extension picks the format: `.gguf` or `.safetensors`.
#' @param backend The [backend][backends] whose device is to hold the tensors. The default is the CPU.
#' @param tensors A named list of tensors, which may be views and on any device, or of numeric or logical arrays.
#' @param metadata A named list of logical, numeric or character vectors, or of unnamed lists of those. To keep
#'   that of a file, pass `attr(tensors, "metadata")`.
#' @param type `NULL`, a type's name such as `"f16"` or `"q8_0"`, or its code. Or a function of a tensor's name and
#'   extents that returns one of those.
#' @returns `ggml_read_tensors()` returns a named list of tensors, with the attribute `"metadata"`.
#'   `ggml_write_tensors()` returns `path` invisibly.
#' @seealso [gguf] gives the values of a file as R arrays. `vignette("language-model")` runs a model from its file.
#' @name tensor_files
#' @aliases ggml_metadata
#' @examples
#' path <- tempfile(fileext = ".gguf")
#' weights <- list(weight = matrix(sin(1:128), 64), bias = c(0.5, -0.5))
#' metadata <- structure(list(general.name = "demo", demo.width = 64), types = c(demo.width = "u32"))
#' ggml_write_tensors(weights, path, metadata, type = "q8_0")
#'
#' tensors <- ggml_read_tensors(path)
#' tensors$weight
#' attr(tensors, "metadata")$demo.width
#'
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 64)
#' ggml_set_f32(x, sin(1:64))
#' y <- ggml_add(ctx, ggml_mul_mat(ctx, tensors$weight, x), tensors$bias)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' unlink(path)
NULL

#' @rdname tensor_files
#' @export
ggml_read_tensors <- function(path, backend = NULL) {
  if (is.null(backend) || is.null(checked(rs_meta_splitter(backend)))) {
    return(checked(rs_read_tensors(expanded(path), backend, progress_delay())))
  }
  # A meta device asks how to split each tensor, so they go by way of the host.
  tensors <- ggml_read_tensors(path)
  ctx <- ggml_init(no_alloc = TRUE)
  copies <- Map(function(tensor, name) ggml_set_name(ggml_dup_tensor(ctx, tensor), name), tensors, names(tensors))
  if (length(copies) > 0) ggml_backend_buffer_set_usage(ggml_backend_alloc_ctx_tensors(ctx, backend), 1L)
  Map(ggml_tensor_copy, copies, tensors)
  structure(copies, metadata = attr(tensors, "metadata"))
}

#' @rdname tensor_files
#' @export
ggml_write_tensors <- function(tensors, path, metadata = list(), type = NULL) {
  shapes <- checked(rs_shapes_to_write(tensors))
  if (missing(metadata) && length(attr(tensors, "metadata")) > 0 && is_string(path) && file.exists(expanded(path))) {
    warn("the file is replaced by one without metadata. To keep that of `tensors`, pass it as `metadata`.")
  }
  each <- NULL
  if (is.function(type)) {
    parameters <- names(formals(type))
    if (length(parameters) < 2 && !"..." %in% parameters) {
      refuse("argument", "a function as `type` must take two arguments: a tensor's name and its extents.")
    }
    each <- Map(type, names(shapes), shapes)
    type <- NULL
  }
  if (is_string(path) && grepl("[.]gguf$", path, ignore.case = TRUE, useBytes = TRUE)) {
    warn_of_strangers(names(shapes)[nchar(names(shapes), "bytes") > 63], "a name of over 63 bytes")
    warn_of_strangers(names(shapes)[lengths(shapes) > 4], "over 4 axes")
  }
  checked(rs_write_tensors(tensors, expanded(path), metadata, type, each, progress_delay()))
  invisible(path)
}

warn_of_strangers <- function(names, fault) {
  if (length(names) == 0) return()
  others <- if (length(names) > 1) sprintf(" and %d more", length(names) - 1) else ""
  warn(sprintf("ggml and llama.cpp cannot load a tensor with %s, such as \"%s\"%s.", fault, names[1], others))
}

warn <- function(text) warning(warningCondition(paste("`ggml_write_tensors()`:", text), class = "ggml_warning"))

# path.expand() would also translate the path, which spoils it in the C locale.
expanded <- function(path) if (is_string(path) && grepl("^~", path, useBytes = TRUE)) path.expand(path) else path

progress_delay <- function() {
  delay <- getOption("ggmlrs.progress", 1)
  if (isFALSE(delay)) Inf else delay
}

#' @export
`[.ggml_metadata` <- function(x, ...) with_types(unclass(x)[...], attr(x, "types"))

#' @export
c.ggml_metadata <- function(...) {
  parts <- list(...)
  with_types(do.call(c, lapply(parts, without_class)), unlist(lapply(unname(parts), attr, "types")))
}

#' @export
print.ggml_metadata <- function(x, ...) {
  utils::str(unclass(x)[seq_along(x)], no.list = TRUE, give.attr = FALSE, list.len = length(x), comp.str = "")
  invisible(x)
}

without_class <- function(x) if (inherits(x, "ggml_metadata")) unclass(x) else x

with_types <- function(values, types) {
  types <- types[names(types) %in% names(values)]
  if (length(types) == 0) values else structure(values, types = types, class = c("ggml_metadata", "list"))
}
