//! The fixtures are the R tests', made by tools/quant/fixtures.py. Those tests also compare errors with ggml's.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use ggmlrs_quant::Format;
use half::f16;

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../../tests/testthat/fixtures/quant/{name}.bin", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

fn bytes_of(format: Format, len: usize) -> usize {
    len / format.block_len() * format.block_bytes()
}

fn encode(format: Format, values: &[f32], importance: Option<&[f32]>) -> Vec<u8> {
    let mut bytes = vec![0xa5; bytes_of(format, values.len())];
    format.encode(values, importance, &mut bytes);
    bytes
}

fn decode(format: Format, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![f32::NAN; bytes.len() / format.block_bytes() * format.block_len()];
    format.decode(bytes, &mut values);
    values
}

fn round_trip(format: Format, values: &[f32], importance: Option<&[f32]>) -> Vec<f32> {
    decode(format, &encode(format, values, importance))
}

fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.f32() + random.f32() + random.f32() - 1.5).collect()
}

fn weights(len: usize) -> Vec<f32> {
    noise(len, 9).iter().map(|value| (2.0 * value).exp()).collect()
}

/// The RMS error, over that of storing zeros.
fn error(values: &[f32], decoded: &[f32]) -> f64 {
    let pairs = || values.iter().zip(decoded).map(|(&value, &decoded)| (f64::from(value), f64::from(decoded)));
    let error: f64 = pairs().map(|(value, decoded)| (value - decoded).powi(2)).sum();
    (error / pairs().map(|(value, _)| value * value).sum::<f64>()).sqrt()
}

#[test]
fn decoding_is_bit_exact() {
    for &format in Format::ALL {
        let file = fixture(format.name());
        let (blocks, expected) = file.split_at(bytes_of(format, 512));
        let decoded: Vec<u8> = decode(format, blocks).into_iter().flat_map(f32::to_le_bytes).collect();
        assert!(decoded == expected, "{format:?}");
    }
}

#[test]
fn plain_rounding_gives_the_defined_bytes() {
    let values = floats(&fixture("plain"));
    for format in [Format::Q4_0, Format::Q4_1, Format::Q5_0, Format::Q5_1, Format::Q8_0, Format::Q8_1] {
        assert_eq!(encode(format, &values, None), fixture(&format!("{}-plain", format.name())), "{format:?}");
    }
}

#[test]
fn degenerate_blocks_stay_finite_and_no_worse_than_zeros() {
    let spike = |size: f32, rest: f32| (0..256).map(|at| if at == 37 { size } else { rest }).collect();
    let mut rows: Vec<Vec<f32>> =
        vec![spike(1.0, 0.0), spike(-1e4, 1e-3), spike(f32::MAX, 1.0), spike(f32::MIN, f32::MAX)];
    for size in [1e-44, 1e-38, 1e-20, 1e-8, 1e-6, 1.0, 7e4, 1e7, 1e20, f32::MAX / 1.5] {
        rows.extend([vec![size; 256], vec![-size; 256], noise(256, 1).iter().map(|value| value * size).collect()]);
    }
    let even = [0.0, 1e-44, f32::MAX, f32::INFINITY, f32::NAN, -1.0].map(|weight| vec![weight; 256]);
    let uneven = [spike(1.0, 0.0), spike(0.0, 1.0), spike(f32::MAX, 1e-30), weights(256)];
    for &format in Format::ALL {
        for importance in [None].into_iter().chain(even.iter().chain(&uneven).map(|weights| Some(&weights[..]))) {
            assert!(round_trip(format, &[0.0; 256], importance).iter().all(|&value| value == 0.0), "{format:?}");
            for (number, row) in rows.iter().enumerate() {
                let decoded = round_trip(format, row, importance);
                assert!(decoded.iter().all(|value| value.is_finite()), "{format:?}, row {number}");
                if importance.is_none_or(|weights| weights[0].to_bits() == weights[37].to_bits()) {
                    assert!(error(row, &decoded) <= 1.0, "{format:?}, row {number}: {}", error(row, &decoded));
                }
            }
        }
    }
}

#[test]
fn huge_values_saturate() {
    let values: Vec<f32> = (0..256).map(|at| if at % 2 == 0 { 1e30 } else { -1e30 }).collect();
    for &format in Format::ALL {
        for importance in [None, Some(&weights(256)[..])] {
            let decoded = round_trip(format, &values, importance);
            // NVFP4 holds the least, and a codeword of IQ1 may have zeros.
            let kept = values.iter().zip(&decoded).filter(|&(value, decoded)| decoded * value.signum() >= 2688.0);
            assert!(kept.count() >= 192, "{format:?}: {decoded:?}");
        }
    }
}

#[test]
fn a_value_that_is_not_finite_spoils_only_its_block() {
    for &format in Format::ALL {
        let len = format.block_len();
        for (bad, importance) in [(f32::NAN, None), (f32::INFINITY, None), (f32::NEG_INFINITY, Some(weights(3 * len)))]
        {
            let mut values = noise(3 * len, 2);
            let sound = round_trip(format, &values, importance.as_deref());
            values[len + 5] = bad;
            let decoded = round_trip(format, &values, importance.as_deref());
            assert_eq!((&decoded[..len], &decoded[2 * len..]), (&sound[..len], &sound[2 * len..]), "{format:?}");
            let block = &decoded[len..2 * len];
            match format {
                Format::NVFP4 => assert_eq!(block[5], if bad.is_nan() { 0.0 } else { 2688f32.copysign(bad) }),
                Format::MXFP4 => assert!(block.iter().all(|value| value.is_infinite())),
                _ => assert!(block.iter().all(|value| value.is_nan()), "{format:?}"),
            }
        }
    }
}

#[test]
fn ternary_and_binary_weights_are_kept_exactly() {
    let ternary: Vec<f32> = noise(512, 3).iter().map(|value| 0.375 * value.round().clamp(-1.0, 1.0)).collect();
    let binary: Vec<f32> = noise(512, 3).iter().map(|value| 0.375 * value.signum()).collect();
    for (format, values) in [(Format::TQ1_0, &ternary), (Format::TQ2_0, &ternary), (Format::Q1_0, &binary)] {
        for importance in [None, Some(&weights(512)[..])] {
            assert_eq!(&round_trip(format, values, importance), values, "{format:?}");
        }
    }
}

#[test]
fn eight_bit_blocks_have_what_dot_products_rely_on() {
    let sum = |codes: &[u8]| codes.iter().map(|&code| i16::from(code as i8)).sum::<i16>();
    let mut values = noise(1024, 4);
    values[..2].copy_from_slice(&[1e30, -1e30]);
    for importance in [None, Some(&weights(1024)[..])] {
        assert!(encode(Format::Q8_0, &values, importance).chunks(34).all(|block| !block[2..].contains(&128)));
        for block in encode(Format::Q8_1, &values, importance).chunks(36) {
            let [scale, total] = [0, 2].map(|at| f16::from_le_bytes([block[at], block[at + 1]]).to_f32());
            assert!((total - scale * f32::from(sum(&block[4..]))).abs() <= total.abs() / 1024.0);
        }
        for block in encode(Format::Q8_K, &values, importance).chunks(292) {
            let sums: Vec<u8> = block[4..260].chunks(16).flat_map(|codes| sum(codes).to_le_bytes()).collect();
            assert!(block[260..] == sums && !block[4..260].contains(&128));
        }
    }
}

#[test]
fn threads_do_not_change_the_bytes() {
    // Rows of 768 straddle the pieces that threads take.
    let (values, row) = (noise(768 * 180, 5), weights(768));
    let source = |first: usize, piece: &mut [f32]| piece.copy_from_slice(&values[first..first + piece.len()]);
    for format in [Format::Q4_0, Format::Q4_K, Format::IQ2_XXS, Format::NVFP4] {
        for (importance, threads) in [(None, 0), (None, 3), (Some(&row[..]), 1), (Some(&row[..]), 3)] {
            let mut bytes = vec![1; bytes_of(format, values.len())];
            format.encode_in_parallel(&source, importance, &mut bytes, threads, &mut || Ok::<_, ()>(())).unwrap();
            assert!(bytes == encode(format, &values, importance.map(|row| row.repeat(180)).as_deref()), "{format:?}");
        }
    }
}

#[test]
fn only_large_inputs_start_threads() {
    for (len, expected) in [(0, 0), (1 << 16, 1), (1 << 20, 2)] {
        let seen = Mutex::new(HashSet::new());
        let source = |_, _: &mut [f32]| {
            seen.lock().unwrap().insert(thread::current().id());
            thread::sleep(Duration::from_millis(5));
        };
        let mut bytes = vec![0; bytes_of(Format::Q8_0, len)];
        Format::Q8_0.encode_in_parallel(&source, None, &mut bytes, 2, &mut || Ok::<_, ()>(())).unwrap();
        assert_eq!(seen.into_inner().unwrap().len(), expected);
    }
}

#[test]
fn a_failed_poll_stops_every_thread() {
    let (done, mut polls) = (AtomicUsize::new(0), 0);
    let source = |_, piece: &mut [f32]| {
        done.fetch_add(piece.len(), Relaxed);
        thread::sleep(Duration::from_millis(5));
    };
    let mut poll = || {
        polls += 1;
        if polls < 3 { Ok(()) } else { Err("stop") }
    };
    let mut bytes = vec![0; bytes_of(Format::Q4_0, 1 << 24)];
    assert_eq!(Format::Q4_0.encode_in_parallel(&source, None, &mut bytes, 2, &mut poll), Err("stop"));
    assert!((1..1 << 23).contains(&done.into_inner()));
}
