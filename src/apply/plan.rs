//! Asks the planner about an environment, and turns its answer into a repair.

use super::changes::changes_of;
use super::extensions::Followers;
use super::project::{self, ProjectFiles, Reach};
use super::{FixPlan, Method, PackageChange, Repair, conda, contents, installer, workshop};
use crate::catalog::lookup::on_publishers_index;
use crate::error::{Error, ErrorKind, Result};
use crate::model::installation::Installation;
use crate::model::known::{self, normalise};
use crate::model::package_facts::IndexKind;
use crate::model::requirement::{self, Requirement};
use crate::plan::{
    Goal, NoPlan, Outcome, Plan, Pool, ProjectLimits, Request, Step, advice, catalog,
};
use crate::project::is_named_by_poetry;
use crate::report::action::Action;
use crate::report::command::CommandPrinter;
use crate::rules::installation::Judge;
use crate::sources::index::settings::Settings;
use crate::sources::planning::{Origins, stand_in};
use crate::sources::prebuilt;
use crate::sources::releases::IndexReleases;
use crate::words::list;
use crate::{Code, Report, Severity, Verdict};

impl FixPlan<'_> {
    /// Fills the repair in.
    pub(super) fn choose(&mut self) -> Result<()> {
        let before = &self.before;
        let request = &self.request;
        if let Some(name) = request
            .keep
            .iter()
            .find(|name| before.package(&known::canonical(name)).is_none())
        {
            return Err(Error::new(format!(
                "--keep {name}: no such package is installed"
            )));
        }
        for name in &request.ignore {
            let mut packages = before.packages.iter();
            let Some(package) = packages.find(|own| normalise(&own.name) == normalise(name)) else {
                return Err(Error::new(format!(
                    "--ignore {name}: no such package is installed"
                )));
            };
            self.repair.notes.push(format!(
                "{} is left as it is, and does not count.",
                package.title()
            ));
        }
        let verdict = Judge::new(before).verdict(self.machines);
        self.repair.verdict = Some(verdict);
        let has_nothing_to_do = match &request.install {
            Some(_) => request.wanted().is_none(),
            None => verdict.runs(),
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
        self.sources_to_build = self.wanted_as_source()?;
        let mut repair = self.repair.clone();
        self.method = self.choose_changes(&mut repair)?;
        self.repair = repair;

        if cfg!(unix) {
            self.object_to_a_module(verdict);
        }
        installer::object_if_managed(&mut self.repair, &self.environment, &self.before);
        let moves_a_version = self
            .repair
            .changes
            .iter()
            .any(|change| change.from != change.to);
        if moves_a_version && self.project.is_none() && is_named_by_poetry(&self.environment.root) {
            let obstacle = "Poetry manages this environment, and its next install would take the changes back. \
                            Run kernelfit in the folder of its project.";
            self.repair.refuse(obstacle.to_owned(), verdict);
        }
        if let Some(obstacle) = self.harm_to_conda() {
            self.repair.refuse(obstacle, verdict);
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

    /// The environment as it is, with the fixes that are no plan.
    fn report(&self) -> Report {
        advice::advise(
            std::slice::from_ref(&self.before),
            self.machines,
            &mut |_| None,
        )
    }

    fn planner_s_request(&self) -> Result<Request> {
        let mut request = Request::to_mend(&self.before, self.machines);
        request.keep.clone_from(&self.request.keep);
        // Those who have asked for retargeting want every package mended.
        request.may_leave_some = !self.request.retarget && self.request.install.is_none();
        if self.request.newest {
            request.goal = Goal::Newest;
        }
        for text in self
            .request
            .wanted()
            .iter()
            .flat_map(|install| &install.requirements)
        {
            request.wanted.push(requirement::parse(text)?);
        }
        for source in &self.sources_to_build {
            request
                .wanted
                .retain(|root| root.name.as_ref() != source.name);
            request.wanted.extend_from_slice(&source.needs);
        }
        if let Some(project) = &self.project {
            let extras = project
                .extras()
                .into_iter()
                .map(|(name, extra)| (name.to_owned(), normalise(extra)));
            request.project = ProjectLimits {
                constraints: project.constraints(),
                bounds: project.editable_bounds(),
                own_bounds: project.own_bounds(),
                overridden: project.overridden(),
                extras: project.project.tool.is_some().then(|| extras.collect()),
                direct: project.direct_names().collect(),
                declared: project.direct_names().collect(),
                withheld: project.own_sources().into_iter().collect(),
            };
        }
        request
            .project
            .direct
            .extend(contents::asked_for_by_name(&self.environment));
        Ok(request)
    }

    /// Hands `work` the places that the environment's packages come from.
    pub(super) fn with_origins<T>(&self, work: impl FnOnce(&Origins) -> T) -> T {
        let mut options = self.options.clone();
        let mut publishers_index = None;
        match self
            .request
            .wanted()
            .and_then(|install| install.index.clone())
        {
            Some((IndexKind::FindLinks, page)) => options.find_links.push(page),
            Some((_, index)) if on_publishers_index(&index).is_some() => {
                publishers_index = Some(index)
            }
            Some((_, index)) => options.extra_index_urls.push(index),
            None => {}
        }
        let bind = |settings: &mut Settings| {
            if let Some(project) = &self.project {
                project.bind_as_locked(settings);
            }
        };
        work(&Origins {
            options: &options,
            bind: &bind,
            publishers_index,
        })
    }

    /// What nobody is going to apply may rest on the catalog, where the index does not answer.
    fn ask_the_planner(&self, request: Request) -> (Request, Outcome) {
        match self.with_origins(|origins| origins.plan(request)) {
            (request, Err(NoPlan::Failed(error)))
                if self.request.dry_run && error.kind() == ErrorKind::Unreachable =>
            {
                stand_in(request, error)
            }
            answer => answer,
        }
    }

    fn choose_changes(&self, repair: &mut Repair) -> Result<Method> {
        let judge = Judge::new(&self.before);
        let is_mending = self.request.install.is_none();
        if !advice::have_drivers(self.machines) || judge.reported.is_empty() && is_mending {
            leave_to_the_user(repair, &self.report(), |_| true);
            return Ok(Method::default());
        }
        let mut updated = self.machines.to_vec();
        for machine in &mut updated {
            machine.set_driver(None);
        }
        if judge.verdict(&updated).runs() && is_mending {
            let note =
                "One update of the NVIDIA driver would do instead, with no change to any package.";
            repair.notes.push(note.into());
        }

        let (mut request, mut outcome) = self.ask_the_planner(self.planner_s_request()?);
        if let Ok(plan) = &outcome
            && let Some(Step::Conda(install, reason)) = plan.steps.last()
        {
            let offered = plan.offered(&request);
            if !self.request.only_reads {
                repair.changes = conda::changes(&self.before, install, reason)?;
            }
            if self.request.only_reads || !repair.changes.is_empty() {
                repair.verdict = Some(plan.verdict);
                if plan.verdict == Verdict::Unknown && !self.judge_conda_s_pick(repair, &request)? {
                    return Ok(Method::default());
                }
                return Ok(Method {
                    conda: Some(install.clone()),
                    offered,
                    ..Method::default()
                });
            }
            // conda finds nothing to do.
            request = self.planner_s_request()?;
            request.may_use_conda = false;
            (request, outcome) = self.ask_the_planner(request);
        }
        let mut plan = match outcome {
            Ok(plan) if plan.other_python().is_none() => plan,
            Err(NoPlan::Failed(error)) => return Err(error),
            outcome => {
                if let Some(method) = self.for_extensions_alone(repair)? {
                    return Ok(method);
                }
                return self.without_a_plan(repair, &request, outcome);
            }
        };
        let followers = self.bring_extensions_along(&mut plan, &request)?;
        self.describe(repair, &plan, &request, followers)
    }

    /// Where nothing is wrong but extensions that no index has a wheel of.
    fn for_extensions_alone(&self, repair: &mut Repair) -> Result<Option<Method>> {
        if !self.request.build && !self.before.packages.iter().any(prebuilt::is_listed) {
            return Ok(None);
        }
        let mut request = self.planner_s_request()?;
        request.may_leave_all = true;
        request.may_use_conda = false;
        let (request, Ok(mut plan)) = self.ask_the_planner(request) else {
            return Ok(None);
        };
        let followers = self.bring_extensions_along(&mut plan, &request)?;
        if followers.changes.is_empty() {
            repair.notes.append(&mut plan.notes);
            return Ok(None);
        }
        self.describe(repair, &plan, &request, followers).map(Some)
    }

    /// Reads the build that conda has picked, and gives the repair its verdict. Returns false if it does not run.
    fn judge_conda_s_pick(&self, repair: &mut Repair, request: &Request) -> Result<bool> {
        let Some(host) = conda::picked_host(&repair.changes, &self.options)? else {
            return Ok(true);
        };
        let title = host.title();
        let verdict = Judge::new(&Installation::of(vec![host])).verdict(&request.targets());
        repair.verdict = Some(verdict);
        if verdict.is_no() {
            let obstacle = format!(
                "conda picks {title} from the environment's channel, and that does not run here either."
            );
            repair.refuse(obstacle, Judge::new(&self.before).verdict(self.machines));
        }
        Ok(!verdict.is_no())
    }

    fn describe(
        &self,
        repair: &mut Repair,
        plan: &Plan,
        request: &Request,
        followers: Followers,
    ) -> Result<Method> {
        let mut changes = match changes_of(self, plan, request) {
            Ok(changes) => changes,
            Err(NoPlan::Failed(error)) => return Err(error),
            Err(reason) => return self.without_a_plan(repair, request, Err(reason)),
        };
        changes.extend(followers.changes);
        repair.notes.extend_from_slice(&plan.notes);
        if !installer::is_managed(&self.environment) {
            repair.hooks.clone_from(&plan.hooks);
        }
        if changes.is_empty() && repair.hooks.is_empty() {
            leave_to_the_user(repair, &self.report(), |_| true);
            return Ok(Method::default());
        }
        let method = Method {
            casualties: plan
                .casualties
                .iter()
                .map(|(name, _)| name.clone())
                .collect(),
            offered: plan.offered(request),
            search_path: plan.search_path(&CommandPrinter::of(&self.before)),
            jobs: followers.jobs,
            ..Method::default()
        };
        if plan.is_from_the_catalog
            && plan
                .steps
                .iter()
                .any(|step| !matches!(step, Step::Remove { .. }))
        {
            repair.is_on_paper = true;
            repair.notes.push(catalog::NOTE.to_owned());
            repair.steps.push(plan.fix(request));
            if !self.request.dry_run {
                let obstacle =
                    "These packages have to be downloaded, and --offline forbids the network.";
                repair.obstacles.push(obstacle.to_owned());
                repair.hooks.clear();
                return Ok(Method::default());
            }
        }
        repair.changes = changes;
        repair
            .obstacles
            .extend(plan.casualties.iter().map(|(_, reason)| reason.clone()));
        if plan.needs_the_user {
            repair
                .obstacles
                .push("No installer can mend this, so it will be left:".to_owned());
            let mut report = self.report();
            report.findings.retain(|finding| {
                let is_for_the_user = |fix: &crate::Fix| {
                    fix.command.is_none() || matches!(fix.action, Action::SearchPath)
                };
                matches!(finding.code, Code::MissingLibrary | Code::AbiMismatch)
                    && finding.fixes.iter().all(is_for_the_user)
            });
            leave_to_the_user(repair, &report, |_| true);
        }
        repair.verdict = Some(if repair.obstacles.is_empty() {
            plan.verdict
        } else {
            Verdict::Fails
        });
        Ok(method)
    }

    /// The changes that lead to exactly these versions, if that set runs and breaks nothing more than was shown.
    pub(super) fn changes_for(
        &self,
        versions: &[Requirement],
    ) -> Result<Vec<PackageChange>, NoPlan> {
        let mut request = self.planner_s_request()?;
        request.project.bounds.clear();
        request.project.constraints.extend_from_slice(versions);
        // An extension that follows its host has its wheel already.
        let followers = self
            .repair
            .changes
            .iter()
            .filter(|change| change.follows_its_host);
        request
            .base
            .ignored
            .extend(followers.clone().map(|change| change.name.clone()));
        request
            .project
            .overridden
            .extend(followers.clone().map(|change| change.name.clone()));
        request.project.constraints.retain(|pin| {
            followers
                .clone()
                .all(|change| change.name != pin.name.as_ref())
        });
        request.may_use_conda = false;
        request.may_leave_some &= !self.method.casualties.is_empty()
            || self
                .repair
                .changes
                .iter()
                .any(|own| own.to.is_none() || own.from == own.to);
        let (request, outcome) = self.ask_the_planner(request);
        let plan = outcome?;
        if let Some(python) = plan.other_python() {
            return Err(NoPlan::Conflict(format!("it needs Python {python}")));
        }
        let mut casualties = plan.casualties.iter();
        if let Some((_, reason)) =
            casualties.find(|(name, _)| !self.method.casualties.contains(name))
        {
            return Err(NoPlan::Conflict(reason.trim_end_matches('.').to_owned()));
        }
        let mut changes = changes_of(self, &plan, &request)?;
        changes.extend(followers.cloned());
        Ok(changes)
    }

    /// Whether the package of this name on the index is the installed one.
    pub(super) fn may_replace(&self, name: &str, request: &Request) -> Result<bool> {
        self.with_origins(|origins| {
            let index = origins.index()?;
            let releases = IndexReleases::new(&index, &self.before.packages, &[]);
            let mut pool = Pool::new(&releases, request.want(), Some(&self.before));
            pool.withheld = self.planner_s_request()?.project.withheld;
            pool.published(name)?;
            Ok(pool.refusals().is_empty())
        })
    }

    /// No set of published wheels runs in this environment. What is left is to make wheels here, to use another Python,
    /// or to say why not.
    fn without_a_plan(
        &self,
        repair: &mut Repair,
        asked: &Request,
        outcome: Outcome,
    ) -> Result<Method> {
        let request = &self.request;
        let report = &self.report();
        if let Err(NoPlan::Refused(reason, refusals)) = &outcome {
            repair.is_refused = true;
            repair.obstacles.push(format!(
                "The changes that would help may not be made: {reason}."
            ));
            repair
                .obstacles
                .extend(refusals.iter().map(ToString::to_string));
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
                &|name| self.may_replace(name, asked),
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
        let offered = outcome.as_ref().ok().and_then(|plan| plan.offered(asked));
        repair
            .steps
            .extend(offered.as_ref().map(|offered| offered.fix.clone()));
        repair.obstacles.push(match outcome {
            Ok(_) => "Only another Python has builds that run here, and `fix` never replaces an environment.".to_owned(),
            Err(reason) if self.options.offline => format!("No set in the catalog runs here: {reason}."),
            Err(reason) => format!("No set of published wheels runs here: {reason}."),
        });
        leave_to_the_user(repair, report, |action| {
            !matches!(action, Action::Reinstall) || request.keep.is_empty()
        });
        Ok(Method {
            offered,
            ..Method::default()
        })
    }
}

/// Gives the report's causes, and those of its fixes that pass `is_wanted`.
pub(crate) fn leave_to_the_user(
    repair: &mut Repair,
    report: &Report,
    is_wanted: impl Fn(&Action) -> bool,
) {
    let with_a_cause = report.findings.iter().filter(|own| own.cause.is_some());
    let owners: std::collections::HashSet<_> = with_a_cause.map(|own| own.package).collect();
    let is_about_several = owners.len() > 1;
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
            let is_the_same = |step: &crate::Fix| {
                step == fix || step.command.is_some() && step.command == fix.command
            };
            if repair.steps.iter().any(is_the_same) {
                continue;
            }
            let mut step = fix.clone();
            // The fixes of several packages share one list, where "it" would have no owner.
            if let Some(place) = finding.package.filter(|_| is_about_several) {
                step.summary = format!("For {}: {}", report.packages[place].name, fix.summary);
            }
            repair.steps.push(step);
        }
    }
}
