//! Findings about what surrounds the code: the driver, other packages, and toolkits.

use std::cmp::Ordering;

use super::finding::{Code, Finding, Severity};
use super::scene::{Copy, Scene, Shadow, Sighting};
use crate::model::inventory::Package;
use crate::model::machine::{Gpu, Machine};
use crate::model::{facts, known};
use crate::rules::driver;
use crate::rules::loads::required_name;
use crate::rules::package::{Nature, Subject, cuda_of};
use crate::rules::toolkit::suits_torch;
use crate::words::{list, quote, quote_package, title};

pub(super) fn no_gpu(machines: &[Machine]) -> Finding {
    let hidden: Vec<_> =
        machines.iter().flat_map(|machine| &machine.hidden_gpus).map(|gpu| &gpu.name).collect();
    let problem = machines.iter().find_map(|machine| machine.driver_problem.as_ref());
    let finding = |code, culprit, message: String| Finding::new(code, Severity::Error, culprit, message);
    let finding = match (hidden.is_empty(), problem) {
        (false, _) => finding(
            Code::NoGpu,
            "CUDA_VISIBLE_DEVICES",
            format!("CUDA_VISIBLE_DEVICES hides every GPU: {}.", list(hidden, "and")),
        )
        .symptom("no CUDA-capable device is detected")
        .fix("Remove the setting", "unset CUDA_VISIBLE_DEVICES".to_owned()),
        (_, Some(problem)) => {
            finding(Code::DriverBroken, "driver", format!("No GPU can be seen: {problem}."))
        }
        _ => finding(Code::NoGpu, "machine", "No NVIDIA GPU was found on this machine.".to_owned()),
    };
    finding.fix("Name the GPU to check for, as in --gpu \"GTX 1080 Ti\" or --gpu 6.1", None)
}

pub(super) fn no_gpu_code(scene: &Scene) -> Finding {
    let message = format!("No package in {} holds GPU code.", scene.name);
    let finding = Finding::new(Code::NoGpuCode, Severity::Error, &scene.name, message);
    match scene.kind {
        super::report::TargetKind::Environment => {
            finding.fix("If you meant another environment, activate it or pass --env PATH", None)
        }
        _ => finding,
    }
}

/// `decides` says that nothing else in the file has a verdict.
pub(super) fn unread(scene: &Scene, decides: bool) -> Finding {
    const NAMED: usize = 4;
    let more = scene.unread.len().checked_sub(NAMED + 1).map(|more| format!("{} more", more + 1));
    let names = list(scene.unread.iter().take(NAMED).chain(&more), "and");
    let message = format!("The catalog does not know {names}. To read their wheels too, add --measure.");
    let (code, severity) =
        if decides { (Code::NeedMoreInfo, Severity::Error) } else { (Code::Caveat, Severity::Note) };
    Finding::new(code, severity, &scene.name, message)
}

/// A driver that cannot serve this GPU, whatever the code.
pub(crate) fn driver_trouble(machine: &Machine, gpu: &Gpu) -> Option<Finding> {
    let row = gpu.cc.last().and_then(|&cc| facts::capability(cc));
    let install = match row.map(|row| (row.first_driver, row.last_driver)) {
        Some((_, Some(last))) => {
            format!("Install the NVIDIA driver of branch {last}, the last for this GPU, and restart")
        }
        Some((Some(first), _)) => format!("Install NVIDIA driver {first} or newer, and restart"),
        _ => "Install the NVIDIA driver, and restart".to_owned(),
    };
    let error = |code, message: String| Finding::new(code, Severity::Error, "driver", message);
    if let Some(problem) = &machine.driver_problem {
        let finding = error(Code::DriverBroken, format!("No CUDA program can use {}: {problem}.", gpu.name));
        return Some(finding.symptom("Found no NVIDIA driver on your system").fix(install, None));
    }
    let driver = machine.driver.as_ref().filter(|_| !machine.has_working_driver(gpu))?;
    let (code, relation) = match driver::support(*gpu.cc.last()?, driver) {
        Ordering::Equal => return None,
        Ordering::Less => (Code::DriverTooOld, "is older than"),
        Ordering::Greater => (Code::DriverTooNew, "no longer supports"),
    };
    let finding = error(code, format!("Driver {driver} {relation} the {}.", gpu.name));
    Some(finding.symptom("no CUDA-capable device is detected").fix(install, None))
}

fn torch(scene: &Scene) -> Option<&Package> {
    scene.packages.iter().find(|package| package.is("torch"))
}

/// A package that was built for another torch than the one beside it.
pub(super) fn torch_mismatch(scene: &Scene, subject: &Subject) -> Option<Finding> {
    let (torch, package) = (torch(scene)?, subject.package);
    let requirement = package
        .requires
        .iter()
        .find(|text| known::canonical(required_name(text)) == "torch" && !text.contains("extra"));
    let strict = known::package(&package.name).is_some_and(|known| known.needs_torch_cuda);
    if subject.nature() != Nature::Kernels || subject.builds.len() > 1 || requirement.is_none() && !strict {
        return None;
    }
    let reinstall = format!("Install the {} that was built for {}", package.name, torch.title());
    if let (Some(ours), Some(theirs)) = (cuda_of(package), cuda_of(torch))
        && ours.major != theirs.major
    {
        let message = format!(
            "{} is built with CUDA {ours}, and {} with CUDA {theirs}.",
            package.title(),
            torch.title()
        );
        let (severity, symptom) = if strict {
            (
                Severity::Error,
                format!(
                    "Detected that PyTorch and {} were compiled with different CUDA versions",
                    package.name
                ),
            )
        } else {
            (Severity::Warning, "libcudart.so: cannot open shared object file".to_owned())
        };
        return Some(
            Finding::new(Code::ToolkitMismatch, severity, &package.name, message)
                .symptom(&symptom)
                .fix(reinstall, None),
        );
    }
    let pinned = requirement?.split_once("==")?.1.trim_start().split([';', ')', ',', ' ']).next()?;
    let public = |version: &str| version.split('+').next()?.parse::<pep440_rs::Version>().ok();
    (public(pinned)? != public(torch.version.as_deref()?)?).then(|| {
        let message = format!("{} is built for torch {pinned}, not {}.", package.title(), torch.title());
        Finding::new(Code::VersionMismatch, Severity::Warning, &package.name, message)
            .symptom("undefined symbol")
            .fix(reinstall, None)
    })
}

/// Findings about the scene as a whole.
pub(super) fn setup(scene: &Scene, subjects: &[Subject]) -> Vec<Finding> {
    let matters = |shadow: &&Shadow| {
        let has_kernels = |subject: &Subject| {
            subject.package.is(&known::canonical(&shadow.name)) && subject.nature() == Nature::Kernels
        };
        known::package(&shadow.name).is_some_and(|known| known.needs_gpu) || subjects.iter().any(has_kernels)
    };
    let shadows = scene.shadows.iter().filter(matters).map(shadow);
    let notes = scene.notes.iter().map(|note| Finding::new(Code::Caveat, Severity::Note, &scene.name, note));
    shadows
        .chain(disagreeing_toolkits(&scene.toolkits))
        .chain(compiler_against_torch(scene))
        .chain(notes)
        .collect()
}

fn shadow(Shadow { name, seen, hidden }: &Shadow) -> Finding {
    let describe = |copy: &Copy| format!("{} in {}", title(name, copy.version.as_ref()), copy.folder);
    let message = format!(
        "Python imports {}, which hides {}. The verdict is for the first.",
        describe(seen),
        describe(hidden)
    );
    Finding::new(Code::ShadowedPackage, Severity::Warning, name, message).fix(
        "If you meant the second, uninstall the first or take its folder off the path",
        format!("python -m pip show --files {}", quote_package(name)),
    )
}

fn disagreeing_toolkits(toolkits: &[Sighting]) -> Option<Finding> {
    let first = toolkits.first()?;
    toolkits.iter().any(|other| other.version != first.version).then(|| {
        let each = toolkits.iter().map(|toolkit| format!("{} leads to CUDA {} ({})", toolkit.variable, toolkit.version, toolkit.folder));
        let message = format!("{}. A build may mix their compilers and libraries.", list(each, "and"));
        let home = quote(&first.folder);
        let export = format!("export CUDA_HOME={home} PATH={home}/bin:\"$PATH\" LD_LIBRARY_PATH={home}/lib64:\"$LD_LIBRARY_PATH\"");
        Finding::new(Code::ToolkitMismatch, Severity::Warning, &first.variable, message)
            .fix("Point them all at one toolkit", Some(export).filter(|_| !cfg!(windows)))
    })
}

/// torch builds extensions with CUDA_HOME, or else the nvcc on PATH.
fn compiler_against_torch(scene: &Scene) -> Option<Finding> {
    let torch = torch(scene)?;
    let cuda = cuda_of(torch)?;
    let nvcc = scene.toolkits.iter().find(|toolkit| toolkit.variable != "LD_LIBRARY_PATH")?;
    (!suits_torch(nvcc.version, cuda)).then(|| {
        let message = format!(
            "The nvcc that {} leads to is CUDA {}, and {} is built with CUDA {cuda}. That matters only when you compile an extension.",
            nvcc.variable, nvcc.version, torch.title()
        );
        Finding::new(Code::ToolkitMismatch, Severity::Warning, "nvcc", message)
            .symptom(&format!("The detected CUDA version ({}) mismatches the version that was used to compile PyTorch ({cuda})", nvcc.version))
            .fix(format!("Before compiling one, point CUDA_HOME at a CUDA {cuda} toolkit"), None)
    })
}
