# A transformer of the llama family, from a GGUF file. Token numbers and positions count from 0.

# The weights, on the device of `backend`, with the settings that the file's metadata gives.
read_model <- function(path, backend) {
  weights <- ggml_read_tensors(path, backend)
  metadata <- attr(weights, "metadata")
  architecture <- metadata[["general.architecture"]]
  if (!identical(architecture, "llama")) {
    found <- if (is.null(architecture)) "not stated" else dQuote(architecture, FALSE)
    stop("the architecture of ", path, " is ", found, ", but this example runs only \"llama\".", call. = FALSE)
  }
  setting <- function(key, default = stop(path, " lacks the key llama.", key, ".", call. = FALSE)) {
    value <- metadata[[paste0("llama.", key)]]
    if (length(value) > 1) stop(path, " has a llama.", key, " for each layer, not one for all.", call. = FALSE)
    if (is.null(value)) default else value
  }
  scaling <- setting("rope.scaling.type", "linear")
  if (!scaling %in% c("none", "linear")) stop("this example has no RoPE scaling of the type ", scaling, call. = FALSE)
  stretch <- if (scaling == "linear") setting("rope.scaling.factor", setting("rope.scale_linear", 1)) else 1
  heads <- setting("attention.head_count")
  head_len <- setting("attention.key_length", setting("embedding_length") / heads)
  model <- list(
    backend = backend, weights = weights, metadata = metadata, layers = setting("block_count"),
    heads = heads, kv_heads = setting("attention.head_count_kv", heads), head_len = head_len,
    max_positions = setting("context_length"), epsilon = setting("attention.layer_norm_rms_epsilon"),
    rope_len = setting("rope.dimension_count", head_len), rope_base = setting("rope.freq_base", 10000),
    rope_scale = if (stretch > 0) 1 / stretch else 1
  )
  check_weights(model, path)
  model
}

# A tensor that is left unused, such as an expert's, would make the text wrong without any sign.
check_weights <- function(model, path) {
  parts <- c("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
  each_layer <- function(parts, suffix) outer(sprintf("blk.%d.", seq_len(model$layers) - 1), parts, paste0, suffix)
  needed <- c("token_embd.weight", "output_norm.weight", each_layer(c("attn_norm", "ffn_norm", parts), ".weight"))
  unused <- setdiff(names(model$weights), c(needed, "output.weight", "rope_freqs.weight", each_layer(parts, ".bias")))
  if (length(unused) > 0) stop(path, " has the tensor ", unused[1], ", which this example cannot use.", call. = FALSE)
  absent <- setdiff(needed, names(model$weights))
  if (length(absent) > 0) stop(path, " lacks the tensor ", absent[1], ".", call. = FALSE)
}

# Room for the keys and values of `size` positions in each layer.
new_cache <- function(model, size) {
  ctx <- ggml_init(no_alloc = TRUE)
  rows <- function() ggml_new_tensor_2d(ctx, GGML_TYPE_F16, model$kv_heads * model$head_len, size)
  cache <- replicate(model$layers, list(keys = rows(), values = rows()), simplify = FALSE)
  ggml_backend_alloc_ctx_tensors(ctx, model$backend)
  cache
}

# The graph that takes `count` tokens at any positions, adds them to the cache, and scores the token after the last.
# Positions and the mask are inputs, so nothing in the graph changes as the text grows.
build_step <- function(model, cache, count) {
  ctx <- ggml_init(no_alloc = TRUE)
  weights <- model$weights
  size <- dim(cache[[1]]$keys)[2]
  tokens <- ggml_new_tensor_1d(ctx, GGML_TYPE_I32, count)
  positions <- ggml_new_tensor_1d(ctx, GGML_TYPE_I32, count)
  mask <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, size, count)

  normalise <- function(x, name) ggml_mul(ctx, ggml_rms_norm(ctx, x, model$epsilon), weights[[paste0(name, ".weight")]])
  project <- function(x, name) {
    product <- ggml_mul_mat(ctx, weights[[paste0(name, ".weight")]], x)
    bias <- weights[[paste0(name, ".bias")]]
    if (is.null(bias)) product else ggml_add(ctx, product, bias)
  }
  # From a column for each token to the axes feature, head and token, and back.
  split_heads <- function(x) ggml_reshape_3d(ctx, x, model$head_len, dim(x)[1] / model$head_len, ggml_nrows(x))
  join_heads <- function(x) ggml_reshape_2d(ctx, x, ggml_nelements(x) / count, count)
  head_by_head <- function(x) ggml_permute(ctx, x, 0, 2, 1, 3)
  rotate <- function(x) {
    ggml_rope_ext(
      ctx, split_heads(x), positions, weights[["rope_freqs.weight"]], model$rope_len,
      freq_base = model$rope_base, freq_scale = model$rope_scale
    )
  }
  # Gives the whole cache, with the new rows in it.
  remember <- function(rows, x) head_by_head(split_heads(ggml_set_rows(ctx, rows, x, positions)))

  x <- ggml_get_rows(ctx, weights[["token_embd.weight"]], tokens)
  for (layer in seq_len(model$layers)) {
    own <- function(part) sprintf("blk.%d.%s", layer - 1, part)
    input <- normalise(x, own("attn_norm"))
    queries <- head_by_head(rotate(project(input, own("attn_q"))))
    keys <- remember(cache[[layer]]$keys, join_heads(rotate(project(input, own("attn_k")))))
    values <- remember(cache[[layer]]$values, project(input, own("attn_v")))
    attended <- ggml_flash_attn_ext(ctx, queries, keys, values, mask, scale = 1 / sqrt(model$head_len))
    x <- ggml_add(ctx, x, project(join_heads(attended), own("attn_output")))

    input <- normalise(x, own("ffn_norm"))
    gated <- ggml_swiglu_split(ctx, project(input, own("ffn_gate")), project(input, own("ffn_up")))
    x <- ggml_add(ctx, x, project(gated, own("ffn_down")))
  }
  last <- ggml_view_1d(ctx, x, dim(x)[1], offset = (count - 1) * ggml_tensor_nb(x)[2])
  # Small models score tokens with the matrix that embeds them.
  logits <- project(normalise(last, "output_norm"), if (is.null(weights[["output.weight"]])) "token_embd" else "output")
  ggml_set_output(logits)
  best <- ggml_argmax(ctx, logits)

  graph <- ggml_build_forward_expand(ctx, best)
  sched <- ggml_backend_sched_new(list(model$backend))
  ggml_backend_sched_alloc_graph(sched, graph)
  list(sched = sched, graph = graph, tokens = tokens, positions = positions, mask = mask, logits = logits, best = best)
}

# One text of up to `size` tokens. Each token attends to the whole cache, so `size` should be no more than is needed.
# `feed(tokens)` appends tokens, and gives the likeliest next one. `logits()` then gives the scores of all.
new_session <- function(model, size, batch = 256) {
  cache <- new_cache(model, size)
  decode <- build_step(model, cache, 1)
  step <- decode
  used <- 0

  run <- function(tokens) {
    count <- length(tokens)
    if (count != ggml_nelements(step$tokens)) step <<- if (count == 1) decode else build_step(model, cache, count)
    # A token sees the positions up to its own.
    seen <- used + seq_len(count)
    ggml_backend_tensor_set_data(step$tokens, tokens)
    ggml_backend_tensor_set_data(step$positions, seen - 1)
    ggml_backend_tensor_set_data(step$mask, rep(rep(c(0, -Inf), count), rbind(seen, size - seen)))
    ggml_backend_sched_graph_compute(step$sched, step$graph)
    used <<- used + count
  }
  feed <- function(tokens) {
    if (length(tokens) == 0 || used + length(tokens) > size) {
      stop("the cache has room for 1 to ", size - used, " more tokens, not ", length(tokens), ".", call. = FALSE)
    }
    for (first in seq.int(1, length(tokens), by = batch)) run(tokens[first:min(first + batch - 1, length(tokens))])
    ggml_backend_tensor_get_data(step$best)
  }
  list(feed = feed, logits = function() ggml_backend_tensor_get_data(step$logits))
}
