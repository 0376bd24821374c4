//! The build's own copy of a source folder.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::project;
use crate::error::{Context, Result};
use crate::files;

/// Copies what has changed since the last run, and removes what has gone. What the build made or edited
/// stays.
pub(crate) fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    type Stamps = BTreeMap<PathBuf, (u64, Option<std::time::SystemTime>)>;
    let list = to.with_extension("json");
    let before: Stamps = std::fs::read(&list)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default();
    let mut now = Stamps::new();
    let mut changed = Vec::new();
    let wanted = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || !project::is_left_out(entry.path(), entry.depth()) && !to.starts_with(entry.path())
    };
    for entry in walkdir::WalkDir::new(from).into_iter().filter_entry(wanted) {
        let entry = entry.about(from.display())?;
        let name = entry.path().strip_prefix(from).unwrap_or(entry.path());
        let metadata = entry.metadata().about(entry.path().display())?;
        let copy = to.join(name);
        let stamp = (metadata.len(), metadata.modified().ok());
        if metadata.is_dir() {
            std::fs::create_dir_all(&copy).about(copy.display())?;
            continue;
        }
        if before.get(name) != Some(&stamp) || copy.symlink_metadata().is_err() {
            changed.push((name.to_owned(), metadata));
        }
        now.insert(name.to_owned(), stamp);
    }
    let save = |stamps: &Stamps| {
        files::write_atomically(&list, &serde_json::to_vec(stamps).unwrap_or_default())
            .about(list.display())
    };
    // If the run is killed, the next one knows which files may be there in part.
    let unsure = changed
        .iter()
        .map(|(name, _)| (name.clone(), (u64::MAX, None)));
    save(&before.clone().into_iter().chain(unsure).collect())?;
    for (name, metadata) in &changed {
        let original = from.join(name);
        let copy = to.join(name);
        let _ = std::fs::remove_file(&copy);
        copy_file(&original, &copy, metadata).about(format_args!(
            "copying {} to {}",
            original.display(),
            copy.display()
        ))?;
    }
    let gone = before
        .keys()
        .filter(|name| !now.contains_key(*name) && files::stays_inside(&name.to_string_lossy()));
    gone.for_each(|name| drop(std::fs::remove_file(to.join(name))));
    save(&now)
}

fn copy_file(from: &Path, to: &Path, metadata: &std::fs::Metadata) -> io::Result<()> {
    #[cfg(unix)]
    if metadata.is_symlink() {
        // A link out of the tree would dangle in the copy.
        let target = std::fs::read_link(from)?;
        std::os::unix::fs::symlink(&target, to)?;
        let depth = target
            .components()
            .take_while(|part| *part == std::path::Component::ParentDir)
            .count();
        let is_outside = depth > 0
            && !to
                .ancestors()
                .nth(depth + 1)
                .is_some_and(|above| above.ancestors().any(|folder| folder.ends_with("source")));
        return match from.canonicalize() {
            Ok(real) if is_outside => {
                std::fs::remove_file(to).and_then(|()| std::os::unix::fs::symlink(real, to))
            }
            _ => Ok(()),
        };
    }
    // Opening a named pipe would wait for ever.
    if metadata.is_file() || from.is_file() {
        std::fs::copy(from, to).map(drop)
    } else {
        Ok(())
    }
}
