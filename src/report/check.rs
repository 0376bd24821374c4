//! What `check` answers. These types are the JSON output, field for field.

use serde::Serialize;

use crate::{
    ComputeCapability, CudaVersion, DriverVersion, Finding, JudgedGpu, TargetKind, Verdict,
};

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

/// One thing that was checked.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CheckedTarget {
    /// Its path, address or text.
    pub name: String,
    /// What it is.
    pub kind: TargetKind,
    /// Which of a project's extras it is, where they exclude each other. One that runs is enough for a GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choice: Option<String>,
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
