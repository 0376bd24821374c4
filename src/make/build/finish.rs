//! The end of a build: check, label, and say how to install.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::run::Runner;
use super::{BuildPlan, Built, Setup};
use crate::error::{Context, Error, Result};
use crate::files::{self, children, name_of};
use crate::make::repack::{self, RECORD_NAME, install, with_local};
use crate::model::installation::Installation;
use crate::model::package::Package;
use crate::model::platform::Os;
use crate::model::wheel_name::WheelName;
use crate::report::assemble::judge;
use crate::sources::bundle;
use crate::sources::wheel::Wheel;
use crate::{Code, Finding, Machine, Severity, TargetKind, Verdict};

/// The file in which `trial.py` leaves a [`Trial`].
pub(super) const TRIAL_OUTCOME: &str = "trial.json";

/// What the import in a fresh environment showed.
#[derive(Default, Deserialize)]
struct Trial {
    imported: Vec<String>,
    warnings: Vec<String>,
    /// The user's packages that do not work beside the wheel.
    failing_companions: Vec<String>,
}

impl Setup {
    pub(super) fn finish(&self, runner: &mut Runner, output: &Path) -> Result<Built> {
        let work = Path::new(&self.folder);
        let project = &self.inner.project;
        let made = children(&work.join("dist"))
            .into_iter()
            .find(|path| name_of(path).ends_with(".whl"));
        let Some(made) = made else {
            return Err(Error::new(format!(
                "the build ended without a wheel: see {}",
                runner.log_path.display()
            )));
        };
        let wheel = Wheel::at(&made)?;
        let name = repack::name_of(&wheel)?;
        let name = WheelName {
            version: with_local(&name.version, &self.label),
            ..name
        };
        let options = runner.options;
        let path = output.join(name.file_name());
        let file = repack::relabel(&wheel, &name, HashMap::new(), &self.inner.record, &path)?;
        options.report_step("Check the wheel", 0, 0);
        let machines: Vec<_> = self.inner.machines.iter().map(Machine::as_target).collect();
        let package = bundle::Bundle::Wheel(Wheel::at(file.path())?).inventory(false)?;
        let toolkit_note = self.needs_toolkit(&package);
        let report = judge(
            &[Installation::new(
                path.display().to_string(),
                TargetKind::Archive,
                vec![package],
            )],
            &machines,
        );
        if !report.verdict.runs() {
            let findings = match report.verdict {
                Verdict::NoCuda => {
                    let message = "The project's build left its CUDA code out.";
                    let advice = "Find its switch for CUDA, and pass it with --set NAME=VALUE. Some \
                                  projects ask torch for a GPU and must be built beside one";
                    vec![
                        Finding::new(Code::NoGpuCode, Severity::Error, &project.name, message)
                            .fix(advice, None),
                    ]
                }
                _ => super::watch::causes(&report),
            };
            let failed = format!(
                "Check the wheel: its verdict is {}, so it is withheld",
                report.verdict
            );
            return Ok(Built {
                failed: Some(failed),
                findings,
                report: Some(report),
                ..Built::default()
            });
        }
        files::keep_as(file, &path).about(path.display())?;
        let trial = std::fs::read(work.join(TRIAL_OUTCOME)).unwrap_or_default();
        let trial: Trial = serde_json::from_slice(&trial).unwrap_or_default();
        let mut findings: Vec<_> = toolkit_note.into_iter().collect();
        for warning in trial.warnings {
            let message = format!("In a fresh environment, {warning}");
            findings.push(Finding::new(
                Code::BuildTool,
                Severity::Warning,
                &project.name,
                message,
            ));
        }
        let mut companions = Vec::new();
        for name in &trial.failing_companions {
            match self.build_companion(name, &work.join("trial"), output, options) {
                Ok(wheel) => companions.push(wheel),
                Err(finding) => findings.push(*finding),
            }
        }
        let wheels: Vec<_> = [&path].into_iter().chain(&companions).cloned().collect();
        let (install, notes) = install::advice(&wheels, options)?;
        findings.extend(notes);
        Ok(Built {
            wheel: Some(path),
            companions,
            imported: trial.imported,
            install: Some(install),
            report: Some(report),
            findings,
            ..Built::default()
        })
    }

    /// On Windows a wheel is not made to stand alone. There an extension gets NVIDIA's libraries from its
    /// torch.
    fn needs_toolkit(&self, package: &Package) -> Option<Finding> {
        let mut needed: Vec<_> = package
            .libraries
            .iter()
            .flat_map(|library| &library.needed)
            .filter(|name| !name.starts_with("nvcuda."))
            .collect();
        needed.sort();
        let message = format!(
            "The wheel does not hold {}. It needs those of CUDA {} wherever it is installed.",
            crate::words::list(&needed, "and"),
            self.tools[0].version
        );
        (self.inner.platform.os() == Os::Windows
            && !needed.is_empty()
            && !self.inner.project.is_built_against_torch())
        .then(|| Finding::note(&package.name, message))
    }
}

impl BuildPlan {
    /// The wheel in `output` that was built from the same source, versions and flags.
    pub fn done_in(&self, output: &Path) -> Option<PathBuf> {
        let key = &self.setup.as_ref()?.inner.record["build"]["key"];
        let record = |path: &Path| {
            serde_json::from_str::<serde_json::Value>(
                &Wheel::at(path).ok()?.info(RECORD_NAME).ok()??,
            )
            .ok()
        };
        let mut wheels = children(output)
            .into_iter()
            .filter(|path| name_of(path).ends_with(".whl"));
        wheels.find(|path| record(path).is_some_and(|record| record["build"]["key"] == *key))
    }
}
