//! The folders that `import` searches, worked out from `.pth` files without running them.

use std::path::{Path, PathBuf};

use super::Environment;
use crate::files::name_of;
use crate::sources::file_tree::FileTree;

/// The folders that a `.pth` file adds, and whether it is easy_install's, which moves them to the front.
pub(super) fn added_by(tree: &dyn FileTree, pth: &Path) -> (Vec<PathBuf>, bool) {
    let text = tree.text(pth).unwrap_or_default();
    let site = pth.parent().unwrap_or(pth);
    let mut folders = Vec::new();
    for line in text.lines().map(str::trim_end) {
        if !line.is_empty()
            && !["#", "import ", "import\t"]
                .iter()
                .any(|start| line.starts_with(start))
        {
            folders.extend(
                tree.real(&site.join(line))
                    .filter(|folder| tree.is_dir(folder)),
            );
        }
    }
    (folders, text.contains("sys.__plen"))
}

impl Environment {
    pub(super) fn import_path(&self) -> Vec<PathBuf> {
        let tree = &*self.tree;
        let mut folders = if self.has_interpreter {
            tree.folders_in("PYTHONPATH")
        } else {
            Vec::new()
        };
        for site in &self.sites {
            folders.push(site.clone());
            for pth in tree
                .children(site)
                .iter()
                .filter(|path| name_of(path).ends_with(".pth"))
            {
                let (added, to_front) = added_by(tree, pth);
                let place = if to_front { 0 } else { folders.len() };
                folders.splice(place..place, added);
            }
        }
        let mut seen = std::collections::HashSet::new();
        folders.retain(|folder| tree.real(folder).is_some_and(|real| seen.insert(real)));
        folders
    }
}
