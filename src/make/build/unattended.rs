//! A build as one part of a larger job, such as `fix --build`, which wants the wheels or one error.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::step::render;
use super::{BuildPlan, BuildRequest, Built, Stage, plan_build};
use crate::error::{Context, Error, Result};
use crate::{Machine, Options, files};

/// Readies the toolchain that an extension of the active environment would get, for code that is compiled while it
/// runs. Returns its variables, in which `{NAME}` stands for the value so far. `folder` is for an empty project.
pub(crate) fn toolchain_for_run_time(
    folder: &Path,
    machines: &[Machine],
    options: &Options,
) -> Result<BTreeMap<String, String>> {
    for (name, text) in [
        (
            "setup.py",
            "import torch\nsetup(name='run-time-compiler')\n",
        ),
        ("empty.cu", ""),
    ] {
        files::write_atomically(&folder.join(name), text.as_bytes()).about(folder.display())?;
    }
    let plan = plan_build(
        &folder.to_string_lossy(),
        machines,
        options,
        &BuildRequest::default(),
    )?;
    let (plan, _) = plan.run_with_any_compiler(folder, Some(Stage::Prepare), options)?;
    let mut variables = BTreeMap::new();
    for (name, value) in plan.setup.iter().flat_map(|setup| &setup.variables) {
        let mut value = render(value, str::to_owned, |name| format!("{{{name}}}"));
        // The build's own Python has ninja, and must not hide the user's Python.
        if let ("PATH", [toolkit, programs, rest]) =
            (name.as_str(), &value.split(':').collect::<Vec<_>>()[..])
        {
            value = format!("{toolkit}:{rest}:{programs}");
        }
        variables.insert(name.clone(), value);
    }
    variables.retain(|name, _| !["KERNELFIT_BUILD_GPUS", "MAX_JOBS"].contains(&name.as_str()));
    Ok(variables)
}

impl BuildPlan {
    /// The project's wheel, and then those of any companions.
    pub(crate) fn wheels(&self, output: &Path, options: &Options) -> Result<Vec<PathBuf>> {
        let (_, built) = self.run_with_any_compiler(output, None, options)?;
        Ok(built.wheel.into_iter().chain(built.companions).collect())
    }

    /// Returns the plan that has worked too.
    fn run_with_any_compiler(
        &self,
        output: &Path,
        until: Option<Stage>,
        options: &Options,
    ) -> Result<(Self, Built)> {
        if self.setup.is_none() {
            let cause = self.findings.first().map_or("", |finding| &finding.message);
            return Err(Error::new(format!(
                "{} cannot be built. {cause}",
                self.project
            )));
        }
        let mut plan = self.clone();
        loop {
            let built = plan.run(output, until, options)?;
            if built.failed.is_none() {
                return Ok((plan, built));
            }
            match plan.with_next_compiler(&built, options) {
                Some(next) => plan = next,
                None => return Err(self.failure(&built)),
            }
        }
    }

    fn failure(&self, built: &Built) -> Error {
        let mut message = format!("the build of {} failed", self.project);
        let finding = built.findings.first();
        if let Some(cause) = finding.map(|own| &own.message).or(built.errors.first()) {
            message += &format!(": {}", cause.trim_end_matches('.'));
        }
        if let Some(log) = &built.log {
            message += &format!(". Its log is {}", log.display());
        }
        match finding.and_then(|finding| finding.fixes.first()) {
            Some(fix) => Error::new(message).with_hint(&fix.summary),
            None => Error::new(message),
        }
    }
}
