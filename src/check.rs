//! `check`: from evidence and machines to a report, with its findings in words.

mod container;
mod context;
mod explain_code;
mod explain_package;
pub(crate) mod finding;
mod judge;
pub(crate) mod offer;
pub(crate) mod report;
pub(crate) mod scene;

pub(crate) use context::driver_trouble;

pub(crate) use judge::{judge, judge_alone};

use std::ffi::OsStr;

use crate::error::Result;
use crate::resolve::advise::Destination;
use crate::sources::target::{Sources, Target};
use crate::{Code, Finding, Machine, Options, Report, Severity, Verdict};

/// Says whether `targets` run on every GPU of `machines`.
///
/// A target is a file, a folder, a wheel or conda package, the address of one, a Python environment, a container
/// image (`-` reads one from standard input), or a requirement such as `torch==2.5.1`.
/// With no target, the active Python environment is checked.
pub fn check(targets: &[impl AsRef<OsStr>], machines: &[Machine], options: &Options) -> Result<Report> {
    let sources = Sources::new(options, machines);
    let (mut scenes, mut destinations) = (Vec::new(), Vec::new());
    for target in Target::parse_all(targets, options)? {
        for scene in sources.scenes(&target)? {
            let inside = scene.container.as_ref().map(|container| Destination {
                environment: None,
                python: container.python,
                platform: container.platform,
            });
            destinations.push(inside.unwrap_or_else(|| target.destination()));
            scenes.push(scene);
        }
    }
    let mut report = judge(&scenes, machines);
    crate::resolve::advise::add_fixes(&mut report, &destinations, machines, options);
    Ok(report)
}

/// Why `check --native` fails, if it does.
pub fn only_ptx(report: &Report) -> Option<Finding> {
    let needs_jit =
        |gpu: &usize| report.packages.iter().any(|package| package.results[*gpu].verdict == Verdict::RunsJit);
    let gpus: Vec<_> = (0..report.gpus.len()).filter(needs_jit).collect();
    let names = crate::words::list(gpus.iter().map(|&gpu| &report.gpus[gpu]), "and");
    let message = format!("--native asks for machine code, and there is only PTX for {names}");
    (!gpus.is_empty())
        .then(|| Finding { gpus, ..Finding::new(Code::ArchMissing, Severity::Error, "--native", message) })
}
