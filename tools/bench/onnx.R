# Times the models that onnx-peer.py has put in a folder, from R's values to R's values. Prints each name and its median
# milliseconds. On a GPU the batches are larger, and the values stay there.
# Usage: Rscript onnx.R FOLDER cpu|gpu THREADS [PATTERN]

library(ggmlrs)
arguments <- c(commandArgs(TRUE), "")
device <- arguments[2]
invisible(ggml_set_n_threads(as.integer(arguments[3])))

measure <- function(name, model, inputs, type = NULL) {
  if (!grepl(arguments[4], name)) {
    return(invisible())
  }
  f <- onnx_function(file.path(arguments[1], paste0(model, ".onnx")), device, type)
  work <- function() as.double(do.call(f, inputs)[[1]])
  if (device == "gpu") {
    inputs <- lapply(inputs, function(x) ggml_array(x, device = "gpu"))
    work <- function() do.call(f, inputs)
  }
  times <- numeric()
  while (length(times) < 8 || sum(times[-1]) < 1.5) {
    start <- Sys.time()
    work()
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  cat(sprintf("%s\t%.3f\n", name, 1e3 * median(times[-(1:3)])))
  if (nzchar(Sys.getenv("GGMLRS_BENCH_PROFILE"))) print(array_profile(work()), n = 25)
}

tokens <- function(samples, count) {
  lapply(list(sample(30000, samples * count, TRUE), 1L, 0L), matrix, samples, count)
}
images <- function(samples) list(array(rnorm(samples * 3 * 224^2), c(samples, 3, 224, 224)))

if (device == "gpu") {
  for (type in c("f32", "f16")) {
    measure(paste0("minilm_", type), "model", tokens(256, 128), type)
    measure(paste0("resnet18_", type), "resnet18", images(64), type)
  }
} else {
  for (kind in c("f32", "int8")) {
    model <- if (kind == "f32") "model" else "model_quantized"
    measure(sprintf("minilm_%s_1x16", kind), model, tokens(1, 16))
    measure(sprintf("minilm_%s_8x128", kind), model, tokens(8, 128))
  }
  for (network in c("resnet18", "mobilenet_v3_small")) measure(network, network, images(1))
}
