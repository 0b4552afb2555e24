skip_without_gpus <- function(count = 1) {
  skip_if(ggml_vulkan_device_count() < count, paste("needs", count, "Vulkan device(s)"))
}

# A Vulkan backend. `switches` are the engine's test switches, which it reads when a backend is opened.
open_gpu <- function(index = 0, switches = Sys.getenv("GGMLRS_VK_TEST")) {
  skip_without_gpus(index + 1)
  withr::with_envvar(c(GGMLRS_VK_TEST = switches), ggml_vulkan_init(index))
}

# One test on the CPU and one on Vulkan. `body` takes the backend.
test_on_devices <- function(description, body) {
  test_that(paste(description, "on the CPU"), {
    body(ggml_backend_cpu_init())
  })
  test_that(paste(description, "on Vulkan"), {
    body(open_gpu())
  })
}

# Runs `code` in a new R process, after loading the package. Gives its lines of output, of both streams.
in_child <- function(code, env = character()) {
  script <- withr::local_tempfile(fileext = ".R")
  writeLines(c("library(ggmlrs)", deparse(substitute(code))), script)
  libraries <- paste(.libPaths(), collapse = .Platform$path.sep)
  withr::local_envvar(c(R_LIBS = libraries, R_TESTS = NA, VK_INSTANCE_LAYERS = "", env))
  rscript <- file.path(R.home("bin"), "Rscript")
  output <- suppressWarnings(system2(rscript, c("--vanilla", shQuote(script)), stdout = TRUE, stderr = TRUE))
  expect(is.null(attr(output, "status")), paste(c("The process failed:", output), collapse = "\n"))
  output
}
