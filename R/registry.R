#' Registries and devices
#'
#' ggml's own interface to the [table of devices][devices]. The registries are `"Vulkan"`, if it has a device, and
#' `"CPU"`. The devices are `"Vulkan0"`, `"Vulkan1"` and so on, and then `"CPU"`. Names match in any letter case.
#'
#' `ggml_backend_dev_get_impls()` gives `"default"`, and then the sets of kernels that the device can run, fastest
#' first. The default is the first of those.
#'
#' Every backend is built in. So `ggml_backend_load()` logs an error and gives `NULL`, and the other functions that
#' load, unload or register change nothing.
#' @param index A position, from 0.
#' @param name The name of a registry or device.
#' @param reg A registry.
#' @param device A device, or a name that [ggml_backend_devices()] lists.
#' @param type The value of one of the `ggml_backend_device_type_*()` functions.
#' @param params `NULL` or a string, which no backend reads.
#' @param impl The name of an implementation. `""` is the default.
#' @param op The result of an operator.
#' @param buft A buffer type.
#' @param path The path of a library.
#' @returns
#' * The `count` functions: a number.
#' * The `get` and `by` functions: a registry or device. The `init` functions: a [backend][backends]. An unknown name,
#'   type or implementation gives `NULL`.
#' * `ggml_backend_dev_memory()`: the `free` and `total` bytes.
#' * `ggml_backend_dev_get_props()`: a list of `name`, `description`, `memory_free`, `memory_total`, `type`,
#'   `device_id` (the PCI address, or `""`) and `caps`.
#' * `ggml_backend_dev_supports_op()`: whether the device can compute `op`. `ggml_backend_dev_offload_op()`: whether it
#'   is also a GPU, and `op` has enough rows to be worth the transfer.
#' * `ggml_backend_dev_supports_buft()`: whether that memory is the device's own.
#' @name registry
#' @examples
#' device <- ggml_backend_dev_by_type(ggml_backend_device_type_cpu())
#' ggml_backend_dev_description(device)
#' ggml_backend_dev_get_impls(device)
#' ggml_backend_dev_init_with_impl(device, "scalar")
NULL

#' @rdname registry
#' @export
ggml_backend_reg_count <- function() checked(rs_registry_count())

#' @rdname registry
#' @export
ggml_backend_reg_get <- function(index) checked(rs_registry_at(index))

#' @rdname registry
#' @export
ggml_backend_reg_by_name <- function(name) checked(rs_registry_named(name))

#' @rdname registry
#' @export
ggml_backend_reg_name <- function(reg) checked(rs_registry_property(reg, "name"))

#' @rdname registry
#' @export
ggml_backend_reg_dev_count <- function(reg) checked(rs_registry_property(reg, "count"))

#' @rdname registry
#' @export
ggml_backend_reg_dev_get <- function(reg, index) checked(rs_registry_device(reg, index))

#' @rdname registry
#' @export
ggml_backend_dev_count <- function() checked(rs_device_count())

#' @rdname registry
#' @export
ggml_backend_dev_get <- function(index) checked(rs_device_at(index))

#' @rdname registry
#' @export
ggml_backend_dev_by_name <- function(name) checked(rs_device_named(name))

#' @rdname registry
#' @export
ggml_backend_dev_by_type <- function(type) checked(rs_device_of_type(type))

#' @rdname registry
#' @export
ggml_backend_dev_name <- function(device) checked(rs_device_property(device, "name"))

#' @rdname registry
#' @export
ggml_backend_dev_description <- function(device) checked(rs_device_property(device, "description"))

#' @rdname registry
#' @export
ggml_backend_dev_type <- function(device) checked(rs_device_property(device, "type"))

#' @rdname registry
#' @export
ggml_backend_dev_memory <- function(device) checked(rs_device_property(device, "memory"))

#' @rdname registry
#' @export
ggml_backend_dev_get_props <- function(device) checked(rs_device_property(device, "props"))

#' @rdname registry
#' @export
ggml_backend_dev_get_impls <- function(device) checked(rs_device_property(device, "impls"))

#' @rdname registry
#' @export
ggml_backend_dev_supports_op <- function(device, op) checked(rs_device_supports_op(device, op, FALSE))

#' @rdname registry
#' @export
ggml_backend_dev_offload_op <- function(device, op) checked(rs_device_supports_op(device, op, TRUE))

#' @rdname registry
#' @export
ggml_backend_dev_supports_buft <- function(device, buft) checked(rs_device_supports_buffer_type(device, buft))

#' @rdname registry
#' @export
ggml_backend_dev_init <- function(device, params = NULL) checked(rs_backend_open(device, NULL, params))

#' @rdname registry
#' @export
ggml_backend_dev_init_with_impl <- function(device, impl, params = NULL) checked(rs_backend_open(device, impl, params))

#' @rdname registry
#' @export
ggml_backend_init_by_name <- function(name, params = NULL) init_if_found(ggml_backend_dev_by_name(name), params)

#' @rdname registry
#' @export
ggml_backend_init_by_type <- function(type, params = NULL) init_if_found(ggml_backend_dev_by_type(type), params)

#' @rdname registry
#' @export
ggml_backend_device_type_cpu <- function() 0L

#' @rdname registry
#' @export
ggml_backend_device_type_gpu <- function() 1L

#' @rdname registry
#' @export
ggml_backend_device_type_igpu <- function() 2L

#' @rdname registry
#' @export
ggml_backend_device_type_accel <- function() 3L

#' @rdname registry
#' @export
ggml_backend_load <- function(path) {
  if (!is_string(path)) must_be("path", "a single string", path)
  cat("Error: cannot load ", path, ": ggmlrs has no backends but those built in.\n", sep = "", file = stderr())
}

#' @rdname registry
#' @export
ggml_backend_load_all <- function() invisible()

#' @rdname registry
#' @export
ggml_backend_register <- function(reg) {
  ggml_backend_reg_name(reg)
  invisible()
}

#' @rdname registry
#' @export
ggml_backend_unload <- function(reg) ggml_backend_register(reg)

#' @rdname registry
#' @export
ggml_backend_device_register <- function(device) invisible(checked(rs_device_register(device)))

init_if_found <- function(device, params) if (!is.null(device)) ggml_backend_dev_init(device, params)
