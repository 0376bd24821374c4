//! A package: what it says about itself, its GPU code, and what could not be read of it.

use pep440_rs::{Version, VersionSpecifiers};
use serde::{Deserialize, Serialize};

use super::installation::Installer;
use super::inventory::{Library, is_default};
use super::known;
use super::loading::{Loading, Overwritten};
use super::requirement::Dependency;
use super::variant::Variant;
use super::version::CudaVersion;

/// Why a file could not be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Damage {
    Corrupt,
    TooLarge,
    Missing,
    Denied,
    /// Its scan had to look back, in an image that came through a pipe.
    NeedsSecondPass,
    /// It is no file, but a dependency that could not be had.
    NotFetched,
    /// Anything else. Reports of format 1 that were written without a kind have this one.
    #[default]
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unreadable {
    /// For a dependency, its requirement.
    pub path: String,
    pub cause: String,
    #[serde(default)]
    pub damage: Damage,
}

/// What a verdict rests on, the strongest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Evidence {
    /// The binaries themselves, read now or cached from an earlier reading.
    #[default]
    Binaries,
    /// The catalog's measurement of this release.
    Catalog,
    /// The catalog's record of what its publisher declares, or of another patch of the same release.
    CatalogDeclared,
}

/// Where an installed package came from. Addresses hold no secrets.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Provenance {
    /// An index or a conda channel. Installers do not record which.
    #[default]
    Index,
    /// A wheel or source archive that was named by its path or address, with the hash of each of its files.
    Archive {
        url: url::Url,
        hashes: std::collections::BTreeMap<String, String>,
    },
    /// A repository, as an installer takes it: `git+https://...`.
    Repository(String),
    /// A folder of sources.
    Folder {
        path: std::path::PathBuf,
        is_editable: bool,
    },
    /// No installer has a list of its files, as after `setup.py install`.
    Unlisted,
}

impl Provenance {
    /// The words that have an installer take it from there again.
    pub fn as_requirement(&self) -> Option<Vec<String>> {
        match self {
            Self::Index | Self::Unlisted => None,
            Self::Archive { url, .. } => Some(vec![url.to_string()]),
            Self::Repository(address) => Some(vec![address.clone()]),
            Self::Folder {
                path,
                is_editable: true,
            } => Some(vec!["-e".into(), path.display().to_string()]),
            Self::Folder { path, .. } => Some(vec![path.display().to_string()]),
        }
    }
}

/// A Python or conda package, or a file or folder that is judged as one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Package {
    pub name: String,
    pub version: Option<String>,
    /// Built for everyone by its publisher, as opposed to built by the user.
    pub published: bool,
    /// Whether it has compiled host code at all.
    pub native: bool,
    /// The CUDA release that it says it was built with.
    #[serde(skip_serializing_if = "is_default")]
    pub declared_cuda: Option<CudaVersion>,
    #[serde(skip_serializing_if = "is_default")]
    pub requires: Vec<Dependency>,
    #[serde(skip_serializing_if = "is_default")]
    pub libraries: Vec<Library>,
    #[serde(skip_serializing_if = "is_default")]
    pub unreadable: Vec<Unreadable>,
    /// The methods with which `retarget` has changed it.
    #[serde(skip_serializing_if = "is_default")]
    pub retargeted: Vec<String>,
    /// What the loader would do with it. `None` is "not recorded": only installed packages are followed.
    #[serde(skip_serializing_if = "is_default")]
    pub loading: Option<Loading>,
    /// Its libraries that another package has replaced with its own.
    #[serde(skip_serializing_if = "is_default")]
    pub overwritten: Vec<Overwritten>,
    /// The tool that put it into an environment, where that left its name.
    #[serde(skip)]
    pub installed_by: Option<Installer>,
    #[serde(skip)]
    pub provenance: Provenance,
    /// The channel that conda took it from, as `-c` takes it.
    #[serde(skip)]
    pub conda_channel: Option<String>,
    #[serde(skip)]
    pub evidence: Evidence,
}

impl Package {
    pub fn title(&self) -> String {
        crate::words::title(&self.name, self.version.as_ref())
    }

    /// `name` must be canonical.
    pub fn is(&self, name: &str) -> bool {
        known::canonical(&self.name) == name
    }

    pub fn parsed_version(&self) -> Option<Version> {
        self.version.as_ref()?.parse().ok()
    }

    /// Its version's numbers alone: 2.7.1 for `2.7.1a0+cu126`.
    pub fn release(&self) -> Option<Version> {
        Some(Version::new(self.parsed_version()?.release()))
    }

    pub fn variant(&self) -> Option<Variant> {
        Variant::of(&self.parsed_version()?)
    }

    /// What it needs whatever extras were asked for.
    pub fn needs(&self) -> impl Iterator<Item = &Dependency> {
        self.requires.iter().filter(|need| !need.is_optional())
    }

    /// Its need for the package of this canonical name.
    pub fn dependency_on(&self, name: &str) -> Option<&Dependency> {
        self.needs()
            .find(|need| known::canonical(need.name()) == name)
    }

    /// The releases of a host that it was built for, going by its local version or else its requirement.
    pub fn wanted_host(&self, name: &str) -> Option<VersionSpecifiers> {
        let local = self
            .version
            .as_ref()
            .and_then(|version| Some(version.split_once('+')?.1));
        if let Some(release) = local.and_then(|local| known::host(name)?.release_in(local)) {
            return format!("=={release}.*").parse().ok();
        }
        Some(self.dependency_on(&known::canonical(name))?.bounds())
            .filter(|bounds| !bounds.is_empty())
    }

    /// The first package that it needs and that others are built against, as extensions are against torch.
    pub fn host_name(&self) -> Option<&'static str> {
        let stated = known::package(&self.name).and_then(|known| known.needs_cuda_of.as_deref());
        stated.or_else(|| {
            known::hosts()
                .map(|(name, _)| name)
                .find(|name| self.dependency_on(name).is_some())
        })
    }
}
