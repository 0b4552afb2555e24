# Checks the graphs of an ONNX file, and runs them.
#
# An operator is an R function. Its arguments before `...` are its inputs, and those after are its attributes. The
# default of an attribute says what it takes: a logical stands for 0 or 1, and strings are its choices. It may also ask
# for the opset as `.version`, for its number of `.outputs`, and for the `.precision` that the user has chosen. It gives
# an nd value, or a list of those.

max_opset <- 29
max_onnx_nodes <- 2^18
max_function_depth <- 32

operator_tables <- new.env(parent = emptyenv())

# By domain.
onnx_operators <- function() {
  operator_tables$all <- operator_tables$all %or% list(ai.onnx.ml = classical_operators(), ai.onnx = c(
    elementwise_operators(), shape_operators(), making_operators(), indexing_operators(), reduction_operators(),
    norm_operators(), product_operators(), window_operators(), resampling_operators(), sequence_operators(),
    quantised_operators(), control_operators(), list(Constant = onnx_constant)
  ))
}

onnx_constant <- function(..., value = NULL, value_float = NULL, value_floats = NULL, value_int = NULL,
                          value_ints = NULL) {
  shape <- if (is.null(value_float) && is.null(value_int)) length(c(value_floats, value_ints))
  reals <- c(value_float, value_floats)
  value %or% nd(as.double(c(reals, value_int, value_ints)), shape, if (is.null(reals)) "int64" else "f32")
}

variadic_operators <- c(
  "Sum", "Mean", "Max", "Min", "Concat", "Einsum", "Loop", "Scan", "SequenceConstruct", "QLinearConcat"
)

random_operators <- c("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Dropout")

# The others would take a string for its position.
string_operators <- c("Identity", "Reshape", "Cast", "Gather", "Squeeze", "Unsqueeze", "ArrayFeatureExtractor", "Shape")

# Of the operators that are not as old as opset 11. Scan had other rules before its entry.
first_opsets <- c(
  Scan = 9, Celu = 12, Einsum = 12, GreaterOrEqual = 12, LessOrEqual = 12, NegativeLogLikelihoodLoss = 12,
  SoftmaxCrossEntropyLoss = 12, HardSwish = 14, Trilu = 14, Bernoulli = 15, CastLike = 15, GridSample = 16,
  BlackmanWindow = 17, DFT = 17, HammingWindow = 17, HannWindow = 17, LayerNormalization = 17, STFT = 17,
  BitwiseAnd = 18,
  BitwiseNot = 18, BitwiseOr = 18, BitwiseXor = 18, CenterCropPad = 18, Col2Im = 18, GroupNormalization = 18, Mish = 18,
  AffineGrid = 20, Gelu = 20, Attention = 23, RMSNormalization = 23, RotaryEmbedding = 23, Swish = 24,
  TensorScatter = 24,
  CumProd = 26, CausalConvWithState = 27, LinearAttention = 27, SwiGLU = 28, Expm1 = 29, GeGLU = 29, Log1p = 29
)

# The opset from which an operator's later inputs are no longer attributes.
opset_of_inputs <- function(operator) {
  switch(operator,
    Upsample = 9, Slice = , TopK = 10, Clip = , Pad = 11, Dropout = 12, Split = , Squeeze = , Unsqueeze = ,
    ReduceSum = 13, DFT = 20, if (startsWith(operator, "Reduce")) 18 else 0
  )
}

# Checking -------------------------------------------------------------------------------------------------------------

# The graph of a file as run_graph() takes it. All that is not supported goes into one error. `dialect` has the
# `operators` by domain, and perhaps a function `amend` that is given each node first.
checked_model <- function(file, precision, dialect) {
  functions <- stats::setNames(file$functions, vapply(file$functions, function(f) paste(f$key, collapse = "\n"), ""))
  context <- list2env(c(dialect, list(functions = functions, precision = precision, faults = character())))
  if (node_count(file$graph$nodes, context) > max_onnx_nodes) {
    refuse("unsupported", "the model has more than %.0f nodes, once its functions are written out.", max_onnx_nodes)
  }
  graph <- checked_graph(file$graph, context, file$opsets, emptyenv())
  for (input in Filter(function(input) input$type %in% c(NA, "string"), graph$inputs)) {
    note_fault(context, "the input \"%s\", which is no tensor of numbers of a supported type", input$name)
  }
  if (length(context$faults) > 0) {
    refuse(
      "unsupported", "the model has what is not supported:\n%s", paste("*", unique(context$faults), collapse = "\n")
    )
  }
  graph
}

note_fault <- function(context, ...) append_to(context, "faults", sprintf(...))

function_of <- function(node, context) {
  if (length(context$functions) > 0) context$functions[[paste(node$key, collapse = "\n")]]
}

node_count <- function(nodes, context, depth = 0) {
  if (depth > max_function_depth) {
    refuse("unsupported", "the model nests more than %d functions and graphs.", max_function_depth)
  }
  count <- length(nodes)
  for (node in nodes) {
    called <- function_of(node, context)
    inner <- c(lapply(Filter(is.list, node$attributes), function(value) value[["graph"]]$nodes), list(called$nodes))
    for (own in inner[lengths(inner) > 0]) count <- count + node_count(own, context, depth + 1)
    if (count > max_onnx_nodes) break
  }
  count
}

# NA if it is not supported. All reals take a precision of 32 or 64 bits that the user has asked for.
onnx_type_named <- function(code, context) {
  type <- onnx_types[match(code, seq_along(onnx_types))]
  if (is_real_type(type) && isTRUE(context$precision %in% c("f32", "f64"))) context$precision else type
}

checked_tensor <- function(tensor, context) {
  type <- onnx_type_named(tensor$code, context)
  if (is.na(type)) {
    note_fault(context, "a tensor of the element type %d", tensor$code)
    return(nd(0))
  }
  if (type == "string") {
    return(nd_strings(tensor$data, tensor$shape))
  }
  x <- nd(if (tensor$offset == 0) tensor$data else tensor$data + tensor$offset, tensor$shape, type)
  if (type == "bool") nd_stored(x) else x
}

# `outer` is an environment with the names that the graph may use from outside. In a function, `arguments` are the
# attributes of the call.
checked_graph <- function(graph, context, opsets, outer, arguments = list()) {
  names(opsets)[names(opsets) == ""] <- "ai.onnx"
  defined <- new.env(parent = outer)
  define <- function(names) for (name in checked_names(names)) defined[[name]] <- TRUE
  inputs <- lapply(graph$inputs, function(port) c(port, type = onnx_type_named(port$code, context)))
  outputs <- vapply(graph$outputs, `[[`, "", "name")
  define(c(vapply(inputs, `[[`, "", "name"), names(graph$weights)))
  nodes <- lapply(graph$nodes, function(node) {
    node$attributes <- with_references(node$attributes, arguments)
    node <- checked_node(node, context, opsets, function(graph) {
      checked_graph(graph, context, opsets, defined, arguments)
    })
    check_defined(node$inputs[nzchar(node$inputs)], defined)
    outputs <- node$outputs[nzchar(node$outputs)]
    for (name in Filter(function(name) !is.null(defined[[name]]), checked_names(outputs))) {
      refuse("file", "the model is damaged: \"%s\" has two values.", name)
    }
    define(outputs)
    node
  })
  check_defined(outputs, defined)
  weights <- lapply(graph$weights, checked_tensor, context)
  graph <- list(inputs = inputs, outputs = outputs, weights = weights, nodes = nodes)
  if (length(context$faults) == 0) optimised_graph(graph) else graph
}

# They become names in an environment.
checked_names <- function(names) {
  if (!all(nzchar(names) & nchar(names, "bytes") < 10000)) {
    refuse("file", "the model is damaged: a name is empty or too long.")
  }
  names
}

check_defined <- function(names, defined) {
  for (name in checked_names(names)) {
    if (!exists(name, defined)) refuse("file", "the model is damaged: \"%s\" is used before it has a value.", name)
  }
}

with_references <- function(attributes, arguments) {
  resolved <- lapply(attributes, function(value) {
    if (is.list(value) && !is.null(value[["reference"]])) arguments[[value$reference]] else value
  })
  Filter(is_given, resolved)
}

# It gets its `operator`, and the function that will `run`. `nested` checks a graph within it.
checked_node <- function(node, context, opsets, nested) {
  node$operator <- node$key[2]
  called <- function_of(node, context)
  if (!is.null(called)) {
    return(checked_call(node, called, context, opsets))
  }
  if (!is.null(context$amend)) node <- context$amend(node)
  domain <- if (node$key[1] == "") "ai.onnx" else node$key[1]
  node$version <- opsets[[domain]] %or% 0
  node$precision <- context$precision
  is_lenient <- !is.null(context$amend)
  node$run <- node$run %or% context$operators[[domain]][[node$operator]]
  node$attributes <- lapply(node$attributes, function(value) {
    if (!is.list(value)) {
      value
    } else {
      if (!is.null(value[["graph"]])) {
        nested(value$graph)
      } else {
        if (length(value) > 0) checked_tensor(value$tensor, context) else value
      }
    }
  })
  if (is.null(node$run)) {
    note_fault(
      context, "the operator %s%s", node$operator,
      if (domain == "ai.onnx") "" else sprintf(" of the domain \"%s\"", domain)
    )
    return(node)
  }
  if (!is_lenient && (node$version > max_opset || node$version < max(first_opsets[node$operator], 1, na.rm = TRUE))) {
    note_fault(context, "the operator %s in opset %.0f", node$operator, node$version)
  }
  with_checked_arguments(node, context, is_lenient)
}

checked_call <- function(node, called, context, opsets) {
  ports <- function(names) lapply(names, function(name) list(name = name, code = 0L))
  graph <- list(inputs = ports(called$inputs), outputs = ports(called$outputs), nodes = called$nodes, weights = list())
  body <- checked_graph(graph, context, c(called$opsets, opsets), emptyenv(), c(node$attributes, called$defaults))
  c(node[c("name", "inputs", "outputs")], list(
    operator = paste(node$key[1:2], collapse = "."), attributes = list(body = body),
    run = function(..., body) body(list(...))
  ))
}

with_checked_arguments <- function(node, context, is_lenient) {
  defaults <- as.list(formals(node$run))
  is_input <- cumsum(names(defaults) == "...") == 0
  is_required <- !nzchar(as.character(defaults)) & !startsWith(names(defaults), ".")
  has_old_form <- node$version < opset_of_inputs(node$operator)
  allowed <- names(defaults)[(!is_input | has_old_form | is_lenient) & !startsWith(names(defaults), ".")]
  for (name in if (!is_lenient) setdiff(names(node$attributes), allowed)) {
    note_fault(context, "the attribute `%s` of %s", name, node$operator)
  }
  node$attributes <- node$attributes[intersect(names(node$attributes), allowed)]

  most <- if (node$operator %in% variadic_operators) {
    Inf
  } else {
    if (has_old_form && !is_lenient) 1 + (node$operator == "DFT") else sum(is_input)
  }
  count <- max(which(nzchar(node$inputs)), 0)
  if (count > most) note_fault(context, "%s with %d inputs in opset %.0f", node$operator, count, node$version)
  if (is.finite(most)) node$inputs <- node$inputs[seq_len(count)]
  given <- c(names(defaults)[is_input][which(nzchar(node$inputs))], names(node$attributes))
  for (name in setdiff(names(defaults)[is_required], given)) note_fault(context, "%s without `%s`", node$operator, name)

  for (name in setdiff(allowed, if (!is_lenient) names(defaults)[is_input])) {
    # A default that needs other arguments says nothing of what the attribute takes.
    is_fixed <- !is_required[names(defaults) == name] && !any(all.vars(defaults[[name]]) %in% names(defaults))
    default <- if (is_fixed) eval(defaults[[name]], environment(node$run))
    node$attributes[[name]] <- checked_attribute(node$attributes[[name]], name, default, node$operator, context)
  }
  settings <- list(
    .version = node$version, .outputs = max(which(nzchar(node$outputs)), 1), .precision = node$precision
  )
  node$attributes <- c(node$attributes, settings[intersect(names(settings), names(defaults))])
  node
}

type_attributes <- c("to", "dtype", "output_dtype", "output_datatype")
graph_attributes <- c("body", "then_branch", "else_branch")

# Its value as the operator takes it. That is NULL if the default will do.
checked_attribute <- function(value, name, default, operator, context) {
  has_choices <- is.character(default) && !name %in% type_attributes
  if (is.null(value) || (name == "output_dtype" && identical(value, 0))) {
    return(if (has_choices) default[1])
  }
  result <- if (name %in% type_attributes) {
    if (is.double(value) && length(value) == 1) onnx_type_named(value, context)
  } else if (has_choices || is.logical(default)) {
    if (is.atomic(value) && length(value) == 1) default_choice(value, default)
  } else if (suits_attribute(value, name)) {
    value
  }
  if (is.null(result) || (is.atomic(result) && !is.double(result) && anyNA(result))) {
    shown <- if (is.atomic(value)) toString(utils::head(value, 8)) else "a value of that kind"
    note_fault(context, "%s for the attribute `%s` of %s", shown, name, operator)
  }
  result
}

default_choice <- function(value, default) {
  if (is.logical(default)) c(FALSE, TRUE)[match(value, 0:1)] else default[match(value, default)]
}

suits_attribute <- function(value, name) {
  switch(name,
    body = , then_branch = , else_branch = is.list(value) && !is.null(value[["nodes"]]),
    value = is.list(value) && is_nd(value),
    equation = is_string(value), classlabels_strings = is.character(value),
    strides = , dilations = , pads = , kernel_shape = , group = is.double(value) && isTRUE(all(value == trunc(value))),
    activations = all(value %in% names(recurrent_activations())),
    qk_matmul_output_mode = isTRUE(value %in% 0:3), stash_type = isTRUE(value %in% c(1, 10, 11, 16)),
    is.double(value)
  )
}

# Running --------------------------------------------------------------------------------------------------------------

# The outputs, for a list of the values of the inputs. `outer` has those of the graphs around it. `replaced` are weights
# in place of its own.
run_graph <- function(graph, inputs, outer = emptyenv(), replaced = list(), run = run_node) {
  values <- new.env(parent = outer)
  if (length(replaced) == 0) {
    # Their arrays are lazy. So each is computed once, and serves the plans for all shapes.
    graph$constants$values <- graph$constants$values %or% as.list(
      run_nodes(graph$constant_nodes, graph$weights, run), all.names = TRUE
    )
    list2env(graph$constants$values, values)
  } else {
    list2env(
      as.list(
        run_nodes(graph$constant_nodes, replace(graph$weights, names(replaced), replaced), run), all.names = TRUE
      ),
      values
    )
  }
  names <- names(inputs) %or% vapply(graph$inputs, `[[`, "", "name")
  for (position in seq_along(names)) assign(names[position], inputs[position][[1]], values)
  for (node in graph$nodes) run(node, values)
  unname(mget(graph$outputs, values, inherits = TRUE))
}

run_nodes <- function(nodes, weights, run) {
  values <- list2env(weights, parent = emptyenv())
  for (node in nodes) run(node, values)
  values
}

run_node <- function(node, values) {
  inputs <- lapply(node$inputs, function(name) if (nzchar(name)) get(name, values))
  attributes <- node$attributes
  for (name in intersect(names(attributes), graph_attributes)) {
    attributes[[name]] <- nested_function(attributes[[name]], values)
  }
  results <- withCallingHandlers(error = function(error) blame_node(error, node), {
    if (!node$operator %in% string_operators && any(vapply(inputs, function(x) identical(x$type, "string"), NA))) {
      refuse("unsupported", "strings are supported only as the labels of classes.")
    }
    results <- call_with(node$run, c(inputs, attributes))
    if (is_nd(results)) results <- list(results)
    if (any(nzchar(node$outputs[-seq_along(results)]))) {
      refuse("unsupported", "only %d of its outputs are supported.", length(results))
    }
    lapply(results[seq_along(node$outputs)], function(x) if (is.null(x$data)) x else nd_stored(x))
  })
  for (output in which(nzchar(node$outputs))) assign(node$outputs[output], results[[output]], values)
}

nested_function <- function(graph, values) {
  force(graph)
  function(inputs) run_graph(graph, inputs, values)
}

# Says in which node an error came. One of R's own comes from a setting that no operator could take.
blame_node <- function(error, node) {
  if (inherits(error, "ggml_error_trace") || isTRUE(error$has_node)) {
    return()
  }
  if (!inherits(error, "ggml_error")) {
    text <- sprintf("the model is not valid (%s).", conditionMessage(error))
    error <- errorCondition(text, class = c("ggml_error_file", "ggml_error"))
  }
  error$message <- sprintf("%s That is in the %s that gives \"%s\".", error$message, node$operator, node$outputs[1])
  error$has_node <- TRUE
  stop(error)
}
