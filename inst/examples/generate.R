# Runs a language model of the llama family, and shows its answer as it comes. It always takes the likeliest token.
#
#   Rscript generate.R --prompt "Why is the sky blue?"
#
# The first run downloads SmolLM2-135M-Instruct (270 MB) and converts it. --help lists the options, and
# vignette("language-model", package = "ggmlrs") explains the code.

library(ggmlrs)

# So little runs in R that compiling it would take longer than it saves.
invisible(compiler::enableJIT(0))

example <- function(file) system.file("examples", file, package = "ggmlrs", mustWork = TRUE)
for (file in c("download.R", "llama-convert.R", "llama-tokenizer.R", "llama-model.R")) source(example(file))

read_command_line <- source(example("command-line.R"))$value
settings <- read_command_line(
  list(prompt = "Explain briefly why the sky is blue.", tokens = "128", model = "", type = "", mode = "chat"),
  c(
    "  --prompt TEXT    What to ask",
    "  --tokens COUNT   The most tokens to generate (128)",
    "  --model FILE     A GGUF file of the llama architecture, in place of SmolLM2-135M-Instruct",
    "  --type TYPE      The type that SmolLM2 is converted to, such as f16, q8_0 (the default) or q4_0",
    "  --mode chat|text Whether to answer the prompt (the default), or to continue it"
  )
)
give_up <- function(...) stop(..., call. = FALSE)
if (!grepl("^[1-9][0-9]*$", settings$tokens)) give_up("--tokens must be a count from 1, not ", settings$tokens, ".")
if (!settings$mode %in% c("chat", "text")) give_up("--mode must be chat or text, not ", settings$mode, ".")
if (settings$model != "" && settings$type != "") give_up("--type is only for the default model, not for --model.")
type <- if (settings$type == "") "q8_0" else tolower(settings$type)
if (!exists(paste0("GGML_TYPE_", toupper(type))) || grepl("^i[0-9]|^f64|^q8_[1k]", type)) {
  give_up("--type must be a type of weights, such as f16 or q8_0, not ", settings$type, ".")
}
path <- settings$model
if (path == "") path <- fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct", type)

# ---- Load the model, and make room for the prompt and the answer. ----

now <- function() as.numeric(Sys.time())
started <- now()
model <- read_model(path, settings$backend)
tokenizer <- new_tokenizer(model$metadata)

is_chat <- settings$mode == "chat" && !is.null(tokenizer$chat_format)
if (settings$mode == "chat" && !is_chat) message("This model has no known format for chat, so it continues the prompt.")
prompt <- tokenizer$encode(settings$prompt, if (is_chat) tokenizer$chat_format else "{}")
if (length(prompt) == 0 || length(prompt) >= model$max_positions) {
  give_up("the prompt has ", length(prompt), " tokens, but the model takes 1 to ", model$max_positions - 1, ".")
}
limit <- min(as.numeric(settings$tokens), model$max_positions - length(prompt))
session <- new_session(model, length(prompt) + limit)
loaded <- now()

# ---- Read the prompt in one go, and then feed each new token back. ----

token <- session$feed(prompt)
prompted <- now()

as_text <- new_text_stream()
show <- function(text) {
  writeLines(text, sep = "", useBytes = TRUE)
  flush(stdout())
}
steps <- 0
while (!token %in% tokenizer$ends) {
  show(as_text(tokenizer$bytes(token)))
  if (steps + 1 == limit) break
  token <- session$feed(token)
  steps <- steps + 1
}
finished <- now()
show(c(as_text(), "\n"))

rate <- function(count, seconds) sprintf("%d tokens, %.1f tokens a second", count, count / seconds)
message(paste(collapse = "\n", c(
  "",
  paste("Device:   ", sub("<ggml_backend> ", "", format(settings$backend), fixed = TRUE)),
  sprintf("Loading:   %.2f s for %s", loaded - started, basename(path)),
  paste("Prompt:   ", rate(length(prompt), prompted - loaded)),
  if (steps > 0) paste("Decoding: ", rate(steps, finished - prompted))
)))
