//! Running reductions.

use super::emitter::Emitter;
use crate::Reduction;
use crate::kernel::Kernel;
use crate::plan::view::View;

/// The longest segment for the kernels that go through one in order.
pub const SERIAL_SEGMENT: usize = 64;

impl Emitter<'_> {
    /// A long row is scanned in segments, each of which starts from the scan of the segments' totals.
    pub fn scan(&mut self, reduction: Reduction, output: View, rows: View) {
        let segments = rows.shape()[0].div_ceil(SERIAL_SEGMENT);
        if segments <= 1 {
            return self.emit(Kernel::Scan(reduction), output, &[rows]);
        }
        let totals = self.totals(rows, 0, segments);
        let carries = self.totals(rows, 0, segments);
        self.emit(Kernel::Reduce { reduction, scale: 1.0 }, totals, &[rows]);
        self.scan(reduction, carries, totals);
        self.emit(Kernel::Scan(reduction), output, &[rows, carries]);
    }
}
