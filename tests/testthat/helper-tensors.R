float_types <- c(f32 = GGML_TYPE_F32, f16 = GGML_TYPE_F16, bf16 = GGML_TYPE_BF16)

# One unit in the last place for the narrow types. For F32, room for a few roundings and for approximated functions.
tolerances <- c(f32 = 4e-6, f16 = 2^-10, bf16 = 2^-7)

# An array of five dimensions, of irregular multiples of 1/32 in [-3, 3], which are exact in every float type.
ripple <- function(shape, phase = 0) {
  array(round(96 * sin(phase + 2.3 * seq_len(prod(shape)))) / 32, c(shape, rep(1, 5 - length(shape))))
}

remembered <- new.env()

# The value of `code`, which is worked out only the first time that `key` is asked for, so that devices share it.
once <- function(key, code) {
  if (is.null(remembered[[key]])) remembered[[key]] <- code
  remembered[[key]]
}

rippled_matrix <- function(rows, columns, phase = 0) matrix(ripple(c(rows, columns), phase), rows)

shape_of <- function(x) if (is.null(dim(x))) length(x) else dim(x)

new_like <- function(ctx, x, type = GGML_TYPE_F32) ggml_new_tensor(ctx, type, length(shape_of(x)), shape_of(x))

# A tensor that holds `x`, in a context that allocates.
new_holding <- function(ctx, x, type = GGML_TYPE_F32) {
  tensor <- new_like(ctx, x, type)
  ggml_set_f32(tensor, x)
  tensor
}

# A tensor that holds `x` in a buffer on `backend`.
new_on <- function(backend, x, type = GGML_TYPE_F32) {
  ctx <- ggml_init(no_alloc = TRUE)
  tensor <- new_like(ctx, x, type)
  ggml_backend_alloc_ctx_tensors(ctx, backend)
  ggml_set_f32(tensor, x)
  tensor
}

# Ways to store the array `x`. Each gives a tensor with the shape and values of `x`.
layouts <- list(
  packed = function(ctx, store, x) store(x),
  transposed = function(ctx, store, x) ggml_transpose(ctx, store(aperm(x, c(2, 1, 3, 4, 5)))),
  # Each row has an element before it and two after it. Views have four axes at most.
  gapped = function(ctx, store, x) {
    shape <- dim(x)
    padded <- store(array(rbind(99, matrix(x, shape[1]), 99, 99), shape + c(3, 0, 0, 0, 0)))
    nb <- ggml_tensor_nb(padded)
    ggml_view_4d(ctx, padded, shape[1], shape[2], shape[3], shape[4], nb[2], nb[3], nb[4], offset = nb[1])
  }
)

# Computes `build(ctx, ...)` of the arrays in `inputs`, wholly on `backend`. Gives the values as an array of five
# dimensions, the result's type, and the values of the first input afterwards.
compute_on <- function(backend, build, inputs, types = GGML_TYPE_F32, layout = "packed") {
  ctx <- ggml_init(no_alloc = TRUE)
  operand <- function(x, type) layouts[[layout]](ctx, function(stored) new_on(backend, stored, type), x)
  operands <- Map(operand, inputs, rep_len(types, length(inputs)))
  result <- do.call(build, c(list(ctx), operands))
  # A view or an in-place result needs no storage, and allocating nothing is an error.
  ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 1)
  ggml_backend_alloc_ctx_tensors(ctx, backend)
  ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, result))
  list(
    values = array(ggml_backend_tensor_get_data(result), c(ggml_tensor_shape(result), 1)[1:5]),
    type = ggml_tensor_type(result),
    first = if (length(operands) > 0) ggml_get_f32(operands[[1]])
  )
}

# As expect(), but the message is worked out only for a failure. That takes longer than most of the comparisons do.
expect_holds <- function(ok, message) if (ok) succeed() else fail(message)

# Every value must be within `tolerance`, relative to its size where that is above 1. So must infinities and NaN match,
# and the extents, if both have them.
expect_values <- function(got, want, tolerance = tolerances[["f32"]], label = "the result") {
  if (length(got) != length(want) || (!is.null(dim(got)) && !is.null(dim(want)) && any(dim(got) != dim(want)))) {
    return(fail(sprintf("%s has the shape %s, not %s.", label, toString(shape_of(got)), toString(shape_of(want)))))
  }
  got <- as.vector(got)
  want <- as.vector(want)
  if (identical(got, want)) {
    return(succeed())
  }
  near <- got == want | (is.finite(want) & abs(got - want) <= tolerance * pmax(1, abs(want)))
  bad <- which(ifelse(is.na(got) | is.na(want), is.na(got) != is.na(want), !near))
  expect_holds(length(bad) == 0, sprintf(
    "%s has %d of %d wrong. Number %d is %.9g, not %.9g.", label, length(bad), length(want), bad[1],
    as.double(got[bad[1]]), as.double(want[bad[1]])
  ))
}

# Each row of `cases` is a call, the subclass of its error, and words in the message, which must name the function.
expect_refusals <- function(cases, env = parent.frame()) {
  for (case in as.list(substitute(cases))[-1]) {
    call <- case[[2]]
    error <- tryCatch(list(eval(call, env)), error = identity)
    text <- if (inherits(error, "error")) conditionMessage(error) else "no error"
    classes <- c(paste0("ggml_error_", case[[3]]), "ggml_error", "error", "condition")
    right <- identical(class(error), classes) && startsWith(text, sprintf("`%s()`: ", deparse(call[[1]]))) &&
      grepl(eval(case[[4]], env), text, fixed = TRUE)
    expect_holds(right, sprintf("%s gave <%s> %s", deparse1(call), class(error)[1], text))
  }
}
