//! Whether a package suits the host that it was built against, as an extension must suit its torch.

use pep440_rs::VersionSpecifiers;

use super::package::{CodeKind, Subject, cuda_of};
use crate::CudaVersion;
use crate::model::known;
use crate::model::load_facts::LoadFacts;
use crate::model::package::Package;
use crate::model::requirement::within;

/// How a package and its host disagree.
pub(crate) enum Mismatch {
    /// They were built with CUDA releases whose runtimes differ.
    Cuda {
        ours: CudaVersion,
        theirs: CudaVersion,
        refuses_to_load: bool,
    },
    /// It asks for another release of the host.
    Pin { wanted: VersionSpecifiers },
}

impl Mismatch {
    pub fn refuses_to_load(&self) -> bool {
        matches!(
            self,
            Self::Cuda {
                refuses_to_load: true,
                ..
            }
        )
    }
}

/// Whether code built with `ours` works beside a host built with `theirs`. Before 11 every release had its
/// own runtime.
pub(crate) fn suits_host(ours: CudaVersion, theirs: CudaVersion) -> bool {
    ours.major == theirs.major && (theirs.major >= 11 || ours == theirs)
}

/// Whether it compares the minor release of CUDA too, and its own is known that well: a linked runtime tells only the major.
fn checks_the_minor(package: &Package, ours: CudaVersion) -> bool {
    let groups = package.libraries.iter().flat_map(|library| &library.groups);
    let mut stated = groups
        .filter_map(|group| group.toolkit)
        .chain(package.declared_cuda);
    LoadFacts::of(package).needs_the_same_minor && stated.any(|cuda| cuda == ours)
}

pub(crate) fn mismatch(subject: &Subject) -> Option<Mismatch> {
    let host = subject.host?;
    let package = subject.package;
    if subject.code_kind() != CodeKind::Kernels || subject.builds.len() > 1 {
        return None;
    }
    if let (Some(ours), Some(theirs)) = (cuda_of(package), cuda_of(host))
        && (!suits_host(ours, theirs) || ours != theirs && checks_the_minor(package, ours))
    {
        let refuses_to_load =
            known::package(&package.name).is_some_and(|known| known.needs_cuda_of.is_some());
        return Some(Mismatch::Cuda {
            ours,
            theirs,
            refuses_to_load,
        });
    }
    let wanted = package
        .dependency_on(&known::canonical(&host.name))?
        .bounds();
    // A source build calls itself 2.7.0a0, and is that release all the same.
    if within(&wanted, &host.parsed_version()?) || within(&wanted, &host.release()?) {
        return None;
    }
    Some(Mismatch::Pin { wanted })
}
