//! Reading and writing quantised elements as numbers.

use std::ops::Range;

use super::{Elements, Opened};
use crate::claims::Access;
use crate::walk::{Broadcast, Walk};
use crate::{Format, Layout, RANK, Result, interrupt, room};

/// The elements that are decoded from one transfer.
const PIECE: usize = 1 << 22;

/// The blocks that are encoded between two checks for an interrupt.
const BLOCKS_PER_CHECK: usize = 256;

fn format_of(layout: &Layout) -> Format {
    layout.dtype.format().expect("the elements are quantised")
}

/// Whether these positions are whole blocks, in order.
fn are_whole_blocks(layout: &Layout, positions: &Range<usize>) -> bool {
    let starts_block = |position: usize| position.is_multiple_of(layout.dtype.block_len());
    positions.is_empty() || (layout.has_whole_blocks() && starts_block(positions.start) && starts_block(positions.end))
}

/// Where each position lies, in elements from the first.
fn offsets(layout: &Layout, positions: Range<usize>) -> impl Iterator<Item = usize> + Clone {
    let walk = Walk::new([layout], 0..RANK, Broadcast::Tile);
    positions.map(move |position| walk.offsets(position)[0])
}

/// The blocks from the lowest to the highest of some offsets.
struct Enclosing {
    /// The offset of their first element.
    start: usize,
    bytes: Vec<u8>,
    values: Vec<f32>,
}

impl Enclosing {
    fn read(opened: &Opened, layout: &Layout, offsets: impl Iterator<Item = usize>) -> Result<Self> {
        let dtype = layout.dtype;
        let (low, high) = offsets.fold((usize::MAX, 0), |(low, high), offset| (low.min(offset), high.max(offset)));
        let start = low - low % dtype.block_len();
        let mut bytes = room::zeroed(dtype.bytes_of(high + 1 - start))?;
        opened.memory.read_into(opened.offset + dtype.bytes_of(start), &mut bytes)?;
        let mut values = room::zeroed(dtype.elements_in(bytes.len()))?;
        format_of(layout).decode(&bytes, &mut values);
        Ok(Self { start, bytes, values })
    }
}

pub fn read(elements: &(impl Elements + ?Sized), first: usize, values: &mut [f64]) -> Result<()> {
    let layout = elements.layout();
    let positions = elements.element_range(first, values.len())?;
    let opened = elements.open(Access::Read)?;
    if !are_whole_blocks(layout, &positions) {
        let offsets = offsets(layout, positions);
        let blocks = Enclosing::read(&opened, layout, offsets.clone())?;
        values.iter_mut().zip(offsets).for_each(|(value, offset)| *value = blocks.values[offset - blocks.start].into());
        return Ok(());
    }
    for (start, values) in positions.step_by(PIECE).zip(values.chunks_mut(PIECE)) {
        let mut bytes = room::zeroed(layout.dtype.bytes_of(values.len()))?;
        elements.read_bytes(layout.dtype.bytes_of(start), &mut bytes)?;
        layout.dtype.decode(&bytes, values);
    }
    Ok(())
}

/// Quantises `count` values, and writes all of them from position `first` on, or none. A block that is only partly
/// written is encoded afresh.
pub fn write(
    elements: &(impl Elements + ?Sized),
    first: usize,
    count: usize,
    value: &(impl Fn(usize) -> f32 + Sync),
    threads: usize,
) -> Result<()> {
    let layout = elements.layout();
    let dtype = layout.dtype;
    let positions = elements.element_range(first, count)?;
    let opened = elements.open(Access::Write)?;
    if are_whole_blocks(layout, &positions) {
        let source = |start: usize, floats: &mut [f32]| {
            floats.iter_mut().zip(start..).for_each(|(float, index)| *float = value(index));
        };
        let mut bytes = room::zeroed(dtype.bytes_of(count))?;
        format_of(layout).encode_in_parallel(&source, None, &mut bytes, threads, &mut interrupt::check)?;
        return elements.write_bytes(dtype.bytes_of(first), &bytes);
    }

    let offsets = offsets(layout, positions);
    let Enclosing { start, mut bytes, mut values } = Enclosing::read(&opened, layout, offsets.clone())?;
    let mut is_changed: Vec<bool> = room::zeroed(bytes.len() / dtype.size())?;
    for (index, offset) in offsets.map(|offset| offset - start).enumerate() {
        values[offset] = value(index);
        is_changed[offset / dtype.block_len()] = true;
    }
    let blocks = values.chunks(dtype.block_len()).zip(bytes.chunks_mut(dtype.size())).zip(is_changed);
    for (number, ((values, bytes), _)) in (1usize..).zip(blocks.filter(|&(_, is_changed)| is_changed)) {
        if number.is_multiple_of(BLOCKS_PER_CHECK) {
            interrupt::check()?;
        }
        format_of(layout).encode(values, None, bytes);
    }
    // Any code may have run during a check, so the memory is opened again.
    let opened = elements.open(Access::Write)?;
    opened.memory.write_from(opened.offset + dtype.bytes_of(start), &bytes)
}
