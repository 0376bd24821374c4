//! What a hook would have to load, for a package to get the libraries that another search path would give it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Surroundings;
use super::surroundings::tidy;
use crate::files::name_of;
use crate::model::known;
use crate::model::loading::{PathCure, Preload};

/// `loaded` is all that the package loads once the cure is applied.
pub(super) fn for_cure(
    surroundings: &Surroundings,
    place: usize,
    cure: &PathCure,
    loaded: &[PathBuf],
) -> Option<Preload> {
    let is_affected = |file: &Path| match cure {
        PathCure::Add(folders) => folders
            .iter()
            .any(|folder| file.parent() == Some(Path::new(folder))),
        PathCure::Remove { folders, .. } => {
            let mut namesakes = folders
                .iter()
                .map(|folder| Path::new(folder).join(&*name_of(file)));
            namesakes.any(|path| surroundings.tree.is_file(&path))
        }
    };
    // A hook that is there already is replaced, so the new one has to load its libraries too.
    let hooked = surroundings
        .hook_of(place)
        .map_or(&[][..], |hook| &hook.libraries);
    let mut pending: Vec<_> = loaded
        .iter()
        .filter(|file| is_affected(file) || hooked.contains(file))
        .collect();
    pending.retain(|file| !known::is_driver_library(&name_of(file)));

    // Each comes after those that it needs, or the loader would look for them by itself.
    let needs = |file: &Path, other: &Path| {
        let links = surroundings
            .real(file)
            .and_then(|real| surroundings.links(&real).ok());
        let mut needed = links.iter().flat_map(|links| &links.needed);
        file != other && needed.any(|name| name.eq_ignore_ascii_case(&name_of(other)))
    };
    let mut libraries = Vec::new();
    while !pending.is_empty() {
        let is_ready = |file: &&PathBuf| !pending.iter().any(|other| needs(file, other));
        let next = pending.remove(pending.iter().position(is_ready).unwrap_or(0));
        let path = tidy(next).display().to_string();
        if !libraries.contains(&path) {
            libraries.push(path);
        }
    }

    let mut modules = BTreeSet::new();
    for (name, _) in &surroundings.files[place] {
        modules.extend(
            name.split(['/', '.'])
                .next()
                .filter(|top| !top.is_empty())
                .map(str::to_owned),
        );
    }
    modules.extend(
        known::package(&surroundings.packages[place].name).and_then(|known| known.module.clone()),
    );
    (!libraries.is_empty() && !modules.is_empty()).then(|| Preload {
        modules: modules.into_iter().collect(),
        libraries,
    })
}
