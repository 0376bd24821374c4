//! `retarget` in reports: as a fix where the rules say that it would work, and as a note where it was used.

use super::report::{Code, Finding, Fix, Severity, TargetKind};
use super::scene::Scene;
use crate::catalog::{PYTORCH_INDEX, cuda_of_variant};
use crate::model::inventory::Package;
use crate::rules::driver::Device;
use crate::rules::retarget::Means;
use crate::words::{list, quote};
use crate::{Machine, Method};

/// The words that name a published package to `retarget`.
pub(crate) fn requirement(package: &Package) -> Option<String> {
    let version = package.version.as_ref().filter(|_| package.published)?;
    let variant =
        version.split_once('+').map(|(_, local)| local).filter(|local| cuda_of_variant(local).is_some());
    let index = variant
        .filter(|_| super::explain_package::is_torch_family(package))
        .map(|variant| format!(" --extra-index-url {PYTORCH_INDEX}/{variant}"));
    Some(quote(&format!("{}=={version}", package.name)) + &index.unwrap_or_default())
}

/// "relabel its sm_37 code".
pub(crate) fn in_words(methods: &[Method]) -> String {
    let words = methods.iter().map(|method| match method {
        Method::Relabel => "relabel its sm_37 code",
        Method::Assemble => "assemble its PTX",
        _ => "repack its code",
    });
    list(words, "and")
}

pub(super) fn add_retarget(
    findings: &mut [Finding],
    scene: &Scene,
    package: &Package,
    device: &Device,
    machine: &Machine,
) {
    let is_curable = |finding: &&mut Finding| {
        use Code::*;
        finding.severity == Severity::Error
            && matches!(finding.code, GpuTooOld | GpuTooNew | ArchMissing | PtxTooNew | DriverTooOld)
    };
    let means = Means { devices: std::slice::from_ref(device), installed: &[] };
    let Some((methods, with_dependencies)) = means.offer(package, &scene.packages) else { return };
    let target = match scene.kind {
        TargetKind::Archive if crate::sources::target::is_conda_name(&scene.name) => return,
        TargetKind::Archive | TargetKind::File => Some(quote(&scene.name)),
        _ => requirement(package),
    };
    let driver = machine.driver.as_ref().map(|driver| format!(" --driver {driver}")).unwrap_or_default();
    let flags = format!("--gpu {}{driver}{}", device.cc, if with_dependencies { " --with-deps" } else { "" });
    let fix = Fix {
        summary: format!("Keep this version and {}, which no GPU has confirmed yet", in_words(&methods)),
        command: Some(format!(
            "kernelfit retarget {} {flags}",
            target.as_deref().unwrap_or("WHEEL_OR_LIBRARY")
        )),
    };
    for finding in findings.iter_mut().filter(is_curable) {
        // A newer driver is less effort, and a build more.
        let place = finding.fixes.iter().take_while(|fix| fix.summary.starts_with("Update")).count();
        finding.fixes.insert(place, fix.clone());
    }
}

pub(super) fn retargeted(package: &Package) -> Option<Finding> {
    (!package.retargeted.is_empty()).then(|| {
        let message = format!(
            "{} was retargeted by kernelfit ({}). No GPU has confirmed that method yet.",
            package.title(),
            package.retargeted.join(", ")
        );
        Finding::new(Code::Retargeted, Severity::Note, &package.name, message)
            .fix("Put it to the test, on the machine with the card", "kernelfit verify".to_owned())
    })
}
