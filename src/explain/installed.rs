//! What a pasted `pip list` shows: the catalog knows what each listed release asks for, and the list what is there.

use pep440_rs::{Version, VersionSpecifier};

use super::case::Case;
use crate::catalog::lookup::{self, Indexes};
use crate::model::package::Package;
use crate::model::requirement::{Dependency, within};
use crate::model::wheel_tags::Want;
use crate::model::{known, library_names};
use crate::report::action::Action;
use crate::report::command::{Command, Install};
use crate::rules::package::cuda_of;
use crate::words::list;
use crate::{CudaVersion, Fix};

fn is_nvidia_s(name: &str) -> bool {
    name.starts_with("nvidia-")
}

pub(super) fn listed_version(case: &Case, name: &str) -> Option<Version> {
    let name = known::normalise(name);
    case.listed()
        .find(|(own, _)| *own == name)
        .map(|(_, version)| version)
}

/// Whether the list has NVIDIA's wheels, so that one which it lacks is not installed.
pub(super) fn lists_libraries(case: &Case) -> bool {
    case.listed().any(|(name, _)| is_nvidia_s(name))
}

/// The CUDA that most of NVIDIA's listed wheels are for.
pub(super) fn listed_cuda(case: &Case) -> Option<CudaVersion> {
    let count = |major: &u16| {
        case.listed()
            .filter(|(name, _)| name.ends_with(&format!("-cu{major}")))
            .count()
    };
    let major = (11..=13)
        .max_by_key(count)
        .filter(|major| count(major) > 0)?;
    Some(CudaVersion::new(major, 0))
}

/// The listed releases that the catalog has measured.
fn measured(case: &Case) -> Vec<Package> {
    let want = Want::of(&case.destination().interpreter, &[case.machine()]);
    let mut packages = Vec::new();
    for (name, version) in case.listed().filter(|(name, _)| !is_nvidia_s(name)) {
        let exactly = VersionSpecifier::equals_version(version).into();
        packages.extend(lookup::find(name, &exactly, &want, &Indexes::DEFAULT));
    }
    packages
}

/// NVIDIA's wheels that a package asks for. Those of an extra count if most of them are installed.
fn libraries_of<'p>(package: &'p Package, case: &Case) -> Vec<&'p Dependency> {
    let mut needs: Vec<_> = package
        .requires
        .iter()
        .filter(|need| is_nvidia_s(need.name()))
        .collect();
    let optional = needs.iter().filter(|need| need.is_optional());
    let installed = optional
        .clone()
        .filter(|need| listed_version(case, need.name()).is_some());
    if installed.count() * 2 < optional.count() {
        needs.retain(|need| !need.is_optional());
    }
    needs
}

/// Whether a listed package asks for this wheel, and so looks for its files by itself.
pub(super) fn is_asked_for(case: &Case, wheel: &str) -> bool {
    let asks = |package: &Package| {
        libraries_of(package, case)
            .iter()
            .any(|need| known::normalise(need.name()) == wheel)
    };
    measured(case).iter().any(asks)
}

/// Whether the list lacks a library of the toolkit's that the package loads, or has an older one than it was built with.
/// The catalog keeps no bounds on those that hold no kernels.
fn lacks_a_part(case: &Case, package: &Package, stem: &str) -> Option<&'static str> {
    let cuda = cuda_of(package)?;
    let wheel = library_names::of_release(stem, cuda, None)?.wheel?;
    let has_no_kernels = known::vendor_of_wheel(wheel).is_none_or(|vendor| !vendor.has_kernels());
    let release = Version::new([cuda.major, cuda.minor].map(u64::from));
    (has_no_kernels && listed_version(case, wheel).is_none_or(|own| own < release)).then_some(wheel)
}

/// Has the installer bring those of NVIDIA's wheels that the failing package asks for, and that are absent or of
/// another release. `stem` is that of the library in the message, if it names one.
pub(super) fn unmet_needs(case: &Case, stem: &str) -> Option<Fix> {
    if case.is_on_windows() || !lists_libraries(case) {
        return None;
    }
    let library = case.suspect().filter(|name| !case.is_extension(name));
    let mut lacking = Vec::new();
    let mut requirements = Vec::new();
    for package in measured(case) {
        let needs = libraries_of(&package, case);
        if needs.is_empty() || library.is_some_and(|name| !package.name.starts_with(name)) {
            continue;
        }
        let mut unmet = Vec::from_iter(lacks_a_part(case, &package, stem));
        for need in &needs {
            if !listed_version(case, need.name())
                .is_some_and(|version| within(&need.bounds(), &version))
            {
                unmet.push(need.name());
            }
        }
        if let (Some(version), false) = (listed_version(case, &package.name), unmet.is_empty()) {
            let extra = needs
                .iter()
                .find_map(|need| need.extra())
                .map(|extra| format!("[{extra}]"));
            requirements.push(format!(
                "{}{}=={version}",
                package.name,
                extra.unwrap_or_default()
            ));
            lacking.extend(unmet.into_iter().map(str::to_owned));
        }
    }
    let summary = format!(
        "Ask for the installed release again, which brings the libraries that it needs. The list lacks the right {}",
        list(&lacking, "and")
    );
    let install = Install {
        requirements,
        ..Install::default()
    };
    let command = case
        .printer()
        .outside_the_project()
        .print(&Command::Install(install));
    (!lacking.is_empty()).then(|| Fix::new(Action::Advice, summary, command))
}

/// Installs a listed wheel again, as another wheel has overwritten or removed its files.
pub(super) fn reinstall(case: &Case, wheel: &str) -> Option<Fix> {
    let install = Install {
        replace: vec![wheel.to_owned()],
        no_deps: true,
        ..Install::of(&format!("{wheel}=={}", listed_version(case, wheel)?))
    };
    let summary =
        format!("Install {wheel} again: it is listed, so its files were removed or overwritten");
    Some(Fix::new(
        Action::Advice,
        summary,
        case.printer()
            .outside_the_project()
            .print(&Command::Install(install)),
    ))
}
