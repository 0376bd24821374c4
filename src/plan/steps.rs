//! The steps of a plan, and how a solution of the solver becomes them.

use std::collections::HashSet;

use super::demands::Demands;
use super::limits::is_only_a_dependency;
use super::releases::{Offer, Refusal, Source};
use super::solver::{Solution, Solver};
use super::{Goal, NoPlan, Outcome, Plan, Request};
use crate::catalog::builds::Build;
use crate::model::installation::TargetKind;
use crate::model::known::normalise;
use crate::model::requirement::{Requirement, is_exact};
use crate::report::command::CondaInstall;
use crate::rules::installation::Judge;
use crate::{Release, Verdict};

#[derive(Clone)]
pub(crate) enum Step {
    /// The other steps are for a new environment with this Python. The present one stays as it is.
    CreateEnvironment(Release),
    Install(Box<Put>),
    /// The catalog has no release that meets this, so the installer chooses one.
    Require(Box<Requirement>),
    Remove {
        name: String,
        version: Option<String>,
        reason: String,
    },
    /// conda works out the rest. The text says why it is asked.
    Conda(CondaInstall, String),
    /// These folders go on the loader's search path. `fix` writes a hook instead.
    AddToSearchPath(Vec<String>),
}

/// One release that is installed.
#[derive(Clone)]
pub(crate) struct Put {
    pub name: String,
    /// The version that it replaces.
    pub from: Option<String>,
    pub offer: Offer,
    pub reason: String,
    /// Whether it was asked for, or gets a verdict of its own.
    pub is_principal: bool,
    /// Whether an installer that is given only the other steps might take another release.
    pub needs_a_pin: bool,
    /// Whether a new release allows this version alone.
    pub is_forced: bool,
    /// Whether it is added although no new release's metadata asks for it.
    pub is_implied: bool,
    /// What a package needs of it beyond its metadata.
    pub implied_need: Option<Requirement>,
    /// Whether some of NVIDIA's wheels are added for it, which its metadata does not ask for.
    pub needs_libraries: bool,
}

impl Plan {
    pub fn puts(&self) -> impl Iterator<Item = &Put> {
        self.steps.iter().filter_map(|step| match step {
            Step::Install(put) => Some(&**put),
            _ => None,
        })
    }

    /// The build of a family that it installs, if only the catalog has spoken for that.
    pub fn lead_build(&self) -> Option<&'static Build> {
        let is_a_lead = |put: &&Put| {
            put.offer
                .build()
                .is_some_and(|build| build.name() == put.name)
        };
        self.puts().find(is_a_lead)?.offer.build()
    }

    /// The Python of the new environment that it needs, if it needs one.
    pub fn other_python(&self) -> Option<Release> {
        match self.steps.first()? {
            Step::CreateEnvironment(python) => Some(*python),
            _ => None,
        }
    }
}

pub(super) fn plan(
    request: &Request,
    solver: &Solver,
    mut solution: Solution,
    demands: &Demands,
) -> Outcome {
    let pool = &solver.pool;
    if pool.installed.is_none() {
        solution
            .installation
            .unread
            .extend_from_slice(&request.base.unread);
    }
    let judge = Judge::new(&solution.installation);
    let reported = judge
        .reported
        .iter()
        .map(|&place| judge.subjects[place].package);
    let mut principal: HashSet<_> = reported.map(|package| normalise(&package.name)).collect();
    let has_gpu_code = !principal.is_empty();
    principal.extend(request.wanted.iter().map(|root| root.name.to_string()));
    principal.extend(demands.roots()?.iter().map(|root| root.name.to_string()));
    let mut held = Default::default();
    if request.goal == Goal::Newest && pool.installed.is_none() && request.family().is_none() {
        held = solver.held_back(&solution)?;
    }
    let implied: Vec<_> = solution
        .picks
        .iter()
        .flat_map(|pick| solver.further_needs(pick))
        .collect();

    let mut steps = Vec::new();
    let mut notes = solution.installation.notes.clone();
    for pick in &solution.picks {
        let name = &pick.name;
        let offer = match pick.offer.source {
            Source::Installed if demands.reinstalls.contains(name) => pool.same_wheel(name)?,
            Source::Installed => continue,
            _ => pick.offer.clone(),
        };
        let from = pool.installed(name).and_then(|own| own.version.clone());
        let bounds = solver.new_bounds_on(&solution, pick)?;
        let is_forced = bounds.iter().any(is_exact) && !solver.overridden.contains(name);
        let implied_need = implied
            .iter()
            .find(|need| need.name.as_ref() == name)
            .cloned();
        let is_steered = solver.is_root(name) || held.contains_key(name) || implied_need.is_some();
        steps.push(Step::Install(Box::new(Put {
            name: name.clone(),
            reason: solver.why_changed(&solution, pick, demands.reasons.get(name))?,
            is_principal: principal.contains(name),
            needs_a_pin: is_steered && !is_forced || offer.is_yanked() || pick.offer.is_installed(),
            is_forced,
            is_implied: from.is_none() && bounds.is_empty(),
            implied_need,
            needs_libraries: solver
                .further_needs(pick)
                .iter()
                .any(|need| need.name.as_ref().starts_with("nvidia-")),
            from,
            offer,
        })));
    }
    steps.extend(
        solution
            .unlisted
            .iter()
            .map(|need| Step::Require(Box::new(need.clone()))),
    );
    // With nothing else to change, what is left over does no harm. The catalog does not know all that a build needs.
    if !steps.is_empty() && request.base.kind == TargetKind::Environment && !pool.policy.is_sparse {
        let picked: HashSet<_> = solution.picks.iter().map(|pick| &pick.name).collect();
        for package in &request.base.packages {
            let name = normalise(&package.name);
            if pool.installed(&name).is_some()
                && !picked.contains(&name)
                && is_only_a_dependency(package, request)
            {
                let version = package.version.clone();
                let reason = "nothing needs it any more".to_owned();
                steps.push(Step::Remove {
                    name,
                    version,
                    reason,
                });
            }
        }
    }
    if !steps.is_empty() && !demands.search_path.is_empty() {
        steps.push(Step::AddToSearchPath(demands.search_path.clone()));
    }
    // A nearer plan may have been passed over for one of these.
    for refusal in pool.refusals() {
        if let Refusal::NeverPublished(..) = refusal {
            notes.push(refusal.to_string());
        }
    }

    let offers: Vec<_> = solution.picks.iter().map(|pick| &pick.offer).collect();
    let (indexes, index_notes) = pool.releases.index_options(&offers, &request.base);
    let plan = Plan {
        held_back: held.into_values().collect(),
        hooks: demands.hooks.clone(),
        needs_the_user: demands.needs_the_user,
        notes: [notes, index_notes].concat(),
        is_from_the_catalog: pool.policy.is_sparse,
        indexes,
        ..Plan::judged(steps, solution.installation.clone(), request)
    };
    let is_wanted_as_source =
        |put: &&Put| put.is_principal && matches!(put.offer.source, Source::Sdist(_));
    let source = plan
        .puts()
        .find(is_wanted_as_source)
        .map(|put| put.name.clone());
    if pool.installed.is_none()
        && request.era.is_none()
        && (plan.verdict == Verdict::NoCuda || !has_gpu_code && source.is_some())
    {
        return Err(NoPlan::NoGpuCode(source));
    }
    Ok(plan)
}
