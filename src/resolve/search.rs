//! Goes through the builds, newest first, and asks `check` about each.

use std::cell::OnceCell;

use pep440_rs::VersionSpecifiers;

use super::resolution::BuildVerdict;
use crate::catalog::builds::{BUILDS, Build, Channel};
use crate::catalog::lookup::{pinned_variant, within};
use crate::check::judge;
use crate::check::report::TargetKind;
use crate::check::scene::Scene;
use crate::error::{Error, Result};
use crate::model::inventory::Package;
use crate::rules::driver::Device;
use crate::rules::package::Subject;
use crate::rules::retarget::Means;
use crate::rules::retarget::Method;
use crate::sources::installer::Installer;
use crate::words::list;
use crate::{DriverVersion, Evidence, Machine, Release, Verdict};

/// The constraints that a search leaves aside, to learn what each costs.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Lifted {
    pub python: bool,
    pub glibc: bool,
    pub driver: bool,
    pub companions: bool,
}

impl Lifted {
    pub const NOTHING: Self = Self { python: false, glibc: false, driver: false, companions: false };
    pub const PYTHON: Self = Self { python: true, ..Self::NOTHING };
}

#[derive(Clone)]
pub(super) struct Outcome {
    pub verdict: Verdict,
    pub evidence: Evidence,
    pub oldest_driver: Option<DriverVersion>,
}

pub(super) struct Found<'s> {
    pub build: &'s Build,
    pub outcome: &'s Outcome,
}

struct Entry {
    build: Build,
    /// By whether the driver, and whether the companions, are left aside.
    outcomes: [[OnceCell<Outcome>; 2]; 2],
}

pub(super) struct Search<'a> {
    pub wanted: Vec<(String, VersionSpecifiers)>,
    pub installer: Installer<'a>,
    /// As they are, and under their newest drivers.
    pub machines: [Vec<Machine>; 2],
    entries: Vec<Entry>,
}

impl<'a> Search<'a> {
    pub fn new(
        wanted: Vec<(String, VersionSpecifiers)>,
        installer: Installer<'a>,
        machines: Vec<Machine>,
    ) -> Self {
        let mut updated = machines.clone();
        updated.iter_mut().for_each(|machine| machine.set_driver(None));
        let for_platform =
            BUILDS.iter().filter(|build| build.platform == installer.want.platform && build.variant != "cpu");
        let entries =
            for_platform.map(|build| Entry { build: build.clone(), outcomes: Default::default() }).collect();
        Self { wanted, installer, machines: [machines, updated], entries }
    }

    pub fn add_newest(&mut self, build: Build) {
        self.entries.insert(0, Entry { build, outcomes: Default::default() });
    }

    pub fn builds(&self) -> impl Iterator<Item = &Build> {
        self.entries.iter().map(|entry| &entry.build)
    }

    /// The packages to take from a build. conda-forge and the community are known for their torch alone.
    pub fn names(&self, build: &Build, lifted: Lifted) -> Vec<&str> {
        let torch_alone =
            lifted.companions || matches!(build.channel, Channel::CondaForge | Channel::Community);
        let is_wanted = |name: &&str| {
            *name == "torch" || !torch_alone && self.wanted.iter().any(|(wanted, _)| wanted == name)
        };
        crate::catalog::TORCH_FAMILY.into_iter().filter(is_wanted).collect()
    }

    pub fn is_within_bounds(&self, build: &Build, lifted: Lifted) -> bool {
        let names = self.names(build, lifted);
        self.wanted.iter().all(|(name, bounds)| match build.version_of(name) {
            Some(version) => {
                within(bounds, &version)
                    && pinned_variant(bounds).is_none_or(|variant| variant == build.variant)
            }
            None => !names.contains(&name.as_str()) && bounds.is_empty(),
        })
    }

    pub fn check_bounds(&self) -> Result<()> {
        if self.builds().any(|build| self.is_within_bounds(build, Lifted::NOTHING)) {
            return Ok(());
        }
        let asked = list(self.wanted.iter().map(|(name, bounds)| format!("{name}{bounds}")), "and");
        let range = |(name, _): &(String, _)| {
            let versions = || self.builds().filter_map(|build| build.version_of(name));
            Some(format!("{name} {} to {}", versions().min()?, versions().max()?))
        };
        let hint = format!(
            "known for it: {}. Each torchvision and torchaudio goes with one torch",
            list(self.wanted.iter().filter_map(range), "and")
        );
        Err(Error::new(format!("no CUDA build for {} matches {asked}", self.installer.want.platform))
            .with_hint(hint))
    }

    /// The Pythons that all wanted packages of a build come for.
    pub fn pythons(&self, build: &Build, lifted: Lifted) -> Vec<Release> {
        let all = [Release::new(2, 7)].into_iter().chain((5..20).map(|minor| Release::new(3, minor)));
        let names = self.names(build, lifted);
        all.filter(|&python| names.iter().all(|name| build.serves_python(name, python))).collect()
    }

    fn installs(&self, build: &Build, lifted: Lifted) -> bool {
        let want = &self.installer.want;
        let serves = |python| self.names(build, lifted).iter().all(|name| build.serves_python(name, python));
        (lifted.glibc || want.glibc.is_none_or(|glibc| build.glibc() <= Some(glibc)))
            && (lifted.python || want.python.is_none_or(serves))
    }

    /// Where a build's outcome is kept, and the machines that it is for.
    fn slot<'s>(&self, entry: &'s Entry, lifted: Lifted) -> (&'s OnceCell<Outcome>, &[Machine]) {
        // Lifting what is not there changes nothing, and need not be judged again.
        let driver = usize::from(lifted.driver && self.machines[0] != self.machines[1]);
        let companions =
            usize::from(lifted.companions && self.wanted.iter().any(|(name, _)| name != "torch"));
        (&entry.outcomes[driver][companions], &self.machines[driver])
    }

    fn outcome<'s>(&self, entry: &'s Entry, lifted: Lifted) -> &'s Outcome {
        let (slot, machines) = self.slot(entry, lifted);
        slot.get_or_init(|| self.judge(&entry.build, machines, lifted))
    }

    fn judge(&self, build: &Build, machines: &[Machine], lifted: Lifted) -> Outcome {
        self.judge_packages(
            self.names(build, lifted).iter().filter_map(|name| build.package(name)).collect(),
            machines,
        )
    }

    fn judge_packages(&self, packages: Vec<Package>, machines: &[Machine]) -> Outcome {
        let evidence = packages.iter().map(|package| package.evidence).max().unwrap_or_default();
        // Most builds fail on torch's own kernels, and then its libraries need not be looked up.
        let torch = Subject::new(&packages[0], &packages);
        if Device::all(machines).iter().any(|device| torch.assess(device).verdict == Verdict::Fails) {
            return Outcome { verdict: Verdict::Fails, evidence, oldest_driver: None };
        }
        let mut scene = Scene::new("", TargetKind::Requirements, packages);
        self.installer.add_dependencies(&mut scene, Vec::new());
        let report = judge(&[scene], machines);
        let oldest_driver = report
            .packages
            .iter()
            .flat_map(|package| &package.results)
            .filter_map(|result| result.oldest_driver.clone())
            .max();
        Outcome { verdict: report.verdict, evidence, oldest_driver }
    }

    /// The newest build with machine code for every GPU, or else the newest that runs by JIT.
    pub fn best(&self, from: impl Fn(Channel) -> bool, lifted: Lifted) -> Option<Found<'_>> {
        let eligible = |entry: &&Entry| {
            let is_ruled_out =
                self.slot(entry, lifted).0.get().is_some_and(|outcome| !outcome.verdict.runs());
            !is_ruled_out
                && from(entry.build.channel)
                && self.is_within_bounds(&entry.build, lifted)
                && self.installs(&entry.build, lifted)
        };
        let mut by_jit = None;
        for entry in self.entries.iter().filter(eligible) {
            let found = Found { build: &entry.build, outcome: self.outcome(entry, lifted) };
            match found.outcome.verdict {
                Verdict::Runs => return Some(found),
                Verdict::RunsJit => by_jit = by_jit.or(Some(found)),
                _ => {}
            }
        }
        by_jit
    }

    /// The newest official torch above `floor` that runs once it is retargeted, beside companions that run as they are.
    pub fn retargetable(&self, floor: Option<&pep440_rs::Version>) -> Option<(Package, Vec<Method>)> {
        let machines = &self.machines[0];
        let devices = Device::all(machines);
        let means = Means { devices: &devices, installed: &[] };
        let is_eligible = |build: &&Build| {
            build.channel.is_official_wheel()
                && self.is_within_bounds(build, Lifted::NOTHING)
                && self.installs(build, Lifted::NOTHING)
        };
        self.builds().take_while(|build| Some(&build.version) > floor).filter(is_eligible).find_map(|build| {
            let torch = build.package("torch")?;
            let (predicted, methods) = means.predict(&torch);
            let mut packages = vec![Some(predicted).filter(|_| !methods.is_empty())?.into_owned()];
            packages.extend(
                self.names(build, Lifted::NOTHING)[1..].iter().filter_map(|name| build.package(name)),
            );
            self.judge_packages(packages, machines).verdict.runs().then_some((torch, methods))
        })
    }

    pub fn survey(&self) -> Vec<BuildVerdict> {
        let alone = Lifted { companions: true, ..Lifted::NOTHING };
        let row = |entry: &Entry| {
            let (build, outcome) = (&entry.build, self.outcome(entry, alone));
            let (version, variant) = (build.version.to_string(), build.variant.clone());
            BuildVerdict {
                version,
                variant,
                channel: build.channel,
                verdict: outcome.verdict,
                evidence: outcome.evidence,
                installs: self.installs(build, alone),
            }
        };
        self.entries.iter().filter(|entry| self.is_within_bounds(&entry.build, alone)).map(row).collect()
    }
}
