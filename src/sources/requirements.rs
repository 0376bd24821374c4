//! Requirements such as `torch==2.5.1`, and which of them bear on GPUs.

use pep440_rs::VersionSpecifiers;
use pep508_rs::VersionOrUrl;

use super::http::shown;
use crate::error::{Error, Result};
use crate::model::known;

pub(crate) type Requirement = pep508_rs::Requirement<url::Url>;

/// It holds nothing, and its extras pin NVIDIA's libraries.
pub(crate) const TOOLKIT_METAPACKAGE: &str = "cuda-toolkit";

pub(crate) fn parse(text: &str) -> Result<Requirement> {
    // The parser's own message quotes the text, which may be an address with a password.
    let shown = text.rsplit('@').next().unwrap_or(text);
    text.trim().parse().map_err(|error: pep508_rs::Pep508Error<url::Url>| {
        let cause = if text.contains('@') { "a bad address".to_owned() } else { error.message.to_string() };
        Error::new(format!(
            "\"{shown}\" is neither a file here nor a requirement such as torch==2.5.1: {cause}"
        ))
    })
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
