//! What an undo would do to the packages that were installed after the fix.

use std::collections::HashSet;

use pep440_rs::{Version, VersionSpecifiers};

use crate::apply::PackageChange;
use crate::apply::contents;
use crate::apply::journal::Journal;
use crate::apply::project::Reversal;
use crate::error::{Error, Result};
use crate::files::{children, name_of};
use crate::model::installation::Installation;
use crate::model::known::normalise;
use crate::model::package::{Package, Provenance};
use crate::model::requirement::{self, Dependency, within};
use crate::model::wheel_tags::Want;
use crate::project::{PYPROJECT, is_same_folder};
use crate::sources::env::Environment;
use crate::sources::metadata;

/// The packages that the fix has added and that something needs by now. It is an error if a package that goes back
/// to its old version would break one that came later.
pub(super) fn still_needed(
    environment: &Environment,
    journal: &Journal,
    reversal: &Reversal,
    notes: &mut Vec<String>,
) -> Result<HashSet<String>> {
    let changes = journal.changes();
    let direct = reversal.direct_names();
    check_conda_s(environment, journal)?;
    let infos = contents::infos(environment);
    let is_installed = |name: &str| {
        infos
            .iter()
            .any(|info| info.name == name && info.text("RECORD").contains("/INSTALLER,"))
    };
    let mut spared = HashSet::new();
    let mut users = Vec::new();
    for change in changes.iter().filter(|change| change.from.is_none()) {
        if direct.contains(&change.name) && is_installed(&change.name) {
            notes.push(format!(
                "{} stays, as the project now depends on it.",
                change.name
            ));
            spared.insert(change.name.clone());
            users.push(change.name.clone());
        }
    }
    let ended = journal.ended();
    for info in infos.iter().filter(|info| !info.is_changed_by(changes)) {
        // conda's packages have names of their own, and are judged by conda's records.
        let is_conda_s = info.text("INSTALLER").trim() == "conda";
        let is_later =
            !journal.was_there(&info.path) || contents::modified(&info.path.join("RECORD")) > ended;
        if is_later && !is_conda_s {
            users.push(info.name.clone());
        }
    }
    if users.is_empty() {
        return Ok(spared);
    }

    let now = environment.installation()?;
    notes.extend(unmet_needs(journal, &now, &users));
    // The bounds of the project's own packages go back with its files.
    let is_the_project_s = |package: &&Package| {
        let Provenance::Folder { path, .. } = &package.provenance else {
            return false;
        };
        reversal.known.iter().any(|edit| {
            is_same_folder(&edit.path.with_file_name(""), path) && edit.path.ends_with(PYPROJECT)
        })
    };
    let own: Vec<_> = now
        .packages
        .iter()
        .filter(is_the_project_s)
        .map(|package| normalise(&package.name))
        .collect();
    users.retain(|name| !own.contains(name));
    while let Some(user) = users.pop() {
        for change in changes
            .iter()
            .filter(|change| change.from != change.to && change.to.is_some())
        {
            let Some(bounds) = needs_of(&now, &user, change) else {
                continue;
            };
            match old_version(change) {
                Some(old) if !within(&bounds, &old) => {
                    return Err(would_break(&user, change, &bounds));
                }
                None if change.by_conda => return Err(would_break(&user, change, &bounds)),
                None if is_installed(&change.name) && spared.insert(change.name.clone()) => {
                    notes.push(format!("{} stays, as {user} needs it.", change.name));
                    users.push(change.name.clone());
                }
                _ => {}
            }
        }
    }
    Ok(spared)
}

/// What the old releases need of the packages that came `later`, and do not get.
fn unmet_needs(journal: &Journal, now: &Installation, later: &[String]) -> Vec<String> {
    let markers = Want::of(&now.interpreter, &[]).markers();
    let mut notes = Vec::new();
    for old in journal
        .old_metadata()
        .iter()
        .map(|text| metadata::package(text))
    {
        for need in old
            .needs()
            .filter_map(Dependency::parsed)
            .filter(|need| need.evaluate_markers(&markers, &[]))
        {
            let is_it = |package: &&Package| {
                normalise(&package.name) == need.name.as_ref()
                    && later.contains(&normalise(&package.name))
            };
            let Some(package) = now.packages.iter().find(is_it) else {
                continue;
            };
            if package
                .parsed_version()
                .is_some_and(|version| !within(&requirement::bounds(&need), &version))
            {
                notes.push(format!(
                    "{} needs {}, and you have installed {} since, which stays.",
                    old.title(),
                    requirement::title(&need),
                    package.title()
                ));
            }
        }
    }
    notes
}

fn old_version(change: &PackageChange) -> Option<Version> {
    change.from.as_ref()?.parse().ok()
}

/// The versions of the changed package that `user` works with, if it uses that package at all.
fn needs_of(now: &Installation, user: &str, change: &PackageChange) -> Option<VersionSpecifiers> {
    let package = now
        .packages
        .iter()
        .find(|package| normalise(&package.name) == user)?;
    let new = change.new_version()?;
    let is_it = |name: &String| normalise(name) == change.name;
    let mut pins = now.pins_on(&change.name);
    pins.retain(|pin| pin.by.name == package.name && within(&pin.bounds, &new));
    let mut uses_it = !pins.is_empty();
    let mut bounds: Vec<_> = pins.into_iter().flat_map(|pin| pin.bounds).collect();
    for need in now.met_extras(package).iter().flat_map(|(_, needs)| needs) {
        if need.name.as_ref() == change.name {
            uses_it = true;
            bounds.extend(requirement::bounds(need));
        }
    }
    if let Some(loading) = &package.loading {
        uses_it |= loading.lenders.iter().any(is_it);
        // An extension is compiled against one minor release of its host.
        if loading.host.as_ref().is_some_and(is_it)
            && let [major, minor, ..] = new.release()
        {
            uses_it = true;
            bounds.extend(format!("=={major}.{minor}.*").parse().ok());
        }
    }
    uses_it.then(|| bounds.into_iter().collect())
}

fn check_conda_s(environment: &Environment, journal: &Journal) -> Result<()> {
    let records = children(&environment.root.join("conda-meta"));
    // A journal of format 1 does not list them.
    if !records.iter().any(|record| journal.was_there(record)) {
        return Ok(());
    }
    let own: Vec<_> = journal
        .changes()
        .iter()
        .filter_map(|change| contents::conda_record(environment, change))
        .collect();
    for record in records
        .iter()
        .filter(|record| !journal.was_there(record) && own.iter().all(|(path, _)| path != *record))
    {
        for need in contents::conda_list(record, "depends")
            .into_iter()
            .map(Dependency::new)
        {
            let Some(change) = journal
                .changes()
                .iter()
                .find(|change| change.by_conda && change.name == need.name())
            else {
                continue;
            };
            if change.from.is_none()
                || old_version(change).is_some_and(|old| !within(&need.bounds(), &old))
            {
                return Err(would_break(
                    name_of(record).trim_end_matches(".json"),
                    change,
                    &need.bounds(),
                ));
            }
        }
    }
    Ok(())
}

fn would_break(user: &str, change: &PackageChange, bounds: &VersionSpecifiers) -> Error {
    let name = &change.name;
    let effect = change
        .from
        .as_ref()
        .map_or(format!("remove {name}"), |old| {
            format!("bring back {name} {old}")
        });
    Error::new(format!(
        "{user} was installed after the fix and needs {name}{bounds}, and an undo would {effect}"
    ))
    .with_hint(format!("uninstall {user}, and undo again"))
}
