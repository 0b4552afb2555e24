# The two tokenizers of the llama family, from the metadata of a GGUF file. Token numbers count from 0.
#
# Both cut text into words, spell each in single letters, and then join the best pair of neighbours until none is left.
# In byte-level BPE ("gpt2") the letters stand for bytes, and a list of merges ranks the pairs. In SentencePiece
# ("llama") a pair is as good as the score of the token that it would make.

# What a word is, by the name in tokenizer.ggml.pre. Each pattern cuts the pieces that the one before it left.
word_patterns <- local({
  gpt2 <- "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
  llama3 <- paste0(
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|",
    "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
  )
  list("gpt-2" = gpt2, smollm = c("\\p{N}", gpt2), "llama-bpe" = llama3, llama3 = llama3)
})

# The letter for each byte from 0: itself if it is printable, or else the next free one from 256.
byte_letters <- local({
  is_printable <- 0:255 %in% c(33:126, 161:172, 174:255)
  ifelse(is_printable, 0:255, 255 + cumsum(!is_printable))
})

# How to ask a question, by a mark that the model's own template holds. That is in Jinja, which R cannot run.
chat_formats <- c(
  "<|im_start|>" = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
  "<|start_header_id|>" =
    "<|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
  "<|user|>" = "<|user|>\n{}</s>\n<|assistant|>\n",
  "[INST]" = "[INST] {} [/INST]"
)

# The matches of a pattern and the stretches between them, in order.
cut_at <- function(texts, pattern) {
  pieces <- unlist(regmatches(texts, gregexpr(paste0("(*UCP)", pattern), texts, perl = TRUE), invert = NA))
  as.character(pieces[nzchar(pieces)])
}

# The same, for any of some fixed strings, of which the longest wins.
cut_at_marks <- function(text, marks) {
  marks <- Filter(function(mark) nzchar(mark) && grepl(mark, text, fixed = TRUE), marks)
  if (length(marks) == 0) return(text[nzchar(text)])
  cut_at(text, paste(gsub("([[:punct:]])", "\\\\\\1", marks[order(-nchar(marks))], perl = TRUE), collapse = "|"))
}

# `words` is a list of vectors of letters. `rank` of two vectors is lowest for the best pair, and NA for none.
# Each round joins one pair in every word, so that there are few look-ups in the large tables.
join_pairs <- function(words, rank) {
  pieces <- unlist(words)
  word <- rep(seq_along(words), lengths(words))
  left <- seq_along(pieces)
  repeat {
    left <- left[which(word[left] == word[left + 1])]
    ranks <- rank(pieces[left], pieces[left + 1])
    ranked <- left[order(ranks, na.last = NA)]
    if (length(ranked) == 0) return(pieces)
    best <- ranked[!duplicated(word[ranked])]
    pieces[best] <- paste0(pieces[best], pieces[best + 1])
    unfinished <- word[best]
    pieces <- pieces[-(best + 1)]
    word <- word[-(best + 1)]
    left <- which(word %in% unfinished)
  }
}

# Each kind gives `encode`, from plain text to tokens, and `bytes`, from the spelling of a token to its bytes.
byte_pairs <- function(setting, vocabulary) {
  kind <- setting("pre", "")
  if (!kind %in% names(word_patterns)) {
    known <- toString(names(word_patterns))
    stop("tokenizer.ggml.pre is \"", kind, "\", but this example knows only ", known, ".", call. = FALSE)
  }
  merges <- setting("merges")
  spell <- function(word) intToUtf8(byte_letters[as.integer(charToRaw(word)) + 1], multiple = TRUE)
  encode <- function(text) {
    words <- lapply(Reduce(cut_at, word_patterns[[kind]], text), spell)
    if (startsWith(kind, "llama")) {
      # Llama 3 takes a word that is a token whole, even if no merges lead to it.
      whole <- vapply(words, paste, "", collapse = "")
      words[whole %in% vocabulary] <- whole[whole %in% vocabulary]
    }
    match(join_pairs(words, function(left, right) match(paste(left, right), merges)), vocabulary) - 1L
  }
  list(encode = encode, bytes = function(spelling) as.raw(match(utf8ToInt(spelling), byte_letters) - 1))
}

sentence_pieces <- function(setting, vocabulary) {
  scores <- setting("scores")
  # Joining is quicker in words, which is right unless some token runs on into the next word.
  has_phrases <- any(grepl("[^\u2581]\u2581", vocabulary, perl = TRUE))
  encode <- function(text) {
    text <- gsub(" ", "\u2581", paste0(if (setting("add_space_prefix", TRUE)) " ", text), fixed = TRUE)
    words <- strsplit(if (has_phrases) text else cut_at(text, "\u2581*[^\u2581]+"), "")
    pieces <- as.list(join_pairs(words, function(left, right) -scores[match(paste0(left, right), vocabulary)]))
    # A letter that is no token goes byte by byte.
    is_rare <- !pieces %in% vocabulary
    pieces[is_rare] <- lapply(pieces[is_rare], function(letter) sprintf("<0x%02X>", as.integer(charToRaw(letter))))
    match(unlist(pieces), vocabulary) - 1L
  }
  bytes <- function(spelling) {
    if (grepl("^<0x[0-9A-F]{2}>$", spelling, perl = TRUE)) return(as.raw(strtoi(substr(spelling, 4, 5), 16)))
    charToRaw(gsub("\u2581", " ", spelling, fixed = TRUE))
  }
  list(encode = encode, bytes = bytes)
}

# Gives `encode(text, format)`, `bytes(token)`, the `chat_format` if one is known, and the tokens that are `ends`.
# Control tokens are looked for in `format`, whose {} stands for `text`, but never in `text`.
new_tokenizer <- function(metadata) {
  setting <- function(key, default = stop("the model lacks the key tokenizer.ggml.", key, ".", call. = FALSE)) {
    value <- metadata[[paste0("tokenizer.ggml.", key)]]
    if (is.null(value)) default else value
  }
  vocabulary <- setting("tokens")
  vocabulary[Encoding(vocabulary) == "bytes"] <- ""
  types <- setting("token_type", rep(1, length(vocabulary)))
  is_control <- types %in% 2:3
  is_literal <- types == 4
  kind <- switch(setting("model"),
    gpt2 = byte_pairs(setting, vocabulary),
    llama = sentence_pieces(setting, vocabulary),
    stop("this example has no tokenizer of the kind \"", setting("model"), "\".", call. = FALSE)
  )
  adds_start <- setting("add_bos_token", setting("model") == "llama" || startsWith(setting("pre", ""), "llama"))

  encode_around <- function(text, marks, encode_rest) {
    one <- function(piece) if (piece %in% marks) match(piece, vocabulary) - 1L else encode_rest(piece)
    unlist(lapply(cut_at_marks(text, marks), one))
  }
  encode <- function(text, format = "{}") {
    # In the C locale, text from the command line is UTF-8 that R does not know for such.
    if (Encoding(text) == "latin1" || l10n_info()[["Latin-1"]]) text <- enc2utf8(text)
    if (!validUTF8(text)) stop("the text is not valid UTF-8.", call. = FALSE)
    Encoding(text) <- "UTF-8"
    tokens <- encode_around(format, vocabulary[is_control], function(piece) {
      around <- regmatches(piece, regexpr("{}", piece, fixed = TRUE), invert = TRUE)[[1]]
      encode_around(paste(around, collapse = text), vocabulary[is_literal], kind$encode)
    })
    if (anyNA(tokens)) warning("the vocabulary lacks some bytes of the text, which are left out.", call. = FALSE)
    as.integer(c(if (adds_start) setting("bos_token_id", 1), tokens[!is.na(tokens)]))
  }
  bytes <- function(token) {
    spelling <- vocabulary[token + 1]
    if (is_control[token + 1]) raw() else if (is_literal[token + 1]) charToRaw(spelling) else kind$bytes(spelling)
  }

  template <- paste0("", metadata[["tokenizer.chat_template"]])
  known <- chat_formats[vapply(names(chat_formats), grepl, NA, x = template, fixed = TRUE)]
  turn_ends <- which(is_control & vocabulary %in% c("<|im_end|>", "<|eot_id|>", "<|endoftext|>", "<|end_of_text|>")) - 1
  list(
    encode = encode, bytes = bytes, chat_format = if (length(known) > 0) known[[1]],
    ends = c(setting("eos_token_id", NULL), setting("eot_token_id", NULL), turn_ends)
  )
}

# A token may end inside a letter. This gives a function that takes bytes as they come, and returns the text that is
# whole so far. Called with none, it returns the rest.
new_text_stream <- function() {
  held <- raw()
  function(bytes = NULL) {
    codes <- as.integer(c(held, bytes[bytes != 0]))
    # The first byte of a letter says how long it is.
    ends <- seq_along(codes) + (codes >= 0xC0) + (codes >= 0xE0) + (codes >= 0xF0)
    is_held <- !is.null(bytes) & cumsum(ends > length(codes)) > 0
    held <<- as.raw(codes[is_held])
    iconv(list(as.raw(codes[!is_held])), "UTF-8", "UTF-8", sub = "?")
  }
}
