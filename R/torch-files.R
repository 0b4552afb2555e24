#' Read a PyTorch checkpoint
#'
#' These read what `torch.save()` has written since PyTorch 1.6, without Python. To get tensors in their stored types,
#' use [ggml_read_tensors()] on the same file.
#'
#' A checkpoint is a program, but none of it is run. It may hold tensors, numbers and text, in any dicts, lists and
#' tuples. Anything else, such as a whole module, a NumPy array or a tensor of more than five axes, is an error that
#' names it.
#'
#' A tensor's name is its keys joined by dots, such as `optimizer.state.0.exp_avg`. If the only state dict is one level
#' down, its key is left out. Tensors that share a storage become copies, which may together take 64 times the size of
#' the file, or 256 MB if that is more.
#' @param path The path of the file.
#' @param names The names of the tensors to read, or `NULL` for all.
#' @returns `pth_load()` returns a named list in the order of the file, with the attribute `"file"`. An array has
#'   PyTorch's shape in reverse as its `dim`, so [aperm()] gives PyTorch's order. Floats are doubles, and booleans are
#'   logical. Integers are R's, unless a tensor has one that only a double holds. A double rounds those beyond 2^53.
#'
#'   `pth_catalogue()` reads no data. It returns a data frame of each tensor's `name`, its `shape` in PyTorch's order,
#'   its `dtype`, its `n` elements and `bytes`, and the `entry` of the archive that holds it.
#' @examples
#' path <- system.file("extdata", "linear.pth", package = "ggmlrs")
#' pth_catalogue(path)
#' t(pth_load(path)$weight)
#' @export
pth_load <- function(path, names = NULL) {
  if (!is.null(names) && (!is.character(names) || anyNA(names))) must_be("names", "strings or NULL", names)
  tensors <- lapply(checked(rs_torch_load(expanded(path), names, progress_delay())), function(tensor) {
    values <- tensor$values
    dtype <- tensor$description$dtype
    if (dtype == "bool") values <- values != 0
    if (grepl("^[iu]", dtype) && all(abs(values) <= .Machine$integer.max)) values <- as.integer(values)
    if (length(tensor$description$ne) > 1) dim(values) <- tensor$description$ne
    values
  })
  structure(tensors, file = path)
}

#' @rdname pth_load
#' @export
pth_catalogue <- function(path) {
  tensors <- checked(rs_torch_catalogue(expanded(path)))
  column <- function(f, kind) vapply(tensors, f, kind, USE.NAMES = FALSE)
  shape <- function(x) if (length(x$ne) == 0) "scalar" else paste(sprintf("%.0f", rev(x$ne)), collapse = " x ")
  structure(file = path, list2DF(list(
    name = names(tensors), shape = column(shape, ""), dtype = column(function(x) x$dtype, ""),
    n = column(function(x) prod(x$ne), 0), bytes = column(function(x) x$bytes, 0),
    entry = column(function(x) x$entry, "")
  )))
}
