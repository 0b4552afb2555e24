//! The calls that run the steps of a fusion, and the words of the record that they read.

use std::collections::HashSet;

use ggmlrs_runtime::fusion::{Fusion, Literal, Operation, Step, axis_bits};
use ggmlrs_runtime::{DType, Function, RANK, Reduction, Shape};

use super::link::Argument::{self, Constant};
use super::link::{Body, Loop};
use crate::kernels::operands::words;

/// Which elements of an operand the lanes of one invocation touch.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    One,
    /// Four neighbours, which are aligned.
    Quad,
    Each,
}

/// An operand, as the shader's functions take it.
pub struct Described {
    /// Where its address and strides stand in the record.
    pub at: usize,
    pub dtype: DType,
    pub spread: Spread,
}

/// An operand's address, and its stride in elements along each axis where it has one.
#[derive(Clone, Copy)]
struct Cursor {
    address: Argument,
    strides: [Option<Argument>; RANK],
}

/// The result of a step.
#[derive(Clone)]
struct Value {
    /// A NaN in it may have lost its payload.
    raw: Argument,
    /// The values whose NaN would make it NaN, in the order in which they count. There are none if `raw` is exact.
    sources: Vec<Argument>,
}

struct Writer<'a> {
    fusion: &'a Fusion,
    operands: &'a [Described],
    record: &'a mut Vec<u32>,
    body: Body,
    cursors: Vec<Cursor>,
    /// For each step, what it needs from the record.
    settings: Vec<Argument>,
    values: Vec<Option<Value>>,
    /// For each step, whether the payloads of its NaN can reach an output.
    keeps_payloads: Vec<bool>,
}

fn named(function: &str, dtype: DType) -> String {
    format!("{function}_{}", dtype.name())
}

/// Whether any NaN among its arguments makes it NaN. The others choose among their arguments.
fn is_strict(function: Function) -> bool {
    use Function::{And, Chain, Fill, IsNan, Or, Pow, Select};
    !matches!(function, Fill | And | Or | IsNan | Pow | Chain | Select)
}

/// It adds the scalars to `record`.
pub fn body_of(fusion: &Fusion, operands: &[Described], record: &mut Vec<u32>) -> Body {
    let mut body = Body::default();
    body.call("begin", &[]);
    let cursor = |(operand, strides): (&Described, &Shape)| Cursor {
        address: body.call("pair", &[Constant(operand.at as u32)]),
        strides: std::array::from_fn(|axis| match strides[axis] {
            0 => None,
            stride if axis == 0 && stride == operand.dtype.size() => Some(Constant(1)),
            _ => Some(body.call("word", &[Constant((operand.at + 2 + axis) as u32)])),
        }),
    };
    let cursors = operands.iter().zip(&fusion.strides).map(cursor).collect();
    let values = vec![None; fusion.steps.len()];
    let keeps_payloads = steps_keeping_payloads(fusion);
    let mut writer = Writer { fusion, operands, record, body, cursors, settings: Vec::new(), values, keeps_payloads };
    writer.settings = fusion.steps.iter().map(|step| writer.setting(step)).collect();
    writer.all_steps();
    writer.body
}

/// A sum does not keep payloads, here or in the kernel for reductions.
fn steps_keeping_payloads(fusion: &Fusion) -> Vec<bool> {
    let mut keeps = vec![false; fusion.steps.len()];
    fusion.stores.iter().for_each(|store| keeps[store.value] |= store.reduction != Some(Reduction::Sum));
    for (number, step) in fusion.steps.iter().enumerate().rev() {
        let passes_on =
            step.dtype != DType::I32 && !matches!(step.operation, Operation::Apply { function: Function::IsNan, .. });
        if keeps[number] && passes_on {
            step.arguments().iter().for_each(|&argument| keeps[argument] = true);
        }
    }
    keeps
}

impl Writer<'_> {
    /// All are read before the loop, where a load from the record can crash lavapipe.
    fn setting(&mut self, step: &Step) -> Argument {
        let at = Constant(self.record.len() as u32);
        match step.operation {
            Operation::Gather { table, stride, count, .. } => {
                self.record.extend([count as u32, (stride / self.operands[table].dtype.size()) as u32]);
                self.body.call("pair", &[at])
            }
            Operation::Apply { scalars, .. } => {
                for Literal(scalar) in scalars {
                    match step.dtype {
                        DType::F64 => self.record.extend(words(scalar.to_bits())),
                        _ => self.record.push(DType::narrow(scalar).to_bits()),
                    }
                }
                self.body.call(named("scalars", step.dtype), &[at])
            }
            Operation::Load(_) | Operation::Convert(_) => at,
        }
    }

    /// Calls the `load`, `gather` or `store` that suits an operand, at the current position. `rest` are the arguments
    /// after those that say where.
    fn access(&mut self, action: &str, operand: usize, rest: &[Argument]) -> Argument {
        let Described { dtype, spread, .. } = self.operands[operand];
        let Cursor { address, strides } = self.cursors[operand];
        let mut first = Constant(0);
        for (axis, stride) in strides.into_iter().enumerate().skip(usize::from(spread != Spread::One)) {
            if let Some(stride) = stride {
                first = self.body.call("along", &[first, Constant(axis as u32), stride]);
            }
        }
        let (name, stride) = match spread {
            Spread::One => ("one", None),
            Spread::Quad => ("quad", None),
            Spread::Each => ("each", strides[0].or(Some(Constant(0)))),
        };
        let arguments = [&[address, first], stride.as_slice(), rest].concat();
        self.body.call(named(&format!("{action}_{name}"), dtype), &arguments)
    }

    fn all_steps(&mut self) {
        let fusion = self.fusion;
        let reduced = axis_bits(fusion.reduced);
        let varying = fusion.varying_axes();
        let steps = |repeated: bool| {
            (0..varying.len()).filter(|&number| (varying[number] & reduced != 0) == repeated).collect::<Vec<_>>()
        };
        let reductions: Vec<_> = (fusion.outputs())
            .filter_map(|(operand, store)| Some((operand, store.value, Constant(store.reduction?.function() as u32))))
            .collect();
        let dtype = |value: usize| fusion.steps[value].dtype;

        steps(false).into_iter().for_each(|number| self.step(number));
        let mut variables = Vec::new();
        for &(_, value, function) in &reductions {
            variables.push([self.body.calls.len(), 0]);
            self.body.call(named("empty", dtype(value)), &[function]);
        }
        let first = self.body.calls.len();
        if reduced != 0 {
            self.body.call("advance", &[]);
        }
        steps(true).into_iter().for_each(|number| self.step(number));
        for (operand, store) in fusion.outputs().filter(|(_, store)| store.reduction.is_none()) {
            let value = self.exact(store.value);
            self.access("store", operand, &[value]);
        }
        for (variable, &(_, value, function)) in reductions.iter().enumerate() {
            let term = self.exact(value);
            variables[variable][1] = self.body.calls.len();
            self.body.call(named("add_term", dtype(value)), &[function, Argument::Variable(variable), term]);
        }
        self.body.repeated = (reduced != 0).then_some(Loop { calls: first..self.body.calls.len(), variables });
        if reduced != 0 {
            self.body.call("end_terms", &[]);
        }
        for (variable, &(operand, value, function)) in reductions.iter().enumerate() {
            let result = self.body.call(named("finish", dtype(value)), &[function, Argument::Variable(variable)]);
            self.access("store", operand, &[result]);
        }
    }

    fn value(&self, number: usize) -> &Value {
        self.values[number].as_ref().expect("a step comes after its arguments")
    }

    /// A value, with the payloads of its NaN restored. Doing that only here, and not after each step, keeps a long
    /// formula from being several times as slow.
    fn exact(&mut self, number: usize) -> Argument {
        let Value { mut raw, sources } = self.value(number).clone();
        for source in sources.into_iter().rev() {
            raw = self.body.call(named("keep_nan", self.fusion.steps[number].dtype), &[raw, source]);
        }
        self.values[number] = Some(Value { raw, sources: Vec::new() });
        raw
    }

    fn step(&mut self, number: usize) {
        let Step { dtype, operation } = self.fusion.steps[number];
        let setting = self.settings[number];
        let mut sources = Vec::new();
        let raw = match operation {
            Operation::Load(input) => self.access("load", input, &[]),
            Operation::Gather { table, index, .. } => self.access("gather", table, &[self.value(index).raw, setting]),
            Operation::Convert(source) => {
                let value = self.exact(source);
                self.body.call(named(&named("from", self.fusion.steps[source].dtype), dtype), &[value])
            }
            Operation::Apply { function: Function::Fill, .. } => {
                self.body.call(named("apply_FILL", dtype), &[setting; 3])
            }
            Operation::Apply { function: Function::Select, arguments: [test, x, y], .. } => {
                let arguments = [self.value(test).raw, self.exact(x), self.exact(y)];
                self.body.call(named("select", dtype), &arguments)
            }
            Operation::Apply { function, arguments: [x, y, _], scalars } => {
                let [x, y] = [x, y].map(|argument| {
                    if !is_strict(function) {
                        return self.exact(argument);
                    }
                    let Value { raw, sources: own } = self.value(argument).clone();
                    sources.extend(if own.is_empty() { vec![raw] } else { own });
                    raw
                });
                if function == Function::Scale && scalars.iter().any(|scalar| scalar.0.is_nan()) {
                    let scalar = if scalars[0].0.is_nan() { scalars[0] } else { scalars[1] };
                    let operation =
                        Operation::Apply { function: Function::Fill, arguments: [0; 3], scalars: [scalar; 2] };
                    let setting = self.setting(&Step { dtype, operation });
                    sources.push(self.body.call(named("apply_FILL", dtype), &[setting; 3]));
                }
                self.apply(function, dtype, [x, y, setting])
            }
        };
        let mut seen = HashSet::new();
        sources.retain(|&source| self.keeps_payloads[number] && seen.insert(source));
        self.values[number] = Some(Value { raw, sources });
    }

    fn apply(&mut self, function: Function, dtype: DType, arguments: [Argument; 3]) -> Argument {
        // The two divisions are rare, but are rows of `shaders/table.glsl`.
        if function.is_rare() && !matches!(function, Function::Mod | Function::FloorDiv) {
            return self.body.call(named("rare", dtype), &[&[Constant(function as u32)], &arguments[..]].concat());
        }
        self.body.call(named(&format!("apply_{}", function.name()), dtype), &arguments)
    }
}
