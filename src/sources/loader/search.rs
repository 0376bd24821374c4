//! Where the loader looks for a library, and where a package looks beyond that.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Surroundings;
use super::process::Object;
use crate::files::name_of;
use crate::model::known;
use crate::model::load_facts::{LoadFacts, WheelUse};
use crate::rules::loads::lends_libraries;

/// How a file was come by.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// The package names its path, a file's own tables do, or the system has it.
    Plain,
    LibraryPath,
    /// The package looks there if the program asks it to.
    OnRequest,
}

/// The ways in which one package finds libraries.
pub(super) struct Search<'a> {
    pub surroundings: &'a Surroundings<'a>,
    pub library_path: &'a [PathBuf],
    pub place: usize,
    pub facts: LoadFacts,
    related: OnceCell<HashSet<usize>>,
    loads_by_hand: OnceCell<bool>,
}

impl<'a> Search<'a> {
    pub fn new(
        surroundings: &'a Surroundings<'a>,
        library_path: &'a [PathBuf],
        place: usize,
    ) -> Self {
        let facts = LoadFacts::of(&surroundings.packages[place]);
        Self {
            surroundings,
            library_path,
            place,
            facts,
            related: OnceCell::new(),
            loads_by_hand: OnceCell::new(),
        }
    }

    /// The folders that the loader tries for `wanting`, before the system's own.
    pub fn folders(&self, wanting: &Object) -> Vec<(PathBuf, Route)> {
        if wanting.is_windows() {
            return self.windows_folders(wanting);
        }
        let runpath = wanting
            .links
            .as_ref()
            .and_then(|links| links.runpath.as_ref());
        let mut folders = Vec::new();
        if runpath.is_none() {
            folders.extend(
                wanting
                    .rpath
                    .iter()
                    .map(|folder| (folder.clone(), Route::Plain)),
            );
        }
        folders.extend(
            self.library_path
                .iter()
                .map(|folder| (folder.clone(), Route::LibraryPath)),
        );
        for folder in runpath.into_iter().flatten() {
            folders.extend(expand(folder, &wanting.path).map(|folder| (folder, Route::Plain)));
        }
        folders
    }

    fn windows_folders(&self, wanting: &Object) -> Vec<(PathBuf, Route)> {
        let Surroundings { tree, root, .. } = self.surroundings;
        let mut folders: Vec<_> = wanting
            .path
            .parent()
            .into_iter()
            .map(Path::to_owned)
            .collect();
        // conda's Python adds the last two.
        folders.extend([
            root.to_path_buf(),
            root.join("Library/bin"),
            root.join("bin"),
        ]);
        folders.extend(
            tree.variable("SystemRoot")
                .map(|windows| Path::new(&windows).join("System32")),
        );
        let mut folders: Vec<_> = folders
            .into_iter()
            .map(|folder| (folder, Route::Plain))
            .collect();
        folders.extend(
            self.library_path
                .iter()
                .map(|folder| (folder.clone(), Route::Plain)),
        );
        // Python's import leaves PATH out. Native code that opens a library does not, and packages that use a
        // toolkit add its folder.
        if !self.facts.opens.is_empty() || self.facts.request.is_some() || self.loads_by_hand() {
            let others = tree
                .folders_in("PATH")
                .into_iter()
                .chain(self.surroundings.toolkit_folders());
            folders.extend(others.map(|folder| (folder, Route::Plain)));
        }
        folders
    }

    /// Every path that may give the library `name`, in the order in which they are tried.
    pub fn candidates(&self, name: &str, wanting: &Object) -> Vec<(PathBuf, Route)> {
        if name.contains('/') {
            return expand(name, &wanting.path)
                .into_iter()
                .map(|path| (path, Route::Plain))
                .collect();
        }
        let mut paths = Vec::new();
        if self.facts.wheels == Some(WheelUse::First) {
            paths.extend(self.in_wheels(name).map(|path| (path, Route::Plain)));
        }
        let listed = self.surroundings.listed(name);
        for (folder, route) in self.folders(wanting) {
            // Windows ignores case, which the disk under a copied folder may not.
            let same = listed
                .iter()
                .find(|(_, path)| wanting.is_windows() && path.parent() == Some(&folder));
            paths.push((
                same.map_or_else(|| folder.join(name), |(_, path)| path.to_path_buf()),
                route,
            ));
        }
        if !wanting.is_windows() {
            paths.extend(
                self.surroundings
                    .in_system(name)
                    .into_iter()
                    .map(|path| (path, Route::Plain)),
            );
        }
        paths
    }

    /// The copies that the package gets by its own efforts, once the loader has found none.
    pub fn fallbacks(&self, name: &str, wanting: &Object) -> Vec<(PathBuf, Route)> {
        let mut paths = Vec::new();
        for &(owner, path) in self.surroundings.listed(name) {
            let is_own = owner == self.place;
            let is_assumed = if is_own && wanting.is_windows() {
                true
            } else if self.facts.are_complete() {
                false
            } else if is_own || lends_libraries(&self.surroundings.packages[owner]) {
                self.loads_by_hand() || !is_own && wanting.is_windows() && self.is_host(owner)
            } else {
                // A Python package that it requires loads its own libraries when it is imported.
                self.related().contains(&owner)
            };
            if is_assumed {
                paths.push((path.to_owned(), Route::Plain));
            }
        }
        match self.facts.wheels {
            Some(WheelUse::OnRequest) => {
                let own = self
                    .in_wheels(name)
                    .filter(|path| self.suits_its_cuda(name, path, wanting));
                paths.extend(own.map(|path| (path, Route::OnRequest)))
            }
            Some(_) => paths.extend(self.in_wheels(name).map(|path| (path, Route::Plain))),
            None => {}
        }
        if self.facts.tries_cuda_home {
            let folders = self.surroundings.named_toolkit_folders();
            paths.extend(
                folders
                    .iter()
                    .map(|folder| (folder.join(name), Route::Plain)),
            );
        }
        paths
    }

    /// Two releases of CUDA may give a library one name. A package looks only in the folder of its own.
    fn suits_its_cuda(&self, name: &str, path: &Path, wanting: &Object) -> bool {
        let cuda = crate::rules::package::cuda_of(&self.surroundings.packages[self.place]);
        let row = cuda.and_then(|cuda| crate::model::library_names::of_file(name, Some(cuda)));
        let folder = row.and_then(|row| row.folder(wanting.is_windows()));
        folder.is_none_or(|folder| path.parent().is_some_and(|parent| parent.ends_with(folder)))
    }

    fn is_host(&self, place: usize) -> bool {
        known::host(&self.surroundings.packages[place].name).is_some()
    }

    /// The copies of one of NVIDIA's libraries that packages hold for all to use.
    pub fn in_wheels(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let packages = self.surroundings.packages;
        let listed = if known::vendor(name).is_some() {
            self.surroundings.listed(name)
        } else {
            &[]
        };
        let lent = listed
            .iter()
            .filter(move |(owner, _)| lends_libraries(&packages[*owner]));
        lent.map(|(_, path)| path.to_path_buf())
    }

    /// The package and all that it requires.
    pub fn related(&self) -> &HashSet<usize> {
        self.related
            .get_or_init(|| self.surroundings.with_dependencies(self.place))
    }

    /// Whether the Python code near the package's libraries loads libraries itself.
    pub fn loads_by_hand(&self) -> bool {
        *self.loads_by_hand.get_or_init(|| {
            let tree = self.surroundings.tree;
            let mut folders = HashSet::new();
            for (name, path) in &self.surroundings.files[self.place] {
                // From the library's own folder up to the top of the package.
                folders.extend(path.ancestors().skip(1).take(name.matches('/').count()));
            }
            let mut sources = folders.into_iter().flat_map(|folder| tree.children(folder));
            sources.any(|path| {
                name_of(&path).ends_with(".py")
                    && tree
                        .bytes(&path)
                        .is_some_and(|source| super::loading_sign(&source).is_some())
            })
        })
    }
}

/// A folder of an RPATH or RUNPATH, for the file at `path`. One that depends on the working folder is `None`.
pub(super) fn expand(folder: &str, path: &Path) -> Option<PathBuf> {
    for origin in ["$ORIGIN", "${ORIGIN}"] {
        if let Some(rest) = folder.strip_prefix(origin) {
            return Some(path.parent()?.join(rest.trim_start_matches('/')));
        }
    }
    folder.starts_with('/').then(|| PathBuf::from(folder))
}
