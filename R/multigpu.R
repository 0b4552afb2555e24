#' Links between GPUs
#'
#' `ggml_vulkan_p2p_selftest()` copies data from one device to another through the scheduler, checks it, and times it.
#' `ggml_vulkan_device_groups()` lists the driver's groups of linked devices, hidden ones too.
#' @param src_device,dst_device Vulkan devices, by their indices from 0 or by their names.
#' @param bytes The size of the data, from 4 to 2^31.
#' @param iters How many copies to time.
#' @inheritParams split_products
#' @returns `ggml_vulkan_p2p_selftest()` returns a list of `status`, `gbps` and a `report` in words. The status is 0 if
#'   the data arrived, -1 for a bad index, -2 for an unsupported transport and -3 for wrong data. `gbps` is in
#'   gigabytes a second, and 0 unless data crossed between two devices.
#'
#'   `ggml_vulkan_device_groups()` returns a list of `n_groups` and a `report`.
#' @name gpu_links
#' @examples
#' ggml_vulkan_device_groups()
#' ggml_vulkan_p2p_selftest(0, 1, bytes = 1e6, iters = 2)
NULL

#' @rdname gpu_links
#' @export
ggml_vulkan_p2p_selftest <- function(src_device, dst_device, bytes = 64L * 1024L * 1024L, iters = 50L,
                                     transport = c("host-staging", "opaque-fd", "device-group")) {
  outcome <- function(status, report, gbps = 0) list(status = status, gbps = gbps, report = report)
  limit <- .Machine$integer.max
  devices <- c(device_index(src_device, "src_device", -limit), device_index(dst_device, "dst_device", -limit))
  values <- seq_len(as_whole(bytes, "bytes", 4, 2^31) %/% 4)
  iters <- as_whole(iters, "iters", 1, limit)
  transport <- as_choice(transport, "transport", transports)
  if (!all(devices %in% (seq_len(ggml_vulkan_device_count()) - 1))) {
    return(outcome(-1L, sprintf("Invalid device index: there are %d devices.", ggml_vulkan_device_count())))
  }
  if (transport != transports[1]) return(outcome(-2L, sprintf("The transport %s is unsupported.", transport)))

  copied <- time_copies(devices, values, iters)
  if (!identical(copied$values, values)) return(outcome(-3L, "The data arrived changed."))
  gbps <- if (devices[1] == devices[2]) 0 else 4 * length(values) * iters / copied$seconds / 1e9
  report <- sprintf("Verified %.0f bytes from Vulkan%d to Vulkan%d.", 4 * length(values), devices[1], devices[2])
  outcome(0L, report, gbps)
}

#' @rdname gpu_links
#' @export
ggml_vulkan_device_groups <- function() {
  groups <- checked(rs_vulkan_groups())
  lines <- c(sprintf("Device groups: %d", length(groups)), sprintf("  [%d] %s", seq_along(groups) - 1L, groups))
  list(n_groups = length(groups), report = paste(lines, collapse = "\n"))
}

time_copies <- function(devices, values, iters) {
  backends <- lapply(devices, function(index) ggml_vulkan_init(index))
  ctx <- ggml_init(no_alloc = TRUE)
  ends <- lapply(backends, function(backend) {
    tensor <- ggml_new_tensor_1d(ctx, GGML_TYPE_I32, length(values))
    ggml_backend_alloc_ctx_tensors(ctx, backend)
    tensor
  })
  sched <- ggml_backend_sched_new(backends)
  on.exit(ggml_backend_sched_free(sched))
  on.exit(ggml_free(ctx), add = TRUE)
  graph <- ggml_build_forward_expand(ctx, ggml_cpy(ctx, ends[[1]], ends[[2]]))
  ggml_backend_sched_graph_compute(sched, graph)
  ggml_set_i32(ends[[1]], values)
  start <- Sys.time()
  for (copy in seq_len(iters)) ggml_backend_sched_graph_compute(sched, graph)
  list(seconds = as.double(Sys.time() - start, units = "secs"), values = ggml_get_i32(ends[[2]]))
}

# What the products and pipelines share.

max_devices <- 16
transports <- c("host-staging", "opaque-fd", "device-group")

check_transport <- function(transport) {
  transport <- as_choice(transport, "transport", transports)
  if (transport != transports[1]) {
    refuse("unsupported", "it failed, as the transport \"%s\" is unsupported. Use \"%s\".", transport, transports[1])
  }
}

as_numeric_matrix <- function(x, name) {
  if (is.data.frame(x)) x <- as.matrix(x)
  if (!is.numeric(x) || length(dim(x)) > 2) must_be(name, "a numeric matrix", x)
  as.matrix(x)
}

# The index of a Vulkan device, from that or from its name.
device_index <- function(device, name, low = 0) {
  if (is_string(device)) checked(rs_vulkan_index(device, name)) else as_whole(device, name, low, .Machine$integer.max)
}

as_devices <- function(devices, name) {
  if (!(is.numeric(devices) || is.character(devices)) || !length(devices) %in% seq_len(max_devices)) {
    must_be(name, sprintf("1 to %d device indices or names", max_devices), devices)
  }
  check_present(as.integer(vapply(devices, device_index, 0, name = name)))
}

check_present <- function(indices) {
  count <- ggml_vulkan_device_count()
  if (any(indices >= count)) {
    refuse("device", "it failed, as it needs Vulkan%d, but there are %d Vulkan devices.", max(indices), count)
  }
  indices
}

chosen_devices <- function(n_devices, device_ids) {
  if (!is.null(device_ids)) return(as_devices(device_ids, "device_ids"))
  check_present(0L)
  check_present(seq_len(as_whole(n_devices, "n_devices", 1, max_devices)) - 1L)
}

# Starts computing `roots` in the background. The function that it returns gives the values of some of them, and frees
# the memory.
start_graph <- function(backends, roots, buffers) {
  sched <- ggml_backend_sched_new(backends)
  ggml_backend_sched_graph_compute_async(sched, ggml_build_forward_expand(ggml_init(), roots))
  function(wanted) {
    on.exit(for (buffer in buffers) ggml_backend_buffer_free(buffer))
    on.exit(ggml_backend_sched_free(sched), add = TRUE)
    ggml_backend_sched_synchronize(sched)
    unlist(lapply(roots[wanted], function(root) ggml_get_f32(root)), use.names = FALSE)
  }
}

# Calls `start(devices, rows of x)` for every replica before it waits for any, and stacks their results.
over_replicas <- function(x, replicas, width, start) {
  if (!is.list(replicas) || length(replicas) == 0) must_be("replicas", "a non-empty list of device indices", replicas)
  replicas <- Map(as_devices, replicas, sprintf("replicas[[%d]]", seq_along(replicas)))
  owner <- sort(rep_len(seq_along(replicas), nrow(x)))
  finishes <- lapply(unique(owner), function(replica) start(replicas[[replica]], x[owner == replica, , drop = FALSE]))
  do.call(rbind, c(list(matrix(0, 0, width)), lapply(finishes, function(finish) finish())))
}
