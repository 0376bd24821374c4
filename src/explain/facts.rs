//! The kinds of evidence in a text. A link to the page stores them, so their names stay.

use serde::{Deserialize, Serialize};

use super::build_failure::Failure;
use super::gpus::Mention;
use super::projects::Project;
use super::remedies::KnownError;
use crate::model::inventory::Image;
use crate::{ComputeCapability, CudaVersion, DriverVersion, Platform, Release};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Symptom {
    NoImage,
    NeedsNewerGpu,
    OldCudnn,
    OldForCompiler,
    LibraryError,
    InvalidImage,
    Ptx,
    OldDriver,
    CpuOnly,
    UnknownArch,
    Mismatch,
    OtherHost,
    MissingLibrary,
    UndefinedSymbol,
    SymbolVersion,
    DllLoad,
    /// The cuDNN that is loaded is older than the one that the package was built with.
    StaleCudnn,
    HostCompiler,
    BuildTool,
    HalfUpdated,
    DeadDriver,
    NoDriver,
    NoDevice,
    Unavailable,
    Memory,
    /// A kernel that has not run leaves a size unset, and the program then asks for that much memory.
    AbsurdAllocation,
    Program,
    Harmless,
}

/// Where the program runs, as far as that changes a command.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Place {
    UvProject,
    UvEnvironment,
    PoetryProject,
    /// conda has installed the host.
    Conda,
    /// The environment is conda's, whoever has installed the host.
    CondaEnvironment,
    Debian,
    Jetson,
    PowerShell,
    /// Some packages lie in the user's own folder, which every Python of that release searches first.
    UserSite,
    Docker,
    Wsl,
    Kaggle,
}

/// What kind of build a log is of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum BuildKind {
    Any,
    /// Of a Python package.
    Package,
    /// The installer has fetched a host of its own for it.
    Isolated,
    /// A program compiles its kernels while it runs.
    AtRunTime,
    /// It has found a toolkit.
    WithToolkit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Fact {
    /// A message with a row of its own, and the groups of its pattern.
    Known(&'static KnownError, Vec<String>),
    /// The text names this project.
    Mentions(&'static Project),
    /// A program's output shows that this project has failed.
    Signed(&'static Project),
    /// The name of an application that brings a Python of its own.
    Application(String),
    Place(Place),
    Symptom {
        kind: Symptom,
        subject: String,
        detail: String,
    },
    Gpu(Mention),
    OtherMaker,
    Capability(ComputeCapability),
    Driver(DriverVersion),
    /// The newest CUDA that the driver implements, which nvidia-smi prints.
    DriverCuda(CudaVersion),
    Nvcc(CudaVersion),
    /// The CUDA libraries that a program runs with.
    Runtime(CudaVersion),
    /// "I have CUDA 10.1": it may be any of the above.
    SomeCuda(CudaVersion),
    Version {
        package: String,
        version: String,
    },
    /// A row of `pip list` or its like.
    Listed {
        package: String,
        version: String,
    },
    /// `None` for a build without CUDA.
    BuiltWith {
        package: String,
        cuda: Option<CudaVersion>,
    },
    /// The host's release in a wheel's local version, as in `+cu128torch2.8`.
    BuiltFor(Release),
    Targets {
        package: String,
        images: Vec<Image>,
        /// Whether the text has the list itself, and not only its two ends.
        is_exact: bool,
    },
    /// A package or project that a traceback or an error names.
    Failing(String),
    /// The user compiled this package. An empty name stands for their own code.
    SelfBuilt(String),
    /// The user has built something "from source".
    FromSource,
    /// The text mentions this host.
    Uses(String),
    Python(Release),
    /// The site-packages folder that a traceback ran in.
    Site(String),
    Platform(Platform),
    Gcc(u16),
    Build(BuildKind),
    /// The package whose wheel was being built.
    Building(String),
    /// What `pip install` was asked for.
    Requested(Vec<String>),
    BuildFailure(Failure),
    /// The user has edited a host's extension builder.
    EditsBuilder,
    SameProblem,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Found {
    pub fact: Fact,
    /// Printed by a tool, as opposed to written by a person.
    pub by_tool: bool,
    pub span: std::ops::Range<u64>,
    pub line: u64,
    #[serde(skip)]
    pub quote: String,
    /// Which pattern found it.
    #[serde(skip)]
    pub pattern: usize,
}
