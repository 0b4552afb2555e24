#' Split named weights over several devices
#'
#' `ggml_meta_backend()` opens a [meta device][meta_device] that splits tensors by their names. `ggml_tp_forward()` puts
#' some weights on one, computes a function of them once, and releases all.
#'
#' A rule is `"mirror"` to keep a tensor whole, `"cols"` for axis 0, `"rows"` for axis 1, `"axis2"` or `"axis3"`. It may
#' also be a list of an `axis`, by name or by a constant, and of `weights` that say how large each device's share is. A
#' tensor that cannot be split so is mirrored, with a warning.
#' @param devices A vector or list of [devices][registry], their names, or the indices of GPUs from 0.
#' @param split A named list of rules, or a function of a tensor's name and extents that returns one or `NULL`.
#' @param default The rule for the other tensors.
#' @param weights A named list of numeric arrays, whose `dim` is their extents.
#' @param forward A function of a context, the input and the named list of weights, which returns a tensor.
#' @param x The input, a numeric array.
#' @param type The [type][types] of the weights.
#' @param mem_size Taken for the sake of ggmlR's scripts.
#' @format Each constant is one integer.
#' @returns `ggml_meta_backend()` returns a [backend][backends]. Its attribute `meta_split_log` is an environment, with
#'   the `applied` rule of each named tensor and the `warnings`. `ggml_tp_forward()` returns the values of the result.
#' @examples
#' product <- function(ctx, input, w) ggml_mul_mat(ctx, w$weight, input)
#' weights <- list(weight = matrix(1:8, 2))
#' ggml_tp_forward(weights, product, c(1, 10), c("CPU", "CPU"), list(weight = "rows"))
#' @export
ggml_meta_backend <- function(devices, split = list(), default = "mirror") {
  if (!is.function(split) && (!is.vector(split) || (length(split) > 0 && is.null(names(split))))) {
    must_be("split", "a named list or a function", split)
  }
  rules <- if (!is.function(split)) lapply(split, as_split_rule)
  default <- as_split_rule(default)
  log <- list2env(list(applied = list(), warnings = character()), parent = emptyenv())
  members <- lapply(if (is.vector(devices)) devices else list(devices), function(device) {
    if (is.numeric(device)) paste0("Vulkan", as_whole(device, "devices", 0)) else device
  })
  splitter <- function(info) {
    rule <- if (is.function(split)) split(info$name, info$ne[1:4])
    rule <- if (is.null(rule)) rules[[info$name]] %or% default else as_split_rule(rule)
    split_by_rule(rule, info, length(members), log)
  }
  backend <- ggml_backend_dev_init(checked(rs_meta_device(members, splitter)))
  attr(backend, "meta_split_log") <- log
  backend
}

split_axes <- c(cols = 0L, rows = 1L, axis2 = 2L, axis3 = 3L, mirror = 10L)

# A list of the name of the axis, and any weights.
as_split_rule <- function(rule) {
  parts <- if (is.list(rule)) rule else list(rule)
  axis <- parts[["axis"]] %or% parts[1][[1]]
  weights <- parts[["weights"]] %or% if (is.null(names(parts))) parts[2][[1]]
  if (is.numeric(axis)) axis <- names(split_axes)[match(axis, split_axes)]
  if (!is.null(weights) && (!is.numeric(weights) || !all(is.finite(weights) & weights > 0))) {
    must_be("weights", "positive numbers", weights)
  }
  list(axis = as_choice(axis, "split", names(split_axes)), weights = weights)
}

# What a meta device's splitter answers.
split_by_rule <- function(rule, info, count, log) {
  axis <- split_axes[[rule$axis]]
  answer <- NULL
  if (rule$axis != "mirror") {
    weights <- rule$weights %or% rep(1, count)
    if (length(weights) != count) refuse("argument", "`weights` must have one number for each of %d devices.", count)
    block <- if (axis == 0) ggml_blck_size(info$type) else 1
    shares <- block * diff(c(0, round(info$ne[axis + 1] / block * cumsum(weights) / sum(weights))))
    if (all(shares > 0)) {
      answer <- list(axis = axis, ne = shares)
    } else {
      text <- sprintf(
        "\"%s\" is too short to split by %s over %d devices, so it is mirrored.", info$name, rule$axis, count
      )
      log$warnings <- c(log$warnings, text)
      warning(warningCondition(text, class = "ggml_warning"))
    }
  }
  if (nzchar(info$name)) log$applied[[info$name]] <- if (is.null(answer)) "mirror" else rule$axis
  answer
}

#' @rdname ggml_meta_backend
#' @export
ggml_tp_forward <- function(weights, forward, x, devices, split = list(), default = "mirror", type = GGML_TYPE_F32,
                            mem_size = 16L * 1024L * 1024L) {
  check_function(forward, "forward")
  if (!is.list(weights) || is.null(names(weights)) || anyDuplicated(names(weights))) {
    must_be("weights", "a list with different names", weights)
  }
  backend <- ggml_meta_backend(devices, split, default)
  stored <- ggml_init(mem_size, no_alloc = TRUE)
  ctx <- ggml_init(mem_size, no_alloc = TRUE)
  on.exit({
    lapply(list(ctx, stored), ggml_free)
    ggml_backend_free(backend)
  })
  like <- function(values, name, type, ctx) {
    if (!is.numeric(values)) must_be(name, "a numeric array", values)
    ggml_set_name(ggml_new_tensor(ctx, type, length(dims_of(values)), dims_of(values)), name)
  }
  tensors <- Map(like, weights, names(weights), list(type), list(stored))
  ggml_backend_alloc_ctx_tensors(stored, backend)
  Map(ggml_set_f32, tensors, weights)
  input <- ggml_set_input(like(x, "x", GGML_TYPE_F32, ctx))
  result <- forward(ctx, input, tensors)
  graph <- ggml_build_forward_expand(ctx, result)
  ggml_graph_expand(graph, input)
  sched <- ggml_backend_sched_new(list(backend))
  on.exit(ggml_backend_sched_free(sched), add = TRUE, after = FALSE)
  ggml_backend_sched_alloc_graph(sched, graph)
  ggml_set_f32(input, x)
  ggml_backend_sched_graph_compute(sched, graph)
  if (ggml_n_dims(result) > 1) as.array(result) else ggml_get_f32(result)
}

#' @rdname ggml_meta_backend
#' @export
GGML_SPLIT_AXIS_0 <- 0L

#' @rdname ggml_meta_backend
#' @export
GGML_SPLIT_AXIS_1 <- 1L

#' @rdname ggml_meta_backend
#' @export
GGML_SPLIT_AXIS_2 <- 2L

#' @rdname ggml_meta_backend
#' @export
GGML_SPLIT_AXIS_3 <- 3L

#' @rdname ggml_meta_backend
#' @export
GGML_SPLIT_AXIS_MIRRORED <- 10L

#' @rdname ggml_meta_backend
#' @export
GGML_SPLIT_AXIS_PARTIAL <- 11L
