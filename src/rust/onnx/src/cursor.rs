//! A file as the buffer that prost parses. What is skipped is never read.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use ggmlrs_formats::Error;
use prost::bytes::Buf;

const WINDOW: usize = 1 << 16;

/// The longest varint. So much can always be seen at once, unless the file ends first.
const LOOKAHEAD: usize = 10;

/// A message of two bytes may take hundreds in memory, so the keys, lengths and values that are parsed are counted.
pub const MAX_STEPS: usize = 1 << 23;

/// After a failure it shows bytes that are no varint, which ends the parsing.
pub struct Cursor<'a> {
    file: &'a File,
    len: usize,
    position: usize,
    window: Vec<u8>,
    /// The position of the window's first byte.
    start: usize,
    steps: usize,
    pub failure: Option<Error>,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a File, len: usize) -> Self {
        let mut cursor = Self { file, len, position: 0, window: Vec::new(), start: 0, steps: 0, failure: None };
        cursor.refill();
        cursor
    }

    fn refill(&mut self) {
        self.start = self.position;
        self.window.resize(self.remaining().min(WINDOW), 0);
        if self.failure.is_none() {
            let found = self.file.seek(SeekFrom::Start(self.start as u64));
            self.failure = found.and_then(|_| self.file.read_exact(&mut self.window)).err().map(Error::unreadable);
        }
        if self.failure.is_some() {
            self.window.fill(u8::MAX);
        }
    }
}

impl Buf for Cursor<'_> {
    fn remaining(&self) -> usize {
        self.len - self.position
    }

    fn chunk(&self) -> &[u8] {
        &self.window[self.position - self.start..]
    }

    fn advance(&mut self, count: usize) {
        self.position += count;
        self.steps += 1;
        if self.steps == MAX_STEPS {
            let predicate = format!("has more than {MAX_STEPS} keys and values, beside the bytes of its weights.");
            self.failure.get_or_insert(Error::Unsupported(predicate));
        }
        if self.steps == MAX_STEPS || (self.position + LOOKAHEAD).min(self.len) > self.start + self.window.len() {
            self.refill();
        }
    }
}
