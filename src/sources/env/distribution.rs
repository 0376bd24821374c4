//! The installed packages in one folder, and the files that each owns.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::path::added_by;
use crate::files::{self, children, name_of};
use crate::model::inventory::{Package, Unreadable};
use crate::model::known;
use crate::sources::bundle::worth_opening;
use crate::sources::{folder, metadata};

pub(super) struct Distribution {
    pub package: Package,
    /// Copies with the same key hide each other.
    pub key: String,
    /// Where its code is imported from.
    pub folder: PathBuf,
    /// Files that its installer listed, relative to `folder`.
    recorded: Vec<String>,
    /// Folders and files that are its own with all that they hold.
    trees: Vec<PathBuf>,
    /// The entries of the searched folder that it accounts for.
    claims: HashSet<String>,
}

fn text(path: PathBuf) -> String {
    files::read_text(&path).unwrap_or_default()
}

/// With `is_site`, whatever no installer accounts for is a package too. Elsewhere only well-known names are.
pub(super) fn all_in(folder: &Path, is_site: bool) -> Vec<Distribution> {
    use rayon::prelude::*;
    let entries = children(folder);
    let is_metadata = |path: &&PathBuf| {
        [".dist-info", ".egg-info", "EGG-INFO"].iter().any(|suffix| name_of(path).ends_with(suffix))
    };
    let mut metadata: Vec<_> = entries.iter().filter(is_metadata).collect();
    // Where one installer overwrote another's copy, the later record is the true one.
    metadata.sort_by_cached_key(|path| {
        (
            name_of(path).split('-').next().map(known::normalise),
            std::cmp::Reverse(path.metadata().and_then(|data| data.modified()).ok()),
        )
    });
    let modules = Modules::of(&entries);
    let mut found: Vec<_> = metadata
        .into_par_iter()
        .filter_map(|info| Distribution::recorded_in(info, folder, &modules))
        .collect();

    let claimed: HashSet<_> =
        found.iter().flat_map(|distribution| distribution.claims.iter().cloned()).collect();
    for entry in entries.iter().filter(|entry| !is_metadata(entry)) {
        let name = name_of(entry);
        let module = name.split('.').next().unwrap_or_default();
        let is_importable = entry.is_dir() && module == name && name != "__pycache__"
            || name.ends_with(".so")
            || name.ends_with(".pyd");
        let is_well_known = || known::package(&name).is_some() && entry.join("__init__.py").is_file();
        if is_importable && !claimed.contains(&*name) && (is_site || is_well_known()) {
            let mut bare =
                Distribution::new(Package { name: module.to_owned(), ..Package::default() }, folder);
            bare.trees.push(entry.clone());
            found.push(bare);
        }
    }
    found.iter_mut().for_each(Distribution::read_torch_version);
    found
}

impl Distribution {
    fn new(package: Package, folder: &Path) -> Self {
        let key = known::normalise(&package.name);
        Self {
            key,
            package,
            folder: folder.to_owned(),
            recorded: Vec::new(),
            trees: Vec::new(),
            claims: HashSet::new(),
        }
    }

    fn recorded_in(info: &Path, folder: &Path, beside: &Modules) -> Option<Self> {
        let description = [info.join("METADATA"), info.join("PKG-INFO"), info.to_owned()]
            .iter()
            .find_map(|path| files::read_text(path).ok())?;
        let package = Some(metadata::installed(&description, |name| text(info.join(name))))
            .filter(|package| !package.name.is_empty())?;
        let mut distribution = Self::new(package, folder);

        let top_level = text(info.join("top_level.txt"));
        let mut modules: Vec<_> = top_level.split_whitespace().map(str::to_owned).collect();
        if modules.is_empty() {
            modules.push(distribution.key.replace('-', "_"));
        }
        match files::read_text(&info.join("RECORD")) {
            Ok(record) => distribution.add_record(&record, &modules),
            Err(_) => distribution.trees = beside.named(&modules),
        }
        let direct = distribution.trees.iter().filter(|tree| tree.parent() == Some(folder));
        distribution.claims.extend(direct.map(|tree| name_of(tree).into_owned()));
        Some(distribution)
    }

    fn add_record(&mut self, record: &str, modules: &[String]) {
        let site = self.folder.clone();
        for (path, len) in metadata::recorded(record) {
            let top = path.split(['/', '\\']).next().unwrap_or(path);
            if !self.claims.contains(top) {
                self.claims.insert(top.to_owned());
            }
            // An editable install points at its source with a .pth file or with a generated finder module.
            if top == path && path.ends_with(".pth") {
                let added =
                    added_by(&site.join(path)).0.into_iter().filter(|added| !added.starts_with(&site));
                self.trees.extend(added.flat_map(|added| {
                    Some(modules_in(&added, modules)).filter(|trees| !trees.is_empty()).unwrap_or(vec![added])
                }));
            } else if top == path && path.contains("editable") && path.ends_with(".py") {
                self.trees.extend(mapped_by(&text(site.join(path))));
            } else if worth_opening(path, len) {
                self.recorded.push(path.to_owned());
            }
        }
        if let Some(source) = self.trees.first().and_then(|tree| tree.parent()) {
            self.recorded.iter_mut().for_each(|path| *path = site.join(&*path).display().to_string());
            self.folder = source.to_owned();
        }
    }

    fn read_torch_version(&mut self) {
        if self.package.is("torch") {
            metadata::apply_torch_version(&mut self.package, &text(self.folder.join("torch/version.py")));
        }
    }

    pub fn list(mut self) -> (Package, Vec<(String, PathBuf)>) {
        let mut listed: Vec<_> = self
            .recorded
            .into_iter()
            .map(|name| (self.folder.join(&name), name))
            .map(|(path, name)| (name, path))
            .collect();
        // A source folder also holds build products and environments, which Python does not import.
        let skip = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            match entry.file_type().is_dir() {
                true => {
                    name.starts_with('.')
                        || name == "build" && entry.depth() == 1
                        || entry.path().join("pyvenv.cfg").exists()
                }
                false => !worth_opening(&name, None) || name.ends_with(".o"),
            }
        };
        for tree in &self.trees {
            match folder::walk(tree, &self.folder, skip) {
                Ok(found) => listed.extend(found),
                Err(error) => self
                    .package
                    .unreadable
                    .push(Unreadable { path: tree.display().to_string(), cause: error.to_string() }),
            }
        }
        (self.package, listed)
    }
}

/// The packages and extension modules of a folder, by the name that imports them.
struct Modules<'a>(HashMap<String, Vec<&'a PathBuf>>);

impl<'a> Modules<'a> {
    fn of(entries: &'a [PathBuf]) -> Self {
        let mut modules: HashMap<_, Vec<_>> = HashMap::new();
        for path in entries.iter().filter(|path| !name_of(path).ends_with("-info")) {
            modules
                .entry(name_of(path).split('.').next().unwrap_or_default().to_owned())
                .or_default()
                .push(path);
        }
        Self(modules)
    }

    fn named(&self, names: &[String]) -> Vec<PathBuf> {
        let paths: BTreeSet<_> = names.iter().filter_map(|name| self.0.get(name)).flatten().collect();
        paths.into_iter().map(|path| path.to_path_buf()).collect()
    }
}

fn modules_in(folder: &Path, names: &[String]) -> Vec<PathBuf> {
    Modules::of(&children(folder)).named(names)
}

/// The sources in setuptools' `MAPPING = {'name': '/path/to/name'}`, or the build folder of meson-python.
fn mapped_by(finder: &str) -> Vec<PathBuf> {
    if let Some((_, arguments)) = finder.rsplit_once("MesonpyMetaFinder(") {
        let texts = arguments
            .split(['\'', '"'])
            .skip(1)
            .step_by(2)
            .map(|text| PathBuf::from(text.replace("\\\\", "\\")));
        return texts.filter(|path| path.is_absolute() && path.is_dir()).take(1).collect();
    }
    let mapping = finder.lines().find(|line| line.starts_with("MAPPING")).unwrap_or_default();
    let values =
        mapping.split(['\'', '"']).skip(3).step_by(4).map(|path| PathBuf::from(path.replace("\\\\", "\\")));
    values
        .flat_map(|path| {
            path.parent().map(|folder| modules_in(folder, &[name_of(&path).into_owned()])).unwrap_or_default()
        })
        .collect()
}
