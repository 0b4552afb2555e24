# Builds a node. `name` picks an arm of the table in src/rust/bindings/src/operators.rs, which reads `...` in order.
# `axes` is the rank of a function that has a form for each, such as 3 for ggml_view_3d().
operator <- function(name, ctx, ..., axes = 0, inplace = FALSE) {
  checked(rs_operator(name, ctx, list(...), axes, inplace))
}
