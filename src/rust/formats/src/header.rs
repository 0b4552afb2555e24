//! What a file says before its data, in any format.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use ggmlrs_runtime::{DType, Layout, RANK};

use crate::error::{damaged, require};
use crate::widen::Widening;
use crate::{Error, Result, StorageView, Value, quoted};

pub const MAX_KEYS: usize = 1 << 16;
pub const MAX_TENSORS: usize = 1 << 20;
/// Those after [`RANK`] must have the extent 1.
pub const MAX_AXES: usize = 32;

/// In the order of the file.
pub type Metadata = Vec<(String, Value)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Gguf,
    Safetensors,
}

impl FileFormat {
    pub fn of_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "gguf" => Some(Self::Gguf),
            "safetensors" => Some(Self::Safetensors),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub layout: Layout,
    /// The axes that the file lists, which may end in 1s, or be none.
    pub axes: usize,
    /// Where the data lies in the file.
    pub bytes: Range<u64>,
    pub(crate) widening: Option<&'static Widening>,
    /// Only a PyTorch checkpoint has these.
    pub view: Option<Box<StorageView>>,
}

impl Entry {
    /// One at the start of the file. `extents` are fastest first.
    pub(crate) fn new(name: String, dtype: DType, extents: &[u64]) -> Result<Self> {
        let used = extents.iter().rposition(|&extent| extent != 1).map_or(0, |axis| axis + 1);
        require!(
            used <= RANK && extents.len() <= MAX_AXES,
            Error::Unsupported(format!(
                "has the tensor {} of {} axes, but a tensor has {RANK} at most.",
                quoted(&name),
                extents.len()
            ))
        );
        let extent = |axis| extents.get(axis).map_or(1, |&extent| usize::try_from(extent).unwrap_or(usize::MAX));
        let layout = Layout::new(dtype, std::array::from_fn(extent))
            .map_err(|error| damaged!("in the tensor {}, {error}", quoted(&name)))?;
        Ok(Self {
            name,
            layout,
            axes: extents.len(),
            bytes: 0..layout.packed_bytes() as u64,
            widening: None,
            view: None,
        })
    }

    /// The bytes of an element in the file, or of a block.
    pub fn stored_size(&self) -> usize {
        self.widening.map_or(self.layout.dtype.size(), |widening| widening.size)
    }

    /// The name of its type in the file.
    pub fn stored_type(&self) -> String {
        self.widening.map_or(self.layout.dtype.name().into(), |widening| widening.name.to_lowercase())
    }

    /// The extents that a file lists, fastest first.
    pub fn extents(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator {
        (0..self.axes).map(|axis| self.layout.shape.get(axis).map_or(1, |&extent| extent as u64))
    }

    /// Saturates, so that a wild offset stays beyond the end of the file.
    pub(crate) fn shift(&mut self, by: u64) {
        self.bytes = self.bytes.start.saturating_add(by)..self.bytes.end.saturating_add(by);
    }
}

#[derive(Clone, Debug)]
pub struct Header {
    /// That of GGUF. Other files have none.
    pub version: Option<u32>,
    pub metadata: Metadata,
    pub entries: Vec<Entry>,
}

pub fn find<'a>(metadata: &'a Metadata, key: &str) -> Option<&'a Value> {
    metadata.iter().find(|(known, _)| known == key).map(|(_, value)| value)
}

pub fn repeated<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = HashSet::new();
    names.into_iter().find(|&name| !seen.insert(name))
}

pub fn check_names<'a>(noun: &str, names: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
    if let Some(name) = names.clone().find(|name| name.contains('\0')) {
        return Err(damaged!("the name of the {noun} {} holds a zero byte.", quoted(name)));
    }
    repeated(names).map_or(Ok(()), |name| Err(damaged!("it has the {noun} {} twice.", quoted(name))))
}

/// Where the data of the last tensor ends.
pub fn end_of(entries: &[Entry]) -> u64 {
    entries.iter().map(|entry| entry.bytes.end).max().unwrap_or(0)
}
