functions <- list(
  abs = abs, sgn = sign, neg = function(x) -x, step = function(x) (x > 0) + 0, sqr = function(x) x^2, exp = exp,
  sin = sin, cos = cos, floor = floor, ceil = ceiling, round = function(x) sign(x) * floor(abs(x) + 0.5)
)
for (name in names(functions)) test_operator(name, functions[[name]])

not_negative <- function(shape) list(abs(ripple(shape)))
test_operator("sqrt", sqrt, inputs = not_negative)
test_operator("log", log, inputs = not_negative)

test_on_implementations("special values and halves come out as in base R", function(backend) {
  x <- c(NaN, NA, Inf, -Inf, 0, -1, 0.5, -0.5, 2.5, -2.5, 80, -110)
  all <- c(functions[setdiff(names(functions), c("sin", "cos"))], sqrt = sqrt, log = log)
  for (name in names(all)) {
    got <- evaluate(backend, paste0("ggml_", name), list(x))$values
    expect_values(got, suppressWarnings(all[[name]](x)), label = name)
  }
})
