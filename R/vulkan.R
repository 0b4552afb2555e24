#' Vulkan GPUs
#'
#' Lists and opens the GPUs that have a Vulkan 1.2 driver. The driver is looked for when a function first asks for
#' devices. If there is none, `ggml_vulkan_available()` is `FALSE`, `ggml_vulkan_status()` says why, and the CPU still
#' works.
#'
#' The environment variable `GGML_VK_VISIBLE_DEVICES`, a list of the driver's indices such as `"0,2"`, chooses the
#' devices. Software devices are listed only when it names them. An index may repeat: `"0,0"` opens one device as two.
#'
#' With `GGML_VK_DISABLE_COOPMAT2` set to anything, NVIDIA's cooperative matrices 2 are not used, and with
#' `GGML_VK_DISABLE_COOPMAT` no cooperative matrices are. All three are read once, when devices are first asked for.
#'
#' `ggml_vulkan_shutdown()` lets go of the devices that nothing is using. A clean exit does not need it.
#' @param device A device, by its index from 0 or by its name, such as `"Vulkan0"`.
#' @param backend A [backend][backends].
#' @param hard,status Taken for the sake of ggmlR's scripts. The process is never ended, so `hard = TRUE` warns.
#' @returns
#' * `ggml_vulkan_available()`, `ggml_vulkan_is_backend()`: `TRUE` or `FALSE`.
#' * `ggml_vulkan_hard_exit_available()`: `FALSE`.
#' * `ggml_vulkan_device_count()`: an integer.
#' * `ggml_vulkan_list_devices()`: for each device, a list of its `index`, `name`, `free_memory` and `total_memory`.
#' * `ggml_vulkan_device_description()`, `ggml_vulkan_backend_name()`: a string.
#' * `ggml_vulkan_device_memory()`: a list of the `free` and `total` bytes.
#' * `ggml_vulkan_device_caps()`: a list of what the hardware offers, under ggmlR's names. `coopmat1_fa_support` says
#'   that its cooperative matrices are 16 by 16 by 16, and `subgroup_no_shmem` that a subgroup can sum without shared
#'   memory.
#' * `ggml_vulkan_init()`: a backend.
#' * The others: `NULL`, invisibly.
#' @seealso [ggml_diagnose()], which says what to install
#' @name vulkan
#' @examples
#' ggml_vulkan_status()
#' if (ggml_vulkan_available()) {
#'   gpu <- ggml_vulkan_init(0)
#'   print(gpu)
#'   ggml_vulkan_free(gpu)
#' }
NULL

#' @rdname vulkan
#' @export
ggml_vulkan_available <- function() checked(rs_vulkan_count()) > 0

#' @rdname vulkan
#' @export
ggml_vulkan_status <- function() {
  devices <- vulkan_devices()
  reason <- checked(rs_vulkan_absence())
  describe <- function(device) {
    gib <- c(device$free_memory, device$total_memory) / 2^30
    sprintf("  [%d] %s, %.2f of %.2f GiB free", device$index, device$name, gib[1], gib[2])
  }
  writeLines(c(
    if (is.null(reason)) "Vulkan: AVAILABLE" else "Vulkan: NOT AVAILABLE",
    paste("Devices:", length(devices)),
    vapply(devices, describe, ""),
    sprintf("Reason: %s.", reason)
  ))
}

#' @rdname vulkan
#' @export
ggml_vulkan_device_count <- function() checked(rs_vulkan_count())

#' @rdname vulkan
#' @export
ggml_vulkan_list_devices <- function() vulkan_devices()

#' @rdname vulkan
#' @export
ggml_vulkan_device_description <- function(device = 0L) checked(rs_vulkan_property(device, "description"))

#' @rdname vulkan
#' @export
ggml_vulkan_device_memory <- function(device = 0L) checked(rs_vulkan_property(device, "memory"))

#' @rdname vulkan
#' @export
ggml_vulkan_device_caps <- function(device = 0L) checked(rs_vulkan_property(device, "caps"))

#' @rdname vulkan
#' @export
ggml_vulkan_init <- function(device = 0L) ggml_backend_open("vulkan", checked(rs_vulkan_index(device, "device")))

#' @rdname vulkan
#' @export
ggml_vulkan_is_backend <- function(backend) checked(rs_vulkan_is_backend(backend))

#' @rdname vulkan
#' @export
ggml_vulkan_backend_name <- function(backend) ggml_backend_name(backend)

#' @rdname vulkan
#' @export
ggml_vulkan_free <- function(backend) invisible(checked(rs_backend_free(backend)))

#' @rdname vulkan
#' @export
ggml_vulkan_shutdown <- function(hard = FALSE, status = 0L) {
  if (checked(rs_vulkan_shutdown(hard, status))) {
    warning("`ggml_vulkan_shutdown()`: there is no hard exit, as a clean one needs none. Use `quit()`.", call. = FALSE)
  }
  invisible()
}

#' @rdname vulkan
#' @export
ggml_vulkan_hard_exit_available <- function() FALSE

vulkan_devices <- function() {
  devices <- list()
  for (index in seq_len(checked(rs_vulkan_count())) - 1L) {
    memory <- checked(rs_vulkan_property(index, "memory"))
    devices[[paste0("device_", index)]] <- list(
      index = index,
      name = checked(rs_vulkan_property(index, "description")),
      free_memory = memory$free,
      total_memory = memory$total
    )
  }
  devices
}
