//! Answers a requirement from the catalog, where the catalog knows what pip would take.

use std::cmp::Reverse;

use pep440_rs::{Operator, Version, VersionSpecifiers};
use url::Url;

use super::builds::{BUILDS, Build, Channel};
use super::store::{DEFAULT_INDEX, MEASURED};
use super::{PYTORCH_INDEX, TORCH_FAMILY, declared, is_variant};
use crate::model::inventory::Package;
use crate::model::known;
use crate::sources::index::tags::Want;
use crate::{CudaVersion, Evidence, Platform};

/// Which of the catalog's indexes the user installs from.
#[derive(Clone, Debug)]
pub(crate) struct Reach {
    pub default_index: bool,
    pub variants: Vec<String>,
}

/// The variant that an address on PyTorch's index serves.
pub(crate) fn variant_at(index: &Url) -> Option<String> {
    let variant = index.as_str().strip_prefix(PYTORCH_INDEX)?.trim_matches('/');
    is_variant(variant).then(|| variant.to_owned())
}

/// Whether `bounds` name one version.
pub(crate) fn is_exact(bounds: &VersionSpecifiers) -> bool {
    bounds.iter().any(|bound| matches!(bound.operator(), Operator::Equal | Operator::ExactEqual))
}

/// The same, or one series, as `==9.1.*` does.
pub(crate) fn is_pinned(bounds: &VersionSpecifiers) -> bool {
    is_exact(bounds) || bounds.iter().any(|bound| *bound.operator() == Operator::EqualStar)
}

/// The variant in `==2.7.1+cu118`.
pub(crate) fn pinned_variant(bounds: &VersionSpecifiers) -> Option<String> {
    bounds
        .iter()
        .find_map(|bound| bound.version().to_string().split_once('+').map(|(_, local)| local.to_owned()))
}

/// Whether `version` is within `bounds`, whatever variant they name.
pub(crate) fn within(bounds: &VersionSpecifiers, version: &Version) -> bool {
    bounds.iter().all(|bound| {
        if bound.version().is_local() {
            bound.version().clone().without_local() == *version
        } else {
            bound.contains(version)
        }
    })
}

/// The newest release of a package that the catalog has heard of.
pub(crate) fn newest_known(name: &str) -> Option<&'static Version> {
    let measured =
        MEASURED.rows.iter().filter(|row| row.origin.channel == DEFAULT_INDEX).map(|row| &row.origin.listed);
    MEASURED
        .listed
        .iter()
        .chain(measured)
        .filter(|listed| listed.name == name)
        .map(|listed| &listed.version)
        .max()
}

/// The releases of torchvision or torchaudio that came out with this torch or a later one, newest first.
pub(crate) fn companions_since(name: &str, torch: &Version) -> Vec<(Version, Package)> {
    let is_since =
        |build: &&Build| build.channel.is_official_wheel() && build.version.release() >= torch.release();
    let mut builds: Vec<_> =
        BUILDS.iter().filter(is_since).filter_map(|build| Some((build.version_of(name)?, build))).collect();
    // The default index's Linux wheels were all measured, so their requirements are known.
    builds.sort_by_key(|(version, build)| {
        Reverse((version.clone(), build.channel == Channel::Default, build.platform == Platform::LinuxX86_64))
    });
    builds.dedup_by(|(version, _), (first, _)| version == first);
    builds.into_iter().filter_map(|(version, build)| Some((version, build.package(name)?))).collect()
}

pub(crate) fn find(name: &str, bounds: &VersionSpecifiers, want: &Want, reach: &Reach) -> Option<Package> {
    if TORCH_FAMILY.contains(&name) {
        return find_in_family(name, bounds, want, reach);
    }
    let rows = MEASURED.rows.iter().filter(|row| {
        reach.default_index && row.origin.channel == DEFAULT_INDEX && row.origin.listed.name == name
    });
    let row = rows.rev().find(|row| {
        let listed = &row.origin.listed;
        // Of these packages only some releases are here, so an open bound is answered only by the newest.
        let is_pips_choice = is_pinned(bounds) || Some(&listed.version) == newest_known(name);
        let installs = want.python.is_none_or(|python| listed.serves(python))
            && want.glibc.is_none_or(|glibc| listed.glibc <= Some(glibc));
        (listed.platform == want.platform || row.origin.file.ends_with("-any.whl"))
            && bounds.contains(&listed.version)
            && is_pips_choice
            && installs
    })?;
    Some(Package { evidence: Evidence::Catalog, ..row.package().clone() })
}

fn find_in_family(name: &str, bounds: &VersionSpecifiers, want: &Want, reach: &Reach) -> Option<Package> {
    let pinned = pinned_variant(bounds);
    let in_reach = |build: &&Build| match (&pinned, build.channel) {
        (Some(variant), channel) => {
            build.variant == *variant && channel.is_official_wheel() && channel != Channel::Default
        }
        (None, Channel::Default) => reach.default_index,
        (None, channel) => channel == Channel::Pytorch && reach.variants.contains(&build.variant),
    };
    let installs = |build: &Build| {
        want.python.is_none_or(|python| build.serves_python(name, python))
            && want.glibc.is_none_or(|glibc| build.glibc() <= Some(glibc))
    };
    let builds = BUILDS.iter().filter(|build| build.platform == want.platform).filter(in_reach);
    let offers = builds
        .filter_map(|build| Some((build.version_of(name).filter(|version| within(bounds, version))?, build)));
    // For pip a local version beats the plain one. Among equals the first, which is for the newest torch, stands.
    let (version, build) = offers
        .filter(|(_, build)| installs(build))
        .rev()
        .max_by_key(|(version, build)| (version.clone(), build.is_tagged()))?;

    // A listed release that no build accounts for may be the one that pip takes.
    let mut listed = MEASURED
        .listed
        .iter()
        .filter(|listed| listed.name == name && listed.platform == want.platform && listed.version > version);
    let passed_over = listed.any(|listed| {
        bounds.contains(&listed.version)
            && want.python.is_none_or(|python| listed.serves(python))
            && want.glibc.is_none_or(|glibc| listed.glibc <= Some(glibc))
    });
    if passed_over && build.channel == Channel::Default { None } else { build.package(name) }
}

/// A dependency of a catalogued package that was not measured: one of NVIDIA's libraries, or a run-time compiler.
pub(crate) fn declare_dependency(
    name: &str,
    bounds: &VersionSpecifiers,
    cuda: Option<CudaVersion>,
    platform: Platform,
) -> Option<Package> {
    let libraries = match known::vendor_of_wheel(name) {
        Some(vendor) => vec![declared::vendor_library(vendor, platform, cuda?, None)],
        None => known::package(name)?.compiles.as_ref().map(|_| Vec::new())?,
    };
    let version = bounds.first().map(|bound| bound.version().to_string());
    Some(Package {
        name: name.into(),
        version,
        published: true,
        libraries,
        evidence: Evidence::CatalogDeclared,
        ..Package::default()
    })
}
