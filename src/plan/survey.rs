//! Judges every build of a family, without choosing among them: for `resolve --all`, and to split a fleet.

use super::Request;
use crate::catalog::builds::{self, Build};
use crate::catalog::dependencies::{Dependencies, nothing_else};
use crate::catalog::family::Family;
use crate::error::{Error, ErrorKind, Result};
use crate::model::installation::Installation;
use crate::model::package::Package;
use crate::model::requirement::{bounds, title, within};
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::rules::installation::Judge;
use crate::words::list;
use crate::{BuildVerdict, Machine};

/// The builds with CUDA for the request's platform, the newest first.
fn all(family: &Family, request: &Request) -> impl Iterator<Item = &'static Build> + use<> {
    let platform = request.want().platform;
    builds::of(family.lead())
        .filter(move |build| build.platform == platform && build.variant != Variant::Cpu)
}

/// Those within the wanted bounds. A companion without bounds may be missing from them.
pub(super) fn within_bounds(family: &Family, request: &Request) -> Vec<&'static Build> {
    let mut builds: Vec<_> = all(family, request).collect();
    for root in &request.wanted {
        let bounds = bounds(root);
        builds.retain(|build| match build.version_of(root.name.as_ref()) {
            Some(version) => {
                within(&bounds, &version)
                    && Variant::pinned_by(&bounds).is_none_or(|own| own == build.variant)
            }
            None => bounds.is_empty(),
        });
    }
    builds
}

/// An error if no build at all is within the wanted bounds.
pub(crate) fn check_bounds(family: &Family, request: &Request) -> Result<()> {
    if !within_bounds(family, request).is_empty() {
        return Ok(());
    }
    let mut ranges = Vec::new();
    for root in &request.wanted {
        let versions =
            || all(family, request).filter_map(|build| build.version_of(root.name.as_ref()));
        if let (Some(oldest), Some(newest)) = (versions().min(), versions().max()) {
            ranges.push(format!("{} {oldest} to {newest}", root.name));
        }
    }
    let mut hint = format!("known for it: {}", list(ranges, "and"));
    if !family.companions().is_empty() {
        hint += &format!(
            ". Each {} goes with one {}",
            list(family.companions(), "and"),
            family.lead()
        );
    }
    let asked = list(request.wanted.iter().map(title), "and");
    let message = format!(
        "no CUDA build for {} matches {asked}",
        request.want().platform
    );
    Err(Error::of_kind(ErrorKind::NotFound, message).with_hint(hint))
}

/// These packages with the libraries that they depend on.
pub(super) fn installed(packages: Vec<Package>, want: &Want) -> Installation {
    let mut installation = Installation::of(packages);
    let dependencies = Dependencies {
        want,
        pins: &[],
        read: &nothing_else,
    };
    dependencies.add_to(&mut installation, Vec::new());
    installation
}

/// The wanted packages of an official wheel that comes for the Python. `None` if it lacks one of them.
pub(super) fn wanted_of(build: &Build, request: &Request, want: &Want) -> Option<Vec<Package>> {
    let mut packages = Vec::new();
    for root in &request.wanted {
        let name = root.name.as_ref();
        if !build.channel.is_official_wheel() || !build.installs(name, want) {
            return None;
        }
        packages.push(build.package(name)?);
    }
    Some(packages)
}

/// Every build within the bounds, by its lead alone.
pub(crate) fn verdicts(family: &Family, request: &Request) -> Vec<BuildVerdict> {
    let want = request.want();
    let targets = request.targets();
    let mut rows = Vec::new();
    for build in within_bounds(family, request) {
        let installation = installed(Vec::from_iter(build.package(build.name())), &want);
        rows.push(BuildVerdict {
            name: build.name().to_owned(),
            version: build.version.to_string(),
            variant: build.variant.to_string(),
            channel: build.channel,
            verdict: Judge::new(&installation).verdict(&targets),
            evidence: installation.packages[0].evidence,
            installs: build.installs(build.name(), &want),
        });
    }
    rows
}

/// For each official wheel that installs, the places of the machines on which it runs.
pub(crate) fn machines_served(family: &Family, request: &Request) -> Vec<Vec<usize>> {
    let mut want = request.want();
    want.glibc = None;
    let targets = request.targets();
    let mut served = Vec::new();
    for build in within_bounds(family, request) {
        let Some(packages) = wanted_of(build, request, &want) else {
            continue;
        };
        let installation = installed(packages, &want);
        let judge = Judge::new(&installation);
        let glibc = build.glibc();
        let serves = |machine: &Machine| {
            want.glibc_on(machine).is_none_or(|own| glibc <= Some(own))
                && judge.verdict(std::slice::from_ref(machine)).runs()
        };
        served.push(
            (0..targets.len())
                .filter(|place| serves(&targets[*place]))
                .collect(),
        );
    }
    served
}
