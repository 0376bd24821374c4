//! From symptoms to causes. A symptom that is only the aftermath of another is passed over.

use super::case::Case;
use super::facts::{BuildKind, Fact, Symptom};
use super::remedies::with_remedy;
use super::{Diagnosis, builds, driver, kernels, libraries, loading, toolchain};
use crate::model::known;
use crate::model::variant::Variant;
use crate::report::command::Command;
use crate::{Code, Finding, JudgedGpu, Severity};

pub(super) fn error(code: Code, culprit: &str, message: impl Into<String>) -> Finding {
    Finding::new(code, Severity::Error, culprit, message)
}

pub(super) fn ask(message: impl Into<String>, case: &Case) -> Finding {
    let (summary, command) = if case.machine().gpus.is_empty() && case.mentioned_host().is_none() {
        (
            "Post the output of this, with the whole error",
            "nvidia-smi",
        )
    } else {
        (
            "Post the output of this, from the environment that fails",
            "kernelfit report",
        )
    };
    error(Code::NeedMoreInfo, "unknown", message).fix(summary, command.to_owned())
}

pub(super) fn diagnose(case: &Case) -> Diagnosis {
    let machine = case.machine();
    let mut findings = case
        .attached
        .as_ref()
        .map(|attached| kernels::judge_attached(case, attached))
        .unwrap_or_default();
    // The first error is the cause. A message with a row of its own beats the symptom that it also shows.
    const MESSAGE_LEN: u64 = 160;
    let mut placed: Vec<_> = case
        .known_errors()
        .map(|(error, details, start)| {
            (
                start.saturating_sub(MESSAGE_LEN),
                error.finding(details, case),
            )
        })
        .collect();
    placed.retain(|(_, finding)| !finding.likely || !case.shows(Symptom::NoImage));
    // A driver whose own parts differ in version fails in the words of an old one too.
    if case
        .symptoms()
        .any(|(kind, _, detail)| kind == Symptom::HalfUpdated && !detail.is_empty())
    {
        placed.retain(|(_, finding)| finding.code != Code::DriverTooOld);
    }
    let mut handled = Vec::new();
    for (symptom, subject, detail) in case.symptoms() {
        if !handled.contains(&symptom) && !is_aftermath(symptom, case) {
            handled.push(symptom);
            let start = case.start_of(symptom).unwrap_or(0);
            if case
                .known_errors()
                .all(|(_, _, own)| own.abs_diff(start) > MESSAGE_LEN)
                || placed.is_empty()
            {
                placed.extend(
                    causes(case, symptom, subject, detail)
                        .into_iter()
                        .map(|finding| (start + 1, finding)),
                );
            }
        }
    }
    placed.sort_by_key(|(start, _)| *start);
    findings.extend(placed.into_iter().map(|(_, finding)| finding));
    add_build_failure(case, &mut findings);
    // Versions alone can show trouble that no message has shown yet.
    if !findings
        .iter()
        .any(|finding| finding.severity == Severity::Error)
    {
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
    case.add_the_way_past_the_user_s_folder(&mut findings[0]);
    case.add_where_to_type(&mut findings[0]);
    findings.extend(case.overruled());
    findings.extend(case.corrections.iter().cloned());
    let mut distinct: Vec<Finding> = Vec::new();
    for finding in findings {
        let is_the_same_error = |other: &Finding| {
            other.severity == Severity::Error
                && (other.code, &other.culprit) == (finding.code, &finding.culprit)
        };
        if !distinct
            .iter()
            .any(|other| other.message == finding.message || is_the_same_error(other))
        {
            distinct.push(Finding {
                package: None,
                ..finding
            });
        }
    }
    Diagnosis {
        gpus: machine
            .gpus
            .iter()
            .map(|gpu| JudgedGpu::new((&machine, gpu)))
            .collect(),
        findings: distinct,
        facts: case.clues(),
        python: case.python(),
        platform: case.platform(),
        machine,
    }
}

/// What a compiler or an installer says of the project comes before its aftermath, and after a toolchain that does not suit.
fn add_build_failure(case: &Case, findings: &mut Vec<Finding>) {
    let is_of_the_toolchain = |finding: &Finding| {
        matches!(
            finding.code,
            Code::ToolkitMismatch | Code::ToolkitLacksArch | Code::HostCompiler
        )
    };
    let failure = case.build_failure();
    let names_a_cause =
        |own: &Finding| own.severity == Severity::Error && own.code != Code::NeedMoreInfo;
    // The host that an installer fetches for a build is the newest, whichever is installed.
    let is_the_host_s_doing =
        case.shows(Symptom::Mismatch) || failure.is_some_and(|own| own.shows_a_build());
    if case.is_a_build(BuildKind::Isolated) && is_the_host_s_doing {
        findings.insert(0, builds::isolated(case));
    } else if let Some(failure) = failure
        && (failure.is_specific() || !findings.iter().any(names_a_cause))
    {
        let place = findings
            .iter()
            .take_while(|own| is_of_the_toolchain(own))
            .count();
        findings.insert(place, builds::diagnose(case, failure));
    }
}

fn is_aftermath(symptom: Symptom, case: &Case) -> bool {
    use Symptom::*;
    let causes: &[Symptom] = match symptom {
        LibraryError => &[
            NoImage,
            OldCudnn,
            Memory,
            Program,
            OldDriver,
            Ptx,
            HalfUpdated,
            MissingLibrary,
            StaleCudnn,
        ],
        Program => &[NoImage, Memory],
        Memory if kernels::has_an_absurd_allocation(case) => return true,
        AbsurdAllocation if !kernels::has_an_absurd_allocation(case) => return true,
        Unavailable => &[
            StaleCudnn,
            MissingLibrary,
            NoImage,
            CpuOnly,
            OldDriver,
            HalfUpdated,
            DeadDriver,
            NoDriver,
            NoDevice,
        ],
        NoDevice | DeadDriver => &[HalfUpdated, NoDriver, OldDriver],
        OldDriver => &[HalfUpdated],
        MissingLibrary => &[
            NoImage,
            Mismatch,
            NoDriver,
            OldDriver,
            HalfUpdated,
            Memory,
            UndefinedSymbol,
        ],
        CpuOnly => &[
            StaleCudnn,
            MissingLibrary,
            UndefinedSymbol,
            OtherHost,
            DllLoad,
        ],
        NeedsNewerGpu => &[OtherHost],
        _ => &[],
    };
    causes.iter().any(|&cause| case.shows(cause))
}

fn causes(case: &Case, symptom: Symptom, subject: &str, detail: &str) -> Vec<Finding> {
    use Symptom::*;
    vec![match symptom {
        NoImage | LibraryError | InvalidImage => {
            return kernels::diagnose(case, symptom, known::host(subject).is_some());
        }
        AbsurdAllocation => kernels::own_code(case, false),
        StaleCudnn => libraries::stale_cudnn(case, detail),
        CpuOnly => kernels::cpu_only(case, subject),
        Unavailable => match kernels::from_versions(case) {
            findings
                if findings.is_empty()
                    && case.suspect().is_some_and(|name| !case.is_extension(name)) =>
            {
                libraries::no_gpu_in_a_library(case)
            }
            findings if findings.is_empty() => driver::no_gpu_in_sight(case, symptom),
            findings => return findings,
        },
        NeedsNewerGpu => needs_newer_gpu(case),
        OldCudnn => old_cudnn(case),
        OldForCompiler => old_for_compiler(case, subject),
        // No driver would help where the PTX itself does not suit a GPU that is newer than the package.
        Ptx if detail.is_empty()
            && case.machine().driver.is_none()
            && case.capabilities().iter().any(|cc| cc.major >= 10) =>
        {
            return kernels::diagnose(case, NoImage, false);
        }
        Ptx => driver::ptx_too_new(case, detail),
        OldDriver => driver::too_old(case, detail),
        HalfUpdated => driver::half_updated(),
        DeadDriver | NoDriver | NoDevice => driver::no_gpu_in_sight(case, symptom),
        UnknownArch => toolchain::unknown_arch(case, subject, detail),
        Mismatch if subject == "nvcc" => toolchain::other_nvcc(case),
        Mismatch => toolchain::other_cuda(case, detail),
        // An extension with CUDA cannot load beside a host without.
        OtherHost | DllLoad | UndefinedSymbol
            if case.host_variant() == Some(Variant::Cpu) && !case.has(&Fact::OtherMaker) =>
        {
            return kernels::from_versions(case);
        }
        OtherHost => loading::other_host(case, subject),
        MissingLibrary => libraries::missing_library(case, detail),
        UndefinedSymbol => loading::undefined_symbol(case, detail),
        SymbolVersion => loading::symbol_version(case, detail),
        DllLoad => loading::dll_load(case, detail),
        HostCompiler => toolchain::host_compiler(case, subject, detail),
        BuildTool => toolchain::build_tool(case, subject),
        Memory => out_of_memory(case, subject),
        Program => faulty_program(case, subject),
        Harmless => all_is_well(
            case.suspect().or(case.host()).unwrap_or("nothing"),
            "The warning in the text is harmless.",
        )
        .fix(IGNORE, None),
    }]
}

pub(super) const IGNORE: &str = "Ignore the warning";

pub(super) fn all_is_well(subject: &str, message: impl Into<String>) -> Finding {
    Finding::new(Code::NotCompatibility, Severity::Note, subject, message)
}

fn needs_newer_gpu(case: &Case) -> Finding {
    let message =
        "The package, or the feature of it that is in use, says that it needs a newer GPU.";
    let advice = "Turn that feature off (use float16 for bfloat16, or ordinary attention), or use an older release";
    with_remedy(
        error(
            Code::GpuTooOld,
            case.suspect().or(case.host()).unwrap_or("GPU"),
            message,
        )
        .fix(advice, None),
        case,
    )
}

pub(super) fn old_cudnn(case: &Case) -> Finding {
    let (cudnn, floor) = known::cudnn()
        .floors
        .last()
        .expect("the table gives cuDNN's floors");
    let message = format!(
        "cuDNN {cudnn} and later start at compute capability {floor}, and an older GPU is visible."
    );
    let wheel = format!("nvidia-cudnn-cu12<{cudnn}");
    let fix = super::releases::install("Install the last cuDNN for it", &wheel, false, case);
    error(Code::GpuTooOld, "cudnn", message).with_fix(fix)
}

fn old_for_compiler(case: &Case, compiler: &str) -> Finding {
    let known = known::package(compiler);
    let feature = known
        .and_then(|known| known.compiles.as_deref())
        .unwrap_or("compiling at run time");
    let switch = known.and_then(|known| known.switched_off_by.as_deref());
    let message = format!("{compiler} does not support this GPU. Only {feature} needs it.");
    let command = switch.map(|name| case.print(&Command::set(name, "1")));
    error(Code::GpuTooOld, compiler, message).fix(format!("Run without {feature}"), command)
}

fn out_of_memory(case: &Case, subject: &str) -> Finding {
    let advice = match case.mentions("webui") || case.mentions("comfyui") {
        true => "Start it with --lowvram, or use a smaller image, and see what else holds memory",
        false => "Use a smaller batch or model, and see what else holds memory",
    };
    let message =
        "The GPU ran out of memory. That has nothing to do with versions or with its generation.";
    error(Code::NotCompatibility, subject, message).fix(advice, "nvidia-smi".to_owned())
}

fn faulty_program(case: &Case, subject: &str) -> Finding {
    let message = "The program or its input is at fault, often by an index out of range. Later CUDA errors \
                   only follow from that.";
    let command = case.print(&Command::set("CUDA_LAUNCH_BLOCKING", "1"));
    error(Code::NotCompatibility, subject, message).fix(
        "Find the line that causes it, or run once on the CPU",
        command,
    )
}
