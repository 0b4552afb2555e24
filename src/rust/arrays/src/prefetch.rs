//! Sends the next batch of samples to a device on another thread, while that device works on the last.

use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;

use ggmlrs_ir::{Error, Layout, Result, ensure, error, shape_of};
use ggmlrs_runtime::{Cell, Memory};

use crate::array::Array;
use crate::expression::{Expression, SharedBackend};
use crate::session::Session;

/// The memory of a cell, which another thread can hold.
struct Place {
    memory: Arc<dyn Memory>,
    offset: usize,
}

impl Place {
    fn of(cell: &Cell) -> Result<Self> {
        Ok(Self { memory: cell.location().allocation.memory()?, offset: cell.location().offset })
    }
}

/// The copying of some samples of one array.
struct Gather {
    source: Place,
    target: Place,
    sample_bytes: usize,
}

impl Gather {
    fn run(&self, samples: &[usize]) -> Result<()> {
        let Self { source, target, sample_bytes } = self;
        let mut outcome = Ok(());
        let bytes = target.offset..target.offset + samples.len() * sample_bytes;
        target.memory.write_beside_work(bytes, &mut |mut at, mut piece| {
            // A piece may begin and end within a sample.
            while !piece.is_empty() && outcome.is_ok() {
                let within = at % sample_bytes;
                let part;
                (part, piece) = piece.split_at_mut(piece.len().min(sample_bytes - within));
                outcome =
                    source.memory.read_into(source.offset + samples[at / sample_bytes] * sample_bytes + within, part);
                at += part.len();
            }
        })?;
        outcome
    }
}

/// A batch on its way. Its cells stay out of their pool until the thread has ended.
pub(crate) struct Prefetch {
    thread: Option<JoinHandle<Result<()>>>,
    batch: Vec<Array>,
    sources: Vec<Rc<Cell>>,
}

impl Prefetch {
    fn wait(&mut self) -> Result<()> {
        self.thread
            .take()
            .map_or(Ok(()), |thread| thread.join().unwrap_or_else(|panic| Err(Error::from_panic(&*panic))))
    }
}

impl Drop for Prefetch {
    fn drop(&mut self) {
        // Nobody wants the batch, so its error does not matter.
        let _ = self.wait();
    }
}

impl Session {
    /// Begins to copy some samples of each array, whose elements are `count` samples one after another. It drops a
    /// batch that was not taken.
    pub fn prefetch(&self, arrays: &[Array], count: usize, samples: Vec<usize>, backend: &SharedBackend) -> Result<()> {
        drop(self.prefetch.take());
        ensure!(
            samples.iter().all(|&sample| sample < count),
            Argument,
            "a sample is beyond the {count} that there are."
        );
        let mut prefetch = Prefetch { thread: None, batch: Vec::new(), sources: Vec::new() };
        let mut gathers = Vec::new();
        for array in arrays {
            let whole = self.whole(array)?;
            let source = self.cell_of(&whole)?;
            let Layout { dtype, .. } = *whole.layout();
            let sample_len = whole.layout().elements() / count.max(1);
            let layout = Layout::packed(dtype, shape_of([sample_len, samples.len()]));
            let target = self.pool.cell(&backend.device(), layout.span())?;
            let sample_bytes = sample_len * dtype.size();
            gathers.push(Gather { source: Place::of(&source)?, target: Place::of(&target)?, sample_bytes });
            prefetch.batch.push(Array::new(Expression::stored(layout, backend.clone(), Rc::new(target)), array.of));
            prefetch.sources.push(source);
        }
        let copy = move || gathers.iter().try_for_each(|gather| gather.run(&samples));
        let thread = std::thread::Builder::new().name("ggmlrs-prefetch".into()).spawn(copy);
        prefetch.thread = Some(thread.map_err(|cause| error!(Memory, "could not start a thread: {cause}."))?);
        self.prefetch.replace(Some(prefetch));
        Ok(())
    }

    /// Waits for the batch, which has a column for each sample. It is empty if none was begun.
    pub fn prefetched(&self) -> Result<Vec<Array>> {
        let Some(mut prefetch) = self.prefetch.take() else { return Ok(Vec::new()) };
        prefetch.wait()?;
        Ok(std::mem::take(&mut prefetch.batch))
    }
}
