# UMAP of 50 principal components of Fashion-MNIST's 10,000 test images, beside uwot. Prints the seconds of each, the
# share of every image's 15 nearest neighbours that stay so, and the share of those in the layout that have its label.
# Usage: Rscript umap.R [THREADS]

library(ggmlrs)
threads <- as.integer(c(commandArgs(TRUE), 2)[1])
invisible(ggml_set_n_threads(threads))
read_bytes <- function(name, header) {
  file <- gzfile(file.path("/usr/share/datasets/fashion-mnist", name), "rb")
  on.exit(close(file))
  as.integer(readBin(file, "raw", 1e7)[-seq_len(header)])
}
labels <- read_bytes("t10k-labels-idx1-ubyte.gz", 8)
scores <- RunGGML(matrix(read_bytes("t10k-images-idx3-ubyte.gz", 16), 784), device = "cpu")$embedding
neighbours <- function(points) as.matrix(array_knn(points, k = 16)$indices)[, -1]
before <- neighbours(scores)

report <- function(name, work) {
  seconds <- system.time(layout <- work())[["elapsed"]]
  after <- neighbours(layout)
  kept <- mean((after * 1e5 + row(after)) %in% (before * 1e5 + row(before)))
  cat(sprintf("%s\t%.2f\t%.3f\t%.3f\n", name, seconds, kept, mean(labels[after] == labels)))
}

set.seed(1)
report("uwot", function() uwot::umap(scores, min_dist = 0.1, n_epochs = 200, n_threads = threads))
report("ggmlrs", function() RunGGML(t(scores), "umap", device = "cpu")$embedding)
