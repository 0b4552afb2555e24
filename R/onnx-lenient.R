# The ways in which onnx_load() lets a model break the standard.

lenient_dialect <- function() {
  operators <- onnx_operators()
  own <- operators$ai.onnx
  arithmetic <- c("Add", "Sub", "Mul", "Div")
  own[arithmetic] <- lapply(own[arithmetic], repeating_operator)
  real <- function(x, scale, zero) own$DequantizeLinear(x, scale, zero)
  whole <- function(x, scale, zero) own$QuantizeLinear(x, scale, zero)
  added <- list(
    Silu = of_each(function(x) array_silu(x)), SiLU = of_each(function(x) array_silu(x)),
    QLinearAdd = function(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = NULL) {
      whole(own$Add(real(a, a_scale, a_zero), real(b, b_scale, b_zero)), scale, zero)
    },
    QLinearSigmoid = function(x, x_scale, x_zero, scale, zero = NULL) {
      whole(own$Sigmoid(real(x, x_scale, x_zero)), scale, zero)
    },
    QLinearConcat = function(scale, zero, ..., axis = 0) {
      parts <- lapply(split(list(...), (seq_len(...length()) - 1) %/% 3), function(triple) do.call(real, triple))
      whole(nd_joined(unname(parts), axes_among(axis, nd_rank(parts[[1]]))), scale, zero)
    }
  )
  formals(own$Cast)$to <- "f32"
  formals(own$RMSNormalization)$scale <- quote(nd_scalar(1, x$type))
  operators$ai.onnx <- c(own, added)
  list(operators = operators, amend = function(node) amended_node(node, operators))
}

amended_node <- function(node, operators) {
  if (node$key[1] != "ai.onnx.ml") node$key[1] <- ""
  if (is.null(c(operators$ai.onnx, operators$ai.onnx.ml)[[node$operator]])) {
    message(sprintf("ONNX: unsupported op \"%s\". The outputs that need it are NULL.", node$operator))
    node$run <- function(...) refuse("unsupported", "it is not supported.")
    node$inputs <- character()
  }
  # Only the low 32 bits of a negative axis are reliable.
  for (name in intersect(c("axis", "axes"), names(Filter(is.double, node$attributes)))) {
    node$attributes[[name]] <- wrapped(node$attributes[[name]], "int32")
  }
  node
}

# An extent that divides the other operand's is repeated.
repeating_operator <- function(operator) {
  function(a, b) {
    rank <- max(nd_rank(a), nd_rank(b))
    shapes <- list(padded_shape(a$shape, rank), padded_shape(b$shape, rank))
    repeated <- Map(list(a, b), shapes, rev(shapes), f = function(x, own, other) {
      repeats <- ifelse(own > 1 & other > own, other / own, 1)
      if (any(repeats %% 1 != 0)) {
        text <- sprintf("%s cannot repeat to fill %s.", shape_text(own), shape_text(other))
        signal(errorCondition(text, is_fatal = TRUE, class = c("ggml_error_shape", "ggml_error")))
      }
      nd_tiled(nd_reshaped(x, own), repeats)
    })
    operator(repeated[[1]], repeated[[2]])
  }
}

# A node that cannot be built gives NULL, and so do those that need it.
run_or_skip <- function(node, values) {
  skip <- function() for (name in node$outputs[nzchar(node$outputs)]) assign(name, NULL, values)
  if (!all(vapply(mget(node$inputs[nzchar(node$inputs)], values), is_given, NA))) {
    return(skip())
  }
  failure <- scope$failure
  tryCatch(run_node(node, values), ggml_error = function(error) {
    if (isTRUE(error$is_fatal) || inherits(error, c("ggml_error_memory", "ggml_error_device", "ggml_error_argument"))) {
      stop(error)
    }
    scope$failure <- failure
    skip()
  })
}
