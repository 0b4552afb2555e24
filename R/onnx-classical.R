# The operators of the domain ai.onnx.ml that linear models and small networks need.

classical_operators <- function() {
  transforms <- c("NONE", "SOFTMAX", "LOGISTIC")
  by_feature <- function(values) nd(values, type = "f32")
  linear <- function(x, coefficients, intercepts) {
    x <- nd_cast(if (nd_rank(x) == 1) nd_along(x, 2, 2) else x, "f32")
    weights <- nd_transposed(nd_reshaped(by_feature(coefficients), c(length(coefficients) / x$shape[2], x$shape[2])))
    nd_map(`+`, nd_matmul(x, weights), by_feature(intercepts))
  }
  transformed <- function(x, name) switch(name, NONE = x, SOFTMAX = nd_softmax(x, 2), LOGISTIC = nd_map(logistic, x))
  list(
    LinearRegressor = function(x, ..., coefficients, intercepts = 0, targets = 1, post_transform = transforms) {
      transformed(linear(x, coefficients, intercepts), post_transform)
    },
    LinearClassifier = function(x, ..., coefficients, intercepts = 0, classlabels_ints = NULL,
                                classlabels_strings = NULL,
                                multi_class = FALSE, post_transform = transforms) {
      scores <- linear(x, coefficients, intercepts)
      # One score is that of the second class.
      if (scores$shape[2] == 1) scores <- nd_joined(list(nd_map(`-`, scores), scores), 2)
      labels <- if (is.null(classlabels_strings)) nd(classlabels_ints) else nd_strings(classlabels_strings)
      list(nd_taken(labels, 1, largest_along(scores, 2)$data), transformed(scores, post_transform))
    },
    Scaler = function(x, ..., offset = 0, scale = 1) {
      nd_map(function(x, offset, scale) (x - offset) * scale, nd_cast(x, "f32"), by_feature(offset), by_feature(scale))
    },
    Normalizer = function(x, ..., norm = c("MAX", "L1", "L2")) {
      x <- nd_cast(x, "f32")
      divided_unless_zero(
        x, if (norm == "MAX") nd_reduced(x, nd_rank(x), "max") else nd_norm(x, nd_rank(x), if (norm == "L1") 1 else 2)
      )
    },
    Binarizer = function(x, ..., threshold = 0) nd_map(function(x) holds(x > threshold), x),
    Imputer = function(x, ..., imputed_value_floats, replaced_value_float = 0) {
      is_missing <- function(x) if (is.na(replaced_value_float)) is.na(x) else holds(x == replaced_value_float)
      nd_map(function(x, value) chosen(is_missing(x), value, x), x, by_feature(imputed_value_floats))
    },
    ArrayFeatureExtractor = function(x, indices) {
      if (nd_rank(x) == 1) x <- nd_along(x, 2, 2)
      nd_taken(x, nd_rank(x), indices$data)
    },
    # In R, a table with named columns serves for a list of maps.
    ZipMap = function(x, ..., classlabels_int64s = NULL, classlabels_strings = NULL) {
      c(x, list(columns = classlabels_strings %or% format(classlabels_int64s, scientific = FALSE, trim = TRUE)))
    }
  )
}

nd_strings <- function(strings, shape = length(strings)) {
  c(nd(seq_along(strings), shape, "string"), list(levels = strings))
}
