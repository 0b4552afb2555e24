#' Report on this machine's devices
#'
#' Prints what a bug report about a GPU should contain. If there is no GPU, it says what to install.
#'
#' The report has the places where the Vulkan loader was sought, and every device that a driver has, with the reason
#' if it is not listed. For each listed GPU it gives the limits and the workarounds in force, and runs the known-answer
#' checks. Each device is then timed for about a second, after its shaders have been compiled.
#'
#' A known-answer check runs a family of kernels on a few small tasks. That also happens by itself, before the family's
#' first use on a device. If it fails, there is one warning, and plainer kernels or the CPU do that work from then on.
#' @returns The lines of the report, invisibly.
#' @seealso [ggml_backend_devices()], [automatic_device]
#' @examples
#' \donttest{
#' ggml_diagnose()
#' }
#' @export
ggml_diagnose <- function() {
  # A faulty driver may end the process, so each section is printed as soon as it is known.
  printed <- function(lines) {
    writeLines(lines)
    utils::flush.console()
    lines
  }
  report <- c(printed(system_section()), printed(loader_section()))
  devices <- ggml_backend_devices()
  for (row in seq_len(nrow(devices))) {
    device <- devices[row, ]
    report <- c(report, printed(device_section(device)))
    if (device$backend == "vulkan") report <- c(report, printed(unless_failing("Checks", check_lines(device$name))))
    report <- c(report, printed(unless_failing("Timing", timing_lines(device))))
  }
  invisible(c(report, printed(choice_section()), printed(advice_section(Sys.info()[["sysname"]]))))
}

indented <- function(lines, depth = 1) sprintf("%s%s", strrep("  ", depth), lines)

# A part of a device's section. An error is a finding, and must not cut the report short.
unless_failing <- function(title, lines) {
  failed <- function(error) paste("failed:", conditionMessage(error))
  c(indented(paste0(title, ":")), indented(tryCatch(lines, ggml_error = failed), 2))
}

system_section <- function() {
  variables <- Sys.getenv()
  variables <- variables[grepl("^(GGML_VK_|GGMLRS_|VK_|MVK_|VULKAN_SDK$|OMP_)", names(variables))]
  c(
    sprintf("ggmlrs %s, on R %s for %s", getNamespaceVersion("ggmlrs"), getRversion(), R.version$platform),
    indented(c(utils::osVersion, sprintf("%s=%s", names(variables), encodeString(as.vector(variables)))))
  )
}

loader_section <- function() {
  attempts <- checked(rs_diagnosis("loader"))
  found <- checked(rs_diagnosis("found"))
  devices <- sprintf(
    "[%d] %s (%s, Vulkan %s): %s", seq_along(found$status) - 1L, found$description, found$driver, found$vulkan,
    found$status
  )
  c(
    "", "Vulkan loader", indented(sprintf("%s: %s", attempts$path, attempts$outcome)),
    "", "Devices of the drivers", indented(if (length(devices) > 0) devices else "none")
  )
}

device_section <- function(device) {
  gib <- c(device$free_bytes, device$total_bytes) / 2^30
  heading <- c(
    "", sprintf("%s: %s", device$name, device$description),
    indented(sprintf("Memory: %.2f of %.2f GiB free", gib[1], gib[2])),
    indented(paste("Features:", if (nzchar(device$features)) device$features else "none")),
    indented(paste("Implementations:", toString(ggml_backend_dev_get_impls(device$name)[-1])))
  )
  if (device$backend != "vulkan") {
    return(c(heading, indented(paste("Threads:", ggml_get_n_threads()))))
  }
  limits <- checked(rs_gpu_diagnosis(device$name, "limits"))
  rows <- checked(rs_gpu_diagnosis(device$name, "workarounds"))
  workarounds <- sprintf("%s (%s): %s Source: %s.", rows$name, rows$drivers, rows$reason, rows$source)
  c(
    heading, indented(paste("Driver:", device$driver)),
    indented("Limits:"), indented(sprintf("%s: %.0f", limits$name, limits$value), 2),
    indented("Workarounds:"),
    strwrap(if (length(workarounds) > 0) workarounds else "none", 100, indent = 4, exdent = 6)
  )
}

check_lines <- function(name) {
  checks <- suppressWarnings(checked(rs_gpu_diagnosis(name, "checks")), "ggml_warning_device")
  outcomes <- ifelse(is.na(checks$failure), "passed", paste("FAILED:", checks$failure))
  sprintf("%s: %s (%.0f ms with compiling)", checks$name, outcomes, 1000 * checks$seconds)
}

# The seconds for one call of `work`, from a quarter of a second of calls. The first, which compiles, is not counted.
seconds_for <- function(work, budget = 0.25) {
  now <- function() checked(rs_microseconds()) / 1e6
  work()
  start <- now()
  calls <- 0
  while (calls == 0 || now() - start < budget) {
    work()
    calls <- calls + 1
  }
  (now() - start) / calls
}

# The size of a product is doubled for as long as it is quick, so a slow device is never given a long one.
product_line <- function(name, type) {
  product_of <- function(side) {
    x <- ggml_array(matrix(0.5, side, side), type, name)
    function() array_eval(array_product(x, x, c(FALSE, FALSE)))
  }
  side <- 256
  while (side < 2048 && seconds_for(product_of(side), 0) < 0.005) side <- 2 * side
  sprintf("%s product of side %d: %.1f GFLOP/s", toupper(type), side, 2 * side^3 / seconds_for(product_of(side)) / 1e9)
}

timing_lines <- function(device) {
  small <- ggml_array(1:100 / 2, device = device$name)
  large <- ggml_array(numeric(2^23), device = device$name)
  has_doubles <- "f64" %in% strsplit(device$features, ", ")[[1]]
  time_to_sum <- function(x) seconds_for(function() as.double(sum(x)))
  c(
    sprintf("a small sum, computed and read: %.0f microseconds", 1e6 * time_to_sum(small)),
    sprintf("a sum of 32 MiB: %.1f GB/s", 4 * length(large) / time_to_sum(large) / 1e9),
    product_line(device$name, "f32"),
    if (has_doubles) product_line(device$name, "f64")
  )
}

choice_section <- function() {
  names <- checked(rs_diagnosis("automatic"))
  c("", sprintf("For large work, device = \"auto\" takes %s in F32 and %s in F64.", names$f32, names$f64))
}

advice_section <- function(system) {
  if (!ggml_backend_is_host(ggml_backend_open())) {
    return(character())
  }
  reason <- checked(rs_vulkan_absence()) %or% "those that are listed are software devices, or have been lost"
  advice <- switch(system,
    Windows = c(
      "Install the current graphics driver from NVIDIA, AMD or Intel. It includes the loader, vulkan-1.dll.",
      "A driver from Windows Update may lack Vulkan, and a remote desktop may hide the GPU."
    ),
    Darwin = "Install MoltenVK 1.4 or later: brew install molten-vk, or brew upgrade molten-vk.",
    c(
      "Install the Vulkan loader and a driver. Mesa has those for AMD and Intel:",
      "  Debian, Ubuntu: sudo apt install libvulkan1 mesa-vulkan-drivers",
      "  Fedora: sudo dnf install vulkan-loader mesa-vulkan-drivers",
      "  Arch: sudo pacman -S vulkan-icd-loader vulkan-radeon vulkan-intel",
      "NVIDIA's own driver includes Vulkan. A container needs NVIDIA_DRIVER_CAPABILITIES=all, or /dev/dri."
    )
  )
  if (nzchar(Sys.getenv("GGML_VK_VISIBLE_DEVICES"))) {
    advice <- c("GGML_VK_VISIBLE_DEVICES is set, and may hide a GPU. If there is none without it:", advice)
  }
  c("", sprintf("There is no GPU: %s.", reason), indented(c(advice, "Then start R again. The CPU works meanwhile.")))
}
