//! What the planner chooses from. `plan::catalog` answers from the embedded catalog, and `sources::releases` from
//! an index.

use std::fmt;
use std::sync::{Arc, LazyLock};

use pep440_rs::{Version, VersionSpecifiers};
use regex::Regex;
use url::Url;

use crate::CudaVersion;
use crate::catalog::builds::Build;
use crate::error::Result;
use crate::model::address::shown_index;
use crate::model::index_file::{Candidate, Link, Requires};
use crate::model::installation::Installation;
use crate::model::known;
use crate::model::package::{Package, Provenance};
use crate::model::wheel_tags::Want;
use crate::report::command::Install;
use crate::words::list;

/// The releases of every package. Those of a [`Source::Build`] and installed ones need no questions but the first.
pub(crate) trait Releases {
    /// The releases that install on this system, the newest first.
    fn offers(&self, name: &str, want: &Want) -> Result<Listing>;

    fn requires(&self, name: &str, offer: &Offer, want: &Want) -> Result<Arc<Requires>>;

    /// The inventory of a release, if that costs nothing.
    fn known_inventory(&self, name: &str, offer: &Offer, want: &Want) -> Option<Package>;

    /// `cuda` is the toolkit that the set holds, which stands for most of NVIDIA's libraries.
    fn inventory(
        &self,
        name: &str,
        offer: &Offer,
        cuda: Option<CudaVersion>,
        want: &Want,
    ) -> Result<Package>;

    fn policy(&self) -> Policy;

    /// The wheel of a release that is Python alone, with its inventory, if the release has one.
    fn pure_wheel(&self, _: &str, _: &Version, _: &Want) -> Option<(Offer, Package)> {
        None
    }

    /// A hint that the best release within each of these bounds is about to be asked for.
    fn expect_questions(&self, _: &[(&str, VersionSpecifiers)], _: &Want) {}

    /// A hint that these inventories are.
    fn expect_readings(&self, _: &[(&str, &Offer)], _: &Want) {}

    /// The options with which the installer of `destination` finds these files, and any note on them.
    fn index_options(&self, _: &[&Offer], _destination: &Installation) -> (Install, Vec<String>) {
        Default::default()
    }
}

/// How the releases are to be read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Policy {
    /// Whether only some releases of most packages are listed, as in the catalog.
    pub is_sparse: bool,
    /// Whether the catalog's word on ordinary packages holds for them.
    pub trusts_catalog: bool,
    pub takes_prereleases: bool,
    /// uv takes a yanked release only on the user's own pin, and pip on any package's.
    pub only_the_user_pins: bool,
    /// Whether a release that comes as source is taken only where no wheel will do.
    pub prefers_wheels: bool,
}

#[derive(Clone)]
pub(crate) enum Listing {
    Offers(Vec<Offer>),
    Refused(Refusal),
}

#[derive(Clone)]
pub(crate) enum Source {
    Wheel(Candidate),
    Sdist(Candidate),
    /// A build of a family, as the catalog knows it.
    Build(&'static Build),
    /// Any other release that the catalog has measured or heard of.
    Catalog,
    Installed,
}

#[derive(Clone)]
pub(crate) struct Offer {
    /// No other offer of the package has it. A build has its variant as a label, unless it is the default one.
    pub version: Version,
    pub source: Source,
}

impl Offer {
    /// Whether an installer takes it without being asked for it by its number.
    pub fn is_final(&self) -> bool {
        self.is_installed() || !self.is_yanked() && !self.version.any_prerelease()
    }

    pub fn is_yanked(&self) -> bool {
        matches!(&self.source, Source::Wheel(file) | Source::Sdist(file) if file.yanked)
    }

    /// When its release came out.
    pub fn uploaded(&self) -> Option<jiff::Timestamp> {
        match &self.source {
            Source::Wheel(file) | Source::Sdist(file) => file.uploaded,
            _ => None,
        }
    }

    pub fn is_installed(&self) -> bool {
        matches!(self.source, Source::Installed)
    }

    pub fn link(&self) -> Option<&Link> {
        match &self.source {
            Source::Wheel(file) => Some(&file.link),
            _ => None,
        }
    }

    pub fn build(&self) -> Option<&'static Build> {
        match self.source {
            Source::Build(build) => Some(build),
            _ => None,
        }
    }
}

/// Why no release may replace an installed package.
#[derive(Clone)]
pub(crate) enum Refusal {
    /// The user's own install. It holds the package's title and where it came from.
    Own(String, String),
    /// These places have never published the installed release.
    NeverPublished(String, Vec<Url>),
}

impl Refusal {
    /// What the user has installed from a folder or a repository is never replaced.
    pub fn by_provenance(installed: &Package) -> Option<Self> {
        let source = match &installed.provenance {
            Provenance::Folder {
                path,
                is_editable: true,
            } => format!("is an editable install of {}", path.display()),
            Provenance::Folder { path, .. } => format!("was built from {}", path.display()),
            Provenance::Repository(address) => format!("was built from {address}"),
            Provenance::Unlisted => "was not put there by an installer".to_owned(),
            Provenance::Index | Provenance::Archive { .. } => return None,
        };
        Some(Self::Own(installed.title(), source))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(title, source) => write!(
                f,
                "{title} is your own: it {source}. A package of the same name from an index never takes its \
                 place, so change it there and install it again."
            ),
            Self::NeverPublished(title, places) => write!(
                f,
                "{title} was never published on {}, so whatever has that name there is another package. Name the \
                 index that it came from with --index-url.",
                if places.is_empty() {
                    "any index that is known".to_owned()
                } else {
                    list(places.iter().map(shown_index), "or")
                }
            ),
        }
    }
}

/// Whether a version is a build of its release, as `2+cpu` and `2+cu118.sm35` are. A label such as `+corp` marks a
/// fork.
pub(crate) fn is_a_build(version: &Version) -> bool {
    static PART: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("^(?:cpu|xpu|ptx|abi|cxx|(?:cu|cuda|rocm|sm|pt|compute)?[0-9])")
            .expect("the pattern is constant")
    });
    let text = version.to_string();
    let Some((_, label)) = text.split_once('+') else {
        return true;
    };
    let is_about_the_build =
        |part: &str| PART.is_match(part) || known::hosts().any(|(host, _)| part.starts_with(host));
    !label.starts_with(|c: char| c.is_ascii_digit()) && label.split('.').all(is_about_the_build)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_build_is_told_from_a_fork_by_its_label() {
        for label in [
            "",
            "+cpu",
            "+cu118.sm35",
            "+cu12torch2.8cxx11abiTRUE",
            "+pt28cu126",
            "+rocm6.2",
            "+cpu.cxx11.abi",
        ] {
            assert!(
                super::is_a_build(&format!("2{label}").parse().unwrap()),
                "{label}"
            );
        }
        for label in [
            "+corp",
            "+cu126.corp",
            "+custom",
            "+872d972e41.nv24.08",
            "+git1234",
        ] {
            assert!(
                !super::is_a_build(&format!("2{label}").parse().unwrap()),
                "{label}"
            );
        }
    }
}
