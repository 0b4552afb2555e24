//! Replacing a file in one step: the new one is written beside it, and takes its name once it is whole and on disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// The draft is removed if this is dropped.
pub struct Replacement {
    draft: NamedTempFile,
    target: PathBuf,
}

/// Where links lead, whether or not a file is there yet. Renaming would replace the link itself.
fn followed(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(next) = fs::read_link(&path) else { return Ok(path) };
        path = path.with_file_name(next);
    }
    Err(io::Error::other("its links lead in a circle"))
}

impl Replacement {
    pub fn begin(path: &Path) -> io::Result<Self> {
        let target = followed(path)?;
        let old = match fs::metadata(&target) {
            Ok(old) if !old.is_file() => return Err(io::Error::other("it is a folder or a device")),
            Ok(old) if old.permissions().readonly() => return Err(io::Error::other("it is read-only")),
            // Renaming asks only the folder for leave.
            Ok(old) => File::options().write(true).open(&target).map(|_| Some(old))?,
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let folder = target.parent().filter(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| io::Error::other("its folder does not exist"))?;
        // Made as any new file is, where `tempfile` would make it private.
        let draft = tempfile::Builder::new()
            .prefix(".ggmlrs-")
            .suffix(".tmp")
            .make_in(folder, |path| File::create_new(path))?;
        if let Some(old) = old {
            // Not everybody may give a file away, and not every file system has owners or modes.
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                let _ = fchown(&draft, None, Some(old.gid())).and_then(|()| fchown(&draft, Some(old.uid()), None));
            }
            if draft.as_file().metadata()?.permissions() != old.permissions() {
                draft.as_file().set_permissions(old.permissions())?;
            }
        }
        Ok(Self { draft, target })
    }

    pub fn file(&self) -> &File {
        self.draft.as_file()
    }

    /// The caller has had the file synchronised.
    pub fn commit(self) -> io::Result<()> {
        self.draft.persist(self.target).map(drop).map_err(|error| error.error)
    }
}
