//! Which updates are worth running in the memory of the value that they update.

use ggmlrs_ir::{Composite, Op};

/// Whether `part` of `whole` elements is so little that work on it alone beats a pass over the whole.
pub fn is_small_part(part: usize, whole: usize) -> bool {
    part.saturating_mul(2) < whole
}

/// Whether `op` gives its first input with one part changed. Its last input then has an element for each of that part.
pub fn is_update(op: &Op) -> bool {
    matches!(op, Op::UpdateSlice { .. } | Op::UpdateStrided { .. } | Op::Composite(Composite::Update { .. }))
}
