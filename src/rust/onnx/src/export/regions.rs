//! The operators that move elements.

use ggmlrs_ir::{Op, Positions, RANK, Shape, TensorType, element_strides, with_extent};

use super::writer::{Named, Writer, dims_of, full_dims, held_as, integer, text};
use crate::element::Element;

impl Writer {
    pub fn region(&self, op: &Op, x: &[Named], types: &[TensorType], result: TensorType) -> Option<Named> {
        let element = held_as(result.dtype);
        let rank = types.iter().map(TensorType::rank).fold(result.rank(), usize::max);
        let ranked = |shape: &Shape| full_dims(shape).split_off(RANK - rank);
        let operand = |position: usize| self.cast(&self.with_rank(&x[position], rank), element);
        let dims = ranked(&result.shape);
        let zeros = || self.expand(&self.scalar(element, 0.0), &dims);
        Some(match *op {
            Op::Permute(to) => {
                let moved = |axis: usize| to[axis] != axis;
                let rank = (0..RANK).rposition(moved).map_or(rank, |last| rank.max(last + 1));
                let mut order = vec![0; rank];
                (0..rank).for_each(|axis| order[rank - 1 - to[axis]] = rank - 1 - axis);
                self.transpose(&self.with_rank(&x[0], rank), &order)
            }
            Op::Slice { start, shape } => {
                let ends = std::array::from_fn(|axis| start[axis] + shape[axis]);
                self.node(
                    "Slice",
                    &[&operand(0), &self.list(&ranked(&start)), &self.list(&ranked(&ends))],
                    &dims,
                    vec![],
                )
            }
            Op::Concat { axis } => {
                let rank = rank.max(axis + 1);
                let parts = Vec::from_iter(x.iter().map(|part| self.cast(&self.with_rank(part, rank), element)));
                let attributes = vec![integer("axis", (rank - 1 - axis) as i64)];
                self.node("Concat", &Vec::from_iter(&parts), &full_dims(&result.shape)[RANK - rank..], attributes)
            }
            Op::Pad { start, shape, value } => {
                let after = std::array::from_fn(|axis| shape[axis] - start[axis] - types[0].shape[axis]);
                let pads = self.list(&[ranked(&start), ranked(&after)].concat());
                self.node("Pad", &[&operand(0), &pads, &self.scalar(element, value.0)], &dims, Vec::new())
            }
            Op::Tile(shape) => self.expand(&self.tiled(&x[0], types[0], &shape), &dims_of(&shape)),
            Op::SumTiles(shape) => {
                let pair = |(whole, tile): (usize, usize)| [whole / tile, tile];
                let pairs = Vec::from_iter(ranked(&types[0].shape).into_iter().zip(ranked(&shape)).flat_map(pair));
                let inputs = [&self.view(&operand(0), &pairs), &self.list(&Vec::from_iter((0..2 * rank).step_by(2)))];
                self.node("ReduceSum", &inputs, &dims, vec![integer("keepdims", 0)])
            }
            Op::Strided(positions) => {
                let indices = self.positions(positions);
                self.node("Gather", &[&self.flat(&x[0]), &indices], &indices.dims, Vec::new())
            }
            Op::Spread { positions, .. } => self.scatter(&zeros(), &self.positions(positions), &x[0], true),
            Op::UpdateStrided { positions, add } => self.scatter(&x[0], &self.positions(positions), &x[1], add),
            Op::UpdateSlice { start } => {
                let strides = element_strides(&result.shape);
                let first = (0..RANK).map(|axis| start[axis] * strides[axis]).sum();
                self.scatter(&x[0], &self.positions(Positions { shape: types[1].shape, strides, first }), &x[1], false)
            }
            Op::GetRows(_) => {
                let indices = self.in_rows(&x[1], types[1], &types[0].shape, &result.shape);
                self.node("Gather", &[&self.flat(&x[0]), &indices], &indices.dims, Vec::new())
            }
            Op::AddRows(table) => {
                self.scatter(&zeros(), &self.in_rows(&x[1], types[1], &table, &types[0].shape), &x[0], true)
            }
            Op::SetRows => {
                self.scatter(&x[2], &self.in_rows(&x[1], types[1], &result.shape, &types[0].shape), &x[0], false)
            }
            _ => return None,
        })
    }

    /// Repeats it along the axes that broadcasting would not fill.
    pub fn tiled(&self, x: &Named, of: TensorType, shape: &Shape) -> Named {
        let filled: Shape = std::array::from_fn(|axis| if of.shape[axis] == 1 { 1 } else { shape[axis] });
        if filled == of.shape {
            return x.clone();
        }
        let dims = dims_of(&filled);
        let repeats = Vec::from_iter(dims.iter().zip(&x.dims).map(|(whole, own)| whole / own));
        self.node("Tile", &[x, &self.list(&repeats)], &dims, Vec::new())
    }

    fn positions(&self, Positions { shape, strides, first }: Positions) -> Named {
        let mut sum = self.scalar(Element::INT64, first as f64);
        for axis in (0..RANK).filter(|&axis| shape[axis] > 1) {
            let steps = self.view(&self.range(shape[axis]), &dims_of(&with_extent([1; RANK], axis, shape[axis])));
            sum = self
                .each("Add", &[&sum, &self.each("Mul", &[&steps, &self.scalar(Element::INT64, strides[axis] as f64)])]);
        }
        sum
    }

    /// For each element of some `rows`, its position in the `table` whose rows the indices name.
    fn in_rows(&self, indices: &Named, of: TensorType, table: &Shape, rows: &Shape) -> Named {
        let [count, first, second, third, fourth] = of.shape;
        let lined_up = of.with_shape([1, count, first, second, third * fourth]);
        let indices = self.tiled(&self.view(indices, &dims_of(&lined_up.shape)), lined_up, rows);
        let strides = element_strides(table);
        let strides = std::array::from_fn(|axis| if table[axis] == 1 { 0 } else { strides[axis] });
        let within = self.positions(Positions { shape: with_extent(*rows, 1, 1), strides, first: 0 });
        self.each("Add", &[&within, &self.each("Mul", &[&indices, &self.scalar(Element::INT64, table[0] as f64)])])
    }

    fn scatter(&self, whole: &Named, positions: &Named, parts: &Named, add: bool) -> Named {
        let [whole, positions, parts] = [whole, positions, &self.cast(parts, whole.element)].map(|x| self.flat(x));
        let attributes = vec![text("reduction", if add { "add" } else { "none" })];
        self.node("ScatterElements", &[&whole, &positions, &parts], &whole.dims, attributes)
    }
}
