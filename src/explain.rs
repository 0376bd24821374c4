//! `explain`: pasted text becomes the same machines and inventories that `check` judges, with gaps.
//!
//! `text` cleans the stream, `evidence` finds `facts` in it by `patterns`, `thread` sorts that by whose
//! machine it is about, and `diagnose` weighs it.

pub(crate) mod attachment;
mod case;
mod diagnose;
mod driver;
mod evidence;
mod facts;
mod gpus;
mod kernels;
mod loading;
mod patterns;
mod projects;
mod releases;
mod reply;
mod text;
mod thread;
mod toolchain;

use std::io::Read;

use serde::Serialize;

use crate::error::Result;
use crate::report::SCHEMA;
use crate::{Code, Finding, JudgedGpu, Machine, Options};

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
    let mut evidence = evidence::Evidence::default();
    let mut attachment = attachment::Reader::default();
    text::read_blocks(text, &mut |line| attachment.take(line), &mut |block| {
        evidence.add(block)
    })?;
    let mut cases = thread::cases(evidence.finish()).into_iter();
    let mut first = cases.next().unwrap_or_default();
    first.attached = attachment.finish()?;
    first.stated = (options.python, options.platform);
    let says_anything = |machine: &&Machine| !machine.gpus.is_empty() || machine.driver.is_some();
    first.known_machine = machine.filter(says_anything).cloned().or_else(|| {
        first
            .attached
            .as_ref()
            .map(|attached| attached.machine.clone())
    });
    Ok(Explanation {
        schema: SCHEMA,
        first: diagnose::diagnose(&first),
        others: cases.map(|case| diagnose::diagnose(&case)).collect(),
    })
}
