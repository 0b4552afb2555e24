//! The members of a checkpoint's zip archive. PyTorch puts them in one folder, and compresses none.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

use crate::error::{damaged, require};
use crate::{Error, Result, quoted};

/// That of the largest models has under 1 MB.
const MAX_PICKLE: u64 = 1 << 24;

pub struct Archive {
    /// With its slash.
    folder: String,
    /// The bytes of each member in the file. One that is compressed has none.
    members: HashMap<String, Option<Range<u64>>>,
}

fn members(file: &mut (impl Read + Seek)) -> std::result::Result<HashMap<String, Option<Range<u64>>>, rawzip::Error> {
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_seekable(file, &mut buffer)?;
    let mut records = archive.entries(&mut buffer);
    let mut members = HashMap::new();
    while let Some(record) = records.next_entry()? {
        let (start, end) = archive.get_entry(record.wayfinder())?.compressed_data_range();
        let name = String::from_utf8_lossy(record.file_path().as_bytes()).into();
        members.insert(name, (record.compression_method() == CompressionMethod::STORE).then_some(start..end));
    }
    Ok(members)
}

impl Archive {
    /// Gives its pickle too.
    pub fn open(file: &mut (impl Read + Seek)) -> Result<(Self, Vec<u8>)> {
        let unsound = |cause| Error::File(format!("is cut short or damaged, as a zip archive of PyTorch's: {cause}."));
        let members = members(file).map_err(unsound)?;
        let folders = members.keys().filter_map(|name| name.strip_suffix("data.pkl"));
        let folder = folders.min_by_key(|folder| (folder.len(), *folder)).ok_or_else(|| {
            Error::File(
                "is a zip archive, but no PyTorch checkpoint, since it has no \"data.pkl\". Unpack it first.".into(),
            )
        })?;
        let archive = Self { folder: folder.into(), members };
        let mut read = |name: &str| {
            let (_, bytes) = archive.member(name)?;
            let len = bytes.end.saturating_sub(bytes.start);
            require!(len <= MAX_PICKLE, Error::Unsupported(format!("has a {name} of over {MAX_PICKLE} bytes.")));
            let mut contents = Vec::new();
            file.seek(SeekFrom::Start(bytes.start)).map_err(Error::unreadable)?;
            file.by_ref().take(len).read_to_end(&mut contents).map_err(Error::unreadable)?;
            Ok(contents)
        };
        // Older versions do not say, and are little-endian.
        let is_big = read("byteorder").is_ok_and(|order| order == b"big");
        require!(!is_big, Error::Unsupported("is a big-endian checkpoint.".into()));
        read("data.pkl").map(|code| (archive, code))
    }

    fn member(&self, name: &str) -> Result<(String, Range<u64>)> {
        let name = format!("{}{name}", self.folder);
        match self.members.get(&name) {
            Some(Some(bytes)) => Ok((name, bytes.clone())),
            Some(None) => Err(Error::Unsupported(format!(
                "has {} compressed, as `torch.save()` never does. Save it again with that.",
                quoted(&name)
            ))),
            None => Err(damaged!("it lacks the member {}.", quoted(&name))),
        }
    }

    /// The name of a storage's member, and its bytes in the file.
    pub fn storage(&self, key: &str) -> Result<(String, Range<u64>)> {
        require!(key.len() <= 64, damaged!("the key of a storage is too long."));
        self.member(&format!("data/{key}"))
    }
}
