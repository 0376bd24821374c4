//! Which files may take the place of an installed package.
//!
//! A name alone says nothing: the `ops` on one index and the `ops` on another may be two packages by two authors.
//! So an index counts only if it has published the installed release, and what the user has installed from a
//! folder, a repository or a wheel of their own is never replaced.

use std::fmt;
use std::sync::LazyLock;

use pep440_rs::Version;
use regex::Regex;
use url::Url;

use crate::catalog::builds;
use crate::catalog::family::Family;
use crate::catalog::lookup::on_publishers_index;
use crate::error::Result;
use crate::model::address::shown_index;
use crate::model::known;
use crate::model::package::{Package, Provenance};
use crate::model::variant::Variant;
use crate::sources::bundle::Bundle;
use crate::sources::index::{Candidate, Index};
use crate::sources::metadata::recorded_hashes;
use crate::sources::remote::Link;
use crate::words::list;

/// Why no file of an index may replace a package.
#[derive(Clone)]
pub(crate) enum Refusal {
    /// The user's own install. It holds the package's title and where it came from.
    Own(String, String),
    /// These places have never published the installed release.
    NeverPublished(String, Vec<Url>),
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
                    "any index that is set".to_owned()
                } else {
                    list(places.iter().map(shown_index), "or")
                }
            ),
        }
    }
}

/// The files of the same package as `installed`. `publishers` is its publisher's own index, if that is in play.
pub(super) fn replacements(
    index: &Index,
    installed: &Package,
    publishers: Option<&Url>,
) -> Result<Result<Vec<Candidate>, Refusal>> {
    let name = known::normalise(&installed.name);
    let own = |source: String| Ok(Err(Refusal::Own(installed.title(), source)));
    let Some(version) = installed.parsed_version() else {
        return Ok(Ok(Vec::new()));
    };
    match &installed.provenance {
        Provenance::Folder {
            path,
            is_editable: true,
        } => {
            return own(format!("is an editable install of {}", path.display()));
        }
        Provenance::Folder { path, .. } => {
            return own(format!("was built from {}", path.display()));
        }
        Provenance::Repository(address) => return own(format!("was built from {address}")),
        Provenance::Unlisted => return own("was not put there by an installer".to_owned()),
        Provenance::Index | Provenance::Archive { .. } => {}
    }

    let places = index.settings.places(&name);
    let mut files = index.published_in(&places, &name)?;
    let is_a_build = is_a_build(&version) || !installed.retargeted.is_empty();
    if is_a_build && holds_one_variant(&name, &version, &files) {
        let mut others = index.settings.usual_places();
        others.retain(|place| {
            files
                .iter()
                .all(|file| file.link.found_at.as_ref() != Some(place))
        });
        files.extend(index.published_in(&others, &name)?);
    }
    if let Provenance::Archive { url, hashes } = &installed.provenance
        && on_publishers_index(url.as_str()).is_none()
        && !is_among(index, url, hashes, &files)?
    {
        return own(format!(
            "was installed from {url}, and no index has that file"
        ));
    }
    if !is_a_build || !is_its_publisher_s(&name, &version) {
        let is_installed = |file: &&Candidate| {
            let listed = &file.name.version;
            *listed == version
                || is_a_build && listed.clone().without_local() == version.clone().without_local()
        };
        let homes: Vec<_> = files
            .iter()
            .filter(is_installed)
            .filter_map(|file| file.link.found_at.clone())
            .collect();
        if homes.is_empty() {
            return Ok(Err(Refusal::NeverPublished(installed.title(), places)));
        }
        // A page of links holds files that the user has picked.
        let counts =
            |place: &Url| homes.contains(place) || index.settings.find_links.contains(place);
        files.retain(|file| file.link.found_at.as_ref().is_some_and(counts));
    }
    if let Some(publishers) = publishers {
        files.extend(index.published_in(std::slice::from_ref(publishers), &name)?);
    }
    Ok(Ok(files))
}

/// Whether a package of our data comes from an index that has one variant of it, such as the builds for CPUs. The
/// index itself may then be what is wrong.
fn holds_one_variant(name: &str, installed: &Version, files: &[Candidate]) -> bool {
    let is_alike = |file: &Candidate| {
        file.name.version.local() == installed.local() && installed.is_local()
            || on_publishers_index(file.link.url.as_str()).is_some()
            || file.name.platform.starts_with("macosx")
    };
    known::package(name).is_some() && !files.is_empty() && files.iter().all(is_alike)
}

/// Whether the catalog vouches for the installed build, whichever of its publisher's indexes it came from.
fn is_its_publisher_s(name: &str, installed: &Version) -> bool {
    let Some(family) = Family::of(name) else {
        return false;
    };
    let release = installed.clone().without_local();
    matches!(
        Variant::of(installed),
        Some(Variant::Cpu | Variant::Cuda(_))
    ) || builds::of(family.lead()).any(|build| build.version_of(name).as_ref() == Some(&release))
}

/// Whether a version is a build of its release, as `2+cpu` and `2+cu118.sm35` are. A label such as `+corp` marks a
/// fork.
fn is_a_build(version: &Version) -> bool {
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

/// Whether the wheel at `url`, whose files have these hashes, is one of an index's own.
fn is_among(
    index: &Index,
    url: &Url,
    hashes: &std::collections::BTreeMap<String, String>,
    files: &[Candidate],
) -> Result<bool> {
    let name = Link::new(url.clone()).file_name();
    for file in files
        .iter()
        .filter(|file| file.link.file_name() == name && !file.name.is_sdist())
    {
        let Bundle::Wheel(wheel) = index.fetcher.bundle(&file.link)? else {
            continue;
        };
        let listed = recorded_hashes(&wheel.info("RECORD")?.unwrap_or_default());
        // An installer moves and rewrites what lies in the .data folder.
        let is_alike = |(path, hash): (&String, &String)| {
            path.contains(".data/")
                || hashes
                    .get(path)
                    .is_some_and(|own| own == hash || hash.is_empty())
        };
        if listed.iter().all(is_alike) {
            return Ok(true);
        }
    }
    Ok(false)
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
