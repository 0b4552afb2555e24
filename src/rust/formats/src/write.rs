//! Writing a file of either format.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use ggmlrs_runtime::{DType, Layout, Shape, error};

use crate::convert::Converter;
use crate::error::require;
use crate::header::{MAX_AXES, MAX_KEYS, MAX_TENSORS, repeated};
use crate::replace::Replacement;
use crate::{Entry, Error, FileFormat, Metadata, Progress, Result, Source, gguf, quoted, safetensors};

/// The bytes after which the file is flushed to disk, so that no one wait keeps an interrupt from being seen.
const UNSYNCED: u64 = 1 << 28;

/// A tensor to write.
pub struct Item<'a> {
    pub name: String,
    pub source: Source<'a>,
    /// The type in the file.
    pub dtype: DType,
    pub shape: Shape,
    /// How many extents the file lists. Those that it leaves out must be 1.
    pub axes: usize,
}

fn entry(item: &Item) -> ggmlrs_runtime::Result<Entry> {
    let name = quoted(&item.name);
    let layout = Layout::new(item.dtype, item.shape).map_err(|cause| {
        error!(Shape, "for {name}, {cause} A function as `type` can choose another type for this tensor.")
    })?;
    require!(item.axes <= MAX_AXES, error!(Shape, "{name} has {} axes, and the limit is {MAX_AXES}.", item.axes));
    if let Source::Tensor(tensor) = item.source {
        // One that has no values is found before the work on the others.
        tensor.check_readable()?;
    }
    let bytes = 0..layout.packed_bytes() as u64;
    Ok(Entry { name: item.name.clone(), layout, axes: item.axes, bytes, widening: None, view: None })
}

fn check_names<'a>(argument: &str, names: impl ExactSizeIterator<Item = &'a str>, limit: usize) -> Result<()> {
    require!(names.len() <= limit, error!(Argument, "`{argument}` has more than {limit} elements."));
    repeated(names).map_or(Ok(()), |name| Err(error!(Argument, "`{argument}` has {} twice.", quoted(name)).into()))
}

/// Replaces the file at `path`, which a failure leaves as it was. `threads` encode quantised types.
pub fn write(path: &Path, items: &[Item], metadata: &Metadata, threads: usize, progress: Progress) -> Result<()> {
    let format = FileFormat::of_extension(path).ok_or_else(|| {
        error!(Argument, "`path` must end in .gguf or .safetensors, but it is \"{}\".", path.display())
    })?;
    check_names("tensors", items.iter().map(|item| &*item.name), MAX_TENSORS)?;
    check_names("metadata", metadata.iter().map(|(key, _)| &**key), MAX_KEYS)?;
    let mut entries = items.iter().map(entry).collect::<ggmlrs_runtime::Result<Vec<_>>>()?;
    let (header, len) = match format {
        FileFormat::Gguf => gguf::lay_out(metadata, &mut entries),
        FileFormat::Safetensors => safetensors::lay_out(metadata, &mut entries),
    }?;
    let mut order: Vec<_> = items.iter().zip(&entries).filter(|(_, entry)| !entry.bytes.is_empty()).collect();
    order.sort_by_key(|(_, entry)| entry.bytes.start);

    let failed = |error| Error::unwritable(error).about(path);
    let replacement = Replacement::begin(path).map_err(failed)?;
    let mut file = BufWriter::new(replacement.file());
    let pad = |file: &mut BufWriter<_>, len| io::copy(&mut io::repeat(0).take(len), file).map_err(failed);
    file.write_all(&header).map_err(failed)?;
    let (mut position, mut synced) = (header.len() as u64, 0);
    for (item, entry) in order {
        position += pad(&mut file, entry.bytes.start - position)?;
        let mut converter = Converter::new(item.source, entry, threads)?;
        while let Some(chunk) = converter.next(&mut || progress(position as f64 / len as f64))? {
            file.write_all(chunk).map_err(failed)?;
            position += chunk.len() as u64;
            if position - synced >= UNSYNCED {
                replacement.file().sync_data().map_err(failed)?;
                synced = position;
            }
            progress(position as f64 / len as f64)?;
        }
    }
    pad(&mut file, len - position)?;
    file.into_inner().map_err(|error| failed(error.into_error()))?.sync_all().map_err(failed)?;
    progress(1.0)?;
    replacement.commit().map_err(failed)
}
