//! Words for a driver that is missing or wrong, whatever the code.

use std::cmp::Ordering;

use crate::model::facts;
use crate::model::machine::START_FAILURES;
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter};
use crate::words::list;
use crate::{Code, ComputeCapability, DriverVersion, Finding, Fix, Gpu, Machine, Severity};

/// The fix of a newer driver: `oldest` or later, within what still supports these GPUs.
pub(crate) fn update(oldest: Option<DriverVersion>, gpus: &[ComputeCapability]) -> Fix {
    let mut summary = "Update the NVIDIA driver".to_owned();
    if let Some(oldest) = &oldest {
        summary += &format!(" to {oldest} or newer");
    }
    if let Some(last) = gpus
        .iter()
        .filter_map(|&cc| facts::capability(cc)?.last_driver)
        .min()
    {
        summary += &format!(", up to branch {last}, the last for this GPU");
    }
    if gpus.iter().any(|&cc| facts::is_tegra(cc)) {
        summary = "Update JetPack".to_owned();
    }
    Fix::new(Action::UpdateDriver(oldest), summary, None)
}

pub(crate) fn no_gpu(machines: &[Machine], printer: &CommandPrinter) -> Finding {
    const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
    let hidden: Vec<_> = machines
        .iter()
        .flat_map(|machine| &machine.hidden_gpus)
        .map(|gpu| &gpu.name)
        .collect();
    let finding = if !hidden.is_empty() {
        let message = format!("{VARIABLE} hides every GPU: {}.", list(hidden, "and"));
        let unset = printer.print(&Command::Unset(vec![VARIABLE.into()]));
        Finding::new(Code::NoGpu, Severity::Error, VARIABLE, message)
            .symptom("no CUDA-capable device is detected")
            .with_fix(Fix::new(Action::Unset, "Remove the setting", unset))
    } else if let Some(problem) = machines
        .iter()
        .find_map(|machine| machine.driver_problem.as_ref())
    {
        Finding::new(
            Code::DriverBroken,
            Severity::Error,
            "driver",
            format!("No GPU can be seen: {problem}."),
        )
    } else {
        Finding::new(
            Code::NoGpu,
            Severity::Error,
            "machine",
            "No NVIDIA GPU was found on this machine.",
        )
    };
    finding.fix(
        "Name the GPU to check for, as in --gpu \"GTX 1080 Ti\" or --gpu 6.1",
        None,
    )
}

/// A driver that cannot serve this GPU.
pub(crate) fn trouble(machine: &Machine, gpu: &Gpu) -> Option<Finding> {
    if machine.has_working_driver(gpu) {
        return None;
    }
    let row = gpu.cc.last().and_then(|&cc| facts::capability(cc));
    let summary = match row.map(|row| (row.first_driver, row.last_driver)) {
        Some((_, Some(last))) => {
            format!(
                "Install the NVIDIA driver of branch {last}, the last for this GPU, and restart"
            )
        }
        Some((Some(first), _)) => format!("Install NVIDIA driver {first} or newer, and restart"),
        _ => "Install the NVIDIA driver, and restart".to_owned(),
    };
    let install = Fix::new(Action::UpdateDriver(None), summary, None);
    if let Some(problem) = &machine.driver_problem {
        let message = format!("No CUDA program can use {}: {problem}.", gpu.name);
        let finding = Finding::new(Code::DriverBroken, Severity::Error, "driver", message);
        // The driver is there, and what stops CUDA has a remedy of its own.
        if let Some(failure) = START_FAILURES
            .iter()
            .find(|failure| *problem == failure.problem())
        {
            return Some(finding.symptom(failure.error).fix(failure.remedy, None));
        }
        return Some(
            finding
                .symptom("Found no NVIDIA driver on your system")
                .with_fix(install),
        );
    }
    let driver = machine.driver.as_ref()?;
    let (code, relation) = match facts::driver_support(*gpu.cc.last()?, driver) {
        Ordering::Equal => return None,
        Ordering::Less => (Code::DriverTooOld, "is older than"),
        Ordering::Greater => (Code::DriverTooNew, "no longer supports"),
    };
    let finding = Finding::new(
        code,
        Severity::Error,
        "driver",
        format!("Driver {driver} {relation} the {}.", gpu.name),
    );
    Some(
        finding
            .symptom("no CUDA-capable device is detected")
            .with_fix(install),
    )
}
