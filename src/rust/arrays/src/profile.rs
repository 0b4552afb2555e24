//! Records the kernels and transfers that arrays cause, and names their operations as R does.

use std::sync::Arc;
use std::time::Instant;

use ggmlrs_ir::{Composite, Function, Op, Reduction, Result, ensure};
use ggmlrs_runtime::{Device, PoolUsage, Step, TransferReport, Work, same_device};

use crate::session::Session;

#[derive(Default)]
pub struct Profile {
    /// Each has the number of its run, from 1. A transfer into or out of an array belongs to none.
    pub steps: Vec<(Option<usize>, Step)>,
    runs: usize,
    /// The memory of values and intermediates when the profile began, and when it ended.
    pub before: Vec<PoolUsage>,
    pub after: Vec<PoolUsage>,
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    FromHost,
    ToHost,
}

impl Profile {
    pub(crate) fn add_run(&mut self, steps: Vec<Step>) {
        self.runs += 1;
        self.steps.extend(steps.into_iter().map(|step| (Some(self.runs), step)));
    }
}

impl Session {
    pub fn start_profile(&self) -> Result<()> {
        ensure!(self.profile.borrow().is_none(), State, "a profile cannot be taken within another.");
        self.pool.reset_peaks();
        self.profile.replace(Some(Profile { before: self.pool.usage(), ..Profile::default() }));
        Ok(())
    }

    /// Gives nothing if none was being taken.
    pub fn stop_profile(&self) -> Option<Profile> {
        self.profile.take().map(|profile| Profile { after: self.pool.usage(), ..profile })
    }

    /// Calls `transfer`, which moves `bytes` between the host and `device`, and adds that to any profile.
    pub(crate) fn transferring<T>(
        &self,
        direction: Direction,
        device: &Arc<dyn Device>,
        bytes: usize,
        transfer: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.profile.borrow().is_none() || same_device(device, &self.host().device()) {
            return transfer();
        }
        let began = Instant::now();
        let outcome = transfer()?;
        let (from, to) = match direction {
            Direction::FromHost => (self.host().device(), device.clone()),
            Direction::ToHost => (device.clone(), self.host().device()),
        };
        let step = Step { work: Work::Transfer(TransferReport { from, to, bytes }), time: began.elapsed() };
        if let Some(profile) = &mut *self.profile.borrow_mut() {
            profile.steps.push((None, step));
        }
        Ok(outcome)
    }
}

/// The R function that does what an operator does, or else a plain word for it.
pub fn operation_name(op: &Op) -> String {
    let name = match *op.inner() {
        Op::Map { function, scalars, .. } => return function_name(function, scalars.map(|scalar| scalar.0)),
        Op::Constant(..) | Op::Table(_) | Op::Tile(_) => "rep",
        Op::Iota { .. } => "seq",
        Op::Reshape(_) => "dim<-",
        Op::Permute(_) => "t",
        Op::Convert(_) | Op::StopGradient => "copy",
        Op::Slice { .. } | Op::Strided(_) => "[",
        Op::GetRows(_) | Op::Composite(Composite::Gather { .. }) => "gather",
        Op::UpdateSlice { .. } | Op::UpdateStrided { .. } => "[<-",
        Op::SetRows | Op::Composite(Composite::Update { .. }) => "scatter",
        Op::AddRows(_) | Op::Composite(Composite::ScatterAdd { .. }) => "scatter_add",
        Op::Pad { .. } | Op::Spread { .. } => "pad",
        Op::Concat { .. } => "c",
        Op::Reduce { reduction: Reduction::Sum, .. } | Op::SumTiles(_) => "sum",
        Op::Reduce { reduction: Reduction::Max, .. } => "max",
        Op::Reduce { reduction: Reduction::Product, .. } => "prod",
        Op::SoftMax { .. } => "softmax",
        Op::Composite(Composite::SoftMaxBack { .. }) => "softmax_gradient",
        Op::ArgMax => "which_max",
        Op::ArgSort { .. } => "order",
        Op::MatMul(_) | Op::Composite(Composite::ByteMatMul) => "%*%",
        Op::Distance => "dist",
        Op::WithGradient(_) => "copy",
        ref other => return other.name().to_lowercase(),
    };
    name.into()
}

fn function_name(function: Function, scalars: [f64; 2]) -> String {
    let name = match function {
        Function::Fill => "rep",
        Function::Add => "+",
        Function::Sub | Function::Neg => "-",
        Function::Mul | Function::Chain => "*",
        Function::Scale if scalars[0] == 1.0 => "+",
        Function::Scale => "*",
        Function::Div => "/",
        Function::Pow | Function::Sqr => "^",
        Function::Mod => "%%",
        Function::FloorDiv => "%/%",
        Function::Max => "pmax",
        Function::Min => "pmin",
        Function::Less => "<",
        Function::LessEqual => "<=",
        Function::Equal => "==",
        Function::And => "&",
        Function::Or => "|",
        Function::IsNan => "is.na",
        Function::Select => "where",
        Function::Sgn => "sign",
        Function::Ceil => "ceiling",
        Function::RoundEven => "round",
        Function::Sigmoid => "plogis",
        Function::Polygamma => "psigamma",
        other => return other.name().to_lowercase(),
    };
    name.into()
}
