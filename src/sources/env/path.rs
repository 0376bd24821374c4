//! The folders that `import` searches, worked out from `.pth` files without running them.

use std::path::{Path, PathBuf};

use super::Environment;
use crate::files::{self, children, name_of};

/// The folders that a `.pth` file adds, and whether it is easy_install's, which moves them to the front.
pub(super) fn added_by(pth: &Path) -> (Vec<PathBuf>, bool) {
    let text = files::read_text(pth).unwrap_or_default();
    let is_folder_line = |line: &&str| {
        !line.is_empty() && !["#", "import ", "import\t"].iter().any(|start| line.starts_with(start))
    };
    let site = pth.parent().unwrap_or(pth);
    let folders = text
        .lines()
        .map(str::trim_end)
        .filter(is_folder_line)
        .filter_map(|line| site.join(line).canonicalize().ok());
    (folders.filter(|folder| folder.is_dir()).collect(), text.contains("sys.__plen"))
}

impl Environment {
    pub(super) fn import_path(&self) -> Vec<PathBuf> {
        let mut folders = if self.has_interpreter { files::folders_in("PYTHONPATH") } else { Vec::new() };
        for site in &self.sites {
            folders.push(site.clone());
            for pth in children(site).iter().filter(|path| name_of(path).ends_with(".pth")) {
                let (added, to_front) = added_by(pth);
                let place = if to_front { 0 } else { folders.len() };
                folders.splice(place..place, added);
            }
        }
        let mut seen = std::collections::HashSet::new();
        folders.retain(|folder| folder.canonicalize().is_ok_and(|real| seen.insert(real)));
        folders
    }
}
