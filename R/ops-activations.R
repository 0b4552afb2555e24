#' Activation functions
#'
#' Element-wise functions of an F32, F16 or BF16 tensor. The result has the type and shape of `a`. The `_inplace` forms
#' write over `a`, each time that the graph is computed.
#'
#' | Function | In R |
#' |---|---|
#' | `ggml_relu()` | `pmax(x, 0)` |
#' | `ggml_leaky_relu()` | `ifelse(x < 0, negative_slope * x, x)` |
#' | `ggml_elu()` | `ifelse(x < 0, expm1(x), x)` |
#' | `ggml_tanh()` | `tanh(x)` |
#' | `ggml_sigmoid()` | `plogis(x)` |
#' | `ggml_silu()` | `x * plogis(x)` |
#' | `ggml_softplus()` | `log1p(exp(x))` |
#' | `ggml_gelu()` | `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2` |
#' | `ggml_gelu_erf()` | `x * pnorm(x)` |
#' | `ggml_gelu_quick()` | `x * plogis(1.702 * x)` |
#' | `ggml_hardsigmoid()` | `pmin(pmax((x + 3) / 6, 0), 1)` |
#' | `ggml_hardswish()` | `x * pmin(pmax((x + 3) / 6, 0), 1)` |
#'
#' `ggml_xielu()` gives `beta * x`, plus `softplus(alpha_p) * x^2` where `x > 0`, and elsewhere plus
#' `(beta + softplus(alpha_n)) * (expm1(min(x, eps)) - x)`.
#' @inheritParams arithmetic
#' @param negative_slope The slope below zero.
#' @param inplace Whether to write over `a`.
#' @param alpha_n,alpha_p,beta,eps Numbers.
#' @returns A tensor, which has its value once a [graph][graphs] that holds it has been computed.
#' @name activations
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 5)
#' ggml_set_f32(a, -2:2)
#' y <- ggml_silu(ctx, a)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
NULL

#' @rdname activations
#' @export
ggml_relu <- function(ctx, a) operator("RELU", ctx, a)

#' @rdname activations
#' @export
ggml_relu_inplace <- function(ctx, a) operator("RELU", ctx, a, inplace = TRUE)

#' @rdname activations
#' @export
ggml_leaky_relu <- function(ctx, a, negative_slope = 0.01, inplace = FALSE) {
  operator("LEAKY_RELU", ctx, a, negative_slope, inplace = inplace)
}

#' @rdname activations
#' @export
ggml_elu <- function(ctx, a) operator("ELU", ctx, a)

#' @rdname activations
#' @export
ggml_elu_inplace <- function(ctx, a) operator("ELU", ctx, a, inplace = TRUE)

#' @rdname activations
#' @export
ggml_tanh <- function(ctx, a) operator("TANH", ctx, a)

#' @rdname activations
#' @export
ggml_tanh_inplace <- function(ctx, a) operator("TANH", ctx, a, inplace = TRUE)

#' @rdname activations
#' @export
ggml_sigmoid <- function(ctx, a) operator("SIGMOID", ctx, a)

#' @rdname activations
#' @export
ggml_sigmoid_inplace <- function(ctx, a) operator("SIGMOID", ctx, a, inplace = TRUE)

#' @rdname activations
#' @export
ggml_silu <- function(ctx, a) operator("SILU", ctx, a)

#' @rdname activations
#' @export
ggml_silu_inplace <- function(ctx, a) operator("SILU", ctx, a, inplace = TRUE)

#' @rdname activations
#' @export
ggml_softplus <- function(ctx, a) operator("SOFTPLUS", ctx, a)

#' @rdname activations
#' @export
ggml_softplus_inplace <- function(ctx, a) operator("SOFTPLUS", ctx, a, inplace = TRUE)

#' @rdname activations
#' @export
ggml_gelu <- function(ctx, a) operator("GELU", ctx, a)

#' @rdname activations
#' @export
ggml_gelu_inplace <- function(ctx, a) operator("GELU", ctx, a, inplace = TRUE)

#' @rdname activations
#' @export
ggml_gelu_erf <- function(ctx, a) operator("GELU_ERF", ctx, a)

#' @rdname activations
#' @export
ggml_gelu_quick <- function(ctx, a) operator("GELU_QUICK", ctx, a)

#' @rdname activations
#' @export
ggml_hardsigmoid <- function(ctx, a) operator("HARDSIGMOID", ctx, a)

#' @rdname activations
#' @export
ggml_hardswish <- function(ctx, a) operator("HARDSWISH", ctx, a)

#' @rdname activations
#' @export
ggml_xielu <- function(ctx, a, alpha_n, alpha_p, beta, eps) operator("XIELU", ctx, a, alpha_n, alpha_p, beta, eps)
