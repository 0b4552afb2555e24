//! R's numbers to and from the raw bytes of quantised blocks.

use extendr_api::{Robj, extendr, extendr_module};
use extendr_ffi::SEXPTYPE;
use ggmlrs_devices::threads;
use ggmlrs_runtime::{DType, Result, ensure, error, interrupt, room};

use crate::argument::{Argument, Arguments, is_numeric, must_be, show_number};
use crate::guard::guard;
use crate::rapi::{elements, length, new_vector, type_of};

/// Values that a quick pass goes through between two checks for an interrupt: whole blocks of any type.
const STRETCH: usize = 1 << 22;

/// Runs `work` on each item, checking for an interrupt in between.
fn interruptibly<T>(items: impl Iterator<Item = T>, mut work: impl FnMut(T) -> Result<()>) -> Result<()> {
    items.enumerate().try_for_each(|(number, item)| {
        if number > 0 {
            interrupt::check()?;
        }
        work(item)
    })
}

fn positive(count: &Robj, name: &str) -> Result<usize> {
    if count.number(name)? < 1.0 { Err(must_be(name, "positive", count)) } else { count.size(name) }
}

fn row_len(dtype: DType, count: &Robj, name: &str) -> Result<usize> {
    let (len, block) = (positive(count, name)?, dtype.block_len());
    ensure!(
        len.is_multiple_of(block),
        Shape,
        "`{name}` is {len}, but it must be a multiple of {block}, the length of a block of {dtype}."
    );
    Ok(len)
}

/// The weights over their greatest, so that any double fits an F32.
fn importance(imatrix: &Robj, columns: usize) -> Result<Option<Vec<f32>>> {
    if imatrix.is_absent() {
        return Ok(None);
    }
    if type_of(imatrix) != SEXPTYPE::REALSXP || !is_numeric(imatrix) {
        return Err(must_be("imatrix", "numeric or NULL, with its numbers stored as doubles", imatrix));
    }
    let given = length(imatrix);
    ensure!(
        given == columns,
        Shape,
        "`imatrix` is too {}: it has {given} weights, but needs one for each of the {columns} values of a row.",
        if given < columns { "short" } else { "long" }
    );
    let weights = elements::<f64>(imatrix)?;
    if let Some(at) = weights.iter().position(|weight| !(0.0..f64::INFINITY).contains(weight)) {
        let weight = show_number(weights[at]);
        return Err(error!(Argument, "`imatrix[{}]` is {weight}, but a weight must be finite and at least 0.", at + 1));
    }
    let greatest = weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let mut scaled = room::zeroed(columns)?;
    scaled.iter_mut().zip(weights).for_each(|(scaled, weight)| *scaled = (weight / greatest) as f32);
    Ok(Some(scaled))
}

fn check_finite(dtype: DType, values: &[f64], name: &str) -> Result<()> {
    interruptibly(values.chunks(STRETCH).enumerate(), |(number, values)| {
        let Some(at) = values.iter().position(|value| !value.is_finite()) else { return Ok(()) };
        let (position, value) = (number * STRETCH + at + 1, show_number(values[at]));
        Err(error!(Argument, "`{name}[{position}]` is {value}, which {dtype} cannot hold."))
    })
}

/// `names` are those of `source`, `rows` and `columns`, as a list.
#[extendr]
fn rs_quantise(dtype: Robj, source: Robj, rows: Robj, columns: Robj, imatrix: Robj, names: Robj) -> Robj {
    guard(|| {
        let mut names = Arguments::new(&names);
        let names = [names.take(), names.take(), names.take()];
        let [source_name, rows_name, columns_name] = names.each_ref().map(Argument::key);
        let dtype = dtype.dtype("type")?;
        ensure!(
            dtype.is_quantised() || dtype.is_float(),
            Argument,
            "`type` is {dtype}, but it must be a quantised type, F32, F16 or BF16."
        );
        let (rows, columns) = (positive(&rows, rows_name)?, row_len(dtype, &columns, columns_name)?);
        let values = source.numbers(source_name)?;
        let (given, wanted) = (values.len(), rows as u128 * columns as u128);
        ensure!(
            given as u128 >= wanted,
            Shape,
            "`{source_name}` is too short: it has {given} values, but {wanted} are needed."
        );
        let (values, importance) = (&values[..rows * columns], importance(&imatrix, columns)?);

        let Some(format) = dtype.format() else {
            return new_vector(dtype.bytes_of(values.len()), |bytes: &mut [u8]| {
                let pieces = values.chunks(STRETCH).zip(bytes.chunks_mut(dtype.bytes_of(STRETCH)));
                interruptibly(pieces, |(values, bytes)| {
                    dtype.encode(values, bytes);
                    Ok(())
                })
            });
        };
        check_finite(dtype, values, source_name)?;
        // A double beyond F32's range saturates, as any other value does that is too large for the type.
        let narrow = |first: usize, floats: &mut [f32]| {
            let narrowed = values[first..].iter().map(|&value| (value as f32).clamp(f32::MIN, f32::MAX));
            floats.iter_mut().zip(narrowed).for_each(|(float, value)| *float = value);
        };
        new_vector(dtype.bytes_of(values.len()), |bytes| {
            format.encode_in_parallel(&narrow, importance.as_deref(), bytes, threads::count(), &mut interrupt::check)
        })
    })
}

#[extendr]
fn rs_dequantise(dtype: Robj, bytes: Robj, count: Robj) -> Robj {
    guard(|| {
        let dtype = dtype.dtype("type")?;
        if type_of(&bytes) != SEXPTYPE::RAWSXP {
            return Err(must_be("raw_data", "a raw vector", &bytes));
        }
        let (len, bytes) = (row_len(dtype, &count, "n_elements")?, elements::<u8>(&bytes)?);
        let (given, wanted) = (bytes.len(), dtype.bytes_of(len));
        ensure!(
            given >= wanted,
            Shape,
            "`raw_data` is too short: it has {given} bytes, but {len} values of {dtype} take {wanted}."
        );
        new_vector(len, |values: &mut [f64]| {
            let pieces = bytes[..wanted].chunks(dtype.bytes_of(STRETCH)).zip(values.chunks_mut(STRETCH));
            interruptibly(pieces, |(bytes, values)| {
                dtype.decode(bytes, values);
                Ok(())
            })
        })
    })
}

extendr_module! {
    mod quantise;
    fn rs_quantise;
    fn rs_dequantise;
}
