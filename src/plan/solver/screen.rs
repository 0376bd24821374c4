//! Judges a consistent set, and turns what is wrong with it into constraints.

use std::collections::{HashMap, HashSet};

use pubgrub::Ranges;

use super::fit::has_lost_its_kernels;
use super::provider::Set;
use super::{Pick, Solver, implied};
use crate::catalog::declared::add_system_libraries;
use crate::catalog::family::Family;
use crate::catalog::lookup::is_ordinary;
use crate::error::Result;
use crate::model::facts::TOOLKITS;
use crate::model::installation::Installation;
use crate::model::known::{self, LibraryRole};
use crate::model::package::{Damage, Package, Unreadable};
use crate::model::requirement::{self, TOOLKIT_METAPACKAGE, bears_on_gpus};
use crate::plan::Goal;
use crate::plan::releases::Source;
use crate::rules::driver::Device;
use crate::rules::installation::Judge;
use crate::rules::loading::{Kind, Weight};
use crate::rules::package::cuda_of;
use crate::rules::pairing::Mismatch;
use crate::{Barrier, CudaVersion, Verdict};

impl Solver<'_> {
    /// The installation that the picks make. `None` if it does not run, which has added constraints.
    pub(super) fn screen(&self, set: &Set) -> Result<Option<Installation>> {
        let picks = &set.picks[..];
        let has_application = picks
            .iter()
            .any(|pick| known::package(&pick.name).is_some_and(|known| known.is_application));
        let mut installation = Installation::of(Vec::new());
        installation.ignored.clone_from(&self.ignored);
        self.notes
            .borrow_mut()
            .retain(|_| self.goal == Goal::AsInstaller);
        // Unknown wheels are small and many, so they are read side by side.
        let is_unknown = |pick: &&Pick| {
            pick.offer.link().is_some()
                && !bears_on_gpus(&pick.name)
                && self.is_worth_reading(pick, has_application)
        };
        let unknown: Vec<_> = picks
            .iter()
            .filter(is_unknown)
            .map(|pick| (pick.name.as_str(), &pick.offer))
            .collect();
        self.pool
            .releases
            .expect_readings(&unknown, &self.pool.want);
        for pick in picks {
            if pick.offer.is_yanked() {
                self.note(format!(
                    "{} {} was yanked by its publisher, and an exact pin asks for it.",
                    pick.name, pick.offer.version
                ));
            }
            if let Source::Sdist(_) = pick.offer.source {
                let name = &pick.name;
                let version = &pick.offer.version;
                let requires = self.pool.requires(name, &pick.offer)?;
                // Beside an application, its GPU code could only earn a note.
                if !requires.is_plain_source
                    && !is_ordinary(name)
                    && (!has_application || self.is_root(name))
                {
                    installation.unread.push(Installation::source_of(name));
                }
                if requires.is_unknown {
                    self.note(format!(
                        "{name} {version} comes as source alone here, and what it needs is not known."
                    ));
                } else if self.goal == Goal::Newest {
                    self.note(format!(
                        "{name} {version} comes as source alone here, so the installer has to build it."
                    ));
                }
            }
            if !self.is_worth_reading(pick, has_application) {
                continue;
            }
            let is_named =
                self.pool.installed.is_none() && self.is_root(&pick.name) && self.era.is_none();
            let cuda =
                known::vendor_of_wheel(&pick.name).and_then(|_| toolkit_of(picks, &pick.name));
            let package = match self.pool.inventory(&pick.name, &pick.offer, cuda) {
                Ok(package) => package,
                Err(error) if is_named || self.goal != Goal::AsInstaller => return Err(error),
                Err(error) => {
                    self.leave_out(&mut installation, pick, &error.to_string());
                    continue;
                }
            };
            // What fails by itself is dropped before its dependencies cost a download.
            let is_new_root = self.is_root(&pick.name)
                && !pick.offer.is_installed()
                && !self.ignored.contains(&pick.name);
            let stands_alone = is_named || is_new_root && has_lost_its_kernels(&package);
            if stands_alone
                && self.goal != Goal::AsInstaller
                && self.search_by_halves(pick, &package)?
            {
                return Ok(None);
            }
            if self.ban_for_trouble(pick, &package) {
                return Ok(None);
            }
            installation.named += usize::from(is_named);
            installation.packages.push(package);
        }
        if let Some(installed) = self.pool.installed {
            let others = installed
                .packages
                .iter()
                .filter(|package| package.parsed_version().is_none());
            installation.packages.extend(others.cloned());
            installation.interpreter = installed.interpreter.clone();
            installation.ignored = installed.ignored.clone();
        }
        if self.pool.installed.is_none() && self.goal != Goal::AsInstaller {
            add_system_libraries(&mut installation.packages, self.pool.want.platform);
        }
        // The catalog cannot speak for a release that it lacks.
        for need in set.unlisted.iter().map(|own| &own.need) {
            let name = need.name.as_ref();
            let is_unknown =
                self.pool.installed.is_none() && self.is_root(name) && !is_ordinary(name);
            if (decides_a_verdict(name) || is_unknown) && Family::of(name).is_none() {
                installation.unread.push(requirement::title(need));
            }
        }
        installation.notes = self.notes.borrow().iter().cloned().collect();
        let picked: HashSet<_> = picks.iter().map(|pick| &pick.name).collect();
        installation.unread.extend(
            self.left_out
                .borrow()
                .iter()
                .filter(|name| !is_ordinary(name) && !picked.contains(name))
                .cloned(),
        );
        if self.goal != Goal::AsInstaller
            && (self.add_implied(picks, &installation)? || self.add_faults(picks, &installation)?)
        {
            return Ok(None);
        }
        Ok(Some(installation))
    }

    fn leave_out(&self, installation: &mut Installation, pick: &Pick, cause: &str) {
        let path = format!("{}=={}", pick.name, pick.offer.version);
        let matters = decides_a_verdict(&pick.name);
        match installation.packages.first_mut() {
            Some(user) if matters => user.unreadable.push(Unreadable {
                path,
                cause: cause.to_owned(),
                damage: Damage::NotFetched,
            }),
            _ => {
                self.note(format!("{path} was left out: {cause}."));
                if !bears_on_gpus(&pick.name) {
                    installation.unread.push(pick.name.clone());
                }
            }
        }
    }

    /// Any compiled wheel may hold GPU code, unless the catalog knows better. Beside an application, what has no
    /// entry could only earn a note.
    fn is_worth_reading(&self, pick: &Pick, has_application: bool) -> bool {
        let name = pick.name.as_str();
        if self.ignored.contains(&pick.name) {
            return false;
        }
        let is_root = self.is_root(name);
        let file = match &pick.offer.source {
            Source::Installed | Source::Build(_) | Source::Catalog => return true,
            Source::Sdist(_) => return false,
            Source::Wheel(file) => file,
        };
        let is_named = self.reads_all_roots && self.pool.installed.is_none();
        let is_by_address = file.link.found_at.is_none();
        if is_root && (is_named || is_by_address) {
            return true;
        }
        let has_gpu_code = self
            .pool
            .installed(name)
            .is_some_and(|own| !own.libraries.is_empty());
        if has_gpu_code && !name.starts_with("nvidia-") {
            return true;
        }
        if bears_on_gpus(name) {
            return name != TOOLKIT_METAPACKAGE
                && known::package(name).is_none_or(|known| known.serves.is_none() || is_root);
        }
        file.name.platform != "any"
            && !name.starts_with("nvidia-")
            && (is_root || !has_application)
            && !(self.pool.policy.trusts_catalog && is_ordinary(name))
    }

    /// Returns whether anything was added.
    fn add_implied(&self, picks: &[Pick], installation: &Installation) -> Result<bool> {
        let mut is_new = false;
        let new: HashMap<_, _> = picks
            .iter()
            .filter(|pick| !pick.offer.is_installed())
            .map(|pick| (&pick.name, pick))
            .collect();
        for package in &installation.packages {
            let Some(pick) = new.get(&known::normalise(&package.name)) else {
                continue;
            };
            for need in implied::needs(package, &installation.packages, self.pool.want.platform) {
                let need = requirement::parse(&need)?;
                // Windows has wheels of only some of NVIDIA's libraries.
                let is_left_to_the_installer =
                    self.pool.policy.is_sparse && Family::of(&pick.name).is_none();
                if is_left_to_the_installer || !self.pool.offers(need.name.as_ref())?.is_empty() {
                    is_new |= self.require(&pick.name, &pick.offer.version, need);
                }
            }
        }
        Ok(is_new)
    }

    /// Finds the first package that does not run, and rules out what is to blame. Returns whether there was one.
    fn add_faults(&self, picks: &[Pick], installation: &Installation) -> Result<bool> {
        let judge = Judge::new(installation);
        // A host comes before the extensions that follow it.
        let mut places = judge.reported.clone();
        places.sort_by_key(|place| known::host(&installation.packages[*place].name).is_none());
        for place in places {
            let subject = &judge.subjects[place];
            let package = &installation.packages[place];
            let Some(pick) = pick_of(picks, package) else {
                continue;
            };
            let host = subject.host.and_then(|host| pick_of(picks, host));
            let is_untouched =
                pick.offer.is_installed() && host.is_none_or(|host| host.offer.is_installed());
            let has_other_cuda =
                !is_untouched && matches!(judge.mismatches[place], Some(Mismatch::Cuda { .. }));
            let verdict = judge
                .verdict_of(place, &self.machines)
                .unwrap_or(Verdict::Runs);
            let has_code =
                subject.has_verdict() && !subject.is_cpu_twin() && package.unreadable.is_empty();
            let is_left_in_doubt =
                verdict == Verdict::Unknown && (is_untouched || subject.has_only_loose_images());
            if !has_other_cuda && (verdict.runs() || !has_code || is_left_in_doubt) {
                continue;
            }
            if self.search_by_halves(pick, package)?
                || self.blame_a_neighbour(picks, &judge, place)?
            {
                return Ok(true);
            }
            // It may do better beside another build of its host.
            if let Some(host) = host.filter(|_| {
                has_other_cuda || subject.selector.is_some() || judge.mismatches[place].is_some()
            }) {
                let mut others = vec![format!("!={}", host.offer.version)];
                let cuda = cuda_of(subject.host.unwrap_or(package));
                for offer in self
                    .pool
                    .offers(&host.name)?
                    .iter()
                    .filter(|offer| offer.version.is_local())
                {
                    if crate::model::variant::Variant::cuda_in(&offer.version) == cuda {
                        others.push(format!("!={}", offer.version));
                    }
                }
                let need = requirement::parse(&format!("{}{}", host.name, others.join(",")))?;
                if self.require(&pick.name, &pick.offer.version, need) {
                    return Ok(true);
                }
            }
            let reason = format!(
                "{} is not seen to run with the libraries that it needs",
                package.title()
            );
            self.ban(
                &pick.name,
                Ranges::singleton(pick.offer.version.clone()),
                Barrier::Gpu,
                reason,
            );
            return Ok(true);
        }
        Ok(false)
    }

    /// Rules out a library or a partner that keeps the package at `place` from running.
    fn blame_a_neighbour(&self, picks: &[Pick], judge: &Judge, place: usize) -> Result<bool> {
        let subject = &judge.subjects[place];
        let Some(pick) = pick_of(picks, subject.package) else {
            return Ok(false);
        };
        for obstacle in judge.obstacles[place]
            .iter()
            .filter(|obstacle| obstacle.weight == Weight::Fatal)
        {
            let need = match (&obstacle.kind, subject.package.release()) {
                (Kind::OldCudnn { wanted, owner }, _) => format!("{}>={wanted}", owner.name),
                (Kind::Partner { name, .. }, Some(release)) => format!("{name}=={release}"),
                _ => continue,
            };
            if self.require(&pick.name, &pick.offer.version, requirement::parse(&need)?) {
                return Ok(true);
            }
        }
        for device in Device::all(&self.machines) {
            for file in subject
                .assess(&device)
                .files
                .iter()
                .filter(|file| file.part.counts() && file.fit.verdict.is_no())
            {
                let Some(owner) =
                    pick_of(picks, file.owner).filter(|owner| owner.name != pick.name)
                else {
                    continue;
                };
                if self.ban_by_floor(&owner.name, &owner.offer.version)
                    || self.search_by_halves(owner, file.owner)?
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// Whether a package is one of NVIDIA's core libraries, or has an entry and does more than serve one feature.
fn decides_a_verdict(name: &str) -> bool {
    match known::vendor_of_wheel(name) {
        Some(vendor) => vendor.role == LibraryRole::Core,
        None => known::package(name)
            .is_some_and(|known| known.compiles.is_none() && known.serves.is_none()),
    }
}

fn pick_of<'p>(picks: &'p [Pick], package: &Package) -> Option<&'p Pick> {
    let name = known::normalise(&package.name);
    picks.iter().find(|pick| pick.name == name)
}

/// The CUDA release of one of NVIDIA's wheels: that of the cuBLAS beside it, whose version is the toolkit's.
fn toolkit_of(picks: &[Pick], name: &str) -> Option<CudaVersion> {
    let major: Option<u16> = name
        .rsplit_once("-cu")
        .and_then(|(_, digits)| digits.parse().ok());
    let mut versions = picks
        .iter()
        .filter(|pick| pick.name.starts_with("nvidia-cublas"))
        .map(|pick| pick.offer.version.release());
    let own = versions
        .find(|numbers| major.map_or(numbers[0] >= 13, |major| u64::from(major) == numbers[0]));
    let major = major.map(u64::from).or(own.map(|numbers| numbers[0]))?;
    let minor = own
        .and_then(|numbers| numbers.get(1).copied())
        .unwrap_or(u64::MAX);
    let mut known = TOOLKITS.iter().map(|toolkit| toolkit.version);
    known.rfind(|cuda| u64::from(cuda.major) == major && u64::from(cuda.minor) <= minor)
}
