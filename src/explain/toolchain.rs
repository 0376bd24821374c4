//! Failures of compilers, and parts that were built for different CUDA releases.

use kernelfit_fatbin::ImageKind;

use super::builds::{self, and_again};
use super::case::Case;
use super::diagnose::error;
use super::facts::{BuildKind, Place};
use super::releases::add_install_fixes;
use crate::catalog::family::Family;
use crate::model::platform::Os;
use crate::model::{facts, known};
use crate::report::command::{Command, CommandPrinter, Install};
use crate::report::words::toolkit_range;
use crate::rules::targets::gencode;
use crate::rules::toolkit::knowing;
use crate::{Code, ComputeCapability, CudaVersion, Finding};

/// Adds the flags that compile for the case's GPUs.
pub(super) fn add_rebuild_fix(finding: Finding, case: &Case, verb: &str) -> Finding {
    let capabilities = case.capabilities();
    let Some(toolkits) = capabilities.first().and_then(|&cc| toolkit_range(&[cc])) else {
        return finding;
    };
    let flags: Vec<_> = capabilities
        .iter()
        .map(|&cc| format!("-gencode {}", gencode(cc, ImageKind::Cubin)))
        .collect();
    let summary = format!(
        "{verb} with {toolkits} and the nvcc flags {}",
        flags.join(" ")
    );
    match case.mentioned_host() {
        Some(host) => {
            let command = case.print(&Command::run("kernelfit build .").with_gpus(capabilities));
            finding.fix(
                format!("{summary}. In the folder of a {host} extension, this does all that"),
                command,
            )
        }
        None => finding.fix(summary, None),
    }
}

/// The host's name, or words that stand for it.
fn host_in_words(case: &Case) -> &'static str {
    case.host().unwrap_or("the framework")
}

pub(super) fn other_nvcc(case: &Case) -> Finding {
    let host = host_in_words(case);
    let wanted = case.runtime();
    let versions = case
        .toolkit()
        .zip(wanted)
        .map(|(nvcc, own)| format!(": {nvcc} against {own}"))
        .unwrap_or_default();
    let message = format!(
        "The nvcc that compiles extensions is of another CUDA than {host}{versions}. {host} brings \
         libraries along, but no compiler."
    );
    builds::add_toolkit_fixes(error(Code::ToolkitMismatch, "nvcc", message), case, wanted)
}

pub(super) fn other_cuda(case: &Case, package: &str) -> Finding {
    let package = super::projects::of_module(package).map_or(package, |own| own.name);
    let host = host_in_words(case);
    let message = format!("{host} and {package} are built for different CUDA releases.");
    let finding = error(Code::ToolkitMismatch, package, message);
    match Family::of(package) {
        Some(_) => super::loading::add_matching_companion(finding, package, case),
        None => Finding {
            code: Code::ToolkitMismatch,
            ..super::loading::other_host(case, package)
        },
    }
}

pub(super) fn unknown_arch(case: &Case, compiler: &str, target: &str) -> Finding {
    let capabilities = case.capabilities();
    let named = target
        .parse()
        .ok()
        .or_else(|| target.parse().ok().map(ComputeCapability::from_number));
    let target = named.or(capabilities.first().copied());
    let cuda = if compiler == "nvrtc" {
        case.runtime()
    } else {
        case.toolkit()
    };
    let who = cuda.map_or(format!("This {compiler}"), |cuda| {
        format!("The {compiler} of CUDA {cuda}")
    });
    let what = target.map_or("this GPU".to_owned(), |cc| {
        format!("compute capability {cc}")
    });
    let mut finding = error(
        Code::ToolkitLacksArch,
        compiler,
        format!("{who} does not know {what}."),
    );
    if named.is_some_and(|cc| !capabilities.is_empty() && !capabilities.contains(&cc)) {
        let advice = "Your GPU does not need that target. Take it out of the build, and compile";
        return add_rebuild_fix(finding, case, advice);
    }
    let Some(target) = target else { return finding };
    if compiler == "nvcc"
        && let Some(cuda) = cuda.filter(|cuda| knowing(&[target]).any(|own| own.version == *cuda))
    {
        let home = format!("/usr/local/cuda-{cuda}");
        let command = Command::Set {
            values: vec![("CUDA_HOME".into(), home.clone())],
            paths: vec![("PATH".into(), format!("{home}/bin"))],
        };
        let message = format!("CUDA {cuda} knows {what}, so another, older nvcc has spoken.");
        return error(Code::ToolkitLacksArch, compiler, message)
            .fix("Put the right one first", case.print(&command));
    }
    if !["nvcc", "ptxas"].contains(&compiler)
        && let Some(host) = case.host().filter(|_| case.failing_package().is_none())
    {
        finding = add_install_fixes(finding, host, case);
    }
    if compiler == "nvrtc" && !finding.fixes.is_empty() {
        return finding;
    }
    let last = knowing(&[target])
        .next_back()
        .map(|toolkit| toolkit.version);
    let is_dropped = last.is_some_and(|last| {
        last < facts::newest_toolkit().version && cuda.is_none_or(|cuda| cuda > last)
    });
    // Without a version, a target of the last ten years is likelier to be too new than dropped.
    if is_dropped && (cuda.is_some() || target.major < 7) {
        return for_a_dropped_target(finding, target, case);
    }
    for_a_newer_target(finding, target, cuda, case)
}

/// Old projects list every target of their day.
fn for_a_dropped_target(mut finding: Finding, target: ComputeCapability, case: &Case) -> Finding {
    let range = toolkit_range(&[target]).unwrap_or_default();
    let remove = format!(
        "Remove compute_{} from the build's -arch or -gencode flags",
        target.number()
    );
    if case.capabilities().contains(&target) {
        let what = format!("Compile with the toolkit of {range}");
        finding.fixes.extend(builds::by_kernelfit(case, &what));
        return finding.fix(what, None);
    }
    finding.fixes.extend(builds::by_kernelfit(
        case,
        &format!("{remove}, or use {range} if your GPU is that old"),
    ));
    finding.fix(
        format!("{remove}. Only if your GPU is that old, use the toolkit of {range}"),
        "kernelfit lint --fix".to_owned(),
    )
}

/// A driver compiles the PTX for an earlier target, so a toolkit that suits the host can stay.
fn for_a_newer_target(
    mut finding: Finding,
    target: ComputeCapability,
    cuda: Option<CudaVersion>,
    case: &Case,
) -> Finding {
    let Some(range) = toolkit_range(&[target]) else {
        return finding;
    };
    let first = knowing(&[target]).next().map(|toolkit| toolkit.version);
    // The host's own CUDA knows the GPU, so the toolkit is the one that is behind.
    if let Some(own) = case
        .runtime()
        .filter(|own| Some(*own) >= first && cuda.is_none_or(|cuda| cuda.major != own.major))
    {
        return builds::add_toolkit_fixes(finding, case, Some(own));
    }
    let toolkit = match cuda {
        Some(cuda) => facts::toolkit(cuda),
        None => facts::TOOLKITS
            .iter()
            .rfind(|toolkit| Some(toolkit.version) < first && toolkit.version.minor == 0),
    };
    let earlier = toolkit.and_then(|toolkit| {
        toolkit
            .targets
            .iter()
            .rfind(|cc| **cc < target && !facts::is_tegra(**cc))
    });
    let host = known::hosts()
        .next()
        .filter(|_| case.host().is_some() || case.is_a_build(BuildKind::Package));
    if let (Some(earlier), Some((_, host))) = (earlier, host) {
        let set = Command::set(&host.targets_variable, format!("{earlier}+PTX"));
        let summary = format!(
            "Compile for {earlier}, which this toolkit knows and this GPU runs. Machine code of its own takes {range}"
        );
        finding = finding.fix(summary, and_again(case, vec![set]));
    }
    let what = format!("Compile with the toolkit of {range}");
    let by_hand = format!(
        "Install the toolkit of {range}, and put its nvcc first on PATH. The CUDA version that nvidia-smi shows is only the driver's"
    );
    finding = finding.fix(by_hand, None);
    finding.fixes.extend(builds::by_kernelfit(case, &what));
    finding
}

/// `limit` is the newest gcc that nvcc accepts, if the message names it.
pub(super) fn host_compiler(case: &Case, compiler: &str, limit: &str) -> Finding {
    // "<12.0" names the first that is refused.
    let stated = match limit.strip_prefix('<') {
        Some(first) => first
            .parse::<u16>()
            .ok()
            .and_then(|first| first.checked_sub(1)),
        None => limit.parse().ok(),
    };
    let newest_gcc = stated.or_else(|| Some(facts::toolkit(case.toolkit()?)?.newest_gcc));
    let named = match case.gcc() {
        Some(version) if compiler == "gcc" => format!("gcc {version}"),
        _ => compiler.to_owned(),
    };
    let message =
        format!("This nvcc does not work with {named}. Forcing it usually gives other errors.");
    let finding = error(Code::HostCompiler, compiler, message);
    let mut finding = match (compiler, newest_gcc) {
        ("gcc", Some(gcc)) => {
            let programs = [("CC", "gcc"), ("CXX", "g++"), ("CUDAHOSTCXX", "g++")];
            let values = programs
                .map(|(name, program)| (name.to_owned(), format!("{program}-{gcc}")))
                .into();
            let mut steps = vec![Command::Set {
                values,
                paths: Vec::new(),
            }];
            if case.is_in(Place::Debian) {
                steps.insert(
                    0,
                    Command::run("sudo apt install").with(format!("g++-{gcc}")),
                );
            }
            finding.fix(
                format!("Install g++-{gcc}, delete the build folder, and build with it"),
                and_again(case, steps),
            )
        }
        ("msvc", _) => finding.fix(
            "Install an older MSVC toolset (14.29 suits CUDA 10.1 to 12.9) and select it",
            "vcvarsall.bat x64 -vcvars_ver=14.29".to_owned(),
        ),
        _ => finding.fix("Give nvcc an older compiler with -ccbin", None),
    };
    finding.fixes.extend(builds::by_kernelfit(
        case,
        "Compile with a C++ compiler that the toolkit accepts",
    ));
    finding.fixes.splice(0..0, builds::published_wheel(case));
    finding.fix("Or move to a newer CUDA toolkit, if your GPU allows", None)
}

pub(super) fn build_tool(case: &Case, tool: &str) -> Finding {
    let install = |requirement: &str| case.print(&Command::Install(Install::of(requirement)));
    match tool {
        "msvc" => no_msvc(),
        "cmake" if case.platform().os() == Os::Windows => no_msvc(),
        "cmake-version" => error(
            Code::BuildTool,
            "cmake",
            "The project needs another version of CMake.",
        )
        .fix("Install one that it accepts", install("cmake>=3.27,<4")),
        "ninja" => error(Code::BuildTool, "ninja", "The build needs Ninja.")
            .fix("Install it", install("ninja")),
        "nvcc" => no_nvcc(case),
        _ => {
            let advice = "Install them, then delete the build folder. On Debian and Ubuntu";
            error(
                Code::BuildTool,
                "gcc",
                "The build has no working C++ compiler or headers.",
            )
            .fix(
                advice,
                "sudo apt install build-essential python3-dev".to_owned(),
            )
        }
    }
}

/// Microsoft's prompt is cmd, whatever shell the user prefers.
fn no_msvc() -> Finding {
    let cmd = CommandPrinter {
        shell: crate::model::installation::Shell::Cmd,
        ..CommandPrinter::default()
    };
    let install = "In the Visual Studio installer, add \"Desktop development with C++\" with the Windows \
                   SDK. Install CUDA after it";
    let use_the_sdk = cmd.print(&Command::set("DISTUTILS_USE_SDK", "1"));
    let generator = cmd.print(&Command::set("CMAKE_GENERATOR", "Visual Studio 16 2019"));
    error(
        Code::BuildTool,
        "msvc",
        "The build cannot run Microsoft's C++ compiler.",
    )
    .fix(install, None)
    .fix(
        "Build in the \"x64 Native Tools Command Prompt\", after",
        use_the_sdk,
    )
    .fix(
        "Delete the build folder, whose CMake cache remembers the failure",
        "rmdir /s /q build".to_owned(),
    )
    .fix(
        "If Ninja still fails, name your Visual Studio as the generator",
        generator,
    )
}

fn no_nvcc(case: &Case) -> Finding {
    let message = "The build finds no CUDA compiler. Neither the driver nor a Python package of kernels includes one.";
    builds::add_toolkit_fixes(
        error(Code::BuildTool, "nvcc", message),
        case,
        case.runtime(),
    )
}
