bytes_of <- function(code) costs_of(array_eval(code))[["bytes"]]

fill_rows <- function(x, v) {
  for (i in seq_len(nrow(x))) x[i, ] <- v * i
  x
}

recurrence <- function(x) {
  state <- 0
  for (i in seq_len(nrow(x))) state <- tanh(state / 2 + x[i, ])
  sum(state)
}

test_on_homes("a loop over rows costs the size of the rows, and not of the whole", function(device) {
  rows <- 150
  values <- matrix(ripple(c(rows, 512)), rows)
  x <- array_eval(ggml_array(values, device = device))[[1]]
  v <- ggml_array(values[1, ], device = device)
  filled <- outer(seq_len(rows), values[1, ])
  read_each <- function(x) {
    for (i in seq_len(rows)) {
      x[i, ] <- v * i
      as.numeric(x[i, 1])
    }
    x
  }
  states <- Reduce(function(state, i) tanh(state / 2 + values[i, ]), seq_len(rows), 0, accumulate = TRUE)[-1]
  slopes <- Reduce(function(state, later) later * (1 - state^2) / 2, states, 2, right = TRUE, accumulate = TRUE)
  cases <- list(
    eager = list(function() fill_rows(x, v), filled),
    read = list(function() read_each(x), filled),
    compiled = list(function() array_compile(fill_rows)(x, v), filled),
    assigned = list(function() array_grad(function(v) sum(fill_rows(x, v) * x))(v), colSums(values * seq_len(rows))),
    taken = list(function() array_grad(recurrence)(x), do.call(rbind, slopes[seq_len(rows)]))
  )
  for (name in names(cases)) {
    expect_lt(bytes_of(got <- cases[[name]][[1]]()), 40 * 4 * length(values), label = name)
    expect_values(as.numeric(got), c(cases[[name]][[2]]), 1e-5, name)
  }
  expect_values(as.numeric(x), c(values), 1e-7)
})

test_on_homes("so does a traced loop that reads its state, or has irregular indices", function(device) {
  rows <- 1000
  values <- matrix(ripple(c(rows, 64)), rows)
  x <- array_eval(ggml_array(values, "f64", device))[[1]]
  # Each is linear in `x`, as long as its tests go the same way.
  steps <- list(
    tested = function(x, i) {
      old <- x[i, ]
      x[i, ] <- x[i - 1, ] / 2 + old
      if (x[i, 1] > 50 || old[1] > 50) stop("too large")
      x
    },
    elements = function(x, i) `[<-`(x, cbind(i, c(2, 9, 2)), value = x[cbind(i - 1, c(9, 9, 2))] * c(1, 2, 3) / 4),
    swapped = function(x, i) {
      old <- x[c(i, i - 3, i), ]
      x[c(i, i - 3, i - 1), ] <- x[c(i - 2, i - 1, i - 2), ] / 2
      x[c(i - 2, i - 3, i - 2), ] <- old
      x
    }
  )
  weights <- cos(seq_along(values))
  direction <- matrix(sin(seq_along(values)^2), rows)
  for (name in names(steps)) {
    step <- steps[[name]]
    loss <- function(x) sum(Reduce(step, seq(4, 150, 3), x) * weights)
    # Copying the whole at each of the 49 steps would move 98 times its bytes.
    expect_lt(bytes_of(value <- array_compile(loss)(x)), 30 * 8 * length(values), label = name)
    expect_lt(bytes_of(gradient <- array_grad(loss)(x)), 40 * 8 * length(values), label = name)
    got <- c(as.numeric(value), sum(as.matrix(gradient) * direction))
    expect_values(got, c(loss(values), loss(direction)), 1e-12, name)
  }
  expect_identical(as.matrix(x), values)
})

test_on_homes("traced updates of large arrays agree with base R, whatever is read between them", function(device) {
  random_rows <- function() sample(100, 1) + switch(sample(3, 1), 0, 0:2, sample(0:3, 4, TRUE))
  whole_numbers <- function() matrix(as.numeric(sample(9, 170 * 100, TRUE)), 170)
  for_trials(device, 4, function(type) {
    picks <- lapply(1:10, function(step) {
      list(rows = random_rows(), source = sample(c(step, step, sample(step, 1)), 1), is_read = stats::runif(1) < 0.7)
    })
    # It is linear in `x`. The array `y` has no gradient, but is updated and read too.
    loss <- function(x, y) {
      old <- list(x)
      total <- 0
      for (pick in picks) {
        part <- old[[pick$source]][rev(pick$rows), ]
        x[pick$rows, ] <- 2 * part
        y[pick$rows, ] <- y[rev(pick$rows), ] + 1
        if (pick$is_read && min(part, x[pick$rows, ], y[pick$rows, 1]) > 0) total <- total + sum(part * y[pick$rows, ])
        old <- c(old, list(x))
      }
      total + sum(x[1:110, 1:5] * y[1:110, 1:5]) + sum(old[[7]][3, ])
    }
    values <- replicate(3, whole_numbers(), simplify = FALSE)
    arrays <- lapply(values, function(matrix) array_eval(ggml_array(matrix, "f64", device))[[1]])
    of_x <- function(x) loss(x, arrays[[2]])
    compiled <- array_compile(of_x)
    wants <- c(loss(values[[1]], values[[2]]), loss(values[[3]], values[[2]]))
    expect_identical(c(as.numeric(compiled(arrays[[1]])), as.numeric(compiled(arrays[[3]]))), wants)
    expect_identical(sum(as.matrix(array_grad(of_x)(arrays[[1]])) * values[[3]]), wants[2])
    expect_identical(lapply(arrays, as.matrix), values)
  })
})

test_on_homes("an update at repeated indices has a second derivative", function(device) {
  loss <- function(x) {
    x[c(5, 2, 5)] <- x[c(1, 1, 3)]^2
    x[c(7, 1, 7)] <- x[c(5, 2, 2)] * x[7]
    sum(x^2)
  }
  values <- 1:8 / 4
  written_out <- function(x) 2 * (x[1]^2 * x[7])^2 + x[1]^4 + x[3]^4 + sum(x[c(3, 4, 6, 8)]^2)
  x <- ggml_array(values, "f64", device)
  expect_equal(written_out(values), loss(values))
  expect_values(as.numeric(array_hessian(loss)(x)), as.numeric(array_hessian(written_out)(x)), 1e-12)
})

test_on_homes("single elements of a transposed array are read without a copy of it", function(device) {
  values <- matrix(as.numeric(1:60000), 300)
  x <- t(array_eval(ggml_array(values, device = device))[[1]])
  at <- c(1, 777, 59999)
  expect_lt(bytes_of(got <- vapply(at, function(i) as.numeric(x[i] + x[3, 7]), 0)), 1000)
  expect_identical(got, t(values)[at] + values[7, 3])
})

test_on_homes("every old array keeps its values, whatever is updated after it", function(device) {
  random_index <- function(extent) {
    first <- sample(extent - 9, 1)
    switch(sample(5, 1), first, first + 0:2, first + c(0, 4, 8), sample(extent, 3), seq_len(extent))
  }
  for_trials(device, 10, function(type) {
    wants <- list(matrix(as.numeric(sample(99, 150 * 120, TRUE)), 150))
    gots <- array_eval(ggml_array(wants[[1]], type, device))
    for (step in 1:25) {
      from <- if (stats::runif(1) < 0.8) length(wants) else sample(length(wants), 1)
      source <- sample(length(wants), 1)
      i <- random_index(150)
      j <- random_index(120)
      updated <- function(all) `[<-`(all[[from]], i, j, value = all[[source]][rev(i), j] + step)
      wants <- c(wants, list(updated(wants)))
      gots <- c(gots, list(updated(gots)))
      seen <- if (stats::runif(1) < 0.7) length(wants) else sample(length(wants), 1)
      if (stats::runif(1) < 0.7) expect_identical(as.numeric(sum(gots[[seen]][i, ])), sum(wants[[seen]][i, ]))
    }
    order <- sample(length(wants))
    expect_true(identical(lapply(gots[order], as.matrix), wants[order]))
  })
})

test_on_homes("compiled updates and their gradients agree with base R", function(device) {
  for_trials(device, 10, function(type) {
    picks <- lapply(1:8, \(step) list(to = sample(12, 2), from = sample(12, 2), columns = sample(9, 1) + 0:1))
    shuffle <- function(x) {
      old <- list(x)
      for (pick in picks) {
        source <- old[[1 + pick$to[1] %% length(old)]]
        x[pick$to[1], ] <- x[pick$from[1], ] + source[pick$from[2], ]
        x[pick$to, pick$columns] <- 2 * source[pick$from, pick$columns]
        old <- c(old, list(x))
      }
      list(x, old[[4]])
    }
    loss <- function(x) sum(shuffle(x)[[1]] * weights) + sum(shuffle(x)[[2]][3, ])
    values <- matrix(as.numeric(sample(9, 120, TRUE)), 12)
    weights <- matrix(as.numeric(sample(9, 120, TRUE)), 12)
    x <- ggml_array(values, type, device)
    expect_identical(lapply(array_compile(shuffle)(x), as.matrix), shuffle(values))
    # The loss is linear, so a step of 1 gives its slope exactly.
    slopes <- vapply(seq_along(values), function(i) loss(replace(values, i, values[i] + 1)) - loss(values), 0)
    expect_identical(as.numeric(array_compile(array_grad(loss))(x)), slopes)
    expect_identical(as.matrix(x), values)
  })
})

test_on_homes("a compiled step that changes a row costs that row, and is traced once", function(device) {
  values <- matrix(as.numeric(seq_len(600 * 512) %% 97), 600)
  traces <- 0
  step <- function(x, i, v) {
    x[i, ] <- x[i + 1, ] + v
    list(x = x, sum = sum(x[i, ]))
  }
  compiled <- array_compile(function(...) {
    traces <<- traces + 1
    step(...)
  })
  first <- got <- list(x = array_eval(ggml_array(values, "f64", device))[[1]])
  want <- list(x = values)
  bytes <- bytes_of(for (i in 1:20) got <- compiled(got$x, i, values[i, ]))
  for (i in 1:20) want <- step(want$x, i, values[i, ])
  expect_lt(bytes, 8 * length(values))
  expect_identical(list(as.matrix(got$x), as.numeric(got$sum), traces), list(want$x, want$sum, 1))
  expect_error(compiled(got$x, ggml_array(600L, device = device), values[1, ]), "out of range")
  expect_identical(list(as.matrix(first$x), as.matrix(got$x)), list(values, want$x))
})
