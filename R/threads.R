#' CPU threads
#'
#' The number of threads for [ggml_graph_compute()], for the CPU backends of a [scheduler], and for CPU backends made
#' from now on. Results do not depend on it.
#'
#' The default is the environment variable `OMP_NUM_THREADS`, or else all cores. Whatever is set, no more threads run
#' than `OMP_THREAD_LIMIT` allows, or than two under `_R_CHECK_LIMIT_CORES_`. The variables are read once, when they are
#' first needed.
#' @param n_threads,n A count of at least 1.
#' @returns The count, apart from `ggml_set_omp_threads()`, which returns `NULL` invisibly.
#' @name threads
#' @examples
#' before <- ggml_get_n_threads()
#' ggml_set_n_threads(1)
#' ggml_set_n_threads(before)
NULL

#' @rdname threads
#' @export
ggml_get_n_threads <- function() checked(rs_get_threads())

#' @rdname threads
#' @export
ggml_set_n_threads <- function(n_threads) checked(rs_set_threads(n_threads, "n_threads"))

#' @rdname threads
#' @export
ggml_set_omp_threads <- function(n) {
  checked(rs_set_threads(n, "n"))
  invisible()
}
