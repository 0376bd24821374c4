//! Which Python a project wants, and where to get it.

use std::path::PathBuf;
use std::process::Command;

use etcetera::BaseStrategy;
use jiff::Timestamp;
use pep440_rs::Version;

use crate::apply::succeed;
use crate::error::{Context, Error, Result};
use crate::files::{self, children, name_of};
use crate::make::build::find_python;
use crate::project::needs::Needs;
use crate::sources::env::Environment;
use crate::{Options, Release};

/// Older ones have no pip that builds today's packages.
const OLDEST: Release = Release::new(3, 6);
const CONDAS: [&str; 3] = ["micromamba", "mamba", "conda"];

pub(super) struct Pythons {
    /// The one that the project states, or else that of its time.
    pub wanted: Release,
    pub nearest_first: Vec<Release>,
    /// Where the wanted one would have to be fetched, the nearest that is here and that the project allows.
    pub at_hand: Option<Release>,
}

/// The Python that most people used at this time: one that had been out for a year. Since 3.8, in 2019, there has been
/// one each October.
fn usual_at(date: Timestamp) -> Release {
    let months = date.as_second() / (30 * 24 * 3600 + 37_800) + 1970 * 12;
    let years_since = (months - (2020 * 12 + 9)).div_euclid(12);
    Release::new(3, (8 + years_since).clamp(6, 99) as u16)
}

impl Pythons {
    pub fn for_project(project: &Needs, date: Timestamp, options: &Options) -> Self {
        let allows = |python: &Release| {
            let with_patch =
                |patch| Version::new([python.major.into(), python.minor.into(), patch]);
            project
                .python
                .as_ref()
                .is_none_or(|(bounds, _)| (0..30).any(|patch| bounds.contains(&with_patch(patch))))
        };
        let by_distance = |from: Release| {
            let mut all = Release::pythons();
            all.retain(|python| *python >= OLDEST);
            all.sort_by_key(|python| {
                (
                    python.minor.abs_diff(from.minor),
                    std::cmp::Reverse(*python),
                )
            });
            all
        };
        let usual = by_distance(usual_at(date));
        let wanted = usual.iter().copied().find(allows).unwrap_or(OLDEST);
        if let Some(stated) = options.python {
            return Self {
                wanted,
                nearest_first: vec![stated],
                at_hand: None,
            };
        }
        let nearest_first = by_distance(wanted);
        let at_hand = nearest_first
            .iter()
            .copied()
            .find(|python| allows(python) && find(*python).is_some());
        Self {
            wanted,
            at_hand: at_hand.filter(|python| *python != wanted),
            nearest_first,
        }
    }
}

/// An environment needs its Python for good, so this is no part of the cache.
fn folder() -> Option<PathBuf> {
    Some(
        etcetera::choose_base_strategy()
            .ok()?
            .data_dir()
            .join("kernelfit/pythons-v1"),
    )
}

pub(super) fn find(release: Release) -> Option<PathBuf> {
    let fetched = || {
        let own = folder()?.join(release.to_string());
        let program = if cfg!(windows) {
            "python.exe"
        } else {
            "bin/python"
        };
        let mut installs = children(&own)
            .into_iter()
            .filter(|path| !name_of(path).starts_with('.'));
        installs.find_map(|path| {
            Some(path.join(program)).filter(|path| path.is_file() && own.join("done").exists())
        })
    };
    let on_path = || {
        let mut found =
            files::programs("python").filter_map(|path| Environment::of_interpreter(&path));
        found.find(|own| own.python == Some(release))?.program()
    };
    // One on PATH may be a link in another environment, which may not stay.
    let found = find_python(release).or_else(fetched).or_else(on_path)?;
    files::real_path(&found).ok()
}

pub(super) fn can_be_had(release: Release, options: &Options) -> bool {
    let has_a_tool = CONDAS
        .iter()
        .chain(&["uv"])
        .any(|name| files::programs(name).next().is_some());
    has_a_tool && !options.offline || find(release).is_some()
}

/// Where it is, or will come from.
pub(super) fn origin(release: Release) -> String {
    match find(release) {
        Some(path) => format!("It is {}", path.display()),
        None => format!(
            "uv or conda fetches it into {}",
            folder().unwrap_or_default().display()
        ),
    }
}

pub(super) fn obtain(release: Release, options: &Options) -> Result<PathBuf> {
    if let Some(path) = find(release) {
        return Ok(path);
    }
    options.report_step(&format!("Fetching Python {release}"), 0, 0);
    let own = folder()
        .ok_or_else(|| Error::new("there is no home folder to keep a Python in"))?
        .join(release.to_string());
    let lock = files::lock(&own.join(".fetching")).about(own.display())?;
    let mut ways = Vec::new();
    for uv in files::programs("uv").take(1) {
        let mut command = Command::new(uv);
        command
            .args([
                "python",
                "install",
                "--no-bin",
                "--no-registry",
                "--install-dir",
            ])
            .arg(&own)
            .arg(release.to_string());
        ways.push(command);
    }
    for conda in CONDAS.iter().flat_map(|name| files::programs(name)).take(1) {
        let mut command = Command::new(conda);
        command.args([
            "create",
            "--yes",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        command
            .arg(own.join("conda"))
            .arg(format!("python={release}"));
        ways.push(command);
    }
    let mut causes = Vec::new();
    for mut way in ways {
        // Another run may have fetched it meanwhile, or have been cut short.
        if find(release).is_none() {
            let _ = std::fs::remove_dir_all(own.join("conda"));
            match succeed(&mut way, Some(&lock)) {
                Ok(_) => files::write_atomically(&own.join("done"), b"").about(own.display())?,
                Err(error) => causes.push(error.to_string()),
            }
        }
    }
    find(release).ok_or_else(|| {
        Error::new(format!(
            "Python {release} could not be fetched: {}",
            causes.join(". ")
        ))
        .with_hint("install it yourself, or name one that you have with --python")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_python_has_been_out_for_a_year() {
        for (day, minor) in [
            ("2017-01-15", 6),
            ("2020-06-15", 7),
            ("2020-11-15", 8),
            ("2023-09-15", 10),
            ("2023-11-15", 11),
        ] {
            let date = format!("{day}T00:00:00Z").parse().unwrap();
            assert_eq!(usual_at(date), Release::new(3, minor), "{day}");
        }
    }
}
