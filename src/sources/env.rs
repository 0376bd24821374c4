//! Python environments, read from their files: none of their code runs.

mod active;
mod distribution;
pub(crate) mod hooks;
pub(crate) mod journals;
mod layout;
mod modules;
mod native;
mod path;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use self::distribution::Distribution;
pub(crate) use self::layout::release_in;
use super::bundle::{Bundle, is_named_like_code, is_shared_library};
use super::file_tree::{FileTree, NamedFiles, drop_aliases};
use super::loader::{self, Surroundings};
use crate::Release;
use crate::error::Result;
use crate::model::installation::{
    Installation, InstalledCopy, Installer, Interpreter, PythonBuild, Shadow, TargetKind,
};
use crate::model::known;
use crate::model::package::Package;
use crate::rules::installation::damage_matters;

#[derive(Clone)]
pub(crate) struct Environment {
    tree: Arc<dyn FileTree>,
    pub root: PathBuf,
    /// The root of the Python that it was made from, or else its own.
    base: PathBuf,
    pub python: Option<Release>,
    pub build: PythonBuild,
    /// Its own site-packages folders, then those that it shares, in the order that Python searches them.
    pub sites: Vec<PathBuf>,
    /// The tool that made it, which is the one to install with.
    pub installer: Installer,
    /// False for a bare site-packages folder, which `PYTHONPATH` has nothing to do with.
    has_interpreter: bool,
    /// Whether a plain `pip` or `conda` in the user's shell acts on it.
    pub is_active: bool,
}

/// A package with the files that may hold its GPU code.
type Listed = (Package, NamedFiles);

impl Environment {
    pub fn program(&self) -> Option<PathBuf> {
        let exact = self.python.map(|python| format!("bin/python{python}"));
        let names = exact.iter().map(String::as_str).chain([
            "bin/python",
            if cfg!(windows) {
                r"Scripts\python.exe"
            } else {
                "Scripts/python.exe"
            },
            "python.exe",
        ]);
        names
            .map(|name| self.root.join(name))
            .find(|path| self.tree.is_file(path))
    }

    /// For an environment on this machine.
    pub fn interpreter(&self) -> Interpreter {
        Interpreter {
            release: self.python,
            build: self.build,
            root: Some(self.root.clone()),
            program: self.program(),
            is_active: self.is_active,
            ..Interpreter::default()
        }
    }

    /// What `--env` takes to find it again. A folder may hold several Pythons.
    pub fn location(&self) -> PathBuf {
        match Self::at(&self.root) {
            Some(found) if found.python == self.python => self.root.clone(),
            _ => self.program().unwrap_or_else(|| self.root.clone()),
        }
    }

    pub fn is_virtual(&self) -> bool {
        self.tree.is_file(&self.root.join("pyvenv.cfg"))
    }

    /// Whether its installer may write there. A virtual environment only reads what it shares with its base.
    pub fn owns(&self, path: &Path) -> bool {
        path.starts_with(&self.root) || !self.is_virtual()
    }

    pub fn own_sites(&self) -> Vec<&PathBuf> {
        self.sites.iter().filter(|site| self.owns(site)).collect()
    }

    fn distributions(&self) -> Vec<Distribution> {
        let mut all = Vec::new();
        for folder in self.import_path() {
            all.extend(distribution::all_in(
                &*self.tree,
                &folder,
                self.sites.contains(&folder),
            ));
        }
        all
    }

    /// The installed packages as they describe themselves, each with the folder that it is imported from.
    pub fn installed(&self) -> Vec<(Package, PathBuf)> {
        self.distributions()
            .into_iter()
            .map(|distribution| (distribution.package, distribution.folder))
            .collect()
    }

    /// What `import` would find, with the libraries that conda installed for it, and the copies that it
    /// hides.
    fn list(&self) -> (Vec<Listed>, Vec<Shadow>) {
        let tree = &*self.tree;
        let mut visible: Vec<Distribution> = Vec::new();
        let mut shadows = Vec::new();
        let mut places = HashMap::new();
        for found in self.distributions() {
            let place = *places.entry(found.key.clone()).or_insert(visible.len());
            match visible.get(place) {
                None => visible.push(found),
                Some(seen) if seen.folder == found.folder => {
                    log::debug!(
                        "{} is passed over: a later install has overwritten it",
                        found.package.title()
                    );
                }
                Some(seen) => {
                    let name = found.package.name.clone();
                    shadows.push(Shadow {
                        name,
                        seen: copy_of(seen),
                        hidden: copy_of(&found),
                    });
                }
            }
        }
        distribution::settle_ownership(tree, &mut visible);
        let mut listed: Vec<_> = visible
            .into_par_iter()
            .map(|distribution| distribution.list(tree))
            .collect();
        native::add_conda_libraries(tree, &self.root, &mut listed);
        (listed, shadows)
    }

    /// The folders of the copies that other copies hide.
    pub fn hidden_folders(&self) -> Vec<PathBuf> {
        let mut seen = std::collections::HashSet::new();
        let mut folders = Vec::new();
        for found in self
            .distributions()
            .into_iter()
            .filter(|found| !seen.insert(found.key.clone()))
        {
            folders.extend(
                self.tree
                    .real(&found.folder.join(found.key.replace('-', "_"))),
            );
        }
        folders
    }

    /// The packages of an environment on this machine, unread.
    pub fn bundles(&self) -> Vec<Bundle<'static>> {
        let mut bundles = Vec::new();
        for (package, mut files) in self.list().0 {
            drop_aliases(&*self.tree, &mut files);
            bundles.push(Bundle::Files { package, files });
        }
        bundles
    }

    /// Its packages, how they load, and its installer, on a disk and in an image alike.
    ///
    /// The packages end with the folders of NVIDIA's libraries that the loader finds outside all packages.
    pub fn read(&self, name: String, kind: TargetKind) -> Result<Installation> {
        let (tree, (listed, shadows)) = (&*self.tree, self.list());
        let libraries: Vec<NamedFiles> = listed
            .iter()
            .map(|(_, files)| {
                files
                    .iter()
                    .filter(|(name, _)| is_shared_library(name))
                    .cloned()
                    .collect()
            })
            .collect();
        let mut packages = self.inventories(listed)?;
        let mut surroundings =
            Surroundings::new(tree, &self.root, self.program(), &packages, &libraries);
        surroundings.hooks = hooks::all_in(tree, &self.sites);
        let loaded = loader::follow_all(&surroundings);
        for (package, loading) in packages.iter_mut().zip(loaded.loadings) {
            package.loading = loading;
        }
        packages.extend(self.inventories(native::system_libraries(tree, &loaded.system_files))?);
        let mut installation = Installation::new(name, kind, packages);
        installation.shadows = shadows;
        installation.installer = self.installer;
        installation.interpreter.release = self.python;
        Ok(installation)
    }

    /// The same on this machine, whose toolkits count too.
    pub fn installation(&self) -> Result<Installation> {
        let mut installation =
            self.read(self.root.display().to_string(), TargetKind::Environment)?;
        installation.interpreter = self.interpreter();
        if journals::latest_is_unfinished(&self.root) {
            installation.notes.push(journals::CUT_SHORT.to_owned());
        }
        if self.has_interpreter {
            installation.toolkits = crate::machine::toolkits::on_paths();
        }
        Ok(installation)
    }

    fn inventories(&self, listed: Vec<Listed>) -> Result<Vec<Package>> {
        listed
            .into_par_iter()
            .with_max_len(1)
            .map(|listed| inventory(&*self.tree, listed))
            .collect()
    }
}

fn copy_of(distribution: &Distribution) -> InstalledCopy {
    InstalledCopy {
        version: distribution.package.version.clone(),
        folder: distribution.folder.display().to_string(),
    }
}

fn inventory(tree: &dyn FileTree, (package, mut files): Listed) -> Result<Package> {
    drop_aliases(tree, &mut files);
    // Static libraries are never loaded, and NVIDIA's compilers and profilers are large and hold no kernels.
    files.retain(|(name, _)| {
        let is_static = name.ends_with(".a") || name.ends_with(".lib");
        !is_static && known::vendor(name).is_none_or(known::Vendor::has_kernels)
    });
    let mut package = tree.inventory(package, files)?;
    for file in std::mem::take(&mut package.unreadable) {
        if damage_matters(&package, file.damage, is_named_like_code(&file.path)) {
            package.unreadable.push(file);
        } else {
            log::debug!(
                "{} of {} is passed over, as it has nothing to do with GPUs: {}",
                file.path,
                package.name,
                file.cause
            );
        }
    }
    Ok(package)
}
