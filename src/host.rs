//! This machine: its GPUs, driver and toolkits. Snapshots carry the same description elsewhere.

pub(crate) mod command;
#[allow(unsafe_code)]
#[cfg_attr(target_family = "wasm", path = "host/no_nvidia.rs")]
pub(crate) mod nvidia;
mod smi;
pub(crate) mod snapshot;
mod sysfs;
pub(crate) mod toolkits;
mod visible;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::files::variable;
use crate::model::machine::Jit;
use crate::{ComputeCapability, CudaVersion, DriverVersion, Gpu, Machine, Platform};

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
        let cc = cc.map_or_else(|| Gpu::named(name).map(|gpu| gpu.cc).unwrap_or_default(), |cc| vec![cc]);
        Self { gpu: Gpu { name: name.trim().to_owned(), cc }, uuid: uuid.to_owned(), device_id }
    }
}

/// `Err` is a driver that is there and does not work. `Ok(None)` is a tool that is not there.
type Attempt = Result<Option<Reading>, String>;
type Way = (&'static str, fn() -> Attempt);

/// A wedged driver never returns from a call, and then no other way of asking it does either.
fn patiently(attempt: fn() -> Attempt) -> Attempt {
    static IS_WEDGED: AtomicBool = AtomicBool::new(false);
    let silent = || Err("the driver gives no answer within 20 seconds".into());
    if IS_WEDGED.load(Ordering::Relaxed) {
        return silent();
    }
    let (sender, receiver) = std::sync::mpsc::channel();
    if std::thread::Builder::new().spawn(move || sender.send(attempt())).is_err() {
        return attempt();
    }
    receiver.recv_timeout(command::PATIENCE).unwrap_or_else(|_| {
        IS_WEDGED.store(true, Ordering::Relaxed);
        silent()
    })
}

impl Machine {
    /// This machine. Finding no GPU is no error.
    pub fn detect() -> Self {
        let root = Path::new("/");
        let tegra = sysfs::tegra(root);
        // Older Jetsons have no NVML. Elsewhere the driver API comes last, because it hides some GPUs and is slow to start.
        let mut ways: [Way; 3] =
            [("NVML", nvidia::nvml), ("nvidia-smi", smi::read), ("the driver API", nvidia::driver_api)];
        if tegra.is_some() {
            ways.rotate_right(1);
        }
        let mut complaint = None;
        let mut by_driver = ways.into_iter().filter_map(|(way, attempt)| {
            let reading = patiently(attempt).unwrap_or_else(|problem| {
                complaint.get_or_insert(problem);
                None
            });
            reading.filter(|reading| !reading.cards.is_empty()).map(|reading| (way, reading))
        });
        let (problem, (way, mut reading)) = match (by_driver.next(), tegra) {
            (Some((way, reading)), _) => (reading.problem.clone(), (way, reading)),
            (None, Some(reading)) => (None, ("the device tree", reading)),
            (None, None) => {
                let (reading, problem) = sysfs::pci(root, complaint);
                (problem, ("PCI ids", reading))
            }
        };
        sysfs::settle_ambiguous(root, &mut reading.cards);

        let obeys_variable = way == "the driver API";
        let (gpus, hidden_gpus) = visible::split(
            reading.cards,
            std::env::var("CUDA_VISIBLE_DEVICES").ok().filter(|_| !obeys_variable),
        );
        let found_by = (!gpus.is_empty() || !hidden_gpus.is_empty()).then(|| way.to_owned());
        let mut machine = Self::new(gpus, reading.driver);
        (machine.hidden_gpus, machine.driver_cuda, machine.driver_problem) =
            (hidden_gpus, reading.cuda, problem);
        Self {
            platform: Some(Platform::HOST),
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
    match () {
        () if is_on("CUDA_FORCE_PTX_JIT") => Jit::Forced,
        () if is_on("CUDA_DISABLE_PTX_JIT") => Jit::Disabled,
        () => Jit::Allowed,
    }
}
