//! The GPUs that something is to be compiled for, and the words for a toolkit that cannot serve them.

use crate::error::Result;
use crate::model::facts::{self, TOOLKITS, Toolkit};
use crate::rules::driver::Device;
use crate::rules::targets::{Targets, closest};
use crate::rules::toolkit::knowing;
use crate::words::{list, range_in_words, toolkit_range};
use crate::{Code, ComputeCapability, Finding, JudgedGpu, Machine, Platform, Severity};

pub(crate) struct Demand {
    pub gpus: Vec<JudgedGpu>,
    /// Each GPU's usual capability, under its driver.
    pub devices: Vec<Device>,
    platform: Platform,
    ptx: bool,
}

impl Demand {
    pub fn new(machines: &[Machine], ptx: bool) -> Result<Self> {
        let gpus = JudgedGpu::all_known(machines)?;
        let devices = machines
            .iter()
            .flat_map(|machine| {
                machine.gpus.iter().filter_map(|gpu| Some(Device::on(machine, *gpu.cc.last()?)))
            })
            .collect();
        let platform = machines.iter().find_map(|machine| machine.platform).unwrap_or(Platform::HOST);
        Ok(Self { gpus, devices, platform, ptx })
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
        Targets::choose(&self.gpus.iter().map(|gpu| &gpu.cc[..]).collect::<Vec<_>>(), known, self.ptx)
    }

    pub fn is_exact(&self, toolkit: &Toolkit) -> bool {
        self.targets(toolkit).is_some_and(|targets| targets.inexact == 0)
    }

    pub fn driver_accepts(&self, toolkit: &Toolkit) -> bool {
        self.devices.iter().all(|device| device.accepts_runtime(toolkit.version, self.platform.os()))
    }

    /// The toolkits that compile for all the GPUs, oldest first.
    pub fn compiling(&self) -> impl DoubleEndedIterator<Item = &'static Toolkit> {
        TOOLKITS.iter().filter(|toolkit| self.targets(toolkit).is_some())
    }

    /// Those of them whose programs the drivers accept.
    pub fn serving(&self) -> impl DoubleEndedIterator<Item = &'static Toolkit> {
        self.compiling().filter(|toolkit| self.driver_accepts(toolkit))
    }

    /// The GPUs that pass `test`, each kind once.
    pub fn names(&self, test: impl Fn(&Device) -> bool) -> String {
        let mut names: Vec<_> = Vec::new();
        for (gpu, _) in self.gpus.iter().zip(&self.devices).filter(|(_, device)| test(device)) {
            names.extend(Some(gpu.to_string()).filter(|name| !names.contains(name)));
        }
        list(names, "and")
    }

    /// Why `toolkit`, or else every toolkit, cannot compile for all the GPUs.
    pub fn refusal(&self, toolkit: Option<&Toolkit>) -> Finding {
        let error = |message| Finding::new(Code::ToolkitLacksArch, Severity::Error, "nvcc", message);
        let serving = range_in_words(TOOLKITS.iter().filter(|toolkit| self.is_exact(toolkit)))
            .or_else(|| range_in_words(self.compiling()));
        if let (Some(toolkit), Some(serving)) = (toolkit, serving) {
            let lacking = self.names(|device| closest(device.cc, &toolkit.targets).is_none());
            return error(format!("CUDA {} cannot compile for {lacking}.", toolkit.version))
                .symptom("Unsupported gpu architecture")
                .fix(format!("Use {serving}. `kernelfit build` fetches such a toolkit by itself"), None);
        }
        let all = self.capabilities();
        let (oldest, newest) = (all[0], all[all.len() - 1]);
        let needs = |cc| {
            let range =
                toolkit_range(&[cc]).unwrap_or_else(|| format!("a CUDA before {}", TOOLKITS[0].version));
            format!("{} needs {range}", self.names(|device| device.cc == cc))
        };
        let Some(last) = knowing(&[oldest]).next_back().filter(|_| oldest != newest) else {
            return error(format!("No known toolkit serves: {}.", needs(oldest)));
        };
        let (reach, last) = (last.targets.last().unwrap_or(&oldest), last.version);
        error(format!("No single toolkit compiles for all of these GPUs: {}, and {}.", needs(oldest), needs(newest)))
            .fix("Make one build for the old GPUs and one for the new", None)
            .fix(
                format!("Or use CUDA {last} with --gpu {reach} --ptx in place of the new GPUs, whose driver then compiles the PTX"),
                None,
            )
    }

    pub fn driver_refusal(&self, toolkit: &Toolkit) -> Finding {
        let message = format!(
            "Code built with CUDA {} needs driver {} or newer, which {} does not have.",
            toolkit.version,
            toolkit.oldest_driver(self.platform.os()),
            self.names(|device| !device.accepts_runtime(toolkit.version, self.platform.os()))
        );
        let finding = Finding::new(Code::DriverTooOld, Severity::Error, "driver", message)
            .symptom("CUDA driver version is insufficient for CUDA runtime version");
        match range_in_words(self.serving()) {
            Some(range) => finding.fix(format!("Update the driver, or use {range}"), None),
            None => finding.fix("Update the driver", None),
        }
    }

    /// Where the targets are not simply the GPUs' capabilities.
    pub fn caveats(&self, toolkit: &Toolkit, targets: &Targets) -> Vec<Finding> {
        let mut notes = Vec::new();
        for gpu in &self.gpus {
            let mut note = |message| {
                notes.extend(Some(Finding::note(&gpu.name, message)).filter(|new| !notes.contains(new)))
            };
            for &cc in &gpu.cc {
                match closest(cc, &targets.real) {
                    None => note(format!(
                        "The {} was also sold with a {cc} chip, which CUDA {} leaves out. `kernelfit gpus` on that machine tells which it has.",
                        gpu.name, toolkit.version
                    )),
                    Some(target) if facts::renamed(target) != cc => {
                        note(format!(
                            "CUDA {} has no target {cc}. Machine code for {target} runs on it too.",
                            toolkit.version
                        ));
                    }
                    Some(_) => {}
                }
            }
        }
        notes
    }
}
