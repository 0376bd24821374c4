//! Words for a package's verdict.

use super::kernels;
use crate::model::facts;
use crate::model::inventory::runtime_version;
use crate::model::known::{self, LibraryRole};
use crate::model::package::{Damage, Package};
use crate::report::action::{Cause, CodeObstacle, Fault, FileRole};
use crate::report::command::{Command, CommandPrinter, Install};
use crate::report::words::toolkit_range;
use crate::rules::compiler;
use crate::rules::driver::{self, Device};
use crate::rules::installation::{Chip, Judge};
use crate::rules::package::{Assessment, CodeKind, Subject, cuda_of};
use crate::rules::role::overwritten_twin;
use crate::words::list;
use crate::{Code, Finding, Gpu, JudgedGpu, Machine, Severity, TargetKind, Verdict};

const MAX_UNREADABLE_FINDINGS: usize = 5;

/// One package of one installation of a report.
#[derive(Clone, Copy)]
pub(crate) struct Suspect<'x> {
    pub judge: &'x Judge<'x>,
    pub target: usize,
    pub place: usize,
    pub printer: &'x CommandPrinter,
}

/// That package on one GPU.
pub(crate) struct Question<'x> {
    pub suspect: &'x Suspect<'x>,
    pub machine: &'x Machine,
    pub gpu: &'x JudgedGpu,
}

impl<'x> Suspect<'x> {
    pub fn subject(&self) -> &'x Subject<'x> {
        &self.judge.subjects[self.place]
    }

    pub fn package(&self) -> &'x Package {
        self.subject().package
    }

    pub fn cause(&self, fault: Fault) -> Cause {
        Cause {
            target: self.target,
            package: self.place,
            fault,
        }
    }

    /// The host's name, for a package that follows its host's CUDA.
    fn host_name(&self) -> String {
        match (self.subject().host, self.package().host_name()) {
            (Some(host), _) => known::canonical(&host.name),
            (None, Some(name)) => name.to_owned(),
            (None, None) => "the CUDA in use".to_owned(),
        }
    }

    pub fn unreadable(&self, severity: Severity) -> Vec<Finding> {
        let package = self.package();
        let mut findings = Vec::new();
        for file in package.unreadable.iter().take(MAX_UNREADABLE_FINDINGS) {
            let finding =
                |message| Finding::new(Code::UnreadableFile, severity, &package.name, message);
            let plain = finding(format!("{}: {}.", file.path, file.cause));
            findings.push(match file.damage {
                Damage::NotFetched => finding(format!(
                    "its dependency {}: {}.",
                    file.path, file.cause
                ))
                .fix(
                    "Check again where the index can be reached, or leave it out with --no-deps",
                    None,
                ),
                Damage::Denied => plain.fix("Check again as a user who may read it", None),
                Damage::TooLarge | Damage::NeedsSecondPass => plain,
                Damage::Corrupt | Damage::Missing | Damage::Other => {
                    plain.caused_by(self.cause(Fault::Damaged))
                }
            });
        }
        findings
    }

    /// Findings that hold on every GPU.
    pub fn whatever_the_gpu(&self) -> Vec<Finding> {
        let subject = self.subject();
        let package = self.package();
        if !package.unreadable.is_empty() {
            return self.unreadable(Severity::Error);
        }
        let error =
            |code, message: &str| Finding::new(code, Severity::Error, &package.name, message);
        vec![match subject.code_kind() {
            CodeKind::Kernels => {
                let Some(cuda) = subject.selector.filter(|_| subject.candidates().is_empty())
                else {
                    return Vec::new();
                };
                let offered = list(
                    subject.builds.iter().filter_map(|build| build.for_cuda),
                    "and",
                );
                let message = format!(
                    "It has libraries for CUDA {offered}, and none for {}'s CUDA {cuda}. Which it loads, if \
                     any, is its own choice.",
                    self.host_name()
                );
                let upgrade = Command::Install(Install {
                    upgrade: true,
                    ..Install::of(&package.name)
                });
                error(Code::ToolkitMismatch, &message).fix(
                    "Install a release that knows this CUDA",
                    self.printer.print(&upgrade),
                )
            }
            CodeKind::NoImages if compiler::range(package).is_some() => return Vec::new(),
            CodeKind::NoImages => {
                let message = "It uses CUDA and holds no kernels: it compiles them at run time, or calls \
                               other libraries.";
                error(Code::NeedMoreInfo, message).fix(
                    "Check the libraries that it calls, or run one of its kernels on the GPU",
                    None,
                )
            }
            CodeKind::CpuOnlyBuild => {
                let symptom =
                    known::host(&package.name).map(|host| host.error_without_cuda.clone());
                let mut message = "It was built without CUDA.".to_owned();
                if let Some(twin) = overwritten_twin(self.judge.installation, package) {
                    message += &format!(" It has overwritten the files of {}.", twin.title());
                }
                let finding = error(Code::CpuOnlyBuild, &message);
                Finding { symptom, ..finding }.caused_by(self.cause(Fault::BuiltWithoutCuda))
            }
            CodeKind::Ordinary if self.judge.installation.kind == TargetKind::Folder => {
                let message = "It holds no compiled GPU code. Of archives, only wheels and conda packages are opened.";
                error(Code::NoGpuCode, message).fix(
                    "If it is a project's source, check its requirements or lock file, and its build files \
                     with",
                    self.printer.print(&Command::run("kernelfit lint").with_path(&package.name)),
                )
            }
            CodeKind::Ordinary => error(
                Code::NoGpuCode,
                "It holds no GPU code and does not call CUDA.",
            ),
        }]
    }
}

impl Question<'_> {
    /// `chips` has one entry for each capability that the GPU may have.
    pub fn explain(&self, chips: &[Chip]) -> Vec<Finding> {
        let subject = self.suspect.subject();
        if subject.code_kind() == CodeKind::NoImages {
            let gpu = Gpu {
                name: self.gpu.name.clone(),
                cc: self.gpu.cc.clone(),
            };
            let mut findings: Vec<_> = compiler_limit(subject.package, &gpu).into_iter().collect();
            // Where the compiler itself is the question, its limit is the answer.
            if let (Some((floor, _)), Some(finding)) =
                (compiler::range(subject.package), findings.first_mut())
            {
                let code = if gpu.cc.last() < Some(&floor) {
                    Code::GpuTooOld
                } else {
                    Code::GpuTooNew
                };
                (finding.code, finding.severity) = (code, Severity::Error);
            }
            return findings;
        }
        let verdict = Verdict::either(chips.iter().map(|chip| chip.assessment.verdict));
        let Some(Chip {
            assessment, device, ..
        }) = chips
            .iter()
            .rfind(|chip| chip.assessment.verdict == verdict)
        else {
            return self.undecided(chips).into_iter().collect();
        };
        let mut findings = kernels::findings(self, assessment, device);
        let lacks_image = findings.iter().any(|finding| {
            matches!(
                finding.code,
                Code::GpuTooOld | Code::GpuTooNew | Code::ArchMissing
            )
        });
        // No driver would help a GPU that the build leaves out.
        if !lacks_image || subject.gains_from_newer_driver(device) {
            findings.extend(self.refused_runtime(assessment, device));
        }
        findings.extend(self.alternatives(device));
        findings
    }

    /// The cause for code of `owner` that does not load on this chip.
    pub fn cause(
        &self,
        device: &Device,
        obstacle: CodeObstacle,
        owner: &Package,
        file: FileRole,
    ) -> Cause {
        let gpus = vec![Gpu {
            name: self.gpu.name.clone(),
            cc: vec![device.cc],
        }];
        let machine = Machine {
            gpus,
            hidden_gpus: Vec::new(),
            ..self.machine.clone()
        };
        self.suspect.cause(Fault::Code {
            machine,
            obstacle,
            owner: owner.name.clone(),
            file,
        })
    }

    fn undecided(&self, chips: &[Chip]) -> Option<Finding> {
        let name = &self.gpu.name;
        let outcomes = chips.iter().map(|chip| {
            let outcome = match chip.assessment.verdict {
                Verdict::Runs | Verdict::RunsJit => "runs",
                Verdict::Partial => "runs in part",
                Verdict::Unknown => "may run",
                _ => "fails",
            };
            format!("{outcome} on the {} chip", chip.device.cc)
        });
        let message = match chips {
            [] if self.suspect.subject().code_kind() != CodeKind::Kernels => return None,
            [] => format!("The compute capability of {name} is not known."),
            _ => format!(
                "The {name} was sold with different chips. It {}.",
                list(outcomes, "and")
            ),
        };
        Some(
            Finding::new(Code::NeedMoreInfo, Severity::Error, name, message)
                .fix(
                    "Read the chip, on the machine that has the card",
                    "kernelfit gpus".to_owned(),
                )
                .fix(
                    "Or pass the line that this prints as --gpu",
                    "lspci | grep -i nvidia".to_owned(),
                ),
        )
    }

    fn refused_runtime(&self, assessment: &Assessment, device: &Device) -> Option<Finding> {
        let cuda = assessment.refused_runtime?;
        let package = self.suspect.package();
        let needs = match driver::for_runtime(cuda, self.suspect.subject().os()) {
            Some(floor) if !facts::is_tegra(device.cc) => format!("driver {floor} or newer"),
            _ => format!("a driver for CUDA {}", cuda.major),
        };
        // The newest CUDA may be that of a library, and not the package's own.
        let mut newest = assessment
            .files
            .iter()
            .filter(|file| file.plan.cuda == Some(cuda));
        let message = match (cuda_of(package), newest.next()) {
            (Some(own), _) if own.major == cuda.major && own.major >= 11 => {
                format!("It is built with CUDA {own}")
            }
            (_, Some(file)) if file.owner.name != package.name => {
                format!("It loads {}, built with CUDA {cuda}", file.owner.title())
            }
            _ => format!("It is built with CUDA {cuda}"),
        };
        let message = format!(
            "{message}, which needs {needs}, and {} is older.",
            self.driver_name(device)
        );
        Some(
            Finding::new(Code::DriverTooOld, Severity::Error, &package.name, message)
                .symptom("CUDA driver version is insufficient for CUDA runtime version")
                .caused_by(self.cause(device, CodeObstacle::Runtime, package, FileRole::Library)),
        )
    }

    /// For a package with one library per CUDA release: which of them serve.
    fn alternatives(&self, device: &Device) -> Option<Finding> {
        let subject = self.suspect.subject();
        if subject.builds.len() < 2
            || subject.selector.is_some() && subject.assess(device).verdict.runs()
        {
            return None;
        }
        let verdicts: Vec<_> = subject
            .builds
            .iter()
            .map(|build| (build.for_cuda, subject.assess_build(build, device).verdict))
            .collect();
        let best = verdicts.iter().map(|(_, verdict)| *verdict).min()?;
        let serving: Vec<_> = verdicts
            .iter()
            .filter(|(_, verdict)| *verdict == best)
            .filter_map(|(cuda, _)| *cuda)
            .collect();
        if !best.runs() || serving.is_empty() || serving.len() == subject.builds.len() {
            return None;
        }
        let name = &subject.package.name;
        let host = self.suspect.host_name();
        let loads = match subject.selector {
            Some(cuda) => format!("that of {host}'s CUDA {cuda}"),
            None => format!("the one that matches {host}"),
        };
        let releases = list(serving, "and");
        let code = if best == Verdict::Runs {
            "machine code"
        } else {
            "PTX"
        };
        let message = format!(
            "{name} has one library for each CUDA release and loads {loads}. Those for CUDA {releases} have \
             {code} for {}.",
            self.gpu
        );
        Some(Finding::new(
            Code::Alternatives,
            Severity::Note,
            name,
            message,
        ))
    }

    pub fn driver_name(&self, device: &Device) -> String {
        match (&self.machine.driver, self.machine.driver_cuda) {
            (Some(driver), _) if !facts::is_tegra(device.cc) => format!("driver {driver}"),
            (_, Some(cuda)) => format!("this driver (CUDA {cuda})"),
            _ => format!("this GPU's last driver (CUDA {})", device.cuda),
        }
    }
}

pub(crate) fn retargeted(package: &Package) -> Option<Finding> {
    if package.retargeted.is_empty() {
        return None;
    }
    let title = package.title();
    let methods = package.retargeted.join(", ");
    let message = format!(
        "{title} was retargeted by kernelfit ({methods}). No GPU has confirmed that method yet."
    );
    let finding = Finding::new(Code::Retargeted, Severity::Note, &package.name, message);
    Some(finding.fix(
        "Put it to the test, on the machine with the card",
        "kernelfit verify".to_owned(),
    ))
}

/// A package that compiles at run time is limited by its compiler.
pub(crate) fn compiler_limit(package: &Package, gpu: &Gpu) -> Option<Finding> {
    let newest = *gpu.cc.last()?;
    if let Some(known) = known::package(&package.name)
        && let Some(feature) = &known.compiles
    {
        let title = package.title();
        let gpu = &gpu.name;
        let message = match compiler::range(package)? {
            _ if compiler::has_a_gap_at(package, newest) => format!(
                "The ptxas that comes with {title} does not know {gpu}, so {feature} fails. TRITON_PTXAS_PATH can name a newer one."
            ),
            (floor, _) if newest < floor => {
                format!(
                    "{title} supports compute capability {floor} and newer, so {feature} is unsupported on {gpu}."
                )
            }
            (_, Some(ceiling)) if newest > ceiling => {
                format!(
                    "{title} knows compute capabilities up to {ceiling}, so {feature} may fail on {gpu}."
                )
            }
            _ => return None,
        };
        return Some(Finding::new(
            Code::FeatureUnavailable,
            Severity::Note,
            &package.name,
            message,
        ));
    }
    let own = package
        .libraries
        .iter()
        .filter(|library| known::vendor(&library.path).is_none());
    let nvrtc = own
        .flat_map(|library| library.needed_with_role(LibraryRole::Compiler))
        .find_map(|name| runtime_version(name))?;
    let oldest = *facts::toolkit(nvrtc)?.targets.first()?;
    if newest >= oldest {
        return None;
    }
    let title = package.title();
    let major = nvrtc.major;
    let message = format!(
        "{title} compiles its kernels with NVRTC {major}, which starts at compute capability {oldest}."
    );
    Some(
        Finding::new(
            Code::ToolkitLacksArch,
            Severity::Warning,
            &package.name,
            message,
        )
        .symptom("invalid value for --gpu-architecture (-arch)")
        .fix(
            format!("Install its build for {}", toolkit_range(&[newest])?),
            None,
        ),
    )
}
