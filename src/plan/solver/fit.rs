//! Judges one release by itself, and rules it out with all the releases that must fail like it.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use pep440_rs::Version;
use pubgrub::Ranges;

use super::{Pick, Solver};
use crate::catalog::builds::Build;
use crate::catalog::family::Family;
use crate::error::Result;
use crate::model::facts::CAPABILITIES;
use crate::model::known;
use crate::model::package::{Damage, Package, Unreadable};
use crate::model::requirement::bounds;
use crate::model::troubles::TROUBLES;
use crate::plan::releases::{Offer, Source};
use crate::rules::driver::Device;
use crate::rules::package::{CodeKind, Subject, cuda_of};
use crate::{Barrier, Machine, Verdict};

/// One release can break what the next mends, so a package is given up only after this many such failures.
const MAX_STRIKES: usize = 3;

/// How one release fares by itself.
#[derive(Clone)]
enum Fit {
    Runs,
    /// It has left the GPU or the driver behind, as later releases will have.
    TooNew(Barrier, String),
    /// It does not know the GPU yet, or has no CUDA.
    TooOld(String),
}

/// How the catalog's builds have fared so far. The plans for one question share it, as they judge the same builds.
#[derive(Clone, Default)]
pub(crate) struct Fits(Rc<RefCell<HashMap<Trial, Option<Fit>>>>);

/// One package of a build, on some machines, and whether it has to have machine code.
type Trial = (*const Build, String, Vec<Machine>, bool);

impl Solver<'_> {
    fn fit(&self, package: &Package) -> Fit {
        // A dependency that could not be read says nothing about its own kernels.
        let mut package = Cow::Borrowed(package);
        let is_a_dependency = |file: &Unreadable| file.damage == Damage::NotFetched;
        if package.unreadable.iter().any(is_a_dependency) {
            package
                .to_mut()
                .unreadable
                .retain(|file| !is_a_dependency(file));
        }
        let package = &*package;
        let subject = Subject::new(package, &[]);
        let title = package.title();
        match subject.code_kind() {
            CodeKind::CpuOnlyBuild if !subject.is_cpu_twin() => {
                return Fit::TooOld(format!("{title} is built without CUDA"));
            }
            CodeKind::Ordinary if has_lost_its_kernels(package) => {
                return Fit::TooOld(format!("{title} holds no GPU code"));
            }
            CodeKind::Kernels => {}
            _ => return Fit::Runs,
        }
        for machine in &self.machines {
            for gpu in &machine.gpus {
                let Some(&cc) = gpu.cc.last() else { continue };
                let verdict = subject.assess(&Device::on(machine, cc)).verdict;
                if verdict == Verdict::RunsJit
                    && self.is_native
                    && Family::of(&package.name).is_some()
                {
                    return Fit::TooOld(format!("{title} has no machine code for {}", gpu.name));
                }
                if !verdict.is_no() {
                    continue;
                }
                if let Some(driver) = subject
                    .oldest_driver(cc)
                    .filter(|_| subject.assess(&Device::newest(cc)).verdict.runs())
                {
                    return Fit::TooNew(
                        Barrier::Driver,
                        format!("{title} needs driver {driver} or newer"),
                    );
                }
                let mut all = CAPABILITIES.iter().map(|row| row.cc);
                let oldest = all.find(|&cc| subject.assess(&Device::newest(cc)).verdict.runs());
                return match oldest {
                    Some(oldest) if oldest > cc => {
                        let reason = format!(
                            "{title} starts at compute capability {oldest}, and {} has {cc}",
                            gpu.name
                        );
                        Fit::TooNew(Barrier::Gpu, reason)
                    }
                    _ => Fit::TooOld(format!("{title} has no code for {}", gpu.name)),
                };
            }
        }
        Fit::Runs
    }

    /// Rules a release out where the catalog or the tables already tell against it.
    pub(super) fn ban_on_sight(&self, name: &str, offer: &Offer) {
        if offer.is_installed() || self.banned(name, &offer.version).is_some() {
            return;
        }
        if self.ban_by_floor(name, &offer.version) {
            return;
        }
        if Family::of(name).is_none() {
            return;
        }
        let judge = || Some(self.fit(&self.pool.known_inventory(name, offer)?));
        let fit = match offer.build() {
            Some(build) => {
                let trial = (
                    std::ptr::from_ref(build),
                    name.to_owned(),
                    self.machines.clone(),
                    self.is_native,
                );
                self.fits
                    .0
                    .borrow_mut()
                    .entry(trial)
                    .or_insert_with(judge)
                    .clone()
            }
            None => judge(),
        };
        let own = Ranges::singleton(offer.version.clone());
        match fit {
            Some(Fit::TooNew(barrier, reason)) => self.ban(name, own, barrier, reason),
            Some(Fit::TooOld(reason)) => self.ban(name, own, Barrier::Gpu, reason),
            Some(Fit::Runs) | None => {}
        }
    }

    /// Rules out a new release that is reported to crash on one of the GPUs, and returns whether it is one.
    pub(super) fn ban_for_trouble(&self, pick: &Pick, package: &Package) -> bool {
        if !self.avoids_troubles || pick.offer.is_installed() {
            return false;
        }
        let wants_none = self.era.as_ref().is_some_and(|era| era.wants_no_trouble)
            && known::host(&pick.name).is_some();
        for trouble in TROUBLES
            .iter()
            .filter(|own| (own.is_avoided || wants_none) && package.is(own.package))
        {
            let mut gpus = self.machines.iter().flat_map(|machine| &machine.gpus);
            if let Some(gpu) = gpus.find(|gpu| {
                gpu.cc
                    .iter()
                    .any(|&cc| trouble.strikes(package, cuda_of(package), cc))
            }) {
                let reason = format!(
                    "with {} on {}, {}",
                    package.title(),
                    gpu.name,
                    trouble.effect
                );
                self.ban(
                    &pick.name,
                    Ranges::singleton(pick.offer.version.clone()),
                    Barrier::Gpu,
                    reason,
                );
                return true;
            }
        }
        false
    }

    /// Rules out the releases of an NVIDIA library that are known to start above a GPU, if this is one of them.
    pub(super) fn ban_by_floor(&self, name: &str, version: &Version) -> bool {
        let oldest = self
            .machines
            .iter()
            .flat_map(|machine| &machine.gpus)
            .min_by_key(|gpu| gpu.cc.last());
        for (release, floor) in
            known::vendor_of_wheel(name).map_or(&[][..], |vendor| &vendor.floors)
        {
            let since = Version::new([u64::from(release.major), u64::from(release.minor)]);
            if let Some(gpu) = oldest.filter(|gpu| gpu.cc.last() < Some(floor) && *version >= since)
            {
                let reason = format!(
                    "{name} {release} and later start at compute capability {floor}, which is above {}",
                    gpu.name
                );
                self.ban(name, Ranges::higher_than(since), Barrier::Gpu, reason);
                return true;
            }
        }
        false
    }

    /// If the pick fails by itself, rules it out with all releases that must fail like it, and returns true.
    pub(super) fn search_by_halves(&self, pick: &Pick, package: &Package) -> Result<bool> {
        let name = pick.name.as_str();
        let version = &pick.offer.version;
        let (is_too_new, mut barrier, mut reason) = match self.fit(package) {
            Fit::Runs => return Ok(false),
            Fit::TooNew(barrier, reason) => (true, barrier, reason),
            Fit::TooOld(reason) => (false, Barrier::Gpu, reason),
        };
        // The catalog knows every build of a family, and variants follow no order.
        let only_this = Ranges::singleton(version.clone());
        if Family::of(name).is_some()
            || version.is_local()
            || !package.published
            || self.pool.kept.contains(name)
        {
            self.ban(name, only_this, barrier, reason);
            return Ok(true);
        }
        if !is_too_new && !pick.offer.is_installed() {
            let mut strikes = self.strikes.borrow_mut();
            let count = strikes.entry(name.to_owned()).or_default();
            *count += 1;
            let gives_up = *count >= MAX_STRIKES && self.pool.installed(name).is_none();
            self.ban(
                name,
                if gives_up {
                    Ranges::lower_than(version.clone())
                } else {
                    only_this
                },
                barrier,
                reason,
            );
            return Ok(true);
        }

        // The releases in the direction that helps, the nearest first. Those that fail alike come first.
        self.pool.open(name);
        let offers = self.pool.offers(name)?;
        let is_asked = |offer: &Offer| {
            self.roots
                .iter()
                .all(|root| root.name.as_ref() != name || bounds(root).contains(&offer.version))
        };
        let mut line: Vec<_> = offers
            .iter()
            .filter(|offer| matches!(offer.source, Source::Wheel(_) | Source::Catalog))
            .filter(|offer| offer.is_final() && is_asked(offer))
            .collect();
        line.retain(|offer| {
            !offer.version.is_local()
                && (offer.version < *version) == is_too_new
                && offer.version != *version
        });
        if !is_too_new {
            line.reverse();
        }
        let mut failing = 0;
        let mut beyond = line.len();
        while failing < beyond {
            // What is known already costs nothing, and narrows the search first.
            let middle = (failing + beyond) / 2;
            let known = (failing..beyond)
                .filter(|place| self.pool.known_inventory(name, line[*place]).is_some());
            let place = known
                .min_by_key(|place| place.abs_diff(middle))
                .unwrap_or(middle);
            match (
                self.fit(&self.pool.inventory(name, line[place], None)?),
                is_too_new,
            ) {
                (Fit::TooNew(own, text), true) => {
                    (failing, barrier, reason) = (place + 1, own, text)
                }
                (Fit::TooOld(text), false) => (failing, reason) = (place + 1, text),
                _ => beyond = place,
            }
        }
        let last = if failing == 0 {
            version.clone()
        } else {
            line[failing - 1].version.clone()
        };
        let versions = if is_too_new {
            Ranges::higher_than(last)
        } else {
            Ranges::lower_than(last)
        };
        self.ban(name, versions, barrier, reason);
        Ok(true)
    }
}

/// A release that is Python alone, of a package that is wanted for its kernels. A host's companion may be so.
pub(super) fn has_lost_its_kernels(package: &Package) -> bool {
    known::package(&package.name).is_some_and(|known| known.needs_gpu)
        && Family::of(&package.name).is_none()
        && Subject::new(package, &[]).code_kind() == CodeKind::Ordinary
}
