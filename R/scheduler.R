#' The scheduler
#'
#' Allocates a graph and computes it across several backends, copying between their devices. It adds a CPU backend of
#' its own after those given, which takes any operator that a device lacks. See [placement] for where nodes run.
#'
#' Allocate the graph, write its inputs, and then compute as often as you like. Computing allocates what has not been.
#' The memory of intermediate results is reused, so only roots and the tensors marked by [ggml_set_output()] can be
#' read. `ggml_backend_sched_reserve()` only makes room for the intermediates.
#'
#' `ggml_backend_sched_graph_compute_async()` returns while the devices work. `ggml_backend_sched_synchronize()` waits
#' for them, as does reading a result or writing an input.
#'
#' After `ggml_backend_sched_trace()`, each computation prints every node's name, operator, shape, sum, least and
#' greatest value to the standard error stream. For that it marks all the graph's nodes as outputs, and waits.
#'
#' `ggml_backend_sched_reset()` forgets all placements; tensors keep their values. `ggml_backend_sched_free()` releases
#' the storage that the scheduler gave, and leaves the backends that it was given alone.
#' @param backends A list of [backends], the most preferred first.
#' @param parallel,graph_size Taken for the sake of ggmlR's scripts. Devices always work at the same time where they
#'   can, and a graph may have any size.
#' @param sched A scheduler.
#' @param graph A [graph][graphs].
#' @param enable Whether to trace.
#' @param index The position of a backend, from 0.
#' @returns `ggml_backend_sched_new()` returns a scheduler. Reserving and allocating return `TRUE`, and computing `0L`;
#'   a failure is an [error][ggml_error]. `ggml_backend_sched_get_backend()` returns a backend, and
#'   `ggml_backend_sched_get_n_backends()` their number. `ggml_backend_sched_get_n_copies()` is 4 if `parallel` was set
#'   and otherwise 1, as in ggmlR. The others return `NULL` invisibly.
#' @name scheduler
#' @examples
#' ctx <- ggml_init(no_alloc = TRUE)
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' y <- ggml_mul_mat(ctx, x, x)
#' graph <- ggml_build_forward_expand(ctx, y)
#'
#' sched <- ggml_backend_sched_new(list(ggml_backend_init_best()))
#' ggml_backend_sched_alloc_graph(sched, graph)
#' ggml_backend_tensor_set_data(x, 1:6)
#' ggml_backend_sched_graph_compute(sched, graph)
#' ggml_backend_tensor_get_data(y)
NULL

#' @rdname scheduler
#' @export
ggml_backend_sched_new <- function(backends, parallel = TRUE, graph_size = 2048) {
  checked(rs_sched_new(backends, parallel, graph_size))
}

#' @rdname scheduler
#' @export
ggml_backend_sched_reserve <- function(sched, graph) checked(rs_sched_reserve(sched, graph))

#' @rdname scheduler
#' @export
ggml_backend_sched_alloc_graph <- function(sched, graph) checked(rs_sched_allocate(sched, graph))

#' @rdname scheduler
#' @export
ggml_backend_sched_graph_compute <- function(sched, graph) {
  status <- checked(rs_sched_compute_untraced(sched, graph))
  if (is.null(status)) compute_scheduled(sched, graph, wait = TRUE) else status
}

#' @rdname scheduler
#' @export
ggml_backend_sched_graph_compute_async <- function(sched, graph) compute_scheduled(sched, graph, wait = FALSE)

#' @rdname scheduler
#' @export
ggml_backend_sched_trace <- function(sched, enable = TRUE) invisible(checked(rs_sched_trace(sched, enable)))

compute_scheduled <- function(sched, graph, wait) {
  if (!checked(rs_sched_property(sched, "is_tracing"))) {
    return(checked(rs_sched_compute(sched, graph, wait)))
  }
  nodes <- lapply(seq_len(ggml_graph_n_nodes(graph)) - 1, function(i) ggml_set_output(ggml_graph_node(graph, i)))
  status <- checked(rs_sched_compute(sched, graph, TRUE))
  for (node in nodes) cat(traced_line(node), "\n", sep = "", file = stderr())
  status
}

traced_line <- function(node) {
  values <- tryCatch(ggml_get_f32(node), ggml_error_state = function(error) NULL)
  summary <- if (length(values) > 0) sprintf("sum=%g min=%g max=%g", sum(values), min(values), max(values))
  shape <- paste(sprintf("%.0f", ggml_tensor_shape(node)), collapse = ",")
  paste(ggml_get_name(node), checked(rs_tensor_property(node, "op")), sprintf("[%s]", shape), summary %or% "no values")
}

#' @rdname scheduler
#' @export
ggml_backend_sched_synchronize <- function(sched) invisible(checked(rs_sched_synchronize(sched)))

#' @rdname scheduler
#' @export
ggml_backend_sched_get_backend <- function(sched, index = 0L) checked(rs_sched_backend(sched, index))

#' @rdname scheduler
#' @export
ggml_backend_sched_get_n_backends <- function(sched) checked(rs_sched_property(sched, "n_backends"))

#' @rdname scheduler
#' @export
ggml_backend_sched_get_n_copies <- function(sched) checked(rs_sched_property(sched, "n_copies"))

#' @rdname scheduler
#' @export
ggml_backend_sched_reset <- function(sched) invisible(checked(rs_sched_reset(sched)))

#' @rdname scheduler
#' @export
ggml_backend_sched_free <- function(sched) invisible(checked(rs_sched_free(sched)))

#' Where the scheduler runs each node
#'
#' `ggml_backend_sched_set_tensor_backend()` pins a tensor to a backend until the next reset. The report says where each
#' node of the graph that was last allocated or computed runs, and why. A split is a run of nodes on one backend.
#'
#' The reasons, from the strongest to the weakest:
#'
#' | Reason | The node runs there because |
#' |---|---|
#' | `fallback` | the backend that another reason chose cannot run it |
#' | `manual` | it is pinned there |
#' | `storage` | its result has storage there |
#' | `weights` | it reads a leaf that is stored or pinned there |
#' | `input` | it reads a node that runs there for one of the three reasons before |
#' | `order` | that is the first backend |
#' | `view` | it computes nothing, and is listed with the next node that does |
#' @param sched A [scheduler].
#' @param tensor A tensor.
#' @param backend One of the scheduler's backends.
#' @returns `ggml_backend_sched_report()` returns a data frame with a row for each node, and the columns `name`,
#'   `operator`, `shape`, `device`, `split` (from 0) and `reason`. `ggml_backend_sched_get_n_splits()` returns an
#'   integer. `ggml_backend_sched_get_tensor_backend()` returns a backend, or `NULL` while there is none. The setter
#'   returns `NULL` invisibly.
#' @name placement
#' @examples
#' ctx <- ggml_init(no_alloc = TRUE)
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' y <- ggml_soft_max(ctx, ggml_mul_mat(ctx, x, x))
#'
#' sched <- ggml_backend_sched_new(list(ggml_backend_init_best()))
#' ggml_backend_sched_set_tensor_backend(sched, y, ggml_backend_sched_get_backend(sched, 1))
#' ggml_backend_sched_alloc_graph(sched, ggml_build_forward_expand(ctx, y))
#' ggml_backend_sched_report(sched)
NULL

#' @rdname placement
#' @export
ggml_backend_sched_set_tensor_backend <- function(sched, tensor, backend) {
  invisible(checked(rs_sched_place(sched, tensor, backend)))
}

#' @rdname placement
#' @export
ggml_backend_sched_get_tensor_backend <- function(sched, tensor) checked(rs_sched_placement(sched, tensor))

#' @rdname placement
#' @export
ggml_backend_sched_get_n_splits <- function(sched) checked(rs_sched_property(sched, "n_splits"))

#' @rdname placement
#' @export
ggml_backend_sched_report <- function(sched) list2DF(checked(rs_sched_property(sched, "report")))
