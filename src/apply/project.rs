//! A repair within a project, so that the next `uv sync` or `poetry install` keeps it.
//!
//! `entries` and `sources` read what the project asks for on this platform, which steers the plan. `edit` and
//! `rebind` write the plan into its pyproject.toml. `locking` has the project's own tool lock those edits in a `copy`, and `lock`
//! judges the result. `reversal` and `merge` take the edits out again.

pub(super) mod copy;
mod document;
mod edit;
mod entries;
mod lock;
mod locking;
mod merge;
mod rebind;
mod reversal;
mod sources;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use pep440_rs::Version;

pub(super) use self::edit::{Reach, pinned};
use self::entries::{Entry, List};
pub(super) use self::reversal::Reversal;
use crate::apply::PackageChange;
use crate::error::{Context, Error, Result};
use crate::model::address::without_secrets;
use crate::model::installation::{Installation, ProjectTool};
use crate::model::known::normalise;
use crate::model::requirement::{self, Requirement, is_exact};
use crate::model::wheel_tags::Want;
use crate::project::Project;
use crate::project::lock::Lock;
use crate::project::manifest::pyproject::at;
use crate::sources::env::Environment;
use crate::sources::index::settings::Settings;
use crate::{Machine, Options, files};

/// A file of the project, as it is and as it is going to be.
#[derive(Clone)]
pub(super) struct Edit {
    pub path: PathBuf,
    pub before: String,
    pub after: String,
}

impl Edit {
    pub fn reversed(&self) -> Self {
        Self {
            path: self.path.clone(),
            before: self.after.clone(),
            after: self.before.clone(),
        }
    }

    pub fn check_unchanged(&self) -> Result<()> {
        if read(&self.path)? == self.before {
            return Ok(());
        }
        let error = Error::new(format!(
            "{} has changed in the meantime, and is not overwritten",
            self.path.display()
        ));
        Err(error.with_hint("run the command again"))
    }

    pub fn write(&self) -> Result<()> {
        self.check_unchanged()?;
        files::edit(&self.path, self.after.as_bytes()).about(self.path.display())
    }
}

/// The file to the byte, as it is written back.
fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).about(path.display())
}

/// The lines that change in each pyproject.toml. It has no context, since any other line may hold a secret.
pub(super) fn diff(edits: &[Edit]) -> Option<String> {
    let mut text = String::new();
    for edit in edits
        .iter()
        .filter(|edit| edit.path.extension().is_some_and(|suffix| suffix == "toml"))
    {
        let name = edit.path.display().to_string();
        let lines = similar::TextDiff::from_lines(&edit.before, &edit.after);
        text += &lines
            .unified_diff()
            .context_radius(0)
            .header(&name, &name)
            .to_string();
    }
    (!text.is_empty()).then(|| without_secrets(&text))
}

/// One pyproject.toml: the project's, or a workspace member's.
struct Document {
    path: PathBuf,
    text: String,
    table: toml::Table,
}

/// The files of an environment's project, as they were when they were read.
pub(super) struct ProjectFiles {
    pub project: Project,
    /// The project's own comes first.
    documents: Vec<Document>,
    entries: Vec<Entry>,
    lock: Option<(String, Lock)>,
    /// The settings of the project's tool, without kernelfit's flags.
    settings: Settings,
    options: Options,
    want: Want,
    /// The version of each installed package, and whether it has GPU code.
    installed: BTreeMap<String, (Version, bool)>,
}

impl ProjectFiles {
    pub fn of(
        environment: &Environment,
        installation: &Installation,
        options: &Options,
        machines: &[Machine],
    ) -> Result<Option<Self>> {
        let Some(project) = Project::of(environment) else {
            return Ok(None);
        };
        let want = Want::of(&installation.interpreter, machines);
        let mut documents = Vec::new();
        let mut entries = Vec::new();
        for path in project.files() {
            let text = read(&path)?;
            let table = files::parse_toml(&text).about(path.display())?;
            entries.extend(entries::of(&table, documents.len(), project.tool, &want));
            documents.push(Document { path, text, table });
        }
        let mut lock = None;
        if let Some(path) = project.lock_path() {
            let text = read(&path)?;
            let parsed = Lock::parse(&text).about(path.display())?;
            lock = Some((text, parsed));
        }
        let mut installed = BTreeMap::new();
        for package in &installation.packages {
            if let Some(version) = package.parsed_version() {
                installed.insert(
                    normalise(&package.name),
                    (version, !package.libraries.is_empty()),
                );
            }
        }
        let settings = Settings::load(&options.without_indexes())?;
        Ok(Some(Self {
            project,
            documents,
            entries,
            lock,
            settings,
            options: options.clone(),
            want,
            installed,
        }))
    }

    pub fn pyprojects(&self) -> impl Iterator<Item = PathBuf> {
        self.documents.iter().map(|document| document.path.clone())
    }

    /// What the user should know about the project, given the changes.
    pub fn notes(&self, changes: &[PackageChange]) -> Vec<String> {
        let mut notes = Vec::new();
        for tool in [ProjectTool::Uv, ProjectTool::Poetry]
            .into_iter()
            .filter(|tool| Some(*tool) != self.project.tool)
        {
            if self.project.folder.join(tool.lock_name()).exists()
                && changes.iter().any(|change| change.from != change.to)
            {
                notes.push(format!(
                    "The project also has a {}. `{} lock` brings that up to date.",
                    tool.lock_name(),
                    tool.program()
                ));
            }
        }
        for change in changes {
            let mut others = self
                .entries
                .iter()
                .filter(|entry| entry.name == change.name && self.is_for_another_source(entry));
            if let Some(List::Named(extra)) = others.next().map(|entry| &entry.list) {
                notes.push(format!(
                    "Other extras of the project, such as {extra}, take other builds of {}. If one of them suits this GPU, a sync with it needs no edit.",
                    change.name
                ));
                break;
            }
        }
        notes
    }

    /// The packages with GPU code that the next sync would replace, each with the version in the lock file.
    pub fn drifted(&self) -> Vec<String> {
        let mut titles = Vec::new();
        for (name, (version, _)) in self
            .installed
            .iter()
            .filter(|(_, (_, has_gpu_code))| *has_gpu_code)
        {
            let locked = self
                .lock
                .as_ref()
                .map(|(_, lock)| lock.versions(name, &self.want))
                .unwrap_or_default();
            if let Some(other) = locked.first().filter(|_| !locked.contains(version)) {
                titles.push(format!("{name} {other}"));
            }
        }
        titles
    }

    /// Whether the next sync installs the package.
    pub fn holds(&self, name: &str) -> bool {
        self.lock
            .as_ref()
            .is_some_and(|(_, lock)| !lock.entries(name, &self.want).is_empty())
    }

    fn version_of(&self, name: &str) -> Option<&Version> {
        self.installed.get(name).map(|(version, _)| version)
    }

    /// Whether the entry has a say in this environment. That of an extra or a group has one only if the installed
    /// package can have come from it.
    fn is_in_use(&self, entry: &Entry) -> bool {
        let is_met = self
            .version_of(&entry.name)
            .is_some_and(|version| entry.allows(version));
        (is_met || !entry.is_optional) && !self.is_for_another_source(entry)
    }

    /// Whether a fix may rewrite it. A constraint is the user's word on what must never be installed, unless it
    /// only pins what is installed.
    fn is_editable(&self, entry: &Entry) -> bool {
        let pins_the_installed =
            |version: &Version| entry.alternatives.iter().all(is_exact) && entry.allows(version);
        entry.list != List::Constraints
            || self.version_of(&entry.name).is_some_and(pins_the_installed)
    }

    pub fn direct_names(&self) -> impl Iterator<Item = String> {
        self.entries
            .iter()
            .filter(|entry| entry.list.is_of_dependencies())
            .map(|entry| entry.name.clone())
    }

    /// The bounds that no plan may break.
    pub fn constraints(&self) -> Vec<Requirement> {
        self.bounds_of(|entry| !self.is_editable(entry))
    }

    /// The bounds that a plan keeps if it can, and otherwise edits.
    pub fn editable_bounds(&self) -> Vec<Requirement> {
        self.bounds_of(|entry| {
            // An ordinary package that the user has moved past its bound is none of the fix's business.
            let has_drifted = self
                .installed
                .get(&entry.name)
                .is_some_and(|(version, has_gpu_code)| !has_gpu_code && !entry.allows(version));
            self.is_editable(entry) && self.is_in_use(entry) && !has_drifted
        })
    }

    fn bounds_of(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Requirement> {
        let mut all = Vec::new();
        for entry in self.entries.iter().filter(|entry| is_wanted(entry)) {
            let installed = self.version_of(&entry.name);
            let fitting = entry
                .alternatives
                .iter()
                .find(|bounds| installed.is_some_and(|version| bounds.contains(version)));
            if let Some(bounds) = fitting
                .or(entry.alternatives.last())
                .filter(|bounds| !bounds.is_empty())
            {
                all.extend(requirement::parse(&format!("{}{bounds}", entry.name)).ok());
            }
        }
        all
    }

    pub fn overridden(&self) -> HashSet<String> {
        self.entries
            .iter()
            .filter(|entry| entry.list == List::Overrides)
            .map(|entry| entry.name.clone())
            .collect()
    }

    /// Each of the project's own packages, with a package that its pyproject.toml bounds.
    pub fn own_bounds(&self) -> HashSet<(String, String)> {
        let mut pairs = HashSet::new();
        for entry in self
            .entries
            .iter()
            .filter(|entry| entry.list.is_of_dependencies())
        {
            let table = &self.documents[entry.document].table;
            let name = at(table, "project.name")
                .or(at(table, "tool.poetry.name"))
                .and_then(toml::Value::as_str);
            pairs.extend(name.map(|name| (normalise(name), entry.name.clone())));
        }
        pairs
    }

    /// The extras that the project asks for, each with its package.
    pub fn extras(&self) -> Vec<(&str, &str)> {
        let entries = self
            .entries
            .iter()
            .filter(|entry| entry.list.is_of_dependencies());
        entries
            .flat_map(|entry| {
                entry
                    .extras
                    .iter()
                    .map(|extra| (entry.name.as_str(), extra.as_str()))
            })
            .collect()
    }
}
