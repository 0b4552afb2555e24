//! Products, on one device or on the shards of several.

use std::cmp::Reverse;

use super::emitter::Emitter;
use crate::kernel::{Kernel, MAX_BYTE_DEPTH};
use crate::plan::request::{Shard, Shards};
use crate::plan::tasks::Role;
use crate::plan::view::View;
use crate::{DType, Function, Precision, Shape};

impl<'a> Emitter<'a> {
    pub fn matmul(&mut self, precision: Precision, output: View, a: View, b: View) {
        let a = self.with_blocks_within(2, a);
        let b = self.dequantised(b);
        match self.shards_of(a) {
            Some(shards) => self.sharded_matmul(precision, output, (a, shards), b),
            None => self.through_packed(output.layout.dtype, output, |this, output| {
                this.emit(Kernel::MatMul(precision), output, &[a, b]);
            }),
        }
    }

    /// Uses the kernel for [`ggmlrs_ir::Composite::ByteMatMul`] if it can, and says whether it has.
    pub fn by_byte_kernel(&mut self, output: View, inputs: &[View]) -> bool {
        let has_kernel = (1..=MAX_BYTE_DEPTH).contains(&inputs[2].shape()[0])
            && self.all_have(&Kernel::ByteMatMul, output.layout, inputs);
        if has_kernel {
            let inputs = [self.packed(inputs[0]), inputs[1], inputs[2], inputs[3]];
            self.through_packed(DType::F32, output, |this, output| this.emit(Kernel::ByteMatMul, output, &inputs));
        }
        has_kernel
    }

    /// The shards of a view, if it is the whole of a port that is split along one of its first two axes.
    fn shards_of(&self, view: View) -> Option<&'a Shards> {
        let shards = self.request.ports.get(view.place)?.shards.as_ref()?;
        (shards.axis < 2 && view.offset == 0 && view.layout.same_elements(&shards.whole.packed())).then_some(shards)
    }

    /// Each device multiplies its own shard. Shards of the summed axis give terms of the result, and the others give
    /// parts of it.
    fn sharded_matmul(&mut self, precision: Precision, output: View, (a, shards): (View, &Shards), b: View) {
        let are_summed = shards.axis == 0;
        // The first device goes last, since the others must fetch `b` from it before it is busy.
        let mut parts: Vec<&Shard> = shards.parts.iter().collect();
        parts.sort_by_key(|shard| Reverse(shard.member));
        let mut products = Vec::new();
        for &Shard { port, start, len, .. } in parts {
            let shard =
                View { place: port, offset: 0, layout: a.layout.tensor_type().with_extent(shards.axis, len).packed() };
            let (b, destination) =
                if are_summed { (b.slice(0, start, len), output) } else { (b, output.slice(0, start, len)) };
            let product = self.temporary(output.layout.dtype, destination.shape());
            self.role = Role::OnShard;
            self.emit(Kernel::MatMul(precision), product, &[shard, b]);
            products.push((product, destination));
        }
        self.role = Role::JoinsShards;
        for (number, (product, destination)) in products.into_iter().enumerate() {
            if are_summed && number > 0 {
                self.map(Function::Add, destination, &[destination, product]);
            } else {
                self.copy(product, destination);
            }
        }
    }

    pub fn indexed_matmul(&mut self, output: View, matrices: View, rows: View, indices: View) {
        let inputs = [self.with_blocks_within(1, matrices), self.dequantised(rows), indices.as_rows()];
        self.emit(Kernel::PickedMatMul, output, &inputs);
    }

    /// A product of floats whose batches broadcast. `output` takes its elements in order, and may have any shape.
    pub fn broadcast_matmul(&mut self, output: View, a: View, b: View) {
        let mut shape: Shape = std::array::from_fn(|axis| a.shape()[axis].max(b.shape()[axis]));
        shape[0] = a.shape()[1];
        shape[1] = b.shape()[1];
        self.through_packed(DType::F32, output, |this, output| {
            this.emit(Kernel::MatMul(Precision::Mixed), output.reshaped(shape), &[a, b]);
        });
    }
}
