//! `fleet --modules`: each module that brings Python packages with GPU code, against each kind of node.
//!
//! The module system says which variables loading it would set. Nothing of the module itself runs.

use std::collections::{HashMap, HashSet};
use std::process::Command;

use rayon::prelude::*;
use serde::Serialize;

use super::{FleetReport, Node, ask, by_node, kinds, machines_of};
use crate::commands::check::Found;
use crate::error::{Error, Result};
use crate::model::installation::TargetKind;
use crate::report::SCHEMA;
use crate::rules::installation::Judge;
use crate::sources::env::Environment;
use crate::sources::file_tree::InShell;
use crate::{Options, Verdict, files};

/// The answer of `fleet --modules`.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ModulesReport {
    /// The version of this document's format.
    pub schema: u32,
    /// The worst over the modules.
    pub verdict: Verdict,
    /// Those that bring GPU code.
    pub modules: Vec<ModuleReport>,
    /// Those that could not be loaded or read, each with the reason.
    pub unread: Vec<(String, String)>,
}

/// One module on every node.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ModuleReport {
    /// As `module load` takes it.
    pub name: String,
    /// What `fleet` would say after that.
    #[serde(flatten)]
    pub fleet: FleetReport,
}

/// Lmod and Environment Modules each name their program, and take the same words.
fn program() -> Result<String> {
    ["LMOD_CMD", "MODULES_CMD"]
        .into_iter()
        .find_map(files::variable)
        .ok_or_else(|| {
            Error::new("this shell has no module system: neither LMOD_CMD nor MODULES_CMD is set")
                .with_hint("run it in a login shell, where `module avail` works")
        })
}

/// The program prints commands for bash, and its messages go to standard error.
fn in_bash(script: &str, program: &str, word: &str) -> Result<String> {
    ask(Command::new("bash")
        .args(["--norc", "-c", script, program, word])
        .env_remove("BASH_ENV"))
}

fn available(program: &str, pattern: &str) -> Result<Vec<String>> {
    let listing = in_bash(
        r#""$0" bash --terse avail ${1:+"$1"} 2>&1 >/dev/null"#,
        program,
        pattern,
    )?;
    let mut names = Vec::new();
    for line in listing.lines() {
        // The other lines are folders, and aliases. A name may be followed by marks such as (default).
        let name = line.split(['(', ' ']).next().unwrap_or_default();
        if !name.is_empty()
            && !name.ends_with([':', '/'])
            && !name.starts_with('-')
            && !line.contains("(@")
        {
            names.push(name.to_owned());
        }
    }
    names.sort();
    names.dedup();
    Ok(names)
}

/// The variables after `module VERB NAME`. They are parted by a character that, unlike NUL, may stand in a text.
fn shell_after(verb: &str, program: &str, name: &str) -> Result<InShell> {
    let script = format!(
        r#"commands=$("$0" bash {verb} "$1") && eval "$commands" >&2 && /usr/bin/env -0 | /usr/bin/tr '\0' '\36'"#
    );
    let listing = in_bash(&script, program, name)?;
    let pairs = listing
        .split('\x1e')
        .filter_map(|entry| entry.split_once('='));
    Ok(InShell(
        pairs
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect::<HashMap<_, _>>(),
    ))
}

/// `None` for a module that adds no Python package with GPU code to what this shell has without it.
fn judge(
    program: &str,
    name: &str,
    nodes: &[Node],
    options: &Options,
) -> Result<Option<FleetReport>> {
    let Some(environment) = Environment::in_shell(shell_after("load", program, name)?) else {
        return Ok(None);
    };
    let is_loaded =
        files::variable("LOADEDMODULES").is_some_and(|all| all.split(':').any(|own| own == name));
    let without = match is_loaded {
        true => shell_after("unload", program, name)?,
        false => InShell(
            std::env::vars_os()
                .map(|(name, value)| {
                    (
                        name.to_string_lossy().into(),
                        value.to_string_lossy().into(),
                    )
                })
                .collect(),
        ),
    };
    let before: HashSet<_> = Environment::in_shell(without)
        .map(|own| own.import_path())
        .unwrap_or_default()
        .into_iter()
        .collect();
    let mut added = environment.installed();
    added.retain(|(_, folder)| !before.contains(folder));
    if added.is_empty() {
        return Ok(None);
    }
    let mut installation = environment.read(name.to_owned(), TargetKind::Environment)?;
    installation.runs_elsewhere = options.elsewhere;
    let is_its_own = |place: &usize| {
        added
            .iter()
            .any(|(package, _)| package.name == installation.packages[*place].name)
    };
    if !Judge::new(&installation).reported.iter().any(is_its_own) {
        return Ok(None);
    }
    let found = Found::of(installation, options);
    let (report, _) = found.report(&machines_of(&kinds(nodes)));
    by_node(&found, report, nodes, options).map(Some)
}

/// Judges each module that `module avail PATTERN` lists, as loaded on top of those that this shell has loaded.
pub fn modules(pattern: &str, nodes: &[Node], options: &Options) -> Result<ModulesReport> {
    let program = program()?;
    let names = available(&program, pattern.trim_start_matches('-'))?;
    if names.is_empty() {
        return Err(Error::new(format!(
            "`module avail {pattern}` lists no module"
        )));
    }
    let outcomes: Vec<_> = names
        .par_iter()
        .map(|name| judge(&program, name, nodes, options))
        .collect();
    let mut modules = Vec::new();
    let mut unread = Vec::new();
    for (name, outcome) in names.into_iter().zip(outcomes) {
        match outcome {
            Ok(Some(fleet)) => modules.push(ModuleReport { name, fleet }),
            Ok(None) => {
                log::debug!("{name} is passed over: it adds no Python package with GPU code")
            }
            Err(error) => unread.push((
                name,
                error.to_string().trim_start_matches("bash: ").to_owned(),
            )),
        }
    }
    let verdicts = modules.iter().map(|module| module.fleet.report.verdict);
    let in_doubt = (!unread.is_empty()).then_some(Verdict::Unknown);
    Ok(ModulesReport {
        schema: SCHEMA,
        verdict: verdicts.chain(in_doubt).max().unwrap_or(Verdict::NoCuda),
        modules,
        unread,
    })
}
