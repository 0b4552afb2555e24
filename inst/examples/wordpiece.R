# BERT's tokenizer, for models that ignore case and accents.

# The blocks of Chinese characters, each of which is a word.
ideographs <- paste0(
  "[\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FAFF}\\x{20000}-\\x{2A6DF}\\x{2A700}-\\x{2B81F}",
  "\\x{2B920}-\\x{2CEAF}\\x{2F800}-\\x{2FA1F}]"
)

words_of <- function(text) {
  replaced <- stringi::stri_replace_all_regex
  text <- replaced(text, "[\\p{Cc}\\p{Cf}\\p{Co}\\x{FFFD}--[\\t\\n\\r]]", "")
  text <- replaced(stringi::stri_trans_nfd(replaced(text, ideographs, " $0 ")), "\\p{Mn}", "")
  # A sigma must not take its final form.
  text <- stringi::stri_trans_tolower(replaced(text, "\u03a3", "\u03c3"), "en")
  punctuation <- "\\p{P}!-/\\:-@\\[-`\\{-~"
  pattern <- sprintf("[%1$s]|[^%1$s\\p{White_Space}]+", punctuation)
  stringi::stri_extract_all_regex(text, pattern, omit_no_match = TRUE)[[1]]
}

# `vocabulary` has a token in each element. This gives a function from one string to its tokens, which count from 0.
# They are cut to at most `limit`.
new_wordpiece <- function(vocabulary, limit = 128) {
  if (!requireNamespace("stringi", quietly = TRUE)) stop("the tokenizer needs the package stringi.", call. = FALSE)
  ids <- utils::hashtab()
  for (position in seq_along(vocabulary)) ids[[vocabulary[position]]] <- position - 1L

  # The longest known piece, again and again.
  pieces_of <- function(word) {
    pieces <- integer()
    while (nzchar(word) && nchar(word) <= 100) {
      starts <- paste0(if (length(pieces) > 0) "##", substring(word, 1, nchar(word):1))
      longest <- Position(function(start) !is.null(ids[[start]]), starts)
      if (is.na(longest)) break
      pieces <- c(pieces, ids[[starts[longest]]])
      word <- substring(word, nchar(word) - longest + 2)
    }
    if (nzchar(word)) ids[["[UNK]"]] else pieces
  }

  special <- "\\[(PAD|UNK|CLS|SEP|MASK)\\]"
  function(text) {
    marks <- c(stringi::stri_extract_all_regex(text, special, omit_no_match = TRUE)[[1]], "")
    tokens <- Map(stringi::stri_split_regex(text, special)[[1]], marks, f = function(part, mark) {
      c(lapply(utils::head(words_of(part), limit), pieces_of), ids[[mark]])
    })
    c(ids[["[CLS]"]], utils::head(unlist(tokens, use.names = FALSE), limit - 2), ids[["[SEP]"]])
  }
}

# The inputs of a BERT model, with a row for each of the `texts`.
bert_inputs <- function(texts, tokenize) {
  tokens <- lapply(texts, tokenize)
  width <- max(lengths(tokens))
  ids <- t(vapply(tokens, function(own) c(own, integer(width - length(own))), integer(width)))
  list(input_ids = ids, attention_mask = 1L * (col(ids) <= lengths(tokens)), token_type_ids = 0L * ids)
}

# A list of all-MiniLM-L6-v2 as the function `model`, and its function `tokenize`. The first use downloads 90 MB.
fetch_minilm <- function(device = "auto", hub = "https://huggingface.co") {
  folder <- file.path(tools::R_user_dir("ggmlrs", "cache"), "all-MiniLM-L6-v2")
  dir.create(folder, recursive = TRUE, showWarnings = FALSE)
  fetch <- function(file) {
    url <- paste(hub, "Xenova/all-MiniLM-L6-v2/resolve/main", file, sep = "/")
    download_once(url, file.path(folder, basename(file))) # nolint: object_usage.
  }
  tokenize <- new_wordpiece(readLines(fetch("vocab.txt"), encoding = "UTF-8"))
  list(model = ggmlrs::onnx_function(fetch("onnx/model.onnx"), device), tokenize = tokenize)
}

# For each text, the mean of its tokens' states, scaled to the length 1.
pooled_states <- function(states, mask) {
  sums <- ggmlrs::array_sum(states * `dim<-`(mask, c(dim(mask), 1)), 2)
  sums / sqrt(ggmlrs::rowSums(sums^2))
}
