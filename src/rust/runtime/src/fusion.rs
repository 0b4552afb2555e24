//! Kernels that run several element-wise operators, gathers and reductions in one loop.
