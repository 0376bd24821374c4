//! What follows the question and comes before any change: making wheels, and locking a copy of the project.
//!
//! Both can run the code of packages, so neither is part of the plan.

use super::contents::Snapshot;
use super::project::{Edit, ProjectFiles, Reach};
use super::{FixPlan, PackageChange};
use crate::error::Result;
use crate::files;
use crate::model::known::normalise;
use crate::model::wheel_name::WheelName;
use crate::rules::installation::Judge;
use crate::sources::cache::Cache;

/// How a plan stands once it is prepared.
#[derive(Clone, Copy, PartialEq)]
pub enum Prepared {
    /// It is what was shown.
    AsShown,
    /// It does more than was shown, so the user has to be asked again.
    Grown,
    /// It cannot be carried out. The repair says why.
    Refused,
}

impl FixPlan<'_> {
    /// Gets everything ready for [`Self::apply`]. It changes neither the environment nor the project.
    pub fn prepare(&mut self) -> Result<Prepared> {
        // A setting that cannot be met shows before hours of compiling.
        self.installer()?;
        self.check_unchanged(&self.repair.changes)?;
        let shown = self.summary();
        let planned = self.repair.changes.clone();
        self.make_wheels()?;
        let mut has_grown = false;
        if self.project.is_some() {
            // The user may have saved an edit while the question waited. Ours is made on top of it.
            self.project = ProjectFiles::of(
                &self.environment,
                &self.before,
                &self.options,
                self.machines,
            )?;
            self.edit_the_project(Reach::Entries)?;
            let mut outcome = self.lock_the_project()?;
            // An entry that all platforms share may not take the pin on one of the others.
            if outcome.is_err() {
                let first = self.repair.diff.clone();
                self.edit_the_project(Reach::ThisPlatform)?;
                if self.repair.diff != first {
                    outcome = self.lock_the_project()?.or(outcome);
                }
            }
            match outcome {
                Ok(moves_more) => has_grown = moves_more || self.summary() != shown,
                Err(obstacle) => {
                    self.repair
                        .refuse(obstacle, Judge::new(&self.before).verdict(self.machines));
                    return Ok(Prepared::Refused);
                }
            }
        }
        self.check_unchanged(&planned)?;
        self.seen = Snapshot::of(&self.environment, &self.repair.changes);
        Ok(if has_grown {
            Prepared::Grown
        } else {
            Prepared::AsShown
        })
    }

    /// What the user has agreed to: the versions, the files, and the lines that change in them.
    fn summary(&self) -> Vec<String> {
        let repair = &self.repair;
        let mut lines: Vec<_> = repair
            .changes
            .iter()
            .map(|change| format!("{} {:?} {:?}", change.name, change.to, change.index))
            .collect();
        lines.extend(repair.files.iter().cloned());
        lines.extend(
            repair
                .diff
                .iter()
                .flat_map(|diff| diff.lines())
                .filter(|line| line.starts_with(['+', '-']))
                .map(str::to_owned),
        );
        lines.sort();
        lines
    }

    /// Retargets or builds. The wheels stay in the cache, as they may have cost hours.
    fn make_wheels(&mut self) -> Result<()> {
        for job in std::mem::take(&mut self.method.jobs) {
            for path in job.run(&Cache::new(&self.options).room("mended-v1")?, &self.options)? {
                // Only now is its label known.
                let Some(wheel) = WheelName::parse(&files::name_of(&path)) else {
                    continue;
                };
                let installed = self
                    .before
                    .packages
                    .iter()
                    .find(|package| normalise(&package.name) == wheel.name);
                let from = installed.and_then(|package| package.version.clone());
                let change = PackageChange::new(
                    &wheel.name,
                    from,
                    Some(wheel.version.to_string()),
                    "it was made here".into(),
                );
                let planned = self
                    .repair
                    .changes
                    .extract_if(.., |other| other.name == wheel.name)
                    .last();
                self.repair.changes.push(PackageChange {
                    follows_its_host: planned.as_ref().is_some_and(|own| own.follows_its_host),
                    is_implied: planned.is_some_and(|own| own.is_implied),
                    made_here: Some(path),
                    ..change
                });
            }
        }
        Ok(())
    }

    /// Has the project's tool lock the edited copy, and judges that lock. Returns whether it moves packages that
    /// the plan did not show, or why it cannot be taken.
    fn lock_the_project(&mut self) -> Result<Result<bool, String>> {
        let Some(project) = &self.project else {
            return Ok(Ok(false));
        };
        let Some(path) = project
            .project
            .lock_path()
            .filter(|path| self.repair.files.contains(&path.display().to_string()))
        else {
            return Ok(Ok(false));
        };
        self.options
            .report_step("Locking a copy of the project", 0, 0);
        let locked = match project.lock_with(
            &self.method.edits,
            &self.repair.changes,
            &self.environment,
            self.lock.as_ref(),
        )? {
            Ok(locked) => locked,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        if !locked.is_as_planned {
            match self.changes_for(&locked.versions) {
                Ok(changes) => self.adopt(changes),
                Err(crate::plan::NoPlan::Failed(error)) => return Err(error),
                Err(reason) => {
                    return Ok(Err(format!(
                        "The project locks to a set that does not run here: {reason}."
                    )));
                }
            }
        }
        let is_shown = |name: &String| {
            self.repair
                .changes
                .iter()
                .any(|change| change.name == *name)
        };
        let mut further: Vec<_> = locked
            .moves
            .into_iter()
            .filter(|(name, _)| !is_shown(name))
            .map(|(_, words)| words)
            .collect();
        further.sort();
        if !further.is_empty() {
            self.repair.notes.push(format!(
                "The lock file also gets {}.",
                crate::words::list(&further, "and")
            ));
        }
        self.method.dropped = locked.dropped;
        if locked.before != locked.after {
            self.method.edits.push(Edit {
                path,
                before: locked.before,
                after: locked.after,
            });
        }
        Ok(Ok(!further.is_empty()))
    }

    /// Takes the lock's changes in place of the plan's. Those that both have keep their reasons.
    fn adopt(&mut self, mut changes: Vec<PackageChange>) {
        for change in &mut changes {
            match self
                .repair
                .changes
                .iter()
                .find(|own| own.name == change.name && own.to == change.to)
            {
                Some(own) => *change = own.clone(),
                None => change.reason = "the project's lock file has it".to_owned(),
            }
        }
        self.repair.changes = changes;
    }
}
