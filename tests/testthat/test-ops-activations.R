ramp <- function(x) pmin(pmax((x + 3) / 6, 0), 1)
functions <- list(
  relu = function(x) pmax(x, 0),
  elu = function(x) pmax(x, 0) + expm1(pmin(x, 0)),
  tanh = tanh,
  sigmoid = plogis,
  silu = function(x) x * plogis(x),
  softplus = function(x) pmax(x, 0) + log1p(exp(-abs(x))),
  gelu = function(x) x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2,
  gelu_erf = function(x) x * pnorm(x),
  gelu_quick = function(x) x * plogis(1.702 * x),
  hardsigmoid = ramp,
  hardswish = function(x) x * ramp(x)
)
for (name in names(functions)) test_operator(name, functions[[name]])

leaky <- function(x) pmax(x, 0) + 0.25 * pmin(x, 0)
test_operator("leaky_relu", leaky, with = list(negative_slope = 0.25))

test_on_implementations("leaky_relu works in place when asked", function(backend) {
  check_operator(backend, function(ctx, a) ggml_leaky_relu(ctx, a, 0.25, inplace = TRUE), leaky, in_place = TRUE)
})

test_on_implementations("activations keep NaN, and do not overflow far from zero", function(backend) {
  x <- c(NaN, -1000, -100, -20, -5, 0, 5, 20, 100, 1000)
  for (name in names(functions)) {
    expect_values(evaluate(backend, paste0("ggml_", name), list(x))$values, functions[[name]](x), label = name)
  }
})

test_on_implementations("tanh and elu keep their relative accuracy near zero", function(backend) {
  x <- -2^-(1:40)
  for (name in c("tanh", "elu")) {
    got <- evaluate(backend, paste0("ggml_", name), list(x))$values
    expect_values(got / functions[[name]](x), rep(1, length(x)), label = name)
  }
})
