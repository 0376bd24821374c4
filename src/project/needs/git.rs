//! What a clone's git knows: its date, its own name, and the submodules that were not fetched.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jiff::Timestamp;

use super::Repository;
use crate::files;

/// git, without any question or any program that a repository's settings may name.
pub(crate) fn command(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command
        .args([
            "--no-pager",
            "-c",
            "log.showSignature=false",
            "-c",
            "core.fsmonitor=false",
        ])
        .current_dir(folder)
        .env("GIT_TERMINAL_PROMPT", "0")
        .stdin(Stdio::null());
    command
}

fn answer(command: &mut Command) -> Option<String> {
    let output = command
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(crate::decode::text(&output.stdout).trim().to_owned()).filter(|text| !text.is_empty())
}

/// With no files, that of anything in the folder.
pub(super) fn last_change(root: &Path, files: &[PathBuf]) -> Option<Timestamp> {
    let mut log = command(root);
    log.args(["--literal-pathspecs", "log", "-1", "--format=%ct", "--"]);
    if files.is_empty() {
        log.arg(".");
    }
    Timestamp::from_second(answer(log.args(files))?.parse().ok()?).ok()
}

/// The repository that it was cloned from.
pub(super) fn origin(root: &Path) -> Option<Repository> {
    if !root.join(".git").exists() {
        return None;
    }
    Repository::parse(&answer(
        command(root).args(["config", "remote.origin.url"]),
    )?)
}

/// Each submodule whose folder is empty, at the commit that the project has pinned.
pub(crate) fn absent_submodules(root: &Path) -> Vec<(PathBuf, Repository)> {
    let text = files::read_text(&root.join(".gitmodules")).unwrap_or_default();
    let mut absent = Vec::new();
    for (_, section) in ini::Ini::load_from_str_noescape(&text)
        .unwrap_or_default()
        .iter()
    {
        let Some((path, address)) = section.get("path").zip(section.get("url")) else {
            continue;
        };
        if !files::stays_inside(path) || !files::children(&root.join(path)).is_empty() {
            continue;
        }
        // An address such as ../other.git starts at the project's own.
        let beside = || {
            let own = url::Url::parse(&format!("{}/", origin(root)?.address)).ok()?;
            Repository::parse(own.join(address).ok()?.as_str())
        };
        let Some(mut repository) = Repository::parse(address).or_else(beside) else {
            continue;
        };
        repository.revision =
            answer(command(root).args(["rev-parse", "--verify", &format!("HEAD:./{path}")]));
        absent.push((root.join(path), repository));
    }
    absent
}
