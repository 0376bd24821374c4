//! pyproject.toml: what `uv sync` or `poetry install` takes from it. It becomes pip's lines.

use std::collections::HashSet;
use std::path::Path;

use pep440_rs::VersionSpecifiers;
use toml::{Table, Value};

use super::Manifest;
use crate::error::{Error, Result};
use crate::files;
use crate::model::known::normalise;
use crate::model::requirement::{self, bears_on_gpus, name_in};
use crate::model::wheel_tags::Want;

pub(crate) fn at<'t>(table: &'t Table, path: &str) -> Option<&'t Value> {
    let mut keys = path.split('.');
    let first = table.get(keys.next()?)?;
    keys.try_fold(first, |value, key| value.get(key))
}

/// A list's items, or a lone value.
pub(crate) fn items(value: Option<&Value>) -> Vec<&Value> {
    match value {
        Some(Value::Array(items)) => items.iter().collect(),
        other => other.into_iter().collect(),
    }
}

pub(crate) fn texts(value: Option<&Value>) -> Vec<String> {
    items(value)
        .into_iter()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

pub(crate) fn text<'t>(value: &'t Value, key: &str) -> Option<&'t str> {
    value.get(key)?.as_str()
}

impl Manifest {
    pub(super) fn with_pyproject(
        self,
        path: &Path,
        source: &str,
        want: &Want,
    ) -> Result<Vec<Self>> {
        let project: Table = files::parse_toml(source)
            .map_err(|cause| Error::new(format!("{}: {cause}", path.display())))?;
        let mut choices = vec![];
        for entry in items(at(&project, "tool.uv.conflicts"))
            .into_iter()
            .flat_map(|set| items(Some(set)))
        {
            choices.extend(
                text(entry, "extra")
                    .or(text(entry, "group"))
                    .filter(|name| !choices.contains(&Some(*name)))
                    .map(Some),
            );
        }
        if choices.is_empty() {
            choices.push(None);
        }
        // Where the GPU packages stand in extras alone, each such extra is one way to install the project.
        let needs_a_gpu = |choice| {
            needs(&project, choice, &[], want)
                .iter()
                .any(|need| bears_on_gpus(&normalise(name_in(need))))
        };
        let conflicting: Vec<_> = choices.iter().flatten().copied().collect();
        if conflicting.is_empty() && !needs_a_gpu(None) {
            let extras = keys(&project, "project.optional-dependencies")
                .chain(keys(&project, "tool.poetry.extras"));
            let with_gpu: Vec<_> = extras
                .map(Some)
                .filter(|extra| needs_a_gpu(*extra))
                .collect();
            if !with_gpu.is_empty() {
                choices = with_gpu;
            }
        }
        let mut manifests = Vec::new();
        for choice in choices {
            let mut manifest = Self {
                choice: choice.map(str::to_owned),
                ..self.clone()
            };
            let constraints = texts(at(&project, "tool.uv.constraint-dependencies"));
            manifest.add_constraints(path, &constraints.join("\n"), want)?;
            let overrides = overrides(&project, want);
            manifest.add_constraints(path, &overrides.join("\n"), want)?;
            manifest
                .overridden
                .extend(overrides.iter().map(|line| normalise(name_in(line))));

            let mut needs = needs(&project, choice, &conflicting, want);
            for need in &mut needs {
                // The override's bounds take the place of the project's own.
                if let Ok(mut own) = requirement::parse(need)
                    && manifest.overridden.contains(own.name.as_ref())
                {
                    own.version_or_url = None;
                    *need = own.to_string();
                }
            }
            let mut lines = with_sources(&project, needs, choice, want);
            match dynamic_files(&project) {
                Some(files) => lines.extend(
                    files
                        .iter()
                        .map(|file| format!("-r {}", shlex::try_quote(file).unwrap_or_default())),
                ),
                None => manifest
                    .unread
                    .push("the dependencies that the project calls dynamic".to_owned()),
            }
            manifest.add_requirements(path, &lines.join("\n"), want)?;
            manifests.push(manifest);
        }
        Ok(manifests)
    }
}

/// The Pythons that a project allows.
pub(crate) fn python_bounds(source: &str) -> Option<VersionSpecifiers> {
    let project: Table = files::parse_toml(source).ok()?;
    match at(&project, "project.requires-python").and_then(Value::as_str) {
        Some(bounds) => bounds.parse().ok(),
        None => poetry_alternatives(at(&project, "tool.poetry.dependencies.python")?.as_str()?)
            .pop()?
            .parse()
            .ok(),
    }
}

pub(crate) fn keys<'t>(table: &'t Table, path: &str) -> impl Iterator<Item = &'t str> + use<'t> {
    at(table, path)
        .and_then(Value::as_table)
        .into_iter()
        .flat_map(Table::keys)
        .map(String::as_str)
}

/// The value under a name that may be spelled in any of PEP 503's ways.
fn named<'t>(project: &'t Table, path: &str, name: &str) -> Option<&'t Value> {
    let all = at(project, path)?.as_table()?;
    all.iter()
        .find(|(key, _)| normalise(key) == normalise(name))
        .map(|(_, value)| value)
}

fn overrides(project: &Table, want: &Want) -> Vec<String> {
    let mut lines = texts(at(project, "tool.uv.override-dependencies"));
    lines.retain(|line| {
        line.split_once(';')
            .is_none_or(|(_, marker)| super::lock::holds(marker, want))
    });
    lines
}

/// The requirements files that hold the project's dependencies. `None` if only its build backend knows them.
pub(crate) fn dynamic_files(project: &Table) -> Option<Vec<String>> {
    let is_dynamic = texts(at(project, "project.dynamic"))
        .iter()
        .any(|field| field == "dependencies");
    if !is_dynamic || at(project, "tool.poetry.dependencies").is_some() {
        return Some(Vec::new());
    }
    let files = at(project, "tool.setuptools.dynamic.dependencies.file").or(at(
        project,
        "tool.hatch.metadata.hooks.requirements_txt.files",
    ));
    files.map(|files| texts(Some(files)))
}

/// The groups that are installed without being asked for.
fn default_groups(project: &Table) -> Vec<String> {
    let mut all: Vec<_> = keys(project, "dependency-groups")
        .chain(keys(project, "tool.poetry.group"))
        .map(str::to_owned)
        .collect();
    all.push("dev".to_owned());
    if at(project, "tool.poetry").is_some() {
        let is_optional = |name: &str| {
            named(project, "tool.poetry.group", name).and_then(|group| group.get("optional"))
                == Some(&true.into())
        };
        all.retain(|name| !is_optional(name));
        return all;
    }
    match at(project, "tool.uv.default-groups") {
        Some(Value::String(word)) if word == "all" => all,
        None => vec!["dev".to_owned()],
        listed => texts(listed),
    }
}

/// The project's requirements, with one extra or group. `conflicting` are those that exclude each other.
pub(crate) fn needs(
    project: &Table,
    choice: Option<&str>,
    conflicting: &[&str],
    want: &Want,
) -> Vec<String> {
    let mut needs = texts(at(project, "project.dependencies"));
    let mut poetry_tables = vec![at(project, "tool.poetry.dependencies")];
    let mut groups = default_groups(project);
    groups.retain(|name| !conflicting.contains(&name.as_str()));
    groups.extend(choice.map(str::to_owned));
    let mut seen = HashSet::new();
    while let Some(name) = groups.pop() {
        if !seen.insert(normalise(&name)) {
            continue;
        }
        for item in items(named(project, "dependency-groups", &name)) {
            needs.extend(item.as_str().map(str::to_owned));
            groups.extend(text(item, "include-group").map(str::to_owned));
        }
        let of_poetry = named(project, "tool.poetry.group", &name);
        poetry_tables.push(of_poetry.and_then(|group| group.get("dependencies")));
        groups.extend(texts(
            of_poetry.and_then(|group| group.get("include-groups")),
        ));
        if name == "dev" {
            needs.extend(texts(at(project, "tool.uv.dev-dependencies")));
            poetry_tables.push(at(project, "tool.poetry.dev-dependencies"));
        }
    }

    // A project may ask for its own extras, as `app[gpu]`.
    let own_name = at(project, "project.name")
        .and_then(Value::as_str)
        .map(normalise);
    let mut extras = Vec::from_iter(choice.map(str::to_owned));
    seen.clear();
    loop {
        for own in needs.extract_if(.., |need| Some(normalise(name_in(need))) == own_name) {
            let own = requirement::parse(&own)
                .ok()
                .filter(|own| own.evaluate_markers(&want.markers(), &[]));
            extras.extend(
                own.into_iter()
                    .flat_map(|own| own.extras)
                    .map(|extra| extra.to_string()),
            );
        }
        let Some(extra) = extras.pop() else { break };
        if seen.insert(normalise(&extra)) {
            needs.extend(texts(named(
                project,
                "project.optional-dependencies",
                &extra,
            )));
        }
    }

    let in_the_extra = texts(choice.and_then(|extra| named(project, "tool.poetry.extras", extra)));
    for (place, table) in poetry_tables.into_iter().enumerate() {
        for (name, value) in table.and_then(Value::as_table).into_iter().flatten() {
            let applies = |own: &&Value| poetry_entry_applies(|key| text(own, key), want);
            let Some(own) = items(Some(value))
                .into_iter()
                .find(applies)
                .filter(|_| name != "python")
            else {
                continue;
            };
            // Beside a [project] table, Poetry's own only says more about what is listed there.
            let is_listed = needs
                .iter()
                .any(|need| normalise(name_in(need)) == normalise(name));
            let is_idle = place == 0 && at(project, "project.dependencies").is_some() && !is_listed;
            let is_left_out =
                own.get("optional") == Some(&true.into()) && !in_the_extra.contains(name);
            if !is_idle && !is_left_out {
                needs.push(of_poetry(name, own));
                needs.extend(
                    text(own, "source")
                        .and_then(|name| address_of(project, name))
                        .map(|address| format!("--extra-index-url {address}")),
                );
            }
        }
    }
    needs
}

pub(crate) fn address_of<'t>(project: &'t Table, name: &str) -> Option<&'t str> {
    let indexes = [
        items(at(project, "tool.uv.index")),
        items(at(project, "tool.poetry.source")),
    ]
    .concat();
    text(
        indexes
            .into_iter()
            .find(|index| text(index, "name") == Some(name))?,
        "url",
    )
}

/// The same requirements, with the addresses that the project takes them from.
fn with_sources(
    project: &Table,
    mut needs: Vec<String>,
    choice: Option<&str>,
    want: &Want,
) -> Vec<String> {
    let indexes = [
        items(at(project, "tool.uv.index")),
        items(at(project, "tool.poetry.source")),
    ]
    .concat();
    let mut addresses = texts(at(project, "tool.uv.extra-index-url"));
    for index in &indexes {
        let is_explicit = index.get("explicit") == Some(&Value::Boolean(true))
            || text(index, "priority") == Some("explicit");
        addresses.extend(
            text(index, "url")
                .filter(|_| !is_explicit)
                .map(str::to_owned),
        );
    }

    let sources = at(project, "tool.uv.sources").and_then(Value::as_table);
    for need in &mut needs {
        let name = normalise(name_in(need));
        let own = sources
            .into_iter()
            .flatten()
            .find(|(key, _)| normalise(key) == name)
            .map(|(_, value)| value);
        let applies = |source: &&Value| {
            text(source, "extra")
                .or(text(source, "group"))
                .is_none_or(|wanted| Some(wanted) == choice)
                && text(source, "marker").is_none_or(|marker| super::lock::holds(marker, want))
        };
        let Some(source) = items(own).into_iter().find(applies) else {
            continue;
        };
        match (text(source, "index"), text(source, "url")) {
            (Some(index), _) => addresses.extend(address_of(project, index).map(str::to_owned)),
            (_, Some(url)) => *need = format!("{name} @ {url}"),
            // A folder or a repository would have to be built.
            _ => *need = format!("./{name}"),
        }
    }
    addresses.dedup();
    needs.extend(
        addresses
            .iter()
            .map(|address| format!("--extra-index-url {address}")),
    );
    needs
}

fn of_poetry(name: &str, value: &Value) -> String {
    if let Some(url) = text(value, "url") {
        return format!("{name} @ {url}");
    }
    if value.get("git").or(value.get("path")).is_some() {
        return format!("./{name}");
    }
    let extras = texts(value.get("extras"));
    let version = value.as_str().or(text(value, "version")).unwrap_or("*");
    let extras = if extras.is_empty() {
        String::new()
    } else {
        format!("[{}]", extras.join(","))
    };
    // Of alternatives, an installer takes the one that reaches furthest.
    let reach = |bounds: &String| {
        let bounds: VersionSpecifiers = bounds.parse().ok()?;
        let is_open = bounds
            .iter()
            .all(|bound| bound.to_string().starts_with(['>', '!']));
        Some((
            is_open,
            bounds.iter().map(|bound| bound.version().clone()).max(),
        ))
    };
    format!(
        "{name}{extras}{}",
        poetry_alternatives(version)
            .into_iter()
            .max_by_key(reach)
            .unwrap_or_default()
    )
}

/// Whether an entry of Poetry's is for this platform and Python. `get` reads one of its keys.
pub(crate) fn poetry_entry_applies<'t>(get: impl Fn(&str) -> Option<&'t str>, want: &Want) -> bool {
    let markers = want.markers();
    let python = &markers.python_full_version().version;
    let has_python = |bounds: &String| {
        // Poetry reads a bare 3.11 as all of its patch levels.
        let is_series = bounds.starts_with("==") && bounds.matches('.').count() == 1;
        let bounds = if is_series {
            format!("{bounds}.*")
        } else {
            bounds.clone()
        };
        bounds
            .parse::<pep440_rs::VersionSpecifiers>()
            .map_or(true, |bounds| bounds.contains(python))
    };
    let has_platform = |word: &str| match word.trim().strip_prefix("!=") {
        Some(other) => other.trim() != markers.sys_platform(),
        None => word.trim_start_matches(['=', ' ']).trim() == markers.sys_platform(),
    };
    get("markers").is_none_or(|marker| super::lock::holds(marker, want))
        && get("platform").is_none_or(|words| words.split("||").any(has_platform))
        && get("python").is_none_or(|bounds| poetry_alternatives(bounds).iter().any(has_python))
}

/// Poetry's bounds in PEP 440's terms, once for each side of an `||`.
pub(crate) fn poetry_alternatives(bounds: &str) -> Vec<String> {
    let mut alternatives = Vec::new();
    for alternative in bounds.split('|').filter(|text| !text.trim().is_empty()) {
        // Bounds are parted by commas or spaces, and a space may also follow an operator.
        let mut parts = Vec::new();
        let mut operator = String::new();
        for word in alternative
            .split([',', ' '])
            .filter(|word| !word.is_empty())
        {
            operator.push_str(word);
            if word.contains(|c: char| !"<>=!~^".contains(c)) {
                parts.extend(poetry_bound(&std::mem::take(&mut operator)));
            }
        }
        alternatives.push(parts.join(","));
    }
    alternatives
}

/// `^1.2` and `~1.2` in PEP 440's terms.
fn poetry_bound(bound: &str) -> Option<String> {
    let bound = bound.trim();
    let version = bound.trim_start_matches(['^', '~', '=', ' ']);
    let numbers: Vec<u64> = version
        .split(['.', '+'])
        .map_while(|part| part.parse().ok())
        .collect();
    let fixed = match bound.chars().next()? {
        '*' => return None,
        _ if bound.starts_with("~=") => return Some(bound.to_owned()),
        '^' => numbers
            .iter()
            .position(|number| *number > 0)
            .unwrap_or(numbers.len().checked_sub(1)?),
        '~' => numbers.len().min(2).checked_sub(1)?,
        '<' | '>' | '!' => return Some(bound.to_owned()),
        _ => return Some(format!("=={version}")),
    };
    let mut limit: Vec<_> = numbers[..fixed].iter().map(u64::to_string).collect();
    limit.push(numbers[fixed].saturating_add(1).to_string());
    Some(format!(
        ">={},<{}",
        version.split('+').next()?,
        limit.join(".")
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{poetry_alternatives, poetry_bound};

    #[test]
    fn poetry_s_bounds_mean_what_its_manual_says() {
        for (own, usual) in [
            ("^1.2.3", ">=1.2.3,<2"),
            ("^0.2.3", ">=0.2.3,<0.3"),
            ("~1.2.3", ">=1.2.3,<1.3"),
            ("2.1.0", "==2.1.0"),
        ] {
            assert_eq!(poetry_bound(own).unwrap(), usual);
        }
        assert_eq!(
            poetry_alternatives(">= 2.0 <2.8 || 3 | *"),
            [">=2.0,<2.8", "==3", ""]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_version_is_within_its_own_bound(sign in "[~^=]?", version in "[0-9]{1,2}(\\.[0-9]{1,2}){0,2}") {
            let bounds: pep440_rs::VersionSpecifiers = poetry_bound(&format!("{sign}{version}")).unwrap().parse().unwrap();
            prop_assert!(bounds.contains(&version.parse().unwrap()));
        }
    }
}
