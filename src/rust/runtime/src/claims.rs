//! Which memory a running computation reads and writes, so that others keep off it.
//!
//! Whoever meets a computation in the background waits for it. But the embedding program may also run any code while a
//! computation on its own thread looks for an interrupt, as R does with a timer. That code cannot wait for what it has
//! interrupted, so it is refused the memory that is busy.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::device::Device;
use crate::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub struct Claim {
    /// The id of the allocation.
    pub allocation: u64,
    pub device: Arc<dyn Device>,
    pub access: Access,
}

/// One claim for each allocation, sorted by id.
pub type Claims = Arc<[Claim]>;

/// Any number may read at once.
pub fn conflict(claims: &Claims, allocation: u64, access: Access) -> bool {
    let found = claims.binary_search_by_key(&allocation, |claim| claim.allocation);
    found.is_ok_and(|index| access == Access::Write || claims[index].access == Access::Write)
}

thread_local! {
    /// The claims of the computations that are under way on this thread, outermost first.
    static BUSY: RefCell<Vec<Claims>> = const { RefCell::new(Vec::new()) };
}

/// Marks memory as busy on this thread, until it is dropped.
pub struct Busy(PhantomData<*const ()>);

impl Busy {
    pub fn mark(claims: &Claims) -> Self {
        BUSY.with_borrow_mut(|busy| busy.push(claims.clone()));
        Self(PhantomData)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.with_borrow_mut(Vec::pop);
    }
}

pub fn check_not_busy(allocation: u64, access: Access) -> Result<()> {
    ensure!(
        !BUSY.with_borrow(|busy| busy.iter().any(|claims| conflict(claims, allocation, access))),
        State,
        "this needs memory that is busy: it was called in the middle of a computation which uses that memory, such as \
         from a timer. Use another scheduler and other tensors, or wait until that computation has returned."
    );
    Ok(())
}
