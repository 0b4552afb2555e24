entries <- unlist(operator_table(), recursive = FALSE, use.names = FALSE)
forms_of <- function(entry) intersect(paste0("ggml_", entry$name, c("", "_inplace")), getNamespaceExports("ggmlrs"))

check_trial <- function(backend, form, entry, trial) {
  got <- compute_on(
    backend, function(...) do.call(form, c(list(...), trial$settings)), trial$arrays, trial$types, trial$layout
  )
  type <- c(entry$result, trial$type)[1]
  tolerance <- switch(type, f32 = entry$slack * tolerances[[type]], f16 = , bf16 = tolerances[[type]], 0)
  expect_values(got$values, trial$want, tolerance, trial$label)
  expect_values(ggml_type_name(got$type) == type, TRUE, 0, paste("the type of", trial$label))
  if (length(trial$arrays) > 0) {
    writes <- entry$writes_input || endsWith(form, "_inplace")
    expect_values(got$first, if (writes) got$values else trial$arrays[[1]], 0, paste("the input of", trial$label))
  }
}

# A software GPU gets each operator with every setting, and with transposed, empty and very long operands. The operators
# share their shaders' addressing and conversions, so there they take turns at the other shapes and the narrow types.
trials_for <- function(backend, trials, turn) {
  cases <- c("odd", "transposed", "no_rows", "empty_rows", "very_long")
  always <- vapply(trials, function(trial) trial$type == "f32" && trial$case %in% cases, NA)
  c(trials[always], affordable(trials[!always], backend, 9, turn))
}

# An in-place form differs only in where it writes.
trials_in_place <- function(trials) {
  Filter(function(trial) trial$layout != "packed" || trial$case == "very_long", trials)
}

for (turn in seq_along(entries)) {
  entry <- entries[[turn]]
  trials <- lapply(trials_of(entry), function(trial) {
    c(trial, list(want = do.call(entry$reference, c(trial$arrays, trial$settings))))
  })
  for (form in forms_of(entry)) {
    test_on_implementations(paste(form, "agrees with base R"), function(backend) {
      chosen <- trials_for(backend, trials, turn)
      if (endsWith(form, "_inplace")) chosen <- trials_in_place(chosen)
      for (trial in chosen) check_trial(backend, form, entry, trial)
    })
  }
}

test_that("the table has every operator that computes", {
  exports <- mget(getNamespaceExports("ggmlrs"), asNamespace("ggmlrs"), inherits = TRUE)
  takes_operand <- function(f) {
    is.function(f) && isTRUE(
      names(formals(f))[2] %in% c("a", "as", "q", "start", "timesteps")
    )
  }
  operators <- names(Filter(takes_operand, exports))
  views <- grep("reshape|view|permute|transpose$", operators, value = TRUE)
  untested <- setdiff(operators, c(unlist(lapply(entries, forms_of)), views))
  expect_setequal(untested, c("ggml_flash_attn_back", "ggml_opt_step_adamw"))
})

test_that("every operator gives the same when its operands and its result are on other devices", {
  gpus <- lapply(0:1, open_gpu, "barriers=audit")
  for (entry in entries) {
    trial <- trial_of(entry, "transposed")
    ctx <- ggml_init()
    store <- function(x, type) layouts$transposed(ctx, function(stored) new_on(gpus[[2]], stored, type), x)
    result <- do.call(forms_of(entry)[1], c(list(ctx), Map(store, trial$arrays, trial$types), trial$settings))
    ggml_backend_graph_compute(gpus[[1]], ggml_build_forward_expand(ctx, result))
    want <- do.call(entry$reference, c(trial$arrays, trial$settings))
    expect_values(ggml_get_f32(result), want, entry$slack * tolerances[["f32"]], entry$name)
  }
})
