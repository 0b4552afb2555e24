//! Whole files: round trips, failures part-way, and seeded damage.

use std::fs::{self, File};
use std::io::Cursor;
use std::path::Path;

use ggmlrs_formats::{Header, Item, Items, Kind, Metadata, Model, Number, Progress, Result, Source, Value, write};
use ggmlrs_ggml::{Context, Tensor};
use ggmlrs_runtime::{DType, Elements, Format, error, shape_of};

const NAMES: [&str; 2] = ["model.gguf", "model.safetensors"];

fn metadata() -> Metadata {
    let numbers = |kind: Kind, numbers: &[Number]| kind.encode(numbers.iter().copied()).unwrap();
    let strings = Items::Strings(vec![b"".to_vec(), b"a\0b".to_vec(), b"\xff".to_vec()]);
    let reals = numbers(Kind::F32, &[0.1, -0.0, f64::NEG_INFINITY, f64::NAN].map(Number::Real));
    let mut values = vec![
        (strings.clone(), true),
        (Items::Strings(vec![b"\xfe".to_vec()]), false),
        (Items::Strings(vec![b"12".to_vec()]), false),
        (numbers(Kind::U64, &[Number::Whole(u64::MAX.into())]), false),
        (numbers(Kind::I64, &[Number::Whole(i64::MIN.into())]), true),
        (Items::Arrays(vec![reals, Items::Arrays(vec![strings]), Items::Arrays(vec![])]), true),
    ];
    values.extend(Kind::ALL.map(|kind| (numbers(kind, &[Number::Whole(1)]), false)));
    (0..).zip(values).map(|(index, (items, is_array))| (format!("key{index}"), Value { items, is_array })).collect()
}

fn count_up(first: usize, values: &mut [f64]) {
    (first..).zip(values).for_each(|(position, value)| *value = (position % 101) as f64);
}

fn save(path: &Path, tensors: &[(DType, [usize; 2])], progress: Progress) -> Result<()> {
    let item = |(index, &(dtype, extents))| Item {
        name: format!("t{index}"),
        source: Source::Values(&count_up),
        dtype,
        shape: shape_of(extents),
        axes: 2,
    };
    write(path, &tensors.iter().enumerate().map(item).collect::<Vec<_>>(), &metadata(), 2, progress)
}

fn load(model: &Model, progress: Progress) -> Result<Vec<Tensor>> {
    let tensors = Context::weights(ggmlrs_cpu::device(), model.entries().map(|entry| (&*entry.name, entry.layout)))?;
    model.load(&Vec::from_iter(tensors.iter().map(|tensor| &**tensor as &dyn Elements)), progress)?;
    Ok(tensors)
}

/// The last takes several chunks, both to write and to read.
const LARGE: [(DType, [usize; 2]); 4] =
    [(DType::I8, [3, 1]), (DType::F64, [0, 4]), (DType::BF16, [5, 3]), (DType::F32, [1025, 2100])];

#[test]
fn values_and_metadata_come_back() {
    let folder = tempfile::tempdir().unwrap();
    for path in NAMES.map(|name| folder.path().join(name)) {
        save(&path, &LARGE, &mut |_| Ok(())).unwrap();
        let model = Model::open(&path).unwrap();
        assert_eq!(model.metadata, metadata());
        let tensors = load(&model, &mut |_| Ok(())).unwrap();
        assert_eq!(tensors.len(), LARGE.len());
        for (tensor, (dtype, extents)) in tensors.iter().zip(LARGE) {
            assert_eq!((tensor.layout().dtype, tensor.layout().shape), (dtype, shape_of(extents)));
            let [mut got, mut want] = [(); 2].map(|()| vec![-1.0; tensor.layout().elements()]);
            tensor.read_values(0, &mut got).unwrap();
            count_up(0, &mut want);
            assert!(got == want, "{}", tensor.label());
        }
    }
}

#[test]
fn a_write_that_stops_at_any_point_leaves_only_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(NAMES[0]);
    fs::write(&path, "old").unwrap();
    for stop in 1..100 {
        let mut calls = 0;
        let mut progress = |_| {
            calls += 1;
            if calls == stop { Err(error!(Interrupted, "stopped")) } else { Ok(()) }
        };
        if save(&path, &LARGE, &mut progress).is_ok() {
            return assert!(stop > 5 && Model::open(&path).is_ok());
        }
        assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (b"old".to_vec(), 1));
    }
    panic!("no write came to its end");
}

#[test]
fn a_file_that_changes_during_a_read_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(NAMES[0]);
    for (len, words) in [(2000, "was cut short while"), (1 << 24, "changed while")] {
        save(&path, &LARGE, &mut |_| Ok(())).unwrap();
        let file = File::options().write(true).open(&path).unwrap();
        let mut change = |_| file.set_len(len).map_err(|cause| error!(Internal, "{cause}"));
        let message = load(&Model::open(&path).unwrap(), &mut change).err().unwrap().to_string();
        assert!(message.contains(words), "{message}");
    }
}

fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let at = random.usize(..bytes.len());
    let extreme = [0, 1, 9, 255, 1 << 31, 1 << 32, 1 << 62, u64::MAX][random.usize(..8)].to_le_bytes();
    match random.u8(..8) {
        0 => bytes.truncate(at + 1),
        1 => bytes.insert(at, random.u8(..)),
        2 | 3 => bytes[at] ^= 1 << random.u8(..8),
        4 | 5 => bytes[at] = random.u8(b'0'..=b'9'),
        _ => bytes[at..].iter_mut().zip(&extreme[..random.usize(4..=8)]).for_each(|(byte, new)| *byte = *new),
    }
}

#[test]
fn a_damaged_file_is_refused_or_loads_within_its_length() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    for (name, last) in NAMES.into_iter().zip([DType::Quantised(Format::Q4_0), DType::I16]) {
        let path = folder.path().join(name);
        save(&path, &[(DType::F32, [3, 2]), (DType::F16, [0, 2]), (last, [32, 2])], &mut |_| Ok(())).unwrap();
        let (sound, mut accepted) = (fs::read(&path).unwrap(), 0);
        for _ in 0..20_000 {
            let mut bytes = sound.clone();
            (0..random.usize(1..4)).for_each(|_| mutate(&mut bytes, &mut random));
            let Ok(header) = Header::parse(&mut Cursor::new(&bytes), bytes.len() as u64) else { continue };
            let claimed: u64 = header.entries.iter().map(|entry| entry.bytes.end - entry.bytes.start).sum();
            assert!(claimed < bytes.len() as u64);
            accepted += 1;
            if accepted % 16 == 0 {
                fs::write(&path, &bytes).unwrap();
                assert_eq!(load(&Model::open(&path).unwrap(), &mut |_| Ok(())).unwrap().len(), header.entries.len());
            }
        }
        assert!((200..15_000).contains(&accepted), "{name}: {accepted}");
    }
}

#[test]
fn a_damaged_checkpoint_is_refused_or_loads() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(2));
    let path = folder.path().join("damaged.pth");
    for name in ["views", "types", "nested", "zip64"] {
        let fixture = format!("{}/../../../tests/testthat/fixtures/torch/{name}.pth", env!("CARGO_MANIFEST_DIR"));
        let (sound, mut accepted) = (fs::read(fixture).unwrap(), 0);
        for round in 0..3000 {
            let mut bytes = sound.clone();
            // The pickle comes first, and is reached only while the archive around it is sound.
            if round % 2 == 0 {
                bytes[random.usize(60..700)] = random.u8(..);
            } else {
                mutate(&mut bytes, &mut random);
            }
            let Ok(header) = Header::parse(&mut Cursor::new(&bytes), bytes.len() as u64) else { continue };
            accepted += 1;
            if accepted % 4 == 0 {
                fs::write(&path, &bytes).unwrap();
                assert_eq!(load(&Model::open(&path).unwrap(), &mut |_| Ok(())).unwrap().len(), header.entries.len());
            }
        }
        assert!((100..2900).contains(&accepted), "{name}: {accepted}");
    }
}
