local_ag_device <- function(device, dtype = "f32", frame = parent.frame()) {
  previous <- c(ag_device(device), ag_dtype(dtype))
  withr::defer(c(ag_device(previous[1]), ag_dtype(previous[2])), frame)
}

column_shares <- function(x) exp(x) / rep(colSums(exp(x)), each = nrow(x))

other <- rippled_matrix(3, 4, 1)
one_hot <- diag(3)[, c(1, 3, 2, 3)]

# Each has an operation on a tensor of 3 x 4, and the same in base R.
ag_cases <- alist(
  ag_add(x, other[, 1]) == x + other[, 1], ag_sub(x, t(other[1, ])) == x - rep(other[1, ], each = 3),
  ag_add(other, ag_sum(x)) == other + sum(x), ag_mul(ag_mean(x, 1), other) == rowMeans(x) * other,
  ag_mul(x, x) == x^2, ag_matmul(ag_transpose(x), other) == t(x) %*% other, ag_scale(x, -2) == -2 * x,
  ag_log(ag_exp(x)) == x, ag_relu(x) == pmax(x, 0), ag_sigmoid(x) == plogis(x), ag_tanh(x) == tanh(x),
  ag_softmax(x) == column_shares(x), ag_pow(x, 3) == x^3, ag_clamp(x, -0.3, 0.4) == pmin(pmax(x, -0.3), 0.4),
  ag_sum(x, 1, TRUE) == matrix(rowSums(x)), ag_sum(x, 2) == t(colSums(x)), ag_mean(x) == matrix(mean(x)),
  ag_mean(x, 2) == t(colMeans(x)), ag_reshape(x, -1, 2) == matrix(x, 6),
  ag_mse_loss(x, other) == matrix(mean((x - other)^2)),
  ag_cross_entropy_loss(ag_softmax(x), one_hot) == matrix(-sum(one_hot * log(column_shares(x))) / 4),
  ag_softmax_cross_entropy_loss(x, c(0, 2, 1, 2)) == matrix(-sum(one_hot * log(column_shares(x))) / 4),
  ag_softmax_cross_entropy_loss(x, t(c(0, 2, 1, 2))) == matrix(-sum(one_hot * log(column_shares(x))) / 4),
  ag_softmax_cross_entropy_loss(x, 1L * (one_hot > 0)) == matrix(-sum(one_hot * log(column_shares(x))) / 4)
)

test_on_devices("operations and their gradients match base R", function(backend) {
  device <- if (ggml_backend_is_host(backend)) "cpu" else "gpu"
  local_ag_device(device)
  values <- rippled_matrix(3, 4)
  for (case in affordable(ag_cases, backend, 4)) {
    reference <- function(x) eval(case[[3]])
    weights <- array(ripple(12, 2), dim(reference(values)))
    x <- ag_param(values)
    # The second tape is compiled.
    for (again in 1:2) {
      with_grad_tape({
        result <- eval(case[[2]])
        loss <- ag_sum(ag_mul(result, weights))
      })
      expect_identical(c(result$device, dim(result$data)), c(device, dim(weights)))
      expect_values(result$data, reference(values), if (device == "cpu") 1e-13 else 1e-5, deparse1(case))
      slope <- differences(function(x) sum(reference(x) * weights), values)
      expect_near(backward(loss)[[as.character(x$id)]], slope, if (device == "cpu") 1e-8 else 1e-5, deparse1(case))
    }
    expect_near(x$grad, 2 * slope, 1e-5)
  }
})

test_that("a tensor is an environment whose data can be assigned", {
  x <- ag_param(1:2)
  expect_identical(mget(c("data", "grad", "requires_grad", "grad_fn", "device", "dtype"), x), list(
    data = matrix(c(1, 2)), grad = NULL, requires_grad = TRUE, grad_fn = NULL, device = "cpu", dtype = "f32"
  ))
  expect_identical(ag_tensor(1)$id, x$id + 1L)
  before <- ag_scale(x, 2)
  x$data[2] <- 5
  expect_identical(cbind(before$data, ag_scale(x, 2)$data), cbind(c(2, 4), c(2, 10)))
  expect_output(print(x), "ag_tensor \\[2x1\\].*requires_grad")

  # One that was saved has an id of its own.
  copy <- unserialize(serialize(x, NULL))
  copy$data <- c(2, 3)
  optimizer_sgd(list(x, copy), 1)$step(backward(with_grad_tape(ag_mul(x, copy))))
  expect_identical(cbind(x$data, copy$data), cbind(c(-1, 2), c(1, -2)))
})

test_that("the tape has only its block, and gives the gradients of intermediate results", {
  x <- ag_param(c(1, 2))
  target <- ag_param(c(0, 0))
  outside <- ag_scale(x, 3)
  with_grad_tape({
    square <- ag_mul(x, x)
    loss <- ag_mse_loss(ag_add(square, outside), target)
  })
  expect_null(outside$grad_fn)
  expect_type(square$grad_fn, "closure")
  for (again in 1:2) {
    grads <- backward(loss)
    expect_identical(c(grads[[as.character(square$id)]]), c(4, 10))
    expect_identical(c(grads[[as.character(x$id)]]), c(8, 40))
    expect_identical(c(x$grad), again * c(8, 40))
  }
  expect_null(target$grad)
  with_grad_tape(NULL)
  expect_null(backward(loss)[[as.character(x$id)]])
  expect_error(backward(1), "ag_tensor", class = "ggml_error")
})

test_that("gradients are 0 at bounds, and probabilities are clipped", {
  x <- ag_param(c(0, 1, 0.5))
  backward(with_grad_tape(ag_sum(ag_add(ag_relu(x), ag_clamp(x, 0, 1)))))
  expect_identical(c(x$grad), c(0, 1, 2))
  expect_equal(ag_cross_entropy_loss(c(0, 1), c(1, 0))$data, matrix(-log(1e-7)))
})

test_that("the device \"gpu\" rounds through the dtype, with or without a GPU", {
  expect_identical(c(ag_default_device(), ag_default_dtype()), c("cpu", "f32"))
  code <- quote({
    previous <- c(ag_device("gpu"), ag_dtype("f16"))
    x <- ag_param(-pi)
    sum <- ag_add(ag_tensor(0, "cpu"), x)
    backward(with_grad_tape(ag_pow(x, 3)))
    cat(previous, ag_default_device(), sum$device, sum$data, typeof(x$grad), sign(ag_pow(x, 3)$data), "")
    cat(length(dp_train(function() ag_linear(1, 1), list(1), n_gpu = 2, verbose = FALSE)$loss_history))
  })
  expect_identical(
    do.call(in_child, list(code, c(GGML_VK_VISIBLE_DEVICES = ""))), "cpu f32 gpu gpu -3.140625 double -1 10"
  )

  x <- ag_param(1)
  local_ag_device("gpu", "f16")
  small <- ag_param(300)
  backward(with_grad_tape(ag_scale(small, 1e-9)))
  expect_equal(c(ag_mse_loss(small, 0)$data, small$grad * 1e9), c(90000, 1), tolerance = 1e-6)
  expect_identical(ag_to_device(x, "cpu"), x)
  moved <- with_grad_tape(ag_to_device(ag_scale(x, 2), "gpu"))
  backward(moved)
  expect_identical(list(moved$device, moved$data, moved$id > x$id, x$grad), list("gpu", matrix(2), TRUE, NULL))
})

test_that("a check of gradients passes and fails as it should", {
  inputs <- list(w = ag_param(other), constant = ag_tensor(other))
  expect_output(passed <- ag_gradcheck(function(inputs) ag_sum(ag_tanh(inputs$w)), inputs), "\\[gradcheck\\] w.*PASS")
  hidden <- function(inputs) ag_sum(ag_mul(inputs$w, inputs$w$data))
  expect_output(failed <- ag_gradcheck(hidden, inputs), "\\[gradcheck\\] w.*FAIL")
  expect_identical(c(passed, failed), c(TRUE, FALSE))
  expect_silent(ag_gradcheck(hidden, inputs, quiet = TRUE))
  expect_identical(inputs$w$data, other)
})

test_that("operands that do not fit are refused", {
  cases <- alist(
    ag_add(other, t(other)), ag_matmul(other, other), ag_reshape(other, 5, -1), ag_mse_loss(other, t(other)),
    ag_softmax_cross_entropy_loss(other, c(0, 1, 2, 3)), ag_tensor("a"), ag_tensor(array(0, c(2, 2, 2))),
    ag_device("tpu"), ag_sum(other, 3)
  )
  for (case in cases) expect_error(eval(case), paste0(case[[1]], "\\(\\)"), class = "ggml_error")
})
