#' Sequences of operations on a GPU
#'
#' A sequence records [operations][vk_operations] once, and evaluates them any number of times, with the barriers that
#' they need.
#'
#' * `vk_record()` begins a recording if none is open, as `vk_begin()` does. A new recording replaces the last.
#' * `vk_end()` ends it. So does `vk_eval()`, which then runs it. With `op`, it records that first.
#' * `vk_eval_async()` returns at once. The sequence is running until `vk_await()` has seen it finish, and meanwhile
#'   recording or evaluating it is an error. After a time-out, it is still running.
#' * `vk_rerecord()` records the same operations again, with their algorithms as they are now.
#' * `vk_clear()` ends the recording and forgets the list of operations. What was recorded still runs.
#'
#' A sequence waits for the running ones whose tensors it would disturb, and so does [vk_data()].
#' @param mgr A [manager][vk_objects].
#' @param name With a name, the manager keeps the sequence, and gives the same one each time.
#' @param queue The index of one of the device's compute queues, from 0.
#' @param timestamps The most operations to time, or 0 for no timing.
#' @param seq A sequence.
#' @param op An operation.
#' @param timeout The longest wait, in seconds.
#' @returns `vk_sequence()` returns a sequence, and the `is` functions `TRUE` or `FALSE`. `vk_timestamps()` returns the
#'   nanoseconds from the start of the last evaluation: 0, and then the end of each operation. The others return `seq`
#'   invisibly, so they pipe.
#' @name vk_sequences
#' @examples
#' if (ggml_vulkan_available()) {
#'   mgr <- vk_manager()
#'   a <- vk_tensor(mgr, 1:3)
#'   b <- vk_tensor(mgr, c(0, 0, 0))
#'   seq <- vk_sequence(mgr) |> vk_record(vk_copy(list(a, b))) |> vk_eval_async(vk_sync_local(list(b)))
#'   vk_await(seq)
#'   vk_data(b)
#' }
NULL

#' @rdname vk_sequences
#' @export
vk_sequence <- function(mgr, name = NULL, queue = 0L, timestamps = 0L) {
  checked(rs_vk_sequence(mgr, name, queue, timestamps))
}

#' @rdname vk_sequences
#' @export
vk_begin <- function(seq) control(seq, "begin")

#' @rdname vk_sequences
#' @export
vk_record <- function(seq, op) control(seq, "record", op)

#' @rdname vk_sequences
#' @export
vk_end <- function(seq) control(seq, "end")

#' @rdname vk_sequences
#' @export
vk_eval <- function(seq, op = NULL) control(seq, "eval", op)

#' @rdname vk_sequences
#' @export
vk_eval_async <- function(seq, op = NULL) control(seq, "start", op)

#' @rdname vk_sequences
#' @export
vk_await <- function(seq, timeout = Inf) invisible(checked(rs_vk_await(seq, timeout)))

#' @rdname vk_sequences
#' @export
vk_rerecord <- function(seq) control(seq, "rerecord")

#' @rdname vk_sequences
#' @export
vk_clear <- function(seq) control(seq, "clear")

#' @rdname vk_sequences
#' @export
vk_is_recording <- function(seq) checked(rs_vk_sequence_property(seq, "is_recording"))

#' @rdname vk_sequences
#' @export
vk_is_running <- function(seq) checked(rs_vk_sequence_property(seq, "is_running"))

#' @rdname vk_sequences
#' @export
vk_timestamps <- function(seq) checked(rs_vk_sequence_property(seq, "timestamps"))

control <- function(seq, step, op = NULL) invisible(checked(rs_vk_control(seq, step, op)))

#' Operations for a sequence
#'
#' * `vk_sync_device()` copies each tensor's host copy to the device, and `vk_sync_local()` copies it back.
#' * `vk_dispatch()` runs an algorithm.
#' * `vk_copy()` copies the first tensor to each of the others, on the device.
#' * `vk_barrier()` makes all that follows wait for all that came before. Operations that share a tensor need none.
#' @param tensors A list of [tensors][vk_objects], or one.
#' @param algo An [algorithm][vk_objects].
#' @param push_constants Values in place of the algorithm's own.
#' @param to More tensors to copy to.
#' @returns An operation, for [vk_record()].
#' @name vk_operations
#' @examples
#' vk_barrier()
#' if (ggml_vulkan_available()) vk_sync_device(vk_tensor(vk_manager(), 1:3))
NULL

#' @rdname vk_operations
#' @export
vk_sync_device <- function(tensors) checked(rs_vk_operation("sync_device", tensors))

#' @rdname vk_operations
#' @export
vk_sync_local <- function(tensors) checked(rs_vk_operation("sync_local", tensors))

#' @rdname vk_operations
#' @export
vk_dispatch <- function(algo, push_constants = NULL) checked(rs_vk_dispatch(algo, push_constants))

#' @rdname vk_operations
#' @export
vk_copy <- function(tensors, to = NULL) checked(rs_vk_operation("copy", c(tensors, to)))

#' @rdname vk_operations
#' @export
vk_barrier <- function(tensors = list()) checked(rs_vk_operation("barrier", tensors))
