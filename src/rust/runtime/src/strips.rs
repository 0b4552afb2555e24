//! A kernel that runs several tasks strip by strip, so that what passes between them stays in one core's cache.
//!
//! All the tasks are cut along one long axis. Strips do not depend on each other, so each thread takes whole ones.

use crate::kernel::Task;

/// Where an operand of one strip lies. Its offset counts from there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// In memory of the thread's own, which nothing reads once the strip is done.
    Local,
    /// In the operand at this position among those of the whole, `step` bytes further for each earlier strip.
    Shared { operand: usize, step: usize },
}

/// The tasks of one strip, in their order.
#[derive(Debug, PartialEq)]
pub struct Body {
    pub tasks: Vec<Task<Place>>,
    pub local_bytes: usize,
}

#[derive(Debug, PartialEq)]
pub struct Strips {
    pub count: usize,
    /// That of all strips but the last, and that of the last, which may have another length.
    pub bodies: [Body; 2],
}
