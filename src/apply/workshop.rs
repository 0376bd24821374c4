//! The last resorts, `--retarget` and `--build`: wheels that are made here, in place of the installed ones.

use std::path::{Path, PathBuf};

use super::{FixRequest, PackageChange};
use crate::error::{Error, Result};
use crate::make::build::{BuildPlan, BuildRequest, plan_build};
use crate::make::retarget::{RetargetPlan, RetargetRequest, plan_retarget};
use crate::model::installation::Installation;
use crate::model::known::normalise;
use crate::report::action::Action;
use crate::{Finding, Machine, Options, Report};

pub(super) enum Job {
    Retarget(Box<RetargetPlan>),
    Build(Box<BuildPlan>),
}

/// One job for each package that fails. Empty unless all of them can be mended so.
pub(super) fn jobs(
    report: &Report,
    before: &Installation,
    machines: &[Machine],
    options: &Options,
    request: &FixRequest,
    may_replace: &dyn Fn(&str) -> Result<bool>,
) -> Result<Vec<(PackageChange, Job)>> {
    let mut jobs = Vec::new();
    for (place, own) in report.packages.iter().enumerate() {
        // One that only waits for its host has no cause of its own.
        let has_a_cause =
            |finding: &Finding| finding.package == Some(place) && finding.cause.is_some();
        if own.results.iter().all(|result| !result.verdict.is_no())
            || !report.findings.iter().any(has_a_cause)
        {
            continue;
        }
        let Some((package, version)) = before.named(&own.name).zip(own.version.as_ref()) else {
            return Ok(Vec::new());
        };
        // Both start from what the index has under that name.
        if !may_replace(&normalise(&own.name))? {
            return Ok(Vec::new());
        }
        let fixes = report
            .findings
            .iter()
            .filter(|finding| finding.package == Some(place))
            .flat_map(|finding| &finding.fixes);
        let actions: Vec<_> = fixes.map(|fix| &fix.action).collect();
        let mut job = None;
        if request.retarget
            && package.published
            && actions
                .iter()
                .any(|action| matches!(action, Action::Retarget { .. }))
        {
            let wanted = RetargetRequest {
                with_dependencies: true,
                ..RetargetRequest::default()
            };
            let plan = plan_retarget(
                format!("{}=={version}", own.name).as_ref(),
                machines,
                options,
                &wanted,
            )?;
            job = plan.verdict.runs().then(|| {
                (
                    "it is retargeted here, which no GPU has confirmed",
                    Job::Retarget(Box::new(plan)),
                )
            });
        }
        if job.is_none()
            && request.build
            && let Some(release) = package.release()
        {
            let plan = plan_build(
                &format!("{}=={release}", own.name),
                machines,
                options,
                &BuildRequest::default(),
            )?;
            job = plan.setup.is_some().then(|| {
                (
                    "it is compiled here, which may take hours",
                    Job::Build(Box::new(plan)),
                )
            });
        }
        let Some((reason, job)) = job else {
            return Ok(Vec::new());
        };
        jobs.push((
            PackageChange::new(
                &normalise(&own.name),
                Some(version.clone()),
                Some(version.clone()),
                reason.to_owned(),
            ),
            job,
        ));
    }
    Ok(jobs)
}

impl Job {
    /// The wheels that it has written into `folder`.
    pub fn run(&self, folder: &Path, options: &Options) -> Result<Vec<PathBuf>> {
        let (wheels, findings) = match self {
            Self::Retarget(plan) => plan
                .run(folder, options)
                .map(|done| (done.outputs, done.findings))?,
            Self::Build(plan) => return plan.wheels(folder, options),
        };
        if wheels.is_empty() {
            return Err(Error::new(format!(
                "no wheel was made. {}",
                findings.first().map_or("", |finding| &finding.message)
            )));
        }
        Ok(wheels)
    }
}
