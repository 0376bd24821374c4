//! Changes to what conda has installed. conda's own solver works them out, and conda makes them.

use std::fs::File;

use super::PackageChange;
use super::installer::{program, succeed};
use crate::error::{Context, Result};
use crate::model::installation::Installation;
use crate::report::command::{CONDA_S_DRIVER_VARIABLE, Command, CommandPrinter, CondaInstall};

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
                (changes[place].to, changes[place].bytes) =
                    (Some(version.to_owned()), record["size"].as_u64());
            } else {
                changes[place].from = Some(version.to_owned());
            }
        }
    }
    Ok(changes)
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
