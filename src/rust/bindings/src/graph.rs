//! Building graphs, looking into them, and computing them without naming a backend.

use std::collections::HashMap;
use std::sync::Arc;

use extendr_api::{List, Robj, extendr, extendr_module, list};
use ggmlrs_devices::{registry, threads};
use ggmlrs_ggml::{Context, Tensor, TensorGraph, TensorNode};
use ggmlrs_runtime::{Backend, Result, error};
use once_cell::sync::OnceCell;

use crate::argument::{Argument, must_be};
use crate::guard::guard;
use crate::handle::{self, Handle, wrap, wrap_optional};

impl Handle for TensorGraph {
    const KIND: &'static str = "graph";
    const ENDED: &'static str = "its context was freed or reset";

    fn is_live(&self) -> bool {
        self.is_live()
    }

    fn describe(&self) -> String {
        format!("{} nodes, {} leaves", self.node_count(), self.leaves().len())
    }
}

fn roots(tensor: &Robj) -> Result<Vec<Tensor>> {
    let roots = Some(tensor.handles("tensor")?).filter(|roots| !roots.is_empty());
    roots.ok_or_else(|| must_be("tensor", "a tensor or a non-empty list of them", tensor))
}

#[extendr]
fn rs_new_graph(ctx: Robj, size: Robj, grads: Robj) -> Robj {
    guard(|| {
        let context = ctx.handle::<Context>("ctx")?;
        size.size("size")?;
        let graph = context.graph();
        if grads.flag("grads")? {
            graph.allow_gradients();
        }
        Ok(wrap::<TensorGraph>(graph))
    })
}

#[extendr]
fn rs_build_forward(ctx: Robj, tensor: Robj) -> Robj {
    guard(|| {
        let (graph, roots) = if handle::unwrap::<TensorGraph>(&ctx).is_some() {
            (ctx.handle::<TensorGraph>("ctx")?, roots(&tensor)?)
        } else {
            let (context, roots) = (ctx.handle::<Context>("ctx")?, roots(&tensor)?);
            (context.graph(), roots)
        };
        roots.iter().try_for_each(|root| graph.expand(root))?;
        Ok(wrap::<TensorGraph>(graph))
    })
}

#[extendr]
fn rs_graph_change(graph: Robj, key: Robj, with: Robj) -> Robj {
    guard(|| {
        let graph = graph.handle::<TensorGraph>(if key.key() == "copy" { "dst" } else { "graph" })?;
        match key.key() {
            "expand" => graph.expand(&with.tensor("tensor")?),
            "place" => graph.place(&with.tensor("tensor")?),
            "add_alone" => graph.add_alone(&with.tensor("tensor")?),
            "copy" => graph.copy_from(&*with.handle::<TensorGraph>("src")?),
            "empty" => graph.empty(),
            "backward" => graph.expand_backward(&*with.handle::<Context>("ctx")?),
            "reset" => graph.reset_gradients(),
            key => unreachable!("a graph has no change {key}"),
        }
    })
}

#[extendr]
fn rs_graph_gradient(graph: Robj, node: Robj) -> Robj {
    guard(|| Ok(wrap_optional(graph.handle::<TensorGraph>("graph")?.gradient_of(&node.tensor("node")?))))
}

#[extendr]
fn rs_graph_compute(ctx: Robj, graph: Robj, n_threads: Robj) -> Robj {
    // A plan belongs to its backend, so all calls share one.
    static BACKEND: OnceCell<Arc<dyn Backend>> = OnceCell::new();
    guard(|| {
        ctx.handle::<Context>("ctx")?;
        let (graph, count) = (graph.handle::<TensorGraph>("graph")?, n_threads.integer("n_threads")?);
        let backend = BACKEND.get_or_try_init(|| registry::cpu().device.clone().open())?;
        threads::apply(backend, if count > 0 { count as usize } else { threads::count() });
        graph.compute(backend)
    })
}

#[extendr]
fn rs_graph_n_nodes(graph: Robj) -> Robj {
    guard(|| Ok(graph.handle::<TensorGraph>("graph")?.node_count() as i32))
}

#[extendr]
fn rs_graph_node(graph: Robj, i: Robj) -> Robj {
    guard(|| {
        let (graph, i) = (graph.handle::<TensorGraph>("graph")?, i.integer("i")?);
        let count = graph.node_count();
        let index = if i < 0 { count.checked_add_signed(i as isize) } else { Some(i as usize) };
        let node = index.and_then(|index| graph.node(index));
        node.map(wrap::<TensorNode>)
            .ok_or_else(|| error!(Argument, "`i` is {i}, which is out of range for {count} nodes counted from 0."))
    })
}

#[extendr]
fn rs_graph_view(graph: Robj, i0: Robj, i1: Robj) -> Robj {
    guard(|| {
        let graph = graph.handle::<TensorGraph>("graph")?;
        let first = i0.whole("i0", 0..=graph.node_count() as i64)?;
        Ok(wrap(graph.part(first as usize..i1.whole("i1", first..=graph.node_count() as i64)? as usize)))
    })
}

/// The leaves and then the nodes, with the positions of each one's inputs among them, from 1.
#[extendr]
fn rs_graph_structure(graph: Robj) -> Robj {
    guard(|| {
        let graph = graph.handle::<TensorGraph>("graph")?;
        let tensors = [graph.leaves(), graph.nodes()].concat();
        let positions: HashMap<_, i32> = tensors.iter().map(Arc::as_ptr).zip(1..).collect();
        let inputs = |tensor: &Tensor| {
            tensor.inputs().iter().filter_map(|input| positions.get(&Arc::as_ptr(input)).copied()).collect::<Vec<_>>()
        };
        let text = |field: &dyn Fn(&Tensor) -> Option<String>| tensors.iter().map(field).collect::<Vec<_>>();
        Ok(list!(
            name = text(&|tensor| Some(tensor.name())),
            operator = text(&|tensor| Some(tensor.operator().into())),
            shape = text(&|tensor| Some(handle::shape_text(tensor.layout()))),
            device = text(&|tensor| graph.device_of(tensor).map(|device| device.info().name.clone())),
            inputs = tensors.iter().map(inputs).collect::<List>()
        ))
    })
}

#[extendr]
fn rs_graph_get_tensor(graph: Robj, name: Robj) -> Robj {
    guard(|| Ok(wrap_optional(graph.handle::<TensorGraph>("graph")?.find(&name.string("name")?))))
}

#[extendr]
fn rs_graph_listing(graph: Robj) -> Robj {
    guard(|| {
        let graph = graph.handle::<TensorGraph>("graph")?;
        Ok([handle::listing("n_nodes", &graph.nodes()), handle::listing("n_leafs", &graph.leaves())].concat())
    })
}

extendr_module! {
    mod graph;
    fn rs_new_graph;
    fn rs_build_forward;
    fn rs_graph_change;
    fn rs_graph_gradient;
    fn rs_graph_compute;
    fn rs_graph_n_nodes;
    fn rs_graph_node;
    fn rs_graph_view;
    fn rs_graph_structure;
    fn rs_graph_get_tensor;
    fn rs_graph_listing;
}
