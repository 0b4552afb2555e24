#' Managers, tensors and algorithms for your own shaders
#'
#' A manager makes tensors, algorithms and [sequences][vk_sequences] on one Vulkan device. A tensor has a copy on the
#' host and one on the device, and both start with `data`. `vk_data()` reads or sets the host's; the operations of a
#' sequence move values between the two. An algorithm is a [shader][shaders] with its tensors, in the order of its
#' bindings. A wrong number of tensors or constants is an error when the algorithm is made.
#'
#' `vk_image()` makes a tensor that a shader sees as an image, such as `layout(binding = 0, rgba32f) uniform image2D`.
#' Its formats are `r32f`, `rg32f` and `rgba32f`, or the same with `i` or `ui` for integers. It is synced as any tensor,
#' and can be copied to and from one that has as many values of its type. Its values are an array with the axes channel,
#' x and y, or with one channel a matrix, as `image()` takes it.
#'
#' `vk_rebuild()` changes an algorithm. A sequence that has recorded it keeps the old one until [vk_rerecord()].
#'
#' `vk_destroy()` ends an object now, and a manager with all that it made. Evaluating a sequence that uses a destroyed
#' object is an error, and the object's memory goes when that recording does.
#' Objects that are merely dropped are collected, but never while another needs them.
#' @param device A Vulkan device, by its index from 0 or by its name, such as `"Vulkan0"`.
#' @param mgr A manager.
#' @param data,value A numeric vector. For the integer types, its values must be whole and in range.
#' @param type `"f32"`, `"i32"`, `"u32"` or, except for an image, `"f64"`.
#' @param width,height,channels The extents of an image, by default from the `dim` of `data`. It has 1, 2 or 4 channels.
#' @param tensor A tensor of a manager.
#' @param tensors A list of such tensors.
#' @inheritParams shaders
#' @param workgroup One to three numbers of workgroups. The default is the first tensor's length, or its width and
#'   height.
#' @param algo An algorithm.
#' @param x A manager, tensor, algorithm or sequence.
#' @returns `vk_manager()`, `vk_tensor()`, `vk_image()` and `vk_algorithm()` return [handles], and `vk_rebuild()` its
#'   `algo`, invisibly.
#'   `vk_data()` returns a double vector, or for `"i32"` an integer one unless a value is -2^31.
#'   `vk_is_init()` is `FALSE` once `x` is destroyed. `vk_destroy()` returns `NULL` invisibly.
#' @name vk_objects
#' @examples
#' scale <- "
#'   #version 450
#'   layout(binding = 0) buffer Values { float values[]; };
#'   layout(push_constant) uniform Settings { float factor; };
#'   void main() { values[gl_GlobalInvocationID.x] *= factor; }
#' "
#' if (ggml_vulkan_available() && nzchar(Sys.which("glslc"))) {
#'   mgr <- vk_manager()
#'   a <- vk_tensor(mgr, c(1, 2, 3))
#'   algo <- vk_algorithm(mgr, list(a), scale, push_constants = 10)
#'   vk_sequence(mgr) |> vk_record(vk_dispatch(algo)) |> vk_record(vk_sync_local(list(a))) |> vk_eval()
#'   print(vk_data(a))
#'   vk_destroy(mgr)
#' }
NULL

#' @rdname vk_objects
#' @export
vk_manager <- function(device = 0L) checked(rs_vk_manager(device))

#' @rdname vk_objects
#' @export
vk_tensor <- function(mgr, data, type = "f32") checked(rs_vk_tensor(mgr, data, type))

#' @rdname vk_objects
#' @export
vk_image <- function(mgr, data, width = NULL, height = NULL, channels = NULL, type = "f32") {
  extents <- if (length(dim(data)) %in% 2:3) utils::tail(c(1, dim(data)), 3)
  checked(rs_vk_image(mgr, data, width %or% extents[2], height %or% extents[3], channels %or% extents[1] %or% 1, type))
}

#' @rdname vk_objects
#' @export
vk_data <- function(tensor) {
  values <- checked(rs_vk_read(tensor))
  extents <- checked(rs_vk_extents(tensor))
  if (length(extents) > 0) dim(values) <- if (extents[1] == 1) extents[-1] else extents
  values
}

#' @rdname vk_objects
#' @export
`vk_data<-` <- function(tensor, value) checked(rs_vk_write(tensor, value))

#' @rdname vk_objects
#' @export
vk_algorithm <- function(mgr, tensors, shader, workgroup = NULL, spec_constants = NULL, push_constants = NULL) {
  checked(rs_vk_algorithm(mgr, tensors, shader_settings(shader, workgroup, spec_constants, push_constants)))
}

#' @rdname vk_objects
#' @export
vk_rebuild <- function(algo, tensors, shader, workgroup = NULL, spec_constants = NULL, push_constants = NULL) {
  invisible(checked(rs_vk_rebuild(algo, tensors, shader_settings(shader, workgroup, spec_constants, push_constants))))
}

#' @rdname vk_objects
#' @export
vk_is_init <- function(x) checked(rs_vk_lifetime(x, FALSE))

#' @rdname vk_objects
#' @export
vk_destroy <- function(x) {
  checked(rs_vk_lifetime(x, TRUE))
  invisible()
}
