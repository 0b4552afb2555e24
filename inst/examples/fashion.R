# Trains a convolutional network on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), and plots its history.
# Usage: Rscript fashion.R [FOLDER]    The folder has the data's four .gz files, as Debian's dataset-fashion-mnist does.

library(ggmlrs)

folder <- c(commandArgs(TRUE), "/usr/share/datasets/fashion-mnist")[1]
kinds <- c("T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")

# A file has the number of its axes in its fourth byte, then their extents, and then a byte for each value.
read_idx <- function(name) {
  path <- file.path(folder, name)
  if (!file.exists(path)) stop("There is no file ", path, ". Give the folder of Fashion-MNIST as an argument.")
  file <- gzfile(path, "rb")
  on.exit(close(file))
  dims <- readBin(file, "integer", as.integer(readBin(file, "raw", 4)[4]), endian = "big")
  aperm(array(readBin(file, "raw", prod(dims)), rev(dims)))
}

read_set <- function(prefix) {
  list(
    x = read_idx(paste0(prefix, "-images-idx3-ubyte.gz")),
    y = factor(as.integer(read_idx(paste0(prefix, "-labels-idx1-ubyte.gz"))), 0:9, kinds)
  )
}
training <- read_set("train")
test <- read_set("t10k")

# The images stay bytes on the device, so the first layer scales each batch.
rescale <- ggml_layer_custom(function(ctx, x) ggml_scale(ctx, x, 1 / 255))

set.seed(1)
model <- ggml_model_sequential() |>
  ggml_layer_reshape(c(28, 28, 1), input_shape = c(28, 28)) |>
  rescale() |>
  ggml_layer_conv_2d(32, 3, "relu") |>
  ggml_layer_max_pooling_2d() |>
  ggml_layer_conv_2d(64, 3, "relu") |>
  ggml_layer_max_pooling_2d() |>
  ggml_layer_flatten() |>
  ggml_layer_dropout(0.25) |>
  ggml_layer_dense(128, "relu") |>
  ggml_layer_dense(10, "softmax") |>
  ggml_compile(learning_rate = 0.002) |>
  ggml_fit(
    training$x, training$y,
    epochs = 6, batch_size = 128, validation_split = 0.05, callbacks = list(ggml_schedule_cosine_decay())
  )

cat(sprintf("Accuracy on the test set: %.1f%%\n", 100 * ggml_evaluate(model, test$x, test$y)$accuracy))
if (!interactive()) pdf("fashion.pdf", 8, 3.5)
plot(model$history)
