#' List and choose devices
#'
#' `ggml_backend_devices()` is the table of devices. Each pair of `backend` and `index` in it opens exactly that device
#' in `ggml_backend_open()`. `"best"` ranks discrete GPUs, then integrated ones, then the CPU, and leaves out software
#' Vulkan devices. A backend that this build lacks, such as `"cuda"`, is an error.
#'
#' `ggml_backend_list_devices()` prints the table for other programs to parse. Its JSON has `schema_version` 1 and a
#' list of `devices`, in which unknown values are `null`.
#'
#' An implementation is a set of kernels, such as `"avx2"`: see [ggml_backend_dev_get_impls()]. The choice belongs to
#' the backend that was opened. All backends of a device share its memory, and each may be freed alone.
#' @param backend For `ggml_backend_open()` and `ggml_backend_memory()`, `"best"`, `"cpu"` or `"vulkan"`, in any letter
#'   case. For the others, a [backend][backends].
#' @param device The index of a device of that backend, from 0, or a listed name such as `"Vulkan0"`.
#' @param impl The name of an implementation.
#' @param format `"text"` or `"json"`.
#' @returns
#' * `ggml_backend_devices()`: a data frame with the columns `registry`, `index`, `backend`, `name`, `description`,
#'   `type` (`"cpu"`, `"gpu"` or `"igpu"`), `pci_bus_id`, `free_bytes`, `total_bytes`, `driver` and `features`. The
#'   last is a list with commas, of `f64`, `integer_dot`, `coopmat`, `coopmat_bf16`, `coopmat2` and `unified_memory`
#'   for a GPU, and of `f64` and the SIMD instructions for the CPU.
#' * `ggml_backend_open()`: a backend.
#' * `ggml_backend_memory()`: a list of `available`, which says whether the driver reports its memory, `total_bytes`,
#'   `free_bytes` and `used_bytes`.
#' * `ggml_backend_list_devices()`: `NULL`, invisibly.
#' * `ggml_backend_type()`, `ggml_backend_get_impl()`: the strings that open such a backend.
#' * `ggml_backend_is_host()`, `ggml_backend_uses_host_graph_plan()`: `TRUE` for the CPU alone.
#' * `ggml_backend_get_device()`: a [device][registry].
#' * `ggml_backend_get_default_buffer_type()`: a buffer type, for [ggml_gallocr_new()].
#' @name devices
#' @examples
#' ggml_backend_devices()
#' ggml_backend_list_devices()
#' backend <- ggml_backend_open("cpu", impl = "scalar")
#' ggml_backend_get_impl(backend)
#' ggml_backend_memory("cpu")$total_bytes
NULL

#' @rdname devices
#' @export
ggml_backend_devices <- function() list2DF(checked(rs_device_listing("columns")))

#' @rdname devices
#' @export
ggml_backend_open <- function(backend = "best", device = 0L, impl = "default") {
  device <- checked(rs_device_select(backend, device))
  opened <- checked(rs_backend_open(device, impl, NULL))
  if (is.null(opened)) must_be("impl", one_of(ggml_backend_dev_get_impls(device)), impl)
  opened
}

#' @rdname devices
#' @export
ggml_backend_memory <- function(backend = "best", device = 0L) {
  bytes <- as.list(ggml_backend_dev_memory(checked(rs_device_select(backend, device))))
  list(
    available = bytes$total > 0, total_bytes = bytes$total, free_bytes = bytes$free,
    used_bytes = bytes$total - bytes$free
  )
}

#' @rdname devices
#' @export
ggml_backend_list_devices <- function(format = c("text", "json")) {
  writeLines(checked(rs_device_listing(as_choice(format, "format", c("text", "json")))), useBytes = TRUE)
}

#' @rdname devices
#' @export
ggml_backend_type <- function(backend) checked(rs_backend_property(backend, "option"))

#' @rdname devices
#' @export
ggml_backend_get_impl <- function(backend) checked(rs_backend_property(backend, "impl"))

#' @rdname devices
#' @export
ggml_backend_is_host <- function(backend) checked(rs_backend_property(backend, "is_host"))

#' @rdname devices
#' @export
ggml_backend_uses_host_graph_plan <- function(backend) ggml_backend_is_host(backend)

#' @rdname devices
#' @export
ggml_backend_get_device <- function(backend) checked(rs_backend_property(backend, "device"))

#' @rdname devices
#' @export
ggml_backend_get_default_buffer_type <- function(backend) checked(rs_backend_property(backend, "buffer_type"))

#' How `device = "auto"` chooses
#'
#' `"auto"` uses a GPU only where that should be faster than the CPU. It goes by the kind of hardware and the size of
#' the work, and never by a timing, so a program makes the same choices on each run. [ggml_diagnose()] shows which GPU
#' it would take. To overrule it, name a device.
#'
#' @section Which GPU:
#' In `"f32"`, `"f16"` and `"bf16"`, it is a discrete GPU, or else an integrated one that is Apple's or reports at least
#' six compute units, as most of AMD's do. Intel's integrated GPUs do not report their size, and are left out.
#'
#' In `"f64"`, it is only one of NVIDIA's cards for data centres. Other GPUs lack doubles, or are 16 to 64 times slower
#' with them than with floats.
#'
#' @section Which work:
#' An [array][ggml_array] goes to that GPU if it has at least 2^18 elements, or 2^20 for an integrated one, and takes at
#' most half of the GPU's memory. Any other starts on the CPU.
#'
#' An operation on arrays that `"auto"` left on the CPU still goes to the GPU if its result is that large and has 16
#' times the elements of its operands, as in `x - t(x)` or a draw of random numbers. So does a product of at least 2e7
#' multiplications, with 100 for each element that must be moved. [ggml_matmul()] has that rule too. An operation on
#' arrays of both devices runs on the GPU, and its result stays there.
#' @name automatic_device
#' @examples
#' array_device(ggml_array(1:10))
NULL
