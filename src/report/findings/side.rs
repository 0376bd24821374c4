//! Notes on what costs one feature and leaves the verdict alone.

use std::collections::HashSet;

use super::loading;
use super::package::{Question, Suspect};
use crate::catalog::lookup::is_ordinary;
use crate::model::inventory::Library;
use crate::model::known;
use crate::model::troubles::TROUBLES;
use crate::rules::compiler;
use crate::rules::installation::Judge;
use crate::rules::loads::is_library_package;
use crate::rules::package::{CodeKind, cuda_of};
use crate::rules::role::Role;
use crate::words::list;
use crate::{Code, Finding, Gpu, JudgedGpu, Machine, Severity, TargetKind, Verdict};

/// For a package without a verdict of its own, whatever the GPU.
pub(crate) fn whatever_the_gpu(suspect: &Suspect) -> Option<Finding> {
    let judge = suspect.judge;
    let package = suspect.package();
    let title = package.title();
    match judge.roles[suspect.place] {
        // A package that requires it has chosen the CPU, and the twin would overwrite its files.
        Role::CpuTwin if !judge.installation.pins_on(&package.name).is_empty() => None,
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
    let judge = suspect.judge;
    let package = suspect.package();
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

/// For a package that would run by itself, beside a host that does not. It shares that host's verdict.
pub(crate) fn held_back_by_its_host(
    suspect: &Suspect,
    machine: &Machine,
    judged: &JudgedGpu,
    gpu: &Gpu,
) -> Option<(Verdict, Finding)> {
    let judge = suspect.judge;
    let host = suspect.subject().host?;
    let place = *judge
        .reported
        .iter()
        .find(|&&place| std::ptr::eq(judge.subjects[place].package, host))?;
    let outcome = judge.outcome(place, machine, gpu);
    if !outcome.verdict.is_no() || suspect.package().host_name().is_none() {
        return None;
    }
    let own = Suspect { place, ..*suspect };
    let question = Question {
        suspect: &own,
        machine,
        gpu: judged,
    };
    let mut causes = question
        .explain(&outcome.chips)
        .into_iter()
        .chain(own.whatever_the_gpu());
    let code = causes
        .find(|finding| finding.severity == Severity::Error)?
        .code;
    let message = format!(
        "Its own code would run, but it needs {}, which does not.",
        host.title()
    );
    Some((
        outcome.verdict.max(Verdict::Partial),
        Finding::new(code, Severity::Error, &host.name, message),
    ))
}

/// Names the installed packages that use a GPU and get no verdict.
pub(crate) fn passed_over(judge: &Judge) -> Option<Finding> {
    let installation = judge.installation;
    if !matches!(
        installation.kind,
        TargetKind::Environment | TargetKind::Image
    ) {
        return None;
    }
    let mut needed = HashSet::new();
    for package in &installation.packages {
        needed.extend(package.needs().map(|need| known::normalise(need.name())));
    }
    let mut titles = Vec::new();
    for (subject, role) in judge.subjects.iter().zip(&judge.roles) {
        let package = subject.package;
        let name = known::normalise(&package.name);
        let known = known::package(&name);
        let uses_a_gpu = match subject.code_kind() {
            // The notes on a compiler whose range is known speak for it.
            CodeKind::NoImages if known.is_some() => compiler::range(package).is_none(),
            // A video decoder or a monitor may name the driver too. Those mostly come with another package.
            CodeKind::NoImages => {
                let is_ffmpeg = |file: &Library| known::stem(&file.path) == "avutil";
                !needed.contains(&name)
                    && !is_ordinary(&name)
                    && !name.contains("nvml")
                    && !package.libraries.iter().any(is_ffmpeg)
            }
            CodeKind::Ordinary => known.is_some_and(|known| known.needs_gpu),
            CodeKind::Kernels | CodeKind::CpuOnlyBuild => false,
        };
        if uses_a_gpu
            && *role == Role::Other
            && package.version.is_some()
            && !is_library_package(package)
        {
            titles.push((package.name.as_str(), package.title()));
        }
    }
    let message = format!(
        "Not judged: {}. Such packages hold no kernels, or compile them as they run, so their files do not show whether they work here.",
        list(titles.iter().map(|(_, title)| title), "and")
    );
    Some(Finding::note(titles.first()?.0, message))
}
