//! Which updates are worth running in the memory of the value that they update.

/// Whether `part` of `whole` elements is so little that work on it alone beats a pass over the whole.
pub fn is_small_part(part: usize, whole: usize) -> bool {
    part.saturating_mul(2) < whole
}
