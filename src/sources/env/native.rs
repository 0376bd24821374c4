//! Libraries outside site-packages that Python packages load: conda's and the system's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::files::{self, children, name_of};
use crate::model::inventory::Package;
use crate::model::known;
use crate::sources::bundle::Bundle;
use crate::sources::conda::Record;
use crate::sources::folder::drop_aliases;

type Listed = (Package, Vec<(String, PathBuf)>);

const SYSTEM_FOLDERS: [&str; 5] = [
    "/usr/local/cuda/lib64",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
];

/// Libraries that conda has split off a Python package go back to it. Others stay their own.
pub(super) fn add_conda_libraries(root: &Path, listed: &mut Vec<Listed>) {
    let paths = children(&root.join("conda-meta"));
    let read = |path: &PathBuf| serde_json::from_str::<Record>(&files::read_text(path).ok()?).ok();
    let records: Vec<_> =
        paths.par_iter().filter(|path| name_of(path).ends_with(".json")).filter_map(read).collect();
    for record in records {
        let placed = |file: &String| (file.clone(), root.join(file));
        match listed.iter_mut().find(|(package, _)| record.is_part_of(package)) {
            Some((package, own)) => {
                package.published = true;
                own.extend(record.libraries().map(placed));
            }
            None => {
                let files: Vec<_> = record.own_libraries().map(placed).collect();
                listed.extend((!files.is_empty()).then(|| (record.package(), files)));
            }
        }
    }
}

/// The libraries that packages are linked against and that no package provides, as the loader would find them.
pub(super) fn system_libraries(packages: &[Package]) -> Vec<Bundle<'static>> {
    let libraries = || packages.iter().flat_map(|package| &package.libraries);
    let identity = |name: &str| {
        Some((
            &known::vendor(name).filter(|vendor| vendor.has_kernels())?.name,
            known::file_version(name).first().copied(),
        ))
    };
    let provided: BTreeSet<_> = libraries().filter_map(|library| identity(&library.path)).collect();
    let needed =
        libraries().flat_map(|library| &library.needed).filter_map(|name| Some((identity(name)?, name)));
    let missing: std::collections::BTreeMap<_, _> =
        needed.filter(|(identity, _)| !provided.contains(identity)).collect();

    let search = files::folders_in(if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" });
    let folders: Vec<_> = search.into_iter().chain(SYSTEM_FOLDERS.map(PathBuf::from)).collect();
    let find = |(wanted, name): (_, &String)| {
        let folder = folders.iter().find(|folder| folder.join(name).is_file())?;
        let family = children(folder).into_iter().filter(|path| identity(&name_of(path)) == Some(wanted));
        let mut files = family.map(|path| (path.display().to_string(), path)).collect();
        drop_aliases(&mut files);
        Some(Bundle::Files {
            package: Package { name: folder.display().to_string(), ..Package::default() },
            files,
        })
    };
    missing.into_iter().filter_map(find).collect()
}
