//! Products of quantised rows with one other. See `shaders/dot_row.comp`.

use ggmlrs_runtime::{Result, Walk};

use super::blocks::{RUN, block_constants, narrow_inputs_have_quads, prologue_of};
use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::Bound;
use crate::adapter::Adapter;
use crate::pipelines::Shader;

/// A run's eight quads are rounded by as many invocations of one subgroup.
const RUN_QUADS: usize = RUN / 4;
/// What a run takes of shared memory.
const STAGED_RUN_BYTES: usize = 48;
/// Runs of up to five bits a value are faster in pairs, which share their loads.
const MAX_PAIRED_RUN_BYTES: usize = 24;
const MAX_LANES: usize = 32;
const MIN_GROUP: usize = 512;
const MAX_GROUP: usize = 1024;
/// An invocation holds its quads of the single row in registers. It should have few, and cannot have many.
const FEW_QUADS: usize = 4;
const MAX_QUADS: usize = 8;

/// How the rows are shared out.
struct Teams {
    group_size: usize,
    lanes: usize,
    /// The rows of one team.
    rows: usize,
    /// The runs that a lane takes at a time.
    span: usize,
}

impl Teams {
    /// For `rows` of `runs`, each of which takes `run_bytes`. There are none if the device cannot hold such a row.
    fn new(adapter: &Adapter, rows: usize, runs: usize, run_bytes: usize) -> Option<Self> {
        let subgroup = adapter.capabilities.subgroup_min_size as usize;
        let largest_group = MAX_GROUP.min(1 << adapter.max_group_of_subgroups.checked_ilog2()?);
        let quads = RUN_QUADS * runs;
        let fits = STAGED_RUN_BYTES * runs <= adapter.driver_limits.max_compute_shared_memory_size as usize
            && (1..=MAX_QUADS * largest_group).contains(&quads);
        if subgroup < RUN_QUADS || !fits {
            return None;
        }
        let span = if runs.is_multiple_of(2) && run_bytes <= MAX_PAIRED_RUN_BYTES { 2 } else { 1 };
        let lanes = (runs / span).next_power_of_two().min(MAX_LANES).min(subgroup);
        // Each workgroup rounds the single row again, so there is about one for each unit of the device. Those whose
        // teams take several rows are half as large, so that two products of one input can share a unit.
        let invocations = (rows * lanes).div_ceil(adapter.limits.units);
        let wanted = if invocations <= largest_group { invocations } else { largest_group / 2 };
        let group_size = wanted.max(quads.div_ceil(FEW_QUADS)).next_power_of_two().max(MIN_GROUP).min(largest_group);
        Some(Self { group_size, lanes, rows: invocations.div_ceil(group_size).min(lanes), span })
    }

    fn group_rows(&self) -> usize {
        self.group_size / self.lanes * self.rows
    }
}

impl Dispatches<'_> {
    /// Whether it took the product.
    pub(super) fn dot_row(&mut self, task: &Bound, batches: &Walk) -> Result<bool> {
        let a = &task.inputs[0].layout;
        let rows = a.shape[1];
        let runs = a.shape[0] / RUN;
        let is_one_row = task.inputs[1].layout.shape[1] == 1 && batches.positions() == 1;
        let suits = is_one_row
            && narrow_inputs_have_quads(task, batches)
            && self.gpu.features.has_full_subgroups(&self.gpu.adapter)
            && self.gpu.adapter.capabilities.subgroup_shuffle
            && self.may_round_to_bytes(task)?;
        let run_bytes = a.dtype.size() * RUN / a.dtype.block_len();
        let Some(teams) = Teams::new(&self.gpu.adapter, rows, runs, run_bytes).filter(|_| suits) else {
            return Ok(false);
        };
        let (prologue, scalars) = prologue_of(task);
        let constants = [teams.group_size, teams.lanes, teams.rows, runs, teams.span, prologue].map(|n| n as u32);
        let counts = [rows, a.strides[1] / a.dtype.block_len()].map(|n| n as u32);
        let codebook = self.codebook(task)?;
        self.launch(Launch {
            shader: Shader::DotRow,
            task,
            walk: batches,
            constants: &[&constants[..], &block_constants(task)].concat(),
            parameters: &[codebook, counts, scalars].concat(),
            groups: rows.div_ceil(teams.group_rows()),
            work: teams.group_rows() * runs * RUN * (ELEMENT_WORK / 8 + 2),
        });
        Ok(true)
    }
}
