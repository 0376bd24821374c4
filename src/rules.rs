//! The one rules engine: evidence and a device in, a verdict and its reasons out. No I/O and no wording.
//!
//! Each layer uses the one before: `driver`, `image` (one fatbin), `library` (one file), `loads` (whose files
//! a package uses), `package`, `loading` (whether it gets into the process), and `installation`, which gives the final verdict.

pub(crate) mod blame;
pub(crate) mod compile;
pub(crate) mod compiler;
pub(crate) mod container;
pub(crate) mod driver;
pub(crate) mod guess;
pub(crate) mod image;
pub(crate) mod installation;
pub(crate) mod library;
pub(crate) mod loading;
pub(crate) mod loads;
pub(crate) mod package;
pub(crate) mod pairing;
pub(crate) mod retarget;
pub(crate) mod role;
pub(crate) mod targets;
pub(crate) mod toolkit;

use serde::Serialize;

/// Whether code runs on a GPU. Verdicts are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// Machine code for this GPU is there.
    Runs,
    /// It runs once the driver has compiled its PTX.
    RunsJit,
    /// The evidence does not settle it.
    Unknown,
    /// A CPU-only build of a GPU package, or a target with no GPU code at all.
    NoCuda,
    /// Its own general kernels load, but some of its kernels, or a core library that it needs, do not.
    Partial,
    /// Its own general kernels cannot load, or the driver cannot serve it.
    Fails,
}

impl Verdict {
    /// Whether the answer is yes.
    pub fn runs(self) -> bool {
        self <= Self::RunsJit
    }

    /// Whether the answer is no.
    pub fn is_no(self) -> bool {
        self > Self::Unknown
    }

    /// The verdict for a GPU that may be any of several: an answer stands only if it holds for each.
    pub(crate) fn either(verdicts: impl IntoIterator<Item = Self>) -> Self {
        let agreed = |a: Self, b: Self| {
            if (a.runs(), a.is_no()) == (b.runs(), b.is_no()) {
                a.max(b)
            } else {
                Self::Unknown
            }
        };
        verdicts.into_iter().reduce(agreed).unwrap_or(Self::Unknown)
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Runs => "runs",
            Self::RunsJit => "runs-jit",
            Self::Unknown => "unknown",
            Self::NoCuda => "no-cuda",
            Self::Partial => "partial",
            Self::Fails => "fails",
        })
    }
}

#[cfg(test)]
mod tests;
