//! The gradient of each operator.

use super::{Shares, Step, expansions, windows};
use crate::Function::{Equal, Exp, Log};
use crate::{DType, Op, RANK, Reduction, Result, Rope, Shape, Target, Term, shape_of};

impl<'a> Step<'a, '_> {
    pub(super) fn shares(&self) -> Result<Shares<'a>> {
        let (g, z, x) = (self.gradient, self.result(), self.input(0));
        let (op, shape) = (self.tensor.op(), z.shape());
        if !z.dtype().is_real() && !op.is_view() {
            return Err(self.refusal(""));
        }
        match *op {
            Op::Leaf
            | Op::Arange { .. }
            | Op::ArgMax
            | Op::ArgSort { .. }
            | Op::TopK
            | Op::CountEqual
            | Op::Custom(_) => Err(self.refusal("")),
            Op::View => self.view(),
            Op::Permute => self.first(g.permuted(self.axes_back())),
            Op::Transpose => self.first(g.transposed()),
            Op::Reshape | Op::Dup | Op::Cont | Op::Cpy => self.first(g.reshaped(x.shape())),
            Op::Spread { strides, first } => self.first(g.strided(x.shape(), strides, first)),

            Op::Map { function, scalars } => self.map(function, scalars),
            Op::Add1 | Op::Repeat => self.each(|_| Some(g)),
            Op::Glu { gate, swapped } => self.through(|inputs| expansions::glu(gate, swapped, inputs)),
            Op::SiluBack => self.through(expansions::silu_back),

            Op::Concat { axis } => {
                self.each(|input| Some(g.slice(axis, input * x.shape()[axis], self.input(input).shape()[axis])))
            }
            Op::Set { strides, offset, add } => {
                let (part, size) = (self.input(1).shape(), z.dtype().size());
                let (strides, first) = (strides.map(|stride| stride / size), offset / size);
                self.each(|input| match input {
                    0 if add => Some(g),
                    0 => Some(g.kept(-g.full(part, 1.0).spread(shape, strides, first), -0.5, 0.0)),
                    _ => Some(g.strided(part, strides, first)),
                })
            }
            Op::Pad => self.first(g.cropped([0; RANK], x.shape())),
            Op::PadReflect { before } => {
                let len = x.shape()[0];
                let sources =
                    x.counted(len).then(|context, counts| context.pad_reflect(counts, before, shape[0] - before - len));
                self.first(g.scatter(0, sources, len))
            }
            Op::Roll { shifts } => self.first(g.then(|context, g| context.roll(g, shifts.map(|shift| -shift)))),
            Op::Diag => {
                let mut strides = crate::Layout::packed(DType::I8, shape).strides;
                strides[0] += strides[1];
                self.first(g.strided(x.shape(), strides, 0))
            }
            Op::DiagMask { past, .. } => {
                self.first(g.then(|context, g| context.diag_mask(g, past, false, Target::New)))
            }
            Op::Tri { upper, diagonal } => self.first(g.then(|context, g| context.tri(g, upper, diagonal))),
            Op::WinPart => self.first(g.then(|context, g| context.win_unpart(g, x.shape()[1], x.shape()[2], shape[1]))),
            Op::WinUnpart => self.first(g.then(|context, g| context.win_part(g, x.shape()[1]))),

            Op::Sum | Op::SumRows | Op::RepeatBack | Op::Reduce(Reduction::Sum) => self.first(g.tiled(x.shape())),
            Op::Mean => self.first((g / g.constant(x.shape()[0] as f64)).tiled(x.shape())),
            Op::Reduce(Reduction::Max) => {
                // A tie is shared.
                let wins = x.zip(Equal, z);
                self.first((g / wins.reduce(Reduction::Sum, shape)).chained(wins))
            }
            Op::Reduce(Reduction::Product) => {
                // The product of the others is 0 if any of those is, and otherwise needs no division by 0.
                let zeros = x.equals(0.0);
                let (others, factors) = (zeros.reduce(Reduction::Sum, shape) - zeros, x + zeros);
                self.first(g.chained(others.equals(0.0) * (factors.reduce(Reduction::Product, shape) / factors)))
            }
            Op::Scan(reduction) => self.first(scan(reduction, g, x, z)),
            Op::SoftMax { scale, max_bias } => self.each(|input| {
                let back = |scale| g.then(|context, g| context.soft_max_back(g, self.tensor, scale, Target::New));
                if input == 0 {
                    return Some(back(scale));
                }
                let mask = self.input(1);
                let used = super::fitted(expansions::sloped(back(1.0), max_bias), mask.shape_with(1, shape[1]));
                Some(used.padded([0; RANK], mask.shape()))
            }),
            Op::SoftMaxBack { scale } => self.through(|inputs| expansions::soft_max_back(scale, inputs)),
            Op::RmsNorm { epsilon } => self.first(rms_norm_back(epsilon, g, x)),
            Op::Norm { epsilon } => self.first(centred(rms_norm_back(epsilon, g, centred(x)))),
            Op::RmsNormBack { epsilon } => self.through(|inputs| expansions::rms_norm_back(epsilon, inputs)),
            Op::L2Norm { epsilon } => self.through(|inputs| expansions::l2_norm(epsilon, inputs[0])),
            Op::GroupNorm { groups, epsilon } => {
                self.through(|inputs| expansions::group_norm(groups, epsilon, inputs[0]))
            }
            Op::CrossEntropy => {
                let (labels, shifted) = (self.input(1), x - x.max_along(0));
                let (weights, per_row) = (shifted.apply(Exp), g / g.constant(x.layout().rows() as f64));
                let total = weights.sum_along(0);
                self.each(|input| match input {
                    0 => Some((weights * (labels.sum_along(0) / total) - labels) * per_row),
                    _ => Some((total.apply(Log) - shifted) * per_row),
                })
            }

            Op::GetRows => self.first(rows_added(g, self.input(1), x.shape())),
            Op::GetRowsBack => self.first(rows_taken(g, self.input(1), x.shape())),
            Op::SetRows => self.set_rows(),

            Op::MulMat => self.product(),
            Op::OutProd => self.through(|inputs| inputs[0].transposed().product(inputs[1].transposed())),
            Op::MulMatId => self.picked_product(),
            Op::Distance => self.distance(),
            Op::Attention(settings) => self.through(|inputs| expansions::attention(settings, inputs)),

            Op::Im2col(ref window) => self.through(|inputs| windows::im2col(window, inputs[0], shape)),
            Op::Convolve(kind, ref window) => self.through(|inputs| windows::convolve(kind, window, inputs, shape)),
            Op::Pool(reduction, ref window) => {
                self.through(|inputs| windows::pool(reduction, window, inputs[0], shape))
            }
            Op::Interpolate(how) => self.first(g.then(|context, g| context.interpolate_back(g, x.shape(), how))),
            Op::InterpolateBack(how) => self.first(g.then(|context, g| context.interpolate(g, x.shape(), how))),

            Op::TimestepEmbedding { max_period } => {
                self.through(|inputs| expansions::timestep_embedding(max_period, inputs[0], shape))
            }
            Op::Rope(_) if self.wanted.get(2) == Some(&true) => Err(self.refusal(" by its frequency factors")),
            Op::Rope(ref rope) => self.first(g.then(|context, g| {
                let (inputs, back) = (self.tensor.inputs(), Rope { backward: !rope.backward, ..**rope });
                context.rope(g, &inputs[1], inputs.get(2), back, Target::New)
            })),
            Op::GetRelPos => {
                let (side, [width, distances, ..]) = (shape[1], x.shape());
                let sources =
                    x.counted(distances).transposed().then(|context, rows| context.get_rel_pos(rows, side, side));
                let rows = g.reshaped([width, side * side, shape[3], shape[4]]);
                self.first(rows.scatter(1, sources.reshaped([side * side]), distances).reshaped(x.shape()))
            }
            Op::AddRelPos => self.through(expansions::add_rel_pos),
        }
    }

    /// A view counts bytes from its input's first, and may reach beyond that input into what holds it.
    fn view(&self) -> Result<Shares<'a>> {
        let (layout, start) = (self.tensor.layout(), self.tensor.base().1);
        let mut whole = &self.tensor.inputs()[0];
        if whole.layout() == layout && whole.base().1 == start {
            return self.first(self.gradient);
        }
        while !whole.layout().is_contiguous() || start + layout.span() > whole.base().1 + whole.layout().span() {
            if !whole.op().is_view() || self.sources.contains(&whole.id) {
                return Err(self.refusal(" by a tensor that is not contiguous, or that it reaches beyond"));
            }
            whole = &whole.inputs()[0];
        }
        let size = layout.dtype.size();
        let (strides, first) = (layout.strides.map(|stride| stride / size), (start - whole.base().1) / size);
        Ok(vec![(whole.clone(), self.gradient.spread(whole.layout().shape, strides, first))])
    }

    /// Where each axis of a permutation came from. Axes with one extent and one stride are interchangeable.
    fn axes_back(&self) -> Shape {
        let (from, to, mut taken) = (self.input(0).layout(), self.tensor.layout(), [false; RANK]);
        std::array::from_fn(|axis| {
            let matches = |&source: &usize| {
                !taken[source] && (from.shape[source], from.strides[source]) == (to.shape[axis], to.strides[axis])
            };
            let source = (0..RANK).find(matches).expect("a permutation keeps every axis");
            taken[source] = true;
            source
        })
    }

    /// Each row of the table goes to whatever wrote it last.
    fn set_rows(&self) -> Result<Shares<'a>> {
        let (g, rows, indices) = (self.gradient, self.input(0), self.input(1));
        let numbers = g.counted(rows.shape()[1]).transposed().tiled(rows.shape_with(0, 1));
        let writers = numbers.full(g.shape_with(0, 1), -1.0);
        let writers = writers.then(|context, table| context.set_rows(table, &numbers.tensor(), &indices.tensor()));
        self.each(|input| match input {
            0 => {
                let is_last = rows_taken(writers, indices, rows.shape()).zip(Equal, numbers);
                Some(rows_taken(g, indices, rows.shape()).kept(is_last.cast(g.dtype()), 0.5, 0.0))
            }
            2 => Some(g.kept((-writers).cast(g.dtype()), 0.5, 0.0)),
            _ => None,
        })
    }
}

fn centred(rows: Term) -> Term {
    rows - rows.mean_along(0)
}

fn rms_norm_back<'a>(epsilon: f32, g: Term<'a>, x: Term<'a>) -> Term<'a> {
    g.then(|context, g| context.rms_norm_back(g, &x.tensor(), epsilon))
}

/// The rows of `table` that a scatter of rows with this shape reached.
fn rows_taken<'a>(table: Term<'a>, indices: Term<'a>, rows: Shape) -> Term<'a> {
    let [_, count, planes, blocks, batches] = indices.layout().indices_as_rows().shape;
    let indices = indices.reshaped([count, planes, blocks, batches]).tiled([rows[1], rows[2], rows[3], rows[4], 1]);
    table.then(|context, table| context.get_rows(table, &indices.tensor()))
}

/// A table of this shape with `rows` added up by their indices, and perhaps a copy of it for each batch.
fn rows_added<'a>(rows: Term<'a>, indices: Term<'a>, table: Shape) -> Term<'a> {
    let count = rows.layout().rows();
    let (rows, indices) = match table[2..] == [1; 3] {
        true => (rows.reshaped([table[0], count]), indices.reshaped([count])),
        false => (rows, indices),
    };
    let whole = rows.full(rows.shape_with(1, table[1]), 0.0);
    rows.then(|context, rows| context.get_rows_back(rows, &indices.tensor(), &whole.tensor()))
}

/// The sum of each element of a row and those after it.
fn sums_back(rows: Term) -> Term {
    let counts = rows.counted(rows.shape()[0]);
    let mirror = counts.constant(rows.shape()[0] as f64 - 1.0) - counts;
    rows.gather(0, mirror).scan(Reduction::Sum).gather(0, mirror)
}

fn scan<'a>(reduction: Reduction, g: Term<'a>, x: Term<'a>, z: Term<'a>) -> Term<'a> {
    let (len, rows) = (x.shape()[0], x.layout().rows());
    match reduction {
        Reduction::Sum => sums_back(g),
        Reduction::Max => {
            // The last of a tie leads. So does NaN, which the comparison passes on.
            let leaders = x.counted(len).kept(x.zip(Equal, z), 0.5, 0.0).scan(Reduction::Max).cast(DType::I32);
            rows_added(g.reshaped([1, len, rows]), leaders.reshaped([len, rows]), shape_of([1, len, rows]))
                .reshaped(x.shape())
        }
        Reduction::Product => {
            // Only the first zero of a row, and what comes before it, has any effect.
            let zeros = x.equals(0.0);
            let so_far = zeros.scan(Reduction::Sum);
            let is_first = zeros * so_far.equals(1.0);
            let before = so_far.equals(0.0).chained(sums_back(g.chained(z)) / (x + zeros));
            before + is_first.chained(sums_back(g.chained((x + is_first).scan(Reduction::Product))))
        }
    }
}
