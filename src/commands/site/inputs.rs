//! Finds the wheels that `index` was told to read, and makes sure that it never removes one of them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::state::State;
use crate::error::Result;
use crate::model::known::file_name;
use crate::sources::folder;

/// The wheels under `source`, each with its name from there. Both folders must be canonical.
///
/// An input may be a copy that an earlier run put into `site`. It then stops being the site's own file.
pub(super) fn find(
    source: &Path,
    site: &Path,
    state: &mut State,
) -> Result<Vec<(String, PathBuf)>> {
    let mut found = folder::walk(source, source, |_| false)?;
    found.retain(|(name, _)| name.ends_with(".whl"));
    let is_copy = |path: &Path| name_in(site, path).is_some_and(|name| state.files.contains(&name));
    let originals = found
        .iter()
        .filter(|(_, path)| !is_copy(path) && !path.is_symlink());
    let originals: BTreeSet<_> = originals
        .map(|(name, _)| file_name(name).to_owned())
        .collect();

    // With `index dist -o dist/site`, run again and again, the copies are output although they lie in `dist`.
    let site_in_source = name_in(source, site).filter(|name| !name.is_empty());
    let is_same_layout = site_in_source.is_some() && site_in_source == state.site_in_source;
    found.retain(|(name, path)| {
        let is_output =
            is_same_layout || site_in_source.is_some() && originals.contains(file_name(name));
        !(is_output && is_copy(path))
    });
    state.site_in_source = site_in_source;

    for (_, path) in &found {
        // A link, too, may lead into the site.
        let real = path.canonicalize().ok();
        for name in real
            .iter()
            .chain([path])
            .filter_map(|path| name_in(site, path))
        {
            if state.files.remove(&name) {
                state.files.remove(&format!("{name}.metadata"));
            }
        }
    }
    Ok(found)
}

fn name_in(folder: &Path, path: &Path) -> Option<String> {
    Some(
        path.strip_prefix(folder)
            .ok()?
            .to_string_lossy()
            .replace('\\', "/"),
    )
}
