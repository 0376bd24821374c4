//! Finds the removed Python names that old code uses, from `data/bridges.toml`. `bridges.py` puts them back.
//!
//! A bridge is built only where the plan has moved past the release that the project's authors had.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifiers};
use rayon::prelude::*;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::choose::Chooser;
use super::interpreter::Pythons;
use super::parts::Kind;
use super::{Remark, Work};
use crate::Release;
use crate::apply::infos;
use crate::files::{self, name_of};
use crate::project::needs::package::files_below;
use crate::project::needs::tables::FACTS;
use crate::sources::env::Environment;
use crate::sources::index::Index;
use crate::words::list;

/// A caution names this many lines.
const MAX_LINES: usize = 5;

/// The file describes its fields. The rest of them serve its test.
#[derive(Deserialize)]
pub(super) struct Bridge {
    name: String,
    package: String,
    lacking: VersionSpecifiers,
    pattern: String,
    pub module: String,
    pub is_new: bool,
    pub code: String,
}

#[derive(Deserialize)]
struct Table {
    bridge: Vec<Bridge>,
}

static BRIDGES: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/bridges.toml")).expect("tests parse the embedded table")
});

/// A bridge, and the first line that needs it.
pub(super) type Use = (&'static Bridge, String);

/// A Python file, and what to call it.
type Named = (PathBuf, String);

pub(super) fn remarks(uses: &[Use]) -> Vec<Remark> {
    let remark = |(bridge, place): &Use| {
        Remark::new(
            &bridge.name,
            place,
            format!("this {} has removed it", bridge.package),
        )
    };
    uses.iter().map(remark).collect()
}

fn compiled(pattern: &str) -> Regex {
    RegexBuilder::new(pattern)
        .unicode(false)
        .build()
        .expect("tests compile the embedded patterns")
}

/// Each line of `text` that matches and is no comment, with its number.
fn lines_with<'t>(text: &'t str, pattern: &Regex) -> Vec<(usize, &'t str)> {
    let mut found = Vec::new();
    for at in pattern.find_iter(text.as_bytes()).map(|own| own.start()) {
        let before = &text.as_bytes()[..at];
        let start = memchr::memrchr(b'\n', before).map_or(0, |end| end + 1);
        if !before[start..].contains(&b'#') {
            found.push((
                memchr::memchr_iter(b'\n', before).count() + 1,
                text[start..].lines().next().unwrap_or_default(),
            ));
        }
    }
    found
}

/// For each of the bridges that some file needs, the first line that does.
fn uses_in(bridges: &[&'static Bridge], files: &[Named]) -> Vec<Use> {
    let patterns: Vec<_> = bridges
        .iter()
        .map(|bridge| compiled(&bridge.pattern))
        .collect();
    let in_one = |(path, name): &Named| {
        let text = files::read_text(path).unwrap_or_default();
        let first = |pattern| {
            lines_with(&text, pattern)
                .first()
                .map(|(line, _)| format!("{name}:{line}"))
        };
        patterns.iter().map(first).collect::<Vec<_>>()
    };
    if bridges.is_empty() {
        return Vec::new();
    }
    let found: Vec<_> = files.par_iter().map(in_one).collect();
    let mut uses = Vec::new();
    for (place, bridge) in bridges.iter().enumerate() {
        uses.extend(
            found
                .iter()
                .find_map(|own| own[place].clone())
                .map(|line| (*bridge, line)),
        );
    }
    uses
}

fn is_worth_reading(path: &Path) -> bool {
    name_of(path).ends_with(".py") && !path.iter().any(|part| part == "tests" || part == "docs")
}

fn version_of(python: Release) -> Version {
    Version::new([python.major, python.minor].map(u64::from))
}

impl Work<'_> {
    /// The release of a package that is planned, and the one that its authors had.
    fn releases_of(&self, package: &str, index: &Index) -> Option<(Version, Version)> {
        if package == "python" {
            let wanted = Pythons::for_project(&self.needs, self.date, &self.options).wanted;
            return Some((version_of(self.chosen.python), version_of(wanted)));
        }
        let planned = self.chosen.put(package)?.offer.version.clone();
        let authors =
            Chooser::authors_release(&self.needs, &self.chosen, package, self.date, index)?;
        Some((planned.without_local(), authors.without_local()))
    }

    fn forced(&self, index: &Index) -> Vec<&'static Bridge> {
        let mut releases = std::collections::HashMap::new();
        let mut forced = Vec::new();
        // The hook is written for Python 3.7 and later.
        for bridge in BRIDGES
            .bridge
            .iter()
            .filter(|_| self.chosen.python >= Release::new(3, 7))
        {
            let own = releases
                .entry(&bridge.package)
                .or_insert_with(|| self.releases_of(&bridge.package, index));
            if own.as_ref().is_some_and(|(planned, authors)| {
                bridge.lacking.contains(planned) && planned > authors
            }) {
                forced.push(bridge);
            }
        }
        forced
    }

    /// In the project, and in what is built from source. A wheel's files are known only once it is installed.
    pub(super) fn bridges_in_sources(&self, index: &Index) -> Vec<Use> {
        let mut files: Vec<Named> = self
            .needs
            .code
            .files
            .iter()
            .map(|path| (path.clone(), self.needs.shown(path)))
            .collect();
        files.sort_by_key(|(path, _)| !self.needs.code.main.contains(path));
        for part in self
            .parts
            .all
            .iter()
            .filter(|part| part.kind != Kind::Folder)
        {
            for path in files_below(&part.package.folder) {
                let inside = path.strip_prefix(&part.package.folder).unwrap_or(&path);
                if is_worth_reading(inside) {
                    files.push((
                        path.clone(),
                        format!("{}: {}", part.package.name, inside.display()),
                    ));
                }
            }
        }
        uses_in(&self.forced(index), &files)
    }

    /// The same, and in the installed packages that are older than the release that lacks the name.
    pub(super) fn bridges_in(&self, environment: &Environment, index: &Index) -> Vec<Use> {
        let mut uses = self.bridges_in_sources(index);
        let mut pending = self.forced(index);
        pending.retain(|bridge| uses.iter().all(|(known, _)| known.name != bridge.name));
        let uploaded = |name: &str| self.chosen.put(name).and_then(|put| put.offer.uploaded());
        for info in infos(environment) {
            let Some(put) = self.chosen.put(&info.name) else {
                continue;
            };
            let is_older = |bridge: &&Bridge| {
                let limit = if bridge.package == "python" {
                    Some(self.date)
                } else {
                    uploaded(&bridge.package)
                };
                bridge.package != info.name
                    && (put.offer.uploaded().is_none() || put.offer.uploaded() < limit)
            };
            let own: Vec<_> = pending.iter().copied().filter(is_older).collect();
            if own.is_empty() || crate::catalog::family::Family::of(&info.name).is_some() {
                continue;
            }
            let site = info.path.with_file_name("");
            let mut files = Vec::new();
            for path in info.files().into_keys() {
                let inside = path.strip_prefix(&site).unwrap_or(&path);
                files.extend(
                    is_worth_reading(inside).then(|| (path.clone(), inside.display().to_string())),
                );
            }
            let found = uses_in(&own, &files);
            pending.retain(|bridge| found.iter().all(|(known, _)| known.name != bridge.name));
            uses.extend(found);
        }
        // One may build on another, so they keep the table's order.
        uses.sort_by_key(|(bridge, _)| std::ptr::from_ref(*bridge));
        uses
    }

    /// The defaults that have changed since the authors' release, each with the lines that rely on them.
    pub(super) fn cautions(&self, index: &Index) -> Vec<String> {
        let mut notes = Vec::new();
        for caution in &FACTS.cautions {
            let releases = self.releases_of(&caution.package, index);
            if !releases.is_some_and(|(planned, authors)| {
                planned >= caution.since && authors < caution.since
            }) {
                continue;
            }
            let pattern = compiled(&caution.pattern);
            let mut files: Vec<_> = self.needs.code.files.iter().collect();
            files.sort_by_key(|path| !self.needs.code.main.contains(*path));
            let mut places = Vec::new();
            for path in files {
                let text = files::read_text(path).unwrap_or_default();
                let lines = lines_with(&text, &pattern)
                    .into_iter()
                    .filter(|(_, line)| !line.contains(&caution.unless));
                places.extend(
                    lines.map(|(number, _)| format!("{}:{number}", self.needs.shown(path))),
                );
            }
            if places.len() > MAX_LINES {
                let more = places.split_off(MAX_LINES).len();
                places.push(format!("{more} more"));
            }
            if !places.is_empty() {
                notes.push(format!(
                    "{}. That may concern {}.",
                    caution.text,
                    list(places, "and")
                ));
            }
        }
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles_and_passes_over_comments_and_longer_names() {
        let text = "# np.float\nx = np.float32(1)\ny = np.float(2)  # old\n";
        let mut found = Vec::new();
        for bridge in &BRIDGES.bridge {
            let lines = lines_with(text, &compiled(&bridge.pattern));
            found.extend(lines.iter().map(|(line, _)| (bridge.name.as_str(), *line)));
        }
        assert_eq!(found, [("numpy.float", 3)]);
        for caution in &FACTS.cautions {
            assert!(lines_with(text, &compiled(&caution.pattern)).is_empty());
        }
    }
}
