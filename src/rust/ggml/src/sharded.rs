//! Shows the shards of a tensor that is split across devices as one memory.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ggmlrs_ir::{Layout, Result};
use ggmlrs_runtime::{Location, Memory};

/// The bytes that are put together on the host at a time.
const PIECE: usize = 4 << 20;

/// A contiguous part of a tensor, from `start` along the axis of the split.
pub struct StoredShard {
    pub location: Location,
    pub layout: Layout,
    pub start: usize,
    /// The position of its device among those of the meta device.
    pub member: usize,
}

pub struct ShardedMemory {
    pub whole: Layout,
    pub axis: usize,
    pub shards: Vec<StoredShard>,
    /// That of each shard.
    memories: Vec<Arc<dyn Memory>>,
}

/// Where a shard's bytes lie in the whole: `width` bytes from `start`, in each stretch of `pitch`.
struct Stripes {
    start: usize,
    width: usize,
    pitch: usize,
}

impl Stripes {
    /// How many of the shard's bytes come before this one of the whole.
    fn before(&self, byte: usize) -> usize {
        byte / self.pitch * self.width + (byte % self.pitch).saturating_sub(self.start).min(self.width)
    }

    /// Cuts `len` of the shard's bytes from `first` into runs: each as a range of them, and its start in the whole.
    fn runs(&self, first: usize, len: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
        (first / self.width..(first + len).div_ceil(self.width)).map(move |stripe| {
            let (from, to) = (first.max(stripe * self.width), (first + len).min((stripe + 1) * self.width));
            (from - first..to - first, stripe * self.pitch + self.start + from % self.width)
        })
    }
}

impl ShardedMemory {
    pub fn new(whole: Layout, axis: usize, shards: Vec<StoredShard>) -> Result<Self> {
        let memories = shards.iter().map(|shard| shard.location.allocation.memory()).collect::<Result<_>>()?;
        Ok(Self { whole, axis, shards, memories })
    }

    pub fn of(memory: &dyn Memory) -> Option<&Self> {
        (memory as &dyn Any).downcast_ref()
    }

    /// For each shard that has some of `bytes`: its memory, its own offset there, its stripes and its share.
    fn shares(&self, bytes: Range<usize>) -> impl Iterator<Item = (&dyn Memory, usize, Stripes, Range<usize>)> {
        let bytes_to = move |position: usize| self.whole.dtype.stride_bytes(position * self.whole.strides[self.axis]);
        self.shards.iter().zip(&self.memories).filter_map(move |(shard, memory)| {
            let [width, pitch] = [&shard.layout, &self.whole].map(|layout| bytes_to(layout.shape[self.axis]));
            let stripes = Stripes { start: bytes_to(shard.start), width, pitch };
            let share = stripes.before(bytes.start)..stripes.before(bytes.end);
            (!share.is_empty()).then_some((&**memory, shard.location.offset, stripes, share))
        })
    }
}

impl Memory for ShardedMemory {
    fn read(&self, range: Range<usize>, sink: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        for start in range.clone().step_by(PIECE) {
            let mut piece = vec![0; PIECE.min(range.end - start)];
            for (memory, offset, stripes, share) in self.shares(start..start + piece.len()) {
                memory.read(offset + share.start..offset + share.end, &mut |at, bytes| {
                    for (run, whole) in stripes.runs(share.start + at, bytes.len()) {
                        piece[whole - start..][..run.len()].copy_from_slice(&bytes[run]);
                    }
                    Ok(())
                })?;
            }
            sink(start - range.start, &piece)?;
        }
        Ok(())
    }

    fn write(&self, range: Range<usize>, source: &mut dyn FnMut(usize, &mut [u8])) -> Result<()> {
        for start in range.clone().step_by(PIECE) {
            let mut piece = vec![0; PIECE.min(range.end - start)];
            source(start - range.start, &mut piece);
            for (memory, offset, stripes, share) in self.shares(start..start + piece.len()) {
                memory.write(offset + share.start..offset + share.end, &mut |at, bytes| {
                    for (run, whole) in stripes.runs(share.start + at, bytes.len()) {
                        bytes[run.clone()].copy_from_slice(&piece[whole - start..][..run.len()]);
                    }
                })?;
            }
        }
        Ok(())
    }
}
