//! `explain`: pasted text becomes the same machines and inventories that `check` judges, with gaps.
//!
//! 1. Reading. `text` cleans the stream, and `posts` finds where each person speaks. `evidence` finds `facts` by
//!    `patterns` and in whole `lines`. `thread` sorts them by whose machine they are about, and `link` packs them.
//! 2. A `case` settles the facts about one machine, and `place` says which Python a command has to reach.
//! 3. `diagnose` goes from each symptom to its cause, through `kernels`, `loading`, `driver`, `toolchain` and `builds`.
//!    `releases` has the planner choose what to install, and `installed` holds a `pip list` against the catalog.

pub(crate) mod attachment;
mod build_failure;
mod builds;
mod case;
mod clues;
mod diagnose;
mod driver;
mod evidence;
mod facts;
mod gpus;
mod installed;
mod kernels;
mod libraries;
mod lines;
mod link;
mod loading;
mod patterns;
mod place;
mod posts;
mod projects;
mod releases;
mod remedies;
mod reply;
mod text;
mod thread;
mod toolchain;

use std::io::Read;

use serde::Serialize;

pub(crate) use self::build_failure::{Failure, Kind as FailureKind};
use self::case::Case;
use self::facts::{BuildKind, Fact, Found};
#[doc(hidden)]
pub use self::place::platform_of;
use crate::error::Result;
use crate::report::SCHEMA;
use crate::{Code, Finding, JudgedGpu, Machine, Options, Platform, Severity};

/// The answer of [`explain`]. Its `gpus` and `findings` are those of the first reporter.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Explanation {
    /// The version of this document's format.
    pub schema: u32,
    /// The first reporter's diagnosis.
    #[serde(flatten)]
    pub first: Diagnosis,
    /// One for each further machine in the thread.
    pub others: Vec<Diagnosis>,
}

/// What is wrong on one machine.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Diagnosis {
    /// Its GPUs, without those that the text says work.
    pub gpus: Vec<JudgedGpu>,
    /// The likeliest cause first. Never empty.
    pub findings: Vec<Finding>,
    /// What the text says.
    pub facts: Vec<Clue>,
    /// Its Python, where that is known.
    pub python: Option<crate::Release>,
    /// Its platform, which is taken to be Linux where nothing tells.
    pub platform: crate::Platform,
    /// All that is known of the machine, for a further question about it.
    #[doc(hidden)]
    #[serde(skip)]
    pub machine: Machine,
}

/// One fact and where it stands.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Clue {
    /// The fact.
    pub fact: String,
    /// The number of its line, from 1.
    pub line: u64,
    /// The words that it was read from, in lower case.
    pub quote: String,
}

impl Explanation {
    /// Whether the first reporter's cause was found.
    pub fn names_a_cause(&self) -> bool {
        self.first.findings[0].code != Code::NeedMoreInfo
    }
}

/// Diagnoses error messages, logs and forum posts, read as a stream. Nothing is taken from this machine.
///
/// `machine` supplies the first reporter's GPUs and driver, where the caller knows them.
pub fn explain(text: impl Read, machine: Option<&Machine>) -> Result<Explanation> {
    explain_with(text, machine, &Options::default())
}

/// The same, with the Python and the platform of `options` in place of those in the text.
pub fn explain_with(
    text: impl Read,
    machine: Option<&Machine>,
    options: &Options,
) -> Result<Explanation> {
    Ok(Reading::of(text)?.explain(machine, options, None))
}

/// What a text says, before any of it is weighed. The page keeps it while its other fields change.
#[doc(hidden)]
pub struct Reading {
    /// The facts about each machine of a thread.
    machines: Vec<Vec<Found>>,
    attached: Option<attachment::Attached>,
}

impl Reading {
    /// Reads the text as a stream.
    pub fn of(text: impl Read) -> Result<Self> {
        let mut evidence = evidence::Evidence::default();
        let mut attachment = attachment::Reader::default();
        text::read_blocks(text, &mut |line| attachment.take(line), &mut |block| {
            evidence.add(block)
        })?;
        Ok(Self {
            machines: thread::machines(evidence.finish()),
            attached: attachment.finish()?,
        })
    }

    /// As [`explain_with`]. `likely_platform` is taken for the first reporter where nothing else tells.
    pub fn explain(
        &self,
        machine: Option<&Machine>,
        options: &Options,
        likely_platform: Option<Platform>,
    ) -> Explanation {
        let mut cases = self.machines.iter().cloned().map(Case::new);
        let mut first = cases.next().unwrap_or_default();
        first.attached = self.attached.clone();
        first.stated = (options.python, options.platform);
        first.likely_platform = likely_platform;
        let says_anything =
            |machine: &&Machine| !machine.gpus.is_empty() || machine.driver.is_some();
        let attached = self.attached.as_ref().map(|attached| &attached.machine);
        first.known_machine = machine.filter(says_anything).or(attached).cloned();
        Explanation {
            schema: SCHEMA,
            first: diagnose::diagnose(&first),
            others: cases.map(|case| diagnose::diagnose(&case)).collect(),
        }
    }
}

/// Why a build of our own has failed. The failure is given too where it is the cause, as `build` has other ways on
/// from it than a reporter has.
pub(crate) fn failed_build(
    output: &str,
    machine: Option<&Machine>,
) -> (Vec<Finding>, Option<Failure>) {
    let machines = Reading::of(output.as_bytes()).map(|reading| reading.machines);
    let mut facts = machines.unwrap_or_default().concat();
    facts.push(Found {
        fact: Fact::Build(BuildKind::Any),
        by_tool: true,
        span: 0..1,
        line: 1,
        quote: String::new(),
        pattern: 0,
    });
    let mut case = Case::new(facts);
    case.known_machine = machine.cloned();
    // A log names releases and GPUs, and a verdict on some published build says nothing about this failure.
    let causes = [
        Code::HostCompiler,
        Code::BuildTool,
        Code::ToolkitLacksArch,
        Code::ToolkitMismatch,
    ];
    let mut findings = diagnose::diagnose(&case).findings;
    findings
        .retain(|finding| finding.severity == Severity::Error && causes.contains(&finding.code));
    for finding in &mut findings {
        finding
            .fixes
            .retain(|fix| !matches!(fix.action, crate::report::action::Action::Build));
    }
    let Some(failure) = case.build_failure() else {
        return (findings, None);
    };
    let own = failure.finding();
    if failure.is_specific()
        || findings
            .first()
            .is_none_or(|first| first.message == own.message)
    {
        return (vec![own], Some(failure.clone()));
    }
    (findings, None)
}
