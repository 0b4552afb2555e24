# Each export is called with sound arguments, but for one or two that are wrong or extreme.

sound_arguments <- function(gpu, spirv) {
  ctx <- ggml_init(2^22)
  tensor <- function() new_holding(ctx, ripple(c(4, 4)))
  backend <- ggml_backend_cpu_init()
  device <- ggml_backend_get_device(backend)
  graph <- ggml_build_forward_expand(ctx, ggml_sqr(ctx, tensor()))
  unallocated <- ggml_init(no_alloc = TRUE)
  new_like(unallocated, 1)
  mgr <- vk_manager()
  values <- vk_tensor(mgr, 1:4)
  stage <- list(list(device = 0, in_shape = 4, build = ggml_neg))
  sched <- ggml_backend_sched_new(list(backend))
  samples <- tensor()
  outputs <- ggml_mul(ctx, samples, ggml_set_param(tensor()))
  dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 4, 4, 32)
  c(
    sapply(
      c("a", "b", "tensor", "src", "dst", "q", "v", "as", "pw", "ph", "timesteps", "loss", "params"),
      function(name) tensor()
    ),
    list(
      ctx = ctx, backend = backend, backend_src = backend, backend_dst = backend, backends = list(gpu), graph = graph,
      device = device, devs = list(device), reg = ggml_backend_reg_get(0), sched = ggml_backend_sched_new(list(gpu)),
      buffer = ggml_backend_alloc_ctx_tensors(unallocated, backend), galloc = ggml_gallocr_new(),
      plan = ggml_backend_graph_plan_create(backend, graph),
      event = ggml_backend_event_new(ggml_backend_get_device(gpu)),
      mgr = mgr, tensors = list(values), algo = vk_algorithm(mgr, values, spirv), seq = vk_sequence(mgr),
      shader = add_one, inputs = list(), data = 1:16, name = "CPU", impl = "", filename = "graph.dot", path = "none",
      split_fn = function(...) NULL, W = diag(4), X = diag(4), x = diag(4), replicas = list(0), stages = stage,
      make_stages = function(...) stage, src_device = 99, prec = "f16", expr = 1, f = sum,
      model = linear_model(4, 4), y = diag(4), weight = diag(4), query = diag(4), key = diag(4), value = diag(4),
      op = "scale", matrix = diag(4), object = diag(4), optimiser = array_sgd(), generator = function() NULL,
      opt_ctx = ggml_opt_init(sched, 3, 0, 2, ctx, samples, outputs), outputs = outputs, dataset = dataset,
      result = ggml_opt_result_init(), data_batch = samples, ibatch = 0, idata_split = 4, A = ag_param(diag(4)),
      optimizer = optimizer_sgd(list()), make_model = function() ag_linear(4, 4), devices = c("CPU", "CPU"),
      buft = ggml_backend_dev_buffer_type(device)
    )
  )
}

odd_values <- function(sound) {
  freed <- ggml_init()
  ended <- new_like(freed, 1)
  ggml_free(freed)
  c(
    list(
      NULL, NA, NaN, Inf, -Inf, -1, 0, 0.5, 3, 2^31 - 1, 2^31, 2^53, 1e300, -2^31, TRUE, 1i, c(1, 2), 1:70, numeric(),
      "", "%s%n", NA_character_, "\u00e9\u4e2d", c("a", "b"), as.raw(1:5), list(), list(NULL, 1), factor("a"), sum,
      globalenv(), diag(2), Sys.Date(), data.frame(a = "x"), freed, ended, unserialize(serialize(sound$a, NULL)),
      new_like(sound$ctx, numeric()), new_like(sound$ctx, 1:3, GGML_TYPE_I32),
      new_like(sound$ctx, ripple(c(2, 1, 3, 1, 2))),
      ggml_array(diag(2), device = "cpu") > 0, ggml_array(3, device = "cpu") + 1, ggml_array(numeric(), device = "cpu"),
      ggml_view_2d(sound$ctx, sound$a, 4, 4, 0), ggml_new_tensor_2d(ggml_init(no_alloc = TRUE), 0, 2^22, 2^22)
    ),
    unname(sound[c("ctx", "graph", "backend", "sched", "mgr", "device")])
  )
}

test_that("no call crashes, panics or fails without a class", {
  gpu <- open_gpu()
  skip_without_glslc()
  withr::local_seed(as.integer(Sys.getenv("GGMLRS_SEED", 1)))
  withr::local_dir(withr::local_tempdir())
  withr::local_output_sink("output")
  withr::local_message_sink("messages")
  threads <- ggml_get_n_threads()
  withr::defer({
    ggml_set_n_threads(threads)
    ggml_log_set_r()
    ggml_set_abort_callback_r()
  })
  entries <- unlist(operator_table(), recursive = FALSE)
  names(entries) <- paste0("ggml_", vapply(entries, `[[`, "", "name"))
  exports <- Filter(is.function, mget(sort(getNamespaceExports("ggmlrs")), asNamespace("ggmlrs"), inherits = TRUE))
  # For other values, the generics are those of other packages.
  exports <- Filter(function(f) !isS4(f) && !is.primitive(f), exports[!names(exports) %in% c("%*%", "compile", "fit")])

  # An operator starts from its row of the table. Others take what is known by name, their defaults, or 1.
  start_for <- function(name, sound) {
    if (grepl("^gguf_|_(read|write)_tensors$", name)) {
      file <- list(tensors = list(CPU = sound$a), path = "sound.gguf")
      sound[c("tensors", "path", "x")] <- c(file, list(gguf_load(do.call(ggml_write_tensors, file))))
    }
    if (grepl("^ggml_(opt_fit|fit_opt|opt_prepare_alloc)$", name)) {
      sound[c("sched", "inputs")] <- list(ggml_backend_sched_new(list(sound$backend)), sound$data_batch)
    }
    if (grepl("^(ag_|optimizer_|clip_grad|backward|dp_train)", name)) {
      sound[c("loss", "tensor", "params", "inputs", "fn", "grads", "model", "data")] <- list(
        sound$A, sound$A, list(sound$A), list(sound$A), function(inputs) ag_sum(sound$A), new.env(),
        ag_sequential(ag_linear(4, 4)), if (name == "dp_train") list(diag(4)) else diag(4)
      )
    }
    if (grepl("^onnx_", name)) {
      path <- onnx_write(function(x) x %*% diag(4), list(x = diag(4)), "sound.onnx")
      sound[c("path", "model", "inputs")] <- list(path, onnx_load(path, "cpu"), list(x = diag(4)))
      sound$f <- if (name == "onnx_weights") onnx_function(path, "cpu") else function(x) x^2
    }
    if (startsWith(name, "pth_")) sound$path <- system.file("extdata", "linear.pth", package = "ggmlrs")
    if (name == "ggml_rand") sound$key <- sound$a
    if (name == "ggml_tp_forward") {
      sound[c("weights", "forward")] <- list(list(w = diag(4)), function(ctx, x, w) ggml_mul_mat(ctx, w$w, x))
    }
    if (startsWith(name, "ggmlr_parsnip")) sound$y <- 1:4
    entry <- entries[[sub("_inplace$", "", name)]]
    if (!is.null(entry)) {
      trial <- trial_of(entry, "transposed", setting = sample(12, 1))
      operands <- Map(new_holding, list(sound$ctx)[length(trial$arrays) > 0], trial$arrays, trial$types)
      return(as.list(match.call(exports[[name]], as.call(c(list(sum, sound$ctx), operands, trial$settings))))[-1])
    }
    needed <- names(Filter(function(default) identical(default, quote(expr = )), formals(exports[[name]]))) # nolint
    sapply(setdiff(needed, "..."), function(argument) c(sound[names(sound) == argument], 1)[[1]], simplify = FALSE)
  }
  # A small result is computed too, unless its padding is huge.
  gpu_share <- if (is_sampled(gpu)) 0.05 else 0.2
  exercise <- function(name, arguments) {
    result <- suppressWarnings(do.call(name, arguments, quote = TRUE))
    is_tame <- all(unlist(Filter(is.numeric, arguments)) < 1e5, na.rm = TRUE)
    if (inherits(result, "ggml_tensor") && is_tame && ggml_nelements(result) < 1e5) {
      graph <- ggml_build_forward_expand(ggml_init(), result)
      ggml_backend_graph_compute(if (runif(1) < gpu_share) gpu else ggml_backend_cpu_init(), graph)
    }
  }

  faults <- character()
  spirv <- vk_compile(add_one)
  for (name in names(exports)) {
    # An export may free or change its arguments, so each gets its own.
    sound <- sound_arguments(gpu, spirv)
    values <- odd_values(sound)
    parameters <- names(formals(exports[[name]]))
    for (parameter in c(rep(parameters, as.integer(Sys.getenv("GGMLRS_ROUNDS", 5))), "")) {
      changed <- setdiff(c(parameter, if (runif(1) < 0.3) sample(c(parameters, ""), 1)), "")
      picks <- sample(length(values), length(changed))
      error <- tryCatch(exercise(name, replace(start_for(name, sound), changed, values[picks])), error = identity)
      if (inherits(error, "error") && (!inherits(error, "ggml_error") || inherits(error, "ggml_error_internal"))) {
        faults <- c(faults, sprintf("%s(%s): %s", name, toString(paste(changed, picks)), conditionMessage(error)))
      }
    }
  }
  expect(length(faults) == 0, paste(faults, collapse = "\n"))
  expect_false(any(grepl("panicked", readLines("messages"))))
})
