//! Changes to what conda has installed. conda's own solver works them out, and conda makes them.

use std::fs::File;

use super::PackageChange;
use super::installer::{program, succeed};
use crate::Options;
use crate::error::{Context, Result};
use crate::model::installation::Installation;
use crate::model::known;
use crate::model::package::Package;
use crate::report::command::{CONDA_S_DRIVER_VARIABLE, Command, CommandPrinter, CondaInstall};
use crate::sources::index::Index;
use crate::sources::remote::Link;

/// Runs conda with these further flags, and returns what it has printed.
fn run(
    before: &Installation,
    install: &CondaInstall,
    flags: &[&str],
    lock: Option<&File>,
) -> Result<String> {
    let mut child = program(&CommandPrinter::of(before).program(&Command::Conda(install.clone())))?;
    child.args(flags);
    if let Some(cuda) = install.driver_cuda {
        child.env(CONDA_S_DRIVER_VARIABLE, cuda.to_string());
    }
    succeed(&mut child, lock)
}

/// What conda says that it would do.
pub(super) fn changes(
    before: &Installation,
    install: &CondaInstall,
    reason: &str,
) -> Result<Vec<PackageChange>> {
    let answer = run(before, install, &["--dry-run", "--json"], None)?;
    let document: serde_json::Value = serde_json::from_str(&answer).about("conda's plan")?;
    let mut changes: Vec<PackageChange> = Vec::new();
    for action in ["UNLINK", "LINK"] {
        for record in document["actions"][action].as_array().into_iter().flatten() {
            let (Some(name), Some(version)) = (record["name"].as_str(), record["version"].as_str())
            else {
                continue;
            };
            let place = changes
                .iter()
                .position(|change| change.name == name)
                .unwrap_or(changes.len());
            if place == changes.len() {
                changes.push(PackageChange {
                    by_conda: true,
                    ..PackageChange::new(name, None, None, reason.to_owned())
                });
            }
            if action == "LINK" {
                changes[place].to = Some(version.to_owned());
                changes[place].bytes = record["size"].as_u64();
                changes[place].conda_file = file_of(record);
            } else {
                changes[place].from = Some(version.to_owned());
            }
        }
    }
    Ok(changes)
}

/// mamba gives a package's address, and conda its parts.
fn file_of(record: &serde_json::Value) -> Option<Link> {
    let text = |field: &str| record[field].as_str();
    let in_parts = || {
        let (base, platform) = text("base_url").zip(text("platform"))?;
        Some(format!("{base}/{platform}/{}.conda", text("dist_name")?))
    };
    let address = text("url").map(str::to_owned).or_else(in_parts)?;
    let mut link = Link::new(address.parse().ok()?);
    link.sha256 = text("sha256").map(str::to_owned);
    Some(link)
}

/// The build of a host that conda has picked, as it is published. `None` if the changes hold none.
pub(super) fn picked_host(changes: &[PackageChange], options: &Options) -> Result<Option<Package>> {
    for (host, _) in known::hosts() {
        // The last of its conda packages holds the kernels.
        for name in known::publishing(host).conda_names.iter().rev() {
            let change = changes.iter().find(|change| change.name == *name);
            if let Some(link) = change.and_then(|change| change.conda_file.as_ref()) {
                return Index::new(options)?.fetcher.inventory(link).map(Some);
            }
        }
    }
    Ok(None)
}

pub(super) fn download(before: &Installation, install: &CondaInstall) -> Result<()> {
    run(before, install, &["--download-only"], None).map(drop)
}

pub(super) fn make(
    before: &Installation,
    install: &CondaInstall,
    lock: Option<&File>,
) -> Result<()> {
    run(before, install, &[], lock).map(drop)
}
