//! `retarget` in reports: as a fix where the rules say that it would work, and as a note where it was used.

use super::finding::{Code, Finding, Fix, Severity};
use super::report::TargetKind;
use super::scene::Scene;
use crate::Machine;
use crate::catalog::{PYTORCH_INDEX, cuda_of_variant};
use crate::model::inventory::Package;
use crate::rules::driver::Device;
use crate::rules::retarget::Means;
use crate::rules::retarget::Method;
use crate::words::{driver_flag, gpu_flags, list, quote_package, quote_path};

/// The words that name a published package to `retarget`.
pub(crate) fn requirement(package: &Package) -> Option<String> {
    let version = package.version.as_ref().filter(|_| package.published)?;
    let variant =
        version.split_once('+').map(|(_, local)| local).filter(|local| cuda_of_variant(local).is_some());
    let index = variant
        .filter(|_| super::explain_package::is_torch_family(package))
        .map(|variant| format!(" --extra-index-url {PYTORCH_INDEX}/{variant}"));
    Some(quote_package(&format!("{}=={version}", package.name)) + &index.unwrap_or_default())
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
    let is_curable = |finding: &Finding| {
        use Code::*;
        finding.severity == Severity::Error
            && matches!(finding.code, GpuTooOld | GpuTooNew | ArchMissing | PtxTooNew | DriverTooOld)
    };
    let target = match scene.kind {
        _ if !findings.iter().any(is_curable) => return,
        TargetKind::Archive if crate::sources::target::is_conda_name(&scene.name) => return,
        TargetKind::Archive | TargetKind::File => Some(quote_path(&scene.name)),
        _ => requirement(package),
    };
    let means = Means { devices: std::slice::from_ref(device), installed: &[] };
    let Some((methods, with_dependencies)) = means.offer(package, &scene.packages) else { return };
    let flags = gpu_flags([device.cc])
        + &driver_flag(&machine.driver)
        + if with_dependencies { " --with-deps" } else { "" };
    let fix = Fix {
        summary: format!("Keep this version and {}, which no GPU has confirmed yet", in_words(&methods)),
        command: Some(format!(
            "kernelfit retarget {}{flags}",
            target.as_deref().unwrap_or("WHEEL_OR_LIBRARY")
        )),
    };
    for finding in findings.iter_mut().filter(|finding| is_curable(finding)) {
        // A newer driver is less effort, and a build more.
        let place = finding.fixes.iter().take_while(|fix| fix.updates_the_driver()).count();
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
