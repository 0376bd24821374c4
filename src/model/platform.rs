//! The operating systems and CPUs that CUDA wheels are made for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::version::stored_as_text;
use crate::Error;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Os {
    #[default]
    Linux,
    Windows,
}

/// An operating system and CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Platform {
    /// `linux-x86_64`, which includes WSL.
    LinuxX86_64,
    /// `linux-aarch64`.
    LinuxAarch64,
    /// `windows-x86_64`.
    WindowsX86_64,
}

static ASSUMED: std::sync::OnceLock<Platform> = std::sync::OnceLock::new();

impl Platform {
    pub(crate) const ALL: [Self; 3] = [Self::LinuxX86_64, Self::LinuxAarch64, Self::WindowsX86_64];

    /// Systems without CUDA, such as macOS, ask on behalf of a Linux server.
    const COMPILED_FOR: Self = match (
        cfg!(windows),
        cfg!(all(target_os = "linux", target_arch = "aarch64")),
    ) {
        (true, _) => Self::WindowsX86_64,
        (_, true) => Self::LinuxAarch64,
        _ => Self::LinuxX86_64,
    };

    pub(crate) fn host() -> Self {
        ASSUMED.get().copied().unwrap_or(Self::COMPILED_FOR)
    }

    /// Has this process take itself to be on that platform.
    #[doc(hidden)]
    pub fn assume(self) {
        let _ = ASSUMED.set(self);
    }

    pub(crate) fn os(self) -> Os {
        if self == Self::WindowsX86_64 {
            Os::Windows
        } else {
            Os::Linux
        }
    }

    pub(crate) fn cpu(self) -> &'static str {
        if self == Self::LinuxAarch64 {
            "aarch64"
        } else {
            "x86_64"
        }
    }
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().replace('_', "-").as_str() {
            "linux-x86-64" | "linux-64" | "linux" => Ok(Self::LinuxX86_64),
            "linux-aarch64" | "linux-arm64" => Ok(Self::LinuxAarch64),
            "windows-x86-64" | "win-amd64" | "win-64" | "windows" => Ok(Self::WindowsX86_64),
            _ => Err(Error::new(format!(
                "\"{text}\" is not linux-x86_64, linux-aarch64 or windows-x86_64"
            ))),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let os = if self.os() == Os::Windows {
            "windows"
        } else {
            "linux"
        };
        write!(f, "{os}-{}", self.cpu())
    }
}

stored_as_text!(Platform);
