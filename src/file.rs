//! Writing a file that must not be left half done.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tch::TchError;

use crate::error::{Error, Result};

/// Has `write` make a draft, which takes the place of `path` once it is whole and on the disk.
pub(crate) fn replace(
    op: &'static str,
    path: &Path,
    write: impl FnOnce(&Path) -> Result<(), TchError>,
) -> Result<()> {
    let replace = || {
        // A temporary file would be private to its owner. One in a temporary folder is not.
        let folder = tempfile::tempdir_in(path.parent().unwrap_or(path))?;
        let draft = folder.path().join("draft");
        write(&draft).map_err(io::Error::other)?;
        // Windows syncs only a file that is open for writing.
        let file = File::options().write(true).open(&draft)?;
        if let Ok(earlier) = fs::metadata(path) {
            file.set_permissions(earlier.permissions())?;
        }
        file.sync_all()?;
        fs::rename(draft, path)
    };
    replace().map_err(|error| Error::io(op, path, error))
}
