# What PyTorch gave, by tools/torch-fixtures.py.
torch_results <- function() jsonlite::read_json(test_path("fixtures", "torch.json"), TRUE, simplifyMatrix = FALSE)

wave <- function(number, dims) `dim<-`(sin(seq_len(prod(dims))^2 * 0.37 + number), if (length(dims) > 1) dims)

layer_cases <- list(
  dense = array_dense,
  embedding = function(w) array_embedding(cbind(c(3, 1), c(3, 4)), w),
  conv_1d = function(x, w, b) array_conv(x, w, b, 2, 1, 2),
  conv_2d = function(x, w, b) array_conv(x, w, b, c(2, 1), c(0, 1)),
  conv_same = function(x, w) array_conv(x, w, padding = "same"),
  conv_groups = function(x, w) array_conv(x, w, groups = 2),
  conv_depthwise = function(x, w) array_conv(x, w, NULL, 2, 1, groups = 3),
  conv_3d = function(x, w, b) array_conv(x, w, b, c(1, 1, 2), 1, groups = 2),
  transposed_1d = function(x, w, b) array_conv_transpose(x, w, b, 3, 1, 2, output_padding = 2),
  transposed_2d = function(x, w) array_conv_transpose(x, w, NULL, 2, 1, groups = 2),
  transposed_3d = function(x, w) array_conv_transpose(x, w, NULL, c(1, 1, 2), c(0, 0, 1), output_padding = c(0, 0, 1)),
  max_pool_1d = function(x) array_max_pool(x, 2),
  max_pool_2d = function(x) array_max_pool(x, 3, 2, 1),
  max_pool_3d = function(x) array_max_pool(x, 2),
  mean_pool_1d = function(x) array_mean_pool(x, 3, 2, 1),
  mean_pool_3d = function(x) array_mean_pool(x, 2, 1, c(0, 0, 1)),
  nearest = function(x) array_resize(x, c(7, 2)),
  linear = function(x) array_resize(x, c(5, 2, 3), "linear"),
  cubic = function(x) array_resize(x, c(3, 5), "cubic", align_corners = TRUE),
  constant = function(x) array_pad(x, 2, c(1, 1), value = 0.5),
  reflect = function(x) array_pad(x, 2, c(1, 1), "reflect"),
  replicate = function(x) array_pad(x, 2, c(1, 1), "replicate"),
  circular = function(x) array_pad(x, 2, c(1, 1), "circular"),
  layer_norm = array_layer_norm,
  rms_norm = array_rms_norm,
  group_norm = function(x, w, b) array_group_norm(x, 2, w, b),
  batch_norm = function(x, w, b) array_batch_norm(x, w, b)$output,
  running = function(x) {
    array_batch_norm(x, running = array_batch_norm(x, momentum = 0.3)$running, training = FALSE)$output
  },
  relu = function(x) array_relu(4 * x),
  leaky_relu = function(x) array_leaky_relu(4 * x),
  elu = function(x) array_elu(4 * x),
  gelu = function(x) array_gelu(4 * x),
  silu = function(x) array_silu(4 * x),
  sigmoid = function(x) array_sigmoid(4 * x),
  hardsigmoid = function(x) array_hard_sigmoid(4 * x),
  hardswish = function(x) array_hard_swish(4 * x),
  gelu_tanh = function(x) array_gelu(4 * x, approximate = TRUE),
  log_softmax = array_log_softmax,
  causal = function(q, k, v) array_attention(q, k, v, 4, causal = TRUE),
  masked = function(q, k, v) array_attention(q, k, v, mask = wave(9, c(3, 1, 1, 2)) > -0.5),
  biased = function(q, k, v, mask) array_attention(q, k, v, 2, mask = mask, scale = 0.3),
  rope = function(x) array_rope(x, 2, base = 100),
  rope_interleaved = function(x) array_rope(x, 2, base = 100, interleaved = TRUE),
  lstm = function(x, w, u, b, h, c) array_lstm(x, w, u, b, list(hidden = h, cell = c))$output,
  gru = function(x, w, u, b, c) array_gru(x, w, u, b, c, reverse = TRUE)$output,
  classes = function(x) array_cross_entropy(5 * x, c(3, 1, 2, 3), smoothing = 0.1),
  shares = function(x, y) array_cross_entropy(x, array_softmax(y, 1), average = FALSE),
  binary = function(x) array_binary_cross_entropy(30 * x, (wave(9, 5) + 1) / 2)
)

# A list of the result of `f`, and the gradients of its product with a wave.
value_and_gradients <- function(f, inputs) {
  result <- array_value_grad(function(inputs) {
    value <- do.call(f, inputs)
    list(sum(c(value) * wave(0, length(value))), value)
  })(inputs)
  c(result$value[2], result$gradient)
}

waves <- function(shapes, ...) {
  Map(function(number, dims) ggml_array(wave(number, dims), ...), seq_along(shapes), shapes)
}
