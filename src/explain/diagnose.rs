//! From symptoms to causes. A symptom that is only the aftermath of another is passed over.

use super::case::Case;
use super::facts::{Fact, Symptom};
use super::{Diagnosis, kernels, toolchain};
use crate::check::driver_trouble;
use crate::model::facts::{self, last_branch};
use crate::rules::driver::Device;
use crate::{Code, Finding, JudgedGpu, Severity};

pub(super) fn error(code: Code, culprit: &str, message: impl Into<String>) -> Finding {
    Finding::new(code, Severity::Error, culprit, message)
}

pub(super) fn ask(message: impl Into<String>, case: &Case) -> Finding {
    let (summary, command) = match () {
        () if case.machine().gpus.is_empty() && !case.has(&Fact::UsesTorch) => {
            ("Post the output of this, with the whole error", "nvidia-smi")
        }
        () => ("Post the output of this, from the environment that fails", "kernelfit report"),
    };
    error(Code::NeedMoreInfo, "unknown", message).fix(summary, command.to_owned())
}

pub(super) fn diagnose(case: &Case) -> Diagnosis {
    let machine = case.machine();
    let mut findings =
        case.attached.as_ref().map(|attached| kernels::judge_attached(case, attached)).unwrap_or_default();
    let mut handled = Vec::new();
    for (symptom, subject, detail) in case.symptoms() {
        if !handled.contains(&symptom) && !is_aftermath(symptom, case) {
            handled.push(symptom);
            findings.extend(causes(case, symptom, subject, detail));
        }
    }
    // Versions alone can show trouble that no message has shown yet.
    if !findings.iter().any(|finding| finding.severity == Severity::Error) {
        findings.extend(kernels::from_versions(case));
    }
    if findings.is_empty() {
        findings.push(ask(
            "The text holds no CUDA error that kernelfit knows, and no versions that conflict.",
            case,
        ));
    }
    // A real error elsewhere in the text outranks a harmless warning, and any cause outranks a question.
    findings.sort_by_key(|finding| (finding.severity, finding.code == Code::NeedMoreInfo));
    if findings[0].code != Code::NeedMoreInfo {
        findings.retain(|finding| finding.code != Code::NeedMoreInfo);
    }
    findings.extend(case.corrections.iter().cloned());
    let mut distinct: Vec<Finding> = Vec::new();
    for finding in findings {
        if !distinct.iter().any(|other| {
            other.message == finding.message
                || other.severity == Severity::Error
                    && (other.code, &other.culprit) == (finding.code, &finding.culprit)
        }) {
            distinct.push(Finding { package: None, ..finding });
        }
    }
    Diagnosis {
        gpus: machine.gpus.iter().map(|gpu| JudgedGpu::new((&machine, gpu))).collect(),
        findings: distinct,
        facts: case.clues(),
    }
}

fn is_aftermath(symptom: Symptom, case: &Case) -> bool {
    use Symptom::*;
    let causes: &[Symptom] = match symptom {
        LibraryError => &[NoImage, OldCudnn, Memory, Program, OldDriver, Ptx, HalfUpdated, MissingLibrary],
        Program => &[NoImage, Memory],
        Unavailable => &[NoImage, CpuOnly, OldDriver, HalfUpdated, DeadDriver, NoDriver, NoDevice],
        NoDevice | DeadDriver => &[HalfUpdated, NoDriver, OldDriver],
        OldDriver => &[HalfUpdated],
        MissingLibrary => &[NoImage, Mismatch, NoDriver, OldDriver, HalfUpdated, Memory],
        _ => &[],
    };
    causes.iter().any(|&cause| case.shows(cause))
}

fn causes(case: &Case, symptom: Symptom, subject: &str, detail: &str) -> Vec<Finding> {
    let other_kind = |severity, message: &str| {
        Finding::new(
            Code::NotCompatibility,
            severity,
            if subject.is_empty() { "nothing" } else { subject },
            message,
        )
    };
    let (cudnn, floor) = crate::catalog::declared::CUDNN_FLOORS[0];
    vec![match symptom {
        Symptom::NoImage | Symptom::LibraryError | Symptom::InvalidImage => return kernels::diagnose(case, symptom, subject == "torch"),
        Symptom::CpuOnly => kernels::cpu_only(case, subject),
        Symptom::Unavailable => match kernels::from_versions(case) {
            findings if findings.is_empty() => no_gpu_in_sight(case, symptom),
            findings => return findings,
        },
        Symptom::NeedsNewerGpu => error(Code::GpuTooOld, case.raiser().unwrap_or("the package"), "The package, or the feature of it that is in use, says that it needs a newer GPU.")
            .fix("Turn that feature off (use float16 for bfloat16, or ordinary attention), or use an older release", None),
        Symptom::OldCudnn => error(Code::GpuTooOld, "cudnn", format!("cuDNN {cudnn} and later start at compute capability {floor}, and an older GPU is visible."))
            .fix("Install the last cuDNN for it", format!("pip install \"nvidia-cudnn-cu12<{cudnn}\"")),
        Symptom::OldForTriton => error(Code::GpuTooOld, "triton", "Triton does not support this GPU. Only torch.compile needs it.")
            .fix("Run without torch.compile", "export TORCHDYNAMO_DISABLE=1".to_owned()),
        Symptom::Ptx => ptx_too_new(case, detail),
        Symptom::OldDriver => driver_too_old(case, detail),
        Symptom::HalfUpdated => error(Code::DriverBroken, "driver", "The driver's libraries and its loaded kernel module are of different versions, as after an update.")
            .fix("Restart the machine", "sudo reboot".to_owned())
            .fix("If it stays, remove all NVIDIA driver packages and install one version. In a container, remove its cuda-compat package", None),
        Symptom::DeadDriver | Symptom::NoDriver | Symptom::NoDevice => no_gpu_in_sight(case, symptom),
        Symptom::UnknownArch | Symptom::Mismatch | Symptom::OtherTorch | Symptom::MissingLibrary | Symptom::HostCompiler | Symptom::BuildTool => {
            toolchain::diagnose(case, symptom, subject, detail)
        }
        Symptom::Memory => other_kind(Severity::Error, "The GPU ran out of memory. That has nothing to do with versions or with its generation.")
            .fix("Use a smaller batch or model, and see what else holds memory", "nvidia-smi".to_owned()),
        Symptom::Program => other_kind(Severity::Error, "The program or its input is at fault, often by an index out of range. Later CUDA errors only follow from that.")
            .fix("Find the line that causes it, or run once on the CPU", "export CUDA_LAUNCH_BLOCKING=1".to_owned()),
        Symptom::Harmless => other_kind(Severity::Note, "The warning in the text is harmless."),
    }]
}

fn update_driver(case: &Case, oldest: Option<String>) -> String {
    let last = case.capabilities().iter().filter_map(|&cc| facts::capability(cc)?.last_driver).min();
    let limit = last.map(|last| format!(" (branch {last} is the last for this GPU)")).unwrap_or_default();
    format!(
        "Update the NVIDIA driver{}{limit}",
        oldest.map(|oldest| format!(" to {oldest} or newer")).unwrap_or_default()
    )
}

fn ptx_too_new(case: &Case, version: &str) -> Finding {
    let by_ptx = version.parse().ok().and_then(|ptx| facts::BRANCHES.iter().find(|branch| branch.ptx >= ptx));
    let by_toolkit = || {
        case.runtime()
            .or(case.toolkit())
            .and_then(|cuda| facts::BRANCHES.iter().find(|branch| branch.cuda >= cuda))
    };
    let current = case.machine().driver.map(|driver| last_branch(|branch| branch.number <= driver.branch()));
    let needed = by_ptx
        .or_else(by_toolkit)
        .filter(|needed| current.is_none_or(|current| current.number < needed.number));
    let ceiling = current.map(|branch| format!(", which stops at CUDA {}", branch.cuda)).unwrap_or_default();
    if !version.is_empty() && case.machine().driver.is_none() {
        let message = format!(
            "PTX version {version} is newer than what compiles it: the driver, or an old ptxas on PATH."
        );
        return error(Code::PtxTooNew, "driver", message)
            .fix(update_driver(case, needed.map(|branch| branch.number.to_string())), None)
            .fix("If the program runs ptxas itself, see which one it finds", "ptxas --version".to_owned());
    }
    let finding = error(
        Code::PtxTooNew,
        "driver",
        format!(
            "The program has no machine code for this GPU, and its PTX is from a newer CUDA than the driver{ceiling}."
        ),
    );
    toolchain::add_rebuild_fix(
        finding.fix(update_driver(case, needed.map(|branch| branch.number.to_string())), None),
        case,
        "Or compile it",
    )
}

fn driver_too_old(case: &Case, required: &str) -> Finding {
    let (machine, os) = (case.machine(), case.platform().os());
    if let Some(finding) =
        kernels::from_versions(case).into_iter().find(|finding| finding.code == Code::DriverTooOld)
    {
        return finding;
    }
    let cuda = required.parse().ok().or(case.runtime()).or(case.toolkit());
    let floor = cuda.and_then(facts::toolkit).map(|toolkit| toolkit.oldest_driver(os));
    let has_driver = machine.driver.is_some() || machine.driver_cuda.is_some();
    let accepted = |cuda| {
        has_driver && Device::on(&machine, crate::ComputeCapability::new(7, 5)).accepts_runtime(cuda, os)
    };
    if required.is_empty() && case.runtime().is_some_and(accepted) {
        let message = "The driver is new enough for this CUDA, so the program does not reach it: its library is missing, stale or hidden by a container.";
        return error(Code::DriverBroken, "driver", message)
            .likely()
            .fix("See which one is loaded", "ldconfig -p | grep libcuda.so".to_owned());
    }
    let floor = floor.filter(|_| !cuda.is_some_and(accepted));
    let built = cuda
        .zip(floor)
        .map(|(cuda, floor)| format!(" CUDA {cuda} needs driver {floor} or newer."))
        .unwrap_or_default();
    let finding = error(
        Code::DriverTooOld,
        "driver",
        format!("The driver is older than the CUDA that the program was built with.{built}"),
    );
    let finding = finding.fix(update_driver(case, floor.map(ToString::to_string)), None);
    if case.has(&Fact::UsesTorch) {
        kernels::add_torch_fixes(finding, case)
    } else {
        finding.fix("Or install a build for an older CUDA", None)
    }
}

pub(super) fn other_maker(case: &Case) -> Option<Finding> {
    (case.machine().gpus.is_empty() && case.has(&Fact::OtherMaker)).then(|| {
        error(Code::NoGpu, "hardware", "That GPU is not NVIDIA's, and CUDA runs on no other.")
            .fix("Run on the CPU, or use a build for that maker's GPUs", None)
    })
}

fn no_gpu_in_sight(case: &Case, symptom: Symptom) -> Finding {
    let machine = case.machine();
    if let Some(trouble) = machine.gpus.iter().find_map(|gpu| driver_trouble(&machine, gpu)) {
        return trouble;
    }
    let broken = || {
        error(
            Code::DriverBroken,
            "driver",
            "The NVIDIA driver is missing, not loaded, or out of the program's reach.",
        )
        .fix("Restart, then see what the machine says about its driver", "kernelfit gpus".to_owned())
        .fix("In Docker, start the container with --gpus all. With Secure Boot, sign the kernel module", None)
    };
    match symptom {
        _ if let Some(finding) = other_maker(case) => finding,
        Symptom::Unavailable => ask(
            "torch sees no GPU. A CPU-only build, an old driver and a missing driver all look like this.",
            case,
        ),
        Symptom::DeadDriver => broken(),
        Symptom::NoDriver if !machine.gpus.is_empty() => broken(),
        _ => error(
            Code::NoGpu,
            "machine",
            "The program sees no GPU: there is none, it is hidden, or its driver is missing.",
        )
        .likely()
        .fix(
            "See what it can see. CUDA_VISIBLE_DEVICES, a container or a job scheduler may hide one",
            "kernelfit gpus".to_owned(),
        ),
    }
}
