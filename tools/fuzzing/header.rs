//! Any bytes, as a file of tensors. A header that is accepted must describe data that the file has.

#![no_main]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Cursor;

use ggmlrs_formats::Header;

/// Inputs have a few kilobytes, so an allocation of a megabyte is a count that was not checked. Refusing it aborts.
struct Frugal;

// SAFETY: the system's allocator does the work, and any allocation may fail.
unsafe impl GlobalAlloc for Frugal {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        if layout.size() < 1 << 20 { unsafe { System.alloc(layout) } } else { std::ptr::null_mut() }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Frugal = Frugal;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let len = bytes.len() as u64;
    let Ok(header) = Header::parse(&mut Cursor::new(bytes), len) else { return };
    let filled = header.entries.iter().filter(|entry| !entry.layout.is_empty());
    assert!(filled.clone().all(|entry| entry.bytes.start < entry.bytes.end && entry.bytes.end <= len));
    // The widest widening doubles the bytes. A checkpoint's views have a limit of their own.
    assert!(
        filled.filter(|entry| entry.view.is_none()).map(|entry| entry.layout.packed_bytes() as u64).sum::<u64>()
            <= 2 * len
    );
});
