//! Fusions. Each gets a shader of its own, which depends on its steps and on how its operands lie, but not on extents,
//! strides or scalars. See `shaders/fused.comp`.

mod calls;
mod link;

use std::sync::Arc;

use ggmlrs_runtime::fusion::{Fusion, Operation, axis_bits};
use ggmlrs_runtime::{DType, Lookup, MAX_OPERANDS, Operand, RANK, Result, Shape};

use self::calls::{Described, Spread, body_of};
pub use self::link::Body;
use super::dispatch::{Code, DOUBLE_WORK, Dispatch, Dispatches, ELEMENT_WORK, Link};
use super::operands::{Bound, footprint, has_quads, words};
use crate::pipelines::{Shader, Variant};
use crate::prune::FunctionSet;
use crate::sizes::GROUP_SIZE;

/// From this size on, a fusion has one lane for each invocation, and not four. Four copies of its code would overflow
/// the registers and the instruction cache, and take long to compile. The size counts additions, and each operand as 4.
const MIN_LONG: usize = 160;
/// This many neighbouring invocations should read neighbouring memory.
const NEIGHBOURS: usize = 32;
/// So many invocations keep one unit of a device busy.
const INVOCATIONS_PER_UNIT: usize = 2048;

pub fn uses_doubles(fusion: &Fusion) -> bool {
    fusion.steps.iter().any(|step| step.dtype == DType::F64)
}

/// The items that teams take, and the terms of each. Along axis 0, both count `lanes` positions as one.
fn items_and_terms(fusion: &Fusion, lanes: usize) -> [usize; 2] {
    let mut counts = fusion.segment_shape();
    counts[0] = counts[0].div_ceil(lanes);
    let along =
        |wanted: bool| (0..RANK).filter(move |&axis| fusion.reduced[axis] == wanted).map(move |axis| counts[axis]);
    [along(false).product::<usize>() * fusion.segment_count(), along(true).product()]
}

/// How many invocations share an item.
fn team_size(fusion: &Fusion, [items, terms]: [usize; 2], lanes: usize, units: usize) -> usize {
    let wanted = (units * INVOCATIONS_PER_UNIT).div_ceil(items).max(terms / 256);
    let team = if fusion.reduced[0] {
        wanted.clamp(NEIGHBOURS, GROUP_SIZE)
    } else {
        // The other teams of a workgroup have the neighbouring lanes. Few results need all the help that they can get.
        let neighbours = if items >= NEIGHBOURS * units { NEIGHBOURS } else { NEIGHBOURS / 4 };
        wanted.min(GROUP_SIZE / neighbours.min(fusion.shape[0].div_ceil(lanes).next_power_of_two()))
    };
    team.min(terms.div_ceil(2)).next_power_of_two()
}

/// The shader reads an address or a double in one load, which must be aligned.
fn align_to_pairs(record: &mut Vec<u32>) {
    record.resize(record.len().next_multiple_of(2), 0);
}

impl Dispatches<'_> {
    pub(super) fn fused(&mut self, task: &Bound, fusion: &Fusion) -> Result<()> {
        let tables: Vec<usize> = (fusion.steps.iter())
            .filter_map(|step| if let Operation::Gather { table, .. } = step.operation { Some(table) } else { None })
            .collect();
        let totals: Vec<usize> =
            fusion.outputs().filter(|(_, store)| store.reduction.is_some()).map(|(at, _)| at).collect();
        let lanes = if fusion.work() + 4 * fusion.strides.len() >= MIN_LONG { 1 } else { 4 };
        let operands = || task.operands().zip(&fusion.strides).enumerate();
        let fixed_spread = |index: usize, strides: &Shape| match index {
            _ if lanes == 1 || (fusion.reduced[0] && totals.contains(&index)) => Some(Spread::One),
            _ if tables.contains(&index) => Some(Spread::Each),
            _ => (strides[0] == 0).then_some(Spread::One),
        };
        let is_aligned =
            |operand: &Operand<u64>, strides: &Shape| has_quads(operand, strides[0], strides[1..].iter().copied());
        let quads = lanes == 4
            && [fusion.shape[0], fusion.segment_shape()[0]].iter().all(|len| len.is_multiple_of(4))
            && operands().all(|(index, (operand, strides))| {
                fixed_spread(index, strides).is_some() || is_aligned(operand, strides)
            });

        let [items, terms] = items_and_terms(fusion, lanes);
        let status = if tables.is_empty() { [0; 3] } else { self.status(Lookup::GetRows)? };
        let mut record = vec![0; 2 * MAX_OPERANDS];
        record.extend([status[0], status[1], items as u32, fusion.segments.map_or(0, |segments| segments.len as u32)]);
        record.extend(fusion.shape.map(|extent| extent as u32));
        let mut links = Vec::new();
        let mut described = Vec::new();
        for (index, (operand, strides)) in operands() {
            let dtype = operand.layout.dtype;
            let spread = fixed_spread(index, strides).unwrap_or(if quads { Spread::Quad } else { Spread::Each });
            align_to_pairs(&mut record);
            links.push(Link { at: 4 * record.len(), task: self.task, operand: index, offset: 0 });
            described.push(Described { at: record.len(), dtype, spread });
            record.extend(words(operand.place));
            record.extend(strides.map(|stride| (stride / dtype.size()) as u32));
        }
        align_to_pairs(&mut record);
        let body = Some(Arc::new(body_of(fusion, &described, &mut record)));

        let team = team_size(fusion, [items, terms], lanes, self.gpu.adapter.limits.units);
        let cut = fusion.segments.map_or(0, |segments| segments.axis);
        let mut constants = vec![0; MAX_OPERANDS];
        constants.extend([fusion.rank() as u32, axis_bits(fusion.reduced), cut as u32, team as u32, quads.into()]);
        constants.extend([lanes as u32, self.gpu.adapter.divides_doubles_exactly.into()]);
        let mut functions = FunctionSet::default();
        for step in &fusion.steps {
            if let Operation::Apply { function, .. } = step.operation {
                functions.insert(function);
            }
        }
        let shader = if uses_doubles(fusion) { Shader::FusedF64 } else { Shader::Fused };
        let positions = fusion.shape.iter().product::<usize>();
        let moved: usize = task.operands().map(|operand| operand.layout.elements()).sum();
        let teams = GROUP_SIZE / team;
        let arithmetic = fusion.work() * if uses_doubles(fusion) { DOUBLE_WORK } else { 2 };
        self.push(Dispatch {
            task: self.task,
            code: Code::BuiltIn(Variant { shader, constants, functions, body }),
            record,
            links,
            groups: u32::try_from(items.div_ceil(teams)).expect("an output has an element for each item"),
            work: (lanes * teams * terms * (arithmetic + (ELEMENT_WORK * moved).div_ceil(positions))) as u64,
            footprint: footprint(task),
        });
        Ok(())
    }
}
