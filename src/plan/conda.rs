//! Plans for what conda has installed. pip must not touch those packages, and conda's own solver works out the rest.

use super::demands::Demands;
use super::{Plan, Request, Step, catalog};
use crate::Verdict;
use crate::catalog::family::Family;
use crate::model::known::{self, normalise};
use crate::model::library_names::LibraryName;
use crate::model::package::Package;
use crate::report::command::CondaInstall;
use crate::rules::installation::Judge;

/// `None` if no package of conda's is at fault, or nothing is known to help it.
pub(super) fn plan(request: &Request, judge: &Judge, demands: &Demands) -> Option<Plan> {
    let base = &request.base;
    let is_conda_s =
        |package: &Package| base.installer_of(package).is_conda() && !request.keeps(package);
    if !base.packages.iter().any(is_conda_s) {
        return None;
    }
    let mut install = CondaInstall {
        channels: vec!["conda-forge".to_owned()],
        ..CondaInstall::default()
    };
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
            install.reinstall = true;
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
            install.driver_cuda = request.assumed_cuda();
            reason = format!("{} needs it", user.name);
        }
    }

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
            let mut plan = catalog::among_conda_s(&request.for_family(judge, family)).ok()?;
            let install = plan.conda_install(request)?;
            plan.steps.push(Step::Conda(
                install,
                format!("{} does not run", package.title()),
            ));
            return Some(plan);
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

/// The installed release, under the name that conda knows it by.
pub(super) fn spec_of(package: &Package) -> Option<String> {
    let name = known::publishing(&package.name)
        .conda_names
        .first()
        .unwrap_or(&package.name);
    let release = package.version.as_ref()?.split('+').next()?;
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
