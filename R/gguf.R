#' Look into a GGUF file
#'
#' `gguf_load()` reads one GGUF file into memory, in its stored types, and `gguf_load_raw()` does so from its bytes.
#' The others then give its metadata, and its
#' tensors as R arrays. Changing the file afterwards has no effect on them. To compute with the tensors, or to read all
#' the parts of a split file, use [ggml_read_tensors()].
#' @param path The path of a GGUF file.
#' @param raw The bytes of such a file.
#' @param meta_only Whether to read only the header. Tensors then have no data, and their `shape` is `NA`.
#' @param x What `gguf_load()` returned.
#' @param name The name of a tensor.
#' @param ... Ignored.
#' @returns `gguf_load()` returns a list of the class `gguf`, with `ptr`, `path`, `version`, `n_tensors`, `n_kv` and
#'   `meta_only`. `gguf_metadata()` returns a named [list][tensor_files], and `gguf_tensor_names()` a character vector.
#'   `gguf_tensor_info()` returns a list of `name`, `shape` (fastest first, without trailing 1s), `type` and
#'   `size_bytes`. `gguf_tensor_ne()` returns that shape, also with `meta_only`, and `gguf_tensor_data()` a double array
#'   of it. `gguf_free()` releases the memory at once, and returns `NULL` invisibly.
#' @name gguf
#' @examples
#' path <- tempfile(fileext = ".gguf")
#' ggml_write_tensors(list(w = matrix(1:6, 2)), path, list(general.name = "demo"), type = "f16")
#'
#' file <- gguf_load(path)
#' file
#' gguf_metadata(file)
#' str(gguf_tensor_info(file, "w"))
#' gguf_tensor_data(file, gguf_tensor_names(file)[1])
#' gguf_free(file)
#' unlink(path)
NULL

#' @rdname gguf
#' @export
gguf_load <- function(path, meta_only = FALSE) {
  loaded <- checked(rs_gguf_load(expanded(path), meta_only, progress_delay()))
  # The locale may have no way to spell the path.
  loaded$path <- tryCatch(normalizePath(path), warning = function(w) path, error = function(e) path)
  structure(loaded, class = "gguf")
}

#' @rdname gguf
#' @export
gguf_load_raw <- function(raw, meta_only = FALSE) {
  if (!is.raw(raw)) must_be("raw", "a raw vector", raw)
  path <- tempfile()
  on.exit(unlink(path))
  writeBin(as.vector(raw), path)
  loaded <- tryCatch(gguf_load(path, meta_only), ggml_error = function(error) {
    error$message <- sub(path, "<memory>", error$message, fixed = TRUE)
    stop(error)
  })
  loaded$path <- NA_character_
  loaded
}

#' @rdname gguf
#' @export
gguf_tensor_ne <- function(x, name) checked(rs_gguf_extents(gguf_pointer(x), name))

#' @rdname gguf
#' @export
gguf_metadata <- function(x) checked(rs_gguf_metadata(gguf_pointer(x)))

#' @rdname gguf
#' @export
gguf_tensor_names <- function(x) checked(rs_gguf_names(gguf_pointer(x)))

#' @rdname gguf
#' @export
gguf_tensor_info <- function(x, name) checked(rs_gguf_info(gguf_pointer(x), name))

#' @rdname gguf
#' @export
gguf_tensor_data <- function(x, name) checked(rs_gguf_data(gguf_pointer(x), name))

#' @rdname gguf
#' @export
gguf_free <- function(x) invisible(checked(rs_gguf_free(gguf_pointer(x))))

#' @rdname gguf
#' @export
print.gguf <- function(x, ...) {
  writeLines(c(
    paste("GGUF file:", if (is.na(x$path)) "<memory>" else sub(".*[/\\]", "", x$path)),
    sprintf("  Version:  %d", x$version),
    sprintf("  Tensors:  %d", x$n_tensors),
    sprintf("  Metadata: %d key-value pairs", x$n_kv),
    if (x$meta_only) "  Loaded with meta_only, so without the tensors' data"
  ))
  invisible(x)
}

gguf_pointer <- function(x) {
  if (is.list(x) && inherits(x, "gguf")) return(x$ptr)
  refuse("handle", "Expected a gguf object from `gguf_load()` as `x`, not one of class <%s>.", class(x)[1])
}
