//! The bytes of a tensor in the type that a file is to have, a chunk at a time.

use ggmlrs_runtime::{DType, Elements, Result, ensure, room};

use crate::{Entry, Number, quoted};

/// The elements of a chunk, which are whole blocks of any type.
const CHUNK: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Tensor(&'a dyn Elements),
    /// Fills a slice with the values from a position on.
    Values(&'a dyn Fn(usize, &mut [f64])),
}

pub struct Converter<'a> {
    source: Source<'a>,
    entry: &'a Entry,
    threads: usize,
    /// All the bytes of a strided view. From a GPU, each chunk of one could cost a transfer of the whole.
    gathered: Option<Vec<u8>>,
    values: Vec<f64>,
    bytes: Vec<u8>,
    position: usize,
}

/// The least magnitude that a type turns into something other than a number near it.
fn limit(dtype: DType) -> f64 {
    let overflow = |exponent, digits: i32| 2f64.powi(exponent) * (1.0 - 2f64.powi(-digits - 1));
    match dtype {
        DType::F16 => overflow(16, 11),
        DType::BF16 => overflow(128, 8),
        DType::F32 | DType::Quantised(_) => overflow(128, 24),
        DType::F64 | DType::Bool | DType::U8 => f64::INFINITY,
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => 2f64.powi(8 * dtype.size() as i32 - 1),
    }
}

fn misfit(dtype: DType, values: &[f64]) -> Option<usize> {
    let (limit, mut values) = (limit(dtype), values.iter());
    match dtype {
        _ if dtype.is_integer() => values.position(|value| value.fract() != 0.0 || !(-limit..limit).contains(value)),
        DType::Quantised(format) => values.position(|&value| !format.holds(value)),
        _ => values.position(|value| value.abs() >= limit && value.is_finite()),
    }
}

impl<'a> Converter<'a> {
    pub fn new(source: Source<'a>, entry: &'a Entry, threads: usize) -> Result<Self> {
        let mut gathered = None;
        if let Source::Tensor(tensor) = source
            && !tensor.layout().is_contiguous()
            && tensor.layout().has_whole_blocks()
        {
            tensor.read_bytes(0, gathered.insert(room::zeroed(tensor.layout().packed_bytes())?))?;
        }
        Ok(Self { source, entry, threads, gathered, values: Vec::new(), bytes: Vec::new(), position: 0 })
    }

    /// The next chunk, or none at the end. `poll` is called while slow types are encoded.
    pub fn next(&mut self, poll: &mut dyn FnMut() -> Result<()>) -> Result<Option<&[u8]>> {
        let (dtype, first) = (self.entry.layout.dtype, self.position);
        let count = CHUNK.min(self.entry.layout.elements() - first);
        if count == 0 {
            return Ok(None);
        }
        self.position += count;
        self.bytes.resize(dtype.bytes_of(count), 0);
        if let Source::Tensor(tensor) = self.source
            && tensor.layout().dtype == dtype
            && tensor.layout().has_whole_blocks()
        {
            return match &self.gathered {
                Some(all) => Ok(Some(&all[dtype.bytes_of(first)..][..self.bytes.len()])),
                None => tensor.read_bytes(dtype.bytes_of(first), &mut self.bytes).map(|()| Some(&self.bytes[..])),
            };
        }

        self.values.resize(count, 0.0);
        match (self.source, &self.gathered) {
            (Source::Values(fill), _) => fill(first, &mut self.values),
            (Source::Tensor(tensor), None) => tensor.read_values(first, &mut self.values)?,
            (Source::Tensor(tensor), Some(all)) => {
                let stored = tensor.layout().dtype;
                stored.decode(&all[stored.bytes_of(first)..][..stored.bytes_of(count)], &mut self.values);
            }
        }
        let values = &self.values;
        let misfit = misfit(dtype, values);
        ensure!(
            misfit.is_none(),
            Argument,
            "element {} of {} is {}, which {dtype} cannot hold. Give it another `type`, such as \"f64\".",
            first + misfit.unwrap_or(0) + 1,
            quoted(&self.entry.name),
            match values[misfit.unwrap_or(0)] {
                value if value.is_nan() => "NA or NaN".into(),
                value => Number::Real(value).to_string(),
            }
        );
        match dtype.format() {
            Some(format) => {
                let source = |at: usize, floats: &mut [f32]| {
                    floats.iter_mut().zip(&values[at..]).for_each(|(float, &value)| *float = value as f32);
                };
                format.encode_in_parallel(&source, None, &mut self.bytes, self.threads, poll)?;
            }
            None => dtype.encode(values, &mut self.bytes),
        }
        Ok(Some(&self.bytes))
    }
}
