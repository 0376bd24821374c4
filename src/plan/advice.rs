//! Puts fixes into a report. The plan comes first, and then what else could be done about each cause.
//!
//! What breaks nothing comes before what does, and then the fixes go by effort.

mod kernels;
mod loading;
mod predict;

use std::collections::HashMap;

use self::predict::{State, casualties};
use super::print::Offered;
use super::{Goal, Plan, Request, catalog, ways};
use crate::catalog::family::Family;
use crate::model::installation::Installation;
use crate::model::package::Package;
use crate::report::action::{Action, Cause, CodeObstacle, Fault};
use crate::report::assemble;
use crate::report::command::{Command, CommandPrinter};
use crate::rules::installation::Judge;
use crate::{Barrier, Fix, JudgedGpu, Machine, Report, Severity};

/// The report on these installations. `plan_for` is given the place of each that has to be mended.
pub(crate) fn advise(
    installations: &[Installation],
    machines: &[Machine],
    plan_for: &mut dyn FnMut(usize) -> Option<Offered>,
) -> Report {
    let judges: Vec<_> = installations.iter().map(Judge::new).collect();
    let mut report = assemble::draft(&judges, machines);
    let can_plan = JudgedGpu::all_known(machines).is_ok() && have_drivers(machines);
    let mut plans = HashMap::new();
    // GPUs of one kind share their causes, and all causes in a family share its other builds.
    let mut by_cause: HashMap<Cause, Vec<Fix>> = HashMap::new();
    let mut by_family: HashMap<(usize, &str), Vec<Offered>> = HashMap::new();
    for finding in &mut report.findings {
        let Some(cause) = &finding.cause else {
            continue;
        };
        let judge = &judges[cause.target];
        let package = judge.subjects[cause.package].package;
        let own = by_cause
            .entry(cause.clone())
            .or_insert_with(|| kernels::for_cause(judge, cause, machines));
        let mut fixes = own.clone();
        let needs_no_package = fixes
            .iter()
            .any(|fix| matches!(fix.action, Action::Unset | Action::SearchPath));
        let mut plan = None;
        if can_plan
            && finding.severity == Severity::Error
            && !needs_no_package
            && package.version.is_some()
        {
            plan = plans
                .entry(cause.target)
                .or_insert_with(|| plan_for(cause.target))
                .as_ref();
        }
        let mut others: &[Offered] = &[];
        // Other builds would come from another channel, or from pip.
        let stays_with_conda = package.conda_channel.is_some() && plan.is_some();
        if let Some(family) = Family::of(&package.name)
            && another_build_helps(&cause.fault)
            && !stays_with_conda
        {
            others = by_family
                .entry((cause.target, family.lead()))
                .or_insert_with(|| {
                    let request =
                        Request::to_mend(judge.installation, machines).for_family(judge, family);
                    other_builds(&request, family, Some(judge), plan)
                });
        }
        // Nobody should build for hours what can be installed.
        if others
            .iter()
            .chain(plan)
            .any(|offer| offer.keeps_the_release_of(package))
        {
            fixes.retain(|fix| !matches!(fix.action, Action::Build));
        }
        if plan.is_some_and(|plan| matches!(plan.fix.action, Action::Install)) {
            fixes.retain(|fix| {
                !matches!(fix.action, Action::Reinstall | Action::Advice) || fix.command.is_none()
            });
        }
        // The cause's own way to retarget keeps the version, and says so.
        let is_new = |other: &&Offered| {
            other.fix.command.is_none() || own.iter().all(|fix| fix.command != other.fix.command)
        };
        fixes.splice(
            0..0,
            others.iter().filter(is_new).map(|other| other.fix.clone()),
        );
        fixes.append(&mut finding.fixes);
        fixes.sort_by_key(|fix| (!fix.breaks.is_empty(), fix.action.effort()));
        for fix in plan.map(|plan| plan.fix.clone()).into_iter().chain(fixes) {
            if fix.command.is_none() || finding.fixes.iter().all(|own| own.command != fix.command) {
                finding.fixes.push(fix);
            }
        }
    }
    // What only fails because of another package has the same first fix.
    for finding in &mut report.findings {
        let target = finding.package.map(|place| report.packages[place].target);
        if finding.severity == Severity::Error
            && finding.cause.is_none()
            && finding.fixes.is_empty()
        {
            let plan = target.and_then(|target| plans.get(&target)?.as_ref());
            finding.fixes.extend(plan.map(|plan| plan.fix.clone()));
        }
    }
    report.tidy();
    report
}

/// The same, with plans from the catalog alone.
pub(crate) fn from_the_catalog(installations: &[Installation], machines: &[Machine]) -> Report {
    advise(installations, machines, &mut |place| {
        let (request, outcome) = ways::here_or_elsewhere(
            Request::to_mend(&installations[place], machines),
            &catalog::plan,
        );
        outcome.ok()?.offered(&request)
    })
}

/// The same for one package, without the libraries that it loads.
pub(crate) fn advise_alone(package: Package, machines: &[Machine]) -> Report {
    from_the_catalog(&[Installation::of(vec![package])], machines)
}

/// No change of packages helps a machine whose driver does not work.
pub(crate) fn have_drivers(machines: &[Machine]) -> bool {
    machines.iter().all(|machine| {
        machine
            .gpus
            .iter()
            .all(|gpu| machine.has_working_driver(gpu))
    })
}

impl Offered {
    fn keeps_the_release_of(&self, package: &Package) -> bool {
        let is_here = matches!(self.fix.action, Action::Install);
        self.versions.iter().any(|(name, version)| {
            is_here
                && package.is(name)
                && package
                    .release()
                    .is_some_and(|own| own.release() == version.release())
        })
    }
}

fn another_build_helps(fault: &Fault) -> bool {
    match fault {
        Fault::Code { obstacle, .. } => !matches!(obstacle, CodeObstacle::Setting(_)),
        Fault::BuiltWithoutCuda | Fault::OtherCudaThanHost => true,
        Fault::Damaged | Fault::Load(_) => false,
    }
}

/// The fixes for a family of which nothing is known but the request.
pub(crate) fn for_family(request: &Request, family: &Family) -> Vec<Fix> {
    let (printed, outcome) = ways::here_or_elsewhere(request.clone(), &catalog::plan);
    let plan = outcome.ok().and_then(|plan| plan.offered(&printed));
    let others = other_builds(request, family, None, plan.as_ref());
    let mut fixes: Vec<_> = plan
        .into_iter()
        .chain(others)
        .map(|offer| offer.fix)
        .collect();
    // The owner of a GPU that no current wheel serves may well prefer a newer release from elsewhere.
    if request.capabilities().iter().any(|cc| cc.major < 5)
        && let Ok(plan) = catalog::among_wheels(request)
    {
        let ways = ways::Ways {
            request: &Request {
                goal: Goal::Newest,
                ..request.clone()
            },
            planner: &catalog::among_wheels,
            format: None,
            pick: Some(&plan.choice(request, None)),
        };
        fixes.extend(ways.elsewhere(false).into_iter().map(|(_, fix)| fix));
    }
    fixes.dedup_by(|one, other| one.command.is_some() && one.command == other.command);
    fixes
}

/// The nearest and the newest build of a family by itself, where they are not the plan. Without either, the ways that
/// are left. `installed` holds the packages that they might break.
fn other_builds(
    nearest: &Request,
    family: &Family,
    installed: Option<&Judge>,
    plan: Option<&Offered>,
) -> Vec<Offered> {
    let only_words = |fix| Offered {
        fix,
        versions: Vec::new(),
    };
    if JudgedGpu::all_known(&nearest.machines).is_err() {
        let names = nearest.wanted.iter().map(|root| root.name.to_string());
        let command = names.fold(Command::run("kernelfit resolve"), Command::with);
        let command = CommandPrinter::of(&nearest.base).print(&command);
        let summary = "Get the command for your GPU, on that machine";
        return vec![only_words(Fix::new(
            Action::InstallElsewhere,
            summary,
            command,
        ))];
    }
    let lead = installed.and_then(|judge| judge.installation.package(family.lead()));
    if lead.is_some_and(|lead| lead.conda_channel.is_some()) {
        // Its own channel has nothing, so the way on is a new environment.
        let mut elsewhere = nearest.without(&[Barrier::Python]);
        elsewhere.base = Installation::of(Vec::new());
        let plan = catalog::among_conda_s(&elsewhere).ok();
        return Vec::from_iter(plan.and_then(|plan| plan.offered(&elsewhere)));
    }
    let newest = Request {
        goal: Goal::Newest,
        near: HashMap::new(),
        ..nearest.clone()
    };
    let mut offers: Vec<Offered> = Vec::new();
    for request in [nearest, &newest] {
        let Ok(other) = catalog::plan(request) else {
            let fixes = ways::without_a_plan(nearest, family);
            return fixes.into_iter().map(only_words).collect();
        };
        let Some(mut offer) = other.offered(request) else {
            continue;
        };
        if let Some(judge) = installed {
            flag_casualties(&mut offer.fix, &other, judge, request);
        }
        let is_known = |known: &Offered| known.versions.contains(&offer.versions[0]);
        let has_a_harmless_one = plan
            .into_iter()
            .chain(&offers)
            .any(|known| known.fix.breaks.is_empty());
        let is_worse = has_a_harmless_one && !offer.fix.breaks.is_empty();
        if !is_worse && !plan.into_iter().chain(&offers).any(is_known) {
            offers.push(offer);
        }
    }
    offers
}

/// Names the installed packages that a plan for one family would break.
fn flag_casualties(fix: &mut Fix, plan: &Plan, before: &Judge, request: &Request) {
    const NAMED: usize = 3;
    let mut after = State {
        installation: before.installation.clone(),
        machines: request.targets(),
    };
    for package in &plan.after.packages {
        after.put(package.clone());
    }
    let casualties = casualties(before, &after, &plan.after.packages);
    let named = casualties.iter().take(NAMED);
    let mut words: Vec<_> = named
        .map(|own| format!("{}, {}", own.name, own.reason))
        .collect();
    if casualties.len() > NAMED {
        words.push(format!("{} more", casualties.len() - NAMED));
    }
    if !words.is_empty() {
        fix.summary += &format!(". That breaks {}", words.join(", and "));
    }
    fix.breaks = casualties
        .into_iter()
        .map(|casualty| casualty.name)
        .collect();
}
