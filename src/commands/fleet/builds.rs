//! The fewest builds that serve a whole fleet: published ones where the catalog has them, and toolkits to
//! build with for the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::catalog::dependencies::nothing_else;
use crate::catalog::family::{FAMILIES, Family};
use crate::choose::{Chooser, Wanted};
use crate::error::Result;
use crate::model::installation::Installation;
use crate::model::known;
use crate::report::action::Action;
use crate::report::command::Command;
use crate::report::words::range_in_words;
use crate::rules::compile::CompileTargets;
use crate::sources::open::Sources;
use crate::{
    Choice, ComputeCapability, Fix, InstallFormat, Machine, Options, Platform, Report, fixes,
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
struct Published {
    family: &'static Family,
    wanted: Wanted,
    destination: Installation,
}

impl Published {
    fn in_report(report: &Report, machines: &[Machine], options: &Options) -> Result<Option<Self>> {
        let names: BTreeSet<_> = report
            .packages
            .iter()
            .map(|package| known::canonical(&package.name))
            .collect();
        let is_reported =
            |family: &&Family| family.members.iter().any(|member| names.contains(*member));
        let Some(family) = FAMILIES.iter().find(is_reported) else {
            return Ok(None);
        };
        let own = names
            .into_iter()
            .filter(|name| family.members.contains(&name.as_str()));
        let wanted = own
            .map(|name| (name, pep440_rs::VersionSpecifiers::empty()))
            .collect();
        let (sources, mut destination) = (
            Sources::new(options, machines),
            Installation::of(Vec::new()),
        );
        sources.set_destination(&mut destination, sources.environment()?);
        // Each build is for the platform of its own nodes.
        destination.interpreter.platform = options.platform;
        Ok(Some(Self {
            family,
            wanted,
            destination,
        }))
    }

    fn chooser(&self, machines: &[Machine]) -> Result<Chooser<'static>> {
        let mut chooser = Chooser::new(
            self.family,
            self.wanted.clone(),
            &self.destination,
            machines,
            &nothing_else,
        )?;
        chooser.insist_on(InstallFormat::Pip);
        Ok(chooser)
    }

    fn build_for(&self, machines: &[Machine]) -> Result<(Option<Choice>, Fix)> {
        let mut chooser = self.chooser(machines)?;
        if let Some(choice) = chooser.pick() {
            let fix = choice.fix(choice.to_string());
            return Ok((Some(choice), fix));
        }
        let resolution = chooser.resolution(false);
        let others = fixes::without_a_pick(&resolution, chooser.is_for_a_jetson());
        let fix = match resolution.by_retargeting.or(others.into_iter().next()) {
            Some(fix) => Fix {
                summary: format!("No official build runs. {}", fix.summary),
                ..fix
            },
            None => Fix::new(
                Action::Advice,
                format!("No build of {} is known to run", self.family.lead()),
                None,
            ),
        };
        Ok((None, fix))
    }
}

pub(super) fn fewest(
    report: &Report,
    machines: &[Machine],
    options: &Options,
) -> Result<Vec<FleetBuild>> {
    let published = Published::in_report(report, machines, options)?;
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
            Some(published) => published.chooser(&own)?.search.machines_served(),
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
        let (choice, fix) = match &published {
            Some(published) => published.build_for(&own)?,
            None => (None, from_source(&own)?),
        };
        builds.push(FleetBuild {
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
