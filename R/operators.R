# Builds a node. `name` picks an arm of the table in src/rust/bindings/src/operators.rs, which reads `...` in order.
operator <- function(name, ctx, ..., inplace = FALSE) checked(rs_operator(name, ctx, list(...), inplace))
