//! `diff`: which GPUs and drivers one release gains or loses against another.

use std::ffi::OsStr;

use serde::Serialize;

use crate::error::Result;
use crate::model::facts;
use crate::report::SCHEMA;
use crate::report::assemble::judge;
use crate::sources::open::Sources;
use crate::sources::target::Target;
use crate::words::list;
use crate::{
    ComputeCapability, DriverVersion, Evidence, Finding, Gpu, Machine, Options, Platform, Report,
    Verdict,
};

/// The answer of [`diff`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Difference {
    /// The version of this document's format.
    pub schema: u32,
    /// The packages of the old target.
    pub old: String,
    /// Those of the new one.
    pub new: String,
    /// The weakest evidence on either side.
    pub evidence: Evidence,
    /// One for each GPU, changed or not.
    pub gpus: Vec<GpuDifference>,
    /// What limits the answer, such as files that could not be read.
    pub findings: Vec<Finding>,
}

/// One GPU under both releases.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct GpuDifference {
    /// The GPU as it was named, or some that have this capability.
    pub name: String,
    /// Every compute capability that it may have.
    pub cc: Vec<ComputeCapability>,
    /// What has become of it.
    pub change: Trend,
    /// The verdict for the old release.
    pub old: Verdict,
    /// The verdict for the new one.
    pub new: Verdict,
    /// The oldest driver that serves the old release.
    pub old_driver: Option<DriverVersion>,
    /// The oldest driver that serves the new one.
    pub new_driver: Option<DriverVersion>,
}

/// What a new release means for one GPU, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Trend {
    /// It ran, in full or in part, and now runs less or not at all.
    Lost,
    /// It needs a newer driver.
    NewerDriver,
    /// It had machine code, and now has only PTX.
    NowJit,
    /// A verdict is `unknown`.
    Unknown,
    /// It runs, in full or in part, where it ran less or not at all.
    Gained,
    /// An older driver serves.
    OlderDriver,
    /// It had only PTX, and now has machine code.
    NowNative,
    /// Nothing changes.
    Same,
}

impl Trend {
    /// Whether some user can run the old release and not the new.
    pub fn is_loss(self) -> bool {
        self <= Self::NewerDriver
    }

    fn of(
        (old, old_driver): &(Verdict, Option<DriverVersion>),
        (new, new_driver): &(Verdict, Option<DriverVersion>),
    ) -> Self {
        let reach = |verdict: &Verdict| {
            2 * u8::from(verdict.runs()) + u8::from(*verdict == Verdict::Partial)
        };
        let drivers = old_driver.as_ref().zip(new_driver.as_ref());
        if *old == Verdict::Unknown || *new == Verdict::Unknown {
            Self::Unknown
        } else if reach(new) < reach(old) {
            Self::Lost
        } else if reach(new) > reach(old) {
            Self::Gained
        } else if drivers.is_some_and(|(old, new)| new > old) {
            Self::NewerDriver
        } else if old.runs() && new > old {
            Self::NowJit
        } else if drivers.is_some_and(|(old, new)| new < old) {
            Self::OlderDriver
        } else if old.runs() && new < old {
            Self::NowNative
        } else {
            Self::Same
        }
    }
}

/// Compares two targets of [`check`](crate::check()) on the GPUs of `machines`, or with none on every known
/// GPU.
pub fn diff(
    old: &OsStr,
    new: &OsStr,
    machines: &[Machine],
    options: &Options,
) -> Result<Difference> {
    let sources = Sources::new(options, machines);
    let [old, new] = [old, new].map(|word| sources.installations(&Target::parse(word)?));
    let old = old?;
    let new = new?;
    let mut libraries = old
        .iter()
        .chain(&new)
        .flat_map(|scene| &scene.packages)
        .flat_map(|package| &package.libraries);
    let on_arm =
        libraries.any(|library| library.cpu.as_deref() == Some(Platform::LinuxAarch64.cpu()));
    let gpu = |row: &facts::Capability| Gpu {
        name: row.examples.unwrap_or(row.generation).to_owned(),
        cc: vec![row.cc],
    };
    let every = [Machine::new(
        facts::capabilities(on_arm).map(gpu).collect(),
        None,
    )];
    let [old, new] = [old, new].map(|scenes| {
        judge(
            &scenes,
            if machines.is_empty() {
                &every
            } else {
                machines
            },
        )
    });
    let outcome = |report: &Report, gpu: usize| {
        let results = || report.packages.iter().map(|package| &package.results[gpu]);
        (
            results()
                .map(|result| result.verdict)
                .max()
                .unwrap_or(report.verdict),
            results()
                .filter_map(|result| result.oldest_driver.clone())
                .max(),
        )
    };
    let gpus = old.gpus.iter().enumerate().map(|(place, gpu)| {
        let before = outcome(&old, place);
        let after = outcome(&new, place);
        let name = gpu.name.clone();
        let cc = gpu.cc.clone();
        let change = Trend::of(&before, &after);
        GpuDifference {
            name,
            cc,
            change,
            old: before.0,
            new: after.0,
            old_driver: before.1,
            new_driver: after.1,
        }
    });
    let title = |report: &Report| match &report.packages[..] {
        [] => list(report.targets.iter().map(|target| &target.name), "and"),
        packages => list(packages.iter().map(crate::PackageReport::title), "and"),
    };
    let limits = old.findings.iter().chain(&new.findings).filter(|finding| {
        matches!(
            finding.code,
            crate::Code::UnreadableFile | crate::Code::Caveat
        )
    });
    Ok(Difference {
        schema: SCHEMA,
        old: title(&old),
        new: title(&new),
        evidence: old
            .packages
            .iter()
            .chain(&new.packages)
            .map(|package| package.evidence)
            .max()
            .unwrap_or_default(),
        gpus: gpus.collect(),
        findings: limits
            .map(|finding| Finding {
                package: None,
                ..finding.clone()
            })
            .collect(),
    })
}
