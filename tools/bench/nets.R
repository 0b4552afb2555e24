# The workloads of nets-peer.py. Prints one line a workload: name and median milliseconds, and the peak of megabytes.
# A line for ggml_fit() has the milliseconds of its batch, and those of the bare step.
# Usage: Rscript nets.R cpu|gpu THREADS [PATTERN]

library(ggmlrs)
arguments <- c(commandArgs(TRUE), "")
device <- arguments[1]
invisible(ggml_set_n_threads(as.integer(arguments[2])))
set.seed(1)

size <- function(on_gpu, on_cpu) if (device == "gpu") on_gpu else on_cpu
on_device <- function(values, dims = NULL) ggml_array(`dim<-`(values, dims), device = device)
normals <- function(...) on_device(rnorm(prod(...)), c(...))
tokens <- function(count, ...) on_device(as.double(sample(count, prod(...), TRUE)), c(...))
new_weight <- function(...) normals(...) / sqrt(prod(head(c(...), -1)))
new_dense <- function(from, to) list(weight = new_weight(from, to), bias = on_device(numeric(to)))
new_norm <- function(width) list(weight = on_device(rep(1, width)), bias = on_device(numeric(width)))
dense <- function(x, p) array_dense(x, p$weight, p$bias)
layer_norm <- function(x, p) array_layer_norm(x, p$weight, p$bias)

# A model has its `parameters`, a batch `x`, and `forward(p, x, norm)`, where `norm(x, p, name)` is a batch norm.

tabular <- function() {
  forward <- function(p, x, norm) {
    for (layer in p[1:2]) x <- array_dropout(array_relu(dense(x, layer)), 0.2)
    dense(x, p[[3]])
  }
  list(parameters = Map(new_dense, c(30, 128, 64), c(128, 64, 2)), x = normals(30, 32), forward = forward)
}

mlp <- function() {
  width <- size(1024, 256)
  list(
    parameters = Map(new_dense, c(784, width, width), c(width, width, 10)), x = normals(784, size(1024, 128)),
    forward = function(p, x, norm) dense(array_relu(dense(array_relu(dense(x, p[[1]])), p[[2]])), p[[3]])
  )
}

convnet <- function() {
  new_conv <- function(from, to) list(weight = new_weight(3, 3, from, to), bias = on_device(numeric(to)))
  forward <- function(p, x, norm) {
    for (layer in p[1:2]) x <- array_max_pool(array_relu(array_conv(x, layer$weight, layer$bias)), 2)
    dense(array_dropout(`dim<-`(x, c(1600, dim(x)[4])), 0.5), p[[3]])
  }
  parameters <- list(new_conv(1, 32), new_conv(32, 64), new_dense(1600, 10))
  list(parameters = parameters, x = normals(28, 28, 1, size(512, 128)), forward = forward)
}

resnet18 <- function() {
  new_conv <- function(side, from, to) c(list(kernel = new_weight(side, side, from, to)), new_norm(to))
  new_block <- function(from, to) {
    list(first = new_conv(3, from, to), second = new_conv(3, to, to), skip = if (from != to) new_conv(1, from, to))
  }
  widths <- c(64, 64, 64, 128, 128, 256, 256, 512, 512)
  forward <- function(p, x, norm) {
    conv <- function(x, p, stride, ...) {
      norm(array_conv(x, p$kernel, stride = stride, padding = nrow(p$kernel) %/% 2), p, paste(...))
    }
    x <- array_max_pool(array_relu(conv(x, p$stem, 2, "stem")), 3, 2, 1)
    for (at in seq_along(p$blocks)) {
      block <- p$blocks[[at]]
      stride <- if (is.null(block$skip)) 1 else 2
      main <- conv(array_relu(conv(x, block$first, stride, at, "first")), block$second, 1, at, "second")
      x <- array_relu(main + if (stride == 1) x else conv(x, block$skip, 2, at, "skip"))
    }
    dense(array_mean(x, 1:2), p$out)
  }
  blocks <- Map(new_block, head(widths, -1), widths[-1])
  parameters <- list(stem = new_conv(7, 3, 64), blocks = blocks, out = new_dense(512, 1000))
  list(parameters = parameters, x = normals(224, 224, 3, size(64, 4)), forward = forward)
}

lstm <- function() {
  forward <- function(p, x, norm) {
    dense(array_lstm(array_embedding(x, p$words), p$inputs$weight, p$state, p$inputs$bias)$state$hidden, p$out)
  }
  parameters <- list(
    words = normals(128, 10000), inputs = new_dense(128, 512), state = new_weight(128, 512), out = new_dense(128, 2)
  )
  list(parameters = parameters, x = tokens(10000, 200, size(128, 32)), forward = forward)
}

new_transformer <- function(words, layers, width) {
  new_block <- function(layer) {
    list(
      norms = list(new_norm(width), new_norm(width)), qkv = new_dense(width, 3 * width), out = new_dense(width, width),
      up = new_dense(width, 4 * width), down = new_dense(4 * width, width)
    )
  }
  list(words = normals(width, words), blocks = lapply(seq_len(layers), new_block))
}

transformer <- function(p, x, heads, causal) {
  x <- array_embedding(x, p$words)
  for (block in p$blocks) {
    # Attention gets the type of the weights, which all values have in the peer.
    qkv <- array_cast(dense(layer_norm(x, block$norms[[1]]), block$qkv), array_type(block$qkv$weight))
    parts <- lapply(0:2, function(part) qkv[part * nrow(x) + seq_len(nrow(x)), , , drop = FALSE])
    x <- x + dense(array_attention(parts[[1]], parts[[2]], parts[[3]], heads, causal), block$out)
    x <- x + dense(array_gelu(dense(layer_norm(x, block$norms[[2]]), block$up)), block$down)
  }
  x
}

gpt <- function() {
  layers <- size(6, 4)
  width <- size(384, 128)
  list(
    parameters = c(new_transformer(65, layers, width), list(norm = new_norm(width), out = new_dense(width, 65))),
    x = tokens(65, size(256, 64), size(64, 12)),
    forward = function(p, x, norm) dense(layer_norm(transformer(p, x, layers, TRUE), p$norm), p$out)
  )
}

minilm <- function() {
  list(
    parameters = new_transformer(30522, 6, 384), x = tokens(30522, 128, size(256, 8)),
    forward = function(p, x, norm) transformer(p, x, 12, FALSE)
  )
}

# A list of the model's `output`, and the `running` statistics of its batch norms.
run_model <- function(model, p, x, running, training) {
  norm <- function(x, p, name) {
    result <- array_batch_norm(x, p$weight, p$bias, running[[name]], training)
    running[[name]] <<- result$running
    result$output
  }
  list(output = model$forward(p, x, norm), running = running)
}

work_of <- function(kind, model, precision) {
  first <- run_model(model, model$parameters, model$x, list(), TRUE)
  if (kind == "infer") {
    parameters <- rapply(model$parameters, function(x) array_cast(x, precision), "ggml_array", how = "replace")
    forward <- array_compile(function(x) run_model(model, parameters, x, first$running, FALSE)$output)
    return(function() forward(model$x))
  }
  loss <- function(p, running, x, labels) {
    result <- run_model(model, p, x, running, TRUE)
    list(array_cross_entropy(result$output, labels), state = result$running)
  }
  trainer <- array_trainer(loss, model$parameters, array_adamw(), first$running, precision)
  labels <- tokens(2, prod(dim(first$output)[-1]))
  function() trainer$step(model$x, labels)
}

measure <- function(kind, model, precision) {
  name <- paste(kind, model, precision, sep = "_")
  if (!grepl(arguments[3], name)) {
    return(invisible())
  }
  work <- work_of(kind, get(model)(), precision)
  once <- function() {
    start <- Sys.time()
    work()
    as.numeric(Sys.time() - start, units = "secs") * 1e3
  }
  replicate(3, once())
  # An idle GPU lowers its clock, and takes a while to raise it again.
  warm <- Sys.time() + if (device == "gpu") 1 else 0
  while (Sys.time() < warm) once()
  ms <- median(replicate(min(300, max(5, 1000 / once())), once()))
  cat(sprintf("%s\t%.3f\t%.0f\n", name, ms, max(attr(array_profile(work()), "memory")$peak) / 2^20))
}

# The time of each batch of ggml_fit(), and that of the bare step, which takes turns with it.
measure_fit <- function(name, model, classes, batches) {
  if (!grepl(arguments[3], paste0("fit_", name))) {
    return(invisible())
  }
  bare <- get(name)()
  step <- work_of("train", bare, "f32")
  rows <- tail(dim(bare$x), 1)
  x <- array(rnorm(length(bare$x) * batches), c(rows * batches, model$input_shape))
  seconds <- function(code) system.time(code, gcFirst = FALSE)[["elapsed"]]
  times <- NULL
  timer <- list(
    on_epoch_begin = function(epoch, logs, state) state$start <- proc.time()[["elapsed"]],
    on_epoch_end = function(epoch, logs, state) {
      times <<- rbind(times, c(proc.time()[["elapsed"]] - state$start, seconds(for (batch in seq_len(batches)) step())))
    }
  )
  model <- ggml_compile(
    ggml_layer_dense(model, classes, "softmax"), backend = size("vulkan", "cpu"), weight_decay = 0.01
  )
  ggml_fit(model, x, factor(sample(classes, nrow(x), TRUE)), 10, rows, verbose = 0, callbacks = list(timer))
  ms <- apply(times[-1, ], 2, median) / batches * 1e3
  cat(sprintf("fit_%s\t%.3f\t%.3f\n", name, ms[1], ms[2]))
}

for (model in c("tabular", "mlp", "convnet", "resnet18", "lstm", "gpt")) measure("train", model, "f32")
for (model in size(c("resnet18", "gpt"), NULL)) measure("train", model, "bf16")
for (model in c("resnet18", "minilm")) {
  for (precision in size(c("f32", "f16"), "f32")) measure("infer", model, precision)
}

measure_fit("tabular", ggml_pop_layer(ggml_default_mlp(30, 2)), 2, 1000)
ggml_model_sequential() |>
  ggml_layer_conv_2d(32, 3, "relu", c(28, 28, 1)) |>
  ggml_layer_max_pooling_2d() |>
  ggml_layer_conv_2d(64, 3, "relu") |>
  ggml_layer_max_pooling_2d() |>
  ggml_layer_flatten() |>
  ggml_layer_dropout(0.5) |>
  measure_fit(name = "convnet", 10, 20)
