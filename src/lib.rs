//! Will this CUDA code run on this GPU? If not, why, and what is the shortest fix?
//!
//! kernelfit reads the real binaries of a file, wheel, requirement or Python environment, and applies CUDA's
//! loading rules to them. It needs no GPU and no CUDA toolkit. Only a build runs the code that it is given.
//!
//! ```
//! use kernelfit::{Gpu, Machine, Options, Verdict};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("saxpy.ptx");
//! std::fs::write(&path, ".version 7.0\n.target sm_80\n.visible .entry saxpy() { ret; }\n")?;
//! let machine = Machine::new(vec![Gpu::named("RTX 4090")?, Gpu::named("1080ti")?], None);
//! let report = kernelfit::check(&[&path], &[machine], &Options::default())?;
//!
//! let results = &report.packages[0].results;
//! assert_eq!((results[0].verdict, results[1].verdict), (Verdict::RunsJit, Verdict::Fails));
//! println!("{}", report.findings[0].message);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![deny(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(target_family = "wasm", allow(unused, reason = "the page has no files and no network"))]

#[cfg(not(target_family = "wasm"))]
mod build;
mod catalog;
mod check;
mod diff;
mod error;
mod explain;
mod files;
mod flags;
mod fleet;
mod host;
mod inspect;
mod lint;
mod model;
mod options;
mod repack;
mod resolve;
#[cfg(not(target_family = "wasm"))]
mod retarget;
mod rules;
mod site;
mod sources;
#[cfg(test)]
mod testing;
#[cfg(not(target_family = "wasm"))]
mod verify;
mod words;

#[cfg(not(target_family = "wasm"))]
pub use build::{
    BuildPlan, BuildRequest, Built, Script, Setup, Stage, Step, Tool, emit_builds, plan_build, plan_matrix,
};
pub use catalog::builds::Channel;
#[doc(hidden)]
pub use catalog::measure::update_catalog;
pub use check::check;
pub use check::report::{
    CheckedTarget, Code, FileResult, Finding, Fix, JudgedGpu, PackageReport, PackageResult, Report, Severity,
    Support, TargetKind,
};
pub use diff::{Difference, GpuDifference, Trend, diff};
pub use error::Error;
pub use explain::{Clue, Diagnosis, Explanation, explain, report};
pub use flags::{Compiler, Flags, flags};
pub use fleet::{FleetBuild, FleetReport, Node, NodeGroup, Placement, fleet, save_nodes};
pub use inspect::{Detail, FatbinGroup, ImageSize, InspectedFile, Inspection, Kernel, Tally, inspect};
pub use lint::{Edit, Lint, LintFinding, lint};
pub use model::inventory::Evidence;
pub use model::machine::{Gpu, Machine};
pub use model::platform::Platform;
pub use model::version::{ComputeCapability, CudaVersion, DriverVersion, Release};
pub use options::Options;
pub use resolve::resolution::{
    Barrier, BuildVerdict, Choice, Format, Limit, Request, Resolution, SourceBuild,
};
pub use resolve::resolve;
#[cfg(not(target_family = "wasm"))]
pub use retarget::{
    Change, PlannedFile, RetargetPlan, RetargetRequest, Retargeted, RewrittenFile, plan_retarget,
};
pub use rules::Verdict;
pub use rules::retarget::Method;
pub use site::{Addresses, ListedWheel, Site, index};
#[cfg(not(target_family = "wasm"))]
pub use verify::{LoadFailure, Verification, VerifiedFile, verify};
