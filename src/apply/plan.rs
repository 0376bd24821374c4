//! One plan for the whole environment and all GPUs.

mod draft;

use std::collections::HashSet;

use self::draft::{Draft, Limits, NoDraft, Planner};
use super::demands::Demands;
use super::project::{self, ProjectFiles, Reach};
use super::{FixPlan, Method, PackageChange, Repair, conda, contents, installer, workshop};
use crate::error::{Error, Result};
use crate::model::known::{self, normalise};
use crate::model::package::Package;
use crate::model::requirement::{self, Requirement};
use crate::project::is_named_by_poetry;
use crate::report::action::Action;
use crate::rules::installation::Judge;
use crate::words::list;
use crate::{Machine, Report, Severity, Verdict, fixes};

impl FixPlan<'_> {
    /// Fills the repair in.
    pub(super) fn choose(&mut self) -> Result<()> {
        let (before, request) = (&self.before, &self.request);
        if let Some(name) = request
            .keep
            .iter()
            .find(|name| before.package(&known::canonical(name)).is_none())
        {
            return Err(Error::new(format!(
                "--keep {name}: no such package is installed"
            )));
        }
        let report = fixes::advise(std::slice::from_ref(before), self.machines);
        self.repair.verdict = Some(report.verdict);
        let has_nothing_to_do = match &request.install {
            Some(_) => request.wanted().is_none(),
            None => report.verdict.runs(),
        };
        if has_nothing_to_do {
            let project = ProjectFiles::of(&self.environment, before, &self.options, self.machines)
                .ok()
                .flatten();
            let drifted = project.map(|project| project.drifted()).unwrap_or_default();
            if !drifted.is_empty() {
                self.repair.notes.push(format!(
                    "The project's lock file has {}, which its next sync would install. Run `kernelfit fix` again after that.",
                    list(drifted, "and")
                ));
            }
            return Ok(());
        }
        self.project = ProjectFiles::of(&self.environment, before, &self.options, self.machines)?;
        let mut repair = self.repair.clone();
        self.method = self.choose_changes(&mut repair, &report)?;
        self.repair = repair;

        installer::object_if_managed(&mut self.repair, &self.environment, &self.before);
        let moves_a_version = self
            .repair
            .changes
            .iter()
            .any(|change| change.from != change.to);
        if moves_a_version && self.project.is_none() && is_named_by_poetry(&self.environment.root) {
            let obstacle = "Poetry manages this environment, and its next install would take the changes back. \
                            Run kernelfit in the folder of its project.";
            self.repair.refuse(obstacle.to_owned(), report.verdict);
        }
        if let Some(obstacle) = self.harm_to_conda() {
            self.repair.refuse(obstacle, report.verdict);
        }
        self.repair.notes.extend(
            self.project
                .iter()
                .flat_map(|project| project.notes(&self.repair.changes)),
        );
        self.edit_the_project(Reach::Entries)
    }

    /// A copy of conda's may lie behind the one that is replaced, and pip would overwrite it.
    fn harm_to_conda(&self) -> Option<String> {
        let mut infos = contents::infos(&self.environment).into_iter();
        let own = infos.find(|info| {
            info.is_changed_by(&self.repair.changes) && info.text("INSTALLER").trim() == "conda"
        })?;
        Some(format!(
            "conda has installed another copy of {}, which the one from pip hides. Uninstall one of the two first.",
            own.name
        ))
    }

    /// Works out the project's files for the changes, and shows them in the repair.
    pub(super) fn edit_the_project(&mut self, reach: Reach) -> Result<()> {
        let Some(project) = &self.project else {
            return Ok(());
        };
        let judge = Judge::new(&self.before);
        let is_locked =
            |place: &usize| project.holds(&normalise(&self.before.packages[*place].name));
        // What was installed on the side is no reason to add anything to the project.
        let may_add = self.request.install.is_some() || judge.reported.iter().any(is_locked);
        self.method.edits = project.edits(&self.repair.changes, may_add, reach)?;
        self.repair.diff = project::diff(&self.method.edits);
        let mut files: Vec<_> = self
            .method
            .edits
            .iter()
            .map(|edit| edit.path.clone())
            .collect();
        let is_made_here =
            |change: &PackageChange| !self.method.jobs.is_empty() && project.holds(&change.name);
        if self.repair.changes.iter().any(is_made_here) {
            files.extend(project.pyprojects().take(1));
        }
        let moves_the_lock =
            |change: &PackageChange| change.from != change.to && project.holds(&change.name);
        if !files.is_empty() || self.repair.changes.iter().any(moves_the_lock) {
            files.extend(project.project.lock_path());
        }
        self.repair.files = files
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        Ok(())
    }

    fn choose_changes(&self, repair: &mut Repair, report: &Report) -> Result<Method> {
        let (before, request) = (&self.before, &self.request);
        let judge = Judge::new(before);
        let lacks_a_driver = |machine: &Machine| {
            machine
                .gpus
                .iter()
                .any(|gpu| !machine.has_working_driver(gpu))
        };
        if self.machines.iter().any(lacks_a_driver)
            || judge.reported.is_empty() && request.install.is_none()
        {
            leave_to_the_user(repair, report, |_| true);
            return Ok(Method::default());
        }

        let mut updated = self.machines.to_vec();
        for machine in &mut updated {
            machine.set_driver(None);
        }
        if judge.verdict(&updated).runs() && request.install.is_none() {
            let note =
                "One update of the NVIDIA driver would do instead, with no change to any package.";
            repair.notes.push(note.into());
        }
        let planner = Planner::new(self, Demands::of(&judge, self.machines));
        if let Some((install, reason)) =
            planner
                .demands
                .for_conda(&judge, self.machines, &request.keep)
        {
            if request.only_reads {
                return Ok(Method::default());
            }
            repair.changes = conda::changes(before, &install, &reason)?;
            if !repair.changes.is_empty() {
                repair.verdict = Some(Verdict::Runs);
                return Ok(Method {
                    conda: Some(install),
                    ..Method::default()
                });
            }
        }

        let unpinned = unpinned_extensions(&judge);
        let draft = match self.first_draft(&planner, &unpinned, &mut repair.notes)? {
            Ok(draft) => draft,
            Err(failure) => return self.without_a_draft(repair, report, &planner, failure),
        };
        let moved: HashSet<_> = draft
            .changes
            .iter()
            .map(|change| change.name.clone())
            .collect();
        let mut casualties = Vec::new();
        for (package, host) in &unpinned {
            let leaves_its_minor = |change: &PackageChange| {
                let new = change.new_version().map(|version| {
                    version
                        .release()
                        .iter()
                        .take(2)
                        .copied()
                        .collect::<Vec<_>>()
                });
                let old = host
                    .release()
                    .map(|version| version.release().iter().take(2).copied().collect());
                change.name == normalise(&host.name) && new != old
            };
            if draft.changes.iter().any(leaves_its_minor)
                && !moved.contains(&normalise(&package.name))
            {
                let (title, host) = (package.title(), host.title());
                repair.obstacles.push(format!(
                    "{title} is compiled against {host}, and has to be built again."
                ));
                casualties.push(package.name.clone());
            }
        }
        repair.changes = draft.changes;
        repair.notes.extend(draft.notes);
        repair.verdict = Some(if casualties.is_empty() {
            draft.verdict
        } else {
            Verdict::Fails
        });
        if repair.changes.is_empty() {
            repair.verdict = Some(report.verdict);
            leave_to_the_user(repair, report, |_| true);
        } else if planner.demands.needs_the_user {
            repair.verdict = Some(Verdict::Fails);
            repair.obstacles.push(
                "Something will be left that no installer can do. It is shown afterwards.".into(),
            );
        }
        Ok(Method {
            casualties,
            ..Method::default()
        })
    }

    /// Tries the gentlest limits first, where every bound holds and every extension stays alive. Then the project's
    /// own bounds may be edited, then those of extras that may never have been asked for may break, and last the
    /// extensions.
    fn first_draft(
        &self,
        planner: &Planner,
        unpinned: &[(&Package, &Package)],
        notes: &mut Vec<String>,
    ) -> Result<Result<Draft, NoDraft>> {
        let bounds = self
            .project
            .as_ref()
            .map(ProjectFiles::editable_bounds)
            .unwrap_or_default();
        let extras = self.extras_in_use();
        let mut limits = Limits {
            bounds: &bounds,
            extras: &extras,
            extensions: unpinned,
        };
        let mut outcome = planner.installable(&limits, notes)?;
        if outcome.is_err() && !bounds.is_empty() {
            limits.bounds = &[];
            outcome = planner.installable(&limits, notes)?;
        }
        if outcome.is_err() && !extras.is_empty() {
            limits.extras = &[];
            outcome = planner.installable(&limits, notes)?;
            if outcome.is_ok() {
                let names = extras.iter().map(ToString::to_string);
                notes.push(format!(
                    "No plan keeps all that {} asks for. That matters only if you use that extra.",
                    list(names, "or")
                ));
            }
        }
        if outcome.is_err() && !unpinned.is_empty() {
            limits.extensions = &[];
            outcome = planner.installable(&limits, notes)?;
        }
        Ok(outcome)
    }

    /// Requirements such as `user[gpu]`, for the installed extras. A project says which it asks for. Elsewhere an
    /// extra counts if all of it is installed and it bounds a package with GPU code.
    fn extras_in_use(&self) -> Vec<Requirement> {
        let asked = self
            .project
            .as_ref()
            .filter(|project| project.project.tool.is_some())
            .map(ProjectFiles::extras);
        let with_gpu_code = self
            .before
            .packages
            .iter()
            .filter(|package| !package.libraries.is_empty());
        let with_gpu_code: HashSet<_> = with_gpu_code
            .map(|package| normalise(&package.name))
            .collect();
        let bounds_gpu_code = |need: &Requirement| {
            with_gpu_code.contains(need.name.as_ref()) && !requirement::bounds(need).is_empty()
        };
        let mut roots = Vec::new();
        for package in &self.before.packages {
            let name = normalise(&package.name);
            let is_in_question = match &asked {
                Some(asked) => asked.iter().any(|(own, _)| *own == name),
                None => package.requires.iter().any(|need| {
                    need.is_optional() && with_gpu_code.contains(&normalise(need.name()))
                }),
            };
            if !is_in_question {
                continue;
            }
            for (extra, needs) in self.before.met_extras(package) {
                let counts = match &asked {
                    Some(asked) => asked
                        .iter()
                        .any(|(own, other)| *own == name && normalise(other) == extra.as_ref()),
                    None => needs.iter().any(bounds_gpu_code),
                };
                if counts {
                    roots.extend(requirement::parse(&format!("{name}[{extra}]")).ok());
                }
            }
        }
        roots
    }

    /// The changes that lead to exactly these versions, if that set runs.
    pub(super) fn changes_for(
        &self,
        versions: &[Requirement],
    ) -> Result<Result<Vec<PackageChange>, String>> {
        let judge = Judge::new(&self.before);
        let planner = Planner::new(self, Demands::of(&judge, self.machines));
        let mut unpinned = unpinned_extensions(&judge);
        unpinned.retain(|(package, _)| !self.method.casualties.contains(&package.name));
        let outcome = planner.installable(
            &Limits {
                bounds: versions,
                extras: &self.extras_in_use(),
                extensions: &unpinned,
            },
            &mut Vec::new(),
        )?;
        Ok(outcome
            .map(|draft| draft.changes)
            .map_err(|failure| failure.reason))
    }

    /// No set of published wheels runs. What is left is to make wheels here, or to say why not.
    fn without_a_draft(
        &self,
        repair: &mut Repair,
        report: &Report,
        planner: &Planner,
        failure: NoDraft,
    ) -> Result<Method> {
        let request = &self.request;
        if !failure.refusals.is_empty() {
            repair.is_refused = true;
            repair.obstacles.push(format!(
                "The changes that would help may not be made: {}.",
                failure.reason
            ));
            repair
                .obstacles
                .extend(failure.refusals.iter().map(ToString::to_string));
            // Each package's own fixes would install what has just been refused.
            leave_to_the_user(repair, report, |action| {
                matches!(
                    action,
                    Action::UpdateDriver(_) | Action::Unset | Action::SearchPath
                )
            });
            return Ok(Method::default());
        }
        if request.retarget || request.build {
            let jobs = workshop::jobs(
                report,
                &self.before,
                self.machines,
                &self.options,
                request,
                &|name| planner.may_replace(name),
            )?;
            if !jobs.is_empty() {
                let (changes, jobs) = jobs.into_iter().unzip();
                repair.changes = changes;
                repair.verdict = Some(Verdict::Runs);
                return Ok(Method {
                    jobs,
                    ..Method::default()
                });
            }
        }
        let mut offered = report.findings.iter().flat_map(|finding| &finding.fixes);
        if !request.retarget && offered.any(|fix| matches!(fix.action, Action::Retarget { .. })) {
            repair.notes.push(
                "`kernelfit fix --retarget` would rewrite the installed release for this GPU."
                    .into(),
            );
        }
        repair.obstacles.push(format!(
            "No set of published wheels runs here: {}.",
            failure.reason
        ));
        leave_to_the_user(repair, report, |action| {
            !matches!(action, Action::Reinstall) || request.keep.is_empty()
        });
        Ok(Method::default())
    }
}

/// The extensions that are compiled against their host's minor release and do not say so, each with that host.
fn unpinned_extensions<'a>(judge: &Judge<'a>) -> Vec<(&'a Package, &'a Package)> {
    let before = judge.installation;
    let mut unpinned = Vec::new();
    for &place in &judge.reported {
        let package = &before.packages[place];
        let Some(host) = package
            .loading
            .as_ref()
            .and_then(|loading| before.named(loading.host.as_ref()?))
        else {
            continue;
        };
        let is_linked =
            known::package(&package.name).is_none() && judge.subjects[place].builds.len() == 1;
        let pins_it = package
            .dependency_on(&host.name)
            .is_some_and(|need| requirement::is_pinned(&need.bounds()));
        if is_linked && judge.load_verdict(place).runs() && !pins_it {
            unpinned.push((package, host));
        }
    }
    unpinned
}

/// Gives the report's causes, and those of its fixes that pass `is_wanted`.
pub(super) fn leave_to_the_user(
    repair: &mut Repair,
    report: &Report,
    is_wanted: impl Fn(&Action) -> bool,
) {
    for finding in report
        .findings
        .iter()
        .filter(|finding| finding.severity == Severity::Error)
    {
        let package = finding
            .package
            .map(|place| format!("{}: ", report.packages[place].title()));
        repair
            .obstacles
            .push(package.unwrap_or_default() + &finding.message);
        for fix in finding.fixes.iter().filter(|fix| is_wanted(&fix.action)) {
            if !repair.steps.contains(fix) {
                repair.steps.push(fix.clone());
            }
        }
    }
}
