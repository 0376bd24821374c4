//! What `resolve` is asked and what it answers. The answer's types are the JSON output.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use crate::{Channel, CudaVersion, DriverVersion, Evidence, JudgedGpu, Platform, Release, Verdict};

/// The form of the install instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstallFormat {
    /// A pip command.
    Pip,
    /// A `uv pip` command.
    Uv,
    /// A conda command, for a conda package.
    Conda,
    /// Lines for requirements.txt.
    Requirements,
    /// Tables for a uv project's pyproject.toml.
    Pyproject,
}

/// What [`resolve`](crate::resolve()) should produce. Start from [`ResolveRequest::default`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ResolveRequest {
    /// The form of the instructions. By default, that of the tool that made the environment.
    pub format: Option<InstallFormat>,
    /// Also judge every known build.
    pub all: bool,
}

/// The answer of [`resolve`](crate::resolve()).
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Resolution {
    /// The version of this document's format.
    pub schema: u32,
    /// The newest official build that runs, if there is one.
    pub choice: Option<Choice>,
    /// The GPUs that it must run on.
    pub gpus: Vec<JudgedGpu>,
    /// The Python that it must install on.
    pub python: Option<Release>,
    /// The platform that it must install on.
    pub platform: Platform,
    /// The glibc that it must install on.
    pub glibc: Option<Release>,
    /// The environment that it is for.
    #[serde(serialize_with = "crate::report::as_text::optional_path")]
    pub environment: Option<PathBuf>,
    /// What stops anything newer.
    pub limits: Vec<Limit>,
    /// Newer builds from other sources.
    pub elsewhere: Vec<Choice>,
    /// A newer official wheel that `retarget` makes run.
    pub by_retargeting: Option<crate::Fix>,
    /// Without a choice: the newest torch that can be compiled for these GPUs.
    pub from_source: Option<SourceBuild>,
    /// What the answer assumes.
    pub notes: Vec<String>,
    /// On request: every known build for the platform, newest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub builds: Option<Vec<BuildVerdict>>,
}

/// A set of packages that run together, and how to get it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Choice {
    /// The version of each package, without the variant.
    pub packages: BTreeMap<String, String>,
    /// Its CUDA release, as in `cu126`.
    pub variant: String,
    /// The command that installs it in place of any other build, or the text for the requested file.
    pub command: String,
    /// Where it is published.
    pub channel: Channel,
    /// Whether someone other than PyTorch built it.
    pub third_party: bool,
    /// `runs` or `runs-jit`.
    pub verdict: Verdict,
    /// What that verdict rests on.
    pub evidence: Evidence,
    /// The oldest driver that serves.
    pub oldest_driver: Option<DriverVersion>,
    /// The Pythons that it comes for.
    pub pythons: Vec<Release>,
    /// The oldest glibc that it runs on.
    pub glibc: Option<Release>,
    /// The program and arguments that install it into `environment` without a shell. Empty if there are
    /// none.
    #[doc(hidden)]
    #[serde(skip)]
    pub program: Vec<std::ffi::OsString>,
    /// The names of `packages`, the one that leads them first.
    #[serde(skip)]
    pub(crate) order: Vec<String>,
    #[serde(skip)]
    pub(crate) release: pep440_rs::Version,
    /// What pip or uv is asked, if the build is a wheel for this environment.
    #[serde(skip)]
    pub(crate) install: Option<super::command::Install>,
}

impl Choice {
    /// What it needs of the driver, and what its verdict rests on, in sentences.
    #[doc(hidden)]
    pub fn conditions(&self) -> String {
        let mut text = self
            .oldest_driver
            .as_ref()
            .map(|driver| format!("Needs driver {driver}+. "))
            .unwrap_or_default();
        if self.verdict == Verdict::RunsJit {
            text += "Its first start is slow, while the driver compiles PTX. ";
        }
        text + match self.evidence {
            Evidence::CatalogDeclared => "From the catalog: declared, not measured.",
            Evidence::Catalog => "From the catalog: measured.",
            _ => "Measured just now.",
        }
    }

    /// "3.7", or "3.10 to 3.14".
    #[doc(hidden)]
    pub fn python_range(&self) -> String {
        let third: Vec<_> = self
            .pythons
            .iter()
            .filter(|python| python.major > 2)
            .collect();
        match third[..] {
            [first, .., last] if third.len() > 2 => format!("{first} to {last}"),
            _ => crate::words::list(&self.pythons, "or"),
        }
    }

    /// Native code beats JIT, and then the later release wins.
    pub(crate) fn is_newer_than(&self, other: Option<&Self>) -> bool {
        let rank = |choice: &Self| (std::cmp::Reverse(choice.verdict), choice.release.clone());
        other.is_none_or(|other| rank(self) > rank(other))
    }
}

impl std::fmt::Display for Choice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let packages = self
            .order
            .iter()
            .filter_map(|name| Some(format!("{name} {}", self.packages.get(name)?)));
        write!(
            f,
            "{} ({})",
            packages.collect::<Vec<_>>().join(", "),
            self.variant
        )
    }
}

/// The things that can stand between the user and a newer release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Barrier {
    /// Newer builds have no code for a GPU.
    Gpu,
    /// Newer builds need a newer driver.
    Driver,
    /// Newer builds do not come for this Python.
    Python,
    /// Newer builds need a newer glibc.
    Glibc,
    /// Newer builds lack a companion such as torchvision, or conflict with another package.
    Companion,
}

/// One thing that stops a newer release, and what lifting it would gain.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Limit {
    /// What would have to change.
    pub by: Vec<Barrier>,
    /// The same in a sentence.
    pub message: String,
    /// What could be had then.
    pub would_allow: Option<Choice>,
}

/// A release and the toolkit to compile it with.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SourceBuild {
    /// The package.
    pub name: String,
    /// Its release.
    pub torch: String,
    /// The toolkit.
    pub cuda: CudaVersion,
    /// The value for `TORCH_CUDA_ARCH_LIST`.
    pub arch_list: String,
    /// The command that builds it.
    pub command: String,
}

/// One build of a package on the given GPUs.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct BuildVerdict {
    /// The package.
    pub name: String,
    /// The release.
    pub version: String,
    /// Its CUDA release, as in `cu126`.
    pub variant: String,
    /// Where it is published.
    pub channel: Channel,
    /// The worst verdict over the GPUs.
    pub verdict: Verdict,
    /// What that verdict rests on.
    pub evidence: Evidence,
    /// Whether it comes for the Python and glibc.
    pub installs: bool,
}

impl std::fmt::Display for SourceBuild {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {} from source, with CUDA {}",
            self.name, self.torch, self.cuda
        )?;
        match crate::model::known::host(&self.name) {
            Some(host) => write!(f, " and {}=\"{}\"", host.targets_variable, self.arch_list),
            None => Ok(()),
        }
    }
}
