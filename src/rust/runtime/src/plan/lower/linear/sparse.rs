//! Products with sparse matrices.

use ggmlrs_ir::Pattern;

use crate::kernel::Kernel;
use crate::plan::lower::emitter::Emitter;
use crate::plan::view::View;

impl Emitter<'_> {
    pub(super) fn sparse_product(&mut self, dense: View, entries: View, pattern: Pattern<View>, output: View) {
        if entries.layout.is_empty() || dense.layout.is_empty() {
            return self.fill(0.0, output);
        }
        let [dense, entries] = [dense, entries].map(|reals| self.packed(reals));
        let [rows, starts] = [pattern.rows, pattern.starts].map(|vector| self.packed(vector));
        let multiply =
            |this: &mut Self, sums: View| this.emit(Kernel::SparseProduct, sums, &[dense, entries, rows, starts]);
        let (segments, [height, columns, ..]) = (pattern.owners.layout.elements(), output.shape());
        if segments == columns {
            return self.through_packed(dense.layout.dtype, output, multiply);
        }
        let sums = self.matrix(dense, [height, segments]);
        multiply(self, sums);
        self.formula(output, &[sums, pattern.owners], |x| x[0].scatter_add(1, x[1], columns));
    }
}
