//! The GPUs that a run-time compiler such as Triton supports.

use super::Verdict;
use crate::model::known;
use crate::model::package::Package;
use crate::{ComputeCapability, Release};

/// The oldest capability that it supports, and the newest that it knows if that is on record.
pub(crate) fn range(package: &Package) -> Option<(ComputeCapability, Option<ComputeCapability>)> {
    let known = known::package(&package.name).filter(|known| known.compiles.is_some())?;
    let numbers: Vec<_> = package
        .version
        .as_deref()?
        .split(['.', '+'])
        .take(2)
        .collect();
    let version: Release = numbers.join(".").parse().ok()?;
    let in_force = |steps: &[(Release, ComputeCapability)]| {
        steps
            .iter()
            .rfind(|(since, _)| *since <= version)
            .map(|(_, cc)| *cc)
    };
    Some((in_force(&known.floors)?, in_force(&known.ceilings)))
}

/// `None` for a package that is no compiler, or whose range is not known.
pub(crate) fn verdict(package: &Package, cc: ComputeCapability) -> Option<Verdict> {
    Some(match range(package)? {
        _ if has_a_gap_at(package, cc) => Verdict::Fails,
        (floor, _) if cc < floor => Verdict::Fails,
        (_, Some(ceiling)) if cc.major > ceiling.major => Verdict::Fails,
        (_, Some(ceiling)) if cc > ceiling => Verdict::Unknown,
        _ => Verdict::RunsJit,
    })
}

/// Whether the assembler that it brings along does not know a GPU, although that is within its range.
pub(crate) fn has_a_gap_at(package: &Package, cc: ComputeCapability) -> bool {
    let (Some(known), Some(release)) = (known::package(&package.name), package.release()) else {
        return false;
    };
    known
        .gaps
        .iter()
        .any(|(versions, gap)| *gap == cc && versions.contains(&release))
}
