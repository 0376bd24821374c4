//! Before a restore: is every file that it would delete or overwrite still as the fix left it, or as it was before?

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rayon::prelude::*;

use super::Journal;
use super::restore::Restoration;
use crate::apply::contents::{self, Stamp, has_hash, is_compiled, is_there, modified};
use crate::error::{Error, Result};
use crate::files::name_of;
use crate::sources::env::Environment;

/// A write that is cut short ends at a page.
const PAGE: u64 = 4096;

/// All that is known about the content that a path may have.
struct Evidence<'a> {
    journal: &'a Journal,
    environment: &'a Environment,
    kept: HashMap<PathBuf, PathBuf>,
    brought: HashMap<PathBuf, Vec<Option<Stamp>>>,
    /// The hashes that the installer has recorded for the fix's packages.
    recorded: BTreeMap<PathBuf, String>,
    /// When the journal was last written, which is when the fix ended.
    ended: Option<SystemTime>,
}

impl Journal {
    /// Refuses where the user has changed one of the fix's packages, or one of their files, since.
    pub(super) fn check_untouched(
        &self,
        environment: &Environment,
        restoration: &Restoration,
    ) -> Result<()> {
        let mut evidence = Evidence {
            journal: self,
            environment,
            kept: restoration
                .returning
                .iter()
                .map(|(place, path)| (path.clone(), self.kept(*place)))
                .collect(),
            brought: HashMap::new(),
            recorded: BTreeMap::new(),
            ended: self.ended(),
        };
        evidence.check_versions(restoration)?;
        for (path, stamp) in &self.record.brought {
            evidence
                .brought
                .entry(self.root.join(path))
                .or_default()
                .push(*stamp);
        }
        for info in contents::infos(environment)
            .iter()
            .filter(|info| info.is_changed_by(&restoration.changes))
        {
            // An installer adds this row last, together with the hashes of the scripts that it has written.
            if info.text("RECORD").contains("/INSTALLER,") {
                evidence.recorded.extend(
                    info.files()
                        .into_iter()
                        .filter(|(_, hash)| hash.starts_with("sha256=")),
                );
            }
        }
        let paths: Vec<_> = restoration
            .unwanted
            .iter()
            .chain(restoration.returning.iter().map(|(_, path)| path))
            .collect();
        // An old file may come back where the new release has a folder.
        let folders = restoration
            .returning
            .iter()
            .map(|(_, path)| path)
            .filter(|path| !path.is_symlink() && path.is_dir());
        let mut inside = folders
            .flat_map(walkdir::WalkDir::new)
            .flatten()
            .map(walkdir::DirEntry::into_path);
        let stray = inside.find(|path| {
            is_there(path) && !is_compiled(path) && !restoration.unwanted.contains(path)
        });
        match stray.as_ref().or_else(|| {
            paths
                .into_par_iter()
                .find_first(|path| !evidence.is_accounted_for(path))
        }) {
            Some(path) => {
                let error = Error::new(format!(
                    "{} has changed since the fix, and an undo would lose that",
                    path.display()
                ));
                Err(error.with_hint("move that file out of the environment, and undo again"))
            }
            None => Ok(()),
        }
    }
}

impl Evidence<'_> {
    fn check_versions(&self, restoration: &Restoration) -> Result<()> {
        let journal = self.journal;
        let infos = contents::infos(self.environment);
        for change in &restoration.changes {
            let refuse = |how: String| {
                let error = Error::new(format!(
                    "{} has changed since the fix{how}, and an undo would lose that",
                    change.name
                ));
                Err(error.with_hint("put that package back as the fix left it, and undo again"))
            };
            let left = change.to.as_deref().unwrap_or("none");
            let mut is_installed = false;
            if let Some((_, version)) = contents::conda_record(self.environment, change) {
                is_installed = true;
                if ![&change.from, &change.to].contains(&&Some(version.clone())) {
                    return refuse(format!(", from {left} to {version}"));
                }
            }
            for info in infos
                .iter()
                .filter(|info| !change.by_conda && info.name == change.name)
            {
                is_installed = true;
                let is_the_fix_s = info.version.is_some() && info.version == change.new_version();
                if !is_the_fix_s && !journal.was_there(&info.path) {
                    let found = info
                        .version
                        .as_ref()
                        .map_or("another".to_owned(), ToString::to_string);
                    return refuse(format!(", from {left} to {found}"));
                }
                if is_the_fix_s && !self.has_stamps() && self.is_installed_again(&info.path) {
                    return refuse(": it was installed again".to_owned());
                }
            }
            if !is_installed
                && !journal.is_unfinished()
                && change.from.is_some()
                && change.to.is_some()
            {
                return refuse(format!(", from {left} to none"));
            }
        }
        Ok(())
    }

    fn has_stamps(&self) -> bool {
        self.journal.record.root.is_some()
    }

    /// Without stamps, a build of the user's own shows only by its origin and its time. A fix leaves no
    /// direct_url.json.
    fn is_installed_again(&self, info: &Path) -> bool {
        let origin = info.join("direct_url.json");
        let is_later =
            modified(&info.join("RECORD")) > self.ended.map(|ended| ended + Duration::from_secs(2));
        origin.exists() && !self.kept.contains_key(&origin)
            || is_later && !self.journal.is_unfinished()
    }

    /// Whether deleting or overwriting the file loses nothing of the user's.
    fn is_accounted_for(&self, path: &Path) -> bool {
        let is_in_records = path.ancestors().any(|folder| {
            name_of(folder).ends_with(".dist-info") || folder.ends_with("conda-meta")
        });
        if !is_there(path) || is_compiled(path) || is_in_records {
            return true;
        }
        let kept = self.kept.get(path);
        if path.is_symlink()
            && kept.is_some_and(|kept| kept.read_link().ok() == path.read_link().ok())
        {
            return true;
        }
        let brought = self.brought.get(path).map_or(&[][..], Vec::as_slice);
        let is_unfinished = self.journal.is_unfinished();
        if let Ok(now) = Stamp::of(path) {
            let kept_len = kept
                .and_then(|kept| kept.metadata().ok())
                .map(|own| own.len());
            let is_as_before = || {
                kept_len == Some(now.0)
                    && kept.is_some_and(|kept| Stamp::of(kept).is_ok_and(|old| old == now))
            };
            let longest = brought
                .iter()
                .flatten()
                .map(|stamp| stamp.0)
                .chain(kept_len)
                .max();
            let is_cut_short = is_unfinished && now.0 % PAGE == 0 && Some(now.0) < longest;
            if brought.contains(&Some(now)) || is_cut_short || is_as_before() {
                return true;
            }
        }

        // The stamps tell what a wheel puts into site-packages. Scripts, conda's files and format 1 have none.
        let by_conda = self.journal.changes().iter().any(|change| change.by_conda);
        let is_in_a_site = self
            .environment
            .sites
            .iter()
            .any(|site| path.starts_with(site));
        if self.has_stamps() && !by_conda && is_in_a_site && !path.ends_with("easy-install.pth") {
            return false;
        }
        match self.recorded.get(path) {
            Some(hash) => has_hash(path, hash),
            None if self.journal.record.is_installed => modified(path) <= self.ended,
            None => !brought.is_empty() || by_conda || !self.has_stamps(),
        }
    }
}
