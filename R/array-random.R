#' Random arrays
#'
#' These take the arguments of [runif()], [rnorm()], [rbinom()] and [sample()], and make the numbers on a device. They
#' are fresh at each call of a [compiled function][array_compile], at each step of a loop, and for each slice of
#' [array_vectorise()]. Those of `array_runif()` and `array_rnorm()` have gradients by their parameters.
#'
#' Each call draws a key from R's own generator, so [set.seed()] repeats it, compiled or not. The numbers come from that
#' key by the Philox generator, so they are not those of base R. They are the same on every device, up to the rounding
#' of what is computed from the uniform ones. Those have 23 bits in `"f32"`, and 48 in `"f64"`.
#' @param n How many numbers to make, or a vector of that length.
#' @param min,max,mean,sd,prob Parameters, as [arrays][ggml_array] or plain values. They are recycled.
#' @param size For `array_rbinom()`, the number of trials. For `array_sample()`, how many elements to take.
#' @param x A vector to take elements from, or one number, which stands for `1:x`. Plain elements that would be rounded
#'   stay doubles.
#' @param replace Whether an element may be taken again.
#' @param type,device As for [ggml_array()]. By default they are those of a parameter that is an array, or else of the
#'   arguments of the function that is being traced, or else `"f32"` and `"auto"`.
#' @returns An array. That of `array_rbinom()` holds integers, and is `NA` where the parameters are not valid.
#' @name array_random
#' @examples
#' set.seed(1)
#' draw <- function() array_runif(1e5, device = "cpu")
#' in_circle <- array_compile(\() mean(draw()^2 + draw()^2 < 1))
#' 4 * c(in_circle(), in_circle())
#'
#' array_sample(10, 4, device = "cpu")
NULL

#' @rdname array_random
#' @export
array_runif <- function(n, min = 0, max = 1, type = NULL, device = NULL) {
  n <- draw_count(n)
  like <- random_like(list(min = min, max = max), type, device)
  min <- parameter_for(min, n)
  max <- parameter_for(max, n)
  u <- uniform(n, like)
  # Rounding to 16 bits must not reach 1.
  digits <- c(f16 = 11, bf16 = 8)[array_type(like)]
  if (!is.na(digits)) u <- pmin(array_cast(u, "f32"), 1 - 2^-unname(digits))
  in_type_of(like, array_where(max < min, NaN, min + (max - min) * u))
}

#' @rdname array_random
#' @export
array_rnorm <- function(n, mean = 0, sd = 1, type = NULL, device = NULL) {
  n <- draw_count(n)
  like <- random_like(list(mean = mean, sd = sd), type, device)
  standard <- standard_normal(n, like)
  if (identical(mean, 0) && identical(sd, 1)) {
    return(in_type_of(like, standard))
  }
  sd <- parameter_for(sd, n)
  in_type_of(like, array_where(sd < 0, NaN, parameter_for(mean, n) + sd * standard))
}

#' @rdname array_random
#' @export
array_rbinom <- function(n, size, prob, type = NULL, device = NULL) {
  n <- draw_count(n)
  like <- random_like(list(size = size, prob = prob), type, device)
  is_single_trial <- !is_array(size) && all(size %in% 0:1)
  size <- without_gradient(parameter_for(size, n))
  prob <- without_gradient(parameter_for(prob, n))
  is_valid <- size >= 0 & size %% 1 == 0 & prob >= 0 & prob <= 1
  counts <- if (is_single_trial) {
    size * (uniform(n, like) < prob)
  } else {
    valid <- function(x) array_cast(where(!is.na(is_valid) & is_valid, x, 0), "f64")
    binomial_counts(n, valid(size), valid(prob), array_cast(like, "f64"))
  }
  in_type_of(like, array_cast(array_where(is_valid, counts, NA), "integer"))
}

#' @rdname array_random
#' @export
array_sample <- function(x, size, replace = FALSE, prob = NULL, device = NULL) {
  if (!isTRUE(replace) && !isFALSE(replace)) must_be("replace", "TRUE or FALSE", replace)
  like <- random_like(list(x = x, prob = prob %or% 1), NULL, device)
  is_range <- length(x) == 1 && is.numeric(x) && (!is_array(x) || info_of(x)$plain) && !is.na(x) && x >= 1
  count <- if (is_range) as_whole(x, "x", 1, .Machine$integer.max) else length(x)
  most <- if (replace && count > 0) .Machine$integer.max else count
  size <- if (missing(size)) count else as_whole(size, "size", 0, most)
  if (!is.null(prob)) check_weights(prob, count, if (replace) 1 else size)
  # Floats would give ties, and could not reach every position.
  doubles <- array_cast(like, "f64")
  weights <- if (!is.null(prob)) array_cast(flattened(without_gradient(prob)), "f64")
  draw <- if (replace) positions_with_replacement else positions_without_replacement
  positions <- in_type_of(like, array_cast(draw(count, size, weights, doubles), "integer"))
  if (is_range) {
    return(positions)
  }
  if (!is_array(x)) {
    is_exact <- identical(as.vector(ggml_array(x, info_of(like)$precision, "cpu")), as.vector(x))
    x <- in_type_of(if (is_exact) like else doubles, x)
  }
  table_op("gather", x, 1, positions, dims = count)
}

# Keys -----------------------------------------------------------------------------------------------------------------

draw_key <- function() draw_keys(1)[[1]]

# In one draw, since R copies the state of its generator for each.
draw_keys <- function(count) {
  numbers <- floor(stats::runif(2 * count) * 2^24)
  keys <- vector("list", count)
  for (key in seq_len(count)) keys[[key]] <- numbers[2 * key - 1:0]
  keys
}

# A function that is traced takes its keys as further arguments.
fresh_key <- function() if (is.null(scope$next_key)) draw_key() else scope$next_key()

# `next_key` makes one more placeholder, for what `example` gives, and `all` lists them.
key_placeholders <- function(trace, example) {
  keys <- list()
  next_key <- function() {
    keys <<- c(keys, checked(rs_trace_placeholders(trace, list(example()))))
    keys[[length(keys)]]
  }
  list(next_key = next_key, all = function() keys)
}

# A function that gives the keys which R will draw next, and leaves its generator as it is.
key_preview <- function() {
  ahead <- random_seed()
  function() {
    if (is.null(random_seed())) {
      set.seed(NULL)
      scope$first_seed <- random_seed()
    }
    seed <- random_seed()
    on.exit(restore_seed(seed))
    restore_seed(ahead %or% seed)
    key <- draw_key()
    ahead <<- random_seed()
    key
  }
}

# For each key of a body, one for each of `count` steps or slices.
keys_for_items <- function(keys, count) lapply(keys, function(key) random_bits(fresh_key(), 2 * count))

# Whole numbers below 2^24, on the device of `like`.
random_bits <- function(key, count, like = key, for_doubles = FALSE) {
  checked(rs_array_random(key, count, FALSE, for_doubles, like))
}

# Uniform numbers ------------------------------------------------------------------------------------------------------

first_array <- function(tree) {
  arrays <- Filter(function(x) is.double(x) && isFALSE(checked(rs_array_info(x))$plain), leaves_of(tree, is_array))
  if (length(arrays) > 0) arrays[[1]] else if (holds_array(tree)) as_array(0)
}

# One number of the type and on the device that the draws should have.
random_like <- function(parameters, type, device) {
  for (name in names(parameters)) {
    if (!is_numbers(parameters[[name]])) must_be(name, "an array, or numeric values", parameters[[name]])
  }
  arrays <- leaves_of(parameters, function(x) is_array(x) && !info_of(x)$plain)
  source <- if (length(arrays) > 0) arrays[[1]] else scope$like %or% first_array(parameters)
  if (is.null(type)) type <- if (is.null(source)) "f32" else info_of(source)$precision
  if (!is.null(device) || is.null(source)) {
    return(ggml_array(0, type, device %or% "auto"))
  }
  checked(rs_array_zero_beside(source, type))
}

in_type_of <- function(like, x) checked(rs_array_like(x, like))

draw_count <- function(n) if (length(n) > 1) length(n) else as_whole(n, "n", 0, 2^30 - 1)

parameter_for <- function(value, n) {
  if (length(value) == 0) value <- NA_real_
  if (length(value) %in% c(1, n)) without_attributes(value) else recycled_to(value, n)
}

without_gradient <- function(x) if (is_array(x)) array_constant(x) else x

# They lie strictly between 0 and 1, in F32 or F64. The leading bits of a double are those that a float would have.
uniform <- function(n, like) {
  if (array_type(like) != "f64") {
    return((floor(random_bits(fresh_key(), n, like) / 2) + 0.5) / 2^23)
  }
  bits <- random_bits(fresh_key(), 2 * n, like, for_doubles = TRUE)
  (bits[seq_len(n)] + (bits[n + seq_len(n)] + 0.5) / 2^24) / 2^24
}

# By Box and Muller. The engine draws floats itself, by the same formula.
standard_normal <- function(n, like) {
  if (array_type(like) != "f64") {
    return(checked(rs_array_random(fresh_key(), n, TRUE, FALSE, like)))
  }
  pairs <- shaped(uniform(n + n %% 2, like), c(2, ceiling(n / 2)))
  angles <- 2 * pi * pairs[2, , drop = FALSE]
  both <- flattened(sqrt(-2 * log(pairs[1, , drop = FALSE])) * rbind(cos(angles), sin(angles)))
  if (n %% 2 == 0) both else both[seq_len(n)]
}
