//! The files under a folder.

use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};

const MAX_FILES: usize = 2_000_000;
pub(super) const MAX_DEPTH: usize = 128;

/// Every file under `root`, named relative to `base`. Links to files count, and links to folders are not
/// entered.
pub(crate) fn walk(
    root: &Path,
    base: &Path,
    skip: impl Fn(&walkdir::DirEntry) -> bool,
) -> Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    let entries = walkdir::WalkDir::new(root).sort_by_file_name().into_iter();
    for entry in entries
        .filter_entry(|entry| entry.depth() == 0 || entry.file_name() != ".git" && !skip(entry))
    {
        let entry = entry.about(root.display())?;
        if files.len() == MAX_FILES || entry.depth() > MAX_DEPTH {
            let limits =
                format!("more than {MAX_FILES} files, or folders more than {MAX_DEPTH} deep");
            return Err(Error::new(format!(
                "{}: past a size limit: {limits}",
                root.display()
            )));
        }
        if !entry.file_type().is_dir() {
            let name = entry
                .path()
                .strip_prefix(base)
                .unwrap_or(entry.path())
                .to_string_lossy()
                .replace('\\', "/");
            files.push((name, entry.into_path()));
        }
    }
    Ok(files)
}
