//! Whatever a file holds, reading it gives a model or an error.

use ggmlrs_ir::{DType, Function, Graph, TensorType, shape_of};
use ggmlrs_onnx::{Element, OnnxFile, Port, Source, Traced, write};

/// The values of all its weights, or why there are none.
fn weights_in(bytes: &[u8]) -> Result<Vec<f64>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let opened = OnnxFile::open(file.path()).map_err(|error| format!("{error:?}"))?;
    let mut all = Vec::new();
    for tensor in &opened.model.graph.as_ref().unwrap().initializers {
        if let Some(values) = opened.values(tensor).map_err(|error| format!("{error:?}"))? {
            let mut keep = |_, piece: &[f64]| {
                all.extend(piece);
                Ok(())
            };
            values.read(&mut keep).unwrap();
        }
    }
    Ok(all)
}

/// A model that multiplies by these weights.
fn model_of(weights: &[f64]) -> Vec<u8> {
    let of = TensorType::new(DType::F32, shape_of([weights.len()]));
    let graph = Graph::of_formula([of, of], |_, x| vec![x[0].zip(Function::Mul, x[1])]).unwrap();
    let port =
        |name: &str| vec![Port { name: name.into(), element: Element::Real(DType::F32), dims: vec![weights.len()] }];
    let sources = vec![Source::Input(0), Source::Constant(weights.into())];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    write([Ok(Traced { graph, sources, inputs: port("x"), outputs: port("y") })].into_iter(), &[], &path).unwrap();
    std::fs::read(path).unwrap()
}

fn quarters(count: usize) -> Vec<f64> {
    (0..count).map(|position| (position * position % 1009) as f64 / 4.0).collect()
}

#[test]
fn weights_come_back_whole_across_windows_and_pieces() {
    for count in [3, 16_370, 16_384, 300_000] {
        assert!(weights_in(&model_of(&quarters(count))) == Ok(quarters(count)), "{count}");
    }
}

#[test]
fn every_cut_is_refused_and_no_change_panics() {
    let bytes = model_of(&quarters(5));
    assert!((0..bytes.len()).all(|len| weights_in(&bytes[..len]).is_err()));
    let mut rng = fastrand::Rng::with_seed(1);
    let is_refused = |_: &usize| {
        let mut damaged = bytes.clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..damaged.len());
            damaged.splice(at..at + rng.usize(0..2), std::iter::repeat_n(rng.u8(..), [1, 1, 9][rng.usize(..3)]));
        }
        weights_in(&damaged).is_err()
    };
    assert!((0..10_000).filter(is_refused).count() > 5000);
}

#[test]
fn too_many_messages_are_refused() {
    let empty_opsets = [8 << 3 | 2, 0].repeat(1 << 23);
    assert!(weights_in(&empty_opsets).unwrap_err().contains("keys and values"));
}

#[test]
fn deep_nesting_is_refused() {
    let within = |tag: u8, inner: Vec<u8>| {
        let mut outer = vec![tag << 3 | 2];
        prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [outer, inner].concat()
    };
    let graph = (0..1000).fold(Vec::new(), |graph, _| within(1, within(5, within(6, graph))));
    assert!(weights_in(&within(7, graph)).unwrap_err().contains("recursion limit"));
}
