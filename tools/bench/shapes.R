# Odd, tall, wide and batched products, the transfers, and the costs of a call. Prints as workloads.R does.

source(file.path(dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))), "timing.R"))

product <- function(name, type, len, rows, columns, batches = 1, prec = NULL, tolerance = 1e-5) {
  run(name, {
    a <- input(type, len, rows, batches)
    result <- ggml_mul_mat(x, a, f32(len, columns, batches))
    if (is.null(prec)) result else ggml_mul_mat_set_prec(result, prec)
  }, crossprod(last_rows(1, min(rows, 256)), last_rows(2)), tolerance)
}

side <- if (gpu) 8192 else 1024
product("f32_rounded", "f32", side, side, side, prec = "f16", tolerance = 2e-3)
product("f32_even", "f32", side / 2, side / 2, side / 2)
product("f32_odd", "f32", side / 2 + 1, side / 2 + 1, side / 2 + 1)
product("f16_odd", "f16", side / 2 + 1, side / 2 + 1, side / 2 + 1, tolerance = 2e-3)
product("tall", "f32", 50, 1e5, 50)
product("wide", "f32", 50, 50, 1e5)
product("batched", "f32", 64, 64, 64, 1000)
for (type in c("f32", "f16", "q4_K")) {
  for (columns in c(1, 2, 4, 8, 16)) {
    tolerance <- c(f32 = 1e-5, f16 = 2e-3, q4_K = 0.15)[[type]]
    product(sprintf("%s_by_%d", type, columns), type, 4096, 14336, columns, tolerance = tolerance)
  }
}

report <- function(name, ms) if (grepl(args[3], name)) cat(sprintf("%s\t%.4f\n", name, ms))
ctx <- ggml_init(no_alloc = TRUE)
big <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2^26)
small <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 4)
graph <- ggml_build_forward_expand(ctx, ggml_add(ctx, small, small))
buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend)
values <- as.double(seq_len(2^26) %% 1000)
ggml_set_f32(big, values)
report("set_2^26", median_ms(function() ggml_set_f32(big, values)))
report("get_2^26", median_ms(function() ggml_get_f32(big)))
stopifnot(identical(ggml_get_f32(big), values))
report("1000_tiny_computes", median_ms(function() for (i in 1:1000) ggml_backend_graph_compute(backend, graph)))
report("1000_nodes", median_ms(function() {
  own <- ggml_init(no_alloc = TRUE)
  for (i in 1:1000) ggml_add(own, small, small)
}))
