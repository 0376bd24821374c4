//! One view of a tree of files, so that environments on a disk and in a container image are read by the same
//! code.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use kernelfit_fatbin::links::Links;

use super::bundle::{Bundle, is_named_like_code};
use super::folder;
use crate::error::Result;
use crate::files;
use crate::model::package::Package;

/// Files of one package: each one's name within the package, and its path in the tree.
pub(crate) type NamedFiles = Vec<(String, PathBuf)>;

/// What a walk comes across.
pub(crate) struct Entry<'a> {
    pub path: &'a Path,
    pub is_dir: bool,
    /// 1 for what lies directly in the folder that is walked.
    pub depth: usize,
}

/// Why a file's links are not known.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) enum Unlinked {
    /// It is for another kind of machine, so the loader passes over it.
    Foreign,
    /// It may be sound, and its tables were not kept.
    Unread,
    Damaged(String),
}

pub(crate) type FileLinks = std::result::Result<Arc<Links>, Unlinked>;

pub(crate) fn read_links(source: &dyn kernelfit_fatbin::ReadAt) -> FileLinks {
    use kernelfit_fatbin::Error;
    match Links::read(source) {
        Ok(links) => Ok(Arc::new(links)),
        Err(Error::Unsupported(_)) => Err(Unlinked::Foreign),
        Err(Error::TooLarge(_)) => Err(Unlinked::Unread),
        Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::NotSeekable => {
            Err(Unlinked::Unread)
        }
        Err(Error::Unrecognised) => Err(Unlinked::Damaged(NOT_A_LIBRARY.into())),
        Err(error) => Err(Unlinked::Damaged(error.to_string())),
    }
}

pub(crate) const NOT_A_LIBRARY: &str = "it does not start as a library does";

/// Paths are absolute. Links are followed, unless a method says otherwise.
pub(crate) trait FileTree: Send + Sync {
    fn text(&self, path: &Path) -> Option<String>;
    fn bytes(&self, path: &Path) -> Option<Vec<u8>>;
    /// What a library asks of the loader.
    fn links(&self, path: &Path) -> FileLinks;
    /// The size of a library.
    fn len(&self, path: &Path) -> Option<u64>;
    /// In name order. Empty if the folder cannot be read.
    fn children(&self, folder: &Path) -> Vec<PathBuf>;
    fn is_dir(&self, path: &Path) -> bool;
    fn is_file(&self, path: &Path) -> bool;
    fn is_link(&self, path: &Path) -> bool;
    /// The same path without links, if something is there.
    fn real(&self, path: &Path) -> Option<PathBuf>;
    fn modified(&self, path: &Path) -> Option<SystemTime>;
    /// Every file under `root`, named relative to `base`. Links to folders are not entered.
    fn walk(&self, root: &Path, base: &Path, skip: &dyn Fn(&Entry) -> bool) -> Result<NamedFiles>;
    /// Adds to `package` what its files hold.
    fn inventory(&self, package: Package, files: NamedFiles) -> Result<Package>;

    /// A variable of the programs that run there.
    fn variable(&self, name: &str) -> Option<String>;
    /// The folders in one such as `PYTHONPATH`.
    fn folders_in(&self, name: &str) -> Vec<PathBuf>;
    /// The home folder of their user.
    fn home(&self) -> Option<PathBuf>;
}

/// Drops links to files that are listed themselves, as `libx.so.1` is for `libx.so.1.2`.
pub(crate) fn drop_aliases(tree: &dyn FileTree, files: &mut NamedFiles) {
    let links: Vec<_> = files
        .extract_if(.., |(name, path)| {
            is_named_like_code(name) && tree.is_link(path)
        })
        .collect();
    if links.is_empty() {
        return;
    }
    let libraries = files.iter().filter(|(name, _)| is_named_like_code(name));
    let mut seen: std::collections::HashSet<_> =
        libraries.filter_map(|(_, path)| tree.real(path)).collect();
    for (name, path) in links {
        // A link that leads nowhere stays, to be reported as a missing file.
        if tree.real(&path).is_none_or(|target| seen.insert(target)) {
            files.push((name, path));
        }
    }
}

/// This machine's files.
pub(crate) struct Disk;

impl FileTree for Disk {
    fn text(&self, path: &Path) -> Option<String> {
        files::read_text(path).ok()
    }

    fn bytes(&self, path: &Path) -> Option<Vec<u8>> {
        files::open(path).and_then(files::read_limited).ok()
    }

    fn links(&self, path: &Path) -> FileLinks {
        read_links(&files::open(path).map_err(|error| Unlinked::Damaged(error.to_string()))?)
    }

    fn len(&self, path: &Path) -> Option<u64> {
        Some(path.metadata().ok()?.len())
    }

    fn children(&self, folder: &Path) -> Vec<PathBuf> {
        files::children(folder)
    }

    fn is_dir(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn is_file(&self, path: &Path) -> bool {
        path.is_file()
    }

    fn is_link(&self, path: &Path) -> bool {
        path.is_symlink()
    }

    fn real(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok()
    }

    fn modified(&self, path: &Path) -> Option<SystemTime> {
        path.metadata().ok()?.modified().ok()
    }

    fn walk(&self, root: &Path, base: &Path, skip: &dyn Fn(&Entry) -> bool) -> Result<NamedFiles> {
        folder::walk(root, base, |entry| {
            skip(&Entry {
                path: entry.path(),
                is_dir: entry.file_type().is_dir(),
                depth: entry.depth(),
            })
        })
    }

    fn inventory(&self, package: Package, files: NamedFiles) -> Result<Package> {
        Bundle::Files { package, files }.inventory(false)
    }

    fn variable(&self, name: &str) -> Option<String> {
        files::variable(name)
    }

    fn folders_in(&self, name: &str) -> Vec<PathBuf> {
        files::folders_in(name)
    }

    fn home(&self) -> Option<PathBuf> {
        std::env::home_dir()
    }
}

/// This machine's files, as a shell with other variables sees them.
pub(crate) struct InShell(pub std::collections::HashMap<String, String>);

impl FileTree for InShell {
    fn text(&self, path: &Path) -> Option<String> {
        Disk.text(path)
    }

    fn bytes(&self, path: &Path) -> Option<Vec<u8>> {
        Disk.bytes(path)
    }

    fn links(&self, path: &Path) -> FileLinks {
        Disk.links(path)
    }

    fn len(&self, path: &Path) -> Option<u64> {
        Disk.len(path)
    }

    fn children(&self, folder: &Path) -> Vec<PathBuf> {
        Disk.children(folder)
    }

    fn is_dir(&self, path: &Path) -> bool {
        Disk.is_dir(path)
    }

    fn is_file(&self, path: &Path) -> bool {
        Disk.is_file(path)
    }

    fn is_link(&self, path: &Path) -> bool {
        Disk.is_link(path)
    }

    fn real(&self, path: &Path) -> Option<PathBuf> {
        Disk.real(path)
    }

    fn modified(&self, path: &Path) -> Option<SystemTime> {
        Disk.modified(path)
    }

    fn walk(&self, root: &Path, base: &Path, skip: &dyn Fn(&Entry) -> bool) -> Result<NamedFiles> {
        Disk.walk(root, base, skip)
    }

    fn inventory(&self, package: Package, files: NamedFiles) -> Result<Package> {
        Disk.inventory(package, files)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.0
            .get(name)
            .filter(|value| !value.trim().is_empty())
            .cloned()
    }

    fn folders_in(&self, name: &str) -> Vec<PathBuf> {
        let value = self.variable(name).unwrap_or_default();
        std::env::split_paths(&value)
            .filter(|folder| folder.is_absolute())
            .collect()
    }

    /// What an administrator has installed for themselves is no part of a module.
    fn home(&self) -> Option<PathBuf> {
        None
    }
}
