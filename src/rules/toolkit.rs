//! Which CUDA toolkits compile for which GPUs, and which releases of a package.

use kernelfit_fatbin::Suffix;
use pep440_rs::Version;

use super::targets::closest;
use crate::model::facts::{TOOLKITS, Toolkit};
use crate::model::source_builds::{self, Era};
use crate::{ComputeCapability, CudaVersion};

/// The toolkits that have a target for each of `targets`, oldest first.
pub(crate) fn knowing(
    targets: &[ComputeCapability],
) -> impl DoubleEndedIterator<Item = &'static Toolkit> {
    TOOLKITS
        .iter()
        .filter(|toolkit| targets.iter().all(|cc| toolkit.targets.contains(cc)))
}

/// Whether a toolkit knows targets such as `sm_90a` or `sm_100f`.
pub(crate) fn knows_suffix(toolkit: &Toolkit, suffix: Suffix) -> bool {
    match suffix {
        Suffix::None => true,
        Suffix::Specific => toolkit.version >= CudaVersion::new(12, 0),
        _ => toolkit.version >= CudaVersion::new(12, 9),
    }
}

fn compiling_era(era: &Era, gpus: &[ComputeCapability]) -> Vec<&'static Toolkit> {
    let serves =
        |toolkit: &Toolkit, cc| cc >= era.oldest_gpu && closest(cc, &toolkit.targets).is_some();
    let accepted = TOOLKITS
        .iter()
        .filter(|toolkit| era.toolkits.contains(&toolkit.version));
    accepted
        .filter(|toolkit| gpus.iter().all(|&cc| serves(toolkit, cc)))
        .collect()
}

/// The toolkits that compile this release of a package for all of `gpus`, oldest first.
pub(crate) fn compiling(
    package: &str,
    release: &Version,
    gpus: &[ComputeCapability],
) -> Vec<&'static Toolkit> {
    source_builds::era(package, release)
        .map(|era| compiling_era(&era, gpus))
        .unwrap_or_default()
}

/// Whether someone has shown how to build this release for GPUs as old as these.
pub(crate) fn is_known_to_build(
    package: &str,
    release: &Version,
    gpus: &[ComputeCapability],
) -> bool {
    source_builds::era(package, release)
        .is_some_and(|era| gpus.iter().all(|cc| *cc >= era.shown_gpu))
}

/// The newest release that is known to compile for all of `gpus`, with the newest toolkit for that.
pub(crate) fn newest_buildable(
    package: &str,
    gpus: &[ComputeCapability],
) -> Option<(Version, CudaVersion)> {
    let shown =
        source_builds::eras(package).filter(|era| gpus.iter().all(|cc| *cc >= era.shown_gpu));
    shown
        .filter_map(|era| Some((era.last.clone(), compiling_era(&era, gpus).last()?.version)))
        .last()
}
