//! Inventories of published builds, embedded so that common questions need no download.
//!
//! Rows hold evidence, never verdicts: the rules judge them as they judge a wheel on disk.

pub(crate) mod declared;
pub(crate) mod measure;
mod measure_conda;
pub(crate) mod store;

/// Whether a word names a variant on PyTorch's index: `cu126` or `cpu`.
fn is_variant(word: &str) -> bool {
    word == "cpu" || word.strip_prefix("cu").and_then(crate::CudaVersion::from_tag).is_some()
}
