//! What `check` answers. These types are the JSON output, field for field.

use serde::Serialize;

use crate::{ComputeCapability, CudaVersion, DriverVersion, Finding, Verdict};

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
        crate::words::title(&self.name, self.version.as_ref())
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
