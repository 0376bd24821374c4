//! Fetches a repository that a project names, as it was at the project's date, with its submodules.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::apply::succeed;
use crate::error::{Context, Error, Result};
use crate::project::needs::{Repository, git};
use crate::sources::cache::{Cache, fingerprint};
use crate::{Options, files};

const ROOM: &str = "checkouts-v1";

/// Its folder in the cache, and the commit there. A branch gives its last commit up to `date`.
pub(super) fn fetch(
    repository: &Repository,
    date: Timestamp,
    options: &Options,
) -> Result<(PathBuf, String)> {
    let key = fingerprint(&(
        repository.to_string(),
        &repository.revision,
        date.as_second(),
    ));
    let folder = Cache::new(options).room(ROOM)?.join(key);
    let _lock = files::lock(&folder.with_extension("lock")).about(folder.display())?;
    let mark = folder.with_extension("commit");
    if let Some(commit) = files::read_text(&mark).ok().filter(|_| folder.is_dir()) {
        return Ok((folder, commit));
    }
    if options.offline && !repository.address.starts_with("file:") {
        return Err(Error::new(
            "it is not in the cache, and --offline forbids the network",
        ));
    }
    options.report_step(&format!("Fetching {repository}"), 0, 0);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).about(folder.display())?;
    run(
        &folder,
        &[
            "clone",
            "--quiet",
            "--no-checkout",
            "--filter=blob:none",
            "--",
            &repository.address,
            ".",
        ],
    )?;
    let commit = commit_of(
        &folder,
        repository.revision.as_deref().unwrap_or("HEAD"),
        date,
    )?;
    run(&folder, &["checkout", "--quiet", "--detach", &commit])?;
    run(
        &folder,
        &["submodule", "update", "--quiet", "--init", "--recursive"],
    )?;
    files::write_atomically(&mark, commit.as_bytes()).about(mark.display())?;
    Ok((folder, commit))
}

fn run(folder: &Path, words: &[&str]) -> Result<String> {
    succeed(git::command(folder).args(words), None).map(|text| text.trim().to_owned())
}

fn commit_of(folder: &Path, revision: &str, date: Timestamp) -> Result<String> {
    let find = |name: &str| {
        run(
            folder,
            &[
                "rev-parse",
                "--verify",
                "--quiet",
                "--end-of-options",
                &format!("{name}^{{commit}}"),
            ],
        )
    };
    let branch = if revision == "HEAD" {
        find("HEAD")
    } else {
        find(&format!("refs/remotes/origin/{revision}"))
    };
    if let Ok(tip) = branch {
        let before = format!("--before={date}");
        let then = run(folder, &["rev-list", "-1", "--first-parent", &before, &tip])?;
        return Ok(if then.is_empty() { tip } else { then });
    }
    // A commit that no branch leads to has to be asked for.
    find(revision).or_else(|_| {
        run(
            folder,
            &["fetch", "--quiet", "--end-of-options", "origin", revision],
        )?;
        find("FETCH_HEAD")
    })
}
