//! The gradients of convolutions, which never hold all the patches.
//!
//! A convolution, its transpose and its filter gradient are the three derivatives of one trilinear form. So the
//! gradients of each are the other two.

use super::share::Visit;
use crate::dtype::DType;
use crate::op::Op;
use crate::settings::{Convolution, Positions, Precision, Reduction, Window};
use crate::shape::{Shape, shape_of};
use crate::term::Term;

/// The rules add nodes for each phase of the stride, and for each tap of a depthwise kernel.
const MAX_PARTS: usize = 256;

/// Any other convolution is differentiated as a product with its patches.
pub fn has_rule(kind: Convolution, window: &Window, inputs: &[Term]) -> bool {
    let has_one_kernel = inputs[0].shape()[window.axes + 2..].iter().all(|&extent| extent == 1);
    has_one_kernel
        && inputs.iter().all(|input| !input.tensor_type().is_empty())
        && window.stride[0].saturating_mul(window.stride[1]) <= MAX_PARTS
        && (kind != Convolution::Depthwise || window.taps() <= MAX_PARTS)
}

/// With two axes for the window, the channel, and one for all that follow.
fn as_images<'a>(x: Term<'a>, window: &Window) -> Term<'a> {
    let shape = x.shape();
    let height = if window.axes == 2 { shape[1] } else { 1 };
    x.reshaped([shape[0], height, shape[window.axes], shape[window.axes + 1..].iter().product()])
}

fn plane(x: Term) -> [usize; 2] {
    [x.shape()[0], x.shape()[1]]
}

/// A backend may round one operand to the type of a 16-bit one.
fn operand(x: Term, precision: Precision) -> Term {
    if precision == Precision::Exact { x.cast(DType::F32) } else { x }
}

pub fn share<'a>(
    visit: &Visit<'a, '_>,
    input: usize,
    kind: Convolution,
    window: &Window,
    precision: Precision,
) -> Term<'a> {
    let (g, precision) = visit.cotangent_of_product(precision);
    let [kernel, data, g] = [visit.inputs[0], visit.inputs[1], g].map(|x| operand(as_images(x, window), precision));
    let window = Window { axes: 2, ..*window };
    let filter_gradient = Op::FilterGradient(Box::new(window), precision);
    let share = match (kind, input) {
        (Convolution::Dense, 0) => g.then_with(filter_gradient, data),
        (Convolution::Transposed, 0) => data.then_with(filter_gradient, g),
        (Convolution::Depthwise, 0) => depthwise_filters(g, data, &window),
        (Convolution::Transposed, _) => kernel.convolve(g, Convolution::Dense, &window, precision),
        (Convolution::Dense | Convolution::Depthwise, _) => {
            kernel.convolve_back(g, plane(data), kind, &window, precision)
        }
    };
    share.reshaped(visit.inputs[input].shape())
}

pub fn share_of_filter_gradient<'a>(
    visit: &Visit<'a, '_>,
    input: usize,
    window: &Window,
    precision: Precision,
) -> Term<'a> {
    let (kernel, precision) = visit.cotangent_of_product(precision);
    let [g, data] = [0, 1].map(|position| operand(visit.inputs[position], precision));
    match input {
        0 => kernel.convolve(data, Convolution::Dense, window, precision),
        _ => kernel.convolve_back(g, plane(data), Convolution::Dense, window, precision),
    }
}

fn depthwise_filters<'a>(g: Term<'a>, data: Term<'a>, window: &Window) -> Term<'a> {
    let padded = data.padded(window.start(), window.padded(data.shape()), 0.0);
    let [width, height, channels, ..] = padded.shape();
    let strides: Shape = [window.stride[0], window.stride[1] * width, width * height, width * height * channels, 0];
    let total = |tap: usize| {
        let first = tap % window.size[0] * window.dilation[0] + tap / window.size[0] * window.dilation[1] * width;
        let covered = padded.strided(Positions { shape: g.shape(), strides, first });
        (g * covered).reduce(Reduction::Sum, shape_of([1, 1, channels]))
    };
    Term::concat(&Vec::from_iter((0..window.taps()).map(total)), 0)
}
