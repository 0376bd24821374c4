//! `check`: from what the user names to a report with its fixes.

mod source_only;

use std::ffi::OsStr;

#[cfg(not(target_family = "wasm"))]
use crate::apply::{FixRequest, Repair, plan_fix};
use crate::error::Result;
use crate::model::installation::Installation;
use crate::model::requirement::Requirement;
use crate::plan::print::Offered;
use crate::plan::{NoPlan, Request, advice, catalog, ways};
use crate::project::manifest::{self, Manifest};
use crate::report::merge::merged;
use crate::sources::open::Sources;
use crate::sources::planning::{Origins, stand_in};
use crate::sources::target::Target;
use crate::{Code, Finding, JudgedGpu, Machine, Options, Report, Severity, TargetKind, Verdict};

/// The page has no environments to mend.
#[cfg(target_family = "wasm")]
type Repair = ();

/// Says whether `targets` run on every GPU of `machines`.
///
/// A target is a file, a folder, a wheel or conda package, the address of one, a Python environment, a
/// container image (`-` reads one from standard input), or a requirement such as `torch==2.5.1`.
/// With no target, the active Python environment is checked.
pub fn check(
    targets: &[impl AsRef<OsStr>],
    machines: &[Machine],
    options: &Options,
) -> Result<Report> {
    Ok(check_and_plan(targets, machines, options)?.0)
}

/// The same, with the plan of `fix` for an environment whose first fix it is.
pub fn check_and_plan(
    targets: &[impl AsRef<OsStr>],
    machines: &[Machine],
    options: &Options,
) -> Result<(Report, Option<Repair>)> {
    judge(
        &Found::read(targets, machines, options)?,
        targets,
        machines,
        options,
    )
}

/// The report on what `targets` were found to be.
pub(super) fn judge(
    found: &Found,
    targets: &[impl AsRef<OsStr>],
    machines: &[Machine],
    options: &Options,
) -> Result<(Report, Option<Repair>)> {
    let mut platforms = Vec::new();
    for machine in machines.iter().filter(|machine| !machine.gpus.is_empty()) {
        platforms.extend(
            machine
                .platform
                .filter(|platform| !platforms.contains(platform)),
        );
    }
    let chooses_wheels = found
        .installations
        .iter()
        .all(|installation| installation.kind == TargetKind::Requirements);
    if platforms.len() < 2 || options.platform.is_some() || !chooses_wheels {
        return Ok(found.report(machines));
    }

    // Each platform installs its own wheels. A machine that states none goes with the first.
    let mut parts = Vec::new();
    for &platform in &platforms {
        let mut own = Vec::new();
        let mut places = Vec::new();
        let mut next = 0;
        for machine in machines {
            if machine.platform.unwrap_or(platforms[0]) == platform {
                own.push(machine.clone());
                places.extend(next..next + machine.gpus.len());
            }
            next += machine.gpus.len();
        }
        parts.push((Found::read(targets, &own, options)?.report(&own).0, places));
    }
    let report = merged(parts, JudgedGpu::all(machines)).expect("there are several platforms");
    Ok((report, None))
}

/// What the targets stand for.
#[derive(Default)]
pub(super) struct Found {
    pub installations: Vec<Installation>,
    /// For each, the options with the environment or the indexes that it names itself.
    options: Vec<Options>,
    /// The requirements that were named.
    roots: Vec<Requirement>,
    is_on_paper: bool,
}

impl Found {
    /// An installation that is not to be changed, so that its plan is on paper.
    pub fn of(installation: Installation, options: &Options) -> Self {
        Self {
            installations: vec![installation],
            options: vec![options.clone()],
            is_on_paper: true,
            roots: Vec::new(),
        }
    }

    pub fn read(
        targets: &[impl AsRef<OsStr>],
        machines: &[Machine],
        options: &Options,
    ) -> Result<Self> {
        let sources = Sources::new(options, machines);
        let mut found = Self::default();
        for target in Target::parse_all(targets, options)? {
            found.installations.extend(sources.installations(&target)?);
            let mut own = options.clone();
            let is_a_list = found
                .installations
                .last()
                .is_some_and(|last| last.kind == TargetKind::Requirements);
            let list = match &target {
                Target::Environment(environment) => {
                    own.env = Some(environment.location());
                    None
                }
                Target::Requirements(roots) => {
                    found.roots.extend_from_slice(roots);
                    None
                }
                Target::Manifest(path) => Some(path.clone()),
                Target::Folder(path) if is_a_list => manifest::of_project(path),
                _ => None,
            };
            if let Some(path) = list
                && let Some(manifest) =
                    Manifest::read(&path, options, &sources.want_for(&path)?)?.pop()
            {
                own = manifest.options;
            }
            found.options.resize(found.installations.len(), own);
        }
        Ok(found)
    }

    pub fn report(&self, machines: &[Machine]) -> (Report, Option<Repair>) {
        let mut repair = None;
        let mut report = advice::advise(&self.installations, machines, &mut |place| {
            let installation = &self.installations[place];
            let options = &self.options[place];
            #[cfg(not(target_family = "wasm"))]
            if installation.kind == TargetKind::Environment && !self.is_on_paper {
                let request = FixRequest {
                    dry_run: true,
                    only_reads: true,
                    ..FixRequest::default()
                };
                if let Ok(plan) = plan_fix(machines, options, &request) {
                    let offered = plan.offered();
                    repair = Some(plan.repair)
                        .filter(|_| offered.is_some() && self.installations.len() == 1);
                    return offered;
                }
            }
            let asks_the_index = installation.kind == TargetKind::Requirements || self.is_on_paper;
            plan_on_paper(installation, asks_the_index, machines, options)
        });
        for installation in &self.installations {
            source_only::add_findings(&mut report, &self.roots, installation, machines);
        }
        (report, repair)
    }
}

/// The plan for what is not installed here. A file or an image has no index to ask.
fn plan_on_paper(
    installation: &Installation,
    asks_the_index: bool,
    machines: &[Machine],
    options: &Options,
) -> Option<Offered> {
    let request = Request::to_mend(installation, machines);
    let (request, outcome) = if asks_the_index && !options.no_deps {
        match Origins::of(options).plan(request) {
            (request, Err(NoPlan::Failed(error))) => stand_in(request, error),
            answer => answer,
        }
    } else {
        ways::here_or_elsewhere(request, &catalog::plan)
    };
    outcome.ok()?.offered(&request)
}

/// Why `check --native` fails, if it does.
pub fn only_ptx(report: &Report) -> Option<Finding> {
    let needs_jit = |gpu: &usize| {
        report
            .packages
            .iter()
            .any(|package| package.results[*gpu].verdict == Verdict::RunsJit)
    };
    let gpus: Vec<_> = (0..report.gpus.len()).filter(needs_jit).collect();
    let names = crate::words::list(gpus.iter().map(|&gpu| &report.gpus[gpu]), "and");
    let message = format!("--native asks for machine code, and there is only PTX for {names}");
    (!gpus.is_empty()).then(|| Finding {
        gpus,
        ..Finding::new(Code::ArchMissing, Severity::Error, "--native", message)
    })
}
