//! The Fourier transform.

use ggmlrs_ir::passes::expand::fourier::{self, Reach};

use crate::kernel::Kernel;
use crate::plan::lower::emitter::Emitter;
use crate::plan::view::View;

/// The CPU's kernel keeps a vector for each element of a column in the second-level cache, and a GPU's keeps a column
/// in the registers of a workgroup.
const REACH_OF_CPU: Reach = Reach { len: 2048, prime: 64 };
const REACH_OF_GPU: Reach = Reach { len: 4096, prime: 7 };

impl Emitter<'_> {
    pub(super) fn fourier(&mut self, parts: &[View], real: View, imaginary: Option<View>) {
        if real.layout.is_empty() {
            return;
        }
        let has_kernel = self.all_have(&Kernel::Fourier, real.layout, parts);
        let reach = match self.pinned_gpu() {
            _ if !has_kernel => Reach::OF_PRODUCT,
            Some(_) => REACH_OF_GPU,
            None => REACH_OF_CPU,
        };
        if !has_kernel || !reach.covers(parts[0].shape()[0]) || real.layout.tensor_type().rank() > 2 {
            return self.formulas(&[Some(real), imaginary], parts, |x| fourier::simpler(x[0], x[1], reach));
        }
        let dtype = parts[0].layout.dtype;
        let imaginary = imaginary.unwrap_or_else(|| self.temporary(dtype, real.shape()));
        let parts = Vec::from_iter(parts.iter().map(|&part| {
            let part = self.apart_from(part, real);
            self.apart_from(part, imaginary)
        }));
        self.through_packed(dtype, real, |this, real| {
            this.through_packed(dtype, imaginary, |this, imaginary| {
                this.step(Kernel::Fourier, &[real, imaginary], &parts)
            });
        });
    }
}
