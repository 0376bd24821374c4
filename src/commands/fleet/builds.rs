//! The fewest environments that serve a whole fleet: the planner's where published builds run, and toolkits to build
//! with for the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::placement::Placement;
use crate::catalog::family::{FAMILIES, Family};
use crate::commands::check::Found;
use crate::error::Result;
use crate::model::installation::{Installation, Installer};
use crate::model::{known, requirement};
use crate::plan::{Request, advice, survey, ways};
use crate::report::action::Action;
use crate::report::command::Command;
use crate::report::words::range_in_words;
use crate::rules::compile::CompileTargets;
use crate::sources::index::Index;
use crate::sources::open::Sources;
use crate::sources::planning::within_reach;
use crate::{
    Choice, ComputeCapability, Fix, Machine, Options, Platform, Report, Severity, TargetKind,
};

/// One build, and the groups of nodes that it is for.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FleetBuild {
    /// Places in `groups`.
    pub groups: Vec<usize>,
    /// The published build, if there is one.
    pub choice: Option<Choice>,
    /// How to keep a job on these nodes. `None` if they are all the nodes.
    pub placement: Option<Placement>,
    /// How to get it, or else what can be done for these nodes.
    #[serde(flatten)]
    pub fix: Fix,
}

type Members = BTreeSet<usize>;

/// The fewest of `offers` that hold all their members, without overlap.
fn cover(offers: impl IntoIterator<Item = Members>) -> Vec<Members> {
    fn search(left: &Members, offers: &[&Members], limit: usize) -> Option<Vec<Members>> {
        let Some(last) = left.last() else {
            return Some(Vec::new());
        };
        offers
            .iter()
            .filter(|offer| limit > 0 && offer.contains(last))
            .find_map(|offer| {
                let mut rest = search(&(left - offer), offers, limit - 1)?;
                rest.push(left & offer);
                Some(rest)
            })
    }
    let distinct: BTreeSet<_> = offers.into_iter().collect();
    let largest: Vec<_> = distinct
        .iter()
        .filter(|offer| {
            !distinct
                .iter()
                .any(|other| other != *offer && other.is_superset(offer))
        })
        .collect();
    let all = distinct.iter().flatten().copied().collect();
    (0..=largest.len())
        .find_map(|limit| search(&all, &largest, limit))
        .unwrap_or_default()
}

/// The published packages of a report that the catalog can choose among.
struct Published<'a> {
    family: &'static Family,
    /// For the releases that are nearest to the report's.
    request: Request,
    index: Index<'a>,
}

impl<'a> Published<'a> {
    fn in_report(
        found: &Found,
        report: &Report,
        machines: &[Machine],
        options: &'a Options,
    ) -> Result<Option<Self>> {
        let names: Vec<_> = report
            .packages
            .iter()
            .map(|package| known::canonical(&package.name))
            .collect();
        let is_reported = |family: &&Family| {
            names
                .iter()
                .any(|name| family.members.contains(&name.as_str()))
        };
        let Some(family) = FAMILIES.iter().find(is_reported) else {
            return Ok(None);
        };
        let mut wanted = Vec::new();
        let mut near = Vec::new();
        for member in &family.members {
            if let Some(place) = names.iter().position(|name| name == member) {
                wanted.push(requirement::parse(member)?);
                let version = report.packages[place]
                    .version
                    .as_ref()
                    .and_then(|text| text.parse().ok());
                near.extend(version.map(|version| (member.to_string(), version)));
            }
        }
        let sources = Sources::new(options, machines);
        let mut destination = Installation::of(Vec::new());
        match found
            .installations
            .iter()
            .find(|own| own.kind == TargetKind::Environment)
        {
            Some(own) => {
                destination.interpreter = own.interpreter.clone();
                destination.installer = own.installer;
            }
            None => sources.set_destination(&mut destination, sources.environment()?),
        }
        // Each build is a wheel, for the platform of its own nodes.
        destination.interpreter.platform = options.platform;
        if destination.installer.is_conda() {
            destination.installer = Installer::Pip;
        }
        let request = Request::to_install(wanted, &destination, &[])
            .with_lead(family)
            .staying_near(near);
        let index = Index::new(options)?;
        Ok(Some(Self {
            family,
            request,
            index,
        }))
    }

    fn request_for(&self, machines: &[Machine]) -> Request {
        Request {
            machines: machines.to_vec(),
            ..self.request.clone()
        }
    }

    fn build_for(&self, machines: &[Machine]) -> (Option<Choice>, Fix) {
        let planner = |request: &Request| within_reach(request, &self.index);
        let (request, outcome) = ways::here_or_elsewhere(self.request_for(machines), &planner);
        let fix = match outcome {
            Ok(plan) if plan.other_python().is_none() => {
                let choice = plan.choice(&request, None);
                let fix = Fix::new(Action::Install, choice.to_string(), choice.command.clone());
                return (Some(choice), fix);
            }
            Ok(plan) => Some(plan.fix(&request)),
            Err(_) => ways::without_a_plan(&request, self.family)
                .into_iter()
                .next(),
        };
        let fix = match fix {
            Some(fix) => Fix {
                summary: format!("No official build runs. {}", fix.summary),
                ..fix
            },
            None => {
                let summary = format!("No build of {} is known to run", self.family.lead());
                Fix::new(Action::Advice, summary, None)
            }
        };
        (None, fix)
    }
}

/// What the planner makes of the whole installation on these machines. `None` if it has no plan that keeps every package.
fn planned(found: &Found, machines: &[Machine]) -> Option<Fix> {
    let (report, _) = found.report(machines);
    if report.verdict.runs() {
        return Some(Fix::new(Action::Advice, "It runs there as it is", None));
    }
    let first = report
        .findings
        .into_iter()
        .find(|own| own.severity == Severity::Error)?;
    let is_a_plan = |fix: &Fix| {
        matches!(fix.action, Action::Install | Action::InstallElsewhere) && fix.command.is_some()
    };
    first
        .fixes
        .into_iter()
        .next()
        .filter(|fix| is_a_plan(fix) && fix.breaks.is_empty())
}

/// Runs of machines that one plan serves. A build serves a range of GPUs, and `machines` go by capability.
fn served_by_plans(found: &Found, machines: &[Machine]) -> Vec<Vec<usize>> {
    let mut runs = Vec::new();
    let mut start = 0;
    while start < machines.len() {
        let end = (start + 1..=machines.len())
            .rfind(|&end| planned(found, &machines[start..end]).is_some());
        runs.extend(end.map(|end| (start..end).collect()));
        start = end.unwrap_or(start + 1);
    }
    runs
}

pub(super) fn fewest(
    found: &Found,
    report: &Report,
    machines: &[Machine],
    options: &Options,
) -> Result<Vec<FleetBuild>> {
    let published = Published::in_report(found, report, machines, options)?;
    let can_be_planned = matches!(&found.installations[..], [only] if [TargetKind::Environment, TargetKind::Requirements].contains(&only.kind));
    // The catalog has every build of a family, so for that alone nothing has to be tried.
    let is_a_family = report
        .packages
        .iter()
        .all(|package| Family::of(&package.name).is_some());
    let asks_the_planner = can_be_planned && !is_a_family;
    let targets: Vec<_> = machines
        .iter()
        .map(|machine| super::with_every_chip(machine).as_target())
        .collect();
    let mut by_platform: BTreeMap<Platform, Vec<usize>> = BTreeMap::new();
    for (place, machine) in machines.iter().enumerate() {
        if !machine.gpus.is_empty() && machine.gpus.iter().all(|gpu| !gpu.cc.is_empty()) {
            by_platform
                .entry(
                    machine
                        .platform
                        .or(options.platform)
                        .unwrap_or(Platform::host()),
                )
                .or_default()
                .push(place);
        }
    }
    let mut offers: Vec<Members> = Vec::new();
    for places in by_platform.values() {
        let own: Vec<_> = places.iter().map(|&place| targets[place].clone()).collect();
        let served = match &published {
            _ if asks_the_planner
                && let runs = served_by_plans(found, &own)
                && !runs.is_empty() =>
            {
                runs
            }
            Some(published) => {
                survey::machines_served(published.family, &published.request_for(&own))
            }
            None => served_by_toolkits(&own)?,
        };
        // Those that nothing serves share one entry for each kind of GPU.
        let all_served: BTreeSet<_> = served.iter().flatten().collect();
        let mut unserved: BTreeMap<&[ComputeCapability], Vec<usize>> = BTreeMap::new();
        for index in (0..own.len()).filter(|index| !all_served.contains(index)) {
            unserved
                .entry(&machines[places[index]].gpus[0].cc)
                .or_default()
                .push(index);
        }
        for indexes in served
            .iter()
            .chain(unserved.values())
            .filter(|indexes| !indexes.is_empty())
        {
            offers.push(indexes.iter().map(|&index| places[index]).collect());
        }
    }
    let mut builds = Vec::new();
    for members in cover(offers) {
        let own: Vec<_> = members
            .iter()
            .map(|&place| targets[place].clone())
            .collect();
        let (mut choice, mut fix) = match &published {
            Some(published) => published.build_for(&own),
            None => (None, from_source(&own)?),
        };
        // An environment has more in it than the family, and its own installer.
        let is_an_environment = found
            .installations
            .iter()
            .all(|own| own.kind == TargetKind::Environment);
        if (asks_the_planner || can_be_planned && is_an_environment)
            && let Some(whole) = planned(found, &own)
        {
            choice = choice.filter(|_| is_a_family);
            fix = whole;
        }
        let real: Vec<_> = members
            .iter()
            .map(|&place| machines[place].clone())
            .collect();
        if !advice::have_drivers(&real) {
            fix.summary += ". First, each of these nodes needs a driver that supports its GPU";
        }
        builds.push(FleetBuild {
            placement: None,
            groups: members.into_iter().collect(),
            choice,
            fix,
        });
    }
    Ok(builds)
}

/// For each toolkit, the places of the machines that it can build for.
fn served_by_toolkits(machines: &[Machine]) -> Result<Vec<Vec<usize>>> {
    let mut served: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (place, machine) in machines.iter().enumerate() {
        for toolkit in CompileTargets::new(std::slice::from_ref(machine), false)?.serving() {
            served.entry(toolkit.version).or_default().push(place);
        }
    }
    Ok(served.into_values().collect())
}

fn from_source(machines: &[Machine]) -> Result<Fix> {
    let targets = CompileTargets::new(machines, false)?;
    let best = targets
        .serving()
        .max_by_key(|toolkit| targets.preference(toolkit, None));
    let (Some(best), Some(range)) = (best, range_in_words(targets.serving())) else {
        return Ok(Fix::new(
            Action::Advice,
            "No known toolkit compiles for these GPUs and drivers",
            None,
        ));
    };
    let mut command = Command::run("kernelfit build SOURCE").with_gpus(targets.capabilities());
    if machines.iter().any(|machine| machine.driver.is_some()) {
        command = command.with("--cuda").with(best.version.to_string());
    }
    Ok(Fix::new(
        Action::Build,
        format!("Build it with {range}"),
        command.to_string(),
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_smaller_cover_exists(offers in prop::collection::vec(prop::collection::btree_set(0..7usize, 1..4), 1..7)) {
            let (all, parts): (Members, _) = (offers.iter().flatten().copied().collect(), cover(offers.clone()));
            prop_assert_eq!(parts.iter().map(Members::len).sum::<usize>(), all.len());
            prop_assert!(parts.iter().all(|part| offers.iter().any(|offer| offer.is_superset(part))));
            let covers = |mask: &usize| offers.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1).flat_map(|(_, offer)| offer).copied().collect::<Members>() == all;
            prop_assert_eq!((0..1 << offers.len()).filter(covers).map(usize::count_ones).min(), Some(parts.len() as u32));
        }
    }
}
