#' Backends
#'
#' A backend computes graphs on one device. `ggml_backend_init_best()` takes a discrete GPU, then an integrated one,
#' then the CPU. It never takes a software Vulkan device. To choose a device, use [ggml_backend_open()].
#'
#' `ggml_backend_graph_compute()` runs every node on the backend, and the inputs and results must have storage.
#' `ggml_backend_graph_compute_async()` returns while that goes on, and `ggml_backend_synchronize()` waits for it. To
#' have storage allocated for you, or to use several devices, see the [scheduler].
#' @param backend A backend.
#' @param n_threads A count of at least 1, for this CPU backend alone.
#' @param graph A [graph][graphs].
#' @returns The `init` functions return a backend, and `ggml_backend_name()` its device's name. The `compute` functions
#'   return `0L`; a failure is an [error][ggml_error]. The others return `NULL` invisibly.
#' @name backends
#' @examples
#' backend <- ggml_backend_cpu_init()
#' ctx <- ggml_init(no_alloc = TRUE)
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
#' y <- ggml_exp(ctx, x)
#' buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend)
#' ggml_backend_tensor_set_data(x, c(0, 1, 2))
#' ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, y))
#' ggml_backend_tensor_get_data(y)
NULL

#' @rdname backends
#' @export
ggml_backend_init_best <- function() ggml_backend_open()

#' @rdname backends
#' @export
ggml_backend_cpu_init <- function() checked(rs_backend_cpu())

#' @rdname backends
#' @export
ggml_backend_cpu_set_n_threads <- function(backend, n_threads) {
  invisible(checked(rs_backend_set_threads(backend, n_threads)))
}

#' @rdname backends
#' @export
ggml_backend_name <- function(backend) checked(rs_backend_property(backend, "name"))

#' @rdname backends
#' @export
ggml_backend_graph_compute <- function(backend, graph) checked(rs_backend_compute(backend, graph, TRUE))

#' @rdname backends
#' @export
ggml_backend_graph_compute_async <- function(backend, graph) checked(rs_backend_compute(backend, graph, FALSE))

#' @rdname backends
#' @export
ggml_backend_synchronize <- function(backend) invisible(checked(rs_backend_synchronize(backend)))

#' @rdname backends
#' @export
ggml_backend_free <- function(backend) invisible(checked(rs_backend_free(backend)))
