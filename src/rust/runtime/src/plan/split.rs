//! Cuts the tasks into splits, which are runs on one backend, and adds the copies between devices.
//!
//! Every slot lies on one device. A task on another device works on a mirror of the bytes that it touches. What it
//! writes there is sent back when its split ends, and a write makes every other mirror of those bytes stale.

use std::collections::HashMap;
use std::ops::Range;

use super::place::Placement;
use super::tasks::{PlannedTask, Role, SlotKind, Slots};
use super::view::{View, intersect};
use crate::kernel::Kernel;

/// A copy of `bytes` of the slot `from`, to `offset` in the slot `to` on another device.
pub struct Transfer {
    pub from: usize,
    pub bytes: Range<usize>,
    pub to: usize,
    pub offset: usize,
}

/// A [`Kernel::Nested`] has one to itself.
#[derive(Default)]
pub struct Split {
    pub backend: usize,
    /// The number of the backend's device.
    pub device: usize,
    pub before: Vec<Transfer>,
    pub tasks: Vec<PlannedTask>,
    pub after: Vec<Transfer>,
}

#[derive(Clone)]
struct Mirror {
    slot: usize,
    /// The bytes of the original that it holds.
    bytes: Range<usize>,
}

struct Splitter<'a> {
    slots: &'a mut Slots,
    done: Vec<Split>,
    open: Split,
    /// The mirrors of each slot that are up to date.
    mirrors: HashMap<usize, Vec<Mirror>>,
    /// The bytes of each slot that are out of date until the open split has sent them back.
    unsent: HashMap<usize, Vec<Range<usize>>>,
}

pub fn split(tasks: Vec<PlannedTask>, slots: &mut Slots, placement: &Placement, stepwise: bool) -> Vec<Split> {
    let mut splitter =
        Splitter { slots, done: Vec::new(), open: Split::default(), mirrors: HashMap::new(), unsent: HashMap::new() };
    for planned in tasks {
        let is_nested = matches!(planned.task.kernel, Kernel::Nested(_));
        if stepwise || is_nested || planned.backend != splitter.open.backend || planned.role == Role::JoinsShards {
            splitter.end_split();
        }
        splitter.open.backend = planned.backend;
        splitter.open.device = placement.devices[planned.backend];
        splitter.add(planned);
        if is_nested {
            splitter.end_split();
        }
    }
    splitter.end_split();
    splitter.done
}

impl Splitter<'_> {
    /// The next split starts on the same backend.
    fn end_split(&mut self) {
        let next = Split { backend: self.open.backend, device: self.open.device, ..Split::default() };
        let ended = std::mem::replace(&mut self.open, next);
        if !ended.tasks.is_empty() {
            self.done.push(ended);
        }
        self.unsent.clear();
    }

    fn add(&mut self, mut planned: PlannedTask) {
        for input in &mut planned.task.inputs {
            *input = self.local(*input, true);
        }
        // Loading a mirror may end the split, so all are loaded before any is listed to be sent back.
        let originals: Vec<View> = planned.task.outputs().copied().collect();
        let updates_output = planned.task.kernel.updates_output();
        for output in std::iter::once(&mut planned.task.output).chain(&mut planned.task.further_outputs) {
            // The gaps in a strided output are sent back with it, so they must be loaded first.
            *output = self.local(*output, updates_output || !output.layout.is_dense());
        }
        for (original, &output) in originals.into_iter().zip(planned.task.outputs()) {
            self.note_write(original, output);
        }
        self.open.tasks.push(planned);
    }

    /// Records that `output`, on the open split's device, is written in place of `original`.
    fn note_write(&mut self, original: View, output: View) {
        if let Some(mirrors) = self.mirrors.get_mut(&original.place) {
            mirrors.retain(|mirror| mirror.slot == output.place || !intersect(&mirror.bytes, &original.bytes()));
        }
        if output.place != original.place {
            let back =
                Transfer { from: output.place, bytes: output.bytes(), to: original.place, offset: original.offset };
            self.open.after.push(back);
            self.unsent.entry(original.place).or_default().push(original.bytes());
        }
    }

    /// The same elements on the open split's device. A new mirror is filled if `load` is set.
    fn local(&mut self, view: View, load: bool) -> View {
        if self.slots.device_of(view.place) == self.open.device {
            return view;
        }
        let mirror = self.mirror_of(view).unwrap_or_else(|| self.new_mirror(view, load));
        View { place: mirror.slot, offset: view.offset - mirror.bytes.start, ..view }
    }

    fn mirror_of(&self, view: View) -> Option<Mirror> {
        let bytes = view.bytes();
        let serves = |mirror: &&Mirror| {
            self.slots.device_of(mirror.slot) == self.open.device
                && mirror.bytes.start <= bytes.start
                && bytes.end <= mirror.bytes.end
        };
        self.mirrors.get(&view.place)?.iter().rfind(serves).cloned()
    }

    fn new_mirror(&mut self, view: View, load: bool) -> Mirror {
        let bytes = view.bytes();
        let slot = self.slots.add(SlotKind::Scratch, bytes.len(), Some(self.open.device));
        if load {
            // Loads come at the start of a split, which is too early for bytes that this split writes.
            if self.unsent.get(&view.place).into_iter().flatten().any(|unsent| intersect(unsent, &bytes)) {
                self.end_split();
            }
            self.open.before.push(Transfer { from: view.place, bytes: bytes.clone(), to: slot, offset: 0 });
        }
        let mirror = Mirror { slot, bytes };
        self.mirrors.entry(view.place).or_default().push(mirror.clone());
        mirror
    }
}
