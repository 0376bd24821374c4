//! Small corrections to what an installer has recorded about a package.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::PackageChange;
use super::contents::{self, Info, record_hash};
use super::project::pinned;
use crate::error::{Context, Result};
use crate::files::{self, name_of};
use crate::model::known::normalise;
use crate::model::requirement::{Dependency, bounds};
use crate::model::wheel_tags::Want;
use crate::project::manifest::lock::may_hold;
use crate::sources::env::Environment;

const ORIGIN: &str = "direct_url.json";

/// A line of an installed project's METADATA that follows an edit of its pyproject.toml. Building the project
/// again would give the same, and would need its build tools.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Retouch {
    pub package: String,
    old: String,
    new: String,
}

/// `own_bounds` holds each package of the project's, with a package that it bounds.
pub(super) fn planned(
    environment: &Environment,
    own_bounds: &std::collections::HashSet<(String, String)>,
    changes: &[PackageChange],
) -> Vec<Retouch> {
    let want = Want::of(&environment.interpreter(), &[]);
    let mut all = Vec::new();
    for info in contents::infos(environment)
        .iter()
        .filter(|info| own_bounds.iter().any(|(own, _)| *own == info.name))
    {
        for line in info
            .text("METADATA")
            .lines()
            .take_while(|line| !line.is_empty())
        {
            let Some(text) = line.strip_prefix("Requires-Dist: ") else {
                continue;
            };
            let Some(need) = Dependency::new(text).parsed() else {
                continue;
            };
            let name = normalise(need.name.as_ref());
            let Some(change) = changes.iter().find(|change| change.name == name) else {
                continue;
            };
            let (Some(from), Some(to)) = (
                change.from.as_ref().and_then(|from| from.parse().ok()),
                change.new_version(),
            ) else {
                continue;
            };
            let applies = text
                .split_once(';')
                .is_none_or(|(_, marker)| may_hold(marker, &want));
            if applies
                && own_bounds.contains(&(info.name.clone(), name))
                && bounds(&need).contains(&from)
                && !bounds(&need).contains(&to)
            {
                let new = format!(
                    "Requires-Dist: {}",
                    pinned(text, &to.without_local().to_string())
                );
                all.push(Retouch {
                    package: info.name.clone(),
                    old: line.to_owned(),
                    new,
                });
            }
        }
    }
    all
}

impl Retouch {
    pub fn make(&self, environment: &Environment) -> Result<()> {
        self.replace(environment, &self.old, &self.new)
    }

    /// Where the project has been installed again since, the line is no longer ours, and stays.
    pub fn take_back(&self, environment: &Environment) -> Result<()> {
        self.replace(environment, &self.new, &self.old)
    }

    fn replace(&self, environment: &Environment, old: &str, new: &str) -> Result<()> {
        for info in contents::infos(environment)
            .iter()
            .filter(|info| info.name == self.package)
        {
            let path = info.path.join("METADATA");
            let text = rewrite(&path, |line| {
                Some(if line == old { new } else { line }.to_owned())
            })?;
            let hash = record_hash(text.as_bytes()).about(path.display())?;
            let listed = format!("{}/METADATA,", name_of(&info.path));
            let row = |line: &str| {
                if line.starts_with(&format!("{listed}sha256=")) {
                    format!("{listed}{hash},{}", text.len())
                } else {
                    line.to_owned()
                }
            };
            rewrite(&info.path.join("RECORD"), |line| Some(row(line)))?;
        }
        Ok(())
    }
}

/// What the installer has recorded of where each package came from that is built again here. The new wheel keeps that
/// record, or a later fix would take it for an index's package of the same name.
pub(super) fn origins(
    environment: &Environment,
    changes: &[PackageChange],
) -> BTreeMap<String, String> {
    let mut origins = BTreeMap::new();
    for info in contents::infos(environment) {
        let is_rebuilt = |change: &PackageChange| {
            change.name == info.name && change.follows_its_host && change.made_here.is_some()
        };
        if changes.iter().any(is_rebuilt) && info.path.join(ORIGIN).is_file() {
            origins.insert(info.name.clone(), info.text(ORIGIN));
        }
    }
    origins
}

/// Gives the package of this `.dist-info` another record of its origin. Without one it counts as an index's.
pub(crate) fn set_origin(info: &Path, origin: Option<&str>) -> Result<()> {
    let path = info.join(ORIGIN);
    let record = info.join("RECORD");
    let row = format!("{}/{ORIGIN},", name_of(info));
    let mut rows = rewrite(&record, |line| {
        (!line.starts_with(&row)).then(|| line.to_owned())
    })?;
    let Some(origin) = origin else {
        return match path.exists() {
            true => std::fs::remove_file(&path).about(path.display()),
            false => Ok(()),
        };
    };
    rows += &format!("{row},\n");
    files::write_atomically(&record, rows.as_bytes()).about(record.display())?;
    files::write_atomically(&path, origin.as_bytes()).about(path.display())
}

/// pip marks all that it is given as asked for by the user. A later fix would then never remove it.
pub(super) fn unmark_as_requested(info: &Info) -> Result<()> {
    let mark: PathBuf = info.path.join("REQUESTED");
    if info.text("INSTALLER").trim() != "pip" || !mark.exists() {
        return Ok(());
    }
    let row = format!("{}/REQUESTED,", name_of(&info.path));
    rewrite(&info.path.join("RECORD"), |line| {
        (!line.starts_with(&row)).then(|| line.to_owned())
    })?;
    std::fs::remove_file(&mark).about(mark.display())
}

/// Changes or drops the lines of a file, which keep their endings. Returns its new text.
fn rewrite(path: &Path, change: impl Fn(&str) -> Option<String>) -> Result<String> {
    let old = std::fs::read_to_string(path).about(path.display())?;
    let mut new = String::new();
    for whole in old.split_inclusive('\n') {
        let line = whole.trim_end_matches(['\r', '\n']);
        if let Some(changed) = change(line) {
            new += &(changed + &whole[line.len()..]);
        }
    }
    // A new file takes its place, as the old one may be linked into uv's cache.
    if new != old {
        files::write_atomically(path, new.as_bytes()).about(path.display())?;
    }
    Ok(new)
}
