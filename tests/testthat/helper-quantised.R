all_types <- mget(sort(grep("^GGML_TYPE_", getNamespaceExports("ggmlrs"), value = TRUE)), asNamespace("ggmlrs"))
quantised_types <- unlist(Filter(ggml_is_quantized, all_types), use.names = FALSE)

# Those with kernels of their own, and those that a GPU encodes.
tuned_types <- with(all_types, c(
  GGML_TYPE_Q4_0, GGML_TYPE_Q5_0, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K, GGML_TYPE_IQ4_NL,
  GGML_TYPE_IQ4_XS
))
direct_types <- c(GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_Q8_0, GGML_TYPE_Q8_1)

# Values of up to about 1, whose size changes every 16 elements.
uneven <- function(shape, seed = 1) {
  count <- prod(shape)
  values <- withr::with_seed(seed, rnorm(count, 0.05, 0.3) * rep(runif(count / 16 + 1), each = 16)[seq_len(count)])
  array(values, c(shape, rep(1, 5 - length(shape))))
}

# Values that stay as they are when each run of 32 is rounded to bytes, so that products of them can be checked closely.
byte_exact <- function(shape, seed = 2) {
  runs <- prod(shape) / 32
  values <- withr::with_seed(seed, {
    codes <- vapply(seq_len(runs), function(run) sample(c(sample(c(-127, 127), 1), sample(-127:127, 31))), numeric(32))
    codes * rep(2^sample(-12:-9, runs, replace = TRUE), each = 32)
  })
  array(values, c(shape, rep(1, 5 - length(shape))))
}

# A tensor of `type` on `backend`, with the values that it really holds.
quantised_on <- function(backend, shape, type, seed = 1) {
  x <- once(toString(c("uneven", seed, shape)), uneven(shape, seed))
  tensor <- new_on(backend, x, type)
  list(tensor = tensor, values = array(ggml_get_f32(tensor), dim(x)))
}

# The values of `build(ctx)`, computed wholly on `backend`.
computed <- function(backend, build) compute_on(backend, build, list())$values
