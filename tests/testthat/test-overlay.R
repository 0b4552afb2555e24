slope_of <- function(f, x = c(0.5, 2)) as.numeric(array_grad(f)(x))

test_that("traced code reaches functions however they are found", {
  padded <- function(x) sum(c(1, x) * 1:3)
  compiled <- compiler::cmpfun(padded)
  holder <- list(f = padded)
  made <- (function(f) function(x) f(x))(padded)
  describe <- function(object, ...) UseMethod("describe")
  describe.model <- function(object, x) padded(x) # nolint: object_name.
  describe.default <- function(object, ...) padded(object) # nolint: object_name.
  recursive <- function(x, n = 3) if (n == 0) padded(x) else Recall(x, n - 1)
  for (f in list(
    compiled, made, recursive, function(x) holder$f(x), function(x) get("padded")(x),
    function(x) do.call("padded", list(x)), function(x) describe(structure(list(), class = "model"), x),
    function(x) describe(x), function(x) sapply(list(x), "padded"), function(x) sum(base::c(1, x) * 1:3),
    function(x, y = c(1, x)) sum(y * 1:3), function(x) eval(parse(text = "padded(x)")),
    function(x) tryCatch(padded(x), finally = NULL), function(x) sum(utils::head(c(1, x, 5), 3) * 1:3)
  )) {
    expect_identical(slope_of(f), c(2, 3), label = deparse1(f))
  }
})

test_that("users' own definitions stay theirs, and plain code means what it did", {
  dnorm <- function(x) 5 * x
  c <- 3
  expect_identical(slope_of(function(x) sum(dnorm(c(x, c)))), c(5, 5))
  count <- 0
  plain_work <- function() {
    count <<- count + 1
    fit <- stats::lm(mpg ~ factor(cyl), mtcars, subset = wt > 2)
    medians <- stats::aggregate(mpg ~ am, mtcars, stats::median)
    list(stats::coef(fit), medians, with(mtcars, table(am, cyl)), format(as.Date("2020-03-01") - 0:1))
  }
  expect_identical(with_arrays(plain_work()), plain_work())
  expect_identical(count, 2)
})

test_that("return() within with_arrays() leaves the calling function", {
  guarded <- function(x) {
    with_arrays({
      sizes <- vapply(1:2, function(i) return(i), 0L) # nolint: return_linter.
      if (any(x < 0)) return(quote(negative))
    })
    sizes
  }
  expect_identical(guarded(ggml_array(-1, device = "cpu")), quote(negative))
  expect_identical(guarded(ggml_array(1, device = "cpu")), 1:2)
  expect_identical(with_arrays(guarded(ggml_array(-1, device = "cpu"))), quote(negative))
  expect_invisible(with_arrays(y <- if (FALSE) return(1) else 2))
})

test_that("with_arrays() assigns where it is called, and leaves nothing behind", {
  x <- ggml_array(1:2, device = "cpu")
  with_arrays({
    y <- c(0, x)
    later <- function() c(0, x)
  })
  expect_true(is_array(y))
  expect_identical(later(), c(0, 1, 2))
  expect_identical(with_arrays(as.numeric(array_constant(x))), c(1, 2))
  expect_warning(with_arrays(c(x, 3) + 1:2), "not a multiple")
  expect_error(c(x, x) + 1:2, class = "ggml_error_shape")
})

test_that("what cannot be traced is an error that says where, which no handler hides", {
  smooth <- function(x) runmed(x, 1)
  for (transform in list(array_grad, array_compile)) {
    for (f in list(
      function(x) sum(smooth(x)), function(x) tryCatch(sum(smooth(x)), error = function(e) sum(x)),
      function(x) sum(x) + is.null(try(smooth(x), silent = TRUE))
    )) {
      calls <- NULL
      keep_calls <- function(error) calls <<- sys.calls()
      expect_error(
        withCallingHandlers(transform(f)(c(0.5, 2)), error = keep_calls),
        "`runmed\\(x, 1\\)` in `smooth\\(\\)`.*array_custom", class = "ggml_error_trace"
      )
      expect_match(unlist(lapply(calls, deparse)), "call_traced", all = FALSE)
    }
  }
})

test_on_homes("a compiled function is traced again only when it goes a new way", function(device) {
  calls <- 0
  f <- array_compile(function(x, power) {
    calls <<- calls + 1
    if (sum(x) < 0) -x else if (identical(power, 2)) x^2 else x * power
  })
  at <- function(x, power) as.numeric(f(ggml_array(x, device = device), power))
  expect_identical(c(at(3, 2), at(-3, 2), at(4, 2), at(-1, 2.5), at(4, 0.5), at(5, 2)), c(9, 3, 16, 1, 2, 25))
  expect_identical(calls, 3)
  expect_output(print(f), "identical\\(power, 2\\).*3 traces\n  \\(f32 \\[1\\], double \\[1\\]\\), for one")
})

test_that("dates, factors and data frames are arguments of a compiled function", {
  f <- array_compile(function(x, day, data) x * as.POSIXlt(day)$mday + sum(tapply(data$y, data$group, mean)))
  data <- data.frame(y = c(1, 2, 4), group = c(0.5, 0.5, 1))
  expect_identical(as.numeric(f(0.5, as.POSIXlt("2020-01-04"), data)), 7.5)
  expect_identical(as.numeric(f(0.5, as.POSIXlt("2020-01-06"), data)), 8.5)
  expect_identical(as.numeric(f(0.5, as.POSIXlt("2020-01-06"), transform(data, group = c(0.5, 1, 1)))), 7)
})

test_that("the first NaN is found, on the way there or back", {
  withr::local_options(ggmlrs.find_nan = TRUE)
  source_of <- function(text) eval(parse(text = text, keep.source = TRUE), globalenv())
  forwards <- source_of("function(x) {\n  y <- x - 1\n  z <- log(y)\n  sum(z * 2)\n}")
  expect_error(array_grad(forwards)(c(0.5, 2)), "`log\\(y\\)`.*line 3", class = "ggml_error_nan")
  expect_error(array_compile(forwards)(c(0.5, 2)), "`log\\(y\\)`.*line 3", class = "ggml_error_nan")
  expect_error(array_objective(function(x) dnorm(1, 0, x))$fn(-1), "`dnorm\\(1, 0, x\\)`", class = "ggml_error_nan")
  backwards <- source_of("function(x) {\n  y <- (-2)^x\n  sum(y)\n}")
  expect_error(array_grad(backwards)(2), "the gradient of .*line 2", class = "ggml_error_nan")
  expect_identical(slope_of(function(x) sum(ifelse(x > 1, log(x - 1), 0))), c(0, 1))
})

# nolint start: object_name.
test_that("methods are those of the plain value, in their order", {
  twice <- function(x) UseMethod("twice")
  twice.mine <- function(x) 2 * NextMethod()
  twice.matrix <- function(x) 3 * NextMethod()
  twice.numeric <- function(x) 5 * NextMethod()
  twice.default <- function(x) sum(c(0, unclass(x)))
  expect_identical(slope_of(function(x) twice(structure(x, class = "mine"))), c(2, 2))
  expect_identical(slope_of(function(x) twice(matrix(x))), c(15, 15))
  local_methods <- function(x) {
    f <- function(x) UseMethod("f")
    f.double <- function(x) sum(x^2)
    f.default <- function(x) 0
    f(x)
  }
  expect_identical(slope_of(local_methods), c(1, 4))
  where <- new.env(parent = globalenv())
  suppressMessages(methods::setGeneric("energy", function(x, y) standardGeneric("energy"), where = where))
  withr::defer(methods::removeGeneric("energy", where))
  methods::setMethod("energy", "ANY", function(x, y) 0, where = where)
  methods::setMethod("energy", c("numeric", "missing"), local(function(x, y) sum(c(1, x)^2), where), where = where)
  expect_identical(slope_of(function(x) where$energy(x)), c(1, 4))
})
# nolint end

test_that("a handler takes the errors and warnings of plain values, and no others", {
  penalised <- function(f) function(x) tryCatch(f(x), error = function(e) 1e10, warning = function(w) 1e9)
  value_of <- function(f, x) as.numeric(array_value_grad(penalised(f))(x)$value)
  expect_identical(value_of(function(x) if (x < 0) stop("negative") else x, -1), 1e10)
  expect_identical(c(value_of(log, -1), value_of(log, 1)), c(1e9, 0))
  only_plain <- function(x) if (.Internal(inherits(x, "ggml_array", FALSE))) stop("not for me") else x
  expect_error(value_of(only_plain, 1), "not for me", class = "ggml_error_trace")
  expect_error(array_compile(penalised(only_plain))(0.5), "not for me", class = "ggml_error_trace")
})

test_that("a gradient is not lost through text, or through results that were kept", {
  for (f in list(function(x) eval(parse(text = paste(x, "^2"))) + x, function(x) as.numeric(sprintf("%f", x)) + x)) {
    expect_error(array_grad(f)(3), "reads back the text", class = "ggml_error_trace")
  }
  last <- list(at = 3, value = 9)
  remembering <- function(x) x + if (identical(x, last$at)) last$value else x^2
  expect_identical(slope_of(remembering, 2), 5)
  expect_error(slope_of(remembering, 3), "earlier call", class = "ggml_error_trace")
  expect_identical(slope_of(function(x) if (identical(x, 3)) x^2 else x, 3), 6)
})

test_that("a variable keeps its value if a function of the same name is called", {
  c <- 3
  `my rate` <- 2 # nolint: object_name.
  times <- function(k) function(x) k * x
  expect_identical(slope_of(function(x) sum(times(c)(c(1, x))), 1), 3)
  expect_identical(slope_of(function(x) (function(k = c) c(x * k))(), 1), 3)
  expect_identical(with_arrays(eval(bquote(function(x) x * .(`my rate`)))(4)), 8)
})

test_that("a formula may have many terms", {
  f <- function(x) NULL
  body(f) <- str2lang(paste0(c(" + ", " - "), 1:600, " * c(x) / 2", collapse = ""))
  expect_identical(slope_of(f, 1), f(1))
})
