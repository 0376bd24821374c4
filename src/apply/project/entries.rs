//! Every place where a pyproject.toml names a package for this platform.

use pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::VersionOrUrl;
use toml::{Table, Value};

use super::document::{Step, steps};
use crate::model::installation::ProjectTool;
use crate::model::known::normalise;
use crate::model::requirement::{Dependency, bounds};
use crate::model::wheel_tags::Want;
use crate::project::manifest::lock::may_hold;
use crate::project::manifest::pyproject::{
    keys, poetry_alternatives, poetry_entry_applies, text, texts,
};

/// The kinds of list, in the order in which they are chosen to hold a pin. An override beats every other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum List {
    Overrides,
    Main,
    /// An extra or a group of this name.
    Named(String),
    Constraints,
}

impl List {
    pub fn is_of_dependencies(&self) -> bool {
        matches!(self, Self::Main | Self::Named(_))
    }
}

pub(super) struct Entry {
    /// The place of its file among the project's.
    pub document: usize,
    pub path: Vec<Step>,
    pub name: String,
    pub list: List,
    /// Whether only an extra or a group installs it.
    pub is_optional: bool,
    /// False for a line of PEP 508.
    pub is_poetry_s: bool,
    /// A version has to meet one of these.
    pub alternatives: Vec<VersionSpecifiers>,
    pub extras: Vec<String>,
    /// The path, address or repository that it comes from, in place of an index.
    pub origin: Option<String>,
    /// The name of its source, for Poetry.
    pub source: Option<String>,
}

impl Entry {
    /// Whether it stands in the group of pins.
    pub fn is_a_pin(&self) -> bool {
        self.list == List::Constraints && self.path.contains(&Step::Key(PINS.to_owned()))
    }

    pub fn allows(&self, version: &Version) -> bool {
        self.alternatives.is_empty()
            || self
                .alternatives
                .iter()
                .any(|bounds| bounds.contains(version))
    }
}

/// The group that holds a fix's pins on packages that the project needs only through others. It is locked and never
/// installed, so it works as a constraint does, and can also have a source.
pub(super) const PINS: &str = "kernelfit";

fn value_at<'t>(table: &'t Table, keys: &[&str]) -> Option<&'t Value> {
    keys[1..]
        .iter()
        .try_fold(table.get(keys[0])?, |value, key| value.get(*key))
}

/// A list's items or a lone value, each with the way to it.
pub(super) fn with_paths(value: &Value, path: Vec<Step>) -> Vec<(&Value, Vec<Step>)> {
    let Some(items) = value.as_array() else {
        return vec![(value, path)];
    };
    items
        .iter()
        .enumerate()
        .map(|(place, item)| (item, [path.clone(), vec![Step::Place(place)]].concat()))
        .collect()
}

pub(super) fn of(
    table: &Table,
    document: usize,
    tool: Option<ProjectTool>,
    want: &Want,
) -> Vec<Entry> {
    let named = |name: &str| List::Named(normalise(name));
    let of_group = |name: &str| {
        if name == PINS {
            List::Constraints
        } else {
            named(name)
        }
    };
    let mut lists = vec![(vec!["project", "dependencies"], List::Main)];
    for extra in keys(table, "project.optional-dependencies") {
        lists.push((
            vec!["project", "optional-dependencies", extra],
            named(extra),
        ));
    }
    for group in keys(table, "dependency-groups") {
        lists.push((vec!["dependency-groups", group], of_group(group)));
    }
    if tool == Some(ProjectTool::Uv) {
        lists.push((vec!["tool", "uv", "dev-dependencies"], named("dev")));
    }
    // uv reads these from the root of a workspace alone.
    if tool == Some(ProjectTool::Uv) && document == 0 {
        lists.push((vec!["tool", "uv", "override-dependencies"], List::Overrides));
        lists.push((
            vec!["tool", "uv", "constraint-dependencies"],
            List::Constraints,
        ));
    }
    let mut entries = Vec::new();
    for (way, list) in lists {
        for (value, path) in value_at(table, &way)
            .map(|value| with_paths(value, steps(&way)))
            .unwrap_or_default()
        {
            entries.extend(
                value
                    .as_str()
                    .and_then(|line| of_line(line, document, path, list.clone(), want)),
            );
        }
    }
    if tool == Some(ProjectTool::Uv) {
        return entries;
    }

    let mut tables = vec![
        (vec!["tool", "poetry", "dependencies"], List::Main),
        (vec!["tool", "poetry", "dev-dependencies"], named("dev")),
    ];
    for group in keys(table, "tool.poetry.group") {
        tables.push((
            vec!["tool", "poetry", "group", group, "dependencies"],
            of_group(group),
        ));
    }
    for (way, list) in tables {
        for (key, all) in value_at(table, &way)
            .and_then(Value::as_table)
            .into_iter()
            .flatten()
        {
            for (value, path) in with_paths(all, steps(&[&way[..], &[key]].concat())) {
                let marker = text(value, "markers");
                let applies = poetry_entry_applies(
                    |key| {
                        if key == "markers" {
                            None
                        } else {
                            text(value, key)
                        }
                    },
                    want,
                );
                if key == "python"
                    || !applies
                    || !marker.is_none_or(|marker| may_hold(marker, want))
                {
                    continue;
                }
                let version = value
                    .as_str()
                    .or(text(value, "version"))
                    .unwrap_or_default();
                entries.push(Entry {
                    document,
                    path,
                    name: normalise(key),
                    list: list.clone(),
                    is_optional: list != List::Main
                        || value.get("optional") == Some(&Value::Boolean(true))
                        || marker.is_some_and(|marker| marker.contains("extra")),
                    is_poetry_s: true,
                    alternatives: poetry_alternatives(version)
                        .iter()
                        .filter_map(|bounds| bounds.parse().ok())
                        .collect(),
                    extras: texts(value.get("extras")),
                    origin: ["path", "git", "url"]
                        .iter()
                        .find_map(|key| text(value, key))
                        .map(str::to_owned),
                    source: text(value, "source").map(str::to_owned),
                });
            }
        }
    }
    entries
}

fn of_line(line: &str, document: usize, path: Vec<Step>, list: List, want: &Want) -> Option<Entry> {
    let need = Dependency::new(line).parsed()?;
    if !line
        .rsplit_once(';')
        .is_none_or(|(_, marker)| may_hold(marker, want))
    {
        return None;
    }
    let origin = match &need.version_or_url {
        Some(VersionOrUrl::Url(url)) => Some(url.to_string()),
        _ => None,
    };
    Some(Entry {
        document,
        path,
        name: need.name.to_string(),
        is_optional: matches!(list, List::Named(_)),
        list,
        is_poetry_s: false,
        alternatives: vec![bounds(&need)],
        extras: need.extras.iter().map(ToString::to_string).collect(),
        origin,
        source: None,
    })
}
