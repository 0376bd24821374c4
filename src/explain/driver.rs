//! Causes that lie in the driver, or in there being no GPU to see.

use super::case::Case;
use super::diagnose::{ask, error};
use super::facts::{Fact, Place, Symptom};
use super::{kernels, toolchain};
use crate::model::facts::branch_of;
use crate::report::action::Action;
use crate::report::findings::driver::{trouble, update};
use crate::rules::driver::{self, Device};
use crate::{Code, ComputeCapability, CudaVersion, Finding};

pub(super) fn half_updated() -> Finding {
    let message = "The driver's libraries and its loaded kernel module are of different versions, as after an update.";
    let last_resort = "If it stays, remove all NVIDIA driver packages and install one version. In a \
                       container, remove its cuda-compat package";
    error(Code::DriverBroken, "driver", message)
        .fix("Restart the machine", "sudo reboot".to_owned())
        .fix(last_resort, None)
}

/// `version` is that of the PTX, if the message names it.
pub(super) fn ptx_too_new(case: &Case, version: &str) -> Finding {
    let current = case.machine().driver.as_ref().map(branch_of);
    let by_ptx = version.parse().ok().and_then(driver::compiling);
    let needed = by_ptx.or_else(|| driver::implementing(case.runtime().or(case.toolkit())?));
    let needed =
        needed.filter(|needed| current.is_none_or(|current| current.number < needed.branch()));
    let update = update(needed, &case.capabilities());
    if !version.is_empty() && current.is_none() {
        let message = format!(
            "PTX version {version} is newer than what compiles it: the driver, or an old ptxas on PATH."
        );
        return error(Code::PtxTooNew, "driver", message)
            .with_fix(update)
            .fix(
                "If the program runs ptxas itself, see which one it finds",
                "ptxas --version".to_owned(),
            );
    }
    let ceiling = current
        .map(|branch| format!(", which stops at CUDA {}", branch.cuda))
        .unwrap_or_default();
    let message = format!(
        "The program has no machine code for this GPU, and its PTX is from a newer CUDA than the \
         driver{ceiling}."
    );
    toolchain::add_rebuild_fix(
        error(Code::PtxTooNew, "driver", message).with_fix(update),
        case,
        "Or compile it",
    )
}

/// Whether the text shows a driver that accepts programs of this CUDA.
fn is_accepted(case: &Case, cuda: CudaVersion) -> bool {
    let machine = case.machine();
    // The answer is the same for every GPU.
    let device = Device::on(&machine, ComputeCapability::new(7, 5));
    (machine.driver.is_some() || machine.driver_cuda.is_some())
        && device.accepts_runtime(cuda, case.platform().os())
}

/// Whether nothing in the text shows a driver that refuses programs of this CUDA.
pub(super) fn may_accept(case: &Case, cuda: CudaVersion) -> bool {
    let machine = case.machine();
    machine.driver.is_none() && machine.driver_cuda.is_none() || is_accepted(case, cuda)
}

/// `required` is the CUDA that the message asks for, if it names one.
pub(super) fn too_old(case: &Case, required: &str) -> Finding {
    if let Some(finding) = kernels::from_versions(case)
        .into_iter()
        .find(|own| own.code == Code::DriverTooOld)
    {
        return finding;
    }
    let is_recent = is_accepted(case, CudaVersion::new(12, 0)) && case.runtime().is_none();
    if required.is_empty() && is_recent && case.has(&Fact::Place(Place::Docker)) {
        let message = "The driver is recent, so the container probably does not have it. Without any driver, CUDA says the same.";
        return error(Code::DriverBroken, "container", message)
            .likely()
            .fix(
                "Start the container with --gpus all, and see that nvidia-smi works inside it",
                None,
            )
            .fix(
                "If it does, the image is for a newer CUDA: update the driver",
                None,
            );
    }
    if required.is_empty() && case.runtime().is_some_and(|cuda| is_accepted(case, cuda)) {
        let message = "The driver is new enough for this CUDA, so the program does not reach it: its \
                       library is missing, stale or hidden by a container.";
        let finding = error(Code::DriverBroken, "driver", message).likely();
        return finding.fix(
            "See which one is loaded",
            "ldconfig -p | grep libcuda.so".to_owned(),
        );
    }
    let mut message =
        "The driver is older than the CUDA that the program was built with.".to_owned();
    let cuda = required
        .parse()
        .ok()
        .or(case.runtime())
        .or(case.toolkit())
        .filter(|&cuda| !is_accepted(case, cuda));
    let floor = cuda.and_then(|cuda| driver::for_runtime(cuda, case.platform().os()));
    if let (Some(cuda), Some(floor)) = (cuda, floor) {
        message += &format!(" CUDA {cuda} needs driver {floor} or newer.");
    }
    let finding = error(Code::DriverTooOld, "driver", message)
        .with_fix(update(floor.cloned(), &case.capabilities()));
    match case.mentioned_host() {
        Some(host) => {
            let mut finding = super::releases::add_install_fixes(finding, host, case);
            // A newer driver breaks nothing, and another release than the unknown one may.
            if case.host_release().is_none() {
                finding
                    .fixes
                    .sort_by_key(|fix| !matches!(fix.action, Action::UpdateDriver(_)));
            }
            finding
        }
        None => finding.fix("Or install a build for an older CUDA", None),
    }
}

pub(super) fn other_maker(case: &Case) -> Option<Finding> {
    if !case.machine().gpus.is_empty() || !case.has(&Fact::OtherMaker) {
        return None;
    }
    let finding = error(
        Code::NoGpu,
        "hardware",
        "That GPU is not NVIDIA's, and CUDA runs on no other.",
    );
    Some(finding.fix("Run on the CPU, or use a build for that maker's GPUs", None))
}

pub(super) fn no_gpu_in_sight(case: &Case, symptom: Symptom) -> Finding {
    let machine = case.machine();
    if let Some(finding) = machine
        .gpus
        .iter()
        .find_map(|gpu| trouble(&machine, gpu))
        .or_else(|| other_maker(case))
    {
        return finding;
    }
    if symptom == Symptom::Unavailable {
        let who = case.host().unwrap_or("The program");
        let message = format!(
            "{who} sees no GPU. A CPU-only build, an old driver and a missing driver all look like this."
        );
        return ask(message, case);
    }
    let look = "kernelfit gpus".to_owned();
    if symptom == Symptom::DeadDriver || symptom == Symptom::NoDriver && !machine.gpus.is_empty() {
        let message = "The NVIDIA driver is missing, not loaded, or out of the program's reach.";
        return error(Code::DriverBroken, "driver", message)
            .fix("Restart, then see what the machine says about its driver", look)
            .fix(
                "In Docker, start the container with --gpus all. With Secure Boot, sign the kernel module",
                None,
            );
    }
    let message = "The program sees no GPU: there is none, it is hidden, or its driver is missing.";
    let advice =
        "See what it can see. CUDA_VISIBLE_DEVICES, a container or a job scheduler may hide one";
    error(Code::NoGpu, "machine", message)
        .likely()
        .fix(advice, look)
}
