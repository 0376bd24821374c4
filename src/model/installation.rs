//! An installation: an interpreter, its installer, and the packages that are, or would be, installed
//! together.
//!
//! It is what gets judged, and what a fix changes. A single file or wheel is an installation of one package.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::package::Package;
use super::package_facts::IndexKind;
use super::platform::Platform;
use super::version::{CudaVersion, DriverVersion, Release};

/// The kinds of thing that can be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// The text of `report` stores this, so its fields keep their names, and new ones have a default.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Installation {
    pub name: String,
    pub kind: TargetKind,
    #[serde(default)]
    pub interpreter: Interpreter,
    #[serde(default)]
    pub installer: Installer,
    /// The shell that its owner types in, where that is known.
    #[serde(skip)]
    pub shell: Option<Shell>,
    /// What was asked for, then what came along with it.
    pub packages: Vec<Package>,
    /// How many of the packages were asked for by name. They are reported even without GPU code.
    pub named: usize,
    pub shadows: Vec<Shadow>,
    pub toolkits: Vec<ToolkitPath>,
    /// What limits the answer.
    pub notes: Vec<String>,
    /// The packages of a requirements file that nothing is known about.
    pub unread: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Container>,
    /// For one of several installations of a project that exclude each other, the extra or variant that it is.
    #[serde(skip)]
    pub choice: Option<String>,
    /// Whether it is judged for other machines than this one, whose own libraries are not in view.
    #[serde(skip)]
    pub runs_elsewhere: bool,
    /// The packages that are to get no verdict, as PEP 503 names them.
    #[serde(skip)]
    pub ignored: Vec<String>,
}

impl Installation {
    /// How `unread` names a package that comes as source alone.
    pub fn source_of(name: &str) -> String {
        format!("the source of {name}")
    }

    pub fn new(name: impl Into<String>, kind: TargetKind, packages: Vec<Package>) -> Self {
        let is_found_whole = matches!(kind, TargetKind::Environment | TargetKind::Image);
        Self {
            name: name.into(),
            kind,
            interpreter: Interpreter::default(),
            installer: Installer::default(),
            shell: None,
            named: if is_found_whole { 0 } else { packages.len() },
            packages,
            shadows: Vec::new(),
            toolkits: Vec::new(),
            notes: Vec::new(),
            unread: Vec::new(),
            container: None,
            choice: None,
            runs_elsewhere: false,
            ignored: Vec::new(),
        }
    }

    /// These packages, as if they had been asked for by name.
    pub fn of(packages: Vec<Package>) -> Self {
        Self::new("", TargetKind::Requirements, packages)
    }

    /// The package of this canonical name.
    pub fn package(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.is(name))
    }

    /// The tool to change a package with. In a conda environment, what came from pip stays with pip.
    pub fn installer_of(&self, package: &Package) -> Installer {
        match package.installed_by {
            Some(own) if self.installer.is_conda() && !own.is_conda() => own,
            _ => self.installer,
        }
    }
}

/// The Python that packages are installed for. What is `None` is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Interpreter {
    pub release: Option<Release>,
    pub platform: Option<Platform>,
    pub glibc: Option<Release>,
    #[serde(skip)]
    pub build: PythonBuild,
    /// What a command has to say for the installer to ask where kernelfit has asked.
    #[serde(skip)]
    pub indexes: IndexOptions,
    /// Its environment's folder, if that is on this machine.
    #[serde(skip)]
    pub root: Option<PathBuf>,
    /// Its program, likewise.
    #[serde(skip)]
    pub program: Option<PathBuf>,
    /// Whether a plain `pip` or `conda` in the user's shell acts on it.
    #[serde(skip)]
    pub is_active: bool,
    /// The tool whose next sync would undo what pip installs.
    #[serde(skip)]
    pub project: Option<ProjectTool>,
}

/// What decides among wheels, beyond the Python's release.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PythonBuild {
    /// The 7 of 3.11.7.
    pub patch: Option<u16>,
    pub is_free_threaded: bool,
}

/// The indexes that an installer would not find by itself. Their addresses hold no secrets.
#[derive(Clone, Debug, Default)]
pub(crate) struct IndexOptions {
    pub named: Vec<(IndexKind, String)>,
    /// Packages that a project takes from one index alone, each with its address.
    pub bound: Vec<(String, String)>,
    pub no_index: bool,
    /// Whether uv's settings have a default index, which `--index-url` would not replace.
    pub uv_has_a_default: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProjectTool {
    Uv,
    Poetry,
}

/// The tool that installs into an environment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Installer {
    #[default]
    Pip,
    Uv,
    Conda,
    Mamba,
    Micromamba,
}

impl Installer {
    pub fn is_conda(self) -> bool {
        matches!(self, Self::Conda | Self::Mamba | Self::Micromamba)
    }
}

/// The shells that commands are spelled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shell {
    /// sh, bash and zsh.
    Sh,
    /// Windows' cmd.exe.
    Cmd,
    /// PowerShell 5.1 and later.
    PowerShell,
}

/// One copy of a package that hides another from `import`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Shadow {
    pub name: String,
    pub seen: InstalledCopy,
    pub hidden: InstalledCopy,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct InstalledCopy {
    pub version: Option<String>,
    pub folder: String,
}

/// A CUDA toolkit that an environment variable leads to.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ToolkitPath {
    pub variable: String,
    pub folder: String,
    pub version: CudaVersion,
}

impl ToolkitPath {
    /// Whether a build takes its nvcc from there, and not only libraries.
    pub fn gives_the_compiler(&self) -> bool {
        self.variable != "LD_LIBRARY_PATH"
    }
}

/// What a container image says about the machine around it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Container {
    /// Each `NVIDIA_REQUIRE_*` variable with its value.
    pub requirements: Vec<(String, String)>,
    /// The driver whose forward-compatibility libraries it holds.
    pub compat: Option<DriverVersion>,
}
