//! A cause with its fixes, as every command reports it.

use serde::Serialize;

use super::action::{Action, Cause};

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

/// The kinds of finding. docs/reference.md describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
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
    /// A shared library is absent, of the wrong version, or hidden by another copy.
    MissingLibrary,
    /// A symbol is undefined, or a package does not suit the one that it plugs into.
    AbiMismatch,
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
    #[serde(skip)]
    pub(crate) cause: Option<Cause>,
    /// Whether it has nothing to do with the GPU, so that the text shows it only under `-v`.
    #[doc(hidden)]
    #[serde(skip)]
    pub is_an_aside: bool,
}

/// One way out.
#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Fix {
    /// What it does.
    pub summary: String,
    /// The command that does it, if one can.
    pub command: Option<String>,
    /// The packages that it would break. Its summary names them too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub breaks: Vec<String>,
    #[serde(skip)]
    pub(crate) action: Action,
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
        let culprit = culprit.into();
        let message = message.into();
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
            cause: None,
            is_an_aside: false,
        }
    }

    pub(crate) fn note(culprit: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Code::Caveat, Severity::Note, culprit, message)
    }

    pub(crate) fn likely(self) -> Self {
        Self {
            likely: true,
            ..self
        }
    }

    pub(crate) fn symptom(self, symptom: &str) -> Self {
        Self {
            symptom: Some(symptom.to_owned()),
            ..self
        }
    }

    pub(crate) fn caused_by(self, cause: Cause) -> Self {
        Self {
            cause: Some(cause),
            ..self
        }
    }

    /// Adds a piece of advice.
    pub(crate) fn fix(
        self,
        summary: impl Into<String>,
        command: impl Into<Option<String>>,
    ) -> Self {
        self.with_fix(Fix::new(Action::Advice, summary, command))
    }

    pub(crate) fn with_fix(mut self, fix: Fix) -> Self {
        self.fixes.push(fix);
        self
    }
}

impl Fix {
    pub(crate) fn new(
        action: Action,
        summary: impl Into<String>,
        command: impl Into<Option<String>>,
    ) -> Self {
        Self {
            summary: summary.into(),
            command: command.into(),
            breaks: Vec::new(),
            action,
        }
    }
}

// An action may hold whole inventories, so these two go by what is shown.
impl PartialEq for Fix {
    fn eq(&self, other: &Self) -> bool {
        (&self.summary, &self.command) == (&other.summary, &other.command)
    }
}

impl std::fmt::Debug for Fix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fix")
            .field("summary", &self.summary)
            .field("command", &self.command)
            .finish()
    }
}
