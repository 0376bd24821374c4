//! What a wheel's file name says.

use pep440_rs::Version;

use super::known;
use super::wheel_tags::{glibc_floor, python_rank};
use crate::{Platform, Release};

/// The parts of `torch-2.5.1-cp311-cp311-manylinux1_x86_64.whl`.
#[derive(Clone, Debug)]
pub(crate) struct WheelName {
    pub name: String,
    pub version: Version,
    pub build: String,
    pub python: String,
    pub abi: String,
    pub platform: String,
}

impl WheelName {
    pub fn parse(file_name: &str) -> Option<Self> {
        let parts: Vec<_> = file_name.strip_suffix(".whl")?.split('-').collect();
        let ([name, version, python, abi, platform] | [name, version, _, python, abi, platform]) =
            parts[..]
        else {
            return None;
        };
        Some(Self {
            name: known::normalise(name),
            version: version.parse().ok()?,
            build: if parts.len() == 6 {
                parts[2].to_owned()
            } else {
                String::new()
            },
            python: python.to_owned(),
            abi: abi.to_owned(),
            platform: platform.to_owned(),
        })
    }

    /// A source distribution is listed as a wheel without tags.
    pub fn of_sdist(file_name: &str) -> Option<Self> {
        let stem = file_name
            .strip_suffix(".tar.gz")
            .or_else(|| file_name.strip_suffix(".zip"))?;
        let (name, version) = stem.rsplit_once('-')?;
        let (build, python, abi, platform) = Default::default();
        Some(Self {
            name: known::normalise(name),
            version: version.parse().ok()?,
            build,
            python,
            abi,
            platform,
        })
    }

    /// A build tag is a number and then any text.
    pub fn build_order(&self) -> (Option<u64>, &str) {
        let (number, rest) = self
            .build
            .split_at(self.build.bytes().take_while(u8::is_ascii_digit).count());
        (number.parse().ok(), rest)
    }

    pub fn is_sdist(&self) -> bool {
        self.platform.is_empty()
    }

    pub fn file_name(&self) -> String {
        let build = if self.build.is_empty() {
            String::new()
        } else {
            format!("-{}", self.build)
        };
        format!(
            "{}{build}-{}-{}-{}.whl",
            self.stem(),
            self.python,
            self.abi,
            self.platform
        )
    }

    /// What its `.dist-info` and `.data` folders are called.
    pub fn stem(&self) -> String {
        format!("{}-{}", self.name.replace('-', "_"), self.version)
    }

    pub fn only_python(&self) -> Option<Release> {
        python_rank(&self.python, &self.abi, None, Default::default(), None)
            .filter(|_| self.abi.starts_with("cp"))
    }

    pub fn platform(&self) -> Option<Platform> {
        let is_for = |platform: &Platform| {
            self.platform
                .split('.')
                .any(|tag| tag != "any" && glibc_floor(tag, *platform).is_some())
        };
        Platform::ALL.into_iter().find(is_for)
    }
}

pub(crate) fn is_conda_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with(".conda") || name.ends_with(".tar.bz2")
}
