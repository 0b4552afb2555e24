//! Parsing a file, and reading the values of its tensors.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use ggmlrs_formats::{Error, Result, quoted};
use ggmlrs_ir::DType;
use prost::Message;

use crate::cursor::Cursor;
use crate::element::Element;
use crate::proto::{Model, Tensor, TensorFields};

/// Protobuf's own limit. Larger models keep their weights in other files.
pub(crate) const MAX_BYTES: usize = i32::MAX as usize;

/// How many elements are read at a time.
const PIECE: usize = 1 << 17;

pub struct OnnxFile {
    path: PathBuf,
    file: File,
    len: usize,
    pub model: Model,
}

/// The values of a tensor, which are known to be all there.
pub struct Values {
    pub element: Element,
    pub count: usize,
    path: PathBuf,
    bytes: Box<dyn Read>,
}

fn open_plain(path: &Path) -> Result<(File, usize)> {
    // Opening a pipe would wait for its writer.
    let facts = path.metadata().map_err(Error::unreadable)?;
    if !facts.is_file() {
        return Err(Error::File("is not a plain file.".into()));
    }
    Ok((File::open(path).map_err(Error::unreadable)?, facts.len() as usize))
}

fn damaged(tensor: &TensorFields, fault: &str) -> Error {
    Error::File(format!("is damaged: the tensor {} {fault}.", quoted(&tensor.name)))
}

/// The values that were parsed one by one, as the bytes that `raw` would have.
fn listed_bytes(tensor: &TensorFields, element: Element) -> Vec<u8> {
    let size = element.bits().div_ceil(8);
    match element {
        Element::Real(DType::F32) => tensor.floats.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Element::Real(DType::F64) => tensor.doubles.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Element::Integer { bits: 64, is_signed: true } => tensor.signed.iter().flat_map(|x| x.to_le_bytes()).collect(),
        Element::Integer { bits: 32 | 64, is_signed: false } => {
            tensor.unsigned.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect()
        }
        Element::Text => vec![0; tensor.texts.len()],
        _ => tensor.words.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect(),
    }
}

impl OnnxFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(path).map_err(|error| error.about(path))
    }

    fn parse(path: &Path) -> Result<Self> {
        let (file, len) = open_plain(path)?;
        if len > MAX_BYTES {
            return Err(Error::File(
                "is no ONNX model, since those are under 2 GiB without their external data.".into(),
            ));
        }
        let mut cursor = Cursor::new(&file, len);
        let parsed = Model::decode(&mut cursor);
        if let Some(failure) = cursor.failure {
            return Err(failure);
        }
        let model =
            parsed.map_err(|cause| Error::File(format!("is cut short, damaged or no ONNX model ({cause}).")))?;
        if model.graph.is_none() || model.opsets.is_empty() {
            return Err(Error::File("is cut short or no ONNX model: it lacks a graph or an opset.".into()));
        }
        Ok(Self { path: path.into(), file, len, model })
    }

    /// There are none if its type is not supported.
    pub fn values(&self, tensor: &Tensor) -> Result<Option<Values>> {
        let Some(element) = Element::from_code(tensor.fields.element) else { return Ok(None) };
        self.found_values(tensor, element).map(Some).map_err(|error| error.about(&self.path))
    }

    fn found_values(&self, tensor: &Tensor, element: Element) -> Result<Values> {
        let fields = &tensor.fields;
        let times = |count: usize, &extent: &i64| count.checked_mul(usize::try_from(extent).ok()?);
        let count = fields.dims.iter().try_fold(1, times).filter(|&count| count < 1 << 48);
        let count = count.ok_or_else(|| damaged(fields, "has impossible extents"))?;
        let needed = (count * element.bits()).div_ceil(8);
        let from = |mut file: File, start: usize| -> Result<Box<dyn Read>> {
            file.seek(SeekFrom::Start(start as u64)).map_err(Error::unreadable)?;
            Ok(Box::new(file))
        };
        let (bytes, len) = match tensor.spans[..] {
            _ if element != Element::Text && !fields.external.is_empty() => {
                let (file, start, len) = self.external(fields, needed)?;
                (from(file, start)?, len)
            }
            [span] if element != Element::Text => {
                (from(self.file.try_clone().map_err(Error::unreadable)?, self.len - span.from_end)?, span.len)
            }
            [] => {
                let listed = listed_bytes(fields, element);
                let len = listed.len();
                (Box::new(std::io::Cursor::new(listed)) as _, len)
            }
            _ => return Err(damaged(fields, "has its values twice")),
        };
        if len != needed {
            return Err(damaged(fields, &format!("has {len} bytes, but needs {needed}")));
        }
        Ok(Values { element, count, path: self.path.clone(), bytes })
    }

    /// The file with a tensor's values, where they begin, and how many bytes are there for them.
    fn external(&self, tensor: &TensorFields, needed: usize) -> Result<(File, usize, usize)> {
        let entry = |key: &str| tensor.external.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
        let number = |key: &str, otherwise: usize| {
            entry(key).map_or(Ok(otherwise), str::parse).map_err(|_| damaged(tensor, &format!("has a wrong {key}")))
        };
        let location = entry("location").ok_or_else(|| damaged(tensor, "names no file for its values"))?;
        let about = |predicate: &str| Error::File(format!("has weights in {}, which {predicate}", quoted(location)));
        let outside = || about("is outside the model's folder.");
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let explained = |error| if let Error::File(predicate) = error { about(&predicate) } else { error };
        let resolved = |path: &Path| path.canonicalize().map_err(|cause| explained(Error::unreadable(cause)));
        let path = resolved(&self.path.with_file_name(location))?;
        // In a cache of downloads, the model and its data are both links into one other folder.
        let folders = [resolved(&self.path.with_file_name("."))?, resolved(&self.path)?.with_file_name("")];
        if !folders.iter().any(|folder| path.starts_with(folder)) {
            return Err(outside());
        }
        let (file, len) = open_plain(&path).map_err(explained)?;
        let start = number("offset", 0)?;
        if start > len || len - start < needed {
            return Err(about("is cut short."));
        }
        Ok((file, start, number("length", needed)?))
    }
}

impl Values {
    /// Hands them to `sink` in pieces, each with the position of its first. No other tensor may be read in between.
    pub fn read(mut self, sink: &mut dyn FnMut(usize, &[f64]) -> ggmlrs_ir::Result<()>) -> Result<()> {
        let mut bytes = Vec::new();
        let mut values = Vec::new();
        for first in (0..self.count).step_by(PIECE) {
            values.resize(PIECE.min(self.count - first), 0.0);
            bytes.resize((values.len() * self.element.bits()).div_ceil(8), 0);
            self.bytes.read_exact(&mut bytes).map_err(|cause| Error::unreadable(cause).about(&self.path))?;
            self.element.decode(&bytes, &mut values);
            sink(first, &values)?;
        }
        Ok(())
    }
}
