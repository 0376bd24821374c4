//! What `check` answers. These types are the JSON output, field for field.

use serde::Serialize;

use crate::{ComputeCapability, CudaVersion, DriverVersion, Verdict};

/// The version of every JSON document. Fields are added under it, and never removed or changed.
pub(crate) const SCHEMA: u32 = 1;

/// The answer of [`check`](crate::check()).
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Report {
    /// The version of this document's format.
    pub schema: u32,
    /// The worst verdict over all packages and GPUs.
    pub verdict: Verdict,
    /// The GPUs of all machines, in order.
    pub gpus: Vec<JudgedGpu>,
    /// What was checked.
    pub targets: Vec<CheckedTarget>,
    /// The packages that have GPU code, or that were asked for by name.
    pub packages: Vec<PackageReport>,
    /// Causes and fixes, the most serious first.
    pub findings: Vec<Finding>,
}

/// A GPU and the driver that it was judged under.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct JudgedGpu {
    /// Its name.
    pub name: String,
    /// Every compute capability that it may have.
    pub cc: Vec<ComputeCapability>,
    /// Its driver. When unknown, the newest that supports it was assumed.
    pub driver: Option<DriverVersion>,
}

impl JudgedGpu {
    pub(crate) fn all(machines: &[crate::Machine]) -> Vec<Self> {
        machines
            .iter()
            .flat_map(|machine| machine.gpus.iter().map(move |gpu| Self::new((machine, gpu))))
            .collect()
    }

    /// For work that needs at least one GPU, and the capability of each.
    pub(crate) fn all_known(machines: &[crate::Machine]) -> crate::error::Result<Vec<Self>> {
        let gpus = Self::all(machines);
        let problem = match gpus.iter().find(|gpu| gpu.cc.is_empty()) {
            Some(gpu) => format!("the compute capability of {} is not known", gpu.name),
            None if gpus.is_empty() => "no NVIDIA GPU was found".to_owned(),
            None => return Ok(gpus),
        };
        Err(crate::Error::new(problem).with_hint("name the GPU, as in --gpu \"GTX 1080 Ti\" or --gpu 6.1"))
    }

    pub(crate) fn new((machine, gpu): (&crate::Machine, &crate::Gpu)) -> Self {
        Self { name: gpu.name.clone(), cc: gpu.cc.clone(), driver: machine.driver.clone() }
    }
}

impl std::fmt::Display for JudgedGpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cc: Vec<_> = self.cc.iter().map(ToString::to_string).collect();
        match self.cc[..] {
            [] => f.write_str(&self.name),
            [only] if self.name == format!("sm_{}", only.number()) => write!(f, "compute capability {only}"),
            _ => write!(f, "{} ({})", self.name, cc.join(" or ")),
        }
    }
}

/// The kinds of thing that can be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TargetKind {
    /// A library, program or other single file.
    File,
    /// A folder of files.
    Folder,
    /// A wheel or conda package, on disk or at an address.
    Archive,
    /// Requirements, with the GPU libraries that they depend on.
    Requirements,
    /// A Python environment.
    Environment,
    /// A Python environment in a container image, or the image's other programs.
    Image,
}

/// One thing that was checked.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CheckedTarget {
    /// Its path, address or text.
    pub name: String,
    /// What it is.
    pub kind: TargetKind,
}

/// The verdicts for one package.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct PackageReport {
    /// Its name, or the path of a file or folder.
    pub name: String,
    /// Its version.
    pub version: Option<String>,
    /// Its place in `targets`.
    pub target: usize,
    /// What its verdicts rest on.
    pub evidence: crate::Evidence,
    /// The CUDA release that it was built with.
    pub cuda: Option<CudaVersion>,
    /// The capabilities on which it runs, each under its newest driver.
    pub supports: Support,
    /// One for each GPU.
    pub results: Vec<PackageResult>,
}

impl PackageReport {
    /// Its name and version.
    pub fn title(&self) -> String {
        self.version.as_ref().map_or_else(|| self.name.clone(), |version| format!("{} {version}", self.name))
    }
}

/// The capabilities on which a package runs.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Support {
    /// With machine code.
    pub native: Vec<ComputeCapability>,
    /// Once the driver has compiled its PTX.
    pub jit: Vec<ComputeCapability>,
    /// In part.
    pub partial: Vec<ComputeCapability>,
}

/// The verdict for one package on one GPU.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct PackageResult {
    /// Its place in `gpus`.
    pub gpu: usize,
    /// The verdict.
    pub verdict: Verdict,
    /// The oldest driver that serves.
    pub oldest_driver: Option<DriverVersion>,
    /// The files that the verdict rests on.
    pub files: Vec<FileResult>,
}

/// The verdict for one file that a package owns or loads.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FileResult {
    /// Its path within its package.
    pub path: String,
    /// The package that owns it.
    pub package: String,
    /// Whether the package needs it. Otherwise it serves one feature.
    pub needed: bool,
    /// The verdict for its kernels alone.
    pub verdict: Verdict,
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Severity {
    /// It is the reason for a verdict other than yes.
    Error,
    /// It may break something, and does not change the verdict.
    Warning,
    /// It is good to know.
    Note,
}

/// The kinds of finding. docs/findings.md describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Code {
    /// A published build starts at newer GPUs.
    GpuTooOld,
    /// A published build ends at older GPUs.
    GpuTooNew,
    /// The user's build is for other GPUs, or a build has a gap inside its range.
    ArchMissing,
    /// A GPU package was built without CUDA.
    CpuOnlyBuild,
    /// The target has no GPU code at all.
    NoGpuCode,
    /// The driver is older than the build or the GPU needs.
    DriverTooOld,
    /// The driver has dropped the GPU.
    DriverTooNew,
    /// The driver is missing or does not work.
    DriverBroken,
    /// The only fitting image is PTX that the driver cannot compile.
    PtxTooNew,
    /// An environment variable forbids the image that fits.
    JitSetting,
    /// The compiler that the package uses at run time does not know the GPU.
    ToolkitLacksArch,
    /// Parts were built for, or point to, different CUDA releases.
    ToolkitMismatch,
    /// A package was built for another version of torch.
    VersionMismatch,
    /// One copy of a package hides another.
    ShadowedPackage,
    /// One feature is lost on this GPU.
    FeatureUnavailable,
    /// The package has one library for each CUDA release, and they differ on this GPU.
    Alternatives,
    /// A file is truncated, corrupt or cannot be opened.
    UnreadableFile,
    /// No GPU was found or named.
    NoGpu,
    /// The package was rewritten by `retarget`.
    Retargeted,
    /// Something was assumed or left out, and the verdict does not cover it.
    Caveat,
    /// nvcc does not accept this C++ compiler.
    HostCompiler,
    /// A compiler or another build tool is missing or does not work.
    BuildTool,
    /// Another kind of error, or a harmless warning.
    NotCompatibility,
    /// The evidence does not settle it.
    NeedMoreInfo,
}

/// A cause, with what to do about it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Finding {
    /// Its kind.
    pub code: Code,
    /// How much it matters.
    pub severity: Severity,
    /// Whether it is only much the likeliest cause. `check` never guesses.
    pub likely: bool,
    /// The package, file or setting at fault.
    pub culprit: String,
    /// What is wrong.
    pub message: String,
    /// The error that the user would see.
    pub symptom: Option<String>,
    /// What to do, least effort first.
    pub fixes: Vec<Fix>,
    /// The place in `packages` of the package that it affects.
    pub package: Option<usize>,
    /// The places in `gpus` of the GPUs that it affects. Empty when it does not depend on the GPU.
    pub gpus: Vec<usize>,
}

/// One way out.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Fix {
    /// What it does.
    pub summary: String,
    /// The command that does it, if one can.
    pub command: Option<String>,
}

impl Finding {
    /// The word to show before its message, such as "Cause", "Likely" or "Note".
    pub fn label(&self) -> &'static str {
        match self.severity {
            _ if self.code == Code::NeedMoreInfo => "Cannot tell yet",
            _ if self.likely => "Likely",
            Severity::Error => "Cause",
            Severity::Warning => "Warning",
            Severity::Note => "Note",
        }
    }

    pub(crate) fn new(
        code: Code,
        severity: Severity,
        culprit: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        let (culprit, message) = (culprit.into(), message.into());
        Self {
            code,
            severity,
            likely: false,
            culprit,
            message,
            symptom: None,
            fixes: Vec::new(),
            package: None,
            gpus: Vec::new(),
        }
    }

    pub(crate) fn note(culprit: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Code::Caveat, Severity::Note, culprit, message)
    }

    pub(crate) fn likely(self) -> Self {
        Self { likely: true, ..self }
    }

    pub(crate) fn symptom(self, symptom: &str) -> Self {
        Self { symptom: Some(symptom.to_owned()), ..self }
    }

    pub(crate) fn fix(mut self, summary: impl Into<String>, command: impl Into<Option<String>>) -> Self {
        self.fixes.push(Fix { summary: summary.into(), command: command.into() });
        self
    }
}
