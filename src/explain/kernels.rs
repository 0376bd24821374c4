//! Whose kernels are missing. Builds that the text describes are judged by `check`; the rest is marked as likely.

use super::attachment::Attached;
use super::case::Case;
use super::diagnose::{ask, error, other_maker};
use super::facts::{Fact, Symptom};
use super::toolchain::add_rebuild_fix;
use crate::catalog::builds::{BUILDS, Channel};
use crate::catalog::{declared, variant_of};
use crate::check::{judge, judge_alone};
use crate::model::facts::{self, TOOLKITS};
use crate::model::inventory::{Group, Image, Library, Package};
use crate::resolve::advise::{self, Destination};
use crate::rules::driver::{Device, FIRST_WITH_ZSTD};
use crate::rules::targets::closest;
use crate::rules::toolkit::{knowing, newest_torch};
use crate::words::list;
use crate::{Code, ComputeCapability, Finding, Machine, Options, Report, Severity};

/// The oldest GPU of each age's prebuilt packages, by the newest CUDA that the machine shows.
const USUAL_FLOORS: [(u16, u16); 3] = [(10, 37), (11, 50), (u16::MAX, 75)];

fn options(case: &Case) -> Options {
    Options { python: case.python(), platform: Some(case.platform()), offline: true, ..Options::default() }
}

fn errors(report: Report) -> Vec<Finding> {
    let gpus = report.gpus;
    let with_subject = |finding: Finding| {
        let package = finding.package.map(|place| &report.packages[place]);
        let subject = package
            .zip(finding.gpus.first())
            .map(|(package, &gpu)| format!("{} does not run on {}. ", package.title(), gpus[gpu]));
        Finding {
            message: subject.filter(|_| finding.severity == Severity::Error).unwrap_or_default()
                + &finding.message,
            ..finding
        }
    };
    report
        .findings
        .iter()
        .filter(|finding| finding.severity <= Severity::Warning && finding.code != Code::NoGpu)
        .cloned()
        .map(with_subject)
        .collect()
}

fn advised(mut report: Report, case: &Case, machine: &Machine) -> Vec<Finding> {
    advise::add_fixes(&mut report, &[Destination::default()], std::slice::from_ref(machine), &options(case));
    errors(report)
}

pub(super) fn judge_attached(case: &Case, attached: &Attached) -> Vec<Finding> {
    let machine = case.machine();
    let report = judge(std::slice::from_ref(&attached.scene), std::slice::from_ref(&machine));
    let runs = report.verdict.runs();
    let mut findings = advised(report, case, &machine);
    findings.extend(runs.then(|| {
        Finding::new(
            Code::NotCompatibility,
            Severity::Note,
            "nothing",
            "Every package in the report has code for its GPUs.",
        )
    }));
    findings
}

/// A package that is known by its list of targets alone.
fn listed(name: &str, images: Vec<Image>, case: &Case) -> Package {
    let is_torch = name == "torch";
    let groups = vec![Group { images, fatbins: 1, ..Group::default() }];
    let libraries = vec![Library { path: name.into(), groups, ..Library::default() }];
    let (version, published) = (
        case.torch().filter(|_| is_torch).map(str::to_owned),
        name.starts_with("torch") && !case.built_torch(),
    );
    let mut package =
        Package { name: name.into(), version, published, native: true, libraries, ..Package::default() };
    // Its own PTX is no help where its cuDNN and cuBLAS are older than the GPU.
    if let Some(cuda) = case.torch_cuda().flatten().filter(|_| is_torch) {
        declared::add_core_libraries(&mut package, case.platform(), cuda, crate::Release::new(7, 0));
    }
    package
}

/// The official builds that the text may mean, the likeliest first.
fn torch_builds(case: &Case) -> Vec<Package> {
    let Some(version) = case.torch().and_then(|version| version.parse::<pep440_rs::Version>().ok()) else {
        return Vec::new();
    };
    let mut builds: Vec<_> = BUILDS
        .iter()
        .filter(|build| {
            build.version.release().starts_with(version.release())
                && build.platform == case.platform()
                && build.channel.is_official_wheel()
                && build.variant != "cpu"
        })
        .collect();
    match case.runtime().map(|cuda| variant_of(Some(cuda))) {
        Some(variant) => builds.retain(|build| build.variant == variant),
        // "With CUDA 11" may be the driver's or the system's, so it rules nothing out.
        None => builds.sort_by_key(|build| build.channel != Channel::Default),
    }
    builds.iter().filter_map(|build| build.package("torch")).collect()
}

/// Findings for the torch in the text, and whether every build that it may be runs. `hurts` says that an error was seen.
fn judge_torch(case: &Case, hurts: bool) -> (Vec<Finding>, bool) {
    let machine = case.machine();
    let by_list = case
        .targets()
        .into_iter()
        .find(|(name, _)| *name == "torch")
        .map(|(name, images)| listed(name, images, case));
    let builds = if case.built_torch() { Vec::new() } else { torch_builds(case) };
    let candidates = by_list.map_or(builds, |package| vec![package]);
    if machine.gpus.is_empty() || candidates.is_empty() {
        return (Vec::new(), false);
    }
    let reports: Vec<_> =
        candidates.into_iter().map(|package| judge_alone(package, std::slice::from_ref(&machine))).collect();
    let (all_fail, all_run) = (
        reports.iter().all(|report| report.verdict.is_no()),
        reports.iter().all(|report| report.verdict.runs()),
    );
    let failing = reports.into_iter().find(|report| report.verdict.is_no()).filter(|_| all_fail || hurts);
    let findings = failing.map(|report| advised(report, case, &machine)).unwrap_or_default();
    (findings.into_iter().map(|finding| if all_fail { finding } else { finding.likely() }).collect(), all_run)
}

pub(super) fn from_versions(case: &Case) -> Vec<Finding> {
    if case.torch_cuda() == Some(None) { vec![cpu_only(case, "torch")] } else { judge_torch(case, false).0 }
}

pub(super) fn add_torch_fixes(mut finding: Finding, case: &Case) -> Finding {
    finding.fixes.splice(0..0, advise::fixes_for(&["torch".to_owned()], &[case.machine()], &options(case)));
    finding
}

pub(super) fn cpu_only(case: &Case, subject: &str) -> Finding {
    let culprit = Some(subject).filter(|subject| !subject.is_empty()).or(case.raiser()).unwrap_or(
        if case.torch_cuda() == Some(None) || case.symptoms().any(|(_, subject, _)| subject == "torch") {
            "torch"
        } else {
            "the package"
        },
    );
    let finding = error(
        Code::CpuOnlyBuild,
        culprit,
        format!("This build of {culprit} has no CUDA in it, whatever the GPU and the driver are."),
    );
    let command = |command: &str| command.to_owned();
    match culprit {
        _ if let Some(finding) = other_maker(case) => finding,
        "torch" | "torchvision" => add_torch_fixes(finding, case),
        "jaxlib" => finding.fix("Install its CUDA plugin", command("pip install --upgrade \"jax[cuda12]\"")),
        "tensorflow" => finding
            .fix("Install it with CUDA, on Linux or in WSL", command("pip install \"tensorflow[and-cuda]\"")),
        "onnxruntime" => finding.fix(
            "Replace it with its GPU build",
            command("pip uninstall -y onnxruntime && pip install --force-reinstall onnxruntime-gpu"),
        ),
        "llama.cpp" => {
            finding.fix("Build it with CUDA", command("cmake -B build -DGGML_CUDA=ON && cmake --build build"))
        }
        _ => finding
            .fix("Install its CUDA build, or compile it again with nvcc on PATH and FORCE_CUDA=1", None),
    }
}

pub(super) fn diagnose(case: &Case, symptom: Symptom, by_torch: bool) -> Vec<Finding> {
    let (machine, capabilities) = (case.machine(), case.capabilities());
    let (Some(&oldest), Some(&newest)) = (capabilities.iter().min(), capabilities.iter().max()) else {
        return vec![ask(
            "The cause depends on the GPU and on the build, and the text does not say which GPU it is.",
            case,
        )];
    };
    let is_sure = symptom != Symptom::LibraryError;
    let (of_torch, torch_fits) = judge_torch(case, true);
    if !of_torch.is_empty() {
        return of_torch;
    }
    let own = case.raiser().filter(|name| *name != "cudacheckerror").unwrap_or("the project's own code");
    for (name, images) in case.targets().into_iter().filter(|(name, _)| *name != "torch") {
        let report = judge_alone(
            listed(if name.is_empty() { own } else { name }, images, case),
            std::slice::from_ref(&machine),
        );
        if report.verdict.is_no() {
            let rebuild = |finding: Finding| {
                if finding.code == Code::ArchMissing {
                    add_rebuild_fix(
                        Finding { fixes: Vec::new(), ..finding },
                        case,
                        "Delete its build folder and compile it",
                    )
                } else {
                    finding
                }
            };
            return errors(report).into_iter().map(rebuild).collect();
        }
    }
    if torch_fits
        && by_torch
        && !case.symptoms().any(|(kind, subject, _)| kind == Symptom::NoImage && subject.is_empty())
    {
        let message = "torch's warning is a false alarm: this build has code or PTX that the GPU can use.";
        return vec![Finding::new(Code::NotCompatibility, Severity::Note, "torch", message)];
    }
    let cuda = case.runtime().or(case.toolkit());
    let first_toolkit = knowing(&[newest]).next().map(|toolkit| toolkit.version);
    let predates = |cuda| {
        first_toolkit.is_some_and(|first| cuda < first)
            && facts::toolkit(cuda).is_some_and(|toolkit| {
                toolkit.targets.iter().all(|cc| cc.major < newest.major || cuda.major < 10)
            })
    };
    let is_self_built =
        case.has(&Fact::SelfBuilt { torch: false }) || case.raiser() == Some("cudacheckerror");
    vec![match () {
        () if symptom == Symptom::InvalidImage
            && machine.driver_cuda.is_some_and(|cuda| cuda.major >= 11)
            && !Device::on(&machine, newest).unpacks_zstd() =>
        {
            error(
                Code::DriverTooOld,
                "driver",
                "The kernels are packed or built in a way that this driver is too old to read.",
            )
            .likely()
            .fix(format!("Update the NVIDIA driver to {FIRST_WITH_ZSTD} or newer"), None)
        }
        () if let Some(cuda) = cuda.filter(|&cuda| predates(cuda) && !torch_fits) => prebuilt(
            case,
            Code::GpuTooNew,
            format!("Builds made with CUDA {cuda} are older than this GPU and have no code for it."),
        ),
        () if !is_sure && (torch_fits || (50..100).contains(&oldest.number()) && newest.major < 10) => {
            ask("This error has many causes, and no version in the text conflicts with the GPU.", case)
        }
        () if case.built_torch() => self_built_torch(&capabilities),
        () if torch_fits || is_self_built && !by_torch => own_code(case, own, torch_fits),
        () if let Some(first) = TOOLKITS
            .iter()
            .find(|toolkit| newest.major >= 10 && closest(newest, &toolkit.targets).is_some()) =>
        {
            prebuilt(
                case,
                Code::GpuTooNew,
                format!("Only builds made with CUDA {} or newer have code for this GPU.", first.version),
            )
        }
        () if oldest.number() < usual_floor(case) => prebuilt(
            case,
            Code::GpuTooOld,
            format!(
                "Prebuilt packages have dropped compute capability {oldest}, and this one has no code for it."
            ),
        ),
        () if case.raiser().is_some() && !by_torch => own_code(case, own, false),
        () if newest.major >= 8 && (by_torch || case.has(&Fact::UsesTorch)) => {
            prebuilt(case, Code::GpuTooNew, "The build is older than this GPU and has no code for it.".into())
        }
        () => ask("Some binary has no code for this GPU, and the text does not show which.", case),
    }]
}

fn usual_floor(case: &Case) -> u16 {
    let age =
        case.machine().driver_cuda.or(case.runtime()).or(case.toolkit()).map_or(u16::MAX, |cuda| cuda.major);
    USUAL_FLOORS.iter().find(|(last, _)| age <= *last).map_or(0, |(_, floor)| *floor)
}

fn prebuilt(case: &Case, code: Code, message: String) -> Finding {
    let culprit =
        case.raiser().unwrap_or(if case.has(&Fact::UsesTorch) { "torch" } else { "the prebuilt program" });
    let finding = error(code, culprit, message).likely();
    let finding = match culprit {
        "torch" => add_torch_fixes(finding, case),
        _ => add_rebuild_fix(
            finding.fix(
                format!("Use {} release of it", if code == Code::GpuTooNew { "a newer" } else { "an older" }),
                None,
            ),
            case,
            "Or compile it",
        ),
    };
    finding.fix("To be sure, run this where it fails", "kernelfit check".to_owned())
}

fn own_code(case: &Case, culprit: &str, torch_fits: bool) -> Finding {
    let start = if torch_fits {
        "torch has code for this GPU, so the fault is in an extension"
    } else {
        "The code was compiled for other GPUs"
    };
    let toolkits = Some(case.mentioned_cudas()).filter(|all| all.len() > 1);
    let several = toolkits
        .map(|all| {
            format!(" With CUDA {} installed, its nvcc may also differ from torch's.", list(all, "and"))
        })
        .unwrap_or_default();
    let finding = error(
        Code::ArchMissing,
        culprit,
        format!("{start}: its -arch or -gencode flags leave this one out.{several}"),
    )
    .likely();
    add_rebuild_fix(finding, case, "Delete its build products and compile it")
        .fix(
            "See which files lack the GPU, and which toolkits disagree",
            "kernelfit check . && kernelfit check".to_owned(),
        )
        .fix("Correct the flags in its Makefiles and scripts", "kernelfit lint --fix".to_owned())
}

fn self_built_torch(capabilities: &[ComputeCapability]) -> Finding {
    let arch_list = capabilities.iter().map(ToString::to_string).collect::<Vec<_>>().join(";");
    let message = format!(
        "Either the source build left out {arch_list}, or an installed binary torch hides it. Editing cpp_extension.py changes extensions only, never torch's own build."
    );
    let last = newest_torch(capabilities)
        .map(|(torch, cuda)| format!(", up to torch {torch} with CUDA {cuda}"))
        .unwrap_or_default();
    error(Code::ArchMissing, "torch", message)
        .likely()
        .fix("See which of the two it is", "kernelfit check".to_owned())
        .fix(
            format!("Uninstall every torch, delete build/, and compile again{last}"),
            format!("TORCH_CUDA_ARCH_LIST=\"{arch_list}\" pip install --no-build-isolation ."),
        )
}
