//! Cutting work into chunks.

use std::ops::Range;

/// About how many elements a chunk of a simple kernel has: some microseconds of work.
pub const CHUNK_ELEMENTS: usize = 1 << 15;

/// A count of items, cut into chunks.
#[derive(Clone, Copy)]
pub struct Cut {
    pub items: usize,
    pub per_chunk: usize,
}

impl Cut {
    /// For items that each cost about as much as `elements` elements.
    pub fn by_cost(items: usize, elements: usize) -> Self {
        Self { items, per_chunk: (CHUNK_ELEMENTS / elements.max(1)).max(1) }
    }

    /// In equal parts of at most `most`.
    pub fn evenly(items: usize, most: usize) -> Self {
        Self { items, per_chunk: items.div_ceil(items.div_ceil(most.max(1))) }
    }

    pub fn in_multiples_of(self, unit: usize) -> Self {
        Self { per_chunk: self.per_chunk.next_multiple_of(unit), ..self }
    }

    pub fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.chunks()).map(move |chunk| self.range(chunk))
    }

    pub fn chunks(self) -> usize {
        self.items.div_ceil(self.per_chunk)
    }

    pub fn range(self, chunk: usize) -> Range<usize> {
        chunk * self.per_chunk..self.items.min((chunk + 1) * self.per_chunk)
    }
}
