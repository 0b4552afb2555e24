# What may break into a call: an interrupt, a timer, or a lack of memory.

test_that("a timer that computes in the middle of a computation cannot change its result", {
  skip_on_cran()
  output <- in_child({
    suppressWarnings(loadNamespace("tcltk"))
    sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
    ctx <- ggml_init(no_alloc = TRUE)
    # A matrix of `value` times a matrix of means, again and again, stays as it is.
    powers <- function(value, count) {
      x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 512, 512)
      means <- ggml_fill(ctx, x, 1 / 512)
      result <- ggml_sum(ctx, Reduce(function(y, step) ggml_mul_mat(ctx, means, y), seq_len(count), x))
      graph <- ggml_build_forward_expand(ctx, result)
      ggml_backend_sched_alloc_graph(sched, graph)
      ggml_backend_tensor_set_data(x, rep(value, 512^2))
      list(x = x, result = result, graph = graph)
    }
    outer <- powers(1, 400)
    inner <- powers(3, 4)
    refused <- function(code) tryCatch(is.null(code) && FALSE, ggml_error_state = function(e) grepl("busy", e$message))
    during <- NULL
    tcltk::tcl("after", 30, function() {
      during <<- c(
        refused(ggml_backend_sched_graph_compute(sched, inner$graph)),
        refused(ggml_backend_sched_graph_compute(sched, outer$graph)),
        refused(ggml_backend_tensor_set_data(outer$x, numeric(512^2))),
        refused(ggml_get_f32(outer$result)),
        ggml_get_f32(ggml_new_f32(ggml_init(), 5)) == 5,
        as.numeric(sum(ggml_array(1:4, device = "cpu"))) == 10
      )
    })
    ggml_backend_sched_graph_compute(sched, outer$graph)
    ggml_backend_sched_graph_compute(sched, inner$graph)
    writeLines(c(toString(during), vapply(list(outer$result, inner$result), ggml_get_f32, 0) / 512^2))
  })
  expect_identical(output, c(toString(rep(TRUE, 6)), "1", "3"))
})

test_on_devices("an interrupt leaves no in-place operator half done", function(backend) {
  skip_on_cran()
  ctx <- ggml_init(no_alloc = TRUE)
  x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2^22)
  one <- ggml_new_f32(ctx, 1)
  steps <- seq_len(if (is_hardware(backend)) 30000 else 3000)
  graph <- ggml_build_forward_expand(ctx, Reduce(function(y, step) ggml_add_inplace(ctx, y, one), steps, x))
  ggml_backend_alloc_ctx_tensors(ctx, backend)
  sched <- ggml_backend_sched_new(list(backend))
  ggml_backend_sched_alloc_graph(sched, graph)
  stopped_compute <- function() {
    setTimeLimit(elapsed = 0.05)
    on.exit(setTimeLimit())
    ggml_backend_sched_graph_compute(sched, graph)
  }
  for (round in 1:3) {
    expect_error(stopped_compute(), "time limit")
    counts <- range(ggml_get_f32(x))
    expect_identical(counts[1], counts[2])
  }
  expect_gt(counts[1], 0)
})

test_that("interrupts at any moment of a gradient leave no trace open", {
  skip_on_cran()
  skip_on_os("windows")
  output <- in_child({
    slope <- array_grad(function(x) x)
    x <- ggml_array(1, device = "cpu")
    # R loads each function at its first use, and two interrupts during that leave even base R's unusable.
    slope(x)
    # The condition's handler runs wherever R looks for an interrupt, which it does every thousand steps or so. A signal
    # that is already waiting is taken at the next of those, so a few idle steps move it through every line.
    left_open <- 0
    for (steps in 0:3000) {
      tryCatch(
        {
          suspendInterrupts(tools::pskill(Sys.getpid(), tools::SIGINT))
          for (step in seq_len(steps)) NULL
          for (round in 1:50) slope(x)
        },
        interrupt = function(condition) NULL
      )
      left_open <- left_open + ggmlrs:::rs_is_tracing()
    }
    writeLines(format(left_open))
  })
  expect_identical(output, "0")
})

test_that("a graph too large for memory is an error, after which the session goes on", {
  skip_on_cran()
  skip_on_os(c("windows", "mac"))
  script <- withr::local_tempfile(fileext = ".R", lines = deparse(quote({
    library(ggmlrs)
    slope <- function(steps) {
      array_grad(function(w) {
        y <- w
        for (i in seq_len(steps)) y <- tanh(y) / 2 + w
        y
      })(ggml_array(0, device = "cpu"))
    }
    writeLines(tryCatch(format(slope(1e5)), ggml_error_memory = function(error) "refused"))
    writeLines(format(as.numeric(slope(2))))
  })))
  withr::local_envvar(R_LIBS = paste(.libPaths(), collapse = ":"), R_TESTS = NA, LD_PRELOAD = NA)
  limited <- c("-c", shQuote('ulimit -v 800000; exec "$0" --vanilla "$1"'), shQuote(c(R.home("bin/Rscript"), script)))
  expect_identical(system2("sh", limited, stdout = TRUE, stderr = TRUE), c("refused", "1.75"))
})

test_that("an allocation that fails is tried again after garbage is collected, and the call is not", {
  skip_without_gpus()
  output <- in_child({
    ctx <- ggml_init()
    counter <- ggml_new_f32(ctx, 0)
    # The CPU's part comes first, and then the GPU needs memory to fetch its result.
    counted <- ggml_add_inplace(ctx, counter, ggml_new_f32(ctx, 1))
    squared <- ggml_sqr(ctx, counted)
    graph <- ggml_build_forward_expand(ctx, squared)
    outcomes <- lapply(0:12, function(allowed) {
      Sys.setenv(GGMLRS_VK_TEST = paste0("fail_allocation=", allowed))
      ggml_set_f32(counter, 0)
      collections <- 0
      reg.finalizer(new.env(), function(garbage) collections <<- collections + 1)
      is_refused <- tryCatch(
        {
          sched <- ggml_backend_sched_new(list(gpu <- ggml_vulkan_init()))
          ggml_backend_sched_set_tensor_backend(sched, squared, gpu)
          ggml_backend_sched_graph_compute(sched, graph) != 0
        },
        ggml_error_memory = function(error) TRUE
      )
      c(is_refused = is_refused, collections = collections, count = ggml_get_f32(counter))
    })
    outcomes <- as.data.frame(do.call(rbind, outcomes))
    writeLines(format(c(any(outcomes$is_refused & outcomes$collections > 0), max(outcomes$count) == 1)))
  })
  expect_identical(output, c("TRUE", "TRUE"))
})
