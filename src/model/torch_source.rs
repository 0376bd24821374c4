//! Which toolkits can compile which torch for which GPUs.

use pep440_rs::Version;

use super::facts::{TOOLKITS, cell, rows};
use super::version::{ComputeCapability, CudaVersion};

/// PyTorch's kernels have never compiled for Fermi.
const OLDEST_GPU: ComputeCapability = ComputeCapability::new(3, 0);

fn eras() -> impl Iterator<Item = (Version, std::ops::RangeInclusive<CudaVersion>)> {
    rows(include_str!("../../data/torch-source.tsv"))
        .map(|[release, oldest, newest]| (cell(release), cell(oldest)..=cell(newest)))
}

/// The newest toolkit that compiles this release for all of `gpus`.
pub(crate) fn toolkit(release: &Version, gpus: &[ComputeCapability]) -> Option<CudaVersion> {
    let (_, accepted) = eras()
        .find(|(last, _)| release.release().get(..2) <= last.release().get(..2))
        .or_else(|| eras().last())?;
    let fitting = TOOLKITS
        .iter()
        .filter(|toolkit| gpus.iter().all(|cc| *cc >= OLDEST_GPU && toolkit.targets.contains(cc)));
    fitting.map(|toolkit| toolkit.version).rfind(|version| accepted.contains(version))
}

/// The newest release that can be compiled for all of `gpus`, with its toolkit.
pub(crate) fn newest(gpus: &[ComputeCapability]) -> Option<(Version, CudaVersion)> {
    eras().filter_map(|(release, _)| toolkit(&release, gpus).map(|toolkit| (release, toolkit))).last()
}
