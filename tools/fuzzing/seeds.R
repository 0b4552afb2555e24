# Writes a small file of each format, with every kind of value, into the folder that the argument names.

metadata <- structure(
  list(general.alignment = 8, text = "a", flag = TRUE, words = c("b", ""), ratio = 0.5, nest = list(1:2, list("c"))),
  types = c(ratio = "f32")
)
tensors <- list(a = matrix(1:64, 32), b = c(0.5, 1), empty = numeric())
folder <- commandArgs(trailingOnly = TRUE)
ggmlrs::ggml_write_tensors(tensors, file.path(folder, "seed.gguf"), metadata, type = "q4_0")
ggmlrs::ggml_write_tensors(tensors, file.path(folder, "seed.safetensors"), metadata)
file.copy(system.file("extdata", "linear.pth", package = "ggmlrs"), folder)
