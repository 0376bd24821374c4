//! Which toolkits can compile which release of a package, for which GPUs.

use std::ops::RangeInclusive;

use pep440_rs::Version;

use super::facts::{cell, rows};
use super::version::{ComputeCapability, CudaVersion};

/// A run of releases that compile alike.
pub(crate) struct Era {
    pub last: Version,
    pub toolkits: RangeInclusive<CudaVersion>,
    /// Its kernels compile for nothing older.
    pub oldest_gpu: ComputeCapability,
    /// The oldest for which a build has been shown to work.
    pub shown_gpu: ComputeCapability,
}

/// Oldest first. Empty for a package that the table does not know.
pub(crate) fn eras(package: &str) -> impl Iterator<Item = Era> {
    let own = rows(include_str!("../../data/source-builds.tsv"))
        .filter(move |row: &[_; 6]| row[0] == package);
    own.map(|[_, last, oldest, newest, oldest_gpu, shown_gpu]| Era {
        last: cell(last),
        toolkits: cell(oldest)..=cell(newest),
        oldest_gpu: cell(oldest_gpu),
        shown_gpu: cell(shown_gpu),
    })
}

/// A release that is newer than the table is taken to be like the last.
pub(crate) fn era(package: &str, release: &Version) -> Option<Era> {
    let own = eras(package).find(|era| release.release().get(..2) <= era.last.release().get(..2));
    own.or_else(|| eras(package).last())
}

/// Whether this toolkit compiles this release.
pub(crate) fn compiles(package: &str, release: &Version, cuda: CudaVersion) -> bool {
    era(package, release).is_some_and(|era| era.toolkits.contains(&cuda))
}
