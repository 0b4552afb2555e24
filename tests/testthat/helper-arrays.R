# The places for arrays: the CPU, and a Vulkan backend.
test_on_homes <- function(description, body) {
  test_on_devices(description, function(backend) body(if (ggml_backend_is_host(backend)) "cpu" else backend))
}

plain_tree <- function(x) if (is.list(x)) lapply(x, plain_tree) else plain(x)

# The plans made, the graphs run and the tasks launched while `code` runs.
work_of <- function(code) {
  before <- rs_array_counts()
  force(code)
  stats::setNames(rs_array_counts() - before, c("plans", "runs", "tasks"))
}

# The bytes that kernels move while `code` runs, and the costly calls that it causes.
costs_of <- function(code) {
  before <- rs_array_costs()
  force(code)
  stats::setNames(rs_array_costs() - before, c("bytes", "allocations", "compilations", "collections"))
}

array_tolerances <- c(f32 = 1e-5, f64 = 1e-13)

# Runs `code` on `variables` as they are, and as arrays. Types, attributes and values must agree, or both must fail.
# `as_arrays` names the variables that become arrays.
expect_like_base <- function(code, variables, device, type = "f32", as_arrays = names(variables), is_lazy = TRUE) {
  run <- function(variables) tryCatch(suppressWarnings(eval(code, variables, topenv())), error = identity)
  want <- run(variables)
  got <- run(replace(variables, as_arrays, lapply(variables[as_arrays], ggml_array, type, device)))
  label <- function() paste(type, deparse1(code), "of", substr(deparse1(variables), 1, 300))
  if (inherits(want, "error") || inherits(got, "error")) {
    messages <- vapply(list(want, got), function(x) if (inherits(x, "error")) conditionMessage(x) else "no error", "")
    both_refuse <- inherits(want, "error") && inherits(got, "ggml_error")
    return(expect_holds(both_refuse, paste(c(label(), messages), collapse = "\n")))
  }
  sorted <- function(x) c(type = typeof(x), length = length(x), as.list(attributes(x))[sort(names(attributes(x)))])
  agreement <- all.equal(sorted(want), sorted(plain(got)), tolerance = array_tolerances[[type]])
  if (!isTRUE(agreement) || (is_lazy && !is_array(got))) {
    return(fail(paste(c(label(), class(got), agreement), collapse = "\n")))
  }
  expect_values(as.double(got), as.double(want), array_tolerances[[type]], label())
}

# Values that are exact in F32, of any kind and with any names. Some are missing.
random_values <- function(dims, kind = sample(c("double", "integer", "logical"), 1), is_vector = length(dims) == 1) {
  count <- prod(dims)
  values <- switch(kind,
    double = sample(c(-24:24 / 8, NA), count, TRUE),
    integer = sample(c(-6:6, NA), count, TRUE),
    logical = sample(c(TRUE, FALSE, NA), count, TRUE, c(8, 8, 1))
  )
  labels <- lapply(dims, function(extent) if (extent > 0 && stats::runif(1) < 0.5) paste0("n", sample(extent)))
  if (is_vector) {
    return(stats::setNames(values, labels[[1]]))
  }
  if (stats::runif(1) < 0.3) names(labels) <- LETTERS[seq_along(dims)]
  array(values, dims, if (!is.null(unlist(labels))) labels)
}

random_dims <- function(rank = sample(4, 1, prob = c(3, 4, 2, 1))) sample(0:5, rank, TRUE, c(1, 4, 4, 4, 4, 4))

# Calls `trial` with fresh random numbers and each type.
for_trials <- function(device, count, trial) {
  withr::local_seed(as.integer(Sys.getenv("GGMLRS_SEED", 1)))
  count <- count * as.numeric(Sys.getenv("GGMLRS_ROUNDS", 5)) / 5
  for (type in affordable(rep_len(c("f32", "f64"), count), device, 31)) trial(type)
}
