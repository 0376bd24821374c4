//! `fleet --modules`: each module that brings Python packages with GPU code, against each kind of node.
//!
//! The module system says which variables loading it would set. Nothing of the module itself runs.

use std::collections::HashSet;

use rayon::prelude::*;
use serde::Serialize;

use super::{FleetReport, Node, by_node, kinds, machines_of};
use crate::commands::check::Found;
use crate::error::{Error, Result};
use crate::machine::modules;
use crate::machine::script::Variables;
use crate::model::installation::TargetKind;
use crate::report::SCHEMA;
use crate::rules::installation::Judge;
use crate::sources::env::Environment;
use crate::sources::file_tree::InShell;
use crate::{Options, Verdict};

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

/// `None` for a module that adds no Python package with GPU code to what this shell has without it.
fn judge(name: &str, nodes: &[Node], options: &Options) -> Result<Option<FleetReport>> {
    let in_shell =
        |variables: Variables| Environment::in_shell(InShell(variables.into_iter().collect()));
    let Some(environment) = in_shell(modules::variables_after(&["load", name])?) else {
        return Ok(None);
    };
    let without = match modules::loaded().iter().any(|own| own == name) {
        true => modules::variables_after(&["unload", name])?,
        false => modules::variables_now(),
    };
    let before: HashSet<_> = in_shell(without)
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
    let names = modules::available(pattern)?;
    if names.is_empty() {
        return Err(Error::new(format!(
            "`module avail {pattern}` lists no module"
        )));
    }
    let outcomes: Vec<_> = names
        .par_iter()
        .map(|name| judge(name, nodes, options))
        .collect();
    let mut modules = Vec::new();
    let mut unread = Vec::new();
    for (name, outcome) in names.into_iter().zip(outcomes) {
        match outcome {
            Ok(Some(fleet)) => modules.push(ModuleReport { name, fleet }),
            Ok(None) => {
                log::debug!("{name} is passed over: it adds no Python package with GPU code")
            }
            Err(error) => unread.push((name, error.to_string())),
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
