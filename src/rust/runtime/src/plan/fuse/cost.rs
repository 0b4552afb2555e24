//! Estimates that decide what is fused.

use super::nest::{Access, Nest};
use crate::fusion::work_of;
use crate::{DeviceKind, RANK};

/// How many additions take as long as moving one byte. The CPU interprets its steps, and a GPU compiles them.
const WORK_PER_BYTE_ON_CPU: f64 = 1.5;
const WORK_PER_BYTE_ON_GPU: f64 = 4.0;
/// Starting a kernel takes as long as moving this many bytes.
const LAUNCH_BYTES: f64 = 16_384.0;
/// A step takes as long as moving this many, however few its positions are.
const STEP_BYTES: f64 = 4096.0;
/// A value this large is not stored if it can be worked out a few times from much less, whatever that costs.
const HUGE_BYTES: f64 = (16 << 20) as f64;
const MAX_REPEATS_OF_HUGE: f64 = 8.0;
/// An operand up to this size stays in a cache, so the order of its reads hardly matters.
const CACHED_BYTES: usize = 32 << 10;
/// Along a shorter axis, vectors would be mostly empty.
const MIN_RUN: usize = 16;

impl Nest {
    pub fn bytes_of(&self, access: &Access) -> usize {
        access.view(&self.shape).layout.packed_bytes()
    }

    /// Whether its readers should compute its one result themselves, if `loads` of theirs read this many elements.
    pub fn is_cheaper_to_repeat(&self, loads: usize, elements_read: usize, device: DeviceKind) -> bool {
        let positions = self.positions() as f64;
        let repeats = elements_read as f64 / positions;
        let result = self.bytes_of(&self.writes[0].access) as f64;
        let sources: f64 = self.reads().map(|access| self.bytes_of(&access) as f64).sum();
        let work = self.steps.iter().map(work_of).sum::<usize>() as f64;
        let work_per_byte = if device == DeviceKind::Cpu { WORK_PER_BYTE_ON_CPU } else { WORK_PER_BYTE_ON_GPU };
        let once = sources + positions * work / work_per_byte;
        let storing = LAUNCH_BYTES + (1.0 + repeats) * result;
        let saves_memory = result >= HUGE_BYTES && repeats <= MAX_REPEATS_OF_HUGE && 8.0 * sources <= result;
        // Kernels work out a single number only once for many positions.
        let is_one_number = positions == 1.0 && work <= 8.0;
        let further_steps = ((loads - 1) * self.steps.len()) as f64;
        (repeats - 1.0) * once + further_steps * STEP_BYTES <= storing || saves_memory || is_one_number
    }

    /// Whether neighbouring lanes along an axis would touch elements of a large operand that lie apart.
    fn is_scattered(&self, access: &Access, axis: usize) -> bool {
        access.strides[axis] > access.dtype.size() && self.bytes_of(access) > CACHED_BYTES
    }

    /// The axis along which to put the lanes of vectors. Accesses should be adjacent along it, and it should be long.
    pub fn lane_axis(&self) -> usize {
        let reduced = self.reduced_axes().unwrap_or_default();
        let cost = |axis: usize| {
            let gaps = |access: Access| match access.strides[axis] > access.dtype.size() {
                true if self.is_scattered(&access, axis) => 1.0,
                true => 0.25,
                false => 0.0,
            };
            let overhead = (self.steps.len() + 4) as f64 / self.shape[axis].min(256) as f64;
            // The lanes of a reduced axis must be joined in the end.
            self.accesses().map(gaps).sum::<f64>() + overhead * if reduced[axis] { 1.25 } else { 1.0 }
        };
        (0..RANK).filter(|&axis| self.shape[axis] > 1).min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or(0)
    }

    /// The bytes of the operands that lie along another axis than the lanes do.
    pub fn transposed_bytes(&self, device: DeviceKind) -> usize {
        if self.shape.iter().filter(|&&extent| extent >= MIN_RUN).count() < 2 {
            return 0;
        }
        let lanes = self.lane_axis();
        let has_runs = |access: &Access| {
            let extent_at = |stride: usize| {
                let is_next = |&axis: &usize| axis != lanes && access.strides[axis] == stride && self.shape[axis] > 1;
                (0..RANK).find(is_next).map_or(1, |axis| self.shape[axis])
            };
            let first = extent_at(access.dtype.size());
            // The CPU's tiles go on from a short axis into the next.
            let goes_on = device == DeviceKind::Cpu && first > 1;
            first * if goes_on { extent_at(first * access.dtype.size()) } else { 1 } >= MIN_RUN
        };
        let transposed = self.accesses().filter(|access| self.is_scattered(access, lanes) && has_runs(access));
        transposed.map(|access| self.bytes_of(&access)).sum()
    }
}
