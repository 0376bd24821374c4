//! What torch's extension builder accepts.

use pep440_rs::Version;

use crate::ComputeCapability;
use crate::model::facts::{cell, rows};

/// No release's extension builder takes an older one in `TORCH_CUDA_ARCH_LIST`.
pub(crate) const OLDEST_LISTED_GPU: ComputeCapability = ComputeCapability::new(3, 5);

/// What the extension builder of this release accepts in `TORCH_CUDA_ARCH_LIST`.
pub(crate) fn extension_targets(release: &Version) -> Vec<ComputeCapability> {
    let capabilities = |cell: &'static str| {
        cell.split(' ')
            .flat_map(str::parse)
            .map(ComputeCapability::from_number)
    };
    let mut accepted = Vec::new();
    for [since, added, removed] in rows(include_str!("../../../data/torch-extension-targets.tsv")) {
        if release.release() >= cell::<Version>(since).release() {
            accepted.retain(|cc| !capabilities(removed).any(|other| other == *cc));
            accepted.extend(capabilities(added));
        }
    }
    accepted
}
