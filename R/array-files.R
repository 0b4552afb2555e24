#' Load and save arrays as GGUF or safetensors
#'
#' These are [ggml_read_tensors()] and [ggml_write_tensors()] for arrays. Values keep their stored types, quantised ones
#' too, and dims are those of PyTorch in reverse. The names of a nested list are joined by dots, and its positions count
#' from 0, so `list(layers = list(list(weight = w)))` has the tensor `layers.0.weight`.
#'
#' Last extents of 1 are lost, unless `like` has them. Layers take their weights without those too.
#' @param path The path of a file. For saving, its extension picks the format: `.gguf` or `.safetensors`.
#' @param device As for [ggml_array()].
#' @param like A nested list with the names and the extents that are wanted. It is an error if the file lacks any.
#' @param arrays A named or nested list of [arrays][ggml_array] or plain numbers. Their own names and dimnames are not
#'   saved.
#' @param metadata,type As for [ggml_write_tensors()].
#' @returns `array_load()` returns a list of arrays in the structure of `like`, or else by their names in the file, with
#'   the attribute `"metadata"`. `array_save()` returns `path` invisibly.
#' @examples
#' weights <- list(hidden = list(weight = matrix(1:6 / 2, 3), bias = c(0, 1)))
#' path <- array_save(weights, tempfile(fileext = ".safetensors"))
#' names(array_load(path, "cpu"))
#' array_load(path, "cpu", like = weights)$hidden$weight
#' unlink(path)
#' @export
array_load <- function(path, device = "auto", like = NULL) {
  tensors <- ggml_read_tensors(path)
  if (is.null(like)) {
    return(structure(lapply(tensors, ggml_array, device = device), metadata = attr(tensors, "metadata")))
  }
  wanted <- dotted_leaves(like, "like")
  with_leaves(like, is_given, Map(wanted, names(wanted), f = function(leaf, name) {
    tensor <- tensors[[name]] %or% refuse("file", "the file has no tensor \"%s\".", name)
    x <- ggml_array(tensor, device = device)
    if (!identical(outline(x), outline(leaf))) {
      refuse(
        "shape", "\"%s\" is %s in the file, but %s in `like`.", name, dims_text(dims_of(x)), dims_text(dims_of(leaf))
      )
    }
    named_like(x, leaf)
  }))
}

#' @rdname array_load
#' @export
array_save <- function(arrays, path, metadata = attr(arrays, "metadata"), type = NULL) {
  as_stored <- function(x) if (is_array(x) && is.double(x) && !info_of(x)$plain) as_ggml_tensor(x) else plain(x)
  ggml_write_tensors(lapply(dotted_leaves(arrays, "arrays"), as_stored), path, metadata %or% list(), type)
}

# A flat list, whose names are the ways to the leaves.
dotted_leaves <- function(tree, argument) {
  if (!is.list(tree)) must_be(argument, "a list", tree)
  numbers_in(tree, argument)
  within <- function(tree, prefix) {
    if (!is.list(tree)) {
      return(if (!is.null(tree)) `names<-`(list(tree), paste(prefix, collapse = ".")))
    }
    labels <- names(tree) %or% character(length(tree))
    labels[!nzchar(labels)] <- which(!nzchar(labels)) - 1L
    unlist(unname(Map(function(part, label) within(part, c(prefix, label)), unclass(tree), labels)), recursive = FALSE)
  }
  within(tree, character()) %or% list()
}
