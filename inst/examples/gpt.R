# Trains a small GPT on the characters of a text, and has it write some more.
# Usage: Rscript gpt.R [FILE] [STEPS]    The default text is the licence that comes with R.

library(ggmlrs)

arguments <- commandArgs(TRUE)
path <- c(arguments, file.path(R.home("share"), "licenses", "GPL-3"))[1]
steps <- if (length(arguments) > 1) as.integer(arguments[2]) else 1000
characters <- factor(strsplit(gsub("\\s+", " ", paste(readLines(path, warn = FALSE), collapse = " ")), "")[[1]])
text <- as.integer(characters)

width <- 96
heads <- 3
context <- 64
batch <- 16

set.seed(1)
new_weight <- function(from, to) ggml_array(matrix(rnorm(from * to, sd = 0.03), from))
new_block <- function() {
  list(
    query = new_weight(width, width), key = new_weight(width, width), value = new_weight(width, width),
    out = new_weight(width, width), up = new_weight(width, 4 * width), down = new_weight(4 * width, width)
  )
}
parameters <- list(
  tokens = new_weight(width, nlevels(characters)), blocks = replicate(3, new_block(), simplify = FALSE),
  out = new_weight(width, nlevels(characters))
)

# From tokens, by time and batch, to the logits of each next one.
gpt <- function(p, tokens) {
  x <- array_embedding(tokens, p$tokens)
  for (block in p$blocks) {
    h <- array_rms_norm(x)
    turned <- function(weight) array_rope(array_dense(h, weight), heads)
    attended <- array_attention(
      turned(block$query), turned(block$key), array_dense(h, block$value), heads, causal = TRUE
    )
    x <- x + array_dense(attended, block$out)
    x <- x + array_dense(array_gelu(array_dense(array_rms_norm(x), block$up)), block$down)
  }
  array_dense(array_rms_norm(x), p$out)
}

loss <- function(p, tokens, following) array_cross_entropy(gpt(p, tokens), following)
rate <- array_cosine_schedule(4e-3, steps, warmup = steps %/% 20)
trainer <- array_trainer(loss, parameters, array_adamw(rate, clip_norm = 1))
for (step in seq_len(steps)) {
  positions <- outer(seq_len(context), sample(length(text) - context, batch) - 1, "+")
  value <- trainer$step(matrix(text[positions], context), matrix(text[positions + 1], context))
  if (step == 1 || step %% 100 == 0) cat(sprintf("Step %d: loss %.3f\n", step, as.numeric(value)))
}

trained <- trainer$parameters()
next_shares <- array_compile(function(tokens) array_softmax(gpt(trained, tokens)[, context] / 0.7))
written <- text[seq_len(context)]
for (count in 1:400) {
  written <- c(written, sample(nlevels(characters), 1, prob = as.numeric(next_shares(tail(written, context)))))
}
writeLines(strwrap(paste(levels(characters)[written], collapse = "")))
