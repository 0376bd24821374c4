//! A machine as text.

use std::path::Path;

use kernelfit::{Gpu, Machine};

use super::{BAD, BOLD, DIM, PLAIN, Page, joined};

fn gpu(page: &mut Page, gpu: &Gpu, remark: &str) {
    let capability = match gpu.cc[..] {
        [] => ": compute capability unknown".to_owned(),
        _ => format!(
            ": compute capability {} ({})",
            joined(&gpu.cc, " or "),
            gpu.generations().join(" or ")
        ),
    };
    page.line(&[(&gpu.name, BOLD), (&capability, PLAIN), (remark, DIM)]);
}

pub fn machine(page: &mut Page, machine: &Machine, saved_to: Option<&Path>) {
    machine
        .gpus
        .iter()
        .for_each(|visible| gpu(page, visible, ""));
    machine
        .hidden_gpus
        .iter()
        .for_each(|hidden| gpu(page, hidden, ", hidden by CUDA_VISIBLE_DEVICES"));
    if machine.gpus.is_empty() && machine.hidden_gpus.is_empty() {
        page.prose(
            ("", PLAIN),
            "No NVIDIA GPU was found. Name one with --gpu \"GTX 1080 Ti\" or --gpu 6.1.",
            PLAIN,
        );
    }
    if machine.gpus.iter().any(|gpu| gpu.cc.len() > 1) {
        page.prose(
            ("", PLAIN),
            "Several chips were sold under that name. `lspci | grep -i nvidia` shows which you have.",
            PLAIN,
        );
    }
    let driver = [
        machine
            .driver
            .as_ref()
            .map(|version| format!("Driver {version}")),
        machine
            .driver_cuda
            .map(|cuda| format!("implements CUDA {cuda}")),
    ];
    if driver.iter().any(Option::is_some) {
        let subject = if driver[0].is_none() {
            "The driver "
        } else {
            ""
        };
        page.line(&[
            (subject, PLAIN),
            (&joined(driver.iter().flatten(), " "), PLAIN),
        ]);
    }
    machine
        .driver_problem
        .iter()
        .for_each(|problem| page.prose(("The driver does not work: ", BAD), problem, PLAIN));
    machine
        .found_by
        .iter()
        .for_each(|way| page.line(&[(&format!("Found by {way}."), DIM)]));
    saved_to
        .iter()
        .for_each(|path| page.line(&[(&format!("Saved to {}.", path.display()), PLAIN)]));
}
