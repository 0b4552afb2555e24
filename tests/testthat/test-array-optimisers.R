wave_loss <- function(p) sum((tanh(p$a * t(p$b)) - wave(3, 2:3))^2)

wave_start <- function(...) list(a = ggml_array(wave(1, 2:3), ...), b = ggml_array(wave(2, 3), ...))

flat <- function(tree) as.double(unlist(plain_tree(tree)))

test_on_homes("twenty steps of each optimiser end where PyTorch's do", function(device) {
  skip_if_not_installed("jsonlite")
  optimisers <- list(
    adamw = array_adamw(array_cosine_schedule(0.05, 20, final = 0.01), c(0.8, 0.95)),
    sgd = array_sgd(0.1, clip_value = 0.2),
    momentum = array_sgd(0.05, 0.9, weight_decay = 0.1),
    nesterov = array_sgd(array_step_schedule(0.05, 6, 0.5), 0.8, nesterov = TRUE),
    adam = array_adam(0.05, weight_decay = 0.1, clip_norm = 0.5),
    rmsprop = array_rmsprop(momentum = 0.5)
  )
  paths <- torch_results()$optimisers
  for (name in affordable(names(optimisers), device, 6)) {
    trainer <- array_trainer(wave_loss, wave_start("f32", device), optimisers[[name]])
    for (step in 1:20) trainer$step()
    expect_equal(flat(trainer$parameters()), paths[[name]], tolerance = 1e-5, label = name)

    fit <- list(parameters = list(a = wave(1, 2:3), b = wave(2, 3)), optimiser = optimisers[[name]])
    step <- array_compile(
      function(fit) array_update(fit$optimiser, fit$parameters, array_grad(wave_loss)(fit$parameters))
    )
    for (round in 1:20) fit <- step(fit)
    expect_equal(flat(fit$parameters), paths[[name]], tolerance = 1e-8, label = name)
  }
})

test_on_homes("a step is one replayed plan that takes no new memory, and reads nothing", function(device) {
  start <- list(w = ggml_array(wave(1, c(300, 300)), device = device))
  trainer <- array_trainer(function(p) sum(p$w^2), start)
  for (step in 1:3) trainer$step()
  kept <- trainer$parameters()
  values <- flat(kept)
  for (step in 1:2) trainer$step()
  expect_identical(work_of(trainer$step())[c("plans", "runs")], c(plans = 0, runs = 1))
  # The losses wait for R's collector. This makes room for them, however full earlier tests have left the small blocks.
  lapply(1:200, function(loss) ggml_array(c(0, 0), device = device))
  gc()
  costs <- costs_of(for (step in 1:100) trainer$step())
  expect_identical(unname(costs[c("allocations", "compilations", "collections")]), c(0, 0, 0))
  expect_identical(sum(array_profile(invisible(length(trainer$step())))$to_host), 0)
  expect_identical(flat(kept), values)
  expect_equal(flat(start), c(wave(1, c(300, 300))), tolerance = 1e-6)
})

test_that("a trainer carries state, accumulates, and goes on after saving or an error", {
  loss <- function(p, state, x) list(mean((p - x)^2), state = state + sum(x))
  trainer <- array_trainer(loss, ggml_array(1, device = "cpu"), array_sgd(0.5, 0.5), state = 0, accumulate = 2)
  trainer$step(c(2, 4))
  expect_error(trainer$step("a"), class = "ggml_error")
  expect_identical(flat(trainer$parameters()), 1)
  expect_identical(flat(trainer$step(c(6, 8))), 37)
  expect_identical(flat(list(trainer$parameters(), trainer$state())), c(5, 20))

  copies <- list(
    unserialize(serialize(trainer, NULL)),
    array_trainer(loss, trainer$parameters(), trainer$optimiser(), 0, accumulate = 2)
  )
  for (each in c(list(trainer), copies)) {
    each$set_rate(0.25)
    for (step in 1:2) each$step(c(5, 5))
    expect_identical(flat(each$parameters()), 6)
  }
  expect_error(array_trainer(loss, 1:2, trainer$optimiser()), "other parameters", class = "ggml_error_shape")
  expect_error(array_update(array_sgd(), list(a = 1, b = 2), list(b = 1, a = 2)), class = "ggml_error_shape")
})

test_that("later steps leave alone what a trainer has given out, whichever way they run", {
  x <- ggml_array(c(a = 1, b = 2), device = "cpu")
  # The state's `fixed` is an array of the user's own.
  loss <- function(p, state, batch) {
    list(sum(p * batch[1]), state = list(count = state$count + 1, same = state$count + 1, fixed = x))
  }
  trainer <- array_trainer(loss, x, array_sgd(1), list(count = 0, same = 0, fixed = x))
  batches <- list(1, 1, 1, c(1, 5), 1, 1L, c(1, 5), 1, 1, 1)
  given <- Map(batches, seq_along(batches), f = function(batch, step) {
    withr::local_options(ggmlrs.find_nan = step == 8)
    if (step == 5) trainer$set_rate(1)
    list(trainer$step(batch), trainer$parameters(), trainer$state())
  })
  for (step in seq_along(given)) {
    expect_identical(flat(given[[step]]), c(5 - 2 * step, 1:2 - step, step, step, 1, 2))
    expect_named(given[[step]][[2]], c("a", "b"))
  }
  expect_identical(flat(x), c(1, 2))
})

test_on_homes("mixed precision rounds products both ways, and scales the loss for F16", function(device) {
  x <- ggml_array(wave(1, c(8, 4)), device = device)
  change <- function(precision, factor, steps = 1) {
    start <- ggml_array(wave(2, c(8, 2)), device = device)
    trainer <- array_trainer(
      function(w) factor * sum(array_dense(x, w)^2), start, array_sgd(0.01 / factor), NULL, precision
    )
    for (step in seq_len(steps)) trainer$step()
    expect_identical(array_type(trainer$parameters()), "f32")
    flat(trainer$parameters() - start)
  }
  exact <- change("f32", 1)
  error_of <- function(got) max(abs(got - exact)) / max(abs(exact))
  expect_true(error_of(change("bf16", 1)) > 1e-4 && error_of(change("bf16", 1)) < 2e-2)
  # Without its scale, each cotangent would be 0 in F16.
  expect_lt(error_of(change("f16", 1e-9)), 2e-2)
  # The first steps overflow, and are skipped.
  expect_identical(change("f16", 1), numeric(16))
  expect_true(all(change("f16", 1, 8) != 0))
})

test_that("a schedule warms up", {
  expect_equal(array_cosine_schedule(2, 6, warmup = 2)(c(0:2, 4, 9)), c(1, 2, 2, 1, 0))
})
