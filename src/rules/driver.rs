//! What a driver can do for a GPU.

use crate::model::facts::{self, BRANCHES, Branch, TOOLKITS, branch_of, driver_support};
use crate::model::machine::{Jit, Machine};
use crate::model::platform::Os;
use crate::model::version::{ComputeCapability, CudaVersion, DriverVersion, PtxVersion};

/// The first branch that unpacks zstd.
pub(crate) const FIRST_WITH_ZSTD: u32 = 550;

/// One capability under one driver: what every rule is asked about.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Device {
    pub cc: ComputeCapability,
    /// `None` where the number is unknown or says nothing about CUDA.
    pub version: Option<DriverVersion>,
    pub cuda: CudaVersion,
    pub ptx: PtxVersion,
    pub jit: Jit,
}

impl Device {
    /// Under the newest driver that supports `cc`.
    pub fn newest(cc: ComputeCapability) -> Self {
        let last = facts::capability(cc)
            .and_then(|row| row.last_driver)
            .unwrap_or(facts::newest_branch().number);
        Self::with_driver(cc, &DriverVersion::of_branch(last))
    }

    pub fn with_driver(cc: ComputeCapability, driver: &DriverVersion) -> Self {
        let Branch {
            mut cuda,
            mut ptx,
            number,
        } = *branch_of(driver);
        if number == facts::newest_branch().number && driver.branch() >= number + 5 {
            // A driver newer than the tables may know any later toolkit of this major version.
            (cuda.minor, ptx.minor) = (u16::MAX, u16::MAX);
        }
        Self {
            cc,
            version: Some(driver.clone()),
            cuda,
            ptx,
            jit: Jit::Allowed,
        }
    }

    pub fn on(machine: &Machine, cc: ComputeCapability) -> Self {
        // A Jetson's driver number does not follow the branches.
        let version = machine
            .driver
            .as_ref()
            .filter(|_| !facts::is_tegra(cc) && machine.driver_problem.is_none());
        let mut device = version.map_or_else(
            || Self::newest(cc),
            |version| Self::with_driver(cc, version),
        );
        // A live reading beats the table: a forward-compatibility package raises it. Some 430 builds claim
        // 10.2.
        let overrides =
            |live: &CudaVersion| version.is_none() || *live > device.cuda && live.major >= 11;
        if let Some(live) = machine.driver_cuda.filter(overrides) {
            let beyond_tables = live > facts::newest_branch().cuda;
            let ptx = facts::last_branch(|branch| branch.cuda <= live).ptx;
            device = Self {
                version: None,
                cuda: live,
                ptx: if beyond_tables {
                    PtxVersion::new(u16::MAX, 0)
                } else {
                    ptx
                },
                ..device
            };
        }
        Self {
            jit: machine.jit,
            ..device
        }
    }

    /// Every capability that a GPU of `machines` may have.
    pub fn all(machines: &[Machine]) -> Vec<Self> {
        machines
            .iter()
            .flat_map(|machine| {
                machine
                    .gpus
                    .iter()
                    .flat_map(|gpu| &gpu.cc)
                    .map(|&cc| Self::on(machine, cc))
            })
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
pub(crate) fn oldest(
    cc: ComputeCapability,
    os: Os,
    test: impl Fn(&Device) -> bool,
) -> Option<DriverVersion> {
    if facts::is_tegra(cc) {
        return None;
    }
    let floors = TOOLKITS
        .iter()
        .map(|toolkit| toolkit.oldest_driver(os).clone());
    let mut candidates: Vec<_> = BRANCHES
        .iter()
        .map(|branch| DriverVersion::of_branch(branch.number))
        .chain(floors)
        .collect();
    candidates.retain(|driver| driver_support(cc, driver).is_eq());
    // A bare branch stands for its latest build, so it sorts after the exact floors within it.
    candidates.sort_by_key(|driver| {
        (
            driver.branch(),
            *driver == DriverVersion::of_branch(driver.branch()),
            driver.clone(),
        )
    });
    let first = candidates.partition_point(|driver| !test(&Device::with_driver(cc, driver)));
    candidates.into_iter().nth(first)
}

/// The oldest driver that accepts programs built with this CUDA release.
pub(crate) fn for_runtime(cuda: CudaVersion, os: Os) -> Option<&'static DriverVersion> {
    Some(facts::toolkit(cuda)?.oldest_driver(os))
}

/// The first branch that implements all of this CUDA release, its PTX included.
pub(crate) fn implementing(cuda: CudaVersion) -> Option<DriverVersion> {
    BRANCHES
        .iter()
        .find(|branch| branch.cuda >= cuda)
        .map(|branch| DriverVersion::of_branch(branch.number))
}

/// The first branch that compiles this version of PTX.
pub(crate) fn compiling(ptx: PtxVersion) -> Option<DriverVersion> {
    BRANCHES
        .iter()
        .find(|branch| branch.ptx >= ptx)
        .map(|branch| DriverVersion::of_branch(branch.number))
}
