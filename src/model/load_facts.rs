//! How a package gets its libraries loaded, where that differs from what its files say.
//!
//! It is part of its entry in `data/known.toml`, which describes each field.

use pep440_rs::VersionSpecifiers;
use serde::Deserialize;

use super::known;
use super::package::Package;

/// When a package takes NVIDIA's libraries from their wheels, wherever those are installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum WheelUse {
    First,
    /// After the loader has failed to find them.
    Fallback,
    /// The same, but only if the program calls a function first.
    OnRequest,
}

/// What becomes of a package beside a cuDNN that is older than the one it was built with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum OldCudnn {
    Fails,
    Warns,
}

/// One rule of an entry, or all that apply to a release merged into one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LoadFacts {
    versions: Option<VersionSpecifiers>,
    pub files: Vec<String>,
    pub opens: Vec<String>,
    pub cudnn: Option<u16>,
    pub wheels: Option<WheelUse>,
    pub request: Option<String>,
    pub preloads: Vec<String>,
    pub after: Option<String>,
    pub same_release_as: Vec<String>,
    pub pins: Vec<String>,
    pub old_cudnn: Option<OldCudnn>,
    pub executable_stack: Option<String>,
    pub needs_headers: bool,
    pub tries_cuda_home: bool,
    pub needs_the_same_minor: bool,
    pub takes_the_nearest_build: bool,
    pub error: Option<String>,
    pub error_for_other_release: Option<String>,
}

impl LoadFacts {
    pub fn of(package: &Package) -> Self {
        let mut all = Self::default();
        let Some(known) = known::package(&package.name) else {
            return all;
        };
        let release = package.release();
        for rule in &known.load {
            let applies = match (&rule.versions, &release) {
                (None, _) => true,
                (Some(versions), Some(release)) => versions.contains(release),
                (Some(_), None) => false,
            };
            if applies {
                all.add(rule.clone());
            }
        }
        all
    }

    fn add(&mut self, rule: Self) {
        self.files.extend(rule.files);
        self.opens.extend(rule.opens);
        self.preloads.extend(rule.preloads);
        self.same_release_as.extend(rule.same_release_as);
        self.pins.extend(rule.pins);
        self.needs_headers |= rule.needs_headers;
        self.tries_cuda_home |= rule.tries_cuda_home;
        self.needs_the_same_minor |= rule.needs_the_same_minor;
        self.takes_the_nearest_build |= rule.takes_the_nearest_build;
        self.cudnn = rule.cudnn.or(self.cudnn);
        self.wheels = rule.wheels.or(self.wheels);
        self.old_cudnn = rule.old_cudnn.or(self.old_cudnn);
        self.request = rule.request.or(self.request.take());
        self.after = rule.after.or(self.after.take());
        self.executable_stack = rule.executable_stack.or(self.executable_stack.take());
        self.error = rule.error.or(self.error.take());
        self.error_for_other_release = rule
            .error_for_other_release
            .or(self.error_for_other_release.take());
    }

    /// Whether the entry says all that the package does to find its libraries, so that nothing is assumed.
    pub fn are_complete(&self) -> bool {
        !self.files.is_empty()
    }
}
