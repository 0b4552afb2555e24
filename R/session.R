#' The library and the session
#'
#' `ggml_memory_usage()` gives the bytes that tensors and scratch space hold now on each device that has been looked
#' for. Memory that was dropped without a free comes back as more is allocated, with no call to [gc()].
#'
#' [Arrays][ggml_array] keep the memory that they have used, since fresh memory is slow. It is released when an
#' allocation fails, and at a later call of the package if it has lain unused for ten seconds or its device is nearly
#' full. `ggml_release_memory()` collects garbage and releases it all now, as before another program needs the device.
#'
#' `ggml_version()` is the version of ggml whose interface this is. `ggml_test()` computes a small graph, and says so.
#'
#' The clocks are monotonic. `ggml_cycles()` counts the processor time of this process.
#'
#' `ggml_set_seed()` seeds R's generator. The engine itself draws no random numbers.
#'
#' The switches for logging and aborting are kept for the sake of ggmlR's scripts. They change only what the `enabled`
#' functions report, since every failure here is an [R error][ggml_error].
#' @param seed A whole number, or `NULL` to do nothing.
#' @returns `ggml_memory_usage()` returns a data frame of `device` and `bytes`. `ggml_release_memory()` returns the
#'   bytes that it released, `ggml_set_seed()` the seed, and the switches and `ggml_time_init()` `NULL`, all invisibly.
#'   The others return one string, number or logical.
#' @name session
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 1e6)
#' ggml_memory_usage()
#' ggml_release_memory()
#' ggml_test()
NULL

#' @rdname session
#' @export
ggml_memory_usage <- function() list2DF(checked(rs_memory_usage()))

#' @rdname session
#' @export
ggml_release_memory <- function() invisible(checked(rs_release_memory()))

#' @rdname session
#' @export
ggml_version <- function() "0.11.0"

#' @rdname session
#' @export
ggml_is_available <- function() TRUE

#' @rdname session
#' @export
ggml_test <- function() {
  ctx <- ggml_init(64)
  works <- ggml_cpu_mul(ggml_new_f32(ctx, 6), ggml_new_f32(ctx, 7)) == 42
  writeLines(c(
    "ggmlrs loaded successfully", paste("Interface: ggml", ggml_version()),
    paste("A product on the CPU is right:", works)
  ))
  works
}

#' @rdname session
#' @export
ggml_time_init <- function() invisible()

#' @rdname session
#' @export
ggml_time_us <- function() checked(rs_microseconds())

#' @rdname session
#' @export
ggml_time_ms <- function() ggml_time_us() %/% 1000

#' @rdname session
#' @export
ggml_cycles <- function() round(1000 * ggml_cycles_per_ms() * sum(proc.time()[1:2]))

#' @rdname session
#' @export
ggml_cycles_per_ms <- function() 1000

#' @rdname session
#' @export
ggml_set_seed <- function(seed) {
  if (is.null(seed)) return(invisible())
  seed <- as.integer(as_whole(seed, "seed", -.Machine$integer.max, .Machine$integer.max))
  set.seed(seed)
  invisible(seed)
}

#' @rdname session
#' @export
ggml_log_set_r <- function() flip("log", TRUE)

#' @rdname session
#' @export
ggml_log_set_default <- function() flip("log", FALSE)

#' @rdname session
#' @export
ggml_log_is_r_enabled <- function() switches$log

#' @rdname session
#' @export
ggml_set_abort_callback_r <- function() flip("abort", TRUE)

#' @rdname session
#' @export
ggml_set_abort_callback_default <- function() flip("abort", FALSE)

#' @rdname session
#' @export
ggml_abort_is_r_enabled <- function() switches$abort

switches <- list2env(list(log = TRUE, abort = TRUE))

flip <- function(name, value) {
  switches[[name]] <- value
  invisible()
}
