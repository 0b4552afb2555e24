//! What ggml's codes for modes and kinds stand for. A table is in the order of its codes, from 0.

use ggmlrs_ir::{Filter, Gate, Op, Pairing, Reduction, Resampling, Result, ensure};
use ggmlrs_runtime::{DeviceKind, Usage};

use crate::meta::Sharding;
use crate::tensor::Tensor;

pub const GATES: [Gate; 6] = [Gate::Relu, Gate::Gelu, Gate::Silu, Gate::BoundedSilu, Gate::GeluErf, Gate::GeluQuick];

pub const USAGES: [Usage; 3] = [Usage::Any, Usage::Weights, Usage::Compute];

pub const TRIANGLES: [Op; 4] = [
    Op::Triangle { upper: true, diagonal: true },
    Op::Triangle { upper: true, diagonal: false },
    Op::Triangle { upper: false, diagonal: true },
    Op::Triangle { upper: false, diagonal: false },
];

pub fn device_type_code(kind: DeviceKind) -> i32 {
    match kind {
        DeviceKind::Cpu => 0,
        DeviceKind::Gpu => 1,
        DeviceKind::IntegratedGpu => 2,
        DeviceKind::Meta => 4,
    }
}

/// Any code but that of the maximum is the mean.
pub fn pooling(code: i32) -> Reduction {
    if code == 0 { Reduction::Max } else { Reduction::Sum }
}

/// The padding at both ends of a pooling window's axis. In two dimensions, half an element means one at the far end.
pub fn pooling_padding(axes: usize, at_each_end: f64) -> usize {
    2 * at_each_end as usize + usize::from(axes == 2 && at_each_end.fract() >= 0.5)
}

/// A `GGML_SCALE_MODE_*` with any `GGML_SCALE_FLAG_*`.
pub fn resampling(mode: i32) -> Option<Resampling> {
    const ALIGN_CORNERS: i32 = 1 << 8;
    const ANTIALIASED_LINEAR: i32 = 1 << 9 | 1;
    let filter = match mode & !ALIGN_CORNERS {
        0 => Filter::Nearest,
        1 => Filter::Linear,
        2 => Filter::Cubic,
        ANTIALIASED_LINEAR => Filter::Antialiased,
        _ => return None,
    };
    Some(Resampling { filter, align_corners: mode & ALIGN_CORNERS != 0 })
}

/// A `GGML_ROPE_TYPE_*`.
pub fn pairing(mode: i32) -> Option<Pairing> {
    match mode {
        0 => Some(Pairing::Neighbours),
        2 => Some(Pairing::Halves),
        8 => Some(Pairing::Sections),
        24 => Some(Pairing::Vision),
        40 => Some(Pairing::Interleaved),
        _ => None,
    }
}

/// How a tensor is split among `devices`, from ggml's code for the axis. Without `extents`, the shares are even.
pub fn sharding(tensor: &Tensor, axis: i32, extents: Vec<usize>, devices: usize) -> Result<Option<Sharding>> {
    // Each device has the whole tensor, or a summand of it.
    const WHOLE: [i32; 2] = [10, 11];
    if WHOLE.contains(&axis) {
        return Ok(None);
    }
    ensure!((0..=3).contains(&axis), Argument, "`split_fn` gave the `axis` {axis}, but it must be 0 to 3, 10 or 11.");
    let axis = axis as usize;
    let whole = tensor.layout().shape[axis];
    let even = (0..devices).map(|device| whole / devices + usize::from(device < whole % devices));
    Ok(Some(Sharding { axis, extents: if extents.is_empty() { even.collect() } else { extents } }))
}
