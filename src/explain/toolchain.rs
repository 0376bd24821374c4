//! Failures of compilers, and parts that were built for different CUDA releases.

use super::case::Case;
use super::diagnose::error;
use super::facts::{Fact, Symptom};
use super::kernels::add_torch_fixes;

use crate::model::facts;
use crate::model::inventory::runtime_version;
use crate::model::platform::Os;
use crate::rules::targets::gencode;
use crate::rules::toolkit::knowing;
use crate::words::{gpu_flags, toolkit_range};
use crate::{Code, ComputeCapability, Finding};

/// Adds the flags that compile for the case's GPUs.
pub(super) fn add_rebuild_fix(finding: Finding, case: &Case, verb: &str) -> Finding {
    let capabilities = case.capabilities();
    let Some(toolkits) = capabilities.first().and_then(|&cc| toolkit_range(&[cc])) else { return finding };
    let flags: Vec<_> = capabilities
        .iter()
        .map(|&cc| format!("-gencode {}", gencode(cc, kernelfit_fatbin::ImageKind::Cubin)))
        .collect();
    let gpus = gpu_flags(capabilities.iter().copied());
    let command = case.has(&Fact::UsesTorch).then(|| format!("kernelfit build .{gpus}"));
    let ending =
        if command.is_some() { ". In the folder of a torch extension, this does all that" } else { "" };
    finding.fix(format!("{verb} with {toolkits} and the nvcc flags {}{ending}", flags.join(" ")), command)
}

pub(super) fn diagnose(case: &Case, symptom: Symptom, subject: &str, detail: &str) -> Finding {
    let mismatch = |culprit: &str, message: String| error(Code::ToolkitMismatch, culprit, message);
    match symptom {
        Symptom::UnknownArch => unknown_arch(case, subject, detail),
        Symptom::Mismatch if subject == "nvcc" => {
            let versions = case
                .toolkit()
                .zip(case.runtime())
                .map(|(nvcc, torch)| format!(": {nvcc} against {torch}"))
                .unwrap_or_default();
            let wanted = case.runtime().map_or("torch's CUDA".to_owned(), |cuda| format!("CUDA {cuda}"));
            let home = case
                .runtime()
                .filter(|_| case.platform().os() == Os::Linux)
                .map(|cuda| format!("export CUDA_HOME=/usr/local/cuda-{cuda}"));
            mismatch("nvcc", format!("The nvcc that compiles extensions is of another CUDA than torch{versions}. torch brings libraries along, but no compiler."))
                .fix(format!("Install the toolkit of {wanted} and point CUDA_HOME at it"), home)
        }
        Symptom::Mismatch => add_torch_fixes(
            mismatch(
                detail,
                format!(
                    "torch and {detail} are built for different CUDA releases. Install both in one command."
                ),
            ),
            case,
        ),
        Symptom::OtherTorch => {
            let culprit =
                Some(subject).filter(|name| !name.is_empty()).or(case.raiser()).unwrap_or("the extension");
            mismatch(
                culprit,
                format!("The installed torch is not the version or variant that {culprit} was built for."),
            )
            .fix(
                "Install its release for this torch, or compile it again. This shows what each was built for",
                "kernelfit check".to_owned(),
            )
        }
        Symptom::MissingLibrary => {
            let cuda = runtime_version(detail)
                .filter(|_| detail.contains("cudart"))
                .map(|cuda| format!(" It belongs to CUDA {cuda}."))
                .unwrap_or_default();
            let name = if detail.is_empty() { "a CUDA library" } else { detail };
            mismatch(case.raiser().unwrap_or("the package"), format!("The package was built for another CUDA or cuDNN than is installed, and cannot load {name}.{cuda}"))
                .fix("Install its build for your CUDA, or the release that it asks for. This shows what each was built for", "kernelfit check".to_owned())
        }
        Symptom::HostCompiler => host_compiler(case, subject, detail),
        _ => build_tool(case, subject),
    }
}

fn unknown_arch(case: &Case, compiler: &str, target: &str) -> Finding {
    let named = target.parse().ok().or_else(|| target.parse().ok().map(ComputeCapability::from_number));
    let target = named.or(case.capabilities().first().copied());
    let cuda = if compiler == "nvcc" { case.toolkit() } else { case.runtime() };
    let who = cuda.map_or(format!("This {compiler}"), |cuda| format!("The {compiler} of CUDA {cuda}"));
    let what = target.map_or("this GPU".to_owned(), |cc| format!("compute capability {cc}"));
    let finding = error(Code::ToolkitLacksArch, compiler, format!("{who} does not know {what}."));
    let is_foreign =
        named.is_some_and(|cc| !case.capabilities().is_empty() && !case.capabilities().contains(&cc));
    let is_dropped = target
        .and_then(|cc| Some(knowing(&[cc]).next_back()?.version))
        .is_some_and(|last| cuda.is_none_or(|cuda| cuda > last) && last < facts::newest_toolkit().version);
    let finding = match () {
        () if is_foreign => add_rebuild_fix(
            finding,
            case,
            "Your GPU does not need that target. Take it out of the build, and compile",
        ),
        () if is_dropped => finding.fix(
            "If your GPU is a newer one, take that target out of the build's -arch or -gencode flags",
            None,
        ),
        () => finding,
    };
    match target.and_then(|cc| toolkit_range(&[cc])) {
        Some(range) if !is_foreign => finding.fix(
            format!("Use {range}. nvidia-smi's CUDA version is the driver's; the compiler's is"),
            "nvcc --version".to_owned(),
        ),
        _ => finding,
    }
}

fn host_compiler(case: &Case, compiler: &str, limit: &str) -> Finding {
    let newest_gcc =
        limit.parse().ok().or_else(|| facts::toolkit(case.toolkit()?).map(|toolkit| toolkit.newest_gcc));
    let version = case.gcc().filter(|_| compiler == "gcc").map(|gcc| format!(" {gcc}")).unwrap_or_default();
    let finding = error(
        Code::HostCompiler,
        compiler,
        format!("This nvcc does not work with {compiler}{version}. Forcing it usually gives other errors."),
    );
    let finding = match (compiler, newest_gcc) {
        ("gcc", Some(gcc)) => finding.fix(
            format!("Install g++-{gcc}, delete the build folder, and build with"),
            format!("export CC=gcc-{gcc} CXX=g++-{gcc} CUDAHOSTCXX=g++-{gcc}"),
        ),
        ("msvc", _) => finding.fix(
            "Install an older MSVC toolset (14.29 suits CUDA 10.1 to 12.9) and select it",
            "vcvarsall.bat x64 -vcvars_ver=14.29".to_owned(),
        ),
        _ => finding.fix("Give nvcc an older compiler with -ccbin", None),
    };
    finding.fix("Or move to a newer CUDA toolkit, if your GPU allows", None)
}

fn build_tool(case: &Case, tool: &str) -> Finding {
    let finding = |culprit, message: &str| error(Code::BuildTool, culprit, message);
    let command = |command: &str| command.to_owned();
    match tool {
        "msvc" | "cmake" if tool == "msvc" || case.platform().os() == Os::Windows => finding("msvc", "The build cannot run Microsoft's C++ compiler.")
            .fix("In the Visual Studio installer, add \"Desktop development with C++\" with the Windows SDK. Install CUDA after it", None)
            .fix("Build in the \"x64 Native Tools Command Prompt\", after", command("set DISTUTILS_USE_SDK=1"))
            .fix("Delete the build folder, whose CMake cache remembers the failure", command("rmdir /s /q build"))
            .fix("If Ninja still fails, name your Visual Studio as the generator", command("set \"CMAKE_GENERATOR=Visual Studio 16 2019\"")),
        "cmake-version" => finding("cmake", "The project needs another version of CMake.").fix("Install one that it accepts", command("pip install \"cmake>=3.27,<4\"")),
        "ninja" => finding("ninja", "The build needs Ninja.").fix("Install it", command("pip install ninja")),
        "nvcc" => finding("nvcc", "The build finds no CUDA compiler. Neither the driver nor a pip or conda torch includes one.")
            .fix("Install the CUDA toolkit, of torch's major version if you use torch, and point the build at it", command("export CUDA_HOME=/usr/local/cuda PATH=/usr/local/cuda/bin:\"$PATH\"")),
        _ => finding("gcc", "The build has no working C++ compiler or headers.")
            .fix("Install them, then delete the build folder. On Debian and Ubuntu", command("sudo apt install build-essential python3-dev")),
    }
}
