//! Requirements such as `torch==2.5.1`, and which of them bear on GPUs.

use pep440_rs::VersionSpecifiers;
use pep508_rs::VersionOrUrl;

use super::http::shown;
use crate::error::{Error, Result};
use crate::model::known;

pub(crate) type Requirement = pep508_rs::Requirement<url::Url>;

/// It holds nothing, and its extras pin NVIDIA's libraries.
pub(crate) const TOOLKIT_METAPACKAGE: &str = "cuda-toolkit";

const MAX_MARKER_TERMS: usize = 64;
const MAX_FREE_TERMS: usize = 20;

/// The parser recurses at each bracket, and its work may double with each condition that is a variable of its own.
fn is_too_intricate(marker: &str) -> bool {
    let words = marker.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    marker.matches('(').count() > MAX_MARKER_TERMS
        || marker.matches(['\'', '"']).count() > 2 * MAX_MARKER_TERMS
        || words.filter(|word| ["extra", "in"].contains(word)).count() > MAX_FREE_TERMS
}

pub(crate) fn parse(text: &str) -> Result<Requirement> {
    // The parser's own message quotes the text, which may be an address with a password.
    let shown = text.rsplit('@').next().and_then(|tail| tail.split('?').next()).unwrap_or_default();
    let marker = text.split_once(';').map_or("", |(_, marker)| marker);
    if is_too_intricate(marker) {
        return Err(Error::new(format!(
            "past a size limit: a marker of more than {MAX_MARKER_TERMS} conditions, or {MAX_FREE_TERMS} on extras and substrings"
        )));
    }
    text.trim().parse().map_err(|error: pep508_rs::Pep508Error<url::Url>| {
        let cause = if text.contains('@') { "a bad address".to_owned() } else { error.message.to_string() };
        Error::new(format!(
            "\"{shown}\" is neither a file here nor a requirement such as torch==2.5.1: {cause}"
        ))
    })
}

/// A line of a package's metadata, where old ones have bounds such as `>=1.7.*`.
pub(crate) fn parse_declared(text: &str) -> Option<Requirement> {
    parse(text).or_else(|_| parse(&text.replace(".*", ""))).ok()
}

pub(crate) fn bounds(requirement: &Requirement) -> VersionSpecifiers {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(bounds)) => bounds.clone(),
        _ => VersionSpecifiers::empty(),
    }
}

pub(crate) fn title(requirement: &Requirement) -> String {
    match &requirement.version_or_url {
        Some(VersionOrUrl::Url(url)) => format!("{} @ {}", requirement.name, shown(url)),
        _ => format!("{}{}", requirement.name, bounds(requirement)),
    }
}

/// Whether a dependency can change the verdict or earn a note.
pub(crate) fn bears_on_gpus(name: &str) -> bool {
    name == TOOLKIT_METAPACKAGE || known::vendor_of_wheel(name).is_some() || known::package(name).is_some()
}
