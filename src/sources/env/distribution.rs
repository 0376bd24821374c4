//! The installed packages in one folder, and the files that each owns.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::Listed;
use super::path::added_by;
use crate::files::name_of;
use crate::model::known;
use crate::model::loading::Overwritten;
use crate::model::package::{Damage, Package, Provenance, Unreadable};
use crate::sources::bundle::{is_named_like_code, worth_opening};
use crate::sources::file_tree::{Entry, FileTree};
use crate::sources::metadata;

pub(super) struct Distribution {
    pub package: Package,
    /// Copies with the same key hide each other.
    pub key: String,
    /// Where its code is imported from.
    pub folder: PathBuf,
    /// Files that its installer listed, relative to `folder`, with their sizes.
    recorded: Vec<(String, Option<u64>)>,
    /// Folders and files that are its own with all that they hold.
    owned: Vec<PathBuf>,
    /// The entries of the searched folder that it accounts for.
    claims: HashSet<String>,
}

fn is_metadata(path: &Path) -> bool {
    [".dist-info", ".egg-info", "EGG-INFO"]
        .iter()
        .any(|suffix| name_of(path).ends_with(suffix))
}

/// With `is_site`, whatever no installer accounts for is a package too. Elsewhere only well-known names are.
pub(super) fn all_in(tree: &dyn FileTree, folder: &Path, is_site: bool) -> Vec<Distribution> {
    let (mut infos, entries): (Vec<_>, Vec<_>) = tree
        .children(folder)
        .into_iter()
        .partition(|path| is_metadata(path));
    // Where one installer overwrote another's copy, the later record is the true one.
    infos.sort_by_cached_key(|path| {
        (
            name_of(path).split('-').next().map(known::normalise),
            std::cmp::Reverse(tree.modified(path)),
        )
    });
    let modules = Modules::of(&entries);
    let mut found: Vec<_> = infos
        .par_iter()
        .filter_map(|info| Distribution::recorded_in(tree, info, folder, &modules))
        .collect();
    // `setup.py develop` leaves no direct_url.json.
    let is_project = |path: &&Path| {
        ["setup.py", "pyproject.toml"]
            .iter()
            .any(|name| tree.is_file(&path.join(name)))
    };
    if !is_site && let Some(project) = folder.ancestors().take(2).find(is_project) {
        for distribution in found.iter_mut().filter(|found| found.recorded.is_empty()) {
            distribution.package.provenance = Provenance::Folder {
                path: project.to_owned(),
                is_editable: true,
            };
        }
    }
    let claimed: HashSet<_> = found
        .iter()
        .flat_map(|distribution| distribution.claims.iter().cloned())
        .collect();
    for entry in &entries {
        let name = name_of(entry);
        if claimed.contains(&*name) {
            continue;
        }
        let module = name.split('.').next().unwrap_or_default();
        let is_extension = name.ends_with(".so") || name.ends_with(".pyd");
        let is_importable =
            is_extension || module == name && name != "__pycache__" && tree.is_dir(entry);
        if is_importable
            && (is_site
                || known::package(&name).is_some() && tree.is_file(&entry.join("__init__.py")))
        {
            let mut bare = Distribution::new(
                Package {
                    name: module.to_owned(),
                    ..Package::default()
                },
                folder,
            );
            bare.owned.push(entry.clone());
            found.push(bare);
        }
    }
    for Distribution {
        package, folder, ..
    } in &mut found
    {
        if let Some(file) = metadata::version_file(package) {
            metadata::apply_version_file(
                package,
                &tree.text(&folder.join(file)).unwrap_or_default(),
            );
        }
    }
    found
}

/// Where several packages list one library, it goes to the one that recorded its size.
pub(super) fn settle_ownership(tree: &dyn FileTree, all: &mut [Distribution]) {
    let mut claims: BTreeMap<PathBuf, Vec<(usize, String, Option<u64>)>> = BTreeMap::new();
    for (place, distribution) in all.iter().enumerate() {
        for (name, len) in distribution
            .recorded
            .iter()
            .filter(|(name, _)| is_named_like_code(name))
        {
            claims
                .entry(distribution.folder.join(name))
                .or_default()
                .push((place, name.clone(), *len));
        }
    }
    for (path, claimants) in claims
        .into_iter()
        .filter(|(_, claimants)| claimants.len() > 1)
    {
        let Some(len) = tree.len(&path) else { continue };
        let Some(&(winner, ..)) = claimants.iter().find(|(.., own)| *own == Some(len)) else {
            continue;
        };
        let by = all[winner].package.name.clone();
        for (loser, name, _) in claimants
            .into_iter()
            .filter(|(.., own)| own.is_some_and(|own| own != len))
        {
            all[loser].recorded.retain(|(other, _)| *other != name);
            all[loser].package.overwritten.push(Overwritten {
                path: name,
                by: by.clone(),
            });
        }
    }
}

impl Distribution {
    fn new(package: Package, folder: &Path) -> Self {
        let key = known::normalise(&package.name);
        let folder = folder.to_owned();
        Self {
            key,
            package,
            folder,
            recorded: Vec::new(),
            owned: Vec::new(),
            claims: HashSet::new(),
        }
    }

    fn recorded_in(
        tree: &dyn FileTree,
        info: &Path,
        folder: &Path,
        beside: &Modules,
    ) -> Option<Self> {
        let text = |name: &str| tree.text(&info.join(name));
        let description = text("METADATA")
            .or_else(|| text("PKG-INFO"))
            .or_else(|| tree.text(info));
        let package = metadata::installed(&description.unwrap_or_default(), |name| {
            text(name).unwrap_or_default()
        });
        if package.name.is_empty() {
            log::debug!("{} is passed over: it names no package", info.display());
            return None;
        }
        let mut distribution = Self::new(package, folder);
        let top_level = text("top_level.txt").unwrap_or_default();
        let mut modules: Vec<_> = top_level.split_whitespace().map(str::to_owned).collect();
        if modules.is_empty() {
            modules.push(distribution.key.replace('-', "_"));
        }
        match text("RECORD").filter(|record| !record.trim().is_empty()) {
            Some(record) => distribution.add_record(tree, &record, &modules),
            None => {
                distribution.owned = beside.named(&modules);
                // Old pips list the files of a source distribution in their own way.
                let is_listed =
                    name_of(info).ends_with(".dist-info") || text("installed-files.txt").is_some();
                if !is_listed && distribution.package.provenance == Provenance::Index {
                    distribution.package.provenance = Provenance::Unlisted;
                }
            }
        }
        let direct = distribution
            .owned
            .iter()
            .filter(|path| path.parent() == Some(folder));
        distribution
            .claims
            .extend(direct.map(|path| name_of(path).into_owned()));
        Some(distribution)
    }

    fn add_record(&mut self, tree: &dyn FileTree, record: &str, modules: &[String]) {
        let site = self.folder.clone();
        metadata::each_recorded(record, |path, len| {
            let top = path.split(['/', '\\']).next().unwrap_or(path);
            if !self.claims.contains(top) {
                self.claims.insert(top.to_owned());
            }
            // An editable install points at its source with a .pth file or with a generated finder module.
            if top == path && path.ends_with(".pth") {
                for added in added_by(tree, &site.join(path))
                    .0
                    .into_iter()
                    .filter(|added| !added.starts_with(&site))
                {
                    let own = modules_in(tree, &added, modules);
                    self.owned
                        .extend(if own.is_empty() { vec![added] } else { own });
                }
            } else if top == path && path.contains("editable") && path.ends_with(".py") {
                self.owned.extend(mapped_by(
                    tree,
                    &tree.text(&site.join(path)).unwrap_or_default(),
                ));
            } else if worth_opening(path, len) {
                self.recorded.push((path.to_owned(), len));
            }
        });
        if let Some(source) = self.owned.first().and_then(|path| path.parent()) {
            for (path, _) in &mut self.recorded {
                *path = site.join(&*path).display().to_string();
            }
            self.folder = source.to_owned();
        }
    }

    pub fn list(mut self, tree: &dyn FileTree) -> Listed {
        let mut files = Vec::new();
        for (name, _) in self.recorded {
            let path = self.folder.join(&name);
            files.push((name, path));
        }
        for root in &self.owned {
            match tree.walk(root, &self.folder, &|entry| is_not_imported(tree, entry)) {
                Ok(found) => files.extend(found),
                Err(error) => {
                    let path = root.display().to_string();
                    let cause = error.to_string();
                    self.package.unreadable.push(Unreadable {
                        path,
                        cause,
                        damage: Damage::Other,
                    });
                }
            }
        }
        (self.package, files)
    }
}

/// A source folder also holds build products and environments.
fn is_not_imported(tree: &dyn FileTree, entry: &Entry) -> bool {
    let name = name_of(entry.path);
    if entry.is_dir {
        name.starts_with('.')
            || name == "build" && entry.depth == 1
            || tree.is_file(&entry.path.join("pyvenv.cfg"))
    } else {
        !worth_opening(&name, None) || name.ends_with(".o")
    }
}

/// The packages and extension modules of a folder, by the name that imports them.
struct Modules<'a>(HashMap<String, Vec<&'a PathBuf>>);

impl<'a> Modules<'a> {
    fn of(entries: &'a [PathBuf]) -> Self {
        let mut modules: HashMap<_, Vec<_>> = HashMap::new();
        for path in entries.iter().filter(|path| !is_metadata(path)) {
            let name = name_of(path)
                .split('.')
                .next()
                .unwrap_or_default()
                .to_owned();
            modules.entry(name).or_default().push(path);
        }
        Self(modules)
    }

    fn named(&self, names: &[String]) -> Vec<PathBuf> {
        let paths: BTreeSet<_> = names
            .iter()
            .filter_map(|name| self.0.get(name))
            .flatten()
            .collect();
        paths.into_iter().map(|path| path.to_path_buf()).collect()
    }
}

fn modules_in(tree: &dyn FileTree, folder: &Path, names: &[String]) -> Vec<PathBuf> {
    Modules::of(&tree.children(folder)).named(names)
}

/// The strings in a piece of Python, as paths.
fn quoted_paths(source: &str) -> impl Iterator<Item = PathBuf> {
    source
        .split(['\'', '"'])
        .skip(1)
        .step_by(2)
        .map(|text| PathBuf::from(text.replace("\\\\", "\\")))
}

/// The sources in setuptools' `MAPPING = {'name': '/path/to/name'}`, or the build folder of meson-python.
fn mapped_by(tree: &dyn FileTree, finder: &str) -> Vec<PathBuf> {
    if let Some((_, arguments)) = finder.rsplit_once("MesonpyMetaFinder(") {
        return quoted_paths(arguments)
            .filter(|path| path.has_root() && tree.is_dir(path))
            .take(1)
            .collect();
    }
    let mapping = finder
        .lines()
        .find(|line| line.starts_with("MAPPING"))
        .unwrap_or_default();
    let mut sources = Vec::new();
    for path in quoted_paths(mapping).skip(1).step_by(2) {
        if let Some(folder) = path.parent() {
            sources.extend(modules_in(tree, folder, &[name_of(&path).into_owned()]));
        }
    }
    sources
}
