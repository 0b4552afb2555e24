//! Encodes for `tools/quant/compare.py`. Usage: `measure FORMAT VALUES BYTES [WEIGHTS]`, where the last 3 are files.
//! Prints the nanoseconds for each value to encode, and to decode.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;
use std::{env, fs};

use ggmlrs_quant::Format;

/// Pieces are timed one by one, so that the best of several runs is one that no other process cut into.
const PIECE: usize = 4096;

fn read(path: &String) -> std::io::Result<Vec<f32>> {
    Ok(fs::read(path)?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
}

fn best_time(mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    (0..3).map(time).fold(f64::INFINITY, f64::min)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [name, values, output, weights @ ..] = &arguments[..] else { return Err("too few arguments".into()) };
    let format = Format::ALL.iter().find(|format| format.name() == name).ok_or("no such format")?;
    let (values, weights) = (read(values)?, weights.first().map(read).transpose()?);
    let bytes_of = |len: usize| len / format.block_len() * format.block_bytes();
    let (mut bytes, mut decoded) = (vec![0; bytes_of(values.len())], [0.0; PIECE]);
    let (mut encoding, mut decoding) = (0.0, 0.0);
    for (number, (values, bytes)) in values.chunks(PIECE).zip(bytes.chunks_mut(bytes_of(PIECE))).enumerate() {
        let weights = weights.as_ref().map(|weights| &weights[number * PIECE..][..values.len()]);
        encoding += best_time(|| format.encode(values, weights, black_box(bytes)));
        decoding += best_time(|| format.decode(bytes, black_box(&mut decoded[..values.len()])));
    }
    fs::write(output, bytes)?;
    println!("{} {}", 1e9 * encoding / values.len() as f64, 1e9 * decoding / values.len() as f64);
    Ok(())
}
