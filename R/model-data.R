# Users' data, which has its samples first, as arrays that have them last.

# The share of a GPU's free memory that the data may take there. Larger data stays on the host, and goes a batch at a
# time.
resident_share <- 0.25

# The samples at some positions, of each array in a nested list.
samples_at <- function(tree, rows, device) {
  map_leaves(tree, is_array, function(x) {
    dims <- dim(x)
    picked <- table_op("gather", x, 2, rows, dims = c(prod(utils::head(dims, -1)), dims[length(dims)]))
    array_to(shaped(picked, replace(dims, length(dims), length(rows))), device)
  })
}

sample_count <- function(data) utils::tail(dim(data$inputs[[1]]), 1)

# A list of `inputs`, and with `y` one of `targets`, on the host. A target is NULL for an output that is not trained. It
# has either `values` or `classes`, and perhaps `weights`.
as_samples <- function(model, network, x, y, sample_weight = NULL, class_weight = NULL) {
  inputs <- model_inputs(model, network, x)
  count <- sample_count(list(inputs = inputs))
  if (count == 0) refuse("shape", "`x` has no rows.")
  targets <- Map(targets_by_output(network, y), seq_along(network$outputs), f = function(y, output) {
    if (!is.null(y)) {
      as_target(y, network$nodes[[network$outputs[output]]], count, model$classes[[output]], output_loss(model, output))
    }
  })
  list(inputs = inputs, targets = with_sample_weights(model, targets, count, sample_weight, class_weight))
}

placed_samples <- function(data, device) {
  bytes <- sum(vapply(leaves_of(data, is_array), function(x) length(x) * if (array_type(x) == "u8") 1 else 4, 1))
  fits <- device == "cpu" || bytes <= resident_share * free_bytes(device)
  if (fits) map_leaves(data, is_array, function(x) array_to(x, device)) else data
}

free_bytes <- function(device) {
  name <- array_device(ggml_array(0, device = device))
  ggml_backend_dev_memory(ggml_backend_dev_by_name(name))[["free"]]
}

# Inputs ---------------------------------------------------------------------------------------------------------------

# One for each input.
parts_of_x <- function(network, x) {
  nodes <- network$nodes[network$inputs]
  names <- vapply(nodes, `[[`, "", "name")
  if (!is.list(x) || is.data.frame(x)) x <- list(x)
  if (length(x) != length(nodes)) {
    refuse(
      "argument", "`x` must be a list with one entry for each of the %d inputs: %s.", length(nodes), toString(names)
    )
  }
  if (!any(names(x) %in% names)) {
    return(x)
  }
  if (!setequal(names(x), names)) refuse("argument", "the names of `x` do not match the inputs: %s.", toString(names))
  x[names]
}

model_inputs <- function(model, network, x) {
  parts <- parts_of_x(network, x)
  inputs <- lapply(seq_along(parts), function(input) {
    name <- if (length(parts) == 1) "x" else sprintf("x[[%d]]", input)
    position <- network$inputs[input]
    readers <- Filter(function(node) position %in% node$parents, network$nodes)
    x <- with_columns(parts[[input]], model$columns[[input]], name)
    # A mask closes its keys with -Inf.
    is_mask <- any(vapply(readers, function(node) node$type == "attention" && node$parents[1] != position, NA))
    batch <- as_batch(x, network$nodes[[position]]$shape, name, is_mask)
    for (node in Filter(function(node) node$type == "embedding", readers)) {
      check_positions(as.double(batch), node$config$vocab_size, name, 0)
    }
    batch
  })
  counts <- vapply(inputs, function(x) utils::tail(dim(x), 1), 1)
  if (length(unique(counts)) > 1) {
    refuse("shape", "the inputs must have one number of rows, but have %s.", toString(counts))
  }
  inputs
}

# In the order of the columns that the model was fitted on. A matrix with other names goes by position.
with_columns <- function(x, columns, name) {
  if (is.null(columns) || anyDuplicated(columns) > 0 || length(dim(x)) != 2) {
    return(x)
  }
  lacking <- setdiff(columns, colnames(x))
  has_moved <- any(match(colnames(x), columns) != seq_along(colnames(x)), na.rm = TRUE)
  if ((is.data.frame(x) || has_moved) && length(lacking) > 0) {
    refuse("argument", "`%s` lacks columns that the model was fitted on: %s.", name, toString(lacking))
  }
  if (length(lacking) > 0 || identical(columns, colnames(x))) x else x[, match(columns, colnames(x)), drop = FALSE]
}

# An F32 array, or one of bytes, on the host.
as_batch <- function(x, shape, name, may_be_infinite = FALSE) {
  if (is.data.frame(x)) x <- numeric_matrix(x, name)
  if (is_matrix_object(x)) x <- as.matrix(x)
  if (!is_numbers(x) && !is.raw(x)) must_be(name, "a numeric matrix or array, or a data frame", x)
  own <- dims_of(x)[-1]
  if (!has_sample_shape(own, shape) && !(length(own) == 1 && own == prod(shape))) {
    refuse(
      "shape", "`%s` is %s, but the model takes samples in rows, each of the shape %s%s.",
      name, dims_text(dims_of(x)), dims_text(shape), if (length(own) == 0) ". One row needs `drop = FALSE`" else ""
    )
  }
  values <- ggml_array(x, device = "cpu")
  if (array_type(values) != "u8") {
    values <- array_cast(values, "f32")
    check_values(x, if (may_be_infinite) !is.na(values) else is.finite(values), name)
  }
  array_eval(samples_last(values, shape))[[1]]
}

has_sample_shape <- function(own, shape) identical(as.numeric(own[own != 1]), as.numeric(shape[shape != 1]))

# Each row of `x` has the shape, or is already flat.
samples_last <- function(x, shape) {
  rows <- dims_of(x)[1]
  is_shaped <- has_sample_shape(dims_of(x)[-1], shape)
  batch <- if (is_shaped) aperm(shaped(x, c(rows, shape)), c(stored_axes(shape) + 1, 1)) else t(unname(x))
  shaped(batch, c(stored_dims(shape), rows))
}

check_values <- function(x, is_sound, name) {
  if (length(x) > 0 && !as.logical(all(is_sound))) {
    first <- first_failure(is_sound)
    place <- arrayInd(first, dims_of(x))
    column <- if (length(place) == 2) paste(" and column", colnames(x)[place[2]] %or% place[2]) else ""
    kind <- if (is.na(plain(x)[first])) "a missing value" else "a value that is infinite, or too large,"
    refuse("argument", "`%s` has %s in row %d%s.", name, kind, place[1], column)
  }
}

# Targets --------------------------------------------------------------------------------------------------------------

output_names <- function(network) vapply(network$nodes[network$outputs], `[[`, "", "name")

# A list or a vector with an element for each output, in their order.
in_order_of_outputs <- function(values, network, name) {
  names <- output_names(network)
  if (length(values) != length(names)) {
    refuse(
      "argument", "`%s` needs one entry per output, of which there are %d: %s.", name, length(names), toString(names)
    )
  }
  if (is.null(names(values))) {
    return(values)
  }
  if (!setequal(names(values), names)) {
    refuse("argument", "the names of `%s` do not match model outputs, which are: %s.", name, toString(names))
  }
  unname(values[names])
}

# One that is no list is for the last output.
targets_by_output <- function(network, y) {
  if (is.null(y)) must_be("y", "a matrix, a vector or a factor", y)
  if (is.data.frame(y) && ncol(y) == 1) y <- y[[1]]
  if (is.list(y) && !is.data.frame(y)) {
    in_order_of_outputs(y, network, "y")
  } else {
    c(vector("list", length(network$outputs) - 1), list(y))
  }
}

class_count <- function(node) node$shape[length(node$shape)]

# Whether `y` names classes, and does not give the output's values.
names_classes <- function(y, node, loss) {
  is_label <- is.factor(y) || is.character(y)
  is_label || (loss == "crossentropy" && is_numbers(y) && prod(dims_of(y)[-1]) == prod(node$shape) / class_count(node))
}

# What the classes of the output are called, from the first labels that a model sees.
classes_in <- function(y, node) {
  count <- class_count(node)
  if (count == 1) {
    refuse(
      "shape", "classes need a unit for each class, but the output has one. Use more, or numbers and the loss \"mse\"."
    )
  }
  y <- plain(y)
  classes <- levels(y) %or% if (is.logical(y)) c(FALSE, TRUE) else sort(unique(c(y)), method = "radix")
  if (is.numeric(classes) && length(classes) < count) {
    if ((0 %in% classes) == (count %in% classes)) {
      refuse(
        "argument", "`y` does not show whether its classes count from 0 or from 1. Give a factor of %d levels.", count
      )
    }
    classes <- seq_len(count) - (0 %in% classes)
  }
  if (length(classes) != count) {
    refuse(
      "shape", "`y` has %d classes, but the output has %d units. Give a factor with a level for each unit.",
      length(classes), count
    )
  }
  classes
}

# The model, with the names of the columns and of the classes that it has not yet seen.
acquainted <- function(model, network, x, y) {
  if (is.null(model$columns)) {
    model$columns <- lapply(unname(parts_of_x(network, x)), function(x) if (length(dim(x)) == 2) colnames(x))
  }
  model$classes <- Map(targets_by_output(network, y), seq_along(network$outputs), f = function(y, output) {
    node <- network$nodes[[network$outputs[output]]]
    model$classes[[output]] %or% if (names_classes(y, node, output_loss(model, output))) classes_in(y, node)
  })
  model
}

as_target <- function(y, node, count, classes, loss) {
  if (NROW(y) != count) refuse("shape", "`x` has %d rows, but `y` has %d.", count, NROW(y))
  if (!names_classes(y, node, loss)) {
    return(list(values = as_batch(y, node$shape, "y")))
  }
  check_values(y, !is.na(y), "y")
  classes <- classes %or% classes_in(y, node)
  numbers <- match(as.character(y), as.character(classes))
  if (anyNA(numbers)) {
    shown <- toString(classes, width = 200)
    refuse("argument", "`y` has \"%s\", which is none of the classes: %s.", as.character(y)[is.na(numbers)][1], shown)
  }
  list(
    classes = as_batch(`dim<-`(numbers, dim(y)), if (length(node$shape) > 1) utils::head(node$shape, -1) else 1, "y")
  )
}

with_sample_weights <- function(model, targets, count, sample_weight, class_weight) {
  if (!is.null(sample_weight) && !is.null(class_weight)) {
    refuse("argument", "give class_weight or sample_weight, not both.")
  }
  trained <- which(lengths(targets) > 0)
  if (!is.null(class_weight)) {
    if (length(trained) > 1) refuse("unsupported", "class_weight is not supported for several outputs.")
    sample_weight <- weights_of_classes(class_weight, targets[[trained]], model$classes[[trained]])
  }
  if (is.null(sample_weight)) {
    return(targets)
  }
  if (!is.numeric(sample_weight) || NROW(sample_weight) != count) {
    refuse("shape", "sample_weight must be numbers of the length %d, which is that of the data.", count)
  }
  weights <- as_batch(sample_weight, NCOL(sample_weight), "sample_weight")
  if (as.logical(any(weights < 0))) refuse("argument", "no weight may be negative.")
  for (output in trained) {
    cells <- if (output_loss(model, output) == "mse") length(targets[[output]]$values) / count
    if (!nrow(weights) %in% c(1, cells)) {
      refuse(
        "shape", "sample_weight has %d columns. Only the loss \"mse\" takes several: one for each output.",
        nrow(weights)
      )
    }
    targets[[output]]$weights <- weights
  }
  targets
}

weights_of_classes <- function(class_weight, target, classes) {
  numbers <- target$classes %or% array_which_max(target$values, 1, drop = FALSE)
  if (length(dim(numbers)) > 2 || nrow(numbers) > 1) {
    refuse("unsupported", "class_weight is not supported for sequences.")
  }
  weights <- unlist(class_weight)
  if (!is.numeric(weights)) must_be("class_weight", "numbers that are named by their classes", class_weight)
  from_zero <- as.character(seq_len(if (is.null(classes)) nrow(target$values) else length(classes)) - 1)
  labels <- if (!is.null(classes) && all(classes %in% names(weights))) as.character(classes) else from_zero
  if (is.null(names(weights)) && length(weights) == length(labels)) names(weights) <- labels
  found <- weights[labels[as.integer(numbers)]]
  if (anyNA(found)) {
    refuse("argument", "class_weight must cover all classes, by the names %s.", toString(dQuote(labels, FALSE)))
  }
  unname(found)
}
