//! Turns the steps of a fusion into actions on blocks, and gives each value a buffer.

use ggmlrs_runtime::fusion::{Fusion, Operation, Step, Store};
use ggmlrs_runtime::{DType, Task};

use super::arithmetic::Arithmetic;
use crate::kernels::line::UNCACHED_BYTES;
use crate::memory::Address;
use crate::simd::MAX_LANES;

/// The buffers in use should fit this much of the first-level cache.
const CACHE_BYTES: usize = 20 << 10;
const MIN_BLOCK: usize = 128;
const MAX_BLOCK: usize = 512;
/// Operands that are larger together are not likely to be in a cache, and the larger of them are fetched ahead.
const CACHED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Action {
    /// Runs the step with this number.
    Compute(usize),
    /// Does the store with this number.
    Store(usize),
    /// Asks for a later block of an operand.
    Prefetch(usize),
}

#[derive(Clone, Copy)]
pub struct Value {
    pub step: Step,
    /// Otherwise all its lanes are equal, and only one vector of them is kept.
    pub is_wide: bool,
    /// Where its buffer starts, in bytes.
    pub buffer: usize,
    /// An output in which it may be computed, so that storing it takes no copy.
    pub output: Option<usize>,
    /// The loop that computes it in place of its step, and perhaps one of its arguments too.
    pub arithmetic: Option<Arithmetic>,
    /// It is such an argument, and so has no action and no buffer.
    is_passed_on: bool,
}

impl Value {
    fn arguments(&self) -> &[usize] {
        match &self.arithmetic {
            _ if self.is_passed_on => &[],
            Some(arithmetic) => &arithmetic.arguments,
            None => self.step.arguments(),
        }
    }
}

pub struct Program {
    pub values: Vec<Value>,
    /// Each store, after its operand.
    pub stores: Vec<(usize, Store)>,
    /// The actions that give the same at every position, and the others.
    pub once: Vec<Action>,
    pub each: Vec<Action>,
    /// The most positions that are worked on at a time.
    pub block: usize,
    /// Of all the buffers.
    pub bytes: usize,
    /// Whether its outputs are stored past the caches.
    pub bypasses_caches: bool,
}

impl Program {
    pub fn new(task: &Task<Address>, fusion: &Fusion) -> Self {
        let varying = fusion.varying_axes();
        let stores: Vec<(usize, Store)> = fusion.outputs().collect();
        let value = |(&step, axes): (&Step, &u32)| Value {
            step,
            is_wide: axes & 1 == 1,
            buffer: 0,
            output: None,
            arithmetic: Arithmetic::of(&step),
            is_passed_on: false,
        };
        let mut values: Vec<Value> = fusion.steps.iter().zip(&varying).map(value).collect();
        stores.iter().for_each(|(_, store)| values[store.value].is_wide = true);
        while spread_widths(&mut values) {}
        pair_arithmetic(&mut values, &fusion.stores, &varying);

        let bypasses_caches = task.outputs().map(|output| output.layout.span()).sum::<usize>() >= UNCACHED_BYTES;
        let mut once = Vec::new();
        let mut each = Vec::new();
        for (number, value) in values.iter_mut().enumerate().filter(|(_, value)| !value.is_passed_on) {
            if varying[number] == 0 { &mut once } else { &mut each }.push(Action::Compute(number));
            for (index, &(operand, store)) in stores.iter().enumerate().filter(|(_, (_, store))| store.value == number)
            {
                each.push(Action::Store(index));
                if store.reduction.is_none() && varying[number] != 0 && !bypasses_caches {
                    value.output = Some(operand);
                }
            }
        }
        let spans: Vec<usize> = task.operands().map(|operand| operand.layout.span()).collect();
        let is_large = spans.iter().sum::<usize>() > CACHED_BYTES;
        let is_fetched = |&operand: &usize| {
            let store = stores.iter().find(|store| store.0 == operand);
            let is_cached = store.is_none_or(|(_, store)| store.reduction.is_none() && !bypasses_caches);
            is_large && is_cached && spans[operand] > CACHED_BYTES / 8 && fusion.strides[operand][0] > 0
        };
        let streams: Vec<usize> = (0..spans.len()).filter(is_fetched).collect();
        // They are spread over the work, since memory would otherwise be idle during it.
        let actions = each.len();
        for (index, &operand) in streams.iter().enumerate().rev() {
            each.insert((index + 1) * actions / (streams.len() + 1), Action::Prefetch(operand));
        }

        let count = assign_buffers(&mut values, &varying);
        let size = if values.iter().any(|value| value.step.dtype == DType::F64) { 8 } else { 4 };
        let fitting = (CACHE_BYTES / (size * count.max(1))).clamp(MIN_BLOCK, MAX_BLOCK) / MAX_LANES * MAX_LANES;
        let block = fitting.min(fusion.segment_shape()[0].next_multiple_of(MAX_LANES));
        let mut bytes = count * block * size;
        for value in &mut values {
            if value.is_wide {
                value.buffer *= block * size;
            } else {
                value.buffer = bytes;
                bytes += MAX_LANES * size;
            }
        }
        Self { values, stores, once, each, block, bytes, bypasses_caches }
    }
}

/// Makes wide what reads a wide value, and what a wide conversion reads. The other steps can be wide with an argument
/// that is not. Says whether anything changed.
fn spread_widths(values: &mut [Value]) -> bool {
    let mut has_changed = false;
    for number in 0..values.len() {
        let Value { step, is_wide, .. } = values[number];
        let takes_narrow = !matches!(step.operation, Operation::Convert(_));
        for &argument in step.arguments() {
            if values[argument].is_wide != is_wide && !(is_wide && takes_narrow) {
                values[number].is_wide = true;
                values[argument].is_wide = true;
                has_changed = true;
                break;
            }
        }
    }
    has_changed
}

/// Has each sum, difference or product take in an argument that is one too, if nothing else reads that.
fn pair_arithmetic(values: &mut [Value], stores: &[Store], varying: &[u32]) {
    let mut readers = vec![0; values.len()];
    stores.iter().for_each(|store| readers[store.value] += 1);
    values.iter().flat_map(|value| value.step.arguments()).for_each(|&argument| readers[argument] += 1);
    for number in 0..values.len() {
        let Value { step, is_wide, arithmetic: Some(reader), .. } = values[number] else { continue };
        let paired = |&argument: &usize| {
            // What is computed less often than its reader stays so.
            let is_as_frequent = values[argument].is_wide == is_wide && varying[argument] != 0;
            let first = values[argument].arithmetic.filter(|_| readers[argument] == 1 && is_as_frequent)?;
            Some((argument, first.then(argument, reader)?))
        };
        if let Some((argument, both)) = step.arguments().iter().find_map(paired) {
            values[argument].is_passed_on = true;
            values[number].arithmetic = Some(both);
        }
    }
}

/// Numbers the buffers of the wide values, and gives their count. One that is no longer read serves again.
fn assign_buffers(values: &mut [Value], varying: &[u32]) -> usize {
    let mut last_reader: Vec<usize> = (0..values.len()).collect();
    for (number, value) in values.iter().enumerate() {
        value.arguments().iter().for_each(|&argument| last_reader[argument] = number);
    }
    let mut count = 0;
    let mut free = Vec::new();
    for number in 0..values.len() {
        let value = values[number];
        if value.is_passed_on {
            continue;
        }
        if value.is_wide {
            // What is computed once must last, and is computed before all the rest.
            let reused = if varying[number] == 0 { None } else { free.pop() };
            values[number].buffer = reused.unwrap_or(count);
            count += usize::from(reused.is_none());
        }
        for &other in value.arguments().iter().chain([&number]) {
            if last_reader[other] == number && values[other].is_wide && varying[other] != 0 {
                free.push(values[other].buffer);
                last_reader[other] = usize::MAX;
            }
        }
    }
    count
}
