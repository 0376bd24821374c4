//! A build as one part of a larger job, such as `fix --build`, which wants the wheels or one error.

use std::path::{Path, PathBuf};

use super::{BuildPlan, Built};
use crate::Options;
use crate::error::{Error, Result};

impl BuildPlan {
    /// The project's wheel, and then those of any companions.
    pub(crate) fn wheels(&self, output: &Path, options: &Options) -> Result<Vec<PathBuf>> {
        if self.setup.is_none() {
            let cause = self.findings.first().map_or("", |finding| &finding.message);
            return Err(Error::new(format!(
                "{} cannot be built. {cause}",
                self.project
            )));
        }
        let mut plan = self.clone();
        loop {
            let built = plan.run(output, None, options)?;
            if built.failed.is_none() {
                return Ok(built.wheel.into_iter().chain(built.companions).collect());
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
