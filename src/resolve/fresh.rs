//! Measures a release that came out after the catalog was made.

use pep440_rs::VersionSpecifiers;

use super::search::{Lifted, Search};
use crate::catalog::builds::{Build, Channel};
use crate::catalog::lookup::within;
use crate::catalog::{freshness, measure, variant_of};
use crate::error::{Error, Result};
use crate::model::inventory::Package;
use crate::rules::driver::Device;
use crate::rules::package::{Subject, cuda_of};
use crate::sources::requirements;

/// Returns a note if there is such a release and it could not be read.
pub(super) fn add_newer_release(search: &mut Search) -> Option<String> {
    let newer = freshness::newer_release(search.installer.index, "torch")?;
    if search.wanted.iter().any(|(name, bounds)| name == "torch" && !within(bounds, &newer))
        || has_dropped_a_gpu(search)
    {
        return None;
    }
    match measure_release(search, &newer) {
        Ok(build) => {
            search.add_newest(build);
            None
        }
        Err(error) => Some(format!("torch {newer} is newer than the catalog and was left out: {error}.")),
    }
}

/// A GPU that the last known release is already too new for is not worth a download: none has ever come back.
fn has_dropped_a_gpu(search: &Search) -> bool {
    let Some(last) = search
        .builds()
        .find(|build| build.channel == Channel::Default)
        .and_then(|build| build.package("torch"))
    else {
        return false;
    };
    let subject = Subject::new(&last, &[]);
    let oldest = crate::model::facts::CAPABILITIES
        .iter()
        .map(|row| row.cc)
        .find(|&cc| subject.assess(&Device::newest(cc)).verdict.runs());
    search.machines[0]
        .iter()
        .flat_map(|machine| &machine.gpus)
        .flat_map(|gpu| &gpu.cc)
        .any(|&cc| Some(cc) < oldest)
}

fn measure_release(search: &Search, version: &pep440_rs::Version) -> Result<Build> {
    let (index, want) = (search.installer.index, search.installer.want.eased());
    let mut build = Build {
        version: version.clone(),
        variant: String::new(),
        platform: want.platform,
        channel: Channel::Default,
        declared: None,
        fresh: None,
    };
    let mut members = Vec::new();
    for name in search.names(&build, Lifted::NOTHING) {
        let bounds = if name == "torch" {
            requirements::bounds(&requirements::parse(&format!("torch=={version}"))?)
        } else {
            VersionSpecifiers::empty()
        };
        let (wheel, _) = index.choose(name, &bounds, &want)?;
        let package = Package { published: true, ..index.fetcher.inventory(&wheel.link)? };
        let mut needs = package.requires.iter().filter_map(|text| requirements::parse_declared(text));
        if needs.any(|need| need.name.as_ref() == "torch" && !requirements::bounds(&need).contains(version)) {
            return Err(Error::new(format!("there is no {name} for it yet")));
        }
        members.extend(
            measure::listed(&index.wheels(name)?, &wheel.name.version, want.platform)
                .map(|listed| (listed, package)),
        );
    }
    build.variant = variant_of(members.first().and_then(|(_, torch)| cuda_of(torch)));
    build.fresh = Some(members.into());
    Ok(build)
}
