//! Tells what a file is by its first bytes. A failed download keeps the name of the model, so names tell nothing.

use std::io::{Read, Seek};

use crate::{Error, FileFormat, Result, gguf, quoted};

const SAMPLE: u64 = 256;

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

const OLD_GGML: &str = "is in a format of ggml from before GGUF. Get the model as GGUF.";
const UTF_16: &str = "is UTF-16 text, not a file of tensors. If it is an index, save it as UTF-8.";

/// How other files start, and what to say of them.
const STRANGERS: &[(&[u8], &str)] = &[
    (
        b"version https://git-lfs",
        "is a Git LFS pointer, not the file that it points to. Run `git lfs pull`, or download the file itself.",
    ),
    (
        b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46",
        "is a PyTorch checkpoint in the format from before version 1.6. Load it there, and save it again.",
    ),
    (b"\x1f\x8b\x08", "is compressed with gzip. Unpack it first."),
    (b"FUGG", gguf::BIG_ENDIAN),
    (b"lmgg", OLD_GGML),
    (b"fmgg", OLD_GGML),
    (b"tjgg", OLD_GGML),
    (b"\xff\xfe", UTF_16),
    (b"\xfe\xff", UTF_16),
];

pub enum Content {
    Tensors(FileFormat),
    Torch,
    Json,
}

/// Leaves the file at its start.
pub fn recognise(file: &mut (impl Read + Seek)) -> Result<Content> {
    let mut start = Vec::new();
    file.by_ref().take(SAMPLE).read_to_end(&mut start).and_then(|_| file.rewind()).map_err(Error::unreadable)?;
    let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&start).trim_ascii();
    let is_text = !text.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    // A safetensors file starts with the length of its JSON, whose high bytes are zeros in no text.
    let has_json = start.get(8..).is_some_and(|rest| rest.trim_ascii().starts_with(b"{")) && start[..8].contains(&0);
    let stranger = STRANGERS.iter().find(|(magic, _)| start.starts_with(magic));
    Err(Error::File(match (&start[..], stranger) {
        _ if start.starts_with(gguf::MAGIC) => return Ok(Content::Tensors(FileFormat::Gguf)),
        ([_, _, _, _, 0, 0, 0, 0, ..], _) if has_json => return Ok(Content::Tensors(FileFormat::Safetensors)),
        _ if start.starts_with(b"PK\x03\x04") => return Ok(Content::Torch),
        ([], _) => "is empty.".into(),
        (_, Some((_, predicate))) => (*predicate).into(),
        _ if is_text && text.starts_with(b"{") => return Ok(Content::Json),
        _ if is_text && text.starts_with(b"<") => {
            "is an HTML or XML page, which a server sent in place of the file. Download the file itself.".into()
        }
        _ if gguf::MAGIC.starts_with(&start) || (start.len() <= 8 && !is_text) => {
            format!("is cut short: it has only {} bytes.", start.len())
        }
        ([0, 0, 0, 0, _, _, _, _, b'{', ..], _) => {
            return Err(Error::Unsupported("is big-endian, which a safetensors file cannot be.".into()));
        }
        _ if has_json => "is damaged: the length of its safetensors header is impossible.".into(),
        _ if start.iter().all(|&byte| byte == 0) => "starts with zeros, as an unfinished download may.".into(),
        _ if is_text => {
            format!("is text, not a file of tensors. It starts {}.", quoted(&String::from_utf8_lossy(text)))
        }
        _ => "is neither GGUF nor safetensors, or its start is damaged.".into(),
    }))
}
