# Complex arrays, as pairs of real ones, and their Fourier transforms.

#' Fourier transforms and complex arrays
#'
#' Within [with_arrays()], a gradient or a compiled function, `fft()` and `mvfft()` take [arrays][ggml_array] of any
#' length and rank, and `convolve()` works on top of them. They give an object of the class `ggml_complex`, whose real
#' and imaginary parts are arrays on the same device. So do `complex()`, `as.complex()`, and arithmetic of an array with
#' a complex number.
#'
#' `Re()`, `Im()`, `Mod()` and `Arg()` give real arrays. `Conj()`, arithmetic, `exp()`, `log()`, `sqrt()`, `sum()`,
#' `mean()`, `cumsum()`, products, `ifelse()`, indexing, `c()`, `cbind()`, `rbind()`, `rep()` and `t()` give complex
#' ones. All have gradients by the real arrays that they came from. For anything else, read the values with
#' `as.complex()` or `as.array()` outside traced code.
#' @name array_complex
#' @examples
#' x <- ggml_array(sunspot.year - mean(sunspot.year), device = "cpu")
#' power <- with_arrays(Mod(fft(x))^2)
#' length(x) / (which.max(power[1:144]) - 1)
NULL

fourier_versions <- function() {
  for_parts <- function(f) for_arrays(function(z, ...) f(as_complex_array(densified(z)), ...), TRUE)
  list(
    fft = for_parts(function(z, inverse = FALSE) transformed(z, inverse, FALSE)),
    mvfft = for_parts(function(z, inverse = FALSE) {
      if (length(dim(z)) != 2) must_be("z", "a matrix", real_part(z))
      transformed(z, inverse, TRUE)
    }),
    complex = for_arrays(complex_from_parts), as.complex = for_parts(function(z, ...) map_parts(z, without_attributes)),
    is.complex = always(is_complex)
  )
}

is_complex_array <- function(x) is.list(x) && inherits(x, "ggml_complex")

is_complex <- function(x) is.complex(x) || is_complex_array(x)

# The parts have the same dims and names. One that is plain becomes an array, unless both are.
complex_array <- function(real, imaginary) {
  parts <- list(real, imaginary)
  if (has_array(real, imaginary)) {
    arrays <- Filter(is_array, parts)
    parts <- lapply(parts, function(part) if (is_array(part)) part else named_like(beside(part, arrays), part))
  }
  structure(parts, class = "ggml_complex")
}

real_part <- function(z) .subset2(z, 1)

imaginary_part <- function(z) .subset2(z, 2)

map_parts <- function(z, f) complex_array(f(real_part(z)), f(imaginary_part(z)))

zeros_like <- function(x) {
  if (!is_array(x)) {
    return(Im(x))
  }
  zero <- if (has_own_type(x)) checked(rs_array_zero_beside(x, info_of(x)$precision)) else in_type_of(x, 0)
  named_like(table_op("tile", zero, length(x), dims = 1), x)
}

as_complex_array <- function(x) {
  if (is_complex_array(x)) {
    return(x)
  }
  if (is.complex(x)) {
    return(complex_array(Re(plain(x)), Im(plain(x))))
  }
  if (!is_numbers(x)) refuse("argument", "non-numeric argument to a function of complex arrays.")
  real <- if (is.double(x)) x else x / 1
  complex_array(real, zeros_like(real))
}

from_polar <- function(modulus, argument) complex_array(modulus * cos(argument), modulus * sin(argument))

complex_from_parts <- function(length.out = 0, # nolint: object_name.
                               real = 0, imaginary = 0, modulus = 1, argument = 0) {
  is_polar <- !missing(modulus) || !missing(argument)
  parts <- if (is_polar) list(modulus, argument) else list(real, imaginary)
  parts <- lapply(parts, function(part) recycled_to(part / 1, max(length.out, lengths(parts))))
  call_with(if (is_polar) from_polar else complex_array, parts)
}

# Along all axes, or only the first of a matrix. Swapping the parts before and after gives the inverse.
transformed <- function(z, inverse, is_by_column) {
  sides <- if (as_flag(inverse, "inverse")) 2:1 else 1:2
  parts <- unclass(z)[sides]
  extents <- if (is_by_column) nrow(z) else dims_of(real_part(z))
  count <- length(parts[[1]])
  # Each round moves its axis behind the others, so after the last all are in place again.
  for (extent in extents[extents > 1 & count > 0]) {
    columns <- lapply(parts, shaped, c(extent, count / extent))
    parts <- linear_op("fourier", columns[[1]], columns[[2]])
    if (is_by_column) parts <- lapply(parts, t)
  }
  call_with(complex_array, lapply(parts[sides], function(part) named_like(flattened(part), real_part(z))))
}

# Arithmetic -----------------------------------------------------------------------------------------------------------

complex_operation <- function(name, x, y) {
  # A real factor needs no cross terms, which would turn an infinite part into NaN.
  if (name %in% c("*", "/") && is_numbers(y)) {
    return(map_parts(as_complex_array(x), function(part) part_operation(name, part, y)))
  }
  if (name == "^") {
    return(complex_power(as_complex_array(x), y))
  }
  x <- as_complex_array(x)
  y <- as_complex_array(y)
  of <- function(name, left, right) part_operation(name, .subset2(x, left), .subset2(y, right))
  switch(name,
    "+" = , "-" = complex_array(of(name, 1, 1), of(name, 2, 2)),
    "*" = complex_array(of("*", 1, 1) - of("*", 2, 2), of("*", 1, 2) + of("*", 2, 1)),
    "/" = x * (Conj(y) / modulus_of(y)) / modulus_of(y),
    "==" = of(name, 1, 1) & of(name, 2, 2),
    "!=" = of(name, 1, 1) | of(name, 2, 2),
    refuse("argument", "`%s` is an invalid operation on complex values.", name)
  )
}

complex_product <- function(x, y, transposed) {
  x <- as_complex_array(x)
  y <- as_complex_array(y)
  of <- function(left, right) array_product(.subset2(x, left), .subset2(y, right), transposed)
  complex_array(of(1, 1) - of(2, 2), of(1, 2) + of(2, 1))
}

part_operation <- function(name, x, y) if (has_array(x, y)) recycled_operation(name, x, y) else match.fun(name)(x, y)

# A whole power is a product, so that it has a gradient at zero too.
complex_power <- function(z, power) {
  if (is_array(power) || !is.numeric(power) || length(power) != 1 || !isTRUE(power %% 1 == 0)) {
    exponent <- log(z) * power
    is_zero <- real_part(exponent) == -Inf
    return(from_polar(exp(real_part(exponent)), where(is_zero, 0, imaginary_part(exponent))))
  }
  if (power < 0) {
    return(1 / complex_power(z, -power))
  }
  if (power <= 1) {
    return(if (power == 1) z else map_parts(z, zeros_like) + 1)
  }
  half <- complex_power(z * z, power %/% 2)
  if (power %% 2 == 1) half * z else half
}

# It does not overflow before its result does. Its gradient at zero is zero, as that of abs() is.
modulus_of <- function(z) {
  real <- real_part(z)
  imaginary <- imaginary_part(z)
  scale <- without_gradient(pmax(abs(real), abs(imaginary)))
  is_ordinary <- is.finite(scale) & scale > 0
  divisor <- where(is_ordinary, scale, 1)
  where(is_ordinary, divisor * sqrt((where(is_ordinary, real, 1) / divisor)^2 + (imaginary / divisor)^2), scale)
}

argument_of <- function(z) elementwise(angle)(atan2)(imaginary_part(z), real_part(z))

# Methods --------------------------------------------------------------------------------------------------------------

complex_function <- function(name, z) {
  switch(name,
    Re = real_part(z), Im = imaginary_part(z), Mod = modulus_of(z), Arg = argument_of(z),
    Conj = complex_array(real_part(z), -imaginary_part(z))
  )
}

#' @export
Complex.ggml_complex <- function(z) complex_function(.Generic, z) # nolint: object_usage.

#' @export
Complex.ggml_array <- function(z) {
  name <- .Generic # nolint: object_usage.
  if (is_foreign(z)) {
    return(match.fun(name)(plain(z)))
  }
  switch(name, Re = , Conj = z / 1, Mod = abs(z / 1), complex_function(name, as_complex_array(z)))
}

#' @export
Math.ggml_complex <- function(x, ...) {
  name <- .Generic # nolint: object_usage.
  switch(if (...length() == 0) name else "other",
    abs = modulus_of(x), cumsum = map_parts(x, cumsum), sqrt = x^0.5,
    exp = from_polar(exp(real_part(x)), imaginary_part(x)), log = complex_array(log(modulus_of(x)), argument_of(x)),
    match.fun(name)(complex_values(x), ...)
  )
}

#' @export
Summary.ggml_complex <- function(..., na.rm = FALSE) { # nolint: object_name.
  name <- .Generic # nolint: object_usage.
  z <- c(...)
  if (name == "sum" && !na.rm) map_parts(z, sum) else match.fun(name)(complex_values(z), na.rm = na.rm)
}

#' @export
mean.ggml_complex <- function(x, ...) sum(x, ...) / length(x)

#' @export
`[.ggml_complex` <- function(x, ...) complex_array(real_part(x)[...], imaginary_part(x)[...])

#' @export
`[[.ggml_complex` <- function(x, ...) complex_array(real_part(x)[[...]], imaginary_part(x)[[...]])

#' @export
`[<-.ggml_complex` <- function(x, ..., value) {
  if (missing(value)) {
    return(with_last_as_value(`[<-`, x, ...))
  }
  value <- as_complex_array(value)
  real <- `[<-`(real_part(x), ..., value = real_part(value))
  complex_array(real, `[<-`(imaginary_part(x), ..., value = imaginary_part(value)))
}

#' @export
`[[<-.ggml_complex` <- `[<-.ggml_complex`

#' @export
rep.ggml_complex <- function(x, ...) map_parts(x, function(part) rep(part, ...))

#' @export
t.ggml_complex <- function(x) map_parts(x, t)

#' @export
length.ggml_complex <- function(x) length(real_part(x))

#' @export
names.ggml_complex <- function(x) names(real_part(x))

#' @export
dim.ggml_complex <- function(x) dim(real_part(x))

#' @export
`dim<-.ggml_complex` <- function(x, value) map_parts(x, function(part) `dim<-`(part, value))

#' @export
dimnames.ggml_complex <- function(x) dimnames(real_part(x))

#' @export
is.na.ggml_complex <- function(x) is.na(real_part(x)) | is.na(imaginary_part(x))

#' @export
as.list.ggml_complex <- function(x, ...) `names<-`(lapply(seq_along(x), function(position) x[[position]]), names(x))

complex_values <- function(z, is_printed = FALSE) {
  real <- plain(real_part(z), is_printed)
  `attributes<-`(complex(real = real, imaginary = plain(imaginary_part(z), is_printed)), attributes(real))
}

#' @export
as.complex.ggml_complex <- function(x, ...) as.vector(complex_values(x))

#' @export
as.double.ggml_complex <- function(x, ...) as.double(complex_values(x))

#' @export
as.vector.ggml_complex <- function(x, mode = "any") as.vector(complex_values(x), mode)

#' @export
as.array.ggml_complex <- function(x, ...) as.array(complex_values(x))

#' @export
as.matrix.ggml_complex <- function(x, ...) as.matrix(complex_values(x))

#' @export
all.equal.ggml_complex <- function(target, current, ...) {
  if (is_complex_array(current)) current <- complex_values(current, TRUE)
  all.equal(complex_values(target, TRUE), current, ...)
}

#' @export
format.ggml_complex <- function(x, ...) format(complex_values(x, TRUE), ...)

#' @export
print.ggml_complex <- function(x, ...) {
  writeLines(sub("ggml_array", "ggml_complex", array_heading(real_part(x)), fixed = TRUE))
  if (!is_abstract(real_part(x))) {
    print(complex_values(if (length(x) > printed_elements) x[1:20] else x, TRUE), ...)
    if (length(x) > printed_elements) writeLines("(the first 20)")
  }
  invisible(x)
}
