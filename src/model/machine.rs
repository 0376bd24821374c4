//! A machine: its GPUs and driver, however they became known.

use serde::{Deserialize, Serialize};

use super::platform::Platform;
use super::version::{ComputeCapability, CudaVersion, DriverVersion, Release};
use super::{facts, gpu_name};
use crate::error::Result;

/// One GPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Gpu {
    /// Its name.
    pub name: String,
    /// Every compute capability that it may have, ascending. Empty when nothing tells.
    pub cc: Vec<ComputeCapability>,
}

impl Gpu {
    /// Looks up a name as people write it ("1080ti", "Tesla K40") or a capability ("8.6", "sm_86").
    pub fn named(name: &str) -> Result<Self> {
        gpu_name::look_up(name).map(|(name, cc)| Self { name, cc })
    }

    /// The names of its possible hardware generations, such as "Kepler".
    pub fn generations(&self) -> Vec<&'static str> {
        let mut names: Vec<_> = self
            .cc
            .iter()
            .filter_map(|&cc| Some(facts::capability(cc)?.generation))
            .collect();
        names.dedup();
        names
    }
}

/// What the environment tells the driver to do with PTX.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(crate) enum Jit {
    #[default]
    Allowed,
    /// `CUDA_FORCE_PTX_JIT`: machine code is ignored.
    Forced,
    /// `CUDA_DISABLE_PTX_JIT`.
    Disabled,
}

/// A way in which CUDA fails to start although the driver answers.
pub(crate) struct StartFailure {
    pub code: i32,
    reason: &'static str,
    pub error: &'static str,
    pub remedy: &'static str,
}

impl StartFailure {
    /// As a snapshot stores it, in `driver_problem`.
    pub fn problem(&self) -> String {
        format!(
            "the CUDA driver does not start (error {}): {}",
            self.code, self.reason
        )
    }
}

pub(crate) const NO_DEVICE: i32 = 100;

pub(crate) const START_FAILURES: [StartFailure; 6] = [
    StartFailure {
        code: NO_DEVICE,
        reason: "CUDA sees none of the GPUs that the driver lists",
        error: "no CUDA-capable device is detected",
        remedy: "If MIG mode is on, create an instance or turn it off. See that CUDA_VISIBLE_DEVICES names one that exists",
    },
    StartFailure {
        code: 999,
        reason: "its kernel module nvidia_uvm is missing or stuck, as after a suspend",
        error: "CUDA unknown error",
        remedy: "Restart, or as root load that module again: rmmod nvidia_uvm, then modprobe nvidia_uvm",
    },
    StartFailure {
        code: 34,
        reason: "the libcuda that is found is a stub for linking",
        error: "CUDA driver is a stub library",
        remedy: "Take the toolkit's stubs folder off LD_LIBRARY_PATH",
    },
    StartFailure {
        code: 802,
        reason: "the system is not ready",
        error: "system not yet initialized",
        remedy: "Start NVIDIA's Fabric Manager, in the same version as the driver",
    },
    StartFailure {
        code: 803,
        reason: "the libcuda that is found does not match the kernel module",
        error: "system has unsupported display driver / cuda driver combination",
        remedy: "Take any other libcuda, such as one in cuda/compat, off the search path, or restart after a driver update",
    },
    StartFailure {
        code: 804,
        reason: "a forward-compatibility libcuda is found first, and it does not support this GPU",
        error: "forward compatibility was attempted on non supported HW",
        remedy: "Take the cuda/compat folder off the search path, or update the driver",
    },
];

/// GPUs that share a driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Machine {
    /// The GPUs that CUDA programs can see.
    pub gpus: Vec<Gpu>,
    /// GPUs that `CUDA_VISIBLE_DEVICES` hides.
    pub hidden_gpus: Vec<Gpu>,
    /// The driver. With neither this nor `driver_cuda`, the newest that supports each GPU is assumed.
    pub driver: Option<DriverVersion>,
    /// The newest CUDA that the driver says it implements. It says nothing about an installed toolkit.
    pub driver_cuda: Option<CudaVersion>,
    /// Why the driver does not work, if it does not.
    pub driver_problem: Option<String>,
    /// Its operating system and CPU.
    pub platform: Option<Platform>,
    /// Its glibc.
    pub glibc: Option<Release>,
    /// How the GPUs were found, such as "NVML".
    pub found_by: Option<String>,
    pub(crate) jit: Jit,
}

impl Machine {
    /// A machine with these GPUs and this driver.
    pub fn new(gpus: Vec<Gpu>, driver: Option<DriverVersion>) -> Self {
        let mut machine = Self {
            gpus,
            ..Self::default()
        };
        machine.set_driver(driver);
        machine
    }

    /// Whether the driver serves this GPU at all, whatever the code.
    pub(crate) fn has_working_driver(&self, gpu: &Gpu) -> bool {
        let supports = |driver| {
            gpu.cc.is_empty()
                || gpu
                    .cc
                    .iter()
                    .any(|&cc| facts::driver_support(cc, driver).is_eq())
        };
        self.driver_problem.is_none() && self.driver.as_ref().is_none_or(supports)
    }

    /// The machine as something is made for it: each GPU with its usual chip, and without the faults of its
    /// driver and its shell, which no binary would cure.
    pub(crate) fn as_target(&self) -> Self {
        let mut machine = Self {
            jit: Jit::Allowed,
            ..self.clone()
        };
        for gpu in &mut machine.gpus {
            gpu.cc.drain(..gpu.cc.len().saturating_sub(1));
        }
        if !machine
            .gpus
            .iter()
            .all(|gpu| machine.has_working_driver(gpu))
        {
            machine.set_driver(None);
        }
        machine
    }

    /// Replaces the driver, and drops the meanings of an ambiguous name that this driver rules out.
    pub fn set_driver(&mut self, driver: Option<DriverVersion>) {
        (self.driver, self.driver_cuda, self.driver_problem) = (driver, None, None);
        let Some(driver) = &self.driver else { return };
        for gpu in &mut self.gpus {
            let supported = |cc: &ComputeCapability| facts::driver_support(*cc, driver).is_eq();
            if gpu.cc.iter().any(supported) {
                gpu.cc.retain(supported);
            }
        }
    }
}

/// A GPU and the driver that it was judged under.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct JudgedGpu {
    /// Its name.
    pub name: String,
    /// Every compute capability that it may have.
    pub cc: Vec<ComputeCapability>,
    /// Its driver. When unknown, the newest that supports it was assumed.
    pub driver: Option<DriverVersion>,
}

impl JudgedGpu {
    pub(crate) fn all(machines: &[Machine]) -> Vec<Self> {
        machines
            .iter()
            .flat_map(|machine| {
                machine
                    .gpus
                    .iter()
                    .map(move |gpu| Self::new((machine, gpu)))
            })
            .collect()
    }

    /// For work that needs at least one GPU, and the capability of each.
    pub(crate) fn all_known(machines: &[Machine]) -> Result<Vec<Self>> {
        let gpus = Self::all(machines);
        let problem = match gpus.iter().find(|gpu| gpu.cc.is_empty()) {
            Some(gpu) => format!("the compute capability of {} is not known", gpu.name),
            None if gpus.is_empty() => "no NVIDIA GPU was found".to_owned(),
            None => return Ok(gpus),
        };
        Err(crate::Error::new(problem)
            .with_hint("name the GPU, as in --gpu \"GTX 1080 Ti\" or --gpu 6.1"))
    }

    pub(crate) fn new((machine, gpu): (&Machine, &Gpu)) -> Self {
        Self {
            name: gpu.name.clone(),
            cc: gpu.cc.clone(),
            driver: machine.driver.clone(),
        }
    }
}

impl std::fmt::Display for JudgedGpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cc: Vec<_> = self.cc.iter().map(ToString::to_string).collect();
        match self.cc[..] {
            [] => f.write_str(&self.name),
            [only] if self.name == format!("sm_{}", only.number()) => {
                write!(f, "compute capability {only}")
            }
            _ => write!(f, "{} ({})", self.name, cc.join(" or ")),
        }
    }
}
