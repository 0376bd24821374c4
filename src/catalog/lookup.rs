//! Answers a requirement from the catalog, where the catalog knows what pip would take.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifiers};
use url::Url;

use super::builds::{self, Build};
use super::declared;
use super::family::Family;
use super::store::{DEFAULT_INDEX, MEASURED};
use crate::model::known;
use crate::model::package::Package;
use crate::model::requirement::{is_pinned, within};
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::{Channel, CudaVersion, Evidence, Platform};

/// Which of the catalog's indexes the user installs from.
#[derive(Clone, Debug)]
pub(crate) struct Indexes {
    pub default: bool,
    pub variants: Vec<Variant>,
}

impl Indexes {
    pub const DEFAULT: Self = Self {
        default: true,
        variants: Vec::new(),
    };
}

/// The rest of an address that lies on a publisher's own index.
pub(crate) fn on_publishers_index(address: &str) -> Option<&str> {
    known::all_publishing().find_map(|publishing| address.strip_prefix(publishing.index.as_ref()?))
}

/// The variant that such an address serves.
pub(crate) fn variant_at(index: &Url) -> Option<Variant> {
    Variant::parse(on_publishers_index(index.as_str())?.trim_matches('/'))
}

/// The newest release of a package that the catalog has heard of.
pub(crate) fn newest_known(name: &str) -> Option<&'static Version> {
    let measured = MEASURED
        .rows
        .iter()
        .filter(|row| row.origin.channel == DEFAULT_INDEX)
        .map(|row| &row.origin.listed);
    MEASURED
        .listed
        .iter()
        .chain(measured)
        .filter(|listed| listed.name == name)
        .map(|listed| &listed.version)
        .max()
}

/// The names that `resolve` can answer for from the catalog alone.
pub fn package_names() -> Vec<&'static str> {
    let mut names: Vec<_> = MEASURED
        .rows
        .iter()
        .map(|row| row.origin.listed.name.as_str())
        .collect();
    names.extend(known::package_names().filter(|name| !known::spellings(name).is_empty()));
    names.sort_unstable();
    names.dedup();
    names
}

/// Whether it is one of the common packages that hold no GPU code and require none that does.
pub(crate) fn is_ordinary(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        let rows = include_str!("../../data/catalog/ordinary.txt")
            .lines()
            .filter(|line| !line.starts_with('#'));
        rows.filter_map(|row| row.split(' ').next()).collect()
    });
    NAMES.contains(name) && known::package(name).is_none()
}

/// The hashes of the package's wheels that were measured. An index that lists one of them mirrors the default one.
pub(crate) fn measured_hashes(name: &str) -> HashSet<&'static str> {
    let rows = MEASURED
        .rows
        .iter()
        .filter(|row| row.origin.listed.name == name);
    rows.filter_map(|row| row.origin.sha256.as_deref())
        .collect()
}

/// The releases of a companion that came out with this release of its lead or a later one, newest first.
pub(crate) fn companions_since(
    family: &Family,
    name: &str,
    lead: &Version,
) -> Vec<(Version, Package)> {
    let is_since = |build: &&Build| {
        build.channel.is_official_wheel() && build.version.release() >= lead.release()
    };
    let mut builds: Vec<_> = builds::of(family.lead())
        .filter(is_since)
        .filter_map(|build| Some((build.version_of(name)?, build)))
        .collect();
    // The default index's Linux wheels were all measured, so their requirements are known.
    builds.sort_by_key(|(version, build)| {
        Reverse((
            version.clone(),
            build.channel == Channel::Default,
            build.platform == Platform::LinuxX86_64,
        ))
    });
    builds.dedup_by(|(version, _), (first, _)| version == first);
    builds
        .into_iter()
        .filter_map(|(version, build)| Some((version, build.package(name)?)))
        .collect()
}

/// The releases of NVIDIA's libraries and of run-time compilers that some measured package pins. They exist, although
/// most were not measured.
pub(crate) fn pinned_releases(name: &str, want: &Want) -> Vec<Version> {
    type Pins = HashMap<String, Vec<(Platform, Version)>>;
    static PINS: LazyLock<Pins> = LazyLock::new(|| {
        let mut pins = Pins::new();
        for row in MEASURED
            .rows
            .iter()
            .filter(|row| row.origin.channel == DEFAULT_INDEX)
        {
            for need in row.requires() {
                if let [bound] = &need.bounds()[..]
                    && is_pinned(&bound.clone().into())
                {
                    let pin = (row.origin.listed.platform, bound.version().clone());
                    pins.entry(known::normalise(need.name()))
                        .or_default()
                        .push(pin);
                }
            }
        }
        pins
    });
    if known::vendor_of_wheel(name).is_none() && !super::dependencies::only_compiles(name) {
        return Vec::new();
    }
    let pins = PINS.get(name).into_iter().flatten();
    pins.filter(|(platform, _)| *platform == want.platform)
        .map(|(_, version)| version.clone())
        .collect()
}

/// The versions of the measured releases of a package that install on this system.
pub(crate) fn measured_versions(name: &str, want: &Want) -> Vec<Version> {
    let rows = MEASURED.rows.iter().filter(|row| row.installs(name, want));
    rows.map(|row| row.origin.listed.version.clone()).collect()
}

/// The measured releases of a package that install on this system, the newest first.
pub(crate) fn measured_releases(name: &str, want: &Want) -> Vec<(&'static Version, Package)> {
    let mut releases = Vec::new();
    for row in MEASURED
        .rows
        .iter()
        .rev()
        .filter(|row| row.origin.listed.name == name)
    {
        let version = &row.origin.listed.version;
        let exactly = pep440_rs::VersionSpecifier::equals_version(version.clone()).into();
        if releases.iter().all(|(other, _)| *other != version) {
            releases.extend(
                find(name, &exactly, want, &Indexes::DEFAULT).map(|package| (version, package)),
            );
        }
    }
    releases
}

pub(crate) fn find(
    name: &str,
    bounds: &VersionSpecifiers,
    want: &Want,
    indexes: &Indexes,
) -> Option<Package> {
    if let Some(family) = Family::of(name).filter(|family| family.members.contains(&name)) {
        return find_in_family(family, name, bounds, want, indexes);
    }
    let rows = MEASURED.rows.iter();
    let row = rows.rev().find(|row| {
        let version = &row.origin.listed.version;
        // Of these packages only some releases are here, so an open bound is answered only by the newest.
        indexes.default
            && row.installs(name, want)
            && bounds.contains(version)
            && (is_pinned(bounds) || Some(version) == newest_known(name))
    })?;
    Some(Package {
        evidence: Evidence::Catalog,
        ..row.package().clone()
    })
}

fn find_in_family(
    family: &Family,
    name: &str,
    bounds: &VersionSpecifiers,
    want: &Want,
    indexes: &Indexes,
) -> Option<Package> {
    let pinned = Variant::pinned_by(bounds);
    let is_on_an_index = |build: &&Build| match (&pinned, build.channel) {
        (Some(variant), channel) => {
            build.variant == *variant && channel.is_official_wheel() && channel != Channel::Default
        }
        (None, Channel::Default) => indexes.default,
        (None, channel) => {
            channel == Channel::OWN_INDEX && indexes.variants.contains(&build.variant)
        }
    };
    let builds = builds::of(family.lead())
        .filter(|build| build.platform == want.platform)
        .filter(is_on_an_index);
    let offers = builds.filter_map(|build| {
        Some((
            build
                .version_of(name)
                .filter(|version| within(bounds, version))?,
            build,
        ))
    });
    // For pip a local version beats the plain one. Among equals the first, which is for the newest lead,
    // stands.
    let (version, build) = offers
        .filter(|(_, build)| build.installs(name, want))
        .rev()
        .max_by_key(|(version, build)| (version.clone(), build.is_tagged()))?;

    // A listed release that no build accounts for may be the one that pip takes.
    let mut listed = MEASURED.listed.iter().filter(|listed| {
        listed.name == name && listed.platform == want.platform && listed.version > version
    });
    let passed_over = listed.any(|listed| {
        bounds.contains(&listed.version)
            && want.python.is_none_or(|python| listed.serves(python))
            && want.glibc.is_none_or(|glibc| listed.glibc <= Some(glibc))
    });
    if passed_over && build.channel == Channel::Default {
        None
    } else {
        build.package(name)
    }
}

/// A dependency of a catalogued package that was not measured: one of NVIDIA's libraries, or a run-time
/// compiler.
pub(crate) fn declare_dependency(
    name: &str,
    bounds: &VersionSpecifiers,
    cuda: Option<CudaVersion>,
    platform: Platform,
) -> Option<Package> {
    let libraries = match known::vendor_of_wheel(name) {
        Some(vendor) => vec![declared::vendor_library(vendor, platform, cuda?, None)],
        None => known::package(name)?
            .compiles
            .as_ref()
            .map(|_| Vec::new())?,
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
