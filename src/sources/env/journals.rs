//! Where the journals of `fix` lie in an environment, and whether the last fix was cut short.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::files::{self, children, name_of};

/// Each fix has a numbered folder in here.
pub(crate) const FOLDER: &str = ".kernelfit/undo-v1";
/// A journal counts once this file is in its folder.
pub(crate) const FILE: &str = "journal.json";

pub(super) const CUT_SHORT: &str = "A `kernelfit fix` was cut short here, so the packages may be half changed. \
                                    `kernelfit fix` offers to put them back, and `kernelfit fix --undo` does so.";

/// The folders with their numbers, the oldest first.
pub(crate) fn numbered(root: &Path) -> Vec<(u64, PathBuf)> {
    let mut all = Vec::new();
    for folder in children(&root.join(FOLDER)) {
        if let Ok(number) = name_of(&folder).parse() {
            all.push((number, folder));
        }
    }
    all.sort();
    all
}

/// The folder of the last journal that counts. One that may not be looked into is taken to count.
pub(crate) fn latest(root: &Path) -> Option<PathBuf> {
    numbered(root)
        .into_iter()
        .map(|(_, folder)| folder)
        .rfind(|folder| counts(folder))
}

pub(crate) fn counts(folder: &Path) -> bool {
    folder.join(FILE).try_exists().unwrap_or(true)
}

/// A journal lists every file of its packages, so only its start is read. Its state is the second field.
pub(crate) fn latest_is_unfinished(root: &Path) -> bool {
    let Some(file) = latest(root).and_then(|folder| files::open(&folder.join(FILE)).ok()) else {
        return false;
    };
    let mut start = Vec::new();
    file.take(64).read_to_end(&mut start).is_ok()
        && !crate::decode::text(&start).contains("\"applied\"")
}
