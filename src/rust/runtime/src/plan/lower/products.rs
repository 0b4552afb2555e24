//! Products, on one device or on the shards of several, and attention.

use std::any::Any;

use super::{Lowering, Ref};
use crate::meta::{Shard, ShardedMemory};
use crate::plan::{Backing, Role, Slot};
use crate::tensor::Owner;
use crate::{Attention, DType, Function, Kernel, MAX_FEATURES, Precision, RANK};

impl Lowering<'_, '_> {
    /// If `a` is a matrix that is split across devices, each multiplies its own shard.
    pub fn product(&mut self, precision: Precision, output: Ref, a: Ref, b: Ref) {
        let (a, b) = (self.with_blocks_within(2, a), self.plain(b));
        let memory = match &self.draft.slots[a.place].backing {
            Backing::Fixed(place, _) => place.block.memory().ok(),
            Backing::Scratch | Backing::Pooled(_) | Backing::Table(_) => None,
        };
        let split = memory.as_ref().and_then(|memory| (&**memory as &dyn Any).downcast_ref::<ShardedMemory>());
        let Some(split) = split.filter(|split| split.axis < 2 && a.offset == 0 && a.layout.same_elements(&split.whole))
        else {
            return self.emit(Kernel::MatMul(precision), output, &[a, b]);
        };
        // The first device goes last, since the others must fetch `b` from it before it is busy.
        let mut shards: Vec<&Shard> = split.shards.iter().collect();
        shards.sort_by_key(|shard| std::cmp::Reverse(shard.member));
        let mut parts = Vec::new();
        for shard in shards {
            let len = shard.layout.shape[split.axis];
            let (to, b) = match split.axis {
                0 => (output, b.slice(0, shard.start, len)),
                _ => (output.slice(0, shard.start, len), b),
            };
            let backing = Backing::Fixed(shard.place.clone(), Owner::Buffer);
            let a = Ref { place: self.draft.slots.len(), offset: 0, layout: shard.layout };
            self.draft.slots.push(Slot { bytes: shard.layout.span(), backing, site: None });
            let part = self.temporary(DType::F32, to.layout.shape);
            self.role = Role::OnShard;
            self.emit(Kernel::MatMul(precision), part, &[a, b]);
            parts.push((part, to));
        }
        self.role = Role::Gathers;
        for (index, (part, to)) in parts.into_iter().enumerate() {
            match split.axis == 0 && index > 0 {
                true => self.map(Function::Add, to, &[to, part]),
                false => self.copy(part, to),
            }
        }
    }

    pub fn picked_product(&mut self, output: Ref, inputs: &[Ref]) {
        let inputs = [self.with_blocks_within(1, inputs[0]), self.plain(inputs[1]), inputs[2].as_rows()];
        self.emit(Kernel::PickedMatMul, output, &inputs);
    }

    /// `output` takes the elements of the product in order, and may have any shape and strides. Batches broadcast.
    pub fn multiply(&mut self, output: Ref, a: Ref, b: Ref) {
        let mut shape: [usize; RANK] = std::array::from_fn(|axis| a.shape()[axis].max(b.shape()[axis]));
        (shape[0], shape[1]) = (a.shape()[1], b.shape()[1]);
        self.through_packed(DType::F32, output, |this, output| {
            this.emit(Kernel::MatMul(Precision::Mixed), output.reshaped(shape), &[a, b])
        });
    }

    pub fn attention(&mut self, settings: Attention, output: Ref, inputs: &[Ref]) {
        let (q, run) = (inputs[0], inputs[0].shape()[4] / inputs[1].shape()[4]);
        let [k, v] = [1, 2].map(|index| self.with_blocks_within(1, inputs[index]));
        for batch in self.rounds(q.shape()[4]) {
            let [output, q] = [output, q].map(|operand| operand.slice(4, batch, 1));
            let [k, v] = [k, v].map(|operand| self.stretched(operand.slice(4, batch / run, 1), q.shape()[3]));
            let mask = inputs.get(3).map(|mask| self.tiled_mask(mask.slice(4, batch % mask.shape()[4], 1), q));
            self.attend(settings, output.swapped(1, 2), [q, k, v], mask);
        }
    }

    /// With each step along axis 3 repeated to make `extent`, unless it is broadcast.
    fn stretched(&mut self, operand: Ref, extent: usize) -> Ref {
        let own = operand.shape()[3];
        if own == 1 || own == extent {
            return operand;
        }
        let whole = self.temporary(operand.layout.dtype, operand.layout.with_extent(3, extent).shape);
        let [from, to] = [operand, whole].map(|x| if x.layout.dtype.is_quantised() { x.bits() } else { x });
        self.tile(from.with_axis(3, 1, 0), to.split(3, extent / own));
        whole
    }

    /// With a row for each query, and its later extents 1 or those of `q`.
    fn tiled_mask(&mut self, mask: Ref, q: Ref) -> Ref {
        let mask = mask.slice(1, 0, q.shape()[1]);
        let shape =
            std::array::from_fn(|axis| if axis < 2 || mask.shape()[axis] == 1 { mask } else { q }.shape()[axis]);
        if shape == mask.shape() {
            return mask;
        }
        let whole = self.temporary(mask.layout.dtype, shape);
        self.tile(mask, whole);
        whole
    }

    /// Without a kernel for it, the scores exist for one block of queries at a time. `output` has the axes of `q`.
    fn attend(&mut self, settings: Attention, output: Ref, [q, k, v]: [Ref; 3], mask: Option<Ref>) {
        let (heads, keys) = (q.shape()[2], k.shape()[1]);
        // The heads become two axes: those that share their keys, and the heads of the keys.
        let group = heads / k.shape()[2];
        let grouped = |x: Ref| if x.shape()[2] == heads { x.split(2, group) } else { x.with_axis(2, 1, 0) };
        let (mask, slopes) = (mask.map(grouped), self.slopes(settings.max_bias, heads).map(grouped));
        let [output, q, k, v] = [output, q, k, v].map(grouped);
        let Attention { scale, soft_cap, .. } = settings;
        let (kernel, inputs) =
            (Kernel::Attention { scale, soft_cap }, Vec::from_iter([q, k, v].into_iter().chain(mask).chain(slopes)));
        let suits = |Ref { layout, .. }: Ref| {
            let rows = layout.dtype.is_float() && layout.strides[0] == layout.dtype.size() && !layout.is_empty();
            rows && layout.shape[0].is_multiple_of(16) && layout.shape[0] <= MAX_FEATURES
        };
        if suits(k) && suits(v) && self.all_have(&kernel, output.layout, &inputs) {
            return self.emit(kernel, output, &inputs);
        }
        for block in self.blocks(q.layout.with_extent(0, 1).shape, keys) {
            let own = |operand: Ref| operand.part(&block, 1);
            let mut scores = self.temporary(DType::F32, own(q).layout.with_extent(0, keys).shape);
            self.multiply(scores, k.part(&block, 2), own(q));
            if soft_cap != 0.0 {
                scores = self.scaled(scores, scale / soft_cap);
                scores = self.mapped(Function::Tanh, &[scores]);
            }
            scores = self.scaled(scores, if soft_cap == 0.0 { scale } else { soft_cap });
            scores = self.masked(scores, mask.map(own), slopes.map(own));
            self.soft_max(true, scores, scores);
            self.multiply(own(output), v.part(&block, 2).swapped(0, 1), scores);
        }
    }
}
