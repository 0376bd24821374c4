//! Writing without ever leaving half a file, and clearing up after runs that were killed.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tempfile::{NamedTempFile, TempDir};

use super::{children, name_of};

/// What has this name is locked while it is in use. Without the lock it is the leftover of a killed run.
const TEMPORARY_PREFIX: &str = ".kernelfit-part-";

pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Renaming over /dev/stdout or a link would replace it.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return std::fs::write(path, bytes);
    }
    let mut file = temporary_beside(path)?;
    file.as_file_mut().write_all(bytes)?;
    keep_as(file, path)
}

/// Changes a file of the user's, which keeps its owner, its permissions and its other names.
pub(crate) fn edit(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = &path.canonicalize()?;
    let old = path.metadata()?;
    // Written first in either case: it shows that there is room, before the old content is touched.
    let mut file = temporary_beside(path)?;
    file.as_file_mut().write_all(bytes)?;
    if !has_other_names(&old) && copy_owner(&old, file.as_file()).is_ok() {
        return keep_as(file, path);
    }
    // A rename would part the file from its hard links, or from its owner.
    file.as_file().sync_data()?;
    drop(file);
    let mut original = File::options().write(true).open(path)?;
    original.write_all(bytes)?;
    original.set_len(bytes.len() as u64)?;
    original.sync_data()
}

/// Lets only the owner read a file or a folder. On Windows it keeps the rights of the folder that it lies in.
pub(crate) fn make_private(_path: &Path) -> io::Result<()> {
    cfg_select! {
        unix => {
            let mode = if _path.is_dir() { 0o700 } else { 0o600 };
            std::fs::set_permissions(_path, std::os::unix::fs::PermissionsExt::from_mode(mode))
        }
        _ => Ok(()),
    }
}

fn has_other_names(_file: &Metadata) -> bool {
    cfg_select! {
        unix => std::os::unix::fs::MetadataExt::nlink(_file) > 1,
        _ => false,
    }
}

fn copy_owner(_from: &Metadata, _to: &File) -> io::Result<()> {
    cfg_select! {
        unix => {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(_to, Some(_from.uid()), Some(_from.gid()))
        }
        _ => Ok(()),
    }
}

/// Locks what was just made. False if another run's sweep came first.
fn claim(file: &File, path: &Path) -> bool {
    !matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) && path.exists()
}

fn sweep_once(folder: &Path) {
    static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if SWEPT
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(folder.to_owned())
    {
        sweep(folder);
    }
}

/// A file that is removed unless [`keep_as`] gives it its name.
pub(crate) fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    sweep_once(folder);
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX);
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    loop {
        let file = builder.tempfile_in(folder)?;
        if claim(file.as_file(), file.path()) {
            return Ok(file);
        }
    }
}

/// A folder for another program to work in, with its lock where folders can have one.
pub(crate) fn temporary_folder() -> io::Result<(TempDir, Option<File>)> {
    sweep_once(&std::env::temp_dir());
    loop {
        let folder = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .tempdir()?;
        let lock = File::open(&folder).ok();
        if lock
            .as_ref()
            .map_or_else(|| folder.path().exists(), |lock| claim(lock, folder.path()))
        {
            return Ok((folder, lock));
        }
    }
}

/// A file that it replaces passes its permissions on, and its owner where this user may give files away.
pub(crate) fn keep_as(file: NamedTempFile, path: &Path) -> io::Result<()> {
    if let Ok(replaced) = path.metadata() {
        let _ = copy_owner(&replaced, file.as_file());
        file.as_file().set_permissions(replaced.permissions())?;
        // A network disk may report that it is full only now, and the old file must outlive that.
        file.as_file().sync_data()?;
    }
    file.persist(path)?;
    Ok(())
}

/// Removes what killed runs left in a folder.
pub(crate) fn sweep(folder: &Path) {
    for path in children(folder)
        .iter()
        .filter(|path| name_of(path).starts_with(TEMPORARY_PREFIX))
    {
        let Ok(data) = path.symlink_metadata() else {
            continue;
        };
        let opened = (data.is_file() || data.is_dir())
            .then(|| File::open(path).ok())
            .flatten();
        if let Some(_held) = opened.filter(|file| file.try_lock().is_ok()) {
            let _ = if data.is_dir() {
                std::fs::remove_dir_all(path)
            } else {
                std::fs::remove_file(path)
            };
        }
    }
}

/// Waits until no other process holds this file's lock, which lasts as long as the result.
pub(crate) fn lock(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(path)?;
    // Some clusters' file systems have no locks, and one run at a time is still the usual case there.
    let _ = file.lock();
    Ok(file)
}

/// Whether [`lock`] got its lock. On Windows a second attempt fails against the first.
pub(crate) fn is_held(lock: &File) -> bool {
    !matches!(lock.try_lock(), Err(std::fs::TryLockError::Error(_)))
}
