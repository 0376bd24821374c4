//! A package's verdict inside a container, whose runtime may refuse to start it or lend it a newer driver library.

use super::finding::{Code, Finding, Severity};
use crate::model::facts;
use crate::rules::container::{Certainty, Container, Start};
use crate::rules::driver::Device;
use crate::rules::package::Subject;
use crate::{Gpu, Verdict};

/// How the container changes the answer for one capability of a GPU.
pub(super) struct Inside {
    /// The device to explain the code's own verdict with.
    pub device: Device,
    /// The verdict, where the container decides it.
    pub verdict: Option<Verdict>,
    pub findings: Vec<Finding>,
}

pub(super) fn inside(container: &Container, subject: &Subject, gpu: &Gpu, host: &Device) -> Inside {
    let outcome = |start: &Start| match start.refusal {
        Some((_, Certainty::Sure)) => Verdict::Fails,
        Some((_, Certainty::Doubt)) => subject.assess(&start.device).verdict.max(Verdict::Unknown),
        None => subject.assess(&start.device).verdict,
    };
    let mut starts: Vec<_> =
        container.starts(gpu, host).into_iter().map(|start| (outcome(&start), start)).collect();
    starts.sort_by_key(|(outcome, _)| *outcome);
    let verdict = Verdict::either(starts.iter().map(|(outcome, _)| *outcome));
    let place = starts.iter().position(|(outcome, _)| *outcome == verdict);
    let (is_split, (_, start)) = (place.is_none(), starts.swap_remove(place.unwrap_or(0)));

    let error = |code, culprit: &str, message: String| Finding::new(code, Severity::Error, culprit, message);
    let compat = container.compat.as_ref().map(ToString::to_string).unwrap_or_default();
    let finding = match start.refusal {
        _ if is_split => Some(
            error(Code::NeedMoreInfo, &gpu.name, format!("With this driver, the image starts or runs only on some brands of GPU, and the name {} does not tell which it is.", gpu.name))
                .fix("Name the GPU in full, as in --gpu \"Tesla T4\", or update the driver", None),
        ),
        Some(((name, value), Certainty::Sure)) => {
            let first = value.split_whitespace().next().unwrap_or_default();
            let cuda = first.strip_prefix("cuda>=").and_then(|cuda| cuda.parse::<crate::CudaVersion>().ok());
            let branch = cuda.and_then(|cuda| facts::BRANCHES.iter().find(|branch| branch.cuda >= cuda && Device::newest(host.cc).cuda >= cuda));
            let finding = error(Code::DriverTooOld, name, format!("The container will not start: its {name} asks for {first}, and this driver has CUDA {}.", host.cuda))
                .symptom(&format!("nvidia-container-cli: requirement error: unsatisfied condition: {first}"));
            let finding = branch.into_iter().fold(finding, |finding, branch| finding.fix(format!("Update the NVIDIA driver to {} or newer", branch.number), None));
            Some(match subject.assess(host).verdict.runs() {
                true => finding.fix("Or start it with -e NVIDIA_DISABLE_REQUIRE=1, as this code runs on the driver that is there", None),
                false => finding.fix("Use an image for an older CUDA", None),
            })
        }
        Some(((name, _), Certainty::Doubt)) => Some(
            error(Code::NeedMoreInfo, name, format!("Whether the host meets the image's {name} is not known.")).fix("Give the driver's version with --driver, or start the image there", None),
        ),
        None if start.uses_compat && subject.assess(host).verdict > verdict => {
            Some(Finding::note("cuda-compat", format!("On {} it depends on the image's forward-compatibility libraries, of driver {compat}.", gpu.name)))
        }
        None if start.compat_misleads && verdict.runs() => {
            let message = format!("The image holds the forward-compatibility libraries of driver {compat}, which serve data-centre GPUs only. Some container runtimes load them on {} all the same.", gpu.name);
            let finding = Finding::new(Code::Caveat, Severity::Warning, "cuda-compat", message).symptom("forward compatibility was attempted on non supported HW");
            Some(finding.fix("If so, remove /usr/local/cuda/compat from the image", None))
        }
        None => None,
    };
    Inside {
        verdict: (is_split || start.refusal.is_some()).then_some(verdict),
        device: start.device,
        findings: finding.into_iter().collect(),
    }
}
