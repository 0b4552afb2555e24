//! The tasks of the known-answer checks, with answers by their definitions, in double.
//!
//! Each has a shape for which its family's kernel is the one that is chosen.

use std::sync::Arc;

use ggmlrs_runtime::fusion::{Fusion, Literal, Operation, Segments, Step, Store};
use ggmlrs_runtime::panel::{Panel, turned};
use ggmlrs_runtime::{DType, Format, Function, Kernel, Layout, Precision, Program, Reduction, Window, shape_of};

use super::family::Family;

/// Errors are relative to the largest answer. A kernel computes in F32 or F64, or rounds operands to bytes or halves.
const FLOAT_ERROR: f64 = 1e-4;
const DOUBLE_ERROR: f64 = 1e-12;
const ROUNDED_ERROR: f64 = 1e-2;

/// A contiguous operand.
pub struct Values {
    pub layout: Layout,
    pub bytes: Vec<u8>,
    /// What the bytes stand for.
    pub numbers: Vec<f64>,
}

impl Values {
    pub fn decoded(layout: Layout, bytes: Vec<u8>) -> Self {
        let mut numbers = vec![0.0; layout.elements()];
        layout.dtype.decode(&bytes, &mut numbers);
        Self { layout, bytes, numbers }
    }

    fn zeros(layout: Layout) -> Self {
        Self::decoded(layout, vec![0; layout.span()])
    }

    fn rounded(layout: Layout, numbers: &[f64]) -> Self {
        let mut bytes = vec![0; layout.span()];
        layout.dtype.encode(numbers, &mut bytes);
        Self::decoded(layout, bytes)
    }

    /// From -1 to 1, without a period. Each `seed` gives others.
    fn scattered<const N: usize>(dtype: DType, extents: [usize; N], seed: usize) -> Self {
        let layout = Layout::packed(dtype, shape_of(extents));
        let number = |index: usize| ((index + seed) as f64 * (index as f64 * 0.618_034 + 0.37)).fract() * 2.0 - 1.0;
        Self::rounded(layout, &Vec::from_iter((0..layout.elements()).map(number)))
    }

    fn rows(&self) -> impl Iterator<Item = &[f64]> {
        self.numbers.chunks(self.layout.shape[0])
    }
}

pub struct Case {
    pub kernel: Kernel,
    pub inputs: Vec<Values>,
    /// What the output holds at the start. Memory that an earlier check left must not pass for an answer.
    pub output: Values,
    /// These are not judged.
    pub further_outputs: Vec<Values>,
    answers: Vec<f64>,
    error: f64,
}

impl Case {
    /// Its output is F64 if its inputs are, and otherwise F32.
    fn new<const N: usize>(kernel: Kernel, inputs: Vec<Values>, extents: [usize; N], answers: Vec<f64>) -> Self {
        let is_double = inputs[0].layout.dtype == DType::F64;
        let (dtype, error) = if is_double { (DType::F64, DOUBLE_ERROR) } else { (DType::F32, FLOAT_ERROR) };
        let layout = Layout::packed(dtype, shape_of(extents));
        Self { kernel, inputs, output: Values::zeros(layout), further_outputs: Vec::new(), answers, error }
    }

    fn with_rounding(self) -> Self {
        Self { error: ROUNDED_ERROR, ..self }
    }

    /// Describes the first of these results that is wrong.
    pub fn judge(&self, results: &[f64]) -> Option<String> {
        let largest = self.answers.iter().filter(|answer| answer.is_finite()).fold(0.0, |most, x| x.abs().max(most));
        let is_right = |got: f64, want: f64| {
            got == want || (got.is_nan() && want.is_nan()) || (got - want).abs() <= self.error * largest
        };
        let (got, want) = results.iter().zip(&self.answers).find(|&(&got, &want)| !is_right(got, want))?;
        Some(format!("it gave {got:.6} where {want:.6} is right"))
    }
}

pub fn cases_of(family: Family) -> Vec<Case> {
    use DType::{BF16, F16, F32, F64};
    const BLOCKS: DType = DType::Quantised(Format::Q4_K);
    // The rows of each operand, and their length.
    const TILED_THIN_AND_NARROW: [[usize; 3]; 3] = [[72, 68, 40], [20, 72, 24], [52, 3, 96]];
    const WIDE_AND_NARROW_BLOCKS: [[usize; 3]; 2] = [[72, 40, 256], [52, 2, 256]];
    const ONE_ROW: [usize; 3] = [52, 1, 256];
    const COOPERATIVE: [usize; 3] = [128, 64, 256];
    match family {
        Family::Elementwise => vec![exponentials(F32)],
        Family::Fusions => vec![sums_of_exponentials(F32)],
        Family::Doubles => vec![exponentials(F64), sums_of_exponentials(F64)],
        Family::Rows => vec![sums(), soft_max()],
        Family::Products => TILED_THIN_AND_NARROW.map(|sizes| product([F32; 2], sizes)).into(),
        Family::DoubleProducts => TILED_THIN_AND_NARROW.map(|sizes| product([F64; 2], sizes)).into(),
        Family::QuantisedProducts => WIDE_AND_NARROW_BLOCKS.map(|sizes| product([BLOCKS, F32], sizes)).into(),
        Family::Panels => vec![cholesky(F32)],
        Family::DoublePanels => vec![cholesky(F64)],
        Family::IntegerDot => (WIDE_AND_NARROW_BLOCKS.into_iter().chain([ONE_ROW]))
            .map(|sizes| product([BLOCKS, F32], sizes).with_rounding())
            .collect(),
        Family::CoopmatF16 => vec![product([F16; 2], COOPERATIVE)],
        Family::CoopmatBf16 => vec![product([BF16; 2], COOPERATIVE)],
        Family::CoopmatSplit => vec![product([F32; 2], COOPERATIVE)],
        Family::CoopmatQuantised => vec![product([BLOCKS, F32], COOPERATIVE).with_rounding()],
        Family::Attention => vec![attention(F16, 2)],
        Family::CoopmatAttention | Family::Coopmat2Attention => vec![attention(F16, 64).with_rounding()],
        Family::TiledAttention => vec![attention(F16, 64), attention_back(F32)],
        Family::CoopmatBf16Attention => [attention(BF16, 64), attention_back(BF16)].map(Case::with_rounding).into(),
        Family::Convolution => vec![convolution([F32; 2]), filter_gradient()],
        Family::Pooling => vec![max_pool()],
        Family::Fourier => vec![fourier()],
        Family::RadixSort => vec![radix_pass()],
        Family::CoopmatConvolution => vec![convolution([F32, F16]).with_rounding()],
        Family::CoopmatBf16Convolution => vec![convolution([BF16; 2])],
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn softened(scores: impl Iterator<Item = f64>) -> Vec<f64> {
    let powers: Vec<f64> = scores.map(f64::exp).collect();
    let total: f64 = powers.iter().sum();
    powers.iter().map(|power| power / total).collect()
}

/// A driver that uses fast math gets the last of these wrong.
fn exponentials(dtype: DType) -> Case {
    let numbers = [0.0, 1.0, -2.5, 0.3, 1e4, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    let x = Values::rounded(Layout::packed(dtype, shape_of([numbers.len()])), &numbers);
    let answers = x.numbers.iter().map(|x| x.exp()).collect();
    Case::new(Kernel::Map(Program::single(Function::Exp, [0.0; 2])), vec![x], [numbers.len()], answers)
}

const ROWS: [usize; 2] = [300, 3];

fn sums_of_exponentials(dtype: DType) -> Case {
    let x = Values::scattered(dtype, ROWS, 0);
    let answers = x.rows().map(|row| row.iter().map(|x| x.exp()).sum()).collect();
    let exponential = Operation::Apply { function: Function::Exp, arguments: [0; 3], scalars: [Literal(0.0); 2] };
    let size = dtype.size();
    let fusion = Fusion {
        shape: x.layout.shape,
        reduced: [true, false, false, false, false],
        segments: Some(Segments { axis: 0, len: ROWS[0] }),
        steps: [Operation::Load(1), exponential].map(|operation| Step { dtype, operation }).into(),
        stores: vec![Store { value: 1, reduction: Some(Reduction::Sum) }],
        strides: vec![[0, size, 0, 0, 0], [size, ROWS[0] * size, 0, 0, 0]],
    };
    Case::new(Kernel::Fused(Arc::new(fusion)), vec![x], [1, ROWS[1]], answers)
}

fn sums() -> Case {
    let x = Values::scattered(DType::F32, ROWS, 0);
    let answers = x.rows().map(|row| row.iter().sum()).collect();
    Case::new(Kernel::Reduce { reduction: Reduction::Sum, scale: 1.0 }, vec![x], [1, ROWS[1]], answers)
}

fn soft_max() -> Case {
    let x = Values::scattered(DType::F32, ROWS, 0);
    let answers = x.rows().flat_map(|row| softened(row.iter().copied())).collect();
    Case::new(Kernel::SoftMax { masked: false }, vec![x], ROWS, answers)
}

fn product(types: [DType; 2], [m, n, depth]: [usize; 3]) -> Case {
    let a = Values::scattered(types[0], [depth, m], 0);
    let b = Values::scattered(types[1], [depth, n], 1);
    let answers = b.rows().flat_map(|right| a.rows().map(|left| dot(left, right))).collect();
    Case::new(Kernel::MatMul(Precision::Mixed), vec![a, b], [m, n], answers)
}

/// The matrix is made from its factor. Its invocations read each other's results, as those of all panels do.
fn cholesky(dtype: DType) -> Case {
    const ORDER: usize = 24;
    let in_upper = |at: usize, value: f64| if at % ORDER <= at / ORDER { value } else { 0.0 };
    // Eighths, whose products are exact.
    let element =
        |at: usize| in_upper(at, if at % ORDER == at / ORDER { 4.0 } else { (at * 7 % 11) as f64 / 8.0 - 0.5 });
    let factor = Vec::from_iter((0..ORDER * ORDER).map(element));
    let column = |number: usize| &factor[number * ORDER..][..ORDER];
    let matrix = Vec::from_iter((0..ORDER * ORDER).map(|at| in_upper(at, dot(column(at % ORDER), column(at / ORDER)))));
    let output = Values::rounded(Layout::packed(dtype, shape_of([ORDER; 2])), &matrix);
    let error = if dtype == DType::F64 { DOUBLE_ERROR } else { FLOAT_ERROR };
    Case {
        kernel: Kernel::Panel(Panel::Cholesky),
        inputs: Vec::new(),
        output,
        further_outputs: Vec::new(),
        answers: factor,
        error,
    }
}

/// With keys and values of this type, as in the next.
fn attention(dtype: DType, queries: usize) -> Case {
    const FEATURES: usize = 64;
    const KEYS: usize = 128;
    const SCALE: f32 = 0.5;
    let q = Values::scattered(DType::F32, [FEATURES, queries], 0);
    let [k, v] = [1, 2].map(|seed| Values::scattered(dtype, [FEATURES, KEYS], seed));
    let mut answers = Vec::new();
    for query in q.rows() {
        let weights = softened(k.rows().map(|key| f64::from(SCALE) * dot(query, key)));
        let weighted =
            |feature: usize| v.rows().zip(&weights).map(|(value, weight)| value[feature] * weight).sum::<f64>();
        answers.extend((0..FEATURES).map(weighted));
    }
    Case::new(Kernel::Attention { scale: SCALE, soft_cap: 0.0 }, vec![q, k, v], [FEATURES, queries], answers)
}

fn attention_back(dtype: DType) -> Case {
    const FEATURES: usize = 64;
    const ROWS: usize = 64;
    const SCALE: f64 = 0.5;
    let inputs =
        [0, 1, 2, 3].map(|at| Values::scattered(if at % 3 == 0 { DType::F32 } else { dtype }, [FEATURES, ROWS], at));
    let [q, k, v, g] = &inputs;
    // The rows of the queries' gradient, then the keys' and the values'.
    let mut answers = vec![0.0; 3 * ROWS * FEATURES];
    let mut add_to_row = |row: usize, factor: f64, terms: &[f64]| {
        answers[row * FEATURES..].iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
    };
    for (at, (query, cotangent)) in q.rows().zip(g.rows()).enumerate() {
        let weights = softened(k.rows().map(|key| SCALE * dot(query, key)));
        let slopes = Vec::from_iter(v.rows().map(|value| dot(cotangent, value)));
        let mean = dot(&weights, &slopes);
        for (other, key) in k.rows().enumerate() {
            let share = SCALE * weights[other] * (slopes[other] - mean);
            add_to_row(at, share, key);
            add_to_row(ROWS + other, share, query);
            add_to_row(2 * ROWS + other, weights[other], cotangent);
        }
    }
    Case::new(Kernel::AttentionBack { scale: SCALE as f32 }, inputs.into(), [FEATURES, 3 * ROWS], answers)
}

/// Windows of 3 × 3, without padding, on one image.
const WINDOW: Window = Window { axes: 2, size: [3; 2], stride: [1; 2], dilation: [1; 2], padding: [0; 2] };
const SIDE: usize = 14;
const RESULTS: usize = SIDE - 2;
const CHANNELS: usize = 4;
const FILTERS: usize = 8;

/// The taps of all channels, for each position of the window.
fn patches(image: &Values) -> Vec<Vec<f64>> {
    let patch = |pixel: usize| {
        let at = |tap: usize| pixel % RESULTS + tap % 3 + SIDE * (pixel / RESULTS + tap / 3 % 3 + SIDE * (tap / 9));
        Vec::from_iter((0..9 * image.layout.shape[2]).map(|tap| image.numbers[at(tap)]))
    };
    (0..RESULTS * RESULTS).map(patch).collect()
}

fn convolution([image_type, weight_type]: [DType; 2]) -> Case {
    let image = Values::scattered(image_type, [SIDE, SIDE, CHANNELS], 0);
    let filters = Values::scattered(weight_type, [9 * CHANNELS, FILTERS], 1);
    let patches = patches(&image);
    let answers = filters.rows().flat_map(|filter| patches.iter().map(|patch| dot(patch, filter))).collect();
    Case::new(Kernel::Convolve(WINDOW), vec![image, filters], [RESULTS, RESULTS, FILTERS], answers)
}

fn filter_gradient() -> Case {
    let cotangent = Values::scattered(DType::F32, [RESULTS, RESULTS, FILTERS], 1);
    let image = Values::scattered(DType::F32, [SIDE, SIDE, CHANNELS], 0);
    let patches = &patches(&image);
    let of_tap = |plane: &[f64], tap: usize| patches.iter().zip(plane).map(|(patch, g)| patch[tap] * g).sum::<f64>();
    let planes = cotangent.numbers.chunks(RESULTS * RESULTS);
    let answers = planes.flat_map(|plane| (0..9 * CHANNELS).map(move |tap| of_tap(plane, tap))).collect();
    Case::new(Kernel::FilterGradient(WINDOW), vec![cotangent, image], [9 * CHANNELS, FILTERS], answers)
}

fn max_pool() -> Case {
    let image = Values::scattered(DType::F32, [SIDE, SIDE], 0);
    let answers = patches(&image).into_iter().map(|patch| patch.into_iter().fold(f64::MIN, f64::max)).collect();
    Case::new(Kernel::MaxPool(WINDOW), vec![image], [RESULTS, RESULTS], answers)
}

/// The real parts, for a length with an even radix and an odd one.
fn fourier() -> Case {
    const LEN: usize = 56;
    let [real, imaginary] = [0, 1].map(|seed| Values::scattered(DType::F32, [LEN], seed));
    let term = |frequency: usize, at: usize| {
        let [cosine, sine] = turned(frequency * at % LEN, LEN);
        real.numbers[at] * cosine + imaginary.numbers[at] * sine
    };
    let answers = (0..LEN).map(|frequency| (0..LEN).map(|at| term(frequency, at)).sum()).collect();
    let case = Case::new(Kernel::Fourier, vec![real, imaginary], [1, LEN], answers);
    Case { further_outputs: vec![Values::zeros(case.output.layout)], ..case }
}

/// Keys of one byte, in more than one tile.
fn radix_pass() -> Case {
    const LEN: usize = 5000;
    let layout = Layout::packed(DType::I32, shape_of([LEN]));
    let key = |at: usize| at * at % 251;
    let mut order = Vec::from_iter(0..LEN);
    order.sort_by_key(|&at| key(at));
    let keys = Values::rounded(layout, &Vec::from_iter((0..LEN).map(|at| key(at) as f64)));
    let answers = order.into_iter().map(|at| at as f64).collect();
    let case = Case::new(Kernel::RadixPass { pass: 0, descending: false }, vec![keys], [LEN], answers);
    Case { output: Values::zeros(layout), error: 0.0, ..case }
}
