//! One package never blocks the rest. Where no release of it helps, the others are planned without it.
//!
//! It then gets its pure-Python wheel, or is removed if its entry says that its users work without it. Otherwise it
//! stays as it is, and the plan names it.

use super::releases::Releases;
use super::{Plan, Put, Request, Step, for_all};
use crate::model::known::{self, normalise};
use crate::model::package::Package;
use crate::rules::installation::Judge;
use crate::rules::package::Subject;

/// `None` if leaving packages out gains nothing.
pub(super) fn plan_around(request: &Request, releases: &dyn Releases) -> Option<Plan> {
    let judge = Judge::new(&request.base);
    let reported = judge
        .reported
        .iter()
        .map(|&place| &request.base.packages[place]);
    let mut blockers: Vec<_> = reported.collect();
    blockers.retain(|own| {
        known::host(&own.name).is_none() && own.version.is_some() && !request.keeps(own)
    });
    let without = |blockers: &[&Package]| {
        let mut request = request.clone();
        request
            .base
            .ignored
            .extend(blockers.iter().map(|own| normalise(&own.name)));
        for_all(&request, releases).ok()
    };
    if blockers.is_empty() {
        return None;
    }
    let mut plan = without(&blockers)?;
    // Each one that can be mended after all is taken back in.
    for package in blockers.clone() {
        let others: Vec<_> = blockers
            .iter()
            .copied()
            .filter(|own| own.name != package.name)
            .collect();
        if !others.is_empty()
            && let Some(better) = without(&others)
        {
            plan = better;
            blockers = others;
        }
    }

    plan.after.ignored.clone_from(&request.base.ignored);
    for package in blockers {
        let name = normalise(&package.name);
        let step = pure_wheel(package, request, releases).or_else(|| removal(package, request));
        if let Some(step) = step {
            plan.after.packages.retain(|own| own.name != package.name);
            plan.casualties.retain(|(own, _)| *own != package.name);
            plan.steps.insert(0, step);
        } else if plan.casualties.iter().all(|(own, _)| *own != package.name) {
            let reason = format!(
                "{} stays as it is, and will not work: no release of it runs with the rest. To do without it, \
                 add --ignore {name}.",
                package.title()
            );
            plan.casualties.push((package.name.clone(), reason));
        }
    }
    plan.judge_again(request);
    (!plan.steps.is_empty() || !plan.hooks.is_empty() || request.may_leave_all).then_some(plan)
}

/// The same release without compiled code, which its makers publish for machines that its kernels do not serve.
fn pure_wheel(package: &Package, request: &Request, releases: &dyn Releases) -> Option<Step> {
    let name = normalise(&package.name);
    if known::package(&name).is_some_and(|known| known.needs_gpu)
        || request.project.withheld.contains_key(&name)
    {
        return None;
    }
    let (offer, inventory) =
        releases.pure_wheel(&name, &package.parsed_version()?, &request.want())?;
    if Subject::new(&inventory, &[]).has_verdict() {
        return None;
    }
    Some(Step::Install(Box::new(Put {
        name,
        from: package.version.clone(),
        offer,
        reason: "its pure-Python wheel does without its kernels".to_owned(),
        is_principal: true,
        needs_a_pin: true,
        is_forced: false,
        is_implied: false,
        implied_need: None,
        needs_libraries: false,
    })))
}

fn removal(package: &Package, request: &Request) -> Option<Step> {
    let name = normalise(&package.name);
    let reason = known::package(&name)?.without_it.clone()?;
    let is_needed = request.project.declared.contains(&name)
        || !request.base.pins_on(&name).is_empty()
        || request.base.installer_of(package).is_conda()
        || package.provenance != crate::model::package::Provenance::Index;
    (!is_needed).then(|| Step::Remove {
        name,
        version: package.version.clone(),
        reason,
    })
}
