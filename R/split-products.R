#' Matrix products on several GPUs
#'
#' These compute `X %*% t(W)` in F32, with all the devices working at the same time. `ggml_vulkan_split_mul_mat()` gives
#' each device a range of the rows of `W`. `ggml_tp_dp_forward()` also shares the rows of `X` among replicas, each of
#' which holds all of `W`.
#'
#' `ggml_vulkan_split_row_ranges()` gives the ranges, and needs no GPU. Each inner boundary is rounded down to a
#' multiple of 512, so a range may be empty.
#'
#' `ggml_vulkan_split_buffer_type()` describes such a split. Its `ptr` is for [ggml_gallocr_new()], which keeps tensors
#' whole on the main device; to split tensors of your own, use a [meta device][meta_device].
#' @param W,X Numeric matrices with the same number of columns.
#' @param nrows The number of rows to share out.
#' @param n_devices How many devices to use, from the first: 1 to 16.
#' @param weights Each device's share, in any unit. Negative ones count as 0. The default is equal shares.
#' @param device_ids The indices of the devices, from 0, or their names, in place of `n_devices`.
#' @param replicas A list with a vector of device indices for each replica. They take runs of the rows of `X` that are
#'   as equal as can be, the longer first.
#' @param transport How data moves between devices. Only `"host-staging"` is supported.
#' @param main_device The position among the devices of the one that holds whole tensors, from 0.
#' @param probe The rows and columns of an F32 matrix, to be sized.
#' @returns The products are matrices. That of `ggml_vulkan_split_mul_mat()` has the attribute `"report"`, a string that
#'   says where each range ran.
#'
#'   `ggml_vulkan_split_row_ranges()` returns a list of `row_low` and `row_high`, which bound half-open ranges from 0.
#'
#'   `ggml_vulkan_split_buffer_type()` returns a list of `ptr`, `name` and `alloc_size`: the bytes of the probe, with
#'   each device's share padded to 256.
#' @name split_products
#' @examples
#' ggml_vulkan_split_row_ranges(4096, 3, weights = c(2, 1, 1))
#' if (ggml_vulkan_available()) ggml_vulkan_split_mul_mat(diag(3), matrix(1:6, 2))
NULL

#' @rdname split_products
#' @export
ggml_vulkan_split_row_ranges <- function(nrows, n_devices, weights = NULL) {
  nrows <- as_whole(nrows, "nrows")
  shares <- as_shares(weights, as_whole(n_devices, "n_devices", 1, max_devices))
  # A share such as 0.7 + 0.1 falls just short of what was meant.
  low <- floor(nrows * cumsum(c(0, shares[-length(shares)])) / sum(shares) / 512 * (1 + 1e-14)) * 512
  low <- pmin(low, nrows %/% 512 * 512)
  list(row_low = low, row_high = c(low[-1], nrows))
}

#' @rdname split_products
#' @export
ggml_vulkan_split_mul_mat <- function(W, X, # nolint: object_name_linter. The names are ggmlR's.
                                      n_devices = ggml_vulkan_device_count(), weights = NULL, device_ids = NULL,
                                      transport = c("host-staging", "opaque-fd", "device-group")) {
  check_transport(transport)
  operands <- as_operands(W, X)
  start_split_product(operands$w, operands$x, chosen_devices(n_devices, device_ids), weights)()
}

#' @rdname split_products
#' @export
ggml_tp_dp_forward <- function(W, X, replicas, weights = NULL, # nolint: object_name_linter. The names are ggmlR's.
                               transport = c("host-staging", "opaque-fd", "device-group")) {
  check_transport(transport)
  operands <- as_operands(W, X)
  start <- function(devices, rows) start_split_product(operands$w, rows, devices, weights)
  over_replicas(operands$x, replicas, nrow(operands$w), start)
}

#' @rdname split_products
#' @export
ggml_vulkan_split_buffer_type <- function(n_devices = ggml_vulkan_device_count(), main_device = 0L, weights = NULL,
                                          device_ids = NULL, transport = c("host-staging", "opaque-fd", "device-group"),
                                          probe = NULL) {
  check_transport(transport)
  devices <- chosen_devices(n_devices, device_ids)
  main <- as_whole(main_device, "main_device", 0, length(devices) - 1) + 1
  shares <- as_shares(weights, length(devices))
  name <- sprintf("vk_split_main%d_%s", main - 1, paste0(devices, ":", signif(shares / sum(shares), 6), collapse = ","))
  bytes <- 0
  if (!is.null(probe)) {
    if (!is.numeric(probe) || length(probe) != 2) must_be("probe", "two extents", probe)
    ranges <- ggml_vulkan_split_row_ranges(as_whole(probe[1], "probe[1]"), length(devices), weights)
    bytes <- sum(ceiling(4 * (ranges$row_high - ranges$row_low) * as_whole(probe[2], "probe[2]") / 256) * 256)
  }
  members <- lapply(c(devices[main], devices[-main]), function(index) checked(rs_device_select("vulkan", index)))
  list(ptr = checked(rs_meta_buffer_type(members, name)), name = name, alloc_size = bytes)
}

as_shares <- function(weights, count) {
  if (!is.null(weights) && !(is.numeric(weights) && length(weights) == count && all(is.finite(weights)))) {
    must_be("weights", sprintf("%d finite numbers, one for each device", count), weights)
  }
  # Scaling by a power of two is exact, and keeps sums and products finite.
  if (any(weights > 0)) pmax(as.vector(weights), 0) / 2^floor(log2(max(weights))) else rep(1, count)
}

as_operands <- function(w, x) {
  operands <- list(w = as_numeric_matrix(w, "W"), x = as_numeric_matrix(x, "X"))
  widths <- vapply(operands, ncol, 0)
  if (widths[1] != widths[2]) {
    refuse("shape", "`W` has %d columns and `X` has %d, but their input dimension must match.", widths[1], widths[2])
  }
  operands
}

# Starts x %*% t(w), and returns the function that waits for it.
start_split_product <- function(w, x, devices, weights) {
  ranges <- ggml_vulkan_split_row_ranges(nrow(w), length(devices), weights)
  counts <- ranges$row_high - ranges$row_low
  backends <- lapply(devices, function(index) ggml_vulkan_init(index))
  # Each device has its own copy of x, so none waits for another.
  part <- function(backend, low, count) {
    ctx <- ggml_init(no_alloc = TRUE)
    tensors <- lapply(c(nrow(x), count), function(rows) ggml_new_tensor_2d(ctx, GGML_TYPE_F32, rows, ncol(x)))
    product <- ggml_mul_mat(ctx, ggml_transpose(ctx, tensors[[1]]), ggml_transpose(ctx, tensors[[2]]))
    buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend)
    ggml_set_f32(tensors[[1]], x)
    ggml_set_f32(tensors[[2]], w[low + seq_len(count), ])
    list(product = product, buffer = buffer)
  }
  parts <- Map(part, backends, ranges$row_low, counts)
  finish <- start_graph(backends, lapply(parts, `[[`, "product"), lapply(parts, `[[`, "buffer"))
  function() {
    report <- sprintf("Vulkan%d: rows %.0f to %.0f", devices, ranges$row_low, ranges$row_high)
    structure(matrix(finish(seq_along(parts)), nrow(x), nrow(w)), report = paste(report, collapse = "\n"))
  }
}
