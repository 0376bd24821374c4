//! Notes on what costs one feature and leaves the verdict alone.

use super::loading;
use super::package::Suspect;
use crate::model::known;
use crate::model::troubles::TROUBLES;
use crate::rules::package::cuda_of;
use crate::rules::role::Role;
use crate::{Code, Finding, Gpu, Machine, Severity};

/// For a package without a verdict of its own, whatever the GPU.
pub(crate) fn whatever_the_gpu(suspect: &Suspect) -> Option<Finding> {
    let (judge, package) = (suspect.judge, suspect.package());
    let title = package.title();
    match judge.roles[suspect.place] {
        Role::CpuTwin => {
            let twin = known::package(&package.name)?.gpu_requirement.as_ref()?;
            let message = format!(
                "{title} runs on the CPU alone, which may be just what is wanted. For the GPU it takes {twin}."
            );
            Some(Finding::note(&package.name, message))
        }
        Role::Side
            if !judge.load_verdict(suspect.place).runs()
                && judge
                    .reported
                    .iter()
                    .all(|&place| judge.load_verdict(place).runs()) =>
        {
            let cause = loading::findings(suspect).into_iter().next()?;
            let message = format!(
                "{title} cannot be loaded, so {} is unavailable. {}",
                feature(suspect),
                cause.message
            );
            Some(Finding::new(
                Code::FeatureUnavailable,
                Severity::Note,
                &package.name,
                message,
            ))
        }
        _ => None,
    }
}

fn feature(suspect: &Suspect) -> &'static str {
    known::package(&suspect.package().name)
        .and_then(|known| known.serves.as_deref())
        .unwrap_or("whatever it serves")
}

/// For a package that serves one feature, and has no code for this GPU.
pub(crate) fn on_gpu(suspect: &Suspect, machine: &Machine, gpu: &Gpu) -> Option<Finding> {
    let (judge, package) = (suspect.judge, suspect.package());
    if judge.roles[suspect.place] != Role::Side
        || !judge.outcome(suspect.place, machine, gpu).of_code.is_no()
    {
        return None;
    }
    let message = format!(
        "{} has no usable code for {}, so {} is unavailable.",
        package.title(),
        gpu.name,
        feature(suspect)
    );
    Some(Finding::new(
        Code::FeatureUnavailable,
        Severity::Note,
        &package.name,
        message,
    ))
}

/// What `data/troubles.tsv` knows of the package on this GPU.
pub(crate) fn known_troubles(suspect: &Suspect, gpu: &Gpu) -> Vec<Finding> {
    let (package, Some(&cc)) = (suspect.package(), gpu.cc.last()) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    if !TROUBLES.iter().any(|trouble| package.is(trouble.package)) {
        return findings;
    }
    let cuda = cuda_of(package);
    for trouble in TROUBLES
        .iter()
        .filter(|trouble| trouble.strikes(package, cuda, cc))
    {
        let message = format!(
            "With {} on {}, {}.",
            package.title(),
            gpu.name,
            trouble.effect
        );
        let finding = Finding::new(
            Code::FeatureUnavailable,
            Severity::Note,
            &package.name,
            message,
        );
        findings.push(
            Finding {
                symptom: trouble.error.map(str::to_owned),
                ..finding
            }
            .fix(trouble.way_round, None),
        );
    }
    findings
}

/// For a package whose library another package has replaced with its own.
pub(crate) fn overwritten(suspect: &Suspect) -> Option<Finding> {
    let package = suspect.package();
    let file = package
        .overwritten
        .iter()
        .find(|file| known::vendor(&file.path).is_some())?;
    let message = format!(
        "{} and {} both install {}, and the copy of {} is the one that is there. Uninstalling either removes it.",
        package.name, file.by, file.path, file.by
    );
    Some(Finding::note(&file.by, message))
}
