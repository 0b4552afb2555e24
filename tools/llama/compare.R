# Compares the language model example with llama.cpp, as a black box: tokens, logits and split files. The Vulkan device
# is included if there is one. It exits with 1 if a check fails.
#
# Usage: Rscript tools/llama/compare.R PREFIX FOLDER [GGUF...]
# PREFIX has llama.cpp's bin/, lib/ and include/, as conda-forge installs them. FOLDER keeps the quantised models. The
# tokenizers of further GGUF files are compared too.

library(ggmlrs)
arguments <- commandArgs(trailingOnly = TRUE)
if (length(arguments) < 2) stop("usage: Rscript compare.R PREFIX FOLDER [GGUF...]", call. = FALSE)
prefix <- normalizePath(arguments[1], mustWork = TRUE)
folder <- arguments[2]
dir.create(folder, showWarnings = FALSE)
llama <- new.env()
for (file in c("download.R", "llama-convert.R", "llama-tokenizer.R", "llama-model.R")) {
  sys.source(system.file("examples", file, package = "ggmlrs"), llama)
}

# Gives the bytes of its output. R's library path would put the system's libraries before those of the prefix.
run <- function(program, ..., input = "") {
  logs <- tempfile(c("output", "errors"))
  on.exit(unlink(logs))
  status <- system2(program, shQuote(c(...)), logs[1], logs[2], input, env = "LD_LIBRARY_PATH=")
  if (status != 0) stop(program, " failed:\n", paste(tail(readLines(logs[2])), collapse = "\n"), call. = FALSE)
  invisible(readBin(logs[1], "raw", file.size(logs[1])))
}
peer <- tempfile("peer")
here <- dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)))
run(
  "cc", file.path(here, "peer.c"), "-o", peer, paste0(c("-I", "-L"), prefix, c("/include", "/lib")), "-lllama",
  paste0("-Wl,--allow-shlib-undefined,-rpath,", prefix, "/lib")
)

failures <- new.env()
report <- function(passed, ...) {
  line <- sprintf(...)
  writeLines(paste(if (passed) "ok  " else "FAIL", line))
  if (!passed) failures[[line]] <- TRUE
}

# ---- Tokens ----

set.seed(1)
scraps <- c(
  " ", "  ", "    ", "\n", "\r\n", "\n\n", "\t", "\u00a0", "\u3000", "\u2003", "the", "The", "quick", "aaaaaaa", "'s",
  "'LL", "don't", "1", "2024", "3.14159", "\u00bd", "\u0663", "...", "-->", "{}", "\\", "%s", "NA", "<|im_end|>", "<s>",
  "caf\u00e9", "e\u0301", "\u0421\u043b\u043e\u0439", "\u6a21\u578b", "\u0939\u093f\u0902\u0926\u0940", "\u2581",
  "\U0001F469\u200d\U0001F52C", "\u200b", "\ufeff", "x <- c(1, 2)", "snake_case", "\u201cso\u201d"
)
texts <- c(
  "", scraps, replicate(500, paste(sample(scraps, sample(2:12, 1), replace = TRUE), collapse = "")),
  paste(readLines(file.path(R.home("share"), "licenses", "GPL-2")), collapse = "\n")
)
texts_file <- tempfile()
writeBin(unlist(lapply(texts, function(text) c(charToRaw(text), as.raw(0)))), texts_file)

compare_tokens <- function(path, label) {
  output <- rawConnection(run(peer, "tokenize", path, input = texts_file))
  on.exit(close(output))
  theirs <- lapply(texts, function(text) readBin(output, "integer", readBin(output, "integer")))
  ours <- lapply(texts, llama$new_tokenizer(gguf_metadata(gguf_load(path, meta_only = TRUE)))$encode)
  same <- mapply(identical, ours, theirs)
  report(all(same), "%s: the tokens of %d of %d texts are the same", label, sum(same), length(texts))
  writeLines(sprintf("     %.100s", encodeString(head(texts[!same], 3), quote = "\"")))
}

f16 <- llama$fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct", "f16")
metadata <- gguf_metadata(gguf_load(f16, meta_only = TRUE))
for (kind in names(llama$word_patterns)) {
  relabelled <- replace(metadata, "tokenizer.ggml.pre", kind)
  compare_tokens(ggml_write_tensors(list(), tempfile(fileext = ".gguf"), relabelled), paste("words as", kind))
}
for (path in arguments[-(1:2)]) compare_tokens(path, basename(path))

# ---- Logits. Ours follow llama.cpp's tokens, so that one difference does not spoil the later steps. ----

steps <- 32
tokenizer <- llama$new_tokenizer(metadata)
prompt <- tokenizer$encode("Explain in a few sentences why the sky is blue.", tokenizer$chat_format)
backends <- c(list(ggml_backend_cpu_init()), if (ggml_vulkan_available()) list(ggml_vulkan_init()))

compare_logits <- function(path, label, least_cosine, least_same) {
  bytes <- run(peer, "generate", path, steps, prompt)
  theirs <- matrix(readBin(bytes, "double", length(bytes) / 4, size = 4), ncol = steps)
  tokens <- apply(theirs, 2, which.max) - 1
  for (backend in backends) {
    session <- llama$new_session(llama$read_model(path, backend), length(prompt) + steps)
    ours <- sapply(c(list(prompt), tokens[-steps]), function(fed) c(session$feed(fed), session$logits()))
    same <- sum(ours[1, ] == tokens)
    cosine <- min(colSums(ours[-1, ] * theirs) / sqrt(colSums(ours[-1, ]^2) * colSums(theirs^2)))
    text <- "%s on %s: least cosine %.7f, %d of %d greedy tokens the same"
    report(cosine > least_cosine && same >= least_same, text, label, ggml_backend_name(backend), cosine, same, steps)
  }
}

compare_logits(f16, "our F16", 0.9999, steps)
# With quantised weights both sides round activations to 8 bits, each in its own way, so near ties may flip.
compare_logits(llama$fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct", "q8_0"), "our Q8_0", 0.99, 28)
for (type in c("Q8_0", "Q4_K_M", "IQ4_XS")) {
  path <- file.path(folder, sprintf("SmolLM2-135M-Instruct-llama-quantize-%s.gguf", type))
  if (!file.exists(path)) run(file.path(prefix, "bin", "llama-quantize"), f16, path, type)
  compare_logits(path, paste("llama-quantize's", type), 0.99, 28)
}

# ---- Split files ----

contents <- function(path) {
  tensors <- ggml_read_tensors(path)
  bytes <- lapply(tensors, function(tensor) ggml_backend_tensor_get_and_sync(NULL, tensor, size = ggml_nbytes(tensor)))
  list(bytes, lapply(tensors, dim), attr(tensors, "metadata"))
}
stem <- tempfile()
run(file.path(prefix, "bin", "llama-gguf-split"), "--split-max-tensors", 100, path, stem)
parts <- Sys.glob(paste0(stem, "-*.gguf"))
report(identical(contents(parts[2]), contents(path)), "the %d parts of llama-gguf-split give the whole", length(parts))

quit(status = length(failures) > 0)
