//! The cotangents of small slices and gathers.
//!
//! Padding each with zeros and adding it would cost the size of the whole, so a loop over rows would be quadratic.
//! Such shares wait until the whole's cotangent is needed, and are then added to it as updates of their parts.

use super::rules::unpermuted;
use super::updates;
use crate::op::Op;
use crate::settings::Positions;
use crate::shape::{RANK, Shape};
use crate::term::Term;

/// A step from a value to another with the same elements.
#[derive(Clone, Copy, PartialEq)]
pub enum Rearrangement {
    Reshape { from: Shape, to: Shape },
    Permute(Shape),
}

#[derive(Clone, Copy)]
pub enum Pick<'a> {
    Whole,
    Slice { start: Shape },
    Strided(Positions),
    Gather { axis: usize, indices: Term<'a> },
}

/// A share for some of a value's elements.
pub struct Part<'a> {
    /// The steps from that value to the one from which the elements were picked, which has this shape.
    pub path: Vec<Rearrangement>,
    pub shape: Shape,
    pub pick: Pick<'a>,
    pub g: Term<'a>,
}

/// The cotangent `sum`, or zeros, with all of `parts` added.
pub fn add_all<'a>(mut sum: Option<Term<'a>>, parts: Vec<Part<'a>>) -> Option<Term<'a>> {
    for part in with_gathers_joined(with_slices_joined(parts)) {
        let rearranged = sum.map(|sum| part.path.iter().fold(sum, |term, step| step.applied_to(term)));
        sum = Some(part.path.iter().rfold(part.added_to(rearranged), |term, step| step.undone_on(term)));
    }
    sum
}

/// Slices that cut a value up along one axis, as the gates of a recurrent layer do, become one share for all of it.
fn with_slices_joined(parts: Vec<Part>) -> Vec<Part> {
    let cut_of = |part: &Part| {
        let Pick::Slice { start } = part.pick else { return None };
        let axis = (0..RANK).find(|&axis| part.g.shape()[axis] < part.shape[axis])?;
        (part.g.shape_with(axis, part.shape[axis]) == part.shape).then_some((axis, start[axis]))
    };
    let Some((first, (axis, _))) = parts.iter().find_map(|part| Some((part, cut_of(part)?))) else { return parts };
    let (path, shape, dtype) = (first.path.clone(), first.shape, first.g.dtype());
    let start_of = |part: &Part| {
        cut_of(part).filter(|cut| cut.0 == axis && part.path == path && part.g.dtype() == dtype).map(|cut| cut.1)
    };
    let mut slices = Vec::from_iter(parts.iter().filter_map(|part| Some((start_of(part)?, part.g))));
    slices.sort_by_key(|&(start, _)| start);
    let end = slices.iter().try_fold(0, |end, (start, g)| (*start == end).then(|| end + g.shape()[axis]));
    if end != Some(shape[axis]) {
        return parts;
    }
    let g = Term::concat(&Vec::from_iter(slices.into_iter().map(|(_, g)| g)), axis);
    let others = Vec::from_iter(parts.into_iter().filter(|part| start_of(part).is_none()));
    std::iter::once(Part { path, shape, pick: Pick::Whole, g }).chain(others).collect()
}

/// A scatter writes the whole, so all gathers along one axis share one.
fn with_gathers_joined(parts: Vec<Part>) -> Vec<Part> {
    let (gathers, others): (Vec<Part>, Vec<Part>) = parts.into_iter().partition(|part| part.gathered().is_some());
    let mut groups: Vec<Vec<Part>> = Vec::new();
    for gather in gathers {
        let kind = |part: &Part| part.gathered().map(|(axis, indices)| (axis, indices.dtype()));
        match groups.iter_mut().find(|group| group[0].path == gather.path && kind(&group[0]) == kind(&gather)) {
            Some(group) => group.push(gather),
            None => groups.push(vec![gather]),
        }
    }
    groups.into_iter().map(joined).chain(others).collect()
}

/// For gathers along one axis, by one path.
fn joined(mut gathers: Vec<Part>) -> Part {
    let (axes, indices): (Vec<usize>, Vec<Term>) = gathers.iter().filter_map(Part::gathered).unzip();
    let g = Term::concat(&Vec::from_iter(gathers.iter().map(|gather| gather.g)), axes[0]);
    Part { pick: Pick::Gather { axis: axes[0], indices: Term::concat(&indices, 0) }, g, ..gathers.swap_remove(0) }
}

/// Whether a cotangent comes from an update, as in a loop that reads and writes the rows of one array.
fn is_updated(cotangent: Term) -> bool {
    let mut node = cotangent.builder().node(cotangent.value().node).clone();
    while let Op::Reshape(_) | Op::Permute(_) = node.op {
        node = cotangent.builder().node(node.inputs[0].node).clone();
    }
    node.op.is_update()
}

impl Rearrangement {
    fn applied_to(self, term: Term) -> Term {
        match self {
            Self::Reshape { to, .. } => term.reshaped(to),
            Self::Permute(to) => term.permuted(to),
        }
    }

    fn undone_on(self, term: Term) -> Term {
        match self {
            Self::Reshape { from, .. } => term.reshaped(from),
            Self::Permute(to) => unpermuted(term, to),
        }
    }
}

impl<'a> Part<'a> {
    fn gathered(&self) -> Option<(usize, Term<'a>)> {
        if let Pick::Gather { axis, indices } = self.pick { Some((axis, indices)) } else { None }
    }

    /// `sum` has the shape from which the elements were picked.
    fn added_to(&self, sum: Option<Term<'a>>) -> Term<'a> {
        let Some(sum) = sum else { return self.among_zeros() };
        let repeats = |positions| sum.tensor_type().packed().at_positions(positions).0.may_self_overlap();
        match self.pick {
            Pick::Slice { start } => sum.update_slice(start, sum.cropped(start, self.g.shape()) + self.g),
            Pick::Strided(ref positions) if !repeats(positions) => {
                sum.then_with(Op::UpdateStrided { positions: *positions, add: true }, self.g)
            }
            // Elsewhere, one scatter and one sum of the whole are quicker than these several small steps.
            Pick::Gather { axis, indices } if is_updated(sum) && updates::are_few(sum, axis, self.g) => {
                updates::added(sum, axis, indices, self.g)
            }
            _ => sum + self.among_zeros(),
        }
    }

    fn among_zeros(&self) -> Term<'a> {
        match self.pick {
            Pick::Whole => self.g,
            Pick::Slice { start } => self.g.padded(start, self.shape, 0.0),
            Pick::Strided(positions) => self.g.spread(positions, self.shape),
            Pick::Gather { axis, indices } => self.g.scatter_add(axis, indices, self.shape[axis]),
        }
    }
}
