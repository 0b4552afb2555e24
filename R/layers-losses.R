#' Losses on logits
#'
#' These take scores before any softmax or sigmoid, and so stay finite and accurate however large those are.
#' @param logits An [array][ggml_array]. For `array_cross_entropy()`, its first axis has the classes.
#' @param labels For `array_cross_entropy()`, a factor or class numbers from 1, with one for each column of `logits`. Or
#'   else probabilities with the dims of `logits`. For `array_binary_cross_entropy()`, a value from 0 to 1 for each
#'   logit.
#' @param smoothing The share of each label that is spread evenly over all classes.
#' @param average Whether to give the mean. Otherwise there is a loss for each label, which you can weight or mask.
#' @returns An array.
#' @seealso [array_layers]
#' @examples
#' logits <- cbind(c(2, 0, -1), c(0, 0, 1000))
#' array_cross_entropy(logits, c(1, 2), average = FALSE)
#' array_binary_cross_entropy(c(-1, 3), c(FALSE, TRUE))
#' @export
array_cross_entropy <- function(logits, labels, smoothing = 0, average = TRUE) {
  dims <- layer_dims(logits, "logits")
  logits <- shaped(array_cast(logits, wide_type(logits)), c(dims[1], prod(dims[-1])))
  if (is.factor(labels)) labels <- unclass(labels)
  given <- layer_dims(labels, "labels")
  log_shares <- array_log_softmax(logits)
  if (length(labels) == ncol(logits)) {
    labels <- class_indicators(labels, dims[1], logits)
  } else if (!identical(as.numeric(given), as.numeric(dims))) {
    refuse(
      "shape", "`logits` is %s, so `labels` must have those dims, or %d classes. But it is %s.",
      dims_text(dims), ncol(logits), dims_text(given)
    )
  }
  losses <- -array_sum(times(shaped(labels, dim(logits)), log_shares), 1)
  smoothing <- as_real(smoothing, "smoothing", 0, 1)
  if (smoothing > 0) losses <- (1 - smoothing) * losses - smoothing * array_mean(log_shares, 1)
  if (as_flag(average, "average")) mean(losses) else shaped(losses, if (length(dims) > 2) dims[-1])
}

# A logical matrix with a column for each of `labels`, on the device of `like`.
class_indicators <- function(labels, count, like) {
  if (!is_array(labels)) check_positions(labels, count, "labels")
  numbers <- in_type_of(like, array_cast(without_attributes(labels), "double"))
  if (is_array(labels)) {
    is_class <- numbers >= 1 & numbers <= count & numbers == floor(numbers)
    numbers <- required(numbers, is_class, sprintf("`labels` must be whole numbers from 1 to %.0f.", count))
  }
  t(numbers) == shaped(in_type_of(like, as.double(seq_len(count))), c(count, 1))
}

#' @rdname array_cross_entropy
#' @export
array_binary_cross_entropy <- function(logits, labels, average = TRUE) {
  dims <- layer_dims(logits, "logits")
  given <- layer_dims(labels, "labels")
  if (!identical(as.numeric(given[given != 1]), as.numeric(dims[dims != 1]))) {
    refuse("shape", "`logits` is %s, but `labels` is %s.", dims_text(dims), dims_text(given))
  }
  logits <- array_cast(logits, wide_type(logits))
  labels <- shaped(in_type_of(logits, array_cast(without_attributes(labels), "double")), dim(logits))
  labels <- required(labels, labels >= 0 & labels <= 1, "`labels` must be from 0 to 1.")
  losses <- times(labels, array_softplus(-logits)) + times(1 - labels, array_softplus(logits))
  if (as_flag(average, "average")) mean(losses) else losses
}
