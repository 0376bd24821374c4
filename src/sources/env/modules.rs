//! Environments that a cluster's modules make. A module only sets variables, and its files belong to the administrators.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Environment;
use super::active::{behind_shim, root_and_release};
use crate::sources::file_tree::{FileTree, InShell};

/// What EasyBuild and Spack leave in a folder that they have installed.
const MARKS: [&str; 4] = ["easybuild", ".spack", ".spack-env", ".spack-view"];

impl Environment {
    /// What `python` would be in a shell with these variables.
    pub fn in_shell(shell: InShell) -> Option<Self> {
        let mut programs = Vec::new();
        for folder in shell.folders_in("PATH") {
            programs.extend(["python", "python3"].map(|name| folder.join(name)));
        }
        let (root, python) = root_and_release(&behind_shim(
            programs.into_iter().find(|path| path.is_file())?,
        ))?;
        Self::with_root(Arc::new(shell), &root, python)
    }

    /// Whether a module has put this Python on PATH. A virtual environment is its user's own.
    pub fn is_a_module(&self) -> bool {
        if self.is_virtual() {
            return false;
        }
        let is_marked = MARKS.iter().any(|mark| self.root.join(mark).exists());
        // Lmod and Environment Modules both list the files of the loaded modules.
        let root = self.root.to_string_lossy();
        let mut files = self.tree.folders_in("_LMFILES_").into_iter();
        let is_named = root.len() > "/usr/local".len()
            && files.any(|file| {
                self.tree
                    .text(&file)
                    .is_some_and(|text| text.contains(&*root))
            });
        // A module file may also compute its folder, which then ends in the module's name and version.
        let loaded = self.tree.variable("LOADEDMODULES").unwrap_or_default();
        is_marked
            || is_named
            || loaded
                .split(':')
                .any(|module| module.contains('/') && self.root.ends_with(module))
    }

    /// Whether `import` looks in this folder before it looks where the installer writes, so that a package there
    /// cannot be replaced.
    pub fn is_ahead_of_the_installer(&self, folder: &Path) -> bool {
        let own = self.sites.iter().find(|site| site.starts_with(&self.root));
        let path: Vec<PathBuf> = self.import_path();
        let is_inside =
            folder.starts_with(&self.root) || self.sites.iter().any(|site| site == folder);
        !is_inside
            && path
                .iter()
                .take_while(|other| Some(*other) != own)
                .any(|other| other == folder)
    }
}
