//! Puts the files of a journal back.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::{Journal, State, listing};
use crate::apply::PackageChange;
use crate::apply::contents::{self, is_there};
use crate::apply::project::Edit;
use crate::error::{Context, Error, Result};
use crate::files::{children, name_of, without_dots};
use crate::sources::env::Environment;

/// What a restore does to the environment. It has been checked to lose nothing.
pub(in crate::apply) struct Restoration {
    /// The changes that are taken back.
    pub changes: Vec<PackageChange>,
    pub(super) unwanted: BTreeSet<PathBuf>,
    /// Each file that comes back, with its place among the kept ones.
    pub(super) returning: Vec<(usize, PathBuf)>,
}

impl Journal {
    /// `spared` are packages that the fix has added, and that stay.
    pub fn restoration(
        &self,
        environment: &Environment,
        spared: &HashSet<String>,
    ) -> Result<Restoration> {
        let mut changes = self.changes().to_vec();
        changes.retain(|change| !spared.contains(&change.name));
        let mut newcomers = contents::infos(environment);
        newcomers.retain(|info| !self.was_there(&info.path));
        let mut returning = Vec::new();
        for (place, path) in self.record.saved.iter().enumerate() {
            let path = without_dots(&self.root.join(path));
            // Format 1 also kept the files of a base Python, which no fix has changed.
            if !environment.owns(&path) {
                continue;
            }
            if let Some(name) = self.record.spares.get(&place)
                && (is_there(&path) || newcomers.iter().any(|info| info.name == *name))
            {
                continue;
            }
            if !is_there(&self.kept(place)) {
                let kept = self.kept(place);
                return Err(Error::new(format!(
                    "{}: it is gone, so the fix cannot be undone",
                    kept.display()
                )));
            }
            returning.push((place, path));
        }

        let mut unwanted: BTreeSet<_> = self
            .record
            .brought
            .iter()
            .map(|(path, _)| without_dots(&self.root.join(path)))
            .collect();
        contents::add_compiled(&mut unwanted);
        unwanted.extend(contents::files_of(environment, &changes));
        // A package that came later may list the same files.
        let mut staying = BTreeSet::new();
        if changes.iter().all(|change| !change.by_conda) {
            for info in newcomers
                .iter()
                .filter(|info| !info.is_changed_by(&changes))
            {
                staying.extend(info.files().into_keys());
            }
        }
        contents::add_compiled(&mut staying);
        staying.extend(returning.iter().map(|(_, path)| path.clone()));
        unwanted.retain(|path| environment.owns(path) && !staying.contains(path));

        let mut restoration = Restoration {
            changes,
            unwanted,
            returning,
        };
        self.check_untouched(environment, &restoration)?;
        if self.is_unfinished() {
            restoration.unwanted.extend(self.leftovers(environment));
        }
        Ok(restoration)
    }

    /// Puts every file back, writes `edits` to the project, and ends the journal.
    pub fn restore(
        mut self,
        environment: &Environment,
        restoration: &Restoration,
        edits: &[Edit],
    ) -> Result<()> {
        edits.iter().try_for_each(Edit::check_unchanged)?;
        if !self.is_unfinished() {
            self.record.state = State::Unfinished;
            self.write()?;
        }
        // The records go last, as they say what else has to go.
        let mut unwanted: Vec<_> = restoration.unwanted.iter().collect();
        unwanted.sort_by_key(|path| {
            path.ends_with("RECORD") || path.starts_with(self.root.join("conda-meta"))
        });
        for path in unwanted.iter().filter(|path| is_there(path)) {
            fs::remove_file(path).about(path.display())?;
        }
        for (place, path) in &restoration.returning {
            self.put_back(*place, path)?;
        }
        for retouch in &self.record.retouches {
            retouch.take_back(environment)?;
        }
        edits.iter().try_for_each(Edit::write)?;

        let mut folders = BTreeSet::new();
        for folder in unwanted.iter().flat_map(|path| path.ancestors()) {
            if !environment
                .sites
                .iter()
                .any(|site| site.starts_with(folder))
                && !folders.contains(folder)
            {
                folders.extend([folder.to_owned(), folder.join("__pycache__")]);
            }
        }
        for folder in folders.iter().rev() {
            // Only an empty one goes.
            let _ = fs::remove_dir(folder);
        }
        self.discard()
    }

    /// pip renames what it is about to remove to `~name`, and uv writes to `.tmpXXXX` first.
    fn leftovers(&self, environment: &Environment) -> Vec<PathBuf> {
        let mut tops = listing(environment);
        tops.retain(|path| !self.was_there(path));
        let mut folders: BTreeSet<PathBuf> = BTreeSet::new();
        for path in self
            .record
            .saved
            .iter()
            .chain(self.record.brought.iter().map(|(path, _)| path))
        {
            folders.extend(self.root.join(path).ancestors().skip(1).map(Path::to_owned));
        }
        let is_in_a_site = |folder: &&PathBuf| {
            environment
                .own_sites()
                .iter()
                .any(|site| folder.starts_with(site) && folder != site)
        };
        tops.extend(
            folders
                .iter()
                .filter(is_in_a_site)
                .flat_map(|folder| children(folder)),
        );
        tops.retain(|path| {
            ["~", ".tmp", ".kernelfit-part-"]
                .iter()
                .any(|start| name_of(path).starts_with(start))
        });
        tops.iter()
            .flat_map(walkdir::WalkDir::new)
            .flatten()
            .map(walkdir::DirEntry::into_path)
            .collect()
    }
}
