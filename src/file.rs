//! Writing a file that must not be left half done.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use fs4::FileExt;
use gethostname::gethostname;
use tch::TchError;
use tempfile::TempDir;

use crate::error::{Error, Result};

const DRAFT_PREFIX: &str = ".tch-kernels-draft-";
const LOCK: &str = "lock";

/// Has `write` make a draft, which takes the place of `path` once it is whole and on the disk.
pub(crate) fn replace(
    op: &'static str,
    path: &Path,
    write: impl FnOnce(&Path) -> Result<(), TchError>,
) -> Result<()> {
    let replace = || {
        let target = follow_links(path)?;
        let permissions = permissions_to_keep(&target)?;
        let folder = DraftFolder::new(target.parent().unwrap_or(&target))?;
        let draft = folder.folder.path().join("draft");
        write(&draft).map_err(io::Error::other)?;
        // Windows syncs only a file that is open for writing.
        let file = File::options().write(true).open(&draft)?;
        permissions.map_or(Ok(()), |permissions| file.set_permissions(permissions))?;
        file.sync_all()?;
        fs::rename(draft, target)
    };
    replace().map_err(|error| Error::io(op, path, error))
}

/// Where a write to `path` would go. Unlike `canonicalize`, it takes a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    // As many as Linux follows.
    const MAX_LINKS: usize = 40;
    let mut path = path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(next) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(next);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Those of the file at `target`, if there is one. A rename would also replace what no write could.
fn permissions_to_keep(target: &Path) -> io::Result<Option<fs::Permissions>> {
    match fs::metadata(target) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
        Ok(earlier) if !earlier.is_file() => Err(io::Error::other("it is not a regular file")),
        Ok(earlier) if earlier.permissions().readonly() => {
            Err(io::Error::new(ErrorKind::PermissionDenied, "the file is read-only"))
        }
        // It may be another user's.
        Ok(earlier) => {
            File::options().write(true).open(target).map(|_| Some(earlier.permissions()))
        }
    }
}

/// A temporary file would be private to its owner. One in a temporary folder is not.
struct DraftFolder {
    /// It tells other saves that this one is alive, and holds the host's name. The system releases it
    /// if the process is killed.
    _lock: File,
    folder: TempDir,
}

impl DraftFolder {
    /// It first removes those that killed saves have left in `parent`.
    fn new(parent: &Path) -> io::Result<Self> {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let drafts =
            entries.filter(|at| at.file_name().to_string_lossy().starts_with(DRAFT_PREFIX));
        for draft in drafts.map(|entry| entry.path()) {
            if is_abandoned(&draft.join(LOCK)).unwrap_or(false) {
                // Another save may be removing it too.
                let _ = fs::remove_dir_all(draft);
            }
        }

        let folder = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(parent)?;
        let unlocked = folder.path().join("unlocked");
        let mut lock = File::create(&unlocked)?;
        lock.write_all(gethostname().as_encoded_bytes())?;
        // Only a lock that is held gets the name. Where there are no locks, no draft is removed.
        if FileExt::try_lock(&lock).is_ok() {
            fs::rename(unlocked, folder.path().join(LOCK))?;
        }
        Ok(Self { _lock: lock, folder })
    }
}

fn is_abandoned(lock: &Path) -> io::Result<bool> {
    const LONGEST_SAVE: Duration = Duration::from_secs(24 * 60 * 60);
    // Some network file systems show a lock only to the host that holds it.
    let would_show = fs::read(lock)? == gethostname().as_encoded_bytes()
        || fs::metadata(lock)?.modified()?.elapsed().is_ok_and(|age| age > LONGEST_SAVE);
    Ok(would_show && FileExt::try_lock(&File::options().write(true).open(lock)?).is_ok())
}
