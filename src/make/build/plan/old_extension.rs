//! What gets an old torch extension through its build unedited: answers for a setup.py that asks for a GPU,
//! a newer C++ standard, and headers with the C++ that torch has removed.

use super::Planner;
use super::setup::{Choices, Places};
use crate::make::build::project::Kind;
use crate::make::build::step::{Action, Stage, Step};

pub(crate) const PLANNED_GPUS: &str = include_str!("../planned_gpus.py");

macro_rules! headers {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../old_torch/", $name)))),+]
    };
}

/// They come first on the include path, and each includes its namesake in torch if there is one. So a file
/// that includes nothing of torch's sees nothing of them.
const HEADERS: [(&str, &str); 9] = headers![
    "ATen/Dispatch.h",
    "c10/util/Exception.h",
    "TH/TH.h",
    "THC/THC.h",
    "THC/THCAtomics.cuh",
    "THC/THCDeviceUtils.cuh",
    "THC/THCGeneral.h",
    "kernelfit/th.h",
    "kernelfit/thc.h"
];

fn headers_folder(places: &Places) -> String {
    format!("{}/old-torch", places.work)
}

impl Planner<'_> {
    /// Windows has no wrappers around the compilers, and MSVC has no `#include_next`.
    fn helps_old_extensions(&self) -> bool {
        self.project.kind == Kind::Extension && !self.builder.is_windows()
    }

    /// `site` is the site-packages folder of the build's own Python, which the trial import does not read.
    pub(super) fn old_extension_steps(
        &self,
        title: &str,
        site: &str,
        places: &Places,
    ) -> Vec<Step> {
        if !self.helps_old_extensions() {
            return Vec::new();
        }
        let write = |path: String, text: &str| {
            let text = text.to_owned();
            Step::new(Stage::Prepare, title, Action::Write { path, text })
        };
        let mut steps = vec![
            write(format!("{site}/kernelfit_planned_gpus.py"), PLANNED_GPUS),
            write(
                format!("{site}/kernelfit_planned_gpus.pth"),
                "import kernelfit_planned_gpus\n",
            ),
        ];
        for (name, text) in HEADERS {
            steps.push(write(format!("{}/{name}", headers_folder(places)), text));
        }
        steps
    }

    /// `planned_gpus.py` reads the first, and the compilers' wrappers the others. An empty one turns its
    /// help off.
    pub(super) fn old_extension_variables(
        &self,
        choices: &Choices,
        places: &Places,
    ) -> Vec<(&'static str, String)> {
        if !self.helps_old_extensions() {
            return Vec::new();
        }
        let gpus: Vec<_> = choices
            .targets
            .real
            .iter()
            .map(ToString::to_string)
            .collect();
        vec![
            ("KERNELFIT_BUILD_GPUS", gpus.join(";")),
            ("KERNELFIT_BUILD_HEADERS", headers_folder(places)),
            (
                "KERNELFIT_BUILD_STANDARD",
                choices.recipe.standard.to_string(),
            ),
        ]
    }
}
