//! Words for a toolkit that cannot serve the GPUs that something is to be compiled for.

use crate::model::facts::{self, TOOLKITS, Toolkit};
use crate::report::words::{range_in_words, toolkit_range};
use crate::rules::compile::CompileTargets;
use crate::rules::driver::Device;
use crate::rules::targets::{Targets, closest};
use crate::rules::toolkit::knowing;
use crate::words::list;
use crate::{Code, Finding, Severity};

impl CompileTargets {
    /// The GPUs that pass `test`, each kind once.
    pub fn names(&self, test: impl Fn(&Device) -> bool) -> String {
        let mut names: Vec<_> = Vec::new();
        for (gpu, _) in self
            .gpus
            .iter()
            .zip(&self.devices)
            .filter(|(_, device)| test(device))
        {
            names.extend(Some(gpu.to_string()).filter(|name| !names.contains(name)));
        }
        list(names, "and")
    }

    /// Why `toolkit`, or else every toolkit, cannot compile for all the GPUs.
    pub fn refusal(&self, toolkit: Option<&Toolkit>) -> Finding {
        let error =
            |message| Finding::new(Code::ToolkitLacksArch, Severity::Error, "nvcc", message);
        let serving = range_in_words(TOOLKITS.iter().filter(|toolkit| self.is_exact(toolkit)))
            .or_else(|| range_in_words(self.compiling()));
        if let (Some(toolkit), Some(serving)) = (toolkit, serving) {
            let lacking = self.names(|device| closest(device.cc, &toolkit.targets).is_none());
            return error(format!(
                "CUDA {} cannot compile for {lacking}.",
                toolkit.version
            ))
            .symptom("Unsupported gpu architecture")
            .fix(
                format!("Use {serving}. `kernelfit build` fetches such a toolkit by itself"),
                None,
            );
        }
        let all = self.capabilities();
        let oldest = all[0];
        let newest = all[all.len() - 1];
        let needs = |cc| {
            let range = toolkit_range(&[cc])
                .unwrap_or_else(|| format!("a CUDA before {}", TOOLKITS[0].version));
            format!("{} needs {range}", self.names(|device| device.cc == cc))
        };
        let Some(last) = knowing(&[oldest]).next_back().filter(|_| oldest != newest) else {
            return error(format!("No known toolkit serves: {}.", needs(oldest)));
        };
        let reach = last.targets.last().unwrap_or(&oldest);
        let last = last.version;
        let old = needs(oldest);
        let new = needs(newest);
        let with_ptx = format!(
            "Or use CUDA {last} with --gpu {reach} --ptx in place of the new GPUs, whose driver then \
             compiles the PTX"
        );
        error(format!(
            "No single toolkit compiles for all of these GPUs: {old}, and {new}."
        ))
        .fix("Make one build for the old GPUs and one for the new", None)
        .fix(with_ptx, None)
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
        let finding = finding.with_fix(self.driver_update(toolkit));
        match range_in_words(self.serving()) {
            Some(range) => finding.fix(format!("Or use {range}"), None),
            None => finding,
        }
    }

    /// The fix that makes the drivers accept what `toolkit` builds.
    pub fn driver_update(&self, toolkit: &Toolkit) -> crate::Fix {
        super::driver::update(
            Some(toolkit.oldest_driver(self.platform.os()).clone()),
            &self.capabilities(),
        )
    }

    /// Where the targets are not simply the GPUs' capabilities.
    pub fn caveats(&self, toolkit: &Toolkit, targets: &Targets) -> Vec<Finding> {
        let mut notes = Vec::new();
        for gpu in &self.gpus {
            let mut note = |message| {
                notes.extend(
                    Some(Finding::note(&gpu.name, message)).filter(|new| !notes.contains(new)),
                )
            };
            for &cc in &gpu.cc {
                match closest(cc, &targets.real) {
                    None => note(format!(
                        "The {} was also sold with a {cc} chip, which CUDA {} leaves out. `kernelfit gpus` \
                         on that machine tells which it has.",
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
