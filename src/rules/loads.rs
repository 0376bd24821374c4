//! Which of NVIDIA's libraries a package loads, and whose copy.

use super::library::Plan;
use crate::model::inventory::{Library, Linkage};
use crate::model::known::{self, Vendor};
use crate::model::package::Package;
use crate::model::requirement::Dependency;

/// One of NVIDIA's libraries as a package finds it: cuDNN is several files.
pub(crate) struct Loaded<'a> {
    pub vendor: &'static Vendor,
    pub owner: &'a Package,
    /// The files that show which GPUs it supports. Its others hold code for single generations.
    pub plans: Vec<Plan<'a>>,
}

impl<'a> Loaded<'a> {
    pub fn new(vendor: &'static Vendor, owner: &'a Package, major: Option<u16>) -> Self {
        let mut plans: Vec<_> = files(vendor, owner, major)
            .filter_map(|library| Plan::new(library, true))
            .collect();
        let broadest = plans.iter().map(Plan::breadth).max();
        let is_general = |plan: &Plan| {
            vendor
                .general_parts
                .iter()
                .any(|part| plan.stem.starts_with(part))
        };
        plans.retain(|plan| Some(plan.breadth()) == broadest || is_general(plan));
        Self {
            vendor,
            owner,
            plans,
        }
    }
}

fn major_version(path: &str) -> Option<u16> {
    known::file_version(path).first().copied()
}

fn files<'a>(
    vendor: &'static Vendor,
    owner: &'a Package,
    major: Option<u16>,
) -> impl Iterator<Item = &'a Library> {
    owner.libraries.iter().filter(move |library| {
        library.linkage == Linkage::Loaded
            && known::vendor(&library.path).is_some_and(|other| other.name == vendor.name)
            && major
                .zip(major_version(&library.path))
                .is_none_or(|(wanted, found)| wanted == found)
    })
}

fn wants(library: &Library) -> impl Iterator<Item = (&'static Vendor, Option<u16>)> {
    library
        .needed
        .iter()
        .filter_map(|name| Some((known::vendor(name)?, major_version(name))))
}

/// Everything that `own`, the files of `package`, load directly or through another library.
///
/// `lenders` are the packages beside it that pass [`lends_libraries`].
pub(crate) fn loaded_by<'a>(
    package: &'a Package,
    own: &[&'a Library],
    lenders: &[&'a Package],
) -> Vec<Loaded<'a>> {
    let mut wanted: Vec<_> = own.iter().flat_map(|library| wants(library)).collect();
    // A library that is opened by name leaves no trace in the binary, but the package still requires it.
    let required: Vec<_> = package.needs().map(Dependency::name).collect();
    wanted.extend(
        required
            .iter()
            .filter_map(|name| known::vendor_of_wheel(name))
            .map(|vendor| (vendor, None)),
    );
    wanted.extend(
        known::package(&package.name)
            .iter()
            .flat_map(|known| known.loads())
            .map(|vendor| (vendor, None)),
    );

    let cuda_major = own
        .iter()
        .find_map(|library| library.cuda())
        .map(|cuda| cuda.major);
    let mut loaded: Vec<Loaded> = Vec::new();
    let mut next = 0;
    while let Some(&(vendor, major)) = wanted.get(next) {
        next += 1;
        if !vendor.has_kernels() || loaded.iter().any(|known| known.vendor.name == vendor.name) {
            continue;
        }
        let distance = |owner: &&Package| {
            let is_required = required
                .iter()
                .any(|name| known::normalise(name) == known::normalise(&owner.name));
            let other_cuda = files(vendor, owner, major)
                .any(|library| library.cuda().map(|cuda| cuda.major) != cuda_major);
            let was_found = package
                .loading
                .as_ref()
                .is_some_and(|loading| loading.lenders.contains(&owner.name));
            (
                !was_found,
                !std::ptr::eq(*owner, package),
                !is_required,
                other_cuda,
            )
        };
        let owners = [package].into_iter().chain(lenders.iter().copied());
        let owners = owners.filter(|owner| files(vendor, owner, major).next().is_some());
        if let Some(owner) = owners.min_by_key(distance) {
            wanted.extend(files(vendor, owner, major).flat_map(wants));
            loaded.push(Loaded::new(vendor, owner, major));
        }
    }
    loaded.retain(|loaded| !loaded.plans.is_empty());
    loaded
}

/// A copy that any other Python package bundles for itself is not on its neighbours' path.
pub(crate) fn lends_libraries(package: &Package) -> bool {
    is_library_package(package) || known::host(&package.name).is_some()
}

/// Whether a package is nothing but NVIDIA's libraries, such as `nvidia-cublas-cu12` or conda's
/// `cudatoolkit`.
pub(crate) fn is_library_package(package: &Package) -> bool {
    let mut loaded = package
        .libraries
        .iter()
        .filter(|library| library.linkage == Linkage::Loaded)
        .peekable();
    known::vendor_of_wheel(&package.name).is_some()
        || known::normalise(&package.name).starts_with("nvidia-cuda-")
        || known::package(&package.name).is_none()
            && loaded.peek().is_some()
            && loaded.all(|library| known::vendor(&library.path).is_some())
}
