//! torchvision and torchaudio, which `build` makes too where the user's own do not work beside a new torch.

use std::path::{Path, PathBuf};

use super::project::Kind;
use super::{BuildRequest, Built, Setup, plan_build};
use crate::error::Result;
use crate::report::command::Command;
use crate::{Code, Finding, Options, Severity};

pub(super) struct Companion {
    pub name: &'static str,
    pub kind: Kind,
    /// Its repository, under PyTorch's organisation.
    pub repository: &'static str,
    /// Folders that only its source has.
    pub signs: &'static [&'static str],
    /// Fails unless its compiled part loads, which an import alone may only warn about.
    pub program: &'static str,
}

pub(super) static ALL: [Companion; 2] = [
    Companion {
        name: "torchvision",
        kind: Kind::Torchvision,
        repository: "vision",
        signs: &["torchvision/csrc"],
        program: "import torch, torchvision; torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)",
    },
    Companion {
        name: "torchaudio",
        kind: Kind::Torchaudio,
        repository: "audio",
        signs: &["torchaudio/csrc", "src/libtorchaudio"],
        program: "import torchaudio",
    },
];

pub(super) fn named(name: &str) -> Option<&'static Companion> {
    ALL.iter().find(|companion| companion.name == name)
}

impl Setup {
    /// Builds a companion against the new torch, which `environment` holds. A failure leaves torch's wheel as
    /// it is.
    pub(super) fn build_companion(
        &self,
        name: &str,
        environment: &Path,
        output: &Path,
        options: &Options,
    ) -> Result<PathBuf, Box<Finding>> {
        let asked = &self.inner.request;
        let request = BuildRequest {
            settings: Default::default(),
            lean: false,
            ..asked.clone()
        };
        let options = Options {
            env: Some(environment.to_owned()),
            ..options.clone()
        };
        options.report_step(
            &format!("Your {name} does not work beside it, so that is built too"),
            0,
            0,
        );
        let built =
            plan_build(name, &self.inner.machines, &options, &request).and_then(|plan| match plan
                .setup
            {
                Some(_) => plan.run(output, None, &options),
                None => Ok(Built {
                    errors: plan
                        .findings
                        .into_iter()
                        .map(|finding| finding.message)
                        .collect(),
                    ..Built::default()
                }),
            });
        let cause = match built {
            Ok(Built {
                wheel: Some(wheel), ..
            }) => return Ok(wheel),
            Ok(built) => built
                .errors
                .into_iter()
                .chain(built.failed)
                .next()
                .unwrap_or_default(),
            Err(error) => error.to_string(),
        };
        let message = format!(
            "Your {name} does not work beside this torch, and building another failed: {cause}"
        );
        let command = Command::run("kernelfit build")
            .with(name)
            .with_gpus(self.capabilities.clone());
        Err(Box::new(
            Finding::new(Code::BuildTool, Severity::Warning, name, message).fix(
                "Install the new torch, and then build it",
                command.to_string(),
            ),
        ))
    }
}
