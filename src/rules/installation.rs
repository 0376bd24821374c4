//! The final verdicts: of each package of an installation on each GPU, and of the whole.

use super::Verdict;
use super::container::Entry;
use super::driver::Device;
use super::loading::{self, GlibcObstacle, Obstacle, Weight};
use super::package::{Assessment, CodeKind, Subject};
use super::pairing::{self, Mismatch};
use super::role::{self, Role};
use crate::model::installation::Installation;
use crate::model::known;
use crate::model::package::{Damage, Package};
use crate::{ComputeCapability, DriverVersion, Gpu, Machine};

/// An installation, sorted out once for all GPUs. Packages are named by their place in it.
pub(crate) struct Judge<'a> {
    pub installation: &'a Installation,
    pub subjects: Vec<Subject<'a>>,
    pub mismatches: Vec<Option<Mismatch>>,
    /// What keeps each package from loading, the heaviest first.
    pub obstacles: Vec<Vec<Obstacle<'a>>>,
    pub roles: Vec<Role>,
    /// The packages that get a verdict. Libraries get theirs through the packages that load them.
    pub reported: Vec<usize>,
}

/// One package on one GPU.
pub(crate) struct Outcome<'s, 'a> {
    pub verdict: Verdict,
    /// The verdict on its GPU code alone, whatever its host and the driver's health.
    pub of_code: Verdict,
    /// One for each capability that the GPU may have.
    pub chips: Vec<Chip<'s, 'a>>,
}

/// One package on one capability of a GPU.
pub(crate) struct Chip<'s, 'a> {
    /// The device as the code sees it.
    pub device: Device,
    pub assessment: Assessment<'s, 'a>,
    pub container: Option<Entry<'a>>,
}

impl<'a> Judge<'a> {
    pub fn new(installation: &'a Installation) -> Self {
        let subjects = Subject::all(&installation.packages);
        let mismatches = subjects.iter().map(pairing::mismatch).collect();
        let obstacles: Vec<_> = subjects
            .iter()
            .map(|subject| loading::obstacles(subject, installation))
            .collect();
        let mut roles = role::of_all(&subjects, &obstacles, installation.named);
        for name in &installation.ignored {
            let is_it = |package: &Package| known::normalise(&package.name) == *name;
            if let Some(place) = installation.packages.iter().position(is_it) {
                roles[place] = Role::Other;
            }
        }
        let reported = (0..subjects.len())
            .filter(|place| roles[*place] == Role::Reported)
            .collect();
        Self {
            installation,
            subjects,
            mismatches,
            obstacles,
            roles,
            reported,
        }
    }

    /// Whether a package gets loaded, whatever the machine.
    pub fn load_verdict(&self, place: usize) -> Verdict {
        self.obstacles[place]
            .first()
            .map_or(Weight::Optional, |obstacle| obstacle.weight)
            .verdict()
    }

    pub fn glibc_obstacle(&self, place: usize, machine: &Machine) -> Option<GlibcObstacle> {
        // A container brings its own glibc.
        let is_contained = self.installation.container.is_some();
        loading::of_glibc(
            &self.subjects[place],
            machine.glibc.filter(|_| !is_contained),
        )
    }

    pub fn outcome(&self, place: usize, machine: &Machine, gpu: &Gpu) -> Outcome<'_, 'a> {
        let subject = &self.subjects[place];
        let has_driver = machine.has_working_driver(gpu);
        let mut chips = Vec::new();
        for &cc in &gpu.cc {
            let host = if has_driver {
                Device::on(machine, cc)
            } else {
                Device::newest(cc)
            };
            let container = match &self.installation.container {
                Some(container) if has_driver => Some(container.enter(subject, gpu, host.clone())),
                _ => None,
            };
            let device = container
                .as_ref()
                .map_or(host, |entry| entry.start.device.clone());
            chips.push(Chip {
                assessment: subject.assess(&device),
                device,
                container,
            });
        }
        let of_chip = |chip: &Chip| {
            chip.container
                .as_ref()
                .map_or(chip.assessment.verdict, |entry| entry.verdict)
        };
        let of_code = Verdict::either(chips.iter().map(of_chip));
        let verdict = if self.is_without_cuda(place) {
            Verdict::NoCuda
        } else if !has_driver
            || self.mismatches[place]
                .as_ref()
                .is_some_and(Mismatch::refuses_to_load)
            || self.glibc_obstacle(place, machine).is_some()
        {
            Verdict::Fails
        } else {
            of_code.max(self.load_verdict(place))
        };
        Outcome {
            verdict,
            of_code,
            chips,
        }
    }

    /// The worst verdict of one package over all GPUs. `None` without a GPU.
    pub fn verdict_of(&self, place: usize, machines: &[Machine]) -> Option<Verdict> {
        let mut worst = None;
        for machine in machines {
            for gpu in &machine.gpus {
                worst = worst.max(Some(self.outcome(place, machine, gpu).verdict));
                if worst == Some(Verdict::Fails) {
                    return worst;
                }
            }
        }
        worst
    }

    /// The verdict of the whole installation.
    pub fn verdict(&self, machines: &[Machine]) -> Verdict {
        self.combine(
            machines,
            self.reported
                .iter()
                .filter_map(|&place| self.verdict_of(place, machines)),
        )
    }

    /// The same, from the verdicts of the reported packages.
    pub fn combine(
        &self,
        machines: &[Machine],
        verdicts: impl Iterator<Item = Verdict>,
    ) -> Verdict {
        let has_gpu = machines.iter().any(|machine| !machine.gpus.is_empty());
        let is_all_read = self.installation.unread.is_empty();
        let has_no_cuda =
            self.reported.is_empty() && is_all_read && self.installation.ignored.is_empty()
                || self
                    .reported
                    .iter()
                    .any(|&place| self.is_without_cuda(place));
        let best_possible = if has_no_cuda {
            Verdict::NoCuda
        } else if has_gpu && is_all_read {
            Verdict::Runs
        } else {
            Verdict::Unknown
        };
        let of_loading = self.reported.iter().map(|&place| self.load_verdict(place));
        verdicts.chain(of_loading).fold(best_possible, Verdict::max)
    }

    fn is_without_cuda(&self, place: usize) -> bool {
        let subject = &self.subjects[place];
        match subject.code_kind() {
            _ if !subject.package.unreadable.is_empty() => false,
            CodeKind::CpuOnlyBuild => true,
            CodeKind::Ordinary => self.load_verdict(place).runs(),
            CodeKind::Kernels | CodeKind::NoImages => false,
        }
    }

    /// The oldest driver that serves a package, and starts its container.
    pub fn oldest_driver(&self, place: usize, cc: ComputeCapability) -> Option<DriverVersion> {
        let own = self.subjects[place].oldest_driver(cc)?;
        self.installation
            .container
            .as_ref()
            .and_then(|container| container.oldest_driver(cc))
            .max(Some(own))
    }

    /// A copy of the installation with only what bears on one package, which comes first.
    pub fn around(&self, place: usize) -> Installation {
        let subject = &self.subjects[place];
        let packages = [subject.package]
            .into_iter()
            .chain(subject.neighbours())
            .cloned()
            .collect();
        Installation {
            named: 1,
            container: self.installation.container.clone(),
            ..Installation::of(packages)
        }
    }
}

/// Whether an unreadable file of an installed package leaves its verdict in doubt.
///
/// An ordinary package may ship broken binaries as test data, or have lost files that nobody misses.
pub(crate) fn damage_matters(package: &Package, damage: Damage, is_named_like_code: bool) -> bool {
    if !package.libraries.is_empty() || known::package(&package.name).is_some() {
        return true;
    }
    let needs_cuda = package
        .needs()
        .any(|need| known::vendor_of_wheel(need.name()).is_some());
    let is_about_gpus = needs_cuda
        || package.host_name().is_some()
        || known::vendor_of_wheel(&package.name).is_some();
    // With no compiled code left, nothing shows what the file was for.
    is_named_like_code
        && (is_about_gpus || !package.native || !matches!(damage, Damage::Missing | Damage::Other))
}
