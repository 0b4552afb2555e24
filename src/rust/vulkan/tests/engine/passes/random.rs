//! Random programs, with their values worked out in double as they are built.

use fastrand::Rng;
use ggmlrs_ir::DType::{F32, F64, I32};
use ggmlrs_ir::Function::*;
use ggmlrs_ir::{Builder, Graph, Op, Precision, Reduction, Shape, TensorType, Term, shape_of, with_extent};

use crate::tasks::places;

type Binary = fn(f64, f64) -> f64;

pub struct Program {
    pub graph: Graph,
    pub inputs: Vec<Vec<f64>>,
    pub outputs: Vec<Vec<f64>>,
}

#[derive(Clone)]
struct Twin<'a> {
    term: Term<'a>,
    shape: Shape,
    values: Vec<f64>,
}

impl<'a> Twin<'a> {
    fn new(term: Term<'a>, element: impl Fn(Shape) -> f64) -> Self {
        Self { term, shape: term.shape(), values: places(term.shape()).map(element).collect() }
    }

    /// It broadcasts.
    fn at(&self, position: Shape) -> f64 {
        let mut index = 0;
        for axis in [4, 3, 2, 1, 0] {
            index = index * self.shape[axis] + position[axis] % self.shape[axis];
        }
        self.values[index]
    }

    fn mapped(&self, term: Term<'a>, function: impl Fn(f64) -> f64) -> Self {
        Self::new(term, |position| function(self.at(position)))
    }

    /// Values stay near 1, so that one tolerance suits all.
    fn squashed(&self) -> Self {
        self.mapped(self.term.apply(Tanh), f64::tanh)
    }
}

fn larger(x: f64, y: f64) -> f64 {
    if x.is_nan() || y.is_nan() { f64::NAN } else { x.max(y) }
}

struct Generator<'a> {
    builder: &'a Builder,
    random: Rng,
    inputs: Vec<Vec<f64>>,
    pool: Vec<Twin<'a>>,
}

impl<'a> Generator<'a> {
    fn input(&mut self, shape: Shape) -> Twin<'a> {
        let dtype = if self.random.u8(..6) == 0 { F64 } else { F32 };
        let mut values = Vec::from_iter(places(shape).map(|_| f64::from(2.0 * self.random.f32() - 1.0)));
        if values.len() > 100 && self.random.u8(..8) == 0 {
            let position = self.random.usize(..values.len());
            values[position] = f64::NAN;
        }
        self.inputs.push(values.clone());
        Twin { term: self.builder.input(TensorType::new(dtype, shape)), shape, values }
    }

    /// An earlier value that broadcasts against this shape if there is one, and otherwise a new input.
    fn partner(&mut self, shape: Shape) -> Twin<'a> {
        let broadcasts = |twin: &&Twin| {
            let own = twin.term.shape();
            let elements: usize = (0..5).map(|axis| own[axis].max(shape[axis])).product();
            elements <= shape.iter().product::<usize>().max(50_000)
                && (0..5).all(|axis| own[axis] == shape[axis] || own[axis].min(shape[axis]) == 1)
        };
        let earlier = self.random.choice(Vec::from_iter(self.pool.iter().filter(broadcasts))).cloned();
        let part = shape.map(|extent| if self.random.u8(..3) == 0 { 1 } else { extent });
        earlier.filter(|_| self.random.u8(..4) > 0).unwrap_or_else(|| self.input(part))
    }

    fn unary(&mut self, a: &Twin<'a>) -> Twin<'a> {
        let x = a.term;
        let one = x.constant(1.0);
        match self.random.u8(..12) {
            0 => a.mapped(-x, |x| -x),
            1 => a.mapped(x.affine(0.5, 0.25), |x| 0.5 * x + 0.25),
            2 => a.mapped(x.apply(Exp).apply(Log1p), |x| x.exp().ln_1p()).squashed(),
            3 => a.mapped(one / (one + (-x).apply(Exp)), |x| 1.0 / (1.0 + (-x).exp())),
            4 => a.mapped(x.apply(Exp) / (x.apply(Exp) + one), |x| x.exp() / (x.exp() + 1.0)),
            5 => a.mapped((one - x.apply(Sigmoid)).apply(Log), |x| -x.exp().ln_1p()).squashed(),
            6 => {
                let exponent = f64::from(self.random.i8(-7..=7)) / 2.0;
                let power = (x.squared() + 1.0).zip(Pow, x.constant(exponent));
                a.mapped(power, |x| (x * x + 1.0).powf(exponent)).squashed()
            }
            7 => a.mapped(x * one, |x| x),
            8 => a.mapped(x.cast(if x.dtype() == F32 { F64 } else { F32 }), |x| x),
            9 => a.mapped(x.replace_nan(0.5), |x| if x.is_nan() { 0.5 } else { x }),
            10 => a.mapped(x.copied(), |x| x),
            _ => a.mapped(x.apply(Sin), f64::sin),
        }
    }

    fn binary(&mut self, a: &Twin<'a>) -> Twin<'a> {
        let b = self.partner(a.term.shape());
        let rows: [(_, Binary); 4] = [(Add, |x, y| x + y), (Sub, |x, y| x - y), (Mul, |x, y| x * y), (Max, larger)];
        let (function, reference) = rows[self.random.usize(..rows.len())];
        let result = Twin::new(a.term.zip(function, b.term), |at| reference(a.at(at), b.at(at)));
        if matches!(function, Add | Sub) { result.squashed() } else { result }
    }

    fn rearranged(&mut self, a: &Twin<'a>) -> Twin<'a> {
        let (x, shape) = (a.term, a.term.shape());
        let axis = self.random.usize(..3);
        let extent = shape[axis];
        match self.random.u8(..7) {
            0 | 1 => {
                let other = self.random.usize(..3);
                Twin::new(x.swapped(axis, other), |mut at| {
                    at.swap(axis, other);
                    a.at(at)
                })
            }
            2 => {
                let len = self.random.usize(extent.div_ceil(2)..=extent);
                let start = self.random.usize(..=extent - len);
                Twin::new(x.slice(axis, start, len), |at| a.at(with_extent(at, axis, at[axis] + start)))
            }
            3 => {
                let count = a.values.len();
                let divisors = Vec::from_iter((1..=count).filter(|&divisor| count.is_multiple_of(divisor)));
                let rows = divisors[self.random.usize(..divisors.len())];
                let term = x.reshaped([rows, count / rows]);
                Twin { term, shape: term.shape(), values: a.values.clone() }
            }
            4 if a.values.len() < 5000 => Twin::new(x.tiled(x.shape_with(axis, 3 * extent)), |at| a.at(at)),
            5 if extent > 1 => {
                let parts = [x.slice(axis, 1, extent - 1), x.slice(axis, 0, 1)];
                Twin::new(Term::concat(&parts, axis), |at| a.at(with_extent(at, axis, at[axis] + 1)))
            }
            _ => {
                let picks = Vec::from_iter((0..extent + 1).map(|_| self.random.usize(..extent)));
                self.inputs.push(picks.iter().map(|&pick| pick as f64 + 1.0).collect());
                let indices = (self.builder.input(TensorType::new(F64, shape_of([picks.len()]))) - 1.0).cast(I32);
                Twin::new(x.gather(axis, indices), |at| a.at(with_extent(at, axis, picks[at[axis]])))
            }
        }
    }

    fn reduced(&mut self, a: &Twin<'a>) -> Twin<'a> {
        let whole = a.term.shape();
        let shape = whole.map(|extent| if self.random.bool() { 1 } else { extent });
        let terms: Shape = std::array::from_fn(|axis| whole[axis] / shape[axis]);
        let elements =
            |at: Shape| places(terms).map(move |term| a.at(std::array::from_fn(|axis| at[axis] + term[axis])));
        if self.random.u8(..3) == 0 {
            return Twin::new(a.term.reduce(Reduction::Max, shape), |at| elements(at).fold(f64::NEG_INFINITY, larger));
        }
        let count = terms.iter().product::<usize>() as f64;
        Twin::new(a.term.reduce(Reduction::Sum, shape) * count.recip(), |at| elements(at).sum::<f64>() / count)
    }

    fn product(&mut self, a: &Twin<'a>) -> Twin<'a> {
        let [depth, rows, batches, ..] = a.term.shape();
        let columns = if rows * batches > 2000 { 1 } else { [1, 1, 3, 20][self.random.usize(..4)] };
        let b = self.input(shape_of([depth, columns, batches]));
        let is_distance = self.random.bool();
        let op = if is_distance { Op::Distance } else { Op::MatMul(Precision::Exact) };
        let term = |x: f64, y: f64| if is_distance { (x - y).powi(2) } else { x * y };
        let mean = a.term.then_with(op, b.term.cast(a.term.dtype())) * (depth as f64).recip();
        let sum = |[m, n, batch, ..]: Shape| {
            (0..depth).map(|k| term(a.at([k, m, batch, 0, 0]), b.at([k, n, batch, 0, 0]))).sum::<f64>()
        };
        Twin::new(mean, |at| sum(at) / depth as f64).squashed()
    }

    fn grow(&mut self) {
        let back = if self.random.bool() { 0 } else { self.random.usize(..self.pool.len().min(5)) };
        let a = self.pool[self.pool.len() - 1 - back].clone();
        let twin = match self.random.u8(..16) {
            0..4 => self.unary(&a),
            4..9 => self.binary(&a),
            9..13 => self.rearranged(&a),
            13..15 => self.reduced(&a),
            _ => self.product(&a),
        };
        self.pool.push(twin);
    }
}

/// Shapes that come in aligned fours and that do not, with short and long axes.
const SHAPES: [[usize; 3]; 8] =
    [[8, 12, 2], [7, 5, 3], [36, 20, 1], [3, 700, 1], [1031, 3, 1], [600, 1, 1], [64, 72, 1], [33, 1, 19]];

/// These are large enough to be cut into strips.
const LARGE_SHAPES: [[usize; 3]; 5] = [[20_011, 6, 1], [9, 12_000, 1], [330, 330, 1], [40, 700, 4], [100_000, 1, 1]];

pub fn program(seed: u64, steps: usize) -> Program {
    program_from(SHAPES[seed as usize % SHAPES.len()], seed, steps)
}

/// Most of its tasks are tiny enough for a scalar program, and some are not.
pub fn tiny_program(seed: u64, steps: usize) -> Program {
    const TINY_SHAPES: [[usize; 3]; 4] = [[1, 1, 1], [3, 1, 1], [2, 2, 1], [3, 2, 2]];
    program_from(TINY_SHAPES[seed as usize % TINY_SHAPES.len()], seed, steps)
}

pub fn large_program(seed: u64, steps: usize) -> Program {
    program_from(LARGE_SHAPES[seed as usize % LARGE_SHAPES.len()], seed, steps)
}

fn program_from(extents: [usize; 3], seed: u64, steps: usize) -> Program {
    let builder = Builder::new();
    let mut generator =
        Generator { builder: &builder, random: Rng::with_seed(seed), inputs: Vec::new(), pool: Vec::new() };
    let first = generator.input(shape_of(extents));
    generator.pool.push(first);
    (0..steps).for_each(|_| generator.grow());

    let Generator { mut random, inputs, pool, .. } = generator;
    let mut results: Vec<&Twin> = Vec::new();
    for (number, twin) in pool.iter().enumerate().skip(1) {
        let is_new = results.iter().all(|other| other.term.value() != twin.term.value());
        if is_new && (number == steps || random.u8(..5) == 0) {
            results.push(twin);
        }
    }
    // An input cannot be an output, and a copy also leaves its source to be fused.
    let output = |twin: &&Twin| {
        if random.bool() || twin.term.value() == pool[0].term.value() { twin.term.copied() } else { twin.term }.value()
    };
    let values = results.iter().map(output).collect();
    let outputs = results.iter().map(|twin| twin.values.clone()).collect();
    drop(pool);
    Program { graph: builder.finish(values).unwrap(), inputs, outputs }
}
