//! `resolve` for members of one family, of which the catalog has every build.

use super::notes_on;
use crate::catalog::builds;
use crate::catalog::family::Family;
use crate::error::Result;
use crate::model::facts::CAPABILITIES;
use crate::model::requirement::{bounds, within};
use crate::plan::ways::{JETSON_WHEELS, Ways};
use crate::plan::{self, NoPlan, Plan, Planner, Request, catalog, survey};
use crate::rules::driver::Device;
use crate::rules::package::Subject;
use crate::sources::freshness;
use crate::sources::index::Index;
use crate::sources::open::Sources;
use crate::sources::releases::IndexReleases;
use crate::{Channel, InstallFormat, Resolution, ResolveRequest};

pub(super) fn answer(
    request: &Request,
    family: &Family,
    form: &ResolveRequest,
    sources: &Sources,
    resolution: &mut Resolution,
) -> Result<()> {
    // In a conda environment, a wheel serves where no conda package does.
    let is_conda = form.format == Some(InstallFormat::Conda)
        || request.base.installer.is_conda() && catalog::among_conda_s(request).is_ok();
    let planner: &Planner = if is_conda {
        &catalog::among_conda_s
    } else {
        &catalog::among_wheels
    };
    let mut plan = None;
    if !is_conda {
        plan = with_a_newer_release(request, family, sources.index()?, &mut resolution.notes);
    }
    if plan.is_none() {
        survey::check_bounds(family, request)?;
        plan = planner(request).ok();
    }
    if is_conda {
        let note = "The catalog has only some of conda-forge's builds, so a newer one, or one for another Python, may exist.";
        resolution.notes.push(note.to_owned());
    }
    if request.is_for_a_jetson() {
        resolution.notes.push(format!("{JETSON_WHEELS}."));
    }
    if let Some(plan) = plan {
        resolution.choice = Some(plan.choice(request, form.format));
        resolution.notes.extend(notes_on(&plan, request));
    }
    let pick = resolution.choice.clone();
    let ways = Ways {
        request,
        planner,
        format: form.format,
        pick: pick.as_ref(),
    };
    resolution.limits.extend(ways.gpu_limit(family, is_conda));
    resolution
        .limits
        .extend(ways.limits().into_iter().map(|(limit, _)| limit));
    add_other_sources(&ways, family, is_conda, resolution);
    resolution.builds = form.all.then(|| survey::verdicts(family, request));
    Ok(())
}

/// Builds from elsewhere, retargeting, and compiling.
pub(super) fn add_other_sources(
    ways: &Ways,
    family: &Family,
    is_conda: bool,
    resolution: &mut Resolution,
) {
    resolution.elsewhere = ways
        .elsewhere(is_conda)
        .into_iter()
        .map(|(choice, _)| choice)
        .collect();
    resolution.by_retargeting = ways.by_retargeting(family);
    if ways.pick.is_none() {
        resolution.from_source = ways.source_build(family);
    }
}

/// A plan from the index, if that has a release which came out after the catalog was made, and the plan takes it.
fn with_a_newer_release(
    request: &Request,
    family: &Family,
    index: &Index,
    notes: &mut Vec<String>,
) -> Option<Plan> {
    let lead = family.lead();
    if index.fetcher.options.offline || has_dropped_a_gpu(request, family) {
        return None;
    }
    let newer = freshness::newer_release(index, lead)
        .filter(|newer| within(&bounds(&request.wanted[0]), newer))?;
    let mut request = request.clone();
    let is_new = format!("{lead}>{}", crate::catalog::lookup::newest_known(lead)?);
    request
        .project
        .constraints
        .extend(crate::model::requirement::parse(&is_new).ok());
    match plan::plan(&request, &IndexReleases::new(index, &[], &[])) {
        Ok(plan) => return Some(plan),
        Err(NoPlan::Failed(error)) => {
            notes.push(format!(
                "{lead} {newer} is newer than the catalog and was left out: {error}."
            ));
        }
        Err(reason) => log::debug!("{lead} {newer} is passed over: {reason}"),
    }
    None
}

/// A GPU that the last known release is already too new for is not worth a download: none has ever come back.
fn has_dropped_a_gpu(request: &Request, family: &Family) -> bool {
    let platform = request.want().platform;
    let last = builds::of(family.lead())
        .find(|build| build.channel == Channel::Default && build.platform == platform);
    let Some(last) = last.and_then(|build| build.package(build.name())) else {
        return false;
    };
    let subject = Subject::new(&last, &[]);
    let mut all = CAPABILITIES.iter().map(|row| row.cc);
    let oldest = all.find(|&cc| subject.assess(&Device::newest(cc)).verdict.runs());
    request.capabilities().first().copied() < oldest
}
