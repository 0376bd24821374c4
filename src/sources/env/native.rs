//! Libraries outside site-packages that Python packages load: conda's and the system's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::Listed;
use crate::files::name_of;
use crate::model::installation::Installer;
use crate::model::known;
use crate::model::package::Package;
use crate::sources::bundle::is_named_like_code;
use crate::sources::conda::Record;
use crate::sources::file_tree::FileTree;

/// Libraries that conda has split off a Python package go back to it. Others stay their own.
pub(super) fn add_conda_libraries(tree: &dyn FileTree, root: &Path, listed: &mut Vec<Listed>) {
    let mut paths = tree.children(&root.join("conda-meta"));
    paths.retain(|path| name_of(path).ends_with(".json"));
    let records: Vec<Record> = paths
        .par_iter()
        .filter_map(|path| serde_json::from_str(&tree.text(path)?).ok())
        .collect();
    let placed = |file: &String| (file.clone(), root.join(file));
    // A recipe may move a library after pip has recorded it, so only conda's own list shows that one is lost.
    let of_conda: BTreeSet<_> = records
        .iter()
        .flat_map(|record| &record.files)
        .filter(|file| is_named_like_code(file))
        .map(|file| root.join(file))
        .collect();
    for (package, own) in listed.iter_mut() {
        if package.installed_by.is_some_and(Installer::is_conda)
            && records.iter().any(|record| record.is_part_of(package))
        {
            own.retain(|(name, path)| {
                !is_named_like_code(name) || of_conda.contains(path) || tree.is_file(path)
            });
        }
    }
    for record in records {
        if let Some((package, own)) = listed
            .iter_mut()
            .find(|(package, _)| record.is_part_of(package))
        {
            package.published = true;
            package.conda_channel = record.channel();
            own.extend(record.libraries().map(placed));
            continue;
        }
        let files: Vec<_> = record.own_libraries().map(placed).collect();
        if !files.is_empty() {
            listed.push((record.package(), files));
        }
    }
}

/// Which of NVIDIA's libraries with kernels a file is part of, and its major version.
fn identity(name: &str) -> Option<(&'static str, Option<u16>)> {
    let vendor = known::vendor(name).filter(|vendor| vendor.has_kernels())?;
    Some((&vendor.name, known::file_version(name).first().copied()))
}

/// One package for each folder of `found`, with all the parts of those libraries.
pub(super) fn system_libraries(tree: &dyn FileTree, found: &BTreeSet<PathBuf>) -> Vec<Listed> {
    let mut folders: BTreeMap<&Path, BTreeSet<_>> = BTreeMap::new();
    for path in found {
        folders
            .entry(path.parent().unwrap_or(path))
            .or_default()
            .extend(identity(&name_of(path)));
    }
    let mut listed = Vec::new();
    for (folder, wanted) in folders {
        let mut parts = tree.children(folder);
        parts.retain(|path| identity(&name_of(path)).is_some_and(|own| wanted.contains(&own)));
        let files = parts
            .into_iter()
            .map(|path| (path.display().to_string(), path))
            .collect();
        listed.push((
            Package {
                name: folder.display().to_string(),
                ..Package::default()
            },
            files,
        ));
    }
    listed
}
