//! Will this CUDA code run on this GPU? If not, why, and what is the shortest fix?
//!
//! kernelfit reads the real binaries of a file, wheel, requirement or Python environment, and applies CUDA's
//! loading rules to them. It needs no GPU and no CUDA toolkit. It never runs the code that it reads.
//!
//! The library has four questions: [`check()`], [`inspect()`], [`resolve()`] and [`explain()`]. What is
//! documented here stays in every later release. The other commands are stable on the command line, with
//! `--json`.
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
#![cfg_attr(
    target_family = "wasm",
    allow(unused, reason = "the page has no files and no network")
)]

#[cfg(not(target_family = "wasm"))]
mod apply;
mod catalog;
mod commands;
mod decode;
mod error;
mod explain;
mod files;
mod machine;
mod make;
mod model;
mod plan;
mod project;
mod report;
mod rules;
#[cfg(not(target_family = "wasm"))]
mod setup;
mod sources;
#[cfg(test)]
mod testing;
mod words;

#[doc(hidden)]
pub use catalog::lookup::package_names;
pub use commands::check::check;
pub use commands::inspect::{
    FatbinGroup, ImageSize, InspectRequest, InspectedFile, Inspection, Kernel, Tally, inspect,
};
pub use commands::resolve::resolve;
pub use error::Error;
pub use explain::{Clue, Diagnosis, Explanation, explain, explain_with};
#[doc(hidden)]
pub use explain::{Reading, platform_of};
pub use model::channel::Channel;
pub use model::installation::TargetKind;
pub use model::machine::{Gpu, JudgedGpu, Machine};
pub use model::options::Options;
pub use model::package::Evidence;
pub use model::platform::Platform;
pub use model::version::{ComputeCapability, CudaVersion, DriverVersion, Release};
pub use report::check::{CheckedTarget, FileResult, PackageReport, PackageResult, Report, Support};
pub use report::finding::{Code, Finding, Fix, Severity};
#[doc(hidden)]
pub use report::markdown;
pub use report::resolution::{
    Barrier, BuildVerdict, Choice, InstallFormat, Limit, Resolution, ResolveRequest, SourceBuild,
};
pub use rules::Verdict;

/// What the command line needs for its other commands. It is no part of the API, and changes in any release.
#[doc(hidden)]
#[cfg(not(target_family = "wasm"))]
pub mod internal {
    pub use crate::apply::{
        FixPlan, FixRequest, PackageChange, Prepared, Repair, Undo, plan_fix, plan_undo,
    };
    pub use crate::catalog::replace_catalog;
    pub use crate::commands::check::{check_and_plan, only_ptx};
    pub use crate::commands::diff::{Difference, GpuDifference, Trend, diff};
    pub use crate::commands::fleet::{
        FleetReport, ModuleReport, ModulesReport, Node, NodeGroup, fleet, modules, save_nodes,
    };
    pub use crate::commands::measure::update_catalog;
    pub use crate::commands::site::{Addresses, Site, index};
    pub use crate::commands::summary::report;
    pub use crate::commands::verify::{Verification, verify};
    pub use crate::files::programs;
    pub use crate::make::build::{
        BuildPlan, BuildRequest, Built, Script, Stage, emit_builds, minutes_in_words, plan_build,
        plan_matrix,
    };
    pub use crate::make::flags::{Compiler, flags};
    pub use crate::make::lint::{Lint, LintFinding, lint};
    pub use crate::make::retarget::{
        Change, RetargetPlan, RetargetRequest, Retargeted, plan_retarget,
    };
    pub use crate::model::installation::Shell;
    pub use crate::rules::retarget::Method;
    pub use crate::setup::{ProjectSetup, Remark, SetupPlan, SetupRequest, plan_setup};
    pub use crate::words::{acts_on_a_terminal, plain};
}
