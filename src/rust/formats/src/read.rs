//! Opening files, and reading their data straight into tensors.

use std::fs::{self, File};
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ggmlrs_runtime::{Elements, Shape, room};

use crate::error::require;
use crate::header::check_names;
use crate::recognise::{Content, recognise};
use crate::{Entry, Error, Header, Metadata, Progress, Result, index, quoted};

/// The bytes that are read between two reports of progress.
const CHUNK: usize = 1 << 23;

/// The length of a file, and when it was last changed.
type Stamp = (u64, Option<SystemTime>);

fn stamp(file: &File) -> Result<Stamp> {
    file.metadata().map(|about| (about.len(), about.modified().ok())).map_err(Error::unreadable)
}

fn open(path: &Path) -> Result<(File, Stamp)> {
    // Opening a pipe would wait for a writer.
    let about = fs::metadata(path).map_err(Error::unreadable)?;
    require!(!about.is_dir(), Error::File("is a folder. Name a .gguf, .safetensors, .index.json or .pth file.".into()));
    require!(about.is_file(), Error::File("is not a regular file.".into()));
    let file = File::open(path).map_err(Error::unreadable)?;
    stamp(&file).map(|stamp| (file, stamp))
}

/// The elements of a view in order, from a file that stands at the first of them.
fn gathered(mut file: &File, entry: &Entry, strides: Shape) -> Result<Vec<u8>> {
    let mut span: Vec<u8> = room::zeroed((entry.bytes.end - entry.bytes.start) as usize)?;
    file.read_exact(&mut span).map_err(Error::unreadable)?;
    let (size, shape) = (entry.stored_size(), entry.layout.shape);
    let mut elements: Vec<u8> = room::zeroed(entry.layout.elements() * size)?;
    for (mut rest, row) in elements.chunks_exact_mut(shape[0] * size).enumerate() {
        let mut first = 0;
        for (extent, stride) in shape.iter().zip(strides).skip(1) {
            first += rest % extent * stride;
            rest /= extent;
        }
        for (position, element) in row.chunks_exact_mut(size).enumerate() {
            element.copy_from_slice(&span[(first + position * strides[0]) * size..][..size]);
        }
    }
    Ok(elements)
}

/// One file. It stays open, so its data is that of its header even if another file takes its name.
pub struct Part {
    path: PathBuf,
    file: File,
    stamp: Stamp,
    pub header: Header,
}

impl Part {
    pub fn open(path: &Path) -> Result<Self> {
        let (mut file, stamp) = open(path)?;
        Ok(Self { path: path.into(), header: Header::parse(&mut file, stamp.0)?, file, stamp })
    }

    fn fill(&self, entry: &Entry, tensor: &dyn Elements, advance: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        let (mut file, len) = (&self.file, entry.layout.packed_bytes());
        if len > 0 {
            file.seek(SeekFrom::Start(entry.bytes.start)).map_err(Error::unreadable)?;
        }
        let mut file: Box<dyn Read> = match entry.view.as_ref().and_then(|view| view.strides) {
            Some(strides) => Box::new(Cursor::new(gathered(file, entry, strides)?)),
            None => Box::new(file),
        };
        let mut stored = Vec::new();
        let mut read = |piece: &mut [u8]| {
            let Some(widening) = entry.widening else { return file.read_exact(piece).map_err(Error::unreadable) };
            stored.resize(piece.len() / widening.dtype.size() * widening.size, 0);
            file.read_exact(&mut stored).map_err(Error::unreadable)?;
            require!(
                widening.apply(&stored, piece),
                Error::Unsupported(format!("has a value in {} that is too large for I64.", quoted(&entry.name)))
            );
            Ok(())
        };
        for offset in (0..len).step_by(CHUNK) {
            let (chunk, mut outcome) = (CHUNK.min(len - offset), Ok(()));
            tensor.write(offset, chunk, &mut |_, piece| {
                if outcome.is_ok() {
                    outcome = read(piece);
                }
            })?;
            outcome?;
            advance(chunk)?;
        }
        Ok(())
    }

    fn load(&self, tensors: &[&dyn Elements], advance: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        self.header.entries.iter().zip(tensors).try_for_each(|(entry, &tensor)| self.fill(entry, tensor, advance))?;
        require!(stamp(&self.file)? == self.stamp, Error::File("changed while it was being read.".into()));
        Ok(())
    }
}

/// The files of one model, with sound headers.
pub struct Model {
    parts: Vec<Part>,
    pub metadata: Metadata,
}

impl Model {
    /// Opens a file of tensors with its other parts, or an index with its shards.
    pub fn open(path: &Path) -> Result<Self> {
        let whole = || {
            let (mut file, (len, _)) = open(path)?;
            let (parts, metadata) = match recognise(&mut file)? {
                Content::Json => index::shards(path, file, len)?,
                Content::Tensors(_) | Content::Torch => index::splits(path, Part::open(path)?)?,
            };
            let model = Self { parts, metadata };
            check_names("tensor", model.entries().map(|entry| &*entry.name))?;
            Ok(model)
        };
        whole().map_err(|error: Error| error.about(path))
    }

    /// Opens just this GGUF file, even if it is a part. Gives its version too.
    pub fn open_gguf(path: &Path) -> Result<(Self, u32)> {
        let mut part = Part::open(path).map_err(|error| error.about(path))?;
        let other = || {
            Error::File("is safetensors or a PyTorch checkpoint, not GGUF. Read it with `ggml_read_tensors()`.".into())
                .about(path)
        };
        let (version, metadata) = (part.header.version.ok_or_else(other)?, std::mem::take(&mut part.header.metadata));
        Ok((Self { parts: vec![part], metadata }, version))
    }

    /// Forgets the entries that are not wanted.
    pub fn retain(&mut self, is_wanted: impl Fn(&Entry) -> bool) {
        self.parts.iter_mut().for_each(|part| part.header.entries.retain(&is_wanted));
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.parts.iter().flat_map(|part| &part.header.entries)
    }

    /// Reads each entry into the tensor at its position, which has its layout.
    pub fn load(&self, tensors: &[&dyn Elements], progress: Progress) -> Result<()> {
        assert!(self.entries().map(|entry| &entry.layout).eq(tensors.iter().map(|tensor| tensor.layout())));
        let total: usize = self.entries().map(|entry| entry.layout.packed_bytes()).sum();
        let mut done = 0;
        let mut advance = |bytes| {
            done += bytes;
            Ok(progress(done as f64 / total as f64)?)
        };
        let mut rest = tensors;
        for part in &self.parts {
            part.load(rest, &mut advance).map_err(|error| error.about(&part.path))?;
            rest = &rest[part.header.entries.len()..];
        }
        Ok(())
    }
}
