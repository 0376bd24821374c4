//! `fix`: from an environment that does not run to one that does, and back.
//!
//! A repair has three stages, and the user is asked between them.
//!
//! 1. [`plan_fix`] chooses the changes. It runs nothing that it is given, and writes nothing.
//! 2. [`FixPlan::prepare`] makes any wheels, and has the project's own tool lock a copy of the project.
//! 3. [`FixPlan::apply`] downloads, keeps a journal, installs, tries the result, and writes the project's files.
//!
//! `undo` takes a repair back from its journal, also one that was cut short.

mod changes;
mod command;
mod conda;
mod contents;
mod extensions;
mod hook;
mod installer;
mod journal;
mod modules;
mod plan;
mod prepare;
mod project;
mod prove;
mod retouch;
mod run;
mod undo;
mod workshop;

use std::fs::File;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use self::contents::Snapshot;
pub(crate) use self::contents::infos;
pub(crate) use self::installer::{finish, succeed};
pub(crate) use self::plan::leave_to_the_user;
pub use self::prepare::Prepared;
pub(crate) use self::project::copy::{Copy as ProjectCopy, link};
use self::project::{Edit, ProjectFiles};
pub(crate) use self::retouch::set_origin;
pub use self::undo::{Undo, plan_undo};
use crate::error::Result;
use crate::model::installation::Installation;
use crate::model::known::normalise;
use crate::report::SCHEMA;
use crate::report::command::CondaInstall;
use crate::sources::env::{Environment, journals};
use crate::sources::open::Sources;
use crate::sources::remote::Link;
use crate::{Fix, JudgedGpu, Machine, Options, Verdict};

/// What [`plan_fix`] may do.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FixRequest {
    /// Packages that must stay as they are.
    pub keep: Vec<String>,
    /// Packages that stay as they are, and do not count.
    pub ignore: Vec<String>,
    /// What has to move goes to its newest release that runs, and not to the nearest.
    pub newest: bool,
    /// Where no published wheel runs, the installed release may be retargeted.
    pub retarget: bool,
    /// Or else compiled.
    pub build: bool,
    /// Nothing will be applied, so nothing may be written.
    pub dry_run: bool,
    /// No program may be started either, so conda is not asked what else it would change.
    pub only_reads: bool,
    /// A set that `resolve` has chosen, to be installed beside what is there.
    pub install: Option<crate::Choice>,
}

/// One package that is installed, replaced or removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct PackageChange {
    /// The package.
    pub name: String,
    /// Its version before. `None` if it is added.
    pub from: Option<String>,
    /// Its version afterwards. `None` if it is removed.
    pub to: Option<String>,
    /// Why.
    pub reason: String,
    /// The size of its download, where that is known.
    pub bytes: Option<u64>,
    /// The index that it comes from, unless that is the default one. The address holds no secrets.
    #[serde(default)]
    pub index: Option<String>,
    /// Whether its file is on this machine already.
    #[serde(skip)]
    pub is_at_hand: bool,
    #[serde(skip)]
    link: Option<Link>,
    /// Whether it is added although no new release's metadata asks for it.
    #[serde(skip)]
    is_implied: bool,
    /// Whether a new release allows this version alone, so that it needs no pin of its own.
    #[serde(skip)]
    is_forced: bool,
    /// Whether it is an extension that gets a wheel for the new host, which no index has.
    #[serde(skip)]
    follows_its_host: bool,
    /// The wheel that was made for it here.
    #[serde(skip)]
    made_here: Option<PathBuf>,
    /// The file that conda is going to download for it.
    #[serde(skip)]
    conda_file: Option<Link>,
    /// Whether it is one of conda's packages.
    #[serde(default)]
    pub by_conda: bool,
}

impl PackageChange {
    pub(crate) fn new(
        name: &str,
        from: Option<String>,
        to: Option<String>,
        reason: String,
    ) -> Self {
        Self {
            name: name.to_owned(),
            from,
            to,
            reason,
            bytes: None,
            index: None,
            is_at_hand: false,
            link: None,
            is_implied: false,
            is_forced: false,
            follows_its_host: false,
            made_here: None,
            conda_file: None,
            by_conda: false,
        }
    }

    fn new_version(&self) -> Option<pep440_rs::Version> {
        self.to.as_ref()?.parse().ok()
    }
}

/// How the changes are made, where downloading wheels is not all.
#[derive(Default)]
struct Method {
    /// The plan as one command that pins what matters.
    offered: Option<crate::plan::print::Offered>,
    /// The way to make the same changes elsewhere, where they may not be made here.
    in_place_of_the_plan: Option<Fix>,
    /// The command that the user has to run afterwards.
    search_path: Option<crate::report::command::Command>,
    /// Packages that are known not to survive the changes.
    casualties: Vec<String>,
    conda: Option<CondaInstall>,
    jobs: Vec<workshop::Job>,
    /// The project's files as they will be. The lock file joins them once its tool has written it.
    edits: Vec<Edit>,
    /// The packages that the new lock file no longer has.
    dropped: Vec<String>,
}

/// The answer of `fix`, before or after it is applied.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Repair {
    /// The version of this document's format.
    pub schema: u32,
    /// The environment's folder.
    #[serde(serialize_with = "crate::report::as_text::path")]
    pub environment: PathBuf,
    /// The GPUs that it must run on.
    pub gpus: Vec<JudgedGpu>,
    /// The changes.
    pub changes: Vec<PackageChange>,
    /// The packages that get a hook in the environment, which loads their libraries just before they are imported.
    pub hooks: Vec<String>,
    /// The bytes that an undo keeps of the old files.
    pub kept_bytes: u64,
    /// The changes to the project's pyproject.toml, as a unified diff.
    pub diff: Option<String>,
    /// The project's files that are written. Nothing else outside the environment is.
    pub files: Vec<String>,
    /// Whether they have been made.
    pub applied: bool,
    /// The verdict of the result: measured once it is applied, and foreseen until then. An undo has none.
    pub verdict: Option<Verdict>,
    /// Why it cannot get there alone.
    pub obstacles: Vec<String>,
    /// What is left for the user to do.
    pub steps: Vec<Fix>,
    /// What is good to know.
    pub notes: Vec<String>,
    /// Whether the obstacle is that the changes would do harm, so that no other way to make them may be tried.
    #[serde(skip)]
    pub is_refused: bool,
    /// Whether only the catalog has spoken for the changes, so that there are no files to install.
    #[serde(skip)]
    pub is_on_paper: bool,
}

impl Repair {
    fn of(environment: &Environment, machines: &[Machine]) -> Self {
        Self::at(&environment.root, machines)
    }

    pub(crate) fn at(environment: &std::path::Path, machines: &[Machine]) -> Self {
        Self {
            schema: SCHEMA,
            environment: environment.to_owned(),
            gpus: JudgedGpu::all(machines),
            changes: Vec::new(),
            hooks: Vec::new(),
            kept_bytes: 0,
            diff: None,
            files: Vec::new(),
            applied: false,
            verdict: None,
            obstacles: Vec::new(),
            steps: Vec::new(),
            notes: Vec::new(),
            is_refused: false,
            is_on_paper: false,
        }
    }

    /// Whether it changes anything.
    pub fn has_work(&self) -> bool {
        !self.changes.is_empty() || !self.hooks.is_empty()
    }

    /// Drops the changes, for this reason. `verdict` is that of the environment as it is.
    fn refuse(&mut self, obstacle: String, verdict: Verdict) {
        self.changes.clear();
        self.hooks.clear();
        self.files.clear();
        self.diff = None;
        self.obstacles = vec![obstacle];
        self.verdict = Some(verdict);
        self.is_refused = true;
    }
}

/// A repair that has not been applied. No other `fix` can change the environment while it lives.
pub struct FixPlan<'a> {
    /// What would be done.
    pub repair: Repair,
    environment: Environment,
    before: Installation,
    /// What the environment held when the plan was made.
    seen: Snapshot,
    project: Option<ProjectFiles>,
    /// What `resolve --install` asks for that has no wheel.
    sources_to_build: Vec<extensions::SourceOnly>,
    method: Method,
    machines: &'a [Machine],
    options: Options,
    request: FixRequest,
    lock: Option<File>,
}

fn read(
    environment: &Environment,
    machines: &[Machine],
    options: &Options,
    request: &FixRequest,
) -> Result<Installation> {
    let mut installation = environment.installation()?;
    Sources::new(options, machines).set_destination(&mut installation, None);
    installation.runs_elsewhere = options.elsewhere;
    installation.ignored = request.ignore.iter().map(|name| normalise(name)).collect();
    Ok(installation)
}

/// What `check` says of the active environment, without any plan.
pub(crate) fn report_on(
    machines: &[Machine],
    options: &Options,
    request: &FixRequest,
) -> Result<crate::Report> {
    let installation = read(&Environment::active(options)?, machines, options, request)?;
    Ok(crate::plan::advice::advise(
        &[installation],
        machines,
        &mut |_| None,
    ))
}

impl FixRequest {
    fn wanted(&self) -> Option<&crate::report::command::Install> {
        self.install.as_ref()?.install.as_ref()
    }
}

/// The fewest and smallest changes that make the active environment run on `machines`.
pub fn plan_fix<'a>(
    machines: &'a [Machine],
    options: &Options,
    request: &FixRequest,
) -> Result<FixPlan<'a>> {
    JudgedGpu::all_known(machines)?;
    let environment = Environment::active(options)?;
    // From here on, the settings are those of this environment, whatever the current folder holds.
    let options = Options {
        env: Some(environment.location()),
        ..options.clone()
    };
    let repair = Repair::of(&environment, machines);
    let lock = if request.dry_run {
        None
    } else {
        Some(journal::lock(&environment)?)
    };
    let before = read(&environment, machines, &options, request)?;
    let mut plan = FixPlan {
        repair,
        environment,
        before,
        seen: Snapshot::default(),
        project: None,
        sources_to_build: Vec::new(),
        method: Method::default(),
        machines,
        options,
        request: request.clone(),
        lock,
    };
    plan.choose()?;
    if !plan.repair.changes.is_empty() {
        let going = contents::files_of(&plan.environment, &plan.repair.changes);
        plan.repair.kept_bytes = going
            .iter()
            .filter_map(|path| path.symlink_metadata().ok())
            .map(|own| own.len())
            .sum();
    }
    if journals::latest_is_unfinished(&plan.environment.root) && !request.only_reads {
        undo::mention_the_unfinished(&plan.environment, &mut plan.repair);
    }
    if !request.dry_run {
        plan.seen = Snapshot::of(&plan.environment, &plan.repair.changes);
    }
    Ok(plan)
}
