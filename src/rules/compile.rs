//! The GPUs that something is to be compiled for, and the toolkits that can do that.

use super::driver::Device;
use super::targets::Targets;
use crate::error::Result;
use crate::model::facts::{TOOLKITS, Toolkit};
use crate::{ComputeCapability, CudaVersion, JudgedGpu, Machine, Platform};

pub(crate) struct CompileTargets {
    pub gpus: Vec<JudgedGpu>,
    /// Each GPU's usual capability, under its driver.
    pub devices: Vec<Device>,
    pub platform: Platform,
    ptx: bool,
}

impl CompileTargets {
    pub fn new(machines: &[Machine], ptx: bool) -> Result<Self> {
        let gpus = JudgedGpu::all_known(machines)?;
        let devices = machines
            .iter()
            .flat_map(|machine| {
                machine
                    .gpus
                    .iter()
                    .filter_map(|gpu| Some(Device::on(machine, *gpu.cc.last()?)))
            })
            .collect();
        let platform = machines
            .iter()
            .find_map(|machine| machine.platform)
            .unwrap_or(Platform::host());
        Ok(Self {
            gpus,
            devices,
            platform,
            ptx,
        })
    }

    pub fn capabilities(&self) -> Vec<ComputeCapability> {
        let mut all: Vec<_> = self.devices.iter().map(|device| device.cc).collect();
        all.sort();
        all.dedup();
        all
    }

    pub fn targets(&self, toolkit: &Toolkit) -> Option<Targets> {
        self.targets_among(&toolkit.targets)
    }

    pub fn targets_among(&self, known: &[ComputeCapability]) -> Option<Targets> {
        Targets::choose(
            &self.gpus.iter().map(|gpu| &gpu.cc[..]).collect::<Vec<_>>(),
            known,
            self.ptx,
        )
    }

    pub fn is_exact(&self, toolkit: &Toolkit) -> bool {
        self.targets(toolkit)
            .is_some_and(|targets| targets.inexact == 0)
    }

    pub fn driver_accepts(&self, toolkit: &Toolkit) -> bool {
        self.devices
            .iter()
            .all(|device| device.accepts_runtime(toolkit.version, self.platform.os()))
    }

    /// The toolkits that compile for all the GPUs, oldest first.
    pub fn compiling(&self) -> impl DoubleEndedIterator<Item = &'static Toolkit> {
        TOOLKITS
            .iter()
            .filter(|toolkit| self.targets(toolkit).is_some())
    }

    /// Those of them whose programs the drivers accept.
    pub fn serving(&self) -> impl DoubleEndedIterator<Item = &'static Toolkit> {
        self.compiling()
            .filter(|toolkit| self.driver_accepts(toolkit))
    }

    /// Ranks a toolkit, and greater is better. `host` is the CUDA of the package that the code must load
    /// beside.
    pub fn preference(&self, toolkit: &Toolkit, host: Option<CudaVersion>) -> impl Ord + use<> {
        let has_every_target = self
            .devices
            .iter()
            .all(|device| toolkit.targets.contains(&device.cc));
        (
            host == Some(toolkit.version),
            self.is_exact(toolkit),
            self.driver_accepts(toolkit),
            has_every_target,
            // CUDA 12 runs on more drivers than 13, and compiles more old code.
            toolkit.version.major == 12,
            toolkit.version,
        )
    }
}
