//! What an index says about one of its files, before that file is read.

use pep440_rs::VersionSpecifiers;
use serde::{Deserialize, Serialize};
use url::Url;

use super::requirement::Dependency;
use super::wheel_name::WheelName;

/// A file at an address.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub url: Url,
    pub sha256: Option<String>,
    /// Any other hashes that were announced, each with the name of its function.
    pub other_hashes: Vec<(String, String)>,
    /// The index or page of links that lists it.
    pub found_at: Option<Url>,
}

/// A wheel or source distribution in a listing.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub name: WheelName,
    pub link: Link,
    pub requires_python: Option<VersionSpecifiers>,
    pub yanked: bool,
    /// Whether its METADATA is served beside it.
    pub has_metadata: bool,
    pub uploaded: Option<jiff::Timestamp>,
    pub size: Option<u64>,
}

/// What a release requires.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Requires {
    pub needs: Vec<Dependency>,
    pub python: Option<VersionSpecifiers>,
    /// Whether only running its setup.py would tell.
    pub is_unknown: bool,
    /// Whether it is a source distribution that was read to its end, and has no sign of CUDA.
    #[serde(default)]
    pub is_plain_source: bool,
}

impl Requires {
    pub fn of(needs: Vec<Dependency>) -> Self {
        Self {
            needs,
            ..Self::default()
        }
    }
}
