//! Environments that a cluster's modules make. A module only sets variables, and its files belong to the administrators.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Environment;
use super::active::{behind_shim, root_and_release};
use crate::machine::modules;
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

    /// Whether this Python belongs to a module: it is on PATH, and would not be without the loaded modules.
    pub fn is_a_module(&self) -> bool {
        if !self.is_virtual() && MARKS.iter().any(|mark| self.root.join(mark).exists()) {
            return true;
        }
        let own = self.tree.real(&self.root.join("bin"));
        let is_on = |path: Vec<PathBuf>| {
            path.iter()
                .any(|folder| own.is_some() && self.tree.real(folder) == own)
        };
        if modules::loaded().is_empty() || !is_on(self.tree.folders_in("PATH")) {
            return false;
        }
        match modules::variables_after(&["--force", "purge"]) {
            Ok(variables) => !is_on(InShell(variables.into_iter().collect()).folders_in("PATH")),
            // Without an answer, only a virtual environment is taken to be its user's own.
            Err(_) => !self.is_virtual() && !self.installer.is_conda(),
        }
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
