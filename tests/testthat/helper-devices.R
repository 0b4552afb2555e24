skip_without_gpus <- function(count = 1) {
  skip_if(ggml_vulkan_device_count() < count, paste("needs", count, "Vulkan device(s)"))
}

# A Vulkan backend. `switches` are the engine's test switches, which it reads when a backend is opened.
open_gpu <- function(index = 0, switches = Sys.getenv("GGMLRS_VK_TEST")) {
  skip_without_gpus(index + 1)
  withr::with_envvar(c(GGMLRS_VK_TEST = switches), ggml_vulkan_init(index))
}

# The CPU and the first Vulkan device, unless the environment names others, such as "CPU" or "Vulkan0:coopmat".
tested_devices <- function() strsplit(Sys.getenv("GGMLRS_TEST_DEVICES", "CPU,Vulkan0"), ",")[[1]]

# One test on the CPU and one on Vulkan, where these are tested. `body` takes the backend.
test_on_devices <- function(description, body, devices = tested_devices()) {
  if (any(startsWith(devices, "CPU"))) {
    test_that(paste(description, "on the CPU"), {
      body(ggml_backend_cpu_init())
    })
  }
  if (any(startsWith(devices, "Vulkan"))) {
    test_that(paste(description, "on Vulkan"), {
      body(open_gpu())
    })
  }
}

# The same, for work that is too large for a software GPU, except in a search.
test_on_fast_devices <- function(description, body) {
  devices <- tested_devices()
  if (ggml_vulkan_available() && is_sampled(open_gpu())) devices <- devices[startsWith(devices, "CPU")]
  test_on_devices(description, body, devices)
}

# One test for each set of kernels of each tested device.
test_on_implementations <- function(description, body) {
  for (choice in strsplit(tested_devices(), ":")) {
    name <- choice[1]
    device <- ggml_backend_dev_by_name(name)
    all <- if (is.null(device)) "default" else ggml_backend_dev_get_impls(device)[-1]
    for (impl in if (length(choice) > 1) choice[2] else all) {
      test_that(sprintf("%s on %s (%s)", description, name, impl), {
        if (name != "CPU") skip_without_gpus()
        body(ggml_backend_dev_init_with_impl(device, impl))
      })
    }
  }
}

# Whether it multiplies on cooperative matrices, which take 16-bit operands.
rounds <- function(backend) startsWith(ggml_backend_get_impl(backend), "coopmat")

# Whether it is a real GPU. That has kernels which only large shapes reach, and compiles many variants quickly.
is_hardware <- function(backend) !ggml_backend_is_host(backend) && has_hardware()

has_hardware <- function() !ggml_backend_is_host(ggml_backend_open()) && !nzchar(Sys.getenv("GGMLRS_PROFILE"))

# A software GPU takes up to seconds to compile each variant of a shader, so it gets a sample of the cases.
# tools/search gives it all. `device` is a backend, or "cpu".
is_sampled <- function(device) {
  !is.character(device) && !ggml_backend_is_host(device) && !is_hardware(device) &&
    Sys.getenv("GGMLRS_TEST_CASES") != "all"
}

# The cases for `device`: all, or one in `step`. A loop passes its count as `turn`, so that every case comes up.
affordable <- function(cases, device, step, turn = 1) {
  if (is_sampled(device)) cases[(seq_along(cases) - turn) %% step == 0] else cases
}

gpu_features <- function() strsplit(ggml_backend_devices()$features[1], ", ")[[1]]

skip_without_glslc <- function() skip_if(!nzchar(Sys.which("glslc")), "needs glslc")

new_manager <- function() {
  skip_without_gpus()
  skip_without_glslc()
  vk_manager()
}

# A shader with a `buffer` of each type in `buffers`, whose `body` is given the invocation's index as `i`.
glsl <- function(buffers, body, head = "") {
  blocks <- sprintf(
    "layout(binding = %1$d) buffer B%1$d { %2$s %3$s[]; };", seq_along(buffers) - 1L, buffers, names(buffers)
  )
  c("#version 450", head, blocks, "void main() {", "  uint i = gl_GlobalInvocationID.x;", body, "}")
}

add_one <- glsl(c(a = "float"), "a[i] += 1;")
multiply <- glsl(c(a = "float", b = "float", c = "float"), "c[i] = a[i] * b[i];")

record_all <- function(seq, ...) Reduce(vk_record, list(...), seq)

# New R processes then find this package.
local_worker_libraries <- function(frame = parent.frame()) {
  libraries <- paste(.libPaths(), collapse = .Platform$path.sep)
  withr::local_envvar(R_LIBS = libraries, R_TESTS = NA, VK_INSTANCE_LAYERS = "", .local_envir = frame)
}

# Gives the lines of output, of both streams, with a `status` if it failed.
run_rscript <- function(arguments, env = character()) {
  local_worker_libraries()
  if (length(env) > 0) withr::local_envvar(env)
  rscript <- file.path(R.home("bin"), "Rscript")
  suppressWarnings(system2(rscript, c("--vanilla", shQuote(arguments)), stdout = TRUE, stderr = TRUE))
}

# Runs `code` in a new R process, after loading the package. Gives its lines of output.
in_child <- function(code, env = character()) {
  script <- withr::local_tempfile(fileext = ".R")
  writeLines(c("library(ggmlrs)", deparse(substitute(code))), script)
  output <- run_rscript(script, env)
  expect(is.null(attr(output, "status")), paste(c("The process failed:", output), collapse = "\n"))
  output
}

# The engine's switches, with these added to those that are set.
with_switches <- function(...) c(GGMLRS_VK_TEST = paste(c(Sys.getenv("GGMLRS_VK_TEST"), ...), collapse = ","))

live_bytes <- function() sum(ggml_memory_usage()$bytes)

# Fills R's heap until the test ends, as many packages would. The engine then lets the most garbage wait. It also
# forgets the large calls of earlier tests, which would let more wait.
local_large_heap <- function(frame = parent.frame()) {
  assign(".nodes", vector("pairlist", 3e6), frame)
  ggml_release_memory()
}
