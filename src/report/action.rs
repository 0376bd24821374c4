//! What a finding is caused by, and what a fix does, as values. `plan::advice` turns the first into the second.

use crate::{DriverVersion, Machine};

/// What is at fault, in an installation of a report.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cause {
    /// The installation's place in the report's targets.
    pub target: usize,
    /// The place, in that installation, of the package that suffers.
    pub package: usize,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::large_enum_variant, reason = "a report has a handful")]
pub(crate) enum Fault {
    /// GPU code does not load on `machine`, which has the one chip in question.
    Code {
        machine: Machine,
        obstacle: CodeObstacle,
        owner: String,
        file: FileRole,
    },
    BuiltWithoutCuda,
    /// It refuses to load beside its host's CUDA.
    OtherCudaThanHost,
    /// A file is damaged or gone.
    Damaged,
    /// It does not get loaded, because of the obstacle at this place among its own.
    Load(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CodeObstacle {
    GpuTooOld,
    GpuTooNew,
    /// The build is for other GPUs.
    Gap,
    /// The driver cannot read the image that fits.
    Image,
    /// The driver refuses the build's CUDA runtime.
    Runtime,
    /// A variable, or its older name, forbids the image that fits.
    Setting(&'static str),
}

/// Whose file it is, which decides who could build it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FileRole {
    Nvidia,
    Library,
    /// A cubin, fatbin or PTX file.
    BareImage,
}

/// What a fix does. Packages are named canonically.
#[derive(Clone, Debug, Default)]
pub(crate) enum Action {
    /// Lets the driver use every kind of image again.
    Unset,
    /// Installs the same files again.
    Reinstall,
    /// Carries out a plan whose result has been judged.
    Install,
    /// Changes where the loader looks.
    SearchPath,
    /// Installs something that takes another Python, installer or system.
    InstallElsewhere,
    /// To this version. `None` is the newest that supports the GPU.
    UpdateDriver(Option<DriverVersion>),
    Retarget {
        packages: Vec<String>,
    },
    /// Words alone, or a command that only shows something. It is never applied.
    #[default]
    Advice,
    /// Compiles from source.
    Build,
}

impl Action {
    /// The one order of fixes: the least effort first.
    pub fn effort(&self) -> u8 {
        match self {
            Self::Unset | Self::SearchPath => 0,
            Self::Install => 1,
            Self::Reinstall | Self::InstallElsewhere => 2,
            Self::UpdateDriver(_) => 3,
            Self::Retarget { .. } => 4,
            Self::Advice => 5,
            Self::Build => 6,
        }
    }
}
