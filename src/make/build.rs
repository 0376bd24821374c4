//! `build`: from a source to a wheel that runs on the given GPUs.
//!
//! `plan` decides everything and runs nothing of the project's. Its result is a list of steps, which `run`
//! carries out here and `emit` writes down for another machine.

mod builder;
mod cause;
mod companions;
mod copy;
mod emit;
mod estimate;
mod finish;
mod host_compiler;
mod leftovers;
mod matrix;
mod nested;
mod pack_cmake;
mod plan;
mod project;
mod provision;
mod python;
mod recipe;
mod run;
mod sdist;
mod source;
mod step;
mod toolkit;
mod unattended;
mod watch;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

pub(crate) use self::cause::cause_in;
pub(crate) use self::copy::copy_tree;
pub use self::emit::{Script, emit_builds};
pub use self::estimate::in_words as minutes_in_words;
pub use self::matrix::plan_matrix;
pub(crate) use self::plan::PLANNED_GPUS;
pub use self::plan::plan_build;
pub(crate) use self::provision::ROOM as TOOLCHAINS;
pub(crate) use self::python::find as find_python;
pub(crate) use self::source::unpack_sdist;
pub use self::step::Stage;
use self::step::Step;
pub(crate) use self::unattended::toolchain_for_run_time;
use crate::make::flags::Compiler;
use crate::{ComputeCapability, Finding, JudgedGpu, Machine, Report};

/// What [`plan_build`] should take as given. Start from [`BuildRequest::default`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BuildRequest {
    /// The toolkit's release, the torch to build against, and whether to add PTX.
    pub compiler: Compiler,
    /// The toolkit to use, instead of one that is found or fetched.
    pub cuda_home: Option<PathBuf>,
    /// The C++ compiler to use.
    pub host_compiler: Option<PathBuf>,
    /// How many files to compile at once. By default, what the cores and the memory allow.
    pub jobs: Option<usize>,
    /// Environment variables for the build, which are also a CMake project's definitions.
    pub settings: BTreeMap<String, String>,
    /// Leave out the parts of PyTorch that one GPU does not need.
    pub lean: bool,
    /// The plan is for another machine, so it relies on nothing of this one.
    pub elsewhere: bool,
    /// How many of the compilers that the plan would choose have failed the preflight.
    pub(crate) unfit_compilers: usize,
}

/// The answer of [`plan_build`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct BuildPlan {
    /// The version of this document's format.
    pub schema: u32,
    /// The project's name, and its version where the source shows it.
    pub project: String,
    /// The GPUs that the wheel must run on.
    pub gpus: Vec<JudgedGpu>,
    /// How it is built, or `None` if it cannot be.
    pub setup: Option<Setup>,
    /// Why it cannot be built, and what else is good to know.
    pub findings: Vec<Finding>,
}

/// Everything that a plan has decided.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Setup {
    /// The kind of project.
    pub recipe: String,
    /// The machine code to compile.
    pub capabilities: Vec<ComputeCapability>,
    /// The wheel's local version, such as `cu118.sm35`.
    pub label: String,
    /// The toolkit, the host compiler, Python and what else is used.
    pub tools: Vec<Tool>,
    /// How many files are compiled at once. `None` leaves it to the machine that builds.
    pub jobs: Option<usize>,
    /// The disk space that it needs, in GB.
    pub disk_gb: u64,
    /// A rough estimate of the time that compiling takes, in minutes. `None` where `jobs` is.
    pub minutes: Option<u64>,
    /// The features of the published build that this one lacks.
    pub left_out: Vec<String>,
    /// Where it works. A later run resumes from there.
    pub folder: String,
    /// The environment variables that the project's build gets.
    #[serde(serialize_with = "step::shown_variables")]
    pub variables: BTreeMap<String, String>,
    /// What is done, in order.
    pub steps: Vec<Step>,
    #[serde(skip)]
    inner: Inner,
}

/// What running or emitting a plan needs beyond its steps.
#[derive(Clone, Debug)]
struct Inner {
    /// What was asked for, from which another plan can be made.
    source: String,
    request: BuildRequest,
    machines: Vec<Machine>,
    platform: crate::Platform,
    project: project::Project,
    /// The folder that a script takes a local source from.
    source_folder: Option<PathBuf>,
    /// The record for the wheel. Its `key` is the same for the same source, versions and flags.
    record: serde_json::Value,
    helper: String,
    /// `Setup::folder`, with its variables.
    work: String,
    gb_per_job: u64,
    /// The Visual Studio toolset that a script for Windows selects.
    toolset: &'static str,
}

/// One part of the toolchain.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Tool {
    /// Such as "CUDA" or "g++".
    pub name: String,
    /// Its version.
    pub version: String,
    /// Where it is, or where it will be fetched from.
    pub origin: String,
}

impl Tool {
    fn new(name: &str, version: impl ToString, origin: impl ToString) -> Self {
        Self {
            name: name.into(),
            version: version.to_string(),
            origin: origin.to_string(),
        }
    }
}

/// The answer of [`BuildPlan::run`].
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Built {
    /// The wheel, which `check` has passed.
    #[serde(serialize_with = "crate::report::as_text::optional_path")]
    pub wheel: Option<PathBuf>,
    /// The wheels of torchvision and torchaudio, where the user's own do not work beside the new torch.
    #[serde(serialize_with = "crate::report::as_text::paths")]
    pub companions: Vec<PathBuf>,
    /// The modules that were imported in a fresh environment, without anything from the cache.
    pub imported: Vec<String>,
    /// The command that installs it.
    pub install: Option<String>,
    /// The verdict on what was built.
    pub report: Option<Report>,
    /// The step that failed, if one did.
    pub failed: Option<String>,
    /// The lines of its output that look like the reason.
    pub errors: Vec<String>,
    /// The output of all steps.
    #[serde(serialize_with = "crate::report::as_text::optional_path")]
    pub log: Option<PathBuf>,
    /// The diagnosis of a failure, and what else is good to know.
    pub findings: Vec<Finding>,
    /// Whether another host compiler might get past the step that failed.
    #[serde(skip)]
    blames_compiler: bool,
}
