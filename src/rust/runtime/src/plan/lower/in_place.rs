//! Lets a small update write into the slot of its old value, so that it costs only the size of its part.
//!
//! The old value must be dead by then. If small slices of it are still to be read, they are copied out first, so the
//! order of the nodes does not matter. A chain of updates that ends in an output runs in that output's port from the
//! start. So does one that the graph finally writes over the input where it began, which is how a client donates an
//! input's memory.

use std::collections::HashMap;

use ggmlrs_ir::{Graph, Node, Op, Value};

use super::emitter::{Emitter, Source};
use crate::is_small_part;
use crate::plan::view::View;

/// For each node, its results. It has none until it is lowered, or is copied out ahead of its turn.
type Sources = [Vec<Source>];

pub struct InPlace<'g> {
    graph: &'g Graph,
    /// For each node, the positions of those that read it, in order.
    readers: Vec<Vec<usize>>,
    /// For each node, whether it has been lowered as a view of its input.
    is_view: Vec<bool>,
    /// The ports in which values are computed, because a chain of updates leads from them to there.
    homes: HashMap<Value, View>,
}

/// A value that shows the memory which an update is about to overwrite.
#[derive(Clone, Copy)]
struct Alias {
    value: Value,
    view: View,
}

fn is_small_update(graph: &Graph, node: &Node) -> bool {
    let part = |input: &Value| graph.type_of(*input).elements();
    node.op.is_update() && node.inputs.last().is_some_and(|last| is_small_part(part(last), node.types[0].elements()))
}

/// Whether a node copies a value over an input of the same type.
fn is_write_back(graph: &Graph, node: &Node) -> bool {
    matches!(&node.op, Op::Overwrite { op, target: 1 } if matches!(**op, Op::Convert(_)))
        && graph.nodes()[node.inputs[1].node].is_input()
        && graph.type_of(node.inputs[0]).dtype == node.types[0].dtype
}

/// `last`, and the values from which small updates and reshapes lead to it, until one `is_taken`.
fn chain_to(graph: &Graph, last: Value, is_taken: impl Fn(&Value) -> bool) -> Vec<Value> {
    let previous = |value: &Value| {
        let node = &graph.nodes()[value.node];
        let continues = is_small_update(graph, node) || matches!(node.op, Op::Reshape(_));
        continues.then(|| node.inputs[0]).filter(|input| !is_taken(input))
    };
    std::iter::successors(Some(last), previous).collect()
}

fn view_of(sources: &Sources, value: Value) -> Option<View> {
    match sources[value.node].get(value.result)? {
        Source::Memory(view) => Some(*view),
        Source::Constant(..) => None,
    }
}

impl<'g> InPlace<'g> {
    /// There is none for a graph without small updates, or for one with ggml's views and writes, whose values do not
    /// say who reads which memory. `sources` has the inputs, and `destinations` the outputs.
    pub fn for_graph(graph: &'g Graph, sources: &Sources, destinations: &HashMap<Value, View>) -> Option<Self> {
        let nodes = graph.nodes();
        let first_write_back = nodes.iter().rposition(|node| !is_write_back(graph, node))? + 1;
        let body = &nodes[..first_write_back];
        let is_mutable = |node: &Node| matches!(node.op, Op::View { .. } | Op::Overwrite { .. } | Op::Custom(..));
        if !body.iter().any(|node| is_small_update(graph, node)) || body.iter().any(is_mutable) {
            return None;
        }
        let mut readers = vec![Vec::new(); nodes.len()];
        for (position, node) in nodes.iter().enumerate() {
            // Writing over an input does not read it.
            let read = if position < first_write_back { &node.inputs[..] } else { &node.inputs[..1] };
            read.iter().for_each(|input| readers[input.node].push(position));
        }
        readers.iter_mut().for_each(Vec::dedup);

        let mut this = Self { graph, readers, is_view: vec![false; nodes.len()], homes: HashMap::new() };
        if this.house_donated_chains(first_write_back, sources, destinations).is_none() {
            this.homes.clear();
        }
        for output in graph.outputs() {
            let is_input = |value: &Value| nodes[value.node].is_input();
            let is_taken = |value: &Value| is_input(value) || destinations.contains_key(value) || this.has_home(value);
            let chain = chain_to(graph, *output, is_taken);
            if chain.iter().any(|value| is_small_update(graph, &nodes[value.node])) {
                this.house(&chain, destinations[output]);
            }
        }
        Some(this)
    }

    /// It fails unless each write goes over an input of its own, from which a chain leads to the written value.
    fn house_donated_chains(
        &mut self,
        first_write_back: usize,
        sources: &Sources,
        destinations: &HashMap<Value, View>,
    ) -> Option<()> {
        for position in first_write_back..self.graph.nodes().len() {
            let &[last, input] = self.graph.nodes()[position].inputs.as_slice() else { return None };
            let is_taken = |value: &Value| destinations.contains_key(value) || self.has_home(value);
            let chain = chain_to(self.graph, last, is_taken);
            if is_taken(&last) || chain.last() != Some(&input) {
                return None;
            }
            let port = view_of(sources, input)?;
            self.house(&chain, port);
            self.house(&[Value::of(position)], port);
        }
        Some(())
    }

    fn has_home(&self, value: &Value) -> bool {
        self.homes.contains_key(value)
    }

    fn house(&mut self, values: &[Value], port: View) {
        self.homes.extend(values.iter().map(|&value| (value, port.reshaped(self.graph.type_of(value).shape))));
    }

    pub fn note_view(&mut self, position: usize) {
        self.is_view[position] = true;
    }

    /// Where a value should be computed, unless that is its destination or a new slot. If it is where an older value
    /// lies, this first moves whatever is still to be read of that.
    pub fn memory_for(
        &mut self,
        value: Value,
        emitter: &mut Emitter,
        sources: &mut Sources,
        destinations: &HashMap<Value, View>,
    ) -> Option<View> {
        let home = self.homes.get(&value).copied();
        let node = &self.graph.nodes()[value.node];
        if !is_small_update(self.graph, node) {
            return home;
        }
        let Some(old) = view_of(sources, node.inputs[0]) else { return home };
        let owner = self.owner_of(node.inputs[0]);
        let owner = Alias { value: owner, view: view_of(sources, owner)? };
        let may_overwrite = match home {
            Some(port) => port.place == old.place,
            None => {
                // The other updates count positions as if the elements were contiguous.
                let suits = old.layout.is_contiguous() || matches!(node.op, Op::UpdateSlice { .. });
                let is_whole = old.layout.is_dense() && old.layout.elements() == owner.view.layout.elements();
                suits && is_whole && emitter.slots.is_scratch(old.place) && !destinations.contains_key(&value)
            }
        };
        if !may_overwrite {
            return home;
        }
        match self.slices_read_later(owner, value.node, sources, destinations) {
            Some(slices) => self.copy_out(&slices, emitter, sources),
            // It takes one copy of the whole either way, so the old value leaves the port to the new.
            None if home.is_some() => self.relocate(owner, emitter, sources),
            None => return None,
        }
        Some(old)
    }

    /// The value whose memory `value` shows.
    fn owner_of(&self, mut value: Value) -> Value {
        while self.is_view[value.node] {
            value = self.graph.nodes()[value.node].inputs[0];
        }
        value
    }

    /// The views of `owner` whose elements are read after the node at `now`, if together they are a small part of it.
    /// Those that have yet to be lowered count too.
    fn slices_read_later(
        &self,
        owner: Alias,
        now: usize,
        sources: &Sources,
        destinations: &HashMap<Value, View>,
    ) -> Option<Vec<Alias>> {
        let mut slices = Vec::new();
        let mut elements = 0usize;
        let mut unvisited = vec![owner];
        while let Some(alias) = unvisited.pop() {
            let mut is_read = alias.value.node > now && destinations.contains_key(&alias.value);
            let mut later_views = Vec::new();
            for &reader in self.readers[alias.value.node].iter().rev() {
                let node = &self.graph.nodes()[reader];
                let value = Value::of(reader);
                if reader == now || !node.inputs.contains(&alias.value) {
                    continue;
                }
                if reader < now {
                    unvisited.extend(
                        view_of(sources, value).filter(|_| self.is_view[reader]).map(|view| Alias { value, view }),
                    );
                } else if let Some(view) = node.op.as_view(&alias.view.layout) {
                    later_views.push(Alias { value, view: alias.view.moved(view) });
                } else if is_small_part(alias.view.layout.elements(), owner.view.layout.elements()) {
                    is_read = true;
                } else {
                    return None;
                }
            }
            if is_read {
                // Its later views will show the copy.
                elements = elements.saturating_add(alias.view.layout.elements());
                slices.push(alias);
            } else {
                unvisited.append(&mut later_views);
            }
        }
        is_small_part(elements, owner.view.layout.elements()).then_some(slices)
    }

    fn copy_out(&mut self, slices: &[Alias], emitter: &mut Emitter, sources: &mut Sources) {
        for &Alias { value, view } in slices {
            sources[value.node] = vec![Source::Memory(emitter.copied(view))];
            self.is_view[value.node] = false;
        }
    }

    /// Moves a value that fills a port to a new slot, with the views of it that have been lowered.
    fn relocate(&self, owner: Alias, emitter: &mut Emitter, sources: &mut Sources) {
        let slot = emitter.copied(owner.view).place;
        let mut unvisited = vec![owner.value];
        while let Some(value) = unvisited.pop() {
            if let Source::Memory(view) = &mut sources[value.node][value.result] {
                view.place = slot;
            }
            let shows_it = |&&reader: &&usize| self.is_view[reader] && self.graph.nodes()[reader].inputs[0] == value;
            unvisited.extend(self.readers[value.node].iter().filter(shows_it).map(|&reader| Value::of(reader)));
        }
    }
}
