//! Measures a release that came out after the catalog was made.

use pep440_rs::{Version, VersionSpecifier, VersionSpecifiers};

use crate::Channel;
use crate::catalog::builds::Build;
use crate::choose::{Relaxed, Search};
use crate::error::{Error, Result};
use crate::model::facts::CAPABILITIES;
use crate::model::package::Package;
use crate::model::requirement::within;
use crate::model::variant::Variant;
use crate::rules::driver::Device;
use crate::rules::package::{Subject, cuda_of};
use crate::sources::expand::Expander;
use crate::sources::freshness;

/// Returns a note if there is such a release and it could not be read.
pub(super) fn add_newer_release(search: &mut Search, expander: &Expander) -> Option<String> {
    let lead = search.family.lead();
    let newer = freshness::newer_release(expander.index, lead)?;
    if search
        .wanted
        .iter()
        .any(|(name, bounds)| name == lead && !within(bounds, &newer))
    {
        return None;
    }
    if has_dropped_a_gpu(search) {
        log::debug!("{lead} {newer} is passed over: the release before it has dropped the GPU");
        return None;
    }
    match measure_release(search, expander, &newer) {
        Ok(build) => {
            search.add_newest(build);
            None
        }
        Err(error) => Some(format!(
            "{lead} {newer} is newer than the catalog and was left out: {error}."
        )),
    }
}

/// A GPU that the last known release is already too new for is not worth a download: none has ever come back.
fn has_dropped_a_gpu(search: &Search) -> bool {
    let last = search
        .builds()
        .find(|build| build.channel == Channel::Default);
    let Some(last) = last.and_then(|build| build.package(build.name())) else {
        return false;
    };
    let subject = Subject::new(&last, &[]);
    let oldest = CAPABILITIES
        .iter()
        .map(|row| row.cc)
        .find(|&cc| subject.assess(&Device::newest(cc)).verdict.runs());
    Device::all(&search.machines)
        .iter()
        .any(|device| Some(device.cc) < oldest)
}

fn measure_release(search: &Search, expander: &Expander, version: &Version) -> Result<Build> {
    let (index, want, lead) = (expander.index, expander.want.eased(), search.family.lead());
    let mut build = Build::new(
        search.family,
        version,
        Variant::Other,
        want.platform,
        Channel::Default,
    );
    let mut members = Vec::new();
    for name in search.names(&build, Relaxed::NOTHING) {
        let bounds = if name == lead {
            VersionSpecifier::equals_version(version.clone()).into()
        } else {
            VersionSpecifiers::empty()
        };
        let wheel = index.choose(name, &bounds, &want)?.wheel;
        let package = Package {
            published: true,
            ..index.fetcher.inventory(&wheel.link)?
        };
        if package
            .dependency_on(lead)
            .is_some_and(|need| !within(&need.bounds(), version))
        {
            return Err(Error::new(format!("there is no {name} for it yet")));
        }
        let listed = freshness::listed(&index.wheels(name)?, &wheel.name.version, want.platform);
        members.push((
            listed.ok_or_else(|| Error::new(format!("that {name} is yanked")))?,
            package,
        ));
    }
    build.variant = Variant::built_with(cuda_of(&members[0].1));
    build.fresh = Some(members.into());
    Ok(build)
}
