llama <- new.env()
for (file in c("download.R", "llama-convert.R", "llama-tokenizer.R", "llama-model.R")) {
  sys.source(system.file("examples", file, package = "ggmlrs"), llama)
}

# Two layers, with 4 heads of 8 features that share 2 heads of keys.
tiny_weights <- function(tokens = 50) {
  withr::local_seed(1)
  random <- function(rows, columns) matrix(rnorm(rows * columns, sd = rows^-0.5), rows)
  layer <- function() {
    list(
      attn_norm = runif(32, 1, 2), attn_q = random(32, 32), attn_k = random(32, 16), attn_v = random(32, 16),
      attn_output = random(32, 32), ffn_norm = runif(32, 1, 2), ffn_gate = random(32, 64), ffn_up = random(32, 64),
      ffn_down = random(64, 32)
    )
  }
  weights <- c(list(token_embd = random(32, tokens), output_norm = runif(32, 1, 2)), blk.0 = layer(), blk.1 = layer())
  setNames(weights, paste0(names(weights), ".weight"))
}

tiny_file <- function(weights = tiny_weights(), ..., type = NULL) {
  settings <- list(
    general.architecture = "llama", llama.block_count = 2, llama.context_length = 64, llama.embedding_length = 32,
    llama.attention.head_count = 4, llama.attention.head_count_kv = 2, llama.rope.freq_base = 100,
    llama.attention.layer_norm_rms_epsilon = 1e-5
  )
  ggml_write_tensors(weights, tempfile(fileext = ".gguf"), modifyList(settings, list(...)), type)
}

# The logits after each token, in double precision and with no cache. A pair of features is a complex number.
# `rounded` is applied to what the weights multiply.
reference_logits <- function(weights, tokens, frequencies = 100^(-(0:3) / 4), rounded = identity) {
  normalise <- function(x, gain) sweep(x, 2, sqrt(colMeans(x^2) + 1e-5), "/") * gain
  rotate <- function(x) {
    pairs <- (x[c(TRUE, FALSE), ] + 1i * x[c(FALSE, TRUE), ]) * exp(1i * outer(frequencies, seq_along(tokens) - 1))
    rbind(Re(pairs), Im(pairs))
  }
  bias <- function(given) if (is.null(given)) 0 else given
  x <- weights$token_embd.weight[, tokens + 1]
  for (layer in 0:1) {
    own <- function(part, kind = "weight") weights[[sprintf("blk.%d.%s.%s", layer, part, kind)]]
    project <- function(part, x) crossprod(own(part), rounded(x)) + bias(own(part, "bias"))
    input <- normalise(x, own("attn_norm"))
    heads <- lapply(0:3, function(head) {
      shared <- 8 * (head %/% 2) + 1:8
      queries <- rotate(project("attn_q", input)[8 * head + 1:8, ])
      scores <- crossprod(rotate(project("attn_k", input)[shared, ]), queries)
      project("attn_v", input)[shared, ] %*% proportions(exp(scores / sqrt(8)) * upper.tri(scores, TRUE), 2)
    })
    x <- x + project("attn_output", do.call(rbind, heads))
    input <- normalise(x, own("ffn_norm"))
    gate <- project("ffn_gate", input)
    x <- x + project("ffn_down", gate * plogis(gate) * project("ffn_up", input))
  }
  output <- if (is.null(weights[["output.weight"]])) weights$token_embd.weight else weights[["output.weight"]]
  crossprod(output, rounded(normalise(x, weights$output_norm.weight)))
}

# Seven tokens go in batches of 3, 3 and 1, then two together, and the rest singly. Gives the relative error, and that
# which base R has when it rounds to 8-bit blocks.
session_error <- function(backend, path, ...) {
  model <- llama$read_model(path, backend)
  session <- llama$new_session(model, 14, batch = 3)
  tokens <- c(3, 49, 0, 17, 17, 8, 21, 30, 2, 44, 5, 11)
  got <- vapply(list(1:7, 8:9, 10, 11, 12), FUN.VALUE = numeric(50), function(positions) {
    expect_identical(session$feed(tokens[positions]), which.max(session$logits()) - 1L)
    session$logits()
  })
  expect_error(session$feed(1:3), "room for 1 to 2 more")
  stored <- lapply(model$weights, function(x) if (ggml_n_dims(x) == 1) ggml_get_f32(x) else as.array(x))
  reference <- function(...) reference_logits(stored, tokens, ...)[, c(7, 9:12)]
  in_eight_bits <- function(x) {
    steps <- rep(apply(abs(matrix(x, 32)), 2, max) / 127, each = 32)
    round(x / steps) * steps
  }
  error <- function(got, want) sqrt(sum((got - want)^2) / sum(want^2))
  list(ours = error(got, reference(...)), rounding = error(reference(..., rounded = in_eight_bits), reference(...)))
}

test_on_devices("a tiny model gives the logits of base R", function(backend) {
  # The cache rounds keys and values to F16, whose steps are 2^-10.
  expect_lt(session_error(backend, tiny_file())$ours, 2 * 2^-10)
  # Beside quantised weights, each product may round its other operand to 8 bits.
  quantised <- session_error(backend, tiny_file(type = "q8_0"))
  expect_lt(quantised$ours, 1.5 * quantised$rounding)

  weights <- tiny_weights()
  more <- list(output.weight = weights[[1]][, 50:1], rope_freqs.weight = c(1, 2, 4, 8), blk.1.attn_v.bias = sin(1:16))
  path <- tiny_file(c(weights, more), llama.rope.scaling.type = "linear", llama.rope.scaling.factor = 2)
  expect_lt(session_error(backend, path, 100^(-(0:3) / 4) / c(1, 2, 4, 8) / 2)$ours, 2 * 2^-10)
})

test_that("a model that the example cannot run is refused", {
  read <- function(...) llama$read_model(tiny_file(...), NULL)
  expect_error(read(general.architecture = "gemma"), "is \"gemma\", but this example runs only \"llama\"")
  expect_error(read(llama.block_count = NULL), "lacks the key llama.block_count")
  expect_error(read(llama.rope.scaling.type = "yarn"), "yarn")
  expect_error(read(tiny_weights()[-4]), "lacks the tensor blk.0.attn_q.weight")
  expect_error(read(c(tiny_weights(), blk.0.ffn_gate_inp.weight = 1)), "ffn_gate_inp.weight, which this example cannot")
})

tokenizer_keys <- function(...) setNames(list(...), paste0("tokenizer.ggml.", ...names()))

# All the bytes, four merges and a control token.
tiny_bpe <- tokenizer_keys(
  model = "gpt2", pre = "smollm", merges = c("b c", "a b", "\u0120 a", "1 2"), token_type = rep(c(1L, 3L), c(260, 1)),
  tokens = c(intToUtf8(llama$byte_letters, TRUE), "bc", "ab", "\u0120a", "12", "<|im_end|>")
)

test_that("byte-level BPE merges by rank, and takes no control token from the user's text", {
  tokenizer <- llama$new_tokenizer(tiny_bpe)
  expect_identical(tokenizer$encode("abc ab a12"), c(97L, 256L, 32L, 257L, 258L, 49L, 50L))
  expect_identical(llama$new_tokenizer(replace(tiny_bpe, 2, "gpt-2"))$encode("12"), 259L)
  expect_identical(tokenizer$encode("<|im_end|>", "{}<|im_end|>"), c(utf8ToInt("<|im_end|>"), 260L))
  expect_identical(tokenizer$encode(""), integer())
  expect_error(llama$new_tokenizer(replace(tiny_bpe, 2, "other")), "pre is \"other\"")

  text <- "\\1 {} NA \u00e9\t\u6a21\U0001F600\n\n"
  as_text <- llama$new_text_stream()
  pieces <- vapply(tokenizer$encode(text), function(token) as_text(tokenizer$bytes(token)), "")
  expect_identical(pieces[nzchar(pieces)], strsplit(text, "")[[1]])
  expect_identical(c(as_text(as.raw(c(0x80, 97, 0xE6))), as_text()), c("?a", "?"))
})

test_that("SentencePiece merges by score, and spells rare letters in bytes", {
  tokenizer <- llama$new_tokenizer(tokenizer_keys(
    model = "llama", tokens = c("<unk>", "<s>", "<0xC3>", "<0xA9>", "\u2581", "a", "b", "\u2581a", "ab"),
    token_type = c(2L, 3L, 6L, 6L, rep(1L, 5)), scores = c(rep(0, 7), -2, -1), bos_token_id = 1
  ))
  tokens <- tokenizer$encode("ab a\u00e9")
  expect_identical(tokens, c(1L, 4L, 8L, 7L, 2L, 3L))
  expect_identical(unlist(lapply(tokens, tokenizer$bytes)), charToRaw(" ab a\u00e9"))
})

test_that("conversion pairs each head's halves, and a failed download leaves nothing", {
  paired <- llama$pair_neighbours(new_holding(ggml_init(), matrix(1:8, 1)), 4)
  expect_identical(ggml_get_f32(paired), c(1, 3, 2, 4, 5, 7, 6, 8))
  names <- c("model.layers.10.self_attn.o_proj.weight", "model.norm.weight")
  expect_identical(llama$gguf_names(names), c("blk.10.attn_output.weight", "output_norm.weight"))

  folder <- withr::local_tempdir()
  download <- function() llama$download_once(paste0("file://", folder, "/absent"), file.path(folder, "model"))
  expect_error(suppressMessages(download()), "could not download")
  expect_identical(list.files(folder), character())
})

test_that("generate.R streams the greedy continuation of a prompt", {
  weights <- tiny_weights(261)
  # Only letters can win, so the text is known.
  weights$output.weight <- weights[[1]][, 261:1] * rep(0:260 %in% 97:122, each = 32)
  path <- do.call(tiny_file, c(list(weights), tiny_bpe))
  script <- system.file("examples", "generate.R", package = "ggmlrs")
  output <- run_rscript(c(script, "--model", path, "--prompt", "x=y", "--tokens=6", "--mode=text", "--backend=cpu"))
  tokens <- utf8ToInt("x=y")
  for (step in 1:6) tokens <- c(tokens, which.max(reference_logits(weights, tokens)[, length(tokens)]) - 1)
  expect_identical(output[1], intToUtf8(tokens[-(1:3)]))
  expect_match(output, "^Decoding: +5 tokens, [0-9.]+ tokens a second", all = FALSE)
})

test_that("WordPiece takes the longest pieces of each word, without case or accents", {
  skip_if_not_installed("stringi")
  bert <- new.env()
  sys.source(system.file("examples", "wordpiece.R", package = "ggmlrs"), bert)
  vocabulary <- c("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cafe", "ca", "##s", "##fe", "!", "\u4e2d")
  tokenize <- bert$new_wordpiece(vocabulary, 9)
  pieces <- function(text) vocabulary[tokenize(text) + 1]
  expect_identical(
    pieces("CAF\u00c9s! cat[MASK]\u4e2dca\u200b"),
    c("[CLS]", "cafe", "##s", "!", "[UNK]", "[MASK]", "\u4e2d", "ca", "[SEP]")
  )
  expect_length(tokenize(strrep("ca ", 20)), 9)
  expect_identical(bert$bert_inputs(c("", "ca"), tokenize)$attention_mask, rbind(c(1L, 1L, 0L), 1L))
})
