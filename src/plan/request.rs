//! What the planner is asked.

use std::collections::{HashMap, HashSet};

use pep440_rs::Version;

use super::releases::Refusal;
use super::solver::Fits;
use crate::catalog::family::Family;
use crate::model::installation::Installation;
use crate::model::known::{self, normalise};
use crate::model::package::Package;
use crate::model::requirement::{self, Requirement, bounds};
use crate::model::wheel_tags::Want;
use crate::rules::driver::Device;
use crate::rules::installation::Judge;
use crate::{Barrier, ComputeCapability, CudaVersion, Machine};

/// Which of the sets that run is taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    /// What pip would take, knowing nothing of the GPU.
    AsInstaller,
    Newest,
    /// The fewest releases away from what is installed, or from [`Request::near`].
    Nearest,
}

/// Packages are named as PEP 503 has it.
#[derive(Clone)]
pub(crate) struct Request {
    /// What is installed, with its Python and its installer. It has no packages where nothing is to be kept.
    pub base: Installation,
    pub machines: Vec<Machine>,
    /// What has to be there afterwards, beside what is installed.
    pub wanted: Vec<Requirement>,
    pub goal: Goal,
    /// Releases to stay near, of packages that `base` does not hold.
    pub near: HashMap<String, Version>,
    /// Installed packages that may not change.
    pub keep: Vec<String>,
    pub project: ProjectLimits,
    /// Whether conda may be asked to change its own packages.
    pub may_use_conda: bool,
    /// Whether a package that nothing helps may be left behind.
    pub may_leave_some: bool,
    /// Whether a plan may do nothing but name those packages.
    pub may_leave_all: bool,
    /// Set for the whole environment of a project that was written at another time.
    pub era: Option<Era>,
    pub fits: Fits,
}

/// One more preference: what [`Request::near`] does not name stays near its release of this date. Where a release
/// has to move, forward comes before back.
#[derive(Clone, Default)]
pub(crate) struct Era {
    pub date: jiff::Timestamp,
    /// Packages that are built from the project's own sources, so that no index supplies them.
    pub supplied: HashSet<String>,
    /// Whether a host with any known trouble on these GPUs is passed over.
    pub wants_no_trouble: bool,
}

/// What the user's project and settings ask of every plan.
#[derive(Clone, Default)]
pub(crate) struct ProjectLimits {
    /// Bounds that no plan may break.
    pub constraints: Vec<Requirement>,
    /// Bounds that a plan keeps if it can. Otherwise they are edited.
    pub bounds: Vec<Requirement>,
    /// Each of the project's own packages, with a package that it bounds. Those bounds can be edited too.
    pub own_bounds: HashSet<(String, String)>,
    /// Packages on which no other package's bounds count, as under uv's `override-dependencies`.
    pub overridden: HashSet<String>,
    /// Each package with an extra that is asked for. `None` where nothing records that.
    pub extras: Option<Vec<(String, String)>>,
    /// The packages that the user has asked for by name. None of them is ever removed as unneeded.
    pub direct: HashSet<String>,
    /// Those of them that the project's own files name. None of these is ever removed at all.
    pub declared: HashSet<String>,
    /// Packages that no index may supply, as the project takes them from a path or a repository.
    pub withheld: HashMap<String, Refusal>,
}

impl Request {
    /// To make `base` run, with the nearest releases that do.
    pub fn to_mend(base: &Installation, machines: &[Machine]) -> Self {
        Self {
            base: base.clone(),
            machines: machines.to_vec(),
            wanted: Vec::new(),
            goal: Goal::Nearest,
            near: HashMap::new(),
            keep: Vec::new(),
            project: ProjectLimits::default(),
            may_use_conda: true,
            may_leave_some: true,
            may_leave_all: false,
            era: None,
            fits: Fits::default(),
        }
    }

    /// For the newest releases of `wanted`, in the Python of `destination`, whatever that holds today.
    pub fn to_install(
        wanted: Vec<Requirement>,
        destination: &Installation,
        machines: &[Machine],
    ) -> Self {
        let base = Installation {
            interpreter: destination.interpreter.clone(),
            installer: destination.installer,
            shell: destination.shell,
            ..Installation::of(Vec::new())
        };
        Self {
            wanted,
            goal: Goal::Newest,
            ..Self::to_mend(&base, machines)
        }
    }

    /// The same, but as near as can be to these releases.
    pub fn staying_near(mut self, releases: impl IntoIterator<Item = (String, Version)>) -> Self {
        self.near.extend(releases);
        self.goal = Goal::Nearest;
        self
    }

    pub fn want(&self) -> Want {
        Want::of(&self.base.interpreter, &self.machines)
    }

    /// The machines with a working driver and no setting in the way, as no package can mend those.
    pub fn targets(&self) -> Vec<Machine> {
        self.machines.iter().map(Machine::as_target).collect()
    }

    pub fn keeps(&self, package: &Package) -> bool {
        self.keep
            .iter()
            .any(|kept| package.is(&known::canonical(kept)))
    }

    /// The family that all the wanted packages belong to.
    pub fn family(&self) -> Option<&'static Family> {
        let family = Family::of(self.wanted.first()?.name.as_ref())?;
        let is_member =
            |root: &requirement::Requirement| family.members.contains(&root.name.as_ref());
        self.wanted.iter().all(is_member).then_some(family)
    }

    /// The GPUs' usual capabilities, ascending.
    pub fn capabilities(&self) -> Vec<ComputeCapability> {
        let gpus = self.machines.iter().flat_map(|machine| &machine.gpus);
        let mut all: Vec<_> = gpus.filter_map(|gpu| gpu.cc.last().copied()).collect();
        all.sort();
        all.dedup();
        all
    }

    /// The newest CUDA that all the machines' drivers allow, if they were named and not found here.
    pub fn assumed_cuda(&self) -> Option<CudaVersion> {
        if self
            .machines
            .iter()
            .all(|machine| machine.found_by.is_some())
        {
            return None;
        }
        Device::all(&self.targets())
            .iter()
            .map(|device| device.cuda)
            .min()
    }

    pub fn is_for_a_jetson(&self) -> bool {
        self.capabilities()
            .into_iter()
            .any(crate::model::facts::is_tegra)
    }

    /// For these installed packages alone, as if nothing else were there.
    pub(super) fn anew(&self, packages: &[&Package]) -> Self {
        let mut request = Self::to_install(self.wanted.clone(), &self.base, &self.machines);
        request.goal = self.goal;
        request.fits = self.fits.clone();
        request.near.clone_from(&self.near);
        for package in packages {
            let name = match Family::of(&package.name) {
                Some(_) => known::canonical(&package.name),
                None => normalise(&package.name),
            };
            let pin = package.release().filter(|_| self.keeps(package));
            let text = pin.map_or(name.clone(), |release| format!("{name}=={release}"));
            if request.wanted.iter().all(|root| root.name.as_ref() != name) {
                request.wanted.extend(requirement::parse(&text).ok());
                request
                    .near
                    .extend(package.parsed_version().map(|version| (name, version)));
            }
        }
        request
    }

    /// The same for the members of one family that `judge` reports on, with their lead.
    pub fn for_family(&self, judge: &Judge, family: &Family) -> Self {
        let reported = judge
            .reported
            .iter()
            .map(|&place| judge.subjects[place].package);
        let mut members = Vec::new();
        for name in &family.members {
            members.extend(reported.clone().find(|package| package.is(name)));
        }
        self.anew(&members).with_lead(family)
    }

    /// With the family's lead as the first of the wanted packages.
    pub fn with_lead(mut self, family: &Family) -> Self {
        if self
            .wanted
            .iter()
            .all(|root| root.name.as_ref() != family.lead())
        {
            self.wanted.extend(requirement::parse(family.lead()).ok());
        }
        let place = |name: &str| family.members.iter().position(|member| *member == name);
        self.wanted.sort_by_key(|root| place(root.name.as_ref()));
        self
    }

    /// The ways to ask for the same thing, the newest CUDA first: `cupy` is one of several packages.
    pub fn spellings(&self) -> Vec<Self> {
        let texts = |root: &Requirement| match root.extras.is_empty() {
            true => known::spellings(root.name.as_ref()),
            false => &[],
        };
        let count = self
            .wanted
            .iter()
            .map(|root| texts(root).len())
            .fold(1, usize::max);
        let mut all = vec![self.clone(); count];
        for (round, request) in all.iter_mut().enumerate() {
            for root in &mut request.wanted {
                let text = texts(root).get(round).or(texts(root).last());
                if let Some(spelled) = text.and_then(|text| requirement::parse(text).ok()) {
                    let both = bounds(&spelled).into_iter().chain(bounds(root)).collect();
                    *root = spelled;
                    root.version_or_url = Some(pep508_rs::VersionOrUrl::VersionSpecifier(both));
                }
            }
        }
        all
    }

    /// With these constraints lifted.
    pub(super) fn without(&self, barriers: &[Barrier]) -> Self {
        let mut request = self.clone();
        for barrier in barriers {
            match barrier {
                Barrier::Python => request.base.interpreter.release = None,
                Barrier::Driver => request
                    .machines
                    .iter_mut()
                    .for_each(|own| own.set_driver(None)),
                Barrier::Glibc => {
                    request.base.interpreter.glibc = None;
                    request.machines.iter_mut().for_each(|own| own.glibc = None);
                }
                // One with bounds of its own was asked for with care.
                Barrier::Companion => request.wanted.retain(|root| {
                    let name = root.name.as_ref();
                    Family::of(name).is_none_or(|family| family.lead() == name)
                        || !bounds(root).is_empty()
                }),
                Barrier::Gpu => {}
            }
        }
        request
    }
}
