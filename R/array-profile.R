#' Profile arrays
#'
#' `array_profile()` evaluates `expr`, computes any [arrays][ggml_array] in its value, and lists each kernel that ran
#' meanwhile. That includes the kernels of [compiled functions][array_compile], and each transfer to or from a GPU.
#'
#' The kernels are those of an ordinary run. But each is started and waited for alone, so none overlaps another, and on
#' a GPU each time includes the delay of one submission. The times leave out R code, planning and compiling. The first
#' run of a kernel may be slower than later ones, since it is the first to touch its memory.
#'
#' `print()` shows the totals, the slowest kernels, and why any fell back to the CPU. `plot()` draws the slowest as
#' bars. Both add up the rows that have the same operations, kernel, device and shapes.
#' @param expr An expression.
#' @param x A profile.
#' @param n The most kernels to show, or `Inf` for all.
#' @param ... For `plot()`, passed to [barplot()].
#' @returns `array_profile()` returns a data frame of the class `array_profile`, with a row for each kernel or transfer:
#'
#'   | Column | Meaning |
#'   |---|---|
#'   | `run` | Counts the graphs that ran. It is `NA` where values are put into an array, or read from one |
#'   | `operations` | Those that were fused into the kernel, in order. One operation may also take several kernels |
#'   | `kernel`, `device` | What ran, and where. A copy between devices is `"transfer"`, and R code is `"host"` |
#'   | `inputs`, `outputs` | The types and shapes, as the kernel sees them |
#'   | `ms` | The time in milliseconds |
#'   | `bytes` | What it read and wrote, counting each element of each operand once |
#'   | `to_host`, `from_host` | The bytes that went out of a GPU, and into one |
#'   | `fallback` | Why it ran on the CPU and not on its arrays' device, or else `NA` |
#'
#'   Its attribute `memory` is a data frame. For each `device`, it has the bytes of all arrays `before` the expression,
#'   and the `peak` of arrays and intermediates together.
#'
#'   `print()` returns `x`, and `plot()` the rows that it drew, both invisibly.
#' @seealso [ggml_profile()] for graphs of tensors.
#' @examples
#' x <- ggml_array(volcano, device = "cpu")
#' profile <- array_profile(colSums(exp(crossprod(x) / 1e6) - 1))
#' profile
#' profile[c("operations", "outputs", "bytes")]
#' plot(profile)
#' @export
array_profile <- function(expr) {
  # Garbage would count towards the peak.
  gc(FALSE)
  # As for a trace, an interrupt must not come between the start and the promise to stop.
  profiled <- function() {
    checked(rs_profile_start())
    on.exit(checked(rs_profile_stop()))
    allowInterrupts(array_eval(expr))
    checked(rs_profile_stop())
  }
  tables <- suspendInterrupts(profiled())
  steps <- list2DF(tables$steps)
  steps$run <- as.integer(steps$run)
  steps$fallback[!nzchar(steps$fallback)] <- NA
  structure(steps, memory = list2DF(tables$memory), class = c("array_profile", "data.frame"))
}

#' @rdname array_profile
#' @export
print.array_profile <- function(x, n = 10, ...) {
  if (!is_whole_profile(x)) {
    return(NextMethod())
  }
  groups <- grouped_steps(x)
  shown <- slowest(groups, n)
  writeLines(profile_totals(x))
  if (nrow(shown) > 0) {
    print(row.names = FALSE, right = FALSE, data.frame(
      ms = format(round(shown$ms, 3), nsmall = 3), calls = format(shown$calls),
      "GB/s" = format(round(shown$bytes / shown$ms / 1e6, 1), nsmall = 1), kernel = shown$kernel, device = shown$device,
      outputs = shortened(shown$outputs, 24), operations = shortened(shown$operations, 32), check.names = FALSE
    ))
  }
  if (nrow(groups) > nrow(shown)) {
    writeLines(sprintf("(%d more take %.3f ms)", nrow(groups) - nrow(shown), sum(groups$ms) - sum(shown$ms)))
  }
  fallen <- x[!is.na(x$fallback), ]
  writeLines(unique(sprintf("`%s` fell back to %s: %s.", fallen$operations, fallen$device, fallen$fallback)))
  invisible(x)
}

#' @rdname array_profile
#' @export
plot.array_profile <- function(x, n = 15, ...) {
  if (!is_whole_profile(x)) {
    return(NextMethod())
  }
  shown <- slowest(grouped_steps(x), n)
  if (nrow(shown) == 0) refuse("argument", "the profile is empty, since nothing was computed.")
  labels <- sprintf("%s: %s", shown$kernel, shortened(shown$operations, 24))
  labels <- ifelse(shown$calls > 1, sprintf("%s (%d times)", labels, shown$calls), labels)
  devices <- unique(shown$device)
  colours <- grDevices::hcl.colors(length(devices), "Set 2")

  width <- min(max(graphics::strwidth(labels, "inches")) + 0.3, graphics::par("fin")[1] / 2)
  margins <- graphics::par(mai = replace(graphics::par("mai"), 2, width))
  on.exit(graphics::par(margins))
  bars <- list(
    height = rev(shown$ms), names.arg = rev(labels), col = rev(colours[match(shown$device, devices)]),
    horiz = TRUE, las = 1, border = NA, xlab = "Milliseconds"
  )
  do.call(graphics::barplot, utils::modifyList(bars, list(...)))
  graphics::legend("bottomright", devices, fill = colours, border = NA, bty = "n")
  invisible(shown)
}

step_identity <- c("operations", "kernel", "device", "inputs", "outputs")

# A profile keeps its class when columns are taken from it.
is_whole_profile <- function(x) {
  all(c(step_identity, "run", "ms", "bytes", "to_host", "from_host", "fallback") %in% names(x))
}

# One row for each kind of step, from the slowest on.
grouped_steps <- function(x) {
  x <- as.data.frame(x)
  keys <- do.call(paste, c(x[step_identity], sep = "\n"))
  sums <- rowsum(cbind(calls = rep(1, nrow(x)), ms = x$ms, bytes = x$bytes), keys, reorder = FALSE)
  groups <- cbind(x[!duplicated(keys), step_identity], sums)
  `rownames<-`(groups[order(-groups$ms), ], NULL)
}

profile_totals <- function(x) {
  is_kernel <- x$kernel != "transfer"
  memory <- attr(x, "memory")
  c(
    sprintf(
      "<array_profile> kernels: %d, runs: %d, time: %.3f ms, moved: %s", sum(is_kernel),
      length(unique(x$run[is_kernel])), sum(x$ms[is_kernel]), format_bytes(sum(x$bytes[is_kernel]))
    ),
    if (any(x$from_host + x$to_host > 0)) {
      sprintf(
        "Transfers: %s from the host and %s to it, in %.3f ms",
        format_bytes(sum(x$from_host)), format_bytes(sum(x$to_host)), sum(x$ms[!is_kernel])
      )
    },
    sprintf("Peak memory on %s: %s, from %s", memory$device, format_bytes(memory$peak), format_bytes(memory$before))
  )
}

format_bytes <- function(bytes) {
  vapply(bytes, function(count) format(structure(count, class = "object_size"), units = "auto", standard = "SI"), "")
}

shortened <- function(text, width) ifelse(nchar(text) > width, paste0(substr(text, 1, width - 3), "..."), text)

slowest <- function(groups, n) if (identical(n, Inf)) groups else utils::head(groups, as_whole(n, "n", 1))
