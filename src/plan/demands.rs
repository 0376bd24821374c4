//! The one table from causes to constraints: what the loader found in an environment becomes what a plan has to meet.
//!
//! Faults of kernels need no entry, as the solver judges every set that it finds.

use std::collections::BTreeMap;

use pep440_rs::VersionSpecifiers;
use pubgrub::Ranges;

use super::solver::Solver;
use crate::error::Result;
use crate::model::installation::Installation;
use crate::model::known::{self, normalise};
use crate::model::library_names::{self, LibraryName};
use crate::model::load_facts::LoadFacts;
use crate::model::loading::LoadFault;
use crate::model::package::{Damage, Package};
use crate::model::platform::Os;
use crate::model::requirement::{self, Requirement, is_pinned, within};
use crate::model::wheel_tags::Want;
use crate::rules::blame::Blame;
use crate::rules::installation::Judge;
use crate::rules::loading::{Kind, Weight};
use crate::rules::package::cuda_of;
use crate::rules::role::overwritten_twin;
use crate::{Barrier, Machine, Verdict};

#[derive(Default)]
pub(super) struct Demands<'a> {
    /// What an installed release needs from now on.
    needs: Vec<(&'a Package, String)>,
    /// Installed releases that have to go, each with whether all older ones are as bad.
    bans: Vec<(&'a Package, bool)>,
    roots: Vec<String>,
    /// Packages whose own files have to be put back.
    pub reinstalls: Vec<String>,
    /// For each package in question, why.
    pub reasons: BTreeMap<String, String>,
    /// NVIDIA's libraries that are missing, each with the package that needs it.
    pub libraries: Vec<(&'a Package, &'static LibraryName)>,
    /// The folders that those will be in, where their user does not look there by itself.
    pub search_path: Vec<String>,
    /// The packages that need a hook, which loads their libraries for them.
    pub hooks: Vec<String>,
    /// Whether something is left that no installer can do.
    pub needs_the_user: bool,
}

impl<'a> Demands<'a> {
    pub fn of(judge: &Judge<'a>, machines: &[Machine]) -> Self {
        let mut demands = Self::default();
        let installation = judge.installation;
        for &place in &judge.reported {
            let subject = &judge.subjects[place];
            let package = judge.subjects[place].package;
            let is_lost = |owner: &&Package| {
                owner
                    .unreadable
                    .iter()
                    .any(|file| matches!(file.damage, Damage::Corrupt | Damage::Missing))
            };
            for damaged in subject
                .neighbours()
                .into_iter()
                .chain([package])
                .filter(is_lost)
            {
                demands.reinstall(&damaged.name, "a file of it is damaged or gone");
            }
            if let Some(twin) = overwritten_twin(installation, package) {
                demands.reinstall(&twin.name, &format!("{} has overwritten it", package.name));
            } else if subject.is_cpu_twin() {
                demands.roots.extend(
                    known::package(&package.name).and_then(|known| known.gpu_requirement.clone()),
                );
            }
            for obstacle in judge.obstacles[place]
                .iter()
                .filter(|obstacle| obstacle.weight != Weight::Optional)
            {
                match &obstacle.kind {
                    Kind::Loader { faults, blame, .. } => {
                        demands.add_blame(judge, package, faults, blame, machines)
                    }
                    Kind::Partner { name, .. } => {
                        demands.needs.extend(
                            package
                                .release()
                                .map(|release| (package, format!("{name}=={release}"))),
                        );
                        demands.reasons.insert(
                            normalise(&package.name),
                            format!("it must have the release of {name}"),
                        );
                    }
                    Kind::HostFails(_) | Kind::OldCudnn { .. } => {}
                }
            }
            // What it loads today must not be taken away as unused.
            let lenders = package.loading.iter().flat_map(|loading| &loading.lenders);
            for lender in lenders
                .filter_map(|name| installation.named(name))
                .filter(|lender| lender.name != package.name)
            {
                let fails = judge
                    .verdict_of(place, machines)
                    .is_some_and(Verdict::is_no);
                if fails && demands.restore_victims(installation, &lender.name) {
                    continue;
                }
                if lender.parsed_version().is_some() && package.host_name().is_none() {
                    demands.needs.push((package, lender.name.clone()));
                }
            }
        }
        demands
    }

    /// The hook is written for Python 3.
    fn add_hook(&mut self, installation: &Installation, package: &Package) {
        let name = normalise(&package.name);
        if installation
            .interpreter
            .release
            .is_some_and(|python| python.major < 3)
        {
            self.needs_the_user = true;
        } else if !self.hooks.contains(&name) {
            self.hooks.push(name);
        }
    }

    /// Puts back each wheel that something requires and whose library `intruder` has overwritten. Returns whether
    /// there was one.
    fn restore_victims(&mut self, installation: &Installation, intruder: &str) -> bool {
        let mut is_any = false;
        if installation.pins_on(intruder).is_empty() {
            for victim in &installation.packages {
                if victim.overwritten.iter().any(|file| file.by == intruder)
                    && !installation.pins_on(&victim.name).is_empty()
                {
                    self.reinstall(
                        &victim.name,
                        &format!("{intruder} has overwritten its files"),
                    );
                    is_any = true;
                }
            }
        }
        is_any
    }

    fn reinstall(&mut self, name: &str, reason: &str) {
        if !self.reinstalls.contains(&normalise(name)) {
            self.reinstalls.push(normalise(name));
            self.reasons.insert(normalise(name), reason.to_owned());
        }
    }

    fn add_blame(
        &mut self,
        judge: &Judge<'a>,
        package: &'a Package,
        faults: &[&LoadFault],
        blame: &Blame,
        machines: &[Machine],
    ) {
        let installation = judge.installation;
        match blame {
            Blame::Damaged(name) => self.reinstall(name, "a file of it is damaged or gone"),
            Blame::Itself => self.reinstall(&package.name, "it does not load"),
            Blame::SearchPath
                if package
                    .loading
                    .as_ref()
                    .is_some_and(|own| own.preload.is_some()) =>
            {
                self.add_hook(installation, package)
            }
            Blame::SearchPath | Blame::System(_) => self.needs_the_user = true,
            Blame::Absent { .. } => {
                let rows = missing_libraries(package, faults);
                self.needs_the_user |= rows.is_empty();
                self.needs_the_user |= rows.iter().any(|row| row.wheel.is_none());
                self.libraries
                    .extend(rows.iter().map(|row| (package, *row)));
                let supply = Supply::of(installation, package, faults, machines);
                for need in supply.requirements {
                    let reason = format!("{} needs its library", package.name);
                    self.reasons
                        .insert(requirement::name_in(&need).to_owned(), reason);
                    self.needs.push((package, need));
                }
                if !supply.folders.is_empty() {
                    self.add_hook(installation, package);
                }
                for folder in supply.folders {
                    if !self.search_path.contains(&folder) {
                        self.search_path.push(folder);
                    }
                }
            }
            Blame::Version(name) if self.restore_victims(installation, name) => {}
            Blame::Version(name) => {
                let Some(owner) = installation.named(name) else {
                    return;
                };
                match installation.broken_pin_on(owner) {
                    Some(pin) => {
                        self.reasons.insert(
                            normalise(name),
                            format!("{} asks for {}", pin.by.name, pin.bounds),
                        );
                        self.needs.push((package, format!("{name}{}", pin.bounds)));
                    }
                    None => {
                        self.reasons.insert(
                            normalise(name),
                            format!("it lacks a function that {} needs", package.name),
                        );
                        self.bans.push((owner, true));
                    }
                }
            }
            Blame::NoHost(name) => self.needs.push((
                package,
                format!(
                    "{name}{}",
                    package
                        .wanted_host(name)
                        .map(|bounds| bounds.to_string())
                        .unwrap_or_default()
                ),
            )),
            Blame::OtherHost(_) | Blame::OtherCuda => {
                let name = if let Blame::OtherHost(name) = blame {
                    Some(name.as_str())
                } else {
                    package.host_name()
                };
                let Some(host) =
                    name.and_then(|name| installation.package(&known::canonical(name)))
                else {
                    return;
                };
                self.reasons.insert(
                    normalise(&package.name),
                    format!("it is not built for {}", host.title()),
                );
                let is_other = |wanted: &_| {
                    host.release()
                        .is_some_and(|release| !within(wanted, &release))
                };
                // Where it is known which host it wants, either of the two may move.
                match package.wanted_host(&host.name).filter(is_other) {
                    Some(wanted) => self.needs.push((package, format!("{}{wanted}", host.name))),
                    None => self.bans.push((package, false)),
                }
            }
        }
    }

    pub fn roots(&self) -> Result<Vec<Requirement>> {
        self.roots
            .iter()
            .map(|text| requirement::parse(text))
            .collect()
    }

    pub fn impose_on(&self, solver: &Solver) -> Result<()> {
        for (package, need) in &self.needs {
            if let Some(version) = package.parsed_version() {
                solver.require(
                    &normalise(&package.name),
                    &version,
                    requirement::parse(need)?,
                );
            }
        }
        for &(package, with_older) in &self.bans {
            let (name, Some(version)) = (normalise(&package.name), package.parsed_version()) else {
                continue;
            };
            let versions = if with_older {
                Ranges::lower_than(version)
            } else {
                Ranges::singleton(version)
            };
            let reason = self
                .reasons
                .get(&name)
                .map_or("it does not load", String::as_str);
            solver.ban(
                &name,
                versions,
                Barrier::Companion,
                format!("{} has to go, as {reason}", package.title()),
            );
        }
        Ok(())
    }
}

/// The wheels that have a package's missing libraries.
#[derive(Default)]
pub(super) struct Supply {
    pub requirements: Vec<String>,
    /// Where they put them, unless the package looks there by itself.
    pub folders: Vec<String>,
}

impl Supply {
    pub fn of(
        installation: &Installation,
        package: &Package,
        faults: &[&LoadFault],
        machines: &[Machine],
    ) -> Self {
        let is_windows = Want::of(&installation.interpreter, machines).platform.os() == Os::Windows;
        let mut supply = Self::default();
        for row in missing_libraries(package, faults) {
            let Some(wheel) = row.wheel else { continue };
            let bounds = bounds_for(installation, package, wheel, row.bounds, machines);
            supply
                .requirements
                .push(format!("{wheel}{bounds}").replace(' ', ""));
            if !finds_wheels(package)
                && package.host_name().is_none()
                && let Some((site, folder)) =
                    site_of(package, faults[0]).zip(row.folder(is_windows))
            {
                supply.folders.push(format!("{site}{folder}"));
            }
        }
        supply.folders.dedup();
        supply
    }
}

/// NVIDIA's libraries among those that are missing, each once.
pub(super) fn missing_libraries(
    package: &Package,
    faults: &[&LoadFault],
) -> Vec<&'static LibraryName> {
    let mut rows: Vec<&LibraryName> = Vec::new();
    for name in faults.iter().filter_map(|fault| fault.lack.library()) {
        let row = library_names::of_file(name, cuda_of(package));
        rows.extend(row.filter(|row| !rows.iter().any(|other| std::ptr::eq(*other, *row))));
    }
    rows
}

/// The versions of the wheel `name` to install for `user`: what is required of it, what an extra of `user`
/// asks for, or `otherwise`. Releases that have dropped one of the GPUs are left out.
fn bounds_for(
    installation: &Installation,
    user: &Package,
    name: &str,
    otherwise: &str,
    machines: &[Machine],
) -> VersionSpecifiers {
    let mut bounds: Vec<_> = installation
        .pins_on(name)
        .into_iter()
        .flat_map(|pin| pin.bounds)
        .collect();
    if bounds.is_empty() {
        let own = user
            .requires
            .iter()
            .find(|need| known::normalise(need.name()) == known::normalise(name));
        bounds.extend(own.into_iter().flat_map(|need| need.bounds()));
    }
    if bounds.is_empty() {
        bounds.extend(otherwise.parse::<VersionSpecifiers>().into_iter().flatten());
    }
    let exact = bounds
        .iter()
        .find(|bound| is_pinned(&(*bound).clone().into()));
    if let Some(exact) = exact {
        return exact.clone().into();
    }
    let oldest = machines
        .iter()
        .flat_map(|machine| &machine.gpus)
        .filter_map(|gpu| gpu.cc.last())
        .min();
    let floors = known::vendor_of_wheel(name).map_or(&[][..], |vendor| &vendor.floors);
    if let Some((release, _)) = floors
        .iter()
        .find(|(_, floor)| oldest.is_some_and(|cc| cc < floor))
    {
        bounds.extend(format!("<{release}").parse().ok());
    }
    let mut distinct = Vec::new();
    for bound in bounds {
        if !distinct.contains(&bound) {
            distinct.push(bound);
        }
    }
    distinct.into_iter().collect()
}

/// A package that names NVIDIA's wheels, if only in an extra, also looks in them.
pub(crate) fn finds_wheels(package: &Package) -> bool {
    LoadFacts::of(package).wheels.is_some()
        || package
            .requires
            .iter()
            .any(|need| known::vendor_of_wheel(need.name()).is_some())
}

/// The folder that the package is installed in, with its closing separator.
fn site_of<'a>(package: &Package, fault: &'a LoadFault) -> Option<&'a str> {
    let path = &fault.wanted_by.path;
    let attempts = package
        .loading
        .iter()
        .flat_map(|loading| &loading.attempts)
        .map(|attempt| &attempt.file);
    let mut own = package
        .libraries
        .iter()
        .map(|library| &library.path)
        .chain(attempts);
    let length =
        own.find_map(|file| Some(path.replace('\\', "/").strip_suffix(file.as_str())?.len()));
    path.get(..length.or_else(|| Some(path.find("-packages")? + "-packages/".len()))?)
}
