//! Takes the last fix back, whether it ended or was cut short.
//!
//! Whatever the user has done since stays. Where that cannot be, nothing is changed, and the error names the file
//! or the package.

mod later;

use std::fs::File;
use std::path::PathBuf;

use super::journal::{self, Journal, Restoration};
use super::project::{self, Edit, Reversal};
use super::{PackageChange, Repair};
use crate::error::Result;
use crate::files::without_dots;
use crate::project::is_same_folder;
use crate::sources::env::Environment;
use crate::sources::env::journals::{self, FILE};
use crate::{Options, Verdict};

/// An undo that has not been applied. No `fix` can change the environment while it lives.
pub struct Undo {
    /// What would be done.
    pub repair: Repair,
    environment: Environment,
    options: Options,
    work: Option<Work>,
    lock: File,
}

struct Work {
    journal: Journal,
    restoration: Restoration,
    reversal: Reversal,
}

/// What takes the last fix back. It needs no GPU and no installer, and starts no program.
pub fn plan_undo(options: &Options) -> Result<Undo> {
    let environment = Environment::active(options)?;
    let lock = journal::lock(&environment)?;
    Undo::of(environment, options, lock)
}

/// Says in a plan that an earlier fix was cut short and has not been taken back.
pub(super) fn mention_the_unfinished(environment: &Environment, repair: &mut Repair) {
    let Err(error) = Work::of(environment, &mut Repair::of(environment, &[])) else {
        return repair.notes.push(
            "An earlier fix was cut short. `kernelfit fix` first offers to put its files back."
                .into(),
        );
    };
    let folder = journals::latest(&environment.root).unwrap_or_default();
    let words = format!(
        "An earlier fix was cut short, and is not taken back: {error}. Deleting {} forgets it.",
        folder.display()
    );
    if !repair.changes.is_empty() {
        return repair.notes.push(words);
    }
    // Its result has never been tried, nor written into the project.
    repair.obstacles.push(words);
    repair.verdict = repair.verdict.max(Some(Verdict::Unknown));
}

impl Undo {
    fn of(environment: Environment, options: &Options, lock: File) -> Result<Self> {
        let options = Options {
            env: Some(environment.location()),
            ..options.clone()
        };
        let mut repair = Repair::of(&environment, &[]);
        let work = Work::of(&environment, &mut repair)?;
        Ok(Self {
            repair,
            environment,
            options,
            work,
            lock,
        })
    }

    /// The same for a fix that was cut short, if there is one and it can be taken back without loss.
    pub fn of_an_unfinished_fix(options: &Options) -> Result<Option<Self>> {
        let environment = Environment::active(options)?;
        let lock = journal::lock(&environment)?;
        if !journals::latest_is_unfinished(&environment.root) {
            return Ok(None);
        }
        Ok(Self::of(environment, options, lock).ok())
    }

    /// Puts everything back.
    pub fn apply(mut self) -> Result<Repair> {
        journal::sweep(&self.environment)?;
        let Some(work) = self.work else {
            return Ok(self.repair);
        };
        let edits = work
            .reversal
            .edits(&self.environment, &self.options, &self.lock)?;
        // The question and the locking may have taken long, so the files are looked at again.
        let spared = work.spared();
        let restoration = work.journal.restoration(&self.environment, &spared)?;
        work.journal
            .restore(&self.environment, &restoration, &edits)?;
        self.repair.applied = true;
        Ok(self.repair)
    }
}

impl Work {
    /// Also describes it in `repair`.
    fn of(environment: &Environment, repair: &mut Repair) -> Result<Option<Self>> {
        let Some(journal) = Journal::latest(environment)? else {
            return Ok(None);
        };
        let reversal = Reversal::of(
            project_files(&journal, environment, &mut repair.notes),
            journal.changes(),
        )?;
        let spared = later::still_needed(environment, &journal, &reversal, &mut repair.notes)?;
        let restoration = journal.restoration(environment, &spared)?;
        for change in &restoration.changes {
            let reason = "as it was".to_owned();
            let reversed =
                PackageChange::new(&change.name, change.to.clone(), change.from.clone(), reason);
            repair.changes.push(PackageChange {
                by_conda: change.by_conda,
                ..reversed
            });
        }
        repair.diff = project::diff(&reversal.known);
        repair.files = reversal
            .paths()
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        repair.notes.extend(reversal.note());
        for hook in journal.hooks() {
            repair
                .notes
                .push(format!("That takes back the hook {} too.", hook.display()));
        }
        Ok(Some(Self {
            journal,
            restoration,
            reversal,
        }))
    }

    fn spared(&self) -> std::collections::HashSet<String> {
        let is_taken_back = |name: &String| {
            self.restoration
                .changes
                .iter()
                .any(|change| change.name == *name)
        };
        self.journal
            .changes()
            .iter()
            .map(|change| change.name.clone())
            .filter(|name| !is_taken_back(name))
            .collect()
    }
}

/// The files that the fix has written, where they are now. The environment may have been moved or copied, with its
/// project or without.
fn project_files(
    journal: &Journal,
    environment: &Environment,
    notes: &mut Vec<String>,
) -> Vec<(PathBuf, String, Option<String>)> {
    let first_root = journal.first_root();
    let has_left_one_behind = first_root.exists() && !is_same_folder(first_root, &environment.root);
    let mut files = Vec::new();
    for (path, texts) in journal.project_files() {
        let here = without_dots(&environment.root.join(path));
        let there = without_dots(&first_root.join(path));
        let has_come_along =
            here != there && here.is_file() && (has_left_one_behind || !there.is_file());
        if has_come_along {
            files.push((here, texts.before.clone(), texts.after.clone()));
        } else if there.is_file() && !has_left_one_behind {
            files.push((there, texts.before.clone(), texts.after.clone()));
        } else if there.is_file() {
            notes.push(format!(
                "{} is left as it is, since that project has another environment.",
                there.display()
            ));
        } else {
            notes.push(format!(
                "{} is gone, so only the packages are put back.",
                there.display()
            ));
        }
    }
    files
}

/// Takes back a fix that this very run has made, and that has failed or done harm.
pub(super) fn roll_back(
    environment: &Environment,
    journal: Journal,
    written: &[Edit],
) -> Result<()> {
    let path = journal.folder().join(FILE);
    let reversed: Vec<_> = written.iter().map(Edit::reversed).collect();
    let outcome = journal
        .restoration(environment, &Default::default())
        .and_then(|restoration| journal.restore(environment, &restoration, &reversed));
    outcome.map_err(|error| {
        error.with_hint(format!(
            "the fix is half made; `kernelfit fix --undo` goes on from {}",
            path.display()
        ))
    })
}
