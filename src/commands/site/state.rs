//! What a site remembers between runs: the wheels that it has read, and the files that it wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::skipped;
use crate::error::{Context, Error, Result};
use crate::model::known::file_name;
use crate::model::package::Package;
use crate::model::wheel_name::WheelName;
use crate::sources::bundle::Bundle;
use crate::sources::cache::{self, digest, hex};
use crate::sources::wheel::{Wheel, info_name};
use crate::{Finding, Options, files};

const NAME: &str = ".kernelfit-index.json";
/// Every later release must still read this one: tests/snapshots/index-v1.json holds it.
const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub len: u64,
    modified: Option<SystemTime>,
    pub sha256: String,
    pub metadata: String,
    pub package: Package,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    schema: u32,
    /// The version of the scanner that read `wheels`. Under another they are read again.
    scanner: String,
    /// Only these are ever removed.
    pub files: BTreeSet<String>,
    pub wheels: BTreeMap<String, Entry>,
    /// Where the site lay within the wheels' folder, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site_in_source: Option<String>,
    /// The file names of the wheels that the last run listed.
    #[serde(skip)]
    pub listed: BTreeSet<String>,
}

impl Entry {
    fn read(path: &Path, len: u64, modified: Option<SystemTime>) -> Result<Self> {
        let name = WheelName::parse(&files::name_of(path))
            .ok_or_else(|| Error::new("it is not named like a wheel"))?;
        if !name
            .name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            || name.name.is_empty()
        {
            return Err(Error::new("its name is not a package's"));
        }
        let wheel = Wheel::at(path)?;
        wheel.verify()?;
        // PEP 658 asks for the very bytes, line endings and all.
        let member = wheel
            .members
            .iter()
            .find(|member| info_name(&member.path) == Some("METADATA"));
        let bytes = member
            .ok_or_else(|| Error::new("it has no METADATA"))?
            .open(&*wheel.blob)
            .and_then(files::read_limited)
            .about("METADATA")?;
        let metadata = String::from_utf8(bytes).about("METADATA")?;
        let package = Bundle::Wheel(wheel).inventory(false)?;
        if let Some(file) = package.unreadable.first() {
            return Err(Error::new(format!("{}: {}", file.path, file.cause)));
        }
        let (_, sha256) = File::open(path)
            .and_then(|file| digest(file, io::sink()))
            .about(path.display())?;
        Ok(Self {
            len,
            modified,
            sha256: hex(&sha256),
            metadata,
            package,
        })
    }
}

impl State {
    /// Also returns the lock that keeps a second run out of the site.
    pub fn open(site: &Path) -> Result<(Self, File)> {
        let lock = files::lock(&site.join(".kernelfit-index.lock")).about(site.display())?;
        let path = site.join(NAME);
        let Ok(text) = files::read_text(&path) else {
            let is_foreign = files::read_text(&site.join("index.html"))
                .is_ok_and(|page| !page.contains(super::pages::GENERATOR));
            return match is_foreign {
                true => Err(Error::new(format!(
                    "{}: it has an index.html that kernelfit did not write",
                    site.display()
                ))
                .with_hint("choose a folder of its own")),
                false => Ok((Self::default(), lock)),
            };
        };
        let document: serde_json::Value = serde_json::from_str(&text).about(path.display())?;
        Error::if_newer(
            format_args!("{}: a site", site.display()),
            document["schema"].as_u64(),
            VERSION,
        )?;
        let mut state = Self::deserialize(document).about(path.display())?;
        state.files.retain(|name| files::stays_inside(name));
        state.listed = state
            .wheels
            .keys()
            .map(|name| file_name(name).to_owned())
            .collect();
        state.wheels.retain(|_, entry| {
            state.scanner == cache::VERSION
                && entry.sha256.len() == 64
                && entry.sha256.bytes().all(|byte| byte.is_ascii_hexdigit())
        });
        Ok((state, lock))
    }

    /// Reads the wheels that are new or have changed. Returns their number, and a finding for each broken
    /// one.
    pub fn update(
        &mut self,
        found: &[(String, PathBuf)],
        options: &Options,
    ) -> (usize, Vec<Finding>) {
        let mut known = std::mem::take(&mut self.wheels);
        let mut read = 0;
        let mut findings = Vec::new();
        for (done, (name, path)) in (0..).zip(found) {
            let entry = path
                .metadata()
                .about("it cannot be opened")
                .and_then(|data| {
                    let len = data.len();
                    let modified = data.modified().ok();
                    match known
                        .remove(name)
                        .filter(|entry| (entry.len, entry.modified) == (len, modified))
                    {
                        Some(entry) => Ok(entry),
                        None if !data.is_file() => Err(Error::new("not a regular file")),
                        None => {
                            options.report_step("Read the wheels", done, found.len() as u64);
                            Entry::read(path, len, modified).inspect(|_| read += 1)
                        }
                    }
                });
            match entry {
                Ok(entry) => drop(self.wheels.insert(name.clone(), entry)),
                Err(error) => findings.push(skipped(
                    name,
                    error
                        .to_string()
                        .trim_start_matches(&format!("{}: ", path.display())),
                )),
            }
        }
        (read, findings)
    }

    fn save(&self, site: &Path, files: BTreeSet<String>) -> Result<()> {
        let state = Self {
            schema: VERSION,
            scanner: cache::VERSION.into(),
            files,
            ..self.clone()
        };
        write_if_changed(&site.join(NAME), &serde_json::to_vec(&state).about(NAME)?)
    }

    /// `copies` holds the source and the hash of each wheel. Returns the stale files that it deleted.
    pub fn publish(
        &self,
        site: &Path,
        copies: &BTreeMap<String, (&PathBuf, &String)>,
        pages: &BTreeMap<String, String>,
    ) -> Result<Vec<String>> {
        let wanted: BTreeSet<_> = copies.keys().chain(pages.keys()).cloned().collect();
        // If the run is killed, the next one still knows every file that may be there.
        self.save(site, &self.files | &wanted)?;
        let folders: BTreeSet<_> = self
            .files
            .union(&wanted)
            .filter_map(|name| Some(site.join(name).parent()?.to_owned()))
            .collect();
        folders.iter().for_each(|folder| files::sweep(folder));
        for (name, (source, sha256)) in copies {
            let path = site.join(name);
            let copy = || {
                let mut file = files::temporary_beside(&path)?;
                match hex(&digest(File::open(source)?, file.as_file_mut())?.1) == **sha256 {
                    true => files::keep_as(file, &path),
                    false => Err(io::Error::other("it changed while it was read")),
                }
            };
            if path.metadata().map(|data| data.len()).ok()
                != source.metadata().map(|data| data.len()).ok()
            {
                copy().about(format_args!(
                    "copying {} to {}",
                    source.display(),
                    site.display()
                ))?;
            }
        }
        // What a page links to lies deeper than the page, or is a wheel's metadata.
        let mut ordered: Vec<_> = pages.iter().collect();
        ordered.sort_by_key(|(name, _)| {
            (
                name.ends_with(".html"),
                std::cmp::Reverse(name.matches('/').count()),
            )
        });
        ordered
            .into_iter()
            .try_for_each(|(name, text)| write_if_changed(&site.join(name), text.as_bytes()))?;
        let mut stale: Vec<_> = self.files.difference(&wanted).collect();
        stale.sort_by_key(|name| (!name.ends_with(".html"), name.matches('/').count()));
        let root = site.canonicalize().about(site.display())?;
        let is_inside = |path: &PathBuf| {
            path.parent()
                .and_then(|folder| folder.canonicalize().ok())
                .is_some_and(|folder| folder.starts_with(&root))
        };
        let mut deleted = Vec::new();
        for name in stale {
            let path = site.join(name);
            if !is_inside(&path) {
                continue;
            }
            if std::fs::remove_file(&path).is_ok() {
                deleted.push(name.clone());
            }
            let _ = path
                .ancestors()
                .skip(1)
                .take_while(|folder| *folder != site)
                .try_for_each(std::fs::remove_dir);
        }
        self.save(site, wanted)?;
        Ok(deleted)
    }
}

/// An untouched file keeps its date, so that rsync and web caches pass it over.
fn write_if_changed(path: &Path, bytes: &[u8]) -> Result<()> {
    if std::fs::read(path).is_ok_and(|old| old == bytes) {
        Ok(())
    } else {
        files::write_atomically(path, bytes).about(path.display())
    }
}
