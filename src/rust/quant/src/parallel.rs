//! Encoding on several threads.

use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::Format;

/// The values that a thread takes at a time: whole blocks of any format, and a few milliseconds of the slowest.
const PIECE: usize = 1 << 14;

/// With fewer pieces than this for itself, a thread of the quickest formats costs more than it saves.
const PIECES_FOR_A_THREAD: usize = 4;

const POLL_INTERVAL: Duration = Duration::from_millis(25);

impl Format {
    /// Fills `bytes` as [`Format::encode`] does, on at most `threads` threads, of which the caller is one.
    ///
    /// `source(first, values)` supplies whole blocks from position `first`. `importance` has a weight for each column
    /// of a row of whole blocks. Only the caller runs `poll`, whose error stops the work and leaves `bytes` unfinished.
    pub fn encode_in_parallel<E>(
        self,
        source: &(dyn Fn(usize, &mut [f32]) + Sync),
        importance: Option<&[f32]>,
        bytes: &mut [u8],
        threads: usize,
        poll: &mut dyn FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let len = bytes.len() / self.block_bytes() * self.block_len();
        assert!(self.fits(len, bytes.len()), "the bytes are not whole blocks");
        let is_row = |row: &[f32]| len == 0 || (!row.is_empty() && row.len().is_multiple_of(self.block_len()));
        assert!(importance.is_none_or(is_row), "the weights are not whole blocks");

        let queue = Mutex::new(Some(bytes.chunks_mut(PIECE / self.block_len() * self.block_bytes()).enumerate()));
        let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
        let take = || lock().as_mut()?.next();
        let encode = |(number, bytes): (usize, &mut [u8]), values: &mut Vec<f32>| {
            values.resize(bytes.len() / self.block_bytes() * self.block_len(), 0.0);
            source(number * PIECE, values);
            self.encode_piece(number * PIECE, values, importance, bytes);
        };

        thread::scope(|scope| {
            for _ in 1..threads.min(len / (PIECE * PIECES_FOR_A_THREAD)) {
                // The other threads do the share of one that the system refuses.
                let _ = thread::Builder::new().spawn_scoped(scope, || {
                    let mut values = Vec::new();
                    while let Some(piece) = take() {
                        encode(piece, &mut values);
                    }
                });
            }
            // Polling at the start too lets a series of short calls be stopped.
            let (mut values, mut due) = (Vec::new(), Instant::now());
            loop {
                if len > PIECE && Instant::now() >= due {
                    poll().inspect_err(|_| *lock() = None)?;
                    due = Instant::now() + POLL_INTERVAL;
                }
                let Some(piece) = take() else { return Ok(()) };
                encode(piece, &mut values);
            }
        })
    }

    fn encode_piece(self, first: usize, values: &[f32], importance: Option<&[f32]>, bytes: &mut [u8]) {
        let Some(row) = importance else { return self.encode(values, None, bytes) };
        let blocks = values.chunks(self.block_len()).zip(bytes.chunks_mut(self.block_bytes()));
        let weights = row.chunks(self.block_len()).cycle().skip(first % row.len() / self.block_len());
        blocks.zip(weights).for_each(|((values, bytes), weights)| self.encode(values, Some(weights), bytes));
    }
}
