# ONNX's element-wise operators. R/onnx-graphs.R says how an operator is written.

# A formula of one operand, whose further arguments are attributes. It may use what only arrays have.
of_each <- function(formula) {
  operator <- function() {
    given <- mget(c("x", names(formals(formula))[-1]))
    nd_map(function(x) do.call(formula, c(list(as_array(x)), given[-1])), given$x)
  }
  `formals<-`(operator, value = c(alist(x = , ... = ), formals(formula)[-1])) # nolint: spaces_inside.
}

# Integers wrap around.
arithmetic_operator <- function(f) {
  function(a, b) {
    result <- nd_map(f, a, b)
    nd_like(result, wrapped(result$data, result$type))
  }
}

# A product of 32-bit integers may have more bits than a double, so it is made of two that do not.
onnx_mul <- function(a, b) {
  by_halves <- function(a, b) a * (b %% 65536) + (a * (b %/% 65536)) %% 65536 * 65536
  arithmetic_operator(if (a$type %in% c("int32", "uint32")) by_halves else `*`)(a, b)
}

test_operator <- function(f) function(a, b) nd_map(function(a, b) holds(f(a, b)), a, b, type = "bool")

# Of any number of operands.
folding_operator <- function(f) function(...) Reduce(function(a, b) nd_map(f, a, b), list(...))

elementwise_operators <- function() {
  plain <- c(
    Abs = abs, Neg = `-`, Floor = floor, Ceil = ceiling, Round = round, Sign = sign, Sqrt = sqrt, Exp = exp, Log = log,
    Expm1 = expm1, Log1p = log1p, Sin = sin, Cos = cos, Tan = tan, Asin = asin, Acos = acos, Atan = atan, Sinh = sinh,
    Cosh = cosh, Tanh = tanh, Asinh = asinh, Acosh = acosh, Atanh = atanh, Reciprocal = function(x) 1 / x
  )
  c(
    lapply(plain, function(f) function(x) nd_map(f, x)), lapply(activation_formulas(), of_each),
    lapply(c(Add = `+`, Sub = `-`), arithmetic_operator),
    Mul = onnx_mul,
    lapply(c(Equal = `==`, Less = `<`, LessOrEqual = `<=`, Greater = `>`, GreaterOrEqual = `>=`), test_operator),
    lapply(c(And = `&`, Or = `|`, Xor = function(a, b) (!a) != (!b)), test_operator),
    lapply(c(Sum = `+`, Max = function(a, b) pmax(a, b), Min = function(a, b) pmin(a, b)), folding_operator),
    lapply(
      c(BitwiseAnd = `*`, BitwiseOr = function(a, b) a + b - a * b, BitwiseXor = function(a, b) abs(a - b)),
      bitwise_operator
    ),
    other_elementwise_operators()
  )
}

activation_formulas <- function() {
  list(
    Relu = function(x) array_relu(x), Sigmoid = function(x) array_sigmoid(x), Erf = function(x) array_erf(x),
    Softplus = function(x) array_softplus(x), Softsign = function(x) x / (1 + abs(x)),
    HardSwish = function(x) array_hard_swish(x), Mish = function(x) x * tanh(array_softplus(x)),
    LeakyRelu = function(x, alpha = 0.01) array_where(x < 0, alpha * x, x),
    ThresholdedRelu = function(x, alpha = 1) array_where(holds(x > alpha), x, 0),
    Elu = function(x, alpha = 1) array_where(x < 0, alpha * expm1(x), x),
    Celu = function(x, alpha = 1) pmax(x, 0) + pmin(alpha * expm1(x / alpha), 0),
    Selu = function(x, alpha = 1.6732632, gamma = 1.050701) gamma * array_where(x < 0, alpha * expm1(x), x),
    HardSigmoid = function(x, alpha = 0.2, beta = 0.5) clamped(alpha * x + beta, 0, 1),
    Swish = function(x, alpha = 1) x * array_sigmoid(alpha * x),
    Gelu = function(x, approximate = c("none", "tanh")) array_gelu(x, approximate == "tanh"),
    Shrink = function(x, bias = 0, lambd = 0.5) array_where(holds(abs(x) > lambd), x - sign(x) * bias, 0)
  )
}

other_elementwise_operators <- function() {
  are_whole <- function(a, b) !is_real_type(a$type) && !is_real_type(b$type)
  divisor <- function(a, b) {
    if (are_whole(a, b)) b$data <- required(b$data, b$data != 0, "the model divides an integer by zero.")
    b
  }
  list(
    Div = function(a, b) {
      nd_map(if (are_whole(a, b)) function(a, b) trunc(a / b) else `/`, a, divisor(a, b))
    },
    Pow = function(x, power) {
      result <- nd_map(`^`, x, nd_cast(power, if (is_real_type(x$type)) x$type else "f64"), type = x$type)
      # A power of whole numbers may come out just below one.
      if (is_real_type(x$type)) result else nd_map(function(x) trunc(x * (1 + 1e-15)), result)
    },
    Mod = function(a, b, ..., fmod = FALSE) {
      nd_map(if (fmod) function(a, b) sign(a) * (abs(a) %% abs(b)) else `%%`, a, divisor(a, b))
    },
    Mean = function(...) nd_map(`/`, folding_operator(`+`)(...), nd_scalar(...length(), ..1$type)),
    Not = function(x) nd_map(`!`, x, type = "bool"),
    IsNaN = function(x) nd_map(is.na, x, type = "bool"),
    IsInf = function(x, ..., detect_negative = TRUE, detect_positive = TRUE) {
      nd_map(function(x) holds((detect_negative & x == -Inf) | (detect_positive & x == Inf)), x, type = "bool")
    },
    Where = function(test, yes, no) {
      nd_map(function(yes, no, test) chosen(test, yes, no), yes, no, nd_cast(test, "bool"))
    },
    Clip = function(x, min = NULL, max = NULL) {
      bound <- function(x, f, limit) nd_map(f, x, if (is.list(limit)) limit else nd_scalar(limit, x$type))
      if (!is.null(min)) x <- bound(x, function(x, least) pmax(x, least), min)
      if (!is.null(max)) bound(x, function(x, most) pmin(x, most), max) else x
    },
    PRelu = function(x, slope) nd_map(function(x, slope) chosen(x < 0, slope * x, x), x, slope),
    SwiGLU = function(a, b, ..., alpha = 1) nd_map(function(a, b) a * logistic(alpha * a) * b, a, b),
    GeGLU = function(a, b, ..., approximate = c("none", "tanh")) {
      nd_map(function(a, b) array_gelu(a, approximate == "tanh") * b, a, b)
    },
    BitwiseNot = function(x) nd_map(function(values) wrapped(-1 - values, x$type), x),
    BitShift = function(x, count, ..., direction = c("LEFT", "RIGHT")) {
      bits <- integer_bits(x$type)
      nd_map(x, count, f = function(values, count) {
        power <- round(2^chosen(count < 0 | count > bits, bits, count))
        if (direction == "RIGHT") {
          return(floor(values / power))
        }
        # Whatever passes the top goes first, so that the product is exact.
        period <- 2^bits / power
        chosen(period == 1, 0, (values - floor(values / period + startsWith(x$type, "int") / 2) * period) * power)
      })
    },
    Cast = function(x, ..., to, saturate = TRUE, round_mode = c("up", "down", "nearest")) nd_cast(x, to),
    CastLike = function(x, like, ..., saturate = TRUE, round_mode = c("up", "down", "nearest")) nd_cast(x, like$type),
    Identity = function(x) x
  )
}

# `f` takes two bits. Doubles hold 53 of them beside the sign.
bitwise_operator <- function(f) {
  function(a, b) {
    top <- min(integer_bits(a$type) - startsWith(a$type, "int"), 53)
    nd_map(a, b, f = function(a, b) {
      result <- -f(1 * (a < 0), 1 * (b < 0))
      for (power in 2^((top - 1):0)) result <- f(floor(a / power) %% 2, floor(b / power) %% 2) + 2 * result
      result
    })
  }
}
