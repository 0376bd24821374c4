//! What the SOURCE word names, and a folder with its files to plan from.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use pep440_rs::VersionSpecifiers;
use pep508_rs::VersionOrUrl;

use super::sdist::unpack;
use super::step::words;
use super::{companions, leftovers, nested};
use crate::Options;
use crate::error::{Context, Error, Result};
use crate::files::{self, children, name_of};
use crate::model::known;
use crate::model::requirement;
use crate::sources::cache::{Cache, digest, fingerprint};
use crate::sources::http::{self, shown};
use crate::sources::index::Index;
use crate::sources::remote::Link;

const ROOM: &str = "sources-v1";

pub(super) enum Origin {
    Folder(PathBuf),
    Sdist(Link),
    Git { address: String, revision: String },
}

pub(super) enum Named {
    /// torch or a companion, whose releases have no source distribution.
    Release(String, VersionSpecifiers),
    Files(Box<Source>),
}

pub(super) struct Source {
    pub origin: Origin,
    /// Its files on this machine. A release is fetched only when it is built.
    pub files: Option<PathBuf>,
    /// The hash or commit that was found.
    pub identity: Option<String>,
}

/// Held while a source in the cache is written or copied.
pub(super) fn lock_of(folder: &Path) -> PathBuf {
    folder.with_extension("lock")
}

pub(super) fn locate(word: &str, options: &Options) -> Result<Named> {
    let path = Path::new(word);
    if path.is_dir() {
        let folder = nested::folder_to_build(path.canonicalize().about(word)?, word)?;
        return Ok(Named::Files(Box::new(Source {
            files: Some(folder.clone()),
            origin: Origin::Folder(folder),
            identity: None,
        })));
    }
    let is_address = word
        .split_once("://")
        .is_some_and(|(scheme, _)| !scheme.contains([' ', '@']))
        || word.starts_with("git@");
    let is_archive = [".tar.gz", ".tgz", ".zip", ".tar.bz2", ".whl"]
        .iter()
        .any(|suffix| {
            word.split(['#', '?'])
                .next()
                .is_some_and(|name| name.ends_with(suffix))
        });
    if is_address && !is_archive {
        return Source::of_git(word, options)
            .map(Box::new)
            .map(Named::Files);
    }
    if is_address
        || path.exists()
        || !word.contains('@') && (is_archive || word.contains(['/', '\\']))
    {
        return Source::of_sdist(Link::new(http::parse_location(word)?), options)
            .map(Box::new)
            .map(Named::Files);
    }
    let requirement = requirement::parse(word)?;
    let name = known::canonical(requirement.name.as_ref());
    let bounds = requirement::bounds(&requirement);
    match &requirement.version_or_url {
        Some(VersionOrUrl::Url(url)) => locate(url.as_str(), options),
        _ if name == "torch" || companions::named(&name).is_some() => {
            Ok(Named::Release(name, bounds))
        }
        _ => Source::of_sdist(
            Index::new(options)?
                .sdist(requirement.name.as_ref(), &bounds)?
                .link,
            options,
        )
        .map(Box::new)
        .map(Named::Files),
    }
}

/// The folder in the cache that holds a source distribution's files.
pub(crate) fn unpack_sdist(link: &Link, options: &Options) -> Result<PathBuf> {
    Ok(Source::of_sdist(link.clone(), options)?
        .files
        .unwrap_or_default())
}

/// The commands that put one revision into the current folder, without its history.
pub(super) fn checkout(address: &str, revision: &str) -> [Vec<String>; 4] {
    [
        words(["git", "init", "--quiet"]),
        words(["git", "config", "remote.origin.url", address]),
        words(["git", "fetch", "--depth", "1", "origin", revision]),
        words(["git", "checkout", "--quiet", "--force", "FETCH_HEAD"]),
    ]
}

/// A repository's address without a password or token.
pub(super) fn shown_repository(address: &str) -> String {
    url::Url::parse(address)
        .ok()
        .filter(|url| url.scheme().starts_with("http"))
        .as_ref()
        .map_or(address.to_owned(), shown)
}

impl Source {
    pub fn of_release(name: &str, version: &pep440_rs::Version) -> Self {
        let repository =
            companions::named(name).map_or("pytorch", |companion| companion.repository);
        let address = format!("https://github.com/pytorch/{repository}");
        Self {
            origin: Origin::Git {
                address,
                revision: format!("v{version}"),
            },
            files: None,
            identity: None,
        }
    }

    /// For messages and the wheel's record, which leaves this machine: no folders and no credentials.
    pub fn label(&self) -> String {
        match &self.origin {
            Origin::Folder(path) => name_of(path).into_owned(),
            Origin::Sdist(link) => link.file_name(),
            Origin::Git { address, revision } => {
                format!("{}@{revision}", shown_repository(address))
            }
        }
    }

    fn of_git(word: &str, options: &Options) -> Result<Self> {
        let word = word
            .strip_prefix("git+")
            .unwrap_or(word)
            .split('#')
            .next()
            .unwrap_or_default();
        // An @ before the path belongs to the user's name.
        let after_scheme = word.find("://").map_or(0, |at| at + 3);
        let path_start = word[after_scheme..]
            .find('/')
            .map_or(word.len(), |at| after_scheme + at);
        let (address, revision) = word[path_start..].find('@').map_or((word, "HEAD"), |at| {
            (&word[..path_start + at], &word[path_start + at + 1..])
        });
        let label = format!("{}@{revision}", shown_repository(address));
        if revision.is_empty() || revision.starts_with('-') || address.starts_with('-') {
            return Err(Error::new(format!(
                "{label}: not a repository and revision"
            )));
        }
        let folder = Cache::new(options)
            .room(ROOM)?
            .join(format!("git-{}", fingerprint(&label)));
        let lock = files::lock(&lock_of(&folder)).about(folder.display())?;
        std::fs::create_dir_all(&folder).about(folder.display())?;
        if files::is_held(&lock) {
            leftovers::unlock_git(&folder);
        }
        let git = |words: &[String]| {
            let mut command = Command::new(&words[0]);
            command
                .args(&words[1..])
                .current_dir(&folder)
                .env("GIT_TERMINAL_PROMPT", "0")
                .stdin(leftovers::holding(&lock).about(folder.display())?);
            let output = command.output().about(format_args!("{label}: git"))?;
            let complaint = || {
                crate::decode::text(&output.stderr)
                    .replace(address, &label)
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .to_owned()
            };
            output
                .status
                .success()
                .then(|| crate::decode::text(&output.stdout).trim().to_owned())
                .ok_or_else(complaint)
                .about(&label)
        };
        match options.offline && !address.starts_with("file:") {
            true if !folder.join(".git").exists() => {
                return Err(Error::new(format!(
                    "{label}: not in the cache, and --offline forbids the network"
                )));
            }
            true => {}
            false => checkout(address, revision)
                .iter()
                .try_for_each(|command| git(command).map(drop))?,
        }
        let identity = Some(git(&words(["git", "rev-parse", "HEAD"]))?);
        Ok(Self {
            origin: Origin::Git {
                address: address.into(),
                revision: revision.into(),
            },
            files: Some(folder),
            identity,
        })
    }

    fn of_sdist(mut link: Link, options: &Options) -> Result<Self> {
        let label = link.file_name();
        if label.ends_with(".whl") {
            return Err(Error::new(format!("{label}: a wheel holds no source"))
                .with_hint("`kernelfit retarget` works on wheels"));
        }
        let path = Index::new(options)?.fetcher.keep(&link)?;
        let (_, sha256) = files::open(&path)
            .and_then(|file| digest(file, io::sink()))
            .about(path.display())?;
        let sha256 = crate::sources::cache::hex(&sha256);
        let folder = Cache::new(options).room(ROOM)?.join(&sha256[..12]);
        let _lock = files::lock(&lock_of(&folder)).about(folder.display())?;
        if !folder.is_dir() {
            let unfinished = folder.with_extension("part");
            let _ = std::fs::remove_dir_all(&unfinished);
            let unpacked =
                unpack(&path, &unfinished).and_then(|()| std::fs::rename(&unfinished, &folder));
            unpacked
                .inspect_err(|_| drop(std::fs::remove_dir_all(&unfinished)))
                .about(format_args!("unpacking {label}"))?;
        }
        let root = match &children(&folder)[..] {
            [only] if only.is_dir() && !only.is_symlink() => only.clone(),
            _ => folder,
        };
        link.sha256 = Some(sha256.clone());
        Ok(Self {
            origin: Origin::Sdist(link),
            files: Some(root),
            identity: Some(sha256),
        })
    }
}
