//! `check`: from what the user names to a report with its fixes.

use std::ffi::OsStr;

use crate::error::Result;
use crate::model::installation::Installation;
use crate::report::merge::merged;
use crate::solve::as_installer;
use crate::sources::open::Sources;
use crate::sources::target::Target;
use crate::{
    Code, Finding, JudgedGpu, Machine, Options, Report, Severity, TargetKind, Verdict, fixes,
};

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
    let found = installations(targets, machines, options)?;
    let mut platforms = Vec::new();
    for machine in machines.iter().filter(|machine| !machine.gpus.is_empty()) {
        platforms.extend(
            machine
                .platform
                .filter(|platform| !platforms.contains(platform)),
        );
    }
    let chooses_wheels = found
        .iter()
        .all(|installation| installation.kind == TargetKind::Requirements);
    if platforms.len() < 2 || options.platform.is_some() || !chooses_wheels {
        return Ok(fixes::advise(&found, machines));
    }

    // Each platform installs its own wheels. A machine that states none goes with the first.
    let mut parts = Vec::new();
    for &platform in &platforms {
        let (mut own, mut places, mut next) = (Vec::new(), Vec::new(), 0);
        for machine in machines {
            if machine.platform.unwrap_or(platforms[0]) == platform {
                own.push(machine.clone());
                places.extend(next..next + machine.gpus.len());
            }
            next += machine.gpus.len();
        }
        parts.push((
            fixes::advise(&installations(targets, &own, options)?, &own),
            places,
        ));
    }
    Ok(merged(parts, JudgedGpu::all(machines)).expect("there are several platforms"))
}

/// What `targets` stand for, read.
pub(crate) fn installations(
    targets: &[impl AsRef<OsStr>],
    machines: &[Machine],
    options: &Options,
) -> Result<Vec<Installation>> {
    let (sources, mut installations) = (Sources::new(options, machines), Vec::new());
    for target in Target::parse_all(targets, options)? {
        installations.extend(sources.installations(&target, as_installer::installation)?);
    }
    Ok(installations)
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
