#' @section Arrays:
#' Start with [ggml_array()], whose arrays you compute with as R's own, and with `vignette("arrays")`.
#'
#' * What takes them: [array_functions], [array_generics], and any code within [with_arrays()].
#' * More functions: [array_reductions], [array_where()], [array_softplus()], [array_random], [array_dist()].
#' * Speed: [array_compile()], [array_vectorise()], [array_scan()], [array_profile()].
#' * Files: [array_load()].
#' @section Gradients:
#' [array_grad()] differentiates an R function, and [array_objective()] prepares one for an optimiser. There are also
#' [array_jacobian()] and [array_custom()]. See `vignette("likelihoods")`.
#' @section Matrices:
#' * Arrays: [array_decompositions], [array_complex], [array_sparse], [array_svd()], [array_knn()], [array_matmul()].
#'   See `vignette("matrices")`.
#' * Plain matrices: [linalg].
#' * Single cells: [RunGGML()], [ggml_task()].
#' @section Networks as functions of arrays:
#' [array_layers] gives the conventions, and `vignette("networks")` a first example.
#'
#' * Layers: [array_conv()], [array_max_pool()], [array_layer_norm()], [array_relu()], [array_attention()],
#'   [array_lstm()], [array_op()].
#' * Training: [array_cross_entropy()], [array_optimisers], [array_trainer()].
#' @section Models from layers:
#' * Building: [ggml_model_sequential()], [ggml_layer_dense()], [ggml_layer_add()], [ggml_layer_attention()],
#'   [ggml_apply()], [ggml_freeze_weights()].
#' * Training: [ggml_compile()], [ggml_fit()], [ggml_callback_early_stopping()], [ggml_training_history()],
#'   [ggml_trainer()], and the [generics][reexports].
#' * Using: [ggml_predict()], [ggml_save_model()], [ggml_marshal_model()].
#' * In [tidymodels and mlr3][ggmlr_parsnip_fit_classif]. See `vignette("tidymodels")`.
#' @section ONNX:
#' [onnx_function()] runs a pretrained model, and [onnx_write()] exports one. See `vignette("onnx")`.
#' @section Devices and errors:
#' [devices], [automatic_device], [ggml_diagnose()], [vulkan], [threads], [cpu_features], [session], [ggml_error].
#' @section Your own shaders:
#' [array_shader()], [shaders], [vk_objects], [vk_sequences], [vk_operations]. See `vignette("shaders")`.
#' @section Graphs of tensors:
#' Work on ggml's graphs goes in four steps:
#'
#' 1. Make [tensors] in a [context][contexts], and combine them with operators. Nothing is computed yet.
#' 2. Put the results in a [graph][graphs].
#' 3. Give the tensors storage, with the [scheduler] or in a [buffer][buffers], and [write the inputs][tensor_data].
#' 4. Compute the graph and read the results, as often as you like.
#'
#' Indices count from 0, and offsets and strides count bytes. A tensor's first extent, `ne0`, is R's first index, so
#' arrays go in and out without transposition. What ggml calls a row is thus an R column.
#' `system.file("examples", "volcano.R", package = "ggmlrs")` is a whole program.
#'
#' * Tensors: [handles], [types], [tensor_properties], [tensor_layout], [tensor_labels], [context_usage], [immediate].
#' * Graphs: [inspect], [op_codes], [graph_allocator], [ggml_gradients()], [graph_gradients].
#' * Backends: [backends], [registry], [buffer_types], [events], [placement].
#' * Several GPUs: [meta_device], [ggml_meta_backend()], [split_products], [pipelines], [gpu_links].
#' * Files and quantised types: [tensor_files], [gguf], [pth_load()], [quantised-types], [quantise], [dequantise].
#' @section Operators of tensors:
#' [arithmetic], [math], [activations], [gates], [products], [rows], [sorting], [views], [copies], [regions],
#' [triangles], [convolutions], [volumes], [resampling], [attention], [rope], [positions], [recurrences],
#' [ggml_rand()], [amendments], [gradients].
#' @section More of ggmlR's interface:
#' These serve ggmlR's scripts. See `vignette("from-ggmlR")`.
#'
#' * Graphs: [ggml_opt_fit()], [ggml_opt_init()], [ggml_opt_dataset_init()], [ggml_opt_result_init()].
#' * The gradient tape: [ag_tensor()], [ag_add()], [ag_linear()], [optimizer_sgd()], [ag_dataloader()],
#'   [ag_gradcheck()], [ag_save_model()], [dp_train()].
#' * ONNX: [onnx_load()].
#' @examples
#' x <- ggml_array(c(1, 4, 9), device = "cpu")
#' sqrt(x)
#' array_grad(function(x) sum(sqrt(x)))(x)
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
