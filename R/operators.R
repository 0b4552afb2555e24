# Builds a node. `name` picks an arm of the table in src/rust/bindings/src/operators.rs, which reads `...` in order.
# A function that has a form for each rank, as ggml_view_3d() has, first gives that rank as `axes`.
operator <- function(name, ctx, ..., inplace = FALSE) checked(rs_operator(name, ctx, list(...), inplace))
