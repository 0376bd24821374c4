//! Builds that are known from their makers' word.

use std::sync::LazyLock;

use pep440_rs::Version;

use crate::Platform;
use crate::model::facts::{cell, rows};

/// One row of `declared.tsv`.
pub(crate) struct Declared {
    pub version: Version,
    pub variant: &'static str,
    pub platform: Platform,
    pub channel: &'static str,
    pub is_default: bool,
    pub is_tagged: bool,
    pub sm: &'static str,
    pub ptx: &'static str,
    pub pythons: &'static str,
    pub companions: [(&'static str, &'static str); 2],
    pub basis: &'static str,
}

pub(crate) static DECLARED: LazyLock<Vec<Declared>> = LazyLock::new(|| {
    rows(include_str!("../../data/catalog/declared.tsv"))
        .map(
            |[
                version,
                variant,
                platform,
                channel,
                default,
                tagged,
                sm,
                ptx,
                pythons,
                vision,
                audio,
                basis,
            ]| Declared {
                version: cell(version),
                variant,
                platform: cell(platform),
                channel,
                is_default: default == "default",
                is_tagged: tagged == "tagged",
                sm,
                ptx,
                pythons,
                companions: [("torchvision", vision), ("torchaudio", audio)],
                basis,
            },
        )
        .collect()
});
