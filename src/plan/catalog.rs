//! The catalog as a source of releases. It knows every build of a family, and of other packages the releases at
//! which support changes. The page, `explain` and `--offline` plan from it alone.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use pep440_rs::{Version, VersionSpecifier};

use super::releases::{Listing, Offer, Policy, Releases, Source};
use super::{Goal, NoPlan, Outcome, Plan, Request};
use crate::catalog::builds::{self, Build};
use crate::catalog::family::Family;
use crate::catalog::lookup::{self, Indexes};
use crate::error::Result;
use crate::model::index_file::Requires;
use crate::model::package::Package;
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::{Channel, CudaVersion};

pub(crate) const OFFICIAL_WHEELS: &[Channel] =
    &[Channel::Default, Channel::OWN_INDEX, Channel::PytorchLts];

pub(crate) const NOTE: &str = "This plan comes from the catalog alone, which has only some releases of most \
                               packages, and none of their ordinary dependencies.";

/// The catalog, with a family's builds from these channels.
pub(crate) struct Catalog(pub &'static [Channel]);

/// Plans from the catalog. For a new installation in a conda environment, conda's builds come first.
pub(crate) fn plan(request: &Request) -> Outcome {
    if request.base.installer.is_conda()
        && request.base.packages.is_empty()
        && request.family().is_some()
        && let Ok(plan) = among_conda_s(request)
    {
        return Ok(plan);
    }
    among_wheels(request)
}

pub(crate) fn among_wheels(request: &Request) -> Outcome {
    super::plan(request, &Catalog(OFFICIAL_WHEELS))
}

/// conda's channels do not mix, so this is the better of one plan for each.
pub(crate) fn among_conda_s(request: &Request) -> Outcome {
    let forge = super::plan(request, &Catalog(&[Channel::CondaForge]));
    let own = super::plan(request, &Catalog(&[Channel::OWN_CONDA]));
    match (forge, own) {
        (Ok(forge), Ok(own)) if is_better(&own, &forge, request) => Ok(own),
        (Err(NoPlan::Conflict(_)), own) => own,
        (forge, _) => forge,
    }
}

fn is_better(plan: &Plan, other: &Plan, request: &Request) -> bool {
    let (Some(ours), Some(theirs)) = (plan.lead_build(), other.lead_build()) else {
        return false;
    };
    if plan.verdict != other.verdict {
        return plan.verdict < other.verdict;
    }
    match request.near.get(ours.name()) {
        Some(near) if request.goal == Goal::Nearest => {
            let gap = |build: &Build| -> Vec<u64> {
                let pairs = build.version.release().iter().zip(near.release());
                pairs.map(|(own, wanted)| own.abs_diff(*wanted)).collect()
            };
            gap(ours) < gap(theirs)
        }
        _ => ours.version > theirs.version,
    }
}

/// The builds of a member of a family that pass `is_wanted` and install here, the best first.
pub(crate) fn builds_on_offer(
    name: &str,
    want: &Want,
    is_wanted: impl Fn(&Build) -> bool,
) -> Vec<Offer> {
    let Some(family) = Family::of(name).filter(|family| family.members.contains(&name)) else {
        return Vec::new();
    };
    let mut offers = Vec::new();
    let mut seen = HashSet::new();
    for build in builds::of(family.lead()) {
        let is_usable = build.platform == want.platform && build.variant != Variant::Cpu;
        if !is_usable || !is_wanted(build) || !build.installs(name, want) {
            continue;
        }
        let Some(mut version) = build.version_of(name) else {
            continue;
        };
        if build.channel != Channel::Default {
            let label = pep440_rs::LocalSegment::String(build.variant.to_string());
            version = version.with_local(vec![label]);
        }
        if seen.insert(version.clone()) {
            let source = Source::Build(build);
            offers.push(Offer { version, source });
        }
    }
    offers
}

fn measured(name: &str, version: &Version, want: &Want) -> Option<Package> {
    let exactly = VersionSpecifier::equals_version(version.clone()).into();
    lookup::find(name, &exactly, want, &Indexes::DEFAULT)
}

impl Releases for Catalog {
    fn offers(&self, name: &str, want: &Want) -> Result<Listing> {
        if Family::of(name).is_some() {
            let offers = builds_on_offer(name, want, |build| self.0.contains(&build.channel));
            return Ok(Listing::Offers(offers));
        }
        let mut versions = BTreeSet::from_iter(lookup::measured_versions(name, want));
        versions.extend(lookup::pinned_releases(name, want));
        let offers = versions.into_iter().rev().map(|version| Offer {
            version,
            source: Source::Catalog,
        });
        Ok(Listing::Offers(offers.collect()))
    }

    fn requires(&self, name: &str, offer: &Offer, want: &Want) -> Result<Arc<Requires>> {
        let package = measured(name, &offer.version, want).unwrap_or_default();
        Ok(Arc::new(Requires::of(package.requires)))
    }

    fn known_inventory(&self, name: &str, offer: &Offer, want: &Want) -> Option<Package> {
        measured(name, &offer.version, want)
    }

    fn inventory(
        &self,
        name: &str,
        offer: &Offer,
        cuda: Option<CudaVersion>,
        want: &Want,
    ) -> Result<Package> {
        let exactly = VersionSpecifier::equals_version(offer.version.clone()).into();
        let declared = lookup::declare_dependency(name, &exactly, cuda, want.platform);
        Ok(declared.unwrap_or_else(|| Package {
            name: name.to_owned(),
            version: Some(offer.version.to_string()),
            ..Package::default()
        }))
    }

    fn policy(&self) -> Policy {
        Policy {
            is_sparse: true,
            trusts_catalog: true,
            ..Policy::default()
        }
    }
}
