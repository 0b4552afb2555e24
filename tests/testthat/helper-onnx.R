# Writing small ONNX files by hand, and the functions that are exported in the tests and in tools/onnx.

varint <- function(number) {
  # A negative one is in two's complement, with ten digits.
  digits <- floor(number / 128^(0:9)) %% c(rep(128, 9), 2)
  digits <- digits[seq_len(max(which(digits > 0), 1))]
  as.raw(digits + 128 * (seq_along(digits) < length(digits)))
}

# One field for each of the `values`: numbers, strings, or messages in a list.
field <- function(tag, values) {
  unlist(lapply(if (is.raw(values)) list(values) else values, function(value) {
    if (is.character(value)) value <- charToRaw(value)
    if (is.raw(value)) c(varint(8 * tag + 2), varint(length(value)), value) else c(varint(8 * tag), varint(value))
  }))
}

# Doubles become floats, and integers int64. The values are in ONNX's order.
tensor_message <- function(name, values, shape = length(values)) {
  data <- switch(typeof(values), double = field(9, little(values, 4)), integer = field(7, values), field(6, values))
  c(field(1, shape), field(2, switch(typeof(values), double = 1, integer = 7, 8)), field(8, name), data)
}

# Of the type int8 if it is `signed`, and otherwise uint8.
bytes_message <- function(name, values, signed, shape = length(values)) {
  c(field(1, shape), field(2, 2 + signed), field(8, name), field(9, as.raw(values %% 256)))
}

# An attribute's kind follows its R type. A graph is raw, and a name refers to an attribute of a function.
attribute_message <- function(name, value) {
  is_one <- length(value) == 1 && !inherits(value, "AsIs")
  c(field(1, name), switch(typeof(value),
    integer = c(field(20, if (is_one) 2 else 7), field(if (is_one) 3 else 8, value)),
    double = if (is_one) c(field(20, 1), as.raw(21), little(value, 4)) else c(
      field(20, 6), field(7, little(c(value), 4))
    ),
    character = c(field(20, if (is_one) 3 else 8), field(if (is_one) 4 else 9, value)),
    raw = c(field(20, 5), field(6, value)),
    symbol = field(21, as.character(value))
  ))
}

node_message <- function(operator, inputs, outputs, ..., domain = "") {
  attributes <- Map(attribute_message, ...names(), list(...))
  c(field(1, inputs), field(2, outputs), field(4, operator), field(5, attributes), field(7, domain))
}

# `inputs` has the shape of each, in which a string is an open extent. The attribute `code` gives another type.
graph_message <- function(nodes, inputs = list(x = 2), outputs = "y", weights = list()) {
  port <- function(name, shape) {
    extents <- lapply(shape, function(extent) field(1 + is.character(extent), extent))
    c(
      field(1, name), field(2, field(1, c(field(1, attr(shape, "code") %or% 1), field(2, c(raw(), field(1, extents))))))
    )
  }
  c(
    field(1, nodes), field(2, "test"), field(5, weights), field(11, Map(port, names(inputs), inputs)),
    field(12, lapply(outputs, field, tag = 1))
  )
}

opset_messages <- function(opsets) {
  Map(function(domain, version) c(field(1, domain), field(2, version)), names(opsets), opsets)
}

onnx_file <- function(..., opset = 17, functions = list(), path = tempfile(fileext = ".onnx")) {
  opsets <- opset_messages(c(opset, ai.onnx.ml = 3, local = 1))
  file_of(c(field(1, 8), field(2, "tests"), field(7, graph_message(...)), field(8, opsets), field(25, functions)), path)
}

# Each has `f`, the `inputs` to write it with, perhaps a `batch`, and the `others` to run it on.
export_cases <- function() {
  case <- function(f, inputs, batch = NULL, others = inputs) {
    list(f = f, inputs = inputs, batch = batch, others = others)
  }
  with_gradient <- function(f) {
    total <- weighted_total(f)
    eval(
      quote(function(x) list(value = c(f(x)), slope = array_grad(total)(x))), list(f = f, total = total), globalenv()
    )
  }
  entries <- unlist(unname(array_function_table[!startsWith(names(array_function_table), "Those that read")]))
  everyday <- lapply(entries, function(code) {
    case(with_gradient(entry_function(code)), list(x = table_points[[1]]), others = list(x = table_points[[2]]))
  })
  layers <- Map(layer_cases, torch_results()$layers, f = function(f, results) {
    inputs <- lapply(waves(results$shapes, device = "cpu"), plain)
    case(function(inputs) value_and_gradients(f, unname(inputs)), list(inputs = inputs))
  })
  c(
    stats::setNames(everyday, paste0("everyday_", seq_along(entries), "_", make.names(names(entries)))), layers,
    other_export_cases(case)
  )
}

other_export_cases <- function(case) {
  # Functions within the package's own namespace would not be traced as a user's are.
  `parent.env<-`(environment(), list2env(list(wave = wave), parent = globalenv()))
  w <- wave(1, c(3, 2))
  kernel <- wave(2, c(3, 3, 2, 4))
  by_rows <- function(f) case(f, list(x = wave(3, c(4, 3))), 1, list(x = wave(4, c(9, 3))))
  by_last <- function(f, dims) case(f, list(x = wave(3, c(dims, 1))), length(dims) + 1, list(x = wave(4, c(dims, 5))))
  running <- function(x) array_scan(function(state, x) list(state = tanh(state + x), output = state^2), numeric(3), x)
  list(
    kinds = case(
      function(x, at, flags, power) list(picked = ifelse(flags, x[at]^power, -1), next_one = at + 1L, is_large = x > 0),
      list(x = wave(1, 4), at = c(4L, 1L, 1L), flags = c(TRUE, FALSE, TRUE), power = 2)
    ),
    nested = case(array_grad(function(p, x) sum(tanh(x %*% p$w + p$b))), list(p = list(w = w, b = 0.5), x = t(w))),
    scan = case(function(x) c(running(x), slope = array_grad(function(x) sum(running(x)$output))(x)), list(x = w)),
    repeats = case(
      function(x) array_while(function(x) sum(x^2) < 99, function(x) 2 * x, x), list(x = w), others = list(x = w / 9)
    ),
    branch = case(
      function(x) array_if(sum(x) > 0, function() exp(x), function() -x), list(x = w), others = list(x = -w)
    ),
    halves = case(function(x) array_cast(x, "f16") %*% array_cast(t(w), "f16"), list(x = w)),
    rows = by_rows(function(x) list(shares = array_softmax(x %*% w, 2), best = array_which_max(x, 2))),
    moments = by_rows(
      function(x) list(mean = colMeans(x), sd = sd(x), scaled = x / sqrt(nrow(x)), with_ones = cbind(1, x))
    ),
    positions = by_rows(function(x) list(x[-1, ] - x[-nrow(x), ], x * seq_len(nrow(x)), cumsum(x), tcrossprod(x))),
    row_gradient = by_rows(array_grad(function(x) mean((x %*% w)^2))),
    idioms = by_rows(
      function(x) list(x + rep(3:1, each = nrow(x)), t(x) * rep(c(1, 4, 2), nrow(x)), 1 / x * (1 / (x + 2)))
    ),
    batch_of_images = by_last(
      function(x) array_max_pool(array_relu(array_conv(x, kernel, padding = 1)), 2), c(6, 6, 2)
    ),
    batch_of_queries = by_last(function(x) array_attention(x, x, x, 2, causal = TRUE), c(4, 3)),
    batch_of_sequences = by_last(function(x) array_lstm(x, wave(1, c(3, 8)), wave(2, c(2, 8)))$output, c(3, 4))
  )
}

# A list of the file's `inputs` and of the `outputs` that it should give. It is the error if the function is refused.
exported_case <- function(case, path) {
  tryCatch(ggml_error_unsupported = identity, {
    onnx_write(case$f, case$inputs, path, batch = case$batch)
    on_cpu <- map_leaves(case$others, is.double, function(x) ggml_array(x, device = "cpu"))
    list(
      inputs = named_ports(case$others, "input"),
      outputs = lapply(named_ports(with_arrays(do.call(case$f, on_cpu)), "output"), plain)
    )
  })
}
