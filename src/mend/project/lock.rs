//! Has uv or Poetry lock a copy of the project, and holds that lock against the plan.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use pep440_rs::Version;

use super::copy::Copy;
use super::sources::Move;
use super::{Edit, ProjectFiles, read};
use crate::Options;
use crate::error::{Context, Error, Result};
use crate::files::{self, without_dots};
use crate::mend::PackageChange;
use crate::mend::installer::{complaint, finish};
use crate::model::address::{is_same_index, without_secrets};
use crate::model::installation::ProjectTool;
use crate::model::requirement::{self, Requirement, bears_on_gpus};
use crate::sources::env::Environment;
use crate::sources::http::parse_location;
use crate::sources::index::settings::login_variables;
use crate::sources::project::lock::{Lock, LockedSource};
use crate::words::list;

/// One run of the project's tool.
pub(super) struct Locking<'a> {
    pub tool: ProjectTool,
    pub folder: &'a Path,
    /// The texts that the copy gets. The lock file's is among them.
    pub texts: Vec<(PathBuf, &'a str)>,
    /// The lock that says where the project's path sources lie.
    pub old: &'a Lock,
    pub variables: Vec<(String, String)>,
    /// Whether uv may run a build backend.
    pub may_build: bool,
}

impl Locking<'_> {
    /// The text of the new lock file, or the tool's own reason why there is none.
    pub fn run(
        &self,
        environment: &Environment,
        options: &Options,
        held: Option<&File>,
    ) -> Result<Result<String, String>> {
        let name = self.tool.program();
        let lock_path = self.folder.join(self.tool.lock_name());
        let program = files::programs(name).next().ok_or_else(|| {
            Error::new(format!("{} has to be locked again, and {name} is not on PATH", lock_path.display()))
        })?;
        let mut packages: Vec<_> = self.texts.iter().map(|(path, _)| path.with_file_name("")).collect();
        for path in self
            .old
            .packages
            .iter()
            .filter_map(|package| package.folder())
            .filter(|path| Path::new(path).is_relative())
        {
            packages.push(without_dots(&self.folder.join(path)));
        }
        let subject = format!("a copy of {}", self.folder.display());
        let copy = Copy::of(self.folder, &packages).about(&subject)?;
        for (path, text) in &self.texts {
            copy.write(path, text).about(&subject)?;
        }

        let mut command = Command::new(&program);
        command.arg("lock").current_dir(copy.inside(self.folder)).envs(self.variables.iter().cloned());
        // These would lead the tool back to the real project.
        for variable in ["UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY", "PWD"] {
            command.env_remove(variable);
        }
        if self.tool == ProjectTool::Uv {
            command.args(environment.program().into_iter().flat_map(|python| ["--python".into(), python]));
            command
                .args(options.offline.then_some("--offline"))
                .args((!self.may_build).then_some("--no-build"));
        } else if options.offline {
            return Err(Error::new(format!(
                "{} has to be locked again, which Poetry cannot do with --offline",
                lock_path.display()
            )));
        } else {
            command
                .arg("--no-interaction")
                .env("VIRTUAL_ENV", &environment.root)
                .env("POETRY_VIRTUALENVS_CREATE", "false");
            // Poetry 1 would upgrade everything.
            let version = finish(Command::new(&program).arg("--version"), None)?;
            if crate::decode::text(&version.stdout).contains("version 1.") {
                command.arg("--no-update");
            }
        }
        let output = finish(&mut command, held)?;
        if !output.status.success() {
            return Ok(Err(copy.as_at_home(&complaint(&output, 14))));
        }
        Ok(Ok(copy.as_at_home(&read(&copy.inside(&lock_path))?)))
    }
}

/// A new lock file that holds the plan.
pub(in crate::mend) struct Locked {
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
            return Err(Error::new(format!("{}: it has no lock file", self.project.folder.display())));
        };
        let folder = &self.project.folder;
        let mut texts = vec![(folder.join(tool.lock_name()), before.as_str())];
        for document in &self.documents {
            let edit = edits.iter().find(|edit| edit.path == document.path);
            texts.push((document.path.clone(), edit.map_or(&document.text, |edit| &edit.after)));
        }
        // Without the index that it was locked with, uv asks the default one, and may build a stranger's package.
        let flags = self.flags();
        let is_lost = |index: &url::Url| {
            self.was_named_on_a_command_line(index) && !flags.iter().any(|(_, url)| is_same_index(url, index))
        };
        let indexes: BTreeSet<_> = old.packages.iter().filter_map(|package| package.index(folder)).collect();
        let may_build = !indexes.iter().any(is_lost);
        let locking =
            Locking { tool, folder, texts, old, variables: self.variables(tool, changes), may_build };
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
        for name in old.names().into_iter().filter(|name| new.entries(name, &self.want).is_empty()) {
            locked.dropped.push(name.to_owned());
        }
        for name in new.names() {
            self.compare(&mut locked, name, old, &new, changes)?;
        }
        Ok(Ok(locked))
    }

    /// The indexes that kernelfit's flags name, each with uv's variable for it.
    fn flags(&self) -> Vec<(&'static str, url::Url)> {
        let options = &self.options;
        let mut all = Vec::new();
        all.extend(options.index_url.iter().map(|text| ("UV_DEFAULT_INDEX", text)));
        all.extend(options.extra_index_urls.iter().map(|text| ("UV_INDEX", text)));
        all.extend(options.find_links.iter().map(|text| ("UV_FIND_LINKS", text)));
        all.into_iter().filter_map(|(variable, text)| Some((variable, parse_location(text).ok()?))).collect()
    }

    /// The tool gets the flags that the project was locked with, and the credentials of any index that is new to it.
    fn variables(&self, tool: ProjectTool, changes: &[PackageChange]) -> Vec<(String, String)> {
        let mut variables: Vec<(String, String)> = Vec::new();
        for (name, url) in self.flags().into_iter().filter(|(_, url)| self.was_named_on_a_command_line(url)) {
            match variables.iter_mut().find(|(own, _)| own == name) {
                Some((_, value)) => *value += &format!("{}{url}", if name == "UV_INDEX" { " " } else { "," }),
                None => variables.push((name.to_owned(), url.into())),
            }
        }
        for change in changes {
            if let Move::ToIndex(index) = self.movement(change)
                && !index.username().is_empty()
            {
                let login = [index.username(), index.password().unwrap_or_default()];
                let login = login
                    .map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned());
                variables.extend(login_variables(tool, &self.label(&index)).into_iter().zip(login));
            }
        }
        variables
    }

    /// Why the next sync with this lock would not keep the repair, or would bring other packages than today's.
    fn objection(&self, old: &Lock, new: &Lock, changes: &[PackageChange]) -> Option<String> {
        for change in changes.iter().filter(|change| change.from != change.to) {
            let Some(version) = change.new_version() else { continue };
            let name = &change.name;
            let entries = new.entries(name, &self.want);
            let Some(entry) = entries.iter().find(|entry| entry.version.as_ref() == Some(&version)) else {
                // Any release may do for a package that is new, if the set still runs.
                if entries.is_empty() || change.from.is_none() {
                    continue;
                }
                return Some(format!(
                    "the lock has {name} {} where the plan has {version}",
                    list(new.versions(name, &self.want), "or")
                ));
            };
            let Some(link) = &change.link else { continue };
            let locked_hash = entry
                .hashes
                .iter()
                .find(|(file, _)| *file == link.file_name())
                .and_then(|(_, hash)| hash.strip_prefix("sha256:"));
            let is_the_same =
                match (locked_hash, &link.sha256, entry.index(&self.project.folder), &link.found_at) {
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
        for name in new.names().into_iter().filter(|name| changes.iter().all(|change| change.name != *name)) {
            let sources = |lock: &Lock| {
                lock.entries(name, &self.want)
                    .iter()
                    .map(|entry| entry.source.clone())
                    .collect::<BTreeSet<_>>()
            };
            let (before, after) = (sources(old), sources(new));
            let is_an_index = |source: &&LockedSource| matches!(source, LockedSource::Index(_));
            if let (Some(was), Some(is)) =
                (before.difference(&after).next(), after.difference(&before).find(is_an_index))
                && !self.is_the_same_index(was, is)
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
        let is_from_an_index =
            new.entries(name, &self.want).iter().all(|entry| matches!(entry.source, LockedSource::Index(_)));
        let has_moved = !versions.is_subset(&former);
        if has_moved && is_from_an_index {
            let instead = if former.is_empty() {
                String::new()
            } else {
                format!(" in place of {}", list(&former, "or"))
            };
            locked.moves.push((name.to_owned(), format!("{name} {}{instead}", list(&versions, "or"))));
        }
        let change = changes.iter().find(|change| change.name == name);
        let planned: Option<Version> =
            change.map_or(self.version_of(name).cloned(), PackageChange::new_version);
        let Some(planned) = planned.filter(|_| is_from_an_index) else { return Ok(()) };
        let has_gpu_code =
            bears_on_gpus(name) || self.installed.get(name).is_some_and(|(_, has_gpu_code)| *has_gpu_code);
        // An ordinary package that the user has moved past the lock stays as it is.
        if change.is_none() && !has_moved && !has_gpu_code {
            return Ok(());
        }
        let version = match versions.first() {
            Some(&only) if versions.len() == 1 => only,
            _ => &planned,
        };
        locked.is_as_planned &= *version == planned;
        locked.versions.push(requirement::parse(&format!("{name}=={version}"))?);
        Ok(())
    }
}

fn described(source: &LockedSource) -> String {
    let (LockedSource::Index(text) | LockedSource::Folder(text) | LockedSource::Other(text)) = source;
    without_secrets(text)
}
