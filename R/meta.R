#' Several devices as one
#'
#' A meta device is opened by [ggml_backend_dev_init()], and then used as any other. When
#' [ggml_backend_alloc_ctx_tensors()] allocates on it, `split_fn` says how to spread each tensor over the devices.
#'
#' `split_fn(info, n_devs)` is told the tensor's `name`, `type`, five extents `ne`, `op` code and `flags`. It returns
#' `NULL` to keep the tensor whole, or a list of:
#'
#' * `axis`: 0 to 3 to split along that axis. 10 (mirrored) and 11 (partial sums) keep it whole.
#' * `ne`: an extent for each device, or for each segment and device, with the devices varying fastest. The default is
#'   equal shares.
#'
#' After one error in `split_fn`, it is not called again, and all tensors are kept whole.
#'
#' A [product][ggml_mul_mat()] whose first operand is split along axis 0 or 1 runs on all the devices at the same time.
#' Whole tensors live on the first device, which also runs the other operators.
#' @param devs A list of 1 to 16 [devices][registry] or their names, which may repeat.
#' @param split_fn A function.
#' @param env The environment to call it from.
#' @returns A device.
#' @name meta_device
#' @examples
#' cpu <- ggml_backend_dev_by_name("CPU")
#' by_rows <- function(info, n_devs) if (info$name == "weights") list(axis = 1)
#' backend <- ggml_backend_dev_init(ggml_backend_meta_device(list(cpu, cpu), by_rows))
#'
#' ctx <- ggml_init(no_alloc = TRUE)
#' weights <- ggml_set_name(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, 4), "weights")
#' y <- ggml_mul_mat(ctx, weights, ggml_view_1d(ctx, weights, 2))
#' buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend)
#' ggml_set_f32(weights, 1:8)
#' ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
NULL

#' @rdname meta_device
#' @export
ggml_backend_meta_device <- function(devs, split_fn, env = environment(split_fn)) {
  if (!is.function(split_fn)) must_be("split_fn", "a function", split_fn)
  if (!is.null(env) && !is.environment(env)) must_be("env", "an environment", env)
  count <- length(devs)
  failed <- FALSE
  give_up <- function(error) {
    failed <<- TRUE
    NULL
  }
  splitter <- function(info) {
    if (!failed) tryCatch(eval(as.call(list(split_fn, info, count)), env), error = give_up)
  }
  checked(rs_meta_device(devs, splitter))
}

allocate_split <- function(ctx, backend, splitter) {
  answers <- lapply(checked(rs_meta_questions(ctx)), function(info) {
    answer <- splitter(info)
    if (is.list(answer) && !is.null(answer[["axis"]])) list(answer[["axis"]], answer[["ne"]])
  })
  checked(rs_meta_allocate(ctx, backend, answers))
}
