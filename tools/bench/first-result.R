# The milliseconds from library() to the result of a small graph, on the device that the argument names.

start <- Sys.time()
library(ggmlrs)
backend <- ggml_backend_dev_init(ggml_backend_dev_by_name(sub(":.*", "", commandArgs(trailingOnly = TRUE)[1])))
ctx <- ggml_init()
x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 64, 64)
ggml_set_f32(x, diag(64))
y <- ggml_soft_max(ctx, ggml_mul_mat(ctx, x, x))
invisible(ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, y)))
stopifnot(abs(ggml_get_f32(y)[1] - exp(1) / (exp(1) + 63)) < 1e-6)
cat(sprintf("first_result\t%.4f\n", as.numeric(Sys.time() - start, units = "secs") * 1e3))
