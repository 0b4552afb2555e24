#' @details
#' The quickest way in is [ggml_array()], whose arrays you compute with as R's own. See `vignette("arrays")`.
#' They also have [decompositions][array_decompositions] and [Fourier transforms][array_complex], and may be
#' [sparse][array_sparse]. For neural networks, see [array_layers], [ggml_model_sequential()] and
#' `vignette("networks")`.
#'
#' Work on ggml's graphs goes in four steps:
#'
#' 1. Make [tensors] in a [context][contexts], and combine them with operators such as [ggml_add()] and
#'    [ggml_mul_mat()]. Nothing is computed yet.
#' 2. Put the results in a [graph][graphs].
#' 3. Give the tensors storage, with the [scheduler] or in a [buffer][buffers], and [write the inputs][tensor_data].
#' 4. Compute the graph and read the results, as often as you like.
#'
#' Indices count from 0, and offsets and strides count bytes. A tensor's first extent, `ne0`, is R's first index, so
#' arrays go in and out without transposition. What ggml calls a row is thus an R column.
#'
#' `system.file("examples", "volcano.R", package = "ggmlrs")` is a whole program.
#' @seealso [handles], [ggml_error], [vulkan]
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
#' ggml_set_f32(x, c(1, 4, 9))
#' y <- ggml_sqrt(ctx, x)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @useDynLib ggmlrs, .registration = TRUE
"_PACKAGE"

# There is no .onUnload: finalizers outlive the namespace, so the shared library must stay loaded.
.onLoad <- function(libname, pkgname) {
  checked(rs_start())
  checked(rs_array_classes())
  note_attachment(FALSE)
  bind_product(asNamespace(pkgname))
  when_loaded("parsnip", register_with_parsnip)
  when_loaded("mlr3", register_with_mlr3)
}

when_loaded <- function(package, action) {
  setHook(packageEvent(package, "onLoad"), action)
  if (isNamespaceLoaded(package)) action()
}

.onAttach <- function(libname, pkgname) note_attachment(TRUE)

.onDetach <- function(libpath) note_attachment(FALSE)
