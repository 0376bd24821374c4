//! A repair within a project, so that the next `uv sync` or `poetry install` keeps it.
//!
//! `entries` reads what the project asks for on this platform, which steers the plan. `edit` and `sources` write the
//! plan into its pyproject.toml. `lock` has the project's own tool lock those edits in a `copy`, and judges the
//! result. `reversal` and `merge` take the edits out again.

mod copy;
mod document;
mod edit;
mod entries;
mod lock;
mod merge;
mod reversal;
mod sources;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use pep440_rs::Version;
use pep508_rs::ExtraName;

pub(super) use self::edit::pinned;
use self::entries::{Entry, List};
pub(super) use self::reversal::Reversal;
use crate::error::{Context, Error, Result};
use crate::model::address::without_secrets;
use crate::model::installation::Installation;
use crate::model::known::normalise;
use crate::model::requirement::{self, Requirement, is_exact};
use crate::model::wheel_tags::Want;
use crate::sources::env::Environment;
use crate::sources::index::settings::Settings;
use crate::sources::manifest::pyproject::at;
use crate::sources::project::Project;
use crate::sources::project::lock::Lock;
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
        Self { path: self.path.clone(), before: self.after.clone(), after: self.before.clone() }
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
    for edit in edits.iter().filter(|edit| edit.path.extension().is_some_and(|suffix| suffix == "toml")) {
        let name = edit.path.display().to_string();
        let lines = similar::TextDiff::from_lines(&edit.before, &edit.after);
        text += &lines.unified_diff().context_radius(0).header(&name, &name).to_string();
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
        let Some(project) = Project::of(environment) else { return Ok(None) };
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
                installed.insert(normalise(&package.name), (version, !package.libraries.is_empty()));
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

    /// Whether the next sync installs the package.
    pub fn holds(&self, name: &str) -> bool {
        self.lock.as_ref().is_some_and(|(_, lock)| !lock.entries(name, &self.want).is_empty())
    }

    fn version_of(&self, name: &str) -> Option<&Version> {
        self.installed.get(name).map(|(version, _)| version)
    }

    /// Whether the entry has a say in this environment. That of an extra or a group has one only if the installed
    /// package can have come from it.
    fn is_in_use(&self, entry: &Entry) -> bool {
        let is_met = self.version_of(&entry.name).is_some_and(|version| entry.allows(version));
        (is_met || !entry.is_optional) && !self.is_for_another_source(entry)
    }

    /// Whether a fix may rewrite it. A constraint is the user's word on what must never be installed, unless it
    /// only pins what is installed.
    fn is_editable(&self, entry: &Entry) -> bool {
        let pins_the_installed =
            |version: &Version| entry.alternatives.iter().all(is_exact) && entry.allows(version);
        entry.list != List::Constraints || self.version_of(&entry.name).is_some_and(pins_the_installed)
    }

    pub fn direct_names(&self) -> impl Iterator<Item = String> {
        self.entries.iter().filter(|entry| entry.list.is_of_dependencies()).map(|entry| entry.name.clone())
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
            if let Some(bounds) = fitting.or(entry.alternatives.last()).filter(|bounds| !bounds.is_empty()) {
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
        for entry in self.entries.iter().filter(|entry| entry.list.is_of_dependencies()) {
            let table = &self.documents[entry.document].table;
            let name =
                at(table, "project.name").or(at(table, "tool.poetry.name")).and_then(toml::Value::as_str);
            pairs.extend(name.map(|name| (normalise(name), entry.name.clone())));
        }
        pairs
    }

    /// Requirements such as `user[gpu]` whose extras are installed. Nothing in an environment records those, and
    /// their pins have to hold too.
    pub fn extras_in_use(&self, installation: &Installation) -> Vec<Requirement> {
        let markers = self.want.markers();
        let mut roots = Vec::new();
        for entry in self.entries.iter().filter(|entry| entry.list.is_of_dependencies()) {
            let Some(package) =
                installation.packages.iter().find(|package| normalise(&package.name) == entry.name)
            else {
                continue;
            };
            for extra in &entry.extras {
                let Ok(root) = requirement::parse(&format!("{}[{extra}]", entry.name)) else { continue };
                let extras: &[ExtraName] = &root.extras;
                let mut needs = package.requires.iter().filter_map(|need| need.parsed());
                if needs.all(|need| {
                    !need.evaluate_markers(&markers, extras)
                        || self.installed.contains_key(need.name.as_ref())
                }) {
                    roots.push(root);
                }
            }
        }
        roots
    }
}
