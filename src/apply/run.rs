//! Carries a plan out: download, keep, install, try, and roll back if that did harm.
//!
//! The project's files are written last, once the environment has been seen to work.

mod result;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::contents::{self, Snapshot};
use super::installer::{Delivery, Tool};
use super::journal::{Intent, Journal};
use super::project::Edit;
use super::prove::Prover;
use super::{FixPlan, PackageChange, Repair, conda, retouch, undo};
use crate::error::{Context, Error, Result};
use crate::files;
use crate::rules::installation::Judge;
use crate::sources::env::Environment;
use crate::sources::index::Index;
use crate::words::list;

impl FixPlan<'_> {
    /// Makes the changes of a plan that has been prepared. An error leaves everything as it was.
    pub fn apply(self) -> Result<Repair> {
        let index = Index::new(&self.options)?;
        let tool = self.installer()?;
        self.check_unchanged(&self.repair.changes)?;
        if let Some(tool) = &tool {
            tool.rehearse(&self.repair.changes)?;
        }
        let room = index.fetcher.cache.room("downloads-v1")?;
        std::fs::create_dir_all(&room).about(room.display())?;
        let folder = tempfile::tempdir_in(&room).about(room.display())?;
        let has_gpu = self
            .machines
            .iter()
            .all(|machine| machine.found_by.is_some())
            && !self.options.elsewhere;
        let prover = Prover::new(
            &self.environment,
            &self.repair.changes,
            has_gpu.then_some(self.machines),
        )?;
        self.options.report_step("Downloading", 0, 0);
        let (downloads, trials_before) = rayon::join(
            || self.download(&index),
            || prover.try_all(&Judge::new(&self.before), None),
        );
        let downloads = downloads?;
        let wheels = gathered(&downloads, folder.path())?;

        self.options.report_step("Installing", 0, 0);
        self.check_unchanged(&self.repair.changes)?;
        let mut journal = self.begin_journal(&wheels)?;
        let mut repair = self.repair.clone();
        let mut written = Vec::new();
        let mut attempt = || {
            self.make_changes(tool.as_ref(), &wheels, folder.path(), &journal)?;
            self.add_hooks(&mut journal)?;
            let installed = journal.note_installed()?;
            let harm = self.try_out(&mut repair, &prover, &trials_before);
            // Some packages rewrite their own files when they are imported.
            journal.restamp_since(installed);
            if let Some(harm) = harm? {
                return Ok(Some(harm));
            }
            self.conclude(&mut journal, &mut written).map(|()| None)
        };
        let outcome: Result<_> = attempt();
        match outcome {
            Ok(None) => {}
            Ok(Some(harm)) => {
                undo::roll_back(&self.current_environment(), journal, &written)?;
                let mut repair = self.repair.clone();
                repair.verdict = Some(Judge::new(&self.before).verdict(self.machines));
                repair.obstacles = vec![format!(
                    "The changes were made and taken back, because {harm}."
                )];
                repair.files.clear();
                repair.hooks.clear();
                return Ok(repair);
            }
            Err(error) => {
                undo::roll_back(&self.current_environment(), journal, &written).about(&error)?;
                return Err(error.with_hint("everything has been put back as it was"));
            }
        }
        repair.applied = true;
        self.add_aftercare(&mut repair, &journal);
        for folder in downloads
            .iter()
            .filter_map(|(_, path)| path.parent())
            .filter(|folder| folder.starts_with(&room))
        {
            let _ = std::fs::remove_dir_all(folder);
        }
        Ok(repair)
    }

    /// Which libraries a hook has to load is known only once they are installed.
    fn add_hooks(&self, journal: &mut Journal) -> Result<()> {
        if self.repair.hooks.is_empty() {
            return Ok(());
        }
        let environment = self.current_environment();
        let installed = super::read(&environment, self.machines, &self.options, &self.request)?;
        for (path, text) in super::hook::files(&environment, &installed, &self.repair.hooks) {
            journal.add_file(&path, &text)?;
        }
        Ok(())
    }

    /// `None` where conda makes the changes, or no package changes.
    pub(super) fn installer(&self) -> Result<Option<Tool>> {
        if self.method.conda.is_some()
            || self.repair.changes.is_empty() && self.method.jobs.is_empty()
        {
            return Ok(None);
        }
        let is_locked = self
            .project
            .as_ref()
            .is_some_and(|project| project.project.tool.is_some());
        let policy = Index::new(&self.options)?.settings.policy;
        Tool::find(&self.environment, &self.before, &policy, is_locked).map(Some)
    }

    /// An installer may have made the user's site-packages folder, which was not there before.
    fn current_environment(&self) -> Environment {
        Environment::active(&self.options).unwrap_or_else(|_| self.environment.clone())
    }

    /// The user may have gone on working while the question waited, or during the download.
    pub(super) fn check_unchanged(&self, changes: &[PackageChange]) -> Result<()> {
        if let Some(path) = self
            .seen
            .first_difference(&Snapshot::of(&self.environment, changes))
        {
            let error = Error::new(format!(
                "{} has changed since the plan was made",
                path.display()
            ));
            return Err(error.with_hint("nothing was changed; run `kernelfit fix` again"));
        }
        Ok(())
    }

    fn download(&self, index: &Index) -> Result<Vec<Delivery<'_>>> {
        if let Some(install) = &self.method.conda {
            conda::download(&self.before, install)?;
        }
        let fetched = self
            .repair
            .changes
            .par_iter()
            .with_max_len(1)
            .filter_map(|change| {
                let path = match &change.made_here {
                    Some(path) => Ok(path.clone()),
                    None => index.fetcher.keep(change.link.as_ref()?),
                };
                Some(path.map(|path| (change, path)))
            });
        fetched.collect()
    }

    fn begin_journal(&self, wheels: &[Delivery]) -> Result<Journal> {
        self.method
            .edits
            .iter()
            .try_for_each(Edit::check_unchanged)?;
        let changes = &self.repair.changes;
        let mut brought = Vec::new();
        for (_, wheel) in wheels {
            brought.extend(contents::targets_of(&self.environment, wheel)?);
        }
        let own_bounds = self
            .project
            .as_ref()
            .map(|project| project.own_bounds())
            .unwrap_or_default();
        let retouches = retouch::planned(&self.environment, &own_bounds, changes);
        Journal::begin(
            &self.environment,
            Intent {
                changes,
                brought,
                edits: &self.method.edits,
                dropped: &self.method.dropped,
                retouches,
            },
        )
    }

    fn make_changes(
        &self,
        tool: Option<&Tool>,
        wheels: &[Delivery],
        folder: &Path,
        journal: &Journal,
    ) -> Result<()> {
        let environment = &self.environment;
        let changes = &self.repair.changes;
        let lock = self.lock.as_ref();
        if let Some(install) = &self.method.conda {
            conda::make(&self.before, install, lock)?;
        }
        let Some(tool) = tool else { return Ok(()) };
        let requested = contents::asked_for_by_name(environment);
        let origins = retouch::origins(environment, changes);
        let shared: BTreeSet<_> = contents::shared_files(environment, changes)
            .into_iter()
            .map(|file| file.path)
            .collect();

        // All that goes, goes first: a later uninstall could take along a file that a new wheel has brought.
        let mut going = contents::infos(environment);
        going.retain(|info| info.is_changed_by(changes) && info.name != "pip");
        // What lay in the user's own site-packages stays there, and what is new joins it.
        let (outside, inside): (Vec<_>, Vec<_>) = going
            .iter()
            .partition(|info| !info.path.starts_with(&environment.root));
        let is_for_the_user =
            |name: &str| !outside.is_empty() && inside.iter().all(|info| info.name != name);
        tool.uninstall(
            &going
                .iter()
                .map(|info| info.name.clone())
                .collect::<Vec<_>>(),
            lock,
        )?;
        // Where a wheel that is put back and a new one share a path, the new one wins.
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for delivery @ (change, _) in wheels {
            groups
                .entry((change.from != change.to, is_for_the_user(&change.name)))
                .or_default()
                .push(delivery.clone());
        }
        for ((_, for_the_user), group) in groups {
            for (_, wheel) in group.iter().filter(|(change, _)| change.name != "pip") {
                let mut targets = contents::targets_of(environment, wheel)?;
                targets.retain(|(path, _)| path.starts_with(&environment.root) != for_the_user);
                journal.clear_the_way(&targets)?;
            }
            tool.install(&group, folder, for_the_user, lock)?;
        }
        journal.refill(&shared)?;

        let is_wanted = |name: &str| {
            self.request
                .install
                .as_ref()
                .is_some_and(|choice| choice.order.iter().any(|own| own == name))
        };
        for info in contents::infos(environment)
            .iter()
            .filter(|info| info.is_changed_by(changes))
        {
            if !requested.contains(&info.name) && !is_wanted(&info.name) {
                retouch::unmark_as_requested(info)?;
            }
            if let Some(origin) = origins.get(&info.name) {
                retouch::set_origin(&info.path, Some(origin))?;
            }
        }
        journal
            .retouches()
            .iter()
            .try_for_each(|retouch| retouch.make(environment))
    }

    /// Writes the project's files, and notes in `written` how far it has got.
    fn conclude(&self, journal: &mut Journal, written: &mut Vec<Edit>) -> Result<()> {
        self.method
            .edits
            .iter()
            .try_for_each(Edit::check_unchanged)?;
        let mut pins = String::new();
        for change in &self.repair.changes {
            pins.extend(
                change
                    .to
                    .as_ref()
                    .map(|to| format!("{}=={to}\n", change.name)),
            );
        }
        let path = constraints_path(journal);
        files::write_atomically(&path, pins.as_bytes()).about(path.display())?;
        journal.note_writing_the_project()?;
        for edit in &self.method.edits {
            edit.write()?;
            written.push(edit.clone());
        }
        journal.finish()
    }

    /// How to keep the repair, and how to get rid of it.
    fn add_aftercare(&self, repair: &mut Repair, journal: &Journal) {
        repair.files = self
            .method
            .edits
            .iter()
            .map(|edit| edit.path.display().to_string())
            .collect();
        if !repair.files.is_empty() {
            repair.notes.push(format!(
                "The project keeps these versions, in {}.",
                list(&repair.files, "and")
            ));
        } else if self.method.conda.is_none() && !repair.changes.is_empty() {
            let path = constraints_path(journal);
            repair.notes.push(format!(
                "To keep a later install from replacing these, give it -c {}.",
                path.display()
            ));
        }
        repair.notes.push(format!(
            "`kernelfit fix --undo` puts everything back. That keeps {} MB, which deleting {} frees.",
            journal.size().div_ceil(1_000_000),
            self.environment.root.join(".kernelfit").display()
        ));
    }
}

fn constraints_path(journal: &Journal) -> PathBuf {
    journal.folder().join("constraints.txt")
}

/// The same wheels under second names in `folder`, where the installer finds nothing else.
fn gathered<'c>(downloads: &[Delivery<'c>], folder: &Path) -> Result<Vec<Delivery<'c>>> {
    let mut wheels = Vec::new();
    for (change, path) in downloads {
        let own = folder.join(&*files::name_of(path));
        let real = path.canonicalize().about(path.display())?;
        std::fs::hard_link(&real, &own)
            .or_else(|_| std::fs::copy(&real, &own).map(drop))
            .about(own.display())?;
        wheels.push((*change, own));
    }
    Ok(wheels)
}
