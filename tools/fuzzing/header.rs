//! Any bytes, as a GGUF or safetensors file. A header that is accepted must describe data that the file has.

#![no_main]

use std::io::Cursor;

use ggmlrs_formats::Header;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let len = bytes.len() as u64;
    let Ok(header) = Header::parse(&mut Cursor::new(bytes), len) else { return };
    let filled = header.entries.iter().filter(|entry| !entry.layout.is_empty());
    assert!(filled.clone().all(|entry| entry.bytes.start < entry.bytes.end && entry.bytes.end <= len));
    // The widest widening doubles the bytes.
    assert!(filled.map(|entry| entry.layout.packed_bytes() as u64).sum::<u64>() <= 2 * len);
});
