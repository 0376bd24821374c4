//! Which files may take the place of an installed package.
//!
//! A name alone says nothing: the `ops` on one index and the `ops` on another may be two packages by two authors.
//! So an index counts only if it has published the installed release, and what the user has installed from a
//! folder, a repository or a wheel of their own is never replaced.

use pep440_rs::Version;
use url::Url;

use crate::catalog::builds;
use crate::catalog::family::Family;
use crate::catalog::lookup::on_publishers_index;
use crate::error::Result;
use crate::model::known;
use crate::model::package::{Package, Provenance};
use crate::model::variant::Variant;
use crate::plan::releases::{Refusal, is_a_build};
use crate::sources::bundle::Bundle;
use crate::sources::index::{Candidate, Index};
use crate::sources::metadata::recorded_hashes;
use crate::sources::remote::Link;

/// The files of the same package as `installed`. `publishers` is its publisher's own index, if that is in play.
pub(super) fn replacements(
    index: &Index,
    installed: &Package,
    publishers: Option<&Url>,
) -> Result<Result<Vec<Candidate>, Refusal>> {
    let name = known::normalise(&installed.name);
    let own = |source: String| Ok(Err(Refusal::Own(installed.title(), source)));
    if let Some(refusal) = Refusal::by_provenance(installed) {
        return Ok(Err(refusal));
    }
    let Some(version) = installed.parsed_version() else {
        return Ok(Ok(Vec::new()));
    };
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
