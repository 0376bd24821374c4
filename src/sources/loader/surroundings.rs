//! What the loader finds around it: the files that packages installed, the search path and the system.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use crate::files::name_of;
use crate::model::loading::{Found, Whereabouts};
use crate::model::package::Package;
use crate::model::{known, library_names};
use crate::sources::env::hooks::Hook;
use crate::sources::file_tree::{FileLinks, FileTree, NamedFiles};

pub(crate) const CACHE_FILE: &str = "/etc/ld.so.cache";
/// What glibc searches last, on the distributions that there are.
const DEFAULT_FOLDERS: [&str; 8] = [
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib/aarch64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

pub(crate) struct Surroundings<'a> {
    pub(super) tree: &'a dyn FileTree,
    /// The environment's folder.
    pub(super) root: &'a Path,
    pub(super) interpreter: Option<PathBuf>,
    pub(super) packages: &'a [Package],
    /// The libraries of each package, under all their names.
    pub(super) files: &'a [NamedFiles],
    pub(super) library_path: Vec<PathBuf>,
    pub hooks: Vec<Hook>,
    /// For each file name, in lower case, the packages that list it and where.
    by_name: HashMap<String, Vec<(usize, &'a Path)>>,
    places: HashMap<String, usize>,
    cached: HashMap<String, Vec<PathBuf>>,
    read: RefCell<HashMap<PathBuf, FileLinks>>,
    real_paths: RefCell<HashMap<PathBuf, Option<PathBuf>>>,
}

impl<'a> Surroundings<'a> {
    pub fn new(
        tree: &'a dyn FileTree,
        root: &'a Path,
        interpreter: Option<PathBuf>,
        packages: &'a [Package],
        files: &'a [NamedFiles],
    ) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (place, own) in files.iter().enumerate() {
            for (_, path) in own {
                by_name
                    .entry(name_of(path).to_ascii_lowercase())
                    .or_default()
                    .push((place, path.as_path()));
            }
        }
        let mut places = HashMap::new();
        for (place, package) in packages.iter().enumerate() {
            places
                .entry(known::canonical(&package.name))
                .or_insert(place);
        }
        let mut cached: HashMap<_, Vec<_>> = HashMap::new();
        for path in cached_libraries(&tree.bytes(Path::new(CACHE_FILE)).unwrap_or_default())
            .unwrap_or_default()
        {
            cached
                .entry(name_of(&path).into_owned())
                .or_default()
                .push(path);
        }
        let library_path = tree.folders_in("LD_LIBRARY_PATH");
        Self {
            tree,
            root,
            interpreter,
            packages,
            files,
            library_path,
            hooks: Vec::new(),
            by_name,
            places,
            cached,
            read: RefCell::default(),
            real_paths: RefCell::default(),
        }
    }

    /// The same path without links. Each costs a system call for every folder in it, and most are asked for often.
    pub(super) fn real(&self, path: &Path) -> Option<PathBuf> {
        let mut known = self.real_paths.borrow_mut();
        known
            .entry(path.to_owned())
            .or_insert_with(|| self.tree.real(path))
            .clone()
    }

    /// `real` must be free of links, so that each file is read once.
    pub(super) fn links(&self, real: &Path) -> FileLinks {
        self.read
            .borrow_mut()
            .entry(real.to_owned())
            .or_insert_with(|| self.tree.links(real))
            .clone()
    }

    pub(super) fn hook_of(&self, place: usize) -> Option<&Hook> {
        let name = known::normalise(&self.packages[place].name);
        self.hooks
            .iter()
            .find(|hook| known::normalise(&hook.package) == name)
    }

    pub(super) fn place_of(&self, name: &str) -> Option<usize> {
        self.places.get(&known::canonical(name)).copied()
    }

    /// The packages that list a file of this name, whether or not it is there.
    pub(super) fn listed(&self, name: &str) -> &[(usize, &'a Path)] {
        self.by_name
            .get(&name.to_ascii_lowercase())
            .map_or(&[], Vec::as_slice)
    }

    pub(super) fn owner(&self, path: &Path) -> Option<usize> {
        let listed = self.listed(&name_of(path));
        let real = self.real(path);
        let mut owners = listed
            .iter()
            .filter(|(_, own)| *own == path || real.is_some() && self.real(own) == real);
        owners.next().map(|(place, _)| *place)
    }

    pub(super) fn found(&self, path: &Path) -> Found {
        let owner = self
            .owner(path)
            .map(|place| self.packages[place].name.clone());
        // A Python that the system installed has the whole of /usr for its folder.
        let is_inside =
            path.starts_with(self.root) && self.tree.is_dir(&self.root.join("conda-meta"));
        Found {
            path: tidy(path).display().to_string(),
            is_system: owner.is_none() && !is_inside,
            owner,
        }
    }

    /// The package and all that it requires, directly or not.
    pub(super) fn with_dependencies(&self, place: usize) -> HashSet<usize> {
        let mut all = HashSet::from([place]);
        let mut pending = vec![place];
        while let Some(next) = pending.pop() {
            // Nothing records which extras were installed, so all count.
            for need in &self.packages[next].requires {
                pending.extend(
                    self.place_of(need.name())
                        .filter(|place| all.insert(*place)),
                );
            }
        }
        all
    }

    fn uses_system_cuda(&self) -> bool {
        self.tree
            .variable(crate::files::IGNORE_SYSTEM_CUDA)
            .is_none()
    }

    /// Where the system would have a library, in the loader's order.
    pub(super) fn in_system(&self, name: &str) -> Vec<PathBuf> {
        if !self.uses_system_cuda()
            && (known::vendor(name).is_some() || known::is_driver_library(name))
        {
            return Vec::new();
        }
        let mut paths = self.cached.get(name).cloned().unwrap_or_default();
        paths.extend(DEFAULT_FOLDERS.map(|folder| Path::new(folder).join(name)));
        paths
    }

    /// The CUDA toolkits that are in their usual places.
    fn toolkits(&self) -> Vec<PathBuf> {
        let mut homes: Vec<_> = ["CUDA_HOME", "CUDA_PATH"]
            .iter()
            .filter_map(|name| self.tree.variable(name))
            .map(PathBuf::from)
            .collect();
        let installed = self.tree.children(Path::new("/usr/local"));
        homes.extend(
            installed
                .into_iter()
                .filter(|folder| name_of(folder).starts_with("cuda") && self.uses_system_cuda()),
        );
        homes
    }

    /// Their folders of libraries.
    pub(super) fn toolkit_folders(&self) -> Vec<PathBuf> {
        self.toolkits()
            .iter()
            .flat_map(|home| library_folders(home))
            .collect()
    }

    /// The same for the one toolkit that a variable names.
    pub(super) fn named_toolkit_folders(&self) -> Vec<PathBuf> {
        let home = self
            .tree
            .variable("CUDA_HOME")
            .or_else(|| self.tree.variable("CUDA_PATH"));
        home.iter()
            .flat_map(|home| library_folders(Path::new(home)))
            .collect()
    }

    /// Whether CUDA's headers are in a toolkit, in the environment, or beside one of these libraries.
    pub(super) fn has_headers(&self, libraries: &[PathBuf]) -> bool {
        let mut homes = self.toolkits();
        homes.extend([self.root.to_owned(), self.root.join("Library")]);
        homes.extend(self.tree.children(&self.root.join("targets")));
        homes.extend(self.uses_system_cuda().then(|| PathBuf::from("/usr")));
        homes.extend(
            libraries
                .iter()
                .filter_map(|library| Some(library.parent()?.parent()?.to_owned())),
        );
        homes
            .iter()
            .any(|home| self.tree.is_file(&home.join("include/cuda_runtime.h")))
    }

    /// What there is of a library that the loader did not find.
    pub(super) fn whereabouts(&self, name: &str) -> Whereabouts {
        let listed = self.listed(name);
        if let Some((_, path)) = listed.iter().find(|(_, path)| self.tree.is_file(path)) {
            return Whereabouts::OffPath(self.found(path));
        }
        if let Some((_, path)) = listed.first() {
            return Whereabouts::Gone(self.found(path));
        }
        let mut folders = self.toolkit_folders();
        folders.push(self.root.join("lib"));
        if let Some(path) = folders
            .iter()
            .map(|folder| folder.join(name))
            .find(|path| self.tree.is_file(path))
        {
            return Whereabouts::OffPath(self.found(&path));
        }
        let wanted = library_names::without_version(name);
        let is_namesake = |other: &str| {
            other.to_ascii_lowercase().contains(&wanted)
                && library_names::without_version(other) == wanted
                && !known::file_version(other).is_empty()
                // A copy that was renamed for one wheel serves nobody else.
                && !other.contains('-')
        };
        let mut others: Vec<PathBuf> = Vec::new();
        for (_, listed) in self.by_name.iter().filter(|(other, _)| is_namesake(other)) {
            others.extend(listed.iter().map(|(_, path)| path.to_path_buf()));
        }
        others.sort();
        let mut of_system: Vec<_> = self
            .cached
            .iter()
            .filter(|(other, _)| is_namesake(other))
            .collect();
        of_system.sort();
        others.extend(of_system.into_iter().flat_map(|(_, paths)| paths.clone()));
        for folder in self.library_path.iter().chain(&folders) {
            others.extend(
                self.tree
                    .children(folder)
                    .into_iter()
                    .filter(|path| is_namesake(&name_of(path))),
            );
        }
        match others.iter().find(|path| self.tree.is_file(path)) {
            Some(path) => Whereabouts::OtherVersion(self.found(path)),
            None => Whereabouts::Nowhere,
        }
    }
}

fn library_folders(toolkit: &Path) -> [PathBuf; 3] {
    ["lib64", "bin", "bin/x64"].map(|folder| toolkit.join(folder))
}

/// The same path without `..`, for showing.
pub(super) fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part != Component::ParentDir || !tidy.pop() {
            tidy.push(part);
        }
    }
    tidy
}

/// The paths in an `ld.so.cache`, in its order.
fn cached_libraries(cache: &[u8]) -> Option<Vec<PathBuf>> {
    const HEADER_LEN: usize = 48;
    const ENTRY_LEN: usize = 24;
    // Before glibc 2.32 a table of an older format comes first.
    let cache = &cache[memchr::memmem::find(cache, b"glibc-ld.so.cache1.1")?..];
    let number_at =
        |at: usize| Some(u32::from_le_bytes(cache.get(at..at + 4)?.try_into().ok()?) as usize);
    let mut paths = Vec::new();
    for index in 0..number_at(20)?.min(cache.len() / ENTRY_LEN) {
        let text = cache.get(number_at(HEADER_LEN + index * ENTRY_LEN + 8)?..)?;
        let text = &text[..memchr::memchr(0, &text[..text.len().min(4096)])?];
        paths.push(PathBuf::from(String::from_utf8_lossy(text).into_owned()));
    }
    Some(paths)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn cache_of(paths: &[String]) -> Vec<u8> {
        let mut cache = b"glibc-ld.so.cache1.1".to_vec();
        cache.extend((paths.len() as u32).to_le_bytes());
        cache.resize(48 + 24 * paths.len(), 0);
        for (index, path) in paths.iter().enumerate() {
            let at = (cache.len() as u32).to_le_bytes();
            cache[48 + 24 * index + 8..][..4].copy_from_slice(&at);
            cache.extend(path.bytes().chain([0]));
        }
        cache
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_cache_gives_its_paths_in_order_and_a_cut_one_gives_none(
            paths in prop::collection::vec("/[a-z]{1,8}/lib[a-z]{1,8}\\.so\\.[0-9]", 1..20),
            cut in 1usize..40,
        ) {
            let cache = cache_of(&paths);
            prop_assert_eq!(cached_libraries(&cache).unwrap(), paths.iter().map(PathBuf::from).collect::<Vec<_>>());
            prop_assert_eq!(cached_libraries(&cache[..cache.len() - cut]), None);
        }
    }
}
