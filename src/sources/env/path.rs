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

/// As `site.addsitedir` does.
fn add_site(tree: &dyn FileTree, site: &Path, folders: &mut Vec<PathBuf>) {
    folders.push(site.to_owned());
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

impl Environment {
    /// EasyBuild's Python has a `sitecustomize` that adds the packages of each loaded module.
    fn add_easybuild_s(&self, folders: &mut Vec<PathBuf>) {
        const VARIABLE: &str = "EBPYTHONPREFIXES";
        let tree = &*self.tree;
        let prefixes = tree.folders_in(VARIABLE);
        let (Some(python), false) = (self.python, prefixes.is_empty()) else {
            return;
        };
        // Python runs the first that it finds, and its own library comes right after PYTHONPATH.
        let library = self.base.join(format!("lib/python{python}"));
        let mut places = tree.folders_in("PYTHONPATH");
        places.push(library);
        places.extend_from_slice(folders);
        let script = places
            .iter()
            .find_map(|folder| tree.text(&folder.join("sitecustomize.py")));
        let Some(script) = script.filter(|script| script.contains(VARIABLE)) else {
            return;
        };
        for prefix in prefixes {
            add_site(
                tree,
                &prefix.join(format!("lib/python{python}/site-packages")),
                folders,
            );
        }
        // Its later versions let a module hide the packages that came with Python.
        if script.contains("base_paths") {
            folders.sort_by_key(|folder| folder.starts_with(&self.base));
        }
    }

    pub fn import_path(&self) -> Vec<PathBuf> {
        let tree = &*self.tree;
        let mut folders = if self.has_interpreter {
            tree.folders_in("PYTHONPATH")
        } else {
            Vec::new()
        };
        for site in &self.sites {
            add_site(tree, site, &mut folders);
        }
        self.add_easybuild_s(&mut folders);
        let mut seen = std::collections::HashSet::new();
        folders.retain(|folder| tree.real(folder).is_some_and(|real| seen.insert(real)));
        folders
    }
}
