# Finds the sentences that are nearest in meaning to a query.
#
#   Rscript embed.R --query "What do cats eat?" --file sentences.txt
#
# The first run downloads all-MiniLM-L6-v2 (90 MB). --help lists the options, and vignette("onnx", package = "ggmlrs")
# explains the code.

library(ggmlrs)

example <- function(file) system.file("examples", file, package = "ggmlrs", mustWork = TRUE)
for (file in c("download.R", "wordpiece.R")) source(example(file))

read_command_line <- source(example("command-line.R"))$value
settings <- read_command_line(list(query = "What do cats eat?", file = ""), c(
  "  --query TEXT     What to look for",
  "  --file FILE      Text in UTF-8, with a sentence on each line, in place of a few examples"
))

sentences <- c(
  "The kitten finished its bowl of fish.", "Shares fell after the bank raised its rates.",
  "A dog is chasing a ball in the park.", "Simmer the lentils for twenty minutes.",
  "The posterior is proportional to the prior times the likelihood.", "Lions hunt zebras on the savannah."
)
if (settings$file != "") {
  if (!file_test("-f", settings$file)) stop("there is no file ", settings$file, ".", call. = FALSE)
  sentences <- readLines(settings$file, warn = FALSE, encoding = "UTF-8")
  if (!all(validUTF8(sentences))) stop(settings$file, " is not in UTF-8.", call. = FALSE)
  sentences <- trimws(sub("^\ufeff", "", sentences))
  sentences <- sentences[nzchar(sentences)]
  if (length(sentences) == 0) stop(settings$file, " has no text.", call. = FALSE)
}

minilm <- fetch_minilm(settings$backend)

# nolint start: object_usage_linter.
# A row for each text. Texts of like length share a batch, so that there is little padding.
embed <- function(texts) {
  batches <- split(order(nchar(texts)), (seq_along(texts) - 1) %/% 32)
  rows <- lapply(batches, function(batch) {
    inputs <- bert_inputs(texts[batch], minilm$tokenize)
    as.matrix(pooled_states(do.call(minilm$model, inputs)$last_hidden_state, inputs$attention_mask))
  })
  do.call(rbind, rows)[order(unlist(batches)), , drop = FALSE]
}
# nolint end

similarities <- c(embed(sentences) %*% t(embed(settings$query)))
best <- head(order(-similarities), 5)
writeLines(sprintf("%6.3f  %s", similarities[best], sentences[best]))
