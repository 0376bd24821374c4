//! Goes through the builds, newest first, and asks the rules about each.

use std::cell::OnceCell;

use pep440_rs::Version;

use super::Wanted;
use crate::catalog::builds::{self, Build};
use crate::catalog::dependencies::{Dependencies, Reader};
use crate::catalog::family::Family;
use crate::error::{Error, ErrorKind, Result};
use crate::model::installation::Installation;
use crate::model::package::Package;
use crate::model::requirement::within;
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::rules::driver::Device;
use crate::rules::installation::Judge;
use crate::rules::package::Subject;
use crate::rules::retarget::{Means, Method};
use crate::words::list;
use crate::{BuildVerdict, Channel, DriverVersion, Evidence, Machine, Release, Verdict};

/// The constraints that a search leaves aside, to learn what each costs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Relaxed {
    pub python: bool,
    pub glibc: bool,
    pub driver: bool,
    pub companions: bool,
}

impl Relaxed {
    pub const NOTHING: Self = Self {
        python: false,
        glibc: false,
        driver: false,
        companions: false,
    };
    pub const PYTHON: Self = Self {
        python: true,
        ..Self::NOTHING
    };
}

/// How a build fares on the machines.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub verdict: Verdict,
    pub evidence: Evidence,
}

pub(super) struct Found<'s> {
    pub build: &'s Build,
    pub outcome: Outcome,
}

struct Entry {
    build: Build,
    /// The first index says whether the driver is relaxed, and the second whether the companions are.
    outcomes: [[OnceCell<Outcome>; 2]; 2],
}

/// The builds of one family for one platform, each judged at most once.
pub(crate) struct Search<'a> {
    pub family: &'static Family,
    pub wanted: Wanted,
    pub want: Want,
    pub machines: Vec<Machine>,
    with_newest_drivers: Vec<Machine>,
    read: &'a Reader<'a>,
    entries: Vec<Entry>,
}

impl<'a> Search<'a> {
    pub fn new(
        family: &'static Family,
        wanted: Wanted,
        want: Want,
        machines: Vec<Machine>,
        read: &'a Reader<'a>,
    ) -> Self {
        let mut with_newest_drivers = machines.clone();
        for machine in &mut with_newest_drivers {
            machine.set_driver(None);
        }
        let mut entries = Vec::new();
        for build in builds::of(family.lead()) {
            if build.platform == want.platform && build.variant != Variant::Cpu {
                entries.push(Entry {
                    build: build.clone(),
                    outcomes: Default::default(),
                });
            }
        }
        Self {
            family,
            wanted,
            want,
            machines,
            with_newest_drivers,
            read,
            entries,
        }
    }

    pub fn add_newest(&mut self, build: Build) {
        self.entries.insert(
            0,
            Entry {
                build,
                outcomes: Default::default(),
            },
        );
    }

    pub fn builds(&self) -> impl Iterator<Item = &Build> {
        self.entries.iter().map(|entry| &entry.build)
    }

    /// The packages to take from a build. Of conda-forge's and the community's, only the lead is known.
    pub fn names(&self, build: &Build, relaxed: Relaxed) -> Vec<&'static str> {
        let mut names = vec![self.family.lead()];
        if !relaxed.companions && !matches!(build.channel, Channel::CondaForge | Channel::Community)
        {
            let is_wanted = |name: &&&str| self.wanted.iter().any(|(wanted, _)| wanted == **name);
            names.extend(self.family.companions().iter().filter(is_wanted));
        }
        names
    }

    pub(super) fn is_within_bounds(&self, build: &Build, relaxed: Relaxed) -> bool {
        let names = self.names(build, relaxed);
        self.wanted
            .iter()
            .all(|(name, bounds)| match build.version_of(name) {
                Some(version) => {
                    within(bounds, &version)
                        && Variant::pinned_by(bounds).is_none_or(|pinned| pinned == build.variant)
                }
                None => !names.contains(&name.as_str()) && bounds.is_empty(),
            })
    }

    pub fn check_bounds(&self) -> Result<()> {
        if self
            .builds()
            .any(|build| self.is_within_bounds(build, Relaxed::NOTHING))
        {
            return Ok(());
        }
        let asked = list(
            self.wanted
                .iter()
                .map(|(name, bounds)| format!("{name}{bounds}")),
            "and",
        );
        let range = |(name, _): &(String, _)| {
            let versions = || self.builds().filter_map(|build| build.version_of(name));
            Some(format!(
                "{name} {} to {}",
                versions().min()?,
                versions().max()?
            ))
        };
        let mut hint = format!(
            "known for it: {}",
            list(self.wanted.iter().filter_map(range), "and")
        );
        if !self.family.companions().is_empty() {
            hint += &format!(
                ". Each {} goes with one {}",
                list(self.family.companions(), "and"),
                self.family.lead()
            );
        }
        let message = format!("no CUDA build for {} matches {asked}", self.want.platform);
        Err(Error::of_kind(ErrorKind::NotFound, message).with_hint(hint))
    }

    /// The Pythons that all wanted packages of a build come for.
    pub(super) fn pythons(&self, build: &Build, relaxed: Relaxed) -> Vec<Release> {
        let all = [Release::new(2, 7)]
            .into_iter()
            .chain((5..20).map(|minor| Release::new(3, minor)));
        let names = self.names(build, relaxed);
        all.filter(|&python| names.iter().all(|name| build.serves_python(name, python)))
            .collect()
    }

    fn installs(&self, build: &Build, relaxed: Relaxed) -> bool {
        let serves = |python| {
            self.names(build, relaxed)
                .iter()
                .all(|name| build.serves_python(name, python))
        };
        (relaxed.glibc
            || self
                .want
                .glibc
                .is_none_or(|glibc| build.glibc() <= Some(glibc)))
            && (relaxed.python || self.want.python.is_none_or(serves))
    }

    fn machines_for(&self, relaxed: Relaxed) -> &[Machine] {
        if relaxed.driver {
            &self.with_newest_drivers
        } else {
            &self.machines
        }
    }

    /// Where a build's outcome is kept. Relaxing what is not there changes nothing, and shares the place.
    fn slot<'s>(&self, entry: &'s Entry, relaxed: Relaxed) -> &'s OnceCell<Outcome> {
        let driver = relaxed.driver && self.machines != self.with_newest_drivers;
        let companions = relaxed.companions
            && self
                .wanted
                .iter()
                .any(|(name, _)| name != self.family.lead());
        &entry.outcomes[usize::from(driver)][usize::from(companions)]
    }

    fn outcome(&self, entry: &Entry, relaxed: Relaxed) -> Outcome {
        *self.slot(entry, relaxed).get_or_init(|| {
            self.judge(
                self.packages(&entry.build, relaxed),
                self.machines_for(relaxed),
            )
        })
    }

    fn packages(&self, build: &Build, relaxed: Relaxed) -> Vec<Package> {
        self.names(build, relaxed)
            .iter()
            .filter_map(|name| build.package(name))
            .collect()
    }

    fn with_dependencies(&self, packages: Vec<Package>) -> Installation {
        let mut installation = Installation::of(packages);
        Dependencies {
            want: &self.want,
            pins: &[],
            read: self.read,
        }
        .add_to(&mut installation, Vec::new());
        installation
    }

    /// What installing a build gives, and the oldest driver that serves that.
    pub(super) fn installed(
        &self,
        build: &Build,
        relaxed: Relaxed,
    ) -> (Vec<Package>, Option<DriverVersion>) {
        let installation = self.with_dependencies(self.packages(build, relaxed));
        let mut capabilities: Vec<_> = Device::all(&self.machines)
            .iter()
            .map(|device| device.cc)
            .collect();
        capabilities.sort();
        capabilities.dedup();
        let (judge, mut oldest_driver) = (Judge::new(&installation), None);
        for &place in &judge.reported {
            for &cc in &capabilities {
                oldest_driver = oldest_driver.max(judge.oldest_driver(place, cc));
            }
        }
        (installation.packages, oldest_driver)
    }

    fn judge(&self, packages: Vec<Package>, machines: &[Machine]) -> Outcome {
        let evidence = packages
            .iter()
            .map(|package| package.evidence)
            .max()
            .unwrap_or_default();
        // Most builds fail on the lead's own kernels, and then its libraries need not be looked up.
        let lead = Subject::new(&packages[0], &packages);
        let mut devices = machines
            .iter()
            .flat_map(|machine| Device::all(std::slice::from_ref(machine)));
        if devices.any(|device| lead.assess(&device).verdict == Verdict::Fails) {
            return Outcome {
                verdict: Verdict::Fails,
                evidence,
            };
        }
        Outcome {
            verdict: Judge::new(&self.with_dependencies(packages)).verdict(machines),
            evidence,
        }
    }

    /// The newest build with machine code for every GPU, or else the newest that runs by JIT.
    pub(super) fn best(
        &self,
        from: impl Fn(Channel) -> bool,
        relaxed: Relaxed,
    ) -> Option<Found<'_>> {
        let mut by_jit = None;
        for entry in self
            .entries
            .iter()
            .filter(|entry| from(entry.build.channel))
        {
            let build = &entry.build;
            let is_ruled_out = self
                .slot(entry, relaxed)
                .get()
                .is_some_and(|outcome| !outcome.verdict.runs());
            if is_ruled_out || !self.is_within_bounds(build, relaxed) {
                continue;
            }
            let (name, version, variant) = (build.name(), &build.version, build.variant);
            if !self.installs(build, relaxed) {
                log::debug!(
                    "{name} {version} {variant} is passed over: it does not come for {}",
                    self.want
                );
                continue;
            }
            let found = Found {
                build,
                outcome: self.outcome(entry, relaxed),
            };
            match found.outcome.verdict {
                Verdict::Runs => return Some(found),
                Verdict::RunsJit => by_jit = by_jit.or(Some(found)),
                verdict => log::debug!(
                    "{name} {version} {variant} is passed over: its verdict is {verdict}"
                ),
            }
        }
        by_jit
    }

    /// The newest official lead above `floor` that runs once it is retargeted, beside companions that run as
    /// they are.
    pub(super) fn retargetable(&self, floor: Option<&Version>) -> Option<(Package, Vec<Method>)> {
        let devices = Device::all(&self.machines);
        let means = Means {
            devices: &devices,
            installed: &[],
        };
        for build in self
            .builds()
            .take_while(|build| Some(&build.version) > floor)
        {
            let is_eligible = build.channel.is_official_wheel()
                && self.is_within_bounds(build, Relaxed::NOTHING)
                && self.installs(build, Relaxed::NOTHING);
            if !is_eligible {
                continue;
            }
            let lead = build.package(build.name())?;
            let (predicted, methods) = means.predict(&lead);
            if methods.is_empty() {
                continue;
            }
            let mut packages = self.packages(build, Relaxed::NOTHING);
            packages[0] = predicted.into_owned();
            if self.judge(packages, &self.machines).verdict.runs() {
                return Some((lead, methods));
            }
        }
        None
    }

    /// For each official wheel that installs, the places of the machines on which it runs.
    pub fn machines_served(&self) -> Vec<Vec<usize>> {
        let mut served = Vec::new();
        for build in self.builds() {
            let is_eligible = build.channel.is_official_wheel()
                && self.is_within_bounds(build, Relaxed::NOTHING)
                && self.installs(
                    build,
                    Relaxed {
                        glibc: true,
                        ..Relaxed::NOTHING
                    },
                );
            if !is_eligible {
                continue;
            }
            let installation = self.with_dependencies(self.packages(build, Relaxed::NOTHING));
            let (judge, glibc) = (Judge::new(&installation), build.glibc());
            let serves = |machine: &Machine| {
                self.want
                    .glibc_on(machine)
                    .is_none_or(|own| glibc <= Some(own))
                    && judge.verdict(std::slice::from_ref(machine)).runs()
            };
            served.push(
                (0..self.machines.len())
                    .filter(|place| serves(&self.machines[*place]))
                    .collect(),
            );
        }
        served
    }

    /// Every build within the bounds, by its lead alone.
    pub(super) fn survey(&self) -> Vec<BuildVerdict> {
        let alone = Relaxed {
            companions: true,
            ..Relaxed::NOTHING
        };
        let mut rows = Vec::new();
        for entry in self
            .entries
            .iter()
            .filter(|entry| self.is_within_bounds(&entry.build, alone))
        {
            let (build, outcome) = (&entry.build, self.outcome(entry, alone));
            rows.push(BuildVerdict {
                name: build.name().to_owned(),
                version: build.version.to_string(),
                variant: build.variant.to_string(),
                channel: build.channel,
                verdict: outcome.verdict,
                evidence: outcome.evidence,
                installs: self.installs(build, alone),
            });
        }
        rows
    }
}
