//! The tasks that the executor runs itself: loops, whose steps are plans of their own, calls back to the client, and
//! checks.

use std::fmt;
use std::sync::Arc;

use ggmlrs_ir::HostFunction;

use crate::plan::Plan;

/// The inputs of a loop's task include all that it writes. Each is contiguous, and starts where its slot does. The
/// first of them are the ports of its steps, which work in place.
pub enum Nested {
    /// Runs a step for as long as the first input is not 0. If that is known to take `count` steps, it need not look.
    Repeat {
        step: Arc<Plan>,
        count: Option<usize>,
    },
    /// Repeats `forward` in the same way, and keeps the first `states` inputs from before each step. It then puts those
    /// back from the last to the first, and runs `backward` on each.
    Rewind {
        forward: Arc<Plan>,
        backward: Arc<Plan>,
        states: usize,
    },
    Host(HostFunction),
    /// Fails with this message if any element of its first input is 0 or NaN. Its output is the second input, which it
    /// leaves as it is, so that the readers of that wait.
    Require(Arc<str>),
}

impl Nested {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Repeat { .. } | Self::Rewind { .. } => "loop",
            Self::Host(_) => "host",
            Self::Require(_) => "check",
        }
    }

    pub(crate) fn steps(&self) -> Vec<&Arc<Plan>> {
        match self {
            Self::Repeat { step, .. } => vec![step],
            Self::Rewind { forward, backward, .. } => vec![forward, backward],
            Self::Host(_) | Self::Require(_) => Vec::new(),
        }
    }
}

impl fmt::Debug for Nested {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Plans cannot be compared, so each is equal only to itself.
impl PartialEq for Nested {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
