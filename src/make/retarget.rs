//! `retarget`: makes a wheel or a library run on other GPUs, from the code that it already holds.
//!
//! `plan` predicts the result from headers, with the rules of `check`. `library` rewrites one file, `output`
//! writes the wheel, and nothing gets its name before `check` has passed it.

mod library;
mod output;
mod plan;
mod ptxas;

use std::path::PathBuf;

use serde::Serialize;

pub use self::plan::plan_retarget;
use crate::rules::retarget::Method;
use crate::{Finding, JudgedGpu, Machine, Verdict};

/// What [`plan_retarget`] should do beyond making the code load. Start from [`RetargetRequest::default`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RetargetRequest {
    /// Drop the images that none of the GPUs would load.
    pub slim: bool,
    /// Where room is short, let an ELF file grow rather than drop images for other GPUs.
    pub keep_all: bool,
    /// Also retarget the libraries that it depends on, where they lack the GPUs.
    pub with_dependencies: bool,
}

/// The answer of [`plan_retarget`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RetargetPlan {
    /// The version of this document's format.
    pub schema: u32,
    /// The package's name and version, or the file's path.
    pub title: String,
    /// The GPUs that it should run on.
    pub gpus: Vec<JudgedGpu>,
    /// Whether retargeting makes its own code run on them.
    pub possible: bool,
    /// The verdict that it will have, with its dependencies.
    pub verdict: Verdict,
    /// What is done to each library that changes. None does if the code already runs natively.
    pub files: Vec<PlannedFile>,
    /// An estimate of how long that takes on this machine.
    pub seconds: u64,
    /// Why it is not possible, and what else is good to know.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    inputs: Vec<plan::Input>,
    #[serde(skip)]
    machines: Vec<Machine>,
    #[serde(skip)]
    request: RetargetRequest,
}

/// The work on one library.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct PlannedFile {
    /// The package that owns it.
    pub package: String,
    /// Its path within that package.
    pub path: String,
    /// Each change, with the number of fatbins that it applies to.
    pub changes: Vec<Change>,
    /// Its share of the estimate.
    pub seconds: u64,
}

/// One kind of change to some fatbins.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Change {
    /// How.
    pub method: Method,
    /// The image that it starts from, such as `sm_37`. For `slim`, one that is dropped.
    pub from: String,
    /// The image that it makes.
    pub to: Option<String>,
    /// The toolkit whose ptxas makes it.
    pub ptxas: Option<crate::CudaVersion>,
    /// How many fatbins.
    pub fatbins: u64,
}

/// The answer of [`RetargetPlan::run`].
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Retargeted {
    /// The wheels or the library that were written, each passed by `check`. None if it was refused after
    /// all.
    #[serde(serialize_with = "crate::report::as_text::paths")]
    pub outputs: Vec<PathBuf>,
    /// The command that puts the wheels in place of the installed copies.
    pub install: Option<String>,
    /// What was done to each library.
    pub files: Vec<RewrittenFile>,
    /// Why it was refused, and what else is good to know.
    pub findings: Vec<Finding>,
}

/// What was done to one library.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RewrittenFile {
    /// Its path within its package.
    pub path: String,
    /// Each change. Fatbins without kernels count here, and not in the plan.
    pub changes: Vec<Change>,
    /// Whether images were packed to make room.
    pub compressed: bool,
    /// The images that were dropped to make room.
    pub dropped: Vec<String>,
    /// Whether the fatbins moved to a new segment of the file.
    pub grown: bool,
}

/// Counts `fatbins` towards the change of this kind.
fn count(changes: &mut Vec<Change>, change: Change) {
    let is_same = |other: &&mut Change| {
        Change {
            fatbins: change.fatbins,
            ..(*other).clone()
        } == change
    };
    match changes.iter_mut().find(is_same) {
        Some(same) => same.fatbins += change.fatbins,
        None => changes.push(change),
    }
}

impl Change {
    fn of(remedy: &crate::rules::retarget::Remedy, fatbins: u64) -> Self {
        let ptxas = remedy.ptxas.map(|(toolkit, _)| toolkit.version);
        Self {
            method: remedy.method,
            from: remedy.from.name(),
            to: Some(remedy.to.name()),
            ptxas,
            fatbins,
        }
    }

    fn dropping(image: crate::model::inventory::Image, fatbins: u64) -> Self {
        Self {
            method: Method::Slim,
            from: image.name(),
            to: None,
            ptxas: None,
            fatbins,
        }
    }
}
