//! Has the project's tool lock the edits, and holds that lock against the plan.

use std::collections::BTreeSet;
use std::fs::File;

use pep440_rs::Version;

use super::locking::Locking;
use super::sources::Move;
use super::{Edit, ProjectFiles};
use crate::apply::PackageChange;
use crate::error::{Context, Error, Result};
use crate::model::address::{is_same_index, without_secrets};
use crate::model::installation::ProjectTool;
use crate::model::requirement::{self, Requirement, bears_on_gpus};
use crate::project::lock::{Lock, LockedSource};
use crate::sources::env::Environment;
use crate::sources::index::settings::login_variables;
use crate::words::list;

/// A new lock file that holds the plan.
pub(in crate::apply) struct Locked {
    pub before: String,
    pub after: String,
    /// Whether the changes, as planned, make the environment what the lock says.
    pub is_as_planned: bool,
    /// The locked version of each package that the plan or the lock moves, or that has GPU code.
    pub versions: Vec<Requirement>,
    /// Each package that the lock moves or adds on this platform, with that in words.
    pub moves: Vec<(String, String)>,
    /// The packages that it no longer has on this platform.
    pub dropped: Vec<String>,
}

impl ProjectFiles {
    /// The lock for these edits, or why there is none that holds the plan.
    pub fn lock_with(
        &self,
        edits: &[Edit],
        changes: &[PackageChange],
        environment: &Environment,
        held: Option<&File>,
    ) -> Result<Result<Locked, String>> {
        let (Some(tool), Some((before, old))) = (self.project.tool, &self.lock) else {
            return Err(Error::new(format!(
                "{}: it has no lock file",
                self.project.folder.display()
            )));
        };
        let folder = &self.project.folder;
        let mut texts = vec![(folder.join(tool.lock_name()), before.as_str())];
        for document in &self.documents {
            let edit = edits.iter().find(|edit| edit.path == document.path);
            texts.push((
                document.path.clone(),
                edit.map_or(&document.text, |edit| &edit.after),
            ));
        }
        let locking = Locking {
            tool,
            folder,
            texts,
            old,
            logins: self.logins(tool, changes),
        };
        let after = match locking.run(environment, &self.options, held)? {
            Ok(text) => text,
            Err(reason) => {
                return Ok(Err(format!(
                    "{} cannot lock the project with these changes, so none was made. It says: {reason}",
                    tool.program()
                )));
            }
        };
        let new = Lock::parse(&after).about(tool.lock_name())?;
        if let Some(objection) = self.objection(old, &new, changes) {
            return Ok(Err(format!(
                "{} locked the project, and {objection}. So nothing was changed.",
                tool.program()
            )));
        }
        let mut locked = Locked {
            before: before.clone(),
            after,
            is_as_planned: true,
            versions: Vec::new(),
            moves: Vec::new(),
            dropped: Vec::new(),
        };
        for name in old
            .names()
            .into_iter()
            .filter(|name| new.entries(name, &self.want).is_empty())
        {
            locked.dropped.push(name.to_owned());
        }
        for name in new.names() {
            self.compare(&mut locked, name, old, &new, changes)?;
        }
        Ok(Ok(locked))
    }

    /// The credentials of any index that is new to the project. They are not written into its files.
    fn logins(&self, tool: ProjectTool, changes: &[PackageChange]) -> Vec<(String, String)> {
        let mut variables = Vec::new();
        for change in changes {
            if let Move::ToIndex(index) = self.movement(change)
                && !index.username().is_empty()
            {
                let login = [index.username(), index.password().unwrap_or_default()];
                let login = login.map(|text| {
                    percent_encoding::percent_decode_str(text)
                        .decode_utf8_lossy()
                        .into_owned()
                });
                variables.extend(
                    login_variables(tool, &self.label(&index))
                        .into_iter()
                        .zip(login),
                );
            }
        }
        variables
    }

    /// Why the next sync with this lock would not keep the repair, or would bring other packages than today's.
    fn objection(&self, old: &Lock, new: &Lock, changes: &[PackageChange]) -> Option<String> {
        for change in changes.iter().filter(|change| change.from != change.to) {
            let Some(version) = change.new_version() else {
                continue;
            };
            let name = &change.name;
            let entries = new.entries(name, &self.want);
            let Some(entry) = entries
                .iter()
                .find(|entry| entry.version.as_ref() == Some(&version))
            else {
                // Any release may do for a package that is new, if the set still runs.
                if entries.is_empty() || change.from.is_none() {
                    continue;
                }
                return Some(format!(
                    "the lock has {name} {} where the plan has {version}",
                    list(new.versions(name, &self.want), "or")
                ));
            };
            let Some(link) = change.link.as_ref().filter(|_| !change.follows_its_host) else {
                continue;
            };
            let locked_hash = entry
                .hashes
                .iter()
                .find(|(file, _)| *file == link.file_name())
                .and_then(|(_, hash)| hash.strip_prefix("sha256:"));
            let is_the_same = match (
                locked_hash,
                &link.sha256,
                entry.index(&self.project.folder),
                &link.found_at,
            ) {
                (Some(locked), Some(planned), ..) => locked == planned,
                (_, _, Some(locked), Some(planned)) => is_same_index(&locked, planned),
                _ => false,
            };
            if !is_the_same {
                return Some(format!(
                    "the lock takes {name} {version} from {}, which is not the file of the plan",
                    described(&entry.source)
                ));
            }
        }
        for name in new
            .names()
            .into_iter()
            .filter(|name| changes.iter().all(|change| change.name != *name))
        {
            let sources = |lock: &Lock| {
                lock.entries(name, &self.want)
                    .iter()
                    .map(|entry| entry.source.clone())
                    .collect::<BTreeSet<_>>()
            };
            let before = sources(old);
            let after = sources(new);
            let is_an_index = |source: &&LockedSource| matches!(source, LockedSource::Index(_));
            if let (Some(was), Some(is)) = (
                before.difference(&after).next(),
                after.difference(&before).find(is_an_index),
            ) && !self.is_the_same_index(was, is)
            {
                return Some(format!(
                    "the lock would take {name} from {} in place of {}. Give kernelfit the index options that the project was locked with, or lock it again first",
                    described(is),
                    described(was)
                ));
            }
        }
        None
    }

    fn is_the_same_index(&self, first: &LockedSource, second: &LockedSource) -> bool {
        let folder = &self.project.folder;
        first
            .index(folder)
            .zip(second.index(folder))
            .is_some_and(|(first, second)| is_same_index(&first, &second))
    }

    /// Notes in `locked` what the new lock says about one package.
    fn compare(
        &self,
        locked: &mut Locked,
        name: &str,
        old: &Lock,
        new: &Lock,
        changes: &[PackageChange],
    ) -> Result<()> {
        let versions = new.versions(name, &self.want);
        let former = old.versions(name, &self.want);
        let is_from_an_index = new
            .entries(name, &self.want)
            .iter()
            .all(|entry| matches!(entry.source, LockedSource::Index(_)));
        let has_moved = !versions.is_subset(&former);
        if has_moved && is_from_an_index {
            let instead = if former.is_empty() {
                String::new()
            } else {
                format!(" in place of {}", list(&former, "or"))
            };
            locked.moves.push((
                name.to_owned(),
                format!("{name} {}{instead}", list(&versions, "or")),
            ));
        }
        let change = changes.iter().find(|change| change.name == name);
        let planned: Option<Version> =
            change.map_or(self.version_of(name).cloned(), PackageChange::new_version);
        let Some(planned) = planned.filter(|_| is_from_an_index) else {
            return Ok(());
        };
        let has_gpu_code = bears_on_gpus(name)
            || self
                .installed
                .get(name)
                .is_some_and(|(_, has_gpu_code)| *has_gpu_code);
        // An ordinary package that the user has moved past the lock stays as it is.
        if change.is_none() && !has_moved && !has_gpu_code {
            return Ok(());
        }
        let version = match versions.first() {
            Some(&only) if versions.len() == 1 => only,
            _ => &planned,
        };
        locked.is_as_planned &= *version == planned;
        locked
            .versions
            .push(requirement::parse(&format!("{name}=={version}"))?);
        Ok(())
    }
}

fn described(source: &LockedSource) -> String {
    let (LockedSource::Index(text) | LockedSource::Folder(text) | LockedSource::Other(text)) =
        source;
    without_secrets(text)
}
