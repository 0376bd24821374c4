//! The two hooks of a project's environment: one puts removed names back, and one joins the project's own files to
//! what was built from them. Neither needs kernelfit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::bridges::Use;
use crate::error::{Context, Result};
use crate::files;

/// What `project.py` is given.
#[derive(Default)]
pub(super) struct Joins {
    /// Each top-level name that was built, with the folder that its source lies in.
    pub sources: BTreeMap<String, PathBuf>,
    /// The folders that go on the search path.
    pub folders: Vec<PathBuf>,
    pub compiler: String,
    pub variables: BTreeMap<String, String>,
}

/// `template` with these values for its constants. JSON's texts, lists and tables are Python's too.
fn filled(template: &str, values: &[(&str, Value)]) -> String {
    let mut text = String::new();
    for line in template.lines() {
        let name = line.split_once(" = ").map(|(name, _)| name);
        text += &match values.iter().find(|(own, _)| Some(*own) == name) {
            Some((name, value)) => format!("{name} = {value:#}\n"),
            None => format!("{line}\n"),
        };
    }
    text
}

/// With no text, the hook is taken away.
fn write(site: &Path, module: &str, text: Option<String>, paths: &str) -> Result<()> {
    let [code, pth] = ["py", "pth"].map(|suffix| site.join(format!("{module}.{suffix}")));
    let Some(text) = text else {
        let _ = (std::fs::remove_file(pth), std::fs::remove_file(code));
        return Ok(());
    };
    files::write_atomically(&code, text.as_bytes()).about(code.display())?;
    files::write_atomically(&pth, format!("{paths}import {module}\n").as_bytes())
        .about(pth.display())
}

pub(super) fn write_bridges(site: &Path, uses: &[Use]) -> Result<()> {
    let rows: Vec<_> = uses
        .iter()
        .map(|(own, _)| json!([own.module, u8::from(own.is_new), own.code]))
        .collect();
    let text =
        (!rows.is_empty()).then(|| filled(include_str!("bridges.py"), &[("BRIDGES", json!(rows))]));
    write(site, "_kernelfit_bridges", text, "")
}

pub(super) fn write_joins(site: &Path, joins: &Joins) -> Result<()> {
    // A relative path lets the project be moved with its environment.
    let real = files::real_path(site)?;
    let from_here = |path: &PathBuf| {
        pathdiff::diff_paths(path, &real)
            .unwrap_or(path.clone())
            .display()
            .to_string()
    };
    let sources: BTreeMap<_, _> = joins
        .sources
        .iter()
        .map(|(name, path)| (name, from_here(path)))
        .collect();
    let mut paths = String::new();
    // A line of a .pth file that starts with `import` would be run.
    for path in joins
        .folders
        .iter()
        .map(from_here)
        .filter(|path| !path.contains(['\n', '\r']))
    {
        paths += &format!("{}\n", Path::new(".").join(path).display());
    }
    let values = [
        ("SOURCES", json!(sources)),
        ("COMPILER", json!(joins.compiler)),
        ("VARIABLES", json!(joins.variables)),
    ];
    let is_needed = !sources.is_empty() || !paths.is_empty() || !joins.compiler.is_empty();
    write(
        site,
        "_kernelfit_project",
        is_needed.then(|| filled(include_str!("project.py"), &values)),
        &paths,
    )
}
