//! Words for a container whose runtime may refuse to start it, or lend it a newer driver library.

use super::driver::update;
use super::package::Suspect;
use crate::rules::container::{Certainty, Entry};
use crate::rules::driver::{Device, implementing};
use crate::{Code, CudaVersion, Finding, Gpu, Severity};

pub(crate) fn finding(suspect: &Suspect, gpu: &Gpu, entry: &Entry) -> Option<Finding> {
    let name = &gpu.name;
    if entry.depends_on_brand {
        let message = format!(
            "With this driver, the image starts or runs only on some brands of GPU, and the name {name} \
             does not tell which it is."
        );
        let finding = Finding::new(Code::NeedMoreInfo, Severity::Error, name, message);
        return Some(finding.fix(
            "Name the GPU in full, as in --gpu \"Tesla T4\", or update the driver",
            None,
        ));
    }
    let outside = suspect.subject().assess(&entry.host).verdict;
    match entry.start.refusal {
        Some(((variable, value), Certainty::Sure)) => {
            return Some(refusal(variable, value, &entry.host, outside.runs()));
        }
        Some(((variable, _), Certainty::Doubt)) => {
            let message = format!("Whether the host meets the image's {variable} is not known.");
            let finding = Finding::new(Code::NeedMoreInfo, Severity::Error, variable, message);
            return Some(finding.fix(
                "Give the driver's version with --driver, or start the image there",
                None,
            ));
        }
        None => {}
    }
    let compat = suspect
        .judge
        .installation
        .container
        .as_ref()?
        .compat
        .as_ref()?;
    if entry.start.uses_compat && outside > entry.verdict {
        let message = format!(
            "On {name} it depends on the image's forward-compatibility libraries, of driver {compat}."
        );
        return Some(Finding::note("cuda-compat", message));
    }
    if !entry.start.compat_misleads || !entry.verdict.runs() {
        return None;
    }
    let message = format!(
        "The image holds the forward-compatibility libraries of driver {compat}, which serve data-centre \
         GPUs only. Some container runtimes load them on {name} all the same."
    );
    let finding = Finding::new(Code::Caveat, Severity::Warning, "cuda-compat", message)
        .symptom("forward compatibility was attempted on non supported HW");
    Some(finding.fix("If so, remove /usr/local/cuda/compat from the image", None))
}

fn refusal(variable: &str, value: &str, host: &Device, runs_anyway: bool) -> Finding {
    let first = value.split_whitespace().next().unwrap_or_default();
    let message = format!(
        "The image's {variable} asks for {first}, and this driver has CUDA {}. NVIDIA's older container hook \
         refuses to start it. With CDI, the default from its toolkit 1.18 on, it starts.",
        host.cuda
    );
    let mut finding = Finding::new(Code::DriverTooOld, Severity::Error, variable, message).symptom(
        &format!("nvidia-container-cli: requirement error: unsatisfied condition: {first}"),
    );
    if let Some(cuda) = first
        .strip_prefix("cuda>=")
        .and_then(|cuda| cuda.parse::<CudaVersion>().ok())
        && Device::newest(host.cc).cuda >= cuda
        && let Some(driver) = implementing(cuda)
    {
        finding = finding.with_fix(update(Some(driver), &[host.cc]));
    }
    if runs_anyway {
        finding.fix(
            "Or start it with -e NVIDIA_DISABLE_REQUIRE=1, as this code runs on the driver that is there",
            None,
        )
    } else {
        finding.fix("Use an image for an older CUDA", None)
    }
}
