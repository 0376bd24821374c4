//! Inventories of published builds, embedded so that common questions need no download. Nothing here does
//! I/O.
//!
//! Rows hold evidence, never verdicts: the rules judge them as they judge a wheel on disk.

pub(crate) mod builds;
pub(crate) mod declared;
pub(crate) mod dependencies;
pub(crate) mod family;
pub(crate) mod lookup;
pub(crate) mod store;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use crate::error::{Context, Error, Result};

/// The texts of a catalog that takes the embedded one's place: `measured.txt` and `declared.tsv`.
static REPLACEMENT: OnceLock<[String; 2]> = OnceLock::new();

/// Uses these texts in place of the embedded catalog. It must come before the first question.
pub fn replace_catalog(measured: String, declared: String) -> Result<()> {
    store::Store::parse(&measured)
        .and_then(|store| store.validate())
        .about("measured.txt")?;
    declared::parse(&declared).about("declared.tsv")?;
    REPLACEMENT
        .set([measured, declared])
        .map_err(|_| Error::new("the catalog was replaced already"))
}
