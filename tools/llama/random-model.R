# Runs a seeded random model of SmolLM2-135M's shape on a device and on the CPU, and compares them. It needs only base R
# and the installed package.
#
# Usage: Rscript tools/llama/random-model.R DEVICE [STEPS]    DEVICE is a name such as Vulkan0. STEPS is 64 by default.

library(ggmlrs)
arguments <- commandArgs(trailingOnly = TRUE)
device <- if (length(arguments) %in% 1:2) ggml_backend_dev_by_name(arguments[1])
if (is.null(device)) stop("usage: Rscript random-model.R DEVICE [STEPS], with a device that exists.", call. = FALSE)
steps <- as.integer(c(arguments[-1], 64)[1])
llama <- new.env()
sys.source(system.file("examples", "llama-model.R", package = "ggmlrs"), llama)
options(ggmlrs.progress = Inf)

set.seed(1)
ctx <- ggml_init(2^30)
random <- function(rows, columns) {
  tensor <- ggml_new_tensor_2d(ctx, GGML_TYPE_F16, rows, columns)
  ggml_set_f32(tensor, runif(rows * columns, -1, 1) * sqrt(3 / rows))
  tensor
}
gains <- function() runif(576, 0.5, 1.5)
weights <- list(token_embd.weight = random(576, 49152), output_norm.weight = gains())
for (layer in 0:29) {
  own <- list(
    attn_norm = gains(), attn_q = random(576, 576), attn_k = random(576, 192), attn_v = random(576, 192),
    attn_output = random(576, 576), ffn_norm = gains(), ffn_gate = random(576, 1536), ffn_up = random(576, 1536),
    ffn_down = random(1536, 576)
  )
  weights[sprintf("blk.%d.%s.weight", layer, names(own))] <- own
}
metadata <- list(
  general.architecture = "llama", llama.block_count = 30, llama.context_length = 8192, llama.embedding_length = 576,
  llama.attention.head_count = 9, llama.attention.head_count_kv = 3, llama.rope.freq_base = 1e5,
  llama.attention.layer_norm_rms_epsilon = 1e-5
)
prompt <- sample(49152, 32) - 1

# The types that Q4_K_M gives this shape, where only ffn_down has rows of whole K blocks.
mixed <- function(name, shape) {
  is_finer <- grepl("token_embd|[02468][.](attn_v|ffn_down)", name)
  if (length(shape) > 1) (if (shape[1] %% 256 == 0) c("q4_K", "q6_K") else c("q5_0", "q8_0"))[1 + is_finer]
}

# Greedy tokens and their logits. With `followed`, those tokens are fed in place of its own, so that one difference does
# not spoil the later steps. The speed is the best of further runs, which read no logits. There are enough for an idle
# GPU to raise its clock.
generate <- function(path, backend, followed = NULL) {
  model <- llama$read_model(path, backend)
  session <- llama$new_session(model, length(prompt) + steps)
  tokens <- session$feed(prompt)
  logits <- list(session$logits())
  for (step in seq_len(steps - 1)) {
    tokens[step + 1] <- session$feed((if (is.null(followed)) tokens else followed)[step])
    logits[[step + 1]] <- session$logits()
  }
  seconds <- replicate(if (ggml_backend_is_host(backend)) 3 else 30, {
    session <- llama$new_session(model, length(prompt) + steps + 1)
    token <- session$feed(session$feed(prompt))
    system.time(for (step in seq_len(steps)) token <- session$feed(token))[["elapsed"]]
  })
  list(tokens = tokens, logits = do.call(cbind, logits), speed = steps / min(seconds))
}

backends <- list(ggml_backend_cpu_init(), ggml_backend_dev_init(device))
writeLines(vapply(backends, format, ""))
types <- list(F16 = NULL, Q8_0 = "q8_0", Q4_K_M = mixed)
for (name in names(types)) {
  path <- ggml_write_tensors(weights, tempfile(fileext = ".gguf"), metadata, types[[name]])
  cpu <- generate(path, backends[[1]])
  other <- generate(path, backends[[2]], cpu$tokens)
  cosines <- colSums(cpu$logits * other$logits) / sqrt(colSums(cpu$logits^2) * colSums(other$logits^2))
  writeLines(sprintf(
    "%-6s least cosine %.7f, %d of %d greedy tokens the same (%d distinct), tokens a second: CPU %.1f, %s %.1f",
    name, min(cosines), sum(cpu$tokens == other$tokens), steps, length(unique(cpu$tokens)), cpu$speed, arguments[1],
    other$speed
  ))
  unlink(path)
}
