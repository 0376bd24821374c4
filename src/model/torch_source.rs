//! Which toolkits can compile which torch for which GPUs.

use pep440_rs::Version;

use super::facts::{TOOLKITS, cell, rows};
use super::version::{ComputeCapability, CudaVersion};

/// PyTorch's kernels have never compiled for Fermi.
pub(crate) const OLDEST_GPU: ComputeCapability = ComputeCapability::new(3, 0);

fn eras() -> impl Iterator<Item = (Version, std::ops::RangeInclusive<CudaVersion>)> {
    rows(include_str!("../../data/torch-source.tsv"))
        .map(|[release, oldest, newest]| (cell(release), cell(oldest)..=cell(newest)))
}

/// The toolkits that compile this release.
pub(crate) fn toolkits(release: &Version) -> std::ops::RangeInclusive<CudaVersion> {
    let era = eras().find(|(last, _)| release.release().get(..2) <= last.release().get(..2));
    era.or_else(|| eras().last()).expect("the table has rows").1
}

/// The newest toolkit that compiles this release for all of `gpus`.
pub(crate) fn toolkit(release: &Version, gpus: &[ComputeCapability]) -> Option<CudaVersion> {
    let accepted = toolkits(release);
    let fitting = TOOLKITS
        .iter()
        .filter(|toolkit| gpus.iter().all(|cc| *cc >= OLDEST_GPU && toolkit.targets.contains(cc)));
    fitting.map(|toolkit| toolkit.version).rfind(|version| accepted.contains(version))
}

/// What the extension builder of this release accepts in `TORCH_CUDA_ARCH_LIST`.
pub(crate) fn extension_targets(release: &Version) -> Vec<ComputeCapability> {
    let capabilities =
        |cell: &'static str| cell.split(' ').flat_map(str::parse).map(ComputeCapability::from_number);
    let mut accepted = Vec::new();
    for [since, added, removed] in rows(include_str!("../../data/torch-extension-targets.tsv")) {
        if release.release() >= cell::<Version>(since).release() {
            accepted.retain(|cc| !capabilities(removed).any(|other| other == *cc));
            accepted.extend(capabilities(added));
        }
    }
    accepted
}

/// The newest release that can be compiled for all of `gpus`, with its toolkit.
pub(crate) fn newest(gpus: &[ComputeCapability]) -> Option<(Version, CudaVersion)> {
    eras().filter_map(|(release, _)| toolkit(&release, gpus).map(|toolkit| (release, toolkit))).last()
}
