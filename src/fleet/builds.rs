//! The fewest builds that serve a whole fleet: published ones for torch, and toolkits to build with for the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::catalog::TORCH_FAMILY;
use crate::error::Result;
use crate::flags::demand::Demand;

use crate::model::known;
use crate::words::{gpu_flags, range_in_words};
use crate::{Choice, Fix, Machine, Options, Report, ResolveRequest};

/// One build, and the groups of nodes that it is for.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FleetBuild {
    /// Places in `groups`.
    pub groups: Vec<usize>,
    /// The published build of torch, if there is one.
    pub choice: Option<Choice>,
    /// How to get it, or else what can be done for these nodes.
    #[serde(flatten)]
    pub fix: Fix,
}

type Members = BTreeSet<usize>;

/// The fewest of `offers` that hold all their members, without overlap.
fn cover(offers: impl IntoIterator<Item = Members>) -> Vec<Members> {
    fn search(left: &Members, offers: &[&Members], limit: usize) -> Option<Vec<Members>> {
        let Some(last) = left.last() else { return Some(Vec::new()) };
        offers.iter().filter(|offer| limit > 0 && offer.contains(last)).find_map(|offer| {
            let mut rest = search(&(left - offer), offers, limit - 1)?;
            rest.push(left & offer);
            Some(rest)
        })
    }
    let distinct: BTreeSet<_> = offers.into_iter().collect();
    let largest: Vec<_> = distinct
        .iter()
        .filter(|offer| !distinct.iter().any(|other| other != *offer && other.is_superset(offer)))
        .collect();
    let all = distinct.iter().flatten().copied().collect();
    (0..=largest.len()).find_map(|limit| search(&all, &largest, limit)).unwrap_or_default()
}

pub(super) fn fewest(report: &Report, machines: &[Machine], options: &Options) -> Result<Vec<FleetBuild>> {
    let known =
        |machine: &&Machine| !machine.gpus.is_empty() && machine.gpus.iter().all(|gpu| !gpu.cc.is_empty());
    let usable: Vec<_> = (0..machines.len()).filter(|&place| known(&&machines[place])).collect();
    let of = |members: &Members| {
        members.iter().map(|&place| super::with_every_chip(&machines[place]).as_target()).collect::<Vec<_>>()
    };
    let names: Vec<_> = TORCH_FAMILY
        .into_iter()
        .filter(|name| report.packages.iter().any(|package| known::canonical(&package.name) == *name))
        .collect();
    let options = Options { offline: true, ..options.clone() };
    let resolve = |members: &Members, all| {
        crate::resolve(
            &names,
            &of(members),
            &options,
            &ResolveRequest { all, format: Some(crate::InstallFormat::Pip) },
        )
    };

    let mut offers: BTreeMap<String, Members> = BTreeMap::new();
    for &place in &usable {
        let alone = Members::from([place]);
        let serving: Vec<_> = if names.is_empty() {
            let demand = Demand::new(&of(&alone), false)?;
            demand.serving().map(|toolkit| toolkit.version.to_string()).collect()
        } else {
            let builds = resolve(&alone, true)
                .ok()
                .and_then(|resolution| resolution.builds)
                .unwrap_or_default()
                .into_iter();
            builds
                .filter(|build| build.installs && build.verdict.runs() && build.channel.is_official_wheel())
                .map(|build| format!("{}+{}", build.version, build.variant))
                .collect()
        };
        let platform = machines[place].platform.or(options.platform).unwrap_or(crate::Platform::HOST);
        // Those that nothing serves share one entry for each kind of GPU.
        let unserved = serving.is_empty().then(|| format!("none for {:?}", machines[place].gpus[0].cc));
        for key in serving.into_iter().chain(unserved) {
            offers.entry(format!("{key} {platform}")).or_default().insert(place);
        }
    }
    let build = |members: Members| {
        let (choice, fix) = if names.is_empty() {
            (None, from_source(&of(&members))?)
        } else {
            published(resolve(&members, false).ok())
        };
        Ok(FleetBuild { groups: members.into_iter().collect(), choice, fix })
    };
    cover(offers.into_values()).into_iter().map(build).collect()
}

fn published(resolution: Option<crate::Resolution>) -> (Option<Choice>, Fix) {
    let other_way = |resolution: &crate::Resolution| {
        resolution
            .by_retargeting
            .clone()
            .or_else(|| crate::resolve::advise::fixes(resolution).into_iter().next())
    };
    match resolution.as_ref().map(|resolution| (&resolution.choice, resolution)) {
        Some((Some(choice), _)) => {
            (Some(choice.clone()), Fix { summary: choice.to_string(), command: Some(choice.command.clone()) })
        }
        Some((None, resolution)) if let Some(fix) = other_way(resolution) => {
            (None, Fix { summary: format!("No official build runs. {}", fix.summary), ..fix })
        }
        _ => (None, Fix { summary: "No build of torch is known to run".into(), command: None }),
    }
}

fn from_source(machines: &[Machine]) -> Result<Fix> {
    let demand = Demand::new(machines, false)?;
    let gpus = gpu_flags(demand.capabilities());
    let knows_a_driver = machines.iter().any(|machine| machine.driver.is_some());
    Ok(match demand.serving().next_back().zip(range_in_words(demand.serving())) {
        Some((newest, range)) => {
            let toolkit = if knows_a_driver { format!(" --cuda {}", newest.version) } else { String::new() };
            Fix {
                summary: format!("Build it with {range}"),
                command: Some(format!("kernelfit build SOURCE{gpus}{toolkit}")),
            }
        }
        None => Fix { summary: "No known toolkit compiles for these GPUs and drivers".into(), command: None },
    })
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
