# Tensors `a`, `b` and `out`, an algorithm for out = a * b, and a sequence that is recording it.
product_setup <- function() {
  mgr <- new_manager()
  tensors <- lapply(list(a = 1:3, b = c(2, 2, 2), out = c(0, 0, 0)), vk_tensor, mgr = mgr)
  algo <- vk_algorithm(mgr, tensors, multiply)
  seq <- vk_sequence(mgr) |> vk_eval(vk_sync_device(tensors)) |> record_all(vk_dispatch(algo), vk_sync_local(tensors))
  c(tensors, list(mgr = mgr, algo = algo, seq = seq))
}

test_that("three dispatches add three, however they are spread over recordings and sequences", {
  ways <- list(
    one_recording = function(mgr, up, add, down) {
      vk_sequence(mgr, "only") |> vk_begin() |> record_all(up, add, add, add, down) |> vk_end() |> vk_eval()
    },
    many_recordings = function(mgr, up, add, down) {
      for (ops in list(list(up, add), list(add), list(add), list(down))) {
        Reduce(vk_record, ops, vk_begin(vk_sequence(mgr, "again"))) |> vk_end() |> vk_eval()
      }
    },
    many_sequences = function(mgr, up, add, down) {
      Map(function(name, op) vk_eval(vk_sequence(mgr, name), op), letters[1:5], list(up, add, add, add, down))
    },
    many_evaluations = function(mgr, up, add, down) {
      vk_eval(vk_sequence(mgr, "up"), up)
      seq <- vk_sequence(mgr, "add") |> vk_record(add) |> vk_end() |> vk_eval() |> vk_eval() |> vk_eval()
      vk_begin(seq) |> vk_record(down) |> vk_end() |> vk_eval() |> vk_eval() |> vk_eval()
    },
    unawaited = function(mgr, up, add, down) {
      lapply(list(up, add, add, add, down), function(op) vk_eval_async(vk_sequence(mgr), op))
    }
  )
  for (way in ways) {
    mgr <- new_manager()
    a <- vk_tensor(mgr, c(9, 9, 9))
    vk_data(a) <- c(0, 10, 20)
    kept <- way(mgr, vk_sync_device(list(a)), vk_dispatch(vk_algorithm(mgr, list(a), add_one)), vk_sync_local(list(a)))
    expect_identical(vk_data(a), c(3, 13, 23))
  }
})

test_that("a named sequence is kept, and an unnamed one is collected", {
  mgr <- new_manager()
  expect_identical(vk_sequence(mgr, "kept"), vk_sequence(mgr, "kept"))
  vk_begin(vk_sequence(mgr, "kept"))
  seq <- vk_sequence(mgr)
  expect_match(format(mgr), "2 objects")
  rm(seq)
  gc()
  expect_match(format(mgr), "1 objects")
  expect_true(vk_is_recording(vk_sequence(mgr, "kept")))
  expect_refusals(list(list(vk_sequence(mgr, "kept", timestamps = 5), "argument", "was made with 0")))
  vk_destroy(vk_sequence(mgr, "kept"))
  expect_true(vk_is_init(vk_sequence(mgr, "kept")))
})

test_that("a rebuilt algorithm takes effect when the sequence is recorded again", {
  it <- product_setup()
  expect_invisible(vk_eval(it$seq))
  expect_identical(vk_data(it$out), c(2, 4, 6))
  vk_rebuild(it$algo, list(it$out, it$a, it$b), multiply)
  gc()
  vk_eval(it$seq)
  expect_identical(vk_data(it$b), c(2, 2, 2))
  vk_eval(vk_rerecord(it$seq))
  expect_identical(vk_data(it$b), c(2, 8, 18))
})

test_that("clearing ends a recording, which still runs until a new one begins", {
  it <- product_setup()
  expect_true(vk_is_recording(it$seq))
  expect_false(vk_is_recording(vk_clear(it$seq)))
  expect_true(vk_is_running(vk_eval_async(it$seq)))
  expect_false(vk_is_running(vk_await(it$seq)))
  expect_identical(vk_data(it$out), c(2, 4, 6))
  vk_data(it$out) <- c(7, 7, 7)
  vk_eval(vk_rerecord(it$seq))
  expect_identical(vk_data(it$out), c(7, 7, 7))
})

test_that("a running sequence refuses to change, and stays intact", {
  it <- product_setup()
  seq <- vk_eval_async(it$seq)
  expect_false(vk_is_recording(seq))
  expect_refusals(list(
    list(vk_begin(seq), "state", "still running"), list(vk_end(seq), "state", "still running"),
    list(vk_eval(seq), "state", "still running"), list(vk_eval_async(seq), "state", "still running"),
    list(vk_record(seq, vk_barrier()), "state", "still running"), list(vk_await(seq, -1), "argument", "negative")
  ))
  expect_true(vk_is_running(seq))
  seq |> vk_await() |> vk_await() |> vk_await(1e-8)
  expect_false(vk_is_running(seq))
  expect_identical(vk_data(it$out), c(2, 4, 6))
})

test_that("after a time-out, a sequence is still running", {
  mgr <- new_manager()
  a <- vk_tensor(mgr, numeric(64), "u32")
  churn <- glsl(c(a = "uint"), "uint x = a[i]; for (int k = 0; k < 50000; k++) x = x * x % 65521 + 1; a[i] = x;")
  op <- vk_dispatch(vk_algorithm(mgr, list(a), churn))
  seq <- vk_eval_async(Reduce(vk_record, rep(list(op), 20), vk_sequence(mgr)))
  expect_true(vk_is_running(vk_await(seq, 0)))
  expect_false(vk_is_running(vk_await(seq)))
})

test_that("there is a timestamp at the start and after each operation", {
  mgr <- new_manager()
  a <- vk_tensor(mgr, numeric(1000))
  add <- function() vk_dispatch(vk_algorithm(mgr, list(a), add_one))
  seq <- record_all(vk_sequence(mgr, timestamps = 100), vk_sync_device(a), add(), add(), add(), vk_sync_local(a))
  expect_refusals(list(list(vk_timestamps(seq), "state", "not been evaluated")))
  seconds <- system.time(stamps <- vk_timestamps(vk_eval(seq)))[["elapsed"]]
  expect_length(stamps, 6)
  expect_true(stamps[1] == 0 && !is.unsorted(stamps) && stamps[6] > 100 && stamps[6] < 1e9 * (seconds + 0.01))
  full <- vk_record(vk_sequence(mgr, timestamps = 1), vk_barrier())
  expect_refusals(list(
    list(vk_record(full, vk_barrier()), "state", "only 1 operations"),
    list(vk_timestamps(vk_sequence(mgr)), "state", "without `timestamps`"),
    list(vk_sequence(mgr, queue = 999), "argument", "has the queues 0 to")
  ))
})

test_that("copies are ordered among dispatches", {
  mgr <- new_manager()
  tensors <- lapply(list(1:5000, numeric(5000), numeric(5000)), vk_tensor, mgr = mgr)
  add <- lapply(tensors, function(tensor) vk_dispatch(vk_algorithm(mgr, tensor, add_one)))
  vk_eval(record_all(vk_sequence(mgr), add[[1]], vk_copy(tensors), add[[1]], add[[3]], vk_barrier(), add[[3]],
                     vk_sync_local(tensors)))
  expect_identical(lapply(tensors, vk_data), list(1:5000 + 2, 1:5000 + 1, 1:5000 + 3))
  other <- vk_tensor(vk_manager(), 1:2)
  expect_refusals(list(
    list(vk_copy(tensors[[1]], other), "shape", "equal tensors"),
    list(vk_copy(tensors[1]), "argument", "at least one target"),
    list(vk_record(vk_sequence(mgr), vk_sync_local(other)), "argument", "another manager"),
    list(vk_record(vk_sequence(mgr), NULL), "handle", "`op` must be")
  ))
})

test_that("what is destroyed under a sequence leaves no dangling command", {
  for (victim in c("algo", "a", "seq", "mgr")) {
    it <- product_setup()
    vk_eval_async(it$seq)
    vk_destroy(it[[victim]])
    gc()
    if (victim %in% c("algo", "a")) {
      vk_await(it$seq)
      expect_identical(vk_data(it$out), c(2, 4, 6))
    }
    expect_refusals(
      list(list(vk_eval(it$seq), "handle", "destroyed"), list(vk_rerecord(it$seq), "handle", "destroyed"))
    )
  }
})
