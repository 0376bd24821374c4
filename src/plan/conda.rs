//! Plans for what conda has installed. pip must not touch those packages, and conda's own solver works out the rest.
//!
//! Every package stays on the channel that it came from. The catalog has all of the publisher's own channel, but only
//! a few builds of the others, so there conda is given bounds, and `fix` judges the build that conda picks.

use super::catalog::{self, Catalog};
use super::demands::Demands;
use super::{Plan, Request, Step};
use crate::catalog::family::Family;
use crate::model::installation::Installation;
use crate::model::known::{self, normalise};
use crate::model::library_names::LibraryName;
use crate::model::package::Package;
use crate::report::command::CondaInstall;
use crate::rules::compile::CompileTargets;
use crate::rules::installation::Judge;
use crate::{Barrier, Channel, Verdict};

/// `None` if no package of conda's is at fault, or nothing is known to help it.
pub(super) fn plan(request: &Request, judge: &Judge, demands: &Demands) -> Option<Plan> {
    let base = &request.base;
    let is_conda_s =
        |package: &Package| base.installer_of(package).is_conda() && !request.keeps(package);
    if !base.packages.iter().any(is_conda_s) {
        return None;
    }
    let mut install = CondaInstall::default();
    let mut reason = "a file is damaged or gone".to_owned();
    // The installation as it will be: whole, and with all that the loader looks for.
    let mut after = base.clone();
    for package in after
        .packages
        .iter_mut()
        .filter(|package| is_conda_s(package))
    {
        package.loading = None;
        if demands.reinstalls.contains(&normalise(&package.name)) {
            install.specs.extend(spec_of(package));
            install.channels.push(channel_of(package));
            install.reinstall = true;
            install.driver_cuda = request.assumed_cuda();
            package.unreadable.clear();
        }
    }
    if !install.reinstall {
        for (user, row) in demands
            .libraries
            .iter()
            .filter(|(user, _)| is_conda_s(user))
        {
            for spec in [
                library_spec(row),
                format!("cuda-version={}", row.cuda.major),
            ] {
                if !install.specs.contains(&spec) {
                    install.specs.push(spec);
                }
            }
            install.channels.push(channel_of(user));
            install.driver_cuda = request.assumed_cuda();
            reason = format!("{} needs it", user.name);
        }
    }
    install.channels.dedup();

    // A build without code for the GPU is not worth putting back.
    let whole = Judge::new(&after);
    for &place in &whole.reported {
        let package = &after.packages[place];
        let fails = whole
            .verdict_of(place, &request.targets())
            .is_some_and(Verdict::is_no);
        let has_lost_its_code = install.reinstall && package.libraries.is_empty();
        if let Some(family) = Family::of(&package.name)
            && fails
            && is_conda_s(package)
            && !has_lost_its_code
        {
            return another_build(request, judge, family, package);
        }
    }
    if install.specs.is_empty() {
        return None;
    }
    // What a lost file held is not known until it is back.
    if install.reinstall && whole.verdict(&request.targets()).is_no() {
        after = base.clone();
    }
    Some(Plan::judged(
        vec![Step::Conda(install, reason)],
        after,
        request,
    ))
}

fn channel_of(package: &Package) -> String {
    package
        .conda_channel
        .clone()
        .unwrap_or("conda-forge".to_owned())
}

/// Another build of the family of `failing`.
fn another_build(
    request: &Request,
    judge: &Judge,
    family: &Family,
    failing: &Package,
) -> Option<Plan> {
    let reason = format!("{} does not run", failing.title());
    let anew = request.for_family(judge, family);
    let lead = request.base.package(family.lead()).unwrap_or(failing);
    let known = match lead.conda_channel.as_deref().map(Channel::of_conda) {
        None => catalog::among_conda_s(&anew).ok(),
        Some(Some(Channel::OWN_CONDA)) => super::plan(&anew, &Catalog(&[Channel::OWN_CONDA])).ok(),
        Some(_) => {
            let install = within_bounds(&anew, lead)?;
            // Until conda has picked a build, nothing is known of it.
            let mut after = request.base.clone();
            after.packages.retain(|own| Family::of(&own.name).is_none());
            after.unread.push(format!("conda's build of {}", lead.name));
            return Some(Plan::judged(
                vec![Step::Conda(install, reason)],
                after,
                request,
            ));
        }
    };
    let mut plan = known?;
    let install = plan.conda_install(request)?;
    plan.steps.push(Step::Conda(install, reason));
    Some(plan)
}

/// Any CUDA build on the lead's channel whose toolkit serves the machines. conda takes the newest that it may, so the
/// publisher's nearest wheel that runs is the bound.
fn within_bounds(request: &Request, lead: &Package) -> Option<CondaInstall> {
    let targets = CompileTargets::new(&request.targets(), false).ok()?;
    let oldest = targets.serving().next()?.version;
    let newest = targets.serving().next_back()?.version;
    let guide = catalog::among_wheels(&request.without(&[Barrier::Python, Barrier::Glibc])).ok()?;
    let nearest = &guide.lead_build()?.version;
    let own = lead.release()?.with_post(None);
    let bound = if *nearest <= own {
        format!("<={nearest}")
    } else if needs_only_a_driver(lead, request) {
        // That the publisher has a later wheel for an old CUDA says nothing of this channel.
        format!("<={own}")
    } else {
        format!(">={nearest}")
    };
    let name = known::publishing(&lead.name).conda_names.first()?;
    let mut specs = vec![
        format!("{name} {bound} *cuda*"),
        format!(
            "cuda-version>={oldest},<{}.{}",
            newest.major,
            newest.minor + 1
        ),
    ];
    if let Some((cudnn, floor)) = known::cudnn().floors.last()
        && request.capabilities().first() < Some(floor)
    {
        specs.push(format!("cudnn<{cudnn}"));
    }
    Some(CondaInstall {
        specs,
        channels: vec![channel_of(lead)],
        driver_cuda: request.assumed_cuda(),
        ..CondaInstall::default()
    })
}

fn needs_only_a_driver(package: &Package, request: &Request) -> bool {
    let updated = request.without(&[Barrier::Driver]).targets();
    let alone = Package {
        loading: None,
        ..package.clone()
    };
    Judge::new(&Installation::of(vec![alone]))
        .verdict(&updated)
        .runs()
}

/// The installed release, under the name that conda knows it by.
pub(super) fn spec_of(package: &Package) -> Option<String> {
    let name = known::publishing(&package.name)
        .conda_names
        .first()
        .unwrap_or(&package.name);
    // conda-forge's build number shows as a post-release, which conda's own version does not have.
    let release = package
        .version
        .as_ref()?
        .split('+')
        .next()?
        .split(".post")
        .next()?;
    Some(format!("{name}={release}"))
}

/// conda has cuDNN 8 and 9 under one name, and for the same CUDA.
fn library_spec(row: &LibraryName) -> String {
    let is_cudnn = known::cudnn().stems.iter().any(|stem| stem == row.conda);
    match row.major().filter(|_| is_cudnn) {
        Some(major) => format!("{}={major}", row.conda),
        None => row.conda.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::builds;
    use crate::{Gpu, Machine, Platform};

    #[test]
    fn conda_is_sent_forward_for_a_new_gpu_and_never_for_an_old_driver() {
        let package = builds::of("torch")
            .filter(|build| {
                build.channel == Channel::Default && build.platform == Platform::LinuxX86_64
            })
            .filter_map(|build| build.package("torch"))
            .find(|package| package.version.as_deref() == Some("2.5.1"))
            .unwrap();
        for (gpu, driver, spec) in [
            ("RTX 5090", "575.57", "pytorch >=2.7.0 *cuda*"),
            ("V100", "470.256.02", "pytorch <=2.5.1 *cuda*"),
        ] {
            let machines = [Machine::new(
                vec![Gpu::named(gpu).unwrap()],
                driver.parse().ok(),
            )];
            let request =
                Request::to_mend(&Installation::of(Vec::new()), &machines).anew(&[&package]);
            assert_eq!(within_bounds(&request, &package).unwrap().specs[0], spec);
        }
    }
}
