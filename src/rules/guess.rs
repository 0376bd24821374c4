//! What is likely of prebuilt packages whose binaries are not at hand. `explain` marks these answers as
//! likely.

use super::targets::closest;
use super::toolkit::knowing;
use crate::model::facts::{self, TOOLKITS};
use crate::{ComputeCapability, CudaVersion};

/// The oldest GPU of each age's prebuilt packages, by the newest major version of CUDA in that age.
const USUAL_FLOORS: [(u16, u16); 3] = [(10, 37), (11, 50), (u16::MAX, 75)];

/// Whether packages from the time of this CUDA, or else of today, have dropped the GPU.
pub(crate) fn is_usually_dropped(cc: ComputeCapability, age: Option<CudaVersion>) -> bool {
    let age = age.map_or(u16::MAX, |cuda| cuda.major);
    USUAL_FLOORS
        .iter()
        .find(|(last, _)| age <= *last)
        .is_some_and(|(_, floor)| cc.number() < *floor)
}

/// Whether builds made with this CUDA have no code for the GPU, as it came later.
pub(crate) fn predates(cuda: CudaVersion, cc: ComputeCapability) -> bool {
    let Some((first, toolkit)) = knowing(&[cc]).next().zip(facts::toolkit(cuda)) else {
        return false;
    };
    cuda < first.version
        && (cuda.major < 10 || toolkit.targets.iter().all(|target| target.major < cc.major))
}

/// For a GPU so new that most builds lack it: the first toolkit that compiles for it.
pub(crate) fn first_toolkit_if_recent(cc: ComputeCapability) -> Option<CudaVersion> {
    if cc.major < 10 {
        return None;
    }
    TOOLKITS
        .iter()
        .find(|toolkit| closest(cc, &toolkit.targets).is_some())
        .map(|toolkit| toolkit.version)
}

/// Whether builds of every recent year have served the GPU.
pub(crate) fn is_mainstream(cc: ComputeCapability) -> bool {
    (50..100).contains(&cc.number())
}
