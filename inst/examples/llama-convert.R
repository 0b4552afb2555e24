# Fetches a model of the SmolLM2 family from Hugging Face, and converts it to GGUF.

# The path of the model as GGUF, in the user's cache.
fetch_model <- function(repository, type, hub = "https://huggingface.co") {
  folder <- file.path(tools::R_user_dir("ggmlrs", "cache"), basename(repository))
  path <- file.path(folder, sprintf("%s-%s.gguf", basename(repository), type))
  if (file.exists(path)) return(path)
  if (!requireNamespace("jsonlite", quietly = TRUE)) stop("converting needs the package jsonlite.", call. = FALSE)
  dir.create(folder, recursive = TRUE, showWarnings = FALSE)
  for (file in c("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")) {
    address <- paste(hub, repository, "resolve/main", file, sep = "/")
    download_once(address, file.path(folder, file)) # nolint: object_usage_linter.
  }
  message("Converting to ", path)
  tryCatch(convert_model(folder, path, type), error = function(error) {
    stop(conditionMessage(error), "\nIf a download is at fault, delete ", folder, " and try again.", call. = FALSE)
  })
}

gguf_names <- function(names) {
  renamed <- c(
    model.embed_tokens = "token_embd", model.norm = "output_norm", lm_head = "output", model.layers = "blk",
    input_layernorm = "attn_norm", self_attn.q_proj = "attn_q", self_attn.k_proj = "attn_k",
    self_attn.v_proj = "attn_v", self_attn.o_proj = "attn_output", post_attention_layernorm = "ffn_norm",
    mlp.gate_proj = "ffn_gate", mlp.up_proj = "ffn_up", mlp.down_proj = "ffn_down"
  )
  for (old in names(renamed)) names <- sub(old, renamed[[old]], names, fixed = TRUE)
  names
}

# RoPE turns pairs of features. Hugging Face takes one from each half of a head, and GGUF takes neighbours.
pair_neighbours <- function(weight, head_len) {
  ctx <- ggml_init(2 * 4 * ggml_nelements(weight) + 64)
  rows <- ggml_new_tensor_1d(ctx, GGML_TYPE_I32, ggml_nrows(weight))
  halves <- array(seq_len(ggml_nrows(weight)) - 1, c(head_len / 2, 2, ggml_nrows(weight) / head_len))
  ggml_set_i32(rows, aperm(halves, c(2, 1, 3)))
  paired <- ggml_get_rows(ctx, weight, rows)
  ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, paired))
  paired
}

model_metadata <- function(name, config, tokenizer, chat_template) {
  counts <- list(
    llama.block_count = config$num_hidden_layers,
    llama.context_length = config$max_position_embeddings,
    llama.embedding_length = config$hidden_size,
    llama.feed_forward_length = config$intermediate_size,
    llama.attention.head_count = config$num_attention_heads,
    llama.attention.head_count_kv = config$num_key_value_heads,
    llama.rope.dimension_count = config$hidden_size / config$num_attention_heads,
    llama.vocab_size = config$vocab_size,
    tokenizer.ggml.bos_token_id = config$bos_token_id,
    tokenizer.ggml.eos_token_id = config$eos_token_id,
    general.quantization_version = 2
  )
  reals <- list(llama.attention.layer_norm_rms_epsilon = config$rms_norm_eps, llama.rope.freq_base = config$rope_theta)

  # The types of tokens are 1 for normal, 3 for control and 4 for literal.
  added <- tokenizer$added_tokens
  tokens <- character(config$vocab_size)
  tokens[c(unlist(tokenizer$model$vocab), added$id) + 1] <- c(names(tokenizer$model$vocab), added$content)
  token_types <- replace(rep(1L, length(tokens)), added$id + 1, ifelse(added$special, 3L, 4L))
  merges <- tokenizer$model$merges
  rest <- list(
    tokenizer.ggml.model = "gpt2", tokenizer.ggml.pre = "smollm", tokenizer.ggml.add_bos_token = FALSE,
    tokenizer.ggml.tokens = tokens, tokenizer.ggml.token_type = token_types,
    tokenizer.ggml.merges = if (is.matrix(merges)) paste(merges[, 1], merges[, 2]) else merges
  )
  rest$tokenizer.chat_template <- chat_template

  # Other programs insist on these types.
  types <- c(vapply(counts, function(count) "u32", ""), vapply(reals, function(real) "f32", ""))
  structure(c(list(general.architecture = "llama", general.name = name), counts, reals, rest), types = types)
}

# `type` is that of the matrices. Those whose rows are not whole blocks of it are F16, and vectors are F32.
convert_model <- function(folder, path, type) {
  read_json <- function(file) jsonlite::read_json(file.path(folder, file), simplifyVector = TRUE)
  config <- read_json("config.json")
  tokenizer <- read_json("tokenizer.json")
  is_known <- identical(config$model_type, "llama") && is.null(config$rope_scaling) &&
    identical(tokenizer$pre_tokenizer$pretokenizers$type, c("Digits", "ByteLevel"))
  if (!is_known) stop(folder, " does not hold a model of the SmolLM2 family.", call. = FALSE)
  metadata <- model_metadata(basename(folder), config, tokenizer, read_json("tokenizer_config.json")$chat_template)

  weights <- ggml_read_tensors(file.path(folder, "model.safetensors"))
  names(weights) <- gguf_names(names(weights))
  turned <- grep("attn_[qk][.]weight$", names(weights))
  weights[turned] <- lapply(weights[turned], pair_neighbours, metadata$llama.rope.dimension_count)

  code <- getExportedValue("ggmlrs", paste0("GGML_TYPE_", toupper(type)))
  ggml_write_tensors(weights, path, metadata, type = function(name, shape) {
    # Most of this model's rows are too short for blocks of 256. They get a like type with blocks of 32.
    short <- if (ggml_type_sizef(code) * 8 < 5) "iq4_nl" else if (ggml_type_sizef(code) * 8 < 6) "q5_0" else "q8_0"
    if (length(shape) == 1) "f32" else if (shape[1] %% ggml_blck_size(code) == 0) type else short
  })
}
