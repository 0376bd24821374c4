//! Words that several answers share.

use crate::ComputeCapability;
use crate::model::facts::{TOOLKITS, Toolkit, newest_toolkit};
use crate::rules::retarget::Method;
use crate::words::list;

/// "CUDA 11.1 to 11.8": the toolkits that know all of `targets`.
pub(crate) fn toolkit_range(targets: &[ComputeCapability]) -> Option<String> {
    range_in_words(crate::rules::toolkit::knowing(targets))
}

/// "CUDA 10.2 or older", for toolkits in ascending order.
pub(crate) fn range_in_words<'a>(
    toolkits: impl IntoIterator<Item = &'a Toolkit>,
) -> Option<String> {
    let mut versions = toolkits.into_iter().map(|toolkit| toolkit.version);
    let first = versions.next()?;
    let last = versions.last().unwrap_or(first);
    Some(
        match (
            first == TOOLKITS[0].version,
            last == newest_toolkit().version,
        ) {
            _ if first == last => format!("CUDA {first}"),
            (true, _) => format!("CUDA {last} or older"),
            (_, true) => format!("CUDA {first} or newer"),
            _ => format!("CUDA {first} to {last}"),
        },
    )
}

/// "relabel its sm_37 code".
pub(crate) fn methods_in_words(methods: &[Method]) -> String {
    let words = methods.iter().map(|method| match method {
        Method::Relabel => "relabel its sm_37 code",
        Method::Assemble => "assemble its PTX",
        _ => "repack its code",
    });
    list(words, "and")
}
