//! Cuts the tasks into runs on one backend, and adds the copies between devices.
//!
//! Every slot has one home. A task on another device works on a mirror of the bytes that it touches. What it writes
//! there goes home when its split ends, and a write makes every other mirror of those bytes stale.

use std::collections::HashMap;
use std::ops::Range;

use super::place::Placement;
use super::{Draft, Ref, Role, Step, intersect};

/// A copy between two slots on different devices.
pub(super) struct Transfer {
    pub from: usize,
    pub bytes: Range<usize>,
    pub to: usize,
    pub offset: usize,
}

pub(super) struct Split {
    pub backend: usize,
    pub before: Vec<Transfer>,
    pub steps: Vec<Step>,
    pub after: Vec<Transfer>,
}

#[derive(Clone)]
struct Mirror {
    slot: usize,
    /// The bytes of the original that it holds.
    bytes: Range<usize>,
}

struct Splitter<'a> {
    draft: &'a mut Draft,
    done: Vec<Split>,
    open: Split,
    /// The mirrors of each slot that are up to date.
    mirrors: HashMap<usize, Vec<Mirror>>,
    /// The bytes of each slot that are out of date at home until the open split ends.
    unsent: HashMap<usize, Vec<Range<usize>>>,
}

pub(super) fn split(draft: &mut Draft, placement: &Placement, stepwise: bool) -> Vec<Split> {
    let steps = std::mem::take(&mut draft.steps);
    let mut splitter =
        Splitter { draft, done: Vec::new(), open: Split::new(0), mirrors: HashMap::new(), unsent: HashMap::new() };
    for step in steps {
        let backend = step.backend;
        if stepwise || backend != splitter.open.backend || step.role == Role::Gathers {
            splitter.begin(backend);
        }
        splitter.add(step, placement.sites[backend]);
    }
    splitter.begin(0);
    splitter.done
}

impl Split {
    fn new(backend: usize) -> Self {
        Self { backend, before: Vec::new(), steps: Vec::new(), after: Vec::new() }
    }
}

impl Splitter<'_> {
    fn begin(&mut self, backend: usize) {
        let closed = std::mem::replace(&mut self.open, Split::new(backend));
        if !closed.steps.is_empty() {
            self.done.push(closed);
        }
        self.unsent.clear();
    }

    fn add(&mut self, mut step: Step, site: usize) {
        for input in &mut step.task.inputs {
            *input = self.localise(*input, site, true);
        }
        let original = step.task.output;
        // The gaps in a strided output travel home with it, so they must be loaded first.
        let output = self.localise(original, site, !original.layout.is_dense() || step.task.kernel.updates_output());
        if let Some(mirrors) = self.mirrors.get_mut(&original.place) {
            mirrors.retain(|mirror| mirror.slot == output.place || !intersect(&mirror.bytes, &original.bytes()));
        }
        if output.place != original.place {
            self.open.after.push(Transfer {
                from: output.place,
                bytes: output.bytes(),
                to: original.place,
                offset: original.offset,
            });
            self.unsent.entry(original.place).or_default().push(original.bytes());
        }
        step.task.output = output;
        self.open.steps.push(step);
    }

    /// The same elements on `site`. A new mirror is filled if `load` is set.
    fn localise(&mut self, operand: Ref, site: usize, load: bool) -> Ref {
        if self.draft.home(operand.place) == site {
            return operand;
        }
        let bytes = operand.bytes();
        let serves = |mirror: &&Mirror| {
            self.draft.home(mirror.slot) == site && mirror.bytes.start <= bytes.start && bytes.end <= mirror.bytes.end
        };
        let found = self.mirrors.get(&operand.place).and_then(|mirrors| mirrors.iter().rfind(serves)).cloned();
        let mirror = found.unwrap_or_else(|| {
            let mirror = Mirror { slot: self.draft.scratch(bytes.len(), Some(site)), bytes: bytes.clone() };
            if load {
                // Loads come at the start of a split, which is too early for bytes that this split writes.
                if self
                    .unsent
                    .get(&operand.place)
                    .is_some_and(|unsent| unsent.iter().any(|other| intersect(other, &bytes)))
                {
                    self.begin(self.open.backend);
                }
                self.open.before.push(Transfer {
                    from: operand.place,
                    bytes: bytes.clone(),
                    to: mirror.slot,
                    offset: 0,
                });
            }
            self.mirrors.entry(operand.place).or_default().push(mirror.clone());
            mirror
        });
        Ref { place: mirror.slot, offset: operand.offset - mirror.bytes.start, ..operand }
    }
}
