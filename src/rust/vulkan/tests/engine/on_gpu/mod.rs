//! Tests of the GPU alone. Their path holds `gpu`, by which `tools/portable` leaves them out under emulation.

mod doubles;
mod functions;
mod fused;
mod rebinding;
