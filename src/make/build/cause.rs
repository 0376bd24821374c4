//! The ways on, in terms of `build`, from a failure that `explain` has found in a project's own build.

use crate::Finding;
use crate::explain::{self, Failure, FailureKind};

/// The cause of a failed build in words, from all that it has printed.
pub(crate) fn cause_in(output: &str) -> Option<String> {
    let (findings, _) = explain::failed_build(output, None);
    Some(findings.into_iter().next()?.message)
}

pub(super) fn with_ways_on(failure: &Failure, jobs: Option<usize>) -> Finding {
    let finding = failure.finding();
    let culprit = &failure.culprit;
    let edit = "Change that line in the project, and run it again. What has compiled is kept";
    let older_torch = "Or build for the torch that its authors used, if that runs on the GPU: add --torch VERSION";
    match failure.kind {
        FailureKind::NoMemory => {
            let way_on = match jobs {
                Some(jobs) if jobs > 1 => format!("Compile fewer files at once: add --jobs {}", jobs / 2),
                _ => "Free some memory or add swap, or build on a larger machine with --emit script".into(),
            };
            finding.fix(way_on, None)
        }
        FailureKind::IsolatedBuild => finding
            .fix(
                "If the project calls pip itself, turn that isolation off: add --set PIP_NO_BUILD_ISOLATION=0",
                None,
            )
            .fix(
                "If it does not say that it needs torch, add torch to the requires of [build-system] in its pyproject.toml",
                None,
            ),
        FailureKind::UsesGpu => finding.fix("Build it on a machine with the GPU. --emit script writes the steps down", None),
        FailureKind::MissingModule => finding.fix(
            format!("Install the package that has {culprit} into your environment, and run it again"),
            None,
        ),
        FailureKind::RemovedThc => finding
            .fix(
                "kernelfit stands in for THC's common calls, and not for this. Replace it in the project with its counterpart in ATen, and run it again",
                None,
            )
            .fix("Or build for a torch that has it, if that runs on the GPU: add --torch 1.10.2", None),
        FailureKind::DispatchOnType | FailureKind::OldStandard | FailureKind::MissingInTorch => {
            finding.fix(edit, None).fix(older_torch, None)
        }
        FailureKind::MissingHeader => finding
            .fix(
                "If it belongs to a submodule, fetch that in the project's folder",
                "git submodule update --init --recursive".to_owned(),
            )
            .fix(
                "Otherwise install the library that has it, or name its folder: add --set CPLUS_INCLUDE_PATH=FOLDER",
                None,
            ),
        FailureKind::SourceError => finding.fix(edit, None),
        FailureKind::SetupError => finding.fix(
            "The log shows the line. If it wants a variable, pass that with --set NAME=VALUE",
            None,
        ),
    }
}
