//! Adds to an installation the GPU libraries that its packages depend on.
//!
//! The first bound on a package stands: this is no solver.

use std::collections::VecDeque;

use pep508_rs::ExtraName;

use super::family::Family;
use super::lookup::{self, Indexes};
use crate::Evidence;
use crate::error::{Error, ErrorKind, Result};
use crate::model::installation::Installation;
use crate::model::known::{self, LibraryRole};
use crate::model::package::{Damage, Package, Unreadable};
use crate::model::requirement::{Requirement, bears_on_gpus, bounds, title};
use crate::model::wheel_tags::Want;
use crate::rules::package::cuda_of;

/// Reads a dependency that the catalog cannot stand in for.
pub(crate) type Reader<'a> = dyn Fn(&Requirement) -> Result<Package> + 'a;

/// The reader for questions that must not touch the network or the disk.
pub(crate) fn nothing_else(_: &Requirement) -> Result<Package> {
    Err(Error::of_kind(
        ErrorKind::Offline,
        "the catalog does not have it",
    ))
}

pub(crate) struct Dependencies<'a> {
    pub want: &'a Want,
    /// Versions that a lock file fixes.
    pub pins: &'a [Requirement],
    pub read: &'a Reader<'a>,
}

/// A package whose dependencies have not been added yet.
struct Pending {
    place: usize,
    /// The package that they count for. A metapackage passes them on to whatever asked for it.
    user: usize,
    extras: Vec<ExtraName>,
}

impl Dependencies<'_> {
    /// `extras` holds those of each package so far.
    pub fn add_to(&self, installation: &mut Installation, mut extras: Vec<Vec<ExtraName>>) {
        let markers = self.want.markers();
        let mut seen: Vec<_> = installation
            .packages
            .iter()
            .map(|package| known::normalise(&package.name))
            .collect();
        extras.resize(seen.len(), Vec::new());
        let mut queue: VecDeque<_> = extras
            .into_iter()
            .enumerate()
            .map(|(place, extras)| Pending {
                place,
                user: place,
                extras,
            })
            .collect();
        while let Some(Pending {
            place,
            user,
            extras,
        }) = queue.pop_front()
        {
            for need in gpu_needs(&installation.packages[place]) {
                let name = need.name.to_string();
                if seen.contains(&name) || !need.evaluate_markers(&markers, &extras) {
                    continue;
                }
                let pinned = self
                    .pins
                    .iter()
                    .find(|pin| pin.name == need.name)
                    .unwrap_or(&need);
                match self.find(pinned, &installation.packages[user]) {
                    Ok(package) => {
                        let place = installation.packages.len();
                        let user = if known::package(&package.name).is_some() {
                            place
                        } else {
                            user
                        };
                        queue.push_back(Pending {
                            place,
                            user,
                            extras: need.extras.clone(),
                        });
                        installation.packages.push(package);
                    }
                    Err(error) if is_dispensable(&name) => {
                        installation
                            .notes
                            .push(format!("{} was left out: {error}.", title(&need)));
                    }
                    Err(error) => {
                        let unread = Unreadable {
                            path: title(&need),
                            cause: error.to_string(),
                            damage: Damage::NotFetched,
                        };
                        installation.packages[user].unreadable.push(unread);
                    }
                }
                seen.push(name);
            }
        }
    }

    /// What a catalogued package depends on comes from the catalog too, measured or else declared.
    fn find(&self, need: &Requirement, user: &Package) -> Result<Package> {
        let name = need.name.as_ref();
        let bounds = bounds(need);
        if user.evidence != Evidence::Binaries && Family::of(name).is_none() {
            let measured = lookup::find(name, &bounds, &self.want.eased(), &Indexes::DEFAULT);
            let declared =
                || lookup::declare_dependency(name, &bounds, cuda_of(user), self.want.platform);
            if let Some(package) = measured.or_else(declared) {
                return Ok(package);
            }
        }
        (self.read)(need)
    }
}

fn gpu_needs(package: &Package) -> Vec<Requirement> {
    let mut needs = Vec::new();
    for need in &package.requires {
        // A declared build holds its libraries itself, and names them without a version.
        let is_held = package.evidence != Evidence::Binaries
            && need.is_bare()
            && known::vendor_of_wheel(need.name()).is_some();
        if !is_held && bears_on_gpus(&known::normalise(need.name())) {
            needs.extend(need.parsed());
        }
    }
    needs
}

pub(crate) fn only_compiles(name: &str) -> bool {
    known::package(name).is_some_and(|known| known.compiles.is_some())
}

/// Whether the verdict can do without a dependency.
fn is_dispensable(name: &str) -> bool {
    known::vendor_of_wheel(name).is_some_and(|vendor| vendor.role != LibraryRole::Core)
        || only_compiles(name)
}
