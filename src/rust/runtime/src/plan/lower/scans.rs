//! Running reductions.

use super::emitter::Emitter;
use crate::Reduction;
use crate::kernel::Kernel;
use crate::plan::view::View;

/// The length of a segment, if its elements are next to each other and if they are not.
const SEGMENT: usize = 1 << 12;
const STRIDED_SEGMENT: usize = 1 << 9;
/// Products have short segments, since the total of a long one may overflow where no running product does.
const PRODUCT_SEGMENT: usize = 64;
/// A row up to this length is scanned in one pass, if there are enough rows to share out.
const MAX_WHOLE: usize = 1 << 16;

/// Whether neighbouring rows are closer in memory than the elements of one.
pub fn has_interleaved_rows(rows: View) -> bool {
    rows.shape()[1] > 1 && rows.layout.strides[1] < rows.layout.strides[0]
}

impl Emitter<'_> {
    fn segment_len(&self, reduction: Reduction, rows: View) -> usize {
        let count: usize = rows.shape()[1..].iter().product();
        let is_strided = has_interleaved_rows(rows);
        // These many rows keep the device busy. A GPU gives a strided row fewer invocations, and a product only one.
        let enough = match reduction {
            _ if self.is_for_cpu() => 16,
            Reduction::Product => usize::MAX,
            _ if is_strided => 1 << 13,
            _ => 1 << 9,
        };
        match reduction {
            _ if count >= enough && rows.shape()[0] <= MAX_WHOLE => MAX_WHOLE,
            Reduction::Product => PRODUCT_SEGMENT,
            _ if is_strided => STRIDED_SEGMENT,
            _ => SEGMENT,
        }
    }

    /// A long row is scanned in segments, each of which starts from the scan of the segments' totals.
    pub fn scan(&mut self, reduction: Reduction, output: View, rows: View) {
        let segments = rows.shape()[0].div_ceil(self.segment_len(reduction, rows));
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
