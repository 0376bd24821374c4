//! Words for a package's verdict on one GPU.

use super::explain_code;
use super::finding::{Code, Finding, Severity};
use super::report::{JudgedGpu, TargetKind};
use crate::model::facts;
use crate::model::inventory::{Package, runtime_version};
use crate::model::known::{self, Role};
use crate::model::machine::{Gpu, Machine};
use crate::model::version::Release;
use crate::rules::driver::Device;
use crate::rules::package::{Assessment, Nature, Subject};
use crate::words::{gpu_flags, list, quote_package, quote_path, toolkit_range};
use crate::{ComputeCapability, Verdict};

const MAX_UNREADABLE_FINDINGS: usize = 5;

pub(super) fn is_torch_family(package: &Package) -> bool {
    crate::catalog::TORCH_FAMILY.iter().any(|name| package.is(name))
}

pub(super) struct Question<'x> {
    pub subject: &'x Subject<'x>,
    pub machine: &'x Machine,
    pub gpu: &'x JudgedGpu,
}

impl Question<'_> {
    /// `answers` has one entry for each capability that the GPU may have.
    pub fn explain(&self, answers: &[(Assessment, Device)]) -> Vec<Finding> {
        let verdict = Verdict::either(answers.iter().map(|(assessment, _)| assessment.verdict));
        if self.subject.nature() == Nature::NoImages {
            let gpu = Gpu { name: self.gpu.name.clone(), cc: self.gpu.cc.clone() };
            return compiler_limit(self.subject.package, &gpu).into_iter().collect();
        }
        let Some((assessment, device)) =
            answers.iter().rfind(|(assessment, _)| assessment.verdict == verdict)
        else {
            return self.undecided(answers).into_iter().collect();
        };
        let mut findings = explain_code::findings(self, assessment, device);
        let lacks_image = findings
            .iter()
            .any(|finding| matches!(finding.code, Code::GpuTooOld | Code::GpuTooNew | Code::ArchMissing));
        // No driver would help a GPU that the build leaves out.
        findings.extend(
            self.refused_runtime(assessment, device).filter(|_| !lacks_image || self.can_upgrade(device)),
        );
        findings.extend(self.alternatives(device));
        findings
    }

    fn undecided(&self, answers: &[(Assessment, Device)]) -> Option<Finding> {
        let name = &self.gpu.name;
        let outcomes = answers.iter().map(|(assessment, device)| {
            let outcome = match assessment.verdict {
                Verdict::Runs | Verdict::RunsJit => "runs",
                Verdict::Partial => "runs in part",
                Verdict::Unknown => "may run",
                _ => "fails",
            };
            format!("{outcome} on the {} chip", device.cc)
        });
        let message = match answers {
            [] if self.subject.nature() != Nature::Kernels => return None,
            [] => format!("The compute capability of {name} is not known."),
            _ => format!("The {name} was sold with different chips. It {}.", list(outcomes, "and")),
        };
        let finding = Finding::new(Code::NeedMoreInfo, Severity::Error, name, message);
        Some(
            finding
                .fix("Read the chip, on the machine that has the card", "kernelfit gpus".to_owned())
                .fix("Or pass the line that this prints as --gpu", "lspci | grep -i nvidia".to_owned()),
        )
    }

    fn refused_runtime(&self, assessment: &Assessment, device: &Device) -> Option<Finding> {
        let cuda = assessment.refused_runtime?;
        let floor = facts::toolkit(cuda)
            .filter(|_| !facts::is_tegra(device.cc))
            .map(|toolkit| toolkit.oldest_driver(self.subject.os()));
        let needs = floor.map_or_else(
            || format!("a driver for CUDA {}", cuda.major),
            |floor| format!("driver {floor} or newer"),
        );
        let message = format!(
            "It is built with CUDA {cuda}, which needs {needs}, and {} is older.",
            self.driver_name(device)
        );
        let finding = Finding::new(Code::DriverTooOld, Severity::Error, &self.subject.package.name, message)
            .symptom("CUDA driver version is insufficient for CUDA runtime version");
        Some(self.add_other_build_fix(self.add_driver_fix(finding, device), self.subject.package, device.cc))
    }

    /// For a package with one library per CUDA release: which of them serve.
    fn alternatives(&self, device: &Device) -> Option<Finding> {
        let subject = self.subject;
        let verdicts: Vec<_> = subject
            .builds
            .iter()
            .map(|build| (build.for_cuda, subject.assess_build(build, device).verdict))
            .collect();
        let best = verdicts.iter().map(|(_, verdict)| *verdict).min().filter(|best| best.runs())?;
        let serving: Vec<_> =
            verdicts.iter().filter(|(_, verdict)| *verdict == best).filter_map(|(cuda, _)| *cuda).collect();
        let chosen_serves = subject.selector.is_some() && subject.assess(device).verdict.runs();
        (!serving.is_empty() && serving.len() < subject.builds.len() && !chosen_serves).then(|| {
            let loads = subject.selector.map_or("the one that matches torch".to_owned(), |cuda| {
                format!("that of torch's CUDA {cuda}")
            });
            let message = format!(
                "{} has one library for each CUDA release and loads {loads}. Those for CUDA {} have {} for {}.",
                subject.package.name,
                list(serving, "and"), if best == Verdict::Runs { "machine code" } else { "PTX" }, self.gpu
            );
            Finding::new(Code::Alternatives, Severity::Note, &subject.package.name, message)
        })
    }

    pub fn driver_name(&self, device: &Device) -> String {
        match (&self.machine.driver, self.machine.driver_cuda) {
            (Some(driver), _) if !facts::is_tegra(device.cc) => format!("driver {driver}"),
            (_, Some(cuda)) => format!("this driver (CUDA {cuda})"),
            _ => format!("this GPU's last driver (CUDA {})", device.cuda),
        }
    }

    /// Whether a newer driver would improve the verdict.
    pub fn can_upgrade(&self, device: &Device) -> bool {
        self.subject.assess(&Device::newest(device.cc)).verdict < self.subject.assess(device).verdict
    }

    pub fn add_driver_fix(&self, finding: Finding, device: &Device) -> Finding {
        if !self.can_upgrade(device) {
            return finding;
        }
        let last = facts::capability(device.cc).and_then(|row| row.last_driver);
        let summary = match (self.subject.oldest_driver(device.cc), last) {
            (Some(oldest), Some(last)) => format!(
                "Update the NVIDIA driver to {oldest} or newer, up to branch {last}, the last for this GPU"
            ),
            (Some(oldest), None) => format!("Update the NVIDIA driver to {oldest} or newer"),
            (None, _) => "Update JetPack".to_owned(),
        };
        finding.fix(summary, None)
    }

    pub fn add_other_build_fix(&self, finding: Finding, owner: &Package, cc: ComputeCapability) -> Finding {
        // For PyTorch's own packages the catalog names the very build.
        let is_catalogued = is_torch_family(self.subject.package);
        let (Some(version), true) = (&owner.version, owner.published && !is_catalogued) else {
            return finding;
        };
        let public = version.split('+').next().unwrap_or(version);
        let (which, bound) =
            if finding.code == Code::GpuTooNew { ("a newer", '>') } else { ("an older", '<') };
        let made_with =
            toolkit_range(&[cc]).filter(|_| matches!(finding.code, Code::GpuTooOld | Code::GpuTooNew));
        let summary = format!(
            "Look for {which} build{}",
            made_with.map(|range| format!(", made with {range}")).unwrap_or_default()
        );
        finding.fix(
            summary,
            format!(
                "kernelfit check{} {}",
                gpu_flags([cc]),
                quote_package(&format!("{}{bound}{public}", owner.name))
            ),
        )
    }
}

pub(super) fn unreadable(package: &Package, severity: Severity) -> impl Iterator<Item = Finding> {
    package.unreadable.iter().take(MAX_UNREADABLE_FINDINGS).map(move |file| {
        let finding = Finding::new(
            Code::UnreadableFile,
            severity,
            &package.name,
            format!("{}: {}.", file.path, file.cause),
        );
        match &package.version {
            Some(version) => {
                let pin = quote_package(&format!("{}=={version}", package.name));
                finding.fix(
                    "Install it again",
                    format!("pip install --force-reinstall --no-deps --no-cache-dir {pin}"),
                )
            }
            None => finding.fix("Download or build it again", None),
        }
    })
}

/// Findings that hold on every GPU.
pub(super) fn whatever_the_gpu(subject: &Subject, kind: TargetKind) -> Vec<Finding> {
    let package = subject.package;
    let error = |code, message: String| Finding::new(code, Severity::Error, &package.name, message);
    if !package.unreadable.is_empty() {
        return unreadable(package, Severity::Error).collect();
    }
    vec![match subject.nature() {
        Nature::Kernels => match subject.selector {
            Some(cuda) if subject.candidates().is_empty() => {
                let offered = list(subject.builds.iter().filter_map(|build| build.for_cuda), "and");
                let message = format!(
                    "It has libraries for CUDA {offered}, and none for torch's CUDA {cuda}. Which it loads, if any, is its own choice."
                );
                error(Code::ToolkitMismatch, message).fix(
                    "Install a release that knows this CUDA",
                    format!("pip install --upgrade {}", quote_package(&package.name)),
                )
            }
            _ => return Vec::new(),
        },
        Nature::NoImages => {
            let message =
                "It uses CUDA and holds no kernels: it compiles them at run time, or calls other libraries.";
            error(Code::NeedMoreInfo, message.into())
                .fix("Check the libraries that it calls, or run one of its kernels on the GPU", None)
        }
        Nature::CpuOnlyBuild => {
            let finding = error(Code::CpuOnlyBuild, "It was built without CUDA.".into());
            let finding = if package.is("torch") {
                finding.symptom("Torch not compiled with CUDA enabled")
            } else {
                finding
            };
            if is_torch_family(package) {
                finding
            } else {
                finding.fix("Install a CUDA build in its place", None)
            }
        }
        Nature::Ordinary if kind == TargetKind::Folder => error(
            Code::NoGpuCode,
            "It holds no compiled GPU code. Of archives, only wheels and conda packages are opened.".into(),
        )
        .fix(
            "If it is a project's source, check its requirements or lock file, and its build files with",
            format!("kernelfit lint {}", quote_path(&package.name)),
        ),
        Nature::Ordinary => error(Code::NoGpuCode, "It holds no GPU code and does not call CUDA.".into()),
    }]
}

/// A package that compiles at run time is limited by its compiler.
pub(super) fn compiler_limit(package: &Package, gpu: &Gpu) -> Option<Finding> {
    let newest = *gpu.cc.last()?;
    if let Some(known) = known::package(&package.name)
        && let Some(feature) = &known.compiles
    {
        let version = package
            .version
            .as_deref()?
            .split(['.', '+'])
            .take(2)
            .collect::<Vec<_>>()
            .join(".")
            .parse::<Release>()
            .ok()?;
        let (_, floor) =
            known.floors.iter().rfind(|(since, _)| *since <= version).filter(|(_, floor)| newest < *floor)?;
        let message = format!(
            "{} supports compute capability {floor} and newer, so {feature} is unsupported on {}.",
            package.title(),
            gpu.name
        );
        return Some(Finding::new(Code::FeatureUnavailable, Severity::Note, &package.name, message));
    }
    let own = package.libraries.iter().filter(|library| known::vendor(&library.path).is_none());
    let nvrtc = own
        .flat_map(|library| library.needed_with_role(Role::Compiler))
        .find_map(|name| runtime_version(name))?;
    let oldest = *facts::toolkit(nvrtc)?.targets.first().filter(|oldest| newest < **oldest)?;
    let message = format!(
        "{} compiles its kernels with NVRTC {}, which starts at compute capability {oldest}.",
        package.title(),
        nvrtc.major
    );
    let finding = Finding::new(Code::ToolkitLacksArch, Severity::Warning, &package.name, message);
    Some(
        finding
            .symptom("invalid value for --gpu-architecture (-arch)")
            .fix(format!("Install its build for {}", toolkit_range(&[newest])?), None),
    )
}
