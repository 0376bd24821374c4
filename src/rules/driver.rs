//! What a driver can do for a GPU.

use std::cmp::Ordering;

use crate::model::facts::{self, BRANCHES, Branch, TOOLKITS};
use crate::model::machine::{Jit, Machine};
use crate::model::platform::Os;
use crate::model::version::{ComputeCapability, CudaVersion, DriverVersion, PtxVersion};

/// The first branch that unpacks zstd.
pub(crate) const FIRST_WITH_ZSTD: u32 = 550;

/// One capability under one driver: what every rule is asked about.
#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub cc: ComputeCapability,
    /// `None` where the number is unknown or says nothing about CUDA.
    pub version: Option<DriverVersion>,
    pub cuda: CudaVersion,
    pub ptx: PtxVersion,
    pub jit: Jit,
}

/// Whether `driver` is too old for the GPU (`Less`), has dropped it (`Greater`), or supports it.
pub(crate) fn support(cc: ComputeCapability, driver: &DriverVersion) -> Ordering {
    let Some(row) = facts::capability(cc).filter(|row| !row.tegra) else { return Ordering::Equal };
    // Windows builds of a branch run past its number: 474 is of branch 470.
    let branch = branch_of(driver).number;
    match (row.first_driver, row.last_driver) {
        (Some(first), _) if driver.branch() < first => Ordering::Less,
        (_, Some(last)) if branch > last => Ordering::Greater,
        _ => Ordering::Equal,
    }
}

fn branch_of(driver: &DriverVersion) -> &'static Branch {
    facts::last_branch(|branch| branch.number <= driver.branch())
}

impl Device {
    /// Under the newest driver that supports `cc`.
    pub fn newest(cc: ComputeCapability) -> Self {
        let last =
            facts::capability(cc).and_then(|row| row.last_driver).unwrap_or(facts::newest_branch().number);
        Self::with_driver(cc, &DriverVersion::of_branch(last))
    }

    pub fn with_driver(cc: ComputeCapability, driver: &DriverVersion) -> Self {
        let Branch { mut cuda, mut ptx, number } = *branch_of(driver);
        if number == facts::newest_branch().number && driver.branch() >= number + 5 {
            // A driver newer than the tables may know any later toolkit of this major version.
            (cuda.minor, ptx.minor) = (u16::MAX, u16::MAX);
        }
        Self { cc, version: Some(driver.clone()), cuda, ptx, jit: Jit::Allowed }
    }

    pub fn on(machine: &Machine, cc: ComputeCapability) -> Self {
        // A Jetson's driver number does not follow the branches.
        let version =
            machine.driver.as_ref().filter(|_| !facts::is_tegra(cc) && machine.driver_problem.is_none());
        let mut device = version.map_or_else(|| Self::newest(cc), |version| Self::with_driver(cc, version));
        // A live reading beats the table: a forward-compatibility package raises it. Some 430 builds claim 10.2.
        let overrides = |live: &CudaVersion| version.is_none() || *live > device.cuda && live.major >= 11;
        if let Some(live) = machine.driver_cuda.filter(overrides) {
            let beyond_tables = live > facts::newest_branch().cuda;
            let ptx = facts::last_branch(|branch| branch.cuda <= live).ptx;
            device = Self {
                version: None,
                cuda: live,
                ptx: if beyond_tables { PtxVersion::new(u16::MAX, 0) } else { ptx },
                ..device
            };
        }
        Self { jit: machine.jit, ..device }
    }

    /// Every capability that a GPU of `machines` may have.
    pub fn all(machines: &[Machine]) -> Vec<Self> {
        machines
            .iter()
            .flat_map(|machine| machine.gpus.iter().flat_map(|gpu| &gpu.cc).map(|&cc| Self::on(machine, cc)))
            .collect()
    }

    /// Whether the driver accepts programs built with this CUDA release.
    pub fn accepts_runtime(&self, cuda: CudaVersion, os: Os) -> bool {
        match (&self.version, facts::toolkit(cuda)) {
            (Some(version), Some(toolkit)) => version.meets(toolkit.oldest_driver(os)),
            // Minor-version compatibility began with 11.0.
            _ if cuda.major >= 11 => self.cuda.major >= cuda.major,
            _ => self.cuda >= cuda,
        }
    }

    pub fn unpacks_zstd(&self) -> bool {
        self.cuda >= facts::last_branch(|branch| branch.number <= FIRST_WITH_ZSTD).cuda
    }
}

/// The oldest driver for `cc` that passes `test`, which every newer one must pass too.
pub(crate) fn oldest(cc: ComputeCapability, os: Os, test: impl Fn(&Device) -> bool) -> Option<DriverVersion> {
    if facts::is_tegra(cc) {
        return None;
    }
    let floors = TOOLKITS.iter().map(|toolkit| toolkit.oldest_driver(os).clone());
    let mut candidates: Vec<_> =
        BRANCHES.iter().map(|branch| DriverVersion::of_branch(branch.number)).chain(floors).collect();
    candidates.retain(|driver| support(cc, driver).is_eq());
    // A bare branch stands for its latest build, so it sorts after the exact floors within it.
    candidates.sort_by_key(|driver| {
        (driver.branch(), *driver == DriverVersion::of_branch(driver.branch()), driver.clone())
    });
    let first = candidates.partition_point(|driver| !test(&Device::with_driver(cc, driver)));
    candidates.into_iter().nth(first)
}
