# Finds the layers that exporters have written out as several nodes, so that the engine's kernels can run them.

# A pattern is a call of operators. In it, a name stands for any value, a number for that constant, and a named argument
# for an attribute. Each entry has patterns, and gives the node that takes their place from the names that they bound.
onnx_patterns <- function() {
  gaussians <- expression(Add(Erf(Div(x, 1.4142135)), 1), Add(Erf(Mul(x, 0.70710678)), 1))
  gelus <- lapply(gaussians, function(twice) {
    bquote(list(Mul(Mul(x, .(twice)), 0.5), Mul(x, Mul(.(twice), 0.5)), Mul(Mul(x, 0.5), .(twice))))
  })
  centred <- quote(Sub(x, ReduceMean(x, axes = -1)))
  scores <- expression(Div(MatMul(q, keys), divisor), Mul(MatMul(q, keys), factor), MatMul(q, keys))
  weights <- lapply(c(lapply(scores, function(own) call("Add", own, quote(mask))), as.list(scores)), function(own) {
    bquote(Softmax(.(own), axis = axis))
  })
  attention <- function(guards) {
    function(bound, node) {
      settings <- c(
        bound[intersect(c("divisor", "factor", "axis"), names(bound))], guards = guards, .version = node$version,
        .precision = node$precision
      )
      list(run = fused_attention, inputs = c(bound$q, bound$keys, bound$v, bound$mask), attributes = settings)
    }
  }
  list(
    list(
      patterns = unlist(lapply(gelus, function(all) as.list(all)[-1])),
      node = function(bound, node) list(run = of_each(function(x) array_gelu(x)), inputs = bound$x)
    ),
    list(
      patterns = list(bquote(Div(.(centred), Sqrt(Add(ReduceMean(Pow(.(centred), 2), axes = -1), epsilon))))),
      node = function(bound, node) {
        list(run = function(x) nd_normalised(x, nd_rank(x), TRUE, bound$epsilon), inputs = bound$x)
      }
    ),
    list(patterns = lapply(weights, function(own) bquote(MatMul(.(own), v))), node = attention(FALSE)),
    list(
      patterns = lapply(weights, function(own) bquote(MatMul(Where(IsNaN(.(own)), 0, .(own)), v))),
      node = attention(TRUE)
    )
  )
}

# These names stand only for a constant number, and are bound to that.
number_names <- c("epsilon", "divisor", "factor")

# The names that are `bound` after a pattern has matched the value `name`, or NULL. `makers` has the node or the weight
# behind each value.
matched <- function(pattern, name, makers, bound) {
  maker <- if (nzchar(name)) makers[[name]]
  if (is.call(pattern)) {
    return(if (identical(maker$operator, as.character(pattern[[1]]))) matched_node(pattern, maker, makers, bound))
  }
  number <- single_number(maker)
  if (is.numeric(pattern)) {
    return(if (isTRUE(abs(number - pattern) <= 1e-7 * pattern)) bound)
  }
  with_binding(bound, pattern, if (as.character(pattern) %in% number_names) number else name)
}

single_number <- function(maker) {
  constant <- if (identical(maker$operator, "Constant")) maker$attributes[["value"]] else maker$weight
  if (length(constant$data) == 1 && length(constant$shape) <= 1 && is_real_type(constant$type)) constant$data
}

with_binding <- function(bound, symbol, value) {
  key <- as.character(symbol)
  if (!is.null(value) && identical(bound[[key]] %or% value, value)) replace(bound, key, list(value))
}

matched_node <- function(pattern, node, makers, bound) {
  parts <- as.list(pattern)[-1]
  is_attribute <- nzchar(names(parts) %or% character(length(parts)))
  if (length(node$inputs) != sum(!is_attribute) || isFALSE(node$attributes[["keepdims"]])) {
    return(NULL)
  }
  for (name in names(parts)[is_attribute]) {
    value <- node$attributes[[name]] %or% if (name == "axis") (if (node$version < 13) 1 else -1)
    bound <- if (is.name(parts[[name]])) {
      with_binding(bound, parts[[name]], value)
    } else {
      if (identical(value, eval(parts[[name]]))) bound
    }
  }
  for (inputs in c(list(node$inputs), if (node$operator %in% c("Add", "Mul")) list(rev(node$inputs)))) {
    result <- bound
    for (position in seq_along(inputs)) {
      result <- if (!is.null(result)) matched(parts[[position]], inputs[position], makers, result)
    }
    if (!is.null(result)) {
      return(result)
    }
  }
}

# A list of the nodes that take a node's place.
replacing_nodes <- function(node, makers, entries) {
  replaced <- function(parts) {
    replace(c(node[c("name", "outputs")], list(operator = node$operator, attributes = list())), names(parts), parts)
  }
  product <- if (node$operator == "Cast" && identical(node$attributes$to, "f32")) makers[[node$inputs]]
  if (identical(product$operator, "MatMulInteger")) {
    return(lapply(float_product_nodes(product$inputs, node$outputs, makers), replaced))
  }
  dynamic <- if (node$operator == "Mul") dynamic_product_nodes(node, makers)
  if (!is.null(dynamic)) {
    return(lapply(dynamic, replaced))
  }
  if (node$operator == "QLinearMatMul") {
    sums <- paste0(node$outputs, "\nsums")
    rounding <- list(
      run = function(sums, a_scale, ...) requantised(sums, for_each_row(a_scale), ...),
      inputs = c(sums, node$inputs[c(2, 5, 7, 8)])
    )
    return(lapply(c(float_product_nodes(node$inputs[c(1, 4, 3, 6)], sums, makers), list(rounding)), replaced))
  }
  for (entry in entries[[node$operator]]) {
    for (pattern in entry$patterns) {
      bound <- matched_node(pattern, node, makers, list())
      if (!is.null(bound)) {
        return(list(replaced(entry$node(bound, node))))
      }
    }
  }
  list(node)
}

# The product of bytes with the inputs of a MatMulInteger, as floats. A matrix of weights is arranged once.
float_product_nodes <- function(inputs, output, makers) {
  inputs <- c(inputs, "", "")[1:4]
  shape <- makers[[inputs[2]]]$weight$shape
  if (length(shape) != 2 || any(shape == 0)) {
    return(list(list(run = function(...) nd_cast(integer_product(...), "f32"), inputs = inputs, outputs = output)))
  }
  arranged <- paste0(output, c("\npanels", "\ncodings"))
  list(
    list(run = byte_weights, inputs = inputs[c(2, 4)], outputs = arranged),
    list(run = byte_product, inputs = c(inputs[c(1, 3)], arranged), outputs = output, attributes = list(shape = shape))
  )
}

# The nodes for a product that quantises its input and scales its sums, or NULL if this one is none.
dynamic_product_nodes <- function(node, makers) {
  pattern <- quote(Mul(Cast(MatMulInteger(a, w, a_zero, w_zero), to = "f32"), Mul(first, second)))
  bound <- matched_node(pattern, node, makers, list())
  quantiser <- if (!is.null(bound)) makers[[bound$a]]
  if (!identical(quantiser$operator, "DynamicQuantizeLinear") || !identical(quantiser$outputs[3], bound$a_zero)) {
    return(NULL)
  }
  w_scale <- setdiff(c(bound$first, bound$second), quantiser$outputs[2])
  if (length(w_scale) != 1 || bound$first == bound$second || !are_byte_weights(makers[[bound$w]], makers[[w_scale]])) {
    return(NULL)
  }
  arranged <- paste0(node$outputs, c("\npanels", "\ncodings"))
  list(
    list(run = byte_weights, inputs = c(bound$w, bound$w_zero, w_scale), outputs = arranged),
    list(
      run = dynamic_product, inputs = c(quantiser$inputs, quantiser$outputs[2:3], arranged),
      attributes = list(shape = makers[[bound$w]]$weight$shape)
    )
  )
}

# Whether these are a matrix, and a scale for all its columns or for each.
are_byte_weights <- function(matrix, scale) {
  shape <- matrix$weight$shape
  length(shape) == 2 && all(shape > 0) && identical(scale$weight$type, "f32") &&
    length(scale$weight$shape) <= 1 && prod(scale$weight$shape) %in% c(1, shape[2])
}

# The names that a node or the graphs within it may read.
names_read <- function(node) {
  graphs <- node$attributes[intersect(names(node$attributes), graph_attributes)]
  c(
    node$inputs[nzchar(node$inputs)],
    unlist(lapply(graphs, function(graph) c(graph$outputs, lapply(graph$nodes, names_read))))
  )
}

# Rewrites the patterns, drops the nodes that no output needs, and sets apart the `constant_nodes`.
optimised_graph <- function(graph) {
  operator_tables$patterns <- operator_tables$patterns %or% split(onnx_patterns(), c("Mul", "Div", "MatMul", "MatMul"))
  # An input may have a weight of its name, as its default.
  weights <- graph$weights[setdiff(names(graph$weights), vapply(graph$inputs, `[[`, "", "name"))]
  makers <- list2env(lapply(weights, function(weight) list(weight = weight)), parent = emptyenv(), hash = TRUE)
  for (node in Filter(function(node) isTRUE(nzchar(node$outputs[1])), graph$nodes)) makers[[node$outputs[1]]] <- node
  nodes <- c(list(), unlist(lapply(graph$nodes, replacing_nodes, makers, operator_tables$patterns), recursive = FALSE))

  needed <- new.env(parent = emptyenv())
  is_among <- function(names, set) vapply(names[nzchar(names)], exists, NA, set)
  for (name in graph$outputs) needed[[name]] <- TRUE
  is_needed <- logical(length(nodes))
  for (position in rev(seq_along(nodes))) {
    is_needed[position] <- any(is_among(nodes[[position]]$outputs, needed))
    if (is_needed[position]) for (name in names_read(nodes[[position]])) needed[[name]] <- TRUE
  }

  constants <- list2env(weights, parent = emptyenv(), hash = TRUE)
  nodes <- nodes[is_needed]
  is_constant <- vapply(nodes, FUN.VALUE = NA, function(node) {
    is_constant <- !node$operator %in% random_operators && !any(names(node$attributes) %in% graph_attributes) &&
      all(is_among(node$inputs, constants))
    if (is_constant) for (name in node$outputs[nzchar(node$outputs)]) assign(name, TRUE, constants)
    is_constant
  })
  c(graph[c("inputs", "outputs", "weights")], list(
    nodes = nodes[!is_constant], constant_nodes = nodes[is_constant],
    constants = new.env(parent = emptyenv())
  ))
}
