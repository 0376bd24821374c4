//! This machine: its GPUs, driver and toolkits. Snapshots carry the same description elsewhere.

pub(crate) mod command;
pub(crate) mod modules;
#[allow(unsafe_code)]
#[cfg_attr(target_family = "wasm", path = "machine/no_nvidia.rs")]
pub(crate) mod nvidia;
pub(crate) mod script;
pub(crate) mod shell;
mod smi;
pub(crate) mod snapshot;
mod sysfs;
pub(crate) mod toolkits;
mod visible;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::files::variable;
use crate::model::machine::{Jit, NO_DEVICE, START_FAILURES, StartFailure};
use crate::{ComputeCapability, CudaVersion, DriverVersion, Gpu, Machine, Platform};
use std::time::Duration;

/// What one way of looking found.
#[derive(Debug, Default)]
struct Reading {
    cards: Vec<Card>,
    driver: Option<DriverVersion>,
    cuda: Option<CudaVersion>,
    /// Why no program could use the cards that it found.
    problem: Option<String>,
}

#[derive(Clone, Debug)]
struct Card {
    gpu: Gpu,
    uuid: String,
    /// The PCI device id, which settles an ambiguous name.
    device_id: Option<u16>,
}

impl Card {
    /// The capability that the driver states, or else the chip's, or else all that the name may mean.
    fn new(name: &str, cc: Option<ComputeCapability>, device_id: Option<u16>, uuid: &str) -> Self {
        use crate::model::facts::{chip_capability, pci_chip};
        let cc = cc.or_else(|| chip_capability(pci_chip(device_id?)?));
        let cc = cc.map_or_else(
            || Gpu::named(name).map(|gpu| gpu.cc).unwrap_or_default(),
            |cc| vec![cc],
        );
        Self {
            gpu: Gpu {
                name: name.trim().to_owned(),
                cc,
            },
            uuid: uuid.to_owned(),
            device_id,
        }
    }
}

/// `Err` is a driver that is there and does not work. `Ok(None)` is a tool that is not there.
type Attempt = Result<Option<Reading>, String>;

/// The ways to ask the driver.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Nvml,
    Smi,
    DriverApi,
}

impl Way {
    fn name(self) -> &'static str {
        match self {
            Self::Nvml => "NVML",
            Self::Smi => "nvidia-smi",
            Self::DriverApi => "the driver API",
        }
    }

    fn ask(self) -> Attempt {
        patiently(match self {
            Self::Nvml => nvidia::nvml,
            Self::Smi => smi::read,
            Self::DriverApi => nvidia::driver_api,
        })
    }
}

/// The first way that finds a GPU, or else the driver's first complaint.
fn ask_the_driver(ways: [Way; 3]) -> Result<(Way, Reading), Option<String>> {
    let mut complaint = None;
    for way in ways {
        match way.ask() {
            Ok(Some(reading)) if !reading.cards.is_empty() => return Ok((way, reading)),
            Ok(_) => log::debug!("{} shows no GPU", way.name()),
            Err(problem) => complaint = complaint.or(Some(problem)),
        }
    }
    Err(complaint)
}

/// A wedged driver never returns from a call, and then no other way of asking it does either.
fn patiently(attempt: fn() -> Attempt) -> Attempt {
    within(command::PATIENCE, attempt)
}

/// Without persistence mode, a sound machine with many GPUs may take this long to start CUDA.
const START_PATIENCE: Duration = Duration::from_secs(120);

fn within(limit: Duration, attempt: fn() -> Attempt) -> Attempt {
    static IS_WEDGED: AtomicBool = AtomicBool::new(false);
    let silent = || {
        Err(format!(
            "the driver gives no answer within {} seconds",
            limit.as_secs()
        ))
    };
    if IS_WEDGED.load(Ordering::Relaxed) {
        return silent();
    }
    let (sender, receiver) = std::sync::mpsc::channel();
    if std::thread::Builder::new()
        .spawn(move || sender.send(attempt()))
        .is_err()
    {
        return attempt();
    }
    receiver.recv_timeout(limit).unwrap_or_else(|_| {
        IS_WEDGED.store(true, Ordering::Relaxed);
        silent()
    })
}

impl Machine {
    /// This machine. Finding no GPU is no error.
    pub fn detect() -> Self {
        let root = Path::new(if crate::files::uses_system_cuda() {
            "/"
        } else {
            "/nonexistent"
        });
        let tegra = sysfs::tegra(root);
        // Older Jetsons have no NVML. Elsewhere the driver API comes last, because it hides some GPUs and is
        // slow to start.
        let mut ways = [Way::Nvml, Way::Smi, Way::DriverApi];
        if tegra.is_some() {
            ways.rotate_right(1);
        }
        let answer = ask_the_driver(ways);
        // The driver API has applied CUDA_VISIBLE_DEVICES already.
        let obeys_variable = matches!(answer, Ok((Way::DriverApi, _)));
        let mut sees_none = false;
        let (mut problem, way, mut reading) = match (answer, tegra) {
            (Ok((way, mut reading)), _) => {
                if way != Way::DriverApi && reading.problem.is_none() {
                    let start = within(START_PATIENCE, nvidia::try_to_start);
                    sees_none = matches!(start, Ok(Some(_)));
                    reading.problem = start.err();
                }
                // The version of a library that does not start says nothing about the driver.
                reading.cuda.take_if(|_| reading.problem.is_some());
                (reading.problem.clone(), way.name(), reading)
            }
            (Err(_), Some(reading)) => (None, "the device tree", reading),
            (Err(complaint), None) => {
                let (reading, problem) = sysfs::pci(root, complaint);
                (problem, "PCI ids", reading)
            }
        };
        sysfs::settle_ambiguous(root, &mut reading.cards);

        let (gpus, hidden_gpus) = visible::split(
            reading.cards,
            std::env::var("CUDA_VISIBLE_DEVICES")
                .ok()
                .filter(|_| !obeys_variable),
        );
        // CUDA_VISIBLE_DEVICES does not account for it, as with MIG mode on and no instance.
        if sees_none && !gpus.is_empty() {
            let failure = START_FAILURES
                .iter()
                .find(|failure| failure.code == NO_DEVICE);
            problem = failure.map(StartFailure::problem);
        }
        let found_by = (!gpus.is_empty() || !hidden_gpus.is_empty()).then(|| way.to_owned());
        let mut machine = Self::new(gpus, reading.driver);
        (
            machine.hidden_gpus,
            machine.driver_cuda,
            machine.driver_problem,
        ) = (hidden_gpus, reading.cuda, problem);
        Self {
            platform: Some(Platform::host()),
            glibc: nvidia::glibc(),
            found_by,
            jit: jit_setting(),
            ..machine
        }
    }
}

fn jit_setting() -> Jit {
    let is_on = |name: &str| {
        variable(name)
            .or_else(|| variable(&name.replace("_PTX", "")))
            .is_some_and(|value| value.trim() == "1")
    };
    if is_on("CUDA_FORCE_PTX_JIT") {
        Jit::Forced
    } else if is_on("CUDA_DISABLE_PTX_JIT") {
        Jit::Disabled
    } else {
        Jit::Allowed
    }
}
