#' Operator codes and parameters
#'
#' ggmlR's numbers for operators, and the 64 bytes in which it keeps a tensor's settings.
#'
#' Reading gives ggml's layout for the element-wise operators, normalisations, soft-max, attention, pooling and a few
#' more. For the other operators that have settings, it is an error. Settings are fixed when a node is built, so the
#' setters work only on tensors that have none, where the bytes are yours to use.
#' @param op The code of an operator or, for `ggml_unary_op_name()`, of a unary one.
#' @param tensor A tensor.
#' @param params At most 64 bytes. The rest are zeroed.
#' @param index One of 16 slots of four bytes, from 0.
#' @param value A number.
#' @returns The `name` and `symbol` functions return a string, and `ggml_op_can_inplace()` whether ggml may write the
#'   result over an input. `ggml_get_unary_op()` returns a code. `ggml_get_op_params()` returns 64 bytes, the other
#'   getters one number, and the setters `NULL` invisibly.
#' @name op_codes
#' @examples
#' ctx <- ggml_init()
#' a <- ggml_new_f32(ctx, 1)
#' ggml_unary_op_name(ggml_get_unary_op(ggml_relu(ctx, a)))
#' ggml_get_op_params_f32(ggml_scale(ctx, a, 2.5), 0)
NULL

#' @rdname op_codes
#' @export
ggml_op_name <- function(op) checked(rs_op_name(op, FALSE))

#' @rdname op_codes
#' @export
ggml_unary_op_name <- function(op) checked(rs_op_name(op, TRUE))

#' @rdname op_codes
#' @export
ggml_op_symbol <- function(op) {
  name <- ggml_op_name(op)
  if (name %in% names(op_symbols)) op_symbols[[name]] else paste0(tolower(name), "(x)")
}

#' @rdname op_codes
#' @export
ggml_op_can_inplace <- function(op) ggml_op_name(op) %in% in_place_ops

#' @rdname op_codes
#' @export
ggml_get_unary_op <- function(tensor) checked(rs_unary_code(tensor))

#' @rdname op_codes
#' @export
ggml_get_op_params <- function(tensor) checked(rs_get_op_params(tensor))

#' @rdname op_codes
#' @export
ggml_get_op_params_i32 <- function(tensor, index) read_slot(tensor, index, "integer")

#' @rdname op_codes
#' @export
ggml_get_op_params_f32 <- function(tensor, index) read_slot(tensor, index, "double")

#' @rdname op_codes
#' @export
ggml_set_op_params <- function(tensor, params) {
  is_bytes <- is.raw(params) || (is.numeric(params) && all(params %in% 0:255))
  if (!is_bytes) must_be("params", "raw, or whole numbers from 0 to 255", params)
  invisible(checked(rs_set_op_params(tensor, as.raw(params))))
}

#' @rdname op_codes
#' @export
ggml_set_op_params_i32 <- function(tensor, index, value) {
  write_slot(tensor, index, as.integer(as_whole(value, "value", -.Machine$integer.max, .Machine$integer.max)))
}

#' @rdname op_codes
#' @export
ggml_set_op_params_f32 <- function(tensor, index, value) {
  if (!is.numeric(value) || length(value) != 1) must_be("value", "a single number", value)
  write_slot(tensor, index, as.double(value))
}

slot_bytes <- function(index) {
  index <- as_whole(index, "index", -2^53)
  if (!index %in% 0:15) refuse("argument", "`index` is %.0f, which is out of range for 16 slots counted from 0.", index)
  4 * index + 1:4
}

read_slot <- function(tensor, index, mode) {
  readBin(ggml_get_op_params(tensor)[slot_bytes(index)], mode, size = 4, endian = "little")
}

write_slot <- function(tensor, index, value) {
  bytes <- writeBin(value, raw(), size = 4, endian = "little")
  ggml_set_op_params(tensor, replace(ggml_get_op_params(tensor), slot_bytes(index), bytes))
}

# ggml's symbols, where they are not the name in lower case, of x.
op_symbols <- c(
  NONE = "none", DUP = "x", ADD = "x+y", ADD1 = "x+y", ADD_ID = "x[i]+y", ACC = "view(x,nb,offset)+=y->x", SUB = "x-y",
  MUL = "x*y",
  DIV = "x/y", SQR = "x^2", SQRT = "\u221ax", SUM = "\u03a3x", SUM_ROWS = "\u03a3x_k", MEAN = "\u03a3x/n",
  CONCAT = "concat(x, y)", MUL_MAT = "X*Y", MUL_MAT_ID = "X[i]*Y", OUT_PROD = "X*Y", SCALE = "x*v",
  SET = "y-\\>view(x)", CPY = "x-\\>y", ARANGE = "arange(start, stop, step)",
  TIMESTEP_EMBEDDING = "timestep_embedding(timesteps, dim, max_period)", FILL = "fill(x, c)",
  RWKV_WKV6 = "rwkv_wkv6(k, v, r, tf, td, s)", GATED_LINEAR_ATTN = "gated_linear_attn(k, v, q, gate, s)",
  RWKV_WKV7 = "rwkv_wkv7(r, w, k, v, a, b, s)", SOLVE_TRI = "A X = B, A triangular, solve X",
  GATED_DELTA_NET = "gated_delta_net(q, k, v, g, beta, s)", MAP_CUSTOM1 = "map_custom(x)",
  MAP_CUSTOM2 = "map_custom(x,y)", MAP_CUSTOM3 = "map_custom(x,y,z)", CROSS_ENTROPY_LOSS = "cross_entropy_loss(x,y)",
  CROSS_ENTROPY_LOSS_BACK = "cross_entropy_loss_back(x,y)", OPT_STEP_ADAMW = "adamw(x)", OPT_STEP_SGD = "sgd(x)"
)

in_place_ops <- c(
  "ADD", "ADD1", "DIAG_MASK_INF", "DIAG_MASK_ZERO", "ADD_ID", "SUB", "MUL", "DIV", "SQR", "SQRT", "LOG", "SILU_BACK",
  "RMS_NORM", "RMS_NORM_BACK", "SCALE",
  "SOFT_MAX", "SOFT_MAX_BACK", "ROPE", "ROPE_BACK", "CLAMP", "FILL", "UNARY"
)
